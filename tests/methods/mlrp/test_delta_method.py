"""MLRP's intervals, marginal effects and importance equal those of `MNLogit`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import softmax
from statsmodels.tools.numdiff import approx_fprime

from lotustree import load, mlrp


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(800, 4)), columns=["x", "w", "z", "noise"])
    scores = np.column_stack([0 * frame.x, frame.x + 2 * (frame.z > 0), frame.w])
    return frame.assign(y=(scores + rng.gumbel(size=(800, 3))).argmax(axis=1))


@pytest.fixture(scope="module")
def fits(data):
    results = mlrp("y ~ x + w | z + noise", data).fit(selection="ignore", smoothing=0)
    assert results.n_leaves > 1
    rows = data.assign(node=results.predict(which="node"))
    return results, smf.mnlogit("y ~ C(node) + x + w", rows).fit(disp=0)


def test_prediction_errors_equal_the_numerical_delta_method(data, fits, tmp_path):
    results, reference = fits
    results.save(tmp_path / "model.json")
    actual = load(tmp_path / "model.json").get_prediction(data[:9]).summary_frame()

    def predict(params):
        log_odds = reference.model.exog[:9] @ params.reshape(2, -1).T
        return softmax(np.insert(log_odds, 0, 0, axis=1), axis=1).ravel()

    params = reference.params.to_numpy().T.ravel()
    jacobian = approx_fprime(params, predict, centered=True)
    variances = np.diag(jacobian @ reference.cov_params().to_numpy() @ jacobian.T)
    assert_allclose(actual["mean"].to_numpy().ravel(), predict(params), 1e-3)
    assert_allclose(actual["mean_se"].to_numpy().ravel(), np.sqrt(variances), 1e-3)
    assert (actual["mean_ci_lower"] < actual["mean"]).all(axis=None)


def test_marginal_effects_and_odds_ratios_equal_statsmodels(fits):
    results, reference = fits
    actual, expected = results.get_margeff(), reference.get_margeff()
    assert_allclose(actual.margeff, expected.margeff[-2:], 1e-3)
    assert_allclose(actual.margeff_se, expected.margeff_se[-2:], 1e-3)
    assert actual.summary_frame().loc[(2, "x"), "dy/dx"] == actual.margeff[0, 2]
    ratios = results.odds_ratios(per={"x": 2}).xs("x", level="term").odds_ratio
    assert_allclose(ratios[:2], np.exp(2 * reference.params.loc["x"]), 1e-3)
    assert results.get_coef_table().shape == (6, results.n_leaves)


def test_importance_is_the_likelihood_ratio_of_the_split(data):
    results = mlrp("y ~ z + noise", data).fit(max_depth=1, smoothing=0)
    rows = data.assign(node=results.predict(which="node"))
    expected = smf.mnlogit("y ~ C(node)", rows).fit(disp=0).llr
    assert results.importance().to_dict() == pytest.approx(
        {"z": expected, "noise": 0}, rel=1e-4
    )
    assert np.isfinite(results.get_prediction().summary_frame()).all(axis=None)


@pytest.mark.parametrize("dimensions", [1, 2])
def test_terms_sum_to_the_log_odds_with_missing_values(data, dimensions):
    rows = data.assign(w=data.w.mask(data.noise > 1.5))
    results = mlrp("y ~ x + w | z", rows).fit(dimensions=dimensions)
    terms, is_complete = results.predict(which="terms")[2], rows.w.notna()
    assert_allclose(terms.sum(axis=1), results.predict(which="linear")[2])
    slope = results.params[results.leaves[0], 2, "x"]
    assert_allclose(terms.x[is_complete], slope * rows.x[is_complete])
    assert np.isfinite(results.get_prediction().summary_frame()).all(axis=None)
