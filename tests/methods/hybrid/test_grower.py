"""The grower's splits and surrogates against a brute-force search."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, xlogy

from lotustree.formula.variables import Variable
from lotustree.methods.hybrid.search.grower import GrowthLimits, grow_tree
from lotustree.tree.aggregation import aggregate_rows
from lotustree.tree.routing import route_rows
from lotustree.tree.split_scan import presort_rows

VARIABLES = (
    Variable("x", "s", "numeric", 0),
    Variable("z", "s", "numeric", 1),
    Variable("g", "c", "nominal", 2, tuple("abcde")),
)


def make_random_data(seed, weighted, row_count=80):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    noisy = x + rng.normal(size=(2, row_count))
    columns = np.array([x.round(1), -noisy[0], noisy[1].round() % 5])
    y = 1.0 * (rng.random(row_count) < expit(columns[seed % 3] - 1))
    columns[rng.random(columns.shape) < 0.15] = np.nan
    counts = rng.integers(1, 4, row_count).astype(float)
    weights = rng.lognormal(size=row_count) if weighted else None
    return aggregate_rows(
        columns, y, VARIABLES, (), counts=counts, sampling_weights=weights
    )


def enumerate_splits(data, variable_index):
    """Yield the left and right masks of every split of a variable's observed rows."""
    x = data.columns[variable_index, data.rows]
    is_observed, values = ~np.isnan(x), np.unique(x[~np.isnan(x)])
    sets = [values[:k] for k in range(1, len(values))]
    if variable_index == 2:
        sizes = range(1, len(values))
        sets = [s for k in sizes for s in itertools.combinations(values, k)]
    for chosen in sets:
        yield np.isin(x, chosen), is_observed & ~np.isin(x, chosen)


@given(st.integers(0, 999), st.booleans())
def test_split_gains_match_brute_force(seed, weighted):
    data = make_random_data(seed, weighted)

    def compute_deviance(rows):
        class_weights = np.bincount(data.y[rows].astype(int), data.weights[rows])
        return -2 * xlogy(class_weights, class_weights / class_weights.sum()).sum()

    def compute_gain(left, right):
        return (
            compute_deviance(left | right)
            - compute_deviance(left)
            - compute_deviance(right)
        )

    missing_masks = np.isnan(data.columns[:, data.rows])
    best = [
        max(compute_gain(*sides) for sides in enumerate_splits(data, variable_index))
        for variable_index in range(3)
    ]
    best += [compute_gain(is_missing, ~is_missing) for is_missing in missing_masks]
    grown_tree = grow_tree(
        data, presort_rows(data), GrowthLimits(1, 1, True), record_alternatives=True
    )
    split_indices = [
        0,
        *range(
            grown_tree.tree.nodes["stop"][0],
            grown_tree.node_stats["competitor_stop"][0],
        ),
    ]
    assert list(grown_tree.split_stats["gain"][split_indices]) == pytest.approx(
        sorted(best)[:0:-1]
    )


@given(st.integers(0, 999), st.booleans())
def test_numeric_surrogates_maximize_agreement(seed, weighted):
    data = make_random_data(seed, weighted)
    grown_tree = grow_tree(
        data, presort_rows(data), GrowthLimits(15, 1, False), record_alternatives=True
    )
    primary_variable, weights = grown_tree.split_stats["variable"][0], data.weights
    is_observed = ~np.isnan(data.columns[primary_variable, data.rows])
    left, right = (
        is_observed & (grown_tree.leaf == 1),
        is_observed & (grown_tree.leaf == 2),
    )
    majority = max(weights @ left, weights @ right)
    split_stats = grown_tree.split_stats[1 : grown_tree.tree.nodes["stop"][0]]
    agreements = dict(split_stats[["variable", "agreement"]].tolist())
    for variable_index in {0, 1} - {primary_variable}:
        best = max(
            weights @ (a & left | b & right)
            for sides in enumerate_splits(data, variable_index)
            if min(data.counts @ (side & is_observed) for side in sides) >= 2
            for a, b in (sides, sides[::-1])
        )
        expected = best / (weights @ is_observed) if best > majority + 1e-9 else None
        assert agreements.get(variable_index) == pytest.approx(expected)


@given(st.integers(0, 999), st.booleans(), st.integers(1, 20))
def test_routing_is_independent_of_record_alternatives(seed, weighted, min_leaf):
    data = make_random_data(seed, weighted, 300)
    data = data.with_counts(data.counts * (np.arange(len(data.y)) % 4 > 0))
    limits = GrowthLimits(min_leaf, 30, True)
    minimal, full = (
        grow_tree(data, presort_rows(data), limits, record_alternatives)
        for record_alternatives in (False, True)
    )
    leaf = route_rows(full.tree, data.columns, data.rows)
    assert minimal.leaf.tolist() == full.leaf.tolist() == leaf.tolist()
    assert np.bincount(leaf, data.counts)[full.tree.is_leaf].min() >= min_leaf
