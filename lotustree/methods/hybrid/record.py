"""Fit parameters, training data and record of a hybrid model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple, override

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from lotustree.formula.encoder import Encoded
from lotustree.glm.covariance import rescale_covariance
from lotustree.inference.adjustment import Selection, SelectionAdjustment
from lotustree.inference.intervals import UncertainEstimates, compute_wald_pvalue
from lotustree.inference.shared_slopes import CoefficientBiases
from lotustree.methods.hybrid.coefficients import Coefficients
from lotustree.methods.hybrid.search.covariance import BlockCovariance
from lotustree.methods.hybrid.search.cross_validation import SubtreeScoringConfig
from lotustree.methods.hybrid.search.final_fit import FitStatistics
from lotustree.methods.hybrid.search.grower import GrownTree
from lotustree.methods.hybrid.search.subtree_fit import (
    HybridPredictor,
    LogitOptions,
    make_row_chunks,
)
from lotustree.methods.hybrid.search.terms import build_design_matrix, get_term_centers
from lotustree.methods.hybrid.split_biases import (
    adjust_block_covariance,
    compute_coefficient_biases,
)
from lotustree.methods.hybrid.splits import AlternativeSplit
from lotustree.results.clusters import ClusterSpec
from lotustree.results.estimator import TrainingData
from lotustree.results.record import FittedBinaryModel

type _CovarianceFunction = Callable[
    [BlockCovariance, np.ndarray, np.ndarray], np.ndarray
]


@dataclass(frozen=True)
class HybridParameters:
    """The resolved arguments of `fit` that the summary reports."""

    logit_options: LogitOptions
    prune_on: Literal["hybrid", "tree"]
    min_leaf: int
    has_sampling_weights: bool
    cov_type: Literal["nonrobust", "HC0", "cluster"]
    clusters: ClusterSpec | None = None
    validation_row_count: float = 0.0
    selection: Selection = "conditional"
    n_boot: int | None = None
    seed: int = 0

    @property
    def is_robust(self) -> bool:
        """Whether the covariance is a sandwich."""
        return self.cov_type != "nonrobust"

    @property
    def is_pruned_with_covariates(self) -> bool:
        """Whether subtrees are scored by the logistic model with its covariates."""
        return self.prune_on == "hybrid" and bool(self.logit_options.covariates)


@dataclass(frozen=True)
class HybridTraining(TrainingData):
    """Training data and grown tree. `sample` and `pooled` include validation rows."""

    pooled: Encoded
    grown_tree: GrownTree
    scoring_config: SubtreeScoringConfig
    parameters: HybridParameters

    @property
    def sampled(self) -> Encoded:
        """The rows that `sample` aggregates."""
        return self.pooled


class CovariateTest(NamedTuple):
    """A test of all the covariates, as `lr_test` returns it."""

    statistic: float
    df: int
    pvalue: float


class ImputedModel(NamedTuple):
    """The logistic model on all rows, with imputed regressors and their indicators."""

    predictor: HybridPredictor
    covariance: BlockCovariance


@dataclass(frozen=True, eq=False, repr=False)
class FittedHybridModel(FittedBinaryModel):
    """The fields of a saved hybrid model.

    Attributes
    ----------
    imputed_model : ImputedModel or None
        If `predictor` was fitted to the complete rows under ``missing="regression"``,
        the model that predicts the other rows, and leaves with no complete row.
    """

    parameters: HybridParameters
    predictor: HybridPredictor
    covariance: BlockCovariance
    tree_covariance: BlockCovariance
    fit_statistics: FitStatistics
    coefficients: Coefficients
    alternative_splits: tuple[AlternativeSplit, ...]
    importance: np.ndarray
    imputed_model: ImputedModel | None
    selection_adjustment: SelectionAdjustment

    @property
    def completeness_column(self) -> int | None:
        """With `imputed_model`, the column that is missing in incomplete rows."""
        imputation = self.encoder.design_spec.imputation
        if imputation is None or self.imputed_model is None:
            return None
        return imputation.completeness_column

    @property
    def is_imputed_leaf(self) -> np.ndarray:
        """By leaf index, whether `imputed_model` predicts even complete rows."""
        return (self.fit_statistics.nobs == 0) & (self.imputed_model is not None)

    @cached_property
    def standard_errors(self) -> np.ndarray:
        """The standard errors of the coefficients, adjusted for model selection."""
        scaled = self.selection_adjustment.adjust_for_selection(
            self.coefficients.bse**2
        )
        biases = self.compute_biases(self.selection_adjustment)
        return np.sqrt(scaled + biases.compute_variances())

    def compute_biases(self, adjustment: SelectionAdjustment) -> CoefficientBiases:
        """Return the biases in `adjustment`, in terms of the coefficients."""
        origin = -get_term_centers(self.predictor.terms)
        return compute_coefficient_biases(
            self.tree, adjustment, self.covariance, self.logit_leaf_indices, origin
        )

    @property
    @override
    def coefficient_estimates(self) -> UncertainEstimates:
        params = self.coefficients.params
        if (clusters := self.covariance.clusters) is None:
            return UncertainEstimates.from_normal(params, self.standard_errors)
        df = clusters.coefficient_df[self.logit_leaf_indices], clusters.slope_df
        return UncertainEstimates(params, self.standard_errors, np.concatenate(df))

    @property
    @override
    def parameter_ids(self) -> np.ndarray:
        return np.arange(len(self.coefficients.params))

    @property
    @override
    def cluster_spec(self) -> ClusterSpec | None:
        return self.parameters.clusters

    @override
    def build_covariance_matrix(self) -> np.ndarray:
        origin = -get_term_centers(self.predictor.terms)
        matrix = self.covariance.build_full_matrix(self.logit_leaf_indices, origin)
        adjustment = self.selection_adjustment
        return (
            adjustment.adjust_for_selection(
                rescale_covariance(matrix, self.coefficients.bse)
            )
            + self.compute_biases(adjustment).build_covariance()
        )

    @cached_property
    def leaf_indices(self) -> np.ndarray:
        """For each node, the index of its leftmost leaf, counted from the left."""
        return self.tree.get_leaf_ranges()[0]

    @property
    def leaf_indices_by_number(self) -> np.ndarray:
        """The leaf indices of `HybridPredictor`, ordered by heap number."""
        return self.leaf_indices[self.tree.is_leaf]

    @property
    def logit_leaf_indices(self) -> np.ndarray:
        """The leaves that have rows in the logistic model, the reference first."""
        return self.leaf_indices_by_number[
            self.fit_statistics.nobs[self.leaf_indices_by_number] > 0
        ]

    @override
    def compute_linear_predictor(
        self, columns: np.ndarray, leaves: np.ndarray
    ) -> np.ndarray:
        leaves = self.leaf_indices[leaves]
        log_odds = self.predictor.compute_log_odds(columns, leaves)
        if self.imputed_model is not None:
            rows = self.find_imputed_rows(columns, leaves)
            log_odds[rows] = self.imputed_model.predictor.compute_log_odds(
                columns.take(rows, 1), leaves[rows]
            )
        return log_odds

    def find_imputed_rows(
        self, columns: np.ndarray, leaf_indices: np.ndarray
    ) -> np.ndarray:
        """Return the rows that `imputed_model` predicts."""
        is_incomplete = np.isnan(columns[self.completeness_column])
        return np.flatnonzero(is_incomplete | self.is_imputed_leaf[leaf_indices])

    @override
    def compute_log_odds_se(
        self, columns: np.ndarray, leaves: np.ndarray
    ) -> np.ndarray:
        compute_variance = BlockCovariance.compute_log_odds_variance
        variance = self._apply_to_row_models(compute_variance, columns, leaves)
        return np.sqrt(np.maximum(variance, 0))  # rounding can make it negative

    @override
    def compute_log_odds_df(
        self, columns: np.ndarray, leaves: np.ndarray
    ) -> np.ndarray:
        if self.covariance.clusters is None:
            return super().compute_log_odds_df(columns, leaves)
        compute_df = BlockCovariance.compute_log_odds_df
        return self._apply_to_row_models(compute_df, columns, leaves)

    def _apply_to_row_models(
        self, function: _CovarianceFunction, columns: np.ndarray, leaves: np.ndarray
    ) -> np.ndarray:
        """Evaluate `function` for each row, in the model that predicts that row."""
        leaves = self.leaf_indices[leaves]
        adjustment = self.selection_adjustment
        covariance = adjust_block_covariance(self.tree, adjustment, self.covariance)
        values = _apply_in_chunks(function, self.predictor, covariance, columns, leaves)
        # The other models have other slopes, and share only the leaves' own biases.
        adjust = partial(
            adjust_block_covariance, self.tree, replace(adjustment, shared_biases=None)
        )
        if self.imputed_model is not None:
            rows = self.find_imputed_rows(columns, leaves)
            predictor, covariance = self.imputed_model
            values[rows] = _apply_in_chunks(
                function,
                predictor,
                adjust(covariance),
                columns.take(rows, 1),
                leaves[rows],
            )
        rows = np.flatnonzero(self.predictor.get_tree_prediction_mask(columns, leaves))
        values[rows] = function(
            adjust(self.tree_covariance), np.empty((0, len(rows))), leaves[rows]
        )
        return values

    @override
    def get_slopes(self, node_index: int) -> Mapping[str, float]:
        predictor, leaf = self.predictor, self.leaf_indices[node_index]
        if self.imputed_model is not None and self.is_imputed_leaf[leaf]:
            predictor = self.imputed_model.predictor
        names = {
            regressor.column: regressor.name for regressor in self.encoder.regressors
        }
        slopes: dict[str, float] = {}
        for term, slope in zip(predictor.terms, predictor.slopes.tolist(), strict=True):
            applies = leaf in term.leaves or (
                term.is_shared and not term.is_missing_indicator
            )
            if applies and not predictor.uses_tree_prediction[leaf]:
                slopes[names[term.column]] = slopes.get(names[term.column], 0.0) + slope
        return slopes

    @override
    def get_used_columns(self) -> set[int]:
        terms = self.predictor.terms
        if self.imputed_model is not None:
            terms += self.imputed_model.predictor.terms
        conditions = {term.missing_condition_column for term in terms}
        return super().get_used_columns() | {
            column for column in conditions if column is not None
        }

    def compute_covariate_test(self) -> CovariateTest:
        """Return the result of `HybridResults.lr_test`."""
        statistic, df = float(self.fit_statistics.statistic), self.fit_statistics.df
        if not df:
            return CovariateTest(statistic, df, 1.0)
        clusters = self.covariance.clusters
        slope_df = np.full(df, np.inf) if clusters is None else clusters.slope_df
        return CovariateTest(statistic, df, compute_wald_pvalue(statistic, slope_df))

    def make_node_fit_frame(self) -> pd.DataFrame:
        """Return `HybridResults.node_fit`."""
        statistics, leaves = self.fit_statistics, self.leaf_indices_by_number
        nobs = self.node_counts.class_counts[self.tree.is_leaf].sum(axis=1)
        columns = {
            "nobs": nobs.astype(np.int64),
            "llf_tree": statistics.llf_tree[leaves],
            "llf_hybrid": statistics.llf_hybrid[leaves],
            "llf_expected": statistics.llf_expected[leaves],
            "pvalue": chdtrc(1, statistics.lack_of_fit[leaves]),
            "fallback": self.predictor.uses_tree_prediction[leaves],
        }
        return pd.DataFrame(
            columns, pd.Index(self.tree.numbers[self.tree.is_leaf], name="node")
        )

    def make_importance_series(self) -> pd.Series:
        """Return the result of `HybridResults.importance`."""
        names = pd.Index(
            [variable.name for variable in self.encoder.variables], name="variable"
        )
        values = pd.Series(self.importance, names, name="importance", copy=True)
        return values.sort_values(ascending=False, kind="stable")


def _apply_in_chunks(
    function: _CovarianceFunction,
    predictor: HybridPredictor,
    covariance: BlockCovariance,
    columns: np.ndarray,
    leaf_indices: np.ndarray,
) -> np.ndarray:
    """Return `function` of each row's terms in one logistic model."""
    values = np.empty(len(leaf_indices))
    for chunk in make_row_chunks(len(leaf_indices), len(predictor.terms)):
        x = build_design_matrix(predictor.terms, columns, chunk, leaf_indices[chunk])
        values[chunk] = function(covariance, x, leaf_indices[chunk])
    return values
