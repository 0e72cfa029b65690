"""Fit the children of each split candidate, and select the best candidate."""

import math

from lotustree._jit.decorators import jit_internal
from lotustree.glm.irls_kernel import LIKELIHOOD, compute_score_and_information
from lotustree.glm.linear_algebra import add_layer
from lotustree.glm.newton import copy_fit, iterate_newton, restart_fit, take_newton_step
from lotustree.glm.solver import (
    CURRENT_LAYER,
    FIRST_SPARE_LAYER,
    POOLED_LAYER,
    PURE,
    RUNNING,
    SEPARATED,
)
from lotustree.methods.lotus.search import workspace as ws
from lotustree.methods.lotus.search.config import MULTIPLE
from lotustree.methods.lotus.search.focus import (
    check_focus_identified,
    compute_adjusted_focus_gain,
)
from lotustree.methods.lotus.search.missing_regressors import has_few_complete_cases
from lotustree.methods.lotus.search.node_models import select_regressors
from lotustree.methods.lotus.search.workspace import (
    DEVIANCE_TIE_TOLERANCE,
    FIRST_CANDIDATE_SLOT,
    SUITABLE,
    TOLERANCE,
    Grower,
)


@jit_internal
def select_best_split(grower: Grower, slot: int, variable_index: int) -> int:
    """Return the index of a variable's best candidate, or -1 if none is suitable.

    Branch and bound: the candidate with the lowest deviance bound is iterated until a
    converged one is lowest. The node's rows must be in the candidates' order. The
    children of candidate k remain in the two slots from FIRST_CANDIDATE_SLOT + 2k.
    """
    solver, candidates, candidate_count = (
        grower.solver,
        grower.candidates[variable_index],
        grower.variables[variable_index].candidate_count,
    )
    _initialize_children(grower, slot, variable_index)
    uses_bounds = (
        grower.node_model == MULTIPLE and not grower.has_focus and not grower.is_exact
    )
    while True:
        best, min_objective = -1, math.inf
        for k in range(candidate_count):
            if candidates[k].stop_reason == SUITABLE:
                objective = candidates[k].objective
                if objective != objective:
                    left, right = (
                        solver.fits[FIRST_CANDIDATE_SLOT + 2 * k],
                        solver.fits[FIRST_CANDIDATE_SLOT + 2 * k + 1],
                    )
                    objective = (
                        left.deviance_lower_bound + right.deviance_lower_bound
                        if uses_bounds
                        else -math.inf
                    )
                if objective < min_objective - DEVIANCE_TIE_TOLERANCE:
                    best, min_objective = k, objective
        if best < 0 or candidates[best].objective == min_objective:
            return best
        _iterate_candidate(grower, variable_index, best)


@jit_internal
def _initialize_children(grower: Grower, slot: int, variable_index: int) -> None:
    """Initialize every child at its parent's estimates.

    Cumulative sums of the score and information over the intervals between cuts give
    the first Newton step of all children in one pass.
    """
    solver, candidates, candidate_count = (
        grower.solver,
        grower.candidates[variable_index],
        grower.variables[variable_index].candidate_count,
    )
    lo, hi, parameter_count = (
        solver.fits[slot].lo,
        grower.variables[variable_index].observed_stop,
        solver.fits[slot].parameter_count,
    )
    if grower.scans_cut_points:
        hi = solver.fits[slot].hi  # its candidates include the missing values
    shares_first_step, start = grower.node_model == MULTIPLE, lo
    for k in range(candidate_count + 1 if shares_first_step else 0):
        stop = lo + candidates[k].size if k < candidate_count else hi
        compute_score_and_information(
            solver, slot, start, stop, LIKELIHOOD, FIRST_SPARE_LAYER + k
        )
        start = stop
    for side in range(2):
        for iteration in range(candidate_count):
            k = candidate_count - 1 - iteration if side else iteration
            if shares_first_step:
                add_layer(
                    solver,
                    FIRST_SPARE_LAYER + k + side,
                    POOLED_LAYER,
                    parameter_count,
                    iteration == 0,
                )
            if candidates[k].stop_reason != SUITABLE:
                continue
            child, middle = FIRST_CANDIDATE_SLOT + 2 * k + side, lo + candidates[k].size
            copy_fit(solver, slot, child)
            fit = solver.fits[child]
            fit.lo, fit.hi = middle if side else lo, hi if side else middle
            restart_fit(fit)
            if shares_first_step:
                add_layer(solver, POOLED_LAYER, CURRENT_LAYER, parameter_count, True)
                take_newton_step(solver, child, TOLERANCE)
                _reject_degenerate_candidate(grower, variable_index, k, side)


@jit_internal
def _iterate_candidate(
    grower: Grower, variable_index: int, candidate_index: int
) -> None:
    """Iterate a candidate's children; set its objective once both have converged."""
    solver, candidate, left = (
        grower.solver,
        grower.candidates[variable_index, candidate_index],
        FIRST_CANDIDATE_SLOT + 2 * candidate_index,
    )
    objective = 0.0
    # The child with the lower deviance is more likely to be separated, which makes
    # fitting the other unnecessary.
    first_side = int(solver.fits[left + 1].deviance < solver.fits[left].deviance)
    for iteration in range(2):
        side = iteration ^ first_side
        fit = solver.fits[left + side]
        if grower.node_model == MULTIPLE:
            iterate_newton(solver, left + side, TOLERANCE, fit.deviance_lower_bound)
            objective += fit.deviance if fit.status != RUNNING else math.nan
        else:
            objective += select_regressors(
                grower, left + side, grower.scans_cut_points != 0, False
            )
        _reject_degenerate_candidate(grower, variable_index, candidate_index, side)
        if objective == math.inf:
            candidate.stop_reason = ws.SEPARATED
        if candidate.stop_reason != SUITABLE:
            return
    if grower.has_focus and objective == objective:
        candidate.stop_reason = check_focus_identified(grower, left, left + 1)
        if candidate.stop_reason != SUITABLE:
            return
        objective = -compute_adjusted_focus_gain(
            grower, variable_index, candidate_index
        )
        if objective != objective:
            candidate.stop_reason = ws.CONFOUNDED
    candidate.objective = objective


@jit_internal
def _reject_degenerate_candidate(
    grower: Grower, variable_index: int, candidate_index: int, side: int
) -> None:
    """Reject a quantile candidate whose child on `side` is pure or separated."""
    status = grower.solver.fits[
        FIRST_CANDIDATE_SLOT + 2 * candidate_index + side
    ].status
    if (status != PURE and status != SEPARATED) or grower.scans_cut_points:
        return
    if has_few_complete_cases(
        grower, FIRST_CANDIDATE_SLOT + 2 * candidate_index + side
    ):
        return  # it will be refitted without the mostly missing regressor
    # Any subset of a separated child is separated. The exact search still fits it, to
    # distinguish pure children.
    rejects_nested = grower.node_model == MULTIPLE and not grower.is_exact
    for other in range(grower.variables[variable_index].candidate_count):
        is_nested = other > candidate_index if side else other < candidate_index
        candidate = grower.candidates[variable_index, other]
        if (
            other == candidate_index or (rejects_nested and is_nested)
        ) and candidate.stop_reason == SUITABLE:
            candidate.stop_reason = ws.PURE if status == PURE else ws.SEPARATED
