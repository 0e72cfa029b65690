"""The parts of `evaluate` and `cross_validate` that the three methods share."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.frames import FrameReader
from lotustree.formula.variables import Level
from lotustree.results.clusters import encode_held_out_clusters
from lotustree.results.cross_validation import check_fold_classes, predict_out_of_fold
from lotustree.results.evaluation import tabulate_groups
from lotustree.results.fit_call import FitCall
from lotustree.results.record import FittedModel
from lotustree.results.scored_rows import ScoredRows, group_rows

_APPARENT_NOTE = (
    "apparent, and so optimistic: these are the training rows. Use cross_validate() "
    "to estimate it for new rows"
)


class EvaluationRows(NamedTuple):
    """The rows that have a response and a positive weight, routed to their leaves.

    `weights` have the same sum as `counts`. `skipped_count` is the number of rows
    that had no response, and `is_used` marks the selected rows in the input.
    """

    encoded: Encoded
    leaves: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    skipped_count: float
    is_used: np.ndarray


class EvaluationMixin:
    """The evaluation of a fitted tree. `fit` sets `_fit_call`."""

    _model: FittedModel
    _fit_call: FitCall | None = None

    @abstractmethod
    def _get_estimator(self, caller_name: str) -> Any: ...

    @abstractmethod
    def _route_rows(
        self, data: Any, encoder: Encoder | None = None, **options: Any
    ) -> tuple[Encoded, np.ndarray]: ...

    @abstractmethod
    def _compute_scores(self, encoded: Encoded, leaves: np.ndarray) -> np.ndarray:
        """Return the predictions of the model and the baseline, as in `ScoredRows`."""

    @abstractmethod
    def _evaluate_scores(self, rows: ScoredRows) -> Any:
        """Return the method's evaluation of `rows`."""

    def cross_validate(self, cv: Any = 10) -> Any:
        """Evaluate out-of-fold predictions of the whole procedure.

        Each fold repeats the encoding, imputation, search, sizing and baseline, with
        the arguments of `fit`, and then any call of `prune`. The metrics are those
        of the pooled predictions.

        Parameters
        ----------
        cv : int or list
            The number of folds. They are stratified by the response, keep clusters
            whole, and depend on the `seed` of `fit` but not on the row order. Or a
            list of ``(train, test)`` row positions, as scikit-learn's splitters give.

        Returns
        -------
        Evaluation, RegressionEvaluation or ClassEvaluation
            As `evaluate` returns.
        """
        training = self._get_estimator("cross_validate").training
        if self._fit_call is None:
            raise LotusError(
                "cross_validate repeats the search, which refit() does not run. Call "
                "it on the results of fit()."
            )
        rows, skipped_count, note = predict_out_of_fold(
            self._fit_call, training, cv, EvaluationMixin._score_test_rows
        )
        return self._add_notes(self._evaluate_scores(rows), skipped_count, note)

    def _record_pruning(self, pruned: Self, leaf_limit: int) -> Self:
        """Return `pruned`, set to repeat ``prune(leaf_limit)`` in `cross_validate`."""
        if (call := self._fit_call) is not None:
            leaf_limits = *call.leaf_limits, leaf_limit
            vars(pruned)["_fit_call"] = replace(call, leaf_limits=leaf_limits)
        return pruned

    def _score_test_rows(
        self, data: pd.DataFrame, classes: tuple[Level, ...], **options: Any
    ) -> np.ndarray:
        encoder = self._model.evaluation_encoder
        check_fold_classes(encoder.classes, classes)
        return self._compute_scores(*self._route_rows(data, encoder, **options))

    def _evaluate_data(self, data: Any, by: Any, groups: Any, **options: Any) -> Any:
        """Implement `evaluate`; `options` are the offset and the exposure."""
        model = self._model
        selected = self._select_evaluation_rows(
            data, encoder=model.evaluation_encoder, **options
        )
        if data is not None:
            clusters = encode_held_out_clusters(
                model.cluster_spec, data, selected.is_used, "data", groups
            )
        elif groups is None:
            clusters = self._get_estimator("evaluate").training.encoded.clusters
        else:
            raise LotusError("groups names the clusters of data, so pass data too.")
        rows = ScoredRows(
            selected.encoded.y,
            self._compute_scores(selected.encoded, selected.leaves),
            selected.weights,
            selected.counts,
            None if clusters is None else clusters[selected.is_used],
        )
        evaluation = self._evaluate_scores(rows)
        if by is not None:
            labels, indices = group_rows(self._read_by_column(data, by, selected), by)
            parts = [self._evaluate_scores(rows.take_rows(i)) for i in indices]
            evaluation = replace(evaluation, by_group=tabulate_groups(labels, parts))
        is_apparent = data is None or self._is_training_data(data, evaluation)
        note = _APPARENT_NOTE if is_apparent else ""
        return self._add_notes(evaluation, selected.skipped_count, note)

    def _is_training_data(self, data: Any, evaluation: Any) -> bool:
        if self._fit_call is not None and self._fit_call.is_training_data(data):
            return True
        # A saved or refitted model can compare only the row count and the deviance.
        model = self._model
        return evaluation.nobs == model.row_count and math.isclose(
            evaluation.deviance * evaluation.nobs,
            model.node_deviance[model.tree.is_leaf].sum(),
            rel_tol=1e-6,
        )

    def _read_by_column(self, data: Any, by: Any, rows: EvaluationRows) -> pd.Series:
        """Return the value of `by` for each of `rows`."""
        if not isinstance(by, str):
            raise TypeError(
                f'by must be "node" or the name of a column, not {type(by).__name__}.'
            )
        if by == "node":
            return pd.Series(self._model.tree.numbers[rows.leaves])
        if data is None:
            if self._fit_call is None:
                raise LotusError(f"by={by!r} names a column, so pass data too.")
            data = self._fit_call.inputs.frame
        column = FrameReader(data)[by]
        # Each row of a table of counts is encoded twice.
        return column.take(np.flatnonzero(rows.is_used) % len(column))

    def _add_notes(self, evaluation: Any, skipped_count: float, note: str) -> Any:
        model = self._model
        return replace(
            evaluation,
            skipped=round(skipped_count),
            _baseline_note=model.baseline.describe_terms(model.family_terms.model),
            _sample_note=note,
        )

    def _select_evaluation_rows(self, data: Any, **options: Any) -> EvaluationRows:
        encoded, leaves = self._route_rows(data, response=True, **options)
        counts = np.ones(len(leaves)) if encoded.counts is None else encoded.counts
        weights = counts
        if encoded.sampling_weights is not None:
            weights = counts * encoded.sampling_weights
        is_unlabeled = np.isnan(encoded.y)
        is_used = ~is_unlabeled & (weights > 0)
        rows = np.flatnonzero(is_used)
        if not len(rows):
            response = self._model.encoder.response
            raise LotusError(f"No row has a value of {response} to evaluate against.")
        offset = None if encoded.offset is None else encoded.offset[rows]
        columns, index = encoded.columns.take(rows, 1), encoded.index[rows]
        return EvaluationRows(
            encoded=Encoded(columns, encoded.y[rows], None, None, offset, index),
            leaves=leaves[rows],
            weights=weights[rows] * (counts[rows].sum() / weights[rows].sum()),
            counts=counts[rows],
            skipped_count=counts[is_unlabeled].sum(),
            is_used=is_used,
        )
