"""Test pairs of split variables, for a change that neither shows on its own."""

import math

from lotustree._jit.decorators import jit_internal
from lotustree._jit.simd import (
    SIMD_WIDTH,
    load_vector,
    select_equal,
    select_greater,
    store_vector,
)
from lotustree.glm.chi_square import compute_chi2_log_pvalue
from lotustree.glm.family import DESIGN, WORKING_WEIGHT
from lotustree.glm.irls_kernel import add_cross_products
from lotustree.glm.linear_algebra import clear_layer
from lotustree.glm.score_tests.workspace import ALL_COEFFICIENTS, SCORE_SLOT
from lotustree.glm.solver import BLOCK_SIZE, CURRENT_LAYER, POOLED_LAYER
from lotustree.methods.lotus.search.max_score_tests import limit_by_cluster_test
from lotustree.methods.lotus.search.node_scores import (
    store_node_scores,
    sum_stored_scores,
)
from lotustree.methods.lotus.search.workspace import OTHER_SCORES, Grower

# The pairs are tested at this proportion of the level for single variables.
_PAIR_LEVEL = 0.1


@jit_internal
def compute_pair_test(grower: Grower, slot: int, node_index: int) -> None:
    """Rank a variable by its best pair, if that beats every single variable.

    The test is the score test for the product of two centered median splits. Its
    variance ignores the estimation of the node's model, which is conservative. Of the
    two variables, the one with the smaller p-value splits, and gets a `partner`.
    """
    variables, node_stats = grower.variables, grower.node_stats[node_index]
    tests, pair_solver = grower.score_tests, grower.pair_solver
    count, min_log_p = 0, 0.0
    for variable_index in range(grower.variable_count):
        variable = variables[variable_index]
        min_log_p = variable.rank_by if variable.rank_by < min_log_p else min_log_p
        if variable.median_proportion > 0:
            grower.paired_variables[count] = variable_index
            count += 1
    if count < 2:
        return
    store_node_scores(grower, slot, node_index, grower.paired_variables[0])
    _sum_pair_scores(grower, node_stats.lo, node_stats.hi, count)
    result, matrix = tests.results[ALL_COEFFICIENTS], pair_solver.matrix
    result.statistic, result.df, result.slope = 0.0, 1, 0
    first = second = 0
    for j in range(count):
        for k in range(j + 1, count):
            score = matrix[j, k]
            statistic = score * score / matrix[POOLED_LAYER * pair_solver.width + j, k]
            if math.inf > statistic > result.statistic + 1e-7:
                result.statistic = statistic
                first, second = grower.paired_variables[j], grower.paired_variables[k]
    first_log_p, second_log_p = (
        variables[first].model_log_p,
        variables[second].model_log_p,
    )
    if second_log_p < (math.inf if math.isnan(first_log_p) else first_log_p - 1e-7):
        first, second = second, first
    variable = variables[first]
    log_test_count = math.log(count * (count - 1) / 2 / _PAIR_LEVEL)
    log_p = compute_chi2_log_pvalue(result.statistic, 1) + log_test_count
    if log_p < min_log_p and tests.is_robust:
        store_partner_scores(grower, node_index, second)
        order, stop = grower.solver.order[first], node_stats.lo
        while grower.solver.data[variable.column, order[stop]] <= variable.median_value:
            stop += 1
        tests.group_stops[0], tests.group_stops[1] = stop, node_stats.hi
        limit_by_cluster_test(grower, result, order, node_stats.lo, 2, 1)
        log_p = compute_chi2_log_pvalue(result.statistic, result.df) + log_test_count
    if log_p < min_log_p:
        variable.rank_by, variable.partner = log_p, second
        variable.needs_sandwich = False


@jit_internal
def store_partner_scores(grower: Grower, node_index: int, partner_index: int) -> None:
    """Replace the stored design by the centered median split of `partner_index`."""
    partner, node_stats = grower.variables[partner_index], grower.node_stats[node_index]
    fit, values = grower.solver.fits[SCORE_SLOT], grower.solver.data[partner.column]
    for i in range(node_stats.lo, node_stats.hi):
        row = grower.score_tests.rows[i]
        row[0] = (values[i] <= partner.median_value) - partner.median_proportion
        row[1] = row[fit.parameter_count]
    fit.parameter_count, grower.state[0].stored_scores = 1, OTHER_SCORES
    sum_stored_scores(grower, node_stats.lo, node_stats.hi)


@jit_internal
def _sum_pair_scores(grower: Grower, lo: int, hi: int, count: int) -> None:
    """Sum the scores and variances of all products of `count` median splits.

    They are left in CURRENT_LAYER and POOLED_LAYER of `pair_solver`.
    """
    tests, pair_solver = grower.score_tests, grower.pair_solver
    block, size = pair_solver.block, grower.solver.fits[SCORE_SLOT].parameter_count
    for layer in CURRENT_LAYER, POOLED_LAYER:
        clear_layer(pair_solver, layer, count)
    for start in range(lo, hi, BLOCK_SIZE):
        row_count = min(hi - start, BLOCK_SIZE)
        for layer in CURRENT_LAYER, POOLED_LAYER:
            is_variance = layer == POOLED_LAYER
            for i in range(row_count):
                row = tests.rows[start + i]
                block[WORKING_WEIGHT, i] = row[tests.weight_index] * (
                    1.0 if is_variance else row[size]
                )
            for i in range(row_count, row_count + SIMD_WIDTH):
                block[WORKING_WEIGHT, i] = 0.0
            for j in range(count):
                variable = grower.variables[grower.paired_variables[j]]
                right = -variable.median_proportion
                left = 1.0 + right
                if is_variance:
                    left, right = left * left, right * right
                for i in range(0, row_count, SIMD_WIDTH):
                    x = load_vector(grower.solver.data, variable.column, start + i)
                    value = select_greater(x, variable.median_value, right, left)
                    store_vector(block, DESIGN + j, i, select_equal(x, x, value, right))
            add_cross_products(
                block, pair_solver.matrix, layer * pair_solver.width, count, row_count
            )
