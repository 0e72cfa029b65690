"""The training data, and the lazy evaluation of a fitted-model record from them."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from lotustree.formula.encoder import Encoded, Encoder
from lotustree.glm.covariance import divide_or_zero
from lotustree.inference.regrowth import Procedure
from lotustree.reporting.records import NodeCounts, PruningPath
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.parallel import ParallelConfig
from lotustree.tree.pruning import Subtrees
from lotustree.tree.routing import route_rows
from lotustree.tree.structure import Tree


@dataclass(frozen=True)
class TrainingData:
    """The training rows and the grown tree. Each method adds its own fields.

    `search_sample` has the rows on which the tree was grown and pruned. It is `sample`
    itself, except in an honest fit or a refit. `model` is the unfitted model.
    """

    encoded: Encoded
    sample: AggregatedData
    subtrees: Subtrees
    search_sample: AggregatedData = field(kw_only=True)
    workers: ParallelConfig = field(kw_only=True)
    model: Any = field(kw_only=True)

    @property
    def log_exposure(self) -> np.ndarray:
        """That of each distinct row of `sample`, or zeros."""
        values, rows = self.sampled.log_exposure, self.sample.rows
        return np.zeros(len(rows)) if values is None else values[rows]

    @property
    def sampled(self) -> Encoded:
        """The rows that `sample` aggregates."""
        return self.encoded


class TreeEstimator[T: TrainingData]:
    """A mixin that computes a record's fields from the training data on first use.

    A method's estimator inherits from this and from its record class, and defines
    each remaining field as a `cached_property`. Reports therefore read an estimator
    and a loaded record alike, and a fit pays only for the fields that are read.

    Attributes
    ----------
    tree : Tree
        The subtree that `pruning_path` selects.
    grown_indices : ndarray
        The index of each of its nodes in the grown tree.
    """

    encoder: Encoder
    pruning_path: PruningPath
    tree: Tree
    training: T
    grown_indices: np.ndarray

    def __init__(
        self, encoder: Encoder, training: T, pruning_path: PruningPath
    ) -> None:
        tree, grown_indices = training.subtrees.get_subtree(pruning_path.chosen)
        # Records are frozen, so bypass __setattr__.
        vars(self).update(
            encoder=encoder,
            pruning_path=pruning_path,
            tree=tree,
            training=training,
            grown_indices=grown_indices,
        )

    @property
    def fully_grown(self) -> Self:
        """The same tree, with every larger subtree in its `pruning_path`."""
        return self

    @abstractmethod
    def make_stability_procedure(self) -> Procedure:
        """Return how to grow a resample's tree, and size it as this one was.

        The root alone has no typical complexity. A resample adds its own noise to the
        data's, so it takes twice the least complexity that prunes every split.
        """

    @property
    def pruned_leaf_note(self) -> str:
        """The note of a leaf that the grown tree splits."""
        return "pruned" if len(self.tree.nodes) > 1 else "not split"

    @cached_property
    def sample_leaves(self) -> np.ndarray:
        """The leaf's node index for each distinct row of the training sample."""
        sample = self.training.sample
        return route_rows(self.tree, sample.columns, sample.rows)

    @cached_property
    def node_counts(self) -> NodeCounts:
        """The class counts and missing-value counts of each node."""
        tree, leaves = self.tree, self.sample_leaves
        sample, encoded = self.training.sample, self.training.sampled
        node_count, class_count = len(tree.nodes), len(self.encoder.classes) or 1
        cells = leaves * class_count
        if self.encoder.classes:
            cells = cells + sample.y.astype(np.int64)
        counts = np.bincount(cells, sample.counts, node_count * class_count)
        has_missing = np.zeros(node_count, bool)
        is_incomplete = np.zeros(len(sample.rows), bool)
        internal_nodes = np.flatnonzero(~tree.is_leaf)
        split_columns = tree.splits["column"][tree.nodes["start"][internal_nodes]]
        for column in np.flatnonzero(np.isnan(sample.columns.sum(axis=1))):
            is_missing = np.isnan(sample.columns[column])[sample.rows]
            is_incomplete |= is_missing
            if len(nodes := internal_nodes[split_columns == column]):
                missing_counts = np.bincount(leaves[is_missing], minlength=node_count)
                has_missing[nodes] = (
                    tree.sum_over_descendants(missing_counts)[nodes] > 0
                )
        row_count = len(encoded.y) if encoded.counts is None else encoded.counts.sum()
        return NodeCounts(
            class_counts=tree.sum_over_descendants(counts.reshape(node_count, -1)),
            has_missing=has_missing,
            input_row_count=float(row_count),
            incomplete_row_count=float(sample.counts[is_incomplete].sum()),
            response_means=self._compute_response_means(),
            is_weighted=sample.sampling_weights is not None,
        )

    def _compute_response_means(self) -> np.ndarray | None:
        sample, tree = self.training.sample, self.tree
        if not sample.has_unknown_variance:
            return None
        sizes = sample.weights * np.exp(self.training.log_exposure)
        sums, totals = (
            tree.sum_over_descendants(
                np.bincount(self.sample_leaves, values, len(tree.nodes))
            )
            for values in (sample.weights * sample.y, sizes)
        )
        return divide_or_zero(sums, totals)
