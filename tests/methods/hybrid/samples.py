"""Simulated datasets, and reference GLMs built from a hybrid's leaf numbers."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

FORMULA = "y ~ n(x) + n(z) + s(u) + c(g)"


def simulate_steps_and_slopes(row_count=1500, seed=0, missing_rate=0.0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        rng.normal(size=(row_count, 3)).round(2), columns=["x", "z", "u"]
    )
    data["g"] = rng.choice(list("abcd"), row_count)
    linear_predictor = (
        0.6 * data.x - 0.4 * data.z + 2.0 * ((data.u > 0) & data.g.isin(["a", "c"]))
    )
    data["y"] = (rng.random(row_count) < expit(linear_predictor - 0.7)).astype(int)
    data["z"] += 10
    for name in ("x", "u", "g") if missing_rate else ():
        data[name] = data[name].mask(rng.random(row_count) < missing_rate)
    data["k"] = rng.integers(1, 4, row_count)
    data["w"] = rng.lognormal(size=row_count) * np.where(data.y, 20, 50)
    data["t"] = rng.normal(scale=0.5, size=row_count)
    return data


def draw_outcomes(linear_predictor, rng):
    return (rng.random(len(linear_predictor)) < expit(linear_predictor)).astype(int)


def build_leaf_dummies(results, data):
    """Return a constant, and a dummy for each leaf of these rows but the first."""
    leaf = results.predict(data, which="node")
    columns = {f"node[T.{k}]": 1.0 * (leaf == k) for k in sorted(set(leaf))[1:]}
    return pd.DataFrame({"Intercept": 1.0, **columns}, data.index)


def fit_reference_glm(results, data, covariates, cov_type="nonrobust", **options):
    design = build_leaf_dummies(results, data).join(data[covariates])
    model = sm.GLM(data.y, design, sm.families.Binomial(), **options)
    return model.fit(tol=1e-12, cov_type=cov_type)


def assert_same_estimates(results, glm, rtol=1e-6):
    for name in "params", "bse":
        actual, expected = getattr(results, name), getattr(glm, name)
        assert list(actual.index) == list(expected.index)
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-8)
