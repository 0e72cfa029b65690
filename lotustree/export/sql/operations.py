"""SQL templates with the results of numpy's operations, for every argument.

NULL represents NaN, and infinities are values. No template raises an error or
returns NaN: each tests its domain, because the engines differ outside it.
"""

from functools import cache

from lotustree.export.sql.dialects import Dialect
from lotustree.export.translation import COMPARISONS

# The logarithms of the largest and the smallest positive double, rounded inwards.
_MAX_LOG, _MIN_LOG = "709.7827", "-744.44"
_LOG = "CASE WHEN {0} > 0 THEN LN({0}) WHEN {0} = 0 THEN -$inf END"
_TRIVIAL_POWER = "WHEN {0} = 1 OR {1} = 0 THEN 1e0"
# ATAN2 has the sign of a zero divisor, which a comparison cannot detect.
_ZERO_DIVISOR = "WHEN {1} = 0 THEN NULLIF(SIGN({0}), 0) * ATAN2({1}, -1e0) * $inf"
_FLOOR_QUOTIENT = (
    "CASE WHEN ABS({0}) < 1e-200 THEN FLOOR(0.5e0 * SIGN({0}) / {1}) "
    "WHEN ABS({0}) < 1e308 THEN FLOOR({0} / {1}) END"
)

# The last digit of these depends on the engine's math library.
INEXACT_TEMPLATES = {
    "log": _LOG,
    "log2": f" {_LOG} / 0.6931471805599453e0",
    "log10": f" {_LOG} / 2.302585092994046e0",
    # Near 0, 1 + x would lose the digits of x.
    "log1p": "CASE WHEN ABS({0}) < 1e-17 THEN {0} "
    "WHEN ABS({0}) < 1e-5 THEN {0} - {0} * {0} * (0.5e0 - {0} / 3e0) "
    "WHEN {0} > -1 THEN LN(1e0 + {0}) WHEN {0} = -1 THEN -$inf END",
    "exp": f"CASE WHEN {{0}} > {_MAX_LOG} THEN $inf WHEN {{0}} < -745.13 THEN 0e0 "
    "ELSE EXP({0}) END",
    "expm1": f"CASE WHEN {{0}} > {_MAX_LOG} THEN $inf WHEN {{0}} < -40 THEN -1e0 "
    "WHEN ABS({0}) < 1e-17 THEN {0} ELSE 2e0 * EXP({0} / 2e0) * SINH({0} / 2e0) END",
    "power": f"CASE {_TRIVIAL_POWER} ELSE NULLIF(POWER({{0}}, {{1}}), $nan) END",
    "cbrt": " SIGN({0}) * POWER(ABS({0}), 0.3333333333333333e0)",
    "arctan2": "ATAN2({0}, {1})",
    "arctanh": "CASE WHEN ABS({0}) < 1 THEN ATANH({0}) "
    "WHEN ABS({0}) = 1 THEN {0} * $inf END",
    **{
        name: f"CASE WHEN {domain} THEN {name.replace('arc', 'a').upper()}({{0}}) END"
        for names, domain in (
            (("sin", "cos", "tan"), "ABS({0}) < $inf"),
            (("arcsin", "arccos"), "ABS({0}) <= 1"),
            (("arccosh",), "{0} >= 1"),
        )
        for name in names
    },
    **{
        name: name.replace("arc", "a").upper() + "({0})"
        for name in ("arctan", "sinh", "cosh", "tanh", "arcsinh")
    },
}
# The last digit of an argument can change these by a whole step.
DISCONTINUOUS_TEMPLATES = {
    **{
        name: f"COALESCE({{0}} {operator.replace('==', '=')} {{1}}, FALSE)"
        for name, operator in COMPARISONS.items()
    },
    "not_equal": "COALESCE({0} <> {1}, TRUE)",
    "isin": "COALESCE({0} IN ({1}), FALSE)",
    "floor": "FLOOR({0})",
    "ceil": "CEIL({0})",
    "trunc": " SIGN({0}) * FLOOR(ABS({0}))",
    "sign": "CAST(SIGN({0}) AS DOUBLE PRECISION)",
    "rint": "CASE WHEN ABS({0}) > 5e15 THEN {0} "
    "WHEN {0} - FLOOR({0}) < 0.5 THEN FLOOR({0}) "
    "WHEN {0} - FLOOR({0}) > 0.5 THEN CEIL({0}) "
    "ELSE 2e0 * FLOOR({0} / 2e0 + 0.5e0) END",
    "floor_divide": _FLOOR_QUOTIENT,
    "remainder": f" {{0}} - {{1}} * {_FLOOR_QUOTIENT}",
}
_EXACT_TEMPLATES = {
    "add": "NULLIF({0} + {1}, $nan)",
    "subtract": "NULLIF({0} - {1}, $nan)",
    "multiply": "NULLIF({0} * {1}, $nan)",
    "divide": f"CASE {_ZERO_DIVISOR} ELSE NULLIF({{0}} / {{1}}, $nan) END",
    "absolute": "ABS({0})",
    # SQLite computes -x as 0 - x, which loses the sign of a zero.
    "negative": " -1e0 * {0}",
    "sqrt": "CASE WHEN {0} >= 0 THEN SQRT({0}) END",
    "maximum": "CASE WHEN {0} >= {1} THEN {0} WHEN {0} < {1} THEN {1} END",
    "minimum": "CASE WHEN {0} <= {1} THEN {0} WHEN {0} > {1} THEN {1} END",
    "logical_and": " {0} AND {1}",
    "logical_or": " {0} OR {1}",
    "logical_xor": " {0} <> {1}",
    "logical_not": " NOT {0}",
    "float": "CAST(CAST({0} AS INTEGER) AS DOUBLE PRECISION)",
    "isna": " {0} IS NULL",
    "notna": " {0} IS NOT NULL",
    "fillna": "COALESCE({0}, {1})",
    "where": "CASE WHEN {0} THEN {1} ELSE {2} END",
    "days": "FLOOR({0} / 864e8)",
}


