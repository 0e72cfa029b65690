"""Each leaf's exact rule, in the language of ``DataFrame.query``."""

import ast
import keyword
import math
import warnings
from typing import Any

import numpy as np
import pandas as pd

from lotustree.errors import LotusError
from lotustree.export.monotone import invert_monotone_steps
from lotustree.export.predicates import (
    IntervalPredicate,
    LevelPredicate,
    Predicate,
    build_split_predicates,
    include_undecided,
)
from lotustree.export.translation import (
    COMPARISONS,
    DATE_PARTS,
    SUM_PRECEDENCE,
    Fragment,
    Translator,
    UnsupportedExpressionError,
    propagates_missing,
)
from lotustree.formula.design_spec import DesignSpec, Factor
from lotustree.formula.expressions import (
    KNOWN_FUNCTIONS,
    get_column_name,
    parse_expression,
)
from lotustree.formula.levels import list_spellings
from lotustree.formula.text import parse_number
from lotustree.tree.split import Branching
from lotustree.tree.structure import Tree

# A query must yield one boolean per row, and any DataFrame has an index.
_ALWAYS, _NEVER = "index not in []", "index in []"
_FRAGMENT_TYPES = {"bool": "number", "instant": "date"}
_AS_TEXT = ".map('{}'.format, na_action='ignore')"


def build_leaf_rules(tree: Tree, design_spec: DesignSpec) -> dict[int, str]:
    """Return the query that selects each leaf's rows, by heap number."""
    translator = _QueryTranslator(design_spec)
    paths: dict[int, list[Any]] = {1: []}
    for number, branching in tree.get_branchings().items():
        path = paths.pop(number)
        for side in (0, 1):
            paths[2 * number + side] = _extend_path(
                path, translator.build_branch_predicate(branching, side)
            )
    return {number: translator.format_rule(paths[number]) for number in sorted(paths)}


def _extend_path(path: list[Any], predicate: Any) -> list[Any]:
    """Append a predicate, intersected with any earlier one on the same factor."""
    for i, existing in enumerate(path):
        if (
            not isinstance(predicate, str)
            and getattr(existing, "factor", None) == predicate.factor
        ):
            return [*path[:i], existing & predicate, *path[i + 1 :]]
    return [*path, predicate]


def _join_with_or(parts: list[str]) -> str:
    return f"({' or '.join(parts)})" if parts[1:] else "".join(parts)


