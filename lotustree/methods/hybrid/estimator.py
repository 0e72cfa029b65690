"""Compute the fields of a hybrid model's record from its training data."""

from dataclasses import replace
from functools import cached_property
from typing import Any, override

import numpy as np

from lotustree.formula.encoder import Encoded, Encoder
from lotustree.inference.adjustment import (
    ADJUSTED_SELECTIONS,
    Selection,
    SelectionAdjustment,
)
from lotustree.inference.calibration import calibrate_adjustment
from lotustree.inference.regrowth import BOOTSTRAP_WEIGHT
from lotustree.inference.separation import Separation
from lotustree.methods.base import aggregate_encoded_rows
from lotustree.methods.hybrid.coefficients import (
    Coefficients,
    TermFormatter,
    compute_coefficients,
)
from lotustree.methods.hybrid.dense import DenseGlmBuilder
from lotustree.methods.hybrid.record import (
    FittedHybridModel,
    HybridTraining,
    ImputedModel,
)
from lotustree.methods.hybrid.regrowth import HybridProcedure
from lotustree.methods.hybrid.rows import check_row_count
from lotustree.methods.hybrid.search import grower
from lotustree.methods.hybrid.search.covariate_selection import compute_importance
from lotustree.methods.hybrid.search.cross_validation import compute_weakest_links
from lotustree.methods.hybrid.search.final_fit import fit_final_model
from lotustree.methods.hybrid.search.leaf_rows import WeightScale
from lotustree.methods.hybrid.search.subtree_fit import LogitOptions
from lotustree.methods.hybrid.separation import profile_hybrid_coefficients
from lotustree.methods.hybrid.split_biases import estimate_hybrid_biases
from lotustree.methods.hybrid.splits import (
    AlternativeSplit,
    list_alternative_splits,
)
from lotustree.reporting.records import PruningPath
from lotustree.results.baseline import BaselineModel
from lotustree.results.baseline_fit import fit_baseline
from lotustree.results.clusters import ClusterSpec
from lotustree.results.estimator import TreeEstimator
from lotustree.results.imputation import has_enough_complete_rows
from lotustree.results.selection import check_refit_classes, remove_empty_branches
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.routing import route_rows

_STOP_REASON_LABELS = {
    grower.STOP_PURE: "pure",
    grower.STOP_MIN_LEAF: "too few rows to split",
    grower.STOP_MAX_DEPTH: "at max_depth",
    grower.STOP_NO_SPLIT: "no split reduces the deviance",
}


