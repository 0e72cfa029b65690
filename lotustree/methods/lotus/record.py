"""Fit parameters, training data and record of a LOTUS model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, override

import numpy as np
import pandas as pd
from scipy import sparse

from lotustree.inference.adjustment import (
    Selection,
    SelectionAdjustment,
    stack_leaf_biases,
)
from lotustree.inference.intervals import UncertainEstimates
from lotustree.methods.lotus.incomplete import IncompleteRowStats
from lotustree.methods.lotus.leaf_model import (
    LeafModel,
    compute_chain_df,
    compute_chain_se,
    pack_leaf_models,
)
from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.cross_validation import CostComplexityPath
from lotustree.methods.lotus.search.model_arrays import NodeModels
from lotustree.methods.lotus.search.presets import (
    PRESETS,
    AlgorithmOptions,
    MissingStrategy,
)
from lotustree.results.clusters import ClusterSpec
from lotustree.results.estimator import TrainingData
from lotustree.results.record import FittedBinaryModel
from lotustree.tree.aggregation import AggregatedData


@dataclass(frozen=True)
class FitParameters:
    """The arguments of `fit`, with the defaults filled in.

    Attributes
    ----------
    focus : tuple of str, or None
        The names of its regressors.
    dropped_regressors : tuple of str
        The regressors that were dropped because too few rows were complete.
    alpha, min_gain : float or None
        None unless tests set the size.
    missing : str or None
        The strategy for missing regressors. None is that of release 0.1.
    searches_complete_rows : bool
        Whether the tests left out imputed rows, since those alone supported a split.
    fixed_nodes : tuple of int
        The heap numbers of the nodes in `fixed_splits`.
    """

    node_model: Literal["multiple", "simple", "stepwise"]
    preset: Literal["inference", "paper", "accurate"]
    focus: tuple[str, ...] | None
    min_leaf: int
    max_depth: int
    selection: Selection
    n_boot: int | None
    cov_type: Literal["nonrobust", "HC0", "HC3", "survey", "cluster"]
    clusters: ClusterSpec | None
    seed: int
    dropped_regressors: tuple[str, ...]
    alpha: float | None
    min_gain: float | None
    missing: MissingStrategy | None
    searches_complete_rows: bool
    fixed_nodes: tuple[int, ...]

    @property
    def algorithm(self) -> AlgorithmOptions:
        """The options that `preset` selects."""
        return PRESETS[self.preset]


@dataclass(frozen=True)
class LotusTrainingData(TrainingData):
    """The training data, and the tree search on it.

    Attributes
    ----------
    estimation_sample : AggregatedData
        The rows that give the reported estimates. It is `sample` itself, except in an
        honest fit.
    fold_count : int
        The number of folds for scores that are computed on first use.
    """

    estimation_sample: AggregatedData
    cost_complexity_path: CostComplexityPath
    config: SearchConfig
    parameters: FitParameters
    fold_count: int


@dataclass(frozen=True)
class NodeFits:
    """Statistics of each node's model, by node index.

    Attributes
    ----------
    columns : tuple of tuple of int
        Its regressors.
    nobs, events, deviance : ndarray
        Of the complete cases that it was fitted to.
    uses_firth : ndarray of bool
        Whether it is separated, and has Firth's estimates.
    log_p : ndarray
        The log p-value of the test that chose its split; NaN at a leaf.
    split_notes : dict
        For a split that was not significant alone, why it was kept.
    curved_regressors : tuple of str
        The regressors whose splits suggest a smooth curve.
    """

    columns: tuple[tuple[int, ...], ...]
    nobs: np.ndarray
    events: np.ndarray
    deviance: np.ndarray
    uses_firth: np.ndarray
    log_p: np.ndarray
    split_notes: dict[int, str]
    curved_regressors: tuple[str, ...]


@dataclass(frozen=True)
class SplitTests:
    """The tests of every variable in every node: as nodes by variables.

    Attributes
    ----------
    statistic, df, log_p : ndarray
        The test that ranks the variable. A variable with no test has NaN and 0
        degrees of freedom.
    lack_of_fit : ndarray
        The log p-value of the score test by level or quintile, or NaN.
    selection_log_p : ndarray or None
        `log_p` adjusted for the variables, or that of a pair. It is None if the
        ranking is not by a test of the node's model, as in the published LOTUS.
    """

    statistic: np.ndarray
    df: np.ndarray
    log_p: np.ndarray
    lack_of_fit: np.ndarray
    selection_log_p: np.ndarray | None

    @property
    def adjusted_log_p(self) -> np.ndarray:
        """`selection_log_p`, or else `lack_of_fit` with Bonferroni's adjustment."""
        if self.selection_log_p is not None:
            return self.selection_log_p
        test_counts = np.count_nonzero(~np.isnan(self.lack_of_fit), axis=1)
        return np.minimum(self.lack_of_fit + np.log(test_counts.clip(1))[:, None], 0)


