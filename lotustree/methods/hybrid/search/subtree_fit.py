"""The fitted hybrid of a subtree and a logistic model, and its fitter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lotustree.glm.family import compute_row_deviance
from lotustree.methods.hybrid.search.covariate_selection import (
    find_unimportant_columns,
    select_stepwise,
)
from lotustree.methods.hybrid.search.grower import GrownTree
from lotustree.methods.hybrid.search.interactions import add_interactions
from lotustree.methods.hybrid.search.leaf_rows import Leaves, WeightScale, sort_rows
from lotustree.methods.hybrid.search.logistic import LeafInterceptFit, LogisticFitter
from lotustree.methods.hybrid.search.terms import (
    Term,
    build_design_matrix,
    get_complete_mask,
)
from lotustree.tree.aggregation import AggregatedData

# Design matrix elements per prediction chunk, sized to fit in the CPU cache.
_CHUNK_SIZE = 2**17


@dataclass(frozen=True)
class LogitOptions:
    """The `fit` arguments that configure the logistic model."""

    covariates: Literal["all", "stepwise", "cart"] | None = None
    missing: Literal["regression", "indicator", "impute", "tree"] = "indicator"
    node_slopes: bool = False
    fallback: bool = False


@dataclass(frozen=True)
class HybridPredictor:
    """A fitted hybrid. Leaves are indexed from left to right.

    Attributes
    ----------
    terms, slopes : tuple of Term, ndarray
        The columns of the design matrix, and their coefficients.
    intercepts : ndarray
        Each leaf's log-odds in the logistic model, with all terms at 0.
    tree_log_odds : ndarray
        Each leaf's log-odds in the tree-only model.
    uses_tree_prediction : ndarray of bool
        Whether each leaf falls back to `tree_log_odds`.
    requires_complete_rows : bool
        Whether rows with a missing term also fall back to `tree_log_odds`.
    """

    terms: tuple[Term, ...]
    slopes: np.ndarray
    intercepts: np.ndarray
    tree_log_odds: np.ndarray
    uses_tree_prediction: np.ndarray
    requires_complete_rows: bool

    def get_tree_prediction_mask(
        self, columns: np.ndarray, leaf_indices: np.ndarray
    ) -> np.ndarray:
        """Return whether each row is predicted by the tree-only model."""
        if self.requires_complete_rows:
            return self.uses_tree_prediction[leaf_indices] | ~get_complete_mask(
                self.terms, columns
            )
        return self.uses_tree_prediction[leaf_indices]

    def compute_log_odds(
        self, columns: np.ndarray, leaf_indices: np.ndarray
    ) -> np.ndarray:
        """Return the rows' log-odds, without their offsets."""
        linear_predictor = self.intercepts[leaf_indices]
        for chunk in make_row_chunks(len(leaf_indices), len(self.terms)):
            x = build_design_matrix(self.terms, columns, chunk, leaf_indices[chunk])
            linear_predictor[chunk] += np.einsum("j,jn->n", self.slopes, x)
        uses_tree = self.get_tree_prediction_mask(columns, leaf_indices)
        linear_predictor[uses_tree] = self.tree_log_odds[leaf_indices[uses_tree]]
        return linear_predictor


