"""Grow a CART on deviance, with surrogates and splits on missingness."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lotustree._jit.decorators import jit_entry_point, jit_internal
from lotustree.methods.hybrid.search import split_search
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
from lotustree.tree.routing import goes_left
from lotustree.tree.split import CUT, MISSING, SET
from lotustree.tree.structure import LEVEL_DTYPE, NODE_DTYPE, SPLIT_DTYPE, Tree

MAX_SURROGATES, MAX_COMPETITORS = 5, 4
_SPLITS_PER_NODE = 1 + MAX_SURROGATES + MAX_COMPETITORS
HIGH_CARDINALITY_THRESHOLD = 50
# Partitioning pure-noise levels gains about 2/pi per level and loses as much on new
# rows. With one row per level it gains up to 2 log 2. This penalty covers both.
LEVEL_PENALTY = 1.4


NODE_STATS_DTYPE = np.dtype(
    [
        ("start", "i8"),  # range in the sorted entries
        ("stop", "i8"),
        ("held_out_start", "i8"),  # range in GrowerState.held_out_rows
        ("held_out_stop", "i8"),
        ("weight", "f8"),
        ("event_weight", "f8"),
        ("competitor_stop", "i8"),  # competitors are splits[node.stop:competitor_stop]
        ("stop_reason", "i8"),
    ]
)
SPLIT_STATS_DTYPE = np.dtype(
    [
        ("variable", "i8"),
        ("gain", "f8"),  # of a primary or competitor split, on its observed rows
        ("agreement", "f8"),  # weighted proportion of rows sent as by the primary
        ("adjusted_agreement", "f8"),  # relative reduction of majority-rule errors
    ]
)
# Candidate splits: variable v's values at index 2v, and its missingness at 2v + 1.
_SPLIT_INFO_DTYPE = np.dtype(
    [("value", "f8"), ("cut_index", "i8"), ("reverse", "?")], align=True
)


@dataclass(frozen=True)
class GrowthLimits:
    """Stopping rules, and the kinds of split that a node may use.

    With a `level_penalty`, the gain of a nominal variable with more than
    `HIGH_CARDINALITY_THRESHOLD` levels is reduced by that penalty per level in the
    node, and the variable is never a surrogate.
    """

    min_leaf: float
    max_depth: int
    missing_splits: bool
    level_penalty: float = 0.0


class GrownTree(NamedTuple):
    """A grown tree, with `NODE_STATS_DTYPE` and `SPLIT_STATS_DTYPE` records.

    `leaf` is the node index of each row's leaf, including rows with zero count.
    """

    tree: Tree
    node_stats: np.ndarray
    split_stats: np.ndarray
    leaf: np.ndarray


class GrowerState(NamedTuple):
    """The input arrays, buffers and output arrays of the compiled grower."""

    columns: np.ndarray
    rows: np.ndarray
    variable_columns: np.ndarray
    level_penalties: np.ndarray  # by variable: gain penalty per level in a node
    outcomes: np.ndarray
    held_out_rows: np.ndarray  # rows with zero count, grouped by node
    value_totals: np.ndarray
    ranked_totals: np.ndarray
    nodes: np.ndarray
    node_stats: np.ndarray
    splits: np.ndarray
    split_stats: np.ndarray
    levels: np.ndarray
    used_counts: np.ndarray  # numbers of nodes, splits and levels written


def grow_tree(
    data: AggregatedData,
    entries: np.ndarray,
    limits: GrowthLimits,
    record_alternatives: bool,
) -> GrownTree:
    """Grow a tree, in heap order, on the rows of `data` with positive counts.

    `entries` come from `presort_rows`. Unless `record_alternatives`, the tree has no
    competitors, and only the surrogates that a row of `data` needs.
    """
    workspace = split_scan.make_scan_workspace(data, entries, 2)
    variable_count, row_count = workspace.entries.shape
    max_leaf_count = int(
        min(row_count, data.counts.sum() // limits.min_leaf, 2**limits.max_depth)
    )
    max_node_levels = _SPLITS_PER_NODE * len(workspace.level_stats)
    is_high_cardinality = workspace.is_nominal * [
        len(variable.levels) > HIGH_CARDINALITY_THRESHOLD for variable in data.variables
    ]
    state = GrowerState(
        data.columns,
        data.rows,
        np.array([variable.column for variable in data.variables], np.int64),
        limits.level_penalty * is_high_cardinality,
        data.y.astype(np.uint8),
        np.flatnonzero(workspace.rows["weight"] == 0),
        np.zeros(row_count + 1, split_search.VALUE_TOTALS_DTYPE),
        np.zeros(len(workspace.level_stats) + 1, split_search.VALUE_TOTALS_DTYPE),
        np.zeros(2 * max_leaf_count + 1, NODE_DTYPE),
        np.zeros(2 * max_leaf_count + 1, NODE_STATS_DTYPE),
        np.zeros(_SPLITS_PER_NODE * max_leaf_count, SPLIT_DTYPE),
        np.zeros(_SPLITS_PER_NODE * max_leaf_count, SPLIT_STATS_DTYPE),
        np.zeros(16 * max_node_levels, LEVEL_DTYPE),
        np.array([1, 0, 0]),
    )
    state.nodes[["number", "parent"]][0] = 1, -1
    state.node_stats[["stop", "held_out_stop"]][0] = row_count, len(state.held_out_rows)
    candidates = np.zeros((2, 2 * variable_count), _SPLIT_INFO_DTYPE)
    settings = (
        float(limits.min_leaf),
        limits.max_depth,
        limits.missing_splits,
        record_alternatives,
    )
    node_index = 0
    while variable_count and node_index < state.used_counts[0]:
        if state.used_counts[2] + max_node_levels > len(state.levels):
            state = state._replace(
                levels=np.resize(state.levels, 2 * len(state.levels))
            )
        node_index = _split_nodes(
            workspace, state, node_index, candidates[0], candidates[1], *settings
        )
    if not variable_count:
        weight = workspace.rows["weight"]
        state.node_stats[0] = (
            0,
            0,
            0,
            0,
            weight.sum(),
            weight @ data.y,
            0,
            STOP_NO_SPLIT,
        )
    node_count, split_count, level_count = state.used_counts
    tree = Tree(
        state.nodes[:node_count].copy(),
        state.splits[:split_count].copy(),
        state.levels[:level_count].copy(),
    )
    stats, leaf = state.node_stats[:node_count].copy(), np.zeros(len(data.y), np.int64)
    if node_count > 1:
        leaf_nodes = np.flatnonzero(tree.is_leaf)
        leaf_nodes = leaf_nodes[np.argsort(stats["start"][leaf_nodes])]
        leaf_stats = stats[leaf_nodes]
        rows = workspace.entries[0].astype(np.uint32)
        leaf[rows] = np.repeat(leaf_nodes, leaf_stats["stop"] - leaf_stats["start"])
        leaf[state.held_out_rows] = np.repeat(
            leaf_nodes, leaf_stats["held_out_stop"] - leaf_stats["held_out_start"]
        )
    return GrownTree(tree, stats, state.split_stats[:split_count].copy(), leaf)


@jit_entry_point
def _split_nodes(
    workspace: Any,
    state: Any,
    node_index: int,
    candidates: Any,
    surrogates: Any,
    min_leaf: float,
    max_depth: int,
    missing_splits: bool,
    record_alternatives: bool,
) -> int:
    """Split the nodes from `node_index` on, and return the next node's index.

    Returns early if `state.levels` could overflow, so that the caller can enlarge it.
    """
    used_counts, max_node_levels = (
        state.used_counts,
        _SPLITS_PER_NODE * len(workspace.level_stats),
    )
    while node_index < used_counts[0] and used_counts[2] + max_node_levels <= len(
        state.levels
    ):
        node, stats = state.nodes[node_index], state.node_stats[node_index]
        node_index += 1
        start, stop = stats.start, stats.stop
        count = split_scan.count_classes(
            workspace.rows, workspace.entries[0], start, stop, workspace.node_totals
        )
        stats.weight, stats.event_weight = (
            workspace.node_totals[0] + workspace.node_totals[1],
            workspace.node_totals[1],
        )
        if workspace.node_totals[0] == 0 or workspace.node_totals[1] == 0:
            stats.stop_reason = STOP_PURE
        elif count < 2 * min_leaf:
            stats.stop_reason = STOP_MIN_LEAF
        elif node.depth >= max_depth:
            stats.stop_reason = STOP_MAX_DEPTH
        if stats.stop_reason:
            continue
        tolerance = min_gain = split_scan.TIE_TOLERANCE * stats.weight
        for variable_index in range(len(workspace.entries)):
            value_split, missing_split = (
                candidates[2 * variable_index],
                candidates[2 * variable_index + 1],
            )
            _find_variable_splits(
                workspace,
                state,
                variable_index,
                stats,
                min_leaf,
                min_gain,
                value_split,
                missing_split,
            )
            missing_split.value *= missing_splits
            if not record_alternatives:
                min_gain = max(min_gain, value_split.value, missing_split.value)
        node.start = node.stop = used_counts[1]
        for rank in range(1 + record_alternatives * MAX_COMPETITORS):
            best_index = _find_best_candidate(candidates, tolerance)
            if best_index < 0:
                break
            variable_index, candidate, level_count = (
                best_index // 2,
                candidates[best_index],
                0,
            )
            kind = (
                MISSING
                if best_index % 2
                else SET
                if workspace.is_nominal[variable_index]
                else CUT
            )
            if kind == SET:  # later variables overwrote the level statistics
                level_count = _find_variable_splits(
                    workspace,
                    state,
                    variable_index,
                    stats,
                    min_leaf,
                    tolerance,
                    candidate,
                    surrogates[0],
                )
            gain = candidate.value + state.level_penalties[variable_index] * level_count
            _record_split(
                workspace, state, variable_index, kind, candidate, level_count
            ).gain = gain
            candidate.value = 0.0
            if rank == 0:
                _assign_row_sides(
                    workspace,
                    state,
                    node,
                    stats,
                    candidate.cut_index,
                    surrogates,
                    record_alternatives,
                )
        stats.competitor_stop = used_counts[1]
        if stats.competitor_stop == node.start:
            stats.stop_reason = STOP_NO_SPLIT
            continue
        held_out_middle = stats.held_out_start
        for i in range(stats.held_out_start, stats.held_out_stop):
            row = state.held_out_rows[i]
            if workspace.goes_left[row]:
                state.held_out_rows[i], state.held_out_rows[held_out_middle] = (
                    state.held_out_rows[held_out_middle],
                    row,
                )
                held_out_middle += 1
        append_children(workspace, state, node_index - 1)
        for side in range(2):
            child_stats = state.node_stats[node.child + side]
            child_stats.held_out_start = (
                held_out_middle if side else stats.held_out_start
            )
            child_stats.held_out_stop = stats.held_out_stop if side else held_out_middle
    return node_index


@jit_internal
def _find_variable_splits(
    workspace: Any,
    state: Any,
    variable_index: int,
    stats: Any,
    min_leaf: float,
    min_gain: float,
    candidate: Any,
    missing_split: Any,
) -> int:
    """Find a variable's best splits on its values and on its missingness.

    Results go to `candidate` and `missing_split`; gains up to `min_gain` count as 0.
    Returns the number of levels written to the workspace.
    """
    entries, totals, xlogx_table = (
        workspace.entries[variable_index],
        state.value_totals,
        workspace.xlogx_table,
    )
    start, stop = stats.start, stats.stop
    candidate.value = missing_split.value = 0.0
    if entries[start] >> 32 == entries[stop - 1] >> 32:
        return 0
    value_count = split_search.accumulate_value_totals(
        workspace.rows, state.outcomes, entries, start, stop, totals
    )
    ranked_totals, is_nominal = (
        state.ranked_totals,
        workspace.is_nominal[variable_index],
    )
    if entries[stop - 1] >> 32 == split_scan.MISSING_RANK:
        missing_split.cut_index = totals[value_count].last_index
        # Treat missingness as a variable with two values: observed and missing.
        missing_split.value = split_search.find_best_boundary(
            xlogx_table, totals[value_count - 1 :], np.int64(2), min_leaf, min_gain
        )[0]
    if is_nominal:
        split_search.sort_levels_by_event_rate(
            workspace, totals, value_count, ranked_totals
        )
    penalty = state.level_penalties[variable_index] * value_count
    gain, left_value_count = split_search.find_best_boundary(
        xlogx_table,
        ranked_totals if is_nominal else totals,
        value_count,
        min_leaf,
        min_gain + penalty,
    )
    candidate.value, candidate.cut_index = (
        max(gain - penalty, 0.0),
        totals[left_value_count].last_index,
    )
    for k in range(value_count * is_nominal):
        level = workspace.ranking[k]
        workspace.level_stats[level].code = entries[totals[level + 1].last_index] >> 32
        workspace.level_stats[level].left = k < left_value_count
    return value_count * is_nominal


@jit_internal
def _find_best_candidate(candidates: Any, tolerance: float) -> int:
    """Return the index of the first maximum `value`, or -1 if none is positive."""
    best_index, threshold = -1, tolerance
    for k in range(len(candidates)):
        if candidates[k].value > threshold:
            best_index, threshold = k, candidates[k].value + tolerance
    return best_index


@jit_internal
def _record_split(
    workspace: Any,
    state: Any,
    variable_index: int,
    kind: int,
    candidate: Any,
    level_count: int,
) -> Any:
    """Append a split with the workspace's levels; return its statistics record."""
    split_stats = state.split_stats[state.used_counts[1]]
    split_stats.variable = variable_index
    split = append_split(
        workspace, state, variable_index, kind, candidate.cut_index, level_count
    )
    split.reverse = kind == CUT and candidate.reverse
    return split_stats


