"""Split gains and the search for cuts and level subsets, for any number of classes.

With empty `moments`, the workspace's totals are class weights and a gain is the
deviance decrease. Otherwise they are sums of scores and then of their variances.

Up to `MAX_EXHAUSTIVE_LEVELS` levels are searched exhaustively. More are ranked, by one
class at a time and then by the contrast between the two sides (Chou, 1991), and the
best subset is refined by moving single levels. A missing value is one more level.
"""

import math
from typing import Any

import numpy as np

from lotustree._jit.decorators import jit_internal
from lotustree.tree import split_scan

# Added to every variance, so that perfectly fitted rows contribute no gain.
VARIANCE_FLOOR = 1e-3
MAX_EXHAUSTIVE_LEVELS = 10
_MAX_STARTS, _MAX_ITERATIONS = 8, 6


@jit_internal
def sum_entries(
    workspace: Any, moments: Any, entries: Any, start: int, stop: int, sums: Any
) -> float:
    """Write the sums over ``entries[start:stop]`` to `sums`; return the row count."""
    if not len(moments):
        return split_scan.count_classes(workspace.rows, entries, start, stop, sums)
    for d in range(len(sums)):
        sums[d] = 0.0
    count = 0.0
    for i in range(start, stop):
        row = split_scan.get_row_index(entries[i])
        count += workspace.rows[row].count
        for d in range(len(sums)):
            sums[d] += moments[row, d]
    return count


@jit_internal
def compute_gain(workspace: Any, moments: Any) -> float:
    """Return the gain of splitting the workspace's left totals from the node's.

    With `moments`, this is the sum over dimensions of ``(S_l V_r - S_r V_l)^2 / (V_l
    V_r (V_l + V_r))``, for scores S and variances V on the left and right. Otherwise it
    is the deviance decrease.
    """
    total, left = workspace.node_totals, workspace.left_totals
    if not len(moments):
        return split_scan.compute_split_gain(workspace.xlogx_table, total, left)
    score_count, statistic = len(total) // 2, 0.0
    for d in range(score_count):
        left_variance = abs(left[score_count + d]) + VARIANCE_FLOOR
        right_variance = (
            abs(total[score_count + d] - left[score_count + d]) + VARIANCE_FLOOR
        )
        contrast = left[d] * right_variance - (total[d] - left[d]) * left_variance
        statistic += (
            contrast
            * contrast
            / (left_variance * right_variance * (left_variance + right_variance))
        )
    return statistic


@jit_internal
def find_best_cut_by_value(
    workspace: Any,
    moments: Any,
    entries: Any,
    start: int,
    stop: int,
    count: float,
    count_left: float,
    min_leaf: float,
) -> Any:
    """Search as `split_scan.find_best_cut` does, with `compute_gain` at each cut.

    This supports the score statistic, and is faster when there are many ties.
    """
    left, best_gain, cut_index, candidate_count = workspace.left_totals, -1.0, -1, 0
    last_rank, i = entries[stop - 1] >> 32, start
    while i < stop and entries[i] >> 32 != last_rank:
        rank = entries[i] >> 32
        while entries[np.uint64(i)] >> 32 == rank:
            row_index = split_scan.get_row_index(entries[np.uint64(i)])
            row = workspace.rows[row_index]
            count_left += row.count
            if len(moments):
                for d in range(len(left)):
                    left[d] += moments[row_index, d]
            else:
                left[row.label] += row.weight
            i += 1
        if count - count_left < min_leaf:
            break
        if count_left >= min_leaf:
            candidate_count += 1
            gain = compute_gain(workspace, moments)
            if (
                candidate_count == 1
                or gain > best_gain + split_scan.TIE_TOLERANCE * count
            ):
                best_gain, cut_index = gain, i - 1
    return best_gain, cut_index, candidate_count


@jit_internal
def find_best_level_set(
    workspace: Any, state: Any, entries: Any, start: int, stop: int, count: float
) -> Any:
    """Mark the best level subset in the workspace, with the first level on the left.

    Returns its gain (-1 if no subset is allowed), the number of levels, and the number
    of candidates, which is capped at that for `MAX_EXHAUSTIVE_LEVELS` levels.
    """
    level_stats, level_count = workspace.level_stats, 0
    while start < stop:
        code, end = entries[start] >> 32, start + 1
        while end < stop and entries[end] >> 32 == code:
            end += 1
        sums = workspace.level_totals[level_count]
        level_stats[level_count].count = sum_entries(
            workspace, state.moments, entries, start, end, sums
        )
        level_stats[level_count].code = code
        level_count, start = level_count + 1, end
    if level_count <= MAX_EXHAUSTIVE_LEVELS:
        best_gain, candidate_count = _search_all_subsets(
            workspace, state, level_count, count
        )
    else:
        best_gain = _search_rankings(workspace, state, level_count, count)
        candidate_count = (
            2 ** (MAX_EXHAUSTIVE_LEVELS - 1) - 1 if best_gain > -1.0 else 0
        )
    for k in range(level_count):
        level_stats[k].left = state.level_sides[k] == state.level_sides[0]
    return best_gain, level_count, candidate_count


@jit_internal
def _move_level(workspace: Any, level_index: int) -> float:
    """Move a level to the other side; return the change in the left row count."""
    level = workspace.level_stats[level_index]
    level.left = not level.left
    sign = 1.0 if level.left else -1.0
    for d in range(len(workspace.left_totals)):
        workspace.left_totals[d] += sign * workspace.level_totals[level_index, d]
    return sign * level.count


