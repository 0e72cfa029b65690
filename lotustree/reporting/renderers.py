"""Render the blocks of a summary as plain text, HTML, LaTeX or CSV."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Sequence

from lotustree.reporting.document import (
    PAGE_WIDTH,
    Block,
    KeyValueList,
    Notes,
    Paragraph,
    Row,
    Table,
)

# Colours are inherited, so that dark themes work.
_HTML_STYLE = """<style>
.lotustree {max-width: 52em; line-height: 1.35; overflow-wrap: break-word}
.lotustree table {border-collapse: collapse; width: 100%; margin: 1em 0 0.3em;
  table-layout: auto; font-size: inherit; font-variant-numeric: tabular-nums}
.lotustree caption {caption-side: top; text-align: left; font-weight: bold}
.lotustree table tbody tr {background: none}
.lotustree table tr > * {padding: 0.15em 0.5em; text-align: right; vertical-align: top;
  white-space: nowrap}
.lotustree table tr > :first-child, .lotustree .facts tr > * {text-align: left;
  white-space: normal}
.lotustree table.facts tr > th {white-space: nowrap; width: 1%}
.lotustree thead, .lotustree thead + tbody {border: solid; border-width: 1px 0}
.lotustree .aside {font-size: 0.9em; opacity: 0.8; margin-top: 0}
</style>"""

# Table rules come from booktabs if the document loads it. pdflatex fails on an
# undeclared Unicode character, so \lotuschar prints its code point instead.
_LATEX_PREAMBLE = r"""\begingroup\small\raggedright
\setlength{\parindent}{0pt}\setlength{\parskip}{0pt}\setlength{\tabcolsep}{0.4em}
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}%
\providecommand{\bottomrule}{\hline}%
\def\lotuschar#1#2{\ifdefined\Umathchar#1\else
\ifcsname u8:\detokenize{#1}\endcsname#1\else[U+#2]\fi\fi}%"""
# A tabular cannot break across pages, so a long table becomes several.
_ROWS_PER_TABULAR = 16
# The smallest \linewidth among the standard document classes, at \small.
_LINE_WIDTH_EM = 37
_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    # Not in the default font encoding, OT1.
    **{
        character: rf"{{\fontencoding{{T1}}\selectfont {character}}}"
        for character in "«»ÐÞðþĄąĐđĘęĮįŊŋŲųǪǫ˛‚„‹›"
    },
    "\0": r"\allowbreak{}",
    "_": r"\_\allowbreak{}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
}


def render_text(title: str, blocks: Sequence[Block]) -> str:
    """Render `title` and `blocks` as text of `PAGE_WIDTH` columns."""
    body = "\n\n".join("\n".join(_render_text_block(block)) for block in blocks)
    rule = "=" * PAGE_WIDTH
    return "\n".join([title.center(PAGE_WIDTH).rstrip(), rule, body, rule])


def _wrap_lines(
    text: str, first_indent: str = "", indent: str = "", width: int = PAGE_WIDTH
) -> list[str]:
    return textwrap.wrap(
        text,
        width,
        initial_indent=first_indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )


def _render_text_block(block: Block) -> list[str]:
    if isinstance(block, Paragraph):
        return _wrap_lines(block.text)
    if isinstance(block, Notes):
        lines = (line for item in block.items for line in _wrap_lines(item, "- ", "  "))
        return [block.title, *lines]
    if isinstance(block, KeyValueList):
        key_width = max(len(key) for key, _ in block.items) + 2
        return [
            line
            for key, value in block.items
            for line in _wrap_lines(value, f"{key}:".ljust(key_width), " " * key_width)
        ]
    tables = block.split_to_page_width()
    return [line for table in tables for line in _render_text_table(table)]


