"""Store the rows' scores, and sum scores and information over lists of rows."""

from typing import Any

from lotustree._jit.decorators import jit_internal
from lotustree._jit.simd import (
    SIMD_WIDTH,
    broadcast_scalar,
    load_vector,
    prefetch_item,
    store_vector,
)
from lotustree.glm.family import DESIGN, WEIGHT, WORKING_WEIGHT
from lotustree.glm.irls_kernel import RESIDUALS, compute_score_and_information
from lotustree.glm.linear_algebra import add_layer, clear_layer, factorize_information
from lotustree.glm.newton import copy_fit
from lotustree.glm.score_tests.workspace import (
    NODE_FACTOR_LAYER,
    NODE_LAYER,
    SCORE_SLOT,
    ScoreWorkspace,
)
from lotustree.glm.solver import BLOCK_SIZE, CURRENT_LAYER, Solver

# The weight of a row's squared residual in its variance; the model's variance has the
# rest. With 1/3, a score statistic matches the likelihood ratio to the third order, so
# neither rare events nor an outlier can inflate it (compare Bernstein's inequality).
EMPIRICAL_WEIGHT = 1 / 3
# This many rows stay in the first-level cache while every tile reads them.
_CHUNK_SIZE = 64


@jit_internal
def store_row_scores(
    solver: Solver, tests: ScoreWorkspace, slot: int, empirical_weight: float
) -> None:
    """Fill `tests.rows` for the rows of the fit in `slot`, at its estimates.

    A row's variance mixes the model's with the squared residual, which has the
    proportion `empirical_weight`, unless a sandwich will replace it.
    """
    copy_fit(solver, slot, SCORE_SLOT)  # a pass overwrites a fit's totals
    fit, block = solver.fits[SCORE_SLOT], solver.block
    size = fit.parameter_count
    empirical_weight = 0.0 if tests.has_unknown_variance else empirical_weight
    for start in range(fit.lo, fit.hi, BLOCK_SIZE):
        stop = min(start + BLOCK_SIZE, fit.hi)
        compute_score_and_information(
            solver, SCORE_SLOT, start, stop, RESIDUALS, CURRENT_LAYER
        )
        for i in range(stop - start):
            row_index = start + i
            if fit.order_row >= 0:
                row_index = solver.order[fit.order_row, row_index]
            row = tests.rows[row_index]
            for j in range(size):
                row[j] = block[DESIGN + j, i]
            variance = block[WORKING_WEIGHT, i]
            score, row[size] = variance * block[DESIGN + size, i], 0.0
            if variance > 0:
                empirical = score * score / block[WEIGHT, i]
                variance += empirical_weight * (empirical - variance)
                row[size] = score / variance
            row[tests.weight_index] = variance


@jit_internal
def sum_node_scores(solver: Solver, tests: ScoreWorkspace, lo: int, hi: int) -> None:
    """Sum the stored rows lo:hi into NODE_LAYER, and factorize that sum."""
    state, size = tests.state[0], solver.fits[SCORE_SLOT].parameter_count
    if tests.has_unknown_variance:
        _scale_to_dispersion(solver, tests, lo, hi)
    clear_layer(solver, NODE_LAYER, size)
    rows, order = tests.rows, tests.identity_order
    add_row_products(solver, NODE_LAYER, size, rows, tests.weight_index, order, lo, hi)
    add_layer(solver, NODE_LAYER, NODE_FACTOR_LAYER, size, True)
    state.null_statistic, state.null_rank = factorize_information(
        solver, SCORE_SLOT, NODE_FACTOR_LAYER, size, True
    )


