"""Translate a formula's expression, using the templates of a target language."""

import ast
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import pandas as pd

from lotustree.errors import LotusError
from lotustree.formula.design_spec import DesignSpec, Factor
from lotustree.formula.expressions import (
    KNOWN_FUNCTIONS,
    evaluate_expression,
    find_unknown_names,
    get_column_name,
    get_dotted_name,
    list_input_columns,
)

# Operator precedence, in increasing order.
LOWEST_PRECEDENCE, SUM_PRECEDENCE, PRODUCT_PRECEDENCE, ATOM_PRECEDENCE = range(4)
COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
COMPARISONS |= {"equal": "==", "not_equal": "!="}
DATE_PARTS = {"year", "quarter", "month", "day", "day_of_week", "day_of_year", "hour"}
_INFIX_OPERATORS = {"add": ("+", SUM_PRECEDENCE), "subtract": ("-", SUM_PRECEDENCE)}
_INFIX_OPERATORS |= {
    "multiply": ("*", PRODUCT_PRECEDENCE),
    "divide": ("/", PRODUCT_PRECEDENCE),
}
_LOGICAL_OPERATIONS = {"logical_and", "logical_or", "logical_xor", "logical_not"}
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.BitXor: "logical_xor",
    ast.Invert: "logical_not",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_SYNONYMS = {"abs": "absolute", "fabs": "absolute", "isnan": "isna", "isnull": "isna"}
_SYNONYMS |= {"notnull": "notna"}
_SYNONYMS |= dict.fromkeys(("weekday", "dayofweek"), "day_of_week")
_SYNONYMS |= {"dayofyear": "day_of_year"}
_KEYWORD_INDICES = {"lower": 1, "a_min": 1, "min": 1, "upper": 2, "a_max": 2, "max": 2}
_KEYWORD_INDICES |= {"decimals": 1, "value": 1, "values": 1, "nan": 1}
_NAN_PROPAGATING_FUNCTIONS = {"np.log", "np.log1p", "np.exp", "np.sqrt", "np.absolute"}
_MAX_TEXT_LENGTH = 200_000


class UnsupportedExpressionError(Exception):
    """Names the part of an expression that the target language does not support."""


class Fragment(NamedTuple):
    """A translated subexpression.

    `type` is number, bool, text, date or duration. `is_inexact` means that another
    engine may round it differently. `value` is set only for a constant.
    """

    text: str
    type: str = "number"
    precedence: int = ATOM_PRECEDENCE
    is_inexact: bool = False
    value: Any = None

    def parenthesize(self, precedence: int = ATOM_PRECEDENCE) -> str:
        """Return the text, in parentheses if its precedence is below `precedence`."""
        return self.text if self.precedence >= precedence else f"({self.text})"


def propagates_missing(node: ast.expr) -> bool:
    """Return whether `node` evaluates to NaN wherever one of its inputs is NaN."""
    if get_column_name(node) is not None or not list_input_columns(node):
        return True
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div(), right):
            return propagates_missing(left) and propagates_missing(right)
        case ast.BinOp(left, ast.Pow(), ast.Constant(power)):
            return bool(power) and propagates_missing(left)
        case ast.Call(function, [operand], []):
            return get_dotted_name(
                function
            ) in _NAN_PROPAGATING_FUNCTIONS and propagates_missing(operand)
    return False


