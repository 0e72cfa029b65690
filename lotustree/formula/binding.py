"""Rewrite a formula expression so that its value depends only on the row."""

import ast
import builtins
import copy
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from lotustree.errors import LotusError
from lotustree.formula.expressions import (
    KNOWN_FUNCTIONS,
    evaluate_expression,
    get_column_name,
    get_dotted_name,
    list_input_columns,
    parse_expression,
)
from lotustree.formula.frames import FrameReader
from lotustree.formula.parser import QUOTED
from lotustree.formula.r_syntax import (
    FUNCTION_HINTS,
    check_logical_operators,
    find_syntax_hint,
)
from lotustree.formula.transforms import SPLINE_STATE_LEARNERS, compute_center_and_scale

_IDENTIFIER = re.compile(rf"{QUOTED}|(?<![\w.])[^\W\d]\w*\b(?!\s*(?:\(|=[^=]))", re.S)
_DOTTED_NAME = re.compile(rf"{QUOTED}|(?<![\w.])\w+(?:\.\w+)++(?!\s*\()", re.S)
_BUILTINS = ["bool", "float", "int", "len", "list", "max", "min", "str", "sum"]
_DEFAULT_NAMESPACE = {
    **{name: getattr(builtins, name) for name in _BUILTINS},
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **{"np": np, "pd": pd, "abs": np.absolute, "round": np.round},
}
_PATSY_NAMES_BY_ID = {
    id(_DEFAULT_NAMESPACE[name]): name for name in patsy.builtins.__all__
}
_KNOWN_NAMES_BY_ID = {id(f): name for name, f in KNOWN_FUNCTIONS.items()}
_KNOWN_NAMES_BY_ID.update(
    {
        id(f): f"np.{f.__name__}"
        for f in KNOWN_FUNCTIONS.values()
        if isinstance(f, np.ufunc)
    }
)
_MAX_EXPANDED_ROWS = 10**7


def quote_columns(text: str, reader: FrameReader) -> ast.expr:
    """Parse an expression, with every column spelled ``Q('name')``.

    That is done on the text, since a column may be called ``class``.
    """

    def quote_identifier(match: re.Match) -> str:
        word = match.group()
        if word[0] == "`":
            return f"Q({word[1:-1]!r})"
        is_module = word in ("np", "pd") and text.startswith(".", match.end())
        is_column = word[0] not in "'\"" and word in reader and not is_module
        return f"Q({word!r})" if is_column else word

    def quote_dotted_name(match: re.Match) -> str:
        name = match.group()  # such as Sepal.Length, from R
        return f"Q({name!r})" if name[0].isalpha() and name in reader else name

    try:
        return parse_expression(
            _IDENTIFIER.sub(quote_identifier, _DOTTED_NAME.sub(quote_dotted_name, text))
        )
    except SyntaxError:
        if hint := find_syntax_hint(re.sub(QUOTED, "", text)):
            raise SyntaxError(f"it is R syntax; {hint}") from None
        raise


def build_literal(value: Any) -> ast.expr:
    """Return the syntax tree of a scalar or container, or raise TypeError."""
    if isinstance(
        value, np.ndarray | np.number | np.bool_ | np.str_ | pd.Series | pd.Index
    ):
        value = value.tolist()
    if isinstance(value, dict):
        return ast.Dict(
            [*map(build_literal, value)], [*map(build_literal, value.values())]
        )
    if isinstance(value, list | tuple | range | set):
        return ast.List([build_literal(item) for item in value])
    if value is not None and not isinstance(value, str | int | float):
        raise TypeError(f"a {type(value).__name__} cannot be part of a formula")
    if isinstance(value, int | float) and value < 0:
        return ast.UnaryOp(ast.USub(), ast.Constant(-value))
    return ast.Constant(value)


