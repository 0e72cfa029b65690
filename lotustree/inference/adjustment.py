"""The adjustment of a method's covariance for model selection."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy import sparse

from lotustree.tree.structure import Tree

# The resolved `selection` argument. "refit" marks estimates from rows that the search
# did not use.
Selection = Literal["conditional", "bootstrap", "honest", "ignore", "refit"]
ADJUSTED_SELECTIONS = ("conditional", "bootstrap")


@dataclass(frozen=True)
class SelectionAdjustment:
    """Replaces a covariance V by ``factor^2 V + sum(b b')``, with one b per split.

    Attributes
    ----------
    factor : float
        The multiplier of every standard error, from the bootstrap.
    error : float
        The relative Monte Carlo error of the adjusted standard errors.
    replicates : int
        The number of bootstrap samples.
    added : dict
        A further matrix to add to each leaf's own covariance, by node index.
    leaf_biases : dict
        By node index, ``[ancestor, coefficient]``: the part of each ancestor's b in a
        leaf's own coefficients. The leaf's parent is first, and the root last.
    shared_biases : ndarray or None
        ``[node, component]``: the part of each b in the parameters that leaves share.
    """

    factor: float = 1.0
    error: float = 0.0
    replicates: int = 0
    added: dict[int, np.ndarray] = field(default_factory=dict)
    leaf_biases: dict[int, np.ndarray] = field(default_factory=dict)
    shared_biases: np.ndarray | None = None

    def adjust_for_selection(
        self, covariance: np.ndarray, leaf: int | None = None
    ) -> np.ndarray:
        """Scale `covariance`; if it is of `leaf`'s primary model, add its matrices."""
        adjusted = self.factor**2 * covariance
        if leaf in self.leaf_biases:
            adjusted = adjusted + self.leaf_biases[leaf].T @ self.leaf_biases[leaf]
        return adjusted + self.added[leaf] if leaf in self.added else adjusted


def list_ancestors(tree: Tree, node_index: int) -> list[int]:
    """Return the node indices of a node's ancestors, from its parent to the root."""
    parents, ancestors = tree.nodes["parent"], []
    while node_index:
        ancestors.append(node_index := int(parents[node_index]))
    return ancestors


def stack_leaf_biases(tree: Tree, biases: Mapping[int, np.ndarray]) -> sparse.csc_array:
    """Return ``[node, coefficient]``, with the leaves in the order of `biases`."""
    node_indices = [
        np.tile(np.array(list_ancestors(tree, leaf), int), values.shape[1])
        for leaf, values in biases.items()
    ]
    column_sizes = [np.full(values.shape[1], len(values)) for values in biases.values()]
    column_stops = np.concatenate(column_sizes).cumsum()
    return sparse.csc_array(
        (
            np.concatenate([values.T.ravel() for values in biases.values()]),
            np.concatenate(node_indices),
            np.append(0, column_stops),
        ),
        (len(tree.nodes), len(column_stops)),
    )
