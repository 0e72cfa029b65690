"""The statsmodels names, against statsmodels' own values."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from lotustree import LotusError, LotusWarning, cart_logit, load, lotus, mlrp

SCALARS = ["aic", "bic", "llnull", "df_model", "df_resid", "scale"]
RESIDUALS = ["resid_response", "resid_pearson", "resid_deviance"]
FIXED = {"fixed_splits": {1: ("z", 0)}, "max_depth": 1}


@pytest.fixture(scope="module")
def data():
    rng, size = np.random.default_rng(0), 600
    x, v, z = rng.normal(size=size), rng.normal(size=size), rng.integers(2, size=size)
    linear = 0.5 * x + 0.3 * v + z * (1.5 - x) - 0.7
    columns = {
        "x": x,
        "v": v,
        "z": z,
        "g": rng.choice(list("abc"), size),
        "y": rng.binomial(1, expit(linear)),
        "count": rng.poisson(np.exp(linear)),
        "amount": rng.gamma(3, np.exp(linear)),
        "label": np.digitize(linear + rng.logistic(size=size), [-0.5, 1]),
        "w": rng.integers(1, 4, size),
        "site": rng.integers(15, size=size),
    }
    return pd.DataFrame(columns, rng.permutation(size) + 1000)


@pytest.fixture(scope="module")
def tree(data):
    return lotus("y ~ x + g | z", data).fit(selection="ignore", max_depth=1)


def assert_same_fit(results, expected, names=SCALARS + RESIDUALS):
    for name in names:
        actual = getattr(results, name)
        assert_allclose(actual, getattr(expected, name), 1e-4, 1e-5, err_msg=name)
    assert_allclose(results.prsquared, expected.pseudo_rsquared("mcf"), 1e-4)


def assert_same_test(actual, expected):
    assert_allclose(np.ravel(actual.statistic), np.ravel(expected.statistic), 1e-3)
    assert_allclose(actual.pvalue, expected.pvalue, 1e-2)


@pytest.mark.parametrize(
    ("method", "response", "family", "columns"),
    [
        (lotus, "y", None, {}),
        (lotus, "y", None, {"offset": "v", "freq_weights": "w"}),
        (cart_logit, "y", None, {}),
        (cart_logit, "y", None, {"offset": "v"}),
        (lotus, "count", sm.families.Poisson(), {"exposure": "w"}),
        (lotus, "count", sm.families.NegativeBinomial(alpha=0.5), {}),
        (lotus, "amount", sm.families.Gaussian(), {}),
        (lotus, "amount", sm.families.Gamma(sm.families.links.Log()), {}),
    ],
)
def test_one_leaf_equals_glm(data, method, response, family, columns):
    formula = f"{response} ~ x + g"
    model = method(formula, data, **columns, **({"family": family} if family else {}))
    results = model.fit(max_depth=0, cov_type="nonrobust")
    arrays = {name: data[column] for name, column in columns.items()}
    family = family or sm.families.Binomial()
    expected = smf.glm(formula, data, family=family, **arrays).fit()
    assert results.model is model
    assert results.resid_pearson.index.equals(data.index)
    assert_same_fit(results, expected)
    constraints = "x = 0.1, g[T.b] = 2 * g[T.c]"
    assert_same_test(results.t_test(constraints), expected.t_test(constraints))
    assert_same_test(results.wald_test(constraints), expected.wald_test(constraints))
    table = expected.wald_test_terms().table.astype(float)
    assert_allclose(results.wald_test_terms().table.loc[table.index], table, 1e-2, 1e-9)


@pytest.mark.parametrize("method", [lotus, cart_logit])
def test_sampling_weights_act_as_variance_weights(data, method):
    results = method("y ~ x", data, sampling_weights="w").fit(max_depth=0)
    weights = data.w / data.w.mean() if method is lotus else data.w
    family = sm.families.Binomial()
    expected = smf.glm("y ~ x", data, family=family, var_weights=weights).fit()
    assert_same_fit(results, expected)


def test_residuals_of_count_table_equal_glm(data):
    table = data.assign(no=data.w)[:25]
    results = lotus("count + no ~ x", table).fit(max_depth=0)
    expected = smf.glm("count + no ~ x", table, family=sm.families.Binomial()).fit()
    for name in RESIDUALS:
        assert_allclose(getattr(results, name), getattr(expected, name), atol=1e-5)
    assert_allclose(results.pred_table().sum(axis=1), table[["no", "count"]].sum())


def test_dropped_rows_have_no_residual(data):
    data = data.assign(x=data.x.mask(data.v > 1))
    results = lotus("y ~ x", data).fit(max_depth=0, missing="drop")
    expected = smf.logit("y ~ x", data).fit(disp=0)
    pd.testing.assert_series_equal(results.resid_response, expected.resid_response)
    assert_allclose(results.pred_table(0.4), expected.pred_table(0.4))


def test_one_leaf_equals_mnlogit(data):
    results = mlrp("label ~ f(x) + z", data).fit(max_depth=0, smoothing=0)
    expected = smf.mnlogit("label ~ x", data).fit(disp=0)
    for name in ["bic", "llnull", "prsquared", "df_model", "df_resid"]:
        assert_allclose(getattr(results, name), getattr(expected, name), 1e-5)
    assert results.aic == results.pruning_table["aic"][0]
    assert_allclose(results.pred_table(), expected.pred_table())
    assert_allclose(results.resid_response, expected.resid_response, atol=1e-5)
    assert_allclose(np.sum(results.resid_deviance**2), -2 * expected.llf, 1e-6)
    observed = expected.predict()[np.arange(len(data)), data.label]
    assert_allclose((results.resid_pearson**2).sum(axis=1), 1 / observed - 1, 1e-3)
    assert_same_test(
        results.t_test("class[1]:x = class[2]:x"), expected.t_test([0, 1, 0, -1])
    )


def test_mlrp_counts_shared_slopes_once(data):
    results = mlrp("label ~ f(x) + z", data).fit(smoothing=0, selection="ignore")
    expected = smf.mnlogit("label ~ x + z", data).fit(disp=0)
    assert results.df_model == expected.df_model + 1
    test = results.wald_test_terms().table.loc["x"]
    assert test.df_constraint == 2
    assert_allclose(
        test.statistic, expected.wald_test(np.eye(6)[[1, 4]]).statistic, 1e-3
    )


def test_contrasts_equal_glm_with_interactions(data, tree):
    formula = "y ~ 0 + C(z) + C(z):x + C(z):g"
    expected = smf.glm(formula, data, family=sm.families.Binomial()).fit()
    assert_allclose(tree.aic, expected.aic + 2)
    expected_test = expected.t_test("C(z)[0]:x = C(z)[1]:x")
    labeled = pd.Series({(3, "x"): -1, (2, "x"): 1})
    matrix = labeled.reindex(tree.params.index, fill_value=0).to_numpy()
    for constraint in ["node[2]:x = node[3]:x", labeled, matrix, (labeled, [0])]:
        assert_same_test(tree.t_test(constraint), expected_test)
        assert_allclose(
            tree.t_test(constraint).conf_int(), expected_test.conf_int(), 1e-4
        )
    assert_allclose(
        tree.wald_test_terms().table.loc[["x", "g"]],
        expected.wald_test_terms().table.loc[["C(z):x", "C(z):g"]].astype(float),
        1e-3,
    )


def test_hybrid_tests_leaf_dummies_as_one_term(data):
    results = cart_logit("y ~ f(x) + s(z)", data).fit(selection="ignore")
    expected = smf.logit("y ~ z + x", data).fit(disp=0)
    assert_allclose(results.aic, expected.aic + 2)
    table = results.wald_test_terms().table
    assert list(table.index) == ["Intercept", "node", "x"]
    assert_allclose(table.statistic, expected.tvalues**2, 1e-3)


def test_fixed_splits_and_shared_terms_add_no_parameter(data):
    results = lotus("y ~ x + shared(v) | z", data).fit(**FIXED)
    expected = smf.glm("y ~ z * x + v", data, family=sm.families.Binomial()).fit()
    assert_same_fit(results, expected)
    assert_same_test(results.t_test("v"), expected.t_test("v"))
    assert_same_test(results.wald_test("node[2]:v, node[3]:v"), expected.wald_test("v"))
    with pytest.raises(LotusError, match="share it"):
        results.t_test("node[2]:v = node[3]:v")


def test_clusters_give_t_and_f_references(data):
    results = lotus("y ~ x | z", data).fit(groups="site", **FIXED)
    tests = results.t_test(np.eye(4))
    assert_allclose(tests.pvalue, results.pvalues)
    assert_allclose(tests.conf_int(), results.conf_int())
    assert "P>|t|" in str(tests)
    single = results.t_test("node[2]:x = node[3]:x")
    joint = results.wald_test("node[2]:x = node[3]:x")
    assert 1 < joint.df_denom < 15
    assert_allclose(joint.pvalue, stats.f.sf(single.tvalue**2, 1, joint.df_denom))
    assert "P>F" in str(results.wald_test_terms())


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_wald_test_is_invariant_to_recombined_constraints(tree, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(3, len(tree.params)))
    recombined = rng.normal(size=(5, 3)) @ matrix
    assert_same_test(tree.wald_test(recombined), tree.wald_test(matrix))


def test_loaded_model_has_criteria_and_tests(tree, tmp_path):
    tree.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    for name in SCALARS:
        assert getattr(loaded, name) == pytest.approx(getattr(tree, name))
    assert_same_test(loaded.t_test("node[2]:x"), tree.t_test("node[2]:x"))
    with pytest.raises(LotusError, match="resid_pearson needs the training data"):
        _ = loaded.resid_pearson


@pytest.mark.parametrize("constraint", ["x = 0", [1, 0], pd.Series({(9, "x"): 1})])
def test_invalid_constraint_lists_valid_names(tree, constraint):
    with pytest.raises(LotusError, match=r"node\[3\]:"):
        tree.t_test(constraint)


def test_wald_test_of_separated_coefficient_warns(data):
    results = lotus("y ~ g", data.assign(y=data.y * (data.g != "c"))).fit(max_depth=0)
    with pytest.warns(LotusWarning, match="profile likelihood"):
        results.t_test("g[T.c]")


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (lotus, {}),
        (lotus, {"preset": "accurate"}),
        (lotus, {"selection": "honest"}),
        (cart_logit, {}),
        (mlrp, {"dimensions": 1}),
    ],
)
def test_incomplete_rows_have_residuals_and_tests(data, method, options):
    data = data.assign(x=data.x.mask(data.site == 0))
    response = "label" if method is mlrp else "y"
    results = method(f"{response} ~ f(x) + f(g) + s(z)", data).fit(**options)
    assert_allclose(np.sum(results.resid_deviance**2), results.deviance, 1e-3)
    assert results.pred_table().sum() == len(data)
    assert results.wald_test_terms().table.pvalue.between(0, 1).all()
    assert_allclose(
        results.t_test(np.eye(len(results.params))[1]).sd, results.bse.iloc[1]
    )
