"""The information of a logistic model with an intercept for each group of rows.

Centering the terms within groups profiles out the intercepts, so time and memory are
linear in the group count.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from lotustree.glm.block_elimination import BlockElimination
from lotustree.glm.covariance import compute_generalized_inverse, divide_or_zero


@dataclass(frozen=True)
class RowGroups:
    """Nonempty groups of contiguous rows: group k is ``edges[k]:edges[k + 1]``."""

    edges: np.ndarray

    def sum_rows(self, values: np.ndarray) -> np.ndarray:
        """Sum the last axis of `values`, which indexes rows, within each group."""
        return np.add.reduceat(values, self.edges[:-1], axis=-1)

    def expand_to_rows(self, values: np.ndarray) -> np.ndarray:
        """Repeat the last axis of `values`, which indexes groups, for each row."""
        return np.repeat(values, np.diff(self.edges), axis=-1)


class ProfiledInformation:
    """Fisher information on the slopes, with the group intercepts profiled out.

    Attributes
    ----------
    variance, residual : ndarray
        By row: ``w p (1 - p)`` and ``w (y - p)``, for weight w and probability p.
    intercept_information : ndarray
        The sum of `variance` in each group.
    means : ndarray
        ``[term, group]``: the means of the terms, weighted by `variance`.
    x : ndarray
        ``[term, row]``: the design matrix, centered at `means`.
    sums_of_squares : ndarray
        Each term's uncentered sum of squares, weighted by `variance`.
    """

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        linear_predictor: np.ndarray,
        groups: RowGroups,
    ) -> None:
        self.groups = groups
        probability = expit(linear_predictor)
        self.variance = weights * probability * expit(-linear_predictor)
        self.residual = weights * (y - probability)
        self.intercept_information = groups.sum_rows(self.variance)
        weighted_x = x * self.variance
        self.means = divide_or_zero(
            groups.sum_rows(weighted_x), self.intercept_information
        )
        self.x = x - groups.expand_to_rows(self.means)
        self.sums_of_squares = np.einsum("jn,jn->j", weighted_x, x)

    @cached_property
    def score(self) -> np.ndarray:
        """The gradient of the log-likelihood in the slopes."""
        return self.x @ self.residual

    @cached_property
    def matrix(self) -> np.ndarray:
        """The information on the slopes."""
        # A symmetric product lets BLAS halve the operation count.
        scaled_x = self.x * np.sqrt(self.variance)
        return scaled_x @ scaled_x.T

    @cached_property
    def covariance(self) -> np.ndarray:
        """The inverse of the information."""
        return compute_generalized_inverse(self.matrix, self.sums_of_squares)[0]

    def solve_newton_step(self, score: np.ndarray) -> np.ndarray:
        """Return ``I^-1 score``, both ordered as intercepts and then slopes."""
        intercept_score, slope_score = np.split(
            score, [len(self.intercept_information)]
        )
        elimination = BlockElimination(
            divide_or_zero(1.0, self.intercept_information)[:, None, None],
            self.means.T[:, None, :],
        )
        return np.append(
            *elimination.solve_newton_step(
                intercept_score[:, None], slope_score, self.covariance
            )
        )

    def compute_leverages(self) -> np.ndarray:
        """Return the diagonal of the hat matrix, including the group indicators."""
        slope_leverage = np.einsum("jn,jn->n", self.covariance @ self.x, self.x)
        return self.variance * (
            slope_leverage
            + self.groups.expand_to_rows(
                divide_or_zero(1.0, self.intercept_information)
            )
        )

    def compute_partial_information(
        self, candidate_information: np.ndarray, cross_information: np.ndarray
    ) -> np.ndarray:
        """Return ``I_zz - I_zx I_xx^-1 I_xz`` for each candidate term z.

        `candidate_information` is ``I_zz`` and `cross_information` is ``I_xz``. An
        aliased candidate gets 0.
        """
        partial_information = candidate_information - np.einsum(
            "jk,jk->k", cross_information, self.covariance @ cross_information
        )
        return np.where(
            partial_information > 1e-7 * candidate_information, partial_information, 0.0
        )
