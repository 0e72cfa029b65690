"""The limits of each database engine, and how it reads each column type."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from lotustree.errors import LotusError
from lotustree.formula.float32 import SIGNIFICANT_DIGITS

_TYPED_NAN = "CAST('NaN' AS DOUBLE PRECISION)"
_TYPED_INFINITY = "CAST('Infinity' AS DOUBLE PRECISION)"
_PARSE_DECIMAL = "CAST(NULLIF(TRIM(CAST({0} AS TEXT)), '') AS DOUBLE PRECISION)"
# SQLite casts any text to 0. The comparison holds only for well-formed numbers.
_SQLITE_NUMBER = (
    "CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS DOUBLE PRECISION) END"
)
_BOOLEAN = (
    "CASE CAST({0} AS TEXT) WHEN 'true' THEN 1e0 WHEN 'false' THEN 0e0 "
    f"ELSE NULLIF({_PARSE_DECIMAL}, {_TYPED_NAN}) END"
)


def _build_number_template(column_type: str, cast_types: str, float32_type: str) -> str:
    """Cast a column of one of `cast_types`, and parse any other from its text.

    As in `formula.float32`, a fraction of `float32_type` is read as its shortest
    decimal, which is its text, and an integer exactly.
    """
    cast = "CAST({0} AS DOUBLE PRECISION)"
    # DuckDB's text has an extra digit if the two shortest decimals are equally near.
    texts = (f"printf('%.{count}g', {cast})" for count in SIGNIFICANT_DIGITS)
    tie_cases = "".join(
        f"WHEN CAST({text} AS FLOAT) = {cast} THEN CAST({text} AS DOUBLE) "
        for text in texts
        if float32_type == "'FLOAT'"
    )
    return (
        f"NULLIF(CASE WHEN {column_type} IN ({cast_types}) THEN {cast} "
        f"WHEN {column_type} = {float32_type} THEN CASE WHEN {cast} = FLOOR({cast}) "
        f"THEN {cast} {tie_cases}ELSE {_PARSE_DECIMAL} END "
        f"ELSE {_PARSE_DECIMAL} END, {_TYPED_NAN})"
    )


def _build_sqlite_float32_template() -> str:
    """Apply `widen_float32` to values that SQLite stores as exact doubles."""
    x = "CAST({0} AS DOUBLE PRECISION)"
    cases = []
    for digit_count in SIGNIFICANT_DIGITS:
        scale = f"power(10, max({digit_count - 1} - floor(log10(abs({x}))), 0))"
        # Adding 1.5 * 2**52 rounds half to even.
        rounded = f"({x} * {scale} + 6755399441055744 - 6755399441055744) / {scale}"
        # Veltkamp splitting by 2**29 + 1 rounds a double to single precision.
        product = f"{rounded} * 536870913"
        cases.append(f"WHEN {product} - ({product} - {rounded}) THEN {rounded}")
    return (
        f"CASE WHEN CAST({{0}} AS NUMERIC) = {{0}} THEN CASE {x} "
        f"WHEN floor({x}) THEN {x} {' '.join(cases)} ELSE {x} END END"
    )


@dataclass(frozen=True)
class Dialect:
    """A database engine. In its templates, ``{0}`` is a column of the source table.

    Attributes
    ----------
    name : str
    number_template, narrow_template : str
        Read a double, or NULL for NaN. The second widens single precision exactly,
        for a column whose training storage was "narrow".
    float32_template : str or None
        Replaces `number_template` for a float32 training column, in an engine that
        has no such type.
    boolean_template, timestamp_template, text_template : str
        Read 0 or 1, microseconds since 1970, and a label.
    infinity, nan : str
        The literals. SQLite has no NaN, and returns NULL instead.
    greatest_function : str
    max_column_count : float
        The limit of one select list.
    max_identifier_bytes : int or None
        The length to which identifiers are truncated.
    is_case_sensitive : bool
        Whether quoted identifiers are.
    raises_range_errors : bool
        Whether floating-point overflow and underflow abort the query.
    """

    name: str
    number_template: str
    narrow_template: str
    timestamp_template: str
    float32_template: str | None = None
    boolean_template: str = _BOOLEAN
    text_template: str = "CAST({0} AS TEXT)"
    infinity: str = _TYPED_INFINITY
    nan: str = _TYPED_NAN
    greatest_function: str = "GREATEST"
    max_column_count: float = math.inf
    max_identifier_bytes: int | None = None
    is_case_sensitive: bool = False
    raises_range_errors: bool = False

    def check_column_count(self, column_count: int) -> None:
        """Raise if a select list exceeds `max_column_count`."""
        if column_count > self.max_column_count:
            raise LotusError(
                f"The SQL would need {column_count:,} columns in one SELECT, but "
                f"dialect={self.name!r} allows {self.max_column_count:,}. Use fewer "
                "regressors or keep= columns, or dialect='duckdb', which has no limit."
            )

    def check_input_names(self, column_names: Iterable[str]) -> None:
        """Raise if the engine resolves two different names to the same column."""
        names_by_identifier: dict[bytes, str] = {}
        for name in column_names:
            encoded_name = name.encode()[: self.max_identifier_bytes]
            identifier = encoded_name.decode(errors="ignore").encode()
            if not self.is_case_sensitive:
                identifier = identifier.lower()
            other_name = names_by_identifier.setdefault(identifier, name)
            if other_name != name:
                cause = (
                    f"truncates names to {self.max_identifier_bytes} bytes"
                    if self.max_identifier_bytes
                    else "ignores the letter case of names"
                )
                raise LotusError(
                    f"dialect={self.name!r} {cause}, so {other_name!r} and {name!r} "
                    "would be the same column. Rename one, and fit again."
                )

    def check_output_name(self, name: str) -> None:
        """Raise if the engine would truncate the name of a class's output column."""
        if len(name.encode()) > (self.max_identifier_bytes or math.inf):
            raise LotusError(
                f"dialect={self.name!r} truncates names to {self.max_identifier_bytes} "
                f"bytes, and the output column {name!r} is longer. Shorten that class "
                "label in the response, and fit again."
            )


