"""Grow a tree and score its cost-complexity path on folds or validation data."""

from collections import deque
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.grower import GrownTree, TreeSearch
from lotustree.methods.lotus.search.losses import compute_node_loss_sums
from lotustree.methods.lotus.search.stopping import select_significant_splits
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.cluster_scores import compute_split_changes
from lotustree.tree.held_out_scores import LOSS, HeldOutScores
from lotustree.tree.parallel import ParallelConfig, is_small
from lotustree.tree.pruning import (
    Subtrees,
    compute_cost_complexity_path,
    compute_split_gains,
    find_entry_indices,
    find_weakest_links,
)
from lotustree.tree.resampling import Fold, draw_folds
from lotustree.tree.routing import route_rows

# Far above any gain in deviance per row.
_SIGNIFICANT_COMPLEXITY = 100.0


@dataclass(frozen=True)
class CostComplexityPath:
    """A grown tree and its nested subtrees.

    Attributes
    ----------
    grown : GrownTree
    deviance : ndarray
        The deviance of all training rows in each node, by node index.
    subtrees : Subtrees
    complexities : ndarray
        A representative complexity parameter, per row, for each subtree.
    significant_index : int
        The subtree that the split tests select, or -1 if they do not set the size.
    scores : HeldOutScores or None
    """

    grown: GrownTree
    deviance: np.ndarray
    subtrees: Subtrees
    complexities: np.ndarray
    significant_index: int
    scores: HeldOutScores | None = None


class _HeldOutSums(NamedTuple):
    """Held-out loss sums at the root, and each split's weakest link and change."""

    root: np.ndarray
    links: np.ndarray
    changes: np.ndarray


def grow_and_score_tree(
    sample: AggregatedData,
    config: SearchConfig,
    cv: int | None,
    validation: AggregatedData | None,
    seed: int,
    parallel: ParallelConfig,
    folds: list[Fold] | None = None,
) -> CostComplexityPath:
    """Grow the whole tree; score it on `cv` folds, on `validation`, or not at all.

    The folds are drawn at random, unless `folds` gives them.
    """
    if validation is not None and validation.has_missing.any():
        config = replace(config, keep_fallback_models=True)
    folds = (folds or draw_folds(sample, cv, seed)) if cv else []
    # The first job grows the full tree; each other job is one fold of every repeat.
    jobs = [None, *(folds[k :: cv or 1] for k in range(cv or 0))]
    small = is_small(sample)
    training_sizes = (
        np.count_nonzero(fold.get_training_counts(sample)) for fold in folds
    )
    max_row_count = len(sample.rows) if small else max(training_sizes, default=0)
    job_arguments = sample, config, max_row_count, deque[TreeSearch]()
    grown, *results = parallel.map_tasks(
        _run_job, jobs, *job_arguments, label="Cross-validating", small=small
    )
    keeps_full_tree = config.is_sized_by_tests or (not cv and validation is None)
    path, links = _build_path(grown, sample, config, keeps_full_tree)
    held_out = [sums for result in results for sums in result]
    if validation is not None:
        validation_fold = Fold(np.arange(len(validation.rows)), validation.counts)
        held_out = [
            _score_held_out_rows(grown, links, validation, validation_fold, config)
        ]
    if not held_out:
        return path
    sums = _sum_over_folds(held_out, path.complexities)
    return replace(path, scores=HeldOutScores.from_sums(sums, validation or sample))


def grow_significant_tree(
    sample: AggregatedData, config: SearchConfig
) -> CostComplexityPath:
    """Grow only as far as the tests lead; the path ends at the tree they select."""
    search = TreeSearch(sample, config, exact=True)
    grown = deepcopy(search.grow_tree(sample.counts, stops_at_tests=True))
    path, _ = _build_path(grown, sample, config, False)
    size = path.significant_index + 1
    subtrees = Subtrees(grown.tree, np.minimum(path.subtrees.entry_index, size), size)
    return replace(path, subtrees=subtrees, complexities=path.complexities[:size])


def _build_path(
    grown: GrownTree,
    sample: AggregatedData,
    config: SearchConfig,
    keeps_full_tree: bool,
) -> tuple[CostComplexityPath, np.ndarray]:
    """Return the unscored path of `grown`, and each node's critical complexity."""
    costs = compute_node_costs(grown, sample, config, sample.counts)
    links = _find_critical_complexities(grown, costs, config)
    subtrees, complexities = compute_cost_complexity_path(
        grown.tree, links, keeps_full_tree
    )
    significant_index = -1
    if config.is_sized_by_tests:
        is_significant = links >= _SIGNIFICANT_COMPLEXITY
        significant_index = int(subtrees.entry_index[is_significant].max(initial=0))
        if significant_index:
            # Each fold's tree is then the one that its own tests select.
            complexities[significant_index] = 0.5 * _SIGNIFICANT_COMPLEXITY
    if config.focus is not None:
        costs = compute_node_deviances(grown, sample, sample.counts, False)
    path = CostComplexityPath(grown, costs, subtrees, complexities, significant_index)
    return path, links


def _find_critical_complexities(
    grown: GrownTree, costs: np.ndarray, config: SearchConfig
) -> np.ndarray:
    """Return the complexity at which each split is pruned, given the nodes' `costs`.

    If tests set the size, the splits that they keep outlast all others. Every subtree
    is then either part of their tree or an extension of it.
    """
    tree = grown.tree
    gain = compute_scaled_gains(grown, costs, config)
    if not config.is_sized_by_tests:
        return find_weakest_links(tree, gain)
    is_kept = select_significant_splits(tree, grown.node_stats)
    return find_weakest_links(
        tree, np.where(is_kept, gain + 2 * _SIGNIFICANT_COMPLEXITY, gain)
    )


