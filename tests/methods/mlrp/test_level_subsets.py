"""The heuristic search for a level subset, against exhaustive enumeration."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import xlogy

from lotustree import mlrp


def compute_deviance(counts):
    return -2 * xlogy(counts, counts / counts.sum(axis=-1, keepdims=True)).sum(axis=-1)


def compute_relative_gain(seed, level_count, class_count):
    rng = np.random.default_rng(seed)
    counts = 1 + rng.poisson(rng.gamma(1, 10, (level_count, class_count)))
    sets = np.arange(1, 2 ** (level_count - 1))[:, None] >> np.arange(level_count) & 1
    min_deviance = (
        compute_deviance(sets @ counts) + compute_deviance((1 - sets) @ counts)
    ).min()
    levels, y = np.indices(counts.shape).reshape(2, -1)
    model = mlrp(
        "y ~ c(g)", pd.DataFrame({"g": levels, "y": y}), freq_weights=counts.ravel()
    )
    root_deviance, split_deviance = model.fit(min_leaf=1, max_depth=1).pruning_table[
        "deviance"
    ]
    return (root_deviance - split_deviance) / (root_deviance - min_deviance)


@given(st.integers(0, 10**6), st.integers(2, 10), st.integers(2, 6))
def test_subset_is_optimal_up_to_ten_levels(seed, level_count, class_count):
    assert compute_relative_gain(seed, level_count, class_count) == pytest.approx(1)


@given(st.integers(0, 10**6))
def test_subset_is_optimal_for_two_classes(seed):
    assert compute_relative_gain(seed, 13, 2) == pytest.approx(1)


@given(st.integers(0, 10**6), st.integers(3, 10))
def test_subset_is_near_optimal_for_many_levels_and_classes(seed, class_count):
    assert compute_relative_gain(seed, 13, class_count) > 0.95
