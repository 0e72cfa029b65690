"""Compute factor values and encoded columns, for training and for new data."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from lotustree.errors import LotusError
from lotustree.formula.design_spec import (
    ColumnComponent,
    DesignSpec,
    Factor,
    InputColumn,
)
from lotustree.formula.expressions import (
    evaluate_expression,
    parse_expression,
    translate_errors,
)
from lotustree.formula.frames import FrameReader
from lotustree.formula.levels import (
    build_type_error,
    check_label_precision,
    check_label_types,
    factorize_labels,
    list_observed_labels,
    match_labels,
    match_mixed_labels,
    parse_labels,
    remap_codes,
)
from lotustree.formula.values import (
    check_magnitude,
    convert_to_dates,
    convert_to_microseconds,
    convert_to_numbers,
    describe_column,
    infer_value_type,
)
from lotustree.formula.variables import Level

# An array only for a matrix, such as a spline's basis.
type FactorValues = pd.Series | np.ndarray


def read_input_columns(
    reader: FrameReader, inputs: Mapping[str, InputColumn]
) -> dict[str, pd.Series]:
    """Return an expression's input columns, with one dtype for each value type."""
    columns = {}
    for name, input_column in inputs.items():
        value_type = input_column.value_type
        series = reader[name].reset_index(drop=True)
        if value_type in ("number", "bool"):
            series = pd.Series(convert_to_numbers(series, name, ""), dtype=float)
        elif value_type in ("date", "instant"):
            series = convert_to_dates(series, name, value_type)
            if input_column.zone:
                with translate_errors(name):
                    series = series.dt.tz_convert(input_column.zone)
        elif value_type == "text":
            codes, labels = factorize_labels(series, name)
            series = pd.Series(np.array([*labels, None], object)[codes], dtype=object)
        columns[name] = series
    return columns


def evaluate_factor(
    factor: Factor,
    columns: Mapping[str, pd.Series],
    functions: Mapping[str, Any],
    required_mask: np.ndarray | None = None,
) -> FactorValues:
    """Evaluate a factor's expression on its input columns."""
    is_missing = np.any(
        [series.isna().to_numpy() for series in columns.values()], axis=0
    )
    with translate_errors(factor.name):
        result = evaluate_expression(
            parse_expression(str(factor.code)), columns, functions
        )
        if np.ndim(result) not in (1, 2) or len(result) != len(is_missing):
            raise ValueError("it must give one value for each row")
        if np.ndim(result) == 2:
            result = np.array(result, float)
            result[is_missing & factor.propagates_missing] = np.nan
            is_undefined = np.isnan(result).any(axis=1)
            if result.shape[1] == 1:
                result = pd.Series(result[:, 0])
        else:
            result = pd.Series(getattr(result, "array", result))
            if factor.propagates_missing and is_missing.any():
                result = result.astype("boolean") if result.dtype == bool else result
                result = result.mask(is_missing)
            is_undefined = result.isna().to_numpy()
    is_undefined = (
        is_undefined & ~is_missing & (True if required_mask is None else required_mask)
    )
    if factor.propagates_missing and is_undefined.any():
        row = int(is_undefined.argmax())
        row_description = " and ".join(
            f"{k} is {v.iloc[row]}" for k, v in columns.items()
        )
        raise LotusError(
            f"{factor.name} is not defined where {row_description}; change the "
            "expression, or set such values to NaN if they are unknown"
        )
    return result


def read_factor_values(
    factor: Factor,
    reader: FrameReader,
    inputs: Mapping[str, InputColumn],
    functions: Mapping[str, Any],
) -> FactorValues:
    """Return a fitted factor's values in new data."""
    if factor.code is None:
        return reader[factor.inputs[0]]
    columns = read_input_columns(reader, {name: inputs[name] for name in factor.inputs})
    for name in factor.inputs:
        if inputs[name] == InputColumn("text"):
            _require_text(name, columns[name], factor.code)
    return evaluate_factor(factor, columns, functions)


