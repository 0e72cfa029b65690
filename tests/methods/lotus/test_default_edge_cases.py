"""The default search on unusual inputs, and the agreement of all its outputs."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import lotustree
from lotustree import lotus


def simulate_data(get_log_odds, row_count=601, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["x", "w", "z"])
    data["g"] = rng.choice(list("abcde"), row_count)
    data["flag"] = rng.choice(["no", "yes"], row_count)
    data["k"] = rng.integers(0, 6, row_count)
    data["gap"] = rng.random(row_count) < 0.2
    probabilities = expit(np.asarray(get_log_odds(data), float))
    return data.assign(y=(rng.random(row_count) < probabilities).astype(int))


def simulate_step(**options):
    return simulate_data(lambda data: 0.5 * data.x + 3 * (data.k > 2) - 1.5, **options)


def assert_replay_agrees(results):
    """Check the recomputed tests and candidates against the search's own splits."""
    nodes, tests = results.nodes, results.split_tests
    internal = nodes.drop(results.leaves)
    chosen = tests[tests.chosen].reset_index("variable")
    assert list(chosen.variable) == list(internal.split_variable)
    assert_allclose(chosen.pvalue_adj, internal.pvalue, rtol=1e-6)
    for node in internal.index:
        candidates = results.split_candidates(node)
        assert list(candidates.nobs_left[candidates.chosen]) == [nodes.nobs[2 * node]]


def assert_exports_agree(results, data, directory):
    expected = results.predict()
    assert_allclose(results.predict(data), expected)
    results.save(directory / "model.json")
    loaded = lotustree.load(directory / "model.json")
    assert_allclose(loaded.predict(data), expected)
    assert loaded.rules() == results.rules()
    assert str(loaded.summary()) == str(results.summary())
    with closing(sqlite3.connect(":memory:")) as connection:
        data.to_sql("scored", connection)
        scored = pd.read_sql(results.to_sql("scored"), connection)
    assert_allclose(scored.probability, expected, atol=1e-9)


@pytest.mark.parametrize("term", ["s(v)", "o(v)", "c(v)"])
@pytest.mark.parametrize("missing_side", ["low", "high", "alone"])
def test_missing_split_values_go_to_the_side_that_fits(term, missing_side, tmp_path):
    def get_side(data):
        if missing_side == "alone":
            return data.gap
        return (data.k > 2).mask(data.gap, missing_side == "high")

    data = simulate_data(lambda data: 0.5 * data.x + 4 * get_side(data) - 2)
    data["v"] = data.k.mask(data.gap)
    results = lotus(f"y ~ f(x) + {term}", data).fit(selection="ignore")
    leaves = results.predict(which="node")
    assert results.n_leaves == 2
    assert_array_equal(leaves == leaves[get_side(data)].iloc[0], get_side(data))
    for node, rule in results.rules().items():
        assert list(data.query(rule).index) == list(leaves.index[leaves == node])
    assert_replay_agrees(results)
    assert_exports_agree(results, data, tmp_path)
    candidates = results.split_candidates(1)
    is_missing_left = leaves[data.gap].iloc[0] == 2
    assert candidates.split.item().endswith("missing") == is_missing_left
    if term == "s(v)":
        labels = [text.get_text() for text in results.plot_tree().axes[0].texts]
        assert any("missing" in label for label in labels)


@pytest.mark.parametrize("observed", [1.0, "a"])
def test_variable_with_one_observed_value_splits_off_missing_values(observed, tmp_path):
    data = simulate_data(lambda data: 0.5 * data.x + 3 * data.gap - 1)
    data["v"] = pd.Series(observed, data.index).mask(data.gap)
    results = lotus("y ~ x | v + z", data).fit(selection="ignore")
    assert_array_equal(results.predict(which="node") == 2, data.gap)
    assert_exports_agree(results, data, tmp_path)


STEP_VARIABLES = {
    "ordinal": lambda data: pd.Categorical.from_codes(
        data.k, list("fedcba"), ordered=True
    ),
    "date": lambda data: pd.Timestamp("2020-01-01") + pd.to_timedelta(data.k, "D"),
    "two levels": lambda data: np.where(data.k > 2, "high", "low"),
    "boolean": lambda data: data.k > 2,
    "tiny": lambda data: 1e-9 * data.k,
    "near 1e9": lambda data: 1e9 + data.k,
}


