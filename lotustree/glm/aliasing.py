"""Find the columns of a design matrix that are aliased with earlier ones."""

from typing import NamedTuple

import numpy as np

from lotustree.glm.linear_algebra import ALIASING_TOLERANCE


class DesignFactorization(NamedTuple):
    """The Cholesky factorization of the covariance of ``(x - means) / scales``.

    Attributes
    ----------
    means, scales : ndarray
        0 and 1 for a constant column.
    factor : ndarray
        Lower triangular, with a column of zeros for each aliased column.
    is_estimable : ndarray of bool
        False for a column that is aliased with the intercept and earlier columns.
    """

    means: np.ndarray
    scales: np.ndarray
    factor: np.ndarray
    is_estimable: np.ndarray


def factorize_design(x: np.ndarray, weights: np.ndarray) -> DesignFactorization:
    """Center and scale `x`, ``[column, row]``, in place, and factorize its covariance.

    A missing value is replaced by its column's weighted mean.
    """
    means, scales = np.zeros(len(x)), np.ones(len(x))
    for j in range(len(x)):
        is_observed = ~np.isnan(x[j])
        values, observed_weights = x[j, is_observed], weights[is_observed]
        x[j] = 0.0
        if len(values) and values.min() < values.max():
            means[j] = values @ (observed_weights / observed_weights.sum())
            scales[j] = np.abs(values - means[j]).max()
            x[j, is_observed] = (values - means[j]) / scales[j]
    gram = (x * (weights / weights.sum())) @ x.T
    factor, is_estimable = np.zeros_like(gram), np.zeros(len(x), bool)
    for j in range(len(x)):
        residual_column = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        is_estimable[j] = residual_column[0] > ALIASING_TOLERANCE * gram[j, j]
        if is_estimable[j]:
            factor[j:, j] = residual_column / np.sqrt(residual_column[0])
    return DesignFactorization(means, scales, factor, is_estimable)
