"""Gaussian priors that shrink a node's estimates toward its parent's.

A slope's precision is `SLOPE_PRECISION` times its regressor's variance in the parent,
so the prior is scale-invariant. The intercept is defined at the parent's means.
"""

import math
from typing import Any

from lotustree._jit.decorators import jit_internal
from lotustree._jit.simd import (
    SIMD_WIDTH,
    broadcast_scalar,
    get_lane_indices,
    load_vector,
    reduce_sum,
    select_equal,
    select_greater,
    store_vector,
)
from lotustree.glm.irls_kernel import (
    LIKELIHOOD,
    compute_mean_offset,
    compute_score_and_information,
)
from lotustree.glm.linear_algebra import add_layer, add_prior, factorize_information
from lotustree.glm.newton import iterate_newton, reset_to_null_model, restart_fit
from lotustree.glm.solver import CURRENT_LAYER, FACTOR_LAYER, Solver

SLOPE_PRECISION, INTERCEPT_PRECISION = 3.5, 2.0
# Just enough to keep the intercept of a pure root finite.
ROOT_INTERCEPT_PRECISION = 0.01
# The grid of multipliers for the precision of the root's slopes: 1/16, 1/8, ..., 32.
_MIN_MULTIPLIER, _GRID_SIZE = 1 / 16, 10


@jit_internal
def set_term_prior(solver: Solver, fit: Any, term: Any) -> float:
    """Make `term` the prior for child nodes, from its column on the rows of `fit`.

    This centers the term at the column's mean, records the column's range, and returns
    the resulting shift of the intercept. A constant column gets a precision of 0.
    """
    data, matrix = solver.data, solver.matrix
    weights = observed_weights = sums = squares = broadcast_scalar(0.0)
    minima, maxima = broadcast_scalar(math.inf), broadcast_scalar(-math.inf)
    for i in range(fit.lo, fit.hi, SIMD_WIDTH):
        weight = load_vector(data, fit.weight_column, i)
        weight = select_greater(fit.hi - i, get_lane_indices(), weight, 0.0)
        x = select_greater(weight, 0.0, load_vector(data, term.column, i), math.nan)
        minima = select_greater(minima, x, x, minima)
        maxima = select_greater(x, maxima, x, maxima)
        deviation = select_equal(x, x, x - term.center, 0.0)
        weights += weight
        observed_weights += select_equal(x, x, weight, 0.0)
        sums += weight * deviation
        squares += weight * deviation * deviation
    store_vector(matrix, 0, 0, minima)
    store_vector(matrix, 1, 0, maxima)
    term.low, term.high = math.inf, -math.inf
    for lane in range(SIMD_WIDTH):
        term.low = min(term.low, matrix[0, lane])
        term.high = max(term.high, matrix[1, lane])
    term.prior_mean, term.precision = term.beta, 0.0
    total_weight, observed_weight = reduce_sum(weights), reduce_sum(observed_weights)
    if observed_weight == 0:
        term.low = term.high = term.center
        return 0.0
    mean, sum_of_squares = reduce_sum(sums) / observed_weight, reduce_sum(squares)
    # Missing values are imputed by the center, so moving it would change the model.
    can_recenter = observed_weight == total_weight or term.beta == 0
    proportion = 1 if can_recenter else observed_weight / total_weight
    variance = sum_of_squares - mean * mean * observed_weight * proportion
    variance /= total_weight
    # Only a two-valued column attains this bound (the Bhatia-Davis inequality).
    max_variance = (mean + term.center - term.low) * (term.high - term.center - mean)
    span = term.high - term.low
    if sum_of_squares / observed_weight - mean * mean > max_variance * (1 - 1e-6):
        # The slope of a rare indicator would otherwise have almost no shrinkage.
        variance = max(variance, span * span / 2)
    if span > 0 or not can_recenter:
        min_variance = span * span / (2 * total_weight)
        term.precision = SLOPE_PRECISION * max(variance, min_variance)
        term.precision *= solver.family_parameters[0].prior_scale
    if not can_recenter:
        return 0.0
    term.center = term.center + mean if span > 0 else term.low
    return term.beta * mean


@jit_internal
def set_child_prior(solver: Solver, slot: int) -> None:
    """Make the estimates in `slot` the prior of the fits that are copied from it."""
    fit, terms = solver.fits[slot], solver.terms[slot]
    for j in range(1, fit.free_count):
        terms[0].beta += set_term_prior(solver, fit, terms[j])
    terms[0].prior_mean = terms[0].beta
    terms[0].precision = INTERCEPT_PRECISION * solver.family_parameters[0].prior_scale


@jit_internal
def fit_penalized_root(solver: Solver, slot: int, tolerance: float) -> None:
    """Fit a ridge model whose penalty maximizes the marginal likelihood on a grid.

    By the Laplace approximation, that minimizes the penalized deviance plus
    log(det(I + P) / det(P)), for the information I and the prior precision P.
    The fit in `slot` must have its `total_weight` and `response_sum`.
    """
    fit, terms = solver.fits[slot], solver.terms[slot]
    reset_to_null_model(solver, slot)
    set_child_prior(solver, slot)
    parameters = solver.family_parameters[0]
    if parameters.is_binary:  # other responses have no natural origin
        terms[0].prior_mean = -compute_mean_offset(solver, slot)
    terms[0].precision = ROOT_INTERCEPT_PRECISION * parameters.prior_scale
    restart_fit(fit)
    iterate_newton(solver, slot, 0.1, math.inf)
    compute_score_and_information(
        solver, slot, fit.lo, fit.hi, LIKELIHOOD, FACTOR_LAYER
    )
    best_index, min_criterion = 0, math.inf
    for index in range(_GRID_SIZE):
        _scale_slope_precisions(fit, terms, 2.0 if index else _MIN_MULTIPLIER)
        add_layer(solver, FACTOR_LAYER, CURRENT_LAYER, fit.parameter_count, True)
        criterion = add_prior(solver, slot, CURRENT_LAYER)
        decrement, _ = factorize_information(
            solver, slot, CURRENT_LAYER, fit.free_count, True
        )
        criterion -= decrement
        for j in range(fit.free_count):
            precision_ratio = solver.matrix[j, j] * terms[j].precision
            criterion -= math.log(precision_ratio) if precision_ratio > 0 else 0.0
        if criterion < min_criterion:
            best_index, min_criterion = index, criterion
    _scale_slope_precisions(fit, terms, 1 / (1 << _GRID_SIZE - 1 - best_index))
    restart_fit(fit)
    iterate_newton(solver, slot, tolerance, math.inf)


@jit_internal
def _scale_slope_precisions(fit: Any, terms: Any, factor: float) -> None:
    for j in range(1, fit.parameter_count):
        terms[j].precision *= factor
