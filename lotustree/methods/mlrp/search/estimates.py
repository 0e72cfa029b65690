"""The final estimates for a selected tree, with their standard errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from lotustree.methods.mlrp.search.class_points import (
    fit_from_class_points,
    fit_multistart,
    normalize_parameters,
)
from lotustree.methods.mlrp.search.design import WhitenedDesign, make_whitened_design
from lotustree.methods.mlrp.search.distance import (
    Cells,
    DistanceParameters,
    compute_cell_points,
    compute_derivatives,
    compute_fitted_log_probabilities,
    compute_leaf_deviances,
    compute_log_probabilities,
)
from lotustree.methods.mlrp.search.growth_path import FitParameters
from lotustree.methods.mlrp.search.newton import (
    MIN_RIDGE_PENALTY,
    Ridge,
    maximize_likelihood,
    profile_out_points,
)
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.routing import route_rows
from lotustree.tree.structure import Tree

# Without smoothing, the probability of a class that is absent from a node.
_MIN_PROBABILITY = 1e-12
# The prior precision of the points at reduced dimension under smoothing. Without it,
# class points can coincide while the leaf points diverge.
_POINT_PRECISION = 0.02
# Bounds on the prior precision of the standardised slopes.
MIN_SLOPE_PRECISION, _MAX_SLOPE_PRECISION = 0.01, 1.0
_START_COUNT = 6


@dataclass(frozen=True)
class Estimates:
    """A fitted distance model, in the data's units.

    Attributes
    ----------
    points : ndarray
        ``[node, dimension]``, with the covariates at their means.
    slopes, classes : ndarray
        ``[covariate, dimension]``, and the class points ``[class, dimension]``.
    columns, means, standard_deviations : ndarray
        The encoded column index, mean and standard deviation of each covariate.
    centroids, class_probabilities : ndarray
        ``[node, dimension]`` and ``[node, class]``: each node's point and probabilities
        or, with covariates, their means over its rows.
    deviance : ndarray
        The deviance of each node's rows at its point.
    standard_errors : ndarray
        Of the log-odds against the first class: ``[each leaf's intercept and then each
        covariate, other class]``.
    is_separated : bool
        Whether the slopes' maximum likelihood estimates are infinite, so that a prior
        was used.
    point_loadings, shared_loadings : ndarray or None
        The errors of those log-odds, as multiples of independent standard normal
        components: ``[leaf, other class, its own component]`` and ``[leaf or covariate,
        other class, shared component]``. None if the estimates came from class counts,
        or from a file of format 1.
    """

    points: np.ndarray
    slopes: np.ndarray
    classes: np.ndarray
    columns: np.ndarray
    means: np.ndarray
    standard_deviations: np.ndarray
    centroids: np.ndarray
    class_probabilities: np.ndarray
    deviance: np.ndarray
    standard_errors: np.ndarray
    is_separated: bool
    point_loadings: np.ndarray | None = None
    shared_loadings: np.ndarray | None = None

    @property
    def space(self) -> DistanceParameters:
        """The parameters, with a point for every node."""
        return DistanceParameters(self.points, self.slopes, self.classes)

    def compute_subject_points(
        self, columns: np.ndarray, leaf_indices: np.ndarray
    ) -> np.ndarray:
        """Return ``[dimension, row]``, with missing covariates mean-imputed."""
        x = columns[self.columns]
        x -= self.means[:, None]
        x[np.isnan(x)] = 0.0
        return self.points.T.take(leaf_indices, axis=1) + self.slopes.T @ x

    def compute_log_probabilities(
        self, columns: np.ndarray, leaf_indices: np.ndarray
    ) -> np.ndarray:
        """Return ``[class, row]``, given each row's leaf as a node index."""
        if not len(self.columns) and len(leaf_indices) > len(self.points):
            return compute_log_probabilities(self.classes, self.points.T).take(
                leaf_indices, axis=1
            )
        return compute_log_probabilities(
            self.classes, self.compute_subject_points(columns, leaf_indices)
        )


def estimate_from_sample(
    tree: Tree,
    sample: AggregatedData,
    options: FitParameters,
    initial_classes: np.ndarray | None,
) -> Estimates:
    """Estimate from all rows of `sample`, of which every leaf must have some."""
    design = make_whitened_design(sample, options.n_classes)
    leaves = route_rows(tree, sample.columns, sample.rows)
    if options.reduced or len(design.x):
        return estimate_from_rows(tree, leaves, design, options, initial_classes)
    counts = np.zeros((len(tree.nodes), options.n_classes))
    np.add.at(counts, (leaves, design.labels), design.counts)
    counts = tree.sum_over_descendants(counts)
    return estimate_from_counts(tree, counts, options.smoothing)


