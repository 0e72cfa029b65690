"""Serialisable records that define the encoded columns from the input columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from lotustree.formula.imputation import Imputation
from lotustree.formula.variables import Kind, Level

ValueType = Literal["number", "bool", "text", "date", "instant", "duration", "complex"]
Storage = Literal[
    "plain",
    "float32",
    "arrow_float32",
    "narrow",
    "nullable",
    "boxed",
    "period",
    "object",
    "text",
    "mixed",
]


@dataclass(frozen=True)
class InputColumn:
    """The type of an input column in the training data.

    Attributes
    ----------
    value_type : str
        An "instant" is a date with a time zone.
    storage : str
        The dtype, which rules use: "float32", "arrow_float32", "nullable" doubles,
        "narrow" numbers (any other dtype but float64 and int64; in format 1 also
        float32, which was widened exactly), numbers or dates "boxed" as objects or
        categories, a "period", or an "object" such as an interval, whose label is its
        text. Numbers are stored as "text" if blank cells made them so. A "mixed" column
        has both text and numbers, and 1 and "1" are one level in it.
    zone : str or None
        An instant's time zone, in which expressions read its hour or day.
    """

    value_type: ValueType
    storage: Storage = "plain"
    zone: str | None = None


@dataclass(frozen=True)
class Factor:
    """An input column, or an expression of such columns.

    Attributes
    ----------
    name : str
        Its name in output.
    kind : str
        As for a `Variable`.
    inputs : tuple of str
        The columns that it reads.
    code : str or None
        None for a plain column. Otherwise Python source that depends only on the
        row: columns appear as ``Q('name')``, and statistics of the training data,
        such as a mean or knots, as literals.
    propagates_missing : bool
        Whether the expression is missing wherever an input is. If not, it
        handles missing values itself.
    levels : tuple
        The labels of a nominal or ordinal factor.
    width : int
        The column count of a numeric expression.
    """

    name: str
    kind: Kind
    inputs: tuple[str, ...]
    code: str | None = None
    propagates_missing: bool = True
    levels: tuple[Level, ...] = ()
    width: int = 1

    @property
    def has_levels(self) -> bool:
        """Whether its values are encoded as indices into `levels`."""
        return self.kind in ("nominal", "ordinal")

    @property
    def is_numeric_ordinal(self) -> bool:
        """Whether it is ordinal with numeric levels, so unseen numbers are ordered."""
        return (
            self.kind == "ordinal"
            and not any(isinstance(level, str) for level in self.levels)
            and list(self.levels) == sorted(self.levels)
        )


@dataclass(frozen=True)
class ColumnComponent:
    """One factor's multiplier in an encoded column.

    Attributes
    ----------
    factor : int
        Its index in `DesignSpec.factors`.
    index : int
        The column index within a numeric factor.
    contrast : tuple of (int, float), or None
        The value for each level code where it is not 0. None keeps the code.
    """

    factor: int
    index: int = 0
    contrast: tuple[tuple[int, float], ...] | None = None


@dataclass(frozen=True)
class DesignSpec:
    """Everything needed to encode a row, in Python or in SQL.

    Attributes
    ----------
    factors : tuple of Factor
    columns : tuple of tuple of ColumnComponent
        Each encoded column is the product of its components. `imputation` then
        replaces the leading ones, of which its own have no components.
    inputs : dict
        An `InputColumn` for each column that is read.
    offset : str or None
        The name of the offset's column.
    has_offset : bool
        Whether there was an offset, named or not.
    exposure, has_exposure
        The same for the exposure, whose logarithm is added to the offset.
    imputation : Imputation or None
    output_columns : tuple of int, or None
        The columns that `Encoder.transform` returns, if not all.
    """

    factors: tuple[Factor, ...]
    columns: tuple[tuple[ColumnComponent, ...], ...]
    inputs: dict[str, InputColumn]
    offset: str | None = None
    has_offset: bool = False
    exposure: str | None = None
    has_exposure: bool = False
    imputation: Imputation | None = None
    output_columns: tuple[int, ...] | None = field(
        default=None, metadata={"saved": False}
    )

    @property
    def raw_offset(self) -> int:
        """The index of the first column that imputation does not change."""
        return 0 if self.imputation is None else self.imputation.raw_offset

    def list_factor_indices(self, columns: Iterable[int]) -> list[int]:
        """List the factors from which `columns` are computed, in order."""
        if self.imputation is not None:
            columns = self.imputation.list_raw_columns(columns)
        return sorted({part.factor for i in columns for part in self.columns[i]})

    def find_factor_column(self, factor: int) -> int | None:
        """Return the column that holds a factor's own values, if there is one."""
        components = (ColumnComponent(factor),)
        if self.factors[factor].width > 1 or components not in self.columns:
            return None
        return self.columns.index(components, self.raw_offset)

    def get_column_factor(self, column: int) -> Factor:
        """Return the factor of a split variable's column."""
        return self.factors[self.columns[column][0].factor]
