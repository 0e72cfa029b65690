"""Select, fit and store the logistic model of a node."""

import math

from lotustree._jit.decorators import jit_internal
from lotustree._jit.simd import (
    SIMD_WIDTH,
    broadcast_scalar,
    get_lane_indices,
    load_vector,
    reduce_sum,
    select_equal,
    select_greater,
)
from lotustree.glm.linear_algebra import add_prior
from lotustree.glm.newton import copy_fit, iterate_newton, restart_fit
from lotustree.glm.prior import fit_penalized_root, set_child_prior, set_term_prior
from lotustree.glm.separation import finalize_fit
from lotustree.glm.solver import CURRENT_LAYER, RUNNING, Solver, is_separated
from lotustree.methods.lotus.search.config import MULTIPLE, SIMPLE
from lotustree.methods.lotus.search.missing_regressors import (
    drop_mostly_missing_regressors,
)
from lotustree.methods.lotus.search.stepwise_screening import screen_stepwise_moves
from lotustree.methods.lotus.search.stopping import compute_leave_one_out_deviance
from lotustree.methods.lotus.search.terms import count_leading_terms, toggle_terms
from lotustree.methods.lotus.search.workspace import (
    BEST_SLOT,
    DEVIANCE_TIE_TOLERANCE,
    TOLERANCE,
    TRIAL_SLOT,
    Grower,
)

# How the values of one column compare between events and non-events.
CONSTANT, DISJOINT, OVERLAPPING = range(3)


@jit_internal
def classify_overlap(solver: Solver, slot: int, column: int) -> int:
    """Return CONSTANT, DISJOINT or OVERLAPPING for `column` in a slot's rows.

    The slope of a simple logistic regression is identified unless CONSTANT, and its
    maximum likelihood estimate is finite only if OVERLAPPING (Silvapulle, 1981).
    For other responses, every column that varies is OVERLAPPING.
    """
    fit, values = solver.fits[slot], solver.data[column]
    is_binary = solver.family_parameters[0].is_binary
    low = event_low = math.inf
    high = event_high = -math.inf
    for row in range(fit.lo, fit.hi):
        x, weight = values[row], solver.data[fit.weight_column, row]
        is_event = solver.data[solver.response_column, row] > 0
        if weight > 0 and (is_event or not is_binary):
            event_low = x if x < event_low else event_low
            event_high = x if x > event_high else event_high
        if weight > 0 and not (is_event and is_binary):
            low, high = x if x < low else low, x if x > high else high
        if event_low < high and low < event_high:
            return OVERLAPPING
    has_both_classes = low <= high and event_low <= event_high
    return (
        DISJOINT
        if has_both_classes and (event_low < high or low < event_high)
        else CONSTANT
    )