def estimate_from_counts(tree: Tree, counts: np.ndarray, smoothing: float) -> Estimates:
    """Estimate at full dimension with no covariates, from ``[node, class]`` counts."""
    node_counts = counts.sum(axis=1, keepdims=True)
    log_probabilities = np.log(
        np.maximum(counts / node_counts, _MIN_PROBABILITY * (counts == 0))
    )
    depth, parent = tree.nodes["depth"], tree.nodes["parent"]
    if smoothing:
        log_counts = np.where(
            counts > 0, log_probabilities + np.log(node_counts), -np.inf
        )
        for level in range(1, depth.max() + 1):
            is_in_level = depth == level
            log_probabilities[is_in_level] = np.logaddexp(
                log_counts[is_in_level],
                np.log(smoothing) + log_probabilities[parent[is_in_level]],
            )
            log_probabilities[is_in_level] -= np.log(
                node_counts[is_in_level] + smoothing
            )
        node_counts = node_counts + smoothing * (depth > 0)[:, None]
    variance = (np.exp(np.minimum(-log_probabilities, 600)) / node_counts)[tree.is_leaf]
    classes = np.eye(counts.shape[1])[:, 1:]
    points = (log_probabilities[:, 1:] - log_probabilities[:, :1] + 1) / 2
    return Estimates(
        points,
        classes[:0],
        classes,
        np.zeros(0, np.int64),
        np.zeros(0),
        np.zeros(0),
        points,
        np.exp(compute_log_probabilities(classes, points.T)).T,
        np.abs(2 * (counts * log_probabilities).sum(axis=1)),
        np.sqrt(variance[:, 1:] + variance[:, :1]),
        False,
    )


def select_node_rows(
    tree: Tree, leaf_of_row: np.ndarray, is_complete: np.ndarray | None
) -> list[np.ndarray]:
    """Return each node's rows: those in the mask `is_complete`, if it has any."""
    node_rows = tree.get_node_rows(leaf_of_row)
    if is_complete is None:
        return node_rows
    return [
        rows[mask] if (mask := is_complete[rows]).any() else rows for rows in node_rows
    ]


def estimate_from_rows(
    tree: Tree,
    leaf_of_row: np.ndarray,
    design: WhitenedDesign,
    options: FitParameters,
    initial_classes: np.ndarray | None,
    is_complete: np.ndarray | None = None,
) -> Estimates:
    """Estimate the shared parameters on the leaves, and then each node's point.

    `initial_classes` holds the class points from the search, if it estimated any.
    With the mask `is_complete`, other rows serve only for the point of a node that has
    no complete row.
    """
    node_rows = select_node_rows(tree, leaf_of_row, is_complete)
    leaves = np.flatnonzero(tree.is_leaf)
    is_fitted = np.ones(len(leaves), bool)
    if is_complete is not None:
        is_fitted = np.isin(leaves, leaf_of_row[is_complete])
    leaf_rows = [node_rows[node_indices] for node_indices in leaves]
    fitted_rows = list(compress(leaf_rows, is_fitted))
    parameters, ridge, design, is_separated = _fit_shared_parameters(
        design, fitted_rows, options, initial_classes
    )
    points = np.zeros((len(node_rows), options.dimensions))
    deviance, log_adjustments = (
        np.zeros(len(node_rows)),
        np.zeros((len(node_rows), design.n_classes)),
    )
    points[0] = np.average(
        parameters.points,
        0,
        [design.counts[row_indices].sum() for row_indices in fitted_rows],
    )
    depth, parent = tree.nodes["depth"], tree.nodes["parent"].clip(0)
    for level in range(depth.max() + 1):
        node_indices = np.flatnonzero(depth == level)
        rows = design.make_cells([node_rows[node_index] for node_index in node_indices])
        fit = parameters._replace(points=points[parent[node_indices]])
        cells = _add_pseudo_counts(
            fit,
            log_adjustments[parent[node_indices]],
            rows,
            options.smoothing * (level > 0),
        )
        fit = maximize_likelihood(
            fit, cells, Ridge(MIN_RIDGE_PENALTY / 100), points_only=True
        )
        points[node_indices], deviance[node_indices] = (
            fit.points,
            compute_leaf_deviances(fit, rows),
        )
        expected = cells.y.sum(axis=0) * np.exp(
            compute_fitted_log_probabilities(fit, cells)
        )
        ratios = (cells.sum_by_leaf(cells.y) + 1e-12) / (
            cells.sum_by_leaf(expected) + 1e-12
        )
        log_adjustments[node_indices] = np.log(ratios)

    def compute_errors(nodes: np.ndarray) -> tuple[np.ndarray, ...]:
        cells = _add_pseudo_counts(
            parameters._replace(points=points[parent[nodes]]),
            log_adjustments[parent[nodes]],
            design.make_cells([node_rows[node_index] for node_index in nodes]),
            options.smoothing * (len(leaves) > 1),
        )
        return _compute_standard_errors(
            parameters._replace(points=points[nodes]), cells, ridge, design
        )

    standard_errors, *loadings = compute_errors(leaves)
    if not is_fitted.all():
        is_estimated = np.append(is_fitted, np.ones(len(design.x), bool))
        standard_errors[is_estimated] = compute_errors(leaves[is_fitted])[0]
    parameters = normalize_parameters(parameters._replace(points=points))
    return Estimates(
        *parameters._replace(slopes=design.whitening.T @ parameters.slopes),
        design.columns,
        design.means,
        design.standard_deviations,
        *_compute_node_means(tree, parameters, design.make_cells(leaf_rows)),
        deviance,
        standard_errors,
        is_separated,
        *loadings,
    )


