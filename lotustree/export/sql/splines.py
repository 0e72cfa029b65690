"""A spline basis in SQL, as one polynomial for each interval between knots."""

import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from lotustree.export.sql.syntax import (
    format_case,
    format_centered,
    format_number,
    format_quantized,
    format_sum,
)
from lotustree.formula.transforms import SPLINES


def format_basis(name: str, x: str, options: dict[str, Any]) -> list[str]:
    """Format each column of ``bs``, ``cr`` or ``cc`` of `x`, with fitted `options`."""
    basis = partial(SPLINES[name], **options)
    low, high = options["lower_bound"], options["upper_bound"]
    knots = np.unique([low, *options["knots"], high]).astype(float).tolist()
    degree, width = options.get("degree", 3), high - low
    if name == "cc":
        period = format_number(width)
        x = f"({x} - {period} * FLOOR({format_centered(x, low)} / {period}))"
    pieces = [_format_polynomials(basis, x, *ends, degree) for ends in pairwise(knots)]
    if name == "cr":  # extrapolates linearly
        tails = [
            _format_polynomials(basis, x, start, start + width, 1)
            for start in (low - width, high)
        ]
    else:
        boundary_values = basis(np.array([low, high], float))
        tails = [[*map(format_number, row)] for row in boundary_values]
    conditions = [f"{x} < {format_number(knot)}" for knot in knots]
    conditions.append(f"{x} >= {format_number(high)}")
    columns = []
    for results in zip(tails[0], *pieces, tails[1], strict=True):
        # A B-spline is 0 in most intervals, so consecutive equal branches are merged.
        branches = [
            (condition, result)
            for condition, (result, next_result) in zip(
                conditions, pairwise([*results, ""]), strict=True
            )
            if result != next_result
        ]
        if results[-1] == results[-2]:
            branches[-1] = f"{x} IS NOT NULL", results[-1]
        columns.append(format_case(branches))
    return columns


def _format_polynomials(
    basis: Callable, x: str, start: float, end: float, degree: int
) -> list[str]:
    """Interpolate each column of `basis` at the interval's Chebyshev points."""
    midpoint, radius = (start + end) / 2, (end - start) / 2
    points = midpoint + radius * np.polynomial.chebyshev.chebpts1(degree + 1)
    powers = np.vander((points - midpoint) / radius)
    coefficients = np.linalg.lstsq(powers, basis(points), rcond=None)[0]
    scaled_x = format_quantized(
        f"{format_centered(x, midpoint)} / {format_number(radius)}",
        sys.float_info.epsilon,
    )
    polynomials = []
    for column in coefficients.T:
        text = format_number(column[0])
        for coefficient in column[1:]:
            terms = f"{text} * {scaled_x}", format_number(coefficient)
            text = f"({format_sum(terms)})"
        polynomials.append(text if column.any() else "0e0")
    return polynomials
