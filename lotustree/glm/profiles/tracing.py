"""Trace the profiles of many linear contrasts at once, by continuation.

A path moves one contrast away from its estimate in one direction. At each knot, the
deviance is minimized with the contrast fixed, from a linear extrapolation of the last
two knots. All paths advance together, so that each evaluation
is a few matrix products.
"""

import numpy as np

from lotustree.glm.covariance import divide_or_zero
from lotustree.glm.profiles.objectives import Evaluation, Objective
from lotustree.glm.profiles.record import KNOT_ROOTS

_BATCH_ELEMENTS = 2**19
_MAX_KNOTS, _MAX_ITERATIONS, _MAX_STEP_HALVINGS, _HISTORY_SIZE = 80, 60, 30, 10
# A bound on the Newton decrement, which approximates the error in the deviance.
_TOLERANCE = 1e-6
# A step is at most this multiple of the last, where the profile is nearly flat.
_MAX_STEP_GROWTH = 2.0


def make_batches(objective: Objective, contrast_count: int) -> list[slice]:
    """Return slices of the contrasts, each small enough to evaluate at once."""
    size = max(_BATCH_ELEMENTS // (2 * objective.elements_per_vector), 1)
    return [slice(start, start + size) for start in range(0, contrast_count, size)]


def compute_wald_directions(
    covariance: np.ndarray, contrasts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``V c / (c' V c)`` and ``sqrt(c' V c)`` for each row c of `contrasts`.

    The first is the change in the parameters per unit of the contrast, along the
    profile of a quadratic deviance.
    """
    directions = contrasts @ covariance
    variances = np.vecdot(directions, contrasts)
    return directions / variances[:, None], np.sqrt(variances)


def trace_profiles(
    objective: Objective, contrasts: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the knots' values and signed roots for each row of `contrasts`."""
    knots = []
    for batch in make_batches(objective, len(contrasts)):
        # The lower half of a profile is the upper half for the negated contrast.
        with np.errstate(all="ignore"):
            values, roots = _trace_paths(
                objective, np.vstack([contrasts[batch], -contrasts[batch]])
            )
        upper, lower = np.split(np.array([values, roots]), 2, axis=1)
        values, roots = np.concatenate([upper, -lower[..., 1:]], axis=2)
        knots += [
            (values[index, is_knot], roots[index, is_knot])
            for index, is_knot in enumerate(np.isfinite(roots))
        ]
    return knots


def _trace_paths(
    objective: Objective, contrasts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Increase each contrast past 0 and the last of `KNOT_ROOTS`.

    Returns the values and the roots, as ``[path, knot]``. Padding has a root of NaN.
    """
    min_deviance = objective.evaluate(objective.estimates[None]).deviance[0]
    parameters = np.tile(objective.estimates, (len(contrasts), 1))
    wald_directions, errors = compute_wald_directions(objective.covariance, contrasts)
    directions = wald_directions.copy()
    values, roots = np.full((2, len(contrasts), _MAX_KNOTS), np.nan)
    values[:, 0], roots[:, 0] = contrasts @ objective.estimates, 0.0
    steps, active = KNOT_ROOTS[0] * errors, np.arange(len(contrasts))
    for knot in range(1, _MAX_KNOTS):
        last_values, last_roots = values[active, knot - 1], roots[active, knot - 1]
        targets = last_values + steps[active]
        targets[(last_values < 0) & (targets > 0)] = 0.0
        distances = (targets - last_values)[:, None]
        starts = parameters[active] + distances * directions[active]
        drifts = np.vecdot(starts, contrasts[active]) - targets
        starts -= drifts[:, None] * wald_directions[active]
        solutions, deviance = minimize_with_fixed_contrasts(
            objective, starts, contrasts[active]
        )
        new_roots = np.sqrt(np.maximum(deviance - min_deviance, 0))
        values[active, knot], roots[active, knot] = targets, new_roots
        # A step that was truncated at 0 can be too short to estimate a slope.
        is_long = distances[:, 0] > 0.25 * steps[active]
        secants = (solutions - parameters[active]) / distances
        directions[active[is_long]], parameters[active] = secants[is_long], solutions
        # Past the last of KNOT_ROOTS only the knot at 0 matters, so the steps grow.
        increments = np.where(new_roots < KNOT_ROOTS[-1], KNOT_ROOTS[0], new_roots / 2)
        growth = np.fmin(
            increments / (new_roots - last_roots).clip(0), _MAX_STEP_GROWTH
        )
        steps[active[is_long]] = (distances[:, 0] * growth)[is_long]
        is_unfinished = (new_roots < KNOT_ROOTS[-1]) | (targets < 0)
        if not len(active := active[is_unfinished & np.isfinite(new_roots)]):
            break
    return values, roots


def minimize_with_fixed_contrasts(
    objective: Objective, parameters: np.ndarray, contrasts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize from each row of `parameters`, by L-BFGS (Nocedal, 1980).

    The initial inverse Hessian is the covariance conditional on the contrast, so no
    step changes the contrast. A contrast of zeros is no constraint. Returns the
    minimizers and their deviances.
    """
    covariance = objective.compute_covariances(parameters)

    def apply_covariance(vectors: np.ndarray, paths: np.ndarray) -> np.ndarray:
        if covariance.ndim == 2:
            return vectors @ covariance
        return np.matvec(covariance[paths], vectors)

    active = np.arange(len(parameters))
    directions = apply_covariance(contrasts, active)
    directions = divide_or_zero(directions, np.vecdot(directions, contrasts)[:, None])
    deviance, scores = objective.evaluate(parameters)
    # Where rounding leaves a contrast no positive variance, it cannot be held fixed.
    deviance[contrasts.any(axis=1) & ~directions.any(axis=1)] = np.inf
    # Each step, its decrease in score, and the reciprocal of their product.
    history: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    for _ in range(_MAX_ITERATIONS):
        vectors, coefficients = scores[active], []
        for step, decrease, scale in reversed(history):
            coefficients.append(scale[active] * np.vecdot(step[active], vectors))
            vectors = vectors - coefficients[-1][:, None] * decrease[active]
        vectors = apply_covariance(vectors, active)
        vectors -= directions[active] * np.vecdot(vectors, contrasts[active])[:, None]
        for step, decrease, scale in history:
            correction = scale[active] * np.vecdot(decrease[active], vectors)
            vectors += (coefficients.pop() - correction)[:, None] * step[active]
        # The updates amplify rounding errors, which would change the contrast.
        drifts = np.vecdot(vectors, contrasts[active])
        vectors -= directions[active] * drifts[:, None]
        decrements = np.vecdot(vectors, scores[active])
        is_unconverged = (decrements > _TOLERANCE) & np.isfinite(deviance[active])
        if not len(active := active[is_unconverged]):
            break
        step, decrease = np.zeros((2, *parameters.shape))
        step[active], trial = _halve_steps(
            objective, parameters[active], vectors[is_unconverged], deviance[active]
        )
        is_improved = trial.deviance < deviance[active]
        active = active[is_improved]
        decrease[active] = scores[active] - trial.score[is_improved]
        parameters[active] += step[active]
        deviance[active] = trial.deviance[is_improved]
        scores[active] = trial.score[is_improved]
        scale = divide_or_zero(1.0, np.vecdot(step, decrease))
        history = [*history, (step, decrease, scale)][-_HISTORY_SIZE:]
    return parameters, deviance


def _halve_steps(
    objective: Objective,
    parameters: np.ndarray,
    steps: np.ndarray,
    deviance: np.ndarray,
) -> tuple[np.ndarray, Evaluation]:
    """Halve each of `steps` until it lowers `deviance`, and evaluate it."""
    trial = objective.evaluate(parameters + steps)
    for _ in range(_MAX_STEP_HALVINGS):
        if not (is_rejected := ~(trial.deviance < deviance)).any():
            break
        steps[is_rejected] /= 2
        trial.deviance[is_rejected], trial.score[is_rejected] = objective.evaluate(
            parameters[is_rejected] + steps[is_rejected]
        )
    return steps, trial
