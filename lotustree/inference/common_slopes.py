"""Models in all leaves, with some slopes constrained to be equal."""

from typing import NamedTuple

import numpy as np

from lotustree.glm.block_elimination import (
    BlockElimination,
    eliminate_specific_blocks,
    minimize_with_step_halving,
)
from lotustree.glm.covariance import invert_information, scale_information
from lotustree.inference.rows import (
    build_design_matrix,
    get_offsets,
    select_complete_rows,
)
from lotustree.tree.aggregation import AggregatedData

_MAX_ITERATIONS, _TOLERANCE = 60, 1e-7
# Under separation a step can be of any magnitude; this many halvings cover float64.
_MAX_STEP_HALVINGS = 1100
# Relative to a column's information: the ridge that keeps aliased columns solvable, and
# the minimum eigenvalue that counts toward the rank.
_RIDGE, _ALIASING_TOLERANCE = 1e-11, 1e-8


class CommonSlopeFit(NamedTuple):
    """The estimates (leaves by terms), their deviance and the number of free ones."""

    params: np.ndarray
    deviance: float
    rank: int


class CommonSlopeModel:
    """The complete cases of each leaf, with regressors centred within the leaf.

    A pure leaf has no information on slopes, so it is excluded from the fit.
    `omitted_columns` lists, for each leaf, the columns that its model excludes.
    """

    def __init__(
        self,
        sample: AggregatedData,
        leaves: list[np.ndarray],
        columns: list[int],
        required: tuple[int, ...],
        omitted_columns: list[set[int]],
    ) -> None:
        self._sample, self._leaves, self._columns = sample, leaves, columns
        self._means = np.zeros((len(leaves), 1 + len(columns)))
        self._start = np.zeros_like(self._means)
        self._blocks, parameters = {}, sample.family.parameter_record
        for leaf_index, rows in enumerate(leaves):
            row_indices = select_complete_rows(
                sample, rows, {*required, *columns} - omitted_columns[leaf_index]
            )
            rate_rows = row_indices if len(row_indices) else rows
            totals = (
                sample.weights[rate_rows] @ sample.y[rate_rows],
                sample.weights[rate_rows].sum(),
            )
            self._start[leaf_index, 0] = (
                sample.family.compute_null_intercept(parameters, *totals)
                - get_offsets(sample, rate_rows).mean()
            )
            if not len(row_indices):
                continue
            x, counts = (
                build_design_matrix(sample, row_indices, columns),
                sample.weights[row_indices],
            )
            x[1:][np.isin(columns, list(omitted_columns[leaf_index]))] = 0.0
            # Subtracting the first value makes a constant column exactly 0.
            self._means[leaf_index, 1:] = (
                x[1:, 0] + (x[1:] - x[1:, :1]) @ counts / counts.sum()
            )
            x -= self._means[leaf_index, :, None]
            if sample.family.count_events(parameters, *totals):
                self._blocks[leaf_index] = (
                    x,
                    sample.y[row_indices],
                    counts,
                    get_offsets(sample, row_indices),
                )

    def fit(self, common_count: int) -> CommonSlopeFit:
        """Maximise the likelihood, with the last `common_count` slopes in common.

        Uses Newton's method with step halving.
        """
        specific_count = len(self._columns) + 1 - common_count
        deviance, (score, information) = self._compute_derivatives(self._start)
        rank = _compute_rank(information, specific_count)
        params, deviance, _ = minimize_with_step_halving(
            self._compute_derivatives,
            lambda _, derivatives: _solve_newton_step(derivatives, specific_count),
            (self._start, deviance, (score, information)),
            tolerance=_TOLERANCE,
            get_allowed_increase=lambda _: 1e-9,
            max_iterations=_MAX_ITERATIONS,
            max_step_halvings=_MAX_STEP_HALVINGS,
        )
        return CommonSlopeFit(params, deviance, rank)

    def predict_means(self, params: np.ndarray) -> np.ndarray:
        """Return the mean of each distinct row, with mean imputation."""
        sample, linear_predictor = self._sample, np.zeros(len(self._sample.rows))
        for k, row_indices in enumerate(self._leaves):
            x = (
                build_design_matrix(sample, row_indices, self._columns)
                - self._means[k, :, None]
            )
            linear_predictor[row_indices] = params[k] @ np.nan_to_num(x) + get_offsets(
                sample, row_indices
            )
        return sample.family.compute_mean(linear_predictor)

    def _compute_derivatives(
        self, params: np.ndarray
    ) -> tuple[float, tuple[np.ndarray, np.ndarray]]:
        """Return the deviance, and each leaf's score and information."""
        family = self._sample.family
        deviance, score = 0.0, np.zeros_like(params)
        information = np.zeros((*params.shape, params.shape[1]))
        for k, (x, y, counts, offset) in self._blocks.items():
            linear_predictor = params[k] @ x + offset
            weights, scores = family.compute_weights_and_scores(y, linear_predictor)
            scaled_counts = counts / family.dispersion
            deviance += scaled_counts @ family.compute_deviance(y, linear_predictor)
            score[k] = x @ (scaled_counts * scores)
            information[k] = x * (scaled_counts * weights) @ x.T
        return deviance, (score, information)


def _eliminate_specific_terms(
    information: np.ndarray, specific_count: int
) -> tuple[BlockElimination, np.ndarray, np.ndarray]:
    """Eliminate the first `specific_count` terms from each leaf's `information`.

    Also returns the Schur complement, and the common terms' sums of squares.
    """
    specific, common = slice(specific_count), slice(specific_count, None)
    common_information = information[:, common, common].sum(0)
    elimination, schur_complement = eliminate_specific_blocks(
        invert_information(information[:, specific, specific], ridge=_RIDGE),
        information[:, specific, common],
        common_information,
    )
    return elimination, schur_complement, common_information.diagonal()


def _solve_newton_step(
    derivatives: tuple[np.ndarray, np.ndarray], specific_count: int
) -> tuple[np.ndarray, float]:
    """Return the Newton step, leaves by terms, and the Newton decrement."""
    score, information = derivatives
    elimination, schur_complement, sums_of_squares = _eliminate_specific_terms(
        information, specific_count
    )
    step = np.empty_like(score)
    step[:, :specific_count], step[:, specific_count:] = elimination.solve_newton_step(
        score[:, :specific_count],
        score[:, specific_count:].sum(0),
        invert_information(schur_complement, sums_of_squares, _RIDGE),
    )
    return step, float(np.vdot(step, score))


def _compute_rank(information: np.ndarray, specific_count: int) -> int:
    blocks = (
        scale_information(information[:, :specific_count, :specific_count])[0],
        scale_information(*_eliminate_specific_terms(information, specific_count)[1:])[
            0
        ],
    )
    return sum(
        int(np.sum(np.linalg.eigvalsh(block) > _ALIASING_TOLERANCE)) for block in blocks
    )
