"""The best split of a node on one variable, by multinomial deviance.

A node is a range, ``start:stop``, of every variable's sorted entries. An entry packs a
value's rank and its row index into one integer, so a search reads memory sequentially
and never reads the data. A gain is a deviance decrease. Of gains that differ only by
rounding, the first is selected.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from lotustree._jit.decorators import jit_internal
from lotustree.tree.aggregation import AggregatedData

# The rank of a missing value, which sorts last.
MISSING_RANK = 2**31 - 1
# Gains within this tolerance, per unit of the node's weight, are ties.
TIE_TOLERANCE = 1e-10
# x log x is tabulated for integers below this size.
_XLOGX_TABLE_SIZE = 2**21

ROW_DTYPE = np.dtype([("weight", "f8"), ("count", "f8"), ("label", "u4")], align=True)
LEVEL_STATS_DTYPE = np.dtype(
    [("code", "i8"), ("count", "f8"), ("key", "f8"), ("left", "?")], align=True
)


class ScanWorkspace(NamedTuple):
    """The rows and the buffers of one growing tree."""

    entries: np.ndarray  # [variable, position]: rank << 32 | row
    is_nominal: np.ndarray  # by variable; a nominal rank is the level code
    rows: np.ndarray  # ROW_DTYPE: deviance uses weights, and min_leaf uses counts
    xlogx_table: np.ndarray  # lookup table; empty under sampling weights
    node_totals: np.ndarray  # weight by class in the node
    missing_totals: np.ndarray  # the same where the variable is missing
    left_totals: np.ndarray  # the same on the left of a candidate split
    level_stats: np.ndarray  # LEVEL_STATS_DTYPE for the node's levels, by code
    level_totals: np.ndarray  # [level in the node, class]: weight
    ranking: np.ndarray  # indices into level_stats, by increasing key
    goes_left: np.ndarray  # 0 or 1 by row, for `partition_rows`
    scratch: np.ndarray


def presort_rows(data: AggregatedData) -> np.ndarray:
    """Return the sorted entries of all rows of `data`, which its folds can share."""
    entries = np.empty(data.order.shape, np.int64)
    for out, order, variable in zip(entries, data.order, data.variables, strict=True):
        values = data.columns[variable.column][data.rows[order]]
        is_observed = ~np.isnan(values)
        values = values[is_observed]
        out[:] = MISSING_RANK
        if variable.kind == "nominal":
            out[is_observed] = values
        else:
            out[is_observed] = np.cumsum(np.diff(values, prepend=values[:1]) > 0)
        out <<= 32
        out |= order
    return entries


def make_scan_workspace(
    data: AggregatedData, entries: np.ndarray, class_count: int
) -> ScanWorkspace:
    """Allocate a workspace for the rows of `data` with positive weight."""
    rows = np.empty(len(data.y), ROW_DTYPE)
    rows["label"], rows["count"], rows["weight"] = data.y, *[data.counts] * 2
    integers = np.arange(min(data.counts.sum() + 1, _XLOGX_TABLE_SIZE))
    if data.sampling_weights is not None:
        rows["weight"] *= data.sampling_weights
        integers = integers[:0]
    is_used = rows["weight"] > 0
    kept_entries = np.empty((len(entries), np.count_nonzero(is_used)), np.int64)
    for out, entry, order in zip(kept_entries, entries, data.order, strict=True):
        np.compress(is_used.take(order), entry, out=out)
    nominal = [variable_index.kind == "nominal" for variable_index in data.variables]
    max_level_count = max(
        (len(variable_index.levels) for variable_index in data.variables), default=0
    )
    total, missing, left = np.zeros((3, class_count))
    return ScanWorkspace(
        kept_entries,
        np.array(nominal, bool),
        rows,
        xlogy(integers, integers),
        total,
        missing,
        left,
        np.zeros(max_level_count, LEVEL_STATS_DTYPE),
        np.zeros((max_level_count, class_count)),
        np.zeros(max_level_count, np.int64),
        np.zeros(len(rows), np.uint8),
        np.empty(kept_entries.shape[1] + 1, np.int64),
    )


@jit_internal
def get_row_index(entry: int) -> Any:
    """Return an entry's row index. Its rank is ``entry >> 32``."""
    return np.uint32(entry)


@jit_internal
def count_classes(
    rows: Any, entries: Any, start: int, stop: int, class_weights: Any
) -> float:
    """Sum the entries' weights into `class_weights`; return their row count."""
    for class_index in range(len(class_weights)):
        class_weights[class_index] = 0.0
    count = 0.0
    for i in range(start, stop):
        row = rows[get_row_index(entries[np.uint64(i)])]
        class_weights[row.label] += row.weight
        count += row.count
    return count


@jit_internal
def find_observed_stop(entries: Any, start: int, stop: int) -> int:
    """Return where a node's missing values start among one variable's entries."""
    while stop > start and entries[stop - 1] >> 32 == MISSING_RANK:
        stop -= 1
    return stop


