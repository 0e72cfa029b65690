"""The cluster-robust form of the score tests."""

import math
from typing import Any

from lotustree._jit.decorators import jit_internal
from lotustree.glm.linear_algebra import (
    clear_layer,
    eliminate_vector,
    factorize_information,
)
from lotustree.glm.score_tests.rows import add_row_products
from lotustree.glm.score_tests.sandwich import compute_sandwich_statistic
from lotustree.glm.score_tests.workspace import (
    NODE_FACTOR_LAYER,
    SCORE_SLOT,
    ScoreWorkspace,
)
from lotustree.glm.solver import CURRENT_LAYER, Solver


@jit_internal
def sum_cluster_scores(solver: Solver, tests: ScoreWorkspace, lo: int, hi: int) -> None:
    """Index the clusters of the stored rows lo:hi, and sum each one's null scores.

    The sums are forward-substituted with NODE_FACTOR_LAYER.
    """
    state, size = tests.state[0], solver.fits[SCORE_SLOT].parameter_count
    codes, lookup = solver.data[tests.cluster_column], tests.cluster_lookup
    for i in range(lo, hi):
        lookup[int(codes[i])] = -1
    state.cluster_count = 0
    for i in range(lo, hi):
        row, code = tests.rows[i], int(codes[i])
        if lookup[code] < 0 and row[tests.weight_index] > 0:
            lookup[code] = state.cluster_count
            for j in range(size):
                tests.cluster_null_scores[state.cluster_count, j] = 0.0
            state.cluster_count += 1
        cluster = tests.cluster_indices[i] = lookup[code]
        score = row[size] * row[tests.weight_index]
        for j in range(size if cluster >= 0 else 0):
            tests.cluster_null_scores[cluster, j] += score * row[j]
    for cluster in range(state.cluster_count):
        null_scores = tests.cluster_null_scores[cluster]
        eliminate_vector(solver, NODE_FACTOR_LAYER, null_scores, size, size)


@jit_internal
def compute_clustered_log_pvalue(
    solver: Solver,
    tests: ScoreWorkspace,
    order: Any,
    lo: int,
    group_count: int,
    tested_count: int,
    slope: int,
    null_df: int,
) -> float:
    """Return the log p-value of the sandwich score test for `group_stops`' groups.

    The first `tested_count` coefficients differ between the groups; if `slope` is not
    0, it replaces the second. Each cluster c has the efficient score
    s_c = U_c - K inverse(I) U0_c, where U0_c is its score for the node's coefficients
    and K the information between the two sets. The statistic is
    sum(s_c)' inverse(sum(s_c s_c')) sum(s_c). With n clusters, statistic / n has a
    Beta(df / 2, (n - df) / 2) distribution: it is Hotelling's test of a zero mean.
    `null_df`, 0 or 1, is subtracted from n - df for the node's estimated intercept.
    With 1, groups of whole clusters get the F test of the clusters' residuals. The
    result is NaN if there are too few clusters. Without clusters, each observation is
    one.
    """
    if (group_count - 1) * tested_count > tests.max_clustered_df:
        return math.nan
    arguments = solver, tests, order, lo, group_count, tested_count, slope
    if tests.cluster_column < 0:
        statistic, df = compute_sandwich_statistic(*arguments)
    else:
        statistic, df = _compute_clustered_statistic(*arguments)
    cluster_count = tests.state[0].cluster_count
    if not 0 < df < cluster_count - 1:
        return math.nan
    unexplained = max(1.0 - statistic / cluster_count, 1e-15)
    residual_df = cluster_count - df - null_df
    return compute_beta_log_cdf(unexplained, 0.5 * residual_df, 0.5 * df)


@jit_internal
def _compute_clustered_statistic(
    solver: Solver,
    tests: ScoreWorkspace,
    order: Any,
    lo: int,
    group_count: int,
    tested_count: int,
    slope: int,
) -> tuple[float, int]:
    cluster_count, size = (
        tests.state[0].cluster_count,
        solver.fits[SCORE_SLOT].parameter_count,
    )
    scores, cross, cluster_solver = (
        tests.cluster_scores,
        tests.cross_information,
        tests.cluster_solver,
    )
    dimension = (group_count - 1) * tested_count
    for cluster in range(cluster_count):
        for k in range(dimension + 2):
            # The last two act as a working residual and a weight.
            scores[cluster, k] = 0.0 if k < dimension else 1.0
    factor_start = NODE_FACTOR_LAYER * solver.width
    for k in range(dimension):
        group, column = k // tested_count, k % tested_count
        column = slope if slope and column else column
        for j in range(size):
            cross[k, j] = 0.0
        for i in range(
            tests.group_stops[group - 1] if group else lo, tests.group_stops[group]
        ):
            row, cluster = tests.rows[order[i]], tests.cluster_indices[order[i]]
            if cluster >= 0:
                weighted = row[column] * row[tests.weight_index]
                scores[cluster, k] += weighted * row[size]
                for j in range(size):
                    cross[k, j] += weighted * row[j]
        cluster_solver.terms[0, k].scale = solver.terms[SCORE_SLOT, column].scale
        eliminate_vector(solver, NODE_FACTOR_LAYER, cross[k], size, size)
        for j in range(size):
            cross[k, j] *= solver.matrix[factor_start + j, j]
    for cluster in range(cluster_count):
        for k in range(dimension):
            projection = 0.0
            for j in range(size):
                projection += cross[k, j] * tests.cluster_null_scores[cluster, j]
            scores[cluster, k] -= projection
    cluster_solver.fits[0].parameter_count = dimension
    clear_layer(cluster_solver, CURRENT_LAYER, dimension)
    add_row_products(
        cluster_solver,
        CURRENT_LAYER,
        dimension,
        scores,
        dimension + 1,
        tests.identity_order,
        0,
        cluster_count,
    )
    return factorize_information(cluster_solver, 0, CURRENT_LAYER, dimension, False)


@jit_internal
def compute_beta_log_cdf(x: float, a: float, b: float) -> float:
    """Return log P(Beta(`a`, `b`) <= `x`) for a positive `x`, without underflow.

    Sums the hypergeometric series of the incomplete beta function, for whichever tail
    has decreasing terms.
    """
    if x >= 1.0:
        return 0.0
    is_reflected = x > (a + 1.0) / (a + b + 2.0)
    if is_reflected:
        x, a, b = 1.0 - x, b, a
    series, term, k = 1.0, 1.0, 0
    while term > 1e-12:
        term *= x * (a + b + k) / (a + 1.0 + k)
        series, k = series + term, k + 1
    log_tail = math.lgamma(a + b) - math.lgamma(a + 1.0) - math.lgamma(b)
    log_tail += a * math.log(x) + b * math.log1p(-x) + math.log(series)
    return math.log1p(-math.exp(log_tail)) if is_reflected else log_tail
