"""The compiled search against the reference, on data with ties and missing values."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

from lotustree import lotus
from lotustree.tree.resampling import draw_folds
from tests.methods.lotus.reference_grower import (
    ReferenceGrower,
    UnsupportedModelError,
    compute_pruning_sequence,
)

ROLES = {"a": "n", "b": "n", "w": "f", "t": "s", "g": "c", "r": "o"}
FORMULA = "y ~ " + " + ".join(f"{role}({name})" for name, role in ROLES.items())


def simulate_data(seed, row_count, missing_rate):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "a": rng.normal(size=row_count).round(rng.integers(1, 3)),
            "b": rng.poisson(6, row_count).astype(float),
            "w": rng.normal(size=row_count),
            "t": rng.geometric(0.3, row_count).astype(float),
            "g": rng.integers(0, rng.integers(2, 10), row_count).astype(float),
            "r": rng.integers(0, 7, row_count).astype(float),
        }
    )
    shapes = [data.a**2 - 1, np.sin(data.b), data.w, data.t > 2, data.g % 3 - 1]
    linear_predictor = rng.normal(0, 0.5, 6) @ np.array(
        [*shapes, data.a * (data.r > 2)], float
    )
    data = data.mask(rng.random(data.shape) < missing_rate)
    return data.assign(y=(rng.random(row_count) < expit(linear_predictor)).astype(int))


def compute_row_deviance(model, training, rows):
    """Return each row's deviance, with the node's means for missing regressors."""
    names = list(model.names)
    x = rows[names].fillna(training[names].mean()).to_numpy()
    linear_predictor = model.params[0] + x @ model.params[1:]
    return 2 * np.logaddexp(0, (1 - 2 * rows.y) * linear_predictor)


@pytest.mark.parametrize("node_model", ["multiple", "simple"])
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6), missing_rate=st.sampled_from([0.06, 0]))
def test_tree_equals_reference(node_model, seed, missing_rate):
    data = simulate_data(seed, 420, missing_rate)
    try:
        expected = list(
            ReferenceGrower(ROLES, node_model == "simple", 45, 3).grow_tree(data)
        )
    except UnsupportedModelError:
        assume(False)
    results = lotus(FORMULA, data).fit(
        preset="paper", node_model=node_model, min_leaf=45, max_depth=3, cv=None
    )
    nodes, leaf, tests = (
        results.nodes,
        results.predict(which="node"),
        results.split_tests,
    )
    assert list(nodes.index) == sorted(record[0] for record in expected)
    for node, rows, model, node_tests, variable in expected:
        assert nodes.regressors[node] == model.names
        assert_allclose(results.glm(node).params, model.params, atol=1e-6)
        statistics, dfs = np.transpose(list(node_tests.values()))
        assert list(tests.df[node]) == list(dfs)
        assert_allclose(tests.statistic[node][dfs > 0], statistics[dfs > 0], atol=1e-8)
        if variable:
            assert nodes.split_variable[node] == variable
        else:
            assert list(leaf.index[leaf == node]) == list(rows.index)
        if node_model == "multiple":
            assert nodes.deviance[node] == pytest.approx(
                compute_row_deviance(model, rows, rows).sum()
            )


def compute_expected_sequence(grown):
    costs = {
        node: compute_row_deviance(m, rows, rows).sum() for node, rows, m, *_ in grown
    }
    return compute_pruning_sequence(costs)


def test_cross_validation_scores_equal_reference():
    data = simulate_data(3, 1000, 0)
    roles = {"a": "n", "w": "f", "t": "s"}
    results = lotus("y ~ n(a) + f(w) + s(t)", data).fit(
        preset="paper", min_leaf=80, max_depth=3, cv=4
    )
    sequence = compute_expected_sequence(
        ReferenceGrower(roles, False, 80, 3).grow_tree(data)
    )
    table = results.pruning_table
    assert [results.prune(k).leaves for k in table.n_leaves] == [s[1] for s in sequence]
    complexities = np.array([s[0] for s in sequence[1:]]) / len(data)
    geometric_means = [np.inf, *np.sqrt(complexities * np.append(complexities[1:], 0))]

    sample = results._model.training.sample
    losses = np.zeros((len(geometric_means), len(data)))
    for fold in draw_folds(sample, 4, 0):
        held_out = data.iloc[sample.rows[fold.row_indices]]
        training = data.drop(held_out.index)
        grown = list(
            ReferenceGrower(roles, False, 80 * len(training) / len(data), 3).grow_tree(
                training
            )
        )
        nodes, node_rows = {record[0]: record for record in grown}, {1: held_out}
        for node, _, _, _, name in grown:
            if name:
                left = node_rows[node][name] <= nodes[2 * node][1][name].max()
                node_rows[2 * node], node_rows[2 * node + 1] = (
                    node_rows[node][left],
                    node_rows[node][~left],
                )
        for k, complexity in enumerate(geometric_means):
            members = compute_expected_sequence(grown)
            for node in [m for m in members if m[0] >= complexity * len(training)][-1][
                1
            ]:
                _, rows, model, *_ = nodes[node]
                losses[k, node_rows[node].index] = compute_row_deviance(
                    model, rows, node_rows[node]
                )
    assert_allclose(table.score, losses.mean(axis=1), atol=1e-5)
    assert_allclose(table.score_se, losses.std(axis=1, ddof=1) / 1000**0.5, rtol=1e-3)
    assert table.chosen.argmax() == losses.mean(axis=1).argmin()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_node_too_large_for_the_cache_has_the_same_tests(is_weighted):
    data = simulate_data(5, 60_000, 0.02)
    rng = np.random.default_rng(0)
    # Counts correlated with a variable invalidate the estimate of its quintile indices.
    counts = 1 + is_weighted * rng.poisson(2 * (data.w < -0.5))
    roles = {"a": "n", "b": "s", "w": "s", "t": "s"}
    model = lotus("y ~ n(a) + s(b) + s(w) + s(t)", data, freq_weights=counts)
    tests = model.fit(preset="paper", max_depth=0, cv=None).split_tests
    repeated = data.loc[data.index.repeat(counts)].reset_index(drop=True)
    expected = next(iter(ReferenceGrower(roles, False, 45, 0).grow_tree(repeated)))[3]
    assert_allclose(tests[["statistic", "df"]], list(expected.values()), 1e-7)
