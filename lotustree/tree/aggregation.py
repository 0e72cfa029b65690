"""Aggregate the training rows into a form that is independent of their order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lotustree.formula.variables import Regressor, Variable
from lotustree.glm.family import LOGIT, Family


@dataclass(frozen=True)
class AggregatedData:
    """Distinct rows with their frequencies, sorted by value.

    Results are thus independent of row order, and frequency weights are equivalent to
    repeated rows. A fold or a resample is another vector of counts.

    Attributes
    ----------
    columns : ndarray
        The encoded data, ``columns[column, row]``, neither copied nor reordered.
    rows : ndarray of int
        For each distinct row, the index in `columns` of a row with its values. The
        other vectors follow this order.
    y : ndarray
        0 or 1, or a class code, as floats.
    counts : ndarray
        The frequency of each distinct row, as floats.
    offset, sampling_weights, clusters : ndarray or None
        Clusters are codes from 0.
    order : ndarray of int32
        For each variable, the distinct rows by increasing value, missing values last.
    variables, regressors : tuple
        The split variables, and the regressors of the logistic models.
    """

    columns: np.ndarray
    rows: np.ndarray
    y: np.ndarray
    counts: np.ndarray
    offset: np.ndarray | None
    sampling_weights: np.ndarray | None
    clusters: np.ndarray | None
    order: np.ndarray
    variables: tuple[Variable, ...]
    regressors: tuple[Regressor, ...]
    family: Family = LOGIT

    @cached_property
    def weights(self) -> np.ndarray:
        """Each distinct row's count, times its sampling weight if it has one."""
        if self.sampling_weights is None:
            return self.counts
        return self.counts * self.sampling_weights

    @property
    def has_unknown_variance(self) -> bool:
        """Whether tests need a sandwich, as the model omits a row's variance."""
        return not self.family.is_binary or self.sampling_weights is not None

    @cached_property
    def has_missing(self) -> np.ndarray:
        """Whether each column has missing values."""
        return np.isnan(self.columns.min(axis=1, initial=0))

    @property
    def cluster_count(self) -> int:
        """The number of clusters that have rows; 0 without clusters."""
        if self.clusters is None:
            return 0
        return int(np.count_nonzero(np.bincount(self.clusters, self.counts)))

    def get_missing_mask(self, columns: Iterable[int]) -> np.ndarray:
        """Return whether each distinct row has a missing value in `columns`."""
        is_missing = np.zeros(self.columns.shape[1], bool)
        for column in columns:
            if self.has_missing[column]:
                is_missing |= np.isnan(self.columns[column])
        return is_missing[self.rows]

    def with_counts(self, counts: np.ndarray) -> AggregatedData:
        """Return the same rows with other counts, of which some may be 0."""
        return replace(self, counts=counts)

    def select_counted_rows(self, counts: np.ndarray) -> AggregatedData:
        """Return the rows whose `counts` are positive, with those counts."""
        is_kept = counts > 0
        vectors = {
            name: vector[is_kept]
            for name in ("rows", "y", "offset", "sampling_weights", "clusters")
            if (vector := getattr(self, name)) is not None
        }
        new_indices = is_kept.cumsum(dtype=self.order.dtype) - 1
        order = new_indices[self.order[is_kept[self.order]]]
        order = order.reshape(len(self.order), is_kept.sum())
        return replace(self, counts=counts[is_kept], order=order, **vectors)

    def __sizeof__(self) -> int:
        # joblib scatters an argument to a Dask cluster once only if its size is large.
        return self.columns.nbytes + self.order.nbytes


def aggregate_rows(
    columns: np.ndarray,
    y: np.ndarray,
    variables: Sequence[Variable],
    regressors: Sequence[Regressor],
    *,
    counts: np.ndarray | None = None,
    offset: np.ndarray | None = None,
    sampling_weights: np.ndarray | None = None,
    clusters: np.ndarray | None = None,
    family: Family = LOGIT,
) -> AggregatedData:
    """Sort and merge equal rows, dropping those with missing `y` or zero count."""
    is_used = ~np.isnan(y) if counts is None else ~np.isnan(y) & (counts > 0)
    input_rows = np.flatnonzero(is_used)
    extra_vectors = [
        vector
        for vector in (y, offset, sampling_weights, clusters)
        if vector is not None
    ]
    rank = _compute_lexicographic_ranks(
        (vector[input_rows] for vector in (*columns, *extra_vectors)), len(input_rows)
    )
    rows = np.empty(rank.max(initial=-1) + 1, np.int64)
    rows[rank] = input_rows
    merged_counts = np.bincount(rank, None if counts is None else counts[input_rows])
    order = np.empty((len(variables), len(rows)), np.int32)
    for sorted_rows, variable in zip(order, variables, strict=True):
        sorted_rows[:] = _argsort_missing_last(columns[variable.column, rows])
    return AggregatedData(
        columns,
        rows,
        y[rows],
        merged_counts.astype(float),
        None if offset is None else offset[rows],
        None if sampling_weights is None else sampling_weights[rows],
        None if clusters is None else np.unique(clusters[rows], return_inverse=True)[1],
        order,
        tuple(variables),
        tuple(regressors),
        family=family,
    )


def _rank_small_integers(values: np.ndarray) -> np.ndarray | None:
    """Rank integers of range below 2**15 without sorting; otherwise return None."""
    subsample = values[:: len(values) // 16 + 1]
    if (subsample % 1 > 0).any():
        return None
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not high - low < 2**15 - 2:
        return None
    offsets = np.fmin(values - low, high - low + 1)
    ranks = offsets.astype(np.int16)
    return ranks if (ranks == offsets).all() else None


def _argsort_missing_last(values: np.ndarray) -> np.ndarray:
    if (ranks := _rank_small_integers(values)) is not None:
        return np.argsort(ranks, kind="stable")
    # numpy's vectorised sort is not used for arrays that contain NaN.
    return np.argsort(np.fmin(values, np.inf))


def _compute_dense_ranks(values: np.ndarray) -> tuple[np.ndarray, int]:
    distinct, rank = np.unique(values, return_inverse=True)
    return rank, len(distinct)


def _compute_lexicographic_ranks(
    vectors: Iterator[np.ndarray], row_count: int
) -> np.ndarray:
    """Rank rows lexicographically, reading `vectors` only until no ties remain."""
    key, key_count = np.zeros(row_count, np.int64), 1
    for values in vectors:
        if (rank := _rank_small_integers(values)) is None:
            rank, distinct_count = _compute_dense_ranks(np.fmin(values, np.inf))
        else:
            distinct_count = int(rank.max()) + 1
        key, key_count = key * distinct_count + rank, key_count * distinct_count
        if (
            key_count * max(row_count, 2**15) >= 2**62
            or distinct_count > row_count // 8
        ):
            key, key_count = _compute_dense_ranks(key)
            if key_count == row_count:
                return key
            if key_count > 0.75 * row_count:
                # Only the rows that are still tied need the later vectors.
                tied_rows, tie_ranks = (
                    np.flatnonzero(np.bincount(key)[key] > 1),
                    np.zeros_like(key),
                )
                tie_ranks[tied_rows] = _compute_lexicographic_ranks(
                    (vector[tied_rows] for vector in vectors), len(tied_rows)
                )
                return _compute_dense_ranks(key * row_count + tie_ranks)[0]
    return _compute_dense_ranks(key)[0]
