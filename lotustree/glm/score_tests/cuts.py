"""Maximally selected score statistics: tests of a change of coefficients at a cut."""

import math
from typing import Any

from lotustree._jit.decorators import jit_internal
from lotustree.glm.linear_algebra import (
    ALIASING_TOLERANCE,
    add_layer,
    clear_layer,
    eliminate_vector,
    factorize_information,
    subtract_layer,
)
from lotustree.glm.score_tests.groups import record_test
from lotustree.glm.score_tests.rows import add_row_margins, add_row_products
from lotustree.glm.score_tests.workspace import (
    ALL_COEFFICIENTS,
    ALTERNATIVE_COUNT,
    LEADING,
    LEFT_LAYER,
    MAX_GRID_CUTS,
    NODE_FACTOR_LAYER,
    NODE_LAYER,
    ONE_SLOPE,
    SCORE_SLOT,
    ScoreWorkspace,
)
from lotustree.glm.solver import CURRENT_LAYER, Solver

# Counts that differ by less than this proportion are equal.
COUNT_TOLERANCE = 1e-12


@jit_internal
def scan_cuts(
    solver: Solver,
    tests: ScoreWorkspace,
    order: Any,
    values: Any,
    row_range: tuple[int, int, int],
    count_range: tuple[float, float],
    spacing: float,
    missing_left: bool,
) -> bool:
    """Test cuts of the stored rows, and keep the most extreme of each alternative.

    `row_range` is the rows' start in `order`, the index below which cuts lie, and the
    rows' end. A cut lies between distinct `values`, with a count on its left within
    `count_range`. The logit of that proportion is divided into cells of width
    `spacing`, and the first cut in each cell is tested. `missing_left` says that
    `order` was rotated to begin with the missing values.

    Returns whether any cut was skipped.
    """
    state, counts = tests.state[0], solver.data[solver.count_column]
    size, (lo, cut_limit, hi) = solver.fits[SCORE_SLOT].parameter_count, row_range
    clear_layer(solver, LEFT_LAYER, size)
    start, left_count, target, has_skipped = lo, 0.0, count_range[0], False
    previous_information = previous_variance = 0.0
    while True:
        stop = start
        while stop < hi and (
            stop == start or left_count < target * (1 - COUNT_TOLERANCE)
        ):
            left_count += counts[order[stop]]
            stop += 1
        value, run_stop = (
            values[order[stop - 1]],
            _find_run_stop(order, values, stop, hi),
        )
        has_skipped |= start > lo and not _is_tied(values[order[start]], value)
        for i in range(stop, run_stop if run_stop < hi else 0):
            left_count += counts[order[i]]
        stop = run_stop
        if stop >= cut_limit or left_count > count_range[1] * (1 + COUNT_TOLERANCE):
            return has_skipped
        if state.alternatives >> ALL_COEFFICIENTS & 1:
            add_row_products(
                solver,
                LEFT_LAYER,
                size,
                tests.rows,
                tests.weight_index,
                order,
                start,
                stop,
            )
        else:
            add_row_margins(solver, tests, LEFT_LAYER, order, start, stop)
        improved, variance = _test_cut(solver, tests)
        for alternative in range(ALTERNATIVE_COUNT):
            if improved >> alternative & 1:
                result = tests.results[alternative]
                result.position, result.left_count = stop, left_count
                result.missing_left = missing_left
        information = solver.matrix[LEFT_LAYER * solver.width, 0]
        is_grid = not missing_left and state.distance_count < MAX_GRID_CUTS
        if is_grid and variance > 0 and previous_variance > 0:
            step, total = (
                information - previous_information,
                solver.matrix[NODE_LAYER * solver.width, 0],
            )
            bridge_variance = math.sqrt(information * (1.0 - information / total))
            bridge_variance *= math.sqrt(
                previous_information * (1.0 - previous_information / total)
            )
            distances = tests.distances[state.distance_count]
            distances[0] = step / math.sqrt(variance * previous_variance)
            distances[1] = step / bridge_variance
            state.distance_count += 1
        half = 0.5 * state.total_count
        if is_grid and abs(left_count - half) < abs(state.median_count - half):
            state.median_value, state.median_count = value, left_count
        start, previous_information, previous_variance = stop, information, variance
        logit = math.log(left_count / (state.total_count - left_count))
        cell_stop = (math.floor(logit / spacing + 1e-9) + 1.0) * spacing
        target = state.total_count / (1.0 + math.exp(-cell_stop))


