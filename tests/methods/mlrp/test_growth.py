"""The splits, their order and the tree's size."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from lotustree import datasets, mlrp
from tests.methods.mlrp.samples import (
    MODEL_CASES,
    compute_multinomial_deviance,
    fit_case,
    fit_iris,
    simulate_mixed_data,
)

seeds = st.integers(0, 10**6)


def enumerate_splits(column):
    """Yield the rows on one side of every split on a column."""
    is_missing = column.isna().to_numpy()
    if column.name == "g":
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        for size in range(1, codes.max() + 1):
            for chosen in combinations(range(1, codes.max() + 1), size):
                yield np.isin(codes, chosen)
        return
    ranks = column.rank(method="dense").to_numpy()
    for cut in np.unique(ranks[~is_missing])[:-1]:
        yield ranks <= cut
        if is_missing.any():
            yield (ranks <= cut) | is_missing
    yield is_missing


def list_candidate_splits(rows, min_leaf):
    """Return the gain and the left side of every admissible split."""
    y = pd.factorize(rows["y"])[0]
    return [
        (
            compute_multinomial_deviance(y)
            - compute_multinomial_deviance(y[left])
            - compute_multinomial_deviance(y[~left]),
            left,
        )
        for name in rows.columns.drop("y")
        for left in enumerate_splits(rows[name])
        if y.max() and min(left.sum(), (~left).sum()) >= min_leaf
    ]


def test_iris_growth_path():
    results = fit_iris(min_leaf=1, split_penalty=0)
    path = results.pruning_table["deviance"]
    assert_allclose(path[1:6], [138.63, 42.95, 26.99, 17.27, 11.46], atol=0.005)
    steps = [
        (2, "pl <= 1.9"),
        (6, "pw <= 1.7"),
        (12, "pl <= 4.9"),
        (24, "pw <= 1.6"),
        (14, "pl <= 4.8"),
    ]
    for size, (node, condition) in enumerate(steps, 2):
        assert condition in results.prune(size).nodes["rule"][node]
        assert node not in results.prune(size - 1).nodes.index


@pytest.mark.parametrize(("penalty", "splits"), [(0, 5), (1, 4)])
def test_iris_tree_size_minimizes_aic(penalty, splits):
    results = fit_iris(min_leaf=1, split_penalty=penalty)
    table = results.pruning_table
    assert results.n_leaves == splits + 1
    assert table.index[table["chosen"]].tolist() == [splits]
    parameters = 2 + (2 + penalty) * table.index
    assert_allclose(table["aic"], table["deviance"] + 2 * parameters)
    assert results.aic == table["aic"].min()


@given(seeds)
@settings(max_examples=5)
def test_each_step_selects_the_maximum_gain_split(seed):
    data = simulate_mixed_data(seed, 120)
    results = mlrp("y ~ .", data).fit(min_leaf=8)
    table, dimension_count = results.pruning_table, data["y"].nunique() - 1
    for step in range(1, 4):
        leaves = data.groupby(results.prune(step).predict(which="node"))
        gains = [
            gain for _, rows in leaves for gain, _ in list_candidate_splits(rows, 8)
        ]
        change = table.loc[step] - table.loc[step - 1].drop("chosen")
        assert change["deviance"] == pytest.approx(-max(gains))
        aic_penalty = 2 * (dimension_count + np.log(len(gains)))
        assert change["aic"] == pytest.approx(aic_penalty - max(gains))


def test_first_split_with_covariates_is_near_optimal():
    data = (
        simulate_mixed_data(1, 200, 3)
        .dropna()
        .assign(z=lambda frame: frame["z"].round())
    )
    x = sm.add_constant(data[["x"]])
    deviances = [
        -2 * sm.MNLogit(data["y"], x.assign(side=1.0 * left)).fit(disp=0).llf
        for _, left in list_candidate_splits(data.drop(columns="x"), 40)
    ]
    table = mlrp("y ~ . + f(x)", data).fit(min_leaf=40).pruning_table
    assert table["deviance"][1] == pytest.approx(min(deviances), abs=0.01)


@pytest.mark.parametrize("kind", MODEL_CASES)
def test_noise_is_not_split(kind):
    formula, options = MODEL_CASES[kind]
    data = simulate_mixed_data(2)
    data["y"] = np.random.default_rng(0).permutation(data["y"])
    assert mlrp(formula, data).fit(**options).n_leaves == 1


@pytest.mark.parametrize("kind", ["covariates", "reduced"])
def test_stepwise_growth_stops_ten_steps_after_the_best(kind):
    assert len(fit_case(kind).pruning_table) == fit_case(kind).n_leaves + 10


@pytest.mark.parametrize("kind", MODEL_CASES)
def test_min_leaf_and_max_depth_are_respected(kind):
    formula, options = MODEL_CASES[kind]
    results = mlrp(formula, simulate_mixed_data(0)).fit(
        min_leaf=30, max_depth=2, **options
    )
    nodes = results.prune(100).nodes
    assert nodes["nobs"].min() >= 30
    assert nodes["depth"].max() == 2


@pytest.mark.parametrize("kind", MODEL_CASES)
def test_weights_equal_repeated_rows_in_any_order(kind):
    formula, options = MODEL_CASES[kind]
    data, options = simulate_mixed_data(4, 100), options | {"max_depth": 3}
    weights = np.random.default_rng(0).integers(4, size=len(data))
    repeated = data.loc[data.index.repeat(weights)].sample(frac=1, random_state=0)
    weighted = mlrp(formula, data, freq_weights=weights).fit(**options)
    variant = mlrp(formula, repeated).fit(**options)
    for name in "pruning_table", "nodes", "class_points", "params", "bse":
        assert getattr(weighted, name).equals(getattr(variant, name)), name


def test_large_weights_give_no_empty_child():
    model = mlrp("species ~ sl + pl", datasets.iris(), freq_weights=np.full(150, 1e9))
    results = model.fit(dimensions=1, max_depth=3).prune(100)
    assert results.nodes["nobs"].min() >= 1e9


def test_ordinal_split_respects_level_order():
    grade = pd.Categorical.from_codes(np.arange(90) % 3, ["low", "mid", "high"], True)
    data = pd.DataFrame({"o": grade, "y": np.where(grade == "mid", "a", "b")})
    assert mlrp("y ~ o", data).fit().n_leaves == 3
    assert mlrp("y ~ c(o)", data).fit().n_leaves == 2


@pytest.mark.parametrize("formula", ["y ~ c(g)", "y ~ c(g) + f(x)"])
def test_high_cardinality_factor_groups_are_recovered(formula):
    rng = np.random.default_rng(0)
    level = np.arange(6000) % 300
    group = rng.integers(3, size=300)[level]
    y = np.where(rng.random(6000) < 0.8, group, rng.integers(4, size=6000))
    data = pd.DataFrame({"g": level, "x": rng.normal(size=6000), "y": y})
    leaf = mlrp(formula, data).fit().predict(which="node")
    assert (pd.crosstab(leaf, group) > 0).sum(axis=1).tolist() == [1, 1, 1]


def test_high_cardinality_noise_is_not_split():
    level, y = np.random.default_rng(0).integers([[300], [4]], size=(2, 3000))
    assert mlrp("y ~ c(g)", pd.DataFrame({"g": level, "y": y})).fit().n_leaves == 1


def test_missing_values_are_routed_to_the_better_fitting_child():
    data = datasets.iris()
    data.loc[:9, "pl"] = np.nan
    results = mlrp("species ~ pl", data).fit()
    assert results.class_counts.loc[2].tolist() == [50, 0, 0]
    assert results.predict(data[:1], "class").tolist() == ["setosa"]


def test_unseen_missing_value_follows_majority_branch():
    row = datasets.iris()[:1].assign(pl=np.nan)
    assert fit_iris().prune(2).predict(row, "node").tolist() == [3]


def test_level_subset_ties_are_independent_of_reference_class():
    # Each level has one class, so any one class makes an equally good side.
    data = pd.DataFrame({"y": list("abc") * 50})
    data["g"] = [f"level {k % 15}" for k in data.index]
    first, *variants = (
        mlrp("y ~ g", data, reference=label).fit(max_depth=1) for label in "abc"
    )
    assert first.n_leaves == 2
    for variant in variants:
        assert_allclose(variant.predict()[list("abc")], first.predict())
