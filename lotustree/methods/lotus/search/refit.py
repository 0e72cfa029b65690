"""Re-estimate a tree's node models from other rows."""

from typing import NamedTuple

import numpy as np

from lotustree.glm.covariance import invert_information
from lotustree.glm.logistic import finalize_all_fits
from lotustree.glm.solver import allocate_padded, is_separated, make_solver
from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.grower import GrownTree
from lotustree.methods.lotus.search.model_arrays import SLOPE_DTYPE, NodeModels
from lotustree.methods.lotus.search.shrinkage import (
    PenalizedClusterFit,
    fit_penalized_tree,
)
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.routing import route_rows
from lotustree.tree.structure import Tree


class RefitResult(NamedTuple):
    """A tree with re-estimated node models.

    Attributes
    ----------
    grown : GrownTree
        Each node keeps its regressors, except those aliased in the new rows.
    covariance : ndarray
        For each model, of the intercept (at the regressor means) and then the slopes,
        padded to a common size.
    rows, lo, hi : ndarray
        Node k was fitted to the distinct rows ``rows[lo[k]:hi[k]]``, which are an
        ancestor's if the node is empty.
    cluster_fits : list of PenalizedClusterFit
        By node; empty unless the covariances are penalized and cluster-robust.
    """

    grown: GrownTree
    covariance: np.ndarray
    rows: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    cluster_fits: list[PenalizedClusterFit]


