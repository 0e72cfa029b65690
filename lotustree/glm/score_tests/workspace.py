"""The buffers of the score tests."""

import numpy as np

from lotustree._jit.array_struct import ArrayStruct
from lotustree._jit.simd import SIMD_WIDTH
from lotustree.glm.solver import (
    FIRST_SPARE_LAYER,
    Solver,
    allocate_padded,
    make_auxiliary_solver,
)

# The alternatives: the leading coefficients differ (usually the intercept alone); the
# intercept and one slope differ; all coefficients differ.
LEADING, ONE_SLOPE, ALL_COEFFICIENTS = range(3)
ALTERNATIVE_COUNT = 3
# With more parameters, the last alternative has little power and a quadratic cost.
MAX_JOINT_PARAMETERS = 16
# The cluster-robust test is dense, so a test with more degrees of freedom is omitted.
MAX_CLUSTERED_DF = 200
# More than the cuts of a grid can be, at any total count.
MAX_GRID_CUTS = 512

# The solver's slot that holds the dimension and scales of the stored rows.
SCORE_SLOT = 0
# The solver's layers for the sums over all rows, their factorization, and the sums on
# the left of a cut.
NODE_LAYER, NODE_FACTOR_LAYER, LEFT_LAYER = range(
    FIRST_SPARE_LAYER, FIRST_SPARE_LAYER + 3
)

STATE_DTYPE = np.dtype(
    [
        ("null_statistic", "f8"),  # 0 at the maximum likelihood estimates
        ("null_rank", "i8"),
        ("cluster_count", "i8"),  # among the stored rows; or their count
        ("alternatives", "i8"),  # a bit mask of those to test
        ("total_count", "f8"),
        ("distance_count", "i8"),
        ("median_value", "f8"),  # of the most central cut so far
        ("median_count", "f8"),  # on its left
    ]
)
# The most extreme test so far of one alternative.
RESULT_DTYPE = np.dtype(
    [
        ("statistic", "f8"),
        ("df", "i8"),  # 0 if there is no test
        ("strength", "f8"),  # sqrt(statistic) - sqrt(df), which ranks nearly as p does
        ("slope", "i8"),  # the parameter index, for ONE_SLOPE
        ("slope_count", "i8"),  # how many slopes could be tested
        ("position", "i8"),  # of a cut in its row order
        ("left_count", "f8"),
        ("missing_left", "i8"),
    ]
)


class ScoreWorkspace(ArrayStruct):
    """All arrays that the score tests read and write, besides the solver's.

    Attributes
    ----------
    rows : ndarray
        ``rows[row]`` holds the centered design, the working residual and, at
        `weight_index`, the working weight. Their product is the row's score. Rows are
        read in each variable's order, so a row's values are contiguous.
    group_stops : ndarray
        Where each group ends in a row order.
    distances : ndarray
        Between consecutive cuts; see `count_effective_tests`.
    vectors, slope_sums : ndarray
        Scratch vectors, with a value for each parameter.
    has_unknown_variance : bool
        If so, the working weights are scaled to Pearson's dispersion, and the value
        before each is the row's sum of squared scores.
    is_robust : bool
        Whether tests need a sandwich variance, for that reason or for clusters.
    cluster_column : int
        The clusters' codes in the solver's data, or -1.
    cluster_indices, cluster_lookup : ndarray
        Each stored row's cluster, numbered from 0 in the node; and that index by code.
    cluster_scores, cluster_null_scores : ndarray
        Each cluster's scores for the tested coefficients, and for the node's own.
    cross_information, cross_products : ndarray
        The information between those two sets of coefficients, and its empirical form.
    cluster_solver : Solver
        Holds the cross-products of `cluster_scores`.
    """


def make_score_workspace(
    solver: Solver,
    *,
    row_count: int,
    max_parameter_count: int,
    max_group_count: int,
    cluster_column: int,
    cluster_count: int,
    has_unknown_variance: bool,
) -> ScoreWorkspace:
    """Allocate the buffers for tests on `solver`, which needs three spare layers."""
    row_width = _round_to_vectors(max_parameter_count + 2 + has_unknown_variance)
    unit_count = cluster_count or MAX_CLUSTERED_DF * has_unknown_variance
    max_df = min(max_group_count * max_parameter_count, unit_count, MAX_CLUSTERED_DF)
    return ScoreWorkspace(
        state=np.zeros(1, STATE_DTYPE),
        results=np.zeros(ALTERNATIVE_COUNT, RESULT_DTYPE),
        rows=allocate_padded(row_count, row_width),
        weight_index=row_width - 1,
        identity_order=np.arange(row_count, dtype=np.int32),
        group_stops=np.zeros(max_group_count + 2, np.int64),
        distances=np.zeros((MAX_GRID_CUTS, 2)),
        vectors=allocate_padded(2, solver.width),
        slope_sums=allocate_padded(4, solver.width),
        has_unknown_variance=has_unknown_variance,
        is_robust=unit_count > 0,
        cluster_column=cluster_column,
        cluster_indices=np.zeros(row_count if cluster_count else 0, np.int32),
        cluster_lookup=np.zeros(cluster_count, np.int32),
        max_clustered_df=max_df,
        cluster_scores=allocate_padded(cluster_count, _round_to_vectors(max_df + 2)),
        cluster_null_scores=allocate_padded(cluster_count, row_width),
        cross_information=allocate_padded(max_df, row_width),
        cross_products=allocate_padded(max_df, row_width),
        cluster_solver=make_auxiliary_solver(solver, max_df),
    )


def _round_to_vectors(length: int) -> int:
    return -(-length // SIMD_WIDTH) * SIMD_WIDTH
