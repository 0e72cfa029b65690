"""The steps of best-first growth, and their AIC."""

import heapq
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import xlogy

from lotustree.inference.adjustment import Selection
from lotustree.methods.mlrp.search.grower import Grower
from lotustree.tree import split_scan
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.growth import STOP_NO_SPLIT
from lotustree.tree.pruning import Subtrees
from lotustree.tree.structure import Tree


@dataclass(frozen=True)
class FitParameters:
    """The validated arguments of a fit. A `split_penalty` of None is "search"."""

    n_classes: int
    dimensions: int
    min_leaf: int
    max_depth: int
    split_penalty: float | None
    smoothing: float
    missing: Literal["regression", "drop", "impute"] = "regression"
    selection: Selection = "conditional"
    n_boot: int | None = None
    seed: int = 0

    @property
    def reduced(self) -> bool:
        """Whether the class points are estimated."""
        return self.dimensions < self.n_classes - 1

    def make_grower(self, data: AggregatedData) -> Grower:
        """Return a grower whose tree is only the root."""
        limits = self.min_leaf, self.max_depth
        return Grower(data, self.n_classes, *limits, self.split_penalty is None)

    def count_parameters(self, leaf_count: int, covariate_count: int) -> int:
        """Return the number of identifiable parameters."""
        dimensions, contrast_count = self.dimensions, self.n_classes - 1
        indeterminacy_count = max(
            dimensions * (dimensions - 1) // 2,
            dimensions * (dimensions + 1) - contrast_count,
        )
        return (
            dimensions * (leaf_count + covariate_count + contrast_count)
            - indeterminacy_count
        )

    def compute_split_penalty(self, candidate_count: int, set_penalty: float) -> float:
        """Return the AIC penalty of one split selected from `candidate_count`."""
        if self.split_penalty is None:
            return 2 * (self.dimensions + math.log(candidate_count)) + set_penalty
        return 2 * (self.dimensions + self.split_penalty)


@dataclass(frozen=True)
class GrowthPath:
    """A grown tree and its steps. Step 0 is the root alone.

    Attributes
    ----------
    tree : Tree
    stop_reason : ndarray of int
        Each node's stop reason, or 0 if it can be split.
    order : ndarray of int
        The index of the node split at each step from 1.
    deviance, aic : ndarray
        By step, from the unpenalised likelihood.
    classes : tuple of ndarray
        At reduced dimension, the class points at each step.
    """

    tree: Tree
    stop_reason: np.ndarray
    order: np.ndarray
    deviance: np.ndarray
    aic: np.ndarray
    classes: tuple[np.ndarray, ...] = ()

    @property
    def subtrees(self) -> Subtrees:
        """The tree after each step."""
        size = len(self.aic)
        entry_index = np.full(len(self.stop_reason), size)
        entry_index[self.order] = np.arange(1, size)
        return Subtrees(self.tree, entry_index, size)


def grow_on_counts(data: AggregatedData, options: FitParameters) -> GrowthPath:
    """Grow a tree of full dimension with no covariates.

    The splits' gains are then independent, so the tree is grown breadth-first and the
    best-first order is computed afterwards.
    """
    grower = options.make_grower(data)
    grower.grow_full_tree()
    tree, node_stats = grower.build_tree()
    counts = np.bincount(data.y.astype(np.int64), data.counts)
    # A split with zero gain is kept only if a descendant split has positive gain.
    is_useful = (
        tree.sum_over_descendants(
            1 * (node_stats["gain"] > split_scan.TIE_TOLERANCE * 1e-3 * counts.sum())
        )
        > 0
    )
    stop_reason = np.where(
        is_useful | tree.is_leaf, node_stats["stop_reason"], STOP_NO_SPLIT
    )
    loss = (node_stats["penalty"] - node_stats["gain"]).round(8).tolist()
    child, number = tree.nodes["child"].tolist(), tree.numbers.tolist()
    candidate_counts, set_penalties = (
        node_stats["candidate_count"].tolist(),
        node_stats["penalty"].tolist(),
    )
    order, penalties = [], [2.0 * options.count_parameters(1, 0)]
    heap, open_candidate_count = (
        [(loss[0], 1, 0)] * int(is_useful[0]),
        candidate_counts[0],
    )
    while heap:
        *_, node_index = heapq.heappop(heap)
        order.append(node_index)
        penalties.append(
            options.compute_split_penalty(
                open_candidate_count, set_penalties[node_index]
            )
        )
        open_candidate_count -= candidate_counts[node_index]
        for child_index in child[node_index], child[node_index] + 1:
            open_candidate_count += candidate_counts[child_index]
            if is_useful[child_index]:
                heapq.heappush(
                    heap, (loss[child_index], number[child_index], child_index)
                )
    root_deviance = -2 * xlogy(counts, counts / counts.sum()).sum()
    deviance = np.maximum(
        root_deviance - np.cumsum(np.append(0, node_stats["gain"][order])), 0
    )
    aic = deviance + np.cumsum(penalties)
    return GrowthPath(tree, stop_reason, np.array(order, np.int64), deviance, aic)
