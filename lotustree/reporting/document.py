"""The format-independent blocks of a summary.

Every string here is unescaped text; each renderer escapes it for its format.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

PAGE_WIDTH = 80
# The maximum total width of a table's value columns, including their padding.
_MAX_VALUES_WIDTH = 70


@dataclass(frozen=True)
class KeyValueList:
    """Pairs of a key and a value, one pair per line."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Row:
    """A table row: a label cell, which may be indented and wrap, then value cells.

    `remark` is printed under the row and spans all columns.
    """

    cells: Sequence[str]
    indent: int = 0
    remark: str = ""


@dataclass(frozen=True)
class Table:
    """A table with a title, a label column, value columns and a footnote."""

    title: str
    header: Sequence[str]
    rows: Sequence[Row]
    note: str = ""

    def get_value_columns(self) -> list[tuple[str, ...]]:
        """Return the cells of each value column, header first."""
        return [*zip(self.header, *(row.cells for row in self.rows), strict=True)][1:]

    def get_value_widths(self) -> list[int]:
        """Return the length of the longest cell in each value column."""
        return [max(map(len, column)) for column in self.get_value_columns()]

    def get_label_width(self) -> int:
        """Return the length of the longest label, including its indentation."""
        widths = [2 * row.indent + len(row.cells[0]) for row in self.rows]
        return max([len(self.header[0]), *widths])

    def fits_page_width(self) -> bool:
        """Return whether every row fits in `PAGE_WIDTH` columns without wrapping."""
        values_width = sum(width + 2 for width in self.get_value_widths())
        return self.get_label_width() + values_width <= PAGE_WIDTH

    def split_to_page_width(self) -> list[Table]:
        """Distribute the value columns over tables that each fit the page."""
        column_groups: list[list[int]] = [[]]
        group_width = 0
        for column_index, width in enumerate(self.get_value_widths(), 1):
            group_width += width + 2
            if group_width > _MAX_VALUES_WIDTH and column_groups[-1]:
                column_groups.append([])
                group_width = width + 2
            column_groups[-1].append(column_index)

        def select_cells(cells: Sequence[str], column_indices: list[int]) -> list[str]:
            max_width = _MAX_VALUES_WIDTH - 2
            values = (truncate_text(cells[j], max_width) for j in column_indices)
            return [cells[0], *values]

        return [
            Table(
                self.title if group is column_groups[0] else "",
                select_cells(self.header, group),
                [replace(r, cells=select_cells(r.cells, group)) for r in self.rows],
                self.note if group is column_groups[-1] else "",
            )
            for group in column_groups
        ]


@dataclass(frozen=True)
class Paragraph:
    """Text that is wrapped to the page width."""

    text: str


@dataclass(frozen=True)
class Notes:
    """A bulleted list with a title. A summary omits it if `items` is empty."""

    title: str
    items: Sequence[str]


Block = KeyValueList | Table | Paragraph | Notes


def truncate_text(text: str, width: int) -> str:
    """Truncate `text` to `width` characters, including a final ellipsis."""
    return text if len(text) <= width else text[: width - 3] + "..."


def truncate_middle(text: str, width: int) -> str:
    """Truncate the middle of `text`, as similar names often differ by a suffix."""
    if len(text) <= width:
        return text
    suffix_length = (width - 3) // 2
    return truncate_text(text, width - suffix_length) + text[-suffix_length:]


def format_list(items: Sequence[str], max_items: int = 8) -> str:
    """Join `items` as ``a, b and c``, or past `max_items` as ``a, b and 7 more``."""
    if len(items) > max_items + 1:
        items = [*items[:max_items], f"{len(items) - max_items:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
