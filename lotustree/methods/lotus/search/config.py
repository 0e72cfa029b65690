"""The configuration of a LOTUS search."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lotustree.formula.imputation import Imputation
from lotustree.methods.lotus.search.presets import AlgorithmOptions
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.dispersion import compute_deviance_scale

NODE_MODELS = ("multiple", "simple", "stepwise")
MULTIPLE, SIMPLE, STEPWISE = range(3)

_DEFAULT_MIN_LEAF = 25
DEFAULT_ALPHA, DEFAULT_MIN_GAIN = 0.05, 0.001
# A node model needs this many complete cases per parameter.
ROWS_PER_PARAMETER = 5


class FixedSplit(NamedTuple):
    """A node's heap `number`, its `variable`'s index, and a cut or the left codes."""

    number: int
    variable: int
    cut: float = 0.0
    left_levels: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """The algorithm's options, and the parameters resolved for one dataset.

    Attributes
    ----------
    algorithm : AlgorithmOptions
    node_model : str
        One of `NODE_MODELS`.
    regressors : tuple of int
        The columns that node models may use, excluding `fixed_columns`.
    focus : tuple of int, or None
        The columns whose slopes alone determine the splits.
    fixed_columns : tuple of int
        The columns that are in every node model: `focus`, then the rest of its terms.
    focus_variables : tuple of int
        The columns of the variables that determine a focus column. They do not split.
    min_leaf : float
    max_depth : int
    shared_count : int
        The number of trailing `regressors` that keep the root's slopes in all nodes.
    keep_fallback_models : bool
        Whether to store fallback simple models even if no value is missing.
    alpha, min_gain : float
        The level of the split tests, and the least proportion of the root's deviance
        that a significant split must remove.
    is_sized_by_tests : bool
        Whether those two select the tree, rather than held-out deviance.
    imputation : Imputation or None
        That of the encoder.
    searches_complete_rows : bool
        Whether the rows with imputed regressors are left out of the search's models.
    shared_columns : tuple of int
        The regressors in ``shared()``, which enter the search only as an offset.
    fixed_splits : tuple of FixedSplit
        They are applied without a search, and never pruned.
    deviance_scale : float
        The unit of gains and complexities, so that the response's units do not matter.
    """

    algorithm: AlgorithmOptions
    node_model: str
    regressors: tuple[int, ...]
    focus: tuple[int, ...] | None
    min_leaf: float
    max_depth: int
    fixed_columns: tuple[int, ...] = ()
    focus_variables: tuple[int, ...] = ()
    shared_count: int = 0
    keep_fallback_models: bool = False
    alpha: float = DEFAULT_ALPHA
    min_gain: float = DEFAULT_MIN_GAIN
    is_sized_by_tests: bool = False
    imputation: Imputation | None = None
    searches_complete_rows: bool = False
    shared_columns: tuple[int, ...] = ()
    fixed_splits: tuple[FixedSplit, ...] = ()
    deviance_scale: float = 1.0

    @property
    def raw_offset(self) -> int:
        """The distance from a regressor's column to that of its unimputed values."""
        return 0 if self.imputation is None else self.imputation.raw_offset

    @property
    def prefers_complete_rows(self) -> bool:
        """Whether regressors are imputed, but complete rows may give the estimates."""
        return self.imputation is not None and not self.algorithm.is_penalized

    @property
    def completeness_columns(self) -> tuple[int, ...]:
        """The column that is missing in the rows with imputed regressors, if any."""
        return () if self.imputation is None else (self.imputation.completeness_column,)

    @property
    def required_columns(self) -> tuple[int, ...]:
        """The columns that must be observed in the rows that models are fitted to."""
        if self.algorithm.imputes_missing:
            return ()
        columns = tuple(column + self.raw_offset for column in self.fixed_columns)
        columns += self.completeness_columns * self.searches_complete_rows
        return columns if self.node_model == "simple" else columns + self.regressors

    @property
    def selects_regressors(self) -> bool:
        """Whether even a tree of one leaf involves model selection."""
        threshold = {"simple": 1, "stepwise": 0}.get(self.node_model, np.inf)
        return len(self.regressors) > threshold

    def is_shared(self, columns: np.ndarray) -> np.ndarray:
        """Return a mask of the `columns` that keep the root's slopes."""
        return np.isin(columns, self.regressors[::-1][: self.shared_count])


