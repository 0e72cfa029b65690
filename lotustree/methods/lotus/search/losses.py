"""Accumulate the deviance of rows at every node on their root-to-leaf paths."""

from typing import Any

import numpy as np

from lotustree._jit.array_struct import ArrayStruct
from lotustree._jit.decorators import jit_entry_point
from lotustree.methods.lotus.search.grower import GrownTree
from lotustree.methods.lotus.search.model_arrays import compute_log_odds
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.held_out_scores import (
    LOSS,
    LOSS_DIFFERENCE_SQUARED,
    LOSS_SQUARED,
    WEIGHT,
)
from lotustree.tree.routing import make_routing_buffers, partition_node_rows

# A batch of this size stays in the CPU cache while it is routed.
_BATCH_SIZE = 4096


def compute_node_loss_sums(
    grown: GrownTree,
    sample: AggregatedData,
    row_indices: np.ndarray,
    counts: np.ndarray,
    is_paired: bool,
    path_losses: np.ndarray | None = None,
) -> np.ndarray:
    """Return each node's loss sums over `row_indices`, as `HeldOutScores` needs them.

    If `is_paired`, a split changes a row's loss only by the difference between the
    child's model and the model whose focus slope is common to both children.
    `path_losses` ``[row, depth]`` receives each row's loss at the nodes on its path.
    """
    sums = np.zeros((len(grown.node_stats), 4))
    level_count = grown.tree.nodes["depth"].max() + 1
    likelihood = ArrayStruct(family=sample.family, parameters=sample.family.parameters)
    for start in range(0, len(row_indices), _BATCH_SIZE):
        batch, weights = (
            row_indices[start : start + _BATCH_SIZE],
            counts[start : start + _BATCH_SIZE],
        )
        row_count = len(batch)
        offset = np.zeros(row_count) if sample.offset is None else sample.offset[batch]
        row_data = (
            np.arange(row_count),
            sample.y[batch],
            offset,
            weights
            * (
                1.0
                if sample.sampling_weights is None
                else sample.sampling_weights[batch]
            ),
            np.zeros((row_count, level_count))
            if path_losses is None
            else path_losses[start : start + _BATCH_SIZE],
        )
        _accumulate_losses(
            likelihood,
            tuple(grown.tree),
            (grown.node_stats, *grown.node_models[1:]),
            sample.columns.take(sample.rows[batch], axis=1),
            row_data,
            make_routing_buffers(grown.tree, row_count),
            is_paired,
            sums,
        )
    return sums


@jit_entry_point
def _accumulate_losses(
    likelihood: ArrayStruct,
    tree: Any,
    fits: Any,
    columns: Any,
    row_data: Any,
    routing_buffers: Any,
    is_paired: bool,
    sums: Any,
) -> None:
    (node_stats, models, slopes), (entries, spans, _) = fits, routing_buffers
    rows, y, offset, counts, row_losses = row_data
    for node_index in range(len(node_stats)):
        depth = tree[0][node_index].depth
        for k in range(spans[node_index, 0], spans[node_index, 1]):
            i = entries[k]
            weight, loss = counts[i], row_losses[i, depth - 1] if depth else 0.0
            for is_common in range(2 if is_paired and node_index else 1):
                model = (
                    node_stats[node_index].common_slope_model
                    if is_common
                    else node_stats[node_index].model
                )
                predictor = (
                    compute_log_odds(models, slopes, model, columns, i) + offset[i]
                )
                model_loss = likelihood.family.compute_unit_deviance(
                    likelihood.parameters[0], y[i], predictor
                )
                loss = (
                    loss - model_loss
                    if is_common
                    else model_loss + (loss if is_paired else 0.0)
                )
            row_losses[i, depth] = loss
            difference = loss - row_losses[i, 0]
            sums[node_index, WEIGHT] += weight
            sums[node_index, LOSS] += weight * loss
            sums[node_index, LOSS_SQUARED] += weight * loss * loss
            sums[node_index, LOSS_DIFFERENCE_SQUARED] += (
                weight * difference * difference
            )
        if spans[node_index, 0] < spans[node_index, 1] and tree[0][node_index].child:
            partition_node_rows(tree, node_index, columns, rows, routing_buffers)
