"""The fitted-model record: all that prediction, reports and saved files read.

A record holds no training rows. Each method subclasses it with its own fields, and
its estimator (see `lotustree.results.estimator`) computes those fields lazily.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from lotustree.export.redaction import remove_unused_levels
from lotustree.formula.encoder import Encoder
from lotustree.glm.family import Family
from lotustree.inference.intervals import UncertainEstimates
from lotustree.inference.separation import Separation
from lotustree.reporting.records import NodeCounts, PruningPath, TreeDescription
from lotustree.reporting.terminology import FAMILY_TERMS, FamilyTerms
from lotustree.results.baseline import BaselineModel
from lotustree.results.clusters import ClusterSpec
from lotustree.results.families import make_solver_family
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.structure import Tree


# Generated __eq__ and __repr__ would evaluate every lazy field of an estimator.
@dataclass(frozen=True, eq=False, repr=False)
class FittedModel(ABC):
    """The fields that every method's model has.

    Attributes
    ----------
    node_deviance : ndarray
        By node index. Its sum over the leaves is the model's deviance.
    node_notes : tuple of str
        By node index.
    """

    has_one_predictor: ClassVar[bool] = False

    encoder: Encoder
    pruning_path: PruningPath
    tree: Tree
    node_counts: NodeCounts
    node_deviance: np.ndarray
    node_notes: tuple[str, ...]
    baseline: BaselineModel
    separation: Separation

    @property
    def is_binary(self) -> bool:
        """Whether the model gives the probability of one event."""
        return self.has_one_predictor and self.encoder.family.is_binary

    @property
    def family(self) -> Family:
        """The response's distribution and link."""
        return make_solver_family(self.encoder.family)

    @property
    def family_terms(self) -> FamilyTerms:
        """The words that describe `family`."""
        return FAMILY_TERMS[self.encoder.family.name]

    def get_log_likelihood(self) -> float:
        """Return the log-likelihood of the training rows."""
        return -float(self.node_deviance[self.tree.is_leaf].sum()) / 2

    @property
    def leaf_count(self) -> int:
        """The number of leaves."""
        return int(self.tree.is_leaf.sum())

    @property
    def row_count(self) -> int:
        """The number of training rows used, or the sum of their frequency weights."""
        return round(self.node_counts.class_counts[0].sum())

    @property
    @abstractmethod
    def coefficient_estimates(self) -> UncertainEstimates:
        """The estimates of `params`, in its order, with their Wald uncertainty."""

    @property
    def profiled_estimates(self) -> UncertainEstimates:
        """The source of every test and interval of `params`, in its order."""
        return self.coefficient_estimates.attach_profiles(self.separation.profiles)

    @abstractmethod
    def build_covariance_matrix(self) -> np.ndarray:
        """Return the covariance of `params`, whose diagonal is the square of `bse`."""

    @property
    @abstractmethod
    def parameter_ids(self) -> np.ndarray:
        """An integer for each of `params`, equal where leaves share a coefficient."""

    def count_parameters(self) -> int:
        """Return the number of distinct coefficients, plus one for each split."""
        return len(np.unique(self.parameter_ids)) + self.leaf_count - 1

    @property
    def cluster_spec(self) -> ClusterSpec | None:
        """The clusters of a fit with `groups`."""
        return None

    @property
    def complete_pruning_path(self) -> PruningPath:
        """`pruning_path`, with any subtrees and scores that the fit deferred."""
        return self.pruning_path

    @property
    def empty_leaf_mask(self) -> np.ndarray:
        """Which nodes are leaves with no rows, as a refit can leave them."""
        return self.tree.is_leaf & (self.node_counts.class_counts.sum(axis=1) == 0)

    @property
    def description(self) -> TreeDescription:
        """The tree with its labels and counts, for display."""
        encoder = self.encoder
        labels = encoder.variables, encoder.response, encoder.classes
        return TreeDescription(
            self.tree,
            *labels,
            self.node_counts,
            self.is_binary,
            has_exposure=encoder.design_spec.has_exposure,
            is_count_table=encoder.non_event_factor is not None,
        )

    @cached_property
    def regressor_names(self) -> list[str]:
        """The names of the regressors, by column."""
        return [regressor.name for regressor in self.encoder.regressors]

    @cached_property
    def prediction_encoder(self) -> Encoder:
        """The encoder with only the labels that `predict` uses."""
        return remove_unused_levels(self.encoder, self.get_used_columns())

    @cached_property
    def evaluation_encoder(self) -> Encoder:
        """The encoder with the labels that the baseline uses too. It is saved."""
        used_columns = self.get_used_columns() | self.baseline.get_used_columns()
        return remove_unused_levels(self.encoder, used_columns)

    def get_used_columns(self) -> set[int]:
        """Return the encoded columns that `predict` may read."""
        tree = self.tree
        split_columns = tree.splits["column"].tolist()
        used_columns = {regressor.column for regressor in self.encoder.regressors}
        # `splits` also holds those of pruned nodes, so go through the nodes.
        for start, stop in tree.nodes[["start", "stop"]][~tree.is_leaf].tolist():
            used_columns.update(split_columns[start:stop])
        return used_columns

    def make_node_columns(self) -> dict[str, Any]:
        """Return the method's additional columns of `nodes`, by node index."""
        return {}


@dataclass(frozen=True, eq=False, repr=False)
class FittedBinaryModel(FittedModel):
    """A model with one linear predictor, which `family` links to the mean.

    In its methods, `columns` are encoded rows, which may have missing values, and
    `leaves` holds the node index of the leaf that scores each row.
    """

    has_one_predictor: ClassVar[bool] = True

    @abstractmethod
    def compute_linear_predictor(
        self, columns: np.ndarray, leaves: np.ndarray
    ) -> np.ndarray:
        """Return each row's linear predictor, without an offset."""

    @abstractmethod
    def compute_log_odds_se(
        self, columns: np.ndarray, leaves: np.ndarray
    ) -> np.ndarray:
        """Return the standard errors of the linear predictor, consistent with `bse`."""

    @abstractmethod
    def get_slopes(self, node_index: int) -> Mapping[str, float]:
        """Return the slopes in a leaf's model, by regressor name."""

    def get_plotted_slopes(self, node_index: int) -> Mapping[str, float]:
        """Return those of `get_slopes` that plots may select for display."""
        return self.get_slopes(node_index)

    def compute_log_odds(
        self, columns: np.ndarray, leaves: np.ndarray, offset: np.ndarray | None
    ) -> np.ndarray:
        """Return each row's linear predictor, including `offset`."""
        log_odds = self.compute_linear_predictor(columns, leaves)
        return log_odds if offset is None else log_odds + offset

    def compute_log_odds_df(
        self, columns: np.ndarray, leaves: np.ndarray
    ) -> np.ndarray:
        """Return the reference degrees of freedom of each row's linear predictor."""
        return np.full(len(leaves), np.inf)

    def estimate_log_odds(
        self, columns: np.ndarray, leaves: np.ndarray, offset: np.ndarray | None
    ) -> UncertainEstimates:
        """Return each row's linear predictor with `offset`, and its uncertainty."""
        return UncertainEstimates(
            self.compute_log_odds(columns, leaves, offset),
            self.compute_log_odds_se(columns, leaves),
            self.compute_log_odds_df(columns, leaves),
        )

    def compute_sample_log_odds(
        self, sample: AggregatedData, leaves: np.ndarray
    ) -> np.ndarray:
        """Return the linear predictor of the distinct rows of `sample`."""
        columns = sample.columns.take(sample.rows, 1)
        return self.compute_log_odds(columns, leaves, sample.offset)
