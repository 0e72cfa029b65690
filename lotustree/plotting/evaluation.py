"""Plot calibration, gains and ROC curves, and confusion matrices."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from lotustree.plotting.figures import (
    LITERAL_TEXT,
    add_legend,
    blend_with_background,
    draw_error_bars,
    get_root_figure,
    get_series_style,
    resolve_axes_grid,
)
from lotustree.reporting.conditions import format_label
from lotustree.reporting.document import truncate_text
from lotustree.reporting.measures import Ranking
from lotustree.reporting.numbers import format_count
from lotustree.reporting.text_tree import select_largest_indices

# More vertices would enlarge a vector file without a visible difference.
_MAX_CURVE_VERTICES = 2000
_MAX_CLASS_CURVES = 6
_MAX_ANNOTATED_CLASSES = 8
_MAX_CLASS_TICKS = 18


def plot_binary_evaluation(
    calibrations: Mapping[str, pd.DataFrame],
    rankings: Mapping[str, Ranking],
    ax: Any,
    fig: Any,
) -> Figure:
    """Plot the calibration, cumulative gains and ROC curve of each named model."""
    axes = resolve_axes_grid(3, column_count=3, panel_size=(3.3, 3.3), ax=ax, fig=fig)
    _draw_calibration(axes[0], calibrations)
    _draw_gains(axes[1], rankings)
    _draw_roc(axes[2], rankings)
    return get_root_figure(axes[0])


def plot_mean_calibration(
    calibrations: Mapping[str, pd.DataFrame], ax: Any, fig: Any
) -> Figure:
    """Plot the observed against the predicted means of each named model."""
    (axes,) = resolve_axes_grid(1, column_count=1, panel_size=(4, 4), ax=ax, fig=fig)
    _draw_calibration_series(axes, calibrations)
    first = next(iter(calibrations.values()))["predicted"].iloc[0]
    axes.axline((first, first), slope=1, color="0.6", linewidth=0.7, zorder=1)
    axes.set(xlabel="Predicted mean", ylabel="Observed mean")
    axes.set_title("Calibration", fontsize="medium")
    add_legend(axes, loc="best")
    return get_root_figure(axes)


def plot_class_evaluation(
    confusion: pd.DataFrame,
    calibration: pd.DataFrame,
    rankings: Sequence[Ranking],
    ax: Any,
    fig: Any,
) -> Figure:
    """Plot `confusion`, and the largest classes' one-vs-rest calibration and ROC."""
    axes = resolve_axes_grid(3, column_count=3, panel_size=(3.7, 3.7), ax=ax, fig=fig)
    counts = confusion.to_numpy()
    labels = [truncate_text(format_label(label), 14) for label in confusion.index]
    if len(set(labels)) < len(labels):
        labels = [f"{number}: {label}" for number, label in enumerate(labels, 1)]
    _draw_confusion_matrix(axes[0], counts, labels)
    class_sizes = counts.sum(axis=1)
    largest = select_largest_indices(class_sizes, _MAX_CLASS_CURVES)
    class_indices = largest[class_sizes[largest] > 0]
    # Suppress the intervals, which would obscure this many curves.
    observed = calibration["observed"]
    calibration = calibration.assign(lower=observed, upper=observed)
    by_class = [frame for _, frame in calibration.groupby(level=0, sort=False)]
    _draw_calibration(axes[1], {labels[k]: by_class[k] for k in class_indices})
    _draw_roc(axes[2], {labels[k]: rankings[k] for k in class_indices})
    return get_root_figure(axes[0])


def _draw_calibration_series(
    ax: Axes, calibrations: Mapping[str, pd.DataFrame]
) -> None:
    """Draw observed against predicted means, with intervals for the first series."""
    for series_index, (name, frame) in enumerate(calibrations.items()):
        style = get_series_style(series_index) | {"markersize": 4, "linewidth": 1}
        ax.plot(frame["predicted"], frame["observed"], label=name, **style)
        if series_index == 0:
            draw_error_bars(ax, frame["predicted"], frame["lower"], frame["upper"])


