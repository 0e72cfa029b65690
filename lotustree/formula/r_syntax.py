"""Detect R syntax that Python rejects or reads differently, and name the equivalent."""

import ast
import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from lotustree.formula.expressions import list_input_columns

FUNCTION_HINTS = {
    "offset": "pass its column as offset=",
    "factor": "write C(g) for a category",
    "relevel": "write C(g, Treatment('level')) to set the reference level",
    "ordered": "mark an ordinal variable o(), or make it an ordered pd.Categorical",
    "ns": "a natural spline is cr(x, df=4, constraints='center')",
    "poly": "write x + I(x**2) for a polynomial",
    "ifelse": "write np.where(condition, a, b)",
    "cut": "write pd.cut(x, [0, 10, 20]) with fixed cut points",
    "interaction": "write g:h",
    "strata": "write C(g) for an intercept in each stratum",
    "cluster": "pass groups= to fit()",
    "cbind": "give a row to each outcome, and pass the counts as freq_weights=",
}
_TOKEN_HINTS = {
    r"%in%": "write g.isin([...]) for membership, or h:g for nesting",
    r"&&|\|\|": "write & and | for logic, as in I((x > 0) & (z > 0))",
    r"!(?!=)": "write ~ for negation, as in I(~flag)",
    r"\w\$\w": "write the column's name without the data frame's",
    r"\bas\.(factor|character)\(": FUNCTION_HINTS["factor"],
    r"\bas\.(numeric|integer)\(": "write n(x), or convert the column before the fit",
    r"\bis\.na\(": "write x.isna()",
}
POWER_HINT = (
    "^ is XOR in Python; write I(x**2) for a power, or (a + b)**2 for all "
    "interactions of two terms"
)


def find_syntax_hint(text: str) -> str | None:
    """Return the equivalent of an R token in `text`, which is not valid Python."""
    hints = (hint for token, hint in _TOKEN_HINTS.items() if re.search(token, text))
    return next(hints, None)


def check_logical_operators(
    node: ast.expr, evaluate: Callable[[ast.expr], Any]
) -> None:
    """Raise ValueError for ``^`` as a power, and for ``x > 0 & z > 0``.

    Python evaluates the latter as ``x > (0 & z) > 0``. `node` must be bound.
    """
    for child in ast.walk(node):
        match child:
            case ast.BinOp(left, ast.BitXor(), right):
                if not all(
                    list_input_columns(operand) and _is_binary(evaluate(operand))
                    for operand in (left, right)
                ):
                    raise ValueError(POWER_HINT)
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr(), right) if not (
                list_input_columns(left) and list_input_columns(right)
            ):
                if not isinstance(
                    evaluate(right if list_input_columns(left) else left), bool
                ):
                    raise _build_precedence_error()
            case ast.Compare(_, _, [*inner, _]) if any(map(_is_and_or, inner)):
                raise _build_precedence_error()


def _is_binary(values: Any) -> bool:
    return bool(pd.Series(values).dropna().isin([0, 1]).all())


def _is_and_or(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)


def _build_precedence_error() -> ValueError:
    return ValueError(
        "& and | join conditions, and bind more tightly than comparisons; put each "
        "comparison in parentheses, as in I((x > 0) & (z > 0))"
    )