class HybridEstimator(TreeEstimator[HybridTraining], FittedHybridModel):
    """Fits the logistic model at once, and computes the other fields on first use."""

    def __init__(
        self, encoder: Encoder, training: HybridTraining, path: PruningPath
    ) -> None:
        super().__init__(encoder, training, path)
        config, parameters = training.scoring_config, training.parameters
        weight_unit = config.weight_scale.unit if parameters.is_robust else None
        fitter = config.make_fitter(training.sample, training.grown_tree)
        final_fit = fit_final_model(fitter, self._is_split, weight_unit)
        imputed_model = None
        complete_fitter = config.make_complete_row_fitter(
            training.sample, training.grown_tree
        )
        if complete_fitter is not None:
            imputed_model = ImputedModel(final_fit.predictor, final_fit.covariance)
            final_fit = fit_final_model(
                complete_fitter, self._is_split, weight_unit, final_fit
            )
        vars(self).update(
            parameters=parameters,
            predictor=final_fit.predictor,
            covariance=final_fit.covariance,
            tree_covariance=final_fit.tree_covariance,
            fit_statistics=final_fit.statistics,
            imputed_model=imputed_model,
        )

    def _select_logit_sample(self) -> AggregatedData:
        """Return the sample, with a count of 0 in rows outside the logistic model."""
        sample = self.training.sample
        is_included = self.glm_builder.get_included_mask(sample.columns)[sample.rows]
        return sample.with_counts(sample.counts * is_included)

    @property
    def _is_split(self) -> np.ndarray:
        """The mask of the grown tree's nodes that are split in this subtree."""
        return self.training.subtrees.entry_index <= self.pruning_path.chosen

    @cached_property
    @override
    def baseline(self) -> BaselineModel:
        missing = self.parameters.logit_options.missing
        return fit_baseline(
            self.encoder, self.training.sample, "drop" if missing == "tree" else missing
        )

    @cached_property
    @override
    def separation(self) -> Separation:
        return profile_hybrid_coefficients(
            self,
            self._select_logit_sample(),
            self.leaf_indices[self.sample_leaves],
            self.training.scoring_config.weight_scale.unit,
        )

    @cached_property
    @override
    def node_deviance(self) -> np.ndarray:
        leaf_deviance = self.fit_statistics.deviance[self.leaf_indices]
        return self.tree.sum_over_descendants(leaf_deviance * self.tree.is_leaf)

    @cached_property
    @override
    def node_notes(self) -> tuple[str, ...]:
        stop_reasons = self.training.grown_tree.node_stats["stop_reason"][
            self.grown_indices
        ]
        uses_tree_prediction = self.predictor.uses_tree_prediction[self.leaf_indices]
        labels = {0: self.pruned_leaf_note, **_STOP_REASON_LABELS}
        return tuple(
            labels[code] + "; predicted by the tree" * uses_tree if is_leaf else ""
            for is_leaf, code, uses_tree in zip(
                self.tree.is_leaf,
                stop_reasons.tolist(),
                uses_tree_prediction.tolist(),
                strict=True,
            )
        )

    @cached_property
    @override
    def alternative_splits(self) -> tuple[AlternativeSplit, ...]:
        return list_alternative_splits(
            self.training.grown_tree, np.flatnonzero(self._is_split)
        )

    @cached_property
    @override
    def importance(self) -> np.ndarray:
        variable_count = len(self.encoder.variables)
        return compute_importance(
            self.training.grown_tree, self._is_split, variable_count
        )

    @property
    def glm_builder(self) -> DenseGlmBuilder:
        """Refits the logistic model with statsmodels."""
        predictor, covariance, leaves = (
            self.predictor,
            self.covariance,
            self.logit_leaf_indices,
        )
        coefficients = compute_coefficients(
            predictor, covariance, leaves, TermFormatter(self.encoder, self.tree)
        )
        has_fixed_params = (
            self.fit_statistics.is_separated
            or self.fit_statistics.is_pure[leaves].any()
        )
        return DenseGlmBuilder(
            predictor,
            covariance,
            coefficients,
            leaves,
            bool(has_fixed_params),
            self.completeness_column,
            self.parameters.cov_type,
        )

    @cached_property
    @override
    def coefficients(self) -> Coefficients:
        leaf = self.leaf_indices[self.sample_leaves]
        return self.glm_builder.refit_coefficients(self.training.sample, leaf)

    # Inference after model selection.

    @cached_property
    @override
    def selection_adjustment(self) -> SelectionAdjustment:
        training, parameters = self.training, self.parameters
        if parameters.selection not in ADJUSTED_SELECTIONS or self.leaf_count == 1:
            return SelectionAdjustment()
        adjustment = estimate_hybrid_biases(
            self.tree,
            self.predictor,
            self.covariance,
            self._select_logit_sample(),
            self.sample_leaves,
            training.scoring_config.weight_scale.unit,
            parameters.min_leaf,
        )
        dummies = slice(1, len(self.logit_leaf_indices))
        if parameters.selection != "bootstrap" or dummies.stop == 1:
            return adjustment
        increases = self.compute_biases(adjustment).compute_variances()[dummies]
        return calibrate_adjustment(
            training.sample,
            self.make_stability_procedure(),
            self.tree,
            adjustment,
            1 + increases / self.coefficients.bse[dummies] ** 2,
            parameters.n_boot,
            training.workers,
        )

    @override
    def make_stability_procedure(self) -> HybridProcedure:
        config = self.training.scoring_config
        links, is_split = (
            compute_weakest_links(self.training.grown_tree),
            self._is_split,
        )
        complexity = links[0] / BOOTSTRAP_WEIGHT
        if self.leaf_count > 1:
            # The geometric mean of the interval in which this subtree is optimal.
            complexity = np.sqrt(links[is_split].min() * links[~is_split].max())
        options = LogitOptions(
            "all" if config.term_blocks else None, config.logit_options.missing
        )
        # Resamples measure the choice of splits, so they skip that of covariates.
        config = replace(config, logit_options=options)
        weight_unit = config.weight_scale.unit if self.parameters.is_robust else None
        return HybridProcedure(
            config, float(complexity), weight_unit, self.parameters.seed
        )

    def refit_rows(
        self, encoded: Encoded, rows: Encoded, groups: Any, selection: Selection
    ) -> HybridEstimator:
        """Estimate this tree's model from `rows`; `encoded` are the rows to predict."""
        training, config = self.training, self.training.scoring_config
        sample = aggregate_encoded_rows(self.encoder, rows, "data")[0]
        check_refit_classes(self.encoder, sample)
        subtrees, path = remove_empty_branches(
            training.subtrees, self.pruning_path, sample
        )
        blocks, options = config.term_blocks, config.logit_options
        if options.covariates in ("stepwise", "cart"):
            terms = {*self.predictor.terms}
            terms.update(
                self.imputed_model.predictor.terms if self.imputed_model else ()
            )
            blocks = [block for block in blocks if terms.intersection(block)]
            options = replace(options, covariates="all")
        check_row_count(sample, [term for block in blocks for term in block], options)
        imputation = self.encoder.design_spec.imputation
        if imputation and not has_enough_complete_rows(imputation, sample):
            imputation = None
        grown = training.grown_tree
        training = replace(
            training,
            encoded=encoded,
            sample=sample,
            subtrees=subtrees,
            pooled=rows,
            grown_tree=grown._replace(
                leaf=route_rows(grown.tree, sample.columns, sample.rows)
            ),
            scoring_config=replace(
                config,
                weight_scale=WeightScale.from_sample(sample),
                logit_options=options,
                term_blocks=blocks,
                complete_row_imputation=imputation,
            ),
            parameters=replace(
                self.parameters,
                selection=selection,
                clusters=ClusterSpec.from_sample(sample, groups),
                validation_row_count=0.0,
            ),
        )
        return HybridEstimator(self.encoder, training, path)
