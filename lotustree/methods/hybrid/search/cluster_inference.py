"""The cluster-robust covariance and tests of the hybrid's logistic model."""

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csr_array

from lotustree.errors import LotusError
from lotustree.glm.cluster_covariance import ClusteredRegression
from lotustree.glm.covariance import sum_by_cluster
from lotustree.glm.profiled_information import ProfiledInformation
from lotustree.methods.hybrid.search.covariance import (
    MIN_PURE_LEAF_VARIANCE,
    BlockCovariance,
    ClusterCovariance,
)

# Clusters make all leaves covary, so memory is quadratic in the leaf count.
_MAX_LEAF_COUNT = 2000


def estimate_cluster_covariance(
    information: ProfiledInformation,
    clusters: np.ndarray,
    *,
    is_pure: np.ndarray,
    is_separated: bool,
    reference: int,
    origin: np.ndarray,
) -> BlockCovariance:
    """Return the CR2 covariance of the leaves' log-odds and the slopes.

    `clusters` is by row and `is_pure` by leaf. The reported intercept is that of the
    leaf `reference`, with the terms at `origin`.
    """
    leaves, leaf_count = information.groups, len(is_pure)
    if leaf_count > _MAX_LEAF_COUNT:
        raise LotusError(
            f"The tree has {leaf_count:,} leaves, but a covariance with groups allows "
            f"at most {_MAX_LEAF_COUNT:,}. Increase min_leaf, or prune with cv."
        )
    model_based = BlockCovariance.from_information(information)
    rows = np.flatnonzero(information.variance)
    row_leaves = leaves.expand_to_rows(np.arange(leaf_count))[rows]

    def get_design(indices: np.ndarray) -> np.ndarray:
        indicators = row_leaves[indices, None] == np.arange(leaf_count)
        return np.hstack([indicators, information.x[:, rows[indices]].T])

    regression = ClusteredRegression(
        get_design,
        information.variance[rows],
        information.residual[rows] * ~is_pure[row_leaves],
        clusters[rows],
        block_diag(np.diag(model_based.leaf_variances), model_based.slopes),
    )
    identity = np.eye(leaf_count + len(origin))
    intercepts = np.hstack([np.eye(leaf_count), origin - information.means.T])
    coefficients = intercepts - intercepts[reference]
    coefficients[reference] = intercepts[reference]
    matrix, df = regression.estimate_covariance(
        np.vstack([identity, coefficients]), is_separated
    )
    leaf_matrix = matrix[:leaf_count, :leaf_count]
    min_variances = np.maximum(model_based.leaf_variances, MIN_PURE_LEAF_VARIANCE)
    return BlockCovariance(
        matrix[leaf_count:, leaf_count:].copy(),
        information.means,
        matrix[leaf_count:, :leaf_count].copy(),
        np.maximum(leaf_matrix.diagonal(), min_variances * is_pure),
        ClusterCovariance(
            leaf_matrix - np.diag(leaf_matrix.diagonal()),
            *np.split(df, [leaf_count, len(identity)]),
        ),
    )


def estimate_leaf_score_variances(
    information: ProfiledInformation,
    residuals: np.ndarray,
    effects: np.ndarray,
    projections: np.ndarray,
    clusters: np.ndarray,
) -> np.ndarray:
    """Return the sum over clusters of each leaf's squared efficient score.

    That of cluster g in leaf l is ``a_gl - U_g' projections[:, l]``, where a sums
    ``effects * residuals`` over their rows, and U is the cluster's score of the slopes.
    """
    leaf_count = projections.shape[1]
    if not len(projections):
        return np.zeros(leaf_count)
    row_leaves = information.groups.expand_to_rows(np.arange(leaf_count))
    leaf_scores = csr_array((effects * residuals, (row_leaves, clusters)))
    slope_scores = sum_by_cluster(information.x * residuals, clusters)
    cross_products = (leaf_scores @ slope_scores.T).T
    quadratic = slope_scores @ slope_scores.T @ projections - 2 * cross_products
    return leaf_scores.power(2).sum(axis=1) + (projections * quadratic).sum(axis=0)
