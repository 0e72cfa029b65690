"""Test a split variable by maximally selected score statistics, and choose its cut."""

import math
from typing import Any

from lotustree._jit.decorators import jit_internal
from lotustree.glm.chi_square import (
    adjust_log_pvalue,
    compute_chi2_log_pvalue,
    count_effective_tests,
    find_chi2_quantile,
)
from lotustree.glm.score_tests.clusters import (
    compute_clustered_log_pvalue,
)
from lotustree.glm.score_tests.cuts import COUNT_TOLERANCE, scan_cuts
from lotustree.glm.score_tests.groups import compute_group_tests, reset_results
from lotustree.glm.score_tests.workspace import (
    ALL_COEFFICIENTS,
    ALTERNATIVE_COUNT,
    LEADING,
    MAX_JOINT_PARAMETERS,
    ONE_SLOPE,
    SCORE_SLOT,
)
from lotustree.methods.lotus.search.config import ROWS_PER_PARAMETER
from lotustree.methods.lotus.search.node_scores import store_node_scores
from lotustree.methods.lotus.search.workspace import NOMINAL, Grower

# The distance between tested cuts, in the logit of their quantile. It gives about 24
# cuts for 1,000 rows, and reaches the tails.
GRID_SPACING = 0.3
# The alternatives are nested, so each further one counts as this much of a test.
_ALTERNATIVE_WEIGHT = 0.6


@jit_internal
def compute_max_score_test(
    grower: Grower, slot: int, node_index: int, variable_index: int, is_robust: bool
) -> None:
    """Set a variable's `log_p`, for a change in the model in `slot` along it.

    Each alternative's p-value is adjusted for the cuts and slopes that it was
    maximized over, and the least of them for the number of alternatives. If
    `is_robust`, each is also limited by its sandwich test.
    """
    tests, variable = grower.score_tests, grower.variables[variable_index]
    state, node_stats = tests.state[0], grower.node_stats[node_index]
    variable.df, variable.log_p = 0, math.nan
    if not store_node_scores(grower, slot, node_index, variable_index):
        return
    size = grower.solver.fits[SCORE_SLOT].parameter_count
    state.alternatives = 1 << LEADING | 1 << ONE_SLOPE
    if grower.has_focus:
        state.alternatives = 1 << ALL_COEFFICIENTS
    elif 2 < size <= MAX_JOINT_PARAMETERS:
        state.alternatives |= 1 << ALL_COEFFICIENTS
    reset_results(tests)
    state.distance_count, state.median_count = 0, 0.0
    missing_proportion = 1.0 - variable.weight / node_stats.weight
    has_missing = variable.observed_stop < node_stats.hi
    group_count = 0
    if variable.kind == NOMINAL and variable.group_count + has_missing > 2:
        group_count = _test_levels(grower, node_index, variable_index)
    else:
        min_leaf = grower.state[0].min_leaf
        count_range = min_leaf, node_stats.weight - min_leaf
        scan_variable(grower, node_index, variable_index, count_range, GRID_SPACING)
    variable.median_value = state.median_value
    variable.median_proportion = state.median_count / node_stats.weight

    alternative_count, max_criterion = 0, -math.inf
    for alternative in range(ALTERNATIVE_COUNT):
        result = tests.results[alternative]
        # A cut is located best by all the coefficients that change, even where a
        # narrower test has the smaller p-value. So AIC selects its alternative.
        criterion = result.statistic - 2.0 * (result.df + math.log(result.slope_count))
        if result.df and not group_count and criterion > max_criterion + 1e-7:
            variable.cut_alternative, max_criterion = alternative, criterion
        if result.df and is_robust:
            _apply_cluster_test(
                grower, node_index, variable_index, alternative, group_count
            )
        if not result.df:
            continue
        test_count = result.slope_count * count_effective_tests(
            result.statistic, result.df, tests.distances, state.distance_count
        )
        if has_missing and not group_count:
            # Moving the missing values across a central cut changes its logit so much.
            tests.vectors[0, 0] = tests.vectors[0, 1] = 4.0 * missing_proportion
            test_count *= count_effective_tests(
                result.statistic, result.df, tests.vectors, 1
            )
        log_p = compute_chi2_log_pvalue(result.statistic, result.df)
        log_p = adjust_log_pvalue(log_p, test_count)
        if not alternative_count or log_p < variable.log_p:
            variable.statistic, variable.df = result.statistic, result.df
            variable.log_p, variable.slope = log_p, result.slope
            if group_count:
                variable.cut_alternative = alternative
        alternative_count += 1
    if alternative_count:
        test_count = 1.0 + _ALTERNATIVE_WEIGHT * (alternative_count - 1)
        variable.log_p = adjust_log_pvalue(variable.log_p, test_count)


