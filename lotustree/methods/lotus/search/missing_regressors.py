"""Drop from a node's model the regressors that are missing in nearly all its rows.

A regressor that is recorded for only one subpopulation leaves the others without
complete cases. They could then never form a node, and would be predicted by a model
fitted to other rows.
"""

from lotustree._jit.decorators import jit_internal
from lotustree.glm.newton import restart_fit
from lotustree.methods.lotus.search.config import ROWS_PER_PARAMETER
from lotustree.methods.lotus.search.terms import drop_terms
from lotustree.methods.lotus.search.workspace import Grower

# A regressor is mostly missing in a node if it is observed in less than this proportion
# of the rows, and in too few rows for the model's parameter count.
_MIN_OBSERVED_PROPORTION = 0.1


@jit_internal
def _is_mostly_missing(grower: Grower, column: int, lo: int, hi: int) -> bool:
    if (
        not grower.has_missing[column]
        or grower.complete_weight_column == grower.weight_column
        or grower.has_focus
    ):
        return False
    values = grower.solver.data[column]
    counts = grower.solver.data[grower.solver.count_column]
    observed_count = total_count = 0.0
    for i in range(lo, hi):
        total_count += counts[i]
        observed_count += counts[i] * (values[i] == values[i])
        if observed_count >= ROWS_PER_PARAMETER * (1 + grower.node_regressor_count):
            return False
    return observed_count < _MIN_OBSERVED_PROPORTION * total_count


@jit_internal
def has_few_complete_cases(grower: Grower, slot: int) -> bool:
    """Return whether a mostly missing regressor excludes most of a fit's rows."""
    fit = grower.solver.fits[slot]
    for k in range(grower.term_count):
        if _is_mostly_missing(grower, grower.term_ranges[k, 0], fit.lo, fit.hi):
            total_weight = 0.0
            for i in range(fit.lo, fit.hi):
                total_weight += grower.solver.data[grower.weight_column, i]
            return fit.total_weight < _MIN_OBSERVED_PROPORTION * total_weight
    return False


@jit_internal
def drop_mostly_missing_regressors(grower: Grower, slot: int, node_index: int) -> None:
    """Drop mostly missing regressors and recompute the complete-case weights."""
    data, node_stats, fit = (
        grower.solver.data,
        grower.node_stats[node_index],
        grower.solver.fits[slot],
    )
    has_mostly_missing = False
    node_stats.is_relaxed = (
        node_index > 0
        and grower.node_stats[grower.nodes[node_index].parent].is_relaxed != 0
    )
    for k in range(grower.term_count if node_index else 0):
        has_mostly_missing |= _is_mostly_missing(
            grower, grower.term_ranges[k, 0], fit.lo, fit.hi
        )
    if not has_mostly_missing:
        return
    node_stats.is_relaxed = grower.state[0].is_relaxed = 1
    for i in range(fit.lo, fit.hi):
        data[grower.complete_weight_column, i] = data[grower.weight_column, i]
    for k in range(grower.term_count):
        first_column = grower.term_ranges[k, 0]
        if _is_mostly_missing(grower, first_column, fit.lo, fit.hi):
            drop_terms(grower, slot, first_column, grower.term_ranges[k, 1])
        else:
            for i in range(fit.lo, fit.hi):
                if data[first_column, i] != data[first_column, i]:
                    data[grower.complete_weight_column, i] = 0.0
    restart_fit(fit)
