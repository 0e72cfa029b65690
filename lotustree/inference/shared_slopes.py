"""Selection biases in a model with an intercept for each leaf and shared slopes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lotustree.inference.adjustment import SelectionAdjustment, list_ancestors
from lotustree.inference.selection_bias import (
    RowDeviance,
    compute_cut_variances,
    compute_error_proportions,
    compute_split_log_pvalues,
)
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.structure import Tree

_RANK_TOLERANCE = 1e-10


class NodeIntercepts(NamedTuple):
    """Each node's model, with its own intercepts and the final model's slopes.

    Attributes
    ----------
    values : ndarray
        ``[node, intercept]``.
    deviances, dispersions : ndarray
        By node. A dispersion is the ratio of the reported to the model-based variance.
    rows : sequence of ndarray
        By node, the indices of the distinct rows that the model is fitted to.
    compute_row_deviances : callable
    """

    values: np.ndarray
    deviances: np.ndarray
    dispersions: np.ndarray
    rows: Sequence[np.ndarray]
    compute_row_deviances: RowDeviance


class LeafErrors(NamedTuple):
    """The errors of the leaves' intercepts, as multiples of standard normal components.

    Both arrays are ``[leaf, intercept, component]``, with leaves by node index. The
    components of `specific` are each leaf's, and those of `shared` the slopes'.
    """

    specific: np.ndarray
    shared: np.ndarray


def estimate_split_biases(
    tree: Tree,
    sample: AggregatedData,
    intercepts: NodeIntercepts,
    errors: LeafErrors | None,
    df: int,
    min_leaf: float,
) -> SelectionAdjustment:
    """Return the biases due to the splits, each of which adds `df` parameters.

    A split's shift is the regression of all estimates on the contrast between its
    children. Its statistic is its decrease in deviance, divided by the factor by which
    estimating the slopes inflates the variance of that contrast. `errors` is None if
    leaves share no parameter.
    """
    parents, children = tree.nodes["parent"].clip(0), tree.nodes["child"]
    specific_shifts = intercepts.values - intercepts.values[parents]
    shared_shifts, inflations = None, np.ones(len(parents))
    if errors is not None and errors.shared.size:
        loadings, shared_shifts, inflations = _regress_on_contrasts(
            tree, intercepts.values, errors
        )
        specific_shifts -= np.einsum(
            "nik,nk->ni", loadings - loadings[parents], shared_shifts[parents]
        )
    deviances = intercepts.deviances
    gains = (deviances - deviances[children] - deviances[children + 1]).clip(0)
    counts = np.array([sample.counts[rows].sum() for rows in intercepts.rows])
    log_p = compute_split_log_pvalues(
        tree,
        sample,
        gains / (inflations * intercepts.dispersions),
        df,
        counts / min_leaf - 1,
    )
    # The noise at a cut is the same with slopes, so its share of the contrast grows.
    cut_variances = inflations * compute_cut_variances(
        tree, sample, intercepts.rows, intercepts.compute_row_deviances
    )
    scales = np.sqrt(compute_error_proportions(log_p, cut_variances))[:, None]
    specific_biases = scales[parents] * specific_shifts
    return SelectionAdjustment(
        leaf_biases={
            leaf: specific_biases[[leaf, *list_ancestors(tree, leaf)[:-1]]]
            for leaf in np.flatnonzero(tree.is_leaf).tolist()
        },
        shared_biases=None if shared_shifts is None else scales * shared_shifts,
    )


def _regress_on_contrasts(
    tree: Tree, intercepts: np.ndarray, errors: LeafErrors
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return by node its shared loadings, its split's shared shift and inflation.

    A node's intercept is approximated by the precision-weighted mean of its leaves'.
    """

    def sum_over_leaves(values: np.ndarray) -> np.ndarray:
        by_node = np.zeros((len(tree.nodes), *values.shape[1:]))
        by_node[tree.is_leaf] = values
        return tree.sum_over_descendants(by_node)

    traces = np.sum(errors.specific**2, axis=(1, 2), keepdims=True)
    precisions = np.divide(1, traces, out=np.zeros_like(traces), where=traces > 0)
    totals = sum_over_leaves(precisions)
    is_fitted = totals.ravel() > 0
    totals[~is_fitted] = 1
    loadings = sum_over_leaves(precisions * errors.shared) / totals
    weighted = precisions * errors.specific
    covariances = sum_over_leaves(weighted @ weighted.mT) / totals**2

    left = tree.nodes["child"]
    nodes = np.flatnonzero(~tree.is_leaf & is_fitted[left] & is_fitted[left + 1])
    left, right = left[nodes], left[nodes] + 1
    contrasts = (intercepts[left] - intercepts[right])[:, :, None]
    differences = loadings[left] - loadings[right]
    specific = covariances[left] + covariances[right]
    specific_solution, solution = (
        np.linalg.pinv(matrices, _RANK_TOLERANCE, hermitian=True) @ contrasts
        for matrices in (specific, specific + differences @ differences.mT)
    )
    specific_wald, wald = (
        np.sum(contrasts * s, (1, 2)) for s in (specific_solution, solution)
    )
    shifts = np.zeros((len(tree.nodes), loadings.shape[2]))
    shifts[nodes] = (differences.mT @ solution)[:, :, 0]
    inflations = np.ones(len(tree.nodes))
    inflations[nodes] = np.divide(
        specific_wald, wald, np.ones(len(nodes)), where=wald > 0
    )
    return loadings, shifts, inflations.clip(1)


class CoefficientBiases(NamedTuple):
    """The biases ``specific + shared @ loadings.T``, by node and coefficient."""

    specific: sparse.csc_array
    shared: np.ndarray
    loadings: np.ndarray

    def compute_variances(self) -> np.ndarray:
        """Return the diagonal of `build_covariance`, without forming that matrix."""
        specific, shared, loadings = self
        products = 2 * (specific.T @ shared) + loadings @ (shared.T @ shared)
        return (specific.power(2).sum(axis=0) + np.vecdot(products, loadings)).clip(0)

    def build_covariance(self) -> np.ndarray:
        """Return the sum over the splits of the outer products of their biases."""
        biases = self.specific + self.shared @ self.loadings.T
        return biases.T @ biases
