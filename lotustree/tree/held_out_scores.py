"""Held-out scores of a sequence of subtrees, and the selection of one."""

from dataclasses import dataclass

import numpy as np

from lotustree.tree.aggregation import AggregatedData

# The columns of held-out sums: each is a sum over rows, weighted by their counts.
WEIGHT, LOSS, LOSS_SQUARED, LOSS_DIFFERENCE_SQUARED = range(4)


@dataclass(frozen=True)
class HeldOutScores:
    """Mean held-out deviance of each subtree.

    Attributes
    ----------
    score, score_se : ndarray
        The mean over rows, and its standard error.
    loss_difference_se : ndarray
        The standard error of ``score - score[0]``, paired by row or cluster.
    """

    score: np.ndarray
    score_se: np.ndarray
    loss_difference_se: np.ndarray

    @classmethod
    def from_sums(cls, sums: np.ndarray, sample: AggregatedData) -> HeldOutScores:
        """Compute the scores from `sums` ``[subtree, statistic]`` over all folds.

        The loss difference is a row's loss minus its loss at the root. `sample`
        has each held-out row once, so that repeats do not reduce the standard errors.
        """
        if sample.clusters is not None:
            return cls._from_cluster_sums(sums, sample.cluster_count)
        nobs = sample.counts.sum()
        _, mean, mean_square, mean_squared_difference = (sums / sums[0, WEIGHT]).T

        def compute_standard_error(variance: np.ndarray) -> np.ndarray:
            return np.sqrt(np.maximum(variance, 0) / max(nobs - 1, 1))

        mean_difference = mean - mean[0]
        return cls(
            mean,
            compute_standard_error(mean_square - mean**2),
            compute_standard_error(mean_squared_difference - mean_difference**2),
        )

    @classmethod
    def _from_cluster_sums(cls, sums: np.ndarray, cluster_count: int) -> HeldOutScores:
        """Compute the scores from totals of `tabulate_cluster_sums`.

        With G clusters of weight n and total loss S, the variance of the mean loss m
        is ``G / (G - 1) * sum((S - n m)²) / sum(n)²``.
        """
        weight, loss, *squares, squared_weight, product, held_out_count = sums.T
        mean = loss / weight
        scale = held_out_count / max(cluster_count - 1, 1) / weight**2

        def compute_standard_error(
            square: np.ndarray, product: np.ndarray, mean: np.ndarray
        ) -> np.ndarray:
            deviations = square - 2 * mean * product + mean**2 * squared_weight
            return np.sqrt(np.maximum(deviations, 0) * scale)

        return cls(
            mean,
            compute_standard_error(squares[0], product, mean),
            compute_standard_error(squares[1], product - product[0], mean - mean[0]),
        )

    def choose_subtree(
        self, se_rule: float, require_improvement_over_root: bool = False
    ) -> int:
        """Return the smallest subtree within `se_rule` standard errors of the best.

        If `require_improvement_over_root`, the best must beat the root by its paired
        standard error.
        """
        best_index = np.argmin(self.score)
        if (
            require_improvement_over_root
            and self.score[best_index] + self.loss_difference_se[best_index]
            >= self.score[0]
        ):
            return 0
        threshold = self.score[best_index] + se_rule * self.score_se[best_index]
        return int(np.argmax(self.score <= threshold + 1e-12 * self.score[0]))
