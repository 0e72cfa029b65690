"""Forest plot of a term's effects in each leaf and overall."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lotustree.plotting.figures import (
    LITERAL_TEXT,
    format_rule_lines,
    get_root_figure,
    get_small_font_size,
    get_text_color,
    resolve_axes,
    wrap_text,
)
from lotustree.reporting.conditions import get_node_conditions
from lotustree.reporting.document import truncate_middle, truncate_text
from lotustree.reporting.forest import OVERALL, ForestBlock, make_interval_formatter
from lotustree.reporting.numbers import format_count
from lotustree.reporting.records import TreeDescription
from lotustree.reporting.text_tree import count_descendant_leaves, format_node_title

# A character's width as a multiple of the font size, and in inches at the default size.
_CHARACTER_EM, _CHARACTER_INCHES = 0.6, 0.07


class _Row(NamedTuple):
    """A row's label, and its cells right of the axes. A heading has no `key`."""

    label: str
    cells: list[str]
    key: int | None = None
    interval: tuple[float, ...] | None = None


def plot_forest(
    description: TreeDescription,
    leaf_indices: Sequence[int],
    blocks: Sequence[ForestBlock],
    *,
    effect_name: str,
    x_label: str,
    overall_label: str,
    note: str,
    is_ratio: bool,
    ax: Any,
) -> Figure:
    """Draw, for each of `blocks`, a row for each of `leaf_indices` and an overall row.

    `effect_name` heads the column of estimates, `overall_label` says how the leaves
    are pooled, and `note` is put under the axis. If `is_ratio`, the intervals are
    exponentiated.
    """
    is_long, leaf_count = (
        len(leaf_indices) > 10,
        count_descendant_leaves(description)[0],
    )
    conditions = get_node_conditions(description)
    labels = {
        index: "\n".join(
            [
                format_node_title(description, index),
                *format_rule_lines(conditions[index], 72 if is_long else 44),
            ]
        )
        for index in leaf_indices
    }
    if leaf_count > 1:
        labels[OVERALL] = f"Overall\n{overall_label}"
    intervals = np.reshape(
        [b.intervals[key] for b in blocks for key in labels if key in b.intervals],
        (-1, 3),
    )
    count_label = "events/rows" if description.is_binary else "rows"
    rows = _make_rows(blocks, labels, intervals, (count_label, effect_name), is_ratio)
    heights = np.array(
        [
            max(text.count("\n") for text in (row.label, *row.cells)) + 1.8
            for row in rows
        ]
    )
    row_centres = heights.cumsum() - heights / 2
    label_width, *cell_widths = (
        max(len(line) for text in column for line in text.split("\n")) + 2
        for column in zip(*((row.label, *row.cells) for row in rows), strict=True)
    )
    if len(leaf_indices) < leaf_count:
        counts = f"{format_count(len(leaf_indices))} of {format_count(leaf_count)}"
        note += f" {counts} leaves are shown."
    x_label = wrap_text(truncate_text(x_label, 130), 56)
    x_label = "\n".join(filter(None, [x_label, wrap_text(note.strip(), 56)]))
    ax = resolve_axes(
        ax,
        3.2 + _CHARACTER_INCHES * (label_width + sum(cell_widths)),
        0.8 + 0.142 * (heights.sum() + x_label.count("\n")),
    )
    limits = _compute_axis_limits(intervals, is_ratio)
    row_counts = description.node_counts.class_counts.sum(axis=1)
    offsets = _CHARACTER_EM * get_small_font_size() * np.cumsum([2, *cell_widths[:-1]])
    for row, y in zip(rows, row_centres, strict=True):
        if row.key is not None and row.interval is not None:
            size = 3 + 5 * (row_counts[row.key] / row_counts[leaf_indices].max()) ** 0.5
            marker = ("D", 7.0) if row.key == OVERALL else ("s", size)
            _draw_interval(ax, y, row.interval, limits, marker, is_ratio)
        for text, offset in zip(row.cells, offsets, strict=True):
            ax.annotate(
                text,
                (1, y),
                (offset, 0),
                xycoords=ax.get_yaxis_transform(),
                textcoords="offset points",
                size="small",
                va="center",
                style="italic" if row.key is None else "normal",
                **LITERAL_TEXT,
            )
    ax.axvline(int(is_ratio), color=get_text_color(), linestyle=":", linewidth=1)
    if is_ratio:
        _configure_ratio_axis(ax, *limits)
    else:
        ax.set_xlim(np.add(limits, np.ptp(limits) * np.array([-0.04, 0.04])))
        ax.tick_params(axis="x", labelsize="small")
    ax.set_xlabel(x_label, size="small", **LITERAL_TEXT)
    ax.set_ylim(heights.sum(), 0)
    ax.set_yticks(
        row_centres, [row.label for row in rows], size="small", **LITERAL_TEXT
    )
    for row, tick_label in zip(rows, ax.get_yticklabels(), strict=True):
        tick_label.set_fontweight("bold" if row.key is None else "normal")
    ax.tick_params(axis="y", length=0)
    has_rule = [is_long or row.key is None for row in rows[1:]]
    ax.hlines(heights.cumsum()[:-1][has_rule], *ax.get_xlim(), "0.5", linewidth=0.3)
    if is_long:
        ax.tick_params(axis="x", top=True, labeltop=True)
    return get_root_figure(ax)


