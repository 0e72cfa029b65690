"""Find one variable's best split of a node, or its best surrogate split.

Both use cumulative sums over the variable's distinct values. A row is *positive* if it
is an event or, in a surrogate search, if the primary split sends it left.
"""

from typing import Any

import numpy as np

from lotustree._jit.decorators import jit_internal
from lotustree.tree.split_scan import (
    MISSING_RANK,
    TIE_TOLERANCE,
    compute_xlogx,
    get_row_index,
    rank_levels,
)

# The label of a row that the primary split cannot route.
UNROUTED = 2
# Minimum row count on each side of a surrogate split.
_MIN_SURROGATE_ROWS = 2.0

# Cumulative sums up to the last entry of each distinct value. Element 0 is all zero.
VALUE_TOTALS_DTYPE = np.dtype(
    [("count", "f8"), ("weight", "f8"), ("positive_weight", "f8"), ("last_index", "i8")]
)


@jit_internal
def accumulate_value_totals(
    rows: Any, labels: Any, entries: Any, start: int, stop: int, totals: Any
) -> int:
    """Fill `totals`, and return the number of distinct observed values.

    `labels` holds 1 for positive rows. The totals including missing values come last.
    """
    count = weight = positive_weight = 0.0
    value_index, previous_rank = 0, -1
    for i in range(start, stop):
        entry = entries[np.uint64(i)]
        row, label = rows[get_row_index(entry)], labels[get_row_index(entry)]
        count += row.count * (label < UNROUTED)
        weight += row.weight * (label < UNROUTED)
        positive_weight += row.weight * (label == 1)
        # An unconditional store is faster than an unpredictable branch.
        value_index += entry >> 32 != previous_rank
        previous_rank = entry >> 32
        current = totals[np.uint64(value_index)]
        current.count, current.weight, current.positive_weight, current.last_index = (
            count,
            weight,
            positive_weight,
            i,
        )
    return value_index - (previous_rank == MISSING_RANK)


@jit_internal
def find_best_boundary(
    xlogx_table: Any, totals: Any, value_count: int, min_leaf: float, min_gain: float
) -> Any:
    """Return the maximum deviance decrease, and the number of values sent left.

    Both are 0 if no split of `totals` with `min_leaf` rows on each side exceeds
    `min_gain`.
    """
    count, node_weight, event_weight = (
        totals[value_count].count,
        totals[value_count].weight,
        totals[value_count].positive_weight,
    )
    node_half_deviance = (
        compute_xlogx(xlogx_table, node_weight)
        - compute_xlogx(xlogx_table, event_weight)
        - compute_xlogx(xlogx_table, node_weight - event_weight)
    )
    variance_factor = event_weight * (node_weight - event_weight) / (2.0 * node_weight)
    best_gain, left_value_count = 0.0, 0
    for k in range(1, value_count):
        current = totals[np.uint64(k)]
        weight, positive_weight = current.weight, current.positive_weight
        # A gain is at most twice Pearson's statistic, which needs no logarithm.
        if (
            (
                (positive_weight * node_weight - weight * event_weight) ** 2
                > min_gain * variance_factor * weight * (node_weight - weight)
            )
            & (current.count >= min_leaf)
            & (count - current.count >= min_leaf)
        ):
            half_gain = node_half_deviance
            for _ in range(2):
                half_gain += compute_xlogx(
                    xlogx_table, positive_weight
                ) + compute_xlogx(xlogx_table, weight - positive_weight)
                half_gain -= compute_xlogx(xlogx_table, weight)
                weight, positive_weight = (
                    node_weight - weight,
                    event_weight - positive_weight,
                )
            if 2.0 * half_gain > min_gain:
                best_gain, left_value_count, min_gain = (
                    2.0 * half_gain,
                    k,
                    2.0 * half_gain + TIE_TOLERANCE * node_weight,
                )
    return best_gain, left_value_count


@jit_internal
def sort_levels_by_event_rate(
    workspace: Any, totals: Any, level_count: int, ranked_totals: Any
) -> None:
    """Fill `ranked_totals` with cumulative sums by increasing event rate."""
    for k in range(level_count):
        current, previous = totals[k + 1], totals[k]
        # Rounding keeps equal rates equal despite error in the cumulative sums.
        workspace.level_stats[k].key = np.floor(
            (current.positive_weight - previous.positive_weight)
            / (current.weight - previous.weight)
            * 2.0**40
            + 0.5
        )
    rank_levels(workspace.level_stats, workspace.ranking, level_count)
    for k in range(level_count):
        current, previous = (
            totals[workspace.ranking[k] + 1],
            totals[workspace.ranking[k]],
        )
        ranked_totals[k + 1].count = ranked_totals[k].count + (
            current.count - previous.count
        )
        ranked_totals[k + 1].weight = ranked_totals[k].weight + (
            current.weight - previous.weight
        )
        ranked_totals[k + 1].positive_weight = ranked_totals[k].positive_weight + (
            current.positive_weight - previous.positive_weight
        )


@jit_internal
def find_surrogate_cut(totals: Any, value_count: int, candidate: Any) -> None:
    """Write to `candidate` the cut with maximum agreement with the primary split.

    Agreement is the weight of the rows that both splits send to the same side, so rows
    where the surrogate is missing contribute nothing.
    """
    count, left_weight = totals[value_count].count, totals[value_count].positive_weight
    right_weight, tolerance = (
        totals[value_count].weight - left_weight,
        TIE_TOLERANCE * totals[value_count].weight,
    )
    best_agreement = 0.0
    for k in range(1, value_count):
        current = totals[np.uint64(k)]
        left_surplus = 2.0 * current.positive_weight - current.weight
        agreement = max(right_weight + left_surplus, left_weight - left_surplus)
        if (agreement > best_agreement + tolerance) & (
            min(current.count, count - current.count) >= _MIN_SURROGATE_ROWS
        ):
            best_agreement, candidate.cut_index = agreement, current.last_index
            candidate.reverse = left_weight - left_surplus > right_weight + left_surplus
    candidate.value = best_agreement


@jit_internal
def find_surrogate_set(
    level_stats: Any,
    entries: Any,
    totals: Any,
    value_count: int,
    default_left: bool,
    candidate: Any,
) -> int:
    """Assign each level to the side of its majority, in `level_stats`.

    Writes the agreement to `candidate`, and returns the number of levels.
    """
    agreement = count_left = 0.0
    level_count, tolerance = 0, TIE_TOLERANCE * totals[value_count].weight
    for k in range(value_count):
        current, previous = totals[k + 1], totals[k]
        left_weight = current.positive_weight - previous.positive_weight
        right_weight = current.weight - previous.weight - left_weight
        if current.count > previous.count:
            level = level_stats[level_count]
            level.code = entries[current.last_index] >> 32
            level.left = left_weight > (
                right_weight - tolerance if default_left else right_weight + tolerance
            )
            count_left += (current.count - previous.count) * level.left
            agreement += max(left_weight, right_weight)
            level_count += 1
    count_right = totals[value_count].count - count_left
    candidate.value = agreement * (min(count_left, count_right) >= _MIN_SURROGATE_ROWS)
    return level_count
