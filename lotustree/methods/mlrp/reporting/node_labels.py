"""The text of an MLRP leaf in the tree plot."""

import numpy as np

from lotustree.methods.mlrp.reporting.records import MlrpDescription
from lotustree.reporting.effect_labels import join_without_breaks
from lotustree.reporting.numbers import format_count

_MAX_LINES = 7
TREE_LEGEND = "Leaves give each class's count (fitted probability)."


def format_leaf_lines(model: MlrpDescription, node_index: int) -> list[str]:
    """List the classes in their own order; of many, pool the least probable."""
    probabilities = model.estimates.class_probabilities[node_index]
    counts = model.description.node_counts.class_counts[node_index]
    order = np.argsort(-probabilities, kind="stable").tolist()
    shown_count = len(order) if len(order) <= _MAX_LINES else _MAX_LINES - 1
    groups = [(model.labels[k], [k]) for k in sorted(order[:shown_count])]
    if pooled := order[shown_count:]:
        groups.append((f"{len(pooled)} more", pooled))
    lines = []
    for label, classes in groups:
        count, probability = counts[classes].sum(), probabilities[classes].sum()
        cell = join_without_breaks(f"{format_count(count)} ({probability:.2f})")
        lines.append(f"{label}: {cell}")
    return lines
