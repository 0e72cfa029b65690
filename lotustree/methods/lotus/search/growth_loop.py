"""The compiled loop that grows a tree, depth first."""

import math

from lotustree._jit.array_struct import ArrayStruct
from lotustree._jit.decorators import jit_entry_point, jit_internal
from lotustree.glm.newton import copy_fit, reset_to_null_model, restart_fit
from lotustree.glm.prior import ROOT_INTERCEPT_PRECISION, set_child_prior
from lotustree.glm.separation import finalize_fit
from lotustree.glm.solver import PURE, SEPARATED
from lotustree.methods.lotus.search import workspace as ws
from lotustree.methods.lotus.search.candidates import generate_split_candidates
from lotustree.methods.lotus.search.config import MULTIPLE, SIMPLE
from lotustree.methods.lotus.search.fixed_candidates import (
    complete_fixed_split,
    find_fixed_split,
    generate_fixed_candidate,
    restore_fixed_candidate,
)
from lotustree.methods.lotus.search.focus import (
    FOCUS_GAIN_FACTOR,
    fit_common_focus_slopes,
)
from lotustree.methods.lotus.search.node_models import (
    compute_node_totals,
    finalize_node_model,
    set_regressor_priors,
    store_model,
)
from lotustree.methods.lotus.search.row_layout import (
    load_rows,
    move_missing_rows_left,
    partition_sort_orders,
    permute_rows,
    reset_row_permutation,
)
from lotustree.methods.lotus.search.split_evaluation import select_best_split
from lotustree.methods.lotus.search.split_tests import (
    compute_split_tests,
    find_best_variable,
)
from lotustree.methods.lotus.search.stopping import (
    classify_split_gain,
    classify_split_test,
)
from lotustree.methods.lotus.search.terms import add_regressor
from lotustree.methods.lotus.search.workspace import (
    COMMON_SLOPE_SLOT,
    FIRST_CANDIDATE_SLOT,
    TOLERANCE,
    Grower,
)
from lotustree.tree.split import CUT, MISSING, SET


@jit_entry_point
def grow_nodes(grower: Grower, source: ArrayStruct, row_budget: int) -> None:
    """Fit the root if the tree is empty, and process nodes from the stack.

    Returns once nodes totalling `row_budget` rows are processed, or when an output
    array must be enlarged.
    """
    state = grower.state[0]
    if state.node_count == 0:
        _initialize_root(grower, load_rows(grower, source))
    while state.stack_size > 0 and row_budget > 0:
        capacity = grower.capacity[0]
        if (
            state.node_count > capacity.node_count
            or state.level_count > capacity.level_count
        ):
            return
        if (
            state.model_count > capacity.model_count
            or state.slope_count > capacity.slope_count
        ):
            return
        state.stack_size -= 1
        node_index = grower.stack[state.stack_size]
        row_budget -= (
            grower.node_stats[node_index].hi - grower.node_stats[node_index].lo
        )
        grower.node_stats[node_index].stop_reason = _try_split_node(
            grower, grower.first_stack_slot + state.stack_size, node_index
        )


@jit_internal
def _initialize_root(grower: Grower, row_count: int) -> None:
    """Fit the root model and push the root on the stack."""
    slot, fit = grower.first_stack_slot, grower.solver.fits[grower.first_stack_slot]
    _append_node(grower, -1, 0, row_count)
    compute_node_totals(grower, 0)
    fit.lo, fit.hi, fit.order_row, fit.offset_column = (
        0,
        row_count,
        -1,
        grower.offset_column,
    )
    fit.parameter_count, fit.free_count, fit.weight_column = (
        1,
        1,
        grower.complete_weight_column,
    )
    fit.total_weight, fit.response_sum, fit.is_penalized = (
        grower.node_stats[0].weight,
        grower.node_stats[0].events,
        grower.is_penalized,
    )
    intercept = grower.solver.terms[slot, 0]
    intercept.beta = intercept.prior_mean = 0.0
    intercept.precision = ROOT_INTERCEPT_PRECISION
    if not grower.solver.family_parameters[0].is_binary:
        reset_to_null_model(grower.solver, slot)
        intercept.prior_mean = intercept.beta
    restart_fit(fit)
    if grower.is_penalized:
        set_regressor_priors(grower, slot)
    for k in range(grower.fixed_count):
        add_regressor(grower, slot, grower.fixed_columns[k])
    for k in range(grower.term_count if grower.node_model == MULTIPLE else 0):
        add_regressor(grower, slot, grower.term_ranges[k, 0])
    finalize_node_model(grower, slot, 0)
    grower.stack[0], grower.state[0].stack_size = 0, 1


