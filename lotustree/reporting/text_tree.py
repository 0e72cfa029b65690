"""Select the nodes of a tree to display, and format them as an indented table."""

import heapq
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lotustree.reporting.conditions import (
    format_full_set,
    format_truncated_set,
    get_branch_conditions,
)
from lotustree.reporting.document import Row, Table
from lotustree.reporting.numbers import (
    format_count,
    format_deviance,
    format_percentage,
    format_quantity,
    format_significant,
)
from lotustree.reporting.records import TreeDescription


def select_visible_nodes(
    description: TreeDescription,
    max_leaves: int | None,
    root_index: int = 0,
    max_depth: int | None = None,
) -> tuple[list[int], set[int]]:
    """Expand nodes from `root_index`, largest first, up to `max_leaves` terminal nodes.

    Returns the visible node indices in preorder, and the set of those expanded.
    `max_depth` is relative to `root_index`.
    """
    left_children = description.tree.nodes["child"].tolist()
    row_counts = description.node_counts.class_counts.sum(axis=1)
    expanded: set[int] = set()
    heap = [(0.0, root_index, 0)]
    while heap and len(expanded) + 1 != max_leaves:
        _, node_index, depth = heapq.heappop(heap)
        if (left := left_children[node_index]) and depth != max_depth:
            expanded.add(node_index)
            for child in left, left + 1:
                heapq.heappush(heap, (-row_counts[child], child, depth + 1))
    preorder, stack = [], [root_index]
    while stack:
        preorder.append(node_index := stack.pop())
        if node_index in expanded:
            stack += [left_children[node_index] + 1, left_children[node_index]]
    return preorder, expanded


def count_descendant_leaves(description: TreeDescription) -> np.ndarray:
    """Count the leaves in each node's subtree."""
    tree = description.tree
    return tree.sum_over_descendants(tree.is_leaf.astype(np.int64))


def select_largest_indices(sizes: np.ndarray, max_count: int | None) -> np.ndarray:
    """Return the indices of the `max_count` largest `sizes`, in increasing order."""
    return np.sort(np.argsort(-sizes, kind="stable")[:max_count])


def select_largest_leaves(
    description: TreeDescription, max_leaves: int | None
) -> list[int]:
    """Return the node indices of the `max_leaves` largest leaves, in preorder."""
    preorder, expanded = select_visible_nodes(description, None)
    leaves = [node_index for node_index in preorder if node_index not in expanded]
    row_counts = description.node_counts.class_counts[leaves].sum(axis=1)
    return [leaves[k] for k in select_largest_indices(row_counts, max_leaves)]


def format_node_counts(description: TreeDescription, node_index: int) -> str:
    """Format ``events/rows`` for a binary response, and otherwise the row count."""
    counts = description.node_counts.class_counts[node_index]
    rows = format_count(counts.sum())
    return f"{format_count(counts[1])}/{rows}" if description.is_binary else rows


def format_node_title(description: TreeDescription, node_index: int) -> str:
    """Format a node's number and counts, for a plot."""
    prefix = "" if description.is_binary else "n = "
    counts = format_node_counts(description, node_index)
    title = f"Node {description.tree.numbers[node_index]}: {prefix}{counts}"
    if description.is_binary and description.node_counts.is_weighted:
        title += f", weighted {format_node_mean(description, node_index)}"
    return title


def format_node_mean(description: TreeDescription, node_index: int) -> str:
    """Format a node's event rate as a percentage, or its mean response."""
    mean = description.get_mean(node_index)
    return (
        format_percentage(mean)
        if description.is_binary
        else format_significant(mean, 4)
    )


def make_tree_table(
    description: TreeDescription,
    deviance: np.ndarray,
    *,
    remark: Callable[[int], str] = lambda node_index: "",
    columns: Mapping[str, Sequence[str]] | None = None,
    note: str = "",
    max_leaves: int | None = 12,
) -> Table:
    """Tabulate the nodes in preorder, indented by depth.

    `deviance` and the extra `columns` are indexed by node, and `remark` maps a node
    index to the text under its row. With `max_leaves` None no subtree is collapsed.
    """
    tree, columns = description.tree, columns or {}
    preorder, expanded = select_visible_nodes(description, max_leaves)
    conditions = get_branch_conditions(description)
    leaf_counts = count_descendant_leaves(description)
    format_set = format_full_set if max_leaves is None else format_truncated_set
    rows = []
    for index in preorder:
        rule = conditions[index].format_text(format_set) if index else "all rows"
        label = f"{tree.numbers[index]}) {rule}"
        is_collapsed = leaf_counts[index] > 1 and index not in expanded
        if is_collapsed:
            label += f" [{format_count(leaf_counts[index])} leaves]"
        elif index not in expanded:
            label += " *"
        cells = [label, format_node_counts(description, index)]
        if description.mean_label:
            cells.append(format_node_mean(description, index))
        cells += [values[index] for values in columns.values()]
        cells.append(format_deviance(deviance[index], 1))
        depth = int(tree.nodes["depth"][index])
        rows.append(Row(cells, depth, "" if is_collapsed else remark(index)))
    notes = ["* marks a leaf.", note]
    if len(preorder) < len(tree.nodes):
        notes.append(
            f"The tree has {format_quantity(leaf_counts[0], 'leaf', 'leaves')}; "
            "summary(detail=True), nodes and plot_tree(node=...) show the collapsed "
            "subtrees."
        )
    count_headers = ["events/n" if description.is_binary else "n"]
    count_headers += filter(None, [description.mean_label])
    header = ["node) rule", *count_headers, *columns, "deviance"]
    return Table("Tree", header, rows, " ".join(filter(None, notes)))
