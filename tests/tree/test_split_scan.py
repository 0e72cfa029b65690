"""The compiled split search against a brute-force search."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import xlogy

from lotustree.formula.variables import Variable
from lotustree.tree import split_scan
from lotustree.tree.aggregation import aggregate_rows

VARIABLES = Variable("x", "s", "numeric", 0), Variable("g", "c", "nominal", 1, (0,) * 6)


@numba.njit
def search_cuts(workspace, variable_index, missing_left, min_leaf):
    entries, stop = workspace.entries[variable_index], workspace.entries.shape[1]
    count = split_scan.count_classes(
        workspace.rows, entries, 0, stop, workspace.node_totals
    )
    observed_stop = split_scan.find_observed_stop(entries, 0, stop)
    missing_count = split_scan.count_classes(
        workspace.rows, entries, observed_stop, stop, workspace.missing_totals
    )
    workspace.left_totals[:] = missing_left * workspace.missing_totals
    return split_scan.find_best_cut(
        workspace,
        entries,
        0,
        observed_stop,
        count,
        missing_left * missing_count,
        min_leaf,
    )


@numba.njit
def partition_root(workspace):
    return split_scan.partition_rows(workspace, 0, workspace.entries.shape[1])


def make_random_workspace(seed, class_count, weighted):
    rng = np.random.default_rng(seed)
    columns = np.array([rng.normal(size=60).round(1), rng.integers(6, size=60)])
    columns[rng.random(columns.shape) < 0.15] = np.nan
    y = rng.integers(class_count, size=60).astype(float)
    counts = rng.integers(0, 4, 60).astype(float)
    weights = rng.lognormal(size=60) if weighted else None
    data = aggregate_rows(
        columns, y, VARIABLES, (), counts=counts, sampling_weights=weights
    )
    workspace = split_scan.make_scan_workspace(
        data, split_scan.presort_rows(data), class_count
    )
    return data, workspace, columns[:, data.rows]


def compute_expected_gain(workspace, left, right):
    def compute_deviance(rows):
        class_weights = np.bincount(
            workspace.rows["label"][rows], workspace.rows["weight"][rows]
        )
        return -2 * xlogy(class_weights, class_weights / class_weights.sum()).sum()

    return (
        compute_deviance(left | right)
        - compute_deviance(left)
        - compute_deviance(right)
    )


@given(
    st.integers(0, 999),
    st.integers(2, 5),
    st.booleans(),
    st.booleans(),
    st.integers(1, 20),
)
def test_best_cut_matches_brute_force(seed, class_count, weighted, missing, min_leaf):
    data, workspace, (x, _) = make_random_workspace(seed, class_count, weighted)
    gains = {}
    for cut in np.unique(x[~np.isnan(x)])[:-1]:
        left = (x <= cut) | (np.isnan(x) & missing)
        right = (x > cut) | (np.isnan(x) & (not missing))
        if min(data.counts[left].sum(), data.counts[right].sum()) >= min_leaf:
            gains[cut] = compute_expected_gain(workspace, left, right)
    gain, cut_index, candidate_count = search_cuts(
        workspace, 0, missing, float(min_leaf)
    )
    assert candidate_count == len(gains)
    assert gain == pytest.approx(max(gains.values()))
    assert gains[x[workspace.entries[0, cut_index] & 0xFFFFFFFF]] == pytest.approx(gain)


def test_partition_keeps_each_side_sorted():
    _, workspace, _ = make_random_workspace(0, 2, False)
    before = workspace.entries.copy()
    workspace.goes_left[::3] = 1
    middle = partition_root(workspace)
    for old, new in zip(before, workspace.entries, strict=True):
        left = (old & 0xFFFFFFFF) % 3 == 0
        assert new[:middle].tolist() == old[left].tolist()
        assert new[middle:].tolist() == old[~left].tolist()