_POSTGRESQL_TYPES = "'double precision', 'bigint', 'integer'"
_DUCKDB_TYPES = "'DOUBLE', 'BIGINT', 'INTEGER', 'BOOLEAN'"
DIALECTS = {
    "sqlite": Dialect(
        "sqlite",
        _SQLITE_NUMBER,
        _SQLITE_NUMBER,
        # SQLite rounds a time to milliseconds, so the fraction is parsed separately.
        "(strftime('%s', substr({0}, 1, 19) || ltrim(substr({0}, 20), '.0123456789'))"
        " * 1e6 + CASE WHEN substr({0}, 20, 1) = '.'"
        " THEN ROUND(CAST(substr({0}, 20) AS REAL) * 1e6) ELSE 0 END)",
        float32_template=_build_sqlite_float32_template(),
        boolean_template=_SQLITE_NUMBER,
        text_template="{0}",
        infinity="9e999",
        nan="NULL",
        greatest_function="MAX",
        max_column_count=2000,
    ),
    "postgresql": Dialect(
        "postgresql",
        _build_number_template("pg_typeof({0})::text", _POSTGRESQL_TYPES, "'real'"),
        _build_number_template(
            "pg_typeof({0})::text", f"{_POSTGRESQL_TYPES}, 'real'", "'real'"
        ),
        "CAST(ROUND(EXTRACT(EPOCH FROM {0}) * 1000000) AS DOUBLE PRECISION)",
        max_column_count=1664,
        max_identifier_bytes=63,
        is_case_sensitive=True,
        raises_range_errors=True,
    ),
    "duckdb": Dialect(
        "duckdb",
        _build_number_template("typeof({0})", _DUCKDB_TYPES, "'FLOAT'"),
        _build_number_template("typeof({0})", f"{_DUCKDB_TYPES}, 'FLOAT'", "'FLOAT'"),
        "CAST(epoch_us({0}) AS DOUBLE PRECISION)",
    ),
}
