"""Format the literals and expressions from which each method builds its model.

NULL propagates through the arithmetic as NaN does in numpy.
"""

import math
import re
from collections.abc import Iterable
from fractions import Fraction
from itertools import batched

from lotustree.errors import LotusError

# SQLite limits the depth of an expression and the argument count of a function.
_MAX_GROUP_SIZE = 30
# The product of two values of at least this magnitude does not underflow.
MIN_MAGNITUDE = 1e-150


def quote_text(text: str, delimiter: str = '"') -> str:
    """Quote an identifier, or with ``delimiter="'"`` a string literal."""
    if "\0" in text or any("\ud800" <= character <= "\udfff" for character in text):
        raise LotusError(f"SQL cannot encode the characters in {text!r}; rename it.")
    return delimiter + text.replace(delimiter, 2 * delimiter) + delimiter


def format_number(value: float) -> str:
    """Return a literal that every engine parses as exactly `value`."""
    value = float(value) + 0.0
    if not math.isfinite(value):
        return "NULL"
    if 0 < abs(value) < 1e-280:
        # SQLite parses the smallest exponents inexactly.
        scaled, scale = format_number(value * 2.0**400), format_number(2.0**-400)
        return f"(CAST({scaled} AS DOUBLE PRECISION) * {scale})"
    # SQLite rounds twice, so the decimal must be well inside the rounding interval.
    error = abs(Fraction(repr(value)) - Fraction(value))
    tolerance = math.ulp(math.nextafter(value, 0)) * (
        0.49 if 1e-9 < abs(value) < 1e22 else 0.2
    )
    literal = repr(value) if error <= tolerance else f"{value:.18g}"
    # Without an exponent, DuckDB parses a DECIMAL, whose arithmetic overflows.
    return literal if "e" in literal else f"{literal.removesuffix('.0')}e0"


def format_sum(terms: Iterable[str], separator: str = " ") -> str:
    """Add `terms`, in parenthesized groups if there are many."""
    terms = list(terms)
    while len(terms) > _MAX_GROUP_SIZE:
        groups = batched(terms, _MAX_GROUP_SIZE, strict=False)
        terms = [f"({format_sum(group, separator)})" for group in groups]
    first_term, *other_terms = terms or ["0e0"]
    signed_terms = (
        f"- {term[1:]}" if term[0] == "-" else f"+ {term}" for term in other_terms
    )
    return separator.join([first_term, *signed_terms])


def format_linear_predictor(intercept: str, terms: Iterable[tuple[float, str]]) -> str:
    """Add `intercept` and each (slope, column) product whose slope is not 0."""
    products = (
        f"{format_number(slope)} * {column}"
        for slope, column in terms
        if abs(slope) >= MIN_MAGNITUDE
    )
    return format_sum([intercept, *products], "\n  ")


def format_deviation(expression: str, mean: float) -> str:
    """Subtract `mean` from a mean-imputed `expression`."""
    return format_coalesce(format_sum([expression, format_number(-mean)]), "0e0")


def format_centered(expression: str, center: float) -> str:
    """Subtract the constant `center` from `expression`."""
    if not center:
        return expression
    return f"({format_sum([expression, format_number(-center)])})"


def format_quantized(expression: str, resolution: float) -> str:
    """Round values near 0 to about `resolution`, so that no product underflows."""
    shift = format_number(2.0 ** (math.frexp(resolution)[1] + 52))
    return f"({expression} + {shift} - {shift})"


def format_coalesce(*expressions: str) -> str:
    """Select the first of `expressions` that is not NULL."""
    while len(expressions) > _MAX_GROUP_SIZE:
        groups = batched(expressions, _MAX_GROUP_SIZE, strict=False)
        expressions = tuple(format_coalesce(*group) for group in groups)
    return f"COALESCE({', '.join(expressions)})" if expressions[1:] else expressions[0]


def format_clip(expression: str, low: float, high: float) -> str:
    """Clip `expression` to `low` and `high`, either of which may be infinite."""
    branches = [
        (f"{expression} {operator} {format_number(bound)}", format_number(bound))
        for operator, bound in (("<", low), (">", high))
        if math.isfinite(bound)
    ]
    return format_case(branches, expression)


def format_missing_indicator(expression: str) -> str:
    """Return SQL that is 1 where `expression` is NULL, and otherwise 0."""
    return format_case([(f"{expression} IS NULL", "1e0")], "0e0")


def format_case(
    branches: Iterable[tuple[str, str]],
    default: str = "NULL",
    *,
    operand: str = "",
    multiline: bool = False,
) -> str:
    """Select the result of the first condition that is true, or equals `operand`."""
    clauses = [f"WHEN {condition} THEN {result}" for condition, result in branches]
    if not clauses:
        return default
    clauses += [f"ELSE {default}"] * (default != "NULL")
    header = f"CASE {operand}".rstrip()
    if multiline:
        return f"{header}\n{indent_lines('\n'.join(clauses))}\nEND"
    return f"{header} {' '.join(clauses)} END"


def indent_lines(text: str) -> str:
    """Indent every line of `text` that does not start inside quotes."""
    lines, delimiter = [], ""
    for line in text.split("\n"):
        lines.append(line if delimiter else "  " + line)
        for character in re.findall("['\"]", line):
            if delimiter in ("", character):
                delimiter = "" if delimiter else character
    return "\n".join(lines)
