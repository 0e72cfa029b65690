"""Screen stepwise moves by score and Wald statistics before fitting them."""

import math

from lotustree._jit.decorators import jit_internal
from lotustree.glm.irls_kernel import LIKELIHOOD, compute_score_and_information
from lotustree.glm.linear_algebra import (
    ALIASING_TOLERANCE,
    add_prior,
    factorize_information,
)
from lotustree.glm.newton import copy_fit
from lotustree.glm.solver import CURRENT_LAYER
from lotustree.methods.lotus.search.terms import add_regressor
from lotustree.methods.lotus.search.workspace import TRIAL_SLOT, Grower

# All moves are fitted up to the first count; above it, only the best few.
_MAX_UNSCREENED_MOVES, _SCREENED_MOVE_COUNT = 50, 12


@jit_internal
def screen_stepwise_moves(grower: Grower, slot: int) -> bool:
    """Set `predicted_aic_decrease` to infinity for the moves that should be fitted.

    The predicted decrease is score statistic - 2 for adding a column, and 2 - Wald
    statistic for dropping one. Multi-column terms are always fitted. Returns False,
    without screening, if there are few moves.
    """
    if grower.term_count <= _MAX_UNSCREENED_MOVES:
        return False
    solver, aic_decrease, parameter_count = (
        grower.solver,
        grower.predicted_aic_decrease,
        grower.solver.fits[slot].parameter_count,
    )
    trial, terms, matrix = (
        solver.fits[TRIAL_SLOT],
        solver.terms[TRIAL_SLOT],
        solver.matrix,
    )
    for k in range(grower.term_count):
        is_single_column = grower.term_ranges[k, 1] == grower.term_ranges[k, 0] + 1
        aic_decrease[grower.term_ranges[k, 0]] = (
            math.nan if is_single_column else math.inf
        )
    for j in range(1, parameter_count):
        aic_decrease[solver.terms[slot, j].column] = math.inf
    k = 0
    while k < grower.term_count:
        # The cost per new column is lowest with as many new columns as existing ones.
        copy_fit(solver, slot, TRIAL_SLOT)
        while k < grower.term_count and trial.parameter_count < 2 * parameter_count + 8:
            if aic_decrease[grower.term_ranges[k, 0]] != math.inf:
                add_regressor(grower, TRIAL_SLOT, grower.term_ranges[k, 0])
            k += 1
        compute_score_and_information(
            solver, TRIAL_SLOT, trial.lo, trial.hi, LIKELIHOOD, CURRENT_LAYER
        )
        add_prior(solver, TRIAL_SLOT, CURRENT_LAYER)
        factorize_information(solver, TRIAL_SLOT, CURRENT_LAYER, parameter_count, True)
        for j in range(parameter_count, trial.parameter_count):
            score, residual_information = matrix[j, trial.parameter_count], matrix[j, j]
            is_identified = residual_information > ALIASING_TOLERANCE * terms[j].scale
            aic_decrease[terms[j].column] = (
                score * score / residual_information - 2.0
                if is_identified
                else -math.inf
            )
    for k in range(grower.term_count):
        for j in range(
            1,
            parameter_count
            if grower.term_ranges[k, 1] == grower.term_ranges[k, 0] + 1
            else 0,
        ):
            if terms[j].column == grower.term_ranges[k, 0]:
                aic_decrease[terms[j].column] = 2.0 - _compute_wald_statistic(
                    grower, j, parameter_count
                )
    for _ in range(_SCREENED_MOVE_COUNT):
        best, max_decrease = -1, -math.inf
        for k in range(grower.term_count):
            if max_decrease < aic_decrease[grower.term_ranges[k, 0]] < math.inf:
                best, max_decrease = (
                    grower.term_ranges[k, 0],
                    aic_decrease[grower.term_ranges[k, 0]],
                )
        if best >= 0:
            aic_decrease[best] = math.inf
    return True


@jit_internal
def _compute_wald_statistic(
    grower: Grower, term_index: int, parameter_count: int
) -> float:
    """Return the Wald statistic of a term, from the factorization of TRIAL_SLOT."""
    terms, matrix, variance = grower.solver.terms[TRIAL_SLOT], grower.solver.matrix, 0.0
    for i in range(term_index, parameter_count):
        terms[i].step = i == term_index
    for i in range(term_index, parameter_count):
        multiplier = terms[i].step * matrix[i, i]
        variance += multiplier * terms[i].step
        for k in range(i + 1, parameter_count):
            terms[k].step -= multiplier * matrix[i, k]
    term = terms[term_index]
    wald = term.beta * term.beta / variance if variance > 0 else 0.0
    # Dropping a term also removes its penalty.
    return (
        wald - grower.is_penalized * term.precision * term.prior_mean * term.prior_mean
    )
