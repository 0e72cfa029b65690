"""Detect splits for which only the imputed rows give evidence.

Even if one logistic model is true, it fits imputed rows only approximately. A large
sample then splits on that lack of fit, for which the complete rows show no gain.
"""

from dataclasses import replace

import numpy as np

from lotustree.methods.lotus.search.complete_rows import (
    count_node_parameters,
    find_sufficient_nodes,
    fit_incomplete_row_models,
    split_by_completeness,
)
from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.cross_validation import (
    CostComplexityPath,
    grow_significant_tree,
)
from lotustree.methods.lotus.search.grower import GrownTree
from lotustree.methods.lotus.search.refit import refit_node_models
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.routing import route_rows

# The complete rows must show this proportion of the gain that their number predicts,
# and this gain in any case. A cut that was chosen on all rows gains some by chance.
# The latter doubles in a node whose imputed rows need a model of their own.
_MIN_GAIN_RATIO, _MIN_GAIN = 0.5, 10.0
# They can test a split if they hold this proportion of the information on it.
_MIN_INFORMATION_RATIO = 0.1


def grow_confirmed_tree(
    sample: AggregatedData, config: SearchConfig
) -> tuple[CostComplexityPath, SearchConfig]:
    """Grow by tests on all rows, or on the complete rows if they contradict a split.

    The returned configuration records which rows were used.
    """
    path = grow_significant_tree(sample, config)
    if config.prefers_complete_rows and path.significant_index > 0:
        subtree = path.subtrees.get_subtree(path.significant_index)
        if _has_unconfirmed_split(path.grown.select_subtree(*subtree), sample, config):
            config = replace(config, searches_complete_rows=True)
            path = grow_significant_tree(sample, config)
    return path, config


def _has_unconfirmed_split(
    grown: GrownTree, sample: AggregatedData, config: SearchConfig
) -> bool:
    tree = grown.tree
    complete = split_by_completeness(sample, config)[0]
    is_sufficient = find_sufficient_nodes(grown, sample, complete, config)
    if not is_sufficient[0]:
        return False
    on_complete = refit_node_models(grown, complete, config).grown
    nodes = np.flatnonzero(
        is_sufficient & ~tree.is_leaf & (grown.node_stats["has_fixed_split"] == 0)
    )
    children = tree.nodes["child"][nodes] + np.arange(2)[:, None]
    gains, information = [], []
    for fitted in grown, on_complete:
        weights = fitted.node_stats["weight"]
        # Under no change, a branch lowers the deviance by its added parameters.
        costs = fitted.node_stats[
            "deviance"
        ] / sample.family.dispersion + count_node_parameters(fitted)
        leaf_costs = tree.sum_over_descendants(costs * (tree.is_leaf & (weights > 0)))
        gains.append((costs - leaf_costs)[nodes])
        information.append(weights[children].prod(axis=0) / weights[nodes])
    ratios = information[1] / information[0]
    is_testable = ratios >= _MIN_INFORMATION_RATIO
    is_misfit = fit_incomplete_row_models(grown, sample, config).is_separate[nodes]
    min_gains = np.maximum(
        _MIN_GAIN_RATIO * ratios * gains[0], _MIN_GAIN * (1 + is_misfit)
    )
    if (is_testable & (gains[1] < min_gains)).any():
        return True
    # Any other split stands, unless it mainly separates rows that lack its variable.
    node_rows = tree.get_node_rows(route_rows(tree, sample.columns, sample.rows))
    for node, sides in zip(nodes[~is_testable], children.T[~is_testable], strict=True):
        column = tree.splits["column"][tree.nodes["start"][node]]
        is_missing = sample.get_missing_mask([column])
        if any(
            np.average(
                is_missing[node_rows[side]], weights=sample.counts[node_rows[side]]
            )
            > 0.5
            for side in sides
        ):
            return True
    return False
