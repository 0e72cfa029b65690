"""Set the size of a tree by the tests of its splits."""

import math

import numpy as np

from lotustree._jit.decorators import jit_internal
from lotustree.glm.irls_kernel import (
    LEAVE_ONE_OUT,
    LIKELIHOOD,
    compute_score_and_information,
)
from lotustree.glm.linear_algebra import factorize_information
from lotustree.glm.solver import FACTOR_LAYER
from lotustree.methods.lotus.search import workspace as ws
from lotustree.methods.lotus.search.workspace import Grower
from lotustree.tree.structure import Tree

# The levels of the tests, as proportions of `alpha`: at the root, and below it. The
# rest of `alpha` covers pairs and weak splits.
_ROOT_LEVEL, BRANCH_LEVEL = 0.85, 0.4
# In a node of more rows than this, the second level falls as the square root of their
# number. Large samples then do not keep a fixed chance of a false split in every leaf.
_REFERENCE_ROW_COUNT = 200.0
# A split with an adjusted p-value below the first value is tried, and kept only if a
# split directly below it is significant at the second proportion of its usual level.
_MAX_WEAK_PVALUE, _LOOKAHEAD_LEVEL = 0.3, 0.1
# A branch must also lower the leaves' deviance plus this multiple of their optimism,
# which is the leave-one-out deviance less the deviance. The excess over 1 stands for
# the optimism of the search. With many regressors that would hide a real change in one
# coefficient, so a split with a p-value below the second value is exempt.
_OPTIMISM_FACTOR, _EXEMPT_PVALUE = 1.5, 1e-6


@jit_internal
def classify_split_test(grower: Grower, node_index: int, log_p: float) -> int:
    """Return STRONG, WEAK or REJECTED for a split with the adjusted `log_p`."""
    level, parent_evidence = _ROOT_LEVEL, ws.STRONG
    if node_index:
        parent = grower.node_stats[grower.nodes[node_index].parent]
        size_ratio = _REFERENCE_ROW_COUNT / grower.node_stats[node_index].weight
        level = BRANCH_LEVEL * math.sqrt(min(size_ratio, 1.0))
        parent_evidence = parent.evidence
    if parent_evidence == ws.REJECTED:
        return ws.REJECTED
    if parent_evidence == ws.WEAK:
        level *= _LOOKAHEAD_LEVEL
    if log_p < math.log(level * grower.state[0].alpha):
        return ws.STRONG
    is_tried = parent_evidence == ws.STRONG and log_p < math.log(_MAX_WEAK_PVALUE)
    return ws.WEAK if is_tried else ws.REJECTED


@jit_internal
def classify_split_gain(grower: Grower, node_index: int, gain: float) -> None:
    """Downgrade a strong split whose `gain` in deviance is below `min_gain`."""
    node_stats = grower.node_stats[node_index]
    min_gain = grower.state[0].min_gain * grower.node_stats[0].deviance
    if node_stats.evidence == ws.STRONG and gain < min_gain:
        # The gain of a pair comes with its second split.
        is_first = (
            node_index == 0
            or grower.node_stats[grower.nodes[node_index].parent].evidence == ws.STRONG
        )
        node_stats.evidence = (
            ws.FIRST_OF_PAIR if is_first and node_stats.partner >= 0 else ws.REJECTED
        )
        node_stats.rejection = ws.SMALL_GAIN


@jit_internal
def compute_leave_one_out_deviance(grower: Grower, slot: int) -> float:
    """Return the approximate leave-one-out deviance of the fit in `slot`."""
    solver, fit = grower.solver, grower.solver.fits[slot]
    compute_score_and_information(
        solver, slot, fit.lo, fit.hi, LIKELIHOOD, FACTOR_LAYER
    )
    factorize_information(solver, slot, FACTOR_LAYER, fit.free_count, True)
    return compute_score_and_information(solver, slot, fit.lo, fit.hi, LEAVE_ONE_OUT, 0)


def select_significant_splits(tree: Tree, node_stats: np.ndarray) -> np.ndarray:
    """Return a mask of the splits to keep, and set `rejection` for the others.

    The result is the same whether or not growth went on below the rejected splits.
    """
    optimism = node_stats["leave_one_out_deviance"] - node_stats["deviance"]
    costs = node_stats["deviance"] + _OPTIMISM_FACTOR * optimism
    is_kept = np.zeros(len(costs), bool)
    is_tried = ~tree.is_leaf & (node_stats["evidence"] != ws.REJECTED)
    for index in np.flatnonzero(is_tried)[::-1].tolist():
        left = tree.nodes["child"][index]
        if node_stats["evidence"][index] == ws.STRONG or is_kept[left : left + 2].any():
            branch_cost = costs[left] + costs[left + 1]
            is_exempt = node_stats["log_p"][index] < math.log(_EXEMPT_PVALUE)
            is_exempt |= node_stats["has_fixed_split"][index] > 0
            # With a focus the costs are NaN, and only the tests count.
            is_kept[index] = is_exempt or not branch_cost >= costs[index]
            node_stats["rejection"][index] = 0 if is_kept[index] else ws.OVERFITTED
            costs[index] = min(branch_cost, costs[index])
    is_unexplained = ~tree.is_leaf & ~is_kept & (node_stats["rejection"] == 0)
    node_stats["rejection"][is_unexplained] = ws.NOT_SIGNIFICANT
    for index in np.flatnonzero(is_kept)[1 if is_kept[0] else 0 :].tolist():
        is_kept[index] = is_kept[tree.nodes["parent"][index]]
    return is_kept
