"""Plot the model space: the class points, their decision regions and the tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Polygon, Rectangle
from matplotlib.transforms import Bbox

from lotustree.methods.mlrp.reporting.projection import (
    Projection,
    choose_projection,
    compute_decision_regions,
)
from lotustree.methods.mlrp.reporting.records import MlrpDescription
from lotustree.plotting.figures import (
    LITERAL_TEXT,
    blend_with_background,
    blend_with_text_color,
    create_figure,
    format_condition,
    get_root_figure,
    get_series_style,
    get_text_color,
    resolve_axes,
    wrap_text,
)
from lotustree.plotting.layout import LabelLayout
from lotustree.reporting.conditions import format_label, get_branch_conditions
from lotustree.reporting.document import truncate_text
from lotustree.reporting.numbers import format_quantity
from lotustree.reporting.text_tree import select_largest_indices, select_visible_nodes

_MAX_LEAVES, _MAX_CLASS_LABELS, _MAX_ARROWS, _MAX_SUBJECTS = 8, 26, 5, 2000
_CAPTION_WIDTH = 30
# A cluster of at least this many overlapping markers gets a zoomed panel.
_MIN_CLUSTER_SIZE = 4


def plot_model_space(
    model: MlrpDescription,
    dimensions: Sequence[int] | None,
    max_depth: int | None,
    subjects: np.ndarray | None,
    ax: Any,
) -> Figure:
    """Plot `dimensions` of the space. A row of `subjects` is a class and a point."""
    scene = _Scene(model, choose_projection(model, dimensions), max_depth, subjects)
    if ax is not None or (box := scene.find_zoom_box()) is None:
        ax = resolve_axes(ax, 7.4, 4.4 if scene.is_one_dimensional else 5.0)
        scene.draw_panel(ax)
    else:
        overview_ax, ax = create_figure(10.6, 4.4).subplots(1, 2)
        scene.draw_panel(overview_ax, box)
        style = {"fill": False, "ec": get_text_color(), "ls": ":", "zorder": 6}
        overview_ax.add_artist(Rectangle(box.min, *box.size, **style))
        scene.draw_panel(ax, box, is_zoomed=True)
        ax.dataLim.set_points(box.get_points().copy())
        ax.set(ylabel="", autoscalex_on=True, xmargin=0)
        ax.autoscale_view()
        ax.set_title("The dotted box, enlarged", fontsize="medium")
    ax.annotate(
        scene.format_caption(),
        xy=(1, 1),
        xytext=(10, 0),
        xycoords="axes fraction",
        textcoords="offset points",
        va="top",
        size="small",
        **LITERAL_TEXT,
    )
    return get_root_figure(ax)


class _Scene:
    """The plot coordinates of every element. In one dimension, y is node depth."""

    def __init__(
        self,
        model: MlrpDescription,
        projection: Projection,
        max_depth: int | None,
        subjects: np.ndarray | None,
    ) -> None:
        self.model, self.projection = model, projection
        self.is_one_dimensional = len(projection.axis_labels) == 1
        tree, (_, slopes, class_points) = model.description.tree, model.estimates.space
        centroids, depths = model.estimates.centroids, tree.nodes["depth"]
        self.visible_nodes, _ = select_visible_nodes(
            model.description, _MAX_LEAVES, max_depth=max_depth
        )
        self.hidden_leaves = np.setdiff1d(
            np.flatnonzero(tree.is_leaf), self.visible_nodes
        )
        bottom = depths[self.visible_nodes].max() + 1
        self.node_xy = self._project_points(centroids, np.minimum(depths, bottom))
        self.class_xy = self._append_y(projection.class_points, -1)
        self.visible_classes = np.flatnonzero(np.isfinite(projection.distance_offsets))

        effects = slopes * model.estimates.standard_deviations[:, None]
        lengths = np.linalg.norm(effects @ projection.basis, axis=1)
        self.covariate_indices = np.argsort(-lengths, kind="stable")[:_MAX_ARROWS]
        effects = effects[self.covariate_indices]
        y = bottom + 0.5 * (len(self.hidden_leaves) > 0) + np.arange(len(effects)) / 2
        self.arrow_tails = self._project_points(centroids[[0] * len(effects)], y)
        self.arrow_heads = self._project_points(centroids[0] + effects, y)

        if subjects is None:
            subjects = np.zeros((0, 1 + centroids.shape[1]))
        subjects = np.unique(subjects, axis=0)
        subjects = subjects[:: len(subjects) // _MAX_SUBJECTS + 1]
        self.subject_classes = subjects[:, 0].astype(np.int64)
        y = -0.7 + 0.4 * self.subject_classes / (len(class_points) - 1)
        self.subject_xy = self._project_points(subjects[:, 1:], y)

        children = self.visible_nodes[1:]
        parent_xy = self.node_xy[tree.nodes["parent"][children]]
        self.edges = np.stack([parent_xy, self.node_xy[children]], axis=1)
        all_xy = np.vstack(
            [self.node_xy, self.class_xy, self.arrow_heads, self.subject_xy]
        )
        self.low, self.high = all_xy.min(axis=0), all_xy.max(axis=0)
        # The data lengths on the two axes that are about equal on screen.
        span = self.high - self.low + 1e-9
        self.span = span if self.is_one_dimensional else np.full(2, span.max())

    def _project_points(self, points: np.ndarray, y: Any) -> np.ndarray:
        return self._append_y(points @ self.projection.basis + self.projection.shift, y)

    def _append_y(self, projected: np.ndarray, y: Any) -> np.ndarray:
        if self.is_one_dimensional:
            return np.column_stack([projected, np.broadcast_to(y, len(projected))])
        return projected

    def find_zoom_box(self) -> Bbox | None:
        """Return a box around the largest cluster of overlapping markers, if any."""
        xy = np.vstack(
            [self.node_xy[self.visible_nodes], self.class_xy[self.visible_classes]]
        )
        distances = np.linalg.norm((xy[:, None] - xy) / self.span, axis=2)
        overlaps = ((distances > 1e-6) & (distances < 0.04)).any(axis=1)
        neighbours = (distances < 0.15) & overlaps & overlaps[:, None]
        cluster = xy[neighbours[neighbours.sum(axis=1).argmax()]]
        if len(cluster) < _MIN_CLUSTER_SIZE:
            return None
        low, high = cluster.min(axis=0), cluster.max(axis=0)
        half_size = (0.7 * ((high - low) / self.span).max() + 0.002) * self.span
        corners = np.array([-half_size, half_size]) + (low + high) / 2
        if self.is_one_dimensional:
            corners[:, 1] = -1.4, self.high[1] + 0.4
        return Bbox(corners)

    def draw_panel(
        self, ax: Axes, zoom_box: Bbox | None = None, is_zoomed: bool = False
    ) -> None:
        """Draw everything. Only the zoomed panel labels the points in `zoom_box`."""
        self._configure_axes(ax)
        if self.projection.has_consistent_regions:
            self._draw_regions(ax)
        arrows = np.stack([self.arrow_tails, self.arrow_heads], axis=1)
        labels = LabelLayout(np.vstack([self.edges, arrows]), zoom_box, is_zoomed)
        ax.add_artist(labels)
        span = zoom_box.size if zoom_box and is_zoomed else self.span
        self._draw_classes(ax, labels, span)
        self._draw_tree(ax, labels)
        for j, (tail, head) in zip(self.covariate_indices, arrows, strict=True):
            _draw_arrow(ax, tail, head, "--")
            name = truncate_text(format_label(self.model.covariates[j]), 20)
            labels.add_label(name, head, size="small", style="italic")
        for k in np.unique(self.subject_classes):
            style = get_series_style(k) | {"linestyle": "", "alpha": 0.6}
            ax.plot(
                *self.subject_xy[self.subject_classes == k].T, ms=2.5, mew=0, **style
            )

    def _configure_axes(self, ax: Axes) -> None:
        low, high = self.low, self.high
        ax.set_xlabel(self.projection.axis_labels[0])
        if self.is_one_dimensional:
            margin = 0.1 * (high[0] - low[0]) + 0.1
            ax.set_xlim(low[0] - margin, high[0] + margin)
            ax.set(ylim=(high[1] + 0.6, -1.9), ylabel="Depth in the tree")
            max_depth = int(self.node_xy[self.visible_nodes, 1].max())
            ax.yaxis.set_major_locator(ticker.FixedLocator(range(max_depth + 1)))
            ax.axhline(-1, color=get_text_color(), linewidth=0.7)
        else:
            # Probabilities depend on distances, so the aspect ratio must be equal.
            margin = 0.07 * (high - low).max() + 0.1
            ax.update_datalim([low - margin, high + margin])
            ax.set_aspect("equal", adjustable="datalim")
            ax.set_ylabel(self.projection.axis_labels[1])
            ax.margins(0)
        ax.grid(False)

    def _draw_regions(self, ax: Axes) -> None:
        # The axis limits depend on the axes' shape, so the regions extend far beyond.
        margin = 20 * (self.high - self.low).max() + 20
        offsets = self.projection.distance_offsets
        regions = compute_decision_regions(
            self.class_xy, offsets, self.low - margin, self.high + margin
        )
        for class_index, vertices in regions.items():
            color = blend_with_background(class_index, 0.13)
            polygon = Polygon(vertices, fc=color, ec="0.55", lw=0.8, zorder=0)
            ax.add_artist(polygon).set_in_layout(False)

    def _draw_classes(self, ax: Axes, labels: LabelLayout, span: np.ndarray) -> None:
        classes = self.visible_classes
        counts = self.model.description.node_counts.class_counts[0, classes]
        labelled_classes = classes[select_largest_indices(counts, _MAX_CLASS_LABELS)]
        # A marker that later markers would cover is enlarged to remain visible.
        xy = self.class_xy[classes] / span
        distances = np.linalg.norm(xy[:, None] - xy, axis=2)
        cover_counts = np.triu(distances < 0.006, 1).sum(axis=1).clip(max=2)
        for k, size in zip(classes.tolist(), 12 + 5 * cover_counts, strict=True):
            style = {"mfc": f"C{k}", "mec": get_text_color(), "mew": 0.6, "zorder": 5}
            ax.plot(*self.class_xy[k], "*", markersize=size, **style)
            if k in labelled_classes:
                name = truncate_text(self.model.labels[k], 30)
                style = {"weight": "bold", "color": blend_with_text_color(k)}
                labels.add_label(name, self.class_xy[k], size="small", **style)

    def _draw_tree(self, ax: Axes, labels: LabelLayout) -> None:
        tree, estimates = self.model.description.tree, self.model.estimates
        predicted = estimates.class_probabilities.argmax(axis=1)
        colors = [blend_with_background(k, 0.7) for k in predicted[self.hidden_leaves]]
        x, y = self.node_xy[self.hidden_leaves].T
        ax.scatter(x, y, s=7, c=np.reshape(colors, (-1, 3)), lw=0)
        for parent_xy, child_xy in self.edges:
            _draw_arrow(ax, parent_xy, child_xy, "-")
        style = {"ms": 6, "mec": get_text_color(), "mew": 0.8, "zorder": 4}
        for index in self.visible_nodes:
            xy, marker = self.node_xy[index], "s" if tree.is_leaf[index] else "o"
            color = blend_with_background(predicted[index], 0.7)
            ax.plot(*xy, marker, mfc=color, **style)
            label = str(tree.numbers[index])
            if predicted[index] not in self.visible_classes:  # no star has this colour
                label += f" ({truncate_text(self.model.labels[predicted[index]], 20)})"
            labels.add_label(label, xy, size="small")

    def format_caption(self) -> str:
        """List the visible nodes' conditions, and explain the markers."""
        description = self.model.description
        conditions = get_branch_conditions(description)
        lines = ["Node 1: all rows"]
        width = _CAPTION_WIDTH * (2 if len(self.visible_nodes) < 10 else 1)
        for index in sorted(self.visible_nodes[1:]):
            condition = format_condition(conditions[index], width - 18)
            line = f"{description.tree.numbers[index]}: {condition}"
            lines.append(wrap_text(truncate_text(line, width + 6), _CAPTION_WIDTH + 6))
        notes = ["Stars are classes, and squares are leaves."]
        notes.append("A node's colour is its likeliest class.")
        if hidden_count := len(self.hidden_leaves):
            leaves = format_quantity(hidden_count, "more leaf", "more leaves")
            notes.append(f"Dots are {leaves}.")
        if len(self.covariate_indices):
            notes.append("A node is at its rows' mean point.")
            notes.append("A dashed arrow is one standard deviation of a covariate.")
        if len(self.subject_xy):
            notes.append("Small marks are rows, by observed class.")
        notes.append(self.projection.note)
        if not self.projection.has_consistent_regions:
            notes.append("This plane cannot show the classes' regions.")
        elif self.projection.distance_offsets[self.visible_classes].any():
            notes.append("The regions are a slice.")
        note = wrap_text(" ".join(filter(None, notes)), _CAPTION_WIDTH + 2)
        return "\n".join([*lines, "", note])


def _draw_arrow(ax: Axes, tail: np.ndarray, head: np.ndarray, linestyle: str) -> None:
    line = {"color": get_text_color(), "linewidth": 0.8, "linestyle": linestyle}
    shape = {"arrowstyle": "-|>", "mutation_scale": 8, "shrinkA": 3, "shrinkB": 3}
    arrow = FancyArrowPatch(tail, head, zorder=3, **shape, **line)
    ax.add_artist(arrow).set_in_layout(False)
