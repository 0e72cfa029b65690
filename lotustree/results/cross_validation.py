"""Out-of-fold predictions of a whole fitting procedure."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lotustree.errors import LotusError, LotusWarning, warn
from lotustree.formula.encoder import Encoded
from lotustree.formula.messages import format_values
from lotustree.formula.variables import Level
from lotustree.reporting.numbers import format_quantity
from lotustree.results.estimator import TrainingData
from lotustree.results.fit_call import FitCall
from lotustree.results.options import check_integer
from lotustree.results.scored_rows import ScoredRows
from lotustree.tree.resampling import SIMULATION_STREAM, assign_folds, make_generator

# The folds must be independent of those that size the tree.
_OUTER_FOLD_STREAM = SIMULATION_STREAM + 1


class _Split(NamedTuple):
    """The positions of a fold's training and test rows, and their frequencies."""

    train: np.ndarray
    train_counts: np.ndarray
    test: np.ndarray
    test_counts: np.ndarray


def predict_out_of_fold(
    call: FitCall,
    training: TrainingData,
    cv: Any,
    compute_scores: Callable[..., np.ndarray],
) -> tuple[ScoredRows, float, str]:
    """Repeat `call` in each fold of `cv`, and score the fold's test rows.

    ``compute_scores(results, data, classes, offset=, exposure=)`` gives
    `ScoredRows.scores`. Returns the pooled test rows, the count of rows with no
    response, and a note for the report.
    """
    inputs, clusters = call.inputs, training.encoded.clusters
    row_count = len(inputs.frame)
    with warnings.catch_warnings(action="ignore", category=LotusWarning):
        encoder, encoded = inputs.encode_rows()  # `fit` has issued its warnings
    frequencies = inputs.read_frequencies()
    counts = np.ones(len(encoded.y)) if encoded.counts is None else encoded.counts
    weights = np.ones(len(counts))
    if encoded.sampling_weights is not None:
        weights = encoded.sampling_weights
    is_used = encoded.used & (weights > 0)
    # A table of counts has two encoded rows for each input row.
    encoded_rows = np.arange(len(counts)).reshape(-1, row_count)
    is_input_used = is_used[encoded_rows].any(axis=0)

    if isinstance(cv, str) or not np.iterable(cv):
        rng = make_generator(call.options.get("seed", 0), _OUTER_FOLD_STREAM)
        splits = _draw_splits(
            replace(encoded, clusters=clusters),
            training,
            frequencies * is_input_used,
            check_integer("cv", cv, 2),
            rng,
        )
        is_tested = np.ones(row_count, bool)
    else:
        splits = _read_splits(cv, frequencies)
        if call.options.get("groups") is not None and clusters is not None:
            _check_whole_clusters(
                splits, np.where(is_input_used, clusters[:row_count], -1)
            )
        test_counts = np.bincount(
            np.concatenate([split.test for split in splits]), minlength=row_count
        )
        is_tested = test_counts > 0
        if clusters is None and test_counts.max() > 1:
            # Repeated predictions of one row are not independent observations.
            clusters = np.resize(np.arange(row_count), len(counts))
    if not (is_tested & is_input_used).any():
        raise LotusError(f"No test row of cv has a value of {encoder.response}.")

    parts = []
    with warnings.catch_warnings(
        record=True, action="always", category=LotusWarning
    ) as caught:
        for number, split in enumerate(splits, 1):
            is_kept = is_input_used[split.test]
            if not len(test := split.test[is_kept]):
                continue
            options = inputs.take_arguments(inputs.options, test)
            try:
                results = call.fit_rows(split.train, split.train_counts)
                scores = compute_scores(
                    results,
                    inputs.frame.take(test),
                    encoder.classes,
                    offset=options.get("offset"),
                    exposure=options.get("exposure"),
                )
            except LotusError as error:
                raise LotusError(
                    f"cross_validate failed in fold {number} of {len(splits)}: {error}"
                ) from error
            shares = split.test_counts[is_kept] / frequencies[test]
            parts += [
                (rows, scores, np.round(counts[rows] * shares))
                for rows in encoded_rows[:, test]
            ]
    rows, scores, fold_counts = (
        np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)
    )
    pooled = ScoredRows(
        encoded.y[rows],
        scores,
        fold_counts * weights[rows],
        fold_counts,
        None if clusters is None else clusters[rows],
    )
    note = "out-of-fold, from repeating the whole fit in "
    note += format_quantity(len(splits), "fold")
    if caught:
        note += f". The folds gave {format_quantity(len(caught), 'warning')}, "
        note += f"starting with: {caught[0].message}"
    is_skipped = np.isnan(encoded.y) & np.resize(is_tested, len(counts))
    return pooled.take_rows(np.flatnonzero(fold_counts)), counts[is_skipped].sum(), note