@jit_internal
def compute_xlogx(xlogx_table: Any, x: float) -> float:
    """Return ``x log x``, from `xlogx_table` if `x` is in its range."""
    if 0.0 <= x < len(xlogx_table):
        return xlogx_table[np.uint64(np.int64(x))]
    return x * math.log(x) if x > 0.0 else 0.0


@jit_internal
def compute_split_gain(xlogx_table: Any, total: Any, left: Any) -> float:
    """Return the deviance decrease from splitting `left` from the class `total`.

    It is ``D(total) - D(left) - D(total - left)``, where ``D(w) = -2 sum(w log(w /
    sum(w)))``.
    """
    half_gain = node_weight = left_weight = 0.0
    for class_index in range(len(total)):
        half_gain += compute_xlogx(xlogx_table, left[class_index]) + compute_xlogx(
            xlogx_table, total[class_index] - left[class_index]
        )
        half_gain -= compute_xlogx(xlogx_table, total[class_index])
        node_weight += total[class_index]
        left_weight += left[class_index]
    half_gain -= compute_xlogx(xlogx_table, left_weight) + compute_xlogx(
        xlogx_table, node_weight - left_weight
    )
    return 2.0 * (half_gain + compute_xlogx(xlogx_table, node_weight))


@jit_internal
def find_best_cut(
    workspace: Any,
    entries: Any,
    start: int,
    stop: int,
    count: float,
    count_left: float,
    min_leaf: float,
) -> Any:
    """Search the cuts of ``entries[start:stop]``, which must all be observed.

    `workspace.left_totals` and `count_left` initially hold the rows that go left at
    every cut. Returns the gain (-1 if no cut is allowed), the index of the last entry
    that goes left, and the number of allowed cuts.
    """
    rows, xlogx_table, total, left = (
        workspace.rows,
        workspace.xlogx_table,
        workspace.node_totals,
        workspace.left_totals,
    )
    node_weight = left_weight = 0.0
    for class_index in range(len(total)):
        node_weight += total[class_index]
        left_weight += left[class_index]
    # The class-dependent part of half the gain, updated row by row.
    class_term = 0.5 * compute_split_gain(xlogx_table, total, left)
    class_term += compute_xlogx(xlogx_table, left_weight) + compute_xlogx(
        xlogx_table, node_weight - left_weight
    )
    best_half_gain, threshold, cut_index, candidate_count = -0.5, -0.5, -1, 0
    for i in range(start, stop - 1):
        entry = entries[np.uint64(i)]
        row = rows[get_row_index(entry)]
        count_left += row.count
        if count - count_left < min_leaf:
            break
        old_weight, class_total = left[row.label], total[row.label]
        new_weight = old_weight + row.weight
        left[row.label] = new_weight
        left_weight += row.weight
        class_term += (
            compute_xlogx(xlogx_table, new_weight)
            - compute_xlogx(xlogx_table, old_weight)
        ) + (
            compute_xlogx(xlogx_table, class_total - new_weight)
            - compute_xlogx(xlogx_table, class_total - old_weight)
        )
        half_gain = class_term - (
            compute_xlogx(xlogx_table, left_weight)
            + compute_xlogx(xlogx_table, node_weight - left_weight)
        )
        is_allowed = (entry >> 32 != entries[np.uint64(i + 1)] >> 32) & (
            count_left >= min_leaf
        )
        candidate_count += is_allowed
        if is_allowed & (half_gain > threshold):
            best_half_gain, threshold, cut_index = (
                half_gain,
                half_gain + 0.5 * TIE_TOLERANCE * node_weight,
                i,
            )
    return 2.0 * best_half_gain, cut_index, candidate_count


@jit_internal
def rank_levels(level_stats: Any, ranking: Any, level_count: int) -> None:
    """Fill `ranking` with level indices by increasing key, and then by code."""
    # Shellsort needs no extra memory and compiles quickly.
    for k in range(level_count):
        ranking[k] = k
    stride = level_count
    while stride > 1:
        stride = (stride + 1) // 3
        for k in range(stride, level_count):
            level, target = ranking[k], k
            while target >= stride:
                other_level = ranking[target - stride]
                key_difference = level_stats[level].key - level_stats[other_level].key
                if key_difference > 0 or (key_difference == 0 and level > other_level):
                    break
                ranking[target] = other_level
                target -= stride
            ranking[target] = level


@jit_internal
def partition_rows(workspace: Any, start: int, stop: int) -> int:
    """Split a node's entries by `goes_left`, keeping their order.

    Returns where the right child starts.
    """
    goes_left, scratch, middle = workspace.goes_left, workspace.scratch, start
    for variable_index in range(len(workspace.entries)):
        entries = workspace.entries[variable_index]
        middle, right_count = start, 0
        for i in range(start, stop):
            # Storing to both sides is faster than an unpredictable branch.
            entry = entries[np.uint64(i)]
            entries[np.uint64(middle)] = scratch[np.uint64(right_count)] = entry
            left = int(goes_left[get_row_index(entry)] != 0)
            middle += left
            right_count += 1 - left
        for i in range(right_count):
            entries[np.uint64(middle + i)] = scratch[np.uint64(i)]
    return middle
