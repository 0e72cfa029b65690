"""A dataset with a strong tree structure, and helpers to fit and compare methods."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import lotustree

FORMULA = "y ~ n(x) + s(k) + c(g)"
METHODS = ["lotus", "cart_logit", "mlrp"]
parametrize_methods = pytest.mark.parametrize("method", METHODS)


def simulate_clean_data(row_count=300, seed=0):
    """Return data whose numbers are exact in every float dtype and file format."""
    rng = np.random.default_rng(seed)
    x, k = rng.integers(-40, 40, row_count) / 16, rng.integers(0, 6, row_count)
    g = rng.choice(["east", "north", "west"], row_count).astype(object)
    eta = np.where(g == "north", 1.5 - x, x / 2 - 1.5) + 2.0 * (k > 3)
    return pd.DataFrame(
        {"x": x, "k": k, "g": g, "y": 1 * (rng.random(row_count) < expit(eta))}
    )


def build_model(method, data, formula=FORMULA, **options):
    return getattr(lotustree, method)(formula, data, eval_env=1, **options)


def get_fast_fit_options(method):
    return {
        "lotus": {"cv": 3, "n_jobs": 1, "selection": "ignore"},
        "cart_logit": {"cv": 3, "n_jobs": 1},
        "mlrp": {},
    }[method]


def fit(method, data, formula=FORMULA, **options):
    return build_model(method, data, formula, **options).fit(
        **get_fast_fit_options(method)
    )


def predict_probabilities(results, data=None):
    """Return the probability of the event, or of the last class."""
    mean = results.predict(data)
    return mean if mean.ndim == 1 else mean.iloc[:, -1]


def assert_same_fit(results, expected, data=None, expected_data=None, atol=1e-9):
    """Compare two fits' trees and predictions, by default on their training rows."""
    assert results.leaves == expected.leaves
    assert len(expected.leaves) > 1
    np.testing.assert_array_equal(
        results.predict(data, "node"), expected.predict(expected_data, "node")
    )
    np.testing.assert_allclose(
        predict_probabilities(results, data),
        predict_probabilities(expected, expected_data),
        rtol=0,
        atol=atol,
    )


def get_summary_text(results):
    return " ".join(results.summary(detail=True).as_text().split())
