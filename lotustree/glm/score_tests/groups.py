"""Rao's score tests of whether coefficients differ between any number of groups."""

import math
from typing import Any

from lotustree._jit.decorators import jit_internal
from lotustree.glm.linear_algebra import (
    ALIASING_TOLERANCE,
    add_layer,
    clear_layer,
    factorize_information,
)
from lotustree.glm.score_tests.rows import add_row_products
from lotustree.glm.score_tests.workspace import (
    ALL_COEFFICIENTS,
    ALTERNATIVE_COUNT,
    LEADING,
    ONE_SLOPE,
    SCORE_SLOT,
    ScoreWorkspace,
)
from lotustree.glm.solver import CURRENT_LAYER, POOLED_LAYER, Solver

# The rows of `slope_sums`: sums over the groups, for each slope.
_STATISTIC, _SCORE, _INFORMATION, _GROUP_COUNT = range(4)


@jit_internal
def reset_results(tests: ScoreWorkspace) -> None:
    """Forget the tests of the previous variable."""
    for alternative in range(ALTERNATIVE_COUNT):
        result = tests.results[alternative]
        result.df, result.slope, result.slope_count = 0, 0, 1
        result.strength = -math.inf


@jit_internal
def record_test(result: Any, statistic: float, df: int) -> bool:
    """Keep a test in `result` if it is the most extreme so far; return whether so."""
    if df < 1:
        return False
    statistic = max(statistic, 0.0)
    strength = math.sqrt(statistic) - math.sqrt(df)
    # Rounding must not decide between equal tests.
    if not strength > result.strength + 1e-7:
        return False
    result.statistic, result.df, result.strength = statistic, df, strength
    return True


@jit_internal
def compute_leading_test(
    solver: Solver,
    tests: ScoreWorkspace,
    order: Any,
    lo: int,
    group_count: int,
    leading_count: int,
) -> tuple[float, int]:
    """Return the statistic and df of `compute_group_tests`, under LEADING alone."""
    tests.state[0].alternatives = 1 << LEADING
    reset_results(tests)
    compute_group_tests(solver, tests, order, lo, group_count, leading_count)
    return tests.results[LEADING].statistic, tests.results[LEADING].df


@jit_internal
def compute_group_tests(
    solver: Solver,
    tests: ScoreWorkspace,
    order: Any,
    lo: int,
    group_count: int,
    leading_count: int,
) -> None:
    """Test the stored rows in groups, which start at `lo` and end at `group_stops`.

    With the score U and information I of all parameters under an alternative, the
    statistic is U' inverse(I) U, less the same for the null model (Rao 1948). That
    subtraction makes it valid at estimates other than the maximum, such as Firth's.
    Under LEADING, the first `leading_count` parameters differ. They are eliminated
    group by group, so the cost is linear in `group_count`. Under ONE_SLOPE, a slope's
    heterogeneity given the groups' intercepts is added to that.
    """
    state, matrix, sums = tests.state[0], solver.matrix, tests.slope_sums
    size, terms = solver.fits[SCORE_SLOT].parameter_count, solver.terms[SCORE_SLOT]
    slope_stop = size if state.alternatives >> ONE_SLOPE & 1 else 0
    joint_count = size if state.alternatives >> ALL_COEFFICIENTS & 1 else 0
    for j in range(slope_stop):
        for k in range(4):
            sums[k, j] = 0.0
    clear_layer(solver, POOLED_LAYER, size)
    statistic, df = -state.null_statistic, -state.null_rank
    joint_statistic, joint_df = 0.0, 0
    for group in range(group_count):
        start, stop = (
            tests.group_stops[group - 1] if group else lo,
            tests.group_stops[group],
        )
        clear_layer(solver, CURRENT_LAYER, size)
        add_row_products(
            solver,
            CURRENT_LAYER,
            size,
            tests.rows,
            tests.weight_index,
            order,
            start,
            stop,
        )
        decrement, rank = factorize_information(
            solver, SCORE_SLOT, CURRENT_LAYER, leading_count, False
        )
        statistic, df = statistic + decrement, df + rank
        for j in range(1, slope_stop):
            score, information = matrix[j, size], matrix[j, j]
            if information > ALIASING_TOLERANCE * terms[j].scale:
                sums[_STATISTIC, j] += score * score / information
                sums[_SCORE, j] += score
                sums[_INFORMATION, j] += information
                sums[_GROUP_COUNT, j] += 1.0
        for j in range(leading_count):
            matrix[j, j] = 0.0
        add_layer(solver, CURRENT_LAYER, POOLED_LAYER, size, False)
        decrement, rank = factorize_information(
            solver, SCORE_SLOT, CURRENT_LAYER, joint_count, False
        )
        joint_statistic, joint_df = joint_statistic + decrement, joint_df + rank
    if joint_count:
        result = tests.results[ALL_COEFFICIENTS]
        record_test(result, statistic + joint_statistic, df + joint_df)
    decrement, rank = factorize_information(
        solver, SCORE_SLOT, POOLED_LAYER, size, False
    )
    statistic, df = statistic + decrement, df + rank
    if state.alternatives >> LEADING & 1:
        record_test(tests.results[LEADING], statistic, df)
    result, slope_count = tests.results[ONE_SLOPE], 0
    for j in range(1, slope_stop):
        if sums[_GROUP_COUNT, j] > 1:
            common = sums[_SCORE, j] * sums[_SCORE, j] / sums[_INFORMATION, j]
            slope_df = df + int(sums[_GROUP_COUNT, j]) - 1
            if record_test(result, statistic + sums[_STATISTIC, j] - common, slope_df):
                result.slope = j
            result.slope_count = slope_count = slope_count + 1
