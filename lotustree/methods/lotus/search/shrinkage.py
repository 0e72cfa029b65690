"""Fit a tree's penalized models from the root down, with their covariances."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lotustree._jit.array_struct import ArrayStruct
from lotustree._jit.decorators import jit_entry_point
from lotustree.glm.cluster_covariance import ClusteredRegression, combine_df
from lotustree.glm.covariance import (
    compute_sandwich,
    compute_score_variance,
    invert_information,
)
from lotustree.glm.irls_kernel import LIKELIHOOD, compute_score_and_information
from lotustree.glm.newton import iterate_newton, restart_fit
from lotustree.glm.prior import fit_penalized_root, set_child_prior, set_term_prior
from lotustree.glm.solver import CONVERGED, CURRENT_LAYER, Solver
from lotustree.tree.structure import Tree

_TOLERANCE = 1e-10


class PenalizedClusterFit(NamedTuple):
    """A node's working regression, and the reference df of its padded parameters."""

    regression: ClusteredRegression
    df: np.ndarray


def fit_penalized_tree(
    solver: Solver, tree: Tree, counts: np.ndarray | None, clusters: np.ndarray | None
) -> tuple[np.ndarray, list[PenalizedClusterFit]]:
    """Fit the slot of each node, and return the covariances of the estimates.

    With information I, prior precision P and H = I + P, a node's covariance is
    H^-1 (V + P) H^-1 + J C J'. V is I, or the empirical score variance, given `counts`;
    C is the parent's covariance; and J is the Jacobian of the node's estimates with
    respect to the parent's. `counts` and `clusters` follow the solver's rows. With
    both, each node's `PenalizedClusterFit` is returned too.
    """
    node_count, width = len(solver.fits), solver.fits["parameter_count"].max()
    parent, terms = tree.nodes["parent"], solver.terms[:, :width]
    is_used = np.arange(width) < solver.fits["parameter_count"][:, None]
    terms["column"][:, 0] = -1
    is_same_column = terms["column"][:, :, None] == terms["column"][parent][:, None, :]
    is_same_column &= is_used[:, :, None] & is_used[parent][:, None, :]
    information, fitted = (
        np.zeros((node_count, width, width)),
        np.zeros_like(solver.terms),
    )
    buffers = ArrayStruct(
        nodes=tree.nodes,
        source=is_same_column.argmax(axis=2),
        fitted=fitted,
        information=information.reshape(-1, width),
    )
    _fit_nodes_top_down(solver, buffers, node_count, width)
    fitted = fitted[:, :width]
    identity = np.eye(width)
    is_free = (np.arange(width) < solver.fits["free_count"][:, None]) & (
        fitted["precision"] > 0
    )
    prior = identity * (fitted["precision"] * is_free)[:, None, :]
    is_free_pair = is_free[:, :, None] & is_free[:, None, :]
    inverse = invert_information(np.where(is_free_pair, information + prior, 0.0))
    covariance = compute_sandwich(
        inverse, information + prior if counts is None else prior
    )
    cluster_fits = []
    for node_index in range(0 if counts is None else node_count):
        sandwich, cluster_fit = _estimate_robust_covariance(
            solver,
            solver.fits[node_index],
            fitted[node_index],
            inverse[node_index],
            counts,
            clusters,
        )
        covariance[node_index] += sandwich
        cluster_fits += [cluster_fit] if cluster_fit else []
    variances = np.zeros((node_count, width, 2))
    variances[..., 0] = np.einsum("kjj->kj", covariance)
    # Parameters that are not free are copies of the parent's.
    jacobian = inverse @ (prior - information * ~is_free[:, None, :])
    jacobian = (jacobian + identity * ~is_free[:, None, :]) @ is_same_column
    recentering = np.tile(identity, (node_count, 1, 1))
    recentering[:, 0, 1:] = (terms["center"] - fitted["center"])[:, 1:] * is_used[:, 1:]
    for depth in range(tree.nodes["depth"].max() + 1):
        depth_nodes = np.flatnonzero(tree.nodes["depth"] == depth)
        if depth:
            inherited = _transform_covariances(
                jacobian[depth_nodes], covariance[parent[depth_nodes]]
            )
            covariance[depth_nodes] += inherited
            variances[depth_nodes, :, 1] = np.einsum("kjj->kj", inherited)
        covariance[depth_nodes] = _transform_covariances(
            recentering[depth_nodes], covariance[depth_nodes]
        )
    if cluster_fits:
        _inherit_df(cluster_fits, tree, is_same_column.argmax(axis=2), variances)
    return covariance, cluster_fits