class _QueryTranslator(Translator):
    """Never negates a value that may be pd.NA, since neither form selects the row."""

    language = "A DataFrame.query string"
    templates = {
        **{
            f.__name__: f"{{0}}.transform('{f.__name__}')"
            for f in KNOWN_FUNCTIONS.values()
            if isinstance(f, np.ufunc) and f.nin == f.nout == 1 and "d->d" in f.types
        },
        **{name: f" {{0}} {sign} {{1}}" for name, sign in COMPARISONS.items()},
        **{part: f"{{0}}.dt.{part}" for part in (*DATE_PARTS, "days")},
        "absolute": "{0}.abs()",
        "negative": " -{0}",
        "power": " {0} ** {1}",
        "remainder": " {0} % {1}",
        "floor_divide": " {0} // {1}",
        "maximum": "{0}.clip(lower={1:bare})",
        "minimum": "{0}.clip(upper={1:bare})",
        "logical_and": " {0} & {1}",
        "logical_or": " {0} | {1}",
        "logical_xor": " {0} != {1}",
        "logical_not": " ~{0}",
        "float": " {0} * 1.0",
        "strip": "{0}.astype('str').str.strip()",
        "isna": "{0}.isna()",
        "notna": "{0}.notna()",
        "isin": "{0}.isin([{1}])",
        "fillna": "{0}.fillna({1:bare})",
        "where": "{0}.astype('object').mask({0}, {1}).where({0}, {2}).infer_objects()",
    }

    def __init__(self, design_spec: DesignSpec) -> None:
        super().__init__(design_spec)
        self._quoted_names: dict[str, str] = {}
        self._fragment_cache: dict[Any, Fragment] = {}
        self._predicate_cache: dict[Predicate, str] = {}

    def format_rule(self, path: list[Any]) -> str:
        parts = [x if isinstance(x, str) else self._format_predicate(x) for x in path]
        return " and ".join(parts) or _ALWAYS

    def build_branch_predicate(
        self, branching: Branching, side: int
    ) -> Predicate | str:
        """Return the condition for `side`: a predicate, or text with surrogates."""
        *earlier, last = (
            build_split_predicates(split, self.design_spec)
            for split in branching.splits
        )
        predicate = last[side]
        if branching.default_left != side:
            predicate = include_undecided(predicate, last[2])
        if not earlier:
            return predicate
        text = self._format_predicate(predicate)
        for sides in reversed(earlier):
            decided = self._format_predicate(sides[side])
            undecided = self._format_predicate(sides[2])
            text = f"({decided} or ({undecided} and {text}))"
        return text

    def _format_predicate(self, predicate: Predicate) -> str:
        if predicate not in self._predicate_cache:
            with self.translate_errors(predicate.factor):
                format_predicate: Any = (
                    self._format_interval
                    if isinstance(predicate, IntervalPredicate)
                    else self._format_level_test
                )
                self._predicate_cache[predicate] = format_predicate(predicate)
        return self._predicate_cache[predicate]

    def _format_interval(self, predicate: IntervalPredicate) -> str:
        is_empty = predicate.low >= predicate.high
        node, predicate = invert_monotone_steps(predicate)
        x = self._translate_factor(predicate.factor, node)
        x = x if x.type == "date" else self.cast_to_number(x)
        low, high = (
            self._format_bound(cut, predicate.factor)
            for cut in (predicate.low, predicate.high)
        )
        name = x.parenthesize(SUM_PRECEDENCE)
        if is_empty:
            parts = []
        elif low and high:
            parts = [f"{low} < {name} <= {high}"]
        else:
            unbounded = f"{name} > {low}" if low else self._format_missing_test(x, True)
            parts = [f"{name} <= {high}" if high else unbounded]
        return self._add_missing_conditions(
            parts, predicate, node, [self._format_missing_test(x, False)]
        )

    def _format_bound(self, cut: float, factor: Factor) -> str:
        if math.isinf(cut):
            return ""
        if factor.kind != "date":
            return str(int(cut)) if cut.is_integer() and abs(cut) < 2**53 else repr(cut)
        has_time_zone = any(
            self.design_spec.inputs[x].value_type == "instant" for x in factor.inputs
        )
        timestamp = pd.Timestamp(
            np.datetime64(math.floor(cut), "us"), tz="UTC" if has_time_zone else None
        )
        return repr(str(timestamp).removesuffix(" 00:00:00"))

    def _format_missing_test(self, x: Fragment, is_observed: bool) -> str:
        if x.text[0] != "(" and x.parenthesize() == x.text:
            return f"{x.text}.{'notna' if is_observed else 'isna'}()"
        operand = x.parenthesize(SUM_PRECEDENCE)
        return f"{operand} {'==' if is_observed else '!='} {operand}"

    def _format_level_test(self, predicate: LevelPredicate) -> str:
        factor, labels = predicate.factor, predicate.list_labels()
        node = None if factor.code is None else parse_expression(factor.code)
        if node is None:
            name, labels = self._format_label_operand(factor.inputs[0], labels)
            is_text = self.design_spec.inputs[factor.inputs[0]].value_type == "text"
        else:
            x = self._translate_factor(factor, node)
            if x.type in ("date", "duration"):
                raise UnsupportedExpressionError(f"levels that are {x.type}s")
            is_text = x.type == "text"
            name = x.parenthesize(SUM_PRECEDENCE)
            if x.type == "bool":
                truth_values = (
                    {False, True} - {*labels}
                    if predicate.includes_missing
                    else {*labels}
                )
                parts = [
                    x.parenthesize() if v else f"~{x.parenthesize()}"
                    for v in sorted(truth_values)
                ]
                return self._add_missing_conditions(
                    [_join_with_or(parts)] if parts else [], predicate, node, []
                )
        if is_text:
            part = self._format_text_match(name, predicate)
        else:
            part = self._format_membership(name, labels, predicate.includes_missing)
        return self._add_missing_conditions([part], predicate, node, [])

    def _format_membership(self, operand: str, labels: list, negate: bool) -> str:
        listed = ", ".join(map(self.format_constant, labels))
        return f"{operand} {'not in' if negate else 'in'} [{listed}]"

    def _format_text_match(self, operand: str, predicate: LevelPredicate) -> str:
        """Match text as `predict` does: exactly, or else by `list_spellings`."""
        factor, negate = predicate.factor, predicate.includes_missing
        levels = list(factor.levels)
        listed = {i for i in range(len(levels)) if (i in predicate.codes) != negate}
        input_column = self.design_spec.inputs[factor.inputs[0]]
        is_mixed = factor.code is None and input_column.storage == "mixed"
        spellings = list_spellings([*map(str, levels)] if is_mixed else levels)
        accepted = {text: i for text, i in spellings.items() if i in listed}
        # Numbers, and padded levels that stripping would confuse, need equality.
        exact = {
            i: parse_number(level) if is_mixed else level
            for i, level in enumerate(levels)
            if spellings.get(str(level).strip()) != i
            or (is_mixed and not isinstance(parse_number(level), str))
        }
        stripped = self.templates["strip"].format(operand)
        text = self._format_membership(stripped, list(accepted), negate)
        conjunction, disjunction = ("or", "and") if negate else ("and", "or")
        excluded = [
            v
            for i, v in exact.items()
            if i not in listed and str(v).strip() in accepted
        ]
        if excluded:
            exclusion = self._format_membership(operand, excluded, not negate)
            text = f"({text} {conjunction} {exclusion})"
        if included := [level for i, level in exact.items() if i in listed]:
            inclusion = self._format_membership(operand, included, negate)
            text = f"({text} {disjunction} {inclusion})"
        return text

    def _format_label_operand(self, name: str, labels: list) -> tuple[str, list]:
        """Return a column and its labels, in a form in which they match."""
        input_column = self.design_spec.inputs[name]
        if (
            input_column.value_type in ("date", "instant")
            and input_column.storage != "period"
        ):
            zone = ".dt.tz_convert('UTC')" * (input_column.value_type == "instant")
            text = self.translate_column(name).text + zone + _AS_TEXT
            return text, [str(pd.Timestamp(label)) for label in labels]
        if input_column.value_type in ("number", "bool"):
            is_integer = input_column.storage != "text" and all(
                isinstance(label, int) for label in labels
            )
            return self._quote_name(name) if is_integer else self.translate_column(
                name
            ).text, labels
        is_text = input_column.value_type == "text" and input_column.storage != "object"
        return self._quote_name(name) + _AS_TEXT * (not is_text), labels

    def _add_missing_conditions(
        self,
        parts: list[str],
        predicate: Predicate,
        node: ast.expr | None,
        missing_conditions: list[str],
    ) -> str:
        """Combine `parts` with the predicate's handling of missing values."""
        guards = []
        if (
            node is not None
            and get_column_name(node) is None
            and predicate.factor.propagates_missing
        ):
            missing_conditions = [
                condition
                for name in predicate.factor.inputs
                for condition in self._list_missing_conditions(name)
            ]
            guards = (
                []
                if propagates_missing(node)
                else [f"~({condition})" for condition in missing_conditions]
            )
        if predicate.includes_missing:
            return _join_with_or(parts + missing_conditions) or _NEVER
        return " and ".join(parts + guards) if parts else _NEVER

    def _list_missing_conditions(self, name: str) -> list[str]:
        missing_conditions = [f"{self._quote_name(name)}.isna()"]
        input_column = self.design_spec.inputs[name]
        if "text" in (input_column.value_type, input_column.storage):
            missing_conditions.append(
                f"{self._quote_name(name)}.astype('str').str.strip().eq('')"
            )
        return missing_conditions

    def _translate_factor(self, factor: Factor, node: ast.expr | None) -> Fragment:
        if (factor, node) not in self._fragment_cache:
            if node is None:
                name = factor.inputs[0]
                input_column = self.design_spec.inputs[name]
                # pandas compares in the column's own precision, except for Arrow.
                is_bare = input_column.value_type in (
                    "number",
                    "bool",
                ) and input_column.storage not in ("boxed", "text", "arrow_float32")
                x = (
                    Fragment(self._quote_name(name))
                    if is_bare
                    else self.translate_column(name)
                )
            else:
                x = self.translate_node(node)
                if not self._is_evaluable(x.text, factor.inputs):
                    raise UnsupportedExpressionError(
                        f"what pandas {pd.__version__} can parse"
                    )
            self._fragment_cache[factor, node] = x
        return self._fragment_cache[factor, node]

    def _is_evaluable(self, text: str, names: tuple[str, ...]) -> bool:
        """Whether `text` evaluates on one row; the parser varies by pandas version."""
        timestamp = pd.Timestamp("2000")
        examples = {
            "text": "a",
            "date": timestamp,
            "instant": timestamp.tz_localize("UTC"),
        }
        examples |= {"period": timestamp.to_period("D"), "duration": pd.Timedelta(1)}
        row = {}
        for name in names:
            input_column = self.design_spec.inputs[name]
            row[name] = [
                examples.get(
                    input_column.storage, examples.get(input_column.value_type, 1.0)
                )
            ]
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                frame = pd.DataFrame(row)
                return len(frame.eval(text, local_dict={}, global_dict={})) == 1
        except Exception:
            return False

    def _quote_name(self, name: str) -> str:
        if name not in self._quoted_names:
            is_plain = name.isidentifier() and not keyword.iskeyword(name)
            text = name if is_plain else f"`{name.replace('`', '``')}`"
            if not self._is_evaluable(f"{text}.isna() | {text}.isna()", (name,)):
                raise LotusError(
                    f"DataFrame.query in pandas {pd.__version__} cannot refer to a "
                    f"column named {name!r}. Rename it, or use to_sql() or "
                    'predict(which="node").'
                )
            self._quoted_names[name] = text
        return self._quoted_names[name]

    def translate_column(self, name: str) -> Fragment:
        input_column, text = self.design_spec.inputs[name], self._quote_name(name)
        fragment_type = _FRAGMENT_TYPES.get(
            input_column.value_type, input_column.value_type
        )
        if input_column.storage == "period":
            text += ".dt.to_timestamp()"
        elif fragment_type == "date" and input_column.storage != "plain":
            zone = ", UTC" * (input_column.value_type == "instant")
            text += f".astype('datetime64[us{zone}]')"
            text += f".dt.tz_convert({input_column.zone!r})" * bool(input_column.zone)
        elif "text" in (fragment_type, input_column.storage):
            text += _AS_TEXT * (input_column.storage == "object")
            blank = f"{text}.astype('str').str.strip().eq('')"
            text += f".astype('object').mask({text}.isna() | {blank})"
            text += ".astype('float64')" * (fragment_type == "number")
        elif fragment_type == "number" and (
            input_column.storage != "plain" or input_column.value_type == "bool"
        ):
            # float() refuses pd.NA.
            text += f".mask({text}.isna())" * (input_column.storage == "boxed")
            # The text of a float32 is its shortest decimal. Integers stay exact.
            if input_column.storage in ("float32", "arrow_float32"):
                text += ".astype('float32')" * (input_column.storage != "float32")
                exact = f"{text}.astype('float64')"
                text += ".astype('str').astype('float64')"
                text += f".mask({exact}.mod(1).eq(0), {exact})"
            else:
                text += ".astype('float64')"
        return Fragment(text, fragment_type)

    def format_constant(self, value: Any) -> str:
        if isinstance(value, pd.Timestamp | pd.Timedelta):
            return repr(str(value))
        if value != value:
            raise UnsupportedExpressionError("NaN")
        # pandas takes a backtick for the start of a name, even within quotes.
        return repr(value).replace("\\\\", "\\x5c").replace("`", "\\x60")

    def apply_operation(self, name: str, *args: Fragment) -> Fragment:
        if name in ("maximum", "minimum") and args[0].value is not None:
            args = args[::-1]
        if name == "subtract" and args[0].type == "date" and args[1].value is not None:
            # A query cannot call Timestamp, but a column can be filled with one.
            dates, other = args
            if other.type == "date":
                operand = dates.parenthesize()
                filled = f"{operand}.mask({operand}.notna(), {other.text})"
                args = dates, Fragment(filled, "date")
        return super().apply_operation(name, *args)
