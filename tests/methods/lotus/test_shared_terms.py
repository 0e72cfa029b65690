"""``shared()`` against one statsmodels GLM that is built by hand on the same leaves."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import lotustree
from lotustree import LotusError, cart_logit, lotus
from tests.simulations.families import FAMILIES, simulate_two_leaves

FORMULA = "y ~ f(x) + shared(v + g) + s(z) + c(g)"


def assert_equals_joint_glm(results, data, name, **options):
    data = data.assign(leaf=results.predict(data, "node"))
    formula = "y ~ 0 + C(leaf) + C(leaf):x + v + g"
    glm = smf.glm(formula, data, family=FAMILIES[name]).fit(tol=1e-13, **options)
    names = [
        {"Intercept": f"C(leaf)[{leaf}]", "x": f"C(leaf)[{leaf}]:x"}.get(term, term)
        for leaf, term in results.params.index
    ]
    assert_allclose(results.params, glm.params[names], 1e-5)
    assert_allclose(
        results.cov_params(), glm.cov_params().loc[names, names], 1e-4, 1e-10
    )
    assert_allclose(results.shared_params, glm.params[["v", "g[T.b]", "g[T.c]"]], 1e-5)
    assert_allclose(results.predict(data), glm.fittedvalues, 1e-5, 1e-8)
    assert_allclose([results.deviance, results.llf], [glm.deviance, glm.llf])
    for leaf, rows in data.groupby("leaf"):
        assert_allclose(results.glm(leaf).predict(rows), glm.predict(rows), 1e-5, 1e-8)


@pytest.mark.parametrize("name", ["logit", "gaussian", "poisson"])
def test_estimates_equal_the_joint_glm(name):
    data = simulate_two_leaves(name)
    model = lotus(FORMULA, data, family=FAMILIES[name])
    results = model.fit(cov_type="nonrobust", selection="ignore")
    assert results.nodes.split_variable.dropna().tolist() == ["z"]
    assert_equals_joint_glm(results, data, name)
    assert_equals_joint_glm(results.prune(1), data, name)
    other = simulate_two_leaves(name, seed=1)
    assert_equals_joint_glm(results.refit(other), other, name)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preset": "paper"},
        {"groups": "clinic"},
        {"focus": "x"},
        {"node_model": "simple", "n_boot": 4},
        {"selection": "honest"},
        {"validation": simulate_two_leaves("logit", 5)},
        {"fixed_splits": {1: ("z", 0.2)}},
    ],
    ids=lambda options: next(iter(options), "default"),
)
def test_shared_terms_work_with_missing_values_and_any_option(options, tmp_path):
    data = simulate_two_leaves("logit", row_count=2500)
    data["v"] = data["v"].mask(data["clinic"] < 8)
    results = lotus(FORMULA, data).fit(**options)
    assert results.nodes.split_variable[1] == "z"
    assert results.params.xs("v", level="term").nunique() == 1
    assert_allclose(results.bse.xs("v", level="term"), results.bse.iloc[-3])
    assert abs(results.shared_params["v"] - 0.3) < 3 * results.bse.iloc[-3]
    assert results.test_homogeneity(n_boot=2).pvalue_naive < 1e-4
    assert results.stability(2).variables.loc["z", "first"] == 1
    assert results.get_prediction(data).summary_frame().notna().all(axis=None)
    assert_allclose(results.evaluate(data).deviance * len(data), results.deviance, 1e-6)
    results.save(tmp_path / "model.json")
    loaded = lotustree.load(tmp_path / "model.json")
    assert (
        loaded.summary(detail=True).as_text() == results.summary(detail=True).as_text()
    )
    assert loaded.shared_params.equals(results.shared_params)
    assert np.array_equal(loaded.predict(data), results.predict(data))


def test_shared_variable_may_split_in_the_bar_form():
    model = lotus("y ~ x + shared(v) | z + v", simulate_two_leaves("logit"))
    results = model.fit()
    assert results.split_tests.loc[1].index.tolist() == ["v", "z"]
    assert results.shared_params.index.tolist() == ["v"]


@pytest.mark.parametrize(
    ("method", "terms", "options", "message"),
    [
        (lotus, "v + shared(v)", {}, "both in shared"),
        (lotus, "n(v) + shared(v)", {}, "both in shared"),
        (lotus, "shared(n(v))", {}, "unmarked"),
        (lotus, "shared(v):x", {}, "whole terms"),
        (lotus, "x | shared(v)", {}, "before the bar"),
        (lotus, "x + shared(v)", {"focus": "v"}, "cannot differ"),
        (lotus, "x + shared(v)", {"preset": "accurate"}, "unshrunk"),
        (cart_logit, "x + shared(v)", {}, r"write f\(v\)"),
    ],
)
def test_invalid_use_names_the_remedy(method, terms, options, message):
    with pytest.raises(LotusError, match=message):
        method(f"y ~ {terms}", simulate_two_leaves("logit")).fit(**options)
