"""Finalize a fit: drop aliased columns, detect separation and apply Firth's penalty."""

import math

from lotustree._jit.decorators import jit_internal
from lotustree.glm.firth import fit_firth
from lotustree.glm.irls_kernel import (
    DIVERGENCE_CHECK,
    GRAM,
    compute_score_and_information,
)
from lotustree.glm.linear_algebra import factorize_information
from lotustree.glm.newton import (
    iterate_newton,
    restart_fit,
)
from lotustree.glm.solver import (
    CONVERGED,
    CURRENT_LAYER,
    NOT_CONVERGED,
    QUASI_SEPARATED,
    RUNNING,
    Solver,
    is_separated,
)

# Rows that still diverge at a Newton decrement below this are separated.
_SEPARATION_DECREMENT = 1e-10


@jit_internal
def finalize_fit(
    solver: Solver, slot: int, tolerance: float, fallback_weight_column: int
) -> None:
    """Iterate the fit in `slot` to `tolerance`, with Firth's penalty if separated.

    A fit without complete cases becomes the intercept-only model, with the weights
    in `fallback_weight_column`.
    """
    fit = solver.fits[slot]
    for _ in range(2):
        _detect_separation(solver, slot, tolerance)
        if fit.total_weight > 0:
            break
        fit.parameter_count = fit.free_count = 1
        fit.weight_column = fallback_weight_column
        restart_fit(fit)
    fit.is_converged = fit.status == CONVERGED
    if is_separated(fit.status):
        fit.is_converged = fit_firth(solver, slot, tolerance)


@jit_internal
def _detect_separation(solver: Solver, slot: int, tolerance: float) -> None:
    """Iterate a fit, drop its aliased columns, and set its final status."""
    fit = solver.fits[slot]
    is_aliasing_checked = False
    while True:
        iterate_newton(solver, slot, tolerance, math.inf)
        if fit.is_penalized:
            return
        is_full_rank = fit.rank == fit.free_count
        if not is_aliasing_checked and (fit.status != CONVERGED or not is_full_rank):
            is_aliasing_checked = True
            if _drop_aliased_columns(solver, slot):
                restart_fit(fit)
                continue
        if is_separated(fit.status):
            return
        is_stationary = fit.decrement < _SEPARATION_DECREMENT
        # Far from the maximum, a long step is no evidence of separation.
        if fit.status == NOT_CONVERGED and not is_stationary:
            return
        if is_full_rank and not compute_score_and_information(
            solver, slot, fit.lo, fit.hi, DIVERGENCE_CHECK, CURRENT_LAYER
        ):
            return
        if not is_full_rank or is_stationary:
            fit.status = QUASI_SEPARATED
            return
        fit.status = RUNNING
        tolerance = max(fit.decrement * 1e-3, _SEPARATION_DECREMENT)


@jit_internal
def _drop_aliased_columns(solver: Solver, slot: int) -> bool:
    """Drop the columns that depend linearly on earlier ones; return whether any did."""
    fit, terms, matrix = solver.fits[slot], solver.terms[slot], solver.matrix
    compute_score_and_information(solver, slot, fit.lo, fit.hi, GRAM, CURRENT_LAYER)
    factorize_information(solver, slot, CURRENT_LAYER, fit.free_count, True)
    kept_count = 1
    for j in range(1, fit.parameter_count):
        if j >= fit.free_count or matrix[j, j] > 0:
            terms[kept_count] = terms[j]
            kept_count += 1
    dropped_count = fit.parameter_count - kept_count
    fit.parameter_count, fit.free_count = kept_count, fit.free_count - dropped_count
    return dropped_count > 0