def check_fold_classes(actual: tuple[Level, ...], expected: tuple[Level, ...]) -> None:
    """Raise if a fold's training rows lack one of the `expected` classes."""
    if absent := [label for label in expected if label not in actual]:
        raise LotusError(
            f"no training row has the class {format_values(absent)}. Merge it with "
            "another class, or drop its rows."
        )


def _draw_splits(
    encoded: Encoded,
    training: TrainingData,
    frequencies: np.ndarray,
    fold_count: int,
    rng: np.random.Generator,
) -> list[_Split]:
    """Divide the input rows' `frequencies` among up to `fold_count` folds."""
    rows, used = encoded.get_input_rows(), np.flatnonzero(frequencies)
    keys = [rows.clusters, rows.sampling_weights, rows.offset, rows.y, *rows.columns]
    if encoded.counts is not None:
        keys = [*encoded.counts.reshape(-1, len(frequencies)), *keys]
    # Sorting by value makes the folds independent of the row order.
    order = used[np.lexsort([key[used] for key in keys if key is not None])]
    sample = replace(
        training.sample,
        y=rows.y[order],
        counts=frequencies[order],
        clusters=None if rows.clusters is None else rows.clusters[order],
    )
    splits = []
    for fold in assign_folds(sample, min(fold_count, int(frequencies.sum())), rng):
        if len(fold.row_indices):
            counts = fold.get_training_counts(sample)
            test = order[fold.row_indices]
            splits.append(
                _Split(order[counts > 0], counts[counts > 0], test, fold.counts)
            )
    return splits


def _read_splits(cv: Any, frequencies: np.ndarray) -> list[_Split]:
    """Validate the ``(train, test)`` pairs in `cv`."""
    splits, row_count = [], len(frequencies)
    for number, pair in enumerate(cv, 1):
        parts = [*map(np.asarray, pair)] if isinstance(pair, tuple | list) else []
        if len(parts) != 2 or not all(
            part.ndim == 1
            and part.dtype.kind in "iu"
            and part.size
            and 0 <= part.min() <= part.max() < row_count
            for part in parts
        ):
            raise LotusError(
                f"Item {number} of cv must be a pair (train, test) of non-empty arrays "
                f"of row positions, from 0 to {row_count - 1}."
            )
        train, test = (part.astype(np.intp) for part in parts)
        if len(shared := np.intersect1d(train, test)):
            raise LotusError(
                f"Item {number} of cv has position {shared[0]} in both train and test. "
                "Remove it from one of them."
            )
        splits.append(_Split(train, frequencies[train], test, frequencies[test]))
    if not splits:
        raise LotusError("cv is empty. Pass a number of folds, or (train, test) pairs.")
    return splits


def _check_whole_clusters(splits: list[_Split], clusters: np.ndarray) -> None:
    """Warn if a split divides one of `clusters`, in which -1 marks an unused row."""
    if any(
        (np.intersect1d(clusters[split.train], clusters[split.test]) >= 0).any()
        for split in splits
    ):
        warn(
            "cv puts rows of one cluster in both train and test, so the metrics are "
            "optimistic for new clusters. Pass a number of folds, which keeps groups "
            "whole."
        )