def _draw_calibration(ax: Axes, calibrations: Mapping[str, pd.DataFrame]) -> None:
    _draw_calibration_series(ax, calibrations)
    max_rate = 0.0
    for series_index, frame in enumerate(calibrations.values()):
        columns = ["predicted", "observed" if series_index else "upper"]
        max_rate = max(max_rate, frame[columns].max().max())
    _configure_square_axes(
        ax,
        "Calibration",
        x_label="Predicted probability",
        y_label="Observed rate",
        upper_limit=min(1.05 * max_rate, 1.0),
    )
    add_legend(ax, loc="best")


def _draw_gains(ax: Axes, rankings: Mapping[str, Ranking]) -> None:
    for series_index, (name, (rows, events)) in enumerate(rankings.items()):
        _draw_cumulative_curve(ax, rows, events, name, series_index)
    _configure_square_axes(
        ax,
        "Cumulative gains",
        x_label="Rows, highest probability first",
        y_label="Events captured",
    )
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    add_legend(ax, loc="lower right")


def _draw_roc(ax: Axes, rankings: Mapping[str, Ranking]) -> None:
    for series_index, (name, ranking) in enumerate(rankings.items()):
        auc, (rows, events) = ranking.compute_auc(), ranking
        label = name if np.isnan(auc) else f"{name}: {auc:.3f}"
        _draw_cumulative_curve(ax, rows - events, events, label, series_index)
    _configure_square_axes(
        ax,
        "ROC curve and AUC",
        x_label="False positive rate",
        y_label="True positive rate",
    )
    add_legend(ax, loc="lower right")


def _draw_cumulative_curve(
    ax: Axes, x: np.ndarray, y: np.ndarray, label: str, series_index: int
) -> None:
    """Draw the cumulative sums `x` and `y`, each divided by its total."""
    vertex_count = min(len(x), _MAX_CURVE_VERTICES)
    indices = np.linspace(0, len(x) - 1, vertex_count).round().astype(int)
    x, y = (sums[indices] / (sums[-1] or np.nan) for sums in (x, y))
    ax.plot(x, y, label=label, **get_series_style(series_index) | {"marker": ""})


def _configure_square_axes(
    ax: Axes, title: str, *, x_label: str, y_label: str, upper_limit: float = 1.0
) -> None:
    """Set equal x and y limits, and draw the identity line."""
    diagonal = [0, upper_limit]
    ax.plot(diagonal, diagonal, "-", color="0.6", linewidth=0.7, zorder=1)
    limits = -0.02 * upper_limit, 1.02 * upper_limit
    ax.set(xlabel=x_label, ylabel=y_label, xlim=limits, ylim=limits)
    ax.set_title(title, fontsize="medium")
    ax.locator_params(nbins=6, steps=[1, 2, 5, 10])


def _draw_confusion_matrix(ax: Axes, counts: np.ndarray, labels: Sequence[str]) -> None:
    row_proportions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    colors = [blend_with_background(0, opacity) for opacity in (0, 0.65)]
    colormap = LinearSegmentedColormap.from_list("", colors)
    ax.imshow(row_proportions, colormap, vmin=0, vmax=1, aspect="auto")
    if len(counts) <= _MAX_ANNOTATED_CLASSES:
        row_width = len(counts) * len(format_count(counts.max()))
        size = "small" if row_width < 26 else "xx-small"
        for (i, j), count in np.ndenumerate(counts):
            ax.text(j, i, format_count(count), ha="center", va="center", size=size)
    ticks = range(0, len(labels), -(-len(labels) // _MAX_CLASS_TICKS))
    tick_labels, style = [labels[k] for k in ticks], {"size": "small", **LITERAL_TEXT}
    needs_rotation = len(ticks) * (max(map(len, tick_labels)) + 1) > 34
    ax.set_xticks(ticks, tick_labels, rotation=90 * needs_rotation, **style)
    ax.set_yticks(ticks, tick_labels, **style)
    ax.set(xlabel="Predicted class", ylabel="Observed class")
    ax.set_title("Confusion matrix", fontsize="medium")
    ax.grid(False)
