"""Inverses of information matrices, and sandwich covariances.

Matrices are scaled to unit diagonal before they are inverted, so that results do not
depend on the units of the terms. Leading axes index separate matrices.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

# Eigenvalues of the scaled information at or below this tolerance are aliased.
_ALIASING_TOLERANCE = 1e-13
# A smaller sum of squares counts as 0, because its reciprocal could overflow.
_MIN_SUM_OF_SQUARES = 1e-280
# From this size, a direct inverse is tried before the slower eigendecomposition.
_MIN_DIRECT_INVERSE_SIZE = 50


def divide_or_zero(
    numerator: np.ndarray | float, denominator: np.ndarray
) -> np.ndarray:
    """Return ``numerator / denominator``, or 0 where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def scale_information(
    matrix: np.ndarray, sums_of_squares: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``matrix * factors`` and ``factors = 1 / sqrt(s_j s_k)``.

    s is `sums_of_squares`, by default the diagonal. A Schur complement should use the
    diagonal from before the elimination, so that an aliased term stays near 0. A term
    whose s is 0 has factors of 0.
    """
    if sums_of_squares is None:
        sums_of_squares = np.einsum("...jj->...j", matrix)
    scales = 1 / np.sqrt(
        np.where(sums_of_squares > _MIN_SUM_OF_SQUARES, sums_of_squares, np.inf)
    )
    factors = scales[..., :, None] * scales[..., None, :]
    return matrix * factors, factors


def invert_information(
    matrix: np.ndarray, sums_of_squares: np.ndarray | None = None, ridge: float = 0.0
) -> np.ndarray:
    """Return the inverse of ``matrix + ridge * diag(sums_of_squares)``.

    See `scale_information` for `sums_of_squares`; a term for which it is 0 gets a row
    and column of zeros. Without a `ridge`, the other terms must not be aliased.
    """
    scaled, factors = scale_information(matrix, sums_of_squares)
    diagonal = np.einsum("...jj->...j", scaled)
    diagonal += np.where(np.einsum("...jj->...j", factors) > 0, ridge, 1.0)
    return np.linalg.inv(scaled) * factors


def compute_generalized_inverse(
    matrix: np.ndarray, sums_of_squares: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a generalized inverse of the semidefinite `matrix`, and its rank.

    It is the Moore-Penrose inverse on the scale of `scale_information`.
    """
    scaled, factors = scale_information(matrix, sums_of_squares)
    if matrix.ndim == 2 and len(matrix) >= _MIN_DIRECT_INVERSE_SIZE:
        with suppress(np.linalg.LinAlgError):
            inverse = np.linalg.inv(scaled)
            # No eigenvalue is below the reciprocal of this bound.
            if np.abs(inverse).max() * len(matrix) < 1e9:
                return (inverse + inverse.T) * (factors / 2), np.array(len(matrix))
    eigenvalues, eigenvectors = np.linalg.eigh(scaled)
    eigenvalues[eigenvalues <= _ALIASING_TOLERANCE] = 0.0
    inverse = divide_or_zero(eigenvectors, eigenvalues[..., None, :]) @ eigenvectors.mT
    return inverse * factors, np.count_nonzero(eigenvalues, axis=-1)


def sum_by_cluster(
    values: np.ndarray, codes: np.ndarray, cluster_count: int = 0
) -> np.ndarray:
    """Sum each row of `values` by cluster; `codes` are numbered from 0."""
    return np.array([np.bincount(codes, row, cluster_count) for row in values])


class ScoreVariance(NamedTuple):
    """The empirical variance of the total score: the middle factor of a sandwich.

    `has_few_clusters` is whether there are no more clusters than parameters, so that
    `matrix` is singular at the maximum likelihood estimate.
    """

    matrix: np.ndarray
    has_few_clusters: bool


def compute_score_variance(
    scores: np.ndarray,
    weights: np.ndarray,
    clusters: np.ndarray | None = None,
    *,
    multiplicities: np.ndarray | None = None,
) -> ScoreVariance:
    """Return the sum of outer products of the scores of rows or of clusters.

    For rows it is ``sum(w u u')`` (White, 1982). For G clusters it is
    ``G / (G - 1) * sum(U U')``, where U is a cluster's ``sum(w u)`` (Liang and Zeger,
    1986), times statsmodels' ``(n - 1) / (n - p)`` for n observations and p terms.

    Parameters
    ----------
    scores : ndarray
        ``[term, row]``: the score u of one observation of each row.
    weights : ndarray
        The frequency w of each row.
    clusters : ndarray of int, optional
        The cluster label of each row.
    multiplicities : ndarray, optional
        For each row, the number of times that a bootstrap sample drew its cluster.
        `weights` include this factor, and each draw counts as a separate cluster.
    """
    if clusters is None:
        return ScoreVariance(scores * weights @ scores.T, False)
    _, first_rows, codes = np.unique(clusters, return_index=True, return_inverse=True)
    sums = sum_by_cluster(scores * weights, codes)
    draw_counts = (
        np.ones(len(first_rows))
        if multiplicities is None
        else multiplicities[first_rows]
    )
    correction = draw_counts.sum() / max(draw_counts.sum() - 1, 1)
    correction *= (weights.sum() - 1) / max(weights.sum() - len(scores), 1)
    return ScoreVariance(
        sums * (correction / draw_counts) @ sums.T, len(first_rows) <= len(scores)
    )


def compute_sandwich(
    covariance: np.ndarray, score_variance: np.ndarray, is_bounded_below: bool = False
) -> np.ndarray:
    """Return ``covariance @ score_variance @ covariance``.

    `covariance` is the inverse information. If `is_bounded_below`, it must be a single
    matrix, and the variance of every linear combination is raised to at least its
    value under `covariance`. That suits residuals that understate the variance.
    """
    if not is_bounded_below:
        return covariance @ score_variance @ covariance
    # Unlike a Cholesky factor, this root exists if rounding makes the matrix singular.
    eigenvalues, root = np.linalg.eigh(scale_information(covariance)[0])
    root *= np.sqrt(np.maximum(eigenvalues, 0))
    root *= np.sqrt(covariance.diagonal())[:, None]
    variance_ratios, eigenvectors = np.linalg.eigh(root.T @ score_variance @ root)
    axes = root @ eigenvectors
    return axes * np.maximum(variance_ratios, 1) @ axes.T


def rescale_covariance(matrix: np.ndarray, standard_errors: np.ndarray) -> np.ndarray:
    """Return the covariance with the correlations of `matrix` and `standard_errors`."""
    scales = divide_or_zero(standard_errors, np.sqrt(np.abs(matrix.diagonal())))
    rescaled = matrix * scales * scales[:, None]
    np.fill_diagonal(rescaled, standard_errors**2)
    return rescaled
