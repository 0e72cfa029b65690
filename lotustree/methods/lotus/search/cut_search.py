"""Find the cut or level set that maximizes a variable's score statistic."""

import math

from lotustree._jit.decorators import jit_internal
from lotustree.glm.linear_algebra import clear_layer, eliminate_vector
from lotustree.glm.score_tests.cuts import scan_cuts
from lotustree.glm.score_tests.groups import reset_results
from lotustree.glm.score_tests.rows import add_row_margins
from lotustree.glm.score_tests.workspace import (
    ALL_COEFFICIENTS,
    LEADING,
    LEFT_LAYER,
    NODE_FACTOR_LAYER,
    NODE_LAYER,
    ONE_SLOPE,
    SCORE_SLOT,
)
from lotustree.methods.lotus.search.max_score_tests import (
    GRID_SPACING,
    append_missing_level,
    scan_variable,
)
from lotustree.methods.lotus.search.pair_tests import store_partner_scores
from lotustree.methods.lotus.search.row_layout import sort_node_rows
from lotustree.methods.lotus.search.workspace import NOMINAL, Grower

# Each scan has a grid this many times as fine as the last, and covers this many of the
# last one's cells on each side of its best cut.
_REFINEMENT_FACTOR, _NEIGHBOR_CELL_COUNT, _MAX_SCANS = 4.0, 4.0, 30
# A level's estimate is shrunk toward the node's by the information of so many rows.
_PRIOR_ROW_COUNT = 4.0
_POWER_ITERATIONS = 30


@jit_internal
def generate_best_cut(grower: Grower, node_index: int, variable_index: int) -> None:
    """Add the variable's one candidate, under its `cut_alternative`.

    The grid is refined around the maximum until it skips no distinct value. The scores
    must be stored. `row_permutation` receives the rows in the candidate's order.
    """
    solver, tests, variable = (
        grower.solver,
        grower.score_tests,
        grower.variables[variable_index],
    )
    node_stats, min_leaf = grower.node_stats[node_index], grower.state[0].min_leaf
    lo, hi, total = node_stats.lo, node_stats.hi, node_stats.weight
    values, alternative = solver.data[variable.column], variable.cut_alternative
    if variable.partner >= 0:
        store_partner_scores(grower, node_index, variable.partner)
        alternative = ALL_COEFFICIENTS
    missing_start = hi
    if variable.kind == NOMINAL:
        missing_start = _sort_levels(grower, node_index, variable_index, alternative)
    tests.state[0].alternatives, result = 1 << alternative, tests.results[alternative]
    reset_results(tests)
    count_range, spacing = (min_leaf, total - min_leaf), GRID_SPACING
    for _ in range(_MAX_SCANS):
        spacing /= _REFINEMENT_FACTOR
        if variable.kind == NOMINAL:
            has_skipped = scan_cuts(
                solver,
                tests,
                grower.row_permutation,
                values,
                (lo, hi, hi),
                count_range,
                spacing,
                False,
            )
        else:
            has_skipped = scan_variable(
                grower, node_index, variable_index, count_range, spacing
            )
        if not (has_skipped and result.df):
            break
        odds = (total - result.left_count) / result.left_count
        ratio = math.exp(_NEIGHBOR_CELL_COUNT * spacing)
        count_range = (
            max(total / (1.0 + odds * ratio), min_leaf),
            min(total / (1.0 + odds / ratio), total - min_leaf),
        )
    if not result.df:
        return
    candidate, variable.candidate_count = grower.candidates[variable_index, 0], 1
    candidate.size, candidate.weight = result.position - lo, result.left_count
    if variable.kind == NOMINAL:
        level_count = 0
        for i in range(lo, result.position):
            value = values[grower.row_permutation[i]]
            level_count += value == value and (
                i == lo or value != values[grower.row_permutation[i - 1]]
            )
        candidate.cut = level_count if level_count else math.nan
        candidate.missing_left = missing_start < result.position
    else:
        if not result.missing_left:
            sort_node_rows(grower, variable_index, lo, hi)
        candidate.cut = values[grower.row_permutation[result.position - 1]]
        candidate.missing_left = result.missing_left


