"""The efficient scores of the focus, under a null model for one split variable.

In the null model only the focus's slopes are common to the variable's groups, and a
numeric variable has a slope of its own. The stored design is the focus less its
weighted regression on all the other terms, so a test is insensitive to the error in
their estimates (Neyman's C(alpha) test).
"""

import math

from lotustree._jit.decorators import jit_internal
from lotustree.glm.irls_kernel import LIKELIHOOD, compute_score_and_information
from lotustree.glm.linear_algebra import (
    add_layer,
    back_substitute,
    clear_layer,
    eliminate_vector,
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
from lotustree.glm.score_tests.rows import EMPIRICAL_WEIGHT, store_row_scores
from lotustree.glm.score_tests.workspace import SCORE_SLOT
from lotustree.glm.solver import CONVERGED, FACTOR_LAYER, POOLED_LAYER
from lotustree.methods.lotus.search.config import ROWS_PER_PARAMETER
from lotustree.methods.lotus.search.terms import add_term, count_leading_terms
from lotustree.methods.lotus.search.workspace import (
    BEST_SLOT,
    NUMERIC,
    TOLERANCE,
    TRIAL_SLOT,
    Grower,
)

# The focus's scores are orthogonal to the common coefficients, so those need only be
# within a fraction of a standard error of their estimates.
_MAX_COMMON_DECREMENT, _MAX_COMMON_STEPS = 0.25, 20


@jit_internal
def store_focus_scores(grower: Grower, slot: int, variable_index: int) -> bool:
    """Store the scores for the node whose model is in `slot`; return whether any vary.

    SCORE_SLOT receives the number of focus columns that the null model identifies.
    """
    solver, variable = grower.solver, grower.variables[variable_index]
    focus_count = count_leading_terms(grower, slot, grower.is_focus)
    if not focus_count:
        return False
    has_added_slope = _build_null_model(grower, slot, variable_index, focus_count)
    nuisance_count = solver.fits[BEST_SLOT].parameter_count - focus_count
    # A missing value would drop its row, so it is constant while the slope is fitted.
    values, order = solver.data[variable.column], solver.order[variable_index]
    missing_stop = solver.fits[slot].hi if has_added_slope else 0
    for i in range(variable.observed_stop, missing_stop):
        values[order[i]] = solver.terms[BEST_SLOT, nuisance_count - 1].center
    _fit_null_model(grower, variable_index, nuisance_count)
    for i in range(variable.observed_stop, missing_stop):
        values[order[i]] = math.nan
    return _extract_focus_columns(grower, nuisance_count) > 0


@jit_internal
def _build_null_model(
    grower: Grower, slot: int, variable_index: int, focus_count: int
) -> bool:
    """Copy `slot` to BEST_SLOT, with the focus last and without a prior.

    Returns whether a slope for the variable was added, directly before the focus.
    """
    solver, variable = grower.solver, grower.variables[variable_index]
    fit, source, terms = solver.fits[slot], solver.terms[slot], solver.terms[BEST_SLOT]
    null = solver.fits[BEST_SLOT]
    copy_fit(solver, slot, BEST_SLOT)
    null.parameter_count, null.order_row = 1, variable_index
    needs_slope = variable.kind == NUMERIC
    for j in range(1 + focus_count, fit.parameter_count):
        terms[null.parameter_count] = source[j]
        null.parameter_count += 1
        needs_slope &= source[j].column + grower.raw_offset != variable.column
    if needs_slope:
        median_row = solver.order[
            variable_index, (fit.lo + variable.observed_stop) >> 1
        ]
        add_term(
            grower, BEST_SLOT, variable.column, solver.data[variable.column, median_row]
        )
    for j in range(1, 1 + focus_count):
        terms[null.parameter_count] = source[j]
        null.parameter_count += 1
    for j in range(null.parameter_count):
        terms[j].precision = 0.0
    return needs_slope


@jit_internal
def _fit_null_model(grower: Grower, variable_index: int, nuisance_count: int) -> None:
    """Fit the model in BEST_SLOT by Newton's method on its profile likelihood.

    If the rarer outcome is too rare to fit the first `nuisance_count` coefficients in
    each group, only the intercept is fitted there. The focus is still regressed on
    them in each group if there are enough rows, which removes the first-order effect
    of any difference in their slopes.
    """
    solver, variable = grower.solver, grower.variables[variable_index]
    null, terms = solver.fits[BEST_SLOT], solver.terms[BEST_SLOT]
    min_count = ROWS_PER_PARAMETER * variable.group_count * nuisance_count
    minority_count = count_fit_events(solver, null)
    null.free_count = nuisance_count if minority_count >= min_count else 1
    restart_fit(null)
    for step_count in range(1, _MAX_COMMON_STEPS + 1):
        deviance, decrement = _fit_groups(grower, variable_index, null.free_count)
        if step_count == _MAX_COMMON_STEPS:
            break
        if backtrack_step(null, terms, deviance):
            continue
        if not decrement > _MAX_COMMON_DECREMENT:
            break
        back_substitute(solver, BEST_SLOT, POOLED_LAYER, null.parameter_count)
        record_newton_step(null, deviance, decrement)
        set_step_length(null, terms, limit_step_length(1.0, deviance, decrement))
    if null.free_count < nuisance_count and null.total_weight >= min_count:
        _fit_groups(grower, variable_index, nuisance_count)


@jit_internal
def _fit_groups(
    grower: Grower, variable_index: int, specific_count: int
) -> tuple[float, float]:
    """Fit the free coefficients of BEST_SLOT in each group, and store the rows' scores.

    The first `specific_count` terms are eliminated from the others in each group.
    POOLED_LAYER receives the factorized sum of what remains. Missing values are a last
    group. Returns the deviance and the Newton decrement of the other terms.
    """
    solver, tests = grower.solver, grower.score_tests
    variable, order = grower.variables[variable_index], solver.order[variable_index]
    null, terms = solver.fits[BEST_SLOT], solver.terms[BEST_SLOT]
    trial, size, deviance = solver.fits[TRIAL_SLOT], null.parameter_count, 0.0
    clear_layer(solver, POOLED_LAYER, size)
    for j in range(size):
        terms[j].scale = 0.0
    for k in range(variable.group_count + (variable.observed_stop < null.hi)):
        copy_fit(solver, BEST_SLOT, TRIAL_SLOT)
        trial.lo = variable.observed_stop
        if k < variable.group_count:
            group = grower.groups[variable.first_group + k]
            trial.lo, trial.hi = group.lo, group.hi
        restart_fit(trial)
        iterate_newton(solver, TRIAL_SLOT, TOLERANCE, math.inf)
        deviance += trial.deviance
        is_pure = not count_fit_events(solver, trial)
        if trial.status != CONVERGED or is_pure:
            for i in range(trial.lo, trial.hi):
                for j in range(tests.weight_index + 1):
                    tests.rows[order[i], j] = 0.0
            continue
        compute_score_and_information(
            solver, TRIAL_SLOT, trial.lo, trial.hi, LIKELIHOOD, FACTOR_LAYER
        )
        factorize_information(solver, TRIAL_SLOT, FACTOR_LAYER, specific_count, True)
        store_row_scores(solver, tests, TRIAL_SLOT, EMPIRICAL_WEIGHT)
        for i in range(trial.lo, trial.hi):
            row = tests.rows[order[i]]
            eliminate_vector(solver, FACTOR_LAYER, row, specific_count, size)
        for j in range(size):
            terms[j].scale += solver.terms[TRIAL_SLOT, j].scale
        for j in range(specific_count):
            solver.matrix[FACTOR_LAYER * solver.width + j, j] = 0.0
        add_layer(solver, FACTOR_LAYER, POOLED_LAYER, size, False)
    decrement, _ = factorize_information(solver, BEST_SLOT, POOLED_LAYER, size, False)
    return deviance, decrement


@jit_internal
def _extract_focus_columns(grower: Grower, nuisance_count: int) -> int:
    """Reduce each stored row to the focus's residuals; return their number.

    A focus column that the other terms determine leaves only rounding error, and is
    omitted. A row with a missing focus gets no weight, even if its fit imputed one.
    """
    solver, tests = grower.solver, grower.score_tests
    null, terms = solver.fits[BEST_SLOT], solver.terms[BEST_SLOT]
    size, layer_start, rank = null.parameter_count, POOLED_LAYER * solver.width, 0
    for i in range(null.lo, null.hi):
        row, rank = tests.rows[i], 0
        eliminate_vector(solver, POOLED_LAYER, row, nuisance_count, size)
        for j in range(nuisance_count, size):
            if math.isnan(solver.data[terms[j].column, i]):
                row[tests.weight_index] = 0.0
            if solver.matrix[layer_start + j, j] > 0:
                row[rank] = row[j]
                rank += 1
        row[rank] = row[size]
    solver.fits[SCORE_SLOT].parameter_count = rank
    return rank
