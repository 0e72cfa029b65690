"""One IRLS pass over a range of rows: the deviance, score and Fisher information.

Nearly all of a search's time is spent here.
"""

import math
from typing import Any

from lotustree._jit.decorators import jit_internal
from lotustree._jit.simd import (
    SIMD_WIDTH,
    add_reduced_sums,
    broadcast_scalar,
    gather_vector,
    get_lane_indices,
    load_vector,
    prefetch_item,
    reduce_sum,
    select_equal,
    select_greater,
    store_vector,
)
from lotustree.glm.family import (
    DESIGN,
    LEVERAGE,
    LINEAR_PREDICTOR,
    OFFSET,
    RESPONSE,
    WEIGHT,
    WORKING_WEIGHT,
)
from lotustree.glm.linear_algebra import clear_layer
from lotustree.glm.solver import (
    BLOCK_SIZE,
    DEVIANCE,
    FACTOR_LAYER,
    RESPONSE_SUM,
    TOTAL_WEIGHT,
    Solver,
)

# The modes of a pass.
LIKELIHOOD = 0
GRAM = 1  # X'WX with the rows' weights as W, and no score
FIRTH = 2  # Firth's modified score, given the factorized information in FACTOR_LAYER
DIVERGENCE_CHECK = 3  # only count the rows that diverge under the latest step
RESIDUALS = 4  # no cross-products; the caller reads the last block
LEAVE_ONE_OUT = 5  # only the deviance of rows left out, given FACTOR_LAYER as for FIRTH

# Smaller ranges of rows stay in the CPU's cache.
_MIN_ROWS_TO_PREFETCH = 4000
# A row that alone determines a coefficient would otherwise move infinitely far.
_MAX_HAT_VALUE = 0.95


@jit_internal
def compute_score_and_information(
    solver: Solver, slot: int, row_start: int, row_stop: int, mode: int, layer: int
) -> float:
    """Write X'WX and X'Wz to `layer`, and return the deviance.

    X is the centered design matrix of the fit in `slot`, on the rows from `row_start`
    to `row_stop`. W holds the working weights and z the working residuals, so X'WX is
    the Fisher information and X'Wz the score (McCullagh and Nelder 1989, section
    2.5). `mode` selects a variant. Rows with a missing regressor are omitted, unless
    the fit is penalized.
    """
    fit, block, matrix = solver.fits[slot], solver.block, solver.matrix
    size, layer_start = fit.parameter_count, layer * solver.width
    zero = broadcast_scalar(0.0)
    clear_layer(solver, layer, size)
    deviance = total_weight = response_sum = misclassified = diverging_count = zero
    family, prefetches = solver.family, row_stop - row_start > _MIN_ROWS_TO_PREFETCH
    for start in range(row_start, row_stop, BLOCK_SIZE):
        row_count = min(row_stop - start, BLOCK_SIZE)
        _load_block(solver, slot, start, row_count, mode)
        if mode == DIVERGENCE_CHECK:
            diverging_count += family.count_diverging_rows(
                solver.family_parameters[0], block, row_count
            )
            continue
        if mode in (FIRTH, LEAVE_ONE_OUT):
            _compute_leverages(solver, fit.free_count, DESIGN + size + 1, row_count)
        if mode == LEAVE_ONE_OUT:
            _leave_rows_out(solver, DESIGN + size, row_count)
        for i in range(0, row_count, SIMD_WIDTH):
            weight = load_vector(block, WEIGHT, i)
            total_weight += weight
            response_sum += weight * load_vector(block, RESPONSE, i)
            for j in range(1, size if prefetches else 0):
                column = solver.terms[slot, j].column
                prefetch_item(solver.data, column, start + BLOCK_SIZE + i)
        # As one more column of the design, the working residual yields the score.
        block_deviance, block_misclassified = family.evaluate_block(
            solver.family_parameters[0], block, row_count, DESIGN + size, mode == FIRTH
        )
        deviance += block_deviance
        misclassified += block_misclassified
        for i in range(0, row_count if mode == GRAM else 0, SIMD_WIDTH):
            store_vector(block, WORKING_WEIGHT, i, load_vector(block, WEIGHT, i))
        if mode < RESIDUALS:
            add_cross_products(block, matrix, layer_start, size, row_count)
    if mode == DIVERGENCE_CHECK:
        return reduce_sum(diverging_count)
    sums_row = layer_start + solver.width - 1
    store_vector(matrix, sums_row, 0, zero)
    sums = deviance, total_weight, response_sum, misclassified
    add_reduced_sums(matrix, sums_row, 0, sums)
    fit.total_weight = matrix[sums_row, TOTAL_WEIGHT]
    fit.response_sum = matrix[sums_row, RESPONSE_SUM]
    return matrix[sums_row, DEVIANCE]


