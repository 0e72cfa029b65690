"""Compute the fields of an MLRP model's record from its training data."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import override

import numpy as np

from lotustree.formula.encoder import Encoded
from lotustree.inference.adjustment import (
    ADJUSTED_SELECTIONS,
    Selection,
    SelectionAdjustment,
)
from lotustree.inference.calibration import calibrate_adjustment
from lotustree.inference.separation import Separation
from lotustree.inference.shared_slopes import (
    LeafErrors,
    NodeIntercepts,
    estimate_split_biases,
)
from lotustree.methods.base import aggregate_encoded_rows
from lotustree.methods.mlrp.covariance import compute_coefficient_biases
from lotustree.methods.mlrp.record import FittedMLRPModel
from lotustree.methods.mlrp.regrowth import MLRPProcedure
from lotustree.methods.mlrp.search import grower
from lotustree.methods.mlrp.search.design import (
    WhitenedDesign,
    make_complete_row_design,
    make_whitened_design,
)
from lotustree.methods.mlrp.search.estimates import (
    Estimates,
    estimate_from_counts,
    estimate_from_rows,
    select_node_rows,
)
from lotustree.methods.mlrp.search.growth_path import FitParameters, GrowthPath
from lotustree.methods.mlrp.search.multinomial import fit_multinomial
from lotustree.methods.mlrp.separation import profile_mlrp_coefficients
from lotustree.results.baseline import BaselineModel
from lotustree.results.baseline_fit import fit_baseline
from lotustree.results.estimator import TrainingData, TreeEstimator
from lotustree.results.imputation import has_enough_complete_rows
from lotustree.results.selection import check_refit_classes, remove_empty_branches

_STOP_REASON_LABELS = {
    grower.STOP_PURE: "pure",
    grower.STOP_MIN_LEAF: "too few rows to split",
    grower.STOP_MAX_DEPTH: "at max_depth",
    grower.STOP_NO_SPLIT: "no suitable split",
}


@dataclass(frozen=True)
class MLRPTraining(TrainingData):
    """The training data and the growth path of the tree."""

    design: WhitenedDesign
    parameters: FitParameters
    growth: GrowthPath


class MLRPEstimator(TreeEstimator[MLRPTraining], FittedMLRPModel):
    """Computes each field on first use."""

    @cached_property
    @override
    def parameters(self) -> FitParameters:
        return self.training.parameters

    @cached_property
    @override
    def estimates(self) -> Estimates:
        design, is_complete = self._select_reported_design()
        estimates = self._estimate_design(design, is_complete)
        return estimates if is_complete is None else self._summarize_all_rows(estimates)

    def _select_reported_design(self) -> tuple[WhitenedDesign, np.ndarray | None]:
        """Return the design of `estimates`, and the mask if it uses complete rows."""
        sample, imputation = self.training.sample, self.encoder.design_spec.imputation
        if imputation is None or self.imputed_estimates is None:
            return self.training.design, None
        is_complete = ~sample.get_missing_mask([imputation.completeness_column])
        design = make_complete_row_design(
            sample, self.parameters.n_classes, len(imputation.centers), is_complete
        )
        return design, is_complete

    @cached_property
    @override
    def imputed_estimates(self) -> Estimates | None:
        sample, imputation = self.training.sample, self.encoder.design_spec.imputation
        if imputation is None or not has_enough_complete_rows(imputation, sample):
            return None
        estimates = self._estimate_design(self.training.design)
        return replace(estimates, point_loadings=None, shared_loadings=None)

    def _estimate_design(
        self, design: WhitenedDesign, is_complete: np.ndarray | None = None
    ) -> Estimates:
        parameters = self.parameters
        if not parameters.reduced and not len(design.x):
            return estimate_from_counts(
                self.tree, self.node_counts.class_counts, parameters.smoothing
            )
        start_points = (
            self.training.growth.classes[self.pruning_path.chosen]
            if parameters.reduced
            else None
        )
        return estimate_from_rows(
            self.tree, self.sample_leaves, design, parameters, start_points, is_complete
        )

    def _summarize_all_rows(self, estimates: Estimates) -> Estimates:
        """Recompute the node summaries of a complete-row fit over all rows."""
        sample, tree, nodes = self.training.sample, self.tree, self.sample_leaves
        columns, labels = sample.columns.take(sample.rows, 1), sample.y.astype(np.intp)
        node_count, depths = len(tree.nodes), tree.nodes["depth"]
        log_probabilities = self.predict_log_probabilities(columns, nodes, estimates)
        totals = np.zeros((node_count, len(log_probabilities)))
        np.add.at(totals, nodes, (np.exp(log_probabilities) * sample.counts).T)
        totals = tree.sum_over_descendants(totals)
        deviance = np.zeros(node_count)
        # Each pass moves the rows at the deepest level up to their parents.
        nodes = nodes.copy()
        for depth in range(depths.max(), -1, -1):
            rows = np.flatnonzero(depths[nodes] == depth)
            observed = self.predict_log_probabilities(
                columns.take(rows, 1), nodes[rows], estimates
            )[labels[rows], np.arange(len(rows))]
            losses = -2 * sample.counts[rows] * observed
            deviance += np.bincount(nodes[rows], losses, node_count)
            nodes[rows] = tree.nodes["parent"][nodes[rows]]
        probabilities = totals / totals.sum(axis=1, keepdims=True)
        return replace(estimates, class_probabilities=probabilities, deviance=deviance)

    @cached_property
    @override
    def baseline(self) -> BaselineModel:
        sample, missing = self.training.sample, self.parameters.missing
        return fit_baseline(self.encoder, sample, missing, fit_multinomial)

    @cached_property
    @override
    def separation(self) -> Separation:
        design, is_complete = self._select_reported_design()
        node_rows = select_node_rows(self.tree, self.sample_leaves, is_complete)
        leaf_rows = list(compress(node_rows, self.tree.is_leaf))
        return profile_mlrp_coefficients(self, design, leaf_rows)

    @cached_property
    @override
    def node_deviance(self) -> np.ndarray:
        return self.estimates.deviance

    @cached_property
    @override
    def node_notes(self) -> tuple[str, ...]:
        stop_reasons = self.training.growth.stop_reason[self.grown_indices]
        labels = {0: self.pruned_leaf_note, **_STOP_REASON_LABELS}
        return tuple(
            labels[reason] * is_leaf
            for reason, is_leaf in zip(
                stop_reasons, self.tree.is_leaf.tolist(), strict=True
            )
        )

    # Inference after model selection.

    @cached_property
    @override
    def selection_adjustment(self) -> SelectionAdjustment:
        training, parameters, tree = self.training, self.parameters, self.tree
        if parameters.selection not in ADJUSTED_SELECTIONS or self.leaf_count == 1:
            return SelectionAdjustment()
        sample, estimates, errors = training.sample, self.estimates, None
        specific, shared = estimates.point_loadings, estimates.shared_loadings
        if specific is not None and shared is not None:
            errors = LeafErrors(specific, shared[: self.leaf_count])
        intercepts = NodeIntercepts(
            estimates.space.compute_log_odds()[0][:, 1:],
            estimates.deviance,
            np.ones(len(tree.nodes)),
            tree.get_node_rows(self.sample_leaves),
            self._compute_row_deviances,
        )
        adjustment = estimate_split_biases(
            tree, sample, intercepts, errors, parameters.dimensions, parameters.min_leaf
        )
        if parameters.selection != "bootstrap":
            return adjustment
        variances = estimates.standard_errors[: self.leaf_count].ravel() ** 2
        biases = compute_coefficient_biases(tree, adjustment, estimates)
        return calibrate_adjustment(
            sample,
            self.make_stability_procedure(),
            tree,
            adjustment,
            1 + biases.compute_variances()[: len(variances)] / variances,
            parameters.n_boot,
            training.workers,
        )

    def _compute_row_deviances(self, node_index: int, rows: np.ndarray) -> np.ndarray:
        sample = self.training.sample
        log_probabilities = self.predict_log_probabilities(
            sample.columns.take(sample.rows[rows], 1), np.full(len(rows), node_index)
        )
        labels = sample.y[rows].astype(np.intp)
        return -2 * log_probabilities[labels, np.arange(len(rows))]

    @override
    def make_stability_procedure(self) -> MLRPProcedure:
        is_pruned = self.pruning_path.is_manually_pruned
        return MLRPProcedure(self.parameters, self.leaf_count if is_pruned else None)

    def refit_rows(self, encoded: Encoded, selection: Selection) -> MLRPEstimator:
        """Estimate this tree's model from the rows of `encoded`."""
        sample = aggregate_encoded_rows(self.encoder, encoded, "data")[0]
        check_refit_classes(self.encoder, sample)
        subtrees, path = remove_empty_branches(
            self.training.subtrees, self.pruning_path, sample
        )
        training = replace(
            self.training,
            encoded=encoded,
            sample=sample,
            subtrees=subtrees,
            design=make_whitened_design(sample, self.parameters.n_classes),
            parameters=replace(self.parameters, selection=selection),
        )
        return MLRPEstimator(self.encoder, training, path)