@jit_internal
def select_regressors(
    grower: Grower, slot: int, allow_separated: bool, store_fallbacks: bool
) -> float:
    """Select a simple or stepwise model in `slot`, and return its deviance.

    Stepwise selection minimises AIC = deviance + 2 rank. A simple model is ranked by
    its deviance reduction on its own complete cases. The result is infinite if every
    eligible regressor is separated, unless `allow_separated`. With `store_fallbacks`,
    all simple models are stored as fallback models.
    """
    solver, is_simple = grower.solver, grower.node_model == SIMPLE
    fit, trial = solver.fits[slot], solver.fits[TRIAL_SLOT]
    if is_simple:
        fit.parameter_count = fit.free_count = 1 + count_leading_terms(
            grower, slot, grower.is_fixed
        )
    restart_fit(fit)
    iterate_newton(solver, slot, TOLERANCE, math.inf)
    if store_fallbacks:
        copy_fit(solver, slot, TRIAL_SLOT)
        finalize_fit(solver, TRIAL_SLOT, TOLERANCE, grower.weight_column)
        store_model(grower, TRIAL_SLOT, -1, -math.inf)
    deviance, penalty = fit.deviance, 0.0 if is_simple else 2.0
    while not is_separated(fit.status):
        best_criterion = math.inf if is_simple else fit.deviance + penalty * fit.rank
        has_improved = has_separated = False
        is_screened = not (
            is_simple or grower.state[0].is_relaxed
        ) and screen_stepwise_moves(grower, slot)
        for k in range(grower.term_count):
            if (
                is_screened
                and grower.predicted_aic_decrease[grower.term_ranges[k, 0]] < math.inf
            ):
                continue
            column, deviance_shift = grower.term_ranges[k, 0], 0.0
            if is_simple:
                overlap = classify_overlap(solver, slot, column)
                has_separated |= overlap == DISJOINT
                if overlap == CONSTANT or (
                    overlap == DISJOINT and not (allow_separated or fit.is_penalized)
                ):
                    continue
            toggle_terms(grower, slot, column, grower.term_ranges[k, 1])
            if is_simple and grower.has_missing[column] and not grower.imputes_missing:
                trial.free_count -= 1
                iterate_newton(solver, TRIAL_SLOT, TOLERANCE, math.inf)
                deviance_shift = fit.deviance - trial.deviance
                trial.free_count += 1
                restart_fit(trial)
            deviance_threshold = (
                best_criterion
                - deviance_shift
                - penalty * (trial.parameter_count - fit.parameter_count + fit.rank)
            )
            iterate_newton(
                solver,
                TRIAL_SLOT,
                TOLERANCE,
                math.inf if grower.is_exact or store_fallbacks else deviance_threshold,
            )
            # Only a mostly missing regressor can remove rows from a stepwise model.
            has_lost_rows = not is_simple and trial.total_weight < fit.total_weight * (
                1 - 1e-9
            )
            if trial.status == RUNNING or has_lost_rows:
                continue
            rank = trial.parameter_count if is_separated(trial.status) else trial.rank
            if (
                trial.deviance + deviance_shift + penalty * rank
                < best_criterion - DEVIANCE_TIE_TOLERANCE
            ):
                deviance, has_improved = trial.deviance + deviance_shift, True
                best_criterion = deviance + penalty * rank
                copy_fit(solver, TRIAL_SLOT, BEST_SLOT)
            if store_fallbacks:
                selection_score = -trial.deviance - deviance_shift
                finalize_fit(solver, TRIAL_SLOT, TOLERANCE, grower.weight_column)
                store_model(grower, TRIAL_SLOT, column, selection_score)
        if not has_improved:
            return math.inf if has_separated else deviance
        copy_fit(solver, BEST_SLOT, slot)
        if is_simple:
            break
    return deviance


@jit_internal
def compute_node_totals(grower: Grower, node_index: int) -> None:
    """Compute a node's size, event count and regressor means, from the counts."""
    data, node_stats = grower.solver.data, grower.node_stats[node_index]
    for column in range(grower.node_regressor_count + 1):
        is_response = column == grower.node_regressor_count
        source_column = grower.solver.response_column if is_response else column
        weights = sums = broadcast_scalar(0.0)
        for i in range(node_stats.lo, node_stats.hi, SIMD_WIDTH):
            count = load_vector(data, grower.solver.count_column, i)
            count = select_greater(node_stats.hi - i, get_lane_indices(), count, 0.0)
            x = load_vector(data, source_column, i)
            weights += select_equal(x, x, count, 0.0)
            sums += select_equal(x, x, count * x, 0.0)
        node_stats.weight, node_stats.events = reduce_sum(weights), reduce_sum(sums)
        grower.means[column] = (
            node_stats.events / node_stats.weight if node_stats.weight else 0.0
        )


@jit_internal
def finalize_node_model(grower: Grower, slot: int, node_index: int) -> None:
    """Complete the fit in `slot` and store it as the model of `node_index`."""
    solver, node_stats, state = (
        grower.solver,
        grower.node_stats[node_index],
        grower.state[0],
    )
    fit, node_stats.model = solver.fits[slot], state.model_count
    compute_node_totals(grower, node_index)
    drop_mostly_missing_regressors(grower, slot, node_index)
    store_fallbacks = grower.node_model == SIMPLE and grower.keeps_fallback_models != 0
    if grower.node_model != MULTIPLE:
        allow_separated = False
        while (
            select_regressors(grower, slot, allow_separated, store_fallbacks)
            == math.inf
        ):
            allow_separated = True
    has_regressor = (
        grower.node_model == SIMPLE
        and fit.parameter_count > 1 + count_leading_terms(grower, slot, grower.is_fixed)
    )
    required_column = (
        solver.terms[slot, fit.parameter_count - 1].column if has_regressor else -1
    )
    if fit.is_penalized and node_index == 0:
        fit_penalized_root(solver, slot, TOLERANCE)
        _move_shared_terms_to_offset(grower, slot)
    if node_stats.is_relaxed:
        fit.weight_column = grower.weight_column
        restart_fit(fit)
    finalize_fit(
        solver, slot, 1e-12 if grower.is_exact else TOLERANCE, grower.weight_column
    )
    if node_stats.is_relaxed and grower.node_model != MULTIPLE:
        fit.weight_column = (
            grower.complete_weight_column
        )  # the children compare models on fixed rows
    node_stats.fitted_weight, node_stats.fitted_events = (
        fit.total_weight,
        fit.response_sum,
    )
    node_stats.deviance = fit.deviance - add_prior(solver, slot, CURRENT_LAYER)
    node_stats.leave_one_out_deviance = math.nan
    if grower.classifies_splits and not grower.has_focus:
        node_stats.leave_one_out_deviance = compute_leave_one_out_deviance(grower, slot)
    if fit.is_penalized:
        set_child_prior(solver, slot)
    store_model(grower, slot, required_column if store_fallbacks else -1, math.inf)
    if fit.is_penalized:
        _drop_constant_terms(grower, slot)
    # Insertion sort by descending selection score; the primary model comes first.
    for k in range(node_stats.model + 1, state.model_count):
        grower.models[state.model_count] = grower.models[k]
        while (
            k > node_stats.model
            and grower.models[k - 1].selection_score
            < grower.models[state.model_count].selection_score
        ):
            grower.models[k] = grower.models[k - 1]
            k -= 1
        grower.models[k] = grower.models[state.model_count]


