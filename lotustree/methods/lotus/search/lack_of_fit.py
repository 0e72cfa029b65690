"""Rao's test of whether a node's model differs between a variable's groups."""

import math

from lotustree._jit.decorators import jit_internal
from lotustree.glm.chi_square import compute_chi2_log_pvalue
from lotustree.glm.newton import copy_fit, count_fit_events, iterate_newton, restart_fit
from lotustree.glm.score_tests.clusters import compute_clustered_log_pvalue
from lotustree.glm.score_tests.groups import compute_leading_test
from lotustree.glm.score_tests.rows import store_row_scores
from lotustree.glm.score_tests.workspace import MAX_CLUSTERED_DF, SCORE_SLOT
from lotustree.glm.solver import CONVERGED
from lotustree.methods.lotus.search.node_scores import (
    store_node_scores,
    sum_stored_scores,
)
from lotustree.methods.lotus.search.workspace import (
    LACK_OF_FIT_SCORES,
    OTHER_SCORES,
    TOLERANCE,
    TRIAL_SLOT,
    Grower,
)

# Each degree of freedom requires this many rows of the rarer outcome, and clusters.
_ROWS_PER_DF, _CLUSTERS_PER_DF = 10, 4


@jit_internal
def compute_lack_of_fit_test(
    grower: Grower, slot: int, node_index: int, variable_index: int
) -> None:
    """Test the model in `slot` on the rows that have a variable, by level or quintile.

    All coefficients may differ if there are enough rows; or else the intercept and the
    slope of the linear predictor; or else the intercept. With a focus, only it may.
    """
    solver, tests, variable = (
        grower.solver,
        grower.score_tests,
        grower.variables[variable_index],
    )
    lo, order = grower.node_stats[node_index].lo, solver.order[variable_index]
    group_count = variable.group_count
    if grower.has_focus:
        if not store_node_scores(grower, slot, node_index, variable_index):
            return
        _omit_missing_rows(grower, node_index, variable_index)
    elif not _fit_observed_rows(grower, slot, variable_index):
        return
    for k in range(group_count):
        tests.group_stops[k] = grower.groups[variable.first_group + k].hi
    trial = solver.fits[TRIAL_SLOT]
    max_df = count_fit_events(solver, trial) / _ROWS_PER_DF
    if grower.has_focus:
        leading_count = solver.fits[SCORE_SLOT].parameter_count
    else:
        leading_count = _store_scores(grower, node_index, variable_index, max_df)
    variable.score, variable.score_df = compute_leading_test(
        solver, tests, order, lo, group_count, leading_count
    )
    variable.score_log_p = compute_chi2_log_pvalue(variable.score, variable.score_df)
    if tests.is_robust and grower.tests_lack_of_fit and variable.score_df:
        cluster_count = tests.state[0].cluster_count
        max_df = min(max_df, cluster_count / _CLUSTERS_PER_DF, MAX_CLUSTERED_DF)
        if not grower.has_focus:
            leading_count = _store_scores(grower, node_index, variable_index, max_df)
        variable.cluster_log_p = compute_clustered_log_pvalue(
            solver, tests, order, lo, group_count, leading_count, 0, 0
        )


@jit_internal
def _fit_observed_rows(grower: Grower, slot: int, variable_index: int) -> bool:
    """Fit `slot`'s model in TRIAL_SLOT, without the rows that miss the variable."""
    solver, trial = grower.solver, grower.solver.fits[TRIAL_SLOT]
    observed_stop = grower.variables[variable_index].observed_stop
    copy_fit(solver, slot, TRIAL_SLOT)
    if observed_stop == trial.hi and not trial.is_penalized:
        return True
    trial.order_row, trial.hi = variable_index, observed_stop
    restart_fit(trial)
    iterate_newton(solver, TRIAL_SLOT, TOLERANCE, math.inf)
    return trial.status == CONVERGED


@jit_internal
def _store_scores(
    grower: Grower, node_index: int, variable_index: int, max_df: float
) -> int:
    """Store the scores of TRIAL_SLOT; return how many parameters may differ."""
    solver, state, tests = grower.solver, grower.state[0], grower.score_tests
    variable, node_stats = (
        grower.variables[variable_index],
        grower.node_stats[node_index],
    )
    size, terms = solver.fits[TRIAL_SLOT].parameter_count, solver.terms[TRIAL_SLOT]
    max_count = max_df / (variable.group_count - 1)
    uses_predictor = 2 <= max_count < size
    is_reusable = variable.observed_stop == node_stats.hi and not uses_predictor
    if not (is_reusable and state.stored_scores == LACK_OF_FIT_SCORES):
        if uses_predictor:
            _move_strongest_term_first(grower)
        store_row_scores(solver, tests, TRIAL_SLOT, 0.0)
        for i in range(node_stats.lo, node_stats.hi if uses_predictor else 0):
            row, predictor = tests.rows[i], 0.0
            for j in range(1, size):
                predictor += terms[j].beta * row[j]
            row[1] = predictor
        _omit_missing_rows(grower, node_index, variable_index)
    state.stored_scores = LACK_OF_FIT_SCORES if is_reusable else OTHER_SCORES
    return 2 if uses_predictor else size if max_count >= size else 1


@jit_internal
def _omit_missing_rows(grower: Grower, node_index: int, variable_index: int) -> None:
    """Zero the stored rows that miss a variable, and sum the others."""
    tests, node_stats = grower.score_tests, grower.node_stats[node_index]
    for i in range(grower.variables[variable_index].observed_stop, node_stats.hi):
        for j in range(tests.weight_index + 1):
            tests.rows[grower.solver.order[variable_index, i], j] = 0.0
    sum_stored_scores(grower, node_stats.lo, node_stats.hi)


@jit_internal
def _move_strongest_term_first(grower: Grower) -> None:
    """Put first the regressor that the linear predictor can best replace."""
    terms, size, best = (
        grower.solver.terms[TRIAL_SLOT],
        grower.solver.fits[TRIAL_SLOT].parameter_count,
        1,
    )
    for j in range(2, size):
        strength = terms[j].beta * terms[j].beta * terms[j].scale
        if strength > terms[best].beta * terms[best].beta * terms[best].scale:
            best = j
    terms[size] = terms[1]
    terms[1] = terms[best]
    terms[best] = terms[size]
