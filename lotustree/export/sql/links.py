"""Inverse link functions in SQL, which neither overflow nor underflow in any engine."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import erfcx

from lotustree.export.sql.syntax import format_case, format_clip, format_number
from lotustree.formula.numeric_response import FamilyName
from lotustree.glm.general_family import MAX_LOG_MEAN

# This degree gives the normal distribution function a relative error below 1e-12.
_PROBIT_DEGREE = 22


def format_inverse_link(
    family_name: FamilyName, predictor: str, define_alias: Callable[[str, str], str]
) -> str:
    """Return the mean at the alias `predictor`; `define_alias` names an expression."""
    if family_name == "logit":
        limits = [(f"{predictor} < -700", "0e0"), (f"{predictor} > 700", "1e0")]
        return format_case(limits, f"1e0 / (1e0 + EXP(-{predictor}))")
    if family_name == "probit":
        return _format_normal_cdf(predictor, define_alias)
    if family_name == "cloglog":
        limits = [(f"{predictor} < -700", "0e0"), (f"{predictor} > 6", "1e0")]
        limits.append((f"{predictor} < -18", f"EXP({predictor})"))
        return format_case(limits, f"1e0 - EXP(-EXP({predictor}))")
    if family_name == "gaussian":
        return predictor
    return f"EXP({format_clip(predictor, -MAX_LOG_MEAN, MAX_LOG_MEAN)})"


def _format_normal_cdf(predictor: str, define_alias: Callable[[str, str], str]) -> str:
    """Format Phi(x), since SQLite and DuckDB have no error function.

    With z = |x| / sqrt(2) and t = 2 / (2 + z), the tail is ``exp(-z**2) t P(t) / 2``.
    P is the Chebyshev interpolant of the smooth function ``erfcx(z) / t``.
    """

    def evaluate_target(abscissa: Any) -> Any:
        t = (abscissa + 1) / 2
        return erfcx(2 / t - 2) / t

    series = np.polynomial.chebyshev.chebinterpolate(evaluate_target, _PROBIT_DEGREE)
    *coefficients, leading = np.polynomial.chebyshev.cheb2poly(series).tolist()
    magnitude = format_clip(f"ABS({predictor})", 1e-100, 37.0)
    z = define_alias("z", f"({magnitude}) * {format_number(math.sqrt(0.5))}")
    abscissa = define_alias("u", f"4e0 / (2e0 + {z}) - 1e0")
    polynomial = format_number(leading)
    for coefficient in reversed(coefficients):
        polynomial = f"({polynomial} * {abscissa} + {format_number(coefficient)})"
    tail = define_alias("tail", f"{polynomial} * EXP(-{z} * {z}) / (2e0 + {z})")
    return format_case([(f"{predictor} > 0", f"1e0 - {tail}")], tail)