def make_search_config(
    sample: AggregatedData,
    *,
    algorithm: AlgorithmOptions,
    node_model: str,
    shared_count: int,
    focus: tuple[int, ...] | None,
    focus_variables: tuple[str, ...] = (),
    min_leaf: int | None,
    max_depth: int,
    imputation: Imputation | None = None,
    shared_columns: tuple[int, ...] = (),
    **options: Any,
) -> tuple[SearchConfig, tuple[int, ...]]:
    """Resolve the defaults; also return the regressors dropped for missing values."""
    # Without the other dummies of its factor, a dummy would have another reference.
    focus_terms = {sample.regressors[column].term for column in focus or ()}
    indicators = [] if imputation is None else imputation.indicator_columns
    term_columns = [
        regressor.column
        for regressor in sample.regressors[: len(sample.regressors) - shared_count]
        if regressor.term in focus_terms and regressor.column not in indicators
    ]
    fixed_columns = tuple(dict.fromkeys([*(focus or ()), *term_columns]))
    columns = [
        r.column
        for r in sample.regressors
        if r.column not in (*fixed_columns, *shared_columns)
    ]
    if node_model == "simple":
        # An indicator must not displace a leaf's only regressor.
        columns = [c for c in columns if c not in indicators]
    dropped: tuple[int, ...] = ()
    if node_model != "simple" and not algorithm.imputes_missing:
        dropped = _select_dropped_regressors(sample, columns)
    columns = [column for column in columns if column not in dropped]
    if min_leaf is None:
        slope_count = sum(
            _is_nonconstant(sample.columns[column], sample.rows)
            for column in columns[: len(columns) - shared_count]
        )
        if node_model == "simple":
            slope_count = min(slope_count, 1)
        parameter_count = 1 + len(fixed_columns) + slope_count
        min_leaf = max(
            _DEFAULT_MIN_LEAF, parameter_count * algorithm.min_rows_per_parameter
        )
    config = SearchConfig(
        algorithm=algorithm,
        node_model=node_model,
        regressors=tuple(columns),
        focus=focus,
        fixed_columns=fixed_columns,
        focus_variables=tuple(
            v.column for v in sample.variables if v.name in focus_variables
        ),
        min_leaf=min_leaf,
        max_depth=max_depth,
        shared_count=shared_count,
        imputation=imputation,
        shared_columns=shared_columns,
        deviance_scale=compute_deviance_scale(sample),
        **options,
    )
    return config, dropped


def _is_nonconstant(column: np.ndarray, rows: np.ndarray) -> bool:
    # A subsample of about 16 rows nearly always suffices.
    subsets = (column[rows[::stride]] for stride in (1 + len(rows) // 16, 1))
    return any(np.fmin.reduce(values) < np.fmax.reduce(values) for values in subsets)


def _select_dropped_regressors(
    sample: AggregatedData, columns: list[int]
) -> tuple[int, ...]:
    """Drop regressors, most often missing first, until enough cases are complete."""
    counts = sample.counts
    missing_masks = {
        c: np.isnan(sample.columns[c, sample.rows])
        for c in columns
        if sample.has_missing[c]
    }
    missing_counts = sum(missing_masks.values(), np.zeros(len(counts), np.int32))
    dropped: list[int] = []
    for column in sorted(
        missing_masks, key=lambda index: (-counts[missing_masks[index]].sum(), -index)
    ):
        complete = counts * (missing_counts == 0)
        parameter_count = 1 + len(columns) - len(dropped)
        min_complete = min(ROWS_PER_PARAMETER * parameter_count, counts.sum() / 2)
        event_count = sample.family.compute_effective_sizes(
            complete @ sample.y, complete.sum()
        )
        if complete.sum() >= min_complete and event_count > 0:
            break
        dropped.append(column)
        missing_counts -= missing_masks[column]
    return tuple(sorted(dropped))
