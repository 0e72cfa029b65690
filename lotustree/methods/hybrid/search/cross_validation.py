"""Grow the tree and score its subtrees on held-out rows, alone or as hybrids."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lotustree.formula.imputation import Imputation
from lotustree.glm.covariance import sum_by_cluster
from lotustree.glm.family import compute_row_deviance
from lotustree.methods.hybrid.search.grower import GrownTree, GrowthLimits, grow_tree
from lotustree.methods.hybrid.search.leaf_rows import (
    WeightScale,
    compute_smoothed_log_odds,
    sum_node_weights,
)
from lotustree.methods.hybrid.search.subtree_fit import (
    LogitOptions,
    SubtreeFitter,
    compute_training_log_odds,
)
from lotustree.methods.hybrid.search.terms import Term
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.cluster_scores import compute_split_changes, tabulate_cluster_sums
from lotustree.tree.held_out_scores import HeldOutScores
from lotustree.tree.parallel import ParallelConfig, is_small
from lotustree.tree.pruning import (
    Subtrees,
    compute_cost_complexity_path,
    compute_split_gains,
    find_weakest_links,
    prune_at_complexities,
)
from lotustree.tree.resampling import Fold
from lotustree.tree.routing import route_rows
from lotustree.tree.split_scan import presort_rows

# Hybrids are scored for the smallest subtrees, and for one in each bin of sizes.
_SMALLEST_SUBTREE_COUNT, _SIZE_BIN_COUNT = 8, 20


@dataclass(frozen=True)
class SubtreeScoringConfig:
    """The growth limits, and the logistic model with which subtrees are scored.

    With `complete_row_imputation`, the complete rows get a model of their own.
    """

    limits: GrowthLimits
    weight_scale: WeightScale
    logit_options: LogitOptions
    term_blocks: list[list[Term]]
    incomplete_columns: tuple[int, ...] = ()
    complete_row_imputation: Imputation | None = None

    def make_fitter(self, data: AggregatedData, grown_tree: GrownTree) -> SubtreeFitter:
        """Return the fitter of this logistic model on the subtrees of `grown_tree`."""
        return SubtreeFitter(
            data,
            grown_tree,
            self.weight_scale,
            self.logit_options,
            self.term_blocks,
            self.incomplete_columns,
        )

    def make_complete_row_fitter(
        self, data: AggregatedData, grown_tree: GrownTree
    ) -> SubtreeFitter | None:
        """Return the fitter of the complete rows' model, which has no indicators."""
        if (imputation := self.complete_row_imputation) is None:
            return None
        return SubtreeFitter(
            data,
            grown_tree,
            self.weight_scale,
            self.logit_options,
            [b for b in self.term_blocks if b[0].column < len(imputation.centers)],
            completeness_column=imputation.completeness_column,
        )


class ScoredSubtrees(NamedTuple):
    """A grown tree, its subtrees, their training deviances and held-out scores."""

    grown_tree: GrownTree
    subtrees: Subtrees
    deviance: np.ndarray
    scores: HeldOutScores | None


def grow_and_score_subtrees(
    data: AggregatedData,
    pooled_data: AggregatedData,
    held_out: list[Fold] | AggregatedData,
    config: SubtreeScoringConfig,
    parallel_config: ParallelConfig,
) -> ScoredSubtrees:
    """Grow a tree on `data` and score its subtrees on `held_out`.

    `held_out` is a list of folds or a validation set; an empty list gives no scores.
    The deviances and `GrownTree.leaf` refer to `pooled_data`, the rows of the final
    logistic model.
    """
    entries = presort_rows(data)
    grown_tree = grow_tree(data, entries, config.limits, record_alternatives=True)
    include_full_tree = not isinstance(held_out, AggregatedData) and not held_out
    links = compute_weakest_links(grown_tree)
    subtrees, complexities = compute_cost_complexity_path(
        grown_tree.tree, links, include_full_tree
    )
    if _needs_logistic_fit(data, config):
        scored_indices = _select_scored_subtrees(subtrees.n_leaves, complexities)
        entry_index = np.searchsorted(scored_indices, subtrees.entry_index)
        subtrees = Subtrees(grown_tree.tree, entry_index, len(scored_indices))
        complexities = complexities[scored_indices]
    if isinstance(held_out, AggregatedData):
        leaf_indices = route_rows(grown_tree.tree, held_out.columns, held_out.rows)
        sums = _compute_held_out_sums(
            data, grown_tree, subtrees, held_out, leaf_indices, config
        )
        scores = HeldOutScores.from_sums(sums, held_out)
        grown_tree = grown_tree._replace(
            leaf=route_rows(grown_tree.tree, pooled_data.columns, pooled_data.rows)
        )
    elif held_out:
        fold_sums = parallel_config.map_tasks(
            _score_fold,
            [fold for fold in held_out if len(fold.row_indices)],
            *(data, entries, complexities, config),
            label="Cross-validating",
            # Scoring subtrees runs mostly in Python and holds the GIL.
            small=is_small(data, rows=5000),
        )
        scores = HeldOutScores.from_sums(np.sum(fold_sums, axis=0), data)
    else:
        scores = None
    return ScoredSubtrees(
        grown_tree,
        subtrees,
        _compute_training_deviances(pooled_data, grown_tree, subtrees, config),
        scores,
    )


