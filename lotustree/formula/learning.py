"""Learn each factor's kind, levels and state from the training rows."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from patsy import EvalFactor, Treatment

from lotustree.errors import LotusError
from lotustree.formula.binding import ExpressionBinder, quote_columns
from lotustree.formula.comparisons import LabelComparisonRewriter, LabelTypeError
from lotustree.formula.design_spec import Factor, InputColumn
from lotustree.formula.expressions import (
    find_unknown_names,
    get_column_name,
    get_dotted_name,
    list_input_columns,
    translate_errors,
)
from lotustree.formula.factors import (
    FactorValues,
    encode_dates,
    encode_numbers,
    evaluate_factor,
    read_input_columns,
)
from lotustree.formula.frames import FrameReader
from lotustree.formula.levels import (
    choose_levels,
    convert_to_label,
    describe_merges,
    factorize_labels,
    get_label_sort_key,
    list_observed_labels,
    match_labels,
    match_mixed_labels,
    parse_labels,
    remap_codes,
    warn_of_similar_levels,
)
from lotustree.formula.limits import MAX_LEVELS
from lotustree.formula.messages import format_values, format_variable
from lotustree.formula.text import IDENTIFIER_RATIO, build_text_error, is_misread
from lotustree.formula.values import describe_column, infer_value_type
from lotustree.formula.variables import Kind, Level

_MISSING_VALUE_FUNCTIONS = {"isna", "isnull", "notna", "notnull", "fillna"}
_MISSING_VALUE_FUNCTIONS |= {"isnan", "isfinite", "nan_to_num", "fmax", "fmin"}


@dataclass(frozen=True)
class FactorSource:
    """A factor as written in the formula; `node` is None for a plain column."""

    name: str
    inputs: tuple[str, ...]
    node: ast.expr | None = None
    options: Mapping[str, ast.expr] | None = None  # the arguments of an outer C()


@dataclass(frozen=True)
class LearnedFactor:
    """A factor with its training values: numbers, or level codes with -1 if missing.

    `level_order` lists the level codes in contrast order. `exclusion_reason` is set
    if the factor cannot be used.
    """

    factor: Factor
    values: FactorValues
    level_order: tuple[int, ...] = ()
    contrast: Any = None
    exclusion_reason: str | None = None


def parse_factor_source(text: str, reader: FrameReader) -> FactorSource:
    """Parse a factor's text, and find its input columns."""
    if text in reader:
        return FactorSource(text, (text,))
    if text.isidentifier():
        raise reader.build_missing_column_error(text)
    with translate_errors(text):
        node = quote_columns(text, reader)
        name = get_column_name(node)
        if name is not None:
            return FactorSource(name, (name,))
        name = (
            text
            if "`" in text or "#" in text
            else EvalFactor(" ".join(text.splitlines())).name()
        )
    inputs = list_input_columns(node)
    if not inputs or get_dotted_name(node):
        called = {
            id(n)
            for c in ast.walk(node)
            if isinstance(c, ast.Call)
            for n in ast.walk(c.func)
        }
        names = [
            n.id
            for n in ast.walk(node)
            if isinstance(n, ast.Name) and id(n) not in called
        ]
        raise reader.build_missing_column_error(
            get_dotted_name(node) or (names[0] if names else text)
        )
    options = None
    if isinstance(node, ast.Call) and get_dotted_name(node.func) == "C" and node.args:
        options = dict(zip(("contrast", "levels"), node.args[1:], strict=False))
        options.update({str(k.arg): k.value for k in node.keywords})
        if len(node.args) > 3 or options.keys() - {"contrast", "levels"}:
            raise LotusError(f"in {name}, C takes only a column, contrast and levels")
        node = node.args[0]
        inputs = list_input_columns(node)
        if not inputs:
            raise LotusError(f"the first argument of {name} must be a column")
    return FactorSource(
        name, inputs, None if get_column_name(node) is not None else node, options
    )


