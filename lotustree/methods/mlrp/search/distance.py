"""The distance model: its parameters, likelihood and derivatives.

A row's point z is its leaf's point plus its covariates times the slopes, and class g
with point c_g has probability proportional to ``exp(-|z - c_g|^2)``. The slopes, and at
reduced dimension the class points, are *shared* by the leaves.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

# Cells are processed in blocks of about this many array elements.
_BLOCK_SIZE = 2**18


class DistanceParameters(NamedTuple):
    """The parameters. Each has a column for each dimension."""

    points: np.ndarray  # by leaf
    slopes: np.ndarray  # by covariate
    classes: np.ndarray  # by class

    @property
    def reduced(self) -> bool:
        """Whether the dimension is below its maximum, so class points are estimated."""
        return self.classes.shape[1] < len(self.classes) - 1

    @property
    def shared_vector(self) -> np.ndarray:
        """The slopes and then any class points that are estimated, as one vector."""
        return np.append(self.slopes, self.classes if self.reduced else [])

    def compute_log_odds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return intercepts ``[leaf, class]`` and slopes against the first class."""
        axes, squares = 2 * (self.classes - self.classes[0]).T, self.classes**2
        constants = (squares[0] - squares).sum(axis=1)
        return self.points @ axes + constants, self.slopes @ axes


