"""The covariance of a logistic model with leaf-specific intercepts."""

from dataclasses import dataclass

import numpy as np

from lotustree.glm.cluster_covariance import combine_df
from lotustree.glm.covariance import (
    compute_sandwich,
    compute_score_variance,
    divide_or_zero,
)
from lotustree.glm.profiled_information import ProfiledInformation

# The reciprocal of the pseudo-count of 0.5.
MIN_PURE_LEAF_VARIANCE = 2.0


@dataclass(frozen=True)
class ClusterCovariance:
    """What clusters add to a `BlockCovariance`.

    Attributes
    ----------
    between_leaves : ndarray
        ``[leaf, leaf]``: the covariances of the log-odds, with a diagonal of 0.
    leaf_df, slope_df : ndarray
        The reference degrees of freedom of those log-odds and of the slopes.
    coefficient_df : ndarray
        By leaf, those of its dummy, or of the intercept for the reference leaf.
    """

    between_leaves: np.ndarray
    leaf_df: np.ndarray
    slope_df: np.ndarray
    coefficient_df: np.ndarray


@dataclass(frozen=True)
class BlockCovariance:
    """Block covariance of the slopes and of each leaf's log-odds at its `means`.

    Without `clusters`, the log-odds of different leaves are treated as uncorrelated, so
    storage is linear in the leaf count.

    Attributes
    ----------
    slopes : ndarray
        ``[term, term]``: the covariance of the slopes.
    means : ndarray
        ``[term, leaf]``: the term values at which each leaf's log-odds are evaluated.
    cross_covariance : ndarray
        ``[term, leaf]``: the covariance of those log-odds with the slopes.
    leaf_variances : ndarray
        The variances of those log-odds.
    clusters : ClusterCovariance or None
    """

    slopes: np.ndarray
    means: np.ndarray
    cross_covariance: np.ndarray
    leaf_variances: np.ndarray
    clusters: ClusterCovariance | None = None

    @classmethod
    def from_information(cls, information: ProfiledInformation) -> BlockCovariance:
        """Return the model-based covariance, the inverse of `information`."""
        means, leaf_variances = (
            information.means,
            divide_or_zero(1.0, information.intercept_information),
        )
        return cls(information.covariance, means, np.zeros_like(means), leaf_variances)

    @classmethod
    def from_sandwich(
        cls,
        information: ProfiledInformation,
        squared_residuals: np.ndarray,
        is_pure: np.ndarray,
    ) -> BlockCovariance:
        """Return the sandwich covariance ``I^-1 X' diag(r^2) X I^-1`` (White, 1982).

        `squared_residuals` holds ``r^2`` by row. Residuals are uninformative in the
        leaves marked by `is_pure`, whose variance is at least
        `MIN_PURE_LEAF_VARIANCE`.
        """
        leaves, covariance, x = (
            information.groups,
            information.covariance,
            information.x,
        )
        inverse_information = divide_or_zero(1.0, information.intercept_information)
        score_variance = compute_score_variance(x, squared_residuals).matrix
        return cls(
            compute_sandwich(covariance, score_variance),
            information.means,
            covariance @ leaves.sum_rows(x * squared_residuals) * inverse_information,
            np.where(
                is_pure,
                np.maximum(inverse_information, MIN_PURE_LEAF_VARIANCE),
                leaves.sum_rows(squared_residuals) * inverse_information**2,
            ),
        )

    def compute_log_odds_variance(
        self, x: np.ndarray, leaf_indices: np.ndarray
    ) -> np.ndarray:
        """Return the variance of the log-odds for each row of `x` ``[term, row]``."""
        return self._compute_variance(
            x - self.means[:, leaf_indices],
            self.cross_covariance[:, leaf_indices],
            self.leaf_variances[leaf_indices],
        )

    def compute_log_odds_df(
        self, x: np.ndarray, leaf_indices: np.ndarray
    ) -> np.ndarray:
        """Return the reference df of the log-odds for each row of `x`."""
        if (clusters := self.clusters) is None:
            return np.full(len(leaf_indices), np.inf)
        variances = (x - self.means[:, leaf_indices]).T ** 2 * self.slopes.diagonal()
        slope_df = np.broadcast_to(clusters.slope_df, variances.shape)
        return combine_df(
            np.column_stack([self.leaf_variances[leaf_indices], variances]),
            np.column_stack([clusters.leaf_df[leaf_indices], slope_df]),
        )

    def compute_contrast_variance(
        self, leaves: np.ndarray, reference: int
    ) -> np.ndarray:
        """Return the variance of each intercept of `leaves` minus `reference`'s."""
        variances = self.leaf_variances[leaves] + self.leaf_variances[reference]
        if self.clusters is not None:
            variances -= 2 * self.clusters.between_leaves[leaves, reference]
        return self._compute_variance(
            self.means[:, [reference]] - self.means[:, leaves],
            self.cross_covariance[:, leaves] - self.cross_covariance[:, [reference]],
            variances,
        )

    def build_full_matrix(self, leaves: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """Return the full matrix for an intercept, dummies and the slopes.

        The intercept is the log-odds of the first of `leaves` at the terms' `origin`.
        """
        leaf_count, cross_covariance = len(leaves), self.cross_covariance[:, leaves]
        block_matrix = np.block(
            [
                [np.diag(self.leaf_variances[leaves]), cross_covariance.T],
                [cross_covariance, self.slopes],
            ]
        )
        if self.clusters is not None:
            between_leaves = self.clusters.between_leaves[np.ix_(leaves, leaves)]
            block_matrix[:leaf_count, :leaf_count] += between_leaves
        transform = np.eye(len(block_matrix))
        transform[:leaf_count, leaf_count:] = origin - self.means[:, leaves].T
        transform[1:leaf_count] -= transform[0]
        return transform @ block_matrix @ transform.T

    def _compute_variance(
        self, x: np.ndarray, cross_covariance: np.ndarray, leaf_variances: np.ndarray
    ) -> np.ndarray:
        return leaf_variances + np.einsum(
            "jn,jn->n", self.slopes @ x + 2 * cross_covariance, x
        )
