"""Pruning scores, and the predictive accuracy of the selected subtree."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import xlogy

from lotustree import cart_logit
from lotustree.tree.resampling import draw_folds
from tests.methods.hybrid.samples import (
    FORMULA,
    build_leaf_dummies,
    draw_outcomes,
    fit_reference_glm,
    simulate_steps_and_slopes,
)
from tests.simulations.hybrid_monte_carlo import run_replicate
from tests.simulations.hybrid_processes import PROCESSES


def compute_row_deviances(y, probability):
    return -2 * (xlogy(y, probability) + xlogy(1 - y, 1 - probability))


@pytest.mark.parametrize("offset", [None, "t"])
@pytest.mark.parametrize(("prune_on", "slopes"), [("hybrid", ["x", "z"]), ("tree", [])])
def test_scores_equal_held_out_glm_deviance(prune_on, slopes, offset):
    training, test = (
        simulate_steps_and_slopes(2000),
        simulate_steps_and_slopes(1000, seed=1),
    )
    results = cart_logit(FORMULA, training, offset=offset).fit(
        validation=test, prune_on=prune_on, min_leaf=120
    )
    table, observed = results.pruning_table, []
    for n_leaves in table.n_leaves:
        subtree = results.prune(n_leaves)
        glm = fit_reference_glm(subtree, training, slopes, offset=offset and training.t)
        design = build_leaf_dummies(subtree, test).join(test[slopes])
        observed.append(
            compute_row_deviances(test.y, glm.predict(design, offset=offset and test.t))
        )
    observed = pd.concat(observed, axis=1)
    # The search fits with a loose tolerance and a weak prior.
    tolerance = {"rtol": 2e-4 if slopes or offset else 1e-9}
    np.testing.assert_allclose(table.score, observed.mean(), **tolerance)
    np.testing.assert_allclose(table.score_se, observed.sem(), rtol=0.01)
    np.testing.assert_allclose(
        table.vs_root_se, observed.sub(observed[0], axis=0).sem(), 0.02
    )
    assert table.chosen.idxmax() == table.score.idxmin()


def test_cross_validation_score_matches_separate_fits():
    data = simulate_steps_and_slopes(1200, missing_rate=0.2)
    data["z"] += data.t / 1000  # unique rows, so each is in one fold
    data["g"] = data.g.mask(data.index % 40 == 0, data.index.astype(str))
    model = cart_logit(FORMULA, data)
    options = {"covariates": None, "max_depth": 4, "missing_splits": False}
    sample, total = model._aggregate_rows(model._encoded), 0.0
    for test_fold in draw_folds(sample, 4, seed=0):
        is_held_out = data.index.isin(sample.rows[test_fold.row_indices])
        # A level absent from the training folds is routed as a missing value.
        masked = data.assign(g=data.g.where(data.g.isin(data.g[~is_held_out])))
        fold_results = cart_logit(FORMULA, masked[~is_held_out]).fit(
            cv=None, min_leaf=30, **options
        )
        total += compute_row_deviances(
            data.y[is_held_out], fold_results.predict(masked[is_held_out])
        ).sum()
    table = model.fit(cv=4, min_leaf=40, **options).pruning_table
    assert table.score.iloc[-1] == pytest.approx(total / len(data))


def test_subsampled_pruning_path_includes_true_size():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"u": rng.random(20_000) * 13, "x": rng.normal(size=20_000)})
    data["y"] = draw_outcomes(data.u // 1 % 2 * 2 - 1 + 0.5 * data.x, rng)
    results = cart_logit("y ~ s(u) + f(x)", data).fit(cv=3, se_rule=0.5)
    sizes = results.pruning_table.n_leaves
    assert len(sizes) < 30 < 300 < sizes.iloc[-1]
    assert results.n_leaves == 13
    assert results.prune(10**6).n_leaves == sizes.iloc[-1]


def simulate_holdout_metrics(row_count, process_id, replicate_count):
    records = pd.DataFrame(
        [
            r
            for k in range(replicate_count)
            for r in run_replicate(row_count, process_id, k)
        ]
    )
    return records.query("sample == 'holdout' and dummies").groupby("model")


def test_first_experiment_matches_published_means():
    # Published means of 100 replicates of 2,000 rows, pruned on misclassification.
    observed = simulate_holdout_metrics(2000, 1, 12)
    published = {
        "cart_errors": (-1263.49, 0.1857),
        "logit": (-1197.91, 0.2406),
        "slides_errors": (-1214.28, 0.237),
        "truth": (-1196.95, 0.2406),
    }
    for model, expected in published.items():
        actual = observed.get_group(model)[["llf", "gains"]]
        assert (abs(actual.mean() - list(expected)) < 3 * actual.sem()).all(), model


@pytest.mark.parametrize("process_id", list(PROCESSES)[1:])
def test_default_deviance_matches_best_of_cart_and_logistic_model(process_id):
    deviance = -simulate_holdout_metrics(2000, process_id, 3).llf.mean()
    assert deviance["default"] < 1.01 * deviance[["cart", "cart_cv", "logit"]].min()


def test_hybrid_has_lowest_deviance_on_large_sample():
    deviance = -simulate_holdout_metrics(20_000, 5, 1).llf.mean()
    assert deviance[["slides", "default"]].max() < deviance[["cart", "logit"]].min()


def make_district_model(n_levels, effect):
    rng = np.random.default_rng(0)
    data, district = simulate_steps_and_slopes(3000), rng.integers(n_levels, size=3000)
    linear_predictor = 1.5 * (data.u > 0) + effect * rng.normal(size=n_levels)[district]
    data = data.assign(y=draw_outcomes(linear_predictor - 0.7, rng), district=district)
    return cart_logit("y ~ n(x) + s(u) + c(district)", data)


@pytest.mark.parametrize("n_levels", [700, 2000])
def test_high_cardinality_noise_factor_is_not_selected(n_levels):
    model = make_district_model(n_levels, effect=0)
    results = model.fit(cv=3)
    assert results.nodes.split_variable[1] == "u"
    assert results.importance()["district"] == 0
    unpenalized = model.fit(prune_on="tree", cv=None, max_depth=1)
    assert unpenalized.nodes.split_variable[1] == "district"


def test_high_cardinality_predictive_factor_is_selected():
    model, stump = make_district_model(300, effect=2), {"cv": None, "max_depth": 1}
    actual, unpenalized = model.fit(**stump), model.fit(prune_on="tree", **stump)
    assert actual.nodes.split_variable[1] == "district"
    pd.testing.assert_frame_equal(actual.competitors, unpenalized.competitors)


def test_hybrid_has_lowest_deviance_under_informative_missingness():
    deviance = -simulate_holdout_metrics(5000, 7, 1).llf.mean()
    assert (
        deviance[["slides", "default"]].max() < deviance[["cart", "logit_mean"]].min()
    )
