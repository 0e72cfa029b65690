"""The gain of a split under a focus: the likelihood ratio for the focus's slopes."""

import math

from lotustree._jit.decorators import jit_internal
from lotustree.glm.irls_kernel import GRAM, compute_score_and_information
from lotustree.glm.linear_algebra import (
    back_substitute,
    clear_layer,
    factorize_information,
)
from lotustree.glm.newton import (
    backtrack_step,
    copy_fit,
    count_fit_events,
    iterate_newton,
    limit_step_length,
    record_newton_step,
    restart_fit,
    set_step_length,
)
from lotustree.glm.solver import CURRENT_LAYER, POOLED_LAYER, is_separated
from lotustree.methods.lotus.search.terms import count_leading_terms
from lotustree.methods.lotus.search.workspace import (
    COMMON_SLOPE_SLOT,
    FIRST_CANDIDATE_SLOT,
    NO_FOCUS,
    PURE,
    SUITABLE,
    TOLERANCE,
    TRIAL_SLOT,
    Grower,
)

# A change in the log odds ratio of a balanced treatment removes a quarter of the
# deviance that an equal change in the intercept does. With this factor on the gain,
# `min_gain` excludes changes of the same size in both.
FOCUS_GAIN_FACTOR = 4.0
# Square roots of chi-square statistics on one degree of freedom: a gain that pruning
# removes in any case, and an adjusted statistic that is significant by itself.
_NEGLIGIBLE_Z, _SIGNIFICANT_Z = 2.0, 3.0
# The square root of a gain is at most this linear function of the adjusted one.
_MAX_Z_RATIO, _MAX_Z_EXCESS = 1.1, 0.3


@jit_internal
def check_focus_identified(grower: Grower, left: int, right: int) -> int:
    """Return SUITABLE, or why a child cannot estimate every contrast of the focus.

    The children in the slots `left` and `right` have adjacent rows. A child without
    the reference arm fails too, although each of its dummies varies.
    """
    solver, trial = grower.solver, grower.solver.fits[TRIAL_SLOT]
    lo, hi = solver.fits[left].lo, solver.fits[right].hi
    for slot in (left, right):
        rank = _compute_focus_rank(
            grower, slot, solver.fits[slot].lo, solver.fits[slot].hi
        )
        if not count_fit_events(solver, trial):
            return PURE
        if rank < trial.parameter_count and rank < _compute_focus_rank(
            grower, slot, lo, hi
        ):
            return NO_FOCUS
    return SUITABLE


@jit_internal
def _compute_focus_rank(grower: Grower, slot: int, lo: int, hi: int) -> int:
    """Return the rank of a slot's intercept and focus on the rows lo:hi."""
    solver = grower.solver
    copy_fit(solver, slot, TRIAL_SLOT)
    size = 1 + count_leading_terms(grower, slot, grower.is_focus)
    solver.fits[TRIAL_SLOT].parameter_count = size
    compute_score_and_information(solver, TRIAL_SLOT, lo, hi, GRAM, CURRENT_LAYER)
    return factorize_information(solver, TRIAL_SLOT, CURRENT_LAYER, size, True)[1]


