"""Partition a node's rows into the groups of a variable's contingency table."""

import math
from typing import Any

from lotustree._jit.decorators import jit_internal
from lotustree._jit.simd import (
    SIMD_WIDTH,
    broadcast_scalar,
    get_lane_indices,
    load_vector,
    reduce_sum,
    select_greater,
)
from lotustree.methods.lotus.search.workspace import NOMINAL, NUMERIC, QUINTILES, Grower

# Above this row count, a sequential pass is faster than partial random access.
_MAX_CACHED_ROWS = 30_000


@jit_internal
def tabulate_groups(grower: Grower, variable_index: int, node_index: int) -> None:
    """Compute a variable's group totals, by distinct value or else by quintile.

    A numeric variable with more than `QUINTILES` distinct values is grouped by the
    quintile of each value's weighted midrank (Chan and Loh, 2004).
    """
    variable, node_stats = (
        grower.variables[variable_index],
        grower.node_stats[node_index],
    )
    order, values = (
        grower.solver.order[variable_index],
        grower.solver.data[variable.column],
    )
    counts = grower.solver.data[grower.solver.count_column]
    y, groups = grower.solver.data[grower.solver.response_column], grower.groups
    lo, hi, first = node_stats.lo, node_stats.hi, variable.first_group
    variable.group_count = 0
    # The order of a constant variable is stale, but still indexes that constant.
    if (
        values[order[lo]] == values[order[hi - 1]]
        or grower.is_focus_variable[variable.column]
    ):
        return
    observed_weight = node_stats.weight
    while hi > lo and values[order[hi - 1]] != values[order[hi - 1]]:
        hi -= 1
        observed_weight -= counts[order[hi]]
    variable.observed_stop, variable.weight = hi, observed_weight
    needs_groups = variable.kind == NOMINAL or grower.has_focus
    if grower.uses_max_score and not (needs_groups or grower.tests_lack_of_fit):
        variable.group_count = (
            hi > lo
        )  # a scan needs only to know that there are values
        return
    min_value = value = values[order[lo]]
    by_quintile = False
    i, group_count, cumulative_weight, boundary = lo, 0, 0.0, 0.0
    weight = events = moment = 0.0
    while i < hi:
        if by_quintile and group_count:
            # Skip to the row that crosses the next boundary, then back to its first
            # tie.
            start, remaining_weight = i, boundary / QUINTILES - cumulative_weight - 0.25
            skipped_weight = 0.0
            estimated_stop = i + int(
                remaining_weight / observed_weight * (hi - lo) - 3 * math.sqrt(hi - lo)
            )
            if hi - lo > _MAX_CACHED_ROWS and i + (hi - lo) // 8 < estimated_stop < hi:
                sums = _sum_open_interval(
                    grower,
                    variable.column,
                    node_index,
                    value,
                    values[order[estimated_stop]],
                    min_value,
                )
                if sums[1] < remaining_weight:
                    i, skipped_weight = i + int(sums[0]), sums[1]
                    events, moment = events + sums[2], moment + sums[3]
            while i < hi - 1 and skipped_weight + counts[order[i]] < remaining_weight:
                skipped_weight += counts[order[i]]
                events += counts[order[i]] * y[order[i]]
                moment += counts[order[i]] * (values[order[i]] - min_value)
                i += 1
            while i > start and values[order[i - 1]] == values[order[i]]:
                i -= 1
                skipped_weight -= counts[order[i]]
                events -= counts[order[i]] * y[order[i]]
                moment -= counts[order[i]] * (values[order[i]] - min_value)
            cumulative_weight, weight = (
                cumulative_weight + skipped_weight,
                weight + skipped_weight,
            )
        start, value = i, values[order[i]]
        tied_weight = tied_events = 0.0
        while True:
            tied_weight += counts[order[i]]
            tied_events += counts[order[i]] * y[order[i]]
            i += 1
            if i == hi or values[order[i]] != value:
                break
        midrank = QUINTILES * (cumulative_weight + 0.5 * tied_weight)
        if midrank >= boundary:
            if group_count == QUINTILES and variable.kind == NUMERIC:
                i, group_count, cumulative_weight, by_quintile = lo, 0, 0.0, True
                continue
            if group_count:
                _finalize_group(
                    groups[first + group_count - 1],
                    start,
                    weight,
                    events,
                    moment,
                )
            groups[first + group_count].lo, groups[first + group_count].min_value = (
                start,
                value,
            )
            group_count += 1
            weight = events = moment = 0.0
            while by_quintile and boundary <= midrank:
                boundary += observed_weight
        cumulative_weight += tied_weight
        weight += tied_weight
        events += tied_events
        moment += tied_weight * (value - min_value)
    if group_count:
        _finalize_group(groups[first + group_count - 1], hi, weight, events, moment)
    variable.group_count = group_count


@jit_internal
def _sum_open_interval(
    grower: Grower,
    column: int,
    node_index: int,
    low: float,
    high: float,
    min_value: float,
) -> tuple[float, float, float, float]:
    """Sum the node's rows with `low` < x < `high`, in one sequential pass.

    Returns the number of rows, their count, events and first moment about `min_value`.
    """
    data, node_stats = grower.solver.data, grower.node_stats[node_index]
    count = weights = events = moment = broadcast_scalar(0.0)
    for i in range(node_stats.lo, node_stats.hi, SIMD_WIDTH):
        x = select_greater(
            node_stats.hi - i, get_lane_indices(), load_vector(data, column, i), low
        )
        is_inside = select_greater(x, low, select_greater(high, x, 1.0, 0.0), 0.0)
        weight = load_vector(data, grower.solver.count_column, i)
        weight = select_greater(is_inside, 0.0, weight, 0.0)
        y = load_vector(data, grower.solver.response_column, i)
        count, weights = count + is_inside, weights + weight
        events += select_greater(is_inside, 0.0, weight * y, 0.0)
        moment += select_greater(is_inside, 0.0, weight * (x - min_value), 0.0)
    return (
        reduce_sum(count),
        reduce_sum(weights),
        reduce_sum(events),
        reduce_sum(moment),
    )


@jit_internal
def _finalize_group(
    group: Any, hi: int, weight: float, events: float, moment: float
) -> None:
    group.hi, group.mean_value = hi, moment / weight
    group.weight = group.information = weight
    group.events = group.score = events
