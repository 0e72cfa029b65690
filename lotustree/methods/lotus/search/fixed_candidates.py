"""Turn a split that the user has fixed into a node's only candidate."""

import math

from lotustree._jit.decorators import jit_internal
from lotustree.glm.newton import copy_fit, restart_fit
from lotustree.methods.lotus.search import workspace as ws
from lotustree.methods.lotus.search.workspace import Grower


@jit_internal
def find_fixed_split(grower: Grower, node_index: int) -> int:
    """Return the node's index in `grower.fixed_splits`, or -1."""
    for index in range(grower.fixed_split_count):
        if grower.fixed_splits[index].number == grower.nodes[node_index].number:
            return index
    return -1


@jit_internal
def generate_fixed_candidate(grower: Grower, node_index: int, split_index: int) -> bool:
    """Fill the candidate and `row_permutation`; return whether both sides have rows.

    Where candidates include the missing values, those go to the larger side.
    """
    split, node_stats = grower.fixed_splits[split_index], grower.node_stats[node_index]
    variable, solver = grower.variables[split.variable], grower.solver
    candidate, order = (
        grower.candidates[split.variable, 0],
        solver.order[split.variable],
    )
    if not variable.group_count:
        return False
    stop, candidate.weight, candidate.missing_left = node_stats.lo, 0.0, False
    for is_right in range(2):
        start = stop
        for i in range(node_stats.lo, variable.observed_stop):
            value = solver.data[variable.column, order[i]]
            is_left = value <= split.cut
            if variable.kind == ws.NOMINAL:
                is_left = grower.fixed_left_levels[split_index, int(value)]
            if is_left != is_right:
                grower.row_permutation[stop] = order[i]
                candidate.weight += is_left * solver.data[solver.count_column, order[i]]
                stop += 1
        if stop == start:
            return False
        is_left_larger = 2 * candidate.weight > variable.weight
        candidate.missing_left = grower.scans_cut_points != 0 and is_left_larger
        if candidate.missing_left != is_right:
            for i in range(variable.observed_stop, node_stats.hi):
                grower.row_permutation[stop] = order[i]
                stop += 1
        if not is_right:
            candidate.size = stop - node_stats.lo
    candidate.cut, candidate.objective = split.cut, math.nan
    candidate.stop_reason, candidate.focus_statistic = ws.SUITABLE, 0.0
    variable.candidate_count = 1
    return True


@jit_internal
def restore_fixed_candidate(grower: Grower, slot: int, variable_index: int) -> bool:
    """Restart the children of a rejected candidate; return False if it is unusable."""
    solver, candidate = grower.solver, grower.candidates[variable_index, 0]
    if grower.has_focus and candidate.stop_reason != ws.CONFOUNDED:
        return False
    for child in range(ws.FIRST_CANDIDATE_SLOT, ws.FIRST_CANDIDATE_SLOT + 2):
        copy_fit(solver, slot, child)
        restart_fit(solver.fits[child])
    return True


@jit_internal
def complete_fixed_split(grower: Grower, node_index: int, split_index: int) -> None:
    """Give a side to the missing values and levels that the node's rows may lack."""
    fixed, split = grower.fixed_splits[split_index], grower.splits[node_index]
    if grower.scans_cut_points:
        candidate = grower.candidates[fixed.variable, 0]
        grower.nodes[node_index].default_left = candidate.missing_left != 0
    if grower.variables[fixed.variable].kind == ws.NOMINAL:
        for code in range(fixed.level_count):
            level = grower.levels[split.start + code]
            level.code, level.left = code, grower.fixed_left_levels[split_index, code]
        split.stop = grower.state[0].level_count = split.start + fixed.level_count
