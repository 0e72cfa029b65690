"""The selected subtree's final logistic fit, with its covariance and tests."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from lotustree.glm.covariance import compute_generalized_inverse, divide_or_zero
from lotustree.glm.family import compute_row_deviance
from lotustree.glm.profiled_information import ProfiledInformation
from lotustree.methods.hybrid.search.cluster_inference import (
    estimate_cluster_covariance,
    estimate_leaf_score_variances,
)
from lotustree.methods.hybrid.search.covariance import BlockCovariance
from lotustree.methods.hybrid.search.logistic import LeafInterceptFit, LogisticFitter
from lotustree.methods.hybrid.search.subtree_fit import (
    HybridPredictor,
    SubtreeFitter,
    compute_training_log_odds,
)
from lotustree.methods.hybrid.search.terms import Term, get_term_centers


@dataclass(frozen=True)
class FitStatistics:
    """Goodness-of-fit statistics. Arrays are by leaf, from left to right.

    Attributes
    ----------
    nobs : ndarray
        The number of rows in the logistic model.
    is_pure : ndarray of bool
        Whether those rows have a single outcome.
    deviance : ndarray
        The deviance of the model's predictions, over all rows of the leaf.
    llf_tree, llf_hybrid, llf_expected : ndarray
        Log-likelihoods over all rows of the leaf, before any fallback.
    lack_of_fit : ndarray
        The score statistic for a leaf-specific multiplier of the covariate effect, or
        NaN if it is not estimable.
    statistic : float
        The likelihood ratio statistic for all slopes, or the Wald statistic under a
        sandwich covariance.
    df : int
        The number of slopes.
    minority_class_count : float
        The number of the logistic model's rows with the rarer outcome.
    is_separated : bool
        Whether the data are separated, so that the estimates are Firth's.
    aliased_terms : tuple of Term
        Selected terms that are collinear with the leaf indicators and other terms.
    """

    nobs: np.ndarray
    is_pure: np.ndarray
    deviance: np.ndarray
    llf_tree: np.ndarray
    llf_hybrid: np.ndarray
    llf_expected: np.ndarray
    lack_of_fit: np.ndarray
    statistic: float
    df: int
    minority_class_count: float
    is_separated: bool
    aliased_terms: tuple[Term, ...]


class FinalFit(NamedTuple):
    """A fitted hybrid, with the covariances of the hybrid and tree-only models."""

    predictor: HybridPredictor
    covariance: BlockCovariance
    tree_covariance: BlockCovariance
    statistics: FitStatistics
    log_odds: np.ndarray  # of the sorted training rows, before leaf fallback


def fit_final_model(
    fitter: SubtreeFitter,
    is_split: np.ndarray,
    weight_unit: float | None,
    imputed_fit: FinalFit | None = None,
) -> FinalFit:
    """Fit the hybrid of the subtree defined by `is_split`.

    `weight_unit` is `WeightScale.unit` for a sandwich covariance, which is clustered if
    the rows are, and otherwise None. `imputed_fit`, a fit to all rows, predicts
    those that `fitter` excludes, and decides which leaves fall back to the tree.
    """
    logistic_fitter, search_fit = fitter.select_terms(is_split)
    rows, leaves, is_robust = fitter.rows, search_fit.leaves, weight_unit is not None
    fit = logistic_fitter.fit_exact(leaves, search_fit.term_indices)
    predictor = fitter.make_predictor(logistic_fitter, fit)
    x, (tree_log_odds, linear_predictor) = (
        logistic_fitter.x[fit.term_indices],
        compute_training_log_odds(predictor, logistic_fitter, fit),
    )
    is_pure = ~logistic_fitter.has_both_outcomes(leaves)
    is_included = logistic_fitter.weights > 0
    if imputed_fit is not None:
        linear_predictor = np.where(is_included, linear_predictor, imputed_fit.log_odds)
        predictor = replace(
            predictor, uses_tree_prediction=imputed_fit.predictor.uses_tree_prediction
        )

    def estimate_covariance(
        information: ProfiledInformation,
        is_pure: np.ndarray,
        leverages: np.ndarray | None,
    ) -> BlockCovariance:
        if not is_robust:
            return BlockCovariance.from_information(information)
        if rows.clusters is not None:
            has_rows = information.intercept_information > 0
            numbers = rows.tree.numbers[leaves.node_indices]
            return estimate_cluster_covariance(
                information,
                rows.clusters,
                is_pure=is_pure,
                is_separated=leverages is not None,
                reference=np.flatnonzero(has_rows)[numbers[has_rows].argmin()],
                origin=-get_term_centers(predictor.terms)[: len(information.x)],
            )
        squared_residuals = (
            information.residual**2 / rows.counts * leaves.expand_to_rows(~is_pure)
        )
        # Under separation the residuals vanish; Firth's pseudo-counts replace them.
        squared_residuals += 0.0 if leverages is None else leverages / 2
        return BlockCovariance.from_sandwich(information, squared_residuals, is_pure)

    tree_information = ProfiledInformation(
        x[:0], rows.y, rows.weights, tree_log_odds, leaves
    )
    tree_covariance = estimate_covariance(
        tree_information, ~rows.class_weights[leaves.node_indices].all(axis=1), None
    )
    information = ProfiledInformation(
        x, rows.y, logistic_fitter.weights, linear_predictor, leaves
    )
    covariance = estimate_covariance(information, is_pure, fit.leverages)
    lack_of_fit = _compute_lack_of_fit(
        information, predictor.slopes, is_pure, rows.clusters
    )

    def compute_leaf_deviances(
        y: np.ndarray, linear_predictor: np.ndarray
    ) -> np.ndarray:
        return (weight_unit or 1.0) * leaves.sum_rows(
            rows.weights * compute_row_deviance(y, linear_predictor)
        )

    tree_deviance, hybrid_deviance = (
        compute_leaf_deviances(rows.y, tree_log_odds),
        compute_leaf_deviances(rows.y, linear_predictor),
    )
    probability = expit(linear_predictor)
    entropy = probability * compute_row_deviance(1.0, linear_predictor) + (
        1 - probability
    ) * compute_row_deviance(0.0, linear_predictor)
    statistics = FitStatistics(
        leaves.sum_rows(rows.counts * is_included),
        is_pure,
        np.where(predictor.uses_tree_prediction, tree_deviance, hybrid_deviance),
        -tree_deviance / 2,
        -hybrid_deviance / 2,
        -(weight_unit or 1.0) * leaves.sum_rows(rows.weights * entropy) / 2,
        lack_of_fit,
        _compute_wald_statistic(predictor.slopes, covariance)
        if is_robust
        else _compute_likelihood_ratio(logistic_fitter, fit),
        len(fit.term_indices),
        float(rows.sum_by_outcome(leaves, rows.counts * is_included).sum(axis=0).min()),
        fit.leverages is not None,
        tuple(
            logistic_fitter.terms[term_index]
            for term_index in np.setdiff1d(search_fit.term_indices, fit.term_indices)
        ),
    )
    return FinalFit(
        predictor, covariance, tree_covariance, statistics, linear_predictor
    )


def _compute_likelihood_ratio(
    logistic_fitter: LogisticFitter, fit: LeafInterceptFit
) -> float:
    return max(
        logistic_fitter.fit_exact(fit.leaves, fit.term_indices[:0]).deviance
        - fit.deviance,
        0.0,
    )


def _compute_wald_statistic(slopes: np.ndarray, covariance: BlockCovariance) -> float:
    matrix = covariance.slopes
    return float(slopes @ compute_generalized_inverse(matrix)[0] @ slopes)


def _compute_lack_of_fit(
    information: ProfiledInformation,
    slopes: np.ndarray,
    is_pure: np.ndarray,
    clusters: np.ndarray | None,
) -> np.ndarray:
    """Return each leaf's score statistic for its own multiplier of ``slopes @ x``.

    With `clusters`, the score's variance is the sandwich, if that is the larger.
    """
    # The score is the leaf's log-likelihood minus its expectation under the model.
    leaves, effect = information.groups, slopes @ information.x
    cross_information = leaves.sum_rows(information.x * (effect * information.variance))
    residual = information.residual * leaves.expand_to_rows(~is_pure)
    score = leaves.sum_rows(effect * residual)
    score -= information.x @ residual @ information.covariance @ cross_information
    partial_information = information.compute_partial_information(
        slopes @ cross_information, cross_information
    )
    variance = partial_information
    if clusters is not None:
        projections = information.covariance @ cross_information
        variance = variance.clip(
            estimate_leaf_score_variances(
                information, residual, effect, projections, clusters
            )
        )
    return np.where(
        (partial_information > 0) & ~is_pure,
        divide_or_zero(score**2, variance),
        np.nan,
    )
