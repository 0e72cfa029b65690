"""Nested subtrees, and the minimal cost-complexity sequence of CART."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lotustree._jit.decorators import jit_entry_point
from lotustree.tree.structure import Tree

# Gains and complexities are per row; smaller differences are rounding error.
_GAIN_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Subtrees:
    """A sequence of nested subtrees. The first has only the splits that are fixed.

    Attributes
    ----------
    tree : Tree
        The full tree.
    entry_index : ndarray of int
        For each node, the first subtree in which it is split, or `size` if none.
    size : int
        The number of subtrees.
    """

    tree: Tree
    entry_index: np.ndarray
    size: int

    def get_subtree(self, index: int) -> tuple[Tree, np.ndarray]:
        """Return one subtree, and the indices of its nodes in the full tree."""
        return self.tree.extract_subtree(self.entry_index <= index)

    def sum_over_splits(self, per_split: np.ndarray) -> np.ndarray:
        """Sum `per_split` over the internal nodes of each subtree."""
        return np.cumsum(np.bincount(self.entry_index, per_split, self.size + 1))[:-1]

    def sum_over_leaves(self, per_node: np.ndarray) -> np.ndarray:
        """Sum a value over the leaves of each subtree."""
        return per_node[0] - self.sum_over_splits(
            compute_split_gains(self.tree, per_node)
        )

    @property
    def n_leaves(self) -> np.ndarray:
        """The number of leaves of each subtree."""
        return 1 + self.sum_over_splits(np.ones(len(self.entry_index))).astype(np.int64)


def compute_split_gains(tree: Tree, cost: np.ndarray) -> np.ndarray:
    """Return each node's `cost` minus its children's, and 0 at the leaves."""
    child = tree.nodes["child"]
    right = np.minimum(child + 1, len(child) - 1)
    return np.where(child > 0, cost - cost[child] - cost[right], 0.0)


def find_weakest_links(tree: Tree, gain: np.ndarray) -> np.ndarray:
    """Return each node's critical complexity, from which it is no longer split.

    This is weakest-link pruning (Breiman et al., 1984, section 3.3). `gain` is each
    split's cost decrease per row of the dataset. Leaves and branches with zero gain get
    0. A split with an infinite gain is never pruned.
    """
    critical_complexity = np.zeros(len(gain))
    _compute_critical_complexities(
        tree.nodes, gain, critical_complexity, np.empty(len(gain), np.int64)
    )
    return critical_complexity


def compute_cost_complexity_path(
    tree: Tree, critical_complexity: np.ndarray, include_full_tree: bool = False
) -> tuple[Subtrees, np.ndarray]:
    """Return the pruning sequence, and a representative complexity of each subtree.

    `critical_complexity` comes from `find_weakest_links`. The representative value is
    the geometric mean of the interval in which the subtree is optimal: infinity
    for the root and 0 for the last. With `include_full_tree`, the sequence ends at
    `tree` even if some of its branches have zero gain.
    """
    breakpoints = np.unique(
        critical_complexity[(critical_complexity > 0) & (critical_complexity < np.inf)]
    )[::-1]
    breakpoints = breakpoints[np.diff(breakpoints, append=0.0) < -_GAIN_TOLERANCE]
    complexities = np.append(
        np.inf, np.sqrt(breakpoints * np.append(breakpoints[1:], 0.0))
    )
    entry_index = prune_at_complexities(
        tree, critical_complexity, complexities
    ).entry_index
    has_zero_gain = (critical_complexity == 0) & ~tree.is_leaf
    if include_full_tree and has_zero_gain.any():
        complexities = np.append(complexities, 0.0)
        entry_index[tree.is_leaf] = len(complexities)
    return Subtrees(tree, entry_index, len(complexities)), complexities


def prune_at_complexities(
    tree: Tree, critical_complexity: np.ndarray, complexities: np.ndarray
) -> Subtrees:
    """Prune at each of the decreasing `complexities`; see `find_weakest_links`."""
    entry_index = find_entry_indices(critical_complexity, complexities)
    return Subtrees(tree, entry_index, len(complexities))


def find_entry_indices(
    critical_complexity: np.ndarray, complexities: np.ndarray
) -> np.ndarray:
    """Return the first of the decreasing `complexities` at which each split is kept."""
    indices = np.searchsorted(-complexities, -critical_complexity, side="right")
    return np.where(critical_complexity == np.inf, 0, indices)


@jit_entry_point
def _compute_critical_complexities(
    nodes: Any, gain: Any, critical_complexity: Any, stack: Any
) -> None:
    # A node's critical complexity is the maximum mean gain of a branch rooted there.
    # Include the descendants whose complexities exceed the mean, until it is constant.
    for reverse_index in range(len(nodes)):
        branch_root = len(nodes) - 1 - reverse_index
        if nodes[branch_root].child == 0:
            continue
        mean = gain[branch_root]
        while True:
            total, count, stack_size = 0.0, 0, 1
            stack[0] = branch_root
            while stack_size:
                stack_size -= 1
                node_index = stack[stack_size]
                total += gain[node_index]
                count += 1
                for child_index in range(
                    nodes[node_index].child, nodes[node_index].child + 2
                ):
                    if (
                        nodes[child_index].child
                        and critical_complexity[child_index] > mean
                    ):
                        stack[stack_size] = child_index
                        stack_size += 1
            if not total / count > mean:
                break
            mean = total / count
        critical_complexity[branch_root] = mean
    for node_index in range(len(nodes)):
        if not critical_complexity[node_index] > _GAIN_TOLERANCE:
            critical_complexity[node_index] = 0.0
        if (
            node_index
            and critical_complexity[node_index]
            > critical_complexity[nodes[node_index].parent]
        ):
            critical_complexity[node_index] = critical_complexity[
                nodes[node_index].parent
            ]