def _compute_node_means(
    tree: Tree, parameters: DistanceParameters, rows: Cells
) -> tuple[np.ndarray, np.ndarray]:
    """Return `Estimates.centroids` and `Estimates.class_probabilities`.

    A node's point can be far from all its rows, because their covariates need not be
    near the overall means.
    """
    if not len(rows.x):
        return parameters.points, np.exp(
            compute_log_probabilities(parameters.classes, parameters.points.T)
        ).T
    points = compute_cell_points(
        parameters._replace(points=parameters.points[tree.is_leaf]), rows
    )
    values = np.vstack(
        [points, np.exp(compute_log_probabilities(parameters.classes, points))]
    )
    sums = np.zeros((len(tree.nodes), len(values)))
    sums[tree.is_leaf] = rows.sum_by_leaf(values * rows.y.sum(axis=0))
    centroids, probabilities = np.hsplit(tree.sum_over_descendants(sums), [len(points)])
    size = probabilities.sum(axis=1, keepdims=True)
    return centroids / size, probabilities / size


def _add_pseudo_counts(
    parents: DistanceParameters,
    log_adjustments: np.ndarray,
    cells: Cells,
    smoothing: float,
) -> Cells:
    """Add `smoothing` pseudo-counts to each node, at its parent's probabilities.

    At reduced dimension, no point fits a parent that mixes distant classes. Its
    `log_adjustments` restore its observed class totals.
    """
    weight = cells.y.sum(axis=0)
    weight *= smoothing / cells.sum_by_leaf(weight).repeat(cells.sizes)
    log_probabilities = compute_fitted_log_probabilities(
        parents, cells
    ) + log_adjustments.T.repeat(cells.sizes, axis=1)
    return cells._replace(y=cells.y + weight * softmax(log_probabilities, axis=0))


def _compute_standard_errors(
    parameters: DistanceParameters, cells: Cells, ridge: Ridge, design: WhitenedDesign
) -> tuple[np.ndarray, ...]:
    """Return the log-odds' standard errors and both loadings, by the delta method."""
    weak_ridge = ridge._replace(
        points=MIN_RIDGE_PENALTY / 100, classes=MIN_RIDGE_PENALTY
    )
    profiled = profile_out_points(
        compute_derivatives(parameters, cells), parameters, weak_ridge
    )
    point_covariance, point_sensitivity = profiled.elimination
    eigenvalues, eigenvectors = np.linalg.eigh(profiled.information)
    covariance_root = eigenvectors / np.sqrt(
        np.maximum(eigenvalues, MIN_RIDGE_PENALTY / 100)
    )
    class_count, dimensions = parameters.classes.shape
    slope_count, axes = (
        parameters.slopes.size,
        2 * (parameters.classes[1:] - parameters.classes[0]),
    )
    # Each estimate's derivative along each independent error component (last axis).
    component_count = len(covariance_root)
    slope_jacobian = covariance_root[:slope_count].reshape(
        len(parameters.slopes), dimensions, component_count
    )
    slope_jacobian = np.tensordot(design.whitening.T, slope_jacobian, 1)
    point_jacobian = -point_sensitivity @ covariance_root - np.tensordot(
        design.means, slope_jacobian, 1
    )
    slopes = design.whitening.T @ parameters.slopes
    coordinates = np.vstack([parameters.points - design.means @ slopes, slopes])
    is_leaf = np.arange(len(coordinates)) < len(parameters.points)
    jacobian = axes @ np.concatenate([point_jacobian, slope_jacobian])
    if parameters.reduced:
        class_jacobian = covariance_root[slope_count:].reshape(
            class_count, dimensions, component_count
        )
        logit_gradient = 2 * (
            coordinates[:, None] - is_leaf[:, None, None] * parameters.classes
        )
        logit_jacobian = np.einsum("lgm,gms->lgs", logit_gradient, class_jacobian)
        jacobian += logit_jacobian[:, 1:] - logit_jacobian[:, :1]
    errors = np.hypot.reduce(jacobian, axis=2)
    variances, directions = np.linalg.eigh(point_covariance)
    point_loadings = axes @ (directions * np.sqrt(np.abs(variances))[:, None])
    errors[is_leaf] = np.hypot(errors[is_leaf], np.hypot.reduce(point_loadings, axis=2))
    return errors, point_loadings, jacobian


