"""Compute the fields of a LOTUS model's record from its training data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import override

import numpy as np

from lotustree.errors import warn
from lotustree.glm.cluster_covariance import factorize_joint_covariance
from lotustree.inference.adjustment import ADJUSTED_SELECTIONS, SelectionAdjustment
from lotustree.inference.calibration import calibrate_adjustment
from lotustree.inference.regrowth import BOOTSTRAP_WEIGHT
from lotustree.inference.separation import Separation
from lotustree.methods.lotus import tables
from lotustree.methods.lotus.incomplete import IncompleteRowStats
from lotustree.methods.lotus.inference.regrowth import (
    SelectionProcedure,
    compute_weakest_links,
)
from lotustree.methods.lotus.inference.separation import profile_separated_leaves
from lotustree.methods.lotus.inference.shrinkage_bias import estimate_squared_bias
from lotustree.methods.lotus.inference.split_biases import estimate_leaf_biases
from lotustree.methods.lotus.leaf_model import LeafModel
from lotustree.methods.lotus.node_fitting import (
    NodeFitter,
    extract_penalized_influence,
    extract_penalized_models,
)
from lotustree.methods.lotus.record import (
    FitParameters,
    FittedLotusModel,
    LotusTrainingData,
    NodeFits,
    SplitTests,
)
from lotustree.methods.lotus.search.complete_rows import (
    IncompleteRowModels,
    fit_incomplete_row_models,
    select_reported_models,
    split_by_completeness,
)
from lotustree.methods.lotus.search.cross_validation import (
    CostComplexityPath,
    compute_node_deviances,
    grow_and_score_tree,
)
from lotustree.methods.lotus.search.grower import GrownTree
from lotustree.methods.lotus.search.recomputation import (
    SearchRecord,
    SplitAttempt,
    recompute_split_tests,
)
from lotustree.methods.lotus.search.refit import refit_node_models
from lotustree.methods.lotus.search.workspace import NOT_SIGNIFICANT, SUITABLE
from lotustree.reporting.records import PruningPath
from lotustree.results.baseline import BaselineModel
from lotustree.results.baseline_fit import fit_baseline
from lotustree.results.estimator import TreeEstimator
from lotustree.results.families import compute_log_likelihood
from lotustree.tree.aggregation import AggregatedData


class LotusEstimator(TreeEstimator[LotusTrainingData], FittedLotusModel):
    """Computes each field on first use.

    Prediction reads only `leaf_models`, so it runs neither the bootstrap nor the
    split tests.
    """

    # The search's results for the selected subtree.

    @cached_property
    def searched_tree(self) -> GrownTree:
        """The selected subtree, with the node models that the search fitted."""
        grown = self.training.cost_complexity_path.grown
        return grown.select_subtree(self.tree, self.grown_indices)

    @cached_property
    def reported_tree(self) -> GrownTree:
        """`searched_tree`, with the rows and terms of the reported models."""
        sample, config = self.training.estimation_sample, self.training.config
        return select_reported_models(self.searched_tree, sample, config)

    @cached_property
    def search_record(self) -> SearchRecord:
        """The split tests and candidates, recomputed by regrowing the subtree."""
        stop_reasons = self.searched_tree.node_stats["stop_reason"]
        is_stopped = ~np.isin(stop_reasons, (SUITABLE, NOT_SIGNIFICANT))
        return recompute_split_tests(
            self.tree, is_stopped, self.training.search_sample, self.training.config
        )

    @property
    def selection_procedure(self) -> SelectionProcedure:
        """How to grow and prune a comparable tree on a resample."""
        path, config = self.training.cost_complexity_path, self.training.config
        chosen = self.pruning_path.chosen
        complexity = float(path.complexities[chosen])
        if config.is_sized_by_tests and chosen != path.significant_index:
            # `prune` has set the size, so prune resamples at this tree's weakest split.
            config = replace(config, is_sized_by_tests=False)
            grown, sample = self.searched_tree, self.training.search_sample
            links = compute_weakest_links(path.grown, sample, config, sample.counts)
            complexity = 0.5 * links[self.grown_indices[~grown.tree.is_leaf]].min(
                initial=np.inf
            )
        return SelectionProcedure(
            config, complexity, self.parameters.seed, self.parameters.cov_type
        )

    @cached_property
    @override
    def fully_grown(self) -> LotusEstimator:
        if not self.pruning_path.is_sized_by_tests:
            return self
        path = self._grow_whole_tree(None)
        training = replace(
            self.training, subtrees=path.subtrees, cost_complexity_path=path
        )
        return type(self)(self.encoder, training, self._extend_pruning_path(path))

    @cached_property
    @override
    def complete_pruning_path(self) -> PruningPath:
        if not self.pruning_path.is_sized_by_tests:
            return self.pruning_path
        fold_count = self.training.fold_count
        path = self._extend_pruning_path(self._grow_whole_tree(fold_count))
        return replace(path, scored_by=f"{fold_count}-fold cross-validation")

    def _grow_whole_tree(self, fold_count: int | None) -> CostComplexityPath:
        training = self.training
        return grow_and_score_tree(
            training.search_sample,
            training.config,
            fold_count,
            None,
            self.parameters.seed,
            training.workers,
        )

    def _extend_pruning_path(self, path: CostComplexityPath) -> PruningPath:
        return replace(
            self.pruning_path,
            n_leaves=path.subtrees.n_leaves,
            deviance=path.subtrees.sum_over_leaves(path.deviance),
            scores=path.scores,
        )

    @override
    def make_stability_procedure(self) -> SelectionProcedure:
        procedure = self.selection_procedure
        if procedure.config.is_sized_by_tests:
            return replace(procedure, complexity=0.0)
        if self.leaf_count > 1:
            return procedure
        sample, config = self.training.search_sample, self.training.config
        grown = self.training.cost_complexity_path.grown
        links = compute_weakest_links(grown, sample, config, sample.counts)
        return replace(procedure, complexity=float(links[0]) / BOOTSTRAP_WEIGHT)

    def find_split_attempts(self, node_index: int) -> Sequence[SplitAttempt]:
        """Return the variables and candidates that the search tried at a node."""
        stop_reason = self.searched_tree.node_stats["stop_reason"][node_index]
        if not (self.tree.is_leaf[node_index] and stop_reason == SUITABLE):
            return self.search_record.trials[node_index]
        # Pruning removed this node's split, so regrow the subtree with that split.
        training, grown_indices = self.training, self.grown_indices
        is_split = np.zeros(len(training.subtrees.tree.nodes), bool)
        is_split[[*grown_indices[~self.tree.is_leaf], grown_indices[node_index]]] = True
        tree = training.subtrees.tree.extract_subtree(is_split)[0]
        is_stopped = np.zeros(len(tree.nodes), bool)
        record = recompute_split_tests(
            tree, is_stopped, training.search_sample, training.config
        )
        return record.trials[tree.numbers.tolist().index(self.tree.numbers[node_index])]

    # The compiled solver's fits to the estimation sample, where statsmodels starts.

    @cached_property
    def conditioned_sample(self) -> AggregatedData:
        """The training sample, with the offsets under which node models are fitted."""
        return self.training.sample

    @cached_property
    def node_fitter(self) -> NodeFitter:
        """Refits each node's model with statsmodels."""
        return NodeFitter(self.training, self._solved_tree)

    @cached_property
    def _solved_tree(self) -> GrownTree:
        sample, config = self.training.estimation_sample, self.training.config
        if config.prefers_complete_rows:
            grown = refit_node_models(self.reported_tree, sample, config).grown
        elif self.training.sample.has_missing.any():
            grown = self._solved_tree_with_fallbacks
        else:
            grown = self._refit_on_estimation_sample(self.searched_tree)
        _warn_if_not_converged(grown)
        return grown

    @cached_property
    def _solved_tree_with_fallbacks(self) -> GrownTree:
        grown = self.searched_tree
        if self.has_fallback_models:
            grown = grown._replace(node_models=self.search_record.grown.node_models)
        return self._refit_on_estimation_sample(grown)

    @cached_property
    def _incomplete_row_models(self) -> IncompleteRowModels:
        sample, config = self.training.estimation_sample, self.training.config
        return fit_incomplete_row_models(self.searched_tree, sample, config)

    @cached_property
    def _omits_imputed_rows(self) -> np.ndarray:
        """Whether each node's reported model leaves out rows with imputed values."""
        sample, config = self.training.estimation_sample, self.training.config
        has_missing_focus = sample.get_missing_mask(config.required_columns).any()
        return (
            self._solved_tree.node_stats["uses_complete_rows"] > 0
        ) | has_missing_focus

    def has_separate_fallback(self, node_index: int) -> bool:
        """Return whether a leaf's fallback model was fitted to imputed rows alone."""
        return self.training.config.prefers_complete_rows and bool(
            self._incomplete_row_models.is_separate[node_index]
        )

    def _fit_incomplete_row_chains(self) -> dict[int, tuple[LeafModel, ...]]:
        """Return each leaf's model for imputed rows, if it needs one."""
        training, models = self.training, self._incomplete_row_models
        sample = split_by_completeness(training.estimation_sample, training.config)[1]
        training = replace(training, config=replace(training.config, imputation=None))
        pooled = NodeFitter(training, models.pooled)
        separate = NodeFitter(
            replace(training, estimation_sample=sample), models.separate
        )
        chains: dict[int, tuple[LeafModel, ...]] = dict.fromkeys(self.leaf_models, ())
        needs_model = self.tree.is_leaf & self._omits_imputed_rows
        for index in np.flatnonzero(needs_model).tolist():
            fitter = separate if models.is_separate[index] else pooled
            chains[index] = (fitter.fit_leaf_model(index, index),)
        return chains

    def _refit_on_estimation_sample(self, grown: GrownTree) -> GrownTree:
        sample = self.training.estimation_sample
        if sample is self.training.search_sample:
            return grown
        return refit_node_models(grown, sample, self.training.config).grown

    # The record's fields.

    @cached_property
    @override
    def parameters(self) -> FitParameters:
        return self.training.parameters

    @cached_property
    @override
    def baseline(self) -> BaselineModel:
        missing = "regression" if self.parameters.missing == "regression" else "drop"
        return fit_baseline(self.encoder, self.training.sample, missing)

    @cached_property
    @override
    def node_fits(self) -> NodeFits:
        stats, models = self._solved_tree.node_stats, self._solved_tree.node_models
        nobs, events = stats["fitted_weight"].copy(), stats["fitted_events"].copy()
        if (sample := self.training.estimation_sample).sampling_weights is not None:
            for index, model_index in enumerate(models.first):
                rows = self.node_fitter.select_leaf_rows(index, model_index)[1]
                counts = sample.counts[rows]
                nobs[index], events[index] = counts.sum(), counts @ sample.y[rows]
        return NodeFits(
            columns=tuple(
                tuple(sorted(models.get_terms(model_index)["column"].tolist()))
                for model_index in models.first
            ),
            nobs=nobs,
            events=events,
            deviance=stats["deviance"].copy(),
            uses_firth=models.models["is_firth"][models.first] > 0,
            log_p=np.where(self.tree.is_leaf, np.nan, stats["log_p"]),
            split_notes=tables.describe_splits(
                self.searched_tree, self.encoder.variables
            ),
            curved_regressors=tables.find_curved_regressors(
                self.searched_tree, self.encoder.variables
            ),
        )

    @cached_property
    @override
    def leaf_models(self) -> dict[int, LeafModel]:
        return self._separate_leaf_models

    @cached_property
    def _separate_leaf_models(self) -> dict[int, LeafModel]:
        """Each leaf's model, fitted to its own rows alone."""
        sample, config = self.training.estimation_sample, self.training.config
        if config.algorithm.is_penalized:
            is_robust = self.parameters.cov_type != "nonrobust"
            return extract_penalized_models(
                refit_node_models(self.searched_tree, sample, config, is_robust)
            )
        first_indices = self._solved_tree.node_models.first
        leaf_models = {}
        for node_index in np.flatnonzero(self.tree.is_leaf).tolist():
            model_index = first_indices[node_index]
            model = self.node_fitter.fit_leaf_model(node_index, model_index)
            if config.prefers_complete_rows:
                if self._omits_imputed_rows[node_index]:
                    (column,) = config.completeness_columns
                    model = replace(model, required_column=column)
            elif self.parameters.node_model == "simple":
                # The search sets required_column only if it keeps fallback models.
                columns = (c for c in model.columns if c not in config.fixed_columns)
                model = replace(model, required_column=next(columns, -1))
            leaf_models[node_index] = model
        return leaf_models

    @cached_property
    @override
    def covariance_factor(self) -> np.ndarray | None:
        sample, config = self.training.estimation_sample, self.training.config
        if sample.clusters is None or self.leaf_count == 1:
            return None
        compute_influence = (
            partial(
                extract_penalized_influence,
                refit_node_models(self.searched_tree, sample, config, robust=True),
            )
            if config.algorithm.is_penalized
            else self.node_fitter.compute_cluster_influence
        )
        return factorize_joint_covariance(
            list(map(compute_influence, self.leaf_models))
        )

    @cached_property
    @override
    def fallback_models(self) -> dict[int, tuple[LeafModel, ...]]:
        if not self.has_fallback_models:
            return dict.fromkeys(self.leaf_models, ())
        if self.training.config.prefers_complete_rows:
            return self._fit_incomplete_row_chains()
        fitter = NodeFitter(self.training, self._solved_tree_with_fallbacks)
        node_models = fitter.grown.node_models
        starts, stops = node_models.first, node_models.get_stop_indices()
        required_columns = node_models.models["required_column"]
        return {
            node_index: tuple(
                fitter.fit_leaf_model(node_index, model_index)
                for model_index in range(starts[node_index] + 1, stops[node_index])
                if required_columns[model_index] != required_columns[starts[node_index]]
            )
            for node_index in self.leaf_models
        }

    @cached_property
    @override
    def separation(self) -> Separation:
        is_logit = self.encoder.family.name == "logit"
        if self.training.config.algorithm.is_penalized or not is_logit:
            return Separation({}, {})
        return profile_separated_leaves(
            self.node_fitter,
            self.leaf_models,
            self.node_fits.uses_firth,
            self.regressor_names,
        )

    @cached_property
    @override
    def split_tests(self) -> SplitTests:
        is_robust = self.training.search_sample.clusters is not None
        is_robust |= self.training.search_sample.has_unknown_variance
        return tables.extract_split_tests(
            self.search_record.tests, self.training.config, is_robust
        )

    @cached_property
    @override
    def incomplete_rows(self) -> IncompleteRowStats:
        if not self.node_counts.incomplete_row_count:
            return IncompleteRowStats()
        sample = self.training.sample
        log_odds = self.compute_sample_log_odds(sample, self.sample_leaves)
        return IncompleteRowStats.from_sample(sample, log_odds)

    @cached_property
    @override
    def node_deviance(self) -> np.ndarray:
        sample, config = self.conditioned_sample, self.training.config
        if config.prefers_complete_rows:
            complete, incomplete = split_by_completeness(sample, config)
            on_complete, on_incomplete = (
                compute_node_deviances(self._solved_tree, rows, rows.counts, False)
                for rows in (complete, incomplete)
            )
            return on_complete + np.where(
                self._omits_imputed_rows,
                self._incomplete_row_models.compute_deviances(incomplete),
                on_incomplete,
            )
        if self.training.search_sample is sample:
            return self.training.cost_complexity_path.deviance[self.grown_indices]
        return compute_node_deviances(self._solved_tree, sample, sample.counts, False)

    @cached_property
    @override
    def log_likelihood(self) -> float | None:
        if self.is_binary:
            return None
        sample, leaves = self.training.sample, self.sample_leaves
        means = self.family.compute_mean(self.compute_sample_log_odds(sample, leaves))
        # The joint model of shared terms has one dispersion, and otherwise each leaf.
        groups = leaves * (not self.training.config.shared_columns)
        sizes = {i: 1 + len(model.columns) for i, model in self.leaf_models.items()}
        if shared_count := len(self.training.config.shared_columns):
            sizes = {0: sum(sizes.values()) - shared_count * (len(sizes) - 1)}
        return sum(
            compute_log_likelihood(
                sample.family, sample.y[rows], means[rows], sample.weights[rows], size
            )
            for group, size in sizes.items()
            if len(rows := np.flatnonzero(groups == group))
        )

    @cached_property
    @override
    def node_notes(self) -> tuple[str, ...]:
        config, names = self.training.config, self.regressor_names
        expected_columns = set(config.fixed_columns)
        if config.node_model == "multiple":
            expected_columns.update(config.regressors)
        if config.imputation is not None:
            expected_columns.difference_update(config.imputation.indicator_columns)
        return tuple(
            tables.format_node_note(
                self._solved_tree.node_stats[node_index],
                is_leaf=self.tree.is_leaf[node_index],
                pruned_note=self.pruned_leaf_note,
                split_note=self.node_fits.split_notes.get(node_index, ""),
                uses_firth=self.node_fits.uses_firth[node_index],
                dropped_names=[
                    names[column] for column in sorted(expected_columns - set(columns))
                ],
                rebased_references=self.rebased_references[node_index],
            )
            for node_index, columns in enumerate(self.node_fits.columns)
        )

    @cached_property
    @override
    def rebased_references(self) -> tuple[dict[str, str], ...]:
        node_indices = range(len(self.tree.nodes))
        return tuple(map(self.node_fitter.find_rebased_references, node_indices))

    @cached_property
    @override
    def selection_adjustment(self) -> SelectionAdjustment:
        training, parameters = self.training, self.parameters
        if parameters.selection not in ADJUSTED_SELECTIONS:
            return SelectionAdjustment()
        sample, config = self.conditioned_sample, training.config
        covariances = {
            node_index: leaf_model.covariance
            for node_index, leaf_model in self._separate_leaf_models.items()
        }
        leaf_biases = estimate_leaf_biases(
            training.cost_complexity_path.grown,
            self._solved_tree,
            self.grown_indices,
            covariances,
            sample,
            config,
        )
        adjustment = SelectionAdjustment(leaf_biases=leaf_biases)
        if parameters.selection == "bootstrap":
            variance_ratios = [
                adjustment.adjust_for_selection(covariance, leaf).diagonal()
                / covariance.diagonal()
                for leaf, covariance in covariances.items()
            ]
            adjustment = calibrate_adjustment(
                sample,
                self.selection_procedure,
                self.tree,
                adjustment,
                np.concatenate(variance_ratios),
                parameters.n_boot,
                training.workers,
            )
        if not config.algorithm.is_penalized:
            return adjustment
        squared_biases = estimate_squared_bias(self.searched_tree, sample, config)
        return replace(adjustment, added=squared_biases)


def _warn_if_not_converged(grown: GrownTree) -> None:
    """Warn of the nodes in `grown` whose model stopped at the iteration limit."""
    node_models = grown.node_models
    is_converged = node_models.models["is_converged"][node_models.first] > 0
    if node_numbers := grown.tree.numbers[~is_converged].tolist():
        warn(
            f"The models of nodes {node_numbers} did not converge within the "
            "iteration limit, so their estimates may be inaccurate. Check the "
            "regressors and offsets for extreme values, or increase min_leaf."
        )
