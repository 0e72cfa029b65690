"""Figure creation, styles and text formatting common to all plots."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure, FigureBase
from matplotlib.font_manager import FontProperties
lazy from matplotlib import pyplot  # not needed if the caller passes ax or fig

from lotustree.errors import LotusError
from lotustree.reporting.conditions import (
    Condition,
    format_full_set,
    format_label,
    format_truncated_set,
)
from lotustree.reporting.document import truncate_text

# Text properties for user-supplied strings, so that $ and _ are not parsed as TeX.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
# A wider set of levels is replaced by its complement, or by a symbol in the caption.
MAX_INLINE_SET_WIDTH = 24


def create_figure(
    width: float, height: float, layout: str | None = "constrained"
) -> Figure:
    """Create a figure of `width` by `height` inches, scaled by font size / 10 pt."""
    tick_font = FontProperties(size=mpl.rcParams["xtick.labelsize"])
    scale = max(mpl.rcParams["font.size"], tick_font.get_size_in_points()) / 10
    return pyplot.figure(
        figsize=(width * scale, height * scale), layout=layout or "none"
    )


def resolve_axes(ax: Any, width: float, height: float) -> Axes:
    """Validate and return `ax`, or if it is None, the axes of a new figure."""
    if ax is None:
        return create_figure(width, height).add_subplot()
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be a matplotlib Axes, not {type(ax).__name__}.")
    return ax


def resolve_figure(fig: Any, width: float, height: float) -> FigureBase:
    """Validate and return the figure or subfigure `fig`, or create one if None."""
    if fig is None:
        return create_figure(width, height)
    if not isinstance(fig, FigureBase):
        raise TypeError(f"fig must be a matplotlib Figure, not {type(fig).__name__}.")
    root_figure = get_root_figure(fig)
    if root_figure.get_layout_engine() is None and not root_figure.axes:
        root_figure.set_layout_engine("constrained")
    return fig


def resolve_axes_grid(
    panel_count: int,
    *,
    column_count: int,
    panel_size: tuple[float, float],
    ax: Any,
    fig: Any,
    extra_height: float = 0,
) -> list[Axes]:
    """Return `panel_count` axes from `ax`, or a new grid in `fig` or a new figure.

    A new figure has `panel_size` inches per panel, plus `extra_height`.
    """
    if ax is None:
        row_count = -(-panel_count // column_count)
        height = row_count * panel_size[1] + extra_height
        fig = resolve_figure(fig, column_count * panel_size[0], height)
        grid = fig.add_gridspec(row_count, column_count)
        return [fig.add_subplot(grid[k]) for k in range(panel_count)]
    if fig is not None:
        raise LotusError("Pass either ax or fig, not both.")
    axes = [resolve_axes(item, 0, 0) for item in np.ravel(ax)]
    if len(axes) < panel_count:
        raise LotusError(f"This plot needs {panel_count} axes, but ax has {len(axes)}.")
    return axes[:panel_count]


def get_root_figure(artist: Any) -> Figure:
    """Return the top-level figure that contains `artist`."""
    return artist.figure.figure


def add_legend(parent: Axes | FigureBase, **style: Any) -> None:
    """Add a small frameless legend whose labels are literal text."""
    legend = parent.legend(**{"fontsize": "small", "frameon": False} | style)
    for text in legend.get_texts():
        text.set(**LITERAL_TEXT)


def draw_error_bars(ax: Axes, x: Any, lower: Any, upper: Any) -> None:
    """Draw vertical bars as one line with many vertices, which loc="best" avoids."""
    y = np.vstack([np.linspace(lower, upper, 12), np.full(len(x), np.nan)])
    ax.plot(np.repeat(x, len(y)), y.T.ravel(), "-", color="C0", lw=1)


def get_series_style(series_index: int) -> dict[str, Any]:
    """Return a colour, line style and marker that are distinct in greyscale too."""
    return {
        "color": f"C{series_index}",
        "linestyle": ("-", "--", "-.", (0, (1, 1)))[series_index % 4],
        "marker": "os^Dv<>"[series_index % 7],
    }


def get_text_color() -> Any:
    """Return the text colour of the current style."""
    return mpl.rcParams["text.color"]


def get_background_color() -> np.ndarray:
    """Return the figure background of the current style, as RGB."""
    return np.array(to_rgb(mpl.rcParams["figure.facecolor"]))


def blend_with_background(color_index: int, opacity: float) -> np.ndarray:
    """Return the RGB of cycle colour `color_index` at `opacity` on the background."""
    background = get_background_color()
    return background + opacity * (to_rgb(f"C{color_index}") - background)


def blend_with_text_color(color_index: int) -> np.ndarray:
    """Return the RGB of cycle colour `color_index`, adjusted for legible text."""
    color, text_color = np.array([to_rgb(f"C{color_index}"), to_rgb(get_text_color())])
    return 0.65 * color + 0.35 * text_color


def get_small_font_size() -> float:
    """Return the font size "small" of the current style, in points."""
    return FontProperties(size="small").get_size_in_points()


def wrap_text(text: str, width: int) -> str:
    """Break `text` into lines of at most `width` characters."""
    return "\n".join(textwrap.wrap(text, width, break_on_hyphens=False))


def typeset_operators(text: str) -> str:
    """Replace the operator ``<=`` by its Unicode symbol."""
    return text.replace(" <= ", " \N{LESS-THAN OR EQUAL TO} ")


def format_condition(condition: Condition, max_set_width: int) -> str:
    """Format `condition` for a figure, truncating its set to `max_set_width`."""
    level_codes = range(len(condition.variable.levels))
    text = format_exclusion(condition, level_codes) or condition.format_text(
        lambda variable, labels: format_truncated_set(variable, labels, max_set_width)
    )
    return typeset_operators(text)


def format_exclusion(condition: Condition, possible_codes: Iterable[int]) -> str:
    """Format a wide set of all `possible_codes` but one as ``g is not a``, else ""."""
    variable, codes = condition.variable, condition.codes or frozenset()
    excluded = set(possible_codes) - codes
    has_bounds = np.isfinite([condition.low, condition.high]).any()
    if len(codes) < 2 or len(excluded) != 1 or has_bounds:
        return ""
    labels = [format_label(variable.levels[code]) for code in codes]
    if len(format_full_set(variable, labels)) <= MAX_INLINE_SET_WIDTH:
        return ""
    level = format_label(variable.levels[excluded.pop()])
    suffix = ", or is missing" if condition.missing else ""
    return f"{format_label(variable.name)} is not {level}{suffix}"


def format_rule_lines(
    conditions: Sequence[Condition], width: int, max_lines: int = 8
) -> list[str]:
    """Wrap a rule to `width` and `max_lines`, preferring breaks between conditions."""
    lines: list[str] = []
    for condition in conditions:
        text = format_condition(condition, 2 * width - 10)
        if lines and len(lines[-1]) + len(text) + 2 <= width:
            lines[-1] += f"; {text}"
        else:
            lines += wrap_text(text, width).split("\n")
    if len(lines) > max_lines:
        last_line = truncate_text(lines[max_lines - 1], width - 5)
        lines[max_lines - 1 :] = [f"{last_line}; ..."]
    return lines or ["all rows"]
