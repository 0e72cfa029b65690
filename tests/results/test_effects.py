"""Standardised and marginal effects equal direct calculations with statsmodels."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.stats import norm
from statsmodels.genmod.generalized_linear_model import GLMResults
from statsmodels.tools.numdiff import approx_fprime

from lotustree import LotusError, LotusWarning, cart_logit, lotus

SPLIT = {"fixed_splits": {1: ("z", 0)}, "max_depth": 1, "selection": "ignore"}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(900, 3)), columns=["x", "z", "w"])
    frame["trt"] = 1 * (rng.logistic(size=900) < frame.x)
    frame["arm"] = rng.choice([*"abc"], 900)
    frame["dose"] = rng.uniform(1, 5, 900)
    frame["side"] = 1 * (frame.z > 0)
    log_odds = frame.x + frame.trt * frame.side + 2 * frame.side - 1
    return frame.assign(y=1 * (rng.logistic(size=900) < log_odds))


def compute_delta_interval(function, glm):
    gradient = approx_fprime(glm.params.to_numpy(), function, centered=True).ravel()
    margin = norm.ppf(0.975) * np.sqrt(gradient @ glm.cov_params() @ gradient)
    return function(glm.params.to_numpy()) + np.array([0, -margin, margin])


def standardize(glm, treated, reference, scale="difference"):
    def compute_contrast(params):
        fit = GLMResults(glm.model, params, None, 1)
        means = [fit.predict(rows).mean() for rows in (treated, reference)]
        return np.subtract(*(np.log(means) if scale == "ratio" else means))

    interval = compute_delta_interval(compute_contrast, glm)
    return np.exp(interval) if scale == "ratio" else interval


@pytest.mark.parametrize("scale", ["difference", "ratio"])
@pytest.mark.parametrize(
    ("regressors", "term", "name", "treated", "reference"),
    [
        ("trt * x + I(trt * w)", "trt", "trt", 1, 0),
        ("C(trt) * x", "trt", "trt", 1, 0),
        ("arm * x", "arm[T.c]", "arm", "c", "a"),
        ("C(arm, Treatment('b'))", "C(arm, Treatment('b'))[T.a]", "arm", "a", "b"),
        ("np.log(dose) + dose:x", "np.log(dose)", "dose", lambda d: d.dose + 1, None),
    ],
)
def test_effects_equal_standardization(
    data, scale, regressors, term, name, treated, reference
):
    results = lotus(f"y ~ {regressors} | z", data).fit(**SPLIT)
    glm = smf.glm(f"y ~ side * ({regressors})", data, family=sm.families.Binomial())
    effects, glm = results.get_effects(term, scale), glm.fit()
    for node, rows in (2, data[data.z <= 0]), (3, data[data.z > 0]), ("overall", data):
        baseline = rows if reference is None else rows.assign(**{name: reference})
        expected = standardize(glm, rows.assign(**{name: treated}), baseline, scale)
        (actual,) = effects.loc[node].itertuples()
        assert_allclose([actual.estimate, actual.lower, actual.upper], expected, 1e-4)
        if reference is not None:
            arm = rows[rows[name] == treated]
            assert (actual.nobs, actual.events) == (len(arm), arm.y.sum())


def test_hybrid_effects_equal_those_of_its_glm(data):
    results = cart_logit("y ~ f(trt) + f(x) + s(z)", data).fit(selection="ignore")
    rows = data.assign(node=results.predict(which="node"))
    assert results.n_leaves > 1
    glm = smf.glm("y ~ C(node) + trt + x", rows, family=sm.families.Binomial()).fit()
    expected = standardize(glm, rows.assign(trt=1), rows.assign(trt=0))
    actual = results.get_effects("trt").loc["overall"]
    assert_allclose(actual[["estimate", "lower", "upper"]].iloc[0], expected, 1e-4)
    margins, expected = results.get_margeff(), glm.get_margeff()
    assert_allclose(margins.margeff, expected.margeff[-2:], 1e-4)
    assert_allclose(margins.margeff_se, expected.margeff_se[-2:], 1e-4)


def test_count_table_equals_its_expanded_rows(data):
    table = data.groupby(["trt", "arm", "side"]).y.agg(yes="sum", total="size")
    table = table.assign(no=table.total - table.yes).reset_index()
    options = {**SPLIT, "fixed_splits": {1: ("side", 0)}}
    actual = lotus("yes + no ~ trt + arm | side", table).fit(**options)
    expected = lotus("y ~ trt + arm | side", data).fit(**options)
    terms = ["arm", "trt"]
    pd.testing.assert_frame_equal(
        actual.get_effects(terms), expected.get_effects(terms)
    )
    assert len(actual.get_effects(terms)) == 9


def test_rates_are_per_unit_of_exposure(data):
    rows = data.assign(y=np.random.default_rng(1).poisson(data.dose * (1 + data.trt)))
    model = lotus(
        "y ~ trt + x | z", rows, family=sm.families.Poisson(), exposure="dose"
    )
    results = model.fit(**SPLIT)
    expected = results.predict(rows.assign(trt=1)).sum() / rows.dose.sum()
    assert_allclose(results.get_effects("trt").loc["overall"]["mean"], expected)
    terms = results.predict(which="terms")
    assert_allclose(terms["(offset)"], np.log(rows.dose))
    assert_allclose(terms.sum(axis=1), results.predict(which="linear"))


def test_leaf_without_an_arm_has_no_estimate(data):
    rows = data[(data.arm != "c") | (data.z > 0)]
    with warnings.catch_warnings(action="ignore", category=LotusWarning):
        results = lotus("y ~ arm + x | z", rows).fit(**SPLIT)
    estimates = results.get_effects("arm", values=["a", "c"]).estimate.tolist()
    assert np.isnan(estimates[0])
    assert estimates[1] == estimates[2]


@pytest.mark.parametrize("method", [lotus, cart_logit])
@pytest.mark.parametrize("missing", ["regression", "drop"])
def test_incomplete_and_clustered_rows_give_similar_intervals(data, method, missing):
    rows = data.assign(x=data.x.mask(data.w > 1), site=np.arange(900) % 60)
    formula = "y ~ f(trt) + f(x) + s(z)"
    complete = method(formula, data).fit().get_effects("trt").iloc[-1]
    with warnings.catch_warnings(action="ignore", category=LotusWarning):
        results = method(formula, rows).fit(missing=missing, groups="site")
    actual = results.get_effects("trt").iloc[-1]
    assert complete.lower < actual.estimate < complete.upper
    assert 0.7 < (actual.upper - actual.lower) / (complete.upper - complete.lower) < 1.5
    assert np.isfinite(results.get_margeff().margeff_se).all()
    terms = results.predict(rows, which="terms")
    assert_allclose(terms.sum(axis=1), results.predict(rows, which="linear"))


def test_marginal_effects_of_one_leaf_equal_statsmodels(data):
    formula = "y ~ arm + trt + x"
    actual = lotus(formula, data).fit(max_depth=0).get_margeff().summary_frame()
    expected = smf.logit(formula, data).fit(disp=0).get_margeff().summary_frame()
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-3, atol=1e-8)


def test_marginal_effect_of_a_tree_equals_that_of_an_interaction_model(data):
    actual = lotus("y ~ x + trt | z", data).fit(**SPLIT).get_margeff().summary_frame()
    glm = smf.glm("y ~ side * (x + trt)", data, family=sm.families.Binomial()).fit()
    shifted = data.assign(x=data.x + 5e-4), data.assign(x=data.x - 5e-4)
    assert_allclose(
        actual.loc["x"].iloc[[0, 4, 5]], standardize(glm, *shifted) * 1e3, 1e-3
    )


def test_terms_are_coefficients_times_values(data):
    results = lotus("y ~ x + arm | z", data).fit(**SPLIT)
    rows, params = data[data.z > 0], results.params[3]
    terms = results.predict(rows, which="terms")
    assert_allclose(terms["x"], params["x"] * rows.x)
    assert_allclose(terms["Intercept"], params["Intercept"])
    expected = [params.get(f"arm[T.{arm}]", 0) for arm in rows.arm]
    assert_allclose(terms["arm"], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"term": "z"}, "term must be one of"),
        ({"term": "arm:x"}, "is an interaction"),
        ({"term": "arm", "scale": "odds"}, "scale must be"),
        ({"term": "arm", "values": ["a", "d"]}, "values has 'd'"),
        ({"term": "x", "values": [1]}, "two or more"),
    ],
)
def test_invalid_arguments_are_named(data, arguments, message):
    results = lotus("y ~ arm * x | z", data).fit(max_depth=0)
    with pytest.raises(LotusError, match=message):
        results.get_effects(**arguments)


@pytest.mark.parametrize("exponentiate", [None, False])
def test_coefficient_table_has_each_leaf_under_its_rule(data, exponentiate):
    table = lotus("y ~ x + trt | z", data).fit(**SPLIT).get_coef_table(exponentiate)
    assert table.columns.tolist() == ["z <= 0", "z > 0"]
    assert table.index.tolist() == ["Intercept", "x", "trt"]
    glm = smf.logit("y ~ x + trt", data[data.z > 0]).fit(disp=0)
    values = np.array([glm.params["trt"], *glm.conf_int().loc["trt"]])
    values = np.exp(values) if exponentiate is None else values
    assert table.loc["trt", "z > 0"] == "{:.2f} ({:.2f}, {:.2f})".format(*values)


def test_coefficient_table_of_a_hybrid_has_one_column(data):
    results = cart_logit("y ~ f(x) + s(z)", data).fit()
    assert results.get_coef_table().shape == (len(results.params), 1)