class _SharedFit(NamedTuple):
    """A fit to the leaves, with the priors and the design that it used."""

    space: DistanceParameters
    ridge: Ridge
    design: WhitenedDesign
    is_separated: bool


def _fit_shared_parameters(
    design: WhitenedDesign,
    leaf_rows: Sequence[np.ndarray],
    options: FitParameters,
    initial_classes: np.ndarray | None,
) -> _SharedFit:
    """Fit the model to `leaf_rows`, with `initial_classes` as an additional start."""
    cells, dimensions = design.make_cells(leaf_rows), options.dimensions
    prior = MIN_RIDGE_PENALTY + options.reduced * _POINT_PRECISION * min(
        options.smoothing, 1
    )
    ridge = Ridge(prior, MIN_RIDGE_PENALTY, prior)
    extra_fits = []
    if initial_classes is not None:
        extra_fits.append(
            maximize_likelihood(
                fit_from_class_points(initial_classes, cells, ridge),
                cells,
                ridge,
                tolerance=0.01,
            )
        )
    parameters = fit_multistart(
        cells, dimensions, ridge, _START_COUNT, 1e-10, extra_fits
    )
    if not len(cells.x):
        return _SharedFit(parameters, ridge, design, False)
    # Under separation, weakening the priors changes the estimates substantially.
    weak_ridge = Ridge(*(precision / 100 for precision in ridge))
    weak_fit = maximize_likelihood(
        parameters, cells, weak_ridge, tolerance=1e-10, iterations=30
    )
    slope_change = weak_fit.compute_log_odds()[1] - parameters.compute_log_odds()[1]
    if np.ptp(slope_change.T @ cells.x, axis=0).max() < 1:
        if prior == MIN_RIDGE_PENALTY:
            parameters, ridge = weak_fit, weak_ridge
        return _SharedFit(parameters, ridge, design, False)
    design = design.to_standardized()
    parameters, ridge = _fit_with_slope_prior(
        parameters.classes, design.make_cells(leaf_rows), ridge
    )
    return _SharedFit(parameters, ridge, design, True)


def _fit_with_slope_prior(
    classes: np.ndarray, cells: Cells, ridge: Ridge
) -> tuple[DistanceParameters, Ridge]:
    """Fit with the slope precision that maximises the evidence (MacKay, 1992)."""
    ridge = ridge._replace(slopes=_MAX_SLOPE_PRECISION)
    parameters = maximize_likelihood(
        fit_from_class_points(classes, cells, ridge), cells, ridge
    )
    slope_count = parameters.slopes.size
    for _ in range(30):
        information = profile_out_points(
            compute_derivatives(parameters, cells), parameters, ridge
        ).information
        variance = np.linalg.inv(information[:slope_count, :slope_count]).trace()
        squared_norm = max(np.vdot(parameters.slopes, parameters.slopes), 1e-12)
        precision = (slope_count - ridge.slopes * variance) / squared_norm
        precision = float(np.clip(precision, MIN_SLOPE_PRECISION, _MAX_SLOPE_PRECISION))
        if abs(precision / ridge.slopes - 1) < 0.03:
            break
        ridge = ridge._replace(slopes=precision)
        parameters = maximize_likelihood(parameters, cells, ridge)
    return parameters, ridge