@pytest.mark.parametrize("kind", STEP_VARIABLES)
def test_step_is_found_in_each_kind_of_variable(kind):
    data = simulate_step().assign(v=STEP_VARIABLES[kind])
    results = lotus("y ~ x | z + v + g", data).fit(selection="ignore")
    leaves = results.predict(which="node")
    assert_array_equal(leaves == leaves[data.k > 2].iloc[0], data.k > 2)
    assert results.n_leaves == 2
    assert_replay_agrees(results)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_regressor_units_change_no_test(scale, shift):
    data = simulate_data(
        lambda data: np.where(data.g < "c", 1.5, -1.5) * data.x + 2 * (data.z > 0) - 1,
        1200,
    )
    expected, actual = (
        lotus("y ~ x + w | x + z + g", frame).fit(selection="ignore")
        for frame in (data, data.assign(x=scale * data.x + shift))
    )
    assert expected.n_leaves > 2
    assert_array_equal(actual.predict(which="node"), expected.predict(which="node"))
    assert_allclose(actual.split_tests.pvalue, expected.split_tests.pvalue, rtol=1e-3)


FULL_FORMULA = "y ~ x + w | x + z + k + g + flag"
CASES = {
    "no regressors": ("y ~ 1 | z + k + g", {}, {}),
    "factors in the model": ("y ~ n(x) + b(g) + b(flag) + s(k)", {}, {}),
    "offset": (FULL_FORMULA, {"offset": "z"}, {}),
    "weights of 1e12": (FULL_FORMULA, {"freq_weights": np.full(601, 10**12)}, {}),
    "weights from 1 to 1e12": (
        FULL_FORMULA,
        {"freq_weights": 10 ** (np.arange(601) % 13)},
        {"max_depth": 4},
    ),
    "min_leaf of 1": (FULL_FORMULA, {}, {"min_leaf": 1}),
    "full growth": (FULL_FORMULA, {}, {"min_leaf": 1, "cv": None, "max_depth": 7}),
    "simple": (FULL_FORMULA, {}, {"node_model": "simple"}),
    "stepwise": (FULL_FORMULA, {}, {"node_model": "stepwise"}),
    "clusters": (
        FULL_FORMULA,
        {},
        {"cov_type": "cluster", "groups": np.arange(601) % 40},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_replay_agrees_with_search(name):
    formula, model_options, options = CASES[name]
    data = simulate_step()
    data[["g", "k"]] = data[["g", "k"]].mask(data.gap & (data.w > 0))
    if "b(g)" in formula:
        data["g"] = data.g.fillna("a")
    results = lotus(formula, data, **model_options).fit(selection="ignore", **options)
    assert results.n_leaves > 1
    assert np.isfinite(results.predict()).all()
    assert results.nodes.nobs.min() >= options.get("min_leaf", 25)
    assert_replay_agrees(results)


def test_formula_without_split_variables_gives_one_leaf():
    results = lotus("y ~ f(x)", simulate_step()).fit(selection="ignore")
    assert results.n_leaves == 1
    assert results.split_tests.empty


@pytest.mark.parametrize("node_model", ["multiple", "simple", "stepwise"])
def test_pure_and_separated_children_are_leaves(node_model):
    data = simulate_data(lambda data: data.x)
    data["y"] = np.select([data.k < 2, data.k > 3], [0, data.x > 0], data.y)
    results = lotus("y ~ x | k + z", data).fit(
        selection="ignore", node_model=node_model
    )
    assert results.predict()[data.k < 2].max() < 0.05
    assert np.isfinite(results.params).all()
    assert_replay_agrees(results)


def test_factor_of_10000_levels_does_not_split_on_noise():
    data = simulate_step(row_count=20_000)
    data["code"] = pd.Categorical(np.arange(len(data)) % 10_000)
    results = lotus("y ~ f(x) + c(code) + s(k)", data).fit(selection="ignore")
    assert list(results.nodes.rule[1:]) == ["k <= 2", "k > 2"]


@pytest.mark.parametrize(("role", "column_count"), [("s", 100), ("s", 300), ("f", 120)])
def test_step_is_found_beside_many_noise_columns(role, column_count):
    data = simulate_step(row_count=2001)
    noise = np.random.default_rng(1).normal(size=(len(data), column_count - 1))
    noise = pd.DataFrame(noise).add_prefix("v")
    formula = "y ~ f(x) + s(k) + " + " + ".join(f"{role}({name})" for name in noise)
    results = lotus(formula, data.join(noise)).fit(selection="ignore")
    assert list(results.nodes.rule[1:]) == ["k <= 2", "k > 2"]


def test_next_variable_splits_if_the_first_has_no_feasible_candidate():
    # The middle level in the order of effects leaves under `min_leaf` on either side.
    data = simulate_data(lambda data: 0 * data.x)
    data["g"] = np.repeat(["a", "b", "c"], [150, 301, 150])
    log_odds = data.g.map({"a": -3, "b": 0, "c": 3}) + 2 * (data.z > 0) - 1
    data["y"] = np.random.default_rng(1).random(len(data)) < expit(log_odds)
    results = lotus("y ~ x | g + z", data).fit(selection="ignore", min_leaf=200)
    assert results.split_tests.pvalue[1].idxmin() == "g"
    assert results.nodes.split_variable[1] == "z"
    assert_replay_agrees(results)
