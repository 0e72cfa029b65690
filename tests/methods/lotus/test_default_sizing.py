"""The options that set the size of the default's tree, and how splits are reported."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lotustree import lotus
from lotustree.methods.lotus import estimator
from tests.methods.lotus.test_default_edge_cases import simulate_data
from tests.planted_trees import PROCESSES, simulate_process


@pytest.fixture(scope="module")
def nested_model():
    data, formula, _ = simulate_process(PROCESSES["nested"], 1200, 0)
    return lotus(formula, data)


@pytest.fixture(scope="module")
def nested_results(nested_model):
    return nested_model.fit(selection="ignore", min_leaf=60)


def get_summary_text(results):
    return " ".join(str(results.summary()).split())


def test_alpha_bounds_the_adjusted_pvalue_of_the_root():
    model = lotus(
        "y ~ x | flag + z", simulate_data(lambda data: 0.6 * (data.flag == "no"))
    )
    pvalue = model.fit(selection="ignore").nodes.pvalue[1]
    assert model.fit(selection="ignore", alpha=1.5 * pvalue).n_leaves == 2
    results = model.fit(selection="ignore", alpha=pvalue)
    assert results.n_leaves == 1
    assert results.nodes.note[1] == "no significant split"


def test_min_gain_is_a_proportion_of_the_root_deviance(nested_model, nested_results):
    deviance = nested_results.nodes.deviance
    gain = (deviance[3] - deviance[6] - deviance[7]) / deviance[1]
    below, above = (
        nested_model.fit(selection="ignore", min_leaf=60, min_gain=factor * gain)
        for factor in (0.99, 1.01)
    )
    assert below.leaves == [2, 6, 7]
    assert above.leaves == [2, 3]
    assert "min_gain" in above.nodes.note[3]


def test_cv_of_none_grows_until_min_leaf_or_max_depth(nested_model):
    results = nested_model.fit(selection="ignore", cv=None, min_leaf=60, max_depth=4)
    leaves = results.nodes.loc[results.leaves]
    assert ((leaves.depth == 4) | (leaves.nobs < 120)).all()


@pytest.mark.parametrize("option", ["cv", "validation", "se_rule"])
def test_held_out_deviance_sets_the_size_on_request(option):
    data, validation = (
        simulate_data(
            lambda data: 3 * (data.k > 2) - 1.5 + data.z * (data.z > 0), 1000, seed
        )
        for seed in (0, 1)
    )
    options = {option: {"cv": 3, "validation": validation, "se_rule": 1}[option]}
    results = lotus("y ~ x | z + k", data).fit(
        selection="ignore", min_leaf=80, **options
    )
    table = results.pruning_table
    best = table.loc[table.score.idxmin()]
    threshold = best.score + options.get("se_rule", 0) * best.score_se
    assert results.n_leaves == table.n_leaves[table.score <= threshold].min()
    assert "chosen by the split tests" not in get_summary_text(results)


def test_alpha_warns_if_tests_do_not_set_the_size(nested_model):
    with pytest.warns(UserWarning, match="alpha and min_gain have no effect"):
        nested_model.fit(selection="ignore", alpha=0.01, cv=None, max_depth=1)


def test_pruning_to_the_same_size_changes_nothing(nested_results):
    pruned = nested_results.prune(nested_results.n_leaves)
    assert pruned.rules() == nested_results.rules()
    assert_allclose(pruned.params, nested_results.params)
    assert_allclose(pruned.nodes.pvalue, nested_results.nodes.pvalue)


def test_pruning_sequence_is_nested_around_the_chosen_tree(nested_results):
    table = nested_results.pruning_table
    assert list(table.n_leaves[table.chosen]) == [3]
    assert table.n_leaves.max() > 6
    assert table.score.notna().all()
    previous_rules = set()
    for leaf_count, deviance in zip(table.n_leaves, table.deviance, strict=True):
        pruned = nested_results.prune(leaf_count)
        assert pruned.n_leaves == leaf_count
        assert pruned.deviance == pytest.approx(deviance)
        rules = set(pruned.nodes.rule.items())
        assert rules > previous_rules
        previous_rules = rules


def test_summary_computes_no_held_out_scores(nested_model, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("grow_and_score_tree was called")

    monkeypatch.setattr(estimator, "grow_and_score_tree", raise_error)
    results = nested_model.fit(n_boot=2)
    assert "3 leaves, chosen by the split tests" in get_summary_text(results)
    with pytest.raises(RuntimeError, match="was called"):
        _ = results.pruning_table


def test_node_pvalue_is_the_chosen_variables_adjusted_pvalue(nested_results):
    tests = nested_results.split_tests
    chosen = tests[tests.chosen].droplevel("variable")
    assert_allclose(nested_results.nodes.pvalue.dropna(), chosen.pvalue_adj)
    variable_counts = tests.pvalue.groupby("node").count()[chosen.index]
    assert_allclose(chosen.pvalue_adj, chosen.pvalue * variable_counts)


@pytest.mark.parametrize("preset", ["inference", "paper", "accurate"])
def test_lack_of_fit_and_importance_rank_the_true_variable_first(preset):
    data = simulate_data(lambda data: data.x + 2 * (data.k > 2) - 1)
    results = lotus("y ~ x | x + z + k + g", data).fit(
        preset=preset, selection="ignore", max_depth=1
    )
    pvalues = results.split_tests.pvalue_lack_of_fit[1]
    assert pvalues["k"] < 1e-6 < 1e-3 < pvalues.drop("k").min(skipna=False)
    assert results.importance().index[0] == "k"


def test_summary_marks_a_pair():
    data = simulate_data(lambda data: 3 * ((data.k > 2) == (data.flag == "no")) - 1.5)
    results = lotus("y ~ x | k + flag + z", data).fit(selection="ignore")
    assert results.n_leaves == 4
    (partner,) = {"k", "flag"} - {results.nodes.split_variable[1]}
    assert f"tested as a pair with {partner}" in get_summary_text(results)


def test_summary_marks_a_weak_split():
    # One cut separates a narrow band poorly, and the second cut then finishes it.
    data = simulate_data(lambda data: 4 * (abs(data.z) < 0.13) - 1, 1000)
    model = lotus("y ~ f(x) + s(z)", data)
    pvalue = model.fit(selection="ignore", max_depth=0).split_tests.pvalue_adj.item()
    results = model.fit(selection="ignore", alpha=pvalue)
    assert results.n_leaves == 3
    assert "weak split" in results.nodes.note[1]
    assert "weak split" in get_summary_text(results)


@pytest.mark.parametrize("is_curved", [True, False])
def test_summary_cautions_only_if_splits_suggest_a_curve(is_curved):
    data = simulate_data(
        lambda data: data.x**2 - 1 if is_curved else 2 * np.sign(data.z), 1500
    )
    results = lotus("y ~ n(x) + s(z)", data).fit(selection="ignore")
    assert results.n_leaves > 1
    assert ("curve" in get_summary_text(results)) == is_curved
