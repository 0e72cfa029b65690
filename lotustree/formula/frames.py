"""Read columns, weights and clusters from the user's DataFrame."""

import difflib
import re
from collections.abc import Container, Iterable
from typing import Any

import numpy as np
import pandas as pd

from lotustree.errors import LotusError
from lotustree.formula.float32 import is_float32
from lotustree.formula.levels import (
    factorize_labels,
    get_label_sort_key,
    list_observed_labels,
    warn_of_similar_levels,
)
from lotustree.formula.limits import MAX_TOTAL_WEIGHT
from lotustree.formula.messages import format_values
from lotustree.formula.values import check_magnitude, convert_to_numbers

_NO_HEADER = re.compile(r"(Unnamed: 0(\.\d+)?)?")
_REMEDIES_BY_TYPE = {
    "dict": "; call pd.DataFrame on it",
    "Series": "; for one row, write data.iloc[[i]]",
    "LazyFrame": "; call its .collect()",
    "str": "; read a file with pandas first",
}


def convert_to_dataframe(data: Any) -> pd.DataFrame:
    """Return a pandas, Polars or Arrow table as a pandas DataFrame."""
    if isinstance(data, pd.DataFrame):
        return data
    library = type(data).__module__.partition(".")[0]
    if library not in ("polars", "pyarrow") or not hasattr(
        data, "column_names" if library == "pyarrow" else "iter_rows"
    ):
        raise TypeError(
            "data must be a pandas or Polars DataFrame or an Arrow table, "
            f"not {type(data).__name__}{_REMEDIES_BY_TYPE.get(type(data).__name__, '')}"
        )
    if library == "polars":
        # Polars' own conversion needs pyarrow, which its users may not have.
        columns = {column.name: _convert_polars_column(column) for column in data}
        return pd.DataFrame(columns, copy=False)
    # By default, integers beside a null become floats, which round above 2**53.
    nullable = {
        column.type: pd.ArrowDtype(column.type)
        for column in data.columns
        if column.null_count and str(column.type) in ("int64", "uint64")
    }
    # split_blocks copies less.
    frame = data.to_pandas(split_blocks=True, types_mapper=nullable.get)
    for index, dtype in enumerate(frame.dtypes):
        # The order of an Arrow dictionary is an accident of the rows' order.
        if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
            frame.isetitem(index, frame.iloc[:, index].astype(object))
    return frame


def _convert_polars_column(column: Any) -> Any:
    if column.dtype.is_integer() and column.has_nulls():
        # to_numpy would give floats, which round above 2**53.
        mask = column.is_null().to_numpy()
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), mask)
    values = column.to_numpy()
    if values.ndim > 1:
        return column.to_list()
    if type(column.dtype).__name__ == "Enum":
        return pd.Categorical(values, column.dtype.categories.to_list(), ordered=True)
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.DatetimeIndex(values, tz="UTC").tz_convert(zone)
    return values


