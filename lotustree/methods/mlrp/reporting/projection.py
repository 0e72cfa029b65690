"""Project the model space onto a line or a plane, and compute its decision regions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lotustree.methods.mlrp.reporting.records import MlrpDescription
from lotustree.methods.mlrp.search.distance import make_simplex_points
from lotustree.reporting.document import format_list, truncate_text

_PROJECTION_NOTE = "This is a projection of {} dimensions."


class Projection(NamedTuple):
    """An affine map to plot coordinates: ``point @ basis + shift``.

    A class's region is where the squared distance to its row of `class_points`,
    plus its entry in `distance_offsets`, is minimal. An infinite offset excludes it.
    """

    basis: np.ndarray
    shift: np.ndarray
    class_points: np.ndarray
    distance_offsets: np.ndarray
    axis_labels: list[str]
    note: str

    @property
    def has_consistent_regions(self) -> bool:
        """Whether each class point lies in its own region.

        The regions are a slice through the space, which need not contain the class
        points, so a projected point can fall in another class's region.
        """
        is_visible = np.isfinite(self.distance_offsets)
        points, offsets = (
            self.class_points[is_visible],
            self.distance_offsets[is_visible],
        )
        distances = ((points[:, None] - points) ** 2).sum(axis=2) + offsets
        return bool((distances.diagonal() <= distances.min(axis=1) + 1e-9).all())


def choose_projection(
    model: MlrpDescription, dimensions: Sequence[int] | None
) -> Projection:
    """Project onto `dimensions`, or if None, onto at most two principal axes."""
    class_points = model.estimates.classes
    dimension_count = class_points.shape[1]
    if dimensions is None and dimension_count > 2:
        return _project_onto_principal_plane(model)
    dimensions = range(dimension_count) if dimensions is None else dimensions
    basis = np.eye(dimension_count)[:, dimensions]
    root_point = model.estimates.centroids[0]
    offsets = _compute_squared_residuals(class_points - root_point, basis)
    note = _PROJECTION_NOTE.format(dimension_count)
    if len(dimensions) == dimension_count:
        note = ""
    elif not model.parameters.reduced:
        # Dimension m determines the odds of class m + 1 against the reference.
        compared = [0, *(m + 1 for m in dimensions)]
        offsets = np.where(np.isin(np.arange(dimension_count + 1), compared), 0, np.inf)
        names = format_list([truncate_text(model.labels[k], 20) for k in compared])
        note = f"Of {dimension_count} dimensions, these compare only {names}."
    return Projection(
        basis=basis,
        shift=np.zeros(len(dimensions)),
        class_points=class_points @ basis,
        distance_offsets=offsets,
        axis_labels=[f"Dimension {m + 1}" for m in dimensions],
        note=note,
    )


def _compute_squared_residuals(points: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the squared distances of `points` from the span of orthonormal `basis`."""
    return (points**2).sum(axis=1) - ((points @ basis) ** 2).sum(axis=1)


def _project_onto_principal_plane(model: MlrpDescription) -> Projection:
    """Project onto the principal axes of the class means and covariate effects."""
    _, slopes, class_points = model.estimates.space
    centroids, is_leaf = model.estimates.centroids, model.description.tree.is_leaf
    dimension_count = class_points.shape[1]
    transform, shift = np.eye(dimension_count), np.zeros(dimension_count)
    note = _PROJECTION_NOTE.format(dimension_count)
    if not model.parameters.reduced:
        # Projected unit vectors would overlap, and are asymmetric in the reference
        # class. A regular simplex gives the same probabilities at any scale.
        class_points = make_simplex_points(dimension_count + 1)
        transform, shift = 4 * class_points[1:], -2 * class_points[1:].sum(axis=0)
        radius = np.linalg.norm(centroids @ transform + shift, axis=1).max()
        scale = np.sqrt(max(2 * radius, 1))
        class_points = class_points * scale
        transform, shift = transform / scale, shift / scale
        note += " The class points are drawn as a regular simplex."
    counts = model.description.node_counts.class_counts[is_leaf]
    means = (counts / counts.sum(axis=0)).T @ centroids[is_leaf] @ transform + shift
    centre = means.mean(axis=0)
    effects = slopes * model.estimates.standard_deviations[:, None] @ transform
    centred_classes = class_points - class_points.mean(axis=0)
    deviations = np.vstack([means - centre, effects, 0.1 * centred_classes])
    basis = np.linalg.svd(deviations, full_matrices=False)[2][:2].T
    basis = basis * np.sign(basis[np.abs(basis).argmax(axis=0), [0, 1]])
    return Projection(
        basis=transform @ basis,
        shift=shift @ basis,
        class_points=class_points @ basis,
        distance_offsets=_compute_squared_residuals(class_points - centre, basis),
        axis_labels=["First principal axis", "Second principal axis"],
        note=note,
    )


def compute_decision_regions(
    points: np.ndarray, offsets: np.ndarray, low: np.ndarray, high: np.ndarray
) -> dict[int, np.ndarray]:
    """Return the non-empty cells of a power diagram, in the box from `low` to `high`.

    Cell k is the polygon in which ``|x - points[k]|² + offsets[k]`` is minimal.
    """
    class_indices, regions = np.flatnonzero(np.isfinite(offsets)), {}
    constants = (points**2).sum(axis=1) + offsets
    for k in class_indices:
        vertices = np.array([low, (high[0], low[1]), high, (low[0], high[1])])
        for j in class_indices[class_indices != k]:
            margins = 2 * vertices @ (points[k] - points[j])
            vertices = _clip_polygon(vertices, margins + constants[j] - constants[k])
        if len(vertices) > 2:
            regions[int(k)] = vertices
    return regions


def _clip_polygon(vertices: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Clip a convex polygon to a half-plane (Sutherland and Hodgman, 1974).

    `margins` is an affine function at the `vertices`, non-negative in the half-plane.
    """
    clipped = []
    for k, vertex in enumerate(vertices):
        if (margins[k - 1] < 0) != (margins[k] < 0):
            fraction = margins[k - 1] / (margins[k - 1] - margins[k])
            clipped.append(vertices[k - 1] + fraction * (vertex - vertices[k - 1]))
        if margins[k] >= 0:
            clipped.append(vertex)
    return np.reshape(clipped, (-1, 2))
