"""Evaluate an expression of columns by walking its syntax tree, without eval."""

import ast
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pandas as pd

from lotustree.errors import LotusError
from lotustree.formula.limits import MAX_OPERATIONS
from lotustree.formula.transforms import SPLINES

KNOWN_FUNCTIONS: dict[str, Any] = {
    **{
        f"np.{k}": f
        for k, f in vars(np).items()
        if isinstance(f, np.ufunc) and not f.signature
    },
    **{f"np.{k}": getattr(np, k) for k in ("where", "clip", "round", "nan_to_num")},
    **{kind.__name__: kind for kind in (int, float, str, bool)},
    "pd.Timestamp": pd.Timestamp,
    "pd.Timedelta": pd.Timedelta,
    **SPLINES,
}
# The attributes allowed in a saved file: all are elementwise, without side effects.
KNOWN_ATTRIBUTES = {"abs", "astype", "between", "clip", "isin", "round"}
KNOWN_ATTRIBUTES |= {"fillna", "isna", "isnull", "notna", "notnull"}
KNOWN_ATTRIBUTES |= {
    "str",
    "lower",
    "upper",
    "strip",
    "startswith",
    "endswith",
    "len",
    "map",
}
KNOWN_ATTRIBUTES |= {"dt", "year", "quarter", "month", "day", "hour", "minute", "days"}
KNOWN_ATTRIBUTES |= {"day_of_week", "dayofweek", "weekday", "day_of_year", "dayofyear"}
_ARITHMETIC: dict[type, Callable] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_LOGIC: dict[type, Callable] = {
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.BitXor: np.logical_xor,
    ast.Invert: np.logical_not,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


@lru_cache(maxsize=1024)
def parse_expression(code: str) -> ast.expr:
    """Parse an expression. The tree is cached, so it must not be changed."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(f"({code}\n)", mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise SyntaxError(
            "it is not a Python expression; quote a name with spaces or symbols as "
            'Q("...")'
        ) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_OPERATIONS):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree
    raise SyntaxError(f"it is nested beyond the limit of {MAX_OPERATIONS} operations")


@contextmanager
def translate_errors(name: str) -> Iterator[None]:
    """Re-raise any error in a user's expression as a `LotusError` that names it."""
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            yield
    except LotusError:
        raise
    except Exception as error:
        reason = getattr(error, "message", error)
        raise LotusError(f"cannot evaluate {name[:200]}: {reason}") from None


def get_column_name(node: ast.AST) -> str | None:
    """Return the name in ``Q('name')``, or None for any other node."""
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(str() | int() as name)], []):
            return str(name)
    return None


def get_dotted_name(node: ast.AST) -> str | None:
    """Return a name such as ``np.log``, or None for any other node."""
    if isinstance(node, ast.Attribute):
        owner = get_dotted_name(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def list_input_columns(node: ast.AST) -> tuple[str, ...]:
    """List the columns that an expression reads."""
    names = (get_column_name(child) for child in ast.walk(node))
    return tuple(dict.fromkeys(name for name in names if name is not None))


def find_unknown_names(node: ast.AST) -> tuple[set[str], set[str]]:
    """Return the functions and the attributes that are not on the allowlists."""
    if get_column_name(node) is not None:
        return set(), set()
    if name := get_dotted_name(node):
        return {name} - KNOWN_FUNCTIONS.keys(), set()
    functions: set[str] = set()
    attributes = (
        {node.attr} - KNOWN_ATTRIBUTES if isinstance(node, ast.Attribute) else set()
    )
    for child in ast.iter_child_nodes(node):
        more_functions, more_attributes = find_unknown_names(child)
        functions |= more_functions
        attributes |= more_attributes
    return functions, attributes


def evaluate_expression(
    node: ast.AST, columns: Mapping[str, pd.Series], functions: Mapping[str, Any]
) -> Any:
    """Return the value of an expression whose names have been bound."""

    def evaluate_child(child: ast.AST | None) -> Any:
        return None if child is None else evaluate_expression(child, columns, functions)

    if (name := get_column_name(node)) is not None:
        return columns[name].copy()  # a function may change its argument
    if name := get_dotted_name(node):
        return functions[name] if name in functions else KNOWN_FUNCTIONS[name]
    match node:
        case ast.Constant(constant):
            return constant
        case ast.Call(function, args, keywords) if all(k.arg for k in keywords):
            options = {str(k.arg): evaluate_child(k.value) for k in keywords}
            return evaluate_child(function)(*map(evaluate_child, args), **options)
        case ast.BinOp(left, op, right):
            return _apply_operator(op, evaluate_child(left), evaluate_child(right))
        case ast.UnaryOp(op, operand):
            return _apply_operator(op, evaluate_child(operand))
        case ast.Compare(left, ops, others):
            operands = [evaluate_child(side) for side in (left, *others)]
            comparisons = (
                _apply_operator(op, *operands[i : i + 2]) for i, op in enumerate(ops)
            )
            return reduce(np.logical_and, comparisons)
        case ast.Attribute(owner, attribute):
            return getattr(evaluate_child(owner), attribute)
        case ast.Subscript(owner, key):
            return evaluate_child(owner)[evaluate_child(key)]
        case ast.Slice(lower, upper, step):
            return slice(
                evaluate_child(lower), evaluate_child(upper), evaluate_child(step)
            )
        case ast.List(items):
            return [evaluate_child(item) for item in items]
        case ast.Tuple(items):
            return tuple(evaluate_child(item) for item in items)
        case ast.Dict(keys, items):
            return dict(
                zip(map(evaluate_child, keys), map(evaluate_child, items), strict=True)
            )
    raise _build_unsupported_error()


def _build_unsupported_error() -> SyntaxError:
    return SyntaxError(
        "use &, | and ~ for logic, .isin() for sets and np.where() for choices, "
        "or put the calculation in a function and call that"
    )


def _apply_operator(op: ast.AST, *operands: Any) -> Any:
    if type(op) in _LOGIC:
        return _LOGIC[type(op)](*operands)
    if type(op) not in _ARITHMETIC:
        raise _build_unsupported_error()
    function = _ARITHMETIC[type(op)]
    if all(isinstance(operand, int | float) for operand in operands):
        # Python's own integers would try to compute 9**9**9.
        result = float(function(*map(np.float64, operands)))
        is_integer = all(isinstance(operand, int) for operand in operands)
        return (
            int(result)
            if is_integer and result.is_integer() and abs(result) < 2**53
            else result
        )
    kinds = [np.asarray(operand).dtype.kind for operand in operands]
    if (
        not isinstance(op, ast.Add | ast.Sub)
        and {*kinds} & {"O", "U", "S"}
        and not {*kinds} & {"m"}
    ):
        raise TypeError("text has no arithmetic; convert it with pd.to_numeric")
    if any(isinstance(operand, list | tuple) for operand in operands):
        raise TypeError("a list has no arithmetic")
    # As numbers, True + True is 2 and small integers do not overflow.
    return function(
        *(x * 1.0 if k in "biu" else x for x, k in zip(operands, kinds, strict=True))
    )
