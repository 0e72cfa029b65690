"""A growing MLRP tree: evaluate a leaf's splits, assign its rows, and split it."""

import math
from typing import Any, NamedTuple

import numpy as np

from lotustree._jit.decorators import jit_entry_point, jit_internal
from lotustree.methods.mlrp.search.split_search import (
    MAX_EXHAUSTIVE_LEVELS,
    compute_gain,
    find_best_cut_by_value,
    find_best_level_set,
    sum_entries,
)
from lotustree.tree import split_scan
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.growth import (
    STOP_MAX_DEPTH,
    STOP_MIN_LEAF,
    STOP_NO_SPLIT,
    STOP_PURE,
    append_children,
    append_split,
)
from lotustree.tree.split import CUT, MISSING, SET
from lotustree.tree.structure import LEVEL_DTYPE, NODE_DTYPE, SPLIT_DTYPE, Tree

# The last stage that `_process_nodes` runs. `_SPLIT_ALL` continues to later nodes.
_EVALUATE, _ASSIGN_SIDES, _SPLIT_NODE, _SPLIT_ALL = range(4)

NODE_STATS_DTYPE = np.dtype(
    [
        ("start", "i8"),  # range in the sorted entries
        ("stop", "i8"),
        ("stop_reason", "i8"),
        ("candidate_count", "i8"),  # allowed splits, on all variables
        ("gain", "f8"),  # of the applied split
        ("penalty", "f8"),
    ]
)
# The best split on one variable; invalid if candidate_count is 0.
SPLIT_INFO_DTYPE = np.dtype(
    [
        ("candidate_count", "i8"),
        ("gain", "f8"),
        ("penalty", "f8"),  # AIC penalty for subsets beyond candidate_count
        ("kind", "i8"),
        ("cut_index", "i8"),  # a cut's last left entry, or a set's level count
        ("missing_left", "?"),
    ],
    align=True,
)


class GrowerState(NamedTuple):
    """The inputs, buffers and outputs of the compiled grower."""

    columns: np.ndarray
    rows: np.ndarray
    variable_columns: np.ndarray
    min_leaf: float
    max_depth: int
    level_penalty: float  # per level beyond `MAX_EXHAUSTIVE_LEVELS`
    moments: np.ndarray  # [row, score or variance]; empty to search on deviance
    direction: np.ndarray  # along which levels are ranked
    level_sides: np.ndarray  # by level: the best set so far
    best_splits: np.ndarray  # by variable
    nodes: np.ndarray
    node_stats: np.ndarray
    splits: np.ndarray
    levels: np.ndarray
    used_counts: np.ndarray  # numbers of nodes, splits and levels written


