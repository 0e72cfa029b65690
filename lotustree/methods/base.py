"""The base class of the unfitted models, and the preparation of their data."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from patsy import EvalEnvironment

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.frames import convert_to_dataframe
from lotustree.formula.training import encode
from lotustree.reporting.document import truncate_text
from lotustree.reporting.numbers import format_quantity
from lotustree.results.clusters import encode_training_clusters
from lotustree.results.families import make_solver_family
from lotustree.results.fit_call import (
    FitCall,
    ModelInputs,
    RecordingNamespace,
    copy_arguments,
)
from lotustree.results.options import check_integer
from lotustree.tree.aggregation import AggregatedData, aggregate_rows

# The intercept cancels the offsets' mean, and must leave the log-odds eight decimals.
MAX_OFFSET_MAGNITUDE = 1e8
# Beyond this range, whole nodes have probabilities of exactly 0 or 1.
MAX_OFFSET_RANGE = 100.0


class TreeModel(ABC):
    """A formula and its encoded data.

    A subclass passes its arguments of `encode` as `encode_options`.
    """

    _allows_shared_terms: ClassVar[bool] = False

    def __init__(
        self, formula: str, data: Any, eval_env: Any, **encode_options: Any
    ) -> None:
        namespace = RecordingNamespace(_capture_environment(eval_env).namespace)
        frame, env = convert_to_dataframe(data), EvalEnvironment([namespace])
        self._encoder, self._encoded = encode(formula, frame, env=env, **encode_options)
        self._inputs = ModelInputs.capture(
            type(self), formula, frame, namespace, encode_options
        )
        if self._encoder.shared_terms and not self._allows_shared_terms:
            raise LotusError(
                "Only lotus takes shared(). Here all leaves share every slope, so "
                f"write f({self._encoder.shared_terms[0]})."
            )

    @property
    def formula(self) -> str:
        """The formula as given."""
        return self._encoder.formula

    @property
    def roles(self) -> dict[str, str]:
        """Each variable's role letter: n, f, s, c, o or b."""
        return dict(self._encoder.roles)

    @abstractmethod
    def fit(self) -> Any:
        """Grow the tree, choose its size and return the results."""

    def summary(self, detail: bool = False, *, alpha: float = 0.05) -> Any:
        """Fit with the default settings, and return the results' summary."""
        return self.fit().summary(detail, alpha=alpha)

    def __repr__(self) -> str:
        rows = format_quantity(len(self._encoded.get_input_rows().y), "row")
        formula = truncate_text(self.formula, 80)
        return f"<{type(self).__name__}: {formula}; {rows}; call .fit()>"

    def _aggregate_rows(self, encoded: Encoded, name: str = "data") -> AggregatedData:
        return aggregate_encoded_rows(self._encoder, encoded, name)[0]


class ClusterableModel(TreeModel):
    """A model whose `fit` takes `groups`."""

    @property
    def _frame(self) -> pd.DataFrame:
        """The data, any of whose columns `groups` may name."""
        return self._inputs.frame


def record_fit_call[F: Callable[..., Any]](fit: F) -> F:
    """Make the results of `fit` keep its arguments, for `cross_validate`."""

    @wraps(fit)
    def fit_and_record(model: TreeModel, *arguments: Any, **options: Any) -> Any:
        results = fit(model, *arguments, **options)
        input_names = frozenset(model._encoder.design_spec.inputs)
        call = FitCall(model._inputs, arguments, copy_arguments(options), input_names)
        vars(results)["_fit_call"] = call
        row_arguments = *model._inputs.options.values(), options.get("groups")
        model._inputs.read_names.update(
            input_names, (value for value in row_arguments if isinstance(value, str))
        )
        return results

    return cast(F, fit_and_record)


