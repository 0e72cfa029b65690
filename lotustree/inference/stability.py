"""Compare the trees of bootstrap samples with the reported tree."""

from typing import NamedTuple

import numpy as np

from lotustree.inference.regrowth import (
    BOOTSTRAP_WEIGHT,
    Procedure,
    Regrower,
    draw_replicate_counts,
    run_replicates,
)
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.parallel import ParallelConfig
from lotustree.tree.split import SET, Split
from lotustree.tree.structure import Tree


class BootstrapTree(NamedTuple):
    """The tree of one bootstrap sample.

    Attributes
    ----------
    splits : dict
        Its splits, by node number.
    matches : dict
        Its splits that match the reported tree, by the reported node's number. A
        split matches if it and all its ancestors use the same variables.
    """

    splits: dict[int, Split]
    matches: dict[int, Split]


def grow_bootstrap_trees(
    tree: Tree,
    sample: AggregatedData,
    procedure: Procedure,
    n_boot: int,
    workers: ParallelConfig,
) -> list[BootstrapTree]:
    """Grow and prune a tree on each of `n_boot` bootstrap samples."""
    reported = get_primary_splits(tree)
    replicates = run_replicates(
        _regrow_splits,
        range(n_boot),
        sample,
        procedure,
        reported if procedure.is_sized_by_threshold else {},
        workers=workers,
        label="Resampling",
    )
    return [
        BootstrapTree(
            splits,
            {
                node: splits[match]
                for node, match in _match_nodes(reported, splits).items()
            },
        )
        for splits in replicates
    ]


def get_primary_splits(tree: Tree) -> dict[int, Split]:
    """Return the primary split of each internal node, by node number."""
    branchings = tree.get_branchings()
    return {number: branching.splits[0] for number, branching in branchings.items()}


def count_level_agreement(first: Split, second: Split) -> tuple[int, int]:
    """Count the levels that two splits send to the same side and to opposite sides."""
    left, right = set(first.left), set(first.right)
    same_count = len(left & set(second.left)) + len(right & set(second.right))
    return same_count, len((left | right) & {*second.left, *second.right}) - same_count


def _regrow_splits(
    regrower: Regrower, replicate_index: int, retested: dict[int, Split]
) -> dict[int, Split]:
    """Return the splits of one resample's tree, by node number.

    `BOOTSTRAP_WEIGHT` gives noise the variance that it has in a fresh sample, but it
    also halves the statistics of real splits. If the tree then only lacks some of the
    `retested` splits, those that recur at full weight are kept.
    """
    counts = draw_replicate_counts(regrower, replicate_index)
    splits = get_primary_splits(regrower.grow_selected_tree(counts, BOOTSTRAP_WEIGHT))
    if not len(_match_nodes(retested, splits)) == len(splits) < len(retested):
        return splits
    regrown = get_primary_splits(regrower.grow_selected_tree(counts, 1.0))
    recurring = {
        node: regrown[node] for node in _match_nodes(retested, regrown).values()
    }
    return max(splits, recurring, key=len)


def _match_nodes(
    reported: dict[int, Split], regrown: dict[int, Split]
) -> dict[int, int]:
    """Map the numbers of the reported nodes whose splits recur to the regrown ones."""
    matches, stack = {}, [(1, 1)]
    while stack:
        reported_node, regrown_node = stack.pop()
        split, other = reported.get(reported_node), regrown.get(regrown_node)
        if split is None or other is None or split.column != other.column:
            continue
        matches[reported_node] = regrown_node
        # Level sets are ordered by event rate, so a resample may swap the children.
        is_swapped = split.kind == SET and np.argmax(
            count_level_agreement(split, other)
        )
        stack += [
            (2 * reported_node + side, 2 * regrown_node + (side ^ int(is_swapped)))
            for side in (0, 1)
        ]
    return matches