class Translator(ABC):
    """Translates expressions, preserving each row's value, including NaN."""

    language: ClassVar[str]
    # Each operation's template, by its name in numpy or pandas.
    templates: Mapping[str, str]

    def __init__(self, design_spec: DesignSpec) -> None:
        self.design_spec = design_spec

    @abstractmethod
    def translate_column(self, name: str) -> Fragment:
        """Translate a reference to the input column `name`."""

    @abstractmethod
    def format_constant(self, value: Any) -> str:
        """Format a number, string, bool, Timestamp or Timedelta."""

    @contextmanager
    def translate_errors(self, factor: Factor) -> Iterator[None]:
        """Convert `UnsupportedExpressionError` to an error that names `factor`."""
        try:
            yield
        except UnsupportedExpressionError as error:
            raise LotusError(
                f"{self.language} cannot express {factor.name}, because of {error}. "
                "Compute it as a column of the data, and fit on that column."
            ) from None

    def translate_node(self, node: ast.expr) -> Fragment:
        """Translate the expression `node`."""
        if (name := get_column_name(node)) is not None:
            return self.translate_column(name)
        functions, attributes = find_unknown_names(node)
        if functions or attributes:
            raise UnsupportedExpressionError(", ".join(sorted(functions | attributes)))
        if not list_input_columns(node):
            return self.build_literal(self.evaluate_constant(node))
        match node:
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return self._translate_call(_OPERATORS[type(operator)], [left, right])
            case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
                return self._translate_call(_OPERATORS[type(operator)], [operand])
            case ast.Compare(left, [operator], [right]) if type(operator) in _OPERATORS:
                return self._translate_call(_OPERATORS[type(operator)], [left, right])
            case ast.Compare(left, [operator, *operators], [middle, *comparators]) if (
                operators
            ):
                first_comparison = ast.Compare(left, [operator], [middle])
                last_comparison = ast.Compare(middle, operators, comparators)
                return self._translate_call(
                    "logical_and", [first_comparison, last_comparison]
                )
            case ast.Attribute(ast.Attribute(receiver, "dt"), part):
                return self._translate_call(part, [receiver])
            case ast.Call(
                ast.Attribute(ast.Attribute(receiver, "str"), "strip"), [], []
            ):
                return self.format_operation(
                    "strip", "text", self.translate_node(receiver)
                )
            case ast.Call(function, args, keywords) if get_dotted_name(function):
                name = str(get_dotted_name(function))
                name = getattr(KNOWN_FUNCTIONS[name], "__name__", name)
                return self._translate_call(name, args, keywords)
            case ast.Call(ast.Attribute(receiver, method), args, keywords):
                if not isinstance(receiver, ast.Attribute) or receiver.attr not in (
                    "str",
                    "dt",
                ):
                    return self._translate_call(method, [receiver, *args], keywords)
        raise UnsupportedExpressionError(ast.unparse(node)[:80])

    def evaluate_constant(self, node: ast.expr) -> Any:
        """Evaluate an argument that must be the same for all rows."""
        if list_input_columns(node):
            raise UnsupportedExpressionError(ast.unparse(node)[:80])
        try:
            return evaluate_expression(node, {}, {})
        except Exception:
            raise UnsupportedExpressionError(ast.unparse(node)[:80]) from None

    def build_literal(self, value: Any) -> Fragment:
        """Return the fragment for the constant `value`."""
        value = value.item() if hasattr(value, "dtype") and not value.shape else value
        types = {bool: "bool", int: "number", float: "number", str: "text"}
        types |= {pd.Timestamp: "date", pd.Timedelta: "duration"}
        value_type = types.get(type(value))
        if value_type is None or (value_type == "number" and abs(value) == math.inf):
            raise UnsupportedExpressionError(f"the value {value!r:.40}")
        text = self.format_constant(float(value) if value_type == "number" else value)
        return Fragment(
            text,
            value_type,
            LOWEST_PRECEDENCE if text[0] == "-" else ATOM_PRECEDENCE,
            value=value,
        )

    def _translate_call(self, name: str, args: list, keywords: Any = ()) -> Fragment:
        name, args = _SYNONYMS.get(name, name), [*args]
        for keyword in keywords:
            if keyword.arg not in _KEYWORD_INDICES:
                raise UnsupportedExpressionError(f"its call of {name}")
            args += [None] * (_KEYWORD_INDICES[keyword.arg] + 1 - len(args))
            args[_KEYWORD_INDICES[keyword.arg]] = keyword.value
        if not args or args[0] is None:
            raise UnsupportedExpressionError(name)
        operand = self.translate_node(args[0])
        match name, args[1:]:
            case "astype", [dtype]:
                return self._translate_cast(operand, self.evaluate_constant(dtype))
            case "isin", [items]:
                values = self.evaluate_constant(items)
                if not isinstance(values, list | tuple) or operand.type == "date":
                    raise UnsupportedExpressionError(name)
                operand = (
                    operand if operand.type == "text" else self.cast_to_number(operand)
                )
                item_list = ", ".join(
                    self.build_literal(value).text for value in values
                )
                return self.format_operation(name, "bool", operand, Fragment(item_list))
        other_operands = [
            None
            if arg is None or ast.unparse(arg) == "None"
            else self.translate_node(arg)
            for arg in args[1:]
        ]
        if name == "clip" and len(other_operands) < 3:
            for bound, operation in zip(
                other_operands, ("maximum", "minimum"), strict=False
            ):
                operand = (
                    operand
                    if bound is None
                    else self.apply_operation(operation, operand, bound)
                )
            return operand
        if None in other_operands:
            raise UnsupportedExpressionError(f"None in {name}")
        return self.apply_operation(name, operand, *filter(None, other_operands))

    def _translate_cast(self, operand: Fragment, dtype: Any) -> Fragment:
        if dtype in (float, "float", "float64"):
            return self.cast_to_number(operand)
        if dtype in (int, "int", "int64"):
            return (
                self.cast_to_number(operand)
                if operand.type == "bool"
                else self.apply_operation("trunc", operand)
            )
        if dtype in (bool, "bool"):
            return self.cast_to_bool(operand)
        raise UnsupportedExpressionError("astype")

    def cast_to_number(self, operand: Fragment) -> Fragment:
        """Return a number, with 1 and 0 for true and false."""
        if operand.type not in ("number", "bool"):
            raise UnsupportedExpressionError(
                f"a {operand.type} where a number is required"
            )
        if operand.type == "bool" and operand.value is not None:
            return self.build_literal(float(operand.value))
        return (
            operand
            if operand.type == "number"
            else self.format_operation("float", "number", operand)
        )

    def cast_to_bool(self, operand: Fragment) -> Fragment:
        """Convert `operand` to its truth value in numpy."""
        return (
            operand
            if operand.type == "bool"
            else self.apply_operation("not_equal", operand, self.build_literal(0))
        )

    def _unify_types(self, *operands: Fragment) -> list[Fragment]:
        """Convert `operands` to one type, parsing strings compared with dates."""
        types = {operand.type for operand in operands}
        if types <= {"number", "bool"}:
            return [self.cast_to_number(operand) for operand in operands]
        if types == {"date", "text"} and all(
            operand.value or operand.type == "date" for operand in operands
        ):
            return [
                operand
                if operand.type == "date"
                else self.build_literal(pd.Timestamp(operand.value))
                for operand in operands
            ]
        if len(types) > 1:
            raise UnsupportedExpressionError(
                f"its mix of {' and '.join(sorted(types))}"
            )
        return [*operands]

    def apply_operation(self, name: str, *args: Fragment) -> Fragment:
        """Apply the operation `name` to the translated `args`."""
        match name, args:
            case "positive", [operand]:
                return self.cast_to_number(operand)
            case "between", [operand, low, high]:
                comparisons = (
                    self.apply_operation("less_equal", low, operand),
                    self.apply_operation("less_equal", operand, high),
                )
                return self.apply_operation("logical_and", *comparisons)
            case "nan_to_num", [operand, *fill_value]:
                return self.apply_operation(
                    "fillna", operand, *(fill_value or [self.build_literal(0)])
                )
            case "round", [operand, *digits]:
                return self._translate_round(operand, digits[0].value if digits else 0)
            case "where", [condition, if_true, if_false]:
                if_true, if_false = self._unify_types(if_true, if_false)
                return self.format_operation(
                    name, if_true.type, self.cast_to_bool(condition), if_true, if_false
                )
            case "fillna", [operand, fill_value]:
                return self.format_operation(
                    name, operand.type, *self._unify_types(operand, fill_value)
                )
            case (("isfinite" | "isinf"), [operand]) if operand.type == "number":
                magnitude = self.apply_operation("absolute", operand)._replace(
                    is_inexact=False
                )
                comparison = "greater" if name == "isinf" else "less_equal"
                return self.apply_operation(
                    comparison, magnitude, self.build_literal(sys.float_info.max)
                )
            case "isfinite", [operand]:
                return self.apply_operation("notna", operand)
            case (("isna" | "notna"), [operand]):
                return self.format_operation(name, "bool", operand)
            case "days", [operand] if operand.type == "duration":
                return self.format_operation(name, "number", operand)
            case _, [operand] if name in DATE_PARTS and operand.type == "date":
                return self.format_operation(name, "number", operand)
            case _, [_, _] if name in COMPARISONS:
                return self.format_operation(name, "bool", *self._unify_types(*args))
            case _, [left, right] if name in _INFIX_OPERATORS:
                return self._translate_infix(name, left, right)
        if name in _LOGICAL_OPERATIONS:
            return self.format_operation(name, "bool", *map(self.cast_to_bool, args))
        return self.format_operation(name, "number", *map(self.cast_to_number, args))

    def _translate_round(self, operand: Fragment, digits: Any) -> Fragment:
        if not isinstance(digits, int) or abs(digits) > 22:
            raise UnsupportedExpressionError("round")
        if not digits:
            return self.apply_operation("rint", operand)
        # The same operations as in numpy, so that ties round identically.
        scale = self.build_literal(10 ** abs(digits))
        scale_operation, unscale_operation = ("multiply", "divide")[
            :: 1 if digits > 0 else -1
        ]
        return self.apply_operation(
            unscale_operation,
            self.apply_operation(
                "rint", self.apply_operation(scale_operation, operand, scale)
            ),
            scale,
        )

    def _translate_infix(self, name: str, left: Fragment, right: Fragment) -> Fragment:
        symbol = _INFIX_OPERATORS[name][0]
        value_type = {
            ("date", "-", "date"): "duration",
            ("date", "-", "duration"): "date",
            ("date", "+", "duration"): "date",
            ("duration", "/", "duration"): "number",
        }.get((left.type, symbol, right.type))
        if value_type is None:
            left, right, value_type = (
                self.cast_to_number(left),
                self.cast_to_number(right),
                "number",
            )
        return self.format_arithmetic(name, value_type, left, right)

    def format_arithmetic(
        self, name: str, result_type: str, left: Fragment, right: Fragment
    ) -> Fragment:
        """Format ``+``, ``-``, ``*`` or ``/`` as an infix operator."""
        symbol, precedence = _INFIX_OPERATORS[name]
        operands = left.parenthesize(precedence), right.parenthesize(precedence + 1)
        text = f" {symbol} ".join(operands)
        return Fragment(
            text, result_type, precedence, left.is_inexact or right.is_inexact
        )

    def format_operation(
        self, name: str, result_type: str, *args: Fragment
    ) -> Fragment:
        """Substitute `args` into the template of the operation `name`."""
        template = self.templates.get(name, "")
        if f"{{{len(args) - 1}" not in template or f"{{{len(args)}" in template:
            raise UnsupportedExpressionError(name)
        text = template.format(*(_Operand(operand) for operand in args))
        if len(text) > _MAX_TEXT_LENGTH:
            raise UnsupportedExpressionError("its length")
        precedence = LOWEST_PRECEDENCE if template.startswith(" ") else ATOM_PRECEDENCE
        return Fragment(
            text.lstrip(),
            result_type,
            precedence,
            any(operand.is_inexact for operand in args),
        )


class _Operand(NamedTuple):
    """In a template ``{0}`` is parenthesized as needed, and ``{0:bare}`` is not.

    A template that starts with a space has the lowest precedence.
    """

    operand: Fragment

    def __format__(self, spec: str) -> str:
        return self.operand.text if spec else self.operand.parenthesize()
