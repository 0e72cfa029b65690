"""Starting values and normalisation of the estimated class points."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from scipy.linalg import null_space, qr

from lotustree.methods.mlrp.search.distance import (
    Cells,
    DistanceParameters,
    make_simplex_points,
)
from lotustree.methods.mlrp.search.newton import Ridge, maximize_likelihood


def generate_initial_class_points(
    cells: Cells, dimensions: int
) -> Iterator[np.ndarray]:
    """Yield starting values for the class points, best first.

    At reduced dimension the likelihood has local maxima. The first start is the
    classes' canonical scores against the leaves and covariates; the others are seeded
    random combinations of all the canonical scores.
    """
    class_count = len(cells.y)
    if dimensions == class_count - 1:
        yield make_simplex_points(class_count)
        return
    weight, leaf_class_counts = cells.y.sum(axis=0), cells.sum_by_leaf(cells.y)
    leaf_counts, class_counts = (
        leaf_class_counts.sum(axis=1),
        leaf_class_counts.sum(axis=0),
    )
    explained = (
        leaf_class_counts.T @ (leaf_class_counts / leaf_counts[:, None])
        - np.outer(class_counts, class_counts) / leaf_counts.sum()
    )
    if len(cells.x):
        means = cells.sum_by_leaf(cells.x * weight).T / leaf_counts
        x = cells.x - np.repeat(means, cells.sizes, axis=1)
        moments = x @ cells.y.T
        explained += moments.T @ np.linalg.lstsq((x * weight) @ x.T, moments, 1e-12)[0]
    # Break ties among unidentified directions by class rarity.
    rarity = np.log(class_counts) - np.average(
        np.log(class_counts), weights=class_counts
    )
    explained += (
        1e-6
        * np.outer(rarity * class_counts, rarity * class_counts)
        / leaf_counts.sum()
    )
    basis = null_space(np.sqrt(class_counts)[None]) / np.sqrt(class_counts)[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ explained @ basis)
    scores = (basis @ eigenvectors * np.sqrt(leaf_counts.sum()))[:, ::-1]
    scores *= np.sign(
        scores[np.abs(scores).argmax(axis=0), np.arange(len(eigenvalues))]
    )
    scores /= np.abs(scores).max(axis=0)
    yield scores[:, :dimensions]
    score_weights = (
        np.maximum(eigenvalues[::-1], 0) / max(eigenvalues[-1], 1e-12) + 0.01
    ) ** 0.25
    rng = np.random.default_rng(0)
    while True:
        combination = (
            scores * score_weights @ rng.normal(size=(len(eigenvalues), dimensions))
        )
        yield combination / np.abs(combination).max(axis=0)


def fit_from_class_points(
    classes: np.ndarray, cells: Cells, ridge: Ridge
) -> DistanceParameters:
    """Fit to a loose tolerance, starting from `classes` with other parameters at 0.

    At reduced dimension, full convergence is slow and changes the deviance little.
    """
    points = np.zeros((len(cells.sizes), classes.shape[1]))
    parameters = DistanceParameters(
        points, np.zeros((len(cells.x), classes.shape[1])), classes
    )
    if parameters.reduced:
        parameters = maximize_likelihood(
            parameters, cells, ridge, points_only=True, iterations=2
        )
        # Far from a maximum, the observed information would need heavy damping.
        parameters = maximize_likelihood(
            parameters, cells, ridge, tolerance=1, iterations=8, observed=False
        )
    return maximize_likelihood(parameters, cells, ridge, tolerance=0.01, iterations=16)


def fit_multistart(
    cells: Cells,
    dimensions: int,
    ridge: Ridge,
    start_count: int,
    tolerance: float,
    extra_fits: Sequence[DistanceParameters] = (),
) -> DistanceParameters:
    """Fit from up to `start_count` starts; converge the best, or of `extra_fits`."""
    initial_points = islice(
        generate_initial_class_points(cells, dimensions), start_count
    )
    fits = [
        *extra_fits,
        *(fit_from_class_points(x, cells, ridge) for x in initial_points),
    ]
    losses = np.array([ridge.compute_loss(parameters, cells) for parameters in fits])
    # Take the first of near ties, so that rounding does not decide.
    best_fit = fits[np.argmax(losses <= losses.min() + 0.01)]
    return maximize_likelihood(best_fit, cells, ridge, tolerance=tolerance)


def normalize_parameters(parameters: DistanceParameters) -> DistanceParameters:
    """Return the canonical member of the parameters' equivalence class.

    The first class is at the origin. At full dimension the others are at the unit
    vectors. Otherwise the class points are made as isotropic as the probabilities
    allow, and the axes are fixed by a pivoted QR decomposition.
    """
    points = parameters.points - parameters.classes[0]
    classes = parameters.classes - parameters.classes[0]
    if not parameters.reduced:
        intercepts, slopes = parameters.compute_log_odds()
        unit_points = np.eye(len(classes))[:, 1:]
        return DistanceParameters(
            (intercepts[:, 1:] + 1) / 2, slopes[:, 1:] / 2, unit_points
        )
    metric, shift = _find_isotropic_metric(classes)
    transform = np.linalg.cholesky(metric)
    rotation, triangle, _ = qr((classes @ transform).T, pivoting=True)
    transform = transform @ rotation * np.where(np.diag(triangle) < 0, -1, 1)
    dual_transform = np.linalg.inv(transform).T
    return DistanceParameters(
        (points + shift) @ dual_transform,
        parameters.slopes @ dual_transform,
        classes @ transform,
    )


def _find_isotropic_metric(classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Choose a metric S and a shift t among those that preserve the probabilities.

    They are those with ``c'Sc - 2 t'c = c'c`` at each class point c. The choice
    maximises ``log det S`` less the class points' sum of squares in that metric.
    """
    dimensions = classes.shape[1]
    row, column = np.triu_indices(dimensions)
    basis = np.zeros((len(row), dimensions, dimensions))
    basis_indices = np.arange(len(row))
    basis[basis_indices, row, column] = basis[basis_indices, column, row] = 1
    squares = np.einsum("gi,kij,gj->gk", classes, basis, classes)
    null_basis = null_space(np.hstack([squares, -2 * classes]), rcond=1e-12)
    metric, shift = np.eye(dimensions), np.zeros(dimensions)
    centred = classes - classes.mean(axis=0)
    # The optimum does not exist if the class points are rank-deficient.
    if not null_basis.size or np.linalg.matrix_rank(centred, 1e-3) < dimensions:
        return metric, shift
    metric_directions = np.tensordot(null_basis[: len(row)].T, basis, 1)
    cost = np.tensordot(metric_directions, centred.T @ centred)
    for _ in range(200):
        relative = np.linalg.solve(metric, metric_directions)
        gradient = np.trace(relative, axis1=1, axis2=2) - cost
        curvature = np.tensordot(relative, relative, ((1, 2), (2, 1)))
        step = np.linalg.lstsq(curvature, gradient, None)[0]
        # This damping keeps the metric positive definite (Nesterov and Nemirovski).
        newton_decrement = np.sqrt(max(step @ gradient, 0))
        step /= 1 + newton_decrement
        metric = metric + np.tensordot(step, metric_directions, 1)
        shift = shift + null_basis[len(row) :] @ step
        if newton_decrement < 1e-10:
            break
    return metric, shift
