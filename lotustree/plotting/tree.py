"""Plot a tree, with conditions on the edges and counts and models in the leaves.

All coordinates are in points. A new figure is sized to the diagram; on the
caller's axes the diagram is scaled to fit.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Rectangle
from matplotlib.text import Text

from lotustree.formula.variables import Variable
from lotustree.plotting.figures import (
    LITERAL_TEXT,
    MAX_INLINE_SET_WIDTH,
    blend_with_background,
    create_figure,
    format_exclusion,
    format_rule_lines,
    get_background_color,
    get_root_figure,
    get_small_font_size,
    get_text_color,
    resolve_axes,
    typeset_operators,
    wrap_text,
)
from lotustree.plotting.layout import NodeLayout, Size, compute_tree_layout
from lotustree.reporting.conditions import (
    format_full_set,
    get_branch_conditions,
    get_node_conditions,
)
from lotustree.reporting.document import truncate_middle
from lotustree.reporting.numbers import format_count
from lotustree.reporting.records import LeafCurve, TreeDescription
from lotustree.reporting.text_tree import (
    count_descendant_leaves,
    format_node_counts,
    format_node_mean,
    select_visible_nodes,
)

# A tree with more visible leaves is drawn left to right, to fit a page.
_MAX_TOP_DOWN_LEAVES = 8
_MAX_VISIBLE_LEAVES = 100
_LINE_WIDTH = 32  # characters


def plot_tree(
    description: TreeDescription,
    format_leaf_lines: Callable[[int], Sequence[str]],
    format_split_lines: Callable[[int], Sequence[str]],
    *,
    legend: str,
    root: int,
    max_depth: int | None,
    curve: Callable[[int], LeafCurve | None] | None,
    ax: Any,
) -> Figure:
    """Draw the subtree at node index `root`, to `max_depth` levels below it.

    `format_leaf_lines` and `curve` map a leaf's index to its text and its inset
    curve, and `format_split_lines` an internal node's index to its text. `legend` is
    the caption line that explains those texts.
    """
    is_new_figure = ax is None
    if is_new_figure:
        ax = create_figure(1, 1, layout=None).add_axes((0, 0, 1, 1))
    ax = resolve_axes(ax, 0, 0)
    diagram = _TreeDiagram(ax, description, root, max_depth)
    diagram.add_node_texts(format_leaf_lines, format_split_lines)
    diagram.caption_lines += filter(None, [legend])
    if curve is not None:
        diagram.add_curves(curve)
    width, height = diagram.draw_tree()
    if is_new_figure:
        get_root_figure(ax).set_size_inches(width / 72, height / 72)
    ax.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
    ax.set_axis_off()
    ax.add_artist(_FontScaler(diagram.texts, diagram.em)).scale_fonts()
    return get_root_figure(ax)


def _format_curve_label(curve: LeafCurve) -> str:
    """Name an inset's variable, and its levels from left to right if they fit."""
    label = f"{curve.name}: {', '.join(curve.levels)}"
    if curve.levels and len(label) <= _LINE_WIDTH:
        return label
    return truncate_middle(curve.name, _LINE_WIDTH)


class _FontScaler(Artist):
    """Scales fonts with the axes at each draw, as a layout engine may resize them."""

    zorder = -1

    def __init__(self, texts: list[Text], font_size: float) -> None:
        super().__init__()
        self._texts, self._font_size = texts, font_size
        self.set_in_layout(False)

    def scale_fonts(self) -> None:
        ax: Any = self.axes
        ax.apply_aspect()
        scale = ax.bbox.width * 72 / get_root_figure(ax).dpi / ax.get_xlim()[1]
        for text in self._texts:
            text.set_fontsize(self._font_size * min(scale, 1.25))

    def draw(self, renderer: Any) -> None:
        self.scale_fonts()


