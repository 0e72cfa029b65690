"""The squared bias of penalized estimates, which the bootstrap does not capture."""

import numpy as np

from lotustree.glm.covariance import compute_generalized_inverse
from lotustree.inference.rows import (
    build_design_matrix,
    get_node_row_indices,
    get_offsets,
)
from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.grower import GrownTree
from lotustree.tree.aggregation import AggregatedData


def estimate_squared_bias(
    grown: GrownTree, sample: AggregatedData, config: SearchConfig
) -> dict[int, np.ndarray]:
    """Return the matrix b b' to add to each leaf's covariance, by node index.

    The bias b is estimated by I^-1 U, one Newton step toward the unpenalized fit, which
    is finite under separation. Shared terms have the root's bias.
    """
    rows, node_models = get_node_row_indices(grown.tree, sample), grown.node_models
    root_bias, squared_biases = np.zeros(len(sample.regressors)), {}
    for node_index in sorted({0, *np.flatnonzero(grown.tree.is_leaf).tolist()}):
        terms, row_indices = (
            np.sort(
                node_models.get_terms(node_models.first[node_index]), order="column"
            ),
            rows[node_index],
        )
        x = build_design_matrix(sample, row_indices, terms["column"])
        x[1:] = np.nan_to_num(x[1:] - terms["mean"][:, None])
        params = np.append(
            node_models.models["intercept"][node_models.first[node_index]],
            terms["slope"],
        )
        weights, scores = sample.weights[row_indices] * np.array(
            sample.family.compute_weights_and_scores(
                sample.y[row_indices], params @ x + get_offsets(sample, row_indices)
            )
        )
        is_free = np.append(
            True, ~config.is_shared(terms["column"]) | (node_index == 0)
        )
        bias, x = np.append(0, root_bias[terms["column"]]), x[is_free]
        information = x * weights @ x.T
        bias[is_free] = compute_generalized_inverse(information)[0] @ (x @ scores)
        if node_index == 0:
            root_bias[terms["column"]] = bias[1:]
        if grown.tree.is_leaf[node_index]:
            squared_biases[node_index] = np.outer(bias, bias)
    return squared_biases