def _needs_logistic_fit(data: AggregatedData, config: SubtreeScoringConfig) -> bool:
    return bool(config.term_blocks) or data.offset is not None


def compute_weakest_links(grown_tree: GrownTree) -> np.ndarray:
    """Return the complexity parameter at which each node's split is pruned."""
    return find_weakest_links(grown_tree.tree, _compute_relative_gains(grown_tree))


def _compute_relative_gains(grown_tree: GrownTree) -> np.ndarray:
    """Return each split's deviance decrease, divided by the root's weight."""
    weight, event_weight = (
        grown_tree.node_stats["weight"],
        grown_tree.node_stats["event_weight"],
    )
    counts = np.stack([weight - event_weight, event_weight])
    proportions = np.where(counts > 0, counts / weight, 1.0)
    return (
        compute_split_gains(
            grown_tree.tree, -2 * (counts * np.log(proportions)).sum(axis=0)
        )
        / weight[0]
    )


def _select_scored_subtrees(
    leaf_counts: np.ndarray, complexities: np.ndarray
) -> np.ndarray:
    """Return the indices of the smallest subtrees, the largest, and one per size bin.

    Each bin contributes the subtree that is optimal over the widest interval of
    log-complexity, which typically has all the signal and no noise splits.
    """
    if len(leaf_counts) <= _SIZE_BIN_COUNT:
        return np.arange(len(leaf_counts))
    scale = np.log(leaf_counts + 3.0)
    size_bin = ((scale - scale[0]) / (scale[-1] - scale[0]) * _SIZE_BIN_COUNT).astype(
        np.int64
    )
    # Each complexity is the geometric mean of the bounds of its interval.
    log_complexities = np.log(complexities[1:-1])
    width = np.concatenate([[np.inf], -np.gradient(log_complexities), [np.inf]])
    order = np.lexsort((-width, size_bin))
    return np.union1d(
        np.arange(_SMALLEST_SUBTREE_COUNT),
        order[np.diff(size_bin[order], prepend=-1) > 0],
    )


def _score_fold(
    fold: Fold,
    data: AggregatedData,
    entries: np.ndarray,
    complexities: np.ndarray,
    config: SubtreeScoringConfig,
) -> np.ndarray:
    training = data.with_counts(fold.get_training_counts(data))
    training_proportion = training.counts.sum() / data.counts.sum()
    limits = replace(
        config.limits, min_leaf=max(config.limits.min_leaf * training_proportion, 1)
    )
    grown_tree = grow_tree(
        training,
        entries,
        limits,
        record_alternatives=config.logit_options.covariates == "cart",
    )
    links = compute_weakest_links(grown_tree)
    subtrees = prune_at_complexities(grown_tree.tree, links, complexities)
    held_out = data.with_counts(data.counts - training.counts)
    return _compute_held_out_sums(
        training, grown_tree, subtrees, held_out, grown_tree.leaf, config
    )


