"""Plot the score of each subtree against its leaf count."""

from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lotustree.plotting.figures import (
    add_legend,
    draw_error_bars,
    get_root_figure,
    get_text_color,
    resolve_axes,
)
from lotustree.reporting.numbers import format_quantity
from lotustree.reporting.records import PruningPath

# A larger tree gets a logarithmic x axis and no markers.
_MAX_LEAVES_ON_LINEAR_AXIS = 30


def plot_pruning(path: PruningPath, nobs: float, ax: Any) -> Figure:
    """Draw the held-out deviance or the AIC, and mark the selected subtree."""
    ax = resolve_axes(ax, 5.6, 3.7)
    x, color = path.n_leaves, get_text_color()
    is_long = x[-1] > _MAX_LEAVES_ON_LINEAR_AXIS
    style: dict[str, Any] = {"marker": "" if is_long else "o", "markersize": 4}
    if path.aic is not None:
        scores, training_scores = path.aic, path.deviance
        ax.plot(x, scores, color="C0", label="AIC", **style)
        ax.set_ylabel("AIC and deviance")
    else:
        scores = training_scores = path.deviance / nobs
        ax.set_ylabel("Deviance per row")
    if path.scores is not None:
        scores, score_se = path.scores.score, path.scores.score_se
        label = "Held out, \N{PLUS-MINUS SIGN}1 std err"
        ax.plot(x, scores, color="C0", label=label, **style)
        lower, upper = scores - score_se, scores + score_se
        if is_long:
            ax.fill_between(x, lower, upper, fc="C0", alpha=0.25)
        else:
            draw_error_bars(ax, x, lower, upper)
        if path.se_rule:
            threshold = scores.min() + path.se_rule * score_se[scores.argmin()]
            label = f"Minimum + {path.se_rule:g} std err"
            ax.axhline(threshold, color=color, linestyle=":", linewidth=1, label=label)
    style["marker"] = "" if is_long else "s"
    ax.plot(
        x, training_scores, "--", color="0.5", mfc="none", label="Training", **style
    )
    ax.plot(
        x[path.chosen],
        scores[path.chosen],
        "o",
        markersize=11,
        markerfacecolor="none",
        markeredgecolor=color,
        markeredgewidth=1.3,
        label=f"Chosen: {format_quantity(x[path.chosen], 'leaf', 'leaves')}",
    )
    _configure_leaf_count_axis(ax, x[-1])
    add_legend(ax, loc="best")
    return get_root_figure(ax)


def _configure_leaf_count_axis(ax: Axes, max_leaves: int) -> None:
    ax.set_xlabel("Leaves")
    if max_leaves > _MAX_LEAVES_ON_LINEAR_AXIS:
        ax.set_xscale("log")
        multiples = (1, 2, 5) if max_leaves < 2000 else (1,)
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=multiples))
        ax.xaxis.set_major_formatter("{x:,g}")
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    else:
        ax.set_xlim(0.5, max_leaves + 0.5)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
