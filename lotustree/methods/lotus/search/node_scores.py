"""Store the scores on which a node's split tests are computed."""

from lotustree._jit.decorators import jit_internal
from lotustree.glm.score_tests.clusters import sum_cluster_scores
from lotustree.glm.score_tests.rows import (
    EMPIRICAL_WEIGHT,
    store_row_scores,
    sum_node_scores,
)
from lotustree.methods.lotus.search.focus_scores import store_focus_scores
from lotustree.methods.lotus.search.workspace import (
    NODE_MODEL_SCORES,
    OTHER_SCORES,
    Grower,
)


@jit_internal
def store_node_scores(
    grower: Grower, slot: int, node_index: int, variable_index: int
) -> bool:
    """Store and sum the scores for testing a variable; return whether there are any.

    Without a focus they are those of the model in `slot`, for every variable.
    """
    state, node_stats = grower.state[0], grower.node_stats[node_index]
    if grower.has_focus:
        if not store_focus_scores(grower, slot, variable_index):
            return False
    elif state.stored_scores == NODE_MODEL_SCORES:
        return True
    else:
        store_row_scores(grower.solver, grower.score_tests, slot, EMPIRICAL_WEIGHT)
    state.stored_scores = OTHER_SCORES if grower.has_focus else NODE_MODEL_SCORES
    sum_stored_scores(grower, node_stats.lo, node_stats.hi)
    return True


@jit_internal
def sum_stored_scores(grower: Grower, lo: int, hi: int) -> None:
    """Sum the stored rows lo:hi, in total and in each cluster."""
    sum_node_scores(grower.solver, grower.score_tests, lo, hi)
    if grower.score_tests.cluster_column >= 0:
        sum_cluster_scores(grower.solver, grower.score_tests, lo, hi)