def _compute_held_out_sums(
    training: AggregatedData,
    grown_tree: GrownTree,
    subtrees: Subtrees,
    held_out: AggregatedData,
    leaf_indices: np.ndarray,
    config: SubtreeScoringConfig,
) -> np.ndarray:
    """Return each subtree's held-out sums, for `HeldOutScores.from_sums`."""
    row_indices = np.flatnonzero(held_out.counts)
    leaf_indices, y, counts = (
        leaf_indices[row_indices],
        held_out.y[row_indices],
        held_out.counts[row_indices],
    )
    weights = held_out.weights[row_indices]
    # The standard error of a weighted mean needs squared weights.
    mean_weight = training.weights.sum() / training.counts.sum()
    weights, squared_weights = (
        weights / mean_weight,
        (weights / mean_weight) ** 2 / counts,
    )
    clusters = None if held_out.clusters is None else held_out.clusters[row_indices]
    if not _needs_logistic_fit(training, config):
        weight, event_weight = (
            grown_tree.node_stats["weight"],
            grown_tree.node_stats["event_weight"],
        )
        class_weights = (
            np.stack([weight - event_weight, event_weight], axis=1)
            / config.weight_scale.unit
        )
        loss = _compute_node_losses(grown_tree, class_weights, config)
        if clusters is not None:
            outcomes = y.astype(np.int64)
            root_sums, changes = compute_split_changes(
                grown_tree.tree,
                leaf_indices,
                lambda rows, nodes: loss[nodes, outcomes[rows]],
                weights,
                clusters,
                subtrees.entry_index,
            )
            totals = np.zeros((subtrees.size + 1, len(root_sums)))
            np.add.at(totals, subtrees.entry_index.clip(max=subtrees.size), changes)
            return root_sums + totals.cumsum(axis=0)[:-1]
        node_weight_sums, node_squared_weights = (
            sum_node_weights(grown_tree.tree, leaf_indices, y, row_weights)
            for row_weights in (weights, squared_weights)
        )
        node_sums = (
            node_weight_sums,
            node_weight_sums * loss,
            node_squared_weights * loss**2,
            node_squared_weights * (loss - loss[0]) ** 2,
        )
        return np.stack(
            [subtrees.sum_over_leaves(node_sum.sum(axis=1)) for node_sum in node_sums],
            axis=1,
        )
    fitter = config.make_fitter(training, grown_tree)
    complete_fitter = config.make_complete_row_fitter(training, grown_tree)
    offset = 0.0 if held_out.offset is None else held_out.offset[row_indices]
    columns = held_out.columns.take(held_out.rows[row_indices], axis=1)
    leaf_counts = subtrees.n_leaves
    subtree_sums = []
    for subtree_index in range(subtrees.size):
        if (
            not subtree_index
            or leaf_counts[subtree_index] > leaf_counts[subtree_index - 1]
        ):
            is_split = subtrees.entry_index <= subtree_index
            logistic_fitter, fit = fitter.select_terms(is_split)
            leaves = np.searchsorted(fit.leaves.edges, fitter.rows.start, "right") - 1
            leaves = leaves[leaf_indices]
            predictor = fitter.make_predictor(logistic_fitter, fit)
            linear_predictor = predictor.compute_log_odds(columns, leaves)
            if complete_fitter is not None:
                rows, log_odds = complete_fitter.predict_complete_rows(
                    is_split, predictor, columns, leaves
                )
                linear_predictor[rows] = log_odds
            loss = compute_row_deviance(y, linear_predictor + offset)
        if not subtree_index:
            root_loss = loss
        if clusters is not None:
            row_values = weights * [np.ones_like(loss), loss, root_loss]
            totals = sum_by_cluster(row_values, clusters)
            subtree_sums.append(tabulate_cluster_sums(*totals).sum(axis=1))
            continue
        squared_sums = (
            squared_weights @ loss**2,
            squared_weights @ (loss - root_loss) ** 2,
        )
        subtree_sums.append(np.array([weights.sum(), weights @ loss, *squared_sums]))
    return np.array(subtree_sums)


def _compute_node_losses(
    grown_tree: GrownTree, class_weights: np.ndarray, config: SubtreeScoringConfig
) -> np.ndarray:
    """Return the deviance of a non-event and of an event in each node."""
    parents = np.maximum(grown_tree.tree.nodes["parent"], 0)
    linear_predictor = compute_smoothed_log_odds(
        class_weights, class_weights[parents], config.weight_scale.pseudo_counts
    )
    return compute_row_deviance(np.arange(2), linear_predictor[:, None])


def _compute_training_deviances(
    data: AggregatedData,
    grown_tree: GrownTree,
    subtrees: Subtrees,
    config: SubtreeScoringConfig,
) -> np.ndarray:
    """Return the deviance of each subtree's model on its training rows."""
    fitter = config.make_fitter(data, grown_tree)
    complete_fitter = config.make_complete_row_fitter(data, grown_tree)
    rows, unit = fitter.rows, config.weight_scale.unit
    if not _needs_logistic_fit(data, config):
        loss = rows.class_weights * _compute_node_losses(
            grown_tree, rows.class_weights, config
        )
        return unit * subtrees.sum_over_leaves(loss.sum(axis=1))
    deviances = np.empty(subtrees.size)
    for subtree_index in range(subtrees.size):
        is_split = subtrees.entry_index <= subtree_index
        logistic_fitter, fit = fitter.select_terms(is_split)
        fit = logistic_fitter.fit_unpenalized(fit)
        predictor = fitter.make_predictor(logistic_fitter, fit)
        tree_log_odds, hybrid_log_odds = compute_training_log_odds(
            predictor, logistic_fitter, fit
        )
        if complete_fitter is not None:
            logistic_fitter, fit = complete_fitter.select_terms(is_split)
            fit = logistic_fitter.fill_pure_leaf_intercepts(
                logistic_fitter.fit_unpenalized(fit)
            )
            hybrid_log_odds = np.where(
                logistic_fitter.weights > 0,
                logistic_fitter.compute_log_odds(fit),
                hybrid_log_odds,
            )
        linear_predictor = np.where(
            fit.leaves.expand_to_rows(predictor.uses_tree_prediction),
            tree_log_odds,
            hybrid_log_odds,
        )
        deviances[subtree_index] = (
            unit * rows.weights @ compute_row_deviance(rows.y, linear_predictor)
        )
    return deviances
