"""Training rows sorted by leaf, and the smoothed log-odds of the leaves."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lotustree.glm.profiled_information import RowGroups
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.structure import Tree


class WeightScale(NamedTuple):
    """The scale that converts sampling weights to effective row counts.

    Attributes
    ----------
    unit : float
        The weight with the information of one row of a simple random sample. Criteria
        that count rows, such as AIC, use this unit.
    pseudo_counts : ndarray
        Half the mean weight of a non-event and of an event, in that unit.
    """

    unit: float
    pseudo_counts: np.ndarray

    @classmethod
    def from_sample(cls, data: AggregatedData) -> WeightScale:
        """Compute the scale for `data`, which must have both outcomes."""
        if data.sampling_weights is None:
            return cls(1.0, np.full(2, 0.5))
        weights, outcome = data.weights, data.y.astype(np.int64)
        squared_residuals = (
            weights * (data.y - np.average(data.y, weights=weights)) ** 2
        )
        unit = np.average(data.sampling_weights, weights=squared_residuals)
        means = np.bincount(outcome, weights) / np.bincount(outcome, data.counts)
        return cls(float(unit), means / (2 * unit))


def compute_smoothed_log_odds(
    class_weights: np.ndarray, parent_weights: np.ndarray, pseudo_counts: np.ndarray
) -> np.ndarray:
    """Return nodes' log-odds from their and their parents' ``[node, class]`` weights.

    A pure node gets the pseudo-count of its absent outcome, and of the other outcome in
    its parent's ratio. It thus stays more extreme than its parent, however rare the
    outcome.
    """
    parent_weights = np.where(parent_weights > 0, parent_weights, pseudo_counts)
    is_absent = class_weights == 0
    prior = (
        is_absent * pseudo_counts
        + is_absent[:, ::-1]
        * (pseudo_counts / parent_weights)[:, ::-1]
        * parent_weights
    )
    non_events, events = (class_weights + prior).T
    return np.log(events / non_events)


@dataclass(frozen=True)
class Leaves(RowGroups):
    """The leaves of a subtree from left to right, with the rows in each."""

    node_indices: np.ndarray  # indices in the grown tree

    @property
    def row_leaf_indices(self) -> np.ndarray:
        """The leaf index of each row."""
        return self.expand_to_rows(np.arange(len(self.node_indices)))


@dataclass(frozen=True)
class SortedRows:
    """The rows with positive counts, sorted so that each node's are contiguous.

    Attributes
    ----------
    tree : Tree
    columns, index : ndarray
        The encoded data, and each row's index in them.
    y, counts, weights, offset, clusters : ndarray
        By row. The weights include the counts, in units of `WeightScale.unit`.
    start, stop : ndarray of int
        Each node's range of rows.
    class_weights : ndarray
        Each node's weight of non-events and of events.
    pseudo_counts : ndarray
        See `WeightScale`.
    """

    tree: Tree
    columns: np.ndarray
    index: np.ndarray
    y: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    offset: np.ndarray | None
    clusters: np.ndarray | None
    start: np.ndarray
    stop: np.ndarray
    class_weights: np.ndarray
    pseudo_counts: np.ndarray

    def get_leaves(self, is_split: np.ndarray) -> Leaves:
        """Return the leaves of the subtree defined by `is_split`."""
        is_in_subtree = is_split[self.tree.nodes["parent"]]
        is_in_subtree[0] = True
        node_indices = np.flatnonzero(is_in_subtree & ~is_split)
        node_indices = node_indices[np.argsort(self.start[node_indices])]
        return Leaves(np.append(self.start[node_indices], len(self.y)), node_indices)

    def compute_leaf_log_odds(
        self, leaves: Leaves, class_weights: np.ndarray
    ) -> np.ndarray:
        """Return the smoothed log-odds of `leaves`, given their `class_weights`."""
        parents = np.maximum(self.tree.nodes["parent"][leaves.node_indices], 0)
        return compute_smoothed_log_odds(
            class_weights, self.class_weights[parents], self.pseudo_counts
        )

    def compute_node_means(self, values: np.ndarray) -> np.ndarray:
        """Return unweighted means ``[node, term]`` of `values` ``[term, row]``."""
        edges = np.unique(self.start[self.start < self.stop])
        cumulative = np.insert(np.add.reduceat(values, edges, 1), 0, 0.0, 1).cumsum(
            axis=1
        )
        start_indices, stop_indices = edges.searchsorted([self.start, self.stop])
        sums = cumulative[:, stop_indices] - cumulative[:, start_indices]
        # A refit can leave pruned nodes without rows.
        return (sums / (self.stop - self.start).clip(1)).T

    def sum_by_outcome(self, leaves: Leaves, weights: np.ndarray) -> np.ndarray:
        """Sum `weights` by leaf and outcome."""
        events = weights * self.y
        return np.stack(
            [leaves.sum_rows(weights - events), leaves.sum_rows(events)], axis=1
        )


def sort_rows(
    data: AggregatedData,
    tree: Tree,
    leaf_indices: np.ndarray,
    weight_scale: WeightScale,
) -> SortedRows:
    """Sort the rows of `data` by `leaf_indices`. No fitted leaf may be empty."""
    row_indices = np.flatnonzero(data.counts)
    leaf_indices = leaf_indices[row_indices]
    order, start, stop = tree.sort_rows_by_leaf(leaf_indices)
    row_indices, leaf_indices = row_indices[order], leaf_indices[order]
    y, weights = data.y[row_indices], data.weights[row_indices] / weight_scale.unit
    return SortedRows(
        tree,
        data.columns,
        data.rows[row_indices],
        y,
        data.counts[row_indices],
        weights,
        None if data.offset is None else data.offset[row_indices],
        None if data.clusters is None else data.clusters[row_indices],
        start,
        stop,
        sum_node_weights(tree, leaf_indices, y, weights),
        weight_scale.pseudo_counts,
    )


def sum_node_weights(
    tree: Tree, leaf_indices: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Sum `weights` by node and outcome, given each row's leaf as a node index."""
    leaf_weights = np.bincount(
        2 * leaf_indices + y.astype(np.int64), weights, 2 * len(tree.nodes)
    )
    return np.stack(
        [
            tree.sum_over_descendants(leaf_weights[0::2]),
            tree.sum_over_descendants(leaf_weights[1::2]),
        ],
        axis=1,
    )
