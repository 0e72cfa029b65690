"""Firth's (1993) estimates, which minimize ``deviance - log det(information)``.

They maximize the likelihood of the data from `add_firth_pseudo_counts`. `fit_firth`
iterates on that inside compiled code, for a model with one intercept.
`fit_grouped_firth` has an intercept for each group of rows, and may have many terms.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from lotustree._jit.decorators import jit_internal
from lotustree.glm.block_elimination import minimize_with_step_halving
from lotustree.glm.covariance import divide_or_zero
from lotustree.glm.family import compute_row_deviance
from lotustree.glm.irls_kernel import FIRTH, LIKELIHOOD, compute_score_and_information
from lotustree.glm.linear_algebra import back_substitute, factorize_information
from lotustree.glm.newton import (
    backtrack_step,
    limit_step_length,
    record_newton_step,
    reset_to_null_model,
    set_step_length,
)
from lotustree.glm.profiled_information import ProfiledInformation, RowGroups
from lotustree.glm.solver import CURRENT_LAYER, FACTOR_LAYER, Solver

_MAX_ITERATIONS, _MAX_STEP_HALVINGS, _HISTORY_SIZE = 500, 30, 30
# Thresholds on the Newton decrement. Below the first, iteration stops. Below the
# second, rounding in the determinant can exceed the decrease, so the line search allows
# an increase of that size.
_CONVERGENCE_TOLERANCE, _LINE_SEARCH_TOLERANCE = 1e-16, 1e-5

# The linear predictor, and the information at it.
type _FitState = tuple[np.ndarray, ProfiledInformation]


def add_firth_pseudo_counts(
    y: np.ndarray, weights: np.ndarray, leverages: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the response and weights after adding ``leverages / 2`` of each outcome.

    At the coefficients that gave `leverages`, the score of these data is Firth's
    modified score (Heinze and Schemper, 2002).
    """
    augmented_weights = weights + leverages
    augmented_y = divide_or_zero(weights * y + leverages / 2, augmented_weights)
    return augmented_y, augmented_weights


@jit_internal
def fit_firth(solver: Solver, slot: int, tolerance: float) -> bool:
    """Minimize the penalized deviance of the fit in `slot`, by Newton's method.

    Returns whether it converged. The fit's `deviance` is left without the penalty.
    """
    fit, terms, matrix = solver.fits[slot], solver.terms[slot], solver.matrix
    free_count, layer_start = fit.free_count, FACTOR_LAYER * solver.width
    reset_to_null_model(solver, slot)
    fit.previous_objective = math.inf
    for _ in range(5 * solver.max_iterations):
        fit.iteration_count += 1
        fit.deviance = compute_score_and_information(
            solver, slot, fit.lo, fit.hi, LIKELIHOOD, FACTOR_LAYER
        )
        _, rank = factorize_information(solver, slot, FACTOR_LAYER, free_count, True)
        objective = fit.deviance if rank == free_count else 1e300
        for j in range(rank if rank == free_count else 0):
            objective += math.log(matrix[layer_start + j, j])  # an inverse pivot
        allowed_increase = _LINE_SEARCH_TOLERANCE * (
            fit.decrement < _LINE_SEARCH_TOLERANCE
        )
        if backtrack_step(fit, terms, objective - allowed_increase):
            continue
        compute_score_and_information(
            solver, slot, fit.lo, fit.hi, FIRTH, CURRENT_LAYER
        )
        decrement, _ = factorize_information(
            solver, slot, CURRENT_LAYER, free_count, True
        )
        if decrement < tolerance:
            return True
        back_substitute(solver, slot, CURRENT_LAYER, free_count)
        record_newton_step(fit, objective, decrement)
        set_step_length(fit, terms, limit_step_length(1.0, fit.deviance, decrement))
    return False


def fit_grouped_firth(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    offset: np.ndarray | float,
    groups: RowGroups,
    initial_parameters: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return Firth's estimates and the rows' leverages, by L-BFGS.

    With many terms the penalized likelihood is far from concave, and the iteration of
    `fit_firth` would take hundreds of steps.

    `x` is ``[term, row]``, with no aliased term. `initial_parameters` and the estimates
    are ordered as intercepts and then slopes. A group with zero weight keeps its
    initial value.
    """
    has_weight = groups.sum_rows(weights) > 0
    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_HISTORY_SIZE)
    previous_parameters = initial_parameters
    previous_score = np.zeros(len(initial_parameters))

    def evaluate_loss(parameters: np.ndarray) -> tuple[float, _FitState]:
        intercepts, slopes = np.split(parameters, [len(has_weight)])
        linear_predictor = (
            np.einsum("j,jn->n", slopes, x) + groups.expand_to_rows(intercepts) + offset
        )
        information = ProfiledInformation(x, y, weights, linear_predictor, groups)
        with np.errstate(divide="ignore"):
            log_determinant = np.log(
                information.intercept_information[has_weight]
            ).sum()
        log_determinant += np.linalg.slogdet(information.matrix)[1]
        deviance = weights @ compute_row_deviance(y, linear_predictor)
        return deviance - log_determinant, (linear_predictor, information)

    def compute_step(
        parameters: np.ndarray, state: _FitState
    ) -> tuple[np.ndarray, float]:
        nonlocal previous_parameters, previous_score
        linear_predictor, information = state
        augmented_data = add_firth_pseudo_counts(
            y, weights, information.compute_leverages()
        )
        augmented = ProfiledInformation(x, *augmented_data, linear_predictor, groups)
        residual = augmented.residual
        score = np.append(groups.sum_rows(residual), np.einsum("jn,n->j", x, residual))
        last_step, score_decrease = (
            parameters - previous_parameters,
            previous_score - score,
        )
        if last_step @ score_decrease > 0:
            history.append((last_step, score_decrease))
        previous_parameters, previous_score = parameters, score
        # The initial Hessian approximation holds the leverages fixed.
        step = _compute_lbfgs_direction(score, history, augmented.solve_newton_step)
        return step, step @ score

    estimates, _, (_, information) = minimize_with_step_halving(
        evaluate_loss,
        compute_step,
        (initial_parameters, *evaluate_loss(initial_parameters)),
        tolerance=_CONVERGENCE_TOLERANCE,
        get_allowed_increase=lambda decrement: (
            _LINE_SEARCH_TOLERANCE * (decrement < _LINE_SEARCH_TOLERANCE)
        ),
        max_iterations=_MAX_ITERATIONS,
        max_step_halvings=_MAX_STEP_HALVINGS,
    )
    return estimates, information.compute_leverages()


def _compute_lbfgs_direction(
    score: np.ndarray,
    history: Sequence[tuple[np.ndarray, np.ndarray]],
    solve_initial: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return the L-BFGS direction by the two-loop recursion (Nocedal, 1980).

    `history` holds each earlier step with its decrease in score, and `solve_initial`
    applies the initial inverse Hessian.
    """
    coefficients = []
    for step, score_decrease in reversed(history):
        coefficients.append(step @ score / (step @ score_decrease))
        score = score - coefficients[-1] * score_decrease
    direction = solve_initial(score)
    for (step, score_decrease), coefficient in zip(
        history, reversed(coefficients), strict=True
    ):
        direction += (
            coefficient - score_decrease @ direction / (step @ score_decrease)
        ) * step
    return direction
