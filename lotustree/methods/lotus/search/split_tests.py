"""Rank a node's split variables, by Chan and Loh's tests or by score tests."""

import math

from lotustree._jit.decorators import jit_internal
from lotustree.glm.chi_square import compute_chi2_log_pvalue
from lotustree.glm.irls_kernel import LIKELIHOOD, compute_score_and_information
from lotustree.glm.newton import copy_fit, iterate_newton, restart_fit
from lotustree.glm.solver import CURRENT_LAYER
from lotustree.methods.lotus.search.config import SIMPLE
from lotustree.methods.lotus.search.grouping import tabulate_groups
from lotustree.methods.lotus.search.lack_of_fit import compute_lack_of_fit_test
from lotustree.methods.lotus.search.max_score_tests import compute_max_score_test
from lotustree.methods.lotus.search.pair_tests import compute_pair_test
from lotustree.methods.lotus.search.workspace import (
    NUMERIC,
    OTHER_SCORES,
    TOLERANCE,
    TRIAL_SLOT,
    Grower,
)


@jit_internal
def compute_split_tests(grower: Grower, slot: int, node_index: int) -> None:
    """Set `rank_by` for every variable, at the node whose model is in `slot`."""
    grower.state[0].stored_scores = OTHER_SCORES
    grower.score_tests.state[0].total_count = grower.node_stats[node_index].weight
    for variable_index in range(grower.variable_count):
        variable = grower.variables[variable_index]
        tabulate_groups(grower, variable_index, node_index)
        variable.attempt_number = variable.candidate_count = variable.needs_sandwich = 0
        variable.df = variable.score_df = 0
        variable.rank_by = variable.log_p = variable.score_log_p = math.nan
        variable.cluster_log_p = math.nan
        variable.partner, variable.median_proportion = -1, 0.0
        if variable.group_count < 2:
            continue
        uses_chi_square = not grower.has_focus and not grower.uses_max_score
        if uses_chi_square:
            in_model = False
            for j in range(1, grower.solver.fits[slot].parameter_count):
                column = grower.solver.terms[slot, j].column
                in_model |= variable.regressor_lo <= column < variable.regressor_hi
            if variable.kind == NUMERIC or not in_model:
                _compute_chi_square(grower, slot, variable_index, in_model)
            variable.log_p = compute_chi2_log_pvalue(variable.statistic, variable.df)
        ranks_by_lack_of_fit = not grower.uses_max_score and (
            not uses_chi_square or (variable.df == 0 and grower.node_model != SIMPLE)
        )
        if ranks_by_lack_of_fit or grower.tests_lack_of_fit:
            compute_lack_of_fit_test(grower, slot, node_index, variable_index)
        variable.rank_by = (
            variable.score_log_p if ranks_by_lack_of_fit else variable.log_p
        )
    if grower.uses_max_score:
        _rank_by_max_score(grower, slot, node_index)


@jit_internal
def _rank_by_max_score(grower: Grower, slot: int, node_index: int) -> None:
    """Rank by the maximally selected tests, with Bonferroni's adjustment."""
    state, tested_count = grower.state[0], 0
    for variable_index in range(grower.variable_count):
        if grower.variables[variable_index].group_count:
            compute_max_score_test(grower, slot, node_index, variable_index, False)
        tested_count += grower.variables[variable_index].df > 0
    state.log_tested_count = math.log(max(tested_count, 1))
    for variable_index in range(grower.variable_count):
        variable = grower.variables[variable_index]
        variable.model_log_p = variable.log_p
        variable.rank_by = variable.log_p + state.log_tested_count
        variable.needs_sandwich = variable.df > 0 and grower.score_tests.is_robust
        if variable.needs_sandwich and grower.tests_lack_of_fit:
            _apply_sandwich(grower, slot, node_index, variable_index)
    if grower.tests_pairs:
        find_best_variable(grower, slot, node_index)
        compute_pair_test(grower, slot, node_index)


@jit_internal
def find_best_variable(grower: Grower, slot: int, node_index: int) -> int:
    """Return the variable not yet attempted that has the least `rank_by`, or -1.

    Ties go to the first. A sandwich test can only raise a p-value, so it is computed
    only for a variable that would win without it.
    """
    while True:
        best, min_log_p = -1, 100.0  # above any adjusted log p-value
        for variable_index in range(grower.variable_count):
            variable = grower.variables[variable_index]
            threshold = min_log_p - 1e-9 * (1 + abs(min_log_p))
            if not variable.attempt_number and variable.rank_by < threshold:
                best, min_log_p = variable_index, variable.rank_by
        if best < 0 or not grower.variables[best].needs_sandwich:
            return best
        _apply_sandwich(grower, slot, node_index, best)


@jit_internal
def _apply_sandwich(
    grower: Grower, slot: int, node_index: int, variable_index: int
) -> None:
    variable = grower.variables[variable_index]
    compute_max_score_test(grower, slot, node_index, variable_index, True)
    variable.log_p = (
        max(variable.log_p, variable.model_log_p) if variable.df else math.nan
    )
    variable.rank_by = variable.log_p + grower.state[0].log_tested_count
    variable.needs_sandwich = False


@jit_internal
def _compute_chi_square(
    grower: Grower, slot: int, variable_index: int, adjusts_for_trend: bool
) -> None:
    """Compute Pearson's chi-square for the variable's groups by the response.

    If `adjusts_for_trend`, the Cochran-Armitage linear trend statistic is subtracted,
    with one degree of freedom (Chan and Loh, 2004).
    """
    solver, variable, groups = (
        grower.solver,
        grower.variables[variable_index],
        grower.groups,
    )
    first, last = variable.first_group, variable.first_group + variable.group_count
    if grower.offset_column >= 0:
        # Expected counts depend on the offsets, so sum the residuals of a null model.
        copy_fit(solver, slot, TRIAL_SLOT)
        trial = solver.fits[TRIAL_SLOT]
        trial.parameter_count = trial.free_count = 1
        trial.order_row, trial.hi, trial.weight_column = (
            variable_index,
            variable.observed_stop,
            grower.weight_column,
        )
        restart_fit(trial)
        iterate_newton(solver, TRIAL_SLOT, TOLERANCE, math.inf)
        for k in range(first, last):
            compute_score_and_information(
                solver,
                TRIAL_SLOT,
                groups[k].lo,
                groups[k].hi,
                LIKELIHOOD,
                CURRENT_LAYER,
            )
            groups[k].information, groups[k].score = (
                solver.matrix[0, 0],
                solver.matrix[0, 1],
            )
    information = score = mean = events = 0.0
    for k in range(first, last):
        information += groups[k].information
        score += groups[k].score
        mean += groups[k].information * groups[k].mean_value
        events += groups[k].events
    if events == 0 or events == variable.weight:
        return
    rate, mean = score / information, mean / information
    statistic = trend_covariance = trend_variance = 0.0
    for k in range(first, last):
        residual = groups[k].score - rate * groups[k].information
        statistic += residual * residual / groups[k].information
        trend_covariance += residual * (groups[k].mean_value - mean)
        trend_variance += (
            groups[k].information
            * (groups[k].mean_value - mean)
            * (groups[k].mean_value - mean)
        )
    statistic -= (
        trend_covariance * trend_covariance / trend_variance
        if adjusts_for_trend
        else 0.0
    )
    variable.statistic = statistic / (
        1.0 if grower.offset_column >= 0 else rate * (1.0 - rate)
    )
    variable.df = variable.group_count - 1 - adjusts_for_trend
