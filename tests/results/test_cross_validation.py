"""`cross_validate` equals a loop of refits."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.metrics import log_loss, mean_poisson_deviance, roc_auc_score
from sklearn.model_selection import KFold, LeaveOneGroupOut

from lotustree import LotusError, LotusWarning, cart_logit, load, lotus, mlrp
from tests.simulations.families import FAMILIES, simulate_two_leaves

DATA = simulate_two_leaves("logit", row_count=400)
SPLITS = list(KFold(3, shuffle=True, random_state=0).split(DATA))
FORMULA = "y ~ n(x) + f(v) + s(z)"
OPTIONS = {
    lotus: {"min_leaf": 40, "alpha": 0.3},
    cart_logit: {"max_depth": 2, "cv": 3, "n_jobs": 1},
    mlrp: {"max_depth": 2},
}
ALL_METHODS = pytest.mark.parametrize("method", OPTIONS)


def fit_method(method, data):
    return method(FORMULA, data).fit(**OPTIONS[method])


@ALL_METHODS
@pytest.mark.parametrize("leaf_limit", [None, 1, 3])
def test_metrics_equal_those_of_a_loop_of_refits(method, leaf_limit):
    data = DATA.assign(v=DATA["v"].mask(DATA.index % 9 == 0))

    def fit_rows(rows):
        results = fit_method(method, rows)
        return results.prune(leaf_limit) if leaf_limit else results

    probabilities, baseline_deviance = np.zeros(len(data)), 0
    for train, test in SPLITS:
        results = fit_rows(data.iloc[train])
        predictions = pd.DataFrame(results.predict(data.iloc[test]))
        probabilities[test] = predictions.iloc[:, -1]
        baseline_deviance += results.evaluate(data.iloc[test]).logit.deviance * len(
            test
        )
    actual = fit_rows(data).cross_validate(SPLITS)
    assert actual.deviance == pytest.approx(2 * log_loss(data["y"], probabilities))
    assert actual.auc == pytest.approx(roc_auc_score(data["y"], probabilities))
    assert actual.logit.deviance == pytest.approx(baseline_deviance / len(data))
    assert "out-of-fold" in str(actual)


@ALL_METHODS
def test_folds_survive_shuffling_and_pickling(method):
    expected = fit_method(method, DATA).cross_validate(3)
    shuffled = DATA.sample(frac=1, random_state=1).assign(
        unread=lambda _: [lambda: 0] * 400
    )
    results = pickle.loads(pickle.dumps(fit_method(method, shuffled)))
    pd.testing.assert_frame_equal(results.cross_validate(3).table, expected.table)
    assert expected.nobs == len(DATA)


def test_array_arguments_and_caller_variables_follow_the_rows():
    data, power = simulate_two_leaves("poisson", row_count=400), 2
    weights, years = data["weight"].to_numpy(copy=True), data["years"].tolist()
    results = lotus(
        "y ~ x + np.power(v, power)",
        data,
        family=FAMILIES["poisson"],
        sampling_weights=weights,
        exposure=years,
    ).fit(max_depth=0)
    means = np.zeros(len(data))
    for train, test in SPLITS:
        rows, held_out = data.iloc[train], data.iloc[test]
        glm = smf.glm(
            f"y ~ x + np.power(v, {power})",
            rows,
            family=FAMILIES["poisson"],
            var_weights=rows["weight"],
            exposure=rows["years"],
        ).fit()
        means[test] = glm.predict(held_out, exposure=held_out["years"])
    expected = mean_poisson_deviance(data["y"], means, sample_weight=weights)
    weights[:200] = 0
    actual = pickle.loads(pickle.dumps(results)).cross_validate(SPLITS)
    assert actual.deviance == pytest.approx(expected)


@pytest.mark.parametrize("method", [lotus, cart_logit])
def test_folds_keep_clusters_whole(method):
    sites = DATA["clinic"].to_numpy() % 5
    results = method(FORMULA, DATA).fit(max_depth=0, groups=sites)
    expected = results.cross_validate(LeaveOneGroupOut().split(DATA, groups=sites))
    pd.testing.assert_frame_equal(
        results.cross_validate().intervals, expected.intervals
    )
    with pytest.warns(LotusWarning, match="one cluster in both"):
        results.cross_validate(SPLITS)


def test_frequency_weights_are_divided_like_repeated_rows():
    data = DATA.assign(count=DATA.index % 4)
    repeated = data.loc[data.index.repeat(data["count"])]
    expected = lotus(FORMULA, repeated).fit().cross_validate(3)
    actual = lotus(FORMULA, data, freq_weights="count").fit().cross_validate(3)
    pd.testing.assert_frame_equal(actual.intervals, expected.intervals)


def test_count_table_equals_its_trials():
    table = DATA.assign(yes=DATA["y"] * 2, no=DATA.index % 2)
    results = lotus("yes + no ~ x", table).fit(max_depth=0, cov_type="nonrobust")
    total = 0
    for train, test in SPLITS:
        glm = smf.glm(
            "yes + no ~ x",
            table.iloc[train].query("yes + no > 0"),
            family=sm.families.Binomial(),
        ).fit()
        rows = table.iloc[test]
        means = glm.predict(rows)
        total -= 2 * (rows["yes"] @ np.log(means) + rows["no"] @ np.log1p(-means))
    actual = results.cross_validate(SPLITS)
    assert actual.deviance * actual.nobs == pytest.approx(total)
    assert results.cross_validate(3).nobs == (table["yes"] + table["no"]).sum()


def test_missing_responses_are_counted_and_fold_warnings_reported():
    data = DATA.assign(y=DATA["y"].mask(DATA.index < 7))
    data.loc[10, "g"] = "rare"
    actual = lotus("y ~ x + c(g)", data).fit(cv=SPLITS, max_depth=1).cross_validate(3)
    assert (actual.nobs, actual.skipped) == (393, 7)
    assert "'rare'" in str(actual)


def test_repeated_folds_do_not_narrow_the_intervals():
    results = fit_method(lotus, DATA)
    once, twice = (results.cross_validate(SPLITS * count) for count in (1, 2))
    pd.testing.assert_frame_equal(once.intervals, twice.intervals)


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (1, "at least 2"),
        ([], "empty"),
        ([([0, 1], [400])], "from 0 to 399"),
        ([([0, 1], [1, 2])], "position 1 in both"),
        ([([0], [1, 2])], "fold 1 of 1"),
    ],
)
def test_invalid_folds_raise(cv, message):
    with pytest.raises(LotusError, match=message):
        fit_method(lotus, DATA).cross_validate(cv)


def test_class_absent_from_a_fold_raises():
    data = DATA.assign(y=DATA["y"].mask(DATA.index == 0, 2))
    with pytest.raises(LotusError, match="no training row has the class 2"):
        fit_method(mlrp, data).cross_validate(3)


def test_loaded_and_refitted_results_raise(tmp_path):
    results = fit_method(lotus, DATA)
    results.save(tmp_path / "model.json")
    with pytest.raises(LotusError, match="training data"):
        load(tmp_path / "model.json").cross_validate()
    with pytest.raises(LotusError, match="results of fit"):
        results.refit(DATA).cross_validate()
