"""Repeat the LOTUS search on resampled counts or simulated responses."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lotustree.inference.regrowth import BOOTSTRAP_WEIGHT, select_strongest_splits
from lotustree.methods.lotus.inference.leaves import compute_leaf_variances, fit_leaves
from lotustree.methods.lotus.search.complete_rows import select_reported_models
from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.cross_validation import (
    compute_node_costs,
    compute_scaled_gains,
)
from lotustree.methods.lotus.search.grower import GrownTree, TreeSearch
from lotustree.methods.lotus.search.stopping import select_significant_splits
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.pruning import find_weakest_links
from lotustree.tree.structure import Tree


@dataclass(frozen=True)
class SelectionProcedure:
    """The growth and pruning that produced a tree; implements `Procedure`.

    Attributes
    ----------
    config : SearchConfig
    complexity : float
        The complexity parameter, per row, at which the tree was pruned.
    seed : int
    cov_type : str
    """

    config: SearchConfig
    complexity: float
    seed: int
    cov_type: str

    @property
    def selects_regressors(self) -> bool:
        """Whether even a tree of one leaf involves model selection."""
        return self.config.selects_regressors

    @property
    def is_sized_by_threshold(self) -> bool:
        """Whether the split tests set the size."""
        return self.config.is_sized_by_tests

    def limit_depth(self, max_depth: int) -> SelectionProcedure:
        """Return a copy whose trees are no deeper than `max_depth`."""
        max_depth = min(self.config.max_depth, max_depth)
        return replace(self, config=replace(self.config, max_depth=max_depth))

    def make_regrower(self, sample: AggregatedData) -> LotusRegrower:
        """Allocate a regrower for the distinct rows of `sample`."""
        is_root_only = self.complexity == math.inf and not self.config.fixed_splits
        return LotusRegrower(sample, self.limit_depth(0) if is_root_only else self)


class LotusRegrower:
    """Grows, prunes and refits successive LOTUS trees; implements `Regrower`."""

    def __init__(self, sample: AggregatedData, procedure: SelectionProcedure) -> None:
        self.sample, self.config, self.seed = sample, procedure.config, procedure.seed
        self._complexity, self._cov_type = procedure.complexity, procedure.cov_type
        self._search = TreeSearch(sample, self.config, exact=False)

    def grow_selected_tree(self, counts: np.ndarray, weight: float) -> Tree:
        """Grow a tree, and size it by tests or at the reported tree's complexity."""
        counts = weight * counts
        if self.config.is_sized_by_tests:
            tree, node_stats, _ = self._search.grow_tree(counts, stops_at_tests=True)
            return tree.extract_subtree(select_significant_splits(tree, node_stats))[0]
        grown, links = self._grow_with_links(counts)
        return grown.tree.extract_subtree(
            (links > self._complexity) | (links == math.inf)
        )[0]

    def grow_to_size(self, counts: np.ndarray, leaf_count: int) -> GrownTree:
        """Grow a tree, and keep its `leaf_count` - 1 strongest splits."""
        grown, links = self._grow_with_links(counts)
        is_kept = select_strongest_splits(grown.tree, links, leaf_count)
        grown = grown.select_subtree(*grown.tree.extract_subtree(is_kept))
        return select_reported_models(grown, self.sample, self.config)

    def compute_errors(
        self, counts: np.ndarray, leaf_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the errors and variances of the leaf-specific coefficients."""
        sample, config = self.sample, self.config
        grown = self.grow_to_size(BOOTSTRAP_WEIGHT * counts, leaf_count)
        bootstrap = fit_leaves(grown, sample.with_counts(counts), config)
        variances = compute_leaf_variances(
            bootstrap, config, self._cov_type, counts / sample.counts
        )
        original = fit_leaves(grown, sample, config)
        errors = bootstrap.params - original.params
        # Compare the intercepts at the same centre.
        errors[:, 0] -= np.sum(original.params * (bootstrap.means - original.means), 1)
        is_used = bootstrap.used & ~config.is_shared(bootstrap.columns)
        is_used &= (bootstrap.columns == original.columns).all(axis=1, keepdims=True)
        return errors[is_used], variances[is_used]

    def _grow_with_links(self, counts: np.ndarray) -> tuple[GrownTree, np.ndarray]:
        grown = self._search.grow_tree(counts)
        return grown, compute_weakest_links(grown, self.sample, self.config, counts)


def compute_weakest_links(
    grown: GrownTree, sample: AggregatedData, config: SearchConfig, counts: np.ndarray
) -> np.ndarray:
    """Return the complexity parameter at which each node's split is pruned."""
    costs = compute_node_costs(grown, sample, config, counts)
    return find_weakest_links(grown.tree, compute_scaled_gains(grown, costs, config))