@jit_internal
def _append_node(grower: Grower, parent: int, lo: int, hi: int) -> None:
    node_index = grower.state[0].node_count
    node, node_stats = grower.nodes[node_index], grower.node_stats[node_index]
    node.number, node.parent, node.depth = 1, parent, 0
    if parent >= 0:
        node.number = (
            2 * grower.nodes[parent].number + node_index - grower.nodes[parent].child
        )
        node.depth = grower.nodes[parent].depth + 1
    node.child, node.start, node.stop, node.default_left = (
        0,
        node_index,
        node_index,
        False,
    )
    node_stats.lo, node_stats.hi, node_stats.common_slope_model, node_stats.log_p = (
        lo,
        hi,
        -1,
        math.nan,
    )
    node_stats.evidence, node_stats.partner = ws.REJECTED, -1
    node_stats.rejection = node_stats.bends_regressor = node_stats.has_fixed_split = 0
    grower.state[0].node_count += 1


@jit_internal
def _try_split_node(grower: Grower, slot: int, node_index: int) -> int:
    """Split the node whose model is in `slot`, or return its stop reason.

    Variables are tried by ascending p-value until one has a suitable candidate.
    """
    node_stats, status = grower.node_stats[node_index], grower.solver.fits[slot].status
    stop_reason = ws.SUITABLE
    solver, parameters = grower.solver, grower.solver.family_parameters[0]
    event_count = solver.family.count_events(
        parameters, node_stats.events, node_stats.weight
    )
    # An exact fit leaves only rounding error to test.
    is_exact_fit = (
        not parameters.is_binary and node_stats.deviance < 1e-18 * node_stats.weight
    )
    if status == PURE or not event_count or is_exact_fit:
        stop_reason = ws.PURE
    elif status == SEPARATED and grower.node_model != SIMPLE:
        stop_reason = ws.SEPARATED
    elif grower.nodes[node_index].depth >= grower.max_depth:
        stop_reason = ws.DEEP
    elif node_stats.weight < 2 * grower.state[0].min_leaf * (1 - 1e-12):
        stop_reason = ws.SMALL
    elif (
        grower.stops_at_tests
        and classify_split_test(grower, node_index, -math.inf) == ws.REJECTED
    ):
        stop_reason = ws.NOT_SIGNIFICANT
    fixed_index = find_fixed_split(grower, node_index)
    if fixed_index >= 0 and grower.nodes[node_index].depth < grower.max_depth:
        stop_reason = ws.SUITABLE
    if stop_reason and not grower.tests_lack_of_fit:
        return stop_reason
    compute_split_tests(grower, slot, node_index)
    if stop_reason:
        return stop_reason
    reset_row_permutation(grower, node_stats.lo, node_stats.hi)
    if grower.node_model != MULTIPLE:
        compute_node_totals(grower, node_index)
        if grower.is_penalized:
            set_regressor_priors(grower, slot)
    if fixed_index >= 0:
        return _apply_fixed_split(grower, slot, node_index, fixed_index)
    for attempt_number in range(1, grower.variable_count + 2):
        best = find_best_variable(grower, slot, node_index)
        if best < 0:
            return ws.NO_TEST if attempt_number == 1 else ws.NO_CANDIDATE
        min_log_p = grower.variables[best].rank_by
        if grower.classifies_splits:
            node_stats.evidence = classify_split_test(grower, node_index, min_log_p)
        if grower.stops_at_tests and node_stats.evidence == ws.REJECTED:
            return ws.NOT_SIGNIFICANT
        grower.variables[best].attempt_number = attempt_number
        if not generate_split_candidates(grower, slot, node_index, best):
            continue
        permute_rows(grower, node_stats.lo, node_stats.hi)
        candidate_index = select_best_split(grower, slot, best)
        if candidate_index >= 0:
            node_stats.log_p, node_stats.candidate = (
                min(min_log_p, 0.0),
                candidate_index,
            )
            variable = grower.variables[best]
            node_stats.partner = variable.partner
            slope_column = grower.solver.terms[slot, variable.slope].column
            node_stats.bends_regressor = (
                variable.slope > 0
                and slope_column + grower.raw_offset == variable.column
                and variable.partner < 0
            )
            _apply_split(grower, slot, node_index, best, candidate_index)
            break
        if grower.has_focus or grower.scans_cut_points:
            # The next variable's scores are computed through its order.
            partition_sort_orders(grower, node_stats.lo, node_stats.hi, node_stats.hi)
            reset_row_permutation(grower, node_stats.lo, node_stats.hi)
            grower.state[0].stored_scores = ws.OTHER_SCORES
    return ws.SUITABLE


@jit_internal
def _apply_fixed_split(
    grower: Grower, slot: int, node_index: int, split_index: int
) -> int:
    """Split a node as the user has specified, or return why that is impossible."""
    node_stats = grower.node_stats[node_index]
    variable_index = grower.fixed_splits[split_index].variable
    if not generate_fixed_candidate(grower, node_index, split_index):
        return ws.NO_CANDIDATE
    permute_rows(grower, node_stats.lo, node_stats.hi)
    is_rejected = select_best_split(grower, slot, variable_index) < 0
    if is_rejected and not restore_fixed_candidate(grower, slot, variable_index):
        return ws.NO_CANDIDATE
    node_stats.has_fixed_split, node_stats.candidate = True, 0
    _apply_split(grower, slot, node_index, variable_index, node_stats.candidate)
    complete_fixed_split(grower, node_index, split_index)
    node_stats.evidence = ws.STRONG
    return ws.SUITABLE


