"""Held-out loss sums whose unit is the cluster, for standard errors of pruning."""

from collections.abc import Callable

import numpy as np

from lotustree.tree.structure import Tree


def tabulate_cluster_sums(
    weights: np.ndarray, losses: np.ndarray, root_losses: np.ndarray
) -> np.ndarray:
    """Return ``[statistic, cluster]`` for `HeldOutScores.from_sums`.

    The arguments are each cluster's totals. The first four statistics are as for rows.
    """
    squares = losses**2, (losses - root_losses) ** 2, weights**2
    return np.array([weights, losses, *squares, weights * losses, weights > 0])


def compute_split_changes(
    tree: Tree,
    leaves: np.ndarray,
    get_losses: Callable[[np.ndarray, np.ndarray], np.ndarray],
    weights: np.ndarray,
    clusters: np.ndarray,
    entry_order: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the clusters' sums at the root, and their change at each node's split.

    A cluster's squared loss is not a sum over leaves, so a split's change depends on
    the splits before it. Time is linear in rows times depth, for all subtrees at once.

    Parameters
    ----------
    tree : Tree
    leaves, weights, clusters : ndarray
        Each held-out row's node index, weight and cluster code.
    get_losses : callable
        Maps indices of rows and of nodes on their paths to the rows' losses there.
    entry_order : ndarray
        By node; splits enter the subtrees in its ascending order.
    """
    node_count, parents = len(tree.nodes), tree.nodes["parent"]
    order = np.argsort(entry_order, kind="stable")
    ranks = np.argsort(order)
    rows, nodes = np.arange(len(leaves)), leaves
    cluster_weights = np.bincount(clusters, weights)
    root_losses = np.bincount(clusters, weights * get_losses(rows, np.zeros_like(rows)))
    keys, increments = [np.zeros(0, np.int64)], [np.zeros(0)]
    while len(rows := rows[nodes > 0]):
        children = nodes[nodes > 0]
        nodes = parents[children]
        keys.append(clusters[rows] * node_count + ranks[nodes])
        differences = get_losses(rows, children) - get_losses(rows, nodes)
        increments.append(weights[rows] * differences)
    # One entry for each cluster and split, by cluster and then in the order of entry.
    distinct_keys, indices = np.unique(np.concatenate(keys), return_inverse=True)
    codes, split_ranks = np.divmod(distinct_keys, node_count)
    increment = np.bincount(indices, np.concatenate(increments))
    preceding = increment.cumsum() - increment
    before = root_losses[codes] + preceding - preceding[codes.searchsorted(codes)]
    old_sums, new_sums = (
        tabulate_cluster_sums(cluster_weights[codes], losses, root_losses[codes])
        for losses in (before, before + increment)
    )
    changes = np.zeros((node_count, len(old_sums)))
    np.add.at(changes, order[split_ranks], (new_sums - old_sums).T)
    root_sums = tabulate_cluster_sums(cluster_weights, root_losses, root_losses)
    return root_sums.sum(axis=1), changes
