"""Generate the candidate cut points or level sets of a selected split variable."""

import math

from lotustree._jit.decorators import jit_internal
from lotustree.glm.score_tests.cuts import COUNT_TOLERANCE
from lotustree.glm.score_tests.groups import compute_leading_test
from lotustree.glm.score_tests.workspace import ALL_COEFFICIENTS, SCORE_SLOT
from lotustree.methods.lotus.search.cut_search import generate_best_cut, score_levels
from lotustree.methods.lotus.search.node_scores import store_node_scores
from lotustree.methods.lotus.search.row_layout import sort_node_rows
from lotustree.methods.lotus.search.workspace import NOMINAL, SMALL, SUITABLE, Grower

# Level sets within this many levels of the maximum contrast are also candidates.
_NEIGHBOR_COUNT = 2
# The range of deciles at which an ordered variable may be cut.
_FIRST_DECILE, _LAST_DECILE = 3, 7


@jit_internal
def generate_split_candidates(
    grower: Grower, slot: int, node_index: int, variable_index: int
) -> bool:
    """List a variable's candidates; return whether any satisfies `min_leaf`.

    Also fills `row_permutation` with the node's rows in the candidates' order.
    """
    variable, node_stats = (
        grower.variables[variable_index],
        grower.node_stats[node_index],
    )
    tests, has_focus = grower.score_tests, grower.has_focus != 0
    variable.candidate_count, total = 0, variable.weight
    if has_focus or grower.scans_cut_points:
        store_node_scores(grower, slot, node_index, variable_index)
    if grower.scans_cut_points:
        generate_best_cut(grower, node_index, variable_index)
        total = node_stats.weight
    else:
        if has_focus and variable.kind == NOMINAL:
            score_levels(grower, variable_index, ALL_COEFFICIENTS)
        sort_node_rows(grower, variable_index, node_stats.lo, node_stats.hi)
        if variable.kind == NOMINAL:
            _generate_level_sets(grower, variable_index)
        else:
            _generate_quantile_cuts(grower, variable_index, node_stats.lo)
    min_weight, has_feasible = grower.state[0].min_leaf * (1 - COUNT_TOLERANCE), False
    for k in range(variable.candidate_count):
        candidate = grower.candidates[variable_index, k]
        is_feasible = min_weight <= candidate.weight <= total - min_weight
        candidate.stop_reason = SUITABLE if is_feasible else SMALL
        candidate.objective = math.nan
        has_feasible |= is_feasible
        if has_focus:
            tests.group_stops[0], tests.group_stops[1] = (
                node_stats.lo + candidate.size,
                node_stats.hi,
            )
            statistic, df = compute_leading_test(
                grower.solver,
                tests,
                grower.row_permutation,
                node_stats.lo,
                2,
                grower.solver.fits[SCORE_SLOT].parameter_count,
            )
            candidate.focus_statistic = statistic if df else 0.0
    return has_feasible


@jit_internal
def _append_candidate(
    grower: Grower, variable_index: int, size: int, cut: float, weight: float
) -> None:
    variable = grower.variables[variable_index]
    candidate = grower.candidates[variable_index, variable.candidate_count]
    candidate.size, candidate.cut, candidate.weight = size, cut, weight
    variable.candidate_count += 1


@jit_internal
def _generate_quantile_cuts(grower: Grower, variable_index: int, lo: int) -> None:
    """Add a cut at each distinct decile, or just below it if it is the maximum."""
    variable, data = grower.variables[variable_index], grower.solver.data
    values, counts = data[variable.column], data[grower.solver.count_column]
    decile, left_weight, value = (
        _FIRST_DECILE,
        0.0,
        values[grower.row_index[grower.row_permutation[lo]]],
    )
    max_value = values[
        grower.row_index[grower.row_permutation[variable.observed_stop - 1]]
    ]
    for i in range(lo, variable.observed_stop):
        row = grower.row_index[grower.row_permutation[i]]
        if values[row] != value:
            is_cut = values[row] == max_value
            while (
                decile <= _LAST_DECILE and left_weight >= decile / 10 * variable.weight
            ):
                decile, is_cut = decile + 1, True
            if is_cut:
                _append_candidate(grower, variable_index, i - lo, value, left_weight)
            value = values[row]
            if decile > _LAST_DECILE or value == max_value:
                return
        left_weight += counts[row]


@jit_internal
def _generate_level_sets(grower: Grower, variable_index: int) -> None:
    """Add the splits of the sorted levels at and near the maximum contrast.

    With score U and information I, the contrast is (U_left I - U I_left)^2 / (I_left
    I_right), which is proportional to the between-group sum of squares.
    """
    variable, groups = grower.variables[variable_index], grower.groups
    first, count = variable.first_group, variable.group_count
    information = score = left_information = left_score = 0.0
    for k in range(first, first + count):
        information += groups[k].information
        score += groups[k].score
    best, max_contrast = 1, 0.0
    for k in range(1, count):
        left_information += groups[first + k - 1].information
        left_score += groups[first + k - 1].score
        excess = left_score * information - score * left_information
        contrast = (
            excess * excess / (left_information * (information - left_information))
        )
        if math.inf > contrast > max_contrast * (1 + 1e-9):
            best, max_contrast = k, contrast
    size, weight = 0, 0.0
    for k in range(count):
        if k > 0 and abs(k - best) <= _NEIGHBOR_COUNT:
            _append_candidate(grower, variable_index, size, float(k), weight)
        weight += groups[first + k].weight
        size += groups[first + k].hi - groups[first + k].lo