@dataclass(frozen=True, eq=False, repr=False)
class FittedLotusModel(FittedBinaryModel):
    """The fields of a saved LOTUS model.

    Attributes
    ----------
    leaf_models : dict
        Each leaf's model, by node index.
    fallback_models : dict
        For each leaf, the model for rows with imputed regressors, if they did not give
        its estimates. Without imputation, the next best simple models in order.
    rebased_references : tuple of dict
        For each node, the terms whose reference level is absent from its rows, each
        with the name of the dummy that is the reference instead.
    covariance_factor : ndarray or None
        With clusters or shared terms, a matrix R with a column for each leaf's centered
        intercept and slopes in turn. The blocks of ``R' R`` between leaves are their
        covariances.
    log_likelihood : float or None
        None for a binary response, where it is minus half the deviance.
    """

    parameters: FitParameters
    node_fits: NodeFits
    leaf_models: dict[int, LeafModel]
    fallback_models: dict[int, tuple[LeafModel, ...]]
    split_tests: SplitTests
    selection_adjustment: SelectionAdjustment
    incomplete_rows: IncompleteRowStats
    rebased_references: tuple[dict[str, str], ...]
    covariance_factor: np.ndarray | None
    log_likelihood: float | None

    @override
    def get_log_likelihood(self) -> float:
        if self.log_likelihood is None:
            return super().get_log_likelihood()
        return self.log_likelihood

    @property
    def fixed_split_mask(self) -> np.ndarray:
        """Which nodes have a split that the user fixed."""
        return np.isin(self.tree.numbers, self.parameters.fixed_nodes)

    @property
    def has_fallback_models(self) -> bool:
        """Whether a row with a missing regressor may get another model."""
        is_imputed = self.encoder.design_spec.imputation is not None
        return not self.parameters.algorithm.is_penalized and (
            is_imputed or self.parameters.node_model == "simple"
        )

    @property
    @override
    def cluster_spec(self) -> ClusterSpec | None:
        return self.parameters.clusters

    @override
    def make_node_columns(self) -> dict[str, Any]:
        fits, names = self.node_fits, self.regressor_names
        row_counts = fits.nobs.round().astype(np.int64)
        return {
            "regressors": [
                tuple(names[column] for column in columns) for columns in fits.columns
            ],
            "nobs_fit": row_counts,
            "deviance_fit": fits.deviance,
            "df_resid": row_counts - [1 + len(columns) for columns in fits.columns],
            "pvalue": np.exp(fits.log_p),
        }

    # Coefficients: each leaf's intercept and slopes in turn, in the original units.

    @cached_property
    def coefficient_index(self) -> pd.MultiIndex:
        """The node and term of each coefficient."""
        nodes, terms = [], []
        for node_index, leaf_model in self.leaf_models.items():
            nodes += [self.tree.numbers[node_index]] * (1 + len(leaf_model.columns))
            terms += [0, *(column + 1 for column in leaf_model.columns)]
        leaves, node_codes = np.unique(nodes, return_inverse=True)
        used_terms, term_codes = np.unique(terms, return_inverse=True)
        labels = np.array(["Intercept", *self.regressor_names], object)[used_terms]
        return pd.MultiIndex(
            [leaves, labels],
            [node_codes, term_codes],
            names=["node", "term"],
            verify_integrity=False,
        )

    @property
    def shared_regressor_columns(self) -> list[int]:
        """The columns of the terms in ``shared()``."""
        encoder, imputation = self.encoder, self.encoder.design_spec.imputation
        # A shared term's missing-value indicator is specific to each leaf.
        stop = len(imputation.centers) if imputation else None
        regressors = encoder.regressors[:stop]
        return [r.column for r in regressors if r.term in encoder.shared_terms]

    @cached_property
    @override
    def parameter_ids(self) -> np.ndarray:
        shared_columns = set(self.shared_regressor_columns)
        ids: list[int] = []
        for model in self.leaf_models.values():
            if model.clip_bounds is not None:
                shared_columns.update(model.columns[model.clip_bounds.shape[1] :])
            for column in (-1, *model.columns):
                ids.append(-1 - column if column in shared_columns else len(ids))
        return np.array(ids)

    @override
    def count_parameters(self) -> int:
        fixed_split_count = np.sum(self.fixed_split_mask & ~self.tree.is_leaf)
        return super().count_parameters() - int(fixed_split_count)

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The estimates."""
        models = self.leaf_models.values()
        return np.concatenate([model.compute_uncentered()[0] for model in models])

    @property
    def unadjusted_standard_errors(self) -> np.ndarray:
        """The standard errors, conditional on the selected tree."""
        return _compute_standard_errors(list(self.leaf_models.values()))

    @cached_property
    def standard_errors(self) -> np.ndarray:
        """The standard errors, adjusted for model selection."""
        return _compute_standard_errors(
            [
                self._adjust_for_selection(leaf_model, node_index)
                for node_index, leaf_model in self.leaf_models.items()
            ]
        )

    @property
    @override
    def coefficient_estimates(self) -> UncertainEstimates:
        df = [model.get_uncentered_df() for model in self.leaf_models.values()]
        return UncertainEstimates(
            self.coefficients, self.standard_errors, np.concatenate(df)
        )

    @override
    def build_covariance_matrix(self) -> np.ndarray:
        models, adjustment = self.leaf_models, self.selection_adjustment
        size = len(self.coefficients)
        between_leaves = np.zeros((size, size))
        if biases := adjustment.leaf_biases:
            stacked = stack_leaf_biases(self.tree, {i: biases[i] for i in models})
            between_leaves += (stacked.T @ stacked).toarray()
        if (factor := self.covariance_factor) is not None:
            between_leaves += adjustment.adjust_for_selection(factor.T @ factor)
        transform = sparse.block_diag(
            [sparse.coo_array(m.build_uncentering_matrix()) for m in models.values()]
        )
        covariance, start = transform @ between_leaves @ transform.T, 0
        for node_index, leaf_model in models.items():
            adjusted = self._adjust_for_selection(leaf_model, node_index)
            block = slice(start, start := start + len(adjusted.covariance))
            covariance[block, block] = adjusted.compute_uncentered()[1]
        return covariance

    def _adjust_for_selection(
        self, leaf_model: LeafModel, node_index: int | None = None
    ) -> LeafModel:
        """Adjust for model selection. `node_index` is None for a fallback model."""
        covariance = self.selection_adjustment.adjust_for_selection(
            leaf_model.covariance, node_index
        )
        return replace(leaf_model, covariance=covariance)

    @override
    def get_slopes(self, node_index: int) -> Mapping[str, float]:
        leaf_model = self.leaf_models[node_index]
        names = [self.regressor_names[column] for column in leaf_model.columns]
        return dict(zip(names, leaf_model.slopes.tolist(), strict=True))

    @override
    def get_plotted_slopes(self, node_index: int) -> Mapping[str, float]:
        # The leaf-specific slopes precede those that all leaves share.
        slopes = self.get_slopes(node_index)
        bounds = self.leaf_models[node_index].clip_bounds
        leaf_specific_count = 0 if bounds is None else bounds.shape[1]
        return dict(list(slopes.items())[:leaf_specific_count]) or slopes

    # Prediction.

    @override
    def compute_linear_predictor(
        self, columns: np.ndarray, leaves: np.ndarray
    ) -> np.ndarray:
        use_fallbacks = self._requires_fallbacks(columns)
        if use_fallbacks not in self._packed_models:
            self._packed_models[use_fallbacks] = pack_leaf_models(
                self._get_chains(use_fallbacks), len(self.tree.nodes)
            )
        node_models = self._packed_models[use_fallbacks]
        return node_models.compute_linear_predictor(columns, leaves)

    @override
    def compute_log_odds_se(
        self, columns: np.ndarray, leaves: np.ndarray
    ) -> np.ndarray:
        standard_errors = np.empty(len(leaves))
        node_rows = self.tree.get_node_rows(leaves)
        chains = self._get_chains(self._requires_fallbacks(columns))
        for node_index, (leaf_model, *fallbacks) in chains.items():
            if len(rows := node_rows[node_index]):
                chain = [
                    self._adjust_for_selection(leaf_model, node_index),
                    *map(self._adjust_for_selection, fallbacks),
                ]
                standard_errors[rows] = compute_chain_se(chain, columns[:, rows])
        return standard_errors

    @override
    def compute_log_odds_df(
        self, columns: np.ndarray, leaves: np.ndarray
    ) -> np.ndarray:
        df = super().compute_log_odds_df(columns, leaves)
        if self.parameters.clusters is None:
            return df
        node_rows = self.tree.get_node_rows(leaves)
        chains = self._get_chains(self._requires_fallbacks(columns))
        for node_index, chain in chains.items():
            if len(rows := node_rows[node_index]):
                df[rows] = compute_chain_df(chain, columns[:, rows])
        return df

    def _requires_fallbacks(self, columns: np.ndarray) -> bool:
        if not self.has_fallback_models:
            return False
        stop = self.encoder.design_spec.raw_offset or len(self.encoder.regressors)
        return bool(np.isnan(columns[:stop].min(initial=0)))

    def _get_chains(self, use_fallbacks: bool) -> dict[int, tuple[LeafModel, ...]]:
        # An estimator fits the fallback models on first use, so read them only then.
        fallbacks = self.fallback_models if use_fallbacks else {}
        return {
            node_index: (leaf_model, *fallbacks.get(node_index, ()))
            for node_index, leaf_model in self.leaf_models.items()
        }

    @cached_property
    def _packed_models(self) -> dict[bool, NodeModels]:
        """A cache of the packed chains, with and without fallback models."""
        return {}


def _compute_standard_errors(leaf_models: list[LeafModel]) -> np.ndarray:
    variances = [model.compute_uncentered()[1].diagonal() for model in leaf_models]
    return np.sqrt(np.maximum(np.concatenate(variances), 0))
