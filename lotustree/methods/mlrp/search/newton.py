"""Maximise the distance model's likelihood.

The information is block-diagonal in the leaf points, so a Newton step eliminates them
by a Schur complement, at a cost linear in rows and leaves.
"""

from typing import NamedTuple

import numpy as np

from lotustree.glm.block_elimination import BlockElimination, eliminate_specific_blocks
from lotustree.methods.mlrp.search.distance import (
    Cells,
    Derivatives,
    DistanceParameters,
    compute_derivatives,
    compute_leaf_deviances,
)

# Keeps every estimate finite without changing a deviance at printed precision.
MIN_RIDGE_PENALTY = 1e-6


class Ridge(NamedTuple):
    """The precisions of zero-mean normal priors on the `DistanceParameters`."""

    points: float = MIN_RIDGE_PENALTY
    slopes: float = MIN_RIDGE_PENALTY
    classes: float = MIN_RIDGE_PENALTY

    def compute_loss(self, parameters: DistanceParameters, cells: Cells) -> float:
        """Return the deviance plus the ridge penalty."""
        prior = sum(
            precision * np.vdot(x, x)
            for precision, x in zip(self, parameters, strict=True)
        )
        return float(prior + compute_leaf_deviances(parameters, cells).sum())


class ProfiledDerivatives(NamedTuple):
    """The derivatives in the shared parameters, with the leaf points profiled out."""

    gradient: np.ndarray  # [shared]
    information: np.ndarray  # [shared, shared]
    elimination: BlockElimination  # of the leaf points
    point_gradient: np.ndarray  # [leaf, dimension]


def profile_out_points(
    derivatives: Derivatives,
    parameters: DistanceParameters,
    ridge: Ridge,
    damping: float = 0.0,
) -> ProfiledDerivatives:
    """Add `ridge` and `damping`, and eliminate the leaf points.

    The result is the Schur complement ``I_ss - sum(I_sp I_pp^-1 I_ps)`` over leaves,
    for shared parameters s and a leaf's point p.
    """
    (
        point_gradient,
        gradient,
        point_information,
        cross_information,
        shared_information,
    ) = derivatives
    shared_count = len(gradient)
    precision = np.full(shared_count, ridge.classes)
    precision[: parameters.slopes.size] = ridge.slopes
    point_gradient = point_gradient - ridge.points * parameters.points
    rounding = 1e-14 * np.abs(point_information).sum(axis=(1, 2), keepdims=True)
    diagonal = ridge.points + damping + rounding
    point_covariance = np.linalg.inv(
        point_information + diagonal * np.eye(point_information.shape[1])
    )
    elimination, information = eliminate_specific_blocks(
        point_covariance, cross_information, shared_information
    )
    information += np.diag(
        precision + damping + 1e-14 * np.abs(shared_information.trace())
    )
    gradient = elimination.profile_score(
        point_gradient, gradient - precision * parameters.shared_vector[:shared_count]
    )
    return ProfiledDerivatives(gradient, information, elimination, point_gradient)


def maximize_likelihood(
    parameters: DistanceParameters,
    cells: Cells,
    ridge: Ridge,
    *,
    points_only: bool = False,
    tolerance: float = 1e-8,
    iterations: int = 200,
    observed: bool = True,
) -> DistanceParameters:
    """Maximise from `parameters` by Newton's method with Levenberg (1944) damping.

    Stops after a step whose Newton decrement is below `tolerance`.
    """
    loss, damping = ridge.compute_loss(parameters, cells), 0.0
    for _ in range(iterations):
        derivatives = compute_derivatives(
            parameters, cells, points_only=points_only, observed=observed
        )
        rounding = 1e-13 * (1 + loss)
        while True:
            updated, newton_decrement = _take_newton_step(
                parameters, derivatives, ridge, damping
            )
            new_loss = np.inf if updated is None else ridge.compute_loss(updated, cells)
            if updated is not None and new_loss <= loss + rounding:
                break
            if damping > 1e30:
                return parameters
            damping = max(8 * damping, 1e-3)
        parameters, loss = updated, new_loss
        if newton_decrement * (1 + damping) < tolerance + 1e-3 * rounding:
            break
        damping = damping / 5 if damping > 1e-7 else 0.0
    return parameters


def _take_newton_step(
    parameters: DistanceParameters,
    derivatives: Derivatives,
    ridge: Ridge,
    damping: float,
) -> tuple[DistanceParameters | None, float]:
    """Return the updated parameters and the Newton decrement, or None on failure."""
    points, slopes, classes = parameters
    try:
        profiled = profile_out_points(derivatives, parameters, ridge, damping)
        step = profiled.gradient
        if len(step):
            np.linalg.cholesky(profiled.information)
            step = np.linalg.solve(profiled.information, step)
    except np.linalg.LinAlgError:
        return None, 0.0
    point_step = profiled.elimination.solve_specific_step(profiled.point_gradient)
    newton_decrement = float(
        np.vdot(profiled.point_gradient, point_step) + profiled.gradient @ step
    )
    if not 0 <= newton_decrement < 1e100:
        return None, 0.0
    if len(step):
        slopes = slopes + step[: slopes.size].reshape(slopes.shape)
    if len(step) > slopes.size:
        classes = classes + step[slopes.size :].reshape(classes.shape)
    points = profiled.elimination.back_substitute(points + point_step, step)
    return DistanceParameters(points, slopes, classes), newton_decrement
