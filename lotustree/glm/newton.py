"""Newton's method with a backtracking line search, one IRLS pass at a time."""

import math
from typing import Any

from lotustree._jit.decorators import jit_internal
from lotustree.glm.irls_kernel import (
    LIKELIHOOD,
    compute_mean_offset,
    compute_score_and_information,
)
from lotustree.glm.linear_algebra import (
    add_prior,
    back_substitute,
    factorize_information,
)
from lotustree.glm.solver import (
    CONVERGED,
    CURRENT_LAYER,
    DEVIANCE,
    MISCLASSIFIED_WEIGHT,
    NOT_CONVERGED,
    PURE,
    RESPONSE_SUM,
    RUNNING,
    SEPARATED,
    TOTAL_WEIGHT,
    Solver,
)

# By duality the deviance can decrease by at most twice the Newton decrement, if the
# step keeps the linearized means within their range. Near separation it does
# not, so the bound uses these multiples of the decrement and of its square root.
_DECREMENT_FACTOR, _SQRT_DECREMENT_FACTOR = 3.0, 4.0


@jit_internal
def restart_fit(fit: Any) -> None:
    """Reset the iteration state of `fit`. Its estimates are the starting values."""
    fit.status, fit.iteration_count, fit.rank = RUNNING, 0, 0
    fit.previous_objective = fit.decrement = math.inf
    fit.deviance = fit.deviance_lower_bound = fit.step_length = 0.0


@jit_internal
def set_step_length(fit: Any, terms: Any, step_length: float) -> None:
    """Move the estimates to `step_length` times the latest step from its origin."""
    for j in range(fit.parameter_count):
        terms[j].beta += (step_length - fit.step_length) * terms[j].step
    fit.step_length = step_length


@jit_internal
def record_newton_step(fit: Any, objective: float, decrement: float) -> None:
    """Record the origin of a new step, which `set_step_length` then takes."""
    fit.previous_objective, fit.decrement, fit.step_length = objective, decrement, 0.0


@jit_internal
def count_fit_events(solver: Solver, fit: Any) -> float:
    """Return `Family.count_events` for the rows of the latest pass of `fit`."""
    return solver.family.count_events(
        solver.family_parameters[0], fit.response_sum, fit.total_weight
    )


@jit_internal
def reset_to_null_model(solver: Solver, slot: int) -> None:
    """Set `slot` to the intercept-only model, at the mean offset."""
    fit, terms = solver.fits[slot], solver.terms[slot]
    for j in range(fit.free_count):
        terms[j].beta = 0.0
    terms[0].beta = solver.family.compute_null_intercept(
        solver.family_parameters[0], fit.response_sum, fit.total_weight
    )
    terms[0].beta -= compute_mean_offset(solver, slot)


@jit_internal
def limit_step_length(step_length: float, deviance: float, decrement: float) -> float:
    """Shorten a step whose predicted `decrement` far exceeds the whole `deviance`.

    Where offsets saturate the probabilities, the information vanishes, and a full
    step is so long that backtracking from it loses every digit of the estimates.
    """
    bound = 10.0 * (deviance + 1.0)
    return bound / decrement if decrement > bound else step_length


@jit_internal
def backtrack_step(fit: Any, terms: Any, objective: float) -> bool:
    """Shorten the latest step if it increased `objective`, and return whether it did.

    The new length minimizes the quadratic that interpolates both objectives and the
    initial slope (Nocedal and Wright 2006, section 3.5).
    """
    increase = objective - fit.previous_objective
    if increase <= 1e-12 * (1.0 + abs(objective)):
        return False
    slope = fit.step_length * fit.decrement
    ratio = slope / (increase + 2.0 * slope)
    set_step_length(fit, terms, fit.step_length * (ratio if ratio > 0.05 else 0.05))
    return True


@jit_internal
def copy_fit(solver: Solver, source: int, target: int) -> None:
    """Copy the slot `source` to the slot `target`."""
    solver.fits[target] = solver.fits[source]
    for j in range(solver.fits[source].parameter_count):
        solver.terms[target, j] = solver.terms[source, j]


@jit_internal
def iterate_newton(
    solver: Solver, slot: int, tolerance: float, deviance_threshold: float
) -> None:
    """Iterate until the fit ends, or its lower bound exceeds `deviance_threshold`."""
    fit = solver.fits[slot]
    while fit.status == RUNNING and not fit.deviance_lower_bound > deviance_threshold:
        compute_score_and_information(
            solver, slot, fit.lo, fit.hi, LIKELIHOOD, CURRENT_LAYER
        )
        take_newton_step(solver, slot, tolerance)


@jit_internal
def take_newton_step(solver: Solver, slot: int, tolerance: float) -> None:
    """Step from the sums in CURRENT_LAYER, and update the fit's status and deviance.

    The step is inverse(I) U, for the information I and the score U. The fit converges
    when the Newton decrement U' inverse(I) U is below `tolerance`, and takes that step.
    """
    fit, terms, matrix = solver.fits[slot], solver.terms[slot], solver.matrix
    size, sums = fit.parameter_count, matrix[solver.width - 1]
    deviance = sums[DEVIANCE]
    fit.total_weight, fit.response_sum = sums[TOTAL_WEIGHT], sums[RESPONSE_SUM]
    fit.iteration_count += 1
    is_pure = not count_fit_events(solver, fit)
    if fit.is_penalized:
        deviance += add_prior(solver, slot, CURRENT_LAYER)
    elif is_pure or (sums[MISCLASSIFIED_WEIGHT] == 0 and fit.free_count == size):
        fit.status = PURE if is_pure else SEPARATED
        fit.deviance = fit.deviance_lower_bound = 0.0
        return
    elif fit.iteration_count == 1 and solver.family.is_poor_start(
        solver.family_parameters[0], deviance, fit.response_sum, fit.total_weight
    ):
        reset_to_null_model(solver, slot)
        return
    is_last = fit.iteration_count >= solver.max_iterations
    fit.status = NOT_CONVERGED if is_last else RUNNING
    if backtrack_step(fit, terms, deviance):
        return
    decrement, fit.rank = factorize_information(
        solver, slot, CURRENT_LAYER, fit.free_count, True
    )
    back_substitute(solver, slot, CURRENT_LAYER, fit.free_count)
    # Centering at the means under the working weights conditions the next information.
    for j in range(1, 0 if fit.is_penalized else size):
        shift = matrix[0, j] * matrix[0, 0]
        terms[j].center += shift
        terms[0].beta += terms[j].beta * shift
        terms[0].step += terms[j].step * shift
    # Convergence to a maximum at infinity is only linear, so take longer steps.
    is_linear = 0.2 * fit.decrement < decrement < min(fit.decrement, 1.0)
    extrapolates = is_linear and fit.step_length == 1.0 and not fit.is_penalized
    step_length = 3.0 if extrapolates else 1.0
    if decrement < tolerance and (
        fit.iteration_count > 1 or fit.rank == fit.free_count
    ):
        fit.status, step_length = CONVERGED, 1.0
    record_newton_step(fit, deviance, decrement)
    fit.deviance = max(deviance - decrement, 0.0)
    # The first decrement can be far too small if a regressor has outliers.
    if fit.iteration_count > 1:
        max_decrease = _DECREMENT_FACTOR * decrement
        max_decrease += _SQRT_DECREMENT_FACTOR * math.sqrt(decrement)
        fit.deviance_lower_bound = max(deviance - max_decrease, 0.0)
    set_step_length(fit, terms, limit_step_length(step_length, deviance, decrement))