def _transform_covariances(
    jacobians: np.ndarray, covariances: np.ndarray
) -> np.ndarray:
    return jacobians @ covariances @ jacobians.transpose(0, 2, 1)


def _build_design(
    solver: Solver, fit: np.void, terms: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the zero-padded design matrix of the node's `rows`, counted from 0."""
    used_terms = terms[: fit["parameter_count"]]
    values = solver.data[used_terms["column"][1:], fit["lo"] + rows[:, None]]
    design = np.zeros((len(rows), len(terms)))
    design[:, 0] = 1.0
    design[:, 1 : len(used_terms)] = np.nan_to_num(values - used_terms["center"][1:])
    return design


def _estimate_robust_covariance(
    solver: Solver,
    fit: np.void,
    terms: np.ndarray,
    inverse: np.ndarray,
    counts: Any,
    clusters: np.ndarray | None,
) -> tuple[np.ndarray, PenalizedClusterFit | None]:
    """Return ``inverse @ V @ inverse`` for one node's empirical score variance V."""
    data, rows = solver.data, slice(fit["lo"], fit["hi"])
    get_design = partial(_build_design, solver, fit, terms)
    design = get_design(np.arange(fit["hi"] - fit["lo"]))
    predictor = design @ terms["beta"] + data[fit["offset_column"], rows]
    weights = data[fit["weight_column"], rows] / solver.family.dispersion
    information, residuals = solver.family.compute_weights_and_scores(
        data[solver.response_column, rows], predictor
    )
    if clusters is None:
        scores = design.T * (residuals * weights / counts[rows])
        return compute_sandwich(
            inverse, compute_score_variance(scores, counts[rows]).matrix
        ), None
    working_weights = weights * information
    regression = ClusteredRegression(
        get_design,
        working_weights,
        weights * residuals,
        clusters[rows],
        inverse,
    )
    covariance, df = regression.estimate_covariance(np.eye(len(terms)))
    return covariance, PenalizedClusterFit(regression, df)


def _inherit_df(
    cluster_fits: list[PenalizedClusterFit],
    tree: Tree,
    sources: np.ndarray,
    variances: np.ndarray,
) -> None:
    """Combine each node's df in place with those of its parent's terms at `sources`.

    `variances` ``[node, term]`` has the own and inherited parts on its last axis.
    """
    for node_index, parent in enumerate(tree.nodes["parent"].tolist()[1:], 1):
        df, parent_df = cluster_fits[node_index].df, cluster_fits[parent].df
        both_df = np.stack([df, parent_df[sources[node_index]]], axis=-1)
        df[:] = combine_df(variances[node_index], both_df).clip(1, both_df.max())


@jit_entry_point
def _fit_nodes_top_down(
    solver: Solver, buffers: Any, slot_count: int, width: int
) -> None:
    for slot in range(slot_count):
        fit, terms, parent = (
            solver.fits[slot],
            solver.terms[slot],
            buffers.nodes[slot].parent,
        )
        if parent < 0:
            fit_penalized_root(solver, slot, _TOLERANCE)
        else:
            for j in range(fit.parameter_count):
                if j == 0 or buffers.source[slot, j]:
                    terms[j] = solver.terms[parent, buffers.source[slot, j]]
                else:
                    terms[j].beta = 0.0
                    set_term_prior(solver, solver.fits[parent], terms[j])
            restart_fit(fit)
            iterate_newton(solver, slot, _TOLERANCE, np.inf)
        fit.is_converged = fit.status == CONVERGED
        fit.deviance = compute_score_and_information(
            solver, slot, fit.lo, fit.hi, LIKELIHOOD, CURRENT_LAYER
        )
        for j in range(fit.parameter_count):
            buffers.fitted[slot, j] = terms[j]
            for k in range(fit.parameter_count):
                buffers.information[slot * width + j, k] = solver.matrix[
                    min(j, k), max(j, k)
                ]
        set_child_prior(solver, slot)
