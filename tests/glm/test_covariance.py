"""Scaled inverses and sandwich covariances, against numpy and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import eigh
from scipy.special import expit

from lotustree.glm.covariance import (
    compute_generalized_inverse,
    compute_sandwich,
    compute_score_variance,
    invert_information,
)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), size=st.sampled_from([1, 4, 55]))
def test_inverses_do_not_depend_on_units(seed, size):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2, size, 3 * size))
    matrices, units = x @ x.mT, 10.0 ** rng.uniform(-30, 30, size)
    factors, expected = np.outer(units, units), np.linalg.inv(matrices)
    batched, ranks = compute_generalized_inverse(matrices * factors)
    single, rank = compute_generalized_inverse(matrices[0] * factors)
    assert [*ranks, rank] == [size] * 3
    np.testing.assert_allclose(batched * factors, expected, atol=1e-10)
    np.testing.assert_allclose(single * factors, expected[0], atol=1e-10)
    actual = invert_information(matrices * factors)
    np.testing.assert_allclose(actual * factors, expected, atol=1e-10)


def test_aliased_and_zero_terms_are_inverted():
    x = np.random.default_rng(0).normal(size=(4, 20))
    x[2], x[3] = x[0] + x[1], 0.0
    matrix = x @ x.T
    inverse, rank = compute_generalized_inverse(matrix)
    assert rank == 2
    np.testing.assert_allclose(matrix @ inverse @ matrix, matrix, atol=1e-10)
    expected = np.linalg.pinv(matrix + 0.1 * np.diag(matrix.diagonal()))
    actual = invert_information(matrix, ridge=0.1)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("cov_type", ["HC0", "cluster"])
def test_sandwich_matches_statsmodels_on_repeated_rows(cov_type):
    rng = np.random.default_rng(0)
    x, counts = sm.add_constant(rng.normal(size=(80, 2))), rng.integers(1, 4, 80)
    y, clusters = rng.binomial(1, expit(x[:, 1])), 7 * rng.integers(0, 12, 80)
    rows = np.repeat(np.arange(80), counts)
    options = {"cov_kwds": {"groups": clusters[rows]}} if cov_type == "cluster" else {}
    expected = sm.Logit(y[rows], x[rows]).fit(disp=0, cov_type=cov_type, **options)
    scores = x.T * (y - expected.predict(x))
    variance = compute_score_variance(scores, counts, clusters if options else None)
    actual = compute_sandwich(expected.normalized_cov_params, variance.matrix)
    np.testing.assert_allclose(actual, expected.cov_params(), rtol=1e-8)
    assert not variance.has_few_clusters


def test_each_bootstrap_draw_of_a_cluster_counts_as_a_cluster():
    scores, draw_counts = np.random.default_rng(0).normal(size=(3, 6)), [2, 1, 3]
    clusters = np.repeat(np.arange(3), 2)
    multiplicities = np.repeat(draw_counts, 2)
    actual = compute_score_variance(
        scores, multiplicities, clusters, multiplicities=multiplicities
    )
    sums = np.repeat(scores[:, ::2] + scores[:, 1::2], draw_counts, axis=1)
    np.testing.assert_allclose(
        actual.matrix, 6 / 5 * (12 - 1) / (12 - 3) * sums @ sums.T
    )
    assert actual.has_few_clusters


def test_bounded_sandwich_has_no_variance_ratio_below_one():
    rng = np.random.default_rng(0)
    x, scores = rng.normal(size=(4, 9)), 10 * rng.normal(size=(4, 2))
    covariance, variance = np.linalg.inv(x @ x.T), scores @ scores.T
    ratios = eigh(covariance @ variance @ covariance, covariance, eigvals_only=True)
    bounded = compute_sandwich(covariance, variance, is_bounded_below=True)
    actual = eigh(bounded, covariance, eigvals_only=True)
    np.testing.assert_allclose(actual, np.maximum(ratios, 1))


def test_bounded_sandwich_of_a_singular_covariance():
    covariance = np.ones((2, 2))
    for scale, expected in (0.1, 1.0), (3.0, 6.0):
        actual = compute_sandwich(covariance, scale * np.eye(2), is_bounded_below=True)
        np.testing.assert_allclose(actual, expected * covariance)
