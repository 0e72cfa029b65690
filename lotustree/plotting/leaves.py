"""Plot one panel per leaf: its fitted curves or contours, and its observations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lotustree.plotting.figures import (
    LITERAL_TEXT,
    add_legend,
    format_rule_lines,
    get_root_figure,
    get_series_style,
    get_small_font_size,
    get_text_color,
    resolve_axes_grid,
    wrap_text,
)
from lotustree.reporting.conditions import format_label, get_node_conditions
from lotustree.reporting.document import truncate_middle, truncate_text
from lotustree.reporting.numbers import format_count, format_significant
from lotustree.reporting.records import (
    AxisScale,
    ContourPanel,
    CurvePanel,
    CurveSeries,
    TreeDescription,
)
from lotustree.reporting.text_tree import count_descendant_leaves, format_node_title

type Panel = CurvePanel | ContourPanel
# Legend handles by label.
type LegendEntries = dict[str, Any]

_PANEL_WIDTH, _PANEL_HEIGHT = 2.9, 2.25  # inches
_TITLE_WIDTH = 34  # characters
# Constrained layout is too slow for more axes.
_MAX_CONSTRAINED_PANELS = 12
# More tick labels have no room for a second line.
_MAX_WRAPPED_LABELS = 5


def plot_leaves(
    description: TreeDescription,
    panels: Sequence[Panel],
    *,
    level: float,
    threshold: float | None,
    zoom: bool | None,
    ax: Any,
    fig: Any,
) -> Figure:
    """Draw `panels` in a grid, or on the axes `ax`.

    `level` is the bands' confidence level, and `threshold` a mean to mark.
    With `zoom` each panel spans only its leaf's range; None decides from the data.
    """
    conditions, panel_count = get_node_conditions(description), len(panels)
    column_count = _choose_column_count(panel_count)
    rule_line_count = max(
        len(format_rule_lines(conditions[panel.node_index], _TITLE_WIDTH))
        for panel in panels
    )
    has_rotated_ticks = any(_needs_rotation(panel.scales[0]) for panel in panels)
    width = _PANEL_WIDTH
    height = _PANEL_HEIGHT + 0.14 * rule_line_count + 0.8 * has_rotated_ticks
    axes = resolve_axes_grid(
        panel_count,
        column_count=column_count,
        panel_size=(1.6 * width, height + 0.6) if panel_count == 1 else (width, height),
        ax=ax,
        fig=fig,
        extra_height=0.9,
    )
    if zoom is None:
        zoom = bool(np.median(list(map(_compute_axis_coverage, panels))) < 1 / 3)
    has_separate_y = ax is not None or zoom and isinstance(panels[0], ContourPanel)
    class_labels, mean_label = _format_class_labels(description), description.mean_label
    entries: LegendEntries = {}
    for panel_index, (panel_ax, panel) in enumerate(zip(axes, panels, strict=True)):
        index = panel.node_index
        has_y_label = has_separate_y or panel_index % column_count == 0
        title_width = _TITLE_WIDTH
        if ax or fig:
            title_width = max(int(_measure_width_em(panel_ax) / 0.56), 16)
        title = [format_node_title(description, index)]
        title += format_rule_lines(conditions[index], title_width)
        # A fixed y disables matplotlib's slow title positioning at every draw.
        panel_ax.set_title("\n".join(title), size="small", y=1, pad=4, **LITERAL_TEXT)
        panel_ax.tick_params(labelsize="small", labelleft=has_y_label)
        if isinstance(panel, ContourPanel):
            _draw_contour_panel(panel_ax, panel, threshold, class_labels, entries)
            y_label = panel.scales[1].name
        else:
            _draw_curve_panel(panel_ax, panel, level, threshold, mean_label, entries)
            y_label = (
                f"{mean_label.capitalize()} of {format_label(description.response)}"
            )
            if description.is_binary:
                y_label = f"P({class_labels[1]})"
        x_label = _format_axis_label(panel.scales[0].name, 32)
        y_label = _format_axis_label(y_label, 24) if has_y_label else ""
        panel_ax.set_xlabel(x_label, size="small", **LITERAL_TEXT)
        panel_ax.set_ylabel(y_label, size="small", **LITERAL_TEXT)
    _configure_axes(
        axes,
        panels,
        threshold,
        zoom=zoom,
        can_share=ax is None,
        is_binary=description.is_binary,
    )
    for panel_ax, panel in zip(axes, panels, strict=True):
        if isinstance(panel, CurvePanel):
            _mark_clipped_intervals(panel_ax, panel, entries)
    figure = get_root_figure(axes[0])
    if ax is None and fig is None and panel_count > _MAX_CONSTRAINED_PANELS:
        _set_fixed_margins(figure, rule_line_count, has_rotated_ticks, has_separate_y)
    if ax is None:
        _add_figure_legend(axes[0].figure, entries, _collect_notes(description, panels))
    else:
        handles, labels = list(entries.values()), list(entries)
        add_legend(
            axes[0], loc="best", fontsize="x-small", handles=handles, labels=labels
        )
    return figure


def _choose_column_count(panel_count: int) -> int:
    if panel_count <= 3:
        return panel_count
    return 2 if panel_count == 4 else max(3, round(panel_count**0.5 * 0.9))


def _measure_width_em(artist: Any) -> float:
    """Return the width of `artist` as a multiple of the small font size."""
    return artist.bbox.width / get_root_figure(artist).dpi * 72 / get_small_font_size()


def _set_fixed_margins(
    fig: Figure, rule_line_count: int, has_rotated_ticks: bool, has_separate_y: bool
) -> None:
    """Replace the layout engine by margins in multiples of the small font size."""
    fig.set_layout_engine(None)
    row_count, column_count = fig.axes[0].get_gridspec().get_geometry()
    width, height = fig.get_size_inches() * 72 / get_small_font_size()
    top, bottom = 1.25 * (rule_line_count + 1) + 1, 5 + 7 * has_rotated_ticks
    left, right, legend_height = 8, 2.5, 5
    spacing = left if has_separate_y else right
    panel_height = (height - legend_height) / row_count - top - bottom
    panel_width = (width - left - right + spacing) / column_count - spacing
    fig.subplots_adjust(
        left=left / width,
        bottom=(legend_height + bottom) / height,
        right=1 - right / width,
        top=1 - top / height,
        wspace=spacing / panel_width,
        hspace=(top + bottom) / panel_height,
    )


def _format_class_labels(description: TreeDescription) -> list[str]:
    name = truncate_text(format_label(description.response), 24)
    labels = (truncate_text(format_label(label), 18) for label in description.classes)
    return [
        label if description.is_count_table else f"{name} = {label}" for label in labels
    ]


def _format_axis_label(text: str, width: int) -> str:
    return wrap_text(truncate_text(text, 2 * width), width)


def _format_threshold_label(threshold: float) -> str:
    return f"Threshold {format_significant(threshold, 3)}"


def _get_zoomed_scales(panel: Panel) -> list[AxisScale]:
    return [
        scale
        if scale.labels or len(grid) < 2 or not np.ptp(grid)
        else replace(scale, values=np.array([grid.min(), grid.max()]))
        for scale, grid in zip(panel.scales, panel.grids, strict=True)
    ]


def _compute_axis_coverage(panel: Panel) -> float:
    """Return the minimum proportion of an axis that the leaf's rows span."""
    return min(
        1 if full.labels else np.ptp(zoomed.values) / np.ptp(full.values)
        for zoomed, full in zip(_get_zoomed_scales(panel), panel.scales, strict=True)
    )