@jit_internal
def _assign_row_sides(
    workspace: Any,
    state: Any,
    node: Any,
    stats: Any,
    cut_index: int,
    surrogates: Any,
    record_alternatives: bool,
) -> None:
    """Fill `workspace.goes_left` for a node's rows, adding surrogates if needed.

    For a numeric split, `cut_index` is the index of the last entry that goes left.
    """
    primary_variable, split = (
        state.split_stats[node.start].variable,
        state.splits[node.start],
    )
    entries, start, stop = workspace.entries[primary_variable], stats.start, stats.stop
    observed_stop = (
        stop
        if split.kind == MISSING
        else split_scan.find_observed_stop(entries, start, stop)
    )
    level_index, left_weight, right_weight = split.start, 0.0, 0.0
    for i in range(start, observed_stop):
        entry = entries[np.uint64(i)]
        is_left = (i <= cut_index) != (split.kind == MISSING)
        if split.kind == SET:
            level_index += state.levels[level_index].code != entry >> 32
            is_left = state.levels[level_index].left
        workspace.goes_left[split_scan.get_row_index(entry)] = is_left
        left_weight += workspace.rows[split_scan.get_row_index(entry)].weight * is_left
        right_weight += workspace.rows[split_scan.get_row_index(entry)].weight * (
            not is_left
        )
    for i in range(observed_stop, stop):
        workspace.goes_left[split_scan.get_row_index(entries[i])] = (
            split_search.UNROUTED
        )
    node.stop += 1
    # Rows that the primary split cannot route follow the default direction, so the
    # difference between the two defaults counts them.
    unrouted_count, held_out_rows, held_out_start, held_out_stop = (
        0,
        state.held_out_rows,
        stats.held_out_start,
        stats.held_out_stop,
    )
    for sign in range(1, -2, -2):
        node.default_left = sign > 0
        unrouted_count += sign * _route_entries(
            workspace, state, node, held_out_rows, held_out_start, held_out_stop
        )
    tolerance = split_scan.TIE_TOLERANCE * stats.weight
    node.default_left, majority_weight = (
        left_weight >= right_weight - tolerance,
        max(left_weight, right_weight),
    )
    if split.kind != MISSING and (
        record_alternatives or unrouted_count or observed_stop < stop
    ):
        for variable_index in range(len(workspace.entries)):
            surrogates[variable_index].value = 0.0
            if (
                variable_index != primary_variable
                and not state.level_penalties[variable_index]
            ):
                _find_surrogate_split(
                    workspace,
                    state,
                    variable_index,
                    node,
                    stats,
                    surrogates[variable_index],
                )
                surrogates[variable_index].value -= majority_weight
        for _ in range(MAX_SURROGATES):
            variable_index = _find_best_candidate(surrogates, tolerance)
            if variable_index < 0:
                break
            improvement, kind, level_count = surrogates[variable_index].value, CUT, 0
            if workspace.is_nominal[variable_index]:
                kind, level_count = (
                    SET,
                    _find_surrogate_split(
                        workspace,
                        state,
                        variable_index,
                        node,
                        stats,
                        surrogates[variable_index],
                    ),
                )
            split_stats = _record_split(
                workspace,
                state,
                variable_index,
                kind,
                surrogates[variable_index],
                level_count,
            )
            split_stats.agreement = (majority_weight + improvement) / (
                left_weight + right_weight
            )
            split_stats.adjusted_agreement = improvement / min(
                left_weight, right_weight
            )
            surrogates[variable_index].value = 0.0
            node.stop += 1
        _route_entries(workspace, state, node, entries, observed_stop, stop)
        _route_entries(
            workspace, state, node, held_out_rows, held_out_start, held_out_stop
        )


