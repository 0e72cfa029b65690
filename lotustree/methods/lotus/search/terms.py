"""Add terms to the model in a solver slot, or remove them."""

from typing import Any

from lotustree._jit.decorators import jit_internal
from lotustree.glm.newton import copy_fit, restart_fit
from lotustree.methods.lotus.search.workspace import TRIAL_SLOT, Grower


@jit_internal
def add_term(grower: Grower, slot: int, column: int, center: float) -> None:
    """Add a column to a slot's model, with a slope of 0."""
    fit = grower.solver.fits[slot]
    term = grower.solver.terms[slot, fit.parameter_count]
    term.column, term.center, term.beta = column, center, 0.0
    fit.parameter_count += 1
    fit.free_count = fit.parameter_count


@jit_internal
def add_regressor(grower: Grower, slot: int, column: int) -> None:
    """Add a regressor centred at its node mean, with its prior if penalized."""
    add_term(grower, slot, column, grower.means[column])
    if grower.is_penalized:
        grower.solver.terms[slot, grower.solver.fits[slot].parameter_count - 1] = (
            grower.priors[column]
        )


@jit_internal
def count_leading_terms(grower: Grower, slot: int, column_mask: Any) -> int:
    """Count the consecutive terms after the intercept whose columns are in a mask."""
    fit, terms, stop = grower.solver.fits[slot], grower.solver.terms[slot], 1
    while stop < fit.parameter_count and column_mask[terms[stop].column]:
        stop += 1
    return stop - 1


@jit_internal
def drop_terms(grower: Grower, slot: int, lo: int, hi: int) -> bool:
    """Remove columns lo:hi from a slot's model; return whether any was present."""
    fit, terms, kept_count = grower.solver.fits[slot], grower.solver.terms[slot], 1
    previous_count = fit.parameter_count
    for j in range(1, previous_count):
        if not lo <= terms[j].column < hi:
            terms[kept_count] = terms[j]
            kept_count += 1
    fit.parameter_count = fit.free_count = kept_count
    return kept_count < previous_count


@jit_internal
def toggle_terms(grower: Grower, slot: int, lo: int, hi: int) -> None:
    """Copy `slot` to TRIAL_SLOT; drop columns lo:hi if present, else add them."""
    solver = grower.solver
    copy_fit(solver, slot, TRIAL_SLOT)
    if not drop_terms(grower, TRIAL_SLOT, lo, hi):
        for column in range(lo, hi):
            add_regressor(grower, TRIAL_SLOT, column)
    restart_fit(solver.fits[TRIAL_SLOT])