def _needs_rotation(scale: AxisScale) -> bool:
    return len(scale.labels) * (max(map(len, scale.labels), default=0) + 2) > 28


def _draw_curve_panel(
    ax: Axes,
    panel: CurvePanel,
    level: float,
    threshold: float | None,
    mean_label: str,
    entries: LegendEntries,
) -> None:
    scale, is_grouped = panel.scales[0], len(panel.series) > 1
    shared_entries: LegendEntries = {}  # listed after those of the series
    for series_index, series in enumerate(panel.series):
        style = get_series_style(series_index)
        color, limits = style["color"], series.confidence_band
        offset = _get_series_offset(panel, series_index)
        x = _convert_to_axis(scale, series.grid, offset)
        bin_x = _convert_to_axis(scale, series.bin_centres, offset)
        if scale.labels or len(x) == 1:
            band = ax.vlines(x, *limits, color, alpha=0.3, lw=7)
            (line,) = ax.plot(x, series.mean, "_", color=color, ms=14, mew=2)
        else:
            band = ax.fill_between(x, *limits, fc=color, alpha=0.22, lw=0)
            (line,) = ax.plot(x, series.mean, **style | {"marker": ""})
            _draw_rugs(ax, series)
        markers = ax.scatter(
            bin_x,
            series.observed,
            s=8 + 22 * series.bin_weights / series.bin_weights.max(initial=1e-300),
            c=color if is_grouped else get_text_color(),
            marker=style["marker"],
            linewidths=0,
            zorder=3,
        )
        if is_grouped:
            entries[truncate_text(series.label, 40)] = line, markers
        else:
            entries["Fitted"], entries[f"Observed {mean_label}"] = line, markers
        shared_entries.setdefault(f"{100 * level:.4g}% interval", band)
    entries |= shared_entries
    if threshold is not None:
        entries[_format_threshold_label(threshold)] = ax.axhline(
            threshold, color=get_text_color(), linestyle=":", linewidth=1.1
        )
    if not any(len(series.grid) for series in panel.series):
        ax.text(
            0.5, 0.5, "No values", ha="center", transform=ax.transAxes, size="small"
        )


