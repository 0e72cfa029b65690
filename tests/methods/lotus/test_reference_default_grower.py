"""The compiled default search against the plain one."""

import numpy as np
import pandas as pd
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

from lotustree import lotus
from tests.methods.lotus.reference_default_grower import ReferenceDefaultGrower
from tests.methods.lotus.reference_grower import UnsupportedModelError

VARIABLES = {"z": "s", "t": "s", "r": "o", "g": "c", "flag": "c"}


def simulate_data(seed, missing_rate, is_weighted, row_count=400):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "z": rng.normal(size=row_count),
            "t": rng.geometric(0.3, row_count),
            "r": rng.integers(0, 6, row_count),
            "g": rng.geometric(0.3, row_count).clip(max=rng.integers(3, 12)),
            "flag": rng.integers(0, 2, row_count),
        },
        dtype=float,
    )
    a, b = rng.normal(size=(2, row_count))
    checkerboard = (data.z > 0) == data.flag
    effects = [data.z > 0.5, data.g % 2, a * (data.r > 2), b * (data.g > 2), a > 0]
    effects = np.array([*effects, (a - b + 1) * (data.t > 2), checkerboard], float)
    coefficients = rng.choice([-1.5, 1.5], 7) * (rng.random(7) < 0.3)
    log_odds = 0.4 * a + coefficients @ effects
    return data.mask(rng.random(data.shape) < missing_rate).assign(
        a=a.round(2),
        b=b,
        y=(rng.random(row_count) < expit(log_odds - log_odds.mean())).astype(int),
        weight=1 + is_weighted * rng.poisson(0.2, row_count),
    )


def find_nodes_by_rows(results):
    """Return each node's number, by the set of its rows' labels."""
    rows_by_node = {}
    for label, node in results.predict(which="node").items():
        for shift in range(int(node).bit_length()):
            rows_by_node.setdefault(node >> shift, set()).add(label)
    return {frozenset(rows): node for node, rows in rows_by_node.items()}


@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    missing_rate=st.sampled_from([0.15, 0]),
    is_weighted=st.booleans(),
    regressor_count=st.sampled_from([2, 1, 0]),
    min_gain=st.sampled_from([0.001, 0.02]),
)
def test_tree_equals_reference(
    seed, missing_rate, is_weighted, regressor_count, min_gain
):
    data = simulate_data(seed, missing_rate, is_weighted)
    regressors = ["a", "b"][:regressor_count]
    roles = VARIABLES | dict(zip(regressors, "nf", strict=False))
    variables = [name for name, role in roles.items() if role != "f"]
    grower = ReferenceDefaultGrower(
        regressors, variables, {"g", "flag"}, 40, min_gain=min_gain
    )
    try:
        expected = list(grower.grow_tree(data).iterate_nodes())
    except UnsupportedModelError:
        assume(False)
    formula = "y ~ " + " + ".join(f"{role}({name})" for name, role in roles.items())
    results = lotus(formula, data, freq_weights="weight").fit(
        min_leaf=40, min_gain=min_gain, selection="ignore"
    )
    node_by_rows, nodes = find_nodes_by_rows(results), results.nodes
    assert set(node_by_rows) == {branch.rows for branch in expected}
    for branch in expected:
        node = node_by_rows[branch.rows]
        if nodes.note[node] == "too small to split":
            continue
        pvalues = results.split_tests.pvalue[node].dropna()
        assert set(pvalues.index) == set(branch.pvalues)
        expected_pvalues = [branch.pvalues[name] for name in pvalues.index]
        assert_allclose(pvalues, expected_pvalues, rtol=1e-4)
        if branch.children:
            assert nodes.split_variable[node] == branch.variable
            assert_allclose(nodes.pvalue[node], branch.adjusted_pvalue, rtol=1e-4)
