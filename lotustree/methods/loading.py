"""Read a saved model."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lotustree.errors import LotusError
from lotustree.export import checks, files
from lotustree.export.codec import CorruptFileError, check_field, deserialize
from lotustree.export.schema import MODEL_SCHEMAS
from lotustree.methods.hybrid.results import HYBRID_METHOD, HybridResults
from lotustree.methods.lotus.results import LOTUS_METHOD, LotusResults
from lotustree.methods.mlrp.results import MLRP_METHOD, MLRPResults
from lotustree.results.base import TreeResults
from lotustree.results.method import Method
from lotustree.results.record import FittedModel

_METHODS: dict[str, tuple[Method[Any], type[TreeResults]]] = {
    LOTUS_METHOD.name: (LOTUS_METHOD, LotusResults),
    HYBRID_METHOD.name: (HYBRID_METHOD, HybridResults),
    MLRP_METHOD.name: (MLRP_METHOD, MLRPResults),
}


def load(path: str | os.PathLike, functions: Mapping[str, Any] | None = None) -> Any:
    """Read a model that ``results.save`` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or Path
    functions : dict, optional
        The functions in the formula, other than numpy's ufuncs and patsy's
        transforms, by their names there: ``{"winsor": winsor, "pd.cut": pd.cut}``.

    Returns
    -------
    results
        They predict, summarise and export as the saved ones did. Methods that
        require the training data raise a `LotusError`.
    """
    if not isinstance(functions, Mapping | None):
        raise TypeError(
            f"functions must be a dict of names and functions, not {functions!r:.60}."
        )
    try:
        method_name, content = files.read_model_file(path)
        check_field(isinstance(method_name, str) and method_name in _METHODS, "method")
        method, results_class = _METHODS[method_name]
        return results_class(_build_record(method, content, functions or {}))
    except CorruptFileError as error:
        raise LotusError(
            f"{os.fspath(path)!r} is corrupt: {error}. Save the model again."
        ) from None


def _build_record[M: FittedModel](
    method: Method[M], content: Any, functions: Mapping[str, Any]
) -> M:
    """Deserialize and validate a record, and bind its formula's `functions`."""
    model = deserialize(content, method.record_type, MODEL_SCHEMAS[method.name])
    tree, encoder = model.tree, model.encoder
    checks.check_encoder(encoder, model.has_one_predictor)
    checks.check_tree(tree, encoder)
    checks.check_node_counts(model.node_counts, tree, encoder)
    checks.check_pruning_path(model.pruning_path, tree)
    checks.check_array(model.node_deviance, (len(tree.nodes),), "node_deviance")
    check_field(len(model.node_notes) == len(tree.nodes), "node_notes")
    model = replace(model, encoder=checks.bind_functions(encoder, functions))
    method.check_model(model)
    if model.separation.profiles:
        checks.check_separation(
            model.separation, model.coefficient_estimates.values.size
        )
    model.baseline.check_parameters(encoder)
    used_columns = model.get_used_columns() | model.baseline.get_used_columns()
    checks.check_used_levels(model.encoder, used_columns)
    return model