@jit_internal
def _find_surrogate_split(
    workspace: Any,
    state: Any,
    variable_index: int,
    node: Any,
    stats: Any,
    candidate: Any,
) -> int:
    """Write a variable's best surrogate to `candidate`; return its level count."""
    entries, totals, start, stop = (
        workspace.entries[variable_index],
        state.value_totals,
        stats.start,
        stats.stop,
    )
    if entries[start] >> 32 == entries[stop - 1] >> 32:
        return 0
    value_count = split_search.accumulate_value_totals(
        workspace.rows, workspace.goes_left, entries, start, stop, totals
    )
    if not workspace.is_nominal[variable_index]:
        split_search.find_surrogate_cut(totals, value_count, candidate)
        return 0
    return split_search.find_surrogate_set(
        workspace.level_stats,
        entries,
        totals,
        value_count,
        node.default_left,
        candidate,
    )


@jit_internal
def _route_entries(
    workspace: Any, state: Any, node: Any, entries: Any, start: int, stop: int
) -> int:
    """Route ``entries[start:stop]`` by the node's splits; return the left count."""
    splits, levels, columns, left_count = state.splits, state.levels, state.columns, 0
    for i in range(start, stop):
        row_index = split_scan.get_row_index(entries[i])
        workspace.goes_left[row_index] = goes_left(
            node, splits, levels, columns, state.rows[row_index]
        )
        left_count += workspace.goes_left[row_index]
    return left_count
