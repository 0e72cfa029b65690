"""Odds ratios and prediction intervals, against statsmodels on each leaf's rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from lotustree import LotusError, cart_logit, datasets, lotus
from tests.reporting.samples import fit_birth_tree, simulate_slope_reversal

BIRTH_DATA = datasets.birth()
LEAF_DATA = {2: BIRTH_DATA.query("ptl == 0"), 3: BIRTH_DATA.query("ptl > 0")}


@pytest.fixture
def birth():
    return fit_birth_tree()


def fit_reference_glm(formula, data):
    return smf.glm(formula, data, family=sm.families.Binomial()).fit(tol=1e-13)


def assert_predictions_match(results, reference, rows):
    expected = reference.get_prediction(rows).summary_frame(alpha=0.2)
    actual = results.get_prediction(rows).summary_frame(alpha=0.2)
    assert actual.index.equals(rows.index)
    np.testing.assert_allclose(actual[expected.columns], expected, rtol=1e-5)


@pytest.mark.parametrize("leaf", LEAF_DATA)
def test_lotus_leaf_intervals_match_statsmodels(birth, leaf):
    reference = fit_reference_glm("low ~ age + I(lwt / -10)", LEAF_DATA[leaf])
    expected = np.exp(pd.concat([reference.params, reference.conf_int(0.1)], axis=1))[
        1:
    ]
    actual = birth.odds_ratios(per={"lwt": -10}, alpha=0.1).loc[leaf]
    np.testing.assert_allclose(actual.iloc[:, :3], expected, rtol=1e-6)
    np.testing.assert_allclose(actual["pvalue"], reference.pvalues[1:], rtol=1e-5)
    assert_predictions_match(birth, reference, LEAF_DATA[leaf])


def test_hybrid_intervals_match_statsmodels():
    data = simulate_slope_reversal()
    results = (
        cart_logit("y ~ f(x) + f(z) + c(g)", data)
        .fit(selection="ignore")
        .prune(n_leaves=2)
    )
    data["leaf"] = results.predict(which="node")
    reference = fit_reference_glm("y ~ C(leaf) + x + z", data)
    actual = results.odds_ratios().loc[["x", "z"], ["lower", "upper"]]
    np.testing.assert_allclose(actual, np.exp(reference.conf_int()[-2:]), rtol=1e-5)
    assert results.n_leaves == 2
    assert_predictions_match(results, reference, data[::9])


def test_prediction_intervals_are_adjusted_for_model_selection():
    model = lotus("y ~ n(z) + s(x)", simulate_slope_reversal())
    adjusted = model.fit(cv=None, n_boot=20)
    unadjusted = model.fit(cv=None, selection="ignore")
    assert (adjusted.bse > unadjusted.bse).all()
    standard_errors = [
        results.get_prediction().linear_se for results in (adjusted, unadjusted)
    ]
    assert (standard_errors[0] > standard_errors[1]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"per": {"lwtt": 2}}, "lwtt"), ({"per": {"lwt": 0}}, "0"), ({"alpha": 95}, "95")],
)
def test_invalid_arguments_are_named_in_errors(birth, arguments, message):
    with pytest.raises(LotusError, match=message):
        birth.odds_ratios(**arguments)
