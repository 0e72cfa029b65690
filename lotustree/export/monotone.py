"""Move a cut from a monotone function, such as ``np.log(x)``, onto its argument.

A cut is the value of some training row, and two engines may round that row's
logarithm differently. A comparison of ``x`` is exact in both.
"""

import ast
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lotustree.export.predicates import IntervalPredicate
from lotustree.formula.design_spec import Factor
from lotustree.formula.expressions import (
    KNOWN_FUNCTIONS,
    evaluate_expression,
    get_dotted_name,
    list_input_columns,
    parse_expression,
)

_INCREASING_FUNCTIONS = {
    "log",
    "log1p",
    "log2",
    "log10",
    "exp",
    "exp2",
    "expm1",
    "sqrt",
    "cbrt",
}
_INCREASING_FUNCTIONS |= {"tanh", "sinh", "arctan", "arcsinh", "floor", "ceil"}
_MAX_FLOAT_RANK = int(np.finfo(float).max.view(np.int64))

# Infinities are clipped to these, so that a finite cut can include or exclude them.
FINITE_BOUNDS = math.nextafter(-sys.float_info.max, 0), sys.float_info.max


class _MonotoneStep(NamedTuple):
    argument: ast.expr
    function: Callable[[np.ndarray], np.ndarray]
    is_decreasing: bool = False


def invert_monotone_steps(
    predicate: IntervalPredicate,
) -> tuple[ast.expr | None, IntervalPredicate]:
    """Return the factor's innermost argument, and the equivalent predicate on it."""
    node, steps = _decompose_factor(predicate.factor)
    for step in steps:
        low, high = (
            _find_preimage(step, predicate.low),
            _find_preimage(step, predicate.high),
        )
        low, high = (high, low) if step.is_decreasing else (low, high)
        predicate = replace(predicate, low=low, high=high)
    return node, predicate


@lru_cache(maxsize=256)
def find_domain(factor: Factor, max_magnitude: float) -> tuple[float, float]:
    """Return the argument's interval ``(low, high]`` where `factor` is in range."""
    bounds = [math.nextafter(-max_magnitude, -math.inf), max_magnitude]
    for step in _decompose_factor(factor)[1]:
        with np.errstate(all="ignore"):
            limits = step.function(np.array([-math.inf, math.inf]))
        is_in_range = (bounds[0] <= limits) & (limits <= bounds[1])
        bounds = sorted(_find_preimage(step, bound) for bound in bounds)
        for index, bound in enumerate(bounds):
            if abs(bound) == sys.float_info.max:
                # An infinite argument is valid only if the step maps it into range.
                direction = bound * math.inf if is_in_range[index] else 0
                bounds[index] = math.nextafter(bound, direction)
    return bounds[0], bounds[1]


@lru_cache(maxsize=256)
def _decompose_factor(
    factor: Factor,
) -> tuple[ast.expr | None, tuple[_MonotoneStep, ...]]:
    if factor.code is None:
        return None, ()
    node, steps = parse_expression(factor.code), []
    while (
        factor.propagates_missing
        and factor.kind != "date"
        and (step := _match_outer_step(node))
    ):
        node = step.argument
        steps.append(step)
    return node, tuple(steps)


def _parse_constant(node: ast.expr) -> float | None:
    match node:
        case ast.Constant(int() | float() as value):
            return float(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -float(value)
    return None


def _match_outer_step(node: ast.expr) -> _MonotoneStep | None:
    match node:
        case ast.Call(function, [argument], []):
            name = get_dotted_name(function) or ""
            if (
                name.removeprefix("np.") in _INCREASING_FUNCTIONS
                and name in KNOWN_FUNCTIONS
            ):
                return _MonotoneStep(argument, KNOWN_FUNCTIONS[name])
        case ast.UnaryOp(ast.USub(), argument):
            return _MonotoneStep(argument, np.negative, True)
        case ast.BinOp(left, operator, right) if list_input_columns(node):
            right_constant, left_constant = (
                _parse_constant(right),
                _parse_constant(left),
            )

            def evaluate_step(x: np.ndarray) -> np.ndarray:
                operands = (
                    (_PLACEHOLDER, right)
                    if left_constant is None
                    else (left, _PLACEHOLDER)
                )
                return evaluate_expression(
                    ast.BinOp(operands[0], operator, operands[1]), {"x": x}, {}
                )

            argument, constant = (
                (left, right_constant)
                if left_constant is None
                else (right, left_constant)
            )
            if constant is None or (
                constant == 0 and not isinstance(operator, ast.Add | ast.Sub)
            ):
                return None
            if isinstance(operator, ast.Add | ast.Sub):
                return _MonotoneStep(
                    argument,
                    evaluate_step,
                    isinstance(operator, ast.Sub) and right_constant is None,
                )
            if isinstance(operator, ast.Mult) or (
                isinstance(operator, ast.Div) and left_constant is None
            ):
                return _MonotoneStep(argument, evaluate_step, constant < 0)
            if (
                isinstance(operator, ast.Pow)
                and left_constant is None
                and constant > 0
                and constant != 2
            ):
                if constant % 2:
                    return _MonotoneStep(argument, evaluate_step)
                magnitude = ast.Call(parse_expression("np.absolute"), [argument], [])
                return _MonotoneStep(
                    magnitude, lambda x: evaluate_step(np.maximum(x, 0))
                )
    return None


_PLACEHOLDER = parse_expression("Q('x')")


def _convert_ranks_to_floats(ranks: np.ndarray) -> np.ndarray:
    return np.copysign(np.abs(ranks).view(float), ranks)


def _find_preimage(step: _MonotoneStep, cut: float) -> float:
    """Return the largest float below the point where `step` crosses `cut`."""
    if math.isinf(cut):
        return -cut if step.is_decreasing else cut
    low, high = -_MAX_FLOAT_RANK, _MAX_FLOAT_RANK + 1
    while high - low > 1:
        ranks = [low + (high - low) * index // 256 for index in range(257)]
        with np.errstate(all="ignore"):
            values = step.function(
                _convert_ranks_to_floats(np.array(ranks[1:-1], np.int64))
            )
            exceeds_cut = np.clip(values, *FINITE_BOUNDS) > cut
        # NaN, from below a function's domain, never exceeds `cut`.
        boundary_index = int((exceeds_cut == step.is_decreasing).sum())
        low, high = ranks[boundary_index], ranks[boundary_index + 1]
    return float(_convert_ranks_to_floats(np.array([low], np.int64))[0]) + 0.0
