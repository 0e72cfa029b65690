"""Read a column as numbers or dates, whatever its dtype."""

import re
from dataclasses import replace
from datetime import timezone, tzinfo
from decimal import Decimal
from numbers import Real
from typing import cast

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from lotustree.errors import LotusError
from lotustree.formula.design_spec import InputColumn, Storage, ValueType
from lotustree.formula.float32 import is_float32, widen_float32
from lotustree.formula.limits import MAX_MAGNITUDE
from lotustree.formula.messages import format_values
from lotustree.formula.text import build_text_error, parse_number

TIME_ZONE_PATTERN = r"[A-Za-z][\w+:-]*(/[\w+-]+)*"
_PLAIN_DTYPE_CODES = {np.dtype(name).char for name in ("float64", "int64", "bool")}
_OBJECT_TYPES = ("interval", "time", "bytes")
_VALUE_TYPES_BY_KIND: dict[str, ValueType] = {
    "i": "number",
    "u": "number",
    "f": "number",
    "b": "bool",
    "M": "date",
}
_VALUE_TYPES_BY_INFERRED_DTYPE: dict[str, ValueType] = {
    "integer": "number",
    "floating": "number",
    "mixed-integer-float": "number",
    "integer-na": "number",
    "decimal": "number",
    "empty": "number",
    "boolean": "bool",
    "date": "date",
    "datetime": "date",
    "datetime64": "date",
    "period": "date",
    "timedelta": "duration",
    "timedelta64": "duration",
    "complex": "complex",
}


def describe_column(series: pd.Series) -> InputColumn:
    """Return a column's value type and storage."""
    column = _describe_storage(series)
    if column.value_type != "text" or isinstance(series.dtype, pd.CategoricalDtype):
        return column
    return InputColumn("number", "text") if _is_numeric_with_blanks(series) else column


def _is_numeric_with_blanks(series: pd.Series) -> bool:
    """Whether a column of plain numbers is text only because of blank cells."""
    # The first rows rule out nearly every text column.
    if _parse_plain_numbers(series.iloc[:20]) is None:
        return False
    return _parse_plain_numbers(series) is not None and any(
        isinstance(value, str) and not value.strip() for value in series.unique()
    )


def _parse_plain_numbers(series: pd.Series) -> np.ndarray | None:
    """Return floats if each value is a number, plain numeric text or blank."""
    try:
        codes, values = pd.factorize(series)
    except TypeError, NotImplementedError:
        return None
    numbers = [parse_number(value) for value in values.tolist()]
    if not all(isinstance(number, Real | Decimal | np.bool_) for number in numbers):
        return None
    return np.array([*numbers, np.nan], float).take(codes)


def _describe_storage(series: pd.Series) -> InputColumn:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        column = _describe_storage(dtype.categories.to_series())
        is_boxed = column.value_type != "text" and column.storage != "period"
        return replace(column, storage="boxed") if is_boxed else column
    if isinstance(dtype, pd.StringDtype):
        return InputColumn("text")
    if is_float32(dtype):
        is_arrow = isinstance(dtype, pd.ArrowDtype)
        return InputColumn("number", "arrow_float32" if is_arrow else "float32")
    kind, storage = _VALUE_TYPES_BY_KIND.get(dtype.kind), "narrow"
    if kind is None:
        inferred = infer_dtype(series.dropna().to_numpy(object))
        kind, storage = _VALUE_TYPES_BY_INFERRED_DTYPE.get(inferred, "text"), "boxed"
        if kind == "text":
            if inferred.startswith("mixed"):
                return InputColumn(kind, "mixed")
            return InputColumn(kind, "object" if inferred in _OBJECT_TYPES else "plain")
        if inferred == "period":
            return InputColumn(kind, "period")
    if kind != "date":
        is_plain = isinstance(dtype, np.dtype) and dtype.char in _PLAIN_DTYPE_CODES
        if hasattr(dtype, "numpy_dtype") and dtype.numpy_dtype == np.float64:
            storage = "nullable"
        return InputColumn(kind, "plain" if is_plain else cast(Storage, storage))
    is_plain = dtype.kind == "M" and not isinstance(dtype, pd.ArrowDtype)
    first = series.iloc[series.notna().to_numpy().argmax()] if len(series) else None
    zone = getattr(first, "tzinfo", None)
    return InputColumn(
        "instant" if zone else "date",
        "plain" if is_plain else "boxed",
        zone and _get_time_zone_name(zone),
    )


