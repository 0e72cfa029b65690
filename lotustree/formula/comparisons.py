"""Make an expression compare labels as a bare column matches them."""

import ast
from collections.abc import Mapping
from typing import Any

import pandas as pd

from lotustree.errors import LotusError
from lotustree.formula.binding import build_literal
from lotustree.formula.design_spec import InputColumn
from lotustree.formula.expressions import get_column_name
from lotustree.formula.levels import convert_to_label, list_spellings, normalize_label
from lotustree.formula.text import parse_number


class LabelTypeError(LotusError):
    """An expression compares text with a number."""


def _call_method(owner: ast.expr, method: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(owner, method), list(arguments), [])


def _get_column_name(node: ast.expr) -> str | None:
    """Return the column whose labels `node` yields unchanged, if there is one."""
    match node:
        case ast.Call(ast.Attribute(owner, "fillna")):
            return get_column_name(owner)
    return get_column_name(node)


class LabelComparisonRewriter(ast.NodeTransformer):
    """Expand the labels in ``==``, ``!=``, ``isin`` and ``map`` to all spellings.

    ``g == "north"`` becomes ``g.str.strip().isin(["north", "NORTH", "North"])``. The
    saved code then states the matching, and needs no label from the data.

    Attributes
    ----------
    matched_columns : list of str
        The columns whose comparisons were rewritten.
    """

    def __init__(
        self, columns: Mapping[str, pd.Series], inputs: Mapping[str, InputColumn]
    ) -> None:
        self.columns, self.inputs = columns, inputs
        self.matched_columns: list[str] = []

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        """Rewrite ``column == label`` and ``column != label``, in either order."""
        self.generic_visit(node)
        if node.ops[1:] or not isinstance(node.ops[0], ast.Eq | ast.NotEq):
            return node
        operand, constant = node.left, node.comparators[0]
        if isinstance(operand, ast.Constant):
            operand, constant = constant, operand
        if not (expanded := self._expand_labels(operand, [constant])):
            return node
        test = _call_method(expanded[0], "isin", build_literal(list(expanded[1])))
        is_equality = isinstance(node.ops[0], ast.Eq)
        return test if is_equality else ast.UnaryOp(ast.Invert(), test)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """Rewrite ``column.isin([...])`` and ``column.map({...})``."""
        self.generic_visit(node)
        match node:
            case ast.Call(
                ast.Attribute(operand, "isin"), [ast.List(items) | ast.Tuple(items)], []
            ):
                if expanded := self._expand_labels(operand, items):
                    return _call_method(
                        expanded[0], "isin", build_literal(list(expanded[1]))
                    )
            case ast.Call(ast.Attribute(operand, "map"), [ast.Dict(keys, values)], []):
                if expanded := self._expand_labels(operand, keys):
                    mapping = ast.Dict(
                        [build_literal(spelling) for spelling in expanded[1]],
                        [values[index] for index in expanded[1].values()],
                    )
                    return _call_method(expanded[0], "map", mapping)
        return node

    def _expand_labels(
        self, operand: ast.expr, constants: list[Any]
    ) -> tuple[ast.expr, dict[Any, int]] | None:
        """Return the operand to test, and each spelling's index in `constants`.

        None means that the comparison must stay as it was written.
        """
        name = _get_column_name(operand)
        if name is None or not all(isinstance(c, ast.Constant) for c in constants):
            return None
        labels = [constant.value for constant in constants]
        input_column = self.inputs[name]
        if input_column.storage == "mixed":
            return operand, {
                spelling: index
                for index, label in enumerate(labels)
                for spelling in (label, str(label), parse_number(label))
                if spelling == spelling
            }
        self._require_comparable(name, labels)
        is_text = all(isinstance(label, str) and label.strip() for label in labels)
        if (
            input_column != InputColumn("text")
            or not is_text
            or self._is_ambiguous(name, labels)
        ):
            return None
        self.matched_columns.append(name)
        stripped = _call_method(ast.Attribute(operand, "str"), "strip")
        return stripped, list_spellings(labels)

    def _is_ambiguous(self, name: str, labels: list[str]) -> bool:
        """Whether the formula or the declared categories tell two spellings apart."""
        keys = {normalize_label(label) for label in labels}
        dtype = self.columns[name].dtype
        categories = dtype.categories if isinstance(dtype, pd.CategoricalDtype) else ()
        declared = [key for key in map(normalize_label, categories) if key in keys]
        return len(keys) < len(labels) or len(set(declared)) < len(declared)

    def _require_comparable(self, name: str, labels: list[Any]) -> None:
        """Raise if text is compared with numbers only, which is never equal."""
        value_type = self.inputs[name].value_type
        is_text = value_type == "text"
        if (
            value_type not in ("text", "number", "bool")
            or not labels
            or any(v is None or isinstance(v, str) == is_text for v in labels)
        ):
            return
        observed = self.columns[name].dropna()
        if len(observed):
            value = convert_to_label(observed.iloc[0])
            raise LabelTypeError(
                f"{name} has {'text' if is_text else 'numbers'}, such as "
                f"{value if is_text else parse_number(value)!r}, so it never equals "
                f"{labels[0]!r}; write that value {'with' if is_text else 'without'} "
                "quotes"
            )