def make_row_chunks(row_count: int, term_count: int) -> list[slice]:
    """Return row slices whose design matrices have about `_CHUNK_SIZE` elements."""
    chunk_length = max(_CHUNK_SIZE // (term_count + 1), 1024)
    return [
        slice(initial_fit, initial_fit + chunk_length)
        for initial_fit in range(0, row_count, chunk_length)
    ]


class SubtreeFitter:
    """Fits the subtrees of one grown tree, warm-starting each from the previous fit.

    `grown_tree.leaf` must refer to the rows of `data`, and `term_blocks` come from
    `make_main_effect_terms`. A slope may differ where one of `incomplete_columns` is
    missing. With `completeness_column`, only the rows that have it are fitted.
    """

    def __init__(
        self,
        data: AggregatedData,
        grown_tree: GrownTree,
        weight_scale: WeightScale,
        options: LogitOptions,
        term_blocks: Sequence[Sequence[Term]],
        incomplete_columns: Sequence[int] = (),
        completeness_column: int | None = None,
    ) -> None:
        self.rows = rows = sort_rows(
            data, grown_tree.tree, grown_tree.leaf, weight_scale
        )
        self._data, self._grown_tree, self._options = data, grown_tree, options
        terms = [term for block in term_blocks for term in block]
        root = rows.get_leaves(np.zeros(len(rows.start), bool))
        self._logistic_fitter = LogisticFitter(rows, terms, root)
        block_stops = np.cumsum([len(block) for block in term_blocks], dtype=np.int64)
        self._term_blocks = np.split(np.arange(len(terms)), block_stops)[:-1]
        self._intercept_only_fitter = (
            None if rows.offset is None else LogisticFitter(rows, [], root)
        )
        self._incomplete_columns = incomplete_columns
        self._completeness_column = completeness_column
        if completeness_column is not None:
            is_missing = np.isnan(rows.columns[completeness_column, rows.index])
            self._logistic_fitter.set_row_mask(~is_missing)
        self._previous_fit: LeafInterceptFit | None = None

    def select_terms(
        self, is_split: np.ndarray
    ) -> tuple[LogisticFitter, LeafInterceptFit]:
        """Select the terms for the subtree `is_split`, and fit them approximately."""
        logistic_fitter, options = self._logistic_fitter, self._options
        initial_fit = logistic_fitter.make_initial_fit(
            self.rows.get_leaves(is_split), self._previous_fit
        )
        allowed_terms = np.arange(len(logistic_fitter.terms))
        if options.covariates == "cart":
            unimportant_columns = find_unimportant_columns(
                self._grown_tree, is_split, self._data
            )
            allowed_terms = np.flatnonzero(
                [
                    term.column not in unimportant_columns
                    for term in logistic_fitter.terms
                ]
            )
        self._restrict_to_complete_rows(logistic_fitter, allowed_terms)
        if options.covariates == "stepwise":
            fit = select_stepwise(logistic_fitter, self._term_blocks, initial_fit)
        else:
            fit = logistic_fitter.fit_approximate(initial_fit, allowed_terms)
        self._previous_fit = fit
        if options.node_slopes:
            logistic_fitter, fit = add_interactions(
                logistic_fitter, fit, allowed_terms, self._incomplete_columns
            )
        if options.covariates == "stepwise" and options.missing == "tree":
            self._restrict_to_complete_rows(logistic_fitter, fit.term_indices)
            fit = logistic_fitter.fit_approximate(fit, fit.term_indices)
        return logistic_fitter, fit

    def make_predictor(
        self, logistic_fitter: LogisticFitter, fit: LeafInterceptFit
    ) -> HybridPredictor:
        """Convert `fit` to a predictor, applying the fallback rules."""
        rows, leaves, fit = (
            self.rows,
            fit.leaves,
            logistic_fitter.fill_pure_leaf_intercepts(fit),
        )
        requires_complete_rows = self._options.missing == "tree"
        predictor = HybridPredictor(
            tuple(logistic_fitter.terms[term_index] for term_index in fit.term_indices),
            fit.slopes[fit.term_indices],
            fit.intercepts,
            self._compute_tree_log_odds(leaves),
            np.zeros(len(leaves.node_indices), bool),
            requires_complete_rows,
        )
        if requires_complete_rows:
            predictor = replace(
                predictor,
                uses_tree_prediction=leaves.sum_rows(logistic_fitter.weights) == 0,
            )
        if self._options.fallback:
            tree_log_odds, hybrid_log_odds = compute_training_log_odds(
                predictor, logistic_fitter, fit
            )
            deviance_difference = compute_row_deviance(
                rows.y, hybrid_log_odds
            ) - compute_row_deviance(rows.y, tree_log_odds)
            is_worse = leaves.sum_rows(rows.weights * deviance_difference) > 1e-8
            predictor = replace(
                predictor,
                uses_tree_prediction=predictor.uses_tree_prediction | is_worse,
            )
        return predictor

    def predict_complete_rows(
        self,
        is_split: np.ndarray,
        imputed_predictor: HybridPredictor,
        columns: np.ndarray,
        leaf_indices: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit a subtree, and return the new rows that it predicts, with their log-odds.

        They have `completeness_column`, and are in leaves with such training rows.
        """
        logistic_fitter, fit = self.select_terms(is_split)
        predictor = replace(
            self.make_predictor(logistic_fitter, fit),
            uses_tree_prediction=imputed_predictor.uses_tree_prediction,
        )
        is_fitted = fit.leaves.sum_rows(logistic_fitter.weights) > 0
        is_complete = ~np.isnan(columns[self._completeness_column])
        rows = np.flatnonzero(is_complete & is_fitted[leaf_indices])
        return rows, predictor.compute_log_odds(
            columns.take(rows, 1), leaf_indices[rows]
        )

    def _restrict_to_complete_rows(
        self, logistic_fitter: LogisticFitter, term_indices: np.ndarray
    ) -> None:
        if self._options.missing == "tree":
            terms = [logistic_fitter.terms[term_index] for term_index in term_indices]
            logistic_fitter.set_row_mask(
                get_complete_mask(terms, self.rows.columns)[self.rows.index]
            )

    def _compute_tree_log_odds(self, leaves: Leaves) -> np.ndarray:
        if self._intercept_only_fitter is None:
            return self.rows.compute_leaf_log_odds(
                leaves, self.rows.class_weights[leaves.node_indices]
            )
        fit = self._intercept_only_fitter.fit_exact(leaves, np.zeros(0, np.int64))
        return self._intercept_only_fitter.fill_pure_leaf_intercepts(fit).intercepts


def compute_training_log_odds(
    predictor: HybridPredictor, logistic_fitter: LogisticFitter, fit: LeafInterceptFit
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training rows' tree-only log-odds, and those before leaf fallback."""
    tree_log_odds = fit.leaves.expand_to_rows(predictor.tree_log_odds)
    if logistic_fitter.rows.offset is not None:
        tree_log_odds += logistic_fitter.rows.offset
    hybrid_log_odds = logistic_fitter.compute_log_odds(
        fit._replace(intercepts=predictor.intercepts)
    )
    return tree_log_odds, np.where(
        logistic_fitter.weights > 0, hybrid_log_odds, tree_log_odds
    )