def _get_series_offset(panel: CurvePanel, series_index: int) -> float:
    """Return the displacement that separates the series on a categorical axis."""
    return 0.6 * (series_index + 0.5) / len(panel.series) - 0.3


def _mark_clipped_intervals(
    ax: Axes, panel: CurvePanel, entries: LegendEntries
) -> None:
    """Draw an arrowhead where an interval passes the y limits, which must be set."""
    scale, (low, high) = panel.scales[0], ax.get_ylim()
    for series_index, series in enumerate(panel.series):
        offset = _get_series_offset(panel, series_index)
        x = _convert_to_axis(scale, series.grid, offset)
        lower, upper = series.confidence_band
        for y, excess, marker in (0.02, low - lower, "v"), (0.98, upper - high, "^"):
            indices = np.flatnonzero(excess > 0)
            if not len(indices):
                continue
            if not scale.labels:  # a band gets one arrowhead, where it is widest
                indices = np.array([np.nanargmax(excess)])
            (arrowheads,) = ax.plot(
                x[indices],
                np.full(len(indices), y),
                marker,
                color=f"C{series_index}",
                markersize=5,
                transform=ax.get_xaxis_transform(),
            )
            entries.setdefault("Interval passes the axis", arrowheads)


def _convert_to_axis(scale: AxisScale, values: np.ndarray, offset: float) -> np.ndarray:
    """Map `values` to x: on a categorical axis, the tick index plus `offset`."""
    if not scale.labels:
        return values
    return abs(values[:, None] - scale.values).argmin(axis=1) + offset


def _draw_rugs(ax: Axes, series: CurveSeries) -> None:
    # Matplotlib's markers 2 and 3 are TICKUP and TICKDOWN.
    for x, y, marker in zip(series.rug_values, (0, 1), (2, 3), strict=False):
        ax.plot(
            x,
            np.full(len(x), y),
            linestyle="",
            marker=marker,
            markersize=4,
            markeredgewidth=0.5,
            color=get_text_color(),
            alpha=0.5,
            transform=ax.get_xaxis_transform(),
        )