@jit_internal
def _clear_left_side(workspace: Any, level_count: int) -> None:
    for d in range(len(workspace.left_totals)):
        workspace.left_totals[d] = 0.0
    for k in range(level_count):
        workspace.level_stats[k].left = False


@jit_internal
def _search_all_subsets(
    workspace: Any, state: Any, level_count: int, count: float
) -> Any:
    _clear_left_side(workspace, level_count)
    best_gain, best_subset, candidate_count, count_left = -1.0, 0, 0, 0.0
    # In Gray code order, consecutive subsets differ by one level.
    for step in range(1, 1 << (level_count - 1)):
        k = 0
        while not step >> k & 1:
            k += 1
        count_left += _move_level(workspace, k)
        if min(count_left, count - count_left) >= state.min_leaf:
            candidate_count += 1
            gain = compute_gain(workspace, state.moments)
            if (
                candidate_count == 1
                or gain > best_gain + split_scan.TIE_TOLERANCE * count
            ):
                best_gain, best_subset = gain, step ^ step >> 1
    for k in range(level_count):
        state.level_sides[k] = best_subset >> k & 1
    return best_gain, candidate_count


@jit_internal
def _search_rankings(
    workspace: Any, state: Any, level_count: int, count: float
) -> float:
    total, direction, tolerance = (
        workspace.node_totals,
        state.direction,
        split_scan.TIE_TOLERANCE * count,
    )
    variance_offset = len(total) - len(direction)  # offset from a score to its variance
    best_gain = -1.0
    for initial_class in range(len(direction)):
        heavier_class_count = 0
        for d in range(len(direction)):
            direction[d] = d == initial_class
            difference = (
                total[variance_offset + d] - total[variance_offset + initial_class]
            )
            heavier_class_count += difference > 0 or (
                difference == 0 and d < initial_class
            )
        if (
            heavier_class_count >= _MAX_STARTS
            or total[variance_offset + initial_class] == 0
        ):
            continue
        prefix_gain = -1.0
        for _ in range(_MAX_ITERATIONS):
            gain = _find_best_prefix(workspace, state, level_count, count)
            if not gain > prefix_gain + tolerance:
                break
            prefix_gain = gain
            _update_direction(workspace, direction)
        if prefix_gain > -1.0:
            gain = _refine_subset(workspace, state, level_count, count)
            if gain > best_gain + tolerance:
                best_gain = gain
                for k in range(level_count):
                    state.level_sides[k] = workspace.level_stats[k].left
    return best_gain


@jit_internal
def _find_best_prefix(
    workspace: Any, state: Any, level_count: int, count: float
) -> float:
    """Rank the levels along `state.direction`, and move the best prefix left."""
    direction, ranking = state.direction, workspace.ranking
    variance_offset = len(workspace.node_totals) - len(direction)
    for k in range(level_count):
        projection, scale = (
            0.0,
            VARIANCE_FLOOR if variance_offset else workspace.level_stats[k].count,
        )
        for d in range(len(direction)):
            projection += direction[d] * workspace.level_totals[k, d]
            if variance_offset:
                scale += (
                    direction[d]
                    * direction[d]
                    * workspace.level_totals[k, variance_offset + d]
                )
        workspace.level_stats[k].key = projection / scale
    split_scan.rank_levels(workspace.level_stats, ranking, level_count)
    _clear_left_side(workspace, level_count)
    best_gain, last_left_rank, count_left = -1.0, -1, 0.0
    for k in range(level_count - 1):
        count_left += _move_level(workspace, ranking[k])
        if min(count_left, count - count_left) >= state.min_leaf:
            gain = compute_gain(workspace, state.moments)
            if gain > best_gain + split_scan.TIE_TOLERANCE * count:
                best_gain, last_left_rank = gain, k
    for k in range(last_left_rank + 1, level_count - 1):
        _move_level(workspace, ranking[k])
    return best_gain


@jit_internal
def _update_direction(workspace: Any, direction: Any) -> None:
    """Set `direction` to the contrast of the left side with the right."""
    total, left = workspace.node_totals, workspace.left_totals
    variance_offset = len(total) - len(direction)
    for d in range(len(direction)):
        right = total[d] - left[d]
        if variance_offset:
            direction[d] = left[d] / (abs(left[variance_offset + d]) + VARIANCE_FLOOR)
            direction[d] -= right / (
                abs(total[variance_offset + d] - left[variance_offset + d])
                + VARIANCE_FLOOR
            )
        else:
            direction[d] = math.log((left[d] + 0.5) / (right + 0.5))


@jit_internal
def _refine_subset(workspace: Any, state: Any, level_count: int, count: float) -> float:
    """Move single levels while the gain increases, and return the final gain."""
    count_left = 0.0
    for k in range(level_count):
        count_left += workspace.level_stats[k].left * workspace.level_stats[k].count
    best_gain = -1.0
    if min(count_left, count - count_left) >= state.min_leaf:
        best_gain = compute_gain(workspace, state.moments)
    for _ in range(_MAX_ITERATIONS):
        previous_gain = best_gain
        for k in range(level_count):
            count_left += _move_level(workspace, k)
            gain = compute_gain(workspace, state.moments)
            is_allowed = min(count_left, count - count_left) >= state.min_leaf
            if is_allowed and gain > best_gain + split_scan.TIE_TOLERANCE * count:
                best_gain = gain
            else:
                count_left += _move_level(workspace, k)
        if best_gain == previous_gain:
            break
    return best_gain