@jit_internal
def _drop_constant_terms(grower: Grower, slot: int) -> None:
    """Remove the terms that are constant in a penalized node and its descendants."""
    fit, terms, kept_count = grower.solver.fits[slot], grower.solver.terms[slot], 1
    for j in range(1, fit.parameter_count):
        if terms[j].precision > 0:
            terms[kept_count] = terms[j]
            kept_count += 1
    fit.parameter_count = fit.free_count = kept_count


@jit_internal
def set_regressor_priors(grower: Grower, slot: int) -> None:
    """Set the prior with which each regressor would enter a child's model."""
    fit, terms = grower.solver.fits[slot], grower.solver.terms[slot]
    for column in range(grower.regressor_count):
        term = grower.priors[column]
        term.column, term.center, term.beta = column, grower.means[column], 0.0
        set_term_prior(grower.solver, fit, term)
    for j in range(1, fit.parameter_count):
        grower.priors[terms[j].column] = terms[j]


@jit_internal
def _move_shared_terms_to_offset(grower: Grower, slot: int) -> None:
    """Move the root's shared terms from its model to the offset column."""
    fit, terms, data = (
        grower.solver.fits[slot],
        grower.solver.terms[slot],
        grower.solver.data,
    )
    state = grower.state[0]
    for j in range(1 + grower.node_regressor_count, fit.parameter_count):
        term = terms[j]
        if term.precision > 0:
            term.low, term.high = -math.inf, math.inf
            grower.shared_terms[state.shared_count] = term
            state.shared_count += 1
            for i in range(fit.lo, fit.hi):
                x = data[term.column, i] - term.center
                data[grower.offset_column, i] += term.beta * (x if x == x else 0.0)
    fit.parameter_count = fit.free_count = min(
        fit.parameter_count, 1 + grower.node_regressor_count
    )
    restart_fit(fit)


@jit_internal
def store_model(
    grower: Grower, slot: int, required_column: int, selection_score: float
) -> None:
    """Append a slot's estimates to the tree's models, centred at `means`."""
    state, fit, terms = (
        grower.state[0],
        grower.solver.fits[slot],
        grower.solver.terms[slot],
    )
    model = grower.models[state.model_count]
    model.start, model.required_column, model.selection_score = (
        state.slope_count,
        required_column,
        selection_score,
    )
    model.intercept, model.is_firth = terms[0].beta, is_separated(fit.status)
    model.is_converged = fit.is_converged
    for j in range(1, fit.parameter_count + state.shared_count):
        term = (
            terms[j]
            if j < fit.parameter_count
            else grower.shared_terms[j - fit.parameter_count]
        )
        slope = grower.slopes[state.slope_count]
        slope.column, slope.slope = term.column, term.beta
        slope.mean, slope.low, slope.high = term.center, term.low, term.high
        if not fit.is_penalized:
            slope.mean = grower.means[term.column]
        # A penalized model marks a constant term by a range of zero width.
        is_constant = fit.is_penalized and term.low == term.high
        if not (grower.clips_regressors or is_constant):
            slope.low, slope.high = -math.inf, math.inf
        model.intercept += term.beta * (slope.mean - term.center)
        state.slope_count += 1
    model.stop = state.slope_count
    state.model_count += 1