def _make_rows(
    blocks: Sequence[ForestBlock],
    labels: dict[int, str],
    intervals: np.ndarray,
    headings: tuple[str, str],
    is_ratio: bool,
) -> list[_Row]:
    """Return each block's heading, and its row for each key of `labels`.

    `intervals` are all those shown, and `headings` name the counts and the effects.
    """
    format_interval = make_interval_formatter(intervals, is_ratio)
    no_counts = [""] * max(len(block.arm_labels) for block in blocks)
    (count_label, effect_name), rows = headings, []
    for block in blocks:
        arms = [
            f"{wrap_text(truncate_middle(label, 36), 18)}\n{count_label}"
            for label in block.arm_labels
        ]
        title = wrap_text(truncate_middle(block.title, 120), 40)
        rows.append(_Row(title, [*(arms or no_counts), effect_name]))
        for key, label in labels.items():
            text = block.remarks.get(key, "not estimable")
            if (interval := block.intervals.get(key)) is not None:
                text = format_interval(interval)
            counts = block.counts[key] if arms else no_counts
            rows.append(_Row(label, [*counts, text], key, interval))
    return rows


def _draw_interval(
    ax: Axes,
    y: float,
    interval: Sequence[float],
    limits: tuple[float, float],
    marker: tuple[str, float],
    is_ratio: bool,
) -> None:
    """Draw an estimate and its interval, with arrowheads where they are clipped.

    `marker` is the estimate's symbol and its size.
    """
    (estimate, lower, upper), (low, high) = interval, limits
    clipped = np.clip(interval, low, high)
    x, left, right = np.exp(clipped) if is_ratio else clipped
    ax.plot([left, right], [y, y], "-", color="C0", linewidth=1.3)
    if low <= estimate <= high:
        ax.plot(x, y, marker[0], color="C0", markersize=marker[1])
    if lower < low:
        ax.plot(left, y, "<", color="C0", markersize=5)
    if upper > high:
        ax.plot(right, y, ">", color="C0", markersize=5)


def _compute_axis_limits(intervals: np.ndarray, is_ratio: bool) -> tuple[float, float]:
    """Return axis limits that include 0 and are robust to outlying intervals."""
    if not intervals.size:
        return -1.0, 1.0
    estimate, lower, upper = intervals.T
    margin = 2.5 * np.median(upper - lower)
    low, high = np.quantile(estimate, [0.05, 0.95], method="nearest")
    low, high = max(lower.min(), low - margin), min(upper.max(), high + margin)
    bound = 200 if is_ratio else np.inf
    low, high = np.clip([min(low, 0), max(high, 0)], -bound, bound)
    return float(low), float(max(high, low + 1e-12))


def _configure_ratio_axis(ax: Axes, log_low: float, log_high: float) -> None:
    span = log_high - log_low
    ax.set_xscale("log")
    ax.set_xlim(np.exp(log_low - 0.04 * span), np.exp(log_high + 0.04 * span))
    locator: ticker.Locator
    if span < 1.5:
        locator = ticker.MaxNLocator(5 if span > 0.01 else 3, steps=[1, 2, 5])
    elif span < 5:
        multiples = (1, 1.5, 2, 3, 5, 7) if span < 2.5 else (1, 2, 5)
        locator = ticker.LogLocator(subs=multiples, numticks=99)
    else:  # powers of ten, including 1
        exponent_locator = ticker.MaxNLocator(5, integer=True)
        exponents = exponent_locator.tick_values(*np.log10(ax.get_xlim()))
        locator = ticker.FixedLocator(10.0**exponents)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter("{x:.12g}" if span < 1.5 else "{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.tick_params(axis="x", labelsize="small")