class FactorLearner:
    """Reads factors from the training data, and caches their values and labels."""

    def __init__(self, reader: FrameReader, namespace: Mapping[str, Any]) -> None:
        self.reader = reader
        self.binder = ExpressionBinder(reader, namespace)
        self.inputs: dict[str, InputColumn] = {}
        self.notes = self.binder.notes
        self.label_notes: dict[str, str] = {}
        self.used: np.ndarray | None = None  # None when every row is used
        self.counts: np.ndarray | None = None
        self._values_cache: dict[str, tuple[Factor, FactorValues]] = {}
        self._labels_cache: dict[str, tuple[np.ndarray, list[Level]]] = {}

    def read_values(self, source: FactorSource) -> tuple[Factor, FactorValues]:
        """Return a factor, with a provisional kind, and its unencoded values."""
        if source.name not in self._values_cache:
            factor = Factor(source.name, "numeric", source.inputs)
            columns = {name: self.reader[name] for name in source.inputs}
            inputs = {name: describe_column(series) for name, series in columns.items()}
            self.inputs.update(inputs)
            self._values_cache[source.name] = (
                (factor, columns[source.inputs[0]])
                if source.node is None
                else self._read_expression(factor, source.node, inputs)
            )
        return self._values_cache[source.name]

    def _read_expression(
        self, factor: Factor, node: ast.expr, inputs: dict[str, InputColumn]
    ) -> tuple[Factor, FactorValues]:
        columns = read_input_columns(self.reader, inputs)
        counts = np.ones(self.reader.row_count) if self.counts is None else self.counts
        try:
            with translate_errors(factor.name):
                bound = self.binder.bind_expression(
                    node, columns, counts * (True if self.used is None else self.used)
                )
                rewriter = LabelComparisonRewriter(
                    {name: self.reader[name] for name in inputs}, inputs
                )
                bound = rewriter.visit(bound)
                code = ast.unparse(bound)
            is_foreign = any(find_unknown_names(bound))
            attributes = {
                n.attr for n in ast.walk(bound) if isinstance(n, ast.Attribute)
            }
            propagates_missing = (
                not is_foreign and not attributes & _MISSING_VALUE_FUNCTIONS
            )
            factor = replace(factor, code=code, propagates_missing=propagates_missing)
            raw_values = evaluate_factor(
                factor, columns, self.binder.functions, self.used
            )
        except LabelTypeError:
            raise
        except LotusError:
            for name in (name for name in inputs if inputs[name].value_type == "text"):
                codes, labels = factorize_labels(columns[name], name)
                if is_misread(codes, labels):
                    raise build_text_error(labels, name, "") from None
            raise
        for name in dict.fromkeys(rewriter.matched_columns):
            self._merge_spellings(name, *factorize_labels(self.reader[name], name))
        if is_foreign or any(isinstance(n, ast.Subscript) for n in ast.walk(bound)):
            self._require_row_by_row(factor, columns, raw_values)
        return factor, raw_values

    def _require_row_by_row(
        self, factor: Factor, columns: dict[str, pd.Series], raw_values: FactorValues
    ) -> None:
        """Reject expressions that are not elementwise, such as ranks."""
        all_values = pd.DataFrame(raw_values)
        rows = np.flatnonzero(all_values.notna().all(axis=1))
        for row_indices in (rows[::-2][:100], rows[:1], rows[-1:]) if len(rows) else ():
            subset = {
                k: v.iloc[row_indices].reset_index(drop=True)
                for k, v in columns.items()
            }
            try:
                actual: np.ndarray = np.asarray(
                    evaluate_factor(factor, subset, self.binder.functions)
                )
                expected = np.asarray(raw_values)[row_indices]
                is_equal = actual.shape == expected.shape and (
                    np.allclose(actual, expected, 1e-9, 0)
                    if actual.dtype.kind == expected.dtype.kind == "f"
                    else (actual == expected).all()
                )
            except LotusError:
                is_equal = False
            if not is_equal:
                raise LotusError(
                    f"{factor.name} gives a row a value that depends on the other "
                    "rows, so predictions would too; make it a column of the data, "
                    "or use center(), standardize() or fixed cut points"
                )

    def read_labels(self, source: FactorSource) -> tuple[np.ndarray, list[Level]]:
        """Return each row's code and the labels."""
        if source.name not in self._labels_cache:
            raw_values = self.read_values(source)[1]
            if isinstance(raw_values, np.ndarray):
                raise build_width_error(source.name)
            codes, labels = factorize_labels(raw_values, source.name)
            if source.node is None and self.inputs[source.inputs[0]].storage == "text":
                codes, labels = parse_labels(codes, labels)
            self._labels_cache[source.name] = codes, labels
        return self._labels_cache[source.name]

    def get_value_type(self, source: FactorSource) -> str:
        """Return the type of a factor's values, such as "number" or "text"."""
        if source.node is None:
            return self.inputs[source.inputs[0]].value_type
        raw_values = self.read_values(source)[1]
        return (
            "number"
            if isinstance(raw_values, np.ndarray)
            else infer_value_type(raw_values)
        )

    def learn_factor(self, source: FactorSource, kind: Kind) -> LearnedFactor:
        """Learn a factor of the given `kind`, and encode its training values."""
        factor, raw_values = self.read_values(source)
        factor = replace(factor, kind=kind)
        if factor.has_levels:
            return self._learn_levels(source, factor, raw_values)
        if kind == "date":
            values = encode_dates(factor, raw_values, self.inputs)
        elif raw_values.dtype == np.float32:
            values = raw_values  # `compute_encoded_columns` converts and checks it
        else:
            values = encode_numbers(raw_values, factor.name, self.used)
        if values.ndim == 2:
            factor = replace(factor, width=values.shape[1])
        is_empty = (
            values.dtype.kind == "f"
            and np.isnan(values if self.used is None else values[self.used]).all()
        )
        # A nullable column is converted again later, to limit peak memory.
        stored_values = (
            raw_values
            if kind == "numeric" and not isinstance(raw_values.dtype, np.dtype)
            else values
        )
        return LearnedFactor(
            factor, stored_values, exclusion_reason="it is empty" if is_empty else None
        )

    def _learn_levels(
        self, source: FactorSource, factor: Factor, raw_values: Any
    ) -> LearnedFactor:
        name = source.name
        codes, labels = self.read_labels(source)
        observed_levels = list_observed_labels(codes, labels, self.used)
        exclusion_reason = (
            self._find_exclusion_reason(codes, len(observed_levels))
            if factor.kind == "nominal" or not observed_levels
            else None
        )
        if exclusion_reason:
            return LearnedFactor(factor, codes, exclusion_reason=exclusion_reason)
        with translate_errors(name):
            options = {
                k: self.binder.evaluate_option(v)
                for k, v in (source.options or {}).items()
            }
            declared = options.get("levels")
            if declared is not None:
                declared = list(dict.fromkeys(map(convert_to_label, declared)))
        is_categorical = isinstance(raw_values.dtype, pd.CategoricalDtype)
        if declared is not None or not is_categorical:
            labels = self._merge_spellings(name, codes, labels, declared)
            observed_levels = list(
                dict.fromkeys(list_observed_labels(codes, labels, self.used))
            )
        if declared is not None and (others := set(observed_levels) - set(declared)):
            raise LotusError(
                f"{name} does not list "
                f"{format_values(sorted(others, key=get_label_sort_key))}"
            )
        if declared is None and is_categorical:
            is_ordered = raw_values.dtype.ordered or factor.kind == "nominal"
            declared = labels if is_ordered else None
        levels = sorted(observed_levels, key=get_label_sort_key)
        if factor.kind == "ordinal":
            if declared is None and isinstance(levels[-1], str):
                if is_misread(codes, labels):
                    raise build_text_error(levels, name, None)
                raise LotusError(
                    f"o({format_variable(name)}) needs the order of "
                    f"{format_values(levels)}; make the column a pd.Categorical with "
                    "ordered=True, or mark it c()"
                )
            levels = declared or levels
        self._check_levels(name, levels)
        level_indices = {level: i for i, level in enumerate(levels)}
        return LearnedFactor(
            replace(factor, levels=tuple(levels)),
            remap_codes(codes, labels, levels),
            tuple(level_indices[v] for v in declared or levels if v in level_indices),
            _match_reference(options.get("contrast"), levels),
        )

    def _merge_spellings(
        self,
        name: str,
        codes: np.ndarray,
        labels: list[Level],
        levels: list[Level] | None = None,
    ) -> list[Level]:
        """Return the level of each label, and note the merges for the summary.

        Unless `levels` are declared, they are chosen from the rows used.
        """
        text_count = sum(isinstance(label, str) for label in labels)
        if not text_count:
            return labels
        rows = codes >= 0 if self.used is None else (codes >= 0) & self.used
        weights = None if self.counts is None else self.counts[rows]
        frequencies = np.bincount(codes[rows], weights, len(labels)).tolist()
        if levels is None:
            levels = choose_levels(labels, frequencies)
        match = match_labels if text_count == len(labels) else match_mixed_labels
        matches = match(labels, levels)
        if note := describe_merges(name, labels, matches):
            self._add_label_note(name, note)
        return matches

    def _add_label_note(self, name: str, note: str) -> None:
        """Add a note that quotes labels of the variable `name`."""
        self.notes.append(note)
        self.label_notes[note] = name

    def _find_exclusion_reason(self, codes: np.ndarray, level_count: int) -> str | None:
        if level_count < 20:
            return None if level_count else "it is empty"
        is_observed = (codes >= 0) & (True if self.used is None else self.used)
        row_count = (
            is_observed.sum() if self.counts is None else self.counts[is_observed].sum()
        )
        if level_count > IDENTIFIER_RATIO * row_count:
            return f"it looks like an identifier, with {level_count} levels"
        return None

    def _check_levels(self, name: str, levels: list[Level]) -> None:
        if len(levels) > MAX_LEVELS:
            raise LotusError(
                f"{name} has {len(levels):,} levels, more than the limit of "
                f"{MAX_LEVELS:,}; group them, leave it out, or mark it s() if it is a "
                "number"
            )
        if np.inf in levels or -np.inf in levels:
            raise LotusError(
                f"{name} has an infinite value (inf); replace it, with NaN if unknown"
            )
        for note in warn_of_similar_levels(name, levels):
            self._add_label_note(name, note)


def _match_reference(contrast: Any, levels: list[Level]) -> Any:
    """Return `contrast` with its reference level spelled as in `levels`."""
    if isinstance(contrast, Treatment) and isinstance(contrast.reference, str):
        return Treatment(*match_labels([contrast.reference], levels))
    return contrast


def build_width_error(name: str) -> LotusError:
    """Return the error for a multi-column factor that is asked to split."""
    return LotusError(f"{name} gives several columns, so it can only be f({name})")