@jit_internal
def _is_tied(first: float, second: float) -> bool:
    return first == second or (math.isnan(first) and math.isnan(second))


@jit_internal
def _find_run_stop(order: Any, values: Any, start: int, hi: int) -> int:
    """Return the first index from `start` whose value differs from the previous one."""
    value, stop, middle = values[order[start - 1]], hi, start
    while start < stop:
        if _is_tied(values[order[middle]], value):
            start = middle + 1
        else:
            stop = middle
        middle = (start + stop) >> 1
    return start


@jit_internal
def _test_cut(solver: Solver, tests: ScoreWorkspace) -> tuple[int, float]:
    """Test the cut whose left sums are in LEFT_LAYER.

    These are the tests of `compute_group_tests` for two groups. With the node's score
    U and information I, and U_L and I_L on the left, the efficient score for a change
    is U_L - I_L inverse(I) U, with the variance I_L - I_L inverse(I) I_L. Only its
    first element is needed, at a quadratic cost, unless all coefficients differ.

    Returns a bit mask of the results that improved, and that element's variance.
    """
    state, matrix, vector = tests.state[0], solver.matrix, tests.vectors[0]
    size, terms = solver.fits[SCORE_SLOT].parameter_count, solver.terms[SCORE_SLOT]
    left, node = LEFT_LAYER * solver.width, NODE_LAYER * solver.width
    for j in range(size + 1):
        vector[j] = matrix[left, j]
    left_weight, right_weight = matrix[left, 0], matrix[node, 0] - matrix[left, 0]
    variance = left_weight - eliminate_vector(
        solver, NODE_FACTOR_LAYER, vector, size, size + 1
    )
    min_variance = ALIASING_TOLERANCE * terms[0].scale
    statistic, df, improved = 0.0, 0, 0
    if variance > min_variance:
        statistic, df = vector[size] * vector[size] / variance, 1
    else:
        variance = left_weight * right_weight / matrix[node, 0]
    if state.alternatives >> LEADING & 1:
        improved |= record_test(tests.results[LEADING], statistic, df) << LEADING

    has_sides = left_weight > min_variance and right_weight > min_variance
    left_inverse, right_inverse = 1.0 / left_weight, 1.0 / right_weight
    left_score, right_score = (
        matrix[left, size],
        matrix[node, size] - matrix[left, size],
    )
    slope, slope_count, max_gain = 0, 0, -1.0
    for j in range(1, size if has_sides and state.alternatives >> ONE_SLOPE & 1 else 0):
        left_sum, right_sum = matrix[left, j], matrix[node, j] - matrix[left, j]
        left_mean, right_mean = left_sum * left_inverse, right_sum * right_inverse
        left_information = matrix[left + j, j] - left_mean * left_sum
        right_information = matrix[node + j, j] - matrix[left + j, j]
        right_information -= right_mean * right_sum
        if (
            min(left_information, right_information)
            > ALIASING_TOLERANCE * terms[j].scale
        ):
            left_slope_score = matrix[left + j, size] - left_mean * left_score
            right_slope_score = matrix[node + j, size] - matrix[left + j, size]
            right_slope_score -= right_mean * right_score
            total = left_information + right_information
            contrast = left_slope_score * (right_information / total)
            contrast -= right_slope_score * (left_information / total)
            gain = (
                contrast * contrast / (left_information * (right_information / total))
            )
            slope_count += 1
            if gain > max_gain + 1e-7:
                slope, max_gain = j, gain
    result = tests.results[ONE_SLOPE]
    result.slope_count = max(result.slope_count, slope_count)
    if slope and record_test(result, statistic + max_gain, df + 1):
        result.slope, improved = slope, improved | 1 << ONE_SLOPE

    if state.alternatives >> ALL_COEFFICIENTS & 1:
        statistic, df = -state.null_statistic, -state.null_rank
        for side in range(2):
            add_layer(
                solver, NODE_LAYER if side else LEFT_LAYER, CURRENT_LAYER, size, True
            )
            if side:
                subtract_layer(solver, LEFT_LAYER, CURRENT_LAYER, size)
            decrement, rank = factorize_information(
                solver, SCORE_SLOT, CURRENT_LAYER, size, False
            )
            statistic, df = statistic + decrement, df + rank
        result = tests.results[ALL_COEFFICIENTS]
        improved |= record_test(result, statistic, df) << ALL_COEFFICIENTS
    return improved, variance
