"""Trees with terms whose coefficients all leaves share.

As in Seibold, Hothorn and Zeileis (2019), the tree is grown with those terms as an
offset, all coefficients are refitted in one model, and both steps are repeated.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np

from lotustree.formula.encoder import Encoder
from lotustree.glm.logistic import fit_logistic
from lotustree.inference.adjustment import SelectionAdjustment
from lotustree.inference.separation import Separation
from lotustree.methods.lotus.estimator import LotusEstimator
from lotustree.methods.lotus.joint_model import JointModel
from lotustree.methods.lotus.leaf_model import LeafModel, SharedEffects
from lotustree.methods.lotus.node_fitting import NodeFitter
from lotustree.methods.lotus.record import LotusTrainingData
from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.reporting.records import PruningPath
from lotustree.results.baseline import compute_observed_means
from lotustree.tree.aggregation import AggregatedData

_MAX_ITERATIONS = 5


class SharedTermsEstimator(LotusEstimator):
    """An estimator whose reported models come from the joint fit of all leaves.

    Every other field is computed with the fitted shared effects as an offset.
    """

    _joint_model: JointModel

    def __init__(
        self, encoder: Encoder, training: LotusTrainingData, pruning_path: PruningPath
    ) -> None:
        joint = JointModel(LotusEstimator(encoder, training, pruning_path).node_fitter)
        sample = replace(training.estimation_sample, offset=training.sample.offset)
        training = replace(
            training, estimation_sample=joint.effects.add_to_offset(sample)
        )
        super().__init__(encoder, training, pruning_path)
        vars(self)["_joint_model"] = joint

    @cached_property
    @override
    def conditioned_sample(self) -> AggregatedData:
        return replace(
            self.training.sample, offset=self.training.estimation_sample.offset
        )

    @cached_property
    @override
    def node_fitter(self) -> NodeFitter:
        return NodeFitter(self.training, self._solved_tree, self._joint_model.effects)

    @cached_property
    @override
    def leaf_models(self) -> dict[int, LeafModel]:
        return {
            leaf: self._joint_model.extract_leaf_model(leaf, model.required_column)
            for leaf, model in self._separate_leaf_models.items()
        }

    @cached_property
    @override
    def fallback_models(self) -> dict[int, tuple[LeafModel, ...]]:
        extend_model = self._joint_model.extend_fallback_model
        return {
            leaf: tuple(extend_model(model, self.leaf_models[leaf]) for model in chain)
            for leaf, chain in super().fallback_models.items()
        }

    @cached_property
    @override
    def covariance_factor(self) -> np.ndarray | None:
        return self._joint_model.factorize_covariance()

    @cached_property
    @override
    def node_deviance(self) -> np.ndarray:
        sample, leaves = self.training.sample, self.sample_leaves
        predictor = self.compute_sample_log_odds(sample, leaves)
        losses = sample.weights * self.family.compute_deviance(sample.y, predictor)
        sums = np.bincount(leaves, losses, len(self.tree.nodes))
        return np.where(self.tree.is_leaf, sums, super().node_deviance)

    @cached_property
    @override
    def separation(self) -> Separation:
        return Separation({}, {})

    @cached_property
    @override
    def selection_adjustment(self) -> SelectionAdjustment:
        adjustment, leaf_biases = super().selection_adjustment, {}
        for leaf, biases in adjustment.leaf_biases.items():
            # No split shifts a shared coefficient, so its bias is 0.
            separate_columns = np.array([-1, *self._separate_leaf_models[leaf].columns])
            is_same = separate_columns[:, None] == [-1, *self.leaf_models[leaf].columns]
            leaf_biases[leaf] = biases @ is_same
        return replace(adjustment, leaf_biases=leaf_biases)


def search_with_shared_terms(
    search: Callable[[SharedEffects], LotusEstimator],
    sample: AggregatedData,
    config: SearchConfig,
) -> SharedTermsEstimator:
    """Repeat `search` until the tree's leaves stop changing.

    `search` grows a tree on `sample`, with the given effects added to its offsets.
    """
    effects = _fit_unsplit_effects(sample, config)
    leaves = np.zeros(len(sample.rows))
    for _ in range(_MAX_ITERATIONS):
        estimator = search(effects)
        training, path = estimator.training, estimator.pruning_path
        if np.array_equal(leaves, estimator.sample_leaves):
            break
        leaves = estimator.sample_leaves
        # In an honest fit, the other half of the rows must not inform the search.
        on_search_rows = replace(training, estimation_sample=training.search_sample)
        fitter = LotusEstimator(estimator.encoder, on_search_rows, path).node_fitter
        effects = JointModel(fitter).effects
    return SharedTermsEstimator(estimator.encoder, training, path)


def _fit_unsplit_effects(sample: AggregatedData, config: SearchConfig) -> SharedEffects:
    columns = np.array(
        [*config.fixed_columns, *config.regressors, *config.shared_columns]
    )
    x = sample.columns[np.ix_(columns, sample.rows)]
    means = np.nan_to_num(compute_observed_means(x, sample.weights))
    x = np.nan_to_num(x - means[:, None])
    fit = fit_logistic(x, sample.y, sample.weights, sample.offset, sample.family)
    shared = slice(-len(config.shared_columns), None)
    return SharedEffects(columns[shared], fit.slopes[shared], means[shared])
