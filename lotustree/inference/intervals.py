"""P-values and confidence intervals: the one source for results, reports and plots."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from lotustree.glm.profiles.record import Profile


@dataclass(frozen=True)
class UncertainEstimates:
    """Estimates with what their tests and intervals need, in arrays of one shape.

    Attributes
    ----------
    values, standard_errors : ndarray
    df : ndarray
        The degrees of freedom of each estimate's t reference distribution. They are
        infinite for the normal distribution.
    profiles : ndarray of object, or None
        The `Profile` of each estimate whose Wald statistic fails, and None elsewhere.
    """

    values: np.ndarray
    standard_errors: np.ndarray
    df: np.ndarray
    profiles: np.ndarray | None = None

    @classmethod
    def from_normal(cls, values: np.ndarray, standard_errors: np.ndarray) -> Self:
        """Return estimates whose reference distribution is the normal."""
        return cls(values, standard_errors, np.full(values.shape, np.inf))

    def __getitem__(self, index: Any) -> Self:
        """Return the estimates at the numpy `index`."""
        arrays = {
            item.name: array[index]
            for item in fields(self)
            if (array := getattr(self, item.name)) is not None
        }
        return replace(self, **arrays)

    def attach_profiles(self, profiles: Mapping[int, Profile]) -> Self:
        """Return these estimates with `profiles`, which are keyed by flat index."""
        array = np.full(self.values.shape, None)
        array.flat[list(profiles)] = list(profiles.values())
        return replace(self, profiles=array)

    @property
    def profile_mask(self) -> np.ndarray:
        """Which estimates have a profile."""
        if self.profiles is None:
            return np.zeros(self.values.shape, bool)
        return self.profiles.astype(bool)

    def _iterate_profiles(self) -> Iterator[tuple[tuple, Profile]]:
        if self.profiles is not None:
            for index in map(tuple, np.argwhere(self.profile_mask)):
                yield index, self.profiles[index]

    def compute_statistics(self) -> np.ndarray:
        """Return ``values / standard_errors``, or a profile's scaled signed root."""
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics = self.values / self.standard_errors
        for index, profile in self._iterate_profiles():
            statistics[index] = profile.compute_statistic(
                self.values[index], self.standard_errors[index]
            )
        return statistics

    def compute_pvalues(self) -> np.ndarray:
        """Return the two-sided p-values for true values of 0."""
        return 2 * stdtr(self.df, -np.abs(self.compute_statistics()))

    def compute_limits(self, alpha: float) -> np.ndarray:
        """Return the lower and upper ``1 - alpha`` limits, on a new first axis."""
        # The quantile is found iteratively, and many predictions share their df.
        distinct_df, indices = np.unique(self.df, return_inverse=True)
        critical_values = -stdtrit(distinct_df, alpha / 2)[indices]
        margins = critical_values * self.standard_errors
        limits = np.array([self.values - margins, self.values + margins])
        for index, profile in self._iterate_profiles():
            limits[:, *index] = profile.compute_limits(
                self.values[index], self.standard_errors[index], critical_values[index]
            )
        return limits


def compute_wald_pvalue(statistic: float, df: np.ndarray) -> float:
    """Return the p-value of a joint `statistic` for q contrasts with these `df`.

    If all are infinite it is chi-square. Otherwise it is Hotelling's T² on their
    harmonic mean m: ``statistic * d / (q * (d + q - 1))`` is F(q, d), where
    ``d = m - q + 1``, but at least 1.
    """
    count = len(df)
    if np.isinf(df).all():
        return float(chdtrc(count, statistic))
    ratio, denominator_df = convert_wald_to_f(statistic, count, df)
    return float(fdtrc(count, denominator_df, ratio))


def convert_wald_to_f(
    statistic: float, rank: int, df: np.ndarray
) -> tuple[float, float]:
    """Return the F ratio and d of `compute_wald_pvalue`, where q is `rank`."""
    denominator_df = float(max(1 / np.mean(1 / df) - rank + 1, 1))
    ratio = statistic * denominator_df / (rank * (denominator_df + rank - 1))
    return ratio, denominator_df