def refit_node_models(
    grown: GrownTree,
    sample: AggregatedData,
    config: SearchConfig,
    robust: bool = False,
) -> RefitResult:
    """Fit each node's models to the rows of `sample` in that node.

    `robust` requests sandwich covariances, and applies only to penalized models.
    """
    tree, previous, regressor_count = (
        grown.tree,
        grown.node_models,
        len(sample.regressors),
    )
    row_indices = np.flatnonzero(sample.counts)
    order, lo, hi = tree.sort_rows_by_leaf(
        route_rows(tree, sample.columns, sample.rows[row_indices])
    )
    rows, node_stats = row_indices[order], grown.node_stats.copy()
    counts, y = sample.counts[rows], sample.y[rows]
    node_stats["weight"], node_stats["events"] = _sum_ranges(
        np.array([counts, counts * y]), lo, hi
    )
    lo, hi = _inherit_empty_ranges(tree, lo, hi)

    response_column, weight_column = regressor_count, regressor_count + 1
    complete_weight_column, offset_column = regressor_count + 2, regressor_count + 3
    unimputed_weight_column = offset_column + 1
    data = allocate_padded(unimputed_weight_column + 1, len(rows))
    np.take(
        sample.columns[:regressor_count],
        sample.rows[rows],
        axis=1,
        out=data[:regressor_count],
        mode="clip",
    )
    weights = sample.weights[rows]
    data[response_column], data[weight_column] = y, weights
    is_complete = ~sample.get_missing_mask(config.required_columns)[rows]
    data[complete_weight_column] = weights * is_complete
    is_complete &= ~sample.get_missing_mask(config.completeness_columns)[rows]
    data[unimputed_weight_column] = weights * is_complete
    data[offset_column] = 0.0 if sample.offset is None else sample.offset[rows]

    slope_counts = previous.models["stop"] - previous.models["start"]
    model_nodes = previous.get_node_indices()
    solver = make_solver(
        data,
        allocate_padded(1, 1, np.int32),
        response_column=response_column,
        count_column=weight_column,
        max_regressors=slope_counts.max(),
        slot_count=len(slope_counts),
        family=sample.family,
    )
    fits, terms = solver.fits, solver.terms[:, : 1 + slope_counts.max()]
    fits["lo"], fits["hi"], fits["order_row"] = lo[model_nodes], hi[model_nodes], -1
    is_relaxed = node_stats["is_relaxed"][model_nodes]
    fits["weight_column"] = np.where(is_relaxed, weight_column, complete_weight_column)
    uses_complete_rows = node_stats["uses_complete_rows"][model_nodes] > 0
    fits["weight_column"][uses_complete_rows] = unimputed_weight_column
    fits["offset_column"] = offset_column
    fits["parameter_count"] = fits["free_count"] = 1 + slope_counts
    terms["beta"][:, 0] = previous.models["intercept"]
    is_used = np.arange(slope_counts.max()) < slope_counts[:, None]
    for term_field, slope_field in (
        ("column", "column"),
        ("beta", "slope"),
        ("center", "mean"),
    ):
        terms[term_field][:, 1:][is_used] = previous.slopes[slope_field]
    if config.algorithm.is_penalized:
        is_shared = is_used & config.is_shared(terms["column"][:, 1:])
        fits["free_count"][1:] -= is_shared.sum(axis=1)[1:]
        fits["is_penalized"], fits["total_weight"], fits["response_sum"] = (
            1,
            weights.sum(),
            weights @ y,
        )
        clusters = None if sample.clusters is None else sample.clusters[rows]
        covariance, cluster_fits = fit_penalized_tree(
            solver, tree, counts if robust else None, clusters
        )
        slope_terms, is_unclipped = terms[:, 1:], is_shared
        if not config.algorithm.clip_regressors:
            is_unclipped = is_shared | (slope_terms["low"] < slope_terms["high"])
        slope_terms["low"][is_unclipped] = -np.inf
        slope_terms["high"][is_unclipped] = np.inf
    else:
        is_observed = ~np.isnan(data[:regressor_count])
        totals = np.maximum(_sum_ranges(is_observed * counts, lo, hi), 1)
        means = (
            _sum_ranges(
                np.where(is_observed, data[:regressor_count], 0) * counts, lo, hi
            )
            / totals
        )
        centers = np.ascontiguousarray(means.T[model_nodes])
        information = _complete_upper_triangles(
            finalize_all_fits(solver, weight_column, centers)
        )
        covariance = invert_information(information, ridge=1e-12)
        cluster_fits = []
        terms["low"], terms["high"] = -np.inf, np.inf

    models = previous.models.copy()
    models["stop"] = np.cumsum(fits["parameter_count"] - 1)
    models["start"] = models["stop"] - fits["parameter_count"] + 1
    models["intercept"] = terms["beta"][:, 0]
    models["is_firth"] = is_separated(fits["status"])
    models["is_converged"] = fits["is_converged"]
    kept_terms = terms[:, 1:][
        np.arange(1, terms.shape[1]) < fits["parameter_count"][:, None]
    ]
    slopes = kept_terms[["column", "beta", "center", "low", "high"]].astype(SLOPE_DTYPE)
    primary_fits = fits[previous.first]
    node_stats["fitted_weight"], node_stats["fitted_events"] = (
        primary_fits["total_weight"],
        primary_fits["response_sum"],
    )
    node_stats["deviance"], node_stats["model"] = (
        primary_fits["deviance"] * sample.family.dispersion,
        previous.first,
    )
    node_models = NodeModels(previous.first, models, slopes)
    return RefitResult(
        GrownTree(tree, node_stats, node_models), covariance, rows, lo, hi, cluster_fits
    )


def _complete_upper_triangles(upper: np.ndarray) -> np.ndarray:
    """Return symmetric matrices, with the zero padding replaced by the identity."""
    diagonal = np.einsum("kjj->kj", upper)
    symmetric = upper + upper.mT
    np.einsum("kjj->kj", symmetric)[:] = np.where(diagonal > 0, diagonal, 1)
    return symmetric


def _sum_ranges(values: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    """Sum each row of `values` over each nested or disjoint range lo:hi."""
    edges = np.unique(np.append(lo, hi))
    cumulative = np.zeros((len(values), len(edges)))
    np.cumsum(
        np.add.reduceat(values, edges[:-1], axis=1), axis=1, out=cumulative[:, 1:]
    )
    return cumulative[:, edges.searchsorted(hi)] - cumulative[:, edges.searchsorted(lo)]


def _inherit_empty_ranges(
    tree: Tree, lo: np.ndarray, hi: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Give each empty node the row range of its nearest non-empty ancestor."""
    source_nodes = np.arange(len(lo))
    while (is_empty := lo[source_nodes] == hi[source_nodes]).any():
        source_nodes[is_empty] = tree.nodes["parent"][source_nodes[is_empty]]
    return lo[source_nodes], hi[source_nodes]
