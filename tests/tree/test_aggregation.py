import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from lotustree.tree.aggregation import aggregate_rows


@given(
    seed=st.integers(0, 10**6),
    digits=st.integers(0, 4),
    duplicate_count=st.integers(0, 60),
)
def test_aggregation_matches_numpy_unique(seed, digits, duplicate_count):
    rng = np.random.default_rng(seed)
    rows = np.c_[rng.normal(size=(200, 3)).round(digits), rng.integers(0, 2, 200)]
    rows = np.r_[rows, rows[rng.integers(0, 200, duplicate_count)]]
    rows[rng.random(len(rows)) < 0.1, rng.integers(0, 3)] = 0.5
    data = aggregate_rows(rows.T[:3].copy(), rows[:, 3], [], [])
    distinct, counts = np.unique(rows + 0.0, axis=0, return_counts=True)
    assert_array_equal(rows[data.rows], distinct)
    assert_array_equal(data.counts, counts)