@jit_internal
def scan_variable(
    grower: Grower,
    node_index: int,
    variable_index: int,
    count_range: tuple[float, float],
    spacing: float,
) -> bool:
    """Apply `scan_cuts` to an ordered variable, with its missing values on each side.

    If it has any, `row_permutation` is left with those rows first.
    """
    solver, variable = grower.solver, grower.variables[variable_index]
    lo, hi = grower.node_stats[node_index].lo, grower.node_stats[node_index].hi
    order, missing_count = solver.order[variable_index], hi - variable.observed_stop
    has_skipped = False
    for missing_left in range(2 if missing_count else 1):
        for i in range(lo, hi if missing_left else 0):
            source = i - missing_count
            grower.row_permutation[i] = order[
                source if source >= lo else source + hi - lo
            ]
        has_skipped |= scan_cuts(
            solver,
            grower.score_tests,
            grower.row_permutation if missing_left else order,
            solver.data[variable.column],
            # Missing values are split off alone only from the left.
            (lo, hi if missing_left else variable.observed_stop, hi),
            count_range,
            spacing,
            missing_left != 0,
        )
    return has_skipped


@jit_internal
def append_missing_level(grower: Grower, node_index: int, variable_index: int) -> int:
    """Describe the missing values as a last group; return the total group count."""
    variable, node_stats = (
        grower.variables[variable_index],
        grower.node_stats[node_index],
    )
    group = grower.groups[variable.first_group + variable.group_count]
    group.lo, group.hi = variable.observed_stop, node_stats.hi
    group.weight, group.min_value = node_stats.weight - variable.weight, math.nan
    return variable.group_count + (group.lo < group.hi)


@jit_internal
def _test_levels(grower: Grower, node_index: int, variable_index: int) -> int:
    """Test a nominal variable's levels as groups, and return the number of groups.

    Levels too small for a chi-square approximation are pooled. `row_permutation` is
    left with the rows in the order of the groups.
    """
    tests, variable = grower.score_tests, grower.variables[variable_index]
    state, node_stats = tests.state[0], grower.node_stats[node_index]
    order, min_leaf = grower.solver.order[variable_index], grower.state[0].min_leaf
    first = variable.first_group
    last = first + append_missing_level(grower, node_index, variable_index)
    half, left_count = 0.5 * node_stats.weight, 0.0
    for k in range(first, last):
        if node_stats.weight - grower.groups[k].weight < min_leaf * (
            1 - COUNT_TOLERANCE
        ):
            return 0
        left_count += grower.groups[k].weight
        if abs(left_count - half) < abs(state.median_count - half) and k < last - 1:
            state.median_value, state.median_count = (
                grower.groups[k].min_value,
                left_count,
            )
    stop, group_count = node_stats.lo, 0
    for is_pooled in range(2):
        for k in range(first, last):
            group = grower.groups[k]
            if (group.weight < min(ROWS_PER_PARAMETER, min_leaf)) == is_pooled:
                for i in range(group.lo, group.hi):
                    grower.row_permutation[stop] = order[i]
                    stop += 1
                if not is_pooled or stop == node_stats.hi:
                    tests.group_stops[group_count] = stop
                    group_count += 1
    size = grower.solver.fits[SCORE_SLOT].parameter_count
    # With more parameters than rows of the rarer outcome, an alternative has almost no
    # power, and would only make the adjustment for the others conservative.
    minority_count = grower.solver.family.count_events(
        grower.solver.family_parameters[0], node_stats.events, node_stats.weight
    )
    max_parameter_count = min(minority_count, node_stats.weight / ROWS_PER_PARAMETER)
    if group_count * size > max_parameter_count and not grower.has_focus:
        state.alternatives &= ~(1 << ALL_COEFFICIENTS)
    if group_count * 2 > minority_count:
        state.alternatives &= ~(1 << ONE_SLOPE)
    compute_group_tests(
        grower.solver, tests, grower.row_permutation, node_stats.lo, group_count, 1
    )
    return group_count


@jit_internal
def _apply_cluster_test(
    grower: Grower,
    node_index: int,
    variable_index: int,
    alternative: int,
    group_count: int,
) -> None:
    """Apply `limit_by_cluster_test` to an alternative's levels or best cut."""
    tests, node_stats = grower.score_tests, grower.node_stats[node_index]
    result, order = tests.results[alternative], grower.row_permutation
    if not group_count:
        tests.group_stops[0], tests.group_stops[1] = result.position, node_stats.hi
        if not result.missing_left:
            order = grower.solver.order[variable_index]
    tested_count = 1 if alternative == LEADING else 2
    if alternative == ALL_COEFFICIENTS:
        tested_count = grower.solver.fits[SCORE_SLOT].parameter_count
    limit_by_cluster_test(
        grower, result, order, node_stats.lo, group_count or 2, tested_count
    )


@jit_internal
def limit_by_cluster_test(
    grower: Grower,
    result: Any,
    order: Any,
    lo: int,
    group_count: int,
    tested_count: int,
) -> None:
    """Lower the statistic in `result` until its p-value is the cluster-robust one.

    It is never raised, since the sandwich variance is too small where a group has no
    events. The other arguments are those of `compute_clustered_log_pvalue`.
    """
    tests = grower.score_tests
    log_p = compute_clustered_log_pvalue(
        grower.solver, tests, order, lo, group_count, tested_count, result.slope, 1
    )
    if math.isnan(log_p) and tests.cluster_column < 0:
        return  # a sum over hundreds of groups is robust by itself
    result.statistic = find_chi2_quantile(log_p, result.df, result.statistic)
    result.df = 0 if math.isnan(log_p) else result.df
