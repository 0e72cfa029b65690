import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lotustree.tree.aggregation import aggregate_rows
from lotustree.tree.resampling import assign_folds, draw_bootstrap_counts, draw_folds

SEEDS = st.integers(0, 10**6)


def make_random_data(rng, max_count, clustered=False, row_count=120):
    y = (rng.random(row_count) < 0.3).astype(float)
    counts = rng.integers(1, max_count + 1, row_count).astype(float)
    clusters = np.arange(row_count) // 4 if clustered else None
    return aggregate_rows(
        rng.random((1, row_count)), y, [], [], counts=counts, clusters=clusters
    )


def get_held_out_counts(data, folds):
    return np.array([data.counts - fold.get_training_counts(data) for fold in folds])


@given(SEEDS, st.sampled_from([1, 5, 10**6]), st.booleans(), st.integers(2, 10))
def test_folds_partition_the_counts(seed, max_count, clustered, fold_count):
    rng = np.random.default_rng(seed)
    data = make_random_data(rng, max_count, clustered)
    counts = get_held_out_counts(data, assign_folds(data, fold_count, rng))
    assert np.array_equal(counts.sum(axis=0), data.counts)
    if clustered:
        sizes = np.array(
            [np.bincount(data.clusters, fold_counts) for fold_counts in counts]
        )
        assert (np.count_nonzero(sizes, axis=0) == 1).all()
    elif max_count <= 5:
        assert np.ptp(counts @ data.y) <= 1


@given(SEEDS, st.booleans())
def test_bootstrap_preserves_row_count_or_cluster_count(seed, clustered):
    rng = np.random.default_rng(seed)
    data = make_random_data(rng, 5, clustered)
    counts = draw_bootstrap_counts(data, rng)
    assert not np.array_equal(counts, data.counts)
    if not clustered:
        assert counts.sum() == data.counts.sum()
        return
    cluster_draws = set(zip(data.clusters, counts / data.counts, strict=True))
    assert (
        len(cluster_draws) == sum(draw_count for _, draw_count in cluster_draws) == 30
    )


def test_small_datasets_get_five_repeats():
    rng = np.random.default_rng(0)
    sizes = [
        len(draw_folds(make_random_data(rng, 1, row_count=row_count), 10, 0))
        for row_count in (999, 1000)
    ]
    assert sizes == [50, 10]
