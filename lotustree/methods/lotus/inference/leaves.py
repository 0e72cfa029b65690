"""Leaf estimates and their variances, computed fast enough for resampling."""

from typing import NamedTuple

import numpy as np

from lotustree.glm.covariance import compute_sandwich, compute_score_variance
from lotustree.inference.rows import (
    build_design_matrix,
    get_offsets,
    select_complete_rows,
)
from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.grower import GrownTree
from lotustree.methods.lotus.search.refit import RefitResult, refit_node_models
from lotustree.tree.aggregation import AggregatedData


class LeafFits(NamedTuple):
    """Each leaf's primary model, intercept first, padded to a common length.

    Attributes
    ----------
    fit : RefitResult
    sample : AggregatedData
    used : ndarray of bool
        False in the padding.
    columns, means : ndarray
        Each term's column and centre; -1 and 0 for the intercept.
    params : ndarray
    """

    fit: RefitResult
    sample: AggregatedData
    used: np.ndarray
    columns: np.ndarray
    means: np.ndarray
    params: np.ndarray


def fit_leaves(
    grown: GrownTree, sample: AggregatedData, config: SearchConfig
) -> LeafFits:
    """Estimate the leaf models of `grown` from `sample`."""
    fit = refit_node_models(grown, sample, config)
    node_models = fit.grown.node_models
    models = node_models.models[node_models.first[grown.tree.is_leaf]]
    term_indices = models["start"][:, None] + np.arange(-1, fit.covariance.shape[1] - 1)
    used = term_indices < models["stop"][:, None]
    is_slope = used.copy()
    is_slope[:, 0] = False
    terms = node_models.slopes[term_indices[is_slope]]
    columns = np.full(term_indices.shape, -1)
    means, params = np.zeros((2, *term_indices.shape))
    columns[is_slope], means[is_slope] = terms["column"], terms["mean"]
    params[:, 0], params[is_slope] = models["intercept"], terms["slope"]
    return LeafFits(fit, sample, used, columns, means, params)


def get_model_based_variances(leaves: LeafFits) -> np.ndarray:
    """Return the diagonal of each leaf's inverse information."""
    grown = leaves.fit.grown
    covariances = leaves.fit.covariance[grown.node_models.first[grown.tree.is_leaf]]
    return np.einsum("kjj->kj", covariances).copy()


def compute_leaf_variances(
    leaves: LeafFits,
    config: SearchConfig,
    cov_type: str,
    multiplicities: np.ndarray | None = None,
) -> np.ndarray:
    """Return the variance of each estimate, approximately as the results report it.

    `multiplicities` is the number of times that a bootstrap sample drew each distinct
    row's cluster. Where the sandwich is unreliable (penalized or Firth estimates, few
    clusters), the model-based variance is a lower bound.
    """
    fit, sample = leaves.fit, leaves.sample
    node_models = fit.grown.node_models
    model_based = fit.covariance[node_models.first[fit.grown.tree.is_leaf]]
    leaf_variances = get_model_based_variances(leaves)
    if cov_type == "nonrobust" and not sample.family.has_dispersion:
        return leaf_variances
    for leaf_index, node_index in enumerate(
        np.flatnonzero(fit.grown.tree.is_leaf).tolist()
    ):
        used, row_indices = (
            leaves.used[leaf_index],
            fit.rows[fit.lo[node_index] : fit.hi[node_index]],
        )
        columns = leaves.columns[leaf_index, used][1:]
        row_indices = select_complete_rows(
            sample,
            row_indices,
            [*fit.grown.get_required_columns(node_index, config), *columns],
        )
        x = (
            build_design_matrix(sample, row_indices, columns)
            - leaves.means[leaf_index, used, None]
        )
        _, residual = sample.family.compute_weights_and_scores(
            sample.y[row_indices],
            leaves.params[leaf_index, used] @ x + get_offsets(sample, row_indices),
        )
        residual /= sample.family.dispersion
        if sample.sampling_weights is not None:
            residual *= sample.sampling_weights[row_indices]
        score_variance, has_few_clusters = compute_score_variance(
            x * residual,
            sample.counts[row_indices],
            None if sample.clusters is None else sample.clusters[row_indices],
            multiplicities=None
            if multiplicities is None
            else multiplicities[row_indices],
        )
        is_unreliable = (
            has_few_clusters
            or config.algorithm.is_penalized
            or node_models.models["is_firth"][node_models.first[node_index]]
        )
        covariance = model_based[leaf_index][np.ix_(used, used)]
        robust = compute_sandwich(covariance, score_variance).diagonal()
        leaf_variances[leaf_index, used] = np.maximum(
            robust, leaf_variances[leaf_index, used] if is_unreliable else 0
        )
    return leaf_variances