class _TreeDiagram:
    """The artists of one plot: texts are created, then measured, then positioned."""

    def __init__(
        self,
        ax: Axes,
        description: TreeDescription,
        root_index: int,
        max_depth: int | None,
    ) -> None:
        self.ax, self.description = ax, description
        self.preorder, self.expanded = select_visible_nodes(
            description, _MAX_VISIBLE_LEAVES, root_index, max_depth
        )
        self.is_top_down = len(self.expanded) < _MAX_TOP_DOWN_LEAVES
        self.em = get_small_font_size()
        self.texts: list[Text] = []
        self.node_texts: dict[int, Text] = {}
        self.edge_labels: dict[int, Text] = {}
        self.curves: dict[int, tuple[LeafCurve, Text]] = {}
        self.set_symbols: dict[str, str] = {}
        self.caption_lines: list[str] = []
        self.curve_limits = 0.0, 1.0
        self.origin = np.zeros(2)

    def add_node_texts(
        self,
        format_leaf_lines: Callable[[int], Sequence[str]],
        format_split_lines: Callable[[int], Sequence[str]],
    ) -> None:
        description = self.description
        conditions = get_branch_conditions(description)
        leaf_counts = count_descendant_leaves(description)
        for index in self.preorder:
            lines: Sequence[str] = [f"{format_count(leaf_counts[index])} leaves below"]
            if leaf_counts[index] == 1:
                lines = format_leaf_lines(index)
            elif index in self.expanded:
                lines = format_split_lines(index)
            self.node_texts[index] = self._add_text(self._format_node(index, lines))
            if index != self.preorder[0]:
                nodes = description.tree.nodes
                left_index = int(nodes["child"][nodes["parent"][index]])
                parent_codes = [
                    code
                    for child_index in (left_index, left_index + 1)
                    for code in conditions[child_index].codes or ()
                ]
                condition = format_exclusion(conditions[index], parent_codes)
                condition = condition or conditions[index].format_text(self._format_set)
                label = wrap_text(typeset_operators(condition), _LINE_WIDTH)
            else:
                rule = get_node_conditions(description)[index]
                label = "\n".join(format_rule_lines(rule, 36, max_lines=12))
            self.edge_labels[index] = self._add_text(label if index else "")
        self.caption_lines += [
            f"{symbol} = {levels}" for levels, symbol in self.set_symbols.items()
        ]
        if label := description.mean_label:
            legend = "Counts are events/rows. " * description.is_binary
            self.caption_lines.append(f"{legend}Deeper shading is a higher {label}.")

    def add_curves(self, compute_curve: Callable[[int], LeafCurve | None]) -> None:
        for index in self.preorder:
            if self.description.tree.is_leaf[index] and (curve := compute_curve(index)):
                x_label = self._add_text(_format_curve_label(curve))
                self.curves[index] = curve, x_label
        values = np.concatenate([[], *(c.mean for c, _ in self.curves.values())])
        low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
        label = self.description.mean_label
        if self.description.is_binary:
            label, low = "probability", 0.0
            high = next(y for y in (0.01, 0.05, 0.1, 0.25, 0.5, 1) if y >= high)
        self.curve_limits = low, high
        self.caption_lines.append(f"Curves: {label} from {low:.3g} to {high:.3g}.")

    def draw_tree(self) -> tuple[float, float]:
        """Draw the nodes, edges and caption; return the total width and height."""
        em, left_children = self.em, self.description.tree.nodes["child"].tolist()
        children = {i: (left_children[i], left_children[i] + 1) for i in self.expanded}
        box_sizes: dict[int, Size] = {i: self._measure_box(i) for i in self.preorder}
        label_sizes = {i: self._measure_text(t) for i, t in self.edge_labels.items()}
        if not self.is_top_down:  # labels are above their edges, not centred on them
            label_sizes = {
                index: (width, 2 * height + 0.4 * em)
                for index, (width, height) in label_sizes.items()
            }
        # In a top-down tree, (depth, lateral) is (width, height) reversed.
        step = -1 if self.is_top_down else 1
        layouts, total_size = compute_tree_layout(
            self.preorder,
            children,
            box_sizes={i: size[::step] for i, size in box_sizes.items()},
            label_sizes={i: size[::step] for i, size in label_sizes.items()},
            spacing=em * (0.9 if self.is_top_down else 0.45),
        )
        width, height = total_size[::step]
        line_width = max(int(width / (0.56 * em)), 40)
        caption = self._add_text(
            "\n".join(wrap_text(line, line_width) for line in self.caption_lines)
        )
        caption_width, caption_height = self._measure_text(caption)
        total_width = max(width, caption_width) + 2 * em
        self.origin = np.array([(total_width - width) / 2, em])
        caption.set(
            position=(em, height + 2 * em), ha="left", va="top", ma="left", alpha=0.8
        )
        for index in self.preorder:
            self._position_edge_label(self.edge_labels[index], layouts[index])
            for child in children.get(index, ()):
                self._draw_edge(layouts[index], layouts[child])
            self._draw_box(index, layouts[index], box_sizes[index])
        return total_width, height + caption_height + 3 * em

    def _format_node(self, node_index: int, lines: Sequence[str]) -> str:
        """Format a node's number and counts, and `lines`."""
        description = self.description
        number = description.tree.numbers[node_index]
        counts = format_node_counts(description, node_index)
        counts = counts if description.is_binary else f"n = {counts}"
        if node_index in self.expanded:
            heading = [f"Node {number}", counts] if self.is_top_down else [str(number)]
            return "\n".join([*heading, *lines])
        if label := description.mean_label:
            prefix = "" if description.is_binary else f"{label} "
            counts += f" ({prefix}{format_node_mean(description, node_index)})"
        if self.is_top_down:
            parts = [
                f"Node {number}",
                counts,
                *(wrap_text(line, _LINE_WIDTH) for line in lines),
            ]
        else:
            parts = [f"Node {number}: {counts}", wrap_text("; ".join(lines), 48)]
        return "\n".join(filter(None, parts))

    def _format_set(self, variable: Variable, labels: Sequence[str]) -> str:
        text = format_full_set(variable, labels)
        if len(text) <= MAX_INLINE_SET_WIDTH or len(labels) == 1:
            return text
        if len(labels) > 40:
            labels = [*labels[:12], f"... {len(labels) - 12} more"]
            text = format_full_set(variable, labels)
        return self.set_symbols.setdefault(text, f"S{len(self.set_symbols) + 1}")

    def _add_text(self, content: str) -> Text:
        style = {"size": self.em, "ha": "center", "va": "center", "linespacing": 1.25}
        text = self.ax.text(0, 0, content, **style, **LITERAL_TEXT)
        text.set_in_layout(False)
        self.texts.append(text)
        return text

    def _measure_text(self, text: Text) -> Size:
        if not text.get_text():
            return 0.0, 0.0
        size_in_pixels = np.array(text.get_window_extent().size)
        width, height = size_in_pixels * 72 / get_root_figure(self.ax).dpi
        # Font hinting changes the width slightly with the resolution.
        return 1.04 * width, height

    def _measure_box(self, node_index: int) -> tuple[float, float]:
        width, height = self._measure_text(self.node_texts[node_index])
        if node_index in self.curves:
            inset_width, inset_height = self._measure_inset(node_index)
            if self.is_top_down:
                width, height = max(width, inset_width), height + inset_height
            else:
                width = width + inset_width + 0.5 * self.em
                height = max(height, inset_height)
        return width + self.em, height + 0.7 * self.em

    def _measure_inset(self, node_index: int) -> tuple[float, float]:
        label_width, _ = self._measure_text(self.curves[node_index][1])
        return max(7 * self.em, label_width), 5.5 * self.em

    def _convert_to_xy(self, depth: float, lateral: float) -> np.ndarray:
        xy = (lateral, depth) if self.is_top_down else (depth, lateral)
        return self.origin + xy

    def _position_edge_label(self, label: Text, layout: NodeLayout) -> None:
        x, y = self._convert_to_xy(layout.label_centre, layout.lateral)
        if self.is_top_down:
            box = {"ec": "none", "boxstyle": "square,pad=0.15"}
            label.set(position=(x, y), bbox=box | {"fc": get_background_color()})
        else:
            label.set(position=(x, y - 0.15 * self.em), va="bottom")

    def _draw_edge(self, parent: NodeLayout, child: NodeLayout) -> None:
        vertices = [
            self._convert_to_xy(parent.box_stop, parent.lateral),
            self._convert_to_xy(child.junction, parent.lateral),
            self._convert_to_xy(child.junction, child.lateral),
            self._convert_to_xy(child.box_start, child.lateral),
        ]
        x, y = np.transpose(vertices)
        self.ax.plot(x, y, "-", color=get_text_color(), linewidth=0.7, zorder=1)

    def _draw_box(self, node_index: int, layout: NodeLayout, size: Size) -> None:
        em, (width, height), description = self.em, size, self.description
        depth = (layout.box_start + layout.box_stop) / 2
        x, y = self._convert_to_xy(depth, layout.lateral)
        is_expanded = node_index in self.expanded
        is_collapsed = not is_expanded and not description.tree.is_leaf[node_index]
        opacity = 0.12
        if description.mean_label:
            means = np.asarray(description.node_counts.response_means)
            limits = (0, 1) if description.is_binary else (means.min(), means.max())
            opacity = np.interp(description.get_mean(node_index), limits, (0.05, 0.45))
        self.ax.add_patch(
            FancyBboxPatch(
                (x - width / 2, y - height / 2),
                width,
                height,
                f"round,pad=0,rounding_size={em * (0.7 if is_expanded else 0.15)}",
                facecolor=blend_with_background(0, 0 if is_expanded else opacity),
                edgecolor=get_text_color(),
                linewidth=0.7,
                linestyle="--" if is_collapsed else "-",
                clip_on=False,
                zorder=2,
            )
        )
        if node_index in self.curves:
            inset_width, inset_height = self._measure_inset(node_index)
            if self.is_top_down:
                inset_y = y + (height - inset_height) / 2 - 0.35 * em
                self._draw_inset(node_index, x, inset_y)
                y -= inset_height / 2
            else:
                self._draw_inset(node_index, x + (width - inset_width - em) / 2, y)
                x -= inset_width / 2 + 0.25 * em
        self.node_texts[node_index].set_position((x, y))

    def _draw_inset(self, node_index: int, x: float, y: float) -> None:
        (curve, x_label), em = self.curves[node_index], self.em
        left, bottom, width, height = x - 3.5 * em, y + 1.4 * em, 7 * em, 3.7 * em
        style = {"fc": get_background_color(), "ec": "0.5", "lw": 0.5, "zorder": 2}
        self.ax.add_patch(Rectangle((left, bottom), width, -height, **style))
        # Levels are separate points, which a line would give an order and a slope.
        point_count = len(curve.mean)
        margin = 0.5 / point_count if curve.levels else 0
        self.ax.plot(
            left + width * np.linspace(margin, 1 - margin, point_count),
            bottom - height * np.interp(curve.mean, self.curve_limits, (0, 1)),
            "o" if curve.levels else "-",
            markersize=3,
            color=get_text_color(),
            linewidth=1.1,
            zorder=3,
        )
        x_label.set_position((x, bottom + 0.75 * em))
