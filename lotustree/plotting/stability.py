"""Plot the split variables, sizes and thresholds of bootstrap trees."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lotustree.formula.variables import Variable
from lotustree.plotting.figures import (
    LITERAL_TEXT,
    add_legend,
    get_root_figure,
    get_text_color,
    resolve_figure,
)
from lotustree.reporting.conditions import Condition, format_label
from lotustree.reporting.document import truncate_middle
from lotustree.reporting.text_tree import select_largest_indices
from lotustree.tree.split import Split

_MAX_PANELS, _MAX_BARS = 3, 8


def plot_stability(
    *,
    variable_frequencies: pd.DataFrame,
    size_frequencies: pd.Series,
    variables: Sequence[Variable],
    bootstrap_splits: Sequence[Split],
    fitted_splits: Sequence[Split],
    fig: Any,
) -> Figure:
    """Draw both frequencies, and below them the most frequent variables' splits."""
    variables_by_name = {variable.name: variable for variable in variables}
    names = variable_frequencies.index[variable_frequencies["splits"] > 0]
    panel_variables = [variables_by_name[name] for name in names[:_MAX_PANELS]]
    heights = [max(2.6, 1.2 + 0.24 * len(variable_frequencies))]
    heights += [2.5] if panel_variables else []
    fig = resolve_figure(fig, 8.4, sum(heights))
    grid = fig.add_gridspec(len(heights), height_ratios=heights)
    top_row = grid[0].subgridspec(1, 2)
    _draw_variable_frequencies(fig.add_subplot(top_row[0]), variable_frequencies)
    leaf_count = len(fitted_splits) + 1
    _draw_size_frequencies(fig.add_subplot(top_row[1]), size_frequencies, leaf_count)
    bottom_row = grid[-1].subgridspec(1, max(len(panel_variables), 1))
    for panel_index, variable in enumerate(panel_variables):
        draw = _draw_level_sets if variable.kind == "nominal" else _draw_thresholds
        ax = fig.add_subplot(bottom_row[panel_index])
        draw(
            ax,
            variable,
            [split for split in bootstrap_splits if split.column == variable.column],
            [split for split in fitted_splits if split.column == variable.column],
        )
        title = truncate_middle(format_label(variable.name), 28)
        ax.set_title(title, size="medium", **LITERAL_TEXT)
    return get_root_figure(fig)


def _draw_variable_frequencies(ax: Axes, frequencies: pd.DataFrame) -> None:
    y = np.arange(len(frequencies))
    ax.barh(y, frequencies["splits"], color="C0", alpha=0.35, label="Any node")
    ax.barh(y, frequencies["first"], 0.4, color="C0", label="Root")
    _configure_bar_axes(ax, list(frequencies.index))
    ax.set_xlabel("Resamples that split on the variable")
    add_legend(ax, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)


def _draw_size_frequencies(ax: Axes, frequencies: pd.Series, leaf_count: int) -> None:
    ax.bar(frequencies.index, frequencies, color="C0", alpha=0.35)
    _draw_reference_line(ax, leaf_count, label="This tree")
    ax.set(xlabel="Leaves", ylabel="Resamples")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    add_legend(ax, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)


def _draw_thresholds(
    ax: Axes,
    variable: Variable,
    bootstrap_splits: list[Split],
    fitted_splits: list[Split],
) -> None:
    thresholds = [split.cut for split in bootstrap_splits]
    distinct, counts = np.unique(thresholds, return_counts=True)
    if len(distinct) <= _MAX_BARS:
        ax.vlines(distinct, 0, counts, "C0", alpha=0.35, linewidth=8)
    else:
        ax.hist(thresholds, 24, color="C0", alpha=0.35)
    for split in fitted_splits:
        _draw_reference_line(ax, split.cut)
    if variable.kind != "numeric" or len(distinct) == 1:
        # Default tick labels would show the numeric encoding of dates and levels.
        ticks = np.unique(distinct[[0, -1]])
        format_value = Condition(variable).format_value
        labels = [truncate_middle(format_value(tick), 19) for tick in ticks]
        ax.set_xticks(ticks, labels, size="small", **LITERAL_TEXT)
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(4))
    ax.margins(x=0.12)
    ax.set(xlabel="Cut point", ylabel="Splits", ylim=(0, None))
    ax.yaxis.set_major_locator(ticker.MaxNLocator(4, integer=True))


def _draw_level_sets(
    ax: Axes,
    variable: Variable,
    bootstrap_splits: list[Split],
    fitted_splits: list[Split],
) -> None:
    """Draw how often each frequent level goes left, and mark its fitted side."""
    left_codes = [code for split in bootstrap_splits for code in split.left]
    right_codes = [code for split in bootstrap_splits for code in split.right]
    left_counts = np.bincount(left_codes, minlength=len(variable.levels))
    counts = np.bincount(left_codes + right_codes, minlength=len(variable.levels))
    codes = select_largest_indices(counts, _MAX_BARS)
    codes = codes[counts[codes] > 0]
    proportions = left_counts[codes] / counts[codes]
    ax.barh(np.arange(len(codes)), proportions, color="C0", alpha=0.35)
    x_label = "Splits that send the level left"
    if fitted_splits:
        x_label += "\n(\N{BLACK DIAMOND} this tree)"
        left, right = fitted_splits[0].left, fitted_splits[0].right
        for y, code in enumerate(codes):
            if code in left + right:
                ax.plot(code in left, y, "D", color=get_text_color(), clip_on=False)
    _configure_bar_axes(ax, [variable.levels[code] for code in codes])
    ax.set_xlabel(x_label)


def _configure_bar_axes(ax: Axes, names: list[Any]) -> None:
    labels = [truncate_middle(format_label(name), 18) for name in names]
    ax.set_yticks(np.arange(len(names)), labels, **LITERAL_TEXT)
    ax.set(xlim=(0, 1), ylim=(max(len(names), 1) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))


def _draw_reference_line(ax: Axes, x: float, **style: Any) -> None:
    ax.axvline(x, color=get_text_color(), linestyle="--", linewidth=1, **style)