def compute_scaled_gains(
    grown: GrownTree, costs: np.ndarray, config: SearchConfig
) -> np.ndarray:
    """Return each split's decrease in `costs` per row; infinite if it is fixed."""
    unit = grown.node_stats["weight"][0] * config.deviance_scale
    gains = compute_split_gains(grown.tree, costs) / unit
    is_fixed = ~grown.tree.is_leaf & (grown.node_stats["has_fixed_split"] > 0)
    return np.where(is_fixed, np.inf, gains)


def compute_node_costs(
    grown: GrownTree, sample: AggregatedData, config: SearchConfig, counts: np.ndarray
) -> np.ndarray:
    """Return each node's pruning cost on the training rows weighted by `counts`."""
    is_paired = config.focus is not None
    has_incomplete_rows = sample.has_missing[: len(sample.regressors)].any()
    has_incomplete_rows &= not config.algorithm.imputes_missing
    is_simple = config.node_model == "simple"
    if is_paired or (
        has_incomplete_rows and (is_simple or grown.node_stats["is_relaxed"].any())
    ):
        return compute_node_deviances(grown, sample, counts, is_paired)
    costs = grown.node_stats["deviance"].copy()
    if has_incomplete_rows:
        # A node without complete cases was fitted to all of its rows.
        has_unfitted_rows = (
            grown.node_stats["fitted_weight"] < grown.node_stats["weight"]
        )
        is_missing = sample.get_missing_mask(config.required_columns)
        costs += has_unfitted_rows * compute_node_deviances(
            grown, sample, counts * is_missing, False
        )
    return costs


def compute_node_deviances(
    grown: GrownTree, sample: AggregatedData, counts: np.ndarray, is_paired: bool
) -> np.ndarray:
    """Return each node's deviance on the rows weighted by `counts`."""
    row_indices = np.flatnonzero(counts)
    return compute_node_loss_sums(
        grown, sample, row_indices, counts[row_indices], is_paired
    )[:, LOSS]


def _run_job(
    folds: list[Fold] | None,
    sample: AggregatedData,
    config: SearchConfig,
    max_row_count: int,
    idle_searches: deque[TreeSearch],
) -> Any:
    """Return the `GrownTree` if `folds` is None, else each fold's `_HeldOutSums`.

    Jobs in one process reuse buffers through `idle_searches`. No fold trains on more
    than `max_row_count` distinct rows.
    """
    if folds is None:
        search = TreeSearch(sample, config, exact=True)
        result: Any = deepcopy(search.grow_tree(sample.counts))
        search.grower.set_fields(is_exact=False)
    else:
        try:
            search = idle_searches.pop()
        except IndexError:
            search = TreeSearch(
                sample, config, exact=False, max_row_count=max_row_count
            )
        result = _score_folds(search, folds, sample, config)
    idle_searches.append(search)
    return result


def _score_folds(
    search: TreeSearch,
    folds: list[Fold],
    sample: AggregatedData,
    config: SearchConfig,
) -> list[_HeldOutSums]:
    held_out = []
    for fold in folds:
        counts = fold.get_training_counts(sample, search.count_buffer)
        if len(fold.row_indices) and counts.any():
            grown = search.grow_tree(counts)
            costs = compute_node_costs(
                grown, sample, config, fold.get_training_counts(sample, counts)
            )
            links = _find_critical_complexities(grown, costs, config)
            held_out.append(_score_held_out_rows(grown, links, sample, fold, config))
    return held_out


def _score_held_out_rows(
    grown: GrownTree,
    links: np.ndarray,
    sample: AggregatedData,
    fold: Fold,
    config: SearchConfig,
) -> _HeldOutSums:
    is_paired, split_nodes = config.focus is not None, np.flatnonzero(links)
    if sample.clusters is not None:
        depths = grown.tree.nodes["depth"]
        losses = np.zeros((len(fold.row_indices), depths.max() + 1))
        compute_node_loss_sums(grown, sample, *fold, is_paired, losses)
        sampling_weights = sample.sampling_weights
        unit_weights = (
            1.0 if sampling_weights is None else sampling_weights[fold.row_indices]
        )
        root, changes = compute_split_changes(
            grown.tree,
            route_rows(grown.tree, sample.columns, sample.rows[fold.row_indices]),
            lambda rows, nodes: losses[rows, depths[nodes]],
            fold.counts * unit_weights,
            sample.clusters[fold.row_indices],
            -links,
        )
        return _HeldOutSums(root, links[split_nodes], changes[split_nodes])
    sums = compute_node_loss_sums(grown, sample, *fold, is_paired)
    child = grown.tree.nodes["child"]
    changes = (
        sums[child[split_nodes]] + sums[child[split_nodes] + 1] - sums[split_nodes]
    )
    return _HeldOutSums(sums[0], links[split_nodes], changes)


def _sum_over_folds(
    held_out: list[_HeldOutSums], complexities: np.ndarray
) -> np.ndarray:
    """Sum the held-out statistics of all trees, pruned at each complexity."""
    roots, links, changes = zip(*held_out, strict=True)
    entry_index = find_entry_indices(np.concatenate(links), complexities)
    totals = np.zeros((len(complexities) + 1, len(roots[0])))
    np.add.at(totals, entry_index, np.concatenate(changes))
    return np.sum(roots, axis=0) + totals.cumsum(axis=0)[:-1]
