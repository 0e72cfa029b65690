"""The terms of a split's selection bias, against direct calculations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from lotustree.inference.selection_bias import (
    compute_cut_variances,
    compute_error_proportions,
    compute_split_log_pvalues,
)
from lotustree.tree.aggregation import aggregate_rows
from lotustree.tree.split import Branching, Split
from lotustree.tree.structure import Tree

STUMP = Tree.from_branchings({1: Branching((Split(0, cut=5.0),), False)})


def make_sample(values):
    return aggregate_rows(values[None], np.arange(len(values)) % 2.0, (), ())


@pytest.mark.parametrize("pvalue", [0.9, 0.05, 0.004, 1e-5, 1e-12])
def test_proportion_equals_numerical_integration(pvalue):
    threshold, z = stats.norm.isf(np.array([0.05, min(pvalue, 0.05)]) / 200)

    def integrate_moment(power):
        def compute_integrand(mean):
            selected = stats.norm.sf(threshold - mean) + stats.norm.sf(threshold + mean)
            return (z - mean) ** power * stats.norm.pdf(z - mean) / selected

        return integrate.quad(compute_integrand, z - 12, z + 12)[0]

    expected = (integrate_moment(2) / integrate_moment(0) - 1) / z**2
    actual = compute_error_proportions(np.log([pvalue]), np.zeros(1))
    assert actual[0] == pytest.approx(expected, abs=1e-6)


@given(st.floats(-1e6, 0), st.floats(0, 1e3), st.floats(0, 10))
def test_proportion_decreases_with_evidence(log_p, decrease, cut_variance):
    weak, strong = compute_error_proportions(
        np.array([log_p, log_p - decrease]), np.full(2, cut_variance)
    )
    assert 0 <= strong <= weak + 1e-9 < 1


def test_cut_variance_equals_a_loop_over_cuts():
    values = np.repeat(np.arange(10.0), 2)
    sample = make_sample(values)
    values = values[sample.rows]
    deviances = np.random.default_rng(0).exponential(size=(3, 20))
    rows = [np.arange(20), np.flatnonzero(values <= 5), np.flatnonzero(values > 5)]
    uncertain_count = 0
    for value in [1, 2, 3, 4, 5, 6, 7, 8]:
        losses = (deviances[2] - deviances[1])[(values >= value) & (values <= 5)]
        if value > 5:
            losses = (deviances[1] - deviances[2])[(values > 5) & (values <= value)]
        pvalue = 2 * stats.norm.sf(losses.sum() / np.linalg.norm(losses))
        uncertain_count += 2 * min(pvalue, 1)
    actual = compute_cut_variances(
        STUMP, sample, rows, lambda node, indices: deviances[node, indices]
    )
    np.testing.assert_allclose(actual, [uncertain_count * (1 / 12 + 1 / 8), 0, 0])


def test_pvalue_is_near_that_of_a_maximum_over_cuts():
    walks = np.random.default_rng(0).normal(size=(4000, 1000)).cumsum(axis=1)
    sizes = np.arange(100, 901)
    bridges = walks[:, sizes - 1] - walks[:, -1:] * sizes / 1000
    critical_value = np.quantile(
        (bridges**2 / (sizes * (1 - sizes / 1000))).max(1), 0.95
    )
    log_p = compute_split_log_pvalues(
        STUMP, make_sample(np.arange(1000.0)), np.full(3, critical_value), 1, 9
    )
    assert np.exp(log_p[0]) == pytest.approx(0.05, abs=0.015)