class Cells(NamedTuple):
    """Class counts and covariates, with each leaf's cells contiguous."""

    y: np.ndarray  # [class, cell]: counts
    x: np.ndarray  # [covariate, cell]
    sizes: np.ndarray  # by leaf: its number of cells

    def sum_by_leaf(self, values: np.ndarray) -> np.ndarray:
        """Sum the last axis within leaves, which become the first axis."""
        return np.add.reduceat(values, self.sizes.cumsum() - self.sizes, axis=-1).T

    def multiply_by_leaf(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return ``left @ right.T`` within each leaf."""
        if len(self.sizes) == left.shape[1]:
            return left.T[:, :, None] * right.T[:, None]
        ranges = pairwise([0, *self.sizes.cumsum().tolist()])
        return np.array(
            [left[:, start:stop] @ right[:, start:stop].T for start, stop in ranges]
        )

    def iterate_blocks(self, width: int) -> Iterator[tuple[slice, Cells]]:
        """Yield each block's leaf slice and cells, for `width` elements per cell."""
        cell_count, block_length = self.y.shape[1], max(_BLOCK_SIZE // width, 256)
        if cell_count <= block_length:
            yield slice(None), self
            return
        leaf_stops = self.sizes.cumsum()
        for start in range(0, cell_count, block_length):
            stop = min(start + block_length, cell_count)
            first, last = np.searchsorted(leaf_stops, [start, stop - 1], side="right")
            sizes = np.diff(
                np.minimum(leaf_stops[first : last + 1], stop), prepend=start
            )
            block_arrays = self.y[:, start:stop], self.x[:, start:stop]
            yield slice(first, last + 1), Cells(*block_arrays, sizes)


class Derivatives(NamedTuple):
    """The log-likelihood's gradient and information (negative Hessian), in blocks."""

    point_gradient: np.ndarray  # [leaf, dimension]
    gradient: np.ndarray  # [shared]
    point_information: np.ndarray  # [leaf, dimension, dimension]
    cross_information: np.ndarray  # [leaf, dimension, shared]
    shared_information: np.ndarray  # [shared, shared]


def make_simplex_points(class_count: int) -> np.ndarray:
    """Return regular-simplex class points, so that a ridge favours no class."""
    return helmert(class_count).T / 2


def compute_log_probabilities(classes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return ``[class, row]`` for the subject points ``[dimension, row]``."""
    # A subject's squared norm is common to all its distances, so it cancels.
    log_probabilities = 2 * classes @ points
    log_probabilities -= (classes**2).sum(axis=1, keepdims=True)
    log_probabilities -= log_probabilities.max(axis=0)
    log_probabilities -= np.log(np.exp(log_probabilities).sum(axis=0))
    return log_probabilities


def compute_cell_points(parameters: DistanceParameters, cells: Cells) -> np.ndarray:
    """Return each cell's point, as ``[dimension, cell]``."""
    return (
        parameters.points.T.repeat(cells.sizes, axis=1) + parameters.slopes.T @ cells.x
    )


def compute_fitted_log_probabilities(
    parameters: DistanceParameters, cells: Cells
) -> np.ndarray:
    """Return the log-probabilities ``[class, cell]``."""
    return compute_log_probabilities(
        parameters.classes, compute_cell_points(parameters, cells)
    )


def compute_leaf_deviances(parameters: DistanceParameters, cells: Cells) -> np.ndarray:
    """Return minus twice the log-likelihood of each leaf."""
    deviances = np.zeros(len(cells.sizes))
    for leaf_slice, block in cells.iterate_blocks(4 * len(cells.y)):
        log_probabilities = compute_fitted_log_probabilities(
            parameters._replace(points=parameters.points[leaf_slice]), block
        )
        deviances[leaf_slice] -= 2 * block.sum_by_leaf(
            (block.y * log_probabilities).sum(axis=0)
        )
    return deviances


def compute_derivatives(
    parameters: DistanceParameters,
    cells: Cells,
    *,
    points_only: bool = False,
    observed: bool = False,
) -> Derivatives:
    """Return the gradient and the expected information, or the `observed` one.

    With `points_only`, the shared parameters are held fixed.
    """
    (leaf_count, dimensions), shared_count = (
        parameters.points.shape,
        len(parameters.shared_vector) * (not points_only),
    )
    total = Derivatives(
        np.zeros((leaf_count, dimensions)),
        np.zeros(shared_count),
        np.zeros((leaf_count, dimensions, dimensions)),
        np.zeros((leaf_count, dimensions, shared_count)),
        np.zeros((shared_count, shared_count)),
    )
    for leaf_slice, block in cells.iterate_blocks(shared_count + 4 * len(cells.y)):
        (
            point_gradient,
            gradient,
            point_information,
            cross_information,
            shared_information,
        ) = total
        block_derivatives = Derivatives(
            point_gradient[leaf_slice],
            gradient,
            point_information[leaf_slice],
            cross_information[leaf_slice],
            shared_information,
        )
        _accumulate_derivatives(
            parameters._replace(points=parameters.points[leaf_slice]),
            block,
            block_derivatives,
            observed,
        )
    return total


def _accumulate_derivatives(
    parameters: DistanceParameters,
    cells: Cells,
    derivatives: Derivatives,
    observed: bool,
) -> None:
    """Add the contribution of `cells` to `compute_derivatives`.

    The expected information is the covariance, over classes, of the logits' gradients.
    Its two terms, the mean product and the product of the means, are each a few matrix
    products.
    """
    (
        point_gradient,
        gradient,
        point_information,
        cross_information,
        shared_information,
    ) = derivatives
    x = cells.x if len(gradient) else cells.x[:0]
    axes, points = 2 * parameters.classes.T, compute_cell_points(parameters, cells)
    (dimensions, class_count), slope_count = axes.shape, len(axes) * len(x)
    probabilities, weight = (
        np.exp(compute_log_probabilities(parameters.classes, points)),
        cells.y.sum(axis=0),
    )
    expected, sqrt_weight = weight * probabilities, np.sqrt(weight)
    residual = cells.y - expected
    score = axes @ residual
    point_gradient += cells.sum_by_leaf(score)
    terms = np.vstack([np.ones_like(weight), x])
    means = (terms[:, None] * (axes @ probabilities * sqrt_weight)).reshape(
        dimensions + slope_count, -1
    )
    expected_by_term = cells.multiply_by_leaf(terms, expected)
    # [leaf, term, dimension, dimension], and then [leaf, dimension, term and dimension]
    point_blocks = (expected_by_term[:, :, None] * axes) @ axes.T
    point_blocks = point_blocks.swapaxes(1, 2).reshape(
        -1, dimensions, dimensions + slope_count
    )
    point_blocks -= cells.multiply_by_leaf(means[:dimensions], means)
    point_information += point_blocks[:, :, :dimensions]
    if slope_count:
        gradient[:slope_count] += (x @ score.T).ravel()
        cross_information[:, :, :slope_count] += point_blocks[:, :, dimensions:]
        squares = (expected[:, None] * x).reshape(-1, len(weight)) @ x.T
        pairs = (axes[:, None] * axes).reshape(-1, class_count)
        products = (pairs @ squares.reshape(class_count, -1)).reshape(
            dimensions, dimensions, len(x), -1
        )
        shared_information[:slope_count, :slope_count] += products.transpose(
            2, 0, 3, 1
        ).reshape(slope_count, slope_count)
        shared_information[:slope_count, :slope_count] -= (
            means[dimensions:] @ means[dimensions:].T
        )
    if len(gradient) == slope_count:
        return
    # The derivative of a class's logit in its own point: [class, dimension, cell].
    class_jacobian = 2 * (points - parameters.classes[:, :, None])
    gradient[slope_count:] += (class_jacobian @ residual[:, :, None]).ravel()
    class_means = (class_jacobian * (probabilities * sqrt_weight)[:, None]).reshape(
        axes.size, -1
    )
    weighted = class_jacobian * expected[:, None]
    shared_information[slope_count:, slope_count:] -= class_means @ class_means.T
    class_blocks = weighted @ class_jacobian.transpose(0, 2, 1)
    curvature = 2 * observed * np.eye(dimensions)
    class_blocks += residual.sum(axis=1)[:, None, None] * curvature
    class_indices = np.arange(slope_count, len(gradient)).reshape(-1, dimensions)
    shared_information[class_indices[:, :, None], class_indices[:, None, :]] += (
        class_blocks
    )
    # [leaf, term, dimension, class and dimension]
    mixed_blocks = cells.multiply_by_leaf(terms, weighted.reshape(axes.size, -1))[
        :, :, None
    ]
    mixed_blocks = mixed_blocks * axes.repeat(dimensions, axis=1)
    residual_products = cells.multiply_by_leaf(terms, residual).repeat(
        dimensions, axis=2
    )[:, :, None]
    mixed_blocks -= residual_products * np.tile(curvature, class_count)
    mixed_blocks = mixed_blocks.reshape(
        -1, dimensions + slope_count, axes.size
    ) - cells.multiply_by_leaf(means, class_means)
    cross_information[:, :, slope_count:] += mixed_blocks[:, :dimensions]
    shared_information[:slope_count, slope_count:] += mixed_blocks[:, dimensions:].sum(
        axis=0
    )
    shared_information[slope_count:, :slope_count] = shared_information[
        :slope_count, slope_count:
    ].T