@jit_internal
def _sort_levels(
    grower: Grower, node_index: int, variable_index: int, alternative: int
) -> int:
    """Sort the levels, missing values among them; return where those rows start."""
    variable, node_stats = (
        grower.variables[variable_index],
        grower.node_stats[node_index],
    )
    groups, first, level_count = (
        grower.groups,
        variable.first_group,
        variable.group_count,
    )
    variable.group_count = append_missing_level(grower, node_index, variable_index)
    last = first + variable.group_count
    score_levels(grower, variable_index, alternative)
    # Missing values are split off alone only from the left, so they must not be last.
    is_missing_last, missing = variable.group_count > level_count, groups[last - 1]
    for k in range(first, last):
        is_missing_last &= (
            groups[k].score * missing.information
            <= missing.score * groups[k].information
        )
    for k in range(first, last if is_missing_last else 0):
        groups[k].score = -groups[k].score
    sort_node_rows(grower, variable_index, node_stats.lo, node_stats.hi)
    missing_start, start, kept = node_stats.hi, node_stats.lo, first
    for k in range(first, last):
        if math.isnan(groups[k].min_value):
            missing_start = start
        else:
            groups[kept] = groups[k]
            kept += 1
        start += groups[k].hi - groups[k].lo
    variable.group_count = level_count
    return missing_start


@jit_internal
def score_levels(grower: Grower, variable_index: int, alternative: int) -> None:
    """Set each level's `score` and `information`, whose ratio sorts the levels.

    The ratio is the level's one-step estimate of the coefficients that differ under
    `alternative`, standardized and projected on their first principal component.
    """
    solver, tests, variable = (
        grower.solver,
        grower.score_tests,
        grower.variables[variable_index],
    )
    size, matrix, scores = (
        solver.fits[SCORE_SLOT].parameter_count,
        solver.matrix,
        grower.level_scores,
    )
    left, factor = LEFT_LAYER * solver.width, NODE_FACTOR_LAYER * solver.width
    is_joint = alternative == ALL_COEFFICIENTS
    dimension = size if is_joint else 1 if alternative == LEADING else 2
    node, slope = NODE_LAYER * solver.width, variable.slope
    row_information = matrix[node, 0] / tests.state[0].total_count
    component, product, max_norm = tests.slope_sums[0], tests.slope_sums[1], -1.0
    for level in range(variable.group_count):
        group, score = grower.groups[variable.first_group + level], scores[level]
        clear_layer(solver, LEFT_LAYER, size)
        add_row_margins(
            solver, tests, LEFT_LAYER, solver.order[variable_index], group.lo, group.hi
        )
        group.information = matrix[left, 0] + _PRIOR_ROW_COUNT * row_information
        for j in range(dimension):
            score[j] = matrix[left + (j if is_joint else j * slope), size]
        eliminate_vector(
            solver, NODE_FACTOR_LAYER, score, size if is_joint else 0, size
        )
        if alternative == ONE_SLOPE:
            # The stored design need not be centered at this node's weighted mean.
            slope_mean = matrix[node, slope] / matrix[node, 0]
            slope_information = matrix[node + slope, slope]
            slope_information -= slope_mean * matrix[node, slope]
            score[1] -= slope_mean * score[0]
        norm = 0.0
        for j in range(dimension):
            precision = matrix[factor + j, j]
            if j and not is_joint:
                precision = 1.0 / slope_information
            score[j] *= math.sqrt(precision)
            norm += score[j] * score[j] / group.information
        if norm > max_norm * (1 + 1e-9):
            max_norm = norm
            for j in range(dimension):
                component[j] = score[j]
    for _ in range(_POWER_ITERATIONS):
        # Dividing by the largest element also fixes the component's sign.
        largest = 0.0
        for j in range(dimension):
            largest = component[j] if abs(component[j]) > abs(largest) else largest
        for j in range(dimension):
            product[j], component[j] = component[j] / largest if largest else 0.0, 0.0
        for level in range(variable.group_count):
            group = grower.groups[variable.first_group + level]
            group.score = 0.0
            for j in range(dimension):
                group.score += scores[level, j] * product[j]
            for j in range(dimension):
                component[j] += scores[level, j] * group.score / group.information
