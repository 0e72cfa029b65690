"""A coefficient's profile penalized likelihood, tabulated so that it can be saved.

With D the penalized deviance minimized over the other coefficients, the signed root
``sign(b - argmin D) * sqrt(D(b) - min D)`` replaces Wald's ``(b - estimate) / se``
(Heinze and Schemper, 2002).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator

# The absolute signed roots near which a profile has knots. The last is a p-value of
# 2e-6; further out the information matrix of a separated fit is numerically singular.
KNOT_ROOTS = 0.4 * np.arange(1, 13)
# Keeps the roots strictly increasing where the profile is flat.
_MIN_ROOT_INCREMENT = 1e-9


@dataclass(frozen=True)
class Profile:
    """The signed root of one coefficient's profile penalized deviance.

    Attributes
    ----------
    values, roots : ndarray
        Increasing knots. The value 0 is one of them unless the information matrix is
        singular there. Both are empty if the data do not bound the coefficient.
    standard_error : float
        The model-based Wald standard error. Its ratio to a robust or adjusted one is
        the factor that scales the signed root.
    """

    values: np.ndarray
    roots: np.ndarray
    standard_error: float

    def compute_statistic(self, estimate: float, standard_error: float) -> float:
        """Return the statistic for a coefficient of 0, signed as Wald's.

        `estimate` and `standard_error` are the reported ones. The statistic exceeds a
        critical value exactly if `compute_limits` excludes 0.
        """
        if not len(self.values):
            return 0.0
        statistic = -float(np.interp(0.0, self.values, self.roots))
        if not self.values[0] <= 0 <= self.values[-1]:
            value, root, slope = self._get_tail(is_lower=self.values[0] > 0)
            statistic = math.copysign(math.sqrt(root**2 - value / slope), statistic)
        if statistic * estimate <= 0:
            return 0.0
        return statistic / self._compute_inflation(standard_error)

    def compute_limits(
        self, estimate: float, standard_error: float, critical_value: float
    ) -> tuple[float, float]:
        """Return the values whose scaled signed roots are ``-+critical_value``.

        The interval is extended to `estimate`, which another penalty may have given.
        """
        if not len(self.values):
            return -np.inf, np.inf
        root = critical_value * self._compute_inflation(standard_error)
        lower, upper = self._find_value(-root), self._find_value(root)
        return min(lower, estimate), max(upper, estimate)

    def _compute_inflation(self, standard_error: float) -> float:
        # The residuals of a separated fit cannot show that an interval is too wide.
        return max(float(standard_error) / self.standard_error, 1.0)

    def _find_value(self, root: float) -> float:
        values, roots = self.values, self.roots
        if roots[0] <= root <= roots[-1]:
            return float(PchipInterpolator(roots, values)(root))
        last_value, last_root, slope = self._get_tail(is_lower=root < 0)
        return last_value + slope * (root * root - last_root**2)

    def _get_tail(self, is_lower: bool) -> tuple[float, float, float]:
        """Return the outermost value and root, and the value's slope in ``root**2``.

        The penalized deviance, ``root**2``, is asymptotically linear in the value.
        """
        knots = [0, 1] if is_lower else [-1, -2]
        values, roots = self.values[knots].tolist(), self.roots[knots].tolist()
        slope = (values[0] - values[1]) / (roots[0] ** 2 - roots[1] ** 2)
        return values[0], roots[0], slope


def make_profile(
    values: np.ndarray, roots: np.ndarray, standard_error: float
) -> Profile:
    """Return the profile through knots in any order, one of which has the root 0.

    Firth's penalized deviance can have several local minima. Each root is therefore
    lowered to the least of those further out, which gives the widest interval.
    """
    values, indices = np.unique(values, return_index=True)
    roots = roots[indices]
    if not roots[0] < 0 < roots[-1]:
        return Profile(values[:0], roots[:0], float(standard_error))
    lower = np.maximum.accumulate(np.minimum(roots, 0))
    upper = np.minimum.accumulate(np.maximum(roots, 0)[::-1])[::-1]
    increments = np.arange(len(roots)) - np.abs(roots).argmin()
    roots = lower + upper + _MIN_ROOT_INCREMENT * increments
    return Profile(values, roots, float(standard_error))
