"""The covariance of an MLRP model's log-odds, and their selection biases."""

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.special import expit

from lotustree.glm.covariance import rescale_covariance
from lotustree.inference.adjustment import SelectionAdjustment, stack_leaf_biases
from lotustree.inference.shared_slopes import CoefficientBiases
from lotustree.methods.mlrp.search.estimates import Estimates
from lotustree.tree.structure import Tree


def build_unadjusted_covariance(
    estimates: Estimates, is_leaf: np.ndarray
) -> np.ndarray:
    """Return the covariance in the order of ``estimates.standard_errors.ravel()``.

    It is NaN off the diagonal if a file of format 1 did not hold enough to rebuild it.
    """
    errors = estimates.standard_errors
    if estimates.point_loadings is not None and estimates.shared_loadings is not None:
        shared = np.concatenate(estimates.shared_loadings)
        specific = block_diag(*(root @ root.T for root in estimates.point_loadings))
        matrix = shared @ shared.T
        matrix[: len(specific), : len(specific)] += specific
    elif len(estimates.columns) or estimates.space.reduced:
        matrix = np.where(np.eye(errors.size), 1.0, np.nan)
    else:
        # The variances are (1 / p_g + 1 / p_0) / n, of which classes share 1 / (n p_0).
        first_log_odds = 2 * estimates.points[is_leaf, 0] - 1
        shared = errors[:, 0] ** 2 * expit(first_log_odds)
        matrix = block_diag(
            *(
                covariance + np.diag(leaf_errors**2 - covariance)
                for covariance, leaf_errors in zip(shared, errors, strict=True)
            )
        )
    return rescale_covariance(matrix, errors.ravel())


def compute_coefficient_biases(
    tree: Tree, adjustment: SelectionAdjustment, estimates: Estimates
) -> CoefficientBiases:
    """Return the biases in the order of ``estimates.standard_errors.ravel()``."""
    shape, biases = (
        (len(tree.nodes), estimates.standard_errors.size),
        adjustment.leaf_biases,
    )
    specific = sparse.csc_array(shape)
    if biases:
        specific = stack_leaf_biases(tree, dict(sorted(biases.items())))
        specific.resize(shape)  # the slopes have no bias of their own
    if adjustment.shared_biases is None or estimates.shared_loadings is None:
        return CoefficientBiases(
            specific, np.zeros((shape[0], 0)), np.zeros((shape[1], 0))
        )
    loadings = np.concatenate(estimates.shared_loadings)
    return CoefficientBiases(specific, adjustment.shared_biases, loadings)