@jit_internal
def compute_mean_offset(solver: Solver, slot: int) -> float:
    """Return the weighted mean offset of the rows in `slot`, or 0 without offsets."""
    fit, data, order = solver.fits[slot], solver.data, solver.order
    if fit.offset_column < 0:
        return 0.0
    weights = sums = broadcast_scalar(0.0)
    for i in range(fit.lo, fit.hi, SIMD_WIDTH):
        weight = _load_rows(data, fit.weight_column, order, fit.order_row, i)
        weight = select_greater(fit.hi - i, get_lane_indices(), weight, 0.0)
        offset = _load_rows(data, fit.offset_column, order, fit.order_row, i)
        weights += weight
        sums += select_greater(weight, 0.0, weight * offset, 0.0)
    return reduce_sum(sums) / reduce_sum(weights) if reduce_sum(weights) > 0 else 0.0


@jit_internal
def _load_block(
    solver: Solver, slot: int, start: int, row_count: int, mode: int
) -> None:
    """Copy `row_count` rows from `start` into the block, with their linear predictor.

    For DIVERGENCE_CHECK, the coefficients are the latest Newton step.
    """
    fit, block, terms = solver.fits[slot], solver.block, solver.terms[slot]
    data, order, order_row = solver.data, solver.order, fit.order_row
    uses_step, size = mode == DIVERGENCE_CHECK, fit.parameter_count
    intercept = broadcast_scalar(terms[0].step if uses_step else terms[0].beta)
    fill_value = 0.0 if fit.is_penalized else math.nan
    # Two vectors at a time hide the latency of each sum.
    for i in range(0, row_count, 2 * SIMD_WIDTH):
        predictor0, predictor1 = intercept, intercept
        start1 = start + i + SIMD_WIDTH * (i + SIMD_WIDTH < row_count)
        for j in range(1, size):
            term = terms[j]
            beta = term.step if uses_step else term.beta
            x0 = _load_rows(data, term.column, order, order_row, start + i)
            x1 = _load_rows(data, term.column, order, order_row, start1)
            x0, x1 = x0 - term.center, x1 - term.center
            predictor0 += beta * select_equal(x0, x0, x0, fill_value)
            predictor1 += beta * select_equal(x1, x1, x1, fill_value)
            if not uses_step:
                x0, x1 = select_equal(x0, x0, x0, 0.0), select_equal(x1, x1, x1, 0.0)
                store_vector(block, DESIGN + j, i, x0)
                store_vector(block, DESIGN + j, i + SIMD_WIDTH, x1)
        store_vector(block, LINEAR_PREDICTOR, i, predictor0)
        store_vector(block, LINEAR_PREDICTOR, i + SIMD_WIDTH, predictor1)
    for i in range(0, row_count, SIMD_WIDTH):
        weight = _load_rows(data, fit.weight_column, order, order_row, start + i)
        weight = select_greater(row_count - i, get_lane_indices(), weight, 0.0)
        if fit.offset_column >= 0:
            offset = _load_rows(data, fit.offset_column, order, order_row, start + i)
            store_vector(block, OFFSET, i, offset)
        # A missing regressor has made the linear predictor NaN.
        predictor = load_vector(block, LINEAR_PREDICTOR, i)
        weight = select_equal(predictor, predictor, weight, 0.0)
        predictor = select_equal(weight, 0.0, 0.0, predictor)
        y = _load_rows(data, solver.response_column, order, order_row, start + i)
        store_vector(block, RESPONSE, i, select_equal(weight, 0.0, 0.0, y))
        store_vector(block, WEIGHT, i, weight)
        store_vector(block, LINEAR_PREDICTOR, i, predictor)


