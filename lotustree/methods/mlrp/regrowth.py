"""Repeat MLRP's search on resampled counts."""

from dataclasses import dataclass, replace

import numpy as np

from lotustree.methods.mlrp.search.design import make_whitened_design
from lotustree.methods.mlrp.search.estimates import Estimates, estimate_from_sample
from lotustree.methods.mlrp.search.growth_path import FitParameters, GrowthPath
from lotustree.methods.mlrp.search.stepwise import grow_best_first
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.structure import Tree


@dataclass(frozen=True)
class MLRPProcedure:
    """The growth that produced a tree; implements `Procedure`.

    `leaf_count` is the size that `prune` set, or None if the AIC set it.
    """

    parameters: FitParameters
    leaf_count: int | None

    selects_regressors = False

    @property
    def is_sized_by_threshold(self) -> bool:
        """Whether the AIC sets the size."""
        return self.leaf_count is None

    def limit_depth(self, max_depth: int) -> MLRPProcedure:
        """Return a copy whose trees are no deeper than `max_depth`."""
        max_depth = min(self.parameters.max_depth, max_depth)
        return replace(self, parameters=replace(self.parameters, max_depth=max_depth))

    def make_regrower(self, sample: AggregatedData) -> MLRPRegrower:
        """Return a regrower for the distinct rows of `sample`."""
        return MLRPRegrower(sample, self)


class MLRPRegrower:
    """Grows and refits successive MLRP trees; implements `Regrower`."""

    def __init__(self, sample: AggregatedData, procedure: MLRPProcedure) -> None:
        self.sample, self.seed = sample, procedure.parameters.seed
        self._parameters, self._leaf_count = procedure.parameters, procedure.leaf_count

    def grow_selected_tree(self, counts: np.ndarray, weight: float) -> Tree:
        """Grow a tree, and size it with its deviance multiplied by `weight`."""
        growth = self._grow_tree(self.sample.select_counted_rows(counts))
        step = int(np.argmin(growth.aic - (1 - weight) * growth.deviance))
        if self._leaf_count is not None:
            step = min(self._leaf_count, len(growth.aic)) - 1
        return growth.subtrees.get_subtree(step)[0]

    def compute_errors(
        self, counts: np.ndarray, leaf_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the errors and variances of the leaves' intercepts."""
        resample = self.sample.select_counted_rows(counts)
        growth = self._grow_tree(resample)
        step = min(leaf_count, len(growth.aic)) - 1
        tree = growth.subtrees.get_subtree(step)[0]
        start = growth.classes[step] if self._parameters.reduced else None
        bootstrap, original = (
            estimate_from_sample(tree, sample, self._parameters, start)
            for sample in (resample, self.sample)
        )
        errors = _compute_intercepts(bootstrap) - _compute_intercepts(original)
        variances = bootstrap.standard_errors[: step + 1] ** 2
        return errors[tree.is_leaf].ravel(), variances.ravel()

    def _grow_tree(self, sample: AggregatedData) -> GrowthPath:
        design = make_whitened_design(sample, self._parameters.n_classes)
        return grow_best_first(sample, design, self._parameters)


def _compute_intercepts(estimates: Estimates) -> np.ndarray:
    """Return ``[node, other class]``: the log-odds with the covariates at 0."""
    intercepts, slopes = estimates.space.compute_log_odds()
    return (intercepts - estimates.means @ slopes)[:, 1:]
