"""Select the logistic model's covariates, stepwise or by CART importance."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lotustree.glm.covariance import compute_generalized_inverse
from lotustree.glm.profiled_information import ProfiledInformation
from lotustree.methods.hybrid.search.grower import GrownTree
from lotustree.methods.hybrid.search.logistic import LeafInterceptFit, LogisticFitter
from lotustree.tree.aggregation import AggregatedData

# A variable that is only a surrogate needs this proportion of the maximum importance.
_MIN_RELATIVE_IMPORTANCE = 0.05
# Score and Wald statistics only approximate a refit, so a move is also refitted if its
# predicted AIC increase is below this margin per parameter.
_SCREENING_MARGIN = 1.0


def compute_importance(
    grown_tree: GrownTree, is_split: np.ndarray, variable_count: int
) -> np.ndarray:
    """Return each variable's total gain in the subtree defined by `is_split`.

    A surrogate receives the primary split's gain times its adjusted agreement.
    """
    nodes = grown_tree.tree.nodes[is_split]
    split_counts = nodes["stop"] - nodes["start"]
    primary_indices = np.repeat(nodes["start"], split_counts)
    rank = np.arange(len(primary_indices)) - np.repeat(
        np.cumsum(split_counts) - split_counts, split_counts
    )
    split_stats = grown_tree.split_stats[primary_indices + rank]
    gains = grown_tree.split_stats["gain"][primary_indices] * np.where(
        rank, split_stats["adjusted_agreement"], 1.0
    )
    return np.bincount(split_stats["variable"], gains, variable_count).astype(float)


def find_unimportant_columns(
    grown_tree: GrownTree, is_split: np.ndarray, data: AggregatedData
) -> set[int]:
    """Return the columns of the regressors that the tree found unimportant.

    A split variable is important if it is a primary split, a competitor at the root, or
    a surrogate above `_MIN_RELATIVE_IMPORTANCE`.
    """
    nodes, split_variables = grown_tree.tree.nodes, grown_tree.split_stats["variable"]
    importance = compute_importance(grown_tree, is_split, len(data.variables))
    is_important = importance > _MIN_RELATIVE_IMPORTANCE * importance.max(initial=0.0)
    is_important[split_variables[nodes["start"][is_split]]] = True
    if nodes["child"][0]:
        is_important[split_variables[nodes["start"][0]]] = True
        is_important[
            split_variables[
                nodes["stop"][0] : grown_tree.node_stats["competitor_stop"][0]
            ]
        ] = True
    unimportant_names = {
        variable.name
        for variable, is_selected in zip(data.variables, is_important, strict=True)
        if not is_selected
    }
    return {
        regressor.column
        for regressor in data.regressors
        if regressor.term in unimportant_names
    }


class _StepwiseMove(NamedTuple):
    """The addition or removal of one block of terms."""

    predicted_aic_decrease: float  # from a score or Wald statistic
    block: np.ndarray
    added_parameter_count: int  # negative for a removal


def select_stepwise(
    logistic_fitter: LogisticFitter,
    term_blocks: Sequence[np.ndarray],
    initial_fit: LeafInterceptFit,
) -> LeafInterceptFit:
    """Add or remove one of `term_blocks` at a time, while the AIC decreases."""
    # Blocks of equal size are screened together, as the rows of one array.
    sizes = sorted({len(block) for block in term_blocks})
    block_groups = [
        np.array([block for block in term_blocks if len(block) == size])
        for size in sizes
    ]
    fit = logistic_fitter.fit_approximate(initial_fit, initial_fit.term_indices)
    visited = {fit.term_indices.tobytes()}
    while True:
        moves = _screen_stepwise_moves(
            logistic_fitter.compute_information(fit), block_groups, fit
        )
        for move in sorted(moves, key=lambda move: -move.predicted_aic_decrease):
            term_indices = np.setxor1d(fit.term_indices, move.block)
            if term_indices.tobytes() in visited:
                continue
            candidate_fit = logistic_fitter.fit_approximate(fit, term_indices)
            if candidate_fit.deviance + 2 * move.added_parameter_count < fit.deviance:
                fit = candidate_fit
                visited.add(term_indices.tobytes())
                break
        else:
            return fit


def _screen_stepwise_moves(
    information: ProfiledInformation,
    block_groups: Sequence[np.ndarray],
    fit: LeafInterceptFit,
) -> Iterator[_StepwiseMove]:
    """Yield the moves that may decrease the AIC.

    The predicted decrease is ``2 df - Wald`` for a removal and ``score - 2 df`` for an
    addition. Each array of `block_groups` holds term blocks of equal size.
    """
    x, sums_of_squares, included = (
        information.x,
        information.sums_of_squares,
        fit.term_indices,
    )
    cross_information = x @ (x[included] * information.variance).T
    covariance, rank = compute_generalized_inverse(
        cross_information[included], sums_of_squares[included]
    )
    projection = cross_information @ covariance
    score = information.score - projection @ information.score[included]

    def compute_rank_without(block_indices: np.ndarray) -> np.ndarray:
        remaining = np.delete(included, block_indices)
        return compute_generalized_inverse(
            np.delete(cross_information[remaining], block_indices, axis=1),
            sums_of_squares[remaining],
        )[1]

    for block_group in block_groups:
        is_included = np.isin(block_group[:, 0], included)
        removals, additions = block_group[is_included], block_group[~is_included]

        block_indices = np.searchsorted(included, removals)
        block_covariance = covariance[
            block_indices[:, :, None], block_indices[:, None, :]
        ]
        precision, df = compute_generalized_inverse(
            block_covariance, block_covariance.diagonal(axis1=1, axis2=2)
        )
        if rank < len(included):
            df = rank - np.array(
                [compute_rank_without(indices) for indices in block_indices], np.int64
            )
        yield from _filter_moves(
            2 * df - _compute_quadratic_forms(precision, fit.slopes[removals]),
            removals,
            -df,
        )

        partial_information = (x[additions] * information.variance) @ x[
            additions
        ].swapaxes(1, 2)
        partial_information -= projection[additions] @ cross_information[
            additions
        ].swapaxes(1, 2)
        inverse, df = compute_generalized_inverse(
            partial_information, 1e3 * sums_of_squares[additions]
        )
        aic_decrease = np.where(
            df, _compute_quadratic_forms(inverse, score[additions]) - 2 * df, -np.inf
        )
        yield from _filter_moves(aic_decrease, additions, df)


def _compute_quadratic_forms(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("bj,bjk,bk->b", vectors, matrices, vectors)


def _filter_moves(
    aic_decrease: np.ndarray,
    term_blocks: np.ndarray,
    added_parameter_counts: np.ndarray,
) -> Iterator[_StepwiseMove]:
    is_retained = aic_decrease > -_SCREENING_MARGIN * np.maximum(
        np.abs(added_parameter_counts), 1
    )
    return map(
        _StepwiseMove,
        aic_decrease[is_retained],
        term_blocks[is_retained],
        added_parameter_counts[is_retained],
        strict=True,
    )