@jit_internal
def _scale_to_dispersion(
    solver: Solver, tests: ScoreWorkspace, lo: int, hi: int
) -> None:
    """Store the squared scores of the rows lo:hi, and scale their weights to match."""
    size, counts = (
        solver.fits[SCORE_SLOT].parameter_count,
        solver.data[solver.count_column],
    )
    empirical = expected = unit_count = 0.0
    for i in range(lo, hi):
        row = tests.rows[i]
        score = row[tests.weight_index] * row[size]
        row[tests.weight_index - 1] = score * score / counts[i]
        empirical += row[tests.weight_index - 1]
        expected += row[tests.weight_index]
        unit_count += counts[i] if row[tests.weight_index] > 0 else 0.0
    tests.state[0].cluster_count = int(unit_count)
    for i in range(lo, hi if empirical > 0 else 0):
        tests.rows[i, tests.weight_index] *= empirical / expected
        tests.rows[i, size] *= expected / empirical


@jit_internal
def add_row_products(
    solver: Solver,
    layer: int,
    size: int,
    rows: Any,
    weight_index: int,
    order: Any,
    start: int,
    stop: int,
) -> None:
    """Add the information and score of ``rows[order[start:stop]]`` to `layer`.

    `size` is the number of parameters. Tiles at the edge write entries that are not
    used.
    """
    matrix, layer_start = solver.matrix, layer * solver.width
    for chunk_start in range(start, stop, _CHUNK_SIZE):
        chunk_stop = min(chunk_start + _CHUNK_SIZE, stop)
        for j in range(0, size, 4):
            for k in range(j & -SIMD_WIDTH, size + 1, SIMD_WIDTH):
                sum0 = load_vector(matrix, layer_start + j, k)
                sum1 = load_vector(matrix, layer_start + j + 1, k)
                sum2 = load_vector(matrix, layer_start + j + 2, k)
                sum3 = load_vector(matrix, layer_start + j + 3, k)
                for i in range(chunk_start, chunk_stop):
                    row = order[i]
                    if j == 0 and i + _CHUNK_SIZE < stop:
                        prefetch_item(rows, order[i + _CHUNK_SIZE], k)
                    weighted = load_vector(rows, row, k) * rows[row, weight_index]
                    sum0 += weighted * rows[row, j]
                    sum1 += weighted * rows[row, j + 1]
                    sum2 += weighted * rows[row, j + 2]
                    sum3 += weighted * rows[row, j + 3]
                store_vector(matrix, layer_start + j, k, sum0)
                store_vector(matrix, layer_start + j + 1, k, sum1)
                store_vector(matrix, layer_start + j + 2, k, sum2)
                store_vector(matrix, layer_start + j + 3, k, sum3)


@jit_internal
def add_row_margins(
    solver: Solver, tests: ScoreWorkspace, layer: int, order: Any, start: int, stop: int
) -> None:
    """Like `add_row_products`, for only the first row, the diagonal and the score.

    The cost is linear in the number of parameters.
    """
    matrix, layer_start = solver.matrix, layer * solver.width
    rows, sums = tests.rows, tests.vectors
    size = solver.fits[SCORE_SLOT].parameter_count
    for chunk_start in range(start, stop, _CHUNK_SIZE):
        for k in range(0, size, SIMD_WIDTH):
            first_row = diagonal = score = broadcast_scalar(0.0)
            for i in range(chunk_start, min(chunk_start + _CHUNK_SIZE, stop)):
                row = order[i]
                x = load_vector(rows, row, k)
                weighted = x * rows[row, tests.weight_index]
                first_row += weighted * rows[row, 0]
                diagonal += weighted * x
                score += weighted * rows[row, size]
            store_vector(sums, 0, 0, first_row)
            store_vector(sums, 1, 0, diagonal)
            for j in range(k, min(k + SIMD_WIDTH, size)):
                matrix[layer_start, j] += sums[0, j - k] if j else 0.0
                matrix[layer_start + j, j] += sums[1, j - k]
            store_vector(sums, 0, 0, score)
            for j in range(k, min(k + SIMD_WIDTH, size)):
                matrix[layer_start + j, size] += sums[0, j - k]