def _build_checked_sum(operator: str) -> str:
    half_sum = f"NULLIF({{0}} / 2e0 {operator} {{1}} / 2e0, $nan)"
    return (
        "CASE WHEN CASE WHEN LEAST(ABS({0}), ABS({1})) > 1e290 "
        f"THEN ABS({half_sum}) > 8.9884e307 END "
        f"THEN SIGN({half_sum}) * $inf "
        f"ELSE NULLIF({{0}} {operator} {{1}}, $nan) END"
    )


def _build_checked_product(operator: str, log_operator: str, first_branch: str) -> str:
    log_magnitude = (
        f"NULLIF(LN(ABS(NULLIF({{0}}, 0))) {log_operator} "
        "LN(ABS(NULLIF({1}, 0))), $nan)"
    )
    return (
        f"CASE {first_branch} WHEN {log_magnitude} > {_MAX_LOG} "
        "THEN SIGN({0}) * SIGN({1}) * $inf "
        f"WHEN {log_magnitude} < {_MIN_LOG} THEN SIGN({{0}}) * SIGN({{1}}) * 0e0 "
        f"ELSE NULLIF({{0}} {operator} {{1}}, $nan) END"
    )


# For an engine that raises on overflow and underflow, these predict both.
_RANGE_CHECKED_TEMPLATES = {
    "add": _build_checked_sum("+"),
    "subtract": _build_checked_sum("-"),
    "multiply": _build_checked_product("*", "+", ""),
    "divide": _build_checked_product("/", "-", _ZERO_DIVISOR),
    # {2} is the logarithm of the result's magnitude.
    "power": f"CASE {_TRIVIAL_POWER} "
    "WHEN {0} < 0 AND {0} > -$inf AND {1} <> FLOOR({1}) THEN NULL "
    f"WHEN {{2}} < {_MIN_LOG} THEN 0e0 WHEN {{2}} > {_MAX_LOG} THEN "
    "CASE WHEN {0} < 0 AND {1} - 2e0 * FLOOR(FLOOR({1}) / 2e0) = 1 "
    "THEN -$inf ELSE $inf END ELSE POWER({0}, {1}) END",
}


@cache
def build_templates(dialect: Dialect) -> dict[str, str]:
    """Return the template of each operation, by its name in numpy or pandas."""
    templates = _EXACT_TEMPLATES | INEXACT_TEMPLATES | DISCONTINUOUS_TEMPLATES
    if dialect.raises_range_errors:
        templates |= _RANGE_CHECKED_TEMPLATES
    return {
        name: template.replace("$inf", dialect.infinity).replace("$nan", dialect.nan)
        for name, template in templates.items()
    }
