"""Repeat the hybrid's search on resampled counts."""

from dataclasses import dataclass, replace

import numpy as np

from lotustree.inference.regrowth import BOOTSTRAP_WEIGHT, select_strongest_splits
from lotustree.methods.hybrid.search.cross_validation import (
    SubtreeScoringConfig,
    compute_weakest_links,
)
from lotustree.methods.hybrid.search.final_fit import fit_final_model
from lotustree.methods.hybrid.search.grower import GrownTree, grow_tree
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.split_scan import presort_rows
from lotustree.tree.structure import Tree


@dataclass(frozen=True)
class HybridProcedure:
    """The growth and pruning that produced a tree; implements `Procedure`.

    `complexity` is per row, and `weight_unit` is that of `fit_final_model`.
    """

    config: SubtreeScoringConfig
    complexity: float
    weight_unit: float | None
    seed: int

    selects_regressors = False
    is_sized_by_threshold = False

    def limit_depth(self, max_depth: int) -> HybridProcedure:
        """Return a copy whose trees are no deeper than `max_depth`."""
        limits = self.config.limits
        limits = replace(limits, max_depth=min(limits.max_depth, max_depth))
        return replace(self, config=replace(self.config, limits=limits))

    def make_regrower(self, sample: AggregatedData) -> HybridRegrower:
        """Allocate a regrower for the distinct rows of `sample`."""
        return HybridRegrower(sample, self)


class HybridRegrower:
    """Grows, prunes and refits successive hybrids; implements `Regrower`."""

    def __init__(self, sample: AggregatedData, procedure: HybridProcedure) -> None:
        self.sample, self.seed, self._procedure = sample, procedure.seed, procedure
        self._entries = presort_rows(sample)

    def grow_selected_tree(self, counts: np.ndarray, weight: float) -> Tree:
        """Grow a tree, and prune it at the complexity of the reported tree."""
        grown = self._grow_tree(counts, weight)
        is_split = compute_weakest_links(grown) > self._procedure.complexity
        return grown.tree.extract_subtree(is_split)[0]

    def compute_errors(
        self, counts: np.ndarray, leaf_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the errors and variances of the leaf dummies."""
        grown, procedure = self._grow_tree(counts, BOOTSTRAP_WEIGHT), self._procedure
        if grown.tree.is_leaf[0]:
            return np.empty(0), np.empty(0)
        links = compute_weakest_links(grown)
        is_split = select_strongest_splits(grown.tree, links, leaf_count)
        bootstrap, original = (
            fit_final_model(
                procedure.config.make_fitter(sample, grown),
                is_split,
                procedure.weight_unit,
            )
            for sample in (self.sample.with_counts(counts), self.sample)
        )
        leaves = np.flatnonzero(bootstrap.statistics.nobs)
        if not len(leaves) or bootstrap.predictor.terms != original.predictor.terms:
            return np.empty(0), np.empty(0)
        errors = (bootstrap.predictor.intercepts - original.predictor.intercepts)[
            leaves
        ]
        return (
            errors[1:] - errors[0],
            bootstrap.covariance.compute_contrast_variance(leaves[1:], leaves[0]),
        )

    def _grow_tree(self, counts: np.ndarray, weight: float) -> GrownTree:
        # A weight scales all gains, so it matters only against the penalty on levels.
        limits = self._procedure.config.limits
        limits = replace(limits, level_penalty=limits.level_penalty / weight)
        return grow_tree(self.sample.with_counts(counts), self._entries, limits, False)
