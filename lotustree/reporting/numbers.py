"""Format numbers for display. Stored results are never rounded."""

import math
import re


def format_count(value: float) -> str:
    """Format a count with thousands separators: ``12,345``."""
    return f"{value:,.0f}"


def format_quantity(value: float, noun: str, plural: str = "") -> str:
    """Format a count with its noun: ``1 row``, ``3 leaves``."""
    return f"{format_count(value)} {noun if value == 1 else plural or noun + 's'}"


def format_number(value: float, decimals: int = 4) -> str:
    """Format in fixed-point notation, or in scientific if very small or large."""
    if math.isnan(value):
        return ""
    if value == 0:
        return f"{0:.{decimals}f}"
    if 10.0 ** -min(decimals, 3) <= abs(value) < 1e5:
        return f"{value:.{decimals}f}"
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.2e}")


def format_estimate(value: float, standard_error: float, decimals: int = 4) -> str:
    """Format an estimate or a confidence limit to the precision of `standard_error`."""
    if not (1e-5 <= standard_error < 1e5 and abs(value) < 1e5):
        return format_number(value, decimals)
    # decimals=4 keeps two significant digits of the standard error; 3 keeps one.
    min_decimals = decimals - 3 - math.floor(math.log10(standard_error))
    return f"{value:.{1 if standard_error >= 10 else max(decimals, min_decimals)}f}"


def format_significant(value: float, digits: int = 6) -> str:
    """Format to `digits` significant digits, without rounding the integer part."""
    if 10**digits - 1 <= abs(value) < 1e17:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def format_odds_ratio(value: float) -> str:
    """Format an odds ratio, with enough digits to distinguish it from 1."""
    if 0 < abs(value - 1) < 0.01:
        return f"{value:.{min(1 - math.floor(math.log10(abs(value - 1))), 7)}f}"
    return format_number(value, 4 if value < 0.01 else 3 if value < 10 else 1)


def format_odds_ratio_interval(estimate: float, lower: float, upper: float) -> str:
    """Format an odds ratio and its confidence limits: ``0.67 (0.46, 0.98)``."""
    values = estimate, lower, upper
    if not (1e-3 < lower < upper < 1e5):
        return "{} ({}, {})".format(*map(format_odds_ratio, values))
    resolution = min(upper - lower, lower)
    decimals = min(max(1 - math.floor(math.log10(resolution)), 2), 9)
    return "{} ({}, {})".format(*(f"{value:.{decimals}f}" for value in values))


def format_coefficient_interval(estimate: float, lower: float, upper: float) -> str:
    """Format an estimate and its limits, to two digits of the interval's width."""
    values = estimate, lower, upper
    if not 1e-7 < upper - lower < 1e9:
        return "{} ({}, {})".format(*(format_number(value, 2) for value in values))
    decimals = max(1 - math.floor(math.log10(upper - lower)), 2)
    return "{} ({}, {})".format(*(f"{value:z.{decimals}f}" for value in values))


def format_pvalue(value: float) -> str:
    """Format a p-value: ``0.032``, ``<0.001``."""
    if math.isnan(value):
        return ""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def format_pvalue_statement(value: float) -> str:
    """Format a p-value with its symbol: ``p = 0.032``, ``p < 0.001``."""
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def format_log_pvalue(log_pvalue: float) -> str:
    """Format ``exp(log_pvalue)`` without underflow: ``0.032``, ``4e-7``."""
    if not log_pvalue > -1e9:  # NaN, or too negative for an accurate mantissa
        return format_pvalue(math.exp(log_pvalue))
    if log_pvalue >= math.log(0.00095):
        return f"{math.exp(log_pvalue):.3f}"
    exponent = math.floor(log_pvalue / math.log(10) - math.log10(0.95))
    mantissa = max(math.exp(log_pvalue - exponent * math.log(10)), 1)
    return f"{mantissa:.0f}e{exponent}"


def format_percentage(proportion: float) -> str:
    """Format `proportion` as a percentage that never rounds to 0% or 100%."""
    if 0 < proportion < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= proportion < 1 else f"{proportion:.1%}"


def format_deviance(value: float, decimals: int = 2) -> str:
    """Format a deviance, whose magnitude depends on a numeric response's units."""
    if value == 0 or 0.05 <= abs(value) < 1e12:
        return f"{value:,.{decimals}f}"
    return format_significant(value, 3)
