"""Sums, LDL' factorization and back substitution on layers of the solver's matrix."""

from typing import Any

from lotustree._jit.decorators import jit_internal
from lotustree._jit.simd import SIMD_WIDTH, broadcast_scalar, load_vector, store_vector
from lotustree.glm.solver import Solver

# A column is aliased if the earlier ones explain all but this proportion of it.
ALIASING_TOLERANCE = 1e-11


@jit_internal
def clear_layer(solver: Solver, layer: int, parameter_count: int) -> None:
    """Set the information and score in `layer` to 0."""
    for j in range(parameter_count):
        for k in range(j & -SIMD_WIDTH, parameter_count + 1, SIMD_WIDTH):
            store_vector(
                solver.matrix, layer * solver.width + j, k, broadcast_scalar(0.0)
            )


@jit_internal
def add_layer(
    solver: Solver, source: int, target: int, parameter_count: int, overwrite: bool
) -> None:
    """Add the layer `source` to the layer `target`, or copy it if `overwrite`."""
    matrix, width = solver.matrix, solver.width
    for j in range(parameter_count + 1):
        row, first, last = j, j & -SIMD_WIDTH, parameter_count
        if j == parameter_count:
            row, first, last = width - 1, 0, 0  # the row of sums
        for k in range(first, last + 1, SIMD_WIDTH):
            total = broadcast_scalar(0.0)
            if not overwrite:
                total = load_vector(matrix, target * width + row, k)
            total += load_vector(matrix, source * width + row, k)
            store_vector(matrix, target * width + row, k, total)


@jit_internal
def subtract_layer(
    solver: Solver, source: int, target: int, parameter_count: int
) -> None:
    """Subtract the information and score in the layer `source` from `target`."""
    matrix, width = solver.matrix, solver.width
    for j in range(parameter_count):
        for k in range(j & -SIMD_WIDTH, parameter_count + 1, SIMD_WIDTH):
            difference = load_vector(matrix, target * width + j, k)
            difference -= load_vector(matrix, source * width + j, k)
            store_vector(matrix, target * width + j, k, difference)


@jit_internal
def factorize_information(
    solver: Solver, slot: int, layer: int, pivot_count: int, rescale: bool
) -> tuple[float, int]:
    """Eliminate the first `pivot_count` parameters of `slot` from `layer`, by LDL'.

    Returns their score statistic U' inverse(I) U, and their rank. Each pivot is
    replaced by its inverse, or by 0 if it is aliased. The later rows become the Schur
    complement: the information and score of the other parameters, adjusted for these.
    Pivots are compared with `terms.scale`, which `rescale` first sets to the diagonal.
    """
    matrix, terms = solver.matrix, solver.terms[slot]
    size, layer_start = solver.fits[slot].parameter_count, layer * solver.width
    if rescale:
        for j in range(size):
            terms[j].scale = matrix[layer_start + j, j]
    statistic, rank = 0.0, 0
    for j in range(pivot_count):
        pivot_row = layer_start + j
        pivot = matrix[pivot_row, j]
        if not pivot > ALIASING_TOLERANCE * terms[j].scale:
            matrix[pivot_row, j] = 0.0
            continue
        inverse = 1.0 / pivot
        rank += 1
        statistic += matrix[pivot_row, size] * inverse * matrix[pivot_row, size]
        for i in range(j + 1, size):
            factor = matrix[pivot_row, i] * inverse
            for k in range(i & -SIMD_WIDTH, size + 1, SIMD_WIDTH):
                pivot_values = load_vector(matrix, pivot_row, k)
                values = load_vector(matrix, layer_start + i, k)
                store_vector(matrix, layer_start + i, k, values - factor * pivot_values)
        matrix[pivot_row, j] = inverse
    return statistic, rank


@jit_internal
def eliminate_vector(
    solver: Solver, layer: int, vector: Any, pivot_count: int, length: int
) -> float:
    """Apply the elimination in a factorized `layer` to `vector`, in place.

    Its first `pivot_count` of `length` elements, a, are forward-substituted, and the
    others lose their regression on those. Returns a' inverse(I) a.
    """
    quadratic_form = 0.0
    for j in range(pivot_count):
        pivot_row = solver.matrix[layer * solver.width + j]
        factor = vector[j] * pivot_row[j]
        quadratic_form += factor * vector[j]
        for k in range(j + 1, length if factor else 0):
            vector[k] -= factor * pivot_row[k]
    return quadratic_form


@jit_internal
def solve_vector(solver: Solver, layer: int, vector: Any, size: int) -> None:
    """Multiply `vector` by inverse(I), in place, given a factorized `layer`."""
    eliminate_vector(solver, layer, vector, size, size)
    for reverse_index in range(size):
        j = size - 1 - reverse_index
        pivot_row = solver.matrix[layer * solver.width + j]
        for k in range(j + 1, size):
            vector[j] -= pivot_row[k] * vector[k]
        vector[j] *= pivot_row[j]


@jit_internal
def back_substitute(solver: Solver, slot: int, layer: int, pivot_count: int) -> None:
    """Set `terms.step` to the Newton step inverse(I) U, from a factorized `layer`.

    Only the first `pivot_count` parameters of `slot` get a nonzero step.
    """
    matrix, terms = solver.matrix, solver.terms[slot]
    size, layer_start = solver.fits[slot].parameter_count, layer * solver.width
    for reverse_index in range(size):
        j = size - 1 - reverse_index
        remainder = matrix[layer_start + j, size]
        for k in range(j + 1, pivot_count):
            remainder -= matrix[layer_start + j, k] * terms[k].step
        inverse_pivot = matrix[layer_start + j, j]
        terms[j].step = remainder * inverse_pivot if j < pivot_count else 0.0


@jit_internal
def add_prior(solver: Solver, slot: int, layer: int) -> float:
    """Add the priors of `slot` to the information and score in `layer`.

    Returns their penalty on the deviance, sum(precision * (beta - prior_mean)**2).
    """
    fit, layer_start, penalty = solver.fits[slot], layer * solver.width, 0.0
    size = fit.parameter_count
    for j in range(size if fit.is_penalized else 0):
        term = solver.terms[slot, j]
        gradient = term.precision * (term.beta - term.prior_mean)
        solver.matrix[layer_start + j, j] += term.precision
        solver.matrix[layer_start + j, size] -= gradient
        penalty += gradient * (term.beta - term.prior_mean)
    return penalty
