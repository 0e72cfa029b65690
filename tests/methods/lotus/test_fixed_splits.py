"""Splits that the user specifies in advance."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import lotustree
from lotustree import LotusError, datasets, lotus
from tests.simulations.families import simulate_two_leaves

BIRTH = "low ~ n(age) + f(lwt) + s(ptl) + c(race)"


def test_fixed_leaves_have_plain_estimates_and_errors():
    birth = datasets.birth()
    results = lotus(BIRTH, birth).fit(fixed_splits={1: ("ptl", 0), 2: ("race", [1, 3])})
    expected_leaves = np.where(birth.ptl > 0, 3, np.where(birth.race == 2, 5, 4))
    assert np.array_equal(results.predict(which="node"), expected_leaves)
    for leaf, rows in birth.groupby(expected_leaves):
        expected = smf.logit("low ~ age + lwt", rows).fit(disp=0)
        assert_allclose(results.params[leaf], expected.params, 1e-6)
        assert_allclose(results.bse[leaf], expected.bse, 1e-6)
    assert results.summary().as_text().count("fixed in advance") == 2
    assert results.get_cut_intervals().empty
    homogeneity = results.test_homogeneity()
    assert homogeneity.pvalue == homogeneity.pvalue_naive
    assert results.pruning_table.n_leaves.min() == 3
    with pytest.raises(LotusError, match="at least 3"):
        results.prune(2)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cv": 3},
        {"se_rule": 1, "groups": "clinic"},
        {"preset": "paper"},
        {"preset": "accurate"},
        {"focus": "x"},
        {"node_model": "stepwise", "n_boot": 3},
        {"node_model": "simple", "selection": "honest"},
    ],
    ids=str,
)
def test_search_continues_below_a_useless_fixed_split(options, tmp_path):
    data = simulate_two_leaves("logit", row_count=5000)
    data["g"] = data["g"].mask(data["clinic"] < 5)
    model = lotus("y ~ x + v | z + g", data)
    results = model.fit(fixed_splits={1: ("g", ["a", "c"])}, **options)
    assert results.nodes.split_variable[[1, 2, 3]].tolist() == ["g", "z", "z"]
    smallest = results.prune(2)
    assert smallest.nodes.nobs[3] == (data.g == "b").sum() or "preset" in options
    assert (smallest.predict(which="node")[data.g == "b"] == 3).all()
    assert results.stability(2).variables.loc["g", "first"] == 1
    results.save(tmp_path / "model.json")
    loaded = lotustree.load(tmp_path / "model.json")
    assert "fixed in advance" in loaded.summary().as_text()


@pytest.mark.parametrize("preset", ["inference", "paper"])
def test_fixed_split_may_leave_a_small_pure_leaf(preset):
    data = simulate_two_leaves("logit")
    data.loc[data.z > 2.2, "y"] = 1
    model = lotus("y ~ x | z", data)
    results = model.fit(preset=preset, fixed_splits={1: ("z", 2.2)}, max_depth=1)
    assert results.nodes.nobs[3] == results.nodes.events[3] == (data.z > 2.2).sum()
    expected = smf.logit("y ~ x", data[data.z <= 2.2]).fit(disp=0)
    assert_allclose(results.params[2], expected.params, 1e-6)


def test_dates_and_ordered_levels_take_a_cut():
    data = simulate_two_leaves("logit")
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.clinic, "D")
    data["g"] = pd.Categorical(data.g, ["c", "b", "a"], ordered=True)
    fixed_splits = {1: ("day", "2020-01-20"), 3: ("g", "b")}
    results = lotus("y ~ x | day + g", data).fit(fixed_splits=fixed_splits)
    expected = np.where(data.clinic < 20, 2, np.where(data.g == "a", 7, 6))
    assert np.array_equal(results.predict(which="node"), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed_splits": {3: ("ptl", 0)}}, "its parent"),
        ({"fixed_splits": {1: ("lwt", 100)}}, "not a split variable"),
        ({"fixed_splits": {1: ("ptl", [0])}}, "needs a cut"),
        ({"fixed_splits": {1: ("race", [7])}}, "levels of race"),
        ({"fixed_splits": {1: ("race", [1, 2, 3])}}, "each side needs rows"),
        ({"fixed_splits": {1: ("ptl", 0), 2: ("ptl", 1)}}, "each side needs rows"),
        ({"fixed_splits": {1: ("ptl", 0)}, "max_depth": 0}, "max_depth"),
    ],
)
def test_invalid_split_names_the_cause(options, message):
    with pytest.raises(LotusError, match=message):
        lotus(BIRTH, datasets.birth()).fit(**options)


def test_values_that_a_node_lacks_follow_the_specification():
    birth = datasets.birth().query("ptl == 0 or race != 2")
    results = lotus(BIRTH, birth).fit(fixed_splits={1: ("ptl", 0), 3: ("race", [2, 3])})
    rows = birth.head(3).assign(ptl=[1, 1, np.nan], race=[2, 1, 1])
    assert results.predict(rows, "node").tolist() == [6, 7, 2]
