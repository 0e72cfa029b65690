"""Log p-values of chi-square statistics, and of their maxima over several tests."""

import math
from typing import Any

from lotustree._jit.decorators import jit_internal


@jit_internal
def compute_chi2_log_pvalue(statistic: float, df: int) -> float:
    """Return log P(chi-square(df) > statistic) without underflow; NaN if `df` < 1.

    Uses the finite series of Abramowitz and Stegun (1964), 26.4.4 and 26.4.5.
    """
    half, power = 0.5 * statistic, 0.5 * df - 1.0
    if df < 1 or not half > 0.0:
        return math.nan if df < 1 else 0.0
    # Sum the series relative to its last term.
    log_last_term = power * math.log(half) - half - math.lgamma(power + 1.0)
    series, term = 0.0, 1.0
    while power >= 0.0:
        series += term
        term *= power / half
        power -= 1.0
        if series > 1e200:
            return 0.0
    if df & 1 and half < 600.0:
        term *= math.erfc(math.sqrt(half)) * math.exp(half) * math.sqrt(math.pi * half)
    elif df & 1:
        term *= 1.0 - (0.5 - 0.75 / half) / half
    log_p = log_last_term + math.log(series + term)
    return log_p if log_p < 0.0 else 0.0


@jit_internal
def find_chi2_quantile(log_p: float, df: int, max_statistic: float) -> float:
    """Return the statistic with the log p-value `log_p`, up to `max_statistic`."""
    low, high = 0.0, max_statistic
    while high - low > 1e-10 * (1.0 + high):
        middle = 0.5 * (low + high)
        if compute_chi2_log_pvalue(middle, df) > log_p:
            low = middle
        else:
            high = middle
    return high


@jit_internal
def adjust_log_pvalue(log_p: float, test_count: float) -> float:
    """Return log(1 - (1 - p) ** `test_count`), Sidak's adjustment.

    Unlike Bonferroni's, it leaves no ties at 1, which would bias a ranking.
    """
    if log_p < -30.0:
        return log_p + math.log(test_count)
    return math.log(-math.expm1(test_count * math.log1p(-math.exp(log_p))))


@jit_internal
def count_effective_tests(
    statistic: float, df: int, distances: Any, distance_count: int
) -> float:
    """Return the number of independent tests that a maximum over cuts amounts to.

    Under the null hypothesis, the standardized scores are an Ornstein-Uhlenbeck
    process: two cuts at a distance d have the correlation exp(-d / 2) (Miller and
    Siegmund 1982). Each of the first `distance_count` `distances` adds the probability
    of a new crossing of `statistic`, relative to that of one test:

        x**2 nu(x) / 2,  with  x**2 = statistic * d * h**2.

    Here nu is Siegmund's correction for discrete steps, and h is twice the hazard of
    the chi-square distribution with `df` degrees of freedom. A row of
    `distances` has d for the intercept's score, and then for any other coefficient's.
    They differ if the regressors explain part of the cut.
    """
    half = 0.5 * statistic + 1e-12
    log_density = (0.5 * df - 1.0) * math.log(half) - half - math.lgamma(0.5 * df)
    hazard = math.exp(log_density - compute_chi2_log_pvalue(statistic, df))
    test_count = 1.0
    for k in range(distance_count):
        distance = (distances[k, 0] + (df - 1) * distances[k, 1]) / df
        u = 0.5 * hazard * math.sqrt(statistic * distance) + 1e-12
        central = 0.5 * math.erf(u * math.sqrt(0.5))
        density = math.exp(-0.5 * u * u) / math.sqrt(2.0 * math.pi)
        test_count += 2.0 * u * central / (u * (0.5 + central) + density)
    return test_count
