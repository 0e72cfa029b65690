"""The encoder in SQL: each factor's value, and the design columns built from them."""

import ast
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce

import pandas as pd

from lotustree.export.monotone import FINITE_BOUNDS, find_domain
from lotustree.export.sql.imputation import ImputedColumnEncoder
from lotustree.export.sql.splines import format_basis
from lotustree.export.sql.syntax import (
    MIN_MAGNITUDE,
    format_case,
    format_clip,
    format_number,
    format_quantized,
)
from lotustree.export.sql.translator import SqlTranslator
from lotustree.export.translation import (
    Fragment,
    UnsupportedExpressionError,
    propagates_missing,
)
from lotustree.formula.design_spec import ColumnComponent, Factor
from lotustree.formula.expressions import parse_expression
from lotustree.formula.levels import list_spellings
from lotustree.formula.limits import MAX_MAGNITUDE
from lotustree.formula.variables import Level


class ColumnEncoder:
    """Defines an alias for each value on first use.

    A value for which `predict` raises an error, such as an infinity, becomes NULL.
    """

    def __init__(self, translator: SqlTranslator) -> None:
        self._translator, self._design_spec = translator, translator.design_spec
        self._define_alias = translator.select.define_alias
        self._values: dict[tuple[Factor, ast.expr | None], Fragment] = {}
        self._columns: dict[int, str] = {}
        self._bases: dict[Factor, list[str]] = {}
        self._level_defaults: dict[Factor, str] = {}
        if (imputation := self._design_spec.imputation) is not None:
            self._imputed_encoder = ImputedColumnEncoder(
                imputation, translator.select, self.encode_column
            )

    def encode_column(self, column_index: int) -> str:
        """Return a design column, which is NULL where the encoder's is NaN."""
        is_imputed = column_index < self._design_spec.raw_offset
        if is_imputed and column_index not in self._columns:
            text = self._imputed_encoder.encode_column(column_index)
            self._columns[column_index] = text
        if column_index not in self._columns:
            numeric_parts, terms = [], []
            for part in self._design_spec.columns[column_index]:
                factor = self._design_spec.factors[part.factor]
                if factor.has_levels:
                    terms.append(self._encode_levels(factor, part))
                else:
                    numeric_parts.append(
                        Fragment(self._format_number_column(factor, part))
                    )
            if numeric_parts:
                multiply = partial(self._translator.apply_operation, "multiply")
                product = reduce(multiply, numeric_parts).text
                if numeric_parts[1:]:
                    product = self.limit_magnitude("product", product)
                terms.append(self._prevent_underflow(product))
            text = " * ".join(terms)
            self._columns[column_index] = f"({text})" if terms[1:] else text
        return self._columns[column_index]

    def limit_magnitude(self, name: str, expression: str) -> str:
        """Return an alias of `expression` that is NULL above `MAX_MAGNITUDE`."""
        alias = self._define_alias(name, expression)
        condition = f"ABS({alias}) <= {format_number(MAX_MAGNITUDE)}"
        return self._define_alias(name, format_case([(condition, alias)]))

    def get_value(self, factor: Factor, node: ast.expr | None = None) -> Fragment:
        """Return a factor's value, or that of the argument `node` in its code."""
        if factor.code is not None:
            node = node or parse_expression(factor.code)
        if (factor, node) not in self._values:
            with self._translator.translate_errors(factor):
                if node is None:
                    value = self._read_input(factor)
                else:
                    value = self._compute_value(factor, node)
                if value.type == "text" and factor.has_levels:
                    value = Fragment(self._match_levels(factor, value.text), "text")
            is_complete = node is None or node is parse_expression(str(factor.code))
            is_nominal = factor.has_levels and not factor.is_numeric_ordinal
            if is_complete and value.type == "number" and not is_nominal:
                text = self.limit_magnitude(factor.name, value.text)
                value = value._replace(text=text)
            self._values[factor, node] = value
        return self._values[factor, node]

    def get_split_value(self, factor: Factor, node: ast.expr | None) -> Fragment:
        """Return the argument `node` of a monotone factor, or NULL off its domain."""
        value = self.get_value(factor, node)
        if node is None or node is parse_expression(str(factor.code)):
            return value
        low, high = find_domain(factor, MAX_MAGNITUDE)
        conditions = [f"{value.text} > {format_number(low)}"] * math.isfinite(low)
        conditions += [f"{value.text} <= {format_number(high)}"] * math.isfinite(high)
        text = value.text
        if math.isinf(low) or math.isinf(high):
            text = format_clip(text, *FINITE_BOUNDS)
        if conditions:
            text = format_case([(" AND ".join(conditions), text)])
        return value._replace(text=self._define_alias(ast.unparse(node), text))

    def format_labels(self, factor: Factor, labels: Sequence[Level]) -> list[str]:
        """Format `labels` as literals of the type of the factor's value."""
        value = self.get_value(factor)
        with self._translator.translate_errors(factor):
            if value.is_inexact:
                raise UnsupportedExpressionError(
                    "levels that databases round differently"
                )
            if value.type == "date":
                try:
                    labels = [pd.Timestamp(label) for label in labels]
                except ValueError:
                    raise UnsupportedExpressionError("its periods") from None
            elif value.type == "text":
                labels = [str(label) for label in labels]
        return [
            self._translator.format_constant(
                int(label) if isinstance(label, bool) else label
            )
            for label in labels
        ]

    def _match_levels(self, factor: Factor, label: str) -> str:
        """Return an alias of the level that `label` matches in `predict`, or NULL."""
        levels = [str(level) for level in factor.levels]
        if len(set(levels)) < len(levels):
            raise UnsupportedExpressionError("levels that differ only in type")
        format_literal = self._translator.format_constant
        trimmed = self._define_alias(
            f"{factor.name}_trimmed", self._translator.trim_text(label)
        )
        # SQLite's LOWER converts only ASCII, so each spelling is listed.
        literals_by_level: dict[str, list[str]] = defaultdict(list)
        spellings = _list_boolean_spellings(factor.levels) | list_spellings(levels)
        for spelling, index in spellings.items():
            literals_by_level[levels[index]].append(format_literal(spelling))
        padded_levels = (level for level in levels if level != level.strip())
        branches = [
            (f"{label} = {literal}", literal)
            for literal in map(format_literal, padded_levels)
        ]
        branches += [
            (f"{trimmed} IN ({', '.join(literals)})", format_literal(level))
            for level, literals in literals_by_level.items()
        ]
        text = format_case(branches, multiline=True)
        return self._define_alias(f"{factor.name}_level", text)

    def _prevent_underflow(self, expression: str) -> str:
        if self._translator.dialect.raises_range_errors:
            return format_quantized(expression, MIN_MAGNITUDE)
        return expression

    def _read_input(self, factor: Factor) -> Fragment:
        name = factor.inputs[0]
        content = self._design_spec.inputs[name].value_type
        read_column = self._translator.select.read_column
        if content == "text":
            return Fragment(read_column(name, "CAST({0} AS TEXT)"), "text")
        if content == "number" and any(
            isinstance(level, int) and abs(level) > 2**53 for level in factor.levels
        ):
            # Conversion to double would merge these levels.
            return Fragment(read_column(name))
        return self._translator.translate_column(name)

    def _compute_value(self, factor: Factor, node: ast.expr) -> Fragment:
        translator = self._translator
        value = translator.translate_node(node)
        value = translator.cast_to_number(value) if value.type == "bool" else value
        if value.type == "duration":
            raise UnsupportedExpressionError("its durations")
        text = value.text
        if factor.propagates_missing and not propagates_missing(node):
            inputs = (translator.translate_column(name).text for name in factor.inputs)
            is_observed = " AND ".join(f"{alias} IS NOT NULL" for alias in inputs)
            text = format_case([(is_observed, text)])
        alias = self._define_alias(ast.unparse(node).replace("Q(", "("), text)
        return Fragment(alias, value.type, is_inexact=value.is_inexact)

    def _format_number_column(self, factor: Factor, part: ColumnComponent) -> str:
        if factor not in self._bases:
            self._bases[factor] = self._format_basis(factor)
        if basis := self._bases[factor]:
            return self._define_alias(f"{factor.name}_{part.index}", basis[part.index])
        return self.get_value(factor).text

    def _encode_levels(self, factor: Factor, part: ColumnComponent) -> str:
        if part.contrast is None:
            return self._define_alias(f"{factor.name}_code", self._format_codes(factor))
        value = self.get_value(factor).text
        if factor not in self._level_defaults:
            labels = self.format_labels(factor, factor.levels)
            default = format_case([(f"{value} IN ({', '.join(labels)})", "0e0")])
            self._level_defaults[factor] = self._define_alias(
                f"{factor.name}_default", default
            )
        levels = [factor.levels[code] for code, _ in part.contrast]
        weights = [format_number(weight) for _, weight in part.contrast]
        branches = zip(self.format_labels(factor, levels), weights, strict=True)
        return format_case(branches, self._level_defaults[factor], operand=value)

    def _format_codes(self, factor: Factor) -> str:
        value = self.get_value(factor).text
        labels = self.format_labels(factor, factor.levels)
        codes = map(format_number, range(len(labels)))
        if not factor.is_numeric_ordinal:
            return format_case(zip(labels, codes, strict=True), operand=value)
        conditions = [f"{value} <= {label}" for label in labels[:-1]]
        conditions.append(f"{value} IS NOT NULL")
        return format_case(zip(conditions, codes, strict=True))

    def _format_basis(self, factor: Factor) -> list[str]:
        """Return a spline's columns, or an empty list for any other factor."""
        match parse_expression(factor.code or "0"):
            case ast.Call(ast.Name("bs" | "cr" | "cc" as name), [argument], keywords):
                with self._translator.translate_errors(factor):
                    options = {
                        str(keyword.arg): self._translator.evaluate_constant(
                            keyword.value
                        )
                        for keyword in keywords
                    }
                value = self.get_value(factor, argument).text
                value = self.limit_magnitude("spline_input", value)
                return format_basis(name, self._prevent_underflow(value), options)
        return []


def _list_boolean_spellings(levels: Sequence[Level]) -> dict[str, int]:
    """Map the text of 1 and True, or of 0 and False, to the index of that level.

    Each pair is one label in `predict`, and SQLite stores a boolean as an integer.
    """
    return {
        spelling: index
        for index, level in enumerate(levels)
        if level in (0, 1)
        for spelling in list_spellings([str(int(level)), str(bool(level))])
    }
