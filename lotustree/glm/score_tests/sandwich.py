"""The heteroscedasticity-robust form of the score tests, for independent rows."""

from typing import Any

from lotustree._jit.decorators import jit_internal
from lotustree.glm.linear_algebra import (
    add_layer,
    clear_layer,
    factorize_information,
    solve_vector,
)
from lotustree.glm.score_tests.rows import add_row_products
from lotustree.glm.score_tests.workspace import (
    NODE_FACTOR_LAYER,
    NODE_LAYER,
    SCORE_SLOT,
    ScoreWorkspace,
)
from lotustree.glm.solver import CURRENT_LAYER, POOLED_LAYER, Solver


@jit_internal
def compute_sandwich_statistic(
    solver: Solver,
    tests: ScoreWorkspace,
    order: Any,
    lo: int,
    group_count: int,
    tested_count: int,
    slope: int,
) -> tuple[float, int]:
    """Return the statistic of `compute_clustered_log_pvalue` and its df, by rows.

    It needs only sums by group. With t the tested columns, x the node's design, J the
    cross-products weighted by squared scores, and B = I_tx inverse(I_xx), the efficient
    score is U_t - B U_x. Its variance is J_tt - B J_xt - J_tx B' + B J_xx B'.
    """
    matrix, size = solver.matrix, solver.fits[SCORE_SLOT].parameter_count
    projection, products = tests.cross_information, tests.cross_products
    result, dimension = tests.cluster_solver, (group_count - 1) * tested_count
    clear_layer(solver, POOLED_LAYER, size)
    clear_layer(result, CURRENT_LAYER, dimension)
    for group in range(group_count):
        start, stop = (
            tests.group_stops[group - 1] if group else lo,
            tests.group_stops[group],
        )
        first, last = group * tested_count, min((group + 1) * tested_count, dimension)
        for is_empirical in range(1 if first == last else 0, 2):
            clear_layer(solver, CURRENT_LAYER, size)
            weight_index = tests.weight_index - is_empirical
            add_row_products(
                solver,
                CURRENT_LAYER,
                size,
                tests.rows,
                weight_index,
                order,
                start,
                stop,
            )
            for k in range(first, last):
                column = slope if slope and k > first else k - first
                target = products[k] if is_empirical else projection[k]
                for j in range(size):
                    target[j] = matrix[min(column, j), max(column, j)]
                if not is_empirical:
                    result.matrix[k, dimension] = matrix[column, size]
                    result.terms[0, k].scale = solver.terms[SCORE_SLOT, column].scale
                for other in range(first, k + 1 if is_empirical else 0):
                    result.matrix[other, k] = target[
                        slope if slope and other > first else other - first
                    ]
        add_layer(solver, CURRENT_LAYER, POOLED_LAYER, size, False)
    pooled, node = POOLED_LAYER * solver.width, NODE_LAYER * solver.width
    for k in range(dimension):
        solve_vector(solver, NODE_FACTOR_LAYER, projection[k], size)
        for j in range(size):
            result.matrix[k, dimension] -= projection[k, j] * matrix[node + j, size]
            for i in range(size):
                products[k, j] -= (
                    0.5 * projection[k, i] * matrix[pooled + min(i, j), max(i, j)]
                )
        for other in range(k + 1):
            for j in range(size):
                result.matrix[other, k] -= projection[k, j] * products[other, j]
                result.matrix[other, k] -= projection[other, j] * products[k, j]
    result.fits[0].parameter_count = dimension
    return factorize_information(result, 0, CURRENT_LAYER, dimension, False)
