"""The selection bias that each split adds to the coefficients of its leaves."""

from collections.abc import Mapping

import numpy as np

from lotustree.glm.covariance import compute_generalized_inverse
from lotustree.inference.adjustment import list_ancestors
from lotustree.inference.rows import (
    build_design_matrix,
    get_node_row_indices,
    get_offsets,
    select_complete_rows,
)
from lotustree.inference.selection_bias import (
    DEFAULT_SELECTION_LEVEL,
    compute_cut_variances,
    compute_error_proportions,
    compute_split_log_pvalues,
)
from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.grower import GrownTree
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.structure import Tree

# The published algorithm cuts between the 0.3 and 0.7 quantiles.
_QUANTILE_SEARCH_ODDS = 0.7 / 0.3


def estimate_leaf_biases(
    full_tree: GrownTree,
    reported: GrownTree,
    grown_indices: np.ndarray,
    covariances: Mapping[int, np.ndarray],
    sample: AggregatedData,
    config: SearchConfig,
) -> dict[int, np.ndarray]:
    """Return `SelectionAdjustment.leaf_biases`, for each leaf's centred terms.

    `reported` is the subtree of `full_tree` whose nodes have `grown_indices` there,
    with the reported models. `covariances` are those of its leaves.
    """
    tree, node_stats = reported.tree, full_tree.node_stats[grown_indices]
    if tree.is_leaf[0]:
        return {}
    rows = get_node_row_indices(tree, sample)
    shifts = _compute_estimate_shifts(
        full_tree, reported, grown_indices, rows, sample, config
    )
    log_p = node_stats["log_p"]
    if config.algorithm.split_selector == "chi_square":
        # That test is of the event rate, so it does not measure the shifts.
        statistics, df = _compute_wald_statistics(tree, shifts, covariances)
        log_p = compute_split_log_pvalues(
            tree,
            sample,
            statistics,
            df if config.focus is None else len(config.focus),
            _QUANTILE_SEARCH_ODDS,
        )

    def compute_row_deviances(node_index: int, row_indices: np.ndarray) -> np.ndarray:
        values = sample.columns.take(sample.rows[row_indices], axis=1)
        log_odds = _compute_log_odds(full_tree, node_stats["model"][node_index], values)
        return sample.family.compute_deviance(
            sample.y[row_indices], log_odds + get_offsets(sample, row_indices)
        )

    proportions = compute_error_proportions(
        log_p,
        compute_cut_variances(tree, sample, rows, compute_row_deviances),
        config.alpha if config.is_sized_by_tests else DEFAULT_SELECTION_LEVEL,
    )
    proportions[node_stats["has_fixed_split"] > 0] = 0.0
    return {
        leaf: np.sqrt(proportions[list_ancestors(tree, leaf), None]) * shift
        for leaf, shift in shifts.items()
    }


def _compute_wald_statistics(
    tree: Tree, shifts: Mapping[int, np.ndarray], covariances: Mapping[int, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each split's Wald statistic, and its leaves' mean coefficient count."""
    statistics, df_sums, leaf_counts = np.zeros((3, len(tree.nodes)))
    for leaf, shift in shifts.items():
        ancestors = list_ancestors(tree, leaf)
        precision = compute_generalized_inverse(covariances[leaf])[0]
        statistics[ancestors] += np.sum(shift @ precision * shift, axis=1)
        df_sums[ancestors] += max(int(shift.any(axis=0).sum()), 1)
        leaf_counts[ancestors] += 1
    return statistics, df_sums / leaf_counts.clip(1)


def _compute_log_odds(grown: GrownTree, model: int, values: np.ndarray) -> np.ndarray:
    single_model = grown.node_models._replace(first=np.array([model]))
    return single_model.compute_linear_predictor(
        values, np.zeros(values.shape[1], np.int64)
    )


def _compute_estimate_shifts(
    full_tree: GrownTree,
    reported: GrownTree,
    grown_indices: np.ndarray,
    rows: list[np.ndarray],
    sample: AggregatedData,
    config: SearchConfig,
) -> dict[int, np.ndarray]:
    """Return the shift in each leaf's estimates due to each of its ancestors' splits.

    A split changes the log-odds from the parent's model (with a focus, the common-slope
    model) to the child's. The regressors of nodes may differ, so that change is
    projected on the leaf's centred terms, in column order.
    """
    tree = reported.tree
    node_stats, parents = full_tree.node_stats[grown_indices], tree.nodes["parent"]
    child_models = node_stats["model"]
    parent_models = (
        child_models[parents]
        if config.focus is None
        else node_stats["common_slope_model"]
    )
    shifts_by_leaf = {}
    for leaf in np.flatnonzero(tree.is_leaf).tolist():
        terms = np.sort(
            reported.node_models.get_terms(reported.node_models.first[leaf]),
            order="column",
        )
        required_columns = [
            *reported.get_required_columns(leaf, config),
            *terms["column"],
        ]
        row_indices = select_complete_rows(sample, rows[leaf], required_columns)
        row_indices = row_indices if len(row_indices) else rows[leaf]
        values = sample.columns.take(sample.rows[row_indices], axis=1)
        x = build_design_matrix(sample, row_indices, terms["column"])
        x[1:] = np.nan_to_num(x[1:] - terms["mean"][:, None])
        x[1:][config.is_shared(terms["column"])] = 0.0  # no split changes shared terms
        weights, _ = sample.family.compute_weights_and_scores(
            sample.y[row_indices],
            _compute_log_odds(full_tree, child_models[leaf], values)
            + get_offsets(sample, row_indices),
        )
        weighted = x * (sample.weights[row_indices] * weights)
        changes = [
            weighted
            @ (
                _compute_log_odds(full_tree, child_models[node_index], values)
                - _compute_log_odds(full_tree, parent_models[node_index], values)
            )
            for node_index in [leaf, *list_ancestors(tree, leaf)[:-1]]
        ]
        inverse = compute_generalized_inverse(weighted @ x.T)[0]
        shifts_by_leaf[leaf] = changes @ inverse
    return shifts_by_leaf