class ExpressionBinder(ast.NodeTransformer):
    """Replace the caller's variables and training statistics by literals.

    User-defined functions have no literal, and are collected in `functions`.
    """

    def __init__(self, reader: FrameReader, namespace: Mapping[str, Any]) -> None:
        self.reader = reader
        self.namespace = namespace
        self.functions: dict[str, Any] = {}
        self.notes: list[str] = []
        self.columns: Mapping[str, pd.Series] = {}
        self.counts = np.empty(0)

    def bind_expression(
        self, node: ast.expr, columns: Mapping[str, pd.Series], counts: np.ndarray
    ) -> ast.expr:
        """Bind an expression, learning from rows that occur `counts` times."""
        self.columns, self.counts = columns, counts
        bound = self.visit(copy.deepcopy(node))
        check_logical_operators(bound, self._evaluate_node)
        return bound

    def evaluate_option(self, node: ast.expr) -> Any:
        """Return the value of an argument that reads no column, such as a contrast."""
        binder = ExpressionBinder(self.reader, self.namespace)
        return binder._evaluate_node(binder._bind_argument(copy.deepcopy(node), True))

    def _evaluate_node(self, node: ast.expr) -> Any:
        return evaluate_expression(node, self.columns, self.functions)

    def _resolve_name(self, name: str) -> Any:
        root_name, *attributes = name.split(".")
        resolved = self.namespace.get(
            root_name, _DEFAULT_NAMESPACE.get(root_name, self)
        )
        if resolved is self:
            raise self.reader.build_missing_column_error(name)
        for attribute in attributes:
            if isinstance(resolved, pd.DataFrame | pd.Series | np.ndarray):
                raise self.reader.build_missing_column_error(root_name)
            resolved = getattr(resolved, attribute)
        return resolved

    def _resolve_function(self, name: str) -> Any:
        resolved = self.namespace.get(name)
        if not callable(resolved) and name in _DEFAULT_NAMESPACE:
            return _DEFAULT_NAMESPACE[name]
        if "." not in name and not callable(resolved):
            hint = "the markers are n, f, s, c, o and b"
            if f"np.{name}" in KNOWN_FUNCTIONS:
                hint = f"write np.{name}"
            raise NameError(
                f"there is no function {name}; {FUNCTION_HINTS.get(name, hint)}"
            )
        return self._resolve_name(name)

    def _bind_callable(self, name: str, value: Any) -> ast.expr:
        if id(value) in _KNOWN_NAMES_BY_ID:
            return parse_expression(_KNOWN_NAMES_BY_ID[id(value)])
        self.functions[name] = value
        return parse_expression(name)

    def _bind_variable(self, name: str, is_argument: bool, is_option: bool) -> ast.expr:
        value = self._resolve_name(name)
        if isinstance(
            value, np.ndarray | pd.Series | pd.DataFrame | list | tuple | range
        ):
            # It may be knots or levels, but never a substitute for a column.
            has_row_shape = np.size(value) == self.reader.row_count or isinstance(
                value, pd.DataFrame
            )
            if not is_argument or (has_row_shape and not is_option):
                raise self.reader.build_missing_column_error(name)
        try:
            literal_node = build_literal(value)
        except TypeError:
            return self._bind_callable(name, value)
        if "." not in name and np.isscalar(value):
            self.notes.append(
                f"{name} is not a column; it is your variable, {value!r}."
            )
        return literal_node

    def _bind_argument(self, node: ast.expr, is_option: bool) -> ast.expr:
        name = get_dotted_name(node)
        return self._bind_variable(name, True, is_option) if name else self.visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """Bind a variable."""
        return self._bind_variable(node.id, False, False)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Bind a constant such as ``np.pi``, or the owner of an attribute."""
        name = get_dotted_name(node)
        return (
            self._bind_variable(name, False, False)
            if name
            else self.generic_visit(node)
        )

    def visit_Lambda(self, node: ast.AST) -> ast.AST:
        """Leave nested scopes unchanged; `evaluate_expression` rejects them."""
        return node

    visit_ListComp = visit_GeneratorExp = visit_Lambda

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """Bind a call, and replace the statistics that it computes by literals."""
        if get_column_name(node) is not None:
            return node
        name = get_dotted_name(node.func)
        function = self._resolve_function(name) if name else None
        patsy_name = _PATSY_NAMES_BY_ID.get(id(function))
        node.args = [
            self._bind_argument(arg, False)
            if i or not name or function not in KNOWN_FUNCTIONS.values()
            else self.visit(arg)
            for i, arg in enumerate(node.args)
        ]
        for keyword in node.keywords:
            keyword.value = self._bind_argument(keyword.value, patsy_name is not None)
        if patsy_name in ("C", "Q"):
            raise LotusError(
                'C() must be outermost, as in f(C(g)), and Q() takes a name: Q("a b")'
            )
        if patsy_name == "I" and len(node.args) == 1:
            return node.args[0]
        if hasattr(function, "__patsy_stateful_transform__"):
            return self._bind_stateful_transform(node, patsy_name)
        node.func = (
            self._bind_callable(name, function) if name else self.visit(node.func)
        )
        if isinstance(function, np.ufunc) or not list_input_columns(node):
            return node
        return (
            self._bind_aggregate(node)
            if np.ndim(self._evaluate_node(node)) == 0
            else node
        )

    def _bind_stateful_transform(self, node: ast.Call, name: str | None) -> ast.expr:
        """Replace the state of the patsy transform `name` by literals."""
        args = [self._evaluate_node(arg) for arg in node.args]
        options = {str(k.arg): self._evaluate_node(k.value) for k in node.keywords}
        if name is None:
            raise TypeError("of stateful transforms, only patsy's own are supported")
        if not node.args or not list_input_columns(node.args[0]):
            raise TypeError(f"the first argument of {name} must be a column")
        if name in SPLINE_STATE_LEARNERS:
            state = SPLINE_STATE_LEARNERS[name](self.counts, *args, **options)
            keywords = [ast.keyword(key, build_literal(v)) for key, v in state.items()]
            data = node.args if name == "te" else node.args[:1]
            return ast.Call(ast.Name(name), data, keywords)
        mean, scale = compute_center_and_scale(self.counts, *args, **options)
        centred = ast.BinOp(node.args[0], ast.Sub(), build_literal(mean))
        return (
            centred
            if name == "center"
            else ast.BinOp(centred, ast.Div(), build_literal(scale))
        )

    def _bind_aggregate(self, node: ast.expr) -> ast.expr:
        """Replace an aggregate such as ``x.mean()`` by its training value."""
        if self.counts.sum() > max(_MAX_EXPANDED_ROWS, len(self.counts)):
            raise ValueError("freq_weights is too large; use center() or a number")
        frame = pd.DataFrame(
            {name: self.columns[name] for name in list_input_columns(node)}
        )
        frame = frame.loc[frame.index.repeat(self.counts.astype(int))]
        frame = frame.sort_values(list(frame), ignore_index=True)
        value = evaluate_expression(node, dict(frame.items()), self.functions)
        if isinstance(value, pd.Timestamp):
            return ast.Call(
                parse_expression("pd.Timestamp"), [ast.Constant(str(value))], []
            )
        return build_literal(value)
