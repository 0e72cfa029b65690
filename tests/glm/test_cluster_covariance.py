"""The CR2 covariance against dense matrices and closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import eigh

from lotustree.glm import cluster_covariance
from lotustree.glm.cluster_covariance import (
    ClusteredRegression,
    ClusterInfluence,
    factorize_joint_covariance,
)
from tests.inference.cluster_reference import compute_dense_cr2, sum_outer_products


def make_regression(design, weights, y, clusters):
    inverse = np.linalg.inv(design.T * weights @ design)
    residuals = weights * (y - design @ inverse @ design.T @ (weights * y))
    return ClusteredRegression(
        design.__getitem__, weights, residuals, clusters, inverse
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(5, 60), st.sampled_from([8, 2**20]))
def test_estimates_equal_dense_formulas(seed, cluster_count, block_size):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 8, cluster_count)
    clusters = rng.permutation(np.repeat(np.arange(cluster_count), sizes))
    row_count = len(clusters)
    design = np.c_[
        np.ones(row_count),
        rng.normal(size=row_count) * 1e3,
        rng.normal(size=cluster_count)[clusters],
    ]
    weights, y = rng.uniform(0.1, 2, row_count), rng.normal(size=row_count)
    regression = make_regression(design, weights, y, clusters)
    contrasts = np.vstack([np.eye(3), rng.normal(size=3)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster_covariance, "_BLOCK_SIZE", block_size)
        covariance, df = regression.estimate_covariance(contrasts)
        actual_influences = regression.compute_influence().values
    influences, inverse, expected_df = compute_dense_cr2(
        design, weights, regression.residuals, clusters, contrasts
    )
    np.testing.assert_allclose(actual_influences, [*influences.values()], rtol=1e-5)
    np.testing.assert_allclose(df, expected_df, rtol=1e-6)
    ratios = eigh(sum_outer_products(influences), inverse, eigvals_only=True)
    np.testing.assert_allclose(
        eigh(covariance, inverse, eigvals_only=True),
        ratios.clip(1) if cluster_count <= 30 else ratios,
        rtol=1e-6,
    )


def test_mean_of_equal_clusters_has_the_delete_one_cluster_variance():
    rng, clusters = np.random.default_rng(0), np.arange(200) % 40
    y = rng.normal(size=40)[clusters] + rng.normal(size=200)
    regression = make_regression(np.ones((200, 1)), np.ones(200), y, clusters)
    covariance, df = regression.estimate_covariance(np.eye(1))
    deleted_means = [y[clusters != cluster].mean() for cluster in range(40)]
    assert covariance.item() == pytest.approx(39 * np.var(deleted_means))
    assert df.item() == pytest.approx(39)


def test_term_that_one_cluster_informs_has_model_based_variance_and_one_df():
    clusters = np.arange(200) % 40
    design = np.c_[clusters == 0, clusters > 0].astype(float)
    y = np.random.default_rng(0).normal(size=200)
    regression = make_regression(design, np.ones(200), y, clusters)
    covariance, df = regression.estimate_covariance(np.eye(2))
    assert covariance[0, 0] == pytest.approx(1 / 5)
    np.testing.assert_allclose(df, [1, 38])


@pytest.mark.parametrize("cluster_count", [4, 50])
def test_joint_factor_gives_cross_products(cluster_count, monkeypatch):
    monkeypatch.setattr(cluster_covariance, "_BLOCK_SIZE", 8)
    values = np.random.default_rng(0).normal(size=(cluster_count, 5))
    values[::2, :2] = values[:1, 2:] = 0
    codes = 3 * np.arange(cluster_count)
    factor = factorize_joint_covariance(
        [
            ClusterInfluence(codes[1::2], values[1::2, :2]),
            ClusterInfluence(codes[1:], values[1:, 2:]),
        ]
    )
    assert len(factor) <= 5
    np.testing.assert_allclose(factor.T @ factor, values.T @ values, atol=1e-12)
