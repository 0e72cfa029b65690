"""Processes with missing regressors, and what is measured on each sample.

To add a method, add an entry to `METHODS`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

from lotustree import cart_logit, lotus, mlrp

EXPOSURE_SLOPE = 0.7
# The log-odds that the confounder is missing. About a third of it is.
MECHANISMS = {
    "completely at random": lambda data: np.full(len(data), -0.7),
    "on the exposure": lambda data: data.exposure - 0.9,
    "on a split variable": lambda data: data.z - 0.85,
    "on the confounder": lambda data: data.x - 0.85,
}


class Method(NamedTuple):
    """How to fit a formula, and read the results that the benchmark needs."""

    fit: Callable
    predict: Callable = lambda results, data: results.predict(data)
    # One row of limits for each estimate of the exposure's slope.
    get_intervals: Callable = lambda results: results.conf_int().loc[["exposure"]]


METHODS = {
    "lotus": Method(
        lambda formula, data: lotus(formula, data).fit(n_jobs=1),
        get_intervals=lambda results: results.conf_int().xs("exposure", level="term"),
    ),
    "cart_logit": Method(lambda formula, data: cart_logit(formula, data).fit(n_jobs=1)),
    "mlrp": Method(
        # Without the bar, `.` gives no covariates.
        lambda formula, data: mlrp(formula.replace(".", ". | ."), data).fit(),
        lambda results, data: results.predict(data)[1],
        lambda results: results.conf_int().xs("exposure", level="term")[:1],
    ),
}


def simulate_confounded_data(row_count, mechanism, is_squared, seed):
    """Return a formula and data from one logistic model, with `x` partly missing.

    The split variable `z` is correlated with `x`, and has no effect of its own.
    """
    rng = np.random.default_rng([row_count, seed])
    z, u, x_noise, exposure_noise = rng.normal(size=(4, row_count))
    x = 0.6 * z + 0.8 * x_noise
    square = is_squared * (x**2 - 1)
    exposure = 0.6 * x + 0.3 * square + 0.8 * exposure_noise
    log_odds = -0.5 + EXPOSURE_SLOPE * exposure + x + 0.5 * square
    y = 1 * (rng.random(row_count) < expit(log_odds))
    data = pd.DataFrame({"y": y, "exposure": exposure, "x": x, "z": z, "u": u})
    is_missing = rng.random(row_count) < expit(MECHANISMS[mechanism](data))
    formula = "y ~ n(exposure) + n(x)" + " + f(I(x**2))" * is_squared + " + s(z) + s(u)"
    return formula, data.assign(x=data.x.mask(is_missing))


def measure_confounded_sample(method, row_count, mechanism, is_squared, seed):
    """Return the coverage, whether the tree splits, and the incomplete rows' bias.

    The bias is the mean prediction less the event rate, in a new sample.
    """
    formula, data = simulate_confounded_data(row_count, mechanism, is_squared, 2 * seed)
    results = method.fit(formula, data)
    low, high = np.asarray(method.get_intervals(results)).T
    test = simulate_confounded_data(2000, mechanism, is_squared, 2 * seed + 1)[1]
    test = test[test.x.isna()]
    return (
        np.mean((low <= EXPOSURE_SLOPE) & (high >= EXPOSURE_SLOPE)),
        results.n_leaves > 1,
        np.mean(method.predict(results, test) - test.y),
    )


def simulate_sparse_data(row_count, correlation, seed, column_count=20):
    """Return rows whose columns are each half empty, and informatively so."""
    rng = np.random.default_rng(seed)
    x = np.sqrt(1 - correlation) * rng.normal(size=(row_count, column_count))
    x += np.sqrt(correlation) * rng.normal(size=(row_count, 1))
    is_missing = rng.random(x.shape) < 0.5
    slopes = np.resize([0.5, -0.3, 0.2, 0], column_count)
    log_odds = x @ slopes + is_missing[:, :4] @ [0.6, -0.6, 0.3, 0] - 0.7
    data = pd.DataFrame(np.where(is_missing, np.nan, x)).add_prefix("x")
    return data.assign(y=1 * (rng.random(row_count) < expit(log_odds)))


def compute_deviance_ratio(method, train, test):
    """Divide the held-out deviance by that of a logit with means and indicators."""
    x = pd.concat([train, test], ignore_index=True).drop(columns="y")
    numeric = x.select_dtypes("number")
    parts = [
        numeric.fillna(numeric[: len(train)].mean()),
        numeric.isna().add_suffix("_missing"),
    ]
    if len(factors := x.columns.difference(numeric.columns)):
        parts.append(pd.get_dummies(x[factors], drop_first=True, dummy_na=True))
    design = sm.add_constant(pd.concat(parts, axis=1).astype(float)).to_numpy()
    # Project out aliased indicators, as of columns that are missing together.
    _, singular_values, basis = np.linalg.svd(design[: len(train)], False)
    design = design @ basis[singular_values > 1e-8 * singular_values[0]].T
    logit = sm.GLM(
        train.y.to_numpy(), design[: len(train)], sm.families.Binomial()
    ).fit()
    deviances = [
        -2 * np.log(np.where(test.y, probabilities, 1 - probabilities)).sum()
        for probabilities in (
            method.predict(method.fit("y ~ .", train), test),
            logit.predict(design[len(train) :]),
        )
    ]
    return deviances[0] / deviances[1]