def _draw_contour_panel(
    ax: Axes,
    panel: ContourPanel,
    threshold: float | None,
    class_labels: Sequence[str],
    entries: LegendEntries,
) -> None:
    size = 3.5 if sum(points.shape[1] for points in panel.points) < 250 else 2.3
    (entries[class_labels[0] if class_labels else "Rows"],) = ax.plot(
        *panel.points[0], "o", ms=size, mfc="none", mec="0.55", mew=0.6
    )
    if class_labels:
        (entries[class_labels[1]],) = ax.plot(
            *panel.points[1], "^", ms=size + 1, mfc="C1", mew=0
        )
    entries["Fitted probability" if class_labels else "Fitted mean"] = Line2D(
        [], [], color="C0", linewidth=1.1
    )
    mean = panel.mean
    if not mean.size:
        return
    low, high = np.nanmin(mean), np.nanmax(mean)
    if min(mean.shape) < 2 or not high - low > 1e-9:
        text = f"Fitted: {format_significant(np.nanmean(mean), 2)}"
        ax.text(0.04, 0.9, text, transform=ax.transAxes, size="small", color="C0")
        return
    levels = np.asarray(ticker.MaxNLocator(5, steps=[1, 2, 5]).tick_values(low, high))
    levels = levels[(levels > low) & (levels < high)]
    ax.contour(*panel.grids, mean, levels, colors="C0", linewidths=1.1, zorder=3)
    if threshold is not None and low < threshold < high:
        color = get_text_color()
        ax.contour(*panel.grids, mean, [threshold], colors=[color], linestyles=":")
        entries[_format_threshold_label(threshold)] = Line2D([], [], c=color, ls=":")


def _label_contours(ax: Axes) -> None:
    """Label each contour at a vertex without overlap. The axis limits must be set."""
    label_positions: list[np.ndarray] = []
    box = {"fc": ax.get_facecolor(), "ec": "none", "pad": 0.8, "alpha": 0.85}
    style = {"size": "x-small", "ha": "center", "va": "center", "bbox": box}
    for contours in ax.collections[:1]:
        for level, path in zip(contours.levels, contours.get_paths(), strict=True):
            vertices, text = np.asarray(path.vertices), format_significant(level, 4)
            half_size = np.array([0.022 * len(text) + 0.02, 0.05])
            candidates = ax.transLimits.transform(vertices)
            is_free = (abs(candidates - 0.5) < 0.5 - half_size).all(axis=1)
            for xy in label_positions:
                is_free &= (abs(candidates - xy) > 2 * half_size + 0.02).any(axis=1)
            if is_free.any():
                vertex_index = np.flatnonzero(is_free)[is_free.sum() // 2]
                label_positions.append(candidates[vertex_index])
                ax.text(*vertices[vertex_index], text, zorder=4, **style)


def _configure_axes(
    axes: Sequence[Axes],
    panels: Sequence[Panel],
    threshold: float | None,
    *,
    zoom: bool,
    can_share: bool,
    is_binary: bool,
) -> None:
    """Give all panels a common y axis, and a common x axis for each variable.

    Unless `can_share`, the axes get equal limits without being shared, as the
    caller may have shared them already.
    """
    means = [
        values
        for panel in panels
        if isinstance(panel, CurvePanel)
        for series in panel.series
        for values in (series.mean, series.observed)
    ]
    y_axis = _choose_y_axis(
        np.concatenate([[] if threshold is None else [threshold], *means]), is_binary
    )
    first_axes: dict[str, Axes] = {}
    for ax, panel in zip(axes, panels, strict=True):
        x_scale, *y_scales = _get_zoomed_scales(panel) if zoom else panel.scales
        first_ax = first_axes.setdefault(x_scale.name, ax)
        if can_share and not zoom and first_ax is not ax:
            ax.sharex(first_ax)
        else:
            _apply_scale(ax.xaxis, x_scale)
        if x_scale.labels:
            for text in ax.get_xticklabels():
                text.set(rotation=90 * _needs_rotation(x_scale), **LITERAL_TEXT)
        if can_share and ax is not axes[0] and not (zoom and y_scales):
            ax.sharey(axes[0])
        elif y_scales:
            _apply_scale(ax.yaxis, y_scales[0])
        else:
            ax.set(**y_axis)
        if isinstance(panel, ContourPanel):
            _label_contours(ax)


def _choose_y_axis(values: np.ndarray, is_binary: bool) -> dict[str, Any]:
    """Return the properties of a y axis that spans `values`."""
    if is_binary:
        high = min(1.2 * np.nanmax(values, initial=0), 1)
        high = next(y for y in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1) if y >= high)
        return {"ylim": (-0.07 * high, 1.07 * high), "yticks": np.linspace(0, high, 6)}
    low, high = (np.nanmin(values), np.nanmax(values)) if len(values) else (0, 1)
    margin = 0.15 * ((high - low) or abs(high) or 1)
    return {"ylim": (low - margin, high + margin)}