@jit_internal
def fit_common_focus_slopes(grower: Grower, left: int, right: int) -> float:
    """Refit two slots' models with common focus slopes; return the rise in deviance.

    This is Newton's method on the profile likelihood of those slopes, which are kept
    in TRIAL_SLOT. The two models may have different regressors. They are left in the
    slots from COMMON_SLOPE_SLOT, with the focus last and fixed.
    """
    solver = grower.solver
    copy_fit(solver, left, COMMON_SLOPE_SLOT)
    copy_fit(solver, right, COMMON_SLOPE_SLOT + 1)
    size = count_leading_terms(grower, left, grower.is_focus)
    if not size or size != count_leading_terms(grower, right, grower.is_focus):
        return 0.0
    common, slopes = solver.fits[TRIAL_SLOT], solver.terms[TRIAL_SLOT]
    common.parameter_count = size
    restart_fit(common)
    for j in range(size):
        first, second = solver.terms[left, 1 + j], solver.terms[right, 1 + j]
        total = first.scale + second.scale
        proportion = first.scale / total if total > 0 else 0.5
        slopes[j].beta = second.beta + proportion * (first.beta - second.beta)
    for side in range(2):
        source, target = right if side else left, COMMON_SLOPE_SLOT + side
        fit = solver.fits[target]
        fit.free_count = fit.parameter_count - size
        for j in range(1, fit.parameter_count):
            index = j + size if j < fit.free_count else 1 + j - fit.free_count
            solver.terms[target, j] = solver.terms[source, index]
    # If both are separated there may be no maximum, so the starting values are kept.
    has_maximum = not (
        is_separated(solver.fits[left].status)
        and is_separated(solver.fits[right].status)
    )
    deviance = 0.0
    for _ in range(solver.max_iterations if has_maximum else 1):
        deviance = _fit_given_focus_slopes(grower)
        # The children's deviances are accurate only to the tolerance.
        if backtrack_step(common, slopes, deviance - TOLERANCE):
            continue
        decrement, _ = factorize_information(
            solver, TRIAL_SLOT, POOLED_LAYER, size, True
        )
        if not decrement > TOLERANCE:
            break
        back_substitute(solver, TRIAL_SLOT, POOLED_LAYER, size)
        record_newton_step(common, deviance, decrement)
        set_step_length(common, slopes, limit_step_length(1.0, deviance, decrement))
    return deviance - solver.fits[left].deviance - solver.fits[right].deviance


@jit_internal
def _fit_given_focus_slopes(grower: Grower) -> float:
    """Fit both children at the focus slopes in TRIAL_SLOT, and return their deviance.

    POOLED_LAYER receives the profile information and score of those slopes: the sum of
    the Schur complements that the children's last Newton steps leave.
    """
    solver, matrix = grower.solver, grower.solver.matrix
    size, deviance = solver.fits[TRIAL_SLOT].parameter_count, 0.0
    clear_layer(solver, POOLED_LAYER, size)
    for slot in range(COMMON_SLOPE_SLOT, COMMON_SLOPE_SLOT + 2):
        fit = solver.fits[slot]
        start = fit.free_count
        for j in range(size):
            solver.terms[slot, start + j].beta = solver.terms[TRIAL_SLOT, j].beta
        restart_fit(fit)
        iterate_newton(solver, slot, TOLERANCE, math.inf)
        deviance += fit.deviance
        for j in range(size):
            for k in range(j, size + 1):
                matrix[POOLED_LAYER * solver.width + j, k] += matrix[
                    start + j, start + k
                ]
    return deviance


@jit_internal
def compute_adjusted_focus_gain(
    grower: Grower, variable_index: int, candidate_index: int
) -> float:
    """Return a candidate's gain, bounded by its variable's adjusted score test.

    A child that pools levels which differ in both the focus and the response has a
    confounded slope, and held-out rows have the same bias. The result is NaN if the
    bound applies and the adjusted statistic is not significant.
    """
    left = FIRST_CANDIDATE_SLOT + 2 * candidate_index
    gain = fit_common_focus_slopes(grower, left, left + 1)
    # The square root of a chi-square has a nearly constant variance about sqrt(df).
    shift = math.sqrt(count_leading_terms(grower, left, grower.is_focus)) - 1.0
    z = math.sqrt(max(gain, 0.0))
    statistic = grower.candidates[variable_index, candidate_index].focus_statistic
    adjusted_z = math.sqrt(max(statistic, 0.0))
    max_z = _MAX_Z_RATIO * adjusted_z + _MAX_Z_EXCESS
    if not z > max(max_z, _NEGLIGIBLE_Z + shift):
        return gain
    return max_z * max_z if adjusted_z > _SIGNIFICANT_Z + shift else math.nan
