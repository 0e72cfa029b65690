"""Cross-validation folds, sample splitting and bootstrap resamples."""

from typing import NamedTuple

import numpy as np

from lotustree.tree.aggregation import AggregatedData

# Each use of the seed has an independent random stream.
FOLD_STREAM, HALVES_STREAM, BOOTSTRAP_STREAM, SIMULATION_STREAM = range(4)

# Below this row count, one cross-validation is too variable, so it is repeated.
_REPEAT_ROW_THRESHOLD, _REPEAT_COUNT = 1000, 5
# Rows with larger counts are divided multinomially instead of being expanded.
_MAX_EXPANDED_COUNT = 20


class Fold(NamedTuple):
    """A held-out fold: indices of distinct rows, and their held-out counts."""

    row_indices: np.ndarray
    counts: np.ndarray

    def get_training_counts(
        self, data: AggregatedData, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the counts of `data` minus those of this fold."""
        counts = np.positive(data.counts, out=out)
        counts[self.row_indices] -= self.counts
        return counts


def make_generator(seed: int, stream: int, replicate: int = 0) -> np.random.Generator:
    """Return the random generator for one `replicate` of one `stream`."""
    return np.random.default_rng([seed, stream, replicate])


def draw_folds(data: AggregatedData, fold_count: int, seed: int) -> list[Fold]:
    """Return the held-out folds, from five repeats if `data` has under 1000 rows."""
    repeats = _REPEAT_COUNT if data.counts.sum() < _REPEAT_ROW_THRESHOLD else 1
    rng = make_generator(seed, FOLD_STREAM)
    return [
        fold for _ in range(repeats) for fold in assign_folds(data, fold_count, rng)
    ]


def assign_folds(
    data: AggregatedData, fold_count: int, rng: np.random.Generator
) -> list[Fold]:
    """Assign rows to folds at random, stratified by response, with clusters intact."""
    row_count = len(data.counts)
    if data.clusters is not None:
        fold = _assign_clusters(data, data.clusters, fold_count, rng)
        fold_rows = [
            np.flatnonzero((fold == fold_index) & (data.counts > 0))
            for fold_index in range(fold_count)
        ]
        return [
            Fold(row_indices, data.counts[row_indices]) for row_indices in fold_rows
        ]
    is_frequent = data.counts > _MAX_EXPANDED_COUNT
    copies = np.repeat(
        np.arange(row_count), np.where(is_frequent, 0, data.counts).astype(np.int64)
    )
    rng.shuffle(copies)
    # Class codes get numpy's radix sort.
    strata = data.y.astype(np.int16) if data.family.is_binary else data.y
    copies = copies[np.argsort(strata[copies], kind="stable")]
    frequent_counts = rng.multinomial(
        data.counts[is_frequent].astype(np.int64), np.full(fold_count, 1 / fold_count)
    )
    folds = []
    for fold_index in range(fold_count):
        counts = np.bincount(copies[fold_index::fold_count], minlength=row_count)
        counts[is_frequent] = frequent_counts[:, fold_index]
        row_indices = np.flatnonzero(counts)
        count_dtype = np.min_scalar_type(counts.max(initial=0))
        folds.append(
            Fold(row_indices.astype(np.int32), counts[row_indices].astype(count_dtype))
        )
    return folds


def _assign_clusters(
    data: AggregatedData,
    clusters: np.ndarray,
    fold_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return each row's fold index, stratifying clusters by event rate."""
    cluster_sizes = np.bincount(clusters, data.counts)
    shuffled = rng.permutation(np.flatnonzero(cluster_sizes))
    event_rates = (
        np.bincount(clusters, data.counts * data.y)[shuffled] / cluster_sizes[shuffled]
    )
    # Each block of clusters with similar event rates gets its own fold permutation.
    blocks = np.tile(np.arange(fold_count), (-(-len(shuffled) // fold_count), 1))
    assignments = rng.permuted(blocks, axis=1).ravel()[: len(shuffled)]
    cluster_folds = np.full(len(cluster_sizes), -1)
    cluster_folds[shuffled[np.argsort(event_rates, kind="stable")]] = assignments
    return cluster_folds[clusters]


def draw_bootstrap_counts(data: AggregatedData, rng: np.random.Generator) -> np.ndarray:
    """Return the counts of a bootstrap sample of the rows, or of whole clusters."""
    if data.clusters is None:
        total = data.counts.sum()
        return rng.multinomial(int(total), data.counts / total).astype(float)
    cluster_sizes = np.bincount(data.clusters, data.counts)
    nonempty_clusters = np.flatnonzero(cluster_sizes)
    draw_counts = np.bincount(
        rng.choice(nonempty_clusters, len(nonempty_clusters)),
        minlength=len(cluster_sizes),
    )
    return data.counts * draw_counts[data.clusters]