def _apply_scale(axis: Any, scale: AxisScale) -> None:
    set_limits = axis.axes.set_xlim if axis is axis.axes.xaxis else axis.axes.set_ylim
    if scale.labels:
        max_width = 28 if len(scale.labels) <= _MAX_WRAPPED_LABELS else 16
        labels = [
            wrap_text(truncate_middle(label, max_width), 16) for label in scale.labels
        ]
        axis.set_ticks(range(len(labels)), labels)
        set_limits(-0.6, len(labels) - 0.4)
        return
    low, high = scale.values
    set_limits(low - 0.04 * (high - low), high + 0.04 * (high - low))
    digits = len(f"{max(abs(low), abs(high)):.0f}") - min(np.log10(high - low) - 1, 0)
    bins = 3 if 5 <= digits < 8 else 5
    integer = bool(high - low > 2 and low % 1 == high % 1 == 0)
    axis.set_major_locator(ticker.MaxNLocator(bins, steps=[1, 2, 5], integer=integer))
    if digits >= 8:  # only two tick labels fit
        ticks = [x for x in axis.get_majorticklocs() if low <= x <= high]
        axis.set_ticks(ticks[:: max(len(ticks) - 1, 1)])
    # The default formatter's offset text would overlap the title or the axis label.
    axis.set_major_formatter(lambda x, _: ticker.Formatter.fix_minus(f"{x + 0:.14g}"))


def _collect_notes(description: TreeDescription, panels: Sequence[Panel]) -> list[str]:
    notes, leaf_count = [], count_descendant_leaves(description)[0]
    scales = [scale for panel in panels for scale in panel.scales]
    if len(panels) < leaf_count:
        counts = f"{format_count(len(panels))} of {format_count(leaf_count)}"
        notes.append(f"{counts} leaves are shown.")
    if any(panel.has_fixed_terms for panel in panels):
        notes.append("Other regressors are at each leaf's means.")
        if isinstance(panels[0], CurvePanel):
            notes.append(f"Observed {description.mean_label}s are adjusted to them.")
    has_rugs = description.is_binary and isinstance(panels[0], CurvePanel)
    if has_rugs and not all(scale.labels for scale in scales):
        notes.append("The upper rug marks events.")
    if any(scale.is_truncated and scale.labels for scale in scales):
        notes.append("Only the most frequent levels are shown.")
    if any(scale.is_truncated and not scale.labels for scale in scales):
        notes.append("A long-tailed variable is truncated to its central 99%.")
    return notes


def _add_figure_legend(fig: Any, entries: LegendEntries, notes: Sequence[str]) -> None:
    line_width = _measure_width_em(fig) / 0.58
    entry_widths = sorted((len(label) + 7 for label in entries), reverse=True)
    has_layout_engine = get_root_figure(fig).get_layout_engine()
    add_legend(
        fig,
        handles=list(entries.values()),
        labels=list(entries),
        loc="outside lower center" if has_layout_engine else "lower center",
        ncols=max(int((np.cumsum(entry_widths) <= line_width).sum()), 1),
        title=wrap_text(" ".join(notes), int(line_width)) or None,
        title_fontsize="small",
    )
