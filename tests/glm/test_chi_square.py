"""The adjustments of chi-square p-values for maxima over several tests."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lotustree.glm.chi_square import (
    adjust_log_pvalue,
    count_effective_tests,
    find_chi2_quantile,
)
from lotustree.glm.score_tests.clusters import compute_beta_log_cdf


@pytest.mark.parametrize("log_p", [-0.1, -3.0, -29.0, -31.0, -600.0])
def test_sidak_adjustment_is_the_distribution_of_the_least_uniform(log_p):
    expected = stats.beta.logcdf(np.exp(log_p), 1, 7)
    assert adjust_log_pvalue(log_p, 7.0) == pytest.approx(expected)


@pytest.mark.parametrize("df", [1, 2, 6])
@pytest.mark.parametrize(("distance", "cut_count"), [(0.3, 24), (0.05, 40), (2.0, 4)])
def test_crossing_bound_matches_simulated_ornstein_uhlenbeck_maximum(
    df, distance, cut_count
):
    rng, correlation = np.random.default_rng(0), np.exp(-distance / 2)
    process = rng.normal(size=(df, 30_000))
    maxima = np.sum(process**2, axis=0)
    for _ in range(cut_count - 1):
        innovations = rng.normal(0, np.sqrt(1 - correlation**2), process.shape)
        process = correlation * process + innovations
        maxima = np.maximum(maxima, np.sum(process**2, axis=0))
    distances = np.full((cut_count - 1, 2), distance)
    for level in 0.1, 0.01:
        statistic = np.quantile(maxima, 1 - level)
        test_count = count_effective_tests(statistic, df, distances, len(distances))
        log_p = adjust_log_pvalue(stats.chi2.logsf(statistic, df), test_count)
        assert np.exp(log_p) == pytest.approx(level, rel=0.2)


@given(df=st.integers(1, 200), log_p=st.floats(-500, -1e-3))
def test_chi2_quantile_equals_scipys_up_to_its_limit(df, log_p):
    expected = min(stats.chi2.isf(np.exp(log_p), df), 300)
    assert find_chi2_quantile(log_p, df, 300.0) == pytest.approx(expected, abs=1e-6)


@given(a=st.floats(0.5, 500), b=st.floats(0.5, 100), x=st.floats(0.3, 1))
def test_beta_log_cdf_equals_scipys(a, b, x):
    expected = stats.beta.logcdf(x, a, b)
    assert compute_beta_log_cdf(x, a, b) == pytest.approx(expected, abs=1e-8)
