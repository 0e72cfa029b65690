"""The logistic model against statsmodels GLMs on leaf dummies."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from scipy.special import expit, xlogy

from lotustree import LotusError, cart_logit
from lotustree.methods.hybrid import dense
from tests.methods.hybrid.samples import (
    FORMULA,
    assert_same_estimates,
    build_leaf_dummies,
    draw_outcomes,
    fit_reference_glm,
    simulate_steps_and_slopes,
)

SMALL = {"max_depth": 3, "min_leaf": 100, "cv": None, "selection": "ignore"}
DATA, INCOMPLETE_DATA = (
    simulate_steps_and_slopes(),
    simulate_steps_and_slopes(missing_rate=0.15),
)


@pytest.fixture(params=["statsmodels", "blocks"])
def _solver_backend(request, monkeypatch):
    if request.param == "blocks":
        monkeypatch.setattr(dense, "MAX_REFIT_DESIGN_SIZE", 0)


parametrize_solver = pytest.mark.usefixtures("_solver_backend")


@parametrize_solver
def test_leaf_dummies_alone_reproduce_the_event_rates():
    results = cart_logit(FORMULA, INCOMPLETE_DATA).fit(covariates=None, **SMALL)
    rates = INCOMPLETE_DATA.y.groupby(results.predict(which="node")).transform("mean")
    for predictions in (
        results.predict(),
        results.predict(which="tree"),
        results.glm().fittedvalues,
    ):
        np.testing.assert_allclose(predictions, rates, rtol=1e-9)
    assert_same_estimates(results, fit_reference_glm(results, INCOMPLETE_DATA, []))
    assert results.lr_test() == (0, 0, 1)


@parametrize_solver
@pytest.mark.parametrize(
    ("model_options", "glm_options"),
    [
        ({}, {}),
        ({"freq_weights": "k"}, {"freq_weights": DATA.k}),
        ({"offset": "t"}, {"offset": DATA.t}),
    ],
)
def test_estimates_and_lr_test_match_glm(model_options, glm_options):
    results = cart_logit(FORMULA, DATA, **model_options).fit(
        selection="ignore", max_depth=3, min_leaf=100
    )
    full = fit_reference_glm(results, DATA, ["x", "z"], **glm_options)
    null = fit_reference_glm(results, DATA, [], **glm_options)
    assert results.n_leaves > 2
    assert_same_estimates(results, full)
    assert_same_estimates(results.glm(), full)
    assert results.llf == pytest.approx(full.llf)
    np.testing.assert_allclose(results.predict(), full.fittedvalues)
    np.testing.assert_allclose(results.predict(which="tree"), null.fittedvalues)
    statistic = null.deviance - full.deviance
    assert results.lr_test() == pytest.approx(
        (statistic, 2, stats.chi2.sf(statistic, 2))
    )
    table = results.pruning_table
    assert table.deviance[table.chosen].item() == pytest.approx(full.deviance)


@parametrize_solver
def test_sampling_weights_give_a_sandwich_and_a_wald_test():
    results = cart_logit(FORMULA, DATA, sampling_weights="w").fit(**SMALL)
    full = fit_reference_glm(results, DATA, ["x", "z"], "HC0", var_weights=DATA.w)
    assert_same_estimates(results, full)
    assert_same_estimates(results.glm(), full)
    assert results.deviance == pytest.approx(full.deviance)
    wald = full.wald_test("x = 0, z = 0", scalar=True)
    assert results.lr_test() == pytest.approx((wald.statistic, 2, wald.pvalue))


@pytest.mark.parametrize("weights", [None, "w"])
def test_prediction_intervals_match_glm(weights):
    results = cart_logit(FORMULA, DATA, sampling_weights=weights).fit(**SMALL)
    glm_options = {"cov_type": "HC0", "var_weights": DATA.w} if weights else {}
    expected = (
        fit_reference_glm(results, DATA, ["x", "z"], **glm_options)
        .get_prediction()
        .summary_frame()
    )
    actual = results.get_prediction().summary_frame()
    np.testing.assert_allclose(actual[expected.columns], expected, rtol=1e-6)


@parametrize_solver
@pytest.mark.parametrize("missing", ["indicator", "impute"])
def test_missing_covariates_are_mean_imputed(missing):
    results = cart_logit(FORMULA, INCOMPLETE_DATA).fit(missing=missing, **SMALL)
    imputed = INCOMPLETE_DATA.fillna({"x": INCOMPLETE_DATA.x.mean()})
    imputed["x[missing]"] = 1.0 * INCOMPLETE_DATA.x.isna()
    names = ["x", "x[missing]", "z"] if missing == "indicator" else ["x", "z"]
    design = build_leaf_dummies(results, INCOMPLETE_DATA).join(imputed[names])
    full = sm.GLM(INCOMPLETE_DATA.y, design, sm.families.Binomial()).fit(tol=1e-12)
    assert_same_estimates(results, full)
    np.testing.assert_allclose(results.predict(), full.fittedvalues)


@parametrize_solver
def test_missing_tree_predicts_leaf_rate_for_incomplete_rows():
    results = cart_logit(FORMULA, INCOMPLETE_DATA).fit(missing="tree", **SMALL)
    is_complete, leaf = INCOMPLETE_DATA.x.notna(), results.predict(which="node")
    full = fit_reference_glm(results, INCOMPLETE_DATA[is_complete], ["x", "z"])
    null = fit_reference_glm(results, INCOMPLETE_DATA[is_complete], [])
    assert_same_estimates(results, full)
    assert_same_estimates(results.glm(), full)
    assert results.lr_test().statistic == pytest.approx(null.deviance - full.deviance)
    rates = INCOMPLETE_DATA.y.groupby(leaf).transform("mean")
    expected = full.fittedvalues.reindex(INCOMPLETE_DATA.index).fillna(rates)
    np.testing.assert_allclose(results.predict(), expected)
    leaf_sizes = leaf.map(leaf.value_counts())
    errors = results.get_prediction().summary_frame().mean_se
    np.testing.assert_allclose(
        errors[~is_complete], np.sqrt(rates * (1 - rates) / leaf_sizes)[~is_complete]
    )


def test_missing_split_aliases_the_missing_indicator():
    data = DATA.assign(x=DATA.x.mask(DATA.y + DATA.t > 1))
    model = cart_logit("y ~ x + f(z)", data)
    results = model.fit(missing="indicator", max_depth=1, cv=None)
    assert results.nodes.rule[2] == "x is missing"
    assert list(results.params.index) == ["Intercept", "node[T.3]", "x", "z"]
    assert "x[missing]" in results.summary().as_text()
    results = model.fit(selection="ignore", max_depth=1, cv=None, missing="tree")
    assert_same_estimates(
        results, fit_reference_glm(results, data.dropna(), ["x", "z"])
    )
    assert (
        model.fit(missing="indicator", cv=None, missing_splits=False).nodes.rule[2]
        != "x is missing"
    )


def test_final_fit_includes_validation_rows():
    results = cart_logit(FORMULA, DATA[:900]).fit(
        selection="ignore", validation=DATA[900:]
    )
    full = fit_reference_glm(results, DATA, ["x", "z"])
    assert_same_estimates(results, full)
    assert results.nobs == results.glm().nobs == len(DATA)
    assert results.deviance == pytest.approx(full.deviance)
    grown = cart_logit(FORMULA, DATA[:900]).fit(cv=None).nodes
    assert results.nodes.rule.equals(grown.rule[results.nodes.index])


@parametrize_solver
@pytest.mark.parametrize("weights", [None, "w"])
def test_pure_leaf_is_finite_and_does_not_affect_other_leaves(weights):
    data = DATA.assign(y=DATA.y * (DATA.u > -1))
    model = cart_logit("y ~ f(x) + f(z) + s(u)", data, sampling_weights=weights)
    results = model.fit(selection="ignore", max_depth=2, min_leaf=100, cv=None)
    pure_leaf, *_ = results.nodes.query("is_leaf and events == 0").index
    in_pure_leaf = results.predict(which="node") == pure_leaf
    glm_options = {"var_weights": data.w[~in_pure_leaf]} if weights else {}
    mixed_leaves_glm = fit_reference_glm(
        results, data[~in_pure_leaf], ["x", "z"], **glm_options
    )
    np.testing.assert_allclose(
        results.predict()[~in_pure_leaf], mixed_leaves_glm.fittedvalues
    )
    assert 0.2 < results.predict()[in_pure_leaf].sum() < 0.5
    assert results.get_prediction().linear_se[in_pure_leaf].min() > 1.4
    assert_same_estimates(results, results.glm())
    assert results.glm().deviance == pytest.approx(results.deviance)
    if weights is None:
        statistic = (
            fit_reference_glm(results, data[~in_pure_leaf], []).deviance
            - mixed_leaves_glm.deviance
        )
        assert results.lr_test().statistic == pytest.approx(statistic)


def test_leaf_without_events_predicts_below_parent_rate():
    data = pd.DataFrame({"x": np.arange(3000), "y": 0})
    data.loc[[40, 500, 1000, 2000, 2990], "y"] = 1
    results = cart_logit("y ~ s(x)", data).fit(cv=None)
    nodes, leaf = results.nodes, results.predict(which="node")
    has_no_events = leaf.map(nodes.events) == 0
    parent_rates = (leaf // 2).map(nodes.events / nodes.nobs)
    assert has_no_events.any()
    assert (results.predict() < parent_rates)[has_no_events].all()
    assert (results.predict() > 0).all()


@parametrize_solver
def test_separated_covariates_get_firths_estimates():
    data = DATA.assign(rare=1.0 * ((DATA.y == 1) & (DATA.index < 30)))
    results = cart_logit("y ~ f(x) + f(rare) + s(u)", data).fit(
        selection="ignore", max_depth=1, cv=None
    )
    x, y = (
        build_leaf_dummies(results, data).join(data[["x", "rare"]]).to_numpy(),
        data.y.to_numpy(),
    )

    def compute_information(beta):
        return x.T * (expit(x @ beta) * expit(-x @ beta)) @ x

    def compute_firth_loss(beta):
        loss = np.logaddexp(0, (1 - 2 * y) * (x @ beta)).sum()
        return loss - np.linalg.slogdet(compute_information(beta))[1] / 2

    firth_params = optimize.minimize(
        compute_firth_loss, np.zeros(4), jac="3-point", tol=1e-9
    ).x
    np.testing.assert_allclose(results.params, firth_params, atol=1e-4)
    errors = np.sqrt(np.linalg.inv(compute_information(firth_params)).diagonal())
    np.testing.assert_allclose(results.bse, errors, rtol=1e-3)
    limiting_deviance = fit_reference_glm(results, data[data.rare == 0], ["x"]).deviance
    assert results.lr_test().statistic == pytest.approx(
        fit_reference_glm(results, data, []).deviance - limiting_deviance
    )
    assert "Firth" in results.summary().as_text()


def test_constant_and_aliased_covariates_are_dropped():
    data = DATA.assign(one=0.1, twice=2 * DATA.x - DATA.z, high=1.0 * (DATA.u > 0))
    formula = "y ~ f(one) + f(x) + f(z) + f(twice) + n(high)"
    results = cart_logit(formula, data).fit(selection="ignore", cv=None)
    assert_same_estimates(results, fit_reference_glm(results, data, ["x", "z"]))


def test_node_fit_matches_direct_calculation():
    results = cart_logit(FORMULA, DATA).fit(**SMALL)
    full, y = fit_reference_glm(results, DATA, ["x", "z"]), DATA.y
    leaf, probability = results.predict(which="node"), full.fittedvalues
    table = results.node_fit

    def compute_leaf_log_likelihoods(y, probability):
        return (
            (xlogy(y, probability) + xlogy(1 - y, 1 - probability)).groupby(leaf).sum()
        )

    assert table.nobs.to_dict() == leaf.value_counts().to_dict()
    rates = y.groupby(leaf).transform("mean")
    np.testing.assert_allclose(table.llf_tree, compute_leaf_log_likelihoods(y, rates))
    np.testing.assert_allclose(
        table.llf_hybrid, compute_leaf_log_likelihoods(y, probability)
    )
    np.testing.assert_allclose(
        table.llf_expected, compute_leaf_log_likelihoods(probability, probability)
    )
    assert table.llf_expected.sum() == pytest.approx(table.llf_hybrid.sum())
    effect = DATA[["x", "z"]] @ full.params[["x", "z"]]
    for node in table.index:
        test = full.score_test(exog_extra=(effect * (leaf == node)).to_numpy()[:, None])
        assert table.pvalue[node] == pytest.approx(np.ravel(test[1])[0], rel=1e-5)


def test_fallback_uses_leaf_rate_where_likelihood_is_higher():
    rng = np.random.default_rng(1)
    is_reversed = DATA.u > 1
    data = DATA.assign(
        y=draw_outcomes(np.where(is_reversed, 2 - DATA.x, DATA.x - 1), rng)
    )
    model = cart_logit("y ~ f(x) + s(u)", data)
    without_fallback, results = (
        model.fit(max_depth=1, cv=None, fallback=f) for f in (False, True)
    )
    table = results.node_fit
    assert table.fallback.tolist() == [False, True]
    assert table.fallback.equals(table.llf_tree > table.llf_hybrid)
    in_fallback_leaf = results.predict(which="node") == 3
    expected = without_fallback.predict().mask(
        in_fallback_leaf, data.y[in_fallback_leaf].mean()
    )
    np.testing.assert_allclose(results.predict(), expected)
    assert results.llf == pytest.approx(
        table[["llf_tree", "llf_hybrid"]].max(axis=1).sum()
    )
    assert "fit poorly" in without_fallback.summary().as_text()


def test_glm_raises_above_design_size_limit(monkeypatch):
    monkeypatch.setattr(dense, "MAX_GLM_DESIGN_SIZE", 1000)
    with pytest.raises(LotusError, match="above the limit"):
        cart_logit(FORMULA, DATA).fit(**SMALL).glm()
