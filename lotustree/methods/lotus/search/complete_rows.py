"""Choose between a node's complete rows and all its rows, under regression imputation.

Linear imputation cannot adjust for a confounder that enters nonlinearly. Complete rows
can, so they give the reported estimates wherever they are sufficient, and a second
model predicts the other rows.
"""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from lotustree.glm.aliasing import factorize_design
from lotustree.glm.sample_size import is_sufficient_subset
from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.cross_validation import compute_node_deviances
from lotustree.methods.lotus.search.grower import GrownTree
from lotustree.methods.lotus.search.model_arrays import (
    MODEL_DTYPE,
    SLOPE_DTYPE,
    NodeModels,
)
from lotustree.methods.lotus.search.refit import refit_node_models
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.routing import route_rows


class IncompleteRowModels(NamedTuple):
    """Each node's two candidate models for its incomplete rows.

    Attributes
    ----------
    pooled, separate : GrownTree
        Fitted to all rows, and to the incomplete rows alone.
    is_separate : ndarray of bool
        Whether a node uses the second.
    """

    pooled: GrownTree
    separate: GrownTree
    is_separate: np.ndarray

    def compute_deviances(self, sample: AggregatedData) -> np.ndarray:
        """Return each node's deviance on `sample`, under the model that it uses."""
        pooled, separate = (
            compute_node_deviances(grown, sample, sample.counts, False)
            for grown in (self.pooled, self.separate)
        )
        return np.where(self.is_separate, separate, pooled)


def split_by_completeness(
    sample: AggregatedData, config: SearchConfig
) -> tuple[AggregatedData, AggregatedData]:
    """Return the complete rows of `sample`, and those with an imputed regressor."""
    counts = sample.counts * sample.get_missing_mask(config.completeness_columns)
    return sample.with_counts(sample.counts - counts), sample.with_counts(counts)


def find_sufficient_nodes(
    grown: GrownTree,
    sample: AggregatedData,
    subset: AggregatedData,
    config: SearchConfig,
) -> np.ndarray:
    """Return whether each node's rows in `subset` of `sample` suffice for its model."""
    tree = grown.tree
    leaves = route_rows(tree, sample.columns, sample.rows)
    totals, row_counts, event_counts = (
        tree.sum_over_descendants(np.bincount(leaves, counts, len(tree.nodes)))
        for counts in (sample.counts, subset.counts, subset.counts * sample.y)
    )
    parameter_counts = 1 + np.array([len(c) for c in _list_node_columns(grown, config)])
    minority_counts = sample.family.compute_effective_sizes(event_counts, row_counts)
    return is_sufficient_subset(minority_counts, parameter_counts, row_counts, totals)


def select_reported_models(
    grown: GrownTree, sample: AggregatedData, config: SearchConfig
) -> GrownTree:
    """Choose each node's rows and terms, for `refit_node_models` to estimate."""
    if not config.prefers_complete_rows:
        return grown
    assert config.imputation is not None
    complete = split_by_completeness(sample, config)[0]
    uses_complete_rows = find_sufficient_nodes(grown, sample, complete, config)
    uses_complete_rows |= config.searches_complete_rows
    node_columns = _list_node_columns(grown, config)
    node_rows = _list_node_rows(grown, sample)
    for node_index in np.flatnonzero(~uses_complete_rows).tolist():
        # A slope must not be identified by imputed or scaled values alone.
        estimable_columns = _drop_aliased_columns(
            node_columns[node_index], sample, node_rows[node_index], config
        )
        node_columns[node_index] = estimable_columns + [
            column
            for column in _list_search_columns(grown, node_index, config)
            if column in config.imputation.indicator_columns
        ]
    grown = _replace_node_models(grown, node_columns, config)
    grown.node_stats["uses_complete_rows"] = uses_complete_rows
    return grown