def _require_text(name: str, column: pd.Series, code: str) -> None:
    """Raise if a text input of the expression `code` arrives as numbers."""
    if infer_dtype(column) in ("string", "empty"):
        return
    numbers = [v for v in column.dropna().unique() if not isinstance(v, str)]
    if numbers:
        nodes = ast.walk(parse_expression(code))
        constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
        check_label_types(numbers, [v for v in constants if isinstance(v, str)], name)
        raise build_type_error(name, numbers[0], str(numbers[0]))


def encode_numbers(
    raw_values: FactorValues, name: str, required_mask: np.ndarray | None
) -> np.ndarray:
    """Return finite numbers or NaN."""
    values = (
        raw_values
        if isinstance(raw_values, np.ndarray)
        else convert_to_numbers(raw_values, name)
    )
    return check_magnitude(values, name, required_mask)


def encode_dates(
    factor: Factor, raw_values: pd.Series, inputs: Mapping[str, InputColumn]
) -> np.ndarray:
    """Return dates as microseconds."""
    value_type = (
        inputs[factor.inputs[0]].value_type
        if factor.code is None
        else infer_value_type(raw_values)
    )
    return convert_to_microseconds(
        convert_to_dates(raw_values, factor.name, value_type)
    )


def encode_levels(
    factor: Factor, raw_values: pd.Series, inputs: Mapping[str, InputColumn]
) -> tuple[np.ndarray, list[Level]]:
    """Return indices into the factor's levels, or -1, and the unseen labels."""
    if factor.is_numeric_ordinal:
        values = encode_numbers(raw_values, factor.name, None).astype(float)
        codes = np.searchsorted(np.array(factor.levels[:-1], float), values)
        return np.where(np.isnan(values), -1, codes), []
    codes, labels = factorize_labels(raw_values, factor.name)
    known_levels = set(factor.levels)
    if raw_values.dtype.kind == "f":
        check_label_precision(labels, factor.levels, factor.name)
    if not known_levels.issuperset(labels):
        input_column = (
            inputs[factor.inputs[0]] if factor.code is None else InputColumn("text")
        )
        if input_column.value_type == "number" and "text" in (
            input_column.storage,
            describe_column(raw_values).storage,
        ):
            codes, labels = parse_labels(codes, labels)
        match = match_mixed_labels if input_column.storage == "mixed" else match_labels
        labels = match(labels, factor.levels)
    unseen_labels = [label for label in labels if label not in known_levels]
    if unseen_labels:
        unseen_labels = [
            label
            for label in list_observed_labels(codes, labels)
            if label not in known_levels
        ]
        check_label_types(unseen_labels, factor.levels, factor.name)
    return remap_codes(codes, labels, factor.levels), unseen_labels


def compute_encoded_columns(
    design_spec: DesignSpec,
    values: Sequence[FactorValues],
    row_count: int,
    used: np.ndarray | None = None,
) -> np.ndarray:
    """Return ``columns[column, row]``, each the product of its components.

    `values` holds each factor's numbers or level codes. Magnitudes are checked in
    the rows of the mask `used`, or in all rows if it is None.
    """

    def read_component(component: ColumnComponent) -> np.ndarray:
        factor, factor_values = (
            design_spec.factors[component.factor],
            values[component.factor],
        )
        if not isinstance(factor_values, np.ndarray):
            return encode_numbers(factor_values, factor.name, used)
        if not factor.has_levels:
            return (
                factor_values
                if factor_values.ndim == 1
                else factor_values[:, component.index]
            )
        value_by_code = np.arange(len(factor.levels) + 1.0)
        if component.contrast is not None:
            value_by_code[:] = 0
            for code, value in component.contrast:
                value_by_code[code] = value
        value_by_code[-1] = np.nan
        return value_by_code.take(factor_values)

    columns = np.empty((len(design_spec.columns), row_count))
    for column, components in zip(columns, design_spec.columns, strict=True):
        if not components:
            column[:] = np.nan
            continue
        first, *others = components
        column[:] = read_component(first)
        if others:
            with np.errstate(all="ignore"):
                for component in others:
                    column *= read_component(component)
            name = ":".join(
                design_spec.factors[p.factor].name for p in (first, *others)
            )
            column[:] = check_magnitude(column, name, used)
    return columns
