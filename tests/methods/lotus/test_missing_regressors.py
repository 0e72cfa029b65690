"""Regression imputation in LOTUS, against statsmodels and known processes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

from lotustree import LotusError, load, lotus
from tests.simulations.missing_regressors import (
    MECHANISMS,
    METHODS,
    compute_deviance_ratio,
    measure_confounded_sample,
    simulate_confounded_data,
    simulate_sparse_data,
)

FORMULA, DATA = simulate_confounded_data(3000, "on the exposure", True, seed=0)
LOGIT = smf.logit("y ~ exposure + x + I(x**2)", DATA).fit(disp=0)


def simulate_opposite_slopes(row_count=3000, seed=0):
    """Return data whose slope of `w` changes sign with `g`, with `x` partly missing."""
    rng = np.random.default_rng(seed)
    x, w, z = rng.normal(size=(3, row_count))
    g = rng.choice(["a", "b"], row_count, p=[0.93, 0.07])
    is_missing = rng.random(row_count) < 0.4
    log_odds = x + np.where(g == "a", 1, -2) * w + is_missing
    y = 1 * (rng.random(row_count) < expit(log_odds))
    x = np.where(is_missing, np.nan, x)
    return pd.DataFrame({"y": y, "x": x, "w": w, "z": z, "g": g})


def test_estimates_are_those_of_sufficient_complete_rows():
    results = lotus(FORMULA, DATA).fit(max_depth=0)
    assert_allclose(results.params, LOGIT.params, rtol=1e-6)
    assert_allclose(results.bse, LOGIT.bse, rtol=1e-5)
    assert results.nodes.loc[1, ["nobs", "nobs_fit"]].tolist() == [3000, LOGIT.nobs]
    assert_allclose(results.glm(1).predict(DATA), LOGIT.predict(DATA), atol=1e-7)
    assert "complete cases" in " ".join(results.summary().as_text().split())


def test_estimates_are_from_all_rows_if_few_are_complete():
    data = DATA.assign(x=DATA.x.where(DATA.index < 300))
    results = lotus(FORMULA, data).fit(max_depth=0)
    assert results.nodes.nobs_fit[1] == 3000
    assert "missing(x)" in results.params[1]
    assert_allclose(results.glm(1).predict(data), results.predict(), atol=1e-7)


@pytest.mark.parametrize("complete_rate", [0.04, 0.8])
def test_absent_reference_level_is_aliased_despite_scaled_rows(complete_rate):
    rng = np.random.default_rng(0)
    is_east, x = np.arange(2000) % 2 == 0, rng.normal(size=2000)
    stage = np.where(is_east, rng.choice([*"bc"], 2000), rng.choice([*"abc"], 2000))
    data = pd.DataFrame({"is_east": is_east, "stage": stage})
    data["x"] = np.where(rng.random(2000) < complete_rate, x, np.nan)
    data["y"] = 1 * (rng.random(2000) < expit(0.3 * x + 2 * is_east - 1))
    results = lotus("y ~ f(x) + f(stage) + c(is_east)", data).fit(max_depth=1)
    east_leaf = results.predict(which="node")[0]
    assert results.n_leaves == 2
    assert "stage[T.c]" not in results.params[east_leaf]
    assert results.bse.between(0.01, 2).all()
    # The stage has no effect, so an unseen stage has about the leaf's event rate.
    probabilities = results.predict(data[is_east].assign(stage="a", x=np.nan))
    assert_allclose(probabilities, data.y[is_east].mean(), atol=0.1)


@pytest.mark.parametrize("preset", ["inference", "paper", "accurate"])
def test_drop_leaves_out_incomplete_rows(preset):
    results = lotus(FORMULA, DATA).fit(missing="drop", preset=preset, max_depth=0)
    assert results.nodes.nobs[1] == LOGIT.nobs
    assert_allclose(results.glm(1).params, LOGIT.params, rtol=1e-6)
    assert "response or regressor" in " ".join(results.summary().as_text().split())


def test_invalid_missing_strategies_are_refused():
    with pytest.raises(LotusError, match="missing"):
        lotus(FORMULA, DATA).fit(missing="mean")
    with pytest.raises(LotusError, match='Use missing="regression"'):
        lotus(FORMULA, DATA.assign(x=DATA.x.mask(DATA.y == 1))).fit(missing="drop")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"node_model": "simple"},
        {"node_model": "stepwise"},
        {"selection": "honest"},
        {"focus": "x"},
        {"cov_type": "HC0"},
        {"preset": "accurate"},
        {"preset": "paper", "missing": "regression"},
        {"validation": simulate_opposite_slopes(seed=1)},
    ],
    ids=lambda options: "-".join(options),
)
def test_reports_agree_with_predictions(options, tmp_path):
    data = simulate_opposite_slopes()
    results = lotus("y ~ x + w + s(z) + c(g)", data).fit(n_boot=3, n_jobs=1, **options)
    results.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert_allclose(loaded.predict(data), results.predict(), atol=1e-12)
    assert loaded.summary().as_text() == results.summary().as_text()
    assert abs((results.predict() - data.y)[data.x.isna()].mean()) < 0.04
    for fitted in results, results.refit(data):
        likelihoods = np.where(data.y, fitted.predict(data), 1 - fitted.predict(data))
        assert_allclose(fitted.deviance, -2 * np.log(likelihoods).sum(), rtol=1e-6)
    if options.get("preset") != "accurate":
        for node in results.params.index.unique("node"):
            assert_allclose(results.glm(node).params, results.params[node], atol=1e-6)
            assert results.glm(node).nobs == results.nodes.nobs_fit[node]
    pvalue = results.test_homogeneity(n_boot=3).pvalue
    assert np.isnan(pvalue) == (results.n_leaves == 1)
    assert results.plot_leaves().axes


def test_true_split_is_kept_and_each_leaf_chooses_its_rows():
    data = simulate_opposite_slopes(1200)
    results = lotus("y ~ x + w + s(z) + c(g)", data).fit()
    assert results.predict(which="node").groupby(data.g).nunique().tolist() == [1, 1]
    leaves = results.nodes.loc[[2, 3]].sort_values("nobs")
    expected = [(data.g == "b").sum(), data.x[data.g == "a"].count()]
    assert leaves.nobs_fit.tolist() == expected


def test_rows_that_lack_the_focus_do_not_inform_its_test():
    data = simulate_opposite_slopes()
    flipped = data.assign(y=data.y.where(data.x.notna() | (data.z > 0), 1 - data.y))
    first, second = (
        lotus("y ~ x + w | z", rows).fit(focus="x", max_depth=0).split_tests.statistic
        for rows in (data, flipped)
    )
    assert_allclose(first, second, rtol=1e-5)


def test_regressor_constant_in_a_leaf_is_not_estimated_from_scaling():
    data = simulate_opposite_slopes(1200)
    data = data.assign(b=1 * (data.g == "b"), z=data.z.mask(data.index % 3 == 0))
    results = lotus("y ~ x + w + z + b", data).fit()
    assert results.n_leaves == 2
    assert "b" not in results.params.index.unique("term")


def test_squared_confounder_is_covered_without_false_splits():
    measures = [
        measure_confounded_sample(METHODS["lotus"], 5000, mechanism, True, seed)
        for mechanism in MECHANISMS
        for seed in range(10)
    ]
    coverage, split_rate, bias = np.mean(measures, axis=0)
    assert coverage >= 0.85
    assert split_rate <= 0.15
    assert abs(bias) < 0.02


def test_half_empty_columns_predict_as_well_as_a_logit_with_indicators():
    data = simulate_sparse_data(4000, 0.5, seed=0)
    assert compute_deviance_ratio(METHODS["lotus"], data[:2000], data[2000:]) < 1.02
