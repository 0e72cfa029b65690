"""The distance model, against its formula, statsmodels and simulated truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.spatial.distance import pdist

from lotustree import datasets, mlrp
from tests.methods.mlrp.samples import (
    LINE,
    MODEL_CASES,
    PLANE,
    compute_distance_probabilities,
    draw_classes,
    fit_case,
    fit_iris,
    simulate_grid_data,
    simulate_mixed_data,
)


@pytest.mark.parametrize("kind", MODEL_CASES)
def test_predictions_follow_the_distance_formula(kind):
    results, data = fit_case(kind), simulate_mixed_data(1)
    points = results.node_points.loc[results.predict(data, "node")].to_numpy()
    x = data[results.slopes.index] - results.covariate_means
    points = points + x.to_numpy(float) @ results.slopes.to_numpy()
    is_complete = x.notna().all(axis=1).to_numpy()
    data, points = data[is_complete], points[is_complete]
    assert_allclose(results.predict(data, "point"), points)
    assert_allclose(
        results.predict(data),
        compute_distance_probabilities(points, results.class_points),
    )


@pytest.mark.parametrize("kind", MODEL_CASES)
def test_params_give_the_log_odds(kind):
    results, data = (
        fit_case(kind),
        simulate_mixed_data(1).dropna().assign(Intercept=1.0),
    )
    probabilities = results.predict(data)
    log_odds = np.log(probabilities.div(probabilities["a"], axis=0))
    assert_allclose(results.predict(data, "linear"), log_odds, atol=1e-9)
    for node, rows in data.groupby(results.predict(data, "node")):
        params = results.params[node].unstack("class")
        expected = log_odds.loc[rows.index, params.columns]
        assert_allclose(rows[params.index] @ params, expected, atol=1e-9)


@pytest.mark.parametrize("kind", MODEL_CASES)
def test_deviance_and_class_probabilities_match_predictions(kind):
    results, y = fit_case(kind), simulate_mixed_data(0)["y"]
    probabilities = results.fittedvalues
    observed_probabilities = probabilities.to_numpy()[pd.get_dummies(y)]
    assert results.deviance == pytest.approx(-2 * np.log(observed_probabilities).sum())
    means = probabilities.groupby(results.predict(which="node")).mean()
    assert_allclose(results.class_probabilities.loc[results.leaves], means)


def test_full_dimension_has_fixed_class_points_and_leaf_proportions():
    results = fit_iris(smoothing=0)
    assert results.class_points.to_numpy().tolist() == [[0, 0], [1, 0], [0, 1]]
    species = datasets.iris()["species"]
    proportions = pd.crosstab(results.predict(which="node"), species, normalize="index")
    assert_allclose(
        results.class_probabilities.loc[proportions.index], proportions, atol=1e-9
    )
    assert np.isfinite(results.node_points).all(axis=None)


def test_smoothing_adds_pseudo_counts_from_the_parent():
    results = fit_iris(smoothing=3)
    probabilities, counts = results.class_probabilities, results.class_counts
    for node in probabilities.index[1:]:
        smoothed_counts = counts.loc[node] + 3 * probabilities.loc[node // 2]
        assert_allclose(
            probabilities.loc[node], smoothed_counts / smoothed_counts.sum()
        )


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_root_model_matches_mnlogit(classes):
    data = simulate_mixed_data(3, 400, classes).dropna()
    data["z"] = 1000 + 50 * data["z"]
    results = mlrp("y ~ f(x) + f(z) + f(C(g))", data).fit()
    x = pd.get_dummies(data[["g"]], drop_first=True, dtype=float)
    x = sm.add_constant(data[["x", "z"]].join(x))
    reference = sm.MNLogit(data["y"], x).fit(disp=0, tol=1e-12)
    assert_allclose(results.params, reference.params.to_numpy().T.ravel(), rtol=1e-5)
    assert_allclose(results.bse, reference.bse.to_numpy().T.ravel(), rtol=1e-5)
    assert_allclose(results.predict(), reference.predict(), atol=1e-7)
    assert results.aic == pytest.approx(reference.aic)


@pytest.mark.parametrize("covariates", [[], ["x"]])
def test_tree_matches_mnlogit_on_leaf_dummies(covariates):
    data = simulate_mixed_data(1, 800, 3).dropna()
    formula = "y ~ z + g" + " + f(x)" * len(covariates)
    results = mlrp(formula, data).fit(smoothing=0, selection="ignore").prune(3)
    x = pd.get_dummies(results.predict(which="node"), dtype=float)
    reference = sm.MNLogit(data["y"], x.assign(**data[covariates])).fit(disp=0)
    for (node, label, term), value in results.params.items():
        reference_key = node if term == "Intercept" else term, "bc".index(label)
        assert value == pytest.approx(reference.params.loc[reference_key], abs=1e-5)
        assert results.bse[node, label, term] == pytest.approx(
            reference.bse.loc[reference_key], 1e-4
        )


@pytest.mark.parametrize("classes", [LINE, PLANE], ids=["line", "plane"])
def test_reduced_dimension_recovers_true_parameters(classes):
    data, probabilities = simulate_grid_data(classes, 100_000)
    results = mlrp("y ~ .", data).fit(dimensions=classes.shape[1])
    assert np.abs(results.predict() - probabilities).max(axis=None) < 0.02
    assert_allclose(pdist(results.class_points), pdist(classes), atol=0.08)


def test_reduced_dimension_recovers_true_parameters_from_covariates():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 2))
    probabilities = compute_distance_probabilities(
        0.6 + x @ [[0.8, 0.2], [0, 0.7]], PLANE
    )
    data = pd.DataFrame(
        {"u": x[:, 0], "v": x[:, 1], "y": draw_classes(rng, probabilities)}
    )
    results = mlrp("y ~ f(u) + f(v)", data).fit(dimensions=2)
    assert np.abs(results.predict() - probabilities).mean(axis=None) < 0.005
    assert_allclose(pdist(results.class_points), pdist(PLANE), atol=0.15)


def test_reduced_dimension_matches_generic_optimizer():
    data, _ = simulate_grid_data(np.array([[0.0], [0.5], [1.2], [2.0]]), 2000)
    results = mlrp("y ~ .", data).fit(dimensions=1, smoothing=0)
    counts = results.class_counts.loc[results.leaves].to_numpy()

    def compute_deviance(coordinates):
        probabilities = compute_distance_probabilities(
            coordinates[4:, None], coordinates[:4, None]
        )
        return -2 * (counts * np.log(probabilities)).sum()

    start = np.r_[0:2:4j, counts.argmax(axis=1) / 2]
    min_deviance = minimize(compute_deviance, start).fun
    assert results.deviance == pytest.approx(min_deviance, abs=1e-3)
    assert results.pruning_table.query("chosen")["deviance"].item() == pytest.approx(
        min_deviance, abs=1e-2
    )


def test_reduced_dimension_errors_match_sampling_distribution():
    def fit_replicate(seed):
        data, _ = simulate_grid_data(LINE, 2000, seed)
        return mlrp("y ~ f(x0)", data).fit(dimensions=1)

    fits = [fit_replicate(seed) for seed in range(60)]
    standard_deviation = np.std([results.params for results in fits], axis=0, ddof=1)
    assert_allclose(fits[0].bse, standard_deviation, rtol=0.25)


@pytest.mark.parametrize("dimensions", [1, 2])
@pytest.mark.parametrize("smoothing", [0, 1])
def test_estimates_stay_finite_under_separation(dimensions, smoothing):
    data = datasets.iris()
    model = mlrp("species ~ n(pl) + n(pw) + sl", data)
    results = model.fit(dimensions=dimensions, smoothing=smoothing)
    assert "separate" in results.summary().as_text()
    assert results.evaluate().accuracy > 0.95
    assert results.params.abs().max() < 200
    for size in 1, 3:
        assert np.isfinite(results.prune(size).conf_int()).all(axis=None)


@pytest.mark.parametrize("kind", MODEL_CASES)
def test_singleton_class_has_finite_estimates(kind):
    formula, options = MODEL_CASES[kind]
    data = simulate_mixed_data(0)
    data.loc[0, "y"] = "rare"
    results = mlrp(formula, data).fit(**options)
    # At full dimension, the log-odds between two absent classes are unbounded.
    counts = results.class_counts + (kind in ("reduced", "both"))
    is_unbounded = [
        term == "Intercept" and counts.loc[node, [counts.columns[0], label]].sum() == 0
        for node, label, term in results.params.index
    ]
    assert (~np.isfinite(results.conf_int()).all(axis=1)).tolist() == is_unbounded
    assert results.predict()["rare"].sum() == pytest.approx(1, abs=0.5)
    assert "fewer than five rows of rare" in results.summary().as_text()


@pytest.mark.parametrize("kind", MODEL_CASES)
def test_invariant_to_reference_class_and_units(kind):
    formula, options = MODEL_CASES[kind]
    data = simulate_mixed_data(0).assign(
        x=lambda frame: 1e9 + 1e3 * frame["x"], z=lambda frame: 1e-9 * frame["z"]
    )
    results = mlrp(formula, data, reference="c").fit(**options)
    assert results.class_points.index[0] == "c"
    assert not results.class_points.loc["c"].any()
    assert_allclose(
        results.predict()[list("abcd")], fit_case(kind).predict(), atol=1e-4
    )


def test_aliased_covariates_are_dropped_and_reported():
    data = simulate_mixed_data(0).assign(twice=lambda frame: 2 * frame["x"], same=1.0)
    results = mlrp(MODEL_CASES["covariates"][0] + " + f(twice) + f(same)", data).fit()
    assert_allclose(results.params, fit_case("covariates").params)
    assert "aliased: twice and same" in results.summary().as_text()
