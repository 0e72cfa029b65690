"""The selection bias that each split adds to the hybrid's dummies and slopes."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from lotustree.glm.covariance import divide_or_zero, scale_information
from lotustree.glm.family import compute_row_deviance
from lotustree.inference.adjustment import SelectionAdjustment, stack_leaf_biases
from lotustree.inference.rows import get_offsets
from lotustree.inference.shared_slopes import (
    CoefficientBiases,
    LeafErrors,
    NodeIntercepts,
    estimate_split_biases,
)
from lotustree.methods.hybrid.search.covariance import BlockCovariance
from lotustree.methods.hybrid.search.subtree_fit import HybridPredictor
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.structure import Tree

_MAX_ITERATIONS, _MAX_STEP, _TOLERANCE = 50, 2.0, 1e-7


def estimate_hybrid_biases(
    tree: Tree,
    predictor: HybridPredictor,
    covariance: BlockCovariance,
    sample: AggregatedData,
    leaf_nodes: np.ndarray,
    weight_unit: float,
    min_leaf: int,
) -> SelectionAdjustment:
    """Return the biases of the slopes, and of each leaf's log-odds at its means.

    Rows outside the logistic model have a count of 0 in `sample`. `leaf_nodes` has each
    row's leaf as a node index.
    """
    node_leaves = tree.get_leaf_ranges()[0]
    slopes_only = replace(
        predictor,
        intercepts=np.zeros_like(predictor.intercepts),
        uses_tree_prediction=np.zeros_like(predictor.uses_tree_prediction),
    )
    offsets = get_offsets(sample, np.arange(len(sample.rows)))
    offsets = offsets + slopes_only.compute_log_odds(
        sample.columns.take(sample.rows, 1), node_leaves[leaf_nodes]
    )
    weights = sample.weights / weight_unit
    values, deviances, information = _fit_node_intercepts(
        tree, leaf_nodes, sample.y, weights, offsets
    )
    leaves = node_leaves[tree.is_leaf]
    variances, leaf_sums = covariance.leaf_variances[leaves], np.zeros(len(values))
    leaf_sums[tree.is_leaf] = variances * information[tree.is_leaf] ** 2
    dispersions = divide_or_zero(
        tree.sum_over_descendants(leaf_sums),
        tree.sum_over_descendants(information * tree.is_leaf),
    )
    intercepts = NodeIntercepts(
        values[:, None],
        deviances,
        dispersions.clip(1),
        [rows[weights[rows] > 0] for rows in tree.get_node_rows(leaf_nodes)],
        lambda node, rows: compute_row_deviance(
            sample.y[rows], values[node] + offsets[rows]
        ),
    )
    # The slopes' covariance is root @ root.T.
    scales = np.sqrt(covariance.slopes.diagonal().clip(0))
    eigenvalues, eigenvectors = np.linalg.eigh(scale_information(covariance.slopes)[0])
    root = scales[:, None] * eigenvectors * np.sqrt(eigenvalues.clip(0))
    errors = LeafErrors(
        np.sqrt(variances)[:, None, None], -(covariance.means.T[leaves] @ root)[:, None]
    )
    adjustment = estimate_split_biases(tree, sample, intercepts, errors, 1, min_leaf)
    if adjustment.shared_biases is None:
        return adjustment
    return replace(adjustment, shared_biases=adjustment.shared_biases @ root.T)


def _fit_node_intercepts(
    tree: Tree,
    leaf_nodes: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
) -> np.ndarray:
    """Return each node's intercept, deviance and information, by Newton's method.

    Half a row of each outcome keeps the intercept of a pure node finite.
    """
    depths, results = tree.nodes["depth"], np.zeros((3, len(tree.nodes)))
    row_nodes = leaf_nodes.copy()
    for depth in range(depths.max(), -1, -1):
        rows = np.flatnonzero((depths[row_nodes] == depth) & (weights > 0))
        nodes, groups = np.unique(row_nodes[rows], return_inverse=True)
        level_weights, level_offsets = weights[rows], offsets[rows]
        totals = np.bincount(groups, level_weights)
        rates = (np.bincount(groups, level_weights * y[rows]) + 0.5) / (totals + 1)
        mean_offsets = np.bincount(groups, level_weights * level_offsets) / totals
        intercepts = logit(rates) - mean_offsets
        for _ in range(_MAX_ITERATIONS):
            means = expit(intercepts[groups] + level_offsets)
            information = np.bincount(groups, level_weights * means * (1 - means))
            scores = rates * totals - np.bincount(groups, level_weights * means)
            steps = divide_or_zero(scores, information).clip(-_MAX_STEP, _MAX_STEP)
            intercepts += steps
            if np.abs(steps).max(initial=0) < _TOLERANCE:
                break
        losses = compute_row_deviance(y[rows], intercepts[groups] + level_offsets)
        deviances = np.bincount(groups, level_weights * losses)
        results[:, nodes] = intercepts, deviances, information
        row_nodes[rows] = tree.nodes["parent"][row_nodes[rows]]
    return results


def _stack_biases(
    tree: Tree, adjustment: SelectionAdjustment, term_count: int
) -> tuple[sparse.csc_array, np.ndarray]:
    """Return ``[node, leaf]``, with leaves from left to right, and ``[node, term]``."""
    leaves, biases = np.flatnonzero(tree.is_leaf), adjustment.leaf_biases
    leaves = leaves[np.argsort(tree.get_leaf_ranges()[0][leaves])].tolist()
    specific = sparse.csc_array((len(tree.nodes), len(leaves)))
    if biases:
        specific = stack_leaf_biases(tree, {leaf: biases[leaf] for leaf in leaves})
    shared = adjustment.shared_biases
    if shared is None:
        shared = np.zeros((len(tree.nodes), term_count))
    return specific, shared


def adjust_block_covariance(
    tree: Tree, adjustment: SelectionAdjustment, covariance: BlockCovariance
) -> BlockCovariance:
    """Adjust `covariance` for predictions, which need no covariance between leaves."""
    specific, shared = _stack_biases(tree, adjustment, len(covariance.slopes))
    scale = adjustment.adjust_for_selection
    return replace(
        covariance,
        slopes=scale(covariance.slopes) + shared.T @ shared,
        cross_covariance=scale(covariance.cross_covariance) + shared.T @ specific,
        leaf_variances=scale(covariance.leaf_variances) + specific.power(2).sum(axis=0),
    )


def compute_coefficient_biases(
    tree: Tree,
    adjustment: SelectionAdjustment,
    covariance: BlockCovariance,
    leaves: np.ndarray,
    origin: np.ndarray,
) -> CoefficientBiases:
    """Return the biases of the coefficients of `BlockCovariance.build_full_matrix`."""
    specific, shared = _stack_biases(tree, adjustment, len(origin))
    contrasts = sparse.eye_array(len(leaves) + len(origin), len(leaves), format="lil")
    contrasts[1 : len(leaves), 0] = -1
    loadings = contrasts @ (origin - covariance.means.T[leaves])
    loadings[len(leaves) :] = np.eye(len(origin))
    return CoefficientBiases(specific[:, leaves] @ contrasts.T, shared, loadings)
