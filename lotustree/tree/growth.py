"""Stop reasons, and the writing of splits and nodes, for growers that use `split_scan`.

A grower's `state` has the data (`columns`, `rows`, `variable_columns`), the outputs
(`nodes`, `node_stats`, `splits`, `levels`), and in `used_counts` the numbers of nodes,
splits and levels written.
"""

from typing import Any

from lotustree._jit.decorators import jit_internal
from lotustree.tree.split import CUT
from lotustree.tree.split_scan import get_row_index, partition_rows

# Why a node is a leaf; 0 means that no stopping rule applies.
STOP_PURE, STOP_MIN_LEAF, STOP_MAX_DEPTH, STOP_NO_SPLIT = range(1, 5)


@jit_internal
def append_split(
    workspace: Any,
    state: Any,
    variable_index: int,
    kind: int,
    cut_index: int,
    level_count: int,
) -> Any:
    """Append a split with the workspace's first `level_count` levels, and return it.

    The threshold of a `CUT` is the value of the variable's entry at `cut_index`.
    """
    used_counts = state.used_counts
    split = state.splits[used_counts[1]]
    split.column, split.kind = state.variable_columns[variable_index], kind
    if kind == CUT:
        row_index = get_row_index(workspace.entries[variable_index, cut_index])
        split.cut = state.columns[split.column, state.rows[row_index]]
    split.start, split.stop = used_counts[2], used_counts[2] + level_count
    for k in range(level_count):
        level, level_stats = state.levels[split.start + k], workspace.level_stats[k]
        level.code, level.left = level_stats.code, level_stats.left
    used_counts[1] += 1
    used_counts[2] += level_count
    return split


@jit_internal
def append_children(workspace: Any, state: Any, node_index: int) -> None:
    """Partition a node's entries by `workspace.goes_left`, and append its children."""
    node, stats = state.nodes[node_index], state.node_stats[node_index]
    middle = partition_rows(workspace, stats.start, stats.stop)
    node.child = state.used_counts[0]
    state.used_counts[0] += 2
    for side in range(2):
        child = state.nodes[node.child + side]
        child.number, child.depth = 2 * node.number + side, node.depth + 1
        child.parent = node_index
        child_stats = state.node_stats[node.child + side]
        child_stats.start = middle if side else stats.start
        child_stats.stop = stats.stop if side else middle
