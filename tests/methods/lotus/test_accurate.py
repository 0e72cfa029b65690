"""The accurate preset, against penalised fits computed by scipy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import expit

from lotustree import lotus
from tests.methods.lotus.test_reference_grower import FORMULA, simulate_data


def fit_accurate(formula, data, **options):
    return lotus(formula, data).fit(preset="accurate", **options)


def simulate_from_log_odds(linear_predictor, row_count=2000, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=[*"abcd"])
    data["g"] = rng.choice([*"pqrs"], row_count, p=[0.2, 0.4, 0.2, 0.2])
    return data.assign(
        y=(rng.logistic(size=row_count) < linear_predictor(data)).astype(int)
    )


def compute_posterior(x, y, prior_mean, precision):
    """Return the mode, the information there, and minus twice the log evidence."""

    def compute_loss(beta):
        loss = np.logaddexp(0, (1 - 2 * y) * (x @ beta)).sum()
        prior_gradient = precision * (beta - prior_mean)
        return loss + prior_gradient @ (beta - prior_mean) / 2, x.T @ (
            expit(x @ beta) - y
        ) + prior_gradient

    optimum = optimize.minimize(compute_loss, prior_mean, jac=True, tol=1e-12)
    mean = expit(x @ optimum.x)
    information = x.T * mean * (1 - mean) @ x + np.diag(precision)
    log_determinant_ratio = np.linalg.slogdet(information)[1] - np.log(precision).sum()
    return optimum.x, information, 2 * optimum.fun + log_determinant_ratio


def test_estimates_and_errors_match_laplace_posterior():
    data = simulate_from_log_odds(
        lambda frame: frame.a * np.sign(frame.c) + 0.5 * frame.b, 500
    )
    options = {"cv": None, "max_depth": 1, "selection": "ignore"}
    results = fit_accurate("y ~ n(a) + n(b) + s(c)", data, **options)
    means, y = data[["a", "b"]].mean(), data.y.to_numpy()
    x = sm.add_constant((data[["a", "b"]] - means).to_numpy())
    default_precision = 3.5 * x[:, 1:].var(axis=0)
    precision_grid = [np.append(0.01, default_precision * 2.0**k) for k in range(-4, 6)]
    roots = [
        compute_posterior(x, y, np.zeros(3), precision) for precision in precision_grid
    ]
    root, root_information, _ = min(roots, key=lambda item: item[2])
    uncentering = np.eye(3)
    uncentering[0, 1:] = -means
    assert_allclose(results.prune(1).params[1], uncentering @ root, atol=1e-6)
    for leaf in 2, 3:
        rows, prior = (
            (results.predict(which="node") == leaf).to_numpy(),
            np.append(2, default_precision),
        )
        mode, information, _ = compute_posterior(x[rows], y[rows], root, prior)
        leaf_covariance = np.linalg.inv(information)
        inherited = (
            leaf_covariance
            * prior
            @ np.linalg.inv(root_information)
            @ (leaf_covariance * prior).T
        )
        covariance = uncentering @ (leaf_covariance + inherited) @ uncentering.T
        assert_allclose(results.params[leaf], uncentering @ mode, atol=1e-6)
        assert_allclose(results.bse[leaf], np.sqrt(covariance.diagonal()), rtol=1e-5)
        unadjusted = sm.Logit(y[rows], sm.add_constant(data[["a", "b"]][rows])).fit(
            disp=0
        )
        assert_allclose(results.glm(leaf).params, unadjusted.params, atol=1e-6)


def test_cut_point_in_the_tail_is_detected():
    results = fit_accurate(
        "y ~ .", simulate_from_log_odds(lambda frame: frame.a - 2 + 6 * (frame.c > 1.8))
    )
    assert results.nodes.split_variable[1] == "c"
    candidates = results.split_candidates(1)
    assert candidates.cut[candidates.chosen].item() == pytest.approx(1.8, abs=0.1)


@pytest.mark.parametrize("name", ["d", "g"])
def test_slope_reversal_is_detected(name):
    is_positive_slope = {
        "d": lambda frame: frame.d > 0,
        "g": lambda frame: frame.g == "q",
    }[name]
    results = fit_accurate(
        "y ~ f(a) + f(b) + s(c) + s(d) + c(g)",
        simulate_from_log_odds(
            lambda frame: frame.a * (2 * is_positive_slope(frame) - 1)
        ),
    )
    assert results.nodes.split_variable[1] == name


def test_factor_coefficients_are_shared_by_leaves():
    results = fit_accurate(
        "y ~ . + c(g)",
        simulate_from_log_odds(
            lambda frame: 2 * frame.a * np.sign(frame.b) + (frame.g == "r"), 6000
        ),
    )
    effects = results.params.unstack().filter(like="g[")
    assert results.n_leaves > 1
    assert list(effects) == ["g[T.p]", "g[T.r]", "g[T.s]"]
    assert (effects.nunique() == 1).all()
    assert effects.iloc[0].idxmax() == "g[T.r]"
    assert "share the terms" in " ".join(results.summary().as_text().split())


def test_skewed_regressor_is_log_transformed_but_split_in_original_units():
    data = simulate_from_log_odds(lambda frame: frame.a + 3 * (frame.a > 1))
    data["a"] = np.exp(2 * data.a)
    results = fit_accurate("y ~ a + b", data, cv=None, max_depth=1)
    assert list(results.params[2].index) == ["Intercept", "np.log(a + 0.1)", "b"]
    assert results.nodes.rule[2].startswith("a <=")
    assert_allclose(results.predict(data), results.predict())
    assert results.predict(data.head(1).assign(a=-5.0)).between(0, 1).all()


@pytest.mark.parametrize("sign", [-1, 1])
def test_missing_values_are_routed_to_the_better_fitting_child(sign):
    data = simulate_from_log_odds(
        lambda frame: np.where(sign * frame.c > 1, 2 * frame.a + 2, -2)
    )
    data["c"] = data.c.mask((sign * data.c > 1) & (data.d > 0))
    results = fit_accurate("y ~ f(a) + s(c)", data, max_depth=1)
    leaf = results.predict(which="node")
    assert set(leaf[data.c.isna()]) == {leaf[(sign * data.c).idxmax()]}


def test_informative_missingness_adds_an_indicator():
    data = simulate_from_log_odds(lambda frame: frame.a + 2 * (frame.d > 1))
    results = fit_accurate(
        "y ~ a + b", data.assign(b=data.b.mask(data.d > 1)), max_depth=0
    )
    assert results.params[1, "missing(b)"] == pytest.approx(2, abs=0.4)
    assert results.nodes.nobs_fit[1] == len(data)


def test_regressors_are_clipped_to_training_range():
    data = simulate_from_log_odds(lambda frame: frame.a)
    new = pd.DataFrame({"a": [data.a.max(), 1e6]})
    frame = fit_accurate("y ~ a", data, max_depth=0).get_prediction(new).summary_frame()
    assert_allclose(frame.iloc[0], frame.iloc[1])


@given(
    seed=st.integers(0, 10**6),
    missing_rate=st.sampled_from([0.1, 0]),
    node_model=st.sampled_from(["multiple", "simple", "stepwise"]),
)
def test_reported_deviance_matches_predictions(seed, missing_rate, node_model):
    data = simulate_data(seed, 400, missing_rate)
    results = fit_accurate(FORMULA, data, node_model=node_model, cv=None)
    linear_predictor = results.predict(data, which="linear")
    deviance = 2 * np.logaddexp(0, (1 - 2 * data.y) * linear_predictor).sum()
    assert results.deviance == pytest.approx(deviance, rel=1e-4)


def test_default_errors_add_squared_shrinkage_bias():
    data = simulate_from_log_odds(lambda frame: 0.3 * frame.a, 120)
    adjusted, unadjusted = (
        fit_accurate("y ~ a + b", data, max_depth=0, selection=selection)
        for selection in ("bootstrap", "ignore")
    )
    model = sm.Logit(data.y, sm.add_constant(data[["a", "b"]]))
    params = unadjusted.params.to_numpy()
    step = np.linalg.solve(model.hessian(params), model.score(params))
    assert_allclose(adjusted.bse**2, unadjusted.bse**2 + step**2, rtol=1e-4)


def test_subtree_must_improve_on_root_by_one_standard_error():
    rejected_count = 0
    for seed in range(25):
        results = fit_accurate(
            "y ~ a + b + c",
            simulate_from_log_odds(lambda frame: frame.a + (frame.b > 0), 200, seed),
        )
        table = results.pruning_table
        optimum = table.loc[table.score.idxmin()]
        is_significant = optimum.vs_root < -optimum.vs_root_se
        assert results.n_leaves == (optimum.n_leaves if is_significant else 1)
        rejected_count += optimum.n_leaves > results.n_leaves
    assert rejected_count


def test_plots_show_only_leaf_specific_slopes():
    data = simulate_from_log_odds(
        lambda frame: 4 * (frame.g == "r") - 1 + np.sign(frame.b) * frame.a, 4000
    )
    results = fit_accurate("y ~ n(a) + s(b) + c(g)", data).prune(2)
    assert results.params[2, "g[T.r]"] > 3
    tree = results.plot_tree(ax=Figure().subplots())
    text = " ".join(item.get_text() for item in tree.findobj(Text))
    assert "a: 0." in text
    assert "a: 2." in text
    assert " vs " not in text
    leaves = results.plot_leaves(fig=Figure())
    assert {ax.get_xlabel() for ax in leaves.axes} == {"a"}
