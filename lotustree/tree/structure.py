"""A binary tree in flat arrays, which compiled code can grow and read."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lotustree.tree.split import Branching, Split

# Heap numbers must fit in 64 bits.
MAX_DEPTH = 60

NODE_DTYPE = np.dtype(
    [
        ("number", "i8"),  # heap number: the children of k are 2k and 2k + 1
        ("parent", "i8"),  # index of the parent; -1 at the root
        ("child", "i8"),  # index of the left child (the right is next); 0 at a leaf
        ("depth", "i8"),
        ("start", "i8"),  # splits[start:stop] are its split and surrogates
        ("stop", "i8"),
        ("default_left", "?"),
    ],
    align=True,
)
SPLIT_DTYPE = np.dtype(
    [
        ("column", "i8"),
        ("kind", "i8"),
        ("cut", "f8"),
        ("start", "i8"),  # levels[start:stop] are its levels, by increasing code
        ("stop", "i8"),
        ("reverse", "?"),
    ],
    align=True,
)
LEVEL_DTYPE = np.dtype([("code", "i4"), ("left", "?")], align=True)


class Tree(NamedTuple):
    """The structure and splits of a tree, without its models.

    Code refers to a node by its index in `nodes`, where a parent precedes its children;
    users see heap numbers. Each method stores its node data in arrays by node index.
    """

    nodes: np.ndarray
    splits: np.ndarray
    levels: np.ndarray

    @classmethod
    def from_branchings(cls, branchings: Mapping[int, Branching]) -> Tree:
        """Build a tree, in heap order, from its internal nodes by heap number."""
        numbers = sorted({1, *(2 * k + side for k in branchings for side in (0, 1))})
        index_map = {number: i for i, number in enumerate(numbers)}
        nodes = []
        splits: list[tuple] = []
        levels: list[tuple] = []
        for number in numbers:
            branching = branchings.get(number, Branching((), False))
            start = len(splits)
            for split in branching.splits:
                sides = [(code, True) for code in split.left]
                sides += [(code, False) for code in split.right]
                level_range = len(levels), len(levels) + len(sides)
                splits.append(
                    (split.column, split.kind, split.cut, *level_range, split.reverse)
                )
                levels += sorted(sides)
            links = index_map.get(number // 2, -1), index_map.get(2 * number, 0)
            depth = number.bit_length() - 1
            nodes.append(
                (number, *links, depth, start, len(splits), branching.default_left)
            )
        return cls(
            np.array(nodes, NODE_DTYPE),
            np.array(splits, SPLIT_DTYPE),
            np.array(levels, LEVEL_DTYPE),
        )

    @property
    def numbers(self) -> np.ndarray:
        """The heap number of each node."""
        return self.nodes["number"]

    @property
    def is_leaf(self) -> np.ndarray:
        """Whether each node is a leaf."""
        return self.nodes["child"] == 0

    def get_split(self, index: int) -> Split:
        """Return one of `splits`, with its levels."""
        column, kind, cut, start, stop, reverse = self.splits[index].tolist()
        levels = self.levels[start:stop]
        left = tuple(levels["code"][levels["left"]].tolist())
        right = tuple(levels["code"][~levels["left"]].tolist())
        return Split(column, kind, cut, left, right, reverse)

    def get_branching(self, node_index: int) -> Branching:
        """Return the primary split and surrogates of an internal node."""
        node = self.nodes[node_index]
        splits = map(self.get_split, range(node["start"], node["stop"]))
        return Branching(tuple(splits), bool(node["default_left"]))

    def get_branchings(self) -> dict[int, Branching]:
        """Return the internal nodes by heap number; inverts `from_branchings`."""
        internal_nodes = np.flatnonzero(~self.is_leaf).tolist()
        return {int(self.numbers[i]): self.get_branching(i) for i in internal_nodes}

    def extract_subtree(self, keep_split: np.ndarray) -> tuple[Tree, np.ndarray]:
        """Prune the tree to the splits marked in `keep_split`.

        A marked node's ancestors must be marked too. Returns the subtree, in heap
        order, and the index in this tree of each of its nodes.
        """
        keep_split = keep_split & ~self.is_leaf
        is_kept = keep_split[self.nodes["parent"]]
        is_kept[0] = True
        kept_nodes = np.flatnonzero(is_kept)
        kept_nodes = kept_nodes[np.argsort(self.numbers[kept_nodes])]
        index_map = np.zeros(len(is_kept), np.int64)
        index_map[kept_nodes] = np.arange(len(kept_nodes))
        nodes = self.nodes[kept_nodes]
        nodes["parent"][1:] = index_map[nodes["parent"][1:]]
        nodes["child"] = np.where(keep_split[kept_nodes], index_map[nodes["child"]], 0)
        nodes["stop"] = np.where(keep_split[kept_nodes], nodes["stop"], nodes["start"])
        return Tree(nodes, self.splits, self.levels), kept_nodes

    def sum_over_descendants(self, values: np.ndarray) -> np.ndarray:
        """Add each node's `values` (the first axis) to all its ancestors'."""
        totals = np.array(values)
        depth, parent = self.nodes["depth"], self.nodes["parent"]
        for level in range(depth.max(), 0, -1):
            node_indices = np.flatnonzero(depth == level)
            np.add.at(totals, parent[node_indices], totals[node_indices])
        return totals

    def get_leaf_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's range of leaf indices, counted from left to right."""
        depth = self.nodes["depth"]
        # Shifted to the maximum depth, each node's leaves have contiguous heap numbers.
        starts = self.numbers << (depth.max() - depth)
        stops = (self.numbers + 1) << (depth.max() - depth)
        edges = np.sort(starts[self.is_leaf])
        return np.searchsorted(edges, starts), np.searchsorted(edges, stops)

    def sort_rows_by_leaf(self, leaf_of_row: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the row indices sorted by leaf, and each node's start and stop."""
        starts, stops = self.get_leaf_ranges()
        # numpy uses radix sort for small integer types.
        rank = starts.astype(np.min_scalar_type(stops[0]))[leaf_of_row]
        rows = np.argsort(rank, kind="stable")
        boundaries = np.append(0, np.cumsum(np.bincount(rank, minlength=stops[0])))
        return rows, boundaries[starts], boundaries[stops]

    def get_node_rows(self, leaf_of_row: np.ndarray) -> list[np.ndarray]:
        """Return each node's row indices, given each row's leaf as a node index."""
        rows, start, stop = self.sort_rows_by_leaf(leaf_of_row)
        return [rows[begin:end] for begin, end in zip(start, stop, strict=True)]
