"""Models with an intercept for each group of contiguous rows, and shared slopes.

Each intercept is eliminated from the Newton system as soon as its rows are summed
(a Schur complement), so an iteration's cost is linear in the number of groups.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lotustree._jit.array_struct import ArrayStruct
from lotustree._jit.decorators import jit_entry_point, jit_internal
from lotustree.glm.irls_kernel import LIKELIHOOD, compute_score_and_information
from lotustree.glm.linear_algebra import (
    add_layer,
    back_substitute,
    factorize_information,
)
from lotustree.glm.newton import (
    backtrack_step,
    count_fit_events,
    record_newton_step,
    restart_fit,
    set_step_length,
)
from lotustree.glm.solver import (
    CONVERGED,
    CURRENT_LAYER,
    NOT_CONVERGED,
    POOLED_LAYER,
    Solver,
)

# One small group's intercept can overshoot while the total deviance still decreases.
_MAX_INTERCEPT_STEP = 4.0

GROUP_DTYPE = np.dtype(
    [
        ("lo", "i8"),
        ("hi", "i8"),
        ("weight", "f8"),
        ("events", "f8"),
        ("mean_value", "f8"),  # of the variable that defines the groups
        ("min_value", "f8"),
        ("intercept", "f8"),
        ("step", "f8"),
        ("score", "f8"),  # nominal levels are sorted by score / information
        ("information", "f8"),
    ],
    align=True,
)


class GroupInterceptFit(NamedTuple):
    """A model with the linear predictor ``intercepts[group] + slopes @ x``.

    `used` is False for regressors that are aliased with the groups or with earlier
    regressors; they keep their starting slopes.
    """

    intercepts: np.ndarray
    slopes: np.ndarray
    used: np.ndarray
    deviance: float
    converged: bool


def solve_group_intercepts(
    solver: Solver,
    edges: np.ndarray,
    intercepts: np.ndarray | None,
    slopes: np.ndarray | None,
    tolerance: float,
) -> GroupInterceptFit:
    """Fit the model in slot 0 of `solver`, from starting `intercepts` and `slopes`.

    Group k is the rows ``edges[k]:edges[k + 1]``. A pure or empty group has no
    information on the slopes: it is omitted and keeps its starting intercept. The fit
    converges when the Newton decrement is below `tolerance`, and takes that step.
    """
    fit = solver.fits[0]
    size = fit["parameter_count"]
    terms = solver.terms[0, 1:size]
    groups = np.zeros(len(edges) - 1, GROUP_DTYPE)
    groups["lo"], groups["hi"] = edges[:-1], edges[1:]
    if slopes is not None:
        terms["beta"] = slopes
    if intercepts is not None:
        groups["intercept"] = intercepts + terms["beta"] @ terms["center"]
    arrays = ArrayStruct(groups=groups, means=np.empty((len(groups), size + 1)))
    _fit_all_groups(solver, arrays, len(groups), tolerance)
    inverse_pivots = solver.matrix[POOLED_LAYER * solver.width :].diagonal()
    return GroupInterceptFit(
        intercepts=groups["intercept"] - terms["beta"] @ terms["center"],
        slopes=terms["beta"].copy(),
        used=inverse_pivots[1:size] > 0,
        deviance=float(fit["deviance"]),
        converged=bool(fit["status"] == CONVERGED),
    )


@jit_entry_point
def _fit_all_groups(
    solver: Solver, arrays: ArrayStruct, group_count: int, tolerance: float
) -> None:
    groups, means = arrays.groups, arrays.means
    fit_group_intercepts(solver, 0, groups, 0, group_count, means, tolerance)


@jit_internal
def fit_group_intercepts(
    solver: Solver,
    slot: int,
    groups: Any,
    group_start: int,
    group_stop: int,
    means: Any,
    tolerance: float,
) -> None:
    """Fit the intercepts of ``groups[group_start:group_stop]``, and shared slopes.

    `groups.intercept` and the terms of `slot` hold the starting values, and then the
    estimates. `means` is scratch, groups by parameters. Pure groups are omitted.
    """
    fit, terms, matrix = solver.fits[slot], solver.terms[slot], solver.matrix
    size = fit.parameter_count
    restart_fit(fit)
    fit.status = NOT_CONVERGED
    while fit.iteration_count < solver.max_iterations:
        fit.iteration_count += 1
        deviance = decrement = 0.0
        for j in range(size):
            terms[j].scale = 0.0
        # A pass over no rows clears the layer.
        compute_score_and_information(solver, slot, 0, 0, LIKELIHOOD, POOLED_LAYER)
        for index in range(group_start, group_stop):
            group, group_means = groups[index], means[index - group_start]
            terms[0].beta = group.intercept + fit.step_length * group.step
            group_deviance = compute_score_and_information(
                solver, slot, group.lo, group.hi, LIKELIHOOD, CURRENT_LAYER
            )
            is_pure = not count_fit_events(solver, fit)
            if not is_pure:
                deviance += group_deviance
                for j in range(1, size):
                    terms[j].scale += matrix[j, j]
                decrement += factorize_information(
                    solver, slot, CURRENT_LAYER, 1, False
                )[0]
                add_layer(solver, CURRENT_LAYER, POOLED_LAYER, size, False)
            # The weighted means of the regressors, and last of the working residual.
            for j in range(1, size + 1):
                group_means[j] = 0.0 if is_pure else matrix[0, j] * matrix[0, 0]
        if backtrack_step(fit, terms, deviance):
            continue
        matrix[POOLED_LAYER * solver.width, 0] = 0.0  # the intercepts are eliminated
        slope_decrement, fit.rank = factorize_information(
            solver, slot, POOLED_LAYER, size, False
        )
        back_substitute(solver, slot, POOLED_LAYER, size)
        decrement += slope_decrement
        max_step = 0.0
        for index in range(group_start, group_stop):
            group, group_means = groups[index], means[index - group_start]
            group.intercept += fit.step_length * group.step
            group.step = group_means[size]
            for j in range(1, size):
                group.step -= group_means[j] * terms[j].step
            max_step = max(max_step, abs(group_means[size]))
        record_newton_step(fit, deviance, decrement)
        fit.deviance = deviance - decrement
        step_length = min(1.0, _MAX_INTERCEPT_STEP / max_step) if max_step > 0 else 1.0
        set_step_length(fit, terms, step_length)
        if not math.isfinite(decrement):
            break
        if decrement < tolerance:
            fit.status = CONVERGED
            break
    for index in range(group_start, group_stop):
        groups[index].intercept += fit.step_length * groups[index].step
        groups[index].step = 0.0
