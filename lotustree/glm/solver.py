"""The state and buffers of the Newton solver.

Several fits can be in progress at once, each in a numbered slot, so that a search
can advance the best one and abandon the others.
"""

from typing import Any

import numpy as np

from lotustree._jit.array_struct import ArrayStruct
from lotustree._jit.decorators import jit_internal
from lotustree._jit.simd import SIMD_WIDTH
from lotustree.glm.family import DESIGN, LOGIT, Family

# The number of rows that the IRLS kernel processes at a time.
BLOCK_SIZE = 128
MAX_ITERATIONS = 200

# The status of a maximum likelihood fit. NOT_CONVERGED is at the iteration limit.
RUNNING, CONVERGED, NOT_CONVERGED, QUASI_SEPARATED, SEPARATED, PURE = range(6)

FIT_DTYPE = np.dtype(
    [
        ("lo", "i8"),  # its range of rows ...
        ("hi", "i8"),
        ("order_row", "i8"),  # ... in this row of `order`, or in `data` itself if -1
        ("weight_column", "i8"),  # a weight of 0 omits its row
        ("offset_column", "i8"),  # or -1
        ("parameter_count", "i8"),  # the intercept is the first
        ("free_count", "i8"),  # parameters after these are fixed
        ("rank", "i8"),
        ("status", "i8"),
        ("is_converged", "i8"),  # of the final estimates, which may be Firth's
        ("iteration_count", "i8"),
        # If so, its terms have priors, whose penalty is added to the deviance; its
        # centers are fixed; and a missing regressor is imputed by its center.
        ("is_penalized", "i8"),
        ("total_weight", "f8"),  # of its complete cases
        ("response_sum", "f8"),  # weighted, over those
        ("previous_objective", "f8"),  # before the latest step
        ("decrement", "f8"),  # the decrease that a full Newton step predicted there
        ("step_length", "f8"),  # the fraction of that step that was taken
        ("deviance", "f8"),  # the estimate of the minimum
        ("deviance_lower_bound", "f8"),  # a heuristic bound on the minimum
    ],
    align=True,
)
# The linear predictor is beta[0] + sum(beta[j] * (data[column[j]] - center[j])).
TERM_DTYPE = np.dtype(
    [
        ("column", "i8"),
        ("beta", "f8"),
        ("center", "f8"),
        ("step", "f8"),
        ("scale", "f8"),  # the diagonal of the information, which scales the pivots
        ("prior_mean", "f8"),
        ("precision", "f8"),  # of the prior
        ("low", "f8"),  # the column's range, if the fit is penalized
        ("high", "f8"),
    ],
    align=True,
)

# Layers of `matrix`. Those from FIRST_SPARE_LAYER on are the caller's.
CURRENT_LAYER, FACTOR_LAYER, POOLED_LAYER, TOTAL_LAYER, FIRST_SPARE_LAYER = range(5)
# The sums in the last row of a layer.
DEVIANCE, TOTAL_WEIGHT, RESPONSE_SUM, MISCLASSIFIED_WEIGHT = range(4)


class Solver(ArrayStruct):
    """All arrays that the solver reads and writes.

    Attributes
    ----------
    family : Family
        Part of the solver's numba type, so only the classes in use are compiled.
    data : ndarray
        ``data[column, row]``. Besides its regressors, a row has a response, a weight
        and a count. The likelihood uses the response and the weight; each fit names
        its own weight column. Node sizes and quantiles use the count.
    response_column, count_column : int
        Indices into `data`. If the weights are the counts, they share one column.
    order : ndarray of int32
        Lists of row indices, for fits on rows that are not contiguous.
    fits, terms : ndarray
        The state of each slot, and of each of its parameters.
    block : ndarray
        Vectors for the current `BLOCK_SIZE` rows, small enough for the CPU's cache.
        `family.py` names its rows. The design matrix starts with a row of ones.
    matrix : ndarray
        Square layers, stacked. Each holds the upper triangle of an information
        matrix, then the score as one more column, and sums in its last row.
    width : int
        The dimension of a layer. Layer k starts at row ``k * width``.
    max_iterations : int
        The iteration limit of a maximum likelihood fit.
    """


@jit_internal
def is_separated(status: Any) -> Any:
    """Return whether a `status`, or each in an array, means no finite maximum."""
    return status >= QUASI_SEPARATED


def allocate_padded(height: int, length: int, dtype: type = np.float64) -> np.ndarray:
    """Return zeros that start on a cache line, followed by padding for SIMD loads."""
    buffer: np.ndarray = np.zeros(height * length + 16 + SIMD_WIDTH, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + height * length].reshape(height, length)


def make_solver(
    data: np.ndarray,
    order: np.ndarray,
    *,
    response_column: int,
    count_column: int,
    max_regressors: int,
    slot_count: int,
    spare_layer_count: int = 0,
    family: Family = LOGIT,
) -> Solver:
    """Allocate a solver. `data` and `order` must come from `allocate_padded`."""
    # Also the intercept, a column that score tests add, the score and a tile's edge.
    width = -(-(max_regressors + 6) // SIMD_WIDTH) * SIMD_WIDTH
    block = allocate_padded(DESIGN + 2 * width, BLOCK_SIZE + SIMD_WIDTH)
    block[DESIGN] = 1.0
    return Solver(
        family=family,
        family_parameters=family.parameters,
        data=data,
        response_column=response_column,
        count_column=count_column,
        order=order,
        fits=np.zeros(slot_count, FIT_DTYPE),
        terms=np.zeros((slot_count, width), TERM_DTYPE),
        block=block,
        matrix=allocate_padded((FIRST_SPARE_LAYER + spare_layer_count) * width, width),
        width=width,
        max_iterations=MAX_ITERATIONS,
    )


def make_auxiliary_solver(solver: Solver, max_regressors: int) -> Solver:
    """Return a solver on the same data, for matrices of another dimension."""
    return make_solver(
        solver.data,
        solver.order,
        response_column=solver.response_column,
        count_column=solver.count_column,
        max_regressors=max_regressors,
        slot_count=1,
        family=solver.family,
    )


def make_single_fit_solver(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    offset: np.ndarray | None,
    family: Family = LOGIT,
) -> Solver:
    """Return a solver with one slot for all of `x` (regressors by rows), at zero."""
    regressor_count, row_count = x.shape
    response_column, weight_column, offset_column = regressor_count + np.arange(3)
    data = allocate_padded(offset_column + (offset is not None), row_count)
    data[:regressor_count] = x
    data[response_column] = y
    data[weight_column] = 1.0 if weights is None else weights
    if offset is not None:
        data[offset_column] = offset
    solver = make_solver(
        data,
        allocate_padded(1, 1, np.int32),
        response_column=response_column,
        count_column=weight_column,
        max_regressors=regressor_count,
        slot_count=1,
        family=family,
    )
    fits, slopes = solver.fits, solver.terms[0, 1 : regressor_count + 1]
    fits["hi"], fits["order_row"] = row_count, -1
    fits["weight_column"] = weight_column
    fits["offset_column"] = -1 if offset is None else offset_column
    fits["parameter_count"] = fits["free_count"] = regressor_count + 1
    slopes["column"], slopes["center"] = np.arange(regressor_count), x.mean(axis=1)
    return solver