@jit_internal
def _load_rows(data: Any, column: int, order: Any, order_row: int, start: int) -> Any:
    """Return a vector of `column`, through ``order[order_row]`` unless that is -1."""
    if order_row < 0:
        return load_vector(data, column, start)
    return gather_vector(data, column, order, order_row, start)


@jit_internal
def _compute_leverages(
    solver: Solver, free_count: int, scratch_row: int, row_count: int
) -> None:
    """Set LEVERAGE to x' inverse(information) x, by forward substitution.

    It overwrites `free_count` rows of the block, from `scratch_row` on.
    """
    block, matrix, layer_start = (
        solver.block,
        solver.matrix,
        FACTOR_LAYER * solver.width,
    )
    for i in range(0, row_count, 2 * SIMD_WIDTH):
        store_vector(block, LEVERAGE, i, broadcast_scalar(0.0))
        store_vector(block, LEVERAGE, i + SIMD_WIDTH, broadcast_scalar(0.0))
    for j in range(free_count):
        for i in range(0, row_count, 2 * SIMD_WIDTH):
            x0 = load_vector(block, DESIGN + j, i)
            x1 = load_vector(block, DESIGN + j, i + SIMD_WIDTH)
            for k in range(j):
                factor = matrix[layer_start + k, j]
                x0 -= factor * load_vector(block, scratch_row + k, i)
                x1 -= factor * load_vector(block, scratch_row + k, i + SIMD_WIDTH)
            for start, value in (i, x0), (i + SIMD_WIDTH, x1):
                scaled = value * matrix[layer_start + j, j]
                store_vector(block, scratch_row + j, start, scaled)
                leverage = load_vector(block, LEVERAGE, start) + value * scaled
                store_vector(block, LEVERAGE, start, leverage)


@jit_internal
def _leave_rows_out(solver: Solver, residual_row: int, row_count: int) -> None:
    """Set LINEAR_PREDICTOR to what each row would get if the fit omitted it.

    One Newton step changes it by -z h / (1 - h), for the working residual z and the
    hat value h of one observation (Pregibon 1981).
    """
    block = solver.block
    for i in range(0, row_count, SIMD_WIDTH):
        store_vector(
            block, residual_row + 1, i, load_vector(block, LINEAR_PREDICTOR, i)
        )
    solver.family.evaluate_block(
        solver.family_parameters[0], block, row_count, residual_row, False
    )
    for i in range(row_count):
        change = 0.0
        if block[WEIGHT, i] > 0:
            hat_value = block[LEVERAGE, i] * block[WORKING_WEIGHT, i] / block[WEIGHT, i]
            change = (
                block[residual_row, i]
                * hat_value
                / (1.0 - min(hat_value, _MAX_HAT_VALUE))
            )
        block[LINEAR_PREDICTOR, i] = block[residual_row + 1, i] - change


@jit_internal
def add_cross_products(
    block: Any, matrix: Any, layer_start: int, size: int, row_count: int
) -> None:
    """Add the block's X'W[X z] to a layer, in 2 x 4 tiles that stay in registers.

    Tiles at the edge read stale rows of `block`, and write entries that are not used.
    """
    for j in range(0, size, 2):
        for k in range(j, size + 1, 4):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = broadcast_scalar(0.0)
            for i in range(0, row_count, SIMD_WIDTH):
                weight = load_vector(block, WORKING_WEIGHT, i)
                a = load_vector(block, DESIGN + j, i) * weight
                b = load_vector(block, DESIGN + j + 1, i) * weight
                x0 = load_vector(block, DESIGN + k, i)
                x1 = load_vector(block, DESIGN + k + 1, i)
                x2 = load_vector(block, DESIGN + k + 2, i)
                x3 = load_vector(block, DESIGN + k + 3, i)
                a0, a1, a2, a3 = a0 + a * x0, a1 + a * x1, a2 + a * x2, a3 + a * x3
                b0, b1, b2, b3 = b0 + b * x0, b1 + b * x1, b2 + b * x2, b3 + b * x3
            add_reduced_sums(matrix, layer_start + j, k, (a0, a1, a2, a3))
            add_reduced_sums(matrix, layer_start + j + 1, k, (b0, b1, b2, b3))