class FrameReader:
    """A DataFrame whose columns are found by their names as text.

    A float32 column named in `exact_columns` is widened without decimal rounding.
    """

    def __init__(self, data: Any, exact_columns: Container[str] = ()) -> None:
        self._exact_columns = exact_columns
        self.frame = convert_to_dataframe(data)
        self.row_count = len(self.frame)
        # A view, since the name of an index can be changed in place.
        self.index = self.frame.index.view()
        labels = self.frame.columns.tolist()
        self.labels = {str(label): label for label in labels}
        self._duplicate_names: set[str] = set()
        if len(self.labels) < len(labels):
            names = pd.Index([str(label) for label in labels])
            self._duplicate_names = set(names[names.duplicated()])

    def __contains__(self, name: object) -> bool:
        return name in self.labels

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self.labels:
            raise self.build_missing_column_error(name)
        if name in self._duplicate_names:
            raise LotusError(
                f"the data have more than one column named {name!r} (a duplicate); "
                "rename or drop the others"
            )
        column = self.frame[self.labels[name]]
        if name in self._exact_columns and is_float32(column.dtype):
            return column.astype(float)
        return column

    def is_saved_index(self, name: str) -> bool:
        """Whether a column is an index that pandas or R wrote with no header."""
        if not _NO_HEADER.fullmatch(name) or self[name].dtype.kind not in "iuf":
            return False
        labels = self[name].dropna()
        return len(labels) > 0 and labels.is_unique and (labels == labels.round()).all()

    def build_missing_column_error(self, name: str) -> LotusError:
        """Return the error for a missing column, with its likely cause."""
        return LotusError(
            f"the data have no column {name!r}; {self._explain_missing_column(name)}"
        )

    def _explain_missing_column(self, name: str) -> str:
        if name in self.frame.index.names:
            return "it is in the index, so call data.reset_index()"
        if isinstance(self.frame.columns, pd.MultiIndex):
            return "the header has several levels, so give each column one name"
        for label in list(self.labels)[:3]:
            for separator in ";\t,| ":
                is_joined = separator != " " or len(self.labels) == 1
                cells = label.split(separator)
                if is_joined and cells[1:] and name in _strip_cells(cells):
                    return (
                        f"the header was read as one name, {label[:60]!r}, so read "
                        f"the file with sep={separator!r}"
                    )
        first_rows = self.frame.iloc[:10, :200].reset_index(allow_duplicates=True)
        if name in _strip_cells(first_rows.to_numpy(object).ravel()):
            return (
                "that name is in one of the first rows, so the header is not the "
                "file's first line: read it with skiprows= or header="
            )
        folded = {label.strip().casefold(): label for label in self.labels}
        close_matches = difflib.get_close_matches(name[:100].casefold(), folded, 3, 0.5)
        if close_matches:
            return (
                f"the nearest are {format_values(folded[key] for key in close_matches)}"
            )
        return f"the columns are {format_values(self.labels) or 'none'}"

    def get_vector(self, name_or_values: Any, argument: str) -> pd.Series:
        """Return a column given by its name, or as one value for each row."""
        if isinstance(name_or_values, str):
            return self[name_or_values]
        if isinstance(name_or_values, pd.Series):
            if len(
                name_or_values
            ) == self.row_count and not name_or_values.index.equals(self.frame.index):
                raise LotusError(
                    f"{argument} has a different index from the data; reindex it, or "
                    "pass its .to_numpy() to match the rows by position"
                )
        else:
            values = np.asarray(
                name_or_values, None if hasattr(name_or_values, "dtype") else object
            )
            if values.ndim != 1:
                raise TypeError(
                    f"{argument} must be a column's name or have one value for each row"
                )
            name_or_values = pd.Series(values)
        if len(name_or_values) != self.row_count:
            raise LotusError(
                f"{argument} has {len(name_or_values)} values for {self.row_count} "
                "rows of data"
            )
        return name_or_values

    def read_numbers(
        self, name_or_values: Any, argument: str, required_mask: np.ndarray
    ) -> np.ndarray:
        """Copy a numeric argument; missing values outside `required_mask` are 0."""
        name = (
            f"{argument} {name_or_values!r}"
            if isinstance(name_or_values, str)
            else argument
        )
        values = convert_to_numbers(self.get_vector(name_or_values, argument), name, "")
        values = check_magnitude(values, name, required_mask).astype(float)
        is_missing = np.isnan(values)
        if (is_missing & required_mask).any():
            raise LotusError(
                f"{name} is missing in {(is_missing & required_mask).sum()} of the "
                "rows; impute the values or drop the rows"
            )
        values[is_missing] = 0
        return values

    def read_weights(
        self, name_or_values: Any, argument: str, required_mask: np.ndarray
    ) -> np.ndarray:
        """Return validated frequency or sampling weights."""
        values = self.read_numbers(name_or_values, argument, required_mask)
        name = (
            f"{argument} {name_or_values!r}"
            if isinstance(name_or_values, str)
            else argument
        )
        if (values < 0).any():
            raise LotusError(
                f"{name} has a negative value, {values.min():g}; "
                "correct it, or set it to 0 to leave the row out"
            )
        if argument == "freq_weights":
            fractions = values[values != np.floor(values)]
            if len(fractions):
                raise LotusError(
                    f"{name} has the value {fractions[0]}; frequency weights count "
                    "rows, so they must be whole numbers; pass survey or case-control "
                    "weights as sampling_weights="
                )
            if values.sum() > MAX_TOTAL_WEIGHT:
                raise LotusError(
                    f"{name} sums to more than the limit of {MAX_TOTAL_WEIGHT:,}"
                )
        return values


def _strip_cells(cells: Iterable[Any]) -> set[str]:
    return {cell.strip(' "') for cell in cells if isinstance(cell, str)}


def encode_clusters(
    frame: Any, groups: Any, required_mask: np.ndarray | None = None
) -> np.ndarray:
    """Number the groups from 0, in the order of their labels.

    `groups` is a column's name or an array. Rows outside `required_mask` may have
    a missing group, and get 0.
    """
    name = f"groups {groups!r}" if isinstance(groups, str) else "groups"
    codes, labels = factorize_labels(
        FrameReader(frame).get_vector(groups, "groups"), name
    )
    if required_mask is not None:
        # Each row of a table of counts is encoded twice.
        codes = np.resize(codes, len(required_mask))
    is_missing = codes < 0 if required_mask is None else (codes < 0) & required_mask
    if is_missing.any():
        raise LotusError(
            f"{name} is missing in {is_missing.sum()} of the rows; impute the values "
            "or drop the rows"
        )
    if any(isinstance(label, str) for label in labels):
        warn_of_similar_levels(
            name,
            sorted(
                list_observed_labels(codes, labels, required_mask),
                key=get_label_sort_key,
            ),
        )
    rank = np.zeros(len(labels) + 1, np.int64)
    order = sorted(
        range(len(labels)), key=lambda index: get_label_sort_key(labels[index])
    )
    rank[order] = np.arange(len(labels))
    return rank[codes]
