"""Variable importance from the lack-of-fit tests of the node models."""

import numpy as np
from scipy.special import ndtri_exp

from lotustree.tree.structure import Tree


def compute_importance(tree: Tree, log_p: np.ndarray) -> np.ndarray:
    """Aggregate lack-of-fit tests over the tree; `log_p` is nodes by variables.

    A test contributes the chi-square(1) quantile of its p-value, minus the null
    expectation 1. A node takes the maximum of its value and the sum of its children's,
    so that lack of fit that a split does not remove counts only once.
    """
    evidence = np.nan_to_num(ndtri_exp(log_p - np.log(2)) ** 2 - 1)
    for node_index in np.flatnonzero(~tree.is_leaf)[::-1]:
        child = tree.nodes["child"][node_index]
        evidence[node_index] = np.maximum(
            evidence[node_index], evidence[child] + evidence[child + 1]
        )
    return np.maximum(evidence[0], 0)
