"""The record of a fitted MLRP model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd

from lotustree.inference.adjustment import SelectionAdjustment
from lotustree.inference.intervals import UncertainEstimates
from lotustree.methods.mlrp.covariance import (
    build_unadjusted_covariance,
    compute_coefficient_biases,
)
from lotustree.methods.mlrp.reporting.records import MlrpDescription
from lotustree.methods.mlrp.search.estimates import (
    Estimates,
)
from lotustree.methods.mlrp.search.growth_path import FitParameters
from lotustree.reporting.selection import describe_selection
from lotustree.results.record import FittedModel


@dataclass(frozen=True, eq=False, repr=False)
class FittedMLRPModel(FittedModel):
    """The fields of a saved MLRP model.

    Attributes
    ----------
    imputed_estimates : Estimates or None
        If `estimates` come from the complete rows under ``missing="regression"``, the
        fit to all rows with imputed covariates, which predicts the incomplete rows.
    """

    parameters: FitParameters
    estimates: Estimates
    imputed_estimates: Estimates | None
    selection_adjustment: SelectionAdjustment

    def predict_log_probabilities(
        self, columns: np.ndarray, nodes: np.ndarray, estimates: Estimates | None = None
    ) -> np.ndarray:
        """Return ``[class, row]``. Complete rows use `estimates`, if it is given."""
        values = (estimates or self.estimates).compute_log_probabilities(columns, nodes)
        if self.imputed_estimates is not None:
            rows = self.find_incomplete_rows(columns)
            values[:, rows] = self.imputed_estimates.compute_log_probabilities(
                columns.take(rows, 1), nodes[rows]
            )
        return values

    def predict_points(self, columns: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return the rows' points ``[dimension, row]`` in the space of `estimates`.

        At reduced dimension `imputed_estimates` has other class points, so its rows get
        the point whose centered log-probabilities are nearest in least squares.
        """
        points = self.estimates.compute_subject_points(columns, nodes)
        if self.imputed_estimates is not None:
            rows, classes = self.find_incomplete_rows(columns), self.estimates.classes
            scores = self.imputed_estimates.compute_log_probabilities(
                columns.take(rows, 1), nodes[rows]
            ) + (classes**2).sum(axis=1, keepdims=True)
            axes = 2 * (classes - classes.mean(axis=0))
            points[:, rows] = np.linalg.pinv(axes) @ (scores - scores.mean(axis=0))
        return points

    def find_incomplete_rows(self, columns: np.ndarray) -> np.ndarray:
        """Return the rows that `imputed_estimates` predicts."""
        # The completeness column follows the regressors and their indicators.
        return np.flatnonzero(np.isnan(columns[len(self.encoder.regressors)]))

    @property
    def class_labels(self) -> pd.Index:
        """The class labels, the reference first."""
        return pd.Index(list(self.encoder.classes), name="class")

    @cached_property
    def model_description(self) -> MlrpDescription:
        """The tree, estimates and covariate names, for display."""
        names = {
            regressor.column: regressor.name for regressor in self.encoder.regressors
        }
        imputation = self.encoder.design_spec.imputation
        used_names = tuple(
            names.pop(column) for column in self.estimates.columns.tolist()
        )
        uses_complete_rows = self.imputed_estimates is not None
        indicators = imputation.indicator_columns if imputation else []
        dropped_names = tuple(names[c] for c in names if c not in indicators)
        return MlrpDescription(
            self.description,
            self.parameters,
            self.estimates,
            used_names,
            dropped_names,
            imputation is not None,
            uses_complete_rows,
        )

    @cached_property
    def adjusted_description(self) -> MlrpDescription:
        """`model_description`, with standard errors adjusted for model selection."""
        adjustment, errors = self.selection_adjustment, self.estimates.standard_errors
        biases = compute_coefficient_biases(self.tree, adjustment, self.estimates)
        adjusted = np.hypot(
            adjustment.factor * errors,
            np.sqrt(biases.compute_variances()).reshape(errors.shape),
        )
        return replace(
            self.model_description,
            estimates=replace(self.estimates, standard_errors=adjusted),
            selection_note=describe_selection(
                self.parameters.selection, adjustment, adjusted, errors
            ),
        )

    @property
    def coefficients(self) -> np.ndarray:
        """The estimates, in the order of `params`."""
        return self.model_description.coefficients.ravel()[self._params_indices]

    @property
    @override
    def coefficient_estimates(self) -> UncertainEstimates:
        estimates = self.adjusted_description.coefficient_estimates
        return estimates[np.unravel_index(self._params_indices, estimates.values.shape)]

    @override
    def build_covariance_matrix(self) -> np.ndarray:
        matrix = build_unadjusted_covariance(self.estimates, self.tree.is_leaf)
        adjustment = self.selection_adjustment
        biases = compute_coefficient_biases(self.tree, adjustment, self.estimates)
        matrix = adjustment.adjust_for_selection(matrix) + biases.build_covariance()
        return matrix[np.ix_(self._params_indices, self._params_indices)]

    @property
    @override
    def parameter_ids(self) -> np.ndarray:
        return self._params_indices

    @override
    def count_parameters(self) -> int:
        leaf_count, covariate_count = self.leaf_count, len(self.estimates.columns)
        count = self.parameters.count_parameters(leaf_count, covariate_count)
        # With few leaves and covariates, not every coordinate is identified.
        return min(count + leaf_count - 1, super().count_parameters())

    @property
    def _params_indices(self) -> np.ndarray:
        """For each of `params`, its flat index in `Estimates.standard_errors`."""
        errors = self.estimates.standard_errors
        # Its rows are the leaves' intercepts, then the slopes that they share.
        indices = np.arange(errors.size).reshape(errors.shape)
        intercepts, slopes = np.split(indices, [self.leaf_count])
        repeated = np.broadcast_to(slopes.T, (self.leaf_count, *slopes.T.shape))
        return np.dstack([intercepts, repeated]).ravel()

    @property
    def parameter_indices(self) -> tuple[np.ndarray, ...]:
        """For each of `params`, its row and column in `Estimates.standard_errors`."""
        shape = self.estimates.standard_errors.shape
        return np.unravel_index(self._params_indices, shape)

    def tabulate_profiled_estimates(self) -> UncertainEstimates:
        """Return `profiled_estimates`, shaped as `Estimates.standard_errors`."""
        indices = np.unique(self._params_indices, return_index=True)[1]
        shape = self.estimates.standard_errors.shape
        return self.profiled_estimates[indices.reshape(shape)]

    @override
    def make_node_columns(self) -> dict[str, Any]:
        return {
            "class": self.class_labels[
                self.estimates.class_probabilities.argmax(axis=1)
            ].array
        }