def encode_validation(
    encoder: Encoder, data: Any, is_weighted: bool = False
) -> Encoded:
    """Encode the validation sample, whose offsets and weights are columns of `data`."""
    spec = encoder.design_spec
    for argument, is_array in (
        ("offset", spec.has_offset and spec.offset is None),
        ("exposure", spec.has_exposure and spec.exposure is None),
    ):
        if is_array:
            raise LotusError(
                f"validation needs {argument}s of its own, so give the model's "
                f"{argument} as the name of a column, not as an array."
            )
    rows = encoder.transform(data, response=True, keeps_source=True)
    if is_weighted and rows.sampling_weights is None:
        raise LotusError(
            "validation has no sampling weights, but the training data have. Pass "
            "sampling_weights as the name of a column in both DataFrames."
        )
    return rows


def exclude_zero_weight_rows(rows: Encoded) -> Encoded:
    """Set the count to 0 for rows whose sampling weight is 0."""
    if rows.sampling_weights is None or rows.sampling_weights.all():
        return rows
    return replace(rows, counts=rows.get_counts() * (rows.sampling_weights > 0))


def normalize_sampling_weights(rows: Encoded) -> Encoded:
    """Scale the sampling weights to a mean of 1, and leave out rows of weight 0."""
    rows = exclude_zero_weight_rows(rows)
    if (weights := rows.sampling_weights) is None or not (is_used := rows.used).any():
        return rows
    frequencies = None if rows.counts is None else rows.counts[is_used]
    mean = np.average(weights[is_used], weights=frequencies)
    return replace(rows, sampling_weights=weights / mean)


def aggregate_encoded_rows(
    encoder: Encoder, encoded: Encoded, name: str, data: Any = None, groups: Any = None
) -> tuple[AggregatedData, np.ndarray | None]:
    """Aggregate `encoded` for the search, and return each row's cluster code too.

    `name` is the user's argument, for error messages. The cluster codes are those of
    `encoded`, unless `groups` gives a column of `data` or an array.
    """
    is_used = encoded.used
    if not is_used.any():
        raise LotusError(f"{name} has no rows with a response and a weight.")
    if encoded.offset is not None and encoder.family.name != "gaussian":
        check_offsets(encoded.offset[is_used], encoder.design_spec.offset)
    clusters = encoded.clusters
    if groups is not None:
        clusters = encode_training_clusters(data, groups, is_used)
    sample = aggregate_rows(
        encoded.columns,
        encoded.y,
        encoder.variables,
        encoder.regressors,
        counts=encoded.counts,
        offset=encoded.offset,
        sampling_weights=encoded.sampling_weights,
        clusters=clusters,
        family=make_solver_family(encoder.family),
    )
    return sample, clusters


def check_offsets(offsets: np.ndarray, column_name: str | None) -> None:
    """Raise a `LotusError` if `offsets` are too large or too far apart to fit."""
    low, high = float(offsets.min()), float(offsets.max())
    label = "offset" if column_name is None else f"offset {column_name!r}"
    if high - low > MAX_OFFSET_RANGE:
        raise LotusError(
            f"{label} ranges from {low!r} to {high!r}, past the limit of "
            f"{MAX_OFFSET_RANGE:g} between its extremes. An offset is on the link's "
            "scale: take the logarithm of an exposure, clip outliers, or make the "
            "column a regressor with f()."
        )
    extreme = max(low, high, key=abs)
    if abs(extreme) > MAX_OFFSET_MAGNITUDE:
        raise LotusError(
            f"{label} has the value {extreme!r}, past the limit of "
            f"{MAX_OFFSET_MAGNITUDE:g} in magnitude. Subtract that constant from the "
            "offsets, which changes only the intercept."
        )


def _capture_environment(eval_env: Any) -> EvalEnvironment:
    """Return the formula's namespace; `eval_env=0` is the user's stack frame."""
    if isinstance(eval_env, EvalEnvironment):
        return eval_env
    frame, depth = sys._getframe(), check_integer("eval_env", eval_env, 0)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("lotustree."):
        frame, depth = frame.f_back, depth + 1
    return EvalEnvironment.capture(depth)
