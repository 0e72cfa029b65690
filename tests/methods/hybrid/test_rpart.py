"""The grown tree against those that R's rpart grew, as stored by `rpart_peer`.

Every node has the same rows, so rows with missing values are routed identically.
Competitor and surrogate splits differ in four ways:

* Tied gains are in formula order here; in rpart, rounding error orders them.
* rpart omits a nominal surrogate that agrees on every row. We keep it.
* rpart keeps a nominal surrogate that sends one row alone to a side, and so beats
  the majority rule by that row. We require two rows, as both do for numeric ones.
* Levels with equal event rates are ordered differently, which matters when
  `min_leaf` forbids the cuts around them.
"""

import json

import pytest

from lotustree import cart_logit
from tests.methods.hybrid.rpart_trees import RPART_MIN_LEAF, RPART_TREES_PATH
from tests.public_datasets import load_dataset, load_manifest

TIED_LEVELS = {("german", 246)}


@pytest.fixture(scope="module", params=list(RPART_MIN_LEAF))
def trees(request):
    """Return a dataset's name, our results, and rpart's node for each of ours."""
    name = request.param
    data, formula = load_dataset(name)
    results = cart_logit(formula, data).fit(
        covariates=None, cv=None, min_leaf=RPART_MIN_LEAF[name], missing_splits=False
    )
    rpart_nodes = {
        int(node_id): v
        for node_id, v in json.loads(RPART_TREES_PATH.read_text())[name].items()
    }
    nodes, rpart_node_ids = results.nodes, {1: 1}
    assert len(nodes) == len(rpart_nodes)
    for node_id in nodes.index[~nodes.is_leaf]:
        # rpart puts the lower event rate on the left.
        is_swapped = (
            nodes.loc[2 * node_id, ["nobs", "events"]].tolist()
            != rpart_nodes[2 * rpart_node_ids[node_id]][:2]
        )
        rpart_node_ids |= {
            2 * node_id + side: 2 * rpart_node_ids[node_id] + (side ^ is_swapped)
            for side in (0, 1)
        }
    return (
        name,
        results,
        {node_id: rpart_nodes[rpart_node_ids[node_id]] for node_id in rpart_node_ids},
    )


def test_node_counts_match_rpart(trees):
    _, results, rpart_nodes = trees
    for node_id, node in results.nodes.iterrows():
        assert [node.nobs, node.events] == rpart_nodes[node_id][:2]
        assert node.is_leaf == (not rpart_nodes[node_id][2])


def test_split_gains_match_rpart(trees):
    name, results, rpart_nodes = trees
    for node_id, actual in results.competitors.groupby("node"):
        gains = rpart_nodes[node_id][2]
        assert actual.variable.iloc[0] == next(iter(gains))
        if (name, node_id) not in TIED_LEVELS:
            assert list(actual.gain) == pytest.approx(list(gains.values()), rel=1e-6)


def test_surrogate_agreements_match_rpart(trees):
    name, results, rpart_nodes = trees
    nominal, comparison_count = load_manifest()[name]["nominal"], 0
    for node_id, surrogates in results.surrogates.groupby("node"):
        actual, rpart_agreements = (
            dict(zip(surrogates.variable, surrogates.agreement, strict=True)),
            rpart_nodes[node_id][3],
        )
        majority = (surrogates.agreement - surrogates.adjusted) / (
            1 - surrogates.adjusted
        )
        for variable, agreement in actual.items():
            if variable in rpart_agreements:
                assert agreement == pytest.approx(rpart_agreements[variable])
                comparison_count += 1
            else:
                assert (variable in nominal, agreement) == (True, 1)
        for variable in rpart_agreements.keys() - actual.keys():
            if len(actual) < 5:
                assert variable in nominal
                extra_row_count = (
                    rpart_agreements[variable] - majority.min()
                ) * rpart_nodes[node_id][0]
                assert extra_row_count == pytest.approx(1, abs=0.01)
    assert comparison_count >= 5


def test_importance_equals_sum_of_rpart_gains():
    data, formula = load_dataset("heart")
    results = cart_logit(formula, data).fit(covariates=None, cv=None, max_depth=1)
    nobs, _, gains, surrogates = json.loads(RPART_TREES_PATH.read_text())["heart"]["1"]
    (split_variable, gain), *_ = gains.items()
    observed_values = data[split_variable].dropna()
    split = results.predict(which="node")[observed_values.index]
    majority = split.value_counts(normalize=True).max()
    expected = {
        x: gain * (a - majority) / (1 - majority) for x, a in surrogates.items()
    }
    importance = results.importance()
    assert results.nobs == nobs
    assert importance[importance > 0].to_dict() == pytest.approx(
        {split_variable: gain, **expected}, rel=1e-6
    )
