"""Translate a formula's expressions to SQL, with dates in microseconds."""

import math
import sys
from typing import Any

import pandas as pd

from lotustree.export.sql.dialects import Dialect
from lotustree.export.sql.operations import (
    DISCONTINUOUS_TEMPLATES,
    INEXACT_TEMPLATES,
    build_templates,
)
from lotustree.export.sql.stages import StagedSelect
from lotustree.export.sql.syntax import format_number, quote_text
from lotustree.export.translation import (
    ATOM_PRECEDENCE,
    DATE_PARTS,
    Fragment,
    Translator,
    UnsupportedExpressionError,
)
from lotustree.formula.design_spec import DesignSpec
from lotustree.formula.levels import WHITESPACE

_EXACT_POWERS = {2: "square", 0.5: "sqrt", -1: "reciprocal"}
_STRFTIME_CODES = {"year": "Y", "month": "m", "day": "d", "hour": "H"}
_STRFTIME_CODES |= {"day_of_year": "j", "day_of_week": "w"}
_EXTRACT_FIELDS = {"day_of_week": "dow", "day_of_year": "doy"}
# A smaller addend is less than half of the largest double's last digit.
_MAX_SAFE_ADDEND = math.ulp(sys.float_info.max) / 2


class SqlTranslator(Translator):
    """Gives each intermediate result an alias, because templates repeat operands."""

    language = "SQL"

    def __init__(
        self, design_spec: DesignSpec, dialect: Dialect, select: StagedSelect
    ) -> None:
        super().__init__(design_spec)
        self.dialect, self.select = dialect, select
        self.templates = build_templates(dialect)
        self._date_columns_by_alias: dict[str, str] = {}

    def read_number(self, name: str) -> str:
        """Return the alias of a column as a double, so that no integer overflows."""
        column = self.design_spec.inputs.get(name)
        templates = {
            "narrow": self.dialect.narrow_template,
            "float32": self.dialect.float32_template,
            "arrow_float32": self.dialect.float32_template,
        }
        template = templates.get(column.storage) if column else None
        return self.select.read_column(name, template or self.dialect.number_template)

    def trim_text(self, text: str) -> str:
        """Return SQL that removes outer whitespace as `str.strip` does."""
        if self.dialect.name == "sqlite":
            characters = f"char({', '.join(str(ord(c)) for c in WHITESPACE)})"
        else:
            characters = " || ".join(f"chr({ord(c)})" for c in WHITESPACE)
        return f"TRIM({text}, {characters})"

    def translate_column(self, name: str) -> Fragment:
        """Read a column as a double, as microseconds, or as text if not blank."""
        content, read_column = (
            self.design_spec.inputs[name].value_type,
            self.select.read_column,
        )
        if content == "number":
            return Fragment(self.read_number(name))
        if content == "bool":
            return Fragment(read_column(name, self.dialect.boolean_template))
        if content == "text":
            text = self.dialect.text_template
            template = f"CASE WHEN {self.trim_text(text)} <> '' THEN {text} END"
            return Fragment(read_column(name, template), "text")
        if content not in ("date", "instant"):
            raise UnsupportedExpressionError(f"the {content} in {name}")
        alias = read_column(name, self.dialect.timestamp_template)
        self._date_columns_by_alias[alias] = name
        return Fragment(alias, "date")

    def format_constant(self, value: Any) -> str:
        """Format a constant. A date is followed by its text, as a comment."""
        if isinstance(value, pd.Timestamp):
            microseconds = value.as_unit("us").asm8.view("i8")
            return f"{microseconds}e0 /* {str(value).removesuffix(' 00:00:00')} */"
        if isinstance(value, pd.Timedelta):
            return format_number(value / pd.Timedelta(microseconds=1))
        if isinstance(value, str):
            return quote_text(value, "'")
        return format_number(value) if isinstance(value, float) else str(value).upper()

    def format_arithmetic(
        self, name: str, result_type: str, left: Fragment, right: Fragment
    ) -> Fragment:
        """Format ``+``, ``-``, ``*`` or ``/``, without checks where none can fail."""
        left, right = self._bind_operand(left), self._bind_operand(right)
        is_safe = False
        for operand in (right,) if name == "divide" else (left, right):
            if isinstance(operand.value, int | float) and operand.value:
                if name in ("add", "subtract"):
                    is_safe = abs(operand.value) < _MAX_SAFE_ADDEND
                else:
                    is_safe = not self.dialect.raises_range_errors
        if is_safe:
            return super().format_arithmetic(name, result_type, left, right)
        return self.format_operation(name, result_type, left, right)

    def format_operation(
        self, name: str, result_type: str, *args: Fragment
    ) -> Fragment:
        """Format an operation, or raise if an engine could compute another value."""
        if name in DATE_PARTS:
            return self._extract_date_part(name, args[0])
        if name in DISCONTINUOUS_TEMPLATES and any(arg.is_inexact for arg in args):
            raise UnsupportedExpressionError(
                "a step in a value that databases round differently"
            )
        if name in ("floor_divide", "remainder") and (args[-1].value or 0.5) % 1:
            raise UnsupportedExpressionError("a divisor that is not a constant integer")
        if name.startswith(("less", "greater")) and args[0].type == "text":
            raise UnsupportedExpressionError(
                "the order of text, which differs between databases"
            )
        if name == "isin":
            items = Fragment(args[1].text or "NULL")
            return super().format_operation(
                name, result_type, self._bind_operand(args[0]), items
            )
        args = tuple(map(self._bind_operand, args))
        match name, args:
            case "power", [base, exponent] if exponent.value in _EXACT_POWERS:
                return self.apply_operation(_EXACT_POWERS[exponent.value], base)
            case "power", [base, exponent] if self.dialect.raises_range_errors:
                log_base = self.apply_operation(
                    "log", self.apply_operation("absolute", base)
                )
                args += (
                    self._bind_operand(
                        self.apply_operation("multiply", exponent, log_base)
                    ),
                )
            case "strip", [label]:
                return Fragment(self.trim_text(f"CAST({label.text} AS TEXT)"), "text")
            case "square", [base]:
                return self.apply_operation("multiply", base, base)
            case "reciprocal", [divisor]:
                return self.apply_operation("divide", self.build_literal(1), divisor)
            case "exp2", [exponent]:
                return self.apply_operation("power", self.build_literal(2), exponent)
            case "hypot", [_, _]:
                squares = (self.apply_operation("square", arg) for arg in args)
                result = self.apply_operation(
                    "sqrt", self.apply_operation("add", *squares)
                )
                return result._replace(is_inexact=True)
        result = super().format_operation(name, result_type, *args)
        if name == "where" and result_type == "number":
            # PostgreSQL would continue with two constants in decimal arithmetic.
            result = result._replace(text=f"CAST({result.text} AS DOUBLE PRECISION)")
        return result._replace(
            is_inexact=result.is_inexact or name in INEXACT_TEMPLATES
        )

    def _bind_operand(self, operand: Fragment) -> Fragment:
        """Replace an operand that is not a constant by an alias."""
        if operand.value is not None:
            return operand
        alias = self.select.define_alias("operand", operand.text)
        return operand._replace(text=alias, precedence=ATOM_PRECEDENCE)

    def _extract_date_part(self, part: str, dates: Fragment) -> Fragment:
        name = self._date_columns_by_alias.get(dates.text)
        if name is None or self.design_spec.inputs[name].value_type == "instant":
            raise UnsupportedExpressionError(
                f"the {part} of a computed date or one in a time zone"
            )
        if part == "quarter":
            return Fragment(
                f"CEIL({self._extract_date_part('month', dates).text} / 3e0)"
            )
        column = self.select.read_column(name)
        if self.dialect.name == "sqlite":
            text = f"strftime('%{_STRFTIME_CODES[part]}', substr({column}, 1, 19))"
        else:
            field = _EXTRACT_FIELDS.get(part, part).upper()
            text = f"EXTRACT({field} FROM CAST({column} AS TIMESTAMP))"
        if part == "day_of_week":  # 0 is Sunday in SQL, and Monday in pandas
            text = f"(CAST({text} AS INTEGER) + 6) % 7"
        return Fragment(f"CAST({text} AS DOUBLE PRECISION)")