def _get_time_zone_name(zone: tzinfo) -> str | None:
    # dateutil's zones print as the file that they came from.
    name = re.sub(r".*zoneinfo/|'\)$", "", str(zone))
    if re.fullmatch(TIME_ZONE_PATTERN, name):
        return name
    offset = zone.utcoffset(None)
    return None if offset is None else str(timezone(offset))


def infer_value_type(series: pd.Series) -> ValueType:
    """Return a column's value type."""
    return describe_column(series).value_type


def convert_to_numbers(
    series: pd.Series, name: str, alternative_remedy: str | None = None
) -> np.ndarray:
    """Return numbers, with NaN if missing. The result may be a view of `series`."""
    if is_float32(series.dtype):
        return widen_float32(series.to_numpy(np.float32, na_value=np.nan))
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iufb":
        return series.to_numpy()
    value_type = _describe_storage(series).value_type
    if value_type in ("number", "bool"):
        if series.dtype.kind in "iufb":
            return series.to_numpy(float, na_value=np.nan)
        values = series.to_numpy(object)
        try:
            return np.where(pd.isna(values), np.nan, values).astype(float)
        except OverflowError:
            raise LotusError(f"{name} has a number too large for a float") from None
    observed = series.dropna()
    if not len(observed):
        return np.full(len(series), np.nan)
    if value_type == "text":
        numbers = _parse_plain_numbers(series)
        if numbers is None:
            raise build_text_error(observed.to_numpy(object), name, alternative_remedy)
        return numbers
    remedy = {
        "duration": "divide it by a unit, such as pd.Timedelta(days=1)",
        "complex": "take its real part",
    }.get(
        value_type, "a date can split, as s(), or be turned into days since some date"
    )
    raise LotusError(
        f"{name} must be numeric, but has the {value_type} value {observed.iloc[0]}; "
        f"{remedy}"
    )


def convert_to_dates(series: pd.Series, name: str, expected: str) -> pd.Series:
    """Return dates as a datetime column, in UTC if they have a time zone."""
    value_type, observed = infer_value_type(series), series.dropna()
    if not len(observed):
        series = pd.Series(pd.NaT, series.index, "datetime64[us]")
    elif value_type not in ("date", "instant"):
        raise LotusError(
            f"{name} must have dates, but has {format_values(observed.iloc[:1])}; "
            "convert it with pd.to_datetime"
        )
    elif value_type != expected:
        raise LotusError(
            f"{name} had {'a' if expected == 'instant' else 'no'} time zone in "
            "training, unlike now; use .dt.tz_localize"
        )
    elif isinstance(observed.iloc[0], pd.Period):
        series = pd.Series(pd.PeriodIndex(series).to_timestamp(), series.index)
    if not isinstance(series.dtype, np.dtype | pd.DatetimeTZDtype):
        series = series.astype(object).where(series.notna(), None)
    try:
        return pd.to_datetime(series, utc=expected == "instant", cache=False)
    except (ValueError, TypeError, OverflowError) as error:
        raise LotusError(f"the dates in {name} cannot be used: {error}") from None


def convert_to_microseconds(dates: pd.Series) -> np.ndarray:
    """Count microseconds since 1970, rounding up so that ``<=`` keeps its meaning."""
    exact = dates.to_numpy(f"datetime64[{dates.dt.unit}]")
    truncated = exact.astype("datetime64[us]")
    return np.where(
        np.isnat(exact), np.nan, truncated.view(np.int64) + (truncated < exact)
    )


def check_magnitude(
    values: np.ndarray, name: str, required_mask: np.ndarray | None
) -> np.ndarray:
    """Raise if a value in `required_mask` exceeds `MAX_MAGNITUDE`.

    Such values in other rows become NaN. A mask of None requires every row.
    """
    if values.dtype.kind != "f" or not values.size:
        return values
    # These ignore NaN, and need no copy.
    low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    if not max(-float(low), float(high)) > MAX_MAGNITUDE:
        return values
    is_too_large = np.abs(values.astype(float)) > MAX_MAGNITUDE
    has_large_value = is_too_large.reshape(len(values), -1).any(axis=1)
    rows = np.flatnonzero(
        has_large_value if required_mask is None else has_large_value & required_mask
    )
    if not len(rows):
        return np.where(is_too_large, np.nan, values)
    value = values[rows][is_too_large[rows]][0]
    location = f"in {len(rows)} of the rows, first at position {rows[0]}"
    if np.isinf(value):
        raise LotusError(
            f"{name} is infinite (inf) {location}; replace infinity with a number, or "
            "with NaN if it is unknown"
        )
    raise LotusError(
        f"{name} exceeds the limit of {MAX_MAGNITUDE:g} in size {location} "
        f"({value:g}); rescale it, or set such values to NaN if they denote missing "
        "values"
    )