class Grower:
    """A growing tree, with its nodes in order of creation."""

    def __init__(
        self,
        data: AggregatedData,
        class_count: int,
        min_leaf: int,
        max_depth: int,
        penalize_sets: bool,
    ) -> None:
        workspace = split_scan.make_scan_workspace(
            data, split_scan.presort_rows(data), class_count
        )
        level_capacity, row_count = len(workspace.level_stats) + 1, len(data.rows)
        self.workspace = workspace._replace(
            level_stats=np.zeros(level_capacity, split_scan.LEVEL_STATS_DTYPE),
            level_totals=np.zeros((level_capacity, class_count)),
            ranking=np.zeros(level_capacity, np.int64),
        )
        min_leaf = min(min_leaf, int(data.counts.sum()))
        max_leaf_count = int(
            min(row_count, data.counts.sum() // min_leaf, 2**max_depth)
        )
        self.state = state = GrowerState(
            data.columns,
            data.rows,
            np.array(
                [variable_index.column for variable_index in data.variables], np.int64
            ),
            float(min_leaf),
            max_depth,
            2 * math.log(2) * penalize_sets,
            np.zeros((0, 0)),
            np.zeros(class_count),
            np.zeros(level_capacity, np.int64),
            np.zeros(len(data.variables), SPLIT_INFO_DTYPE),
            np.zeros(2 * max_leaf_count, NODE_DTYPE),
            np.zeros(2 * max_leaf_count, NODE_STATS_DTYPE),
            np.zeros(max_leaf_count, SPLIT_DTYPE),
            # A node has no more levels than rows, and the nodes at one depth are
            # disjoint.
            np.zeros(
                min((level_capacity - 1) * max_leaf_count, row_count * max_depth),
                LEVEL_DTYPE,
            ),
            np.array([1, 0, 0]),
        )
        state.nodes["number"][0], state.nodes["parent"][0] = 1, -1
        state.node_stats["stop"][0] = row_count

    def grow_full_tree(self) -> None:
        """Split every node on deviance, until none can be split."""
        _process_nodes(
            self.workspace, self.state, 0, 0, len(self.state.best_splits), _SPLIT_ALL
        )

    def evaluate_splits(self, node_index: int, moments: np.ndarray) -> np.ndarray:
        """Return a leaf's best split on each variable, by the score statistic."""
        self._process_with_moments(
            moments, node_index, 0, len(self.state.best_splits), _EVALUATE
        )
        return self.state.best_splits.copy()

    def get_child_rows(
        self, node_index: int, moments: np.ndarray, variable: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the left and right rows of a leaf's best split on `variable`."""
        self._process_with_moments(
            moments, node_index, variable, variable + 1, _ASSIGN_SIDES
        )
        stats = self.state.node_stats[node_index]
        rows = (
            self.workspace.entries[variable, stats["start"] : stats["stop"]]
            & 0xFFFFFFFF
        )
        rows.sort()
        left = self.workspace.goes_left[rows] != 0
        return rows[left], rows[~left]

    def split_node(self, node_index: int, moments: np.ndarray, variable: int) -> int:
        """Apply a leaf's best split on `variable`; return the left child's index."""
        self._process_with_moments(
            moments, node_index, variable, variable + 1, _SPLIT_NODE
        )
        return int(self.state.nodes["child"][node_index])

    def build_tree(self) -> tuple[Tree, np.ndarray]:
        """Return the tree and its `NODE_STATS_DTYPE` records."""
        state = self.state
        parts = zip(
            (state.nodes, state.splits, state.levels), state.used_counts, strict=True
        )
        tree = Tree(*(part[:used_counts].copy() for part, used_counts in parts))
        return tree, state.node_stats[: state.used_counts[0]].copy()

    def _process_with_moments(self, moments: np.ndarray, *arguments: int) -> None:
        width = moments.shape[1]
        total, missing, left = np.zeros((3, width))
        by_level = np.empty((len(self.workspace.level_stats), width))
        workspace = self.workspace._replace(
            node_totals=total,
            missing_totals=missing,
            left_totals=left,
            level_totals=by_level,
        )
        state = self.state._replace(moments=moments, direction=np.zeros(width // 2))
        _process_nodes(workspace, state, *arguments)


@jit_entry_point
def _process_nodes(
    workspace: Any,
    state: Any,
    node_index: int,
    variable_start: int,
    variable_stop: int,
    stage: int,
) -> None:
    """Process a leaf up to `stage`, with the best split on the variable range.

    One entry point serves every stage, so that the search is compiled only once.
    """
    best_splits = state.best_splits
    while node_index < state.used_counts[0]:
        count = _evaluate_splits(
            workspace, state, node_index, variable_start, variable_stop
        )
        best_variable, threshold = -1, -math.inf
        for variable_index in range(variable_start, variable_stop):
            if (
                best_splits[variable_index].candidate_count
                and best_splits[variable_index].gain
                - best_splits[variable_index].penalty
                > threshold
            ):
                best_variable, threshold = (
                    variable_index,
                    best_splits[variable_index].gain
                    - best_splits[variable_index].penalty
                    + split_scan.TIE_TOLERANCE * count,
                )
        if best_variable >= 0 and stage >= _ASSIGN_SIDES:
            if (
                workspace.is_nominal[best_variable]
                and best_variable < variable_stop - 1
            ):  # level statistics were overwritten
                _evaluate_splits(
                    workspace, state, node_index, best_variable, best_variable + 1
                )
            _assign_row_sides(workspace, state, node_index, best_variable)
            if stage >= _SPLIT_NODE:
                _apply_split(workspace, state, node_index, best_variable)
        if stage != _SPLIT_ALL:
            break
        node_index += 1


@jit_internal
def _evaluate_splits(
    workspace: Any, state: Any, node_index: int, variable_start: int, variable_stop: int
) -> float:
    """Find a leaf's best split on each variable in the range; return its row count."""
    stats, moments, rows = state.node_stats[node_index], state.moments, workspace.rows
    start, stop = stats.start, stats.stop
    if variable_start == variable_stop:
        stats.stop_reason = STOP_NO_SPLIT
        return 0.0
    entries = workspace.entries[variable_start]
    count = sum_entries(workspace, moments, entries, start, stop, workspace.node_totals)
    label, same_label_stop = rows[split_scan.get_row_index(entries[start])].label, start
    while (
        same_label_stop < stop
        and rows[split_scan.get_row_index(entries[same_label_stop])].label == label
    ):
        same_label_stop += 1
    if same_label_stop == stop:
        stats.stop_reason = STOP_PURE
    elif count < 2 * state.min_leaf:
        stats.stop_reason = STOP_MIN_LEAF
    elif state.nodes[node_index].depth >= state.max_depth:
        stats.stop_reason = STOP_MAX_DEPTH
    candidate_count = 0
    for variable_index in range(variable_start, variable_stop):
        best_split, entries = (
            state.best_splits[variable_index],
            workspace.entries[variable_index],
        )
        best_split.candidate_count, best_split.gain, best_split.penalty = 0, -1.0, 0.0
        if stats.stop_reason or entries[start] >> 32 == entries[stop - 1] >> 32:
            continue
        if workspace.is_nominal[variable_index]:
            best_split.gain, level_count, best_split.candidate_count = (
                find_best_level_set(workspace, state, entries, start, stop, count)
            )
            best_split.kind, best_split.cut_index = SET, level_count
            best_split.penalty = state.level_penalty * max(
                level_count - MAX_EXHAUSTIVE_LEVELS, 0
            )
        else:
            _evaluate_cuts(workspace, state, entries, start, stop, count, best_split)
        candidate_count += best_split.candidate_count
    if variable_stop - variable_start == len(state.best_splits):
        stats.candidate_count = candidate_count
        if not candidate_count and not stats.stop_reason:
            stats.stop_reason = STOP_NO_SPLIT
    return count


@jit_internal
def _evaluate_cuts(
    workspace: Any,
    state: Any,
    entries: Any,
    start: int,
    stop: int,
    count: float,
    best_split: Any,
) -> None:
    """Search the cuts with missing values on each side, and the missingness split."""
    moments, min_leaf, tolerance = (
        state.moments,
        state.min_leaf,
        split_scan.TIE_TOLERANCE * count,
    )
    observed_stop = split_scan.find_observed_stop(entries, start, stop)
    missing_count = sum_entries(
        workspace, moments, entries, observed_stop, stop, workspace.missing_totals
    )
    rank_range = (entries[observed_stop - 1] >> 32) - (entries[start] >> 32)
    for missing_side in range(1 + (observed_stop < stop)):
        left_count = missing_side * missing_count
        for d in range(len(workspace.left_totals)):
            workspace.left_totals[d] = missing_side * workspace.missing_totals[d]
        if (
            len(moments)
            or rank_range * len(workspace.node_totals) < observed_stop - start
        ):
            gain, cut_index, candidate_count = find_best_cut_by_value(
                workspace,
                moments,
                entries,
                start,
                observed_stop,
                count,
                left_count,
                min_leaf,
            )
        else:
            gain, cut_index, candidate_count = split_scan.find_best_cut(
                workspace, entries, start, observed_stop, count, left_count, min_leaf
            )
        best_split.candidate_count += candidate_count
        if candidate_count and (
            best_split.gain == -1.0 or gain > best_split.gain + tolerance
        ):
            best_split.gain, best_split.kind, best_split.cut_index = (
                gain,
                CUT,
                cut_index,
            )
            best_split.missing_left = missing_side == 1
    if min(missing_count, count - missing_count) >= min_leaf:
        for d in range(len(workspace.left_totals)):
            workspace.left_totals[d] = workspace.missing_totals[d]
        gain = compute_gain(workspace, moments)
        best_split.candidate_count += 1
        if best_split.gain == -1.0 or gain > best_split.gain + tolerance:
            best_split.gain, best_split.kind, best_split.cut_index = (
                gain,
                MISSING,
                start - 1,
            )
            best_split.missing_left = True


@jit_internal
def _assign_row_sides(
    workspace: Any, state: Any, node_index: int, variable_index: int
) -> None:
    """Fill `workspace.goes_left`, and set the split's side for missing values."""
    best_split, entries, level_stats = (
        state.best_splits[variable_index],
        workspace.entries[variable_index],
        workspace.level_stats,
    )
    start, stop = state.node_stats[node_index].start, state.node_stats[node_index].stop
    has_missing = entries[stop - 1] >> 32 == split_scan.MISSING_RANK
    if best_split.kind == SET and has_missing:
        best_split.cut_index -= 1
        best_split.missing_left, left_level_count = (
            level_stats[best_split.cut_index].left,
            0,
        )
        for level_index in range(best_split.cut_index):
            left_level_count += level_stats[level_index].left
        if left_level_count == best_split.cut_index:
            best_split.kind, best_split.cut_index, best_split.missing_left = (
                MISSING,
                start - 1,
                True,
            )
    level_index, balance = 0, 0.0
    for i in range(start, stop):
        rank, row = entries[i] >> 32, split_scan.get_row_index(entries[i])
        is_left = i <= best_split.cut_index
        if rank == split_scan.MISSING_RANK:
            is_left = best_split.missing_left
        elif best_split.kind == SET:
            level_index += level_stats[level_index].code != rank
            is_left = level_stats[level_index].left
        workspace.goes_left[row] = is_left
        balance += (2 * is_left - 1) * workspace.rows[row].count
    if not has_missing:
        best_split.missing_left = balance >= 0


@jit_internal
def _apply_split(
    workspace: Any, state: Any, node_index: int, variable_index: int
) -> None:
    """Append the split whose sides are assigned, and create the node's children."""
    node, stats = state.nodes[node_index], state.node_stats[node_index]
    best_split = state.best_splits[variable_index]
    kind, cut_index = best_split.kind, best_split.cut_index
    node.start, node.stop = state.used_counts[1], state.used_counts[1] + 1
    node.default_left = best_split.missing_left
    stats.gain, stats.penalty = max(best_split.gain, 0.0), best_split.penalty
    level_count = cut_index if kind == SET else 0
    append_split(workspace, state, variable_index, kind, cut_index, level_count)
    append_children(workspace, state, node_index)
