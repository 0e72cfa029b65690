import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from statsmodels.stats.proportion import proportion_confint

from lotustree.reporting.measures import (
    Ranking,
    compute_calibration,
    compute_mean_and_se,
)


def simulate_tied_predictions(seed, row_count=60):
    rng = np.random.default_rng(seed)
    probabilities = rng.integers(1, 20, row_count) / 20
    y = np.append([0.0, 1.0], rng.random(row_count - 2) < probabilities[2:])
    return y, probabilities, rng.integers(1, 4, row_count)


@given(st.integers(0, 1000))
def test_auc_matches_sklearn(seed):
    y, probabilities, weights = simulate_tied_predictions(seed)
    assert Ranking.from_predictions(
        y, probabilities, weights
    ).compute_auc() == pytest.approx(
        roc_auc_score(y, probabilities, sample_weight=weights)
    )


def test_gains_interpolate_tied_probabilities():
    y, probabilities = np.array([1, 1, 0, 0, 0]), np.array([0.9, 0.5, 0.5, 0.5, 0.1])
    gains = Ranking.from_predictions(y, probabilities, np.ones(5)).compute_gains(5)
    assert gains["events"].tolist() == pytest.approx([1, 4 / 3, 5 / 3, 2, 2])
    assert gains.loc[0.2, ["rate", "captured", "lift"]].tolist() == [1, 0.5, 2.5]


@given(st.integers(0, 1000))
def test_weights_equal_repeated_rows_in_any_order(seed):
    y, probabilities, weights = simulate_tied_predictions(seed)
    rows = np.random.default_rng(seed).permutation(
        np.repeat(np.arange(len(y)), weights)
    )
    expanded = y[rows], probabilities[rows], np.ones(len(rows))
    pd.testing.assert_frame_equal(
        compute_calibration(y, probabilities, weights), compute_calibration(*expanded)
    )
    pd.testing.assert_frame_equal(
        Ranking.from_predictions(y, probabilities, weights).compute_gains(),
        Ranking.from_predictions(*expanded).compute_gains(),
    )
    expected_se = probabilities[rows].std(ddof=1) / np.sqrt(len(rows))
    assert compute_mean_and_se(probabilities, weights, weights) == pytest.approx(
        (probabilities[rows].mean(), expected_se)
    )


def test_calibration_has_deciles_and_wilson_intervals():
    rng = np.random.default_rng(0)
    probabilities = np.sort(rng.random(200))
    y = (rng.random(200) < probabilities).astype(float)
    calibration, events = (
        compute_calibration(y, probabilities, np.ones(200)),
        y.reshape(10, 20).sum(axis=1),
    )
    np.testing.assert_allclose(
        calibration["predicted"], probabilities.reshape(10, 20).mean(axis=1)
    )
    np.testing.assert_allclose(calibration["observed"], events / 20)
    limits = proportion_confint(events, 20, method="wilson")
    np.testing.assert_allclose(calibration[["lower", "upper"]].T, limits, atol=1e-12)