@jit_internal
def _apply_split(
    grower: Grower,
    slot: int,
    node_index: int,
    variable_index: int,
    candidate_index: int,
) -> None:
    """Split a node by a candidate, fit its children and push them on the stack."""
    solver, state, node, observed_stop = (
        grower.solver,
        grower.state[0],
        grower.nodes[node_index],
        grower.variables[variable_index].observed_stop,
    )
    lo, hi = grower.node_stats[node_index].lo, grower.node_stats[node_index].hi
    middle = lo + grower.candidates[variable_index, candidate_index].size
    _write_split(grower, node_index, variable_index, candidate_index)
    if observed_stop < hi and node.default_left and not grower.scans_cut_points:
        move_missing_rows_left(grower, lo, middle, observed_stop, hi)
        middle += hi - observed_stop
    partition_sort_orders(grower, lo, middle, hi)
    node.child = state.node_count
    for side in range(2):
        # The left child is processed first.
        child_slot, child_index = slot + 1 - side, node.child + side
        copy_fit(solver, FIRST_CANDIDATE_SLOT + 2 * candidate_index + side, child_slot)
        fit, start, stop = (
            solver.fits[child_slot],
            middle if side else lo,
            hi if side else middle,
        )
        if stop - start != fit.hi - fit.lo:
            restart_fit(fit)
        fit.lo, fit.hi = start, stop
        _append_node(grower, node_index, start, stop)
        finalize_node_model(grower, child_slot, child_index)
        grower.stack[state.stack_size + 1 - side] = child_index
    state.stack_size += 2
    gain = grower.node_stats[node_index].deviance
    gain -= (
        grower.node_stats[node.child].deviance
        + grower.node_stats[node.child + 1].deviance
    )
    if grower.has_focus:
        gain = -grower.candidates[variable_index, candidate_index].objective
        gain *= FOCUS_GAIN_FACTOR
    classify_split_gain(grower, node_index, gain)
    if grower.has_focus:
        left, right = slot + 1, slot
        if grower.is_penalized:
            # Only the candidate slots still have the parent's estimates as their prior.
            left, right = (
                FIRST_CANDIDATE_SLOT + 2 * candidate_index,
                FIRST_CANDIDATE_SLOT + 2 * candidate_index + 1,
            )
            solver.fits[left].hi, solver.fits[right].lo, solver.fits[right].hi = (
                middle,
                middle,
                hi,
            )
        fit_common_focus_slopes(grower, left, right)
        for side in range(2):
            compute_node_totals(grower, node.child + side)
            finalize_fit(
                solver, COMMON_SLOPE_SLOT + side, TOLERANCE, grower.weight_column
            )
            if grower.is_penalized:
                set_child_prior(solver, COMMON_SLOPE_SLOT + side)
            grower.node_stats[node.child + side].common_slope_model = state.model_count
            store_model(grower, COMMON_SLOPE_SLOT + side, -1, 0.0)


@jit_internal
def _write_split(
    grower: Grower, node_index: int, variable_index: int, candidate_index: int
) -> None:
    """Record a candidate as the node's split, with the direction of missing values.

    Unless the candidate has placed them, missing values follow the mean of a numeric
    variable, and otherwise the mode.
    """
    state, node, split = (
        grower.state[0],
        grower.nodes[node_index],
        grower.splits[node_index],
    )
    variable, node_stats = (
        grower.variables[variable_index],
        grower.node_stats[node_index],
    )
    candidate, data = (
        grower.candidates[variable_index, candidate_index],
        grower.solver.data,
    )
    values, counts = data[variable.column], data[grower.solver.count_column]
    split.kind = (
        MISSING
        if math.isnan(candidate.cut)
        else SET
        if variable.kind == ws.NOMINAL
        else CUT
    )
    split.column, split.reverse = variable.column, False
    split.cut = candidate.cut if split.kind == CUT else 0.0
    split.start = split.stop = state.level_count
    node.stop, middle = node_index + 1, node_stats.lo + candidate.size
    # Iterate by ascending code, so that the first of two tied modes is used.
    order, max_weight, weight = grower.solver.order[variable_index], 0.0, 0.0
    is_numeric = variable.kind == ws.NUMERIC
    for i in range(node_stats.lo, 0 if is_numeric else variable.observed_stop):
        row = grower.row_index[order[i]]
        weight += counts[row]
        if (
            i + 1 == variable.observed_stop
            or values[grower.row_index[order[i + 1]]] != values[row]
        ):
            if weight > max_weight:
                max_weight, node.default_left = weight, row < middle
            weight = 0.0
            if split.kind == SET:
                level = grower.levels[state.level_count]
                level.code, level.left = int(values[row]), row < middle
                split.stop = state.level_count = state.level_count + 1
    if grower.scans_cut_points and variable.observed_stop < node_stats.hi:
        node.default_left = candidate.missing_left != 0
    elif is_numeric:
        excess = 0.0
        for i in range(node_stats.lo, variable.observed_stop):
            excess += counts[i] * (values[i] - candidate.cut)
        node.default_left = excess <= 0
