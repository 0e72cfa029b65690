"""Export a fitted-model record as a SQL query or a saved file."""

import os
from collections.abc import Callable, Sequence
from dataclasses import fields
from numbers import Real
from typing import Any

from pandas.api.types import is_list_like

from lotustree._version import __version__
from lotustree.errors import LotusError
from lotustree.export import files
from lotustree.export.checks import list_required_functions
from lotustree.export.codec import CorruptFileError, serialize
from lotustree.export.schema import MODEL_SCHEMAS
from lotustree.export.sql.dialects import DIALECTS
from lotustree.export.sql.query import QueryBuilder
from lotustree.export.sql.syntax import quote_text
from lotustree.formula.encoder import Encoder
from lotustree.formula.limits import MAX_MAGNITUDE
from lotustree.formula.offsets import resolve_offset_arguments
from lotustree.results.method import Method
from lotustree.results.options import check_choice, check_real
from lotustree.results.record import FittedModel
from lotustree.tree.structure import Tree


def build_scoring_query(
    tree: Tree,
    encoder: Encoder,
    format_scores: Callable[[QueryBuilder], list[str]],
    table: str,
    *,
    schema: str | None = None,
    keep: str | Sequence[str] = (),
    offset: str | float | None = None,
    exposure: str | float | None = None,
    dialect: str = "sqlite",
) -> str:
    """Build the statement of `TreeResults.to_sql`, whose arguments it validates.

    `format_scores` returns the SQL of the log-odds without the offset: one
    expression for a binary model, and otherwise one for each class.
    """
    design_spec = encoder.design_spec
    kept_columns: list[Any] = [*keep] if is_list_like(keep) else [keep]
    offsets = {"offset": offset, "exposure": exposure}
    numbers = {k: v for k, v in offsets.items() if isinstance(v, Real)}
    for argument, value in numbers.items():
        minimum = -MAX_MAGNITUDE if argument == "offset" else 1 / MAX_MAGNITUDE
        check_real(argument, value, minimum, MAX_MAGNITUDE)
    optional = {k: v for k, v in offsets.items() if k not in numbers}
    optional["schema"] = schema
    names = [("table", table), *(("keep", name) for name in kept_columns)]
    for argument, name in names + [x for x in optional.items() if x[1] is not None]:
        if not isinstance(name, str):
            raise TypeError(f"{argument} must be a name, not {name!r:.60}.")
        if not name:
            raise LotusError(f"{argument} cannot be an empty name.")
    offset, exposure = resolve_offset_arguments(design_spec, offset, exposure)
    sql = QueryBuilder(
        tree,
        design_spec,
        DIALECTS[check_choice("dialect", dialect, tuple(DIALECTS))],
        kept_columns,
    )
    scores = format_scores(sql)
    if len(scores) == 1:
        outputs = sql.build_mean_outputs(scores[0], encoder.family, offset, exposure)
    elif offset is not None:
        raise LotusError("offset= was given, but the model has no offset.")
    else:
        outputs = sql.build_multiclass_outputs(scores, encoder.classes)
    source = ".".join(quote_text(name) for name in (schema, table) if name)
    return sql.build_statement(source, outputs)


def save_model[M: FittedModel](
    model: M, method: Method[M], path: str | os.PathLike
) -> None:
    """Evaluate and validate every field of `model`, and write them to `path`."""
    list_required_functions(model.encoder)
    path = os.fspath(path)
    values = {field.name: getattr(model, field.name) for field in fields(model)}
    values["pruning_path"] = model.complete_pruning_path
    values["encoder"] = model.evaluation_encoder
    record = method.record_type(**values)
    try:
        method.check_model(record)
        record.baseline.check_parameters(record.encoder)
    except CorruptFileError as error:
        raise LotusError(
            f"This model could not be loaded again, so it is not saved: {error}. "
            "Rescale any regressor with extremely small values, and refit."
        ) from None
    content = serialize(record, MODEL_SCHEMAS[method.name])
    files.write_model_file(path, method.name, content, __version__)