def _render_text_table(table: Table) -> list[str]:
    widths = table.get_value_widths()
    # Width that the labels do not need becomes padding between the value columns.
    unused_width = PAGE_WIDTH - sum(widths) - table.get_label_width()
    padding = min(max(unused_width // max(len(widths), 1), 2), 4)
    label_width = PAGE_WIDTH - sum(widths) - padding * len(widths)

    def render_row(cells: Sequence[str], indent: str) -> list[str]:
        # A label wraps within its column, or above the values if a word is too long.
        longest_word = max(map(len, cells[0].split()), default=0)
        fits_column = len(indent) + 4 + longest_word <= label_width
        *lines, last_line = _wrap_lines(
            cells[0],
            indent,
            indent + "    ",
            label_width if fits_column else PAGE_WIDTH,
        ) or [""]
        if len(last_line) > label_width:
            lines, last_line = [*lines, last_line], ""
        values = "".join(
            cell.rjust(width + padding)
            for cell, width in zip(cells[1:], widths, strict=True)
        )
        return [*lines, (last_line.ljust(label_width) + values).rstrip()]

    rule = "-" * PAGE_WIDTH
    lines = [*_wrap_lines(table.title, "", "  "), *render_row(table.header, ""), rule]
    for row in table.rows:
        indent = " " * min(2 * row.indent, label_width // 2)
        lines += render_row(row.cells, indent)
        lines += _wrap_lines(row.remark, indent + "    ", indent + "    ")
    return [*lines, rule, *_wrap_lines(table.note)]


def render_csv(title: str, blocks: Sequence[Block]) -> str:
    """Render `title` and `blocks` as CSV, with an empty line before each block."""
    rows: list[Sequence[str]] = [[title]]
    for block in blocks:
        rows += [[], *_list_csv_rows(block)]
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerows(map(_escape_csv_cell, row) for row in rows)
    return buffer.getvalue()


def _list_csv_rows(block: Block) -> list[Sequence[str]]:
    if isinstance(block, Paragraph):
        return [[block.text]]
    if isinstance(block, Notes):
        return [[text] for text in (block.title, *block.items)]
    if isinstance(block, KeyValueList):
        return list(block.items)
    rows: list[Sequence[str]] = [[block.title], block.header]
    for row in block.rows:
        rows += [row.cells, [row.remark]] if row.remark else [row.cells]
    return [*rows, [block.note]] if block.note else rows


def _escape_csv_cell(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    is_number = re.fullmatch(r"-[\d,]+(\.\d+)?(e-?\d+)?", text)
    return f"'{text}" if re.match(r"\s*[=+@-]", text) and not is_number else text


def render_html(title: str, blocks: Sequence[Block]) -> str:
    """Render `title` and `blocks` as one ``div``, in ASCII."""
    parts = [
        # The last two classes stop MathJax from parsing dollar signs in users' text.
        '<div class="lotustree tex2jax_ignore mathjax_ignore">',
        _HTML_STYLE,
        _render_element("h3", title),
        *map(_render_html_block, blocks),
        "</div>",
    ]
    return "\n".join(parts).encode("ascii", "xmlcharrefreplace").decode()


def _render_element(tag: str, text: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{html.escape(text)}</{tag}>"


def _render_html_block(block: Block) -> str:
    if isinstance(block, Paragraph):
        return _render_element("p", block.text)
    if isinstance(block, Notes):
        items = "\n".join(_render_element("li", item) for item in block.items)
        return f"{_render_element('h4', block.title)}\n<ul>\n{items}\n</ul>"
    if isinstance(block, KeyValueList):
        rows = (
            f"<tr>{_render_element('th', key)}{_render_element('td', value)}</tr>"
            for key, value in block.items
        )
        return "\n".join(['<table class="facts">', *rows, "</table>"])
    return _render_html_table(block)


def _render_html_table(table: Table) -> str:
    header = "".join(_render_element("th", cell) for cell in table.header)
    lines = ["<table>", _render_element("caption", table.title)]
    lines += [f"<thead><tr>{header}</tr></thead>", "<tbody>"]
    for row in table.rows:
        indent_em = 0.5 + 1.2 * row.indent
        style = f' style="padding-left: {indent_em:g}em"'
        values = "".join(_render_element("td", cell) for cell in row.cells[1:])
        lines.append(f"<tr>{_render_element('td', row.cells[0], style)}{values}</tr>")
        if row.remark:
            attributes = (
                f' class="aside" colspan="{len(row.cells)}"'
                f' style="padding-left: {indent_em / 0.9 + 1.5:.1f}em"'
            )
            lines.append(f"<tr>{_render_element('td', row.remark, attributes)}</tr>")
    lines.append("</tbody></table>")
    if table.note:
        lines.append(_render_element("p", table.note, ' class="aside"'))
    return "\n".join(lines)


def render_latex(title: str, blocks: Sequence[Block]) -> str:
    """Render `title` and `blocks` as a LaTeX group that requires no package."""
    heading = rf"{{\large\bfseries {_escape_latex(title)}}}"
    body = "\\par\\medskip\n".join([heading, *map(_render_latex_block, blocks)])
    return "\n".join([_LATEX_PREAMBLE, body, r"\par\endgroup", ""])


def _escape_latex(text: str) -> str:
    # A null character marks a permitted line break within a very long word.
    text = re.sub(r"\S{24}(?=\S{6})", "\\g<0>\0", text)
    escaped = "".join(map(_escape_latex_character, text))
    escaped = re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # prevent ligatures
    escaped = escaped.replace(r" \textless{}= ", r" $\le$ ")
    return escaped.replace(r" \textasciitilde{} ", r" $\sim$ ")


def _escape_latex_character(character: str) -> str:
    if character in _LATEX_ESCAPES or ord(character) < 0x100:
        return _LATEX_ESCAPES.get(character, character)
    return rf"\lotuschar{{{character}}}{{{ord(character):04X}}}"


def _render_latex_block(block: Block) -> str:
    if isinstance(block, Paragraph):
        return _escape_latex(block.text)
    if isinstance(block, Notes):
        items = (_render_latex_item("--", item, 1) for item in block.items)
        return "\n".join([_render_latex_heading(block.title), *items])
    if isinstance(block, KeyValueList):
        indent_em = 0.6 * max(len(key) for key, _ in block.items) + 1
        return "\n".join(
            _render_latex_item(rf"\textbf{{{_escape_latex(key)}}}", value, indent_em)
            for key, value in block.items
        )
    tables = map(_render_latex_table, block.split_to_page_width())
    return "\\par\\smallskip\n".join(tables)


def _render_latex_heading(text: str) -> str:
    return rf"\textbf{{{_escape_latex(text)}}}\par\nopagebreak\vspace{{2pt}}"


def _render_latex_item(label_latex: str, text: str, indent_em: float) -> str:
    """Render `text` with a hanging indent that contains `label_latex`."""
    label_box = rf"\makebox[{indent_em:.1f}em][l]{{{label_latex}}}"
    return rf"\hangindent={indent_em:.1f}em {label_box}{_escape_latex(text)}\par"


def _estimate_width_em(text: str) -> float:
    return sum(
        0.3 if c in " .,|[]ijlt" else 0.8 if c in "-<>%mw" or c.isupper() else 0.5
        for c in text
    )


def _render_latex_table(table: Table) -> str:
    # Fixed column widths align the consecutive tabulars of a long table.
    widths_em = [
        max(map(_estimate_width_em, column)) + 0.8
        for column in table.get_value_columns()
    ]
    label_spec = rf"p{{\dimexpr\linewidth-{sum(widths_em) + 0.01:.2f}em\relax}}"
    begin = rf"\begin{{tabular}}{{@{{}}{label_spec}{'@{}r' * len(widths_em)}@{{}}}}"
    header = _render_latex_row(Row(table.header), widths_em)
    lines = [_render_latex_heading(table.title)] if table.title else []
    lines += [begin, r"\toprule", header, r"\midrule"]
    for row_index, row in enumerate(table.rows):
        if row_index and row_index % _ROWS_PER_TABULAR == 0:
            lines += [r"\end{tabular}\par\nointerlineskip", begin]
        lines.append(_render_latex_row(row, widths_em))
    lines += [r"\bottomrule", r"\end{tabular}"]
    if table.note:
        note = _escape_latex(table.note)
        lines.append(rf"\par\nopagebreak\smallskip{{\footnotesize {note}\par}}")
    return "\n".join(lines)


def _render_latex_row(row: Row, widths_em: Sequence[float]) -> str:
    indent_em = min(row.indent, 10)
    full_width = rf"\multicolumn{{{len(row.cells)}}}{{@{{}}p{{\linewidth}}@{{}}}}"
    label_style = rf"\raggedright\leftskip={indent_em + 1}em\hspace*{{-1em}}"
    cells, latex = [label_style + _escape_latex(row.cells[0])], ""
    longest_word_em = max(map(_estimate_width_em, row.cells[0].split()), default=0)
    if indent_em + longest_word_em + sum(widths_em) > _LINE_WIDTH_EM:
        # The label gets a separate line above the values.
        cells, latex = [""], f"{full_width}{{{cells[0]}}} \\tabularnewline\n"
    for cell, width_em in zip(row.cells[1:], widths_em, strict=True):
        value = re.sub(r"^-(?=\d)", "$-$", _escape_latex(cell))
        cells.append(rf"\makebox[{width_em:.2f}em][r]{{{value}}}")
    latex += " & ".join(cells) + r" \tabularnewline"
    if row.remark:
        style = rf"\raggedright\leftskip={indent_em + 1.5}em\footnotesize"
        remark = _escape_latex(row.remark)
        latex += f"\n{full_width}{{{style} {remark}}} \\tabularnewline"
    return latex