def fit_incomplete_row_models(
    grown: GrownTree, sample: AggregatedData, config: SearchConfig
) -> IncompleteRowModels:
    """Fit each node's regressors and every indicator, to predict incomplete rows.

    The incomplete rows get a fit of their own if they are sufficient and it lowers AIC.
    """
    assert config.imputation is not None
    indicators = config.imputation.indicator_columns
    node_columns = [
        _drop_aliased_columns(columns, sample, rows, config, uses_imputed=True)
        + indicators
        for columns, rows in zip(
            _list_node_columns(grown, config),
            _list_node_rows(grown, sample),
            strict=True,
        )
    ]
    start = _replace_node_models(grown, node_columns, config)
    incomplete = split_by_completeness(sample, config)[1]
    is_sufficient = find_sufficient_nodes(grown, sample, incomplete, config)
    config = replace(config, imputation=None)  # no row is excluded
    pooled = refit_node_models(start, sample, config).grown
    if not is_sufficient.any():
        return IncompleteRowModels(pooled, pooled, is_sufficient)
    separate = refit_node_models(pooled, incomplete, config).grown
    gains = compute_node_deviances(pooled, incomplete, incomplete.counts, False)
    gains -= separate.node_stats["deviance"]
    is_better = gains > 2 * sample.family.dispersion * count_node_parameters(separate)
    return IncompleteRowModels(pooled, separate, is_sufficient & is_better)


def count_node_parameters(grown: GrownTree) -> np.ndarray:
    """Return the number of parameters in each node's primary model."""
    models = grown.node_models.models[grown.node_models.first]
    return 1 + models["stop"] - models["start"]


def _list_node_rows(grown: GrownTree, sample: AggregatedData) -> list[np.ndarray]:
    """List each node's rows of `sample.columns`; an empty node has its parent's."""
    tree, rows = grown.tree, sample.rows[sample.counts > 0]
    node_indices = tree.get_node_rows(route_rows(tree, sample.columns, rows))
    node_rows: list[np.ndarray] = []
    for indices, parent in zip(node_indices, tree.nodes["parent"], strict=True):
        is_inherited = parent >= 0 and not len(indices)
        node_rows.append(node_rows[parent] if is_inherited else rows[indices])
    return node_rows


def _drop_aliased_columns(
    columns: list[int],
    sample: AggregatedData,
    rows: np.ndarray,
    config: SearchConfig,
    uses_imputed: bool = False,
) -> list[int]:
    """Return the `columns` whose raw values are not constant or aliased in `rows`.

    The solver cannot detect this: scaling the incomplete rows turns an exact linear
    dependence into a near one, whose coefficients are arbitrarily large. Missing values
    are replaced by their imputations if `uses_imputed`, and otherwise by the mean.
    """
    x = sample.columns[np.array(columns, int)[:, None] + config.raw_offset, rows]
    if uses_imputed:
        x = np.where(np.isnan(x), sample.columns[np.ix_(columns, rows)], x)
    is_estimable = factorize_design(x, np.ones(len(rows))).is_estimable
    return list(compress(columns, is_estimable))


def _list_search_columns(
    grown: GrownTree, node_index: int, config: SearchConfig
) -> list[int]:
    """List the columns that the search selected for a node, aliased or not."""
    if config.node_model == "multiple":
        return [*config.fixed_columns, *config.regressors]
    node_models = grown.node_models
    return node_models.get_terms(node_models.first[node_index])["column"].tolist()


def _list_node_columns(grown: GrownTree, config: SearchConfig) -> list[list[int]]:
    """List each node's regressors, without the missing-value indicators."""
    assert config.imputation is not None
    stop = len(config.imputation.centers)
    return [
        [
            column
            for column in _list_search_columns(grown, index, config)
            if column < stop
        ]
        for index in range(len(grown.node_stats))
    ]


def _replace_node_models(
    grown: GrownTree, node_columns: list[list[int]], config: SearchConfig
) -> GrownTree:
    """Return `grown` with one unfitted model of `node_columns` in each node."""
    assert config.imputation is not None
    sizes = np.array([len(columns) for columns in node_columns])
    models, slopes = (
        np.zeros(len(sizes), MODEL_DTYPE),
        np.zeros(sizes.sum(), SLOPE_DTYPE),
    )
    models["stop"], models["required_column"] = sizes.cumsum(), -1
    models["start"] = models["stop"] - sizes
    models["intercept"] = grown.node_models.models["intercept"][grown.node_models.first]
    slopes["column"] = [column for columns in node_columns for column in columns]
    centers = np.append(config.imputation.centers, 0.0)  # the last is any indicator's
    slopes["mean"] = centers.take(slopes["column"], mode="clip")
    node_models = NodeModels(np.arange(len(sizes)), models, slopes)
    return GrownTree(grown.tree, grown.node_stats.copy(), node_models)
