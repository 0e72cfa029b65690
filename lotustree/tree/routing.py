"""Route rows from the root of a tree to its leaves."""

from typing import Any

import numpy as np

from lotustree._jit.decorators import jit_entry_point, jit_inline, jit_internal
from lotustree.tree.split import CUT, MISSING
from lotustree.tree.structure import Tree


def route_rows(
    tree: Tree, columns: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """Return the node index of the leaf of each of `rows` (by default all)."""
    if rows is None:
        rows = np.arange(columns.shape[1])
    leaves = np.empty(len(rows), np.int64)
    _route_all_nodes(
        tuple(tree), columns, rows, make_routing_buffers(tree, len(rows)), leaves
    )
    return leaves


def make_routing_buffers(tree: Tree, row_count: int) -> tuple[np.ndarray, ...]:
    """Return `row_count` entries, each node's range of them, and a side buffer."""
    ranges = np.zeros((len(tree.nodes), 2), np.int64)
    ranges[0, 1] = row_count
    return np.arange(row_count), ranges, np.empty(row_count, bool)


@jit_inline
def goes_left(node: Any, splits: Any, levels: Any, columns: Any, row: int) -> bool:
    """Return whether `row` goes left, by the first of the splits that applies."""
    for split_index in range(node.start, node.stop):
        split = splits[split_index]
        value = columns[split.column, row]
        if split.kind == MISSING:
            return value != value
        if value != value:
            continue
        if split.kind == CUT:
            return (value <= split.cut) != split.reverse
        low, high = split.start, split.stop - 1
        if low > high or not levels[low].code <= value <= levels[high].code:
            continue
        # Codes are increasing integers, which narrows the range of the binary search.
        distance_from_low, distance_from_high = (
            int(value) - levels[low].code,
            levels[high].code - int(value),
        )
        low, high = (
            max(low, high - distance_from_high),
            min(high, low + distance_from_low),
        )
        while low < high:
            middle = (low + high) >> 1
            if levels[middle].code < value:
                low = middle + 1
            else:
                high = middle
        if levels[low].code == value:
            return levels[low].left
    return node.default_left


@jit_internal
def partition_node_rows(
    tree: Any, node_index: int, columns: Any, rows: Any, buffers: Any
) -> None:
    """Partition a node's entries between its children.

    Routing node by node is several times as fast as row by row, where each step depends
    on the previous one.
    """
    (nodes, splits, levels), (entries, ranges, is_left) = tree, buffers
    node, middle = nodes[node_index], ranges[node_index, 0]
    for k in range(ranges[node_index, 0], ranges[node_index, 1]):
        is_left[k] = goes_left(node, splits, levels, columns, rows[entries[k]])
    for k in range(ranges[node_index, 0], ranges[node_index, 1]):
        entries[k], entries[middle] = entries[middle], entries[k]
        middle += is_left[k]
    ranges[node.child, 0], ranges[node.child, 1] = ranges[node_index, 0], middle
    ranges[node.child + 1, 0], ranges[node.child + 1, 1] = middle, ranges[node_index, 1]


@jit_entry_point
def _route_all_nodes(
    tree: Any, columns: Any, rows: Any, buffers: Any, leaves: Any
) -> None:
    nodes, entries, ranges = tree[0], buffers[0], buffers[1]
    for node_index in range(len(nodes)):
        if nodes[node_index].child:
            partition_node_rows(tree, node_index, columns, rows, buffers)
        else:
            for k in range(ranges[node_index, 0], ranges[node_index, 1]):
                leaves[entries[k]] = node_index
