"""Layout algorithms that prevent overlap: for tree diagrams, and for point labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox

from lotustree.plotting.figures import LITERAL_TEXT, get_root_figure, get_text_color

# Extents along the depth axis, in which a tree grows, and along the lateral axis.
type Size = tuple[float, ...]

_ANGLES = np.radians(45 + 22.5 * np.arange(16))
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
# Candidate distances from a point to its label, in points. The first has no leader.
_DISTANCES = np.array([5.0, 12, 20, 30, 42, 56, 72, 90, 120])


@dataclass
class NodeLayout:
    """A node's coordinates; all but `lateral` are on the depth axis.

    Its edge starts at `junction`, passes the label centred at `label_centre`, and
    ends at its box, which spans `box_start` to `box_stop`.
    """

    junction: float
    label_centre: float
    box_start: float
    box_stop: float
    lateral: float = 0.0


def compute_tree_layout(
    preorder: Sequence[int],
    children: Mapping[int, tuple[int, int]],
    *,
    box_sizes: Mapping[int, Size],
    label_sizes: Mapping[int, Size],
    spacing: float,
) -> tuple[dict[int, NodeLayout], Size]:
    """Return each node's layout and the total size, with `spacing` between items.

    As in Reingold and Tilford (1981), subtrees are laid out bottom-up, siblings are
    moved as close as their outlines allow, and each parent is centred over them.
    """
    root = preorder[0]
    root_label = label_sizes[root][0]
    start = root_label + spacing if root_label else 0.0
    layouts = {root: NodeLayout(0.0, root_label / 2, start, start + box_sizes[root][0])}
    for node in filter(children.__contains__, preorder):
        junction = layouts[node].box_stop + spacing
        start = junction + max(label_sizes[c][0] for c in children[node]) + 2 * spacing
        for child in children[node]:
            stop = start + box_sizes[child][0]
            layouts[child] = NodeLayout(junction, (junction + start) / 2, start, stop)
    # A subtree's outline is an array of rectangles, each (min depth, max depth,
    # min lateral, max lateral), with lateral coordinates relative to its root.
    outlines: dict[int, np.ndarray] = {}
    offsets: dict[int, float] = {}
    for node in reversed(preorder):
        layout = layouts[node]
        half_label, half_box = label_sizes[node][1] / 2, box_sizes[node][1] / 2
        rectangles = [
            [layout.junction, layout.box_start, -half_label, half_label],
            [layout.box_start, layout.box_stop + spacing, -half_box, half_box],
        ]
        if node in children:
            left, right = (outlines.pop(child) for child in children[node])
            overlaps = (left[:, [0]] <= right[:, 1]) & (left[:, [1]] >= right[:, 0])
            offset = ((left[:, [3]] - right[:, 2])[overlaps].max() + spacing) / 2
            offsets.update(zip(children[node], (-offset, offset), strict=True))
            rectangles += (left - [0, 0, offset, offset]).tolist()
            rectangles += (right + [0, 0, offset, offset]).tolist()
        outlines[node] = np.array(rectangles)
    _, max_depth, _, max_lateral = outlines[root].max(axis=0)
    min_lateral = outlines[root][:, 2].min()
    layouts[root].lateral = -min_lateral
    for node in preorder:
        for child in children.get(node, ()):
            layouts[child].lateral = layouts[node].lateral + offsets[child]
    return layouts, (max_depth - spacing, max_lateral - min_lateral)


class LabelLayout(Artist):
    """Positions point labels greedily at each draw, as the axes may be resized.

    Labels avoid each other, the points and `segments`, which is indexed
    ``[segment, endpoint, xy]``. Given a `box`, only the points inside it get labels
    if `label_inside` is true, and otherwise only those outside it.
    """

    zorder = -1

    def __init__(
        self, segments: np.ndarray, box: Bbox | None, label_inside: bool
    ) -> None:
        super().__init__()
        self._box, self._label_inside = box, label_inside
        fractions = np.linspace(0, 1, 60)[:, None, None]
        samples = fractions * segments[:, 0] + (1 - fractions) * segments[:, 1]
        self._line_points = samples.reshape(-1, 2)
        self._labels: list[tuple[Annotation, Annotation]] = []
        self.set_in_layout(False)

    def add_label(self, text: str, point: np.ndarray, **style: Any) -> None:
        """Label `point`. Labels are positioned in the order in which they are added."""
        if self._box is not None and self._box.contains(*point) != self._label_inside:
            return
        ax: Any = self.axes
        anchor = {"xy": point, "xytext": (0, 0), "textcoords": "offset points"}
        line = {"arrowstyle": "-", "lw": 0.5, "color": get_text_color(), "alpha": 0.6}
        leader = ax.annotate("", **anchor, arrowprops=line | {"shrinkA": 1}, zorder=3)
        style = {"ha": "center", "va": "center", "zorder": 6, **style, **LITERAL_TEXT}
        self._labels.append((ax.annotate(text, **anchor, **style), leader))
        for artist in self._labels[-1]:
            artist.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        """Move each label to its candidate position of minimum cost."""
        ax: Any = self.axes
        pixels_per_point = get_root_figure(ax).dpi / 72
        points = np.reshape([label.xy for label, _ in self._labels], (-1, 2))
        anchors = ax.transData.transform(points) / pixels_per_point
        line_points = ax.transData.transform(self._line_points) / pixels_per_point
        low, high = ax.bbox.get_points() / pixels_per_point
        obstacles, obstacle_half_sizes = anchors, np.full(anchors.shape, 4.5)
        distances = _DISTANCES.repeat(len(_DIRECTIONS))
        directions = np.tile(_DIRECTIONS, (len(_DISTANCES), 1))
        offsets = directions * distances[:, None]
        for label_index, (label, leader) in enumerate(self._labels):
            anchor = anchors[label_index]
            size = label.get_window_extent(renderer).size / pixels_per_point
            half_size = size / 2 + 0.75
            centres = anchor + offsets + half_size * np.clip(1.5 * directions, -1, 1)
            clearance = half_size + obstacle_half_sizes
            overlaps = (np.abs(centres[:, None] - obstacles) < clearance).all(axis=2)
            crossings = (np.abs(centres[:, None] - line_points) < half_size).all(axis=2)
            is_outside = (centres - half_size < low) | (centres + half_size > high)
            cost = distances + 500 * overlaps.sum(axis=1)
            cost += 2000 * is_outside.any(axis=1)
            cost += 12 * crossings.any(axis=1)
            # A label with little or no leader is ambiguous if another point is nearer.
            separations = np.linalg.norm(
                (np.abs(centres[:, None] - anchors) - half_size).clip(0), axis=2
            )
            is_ambiguous = separations.min(axis=1) < separations[:, label_index] - 1
            best = np.argmin(cost + 20 * (is_ambiguous & (distances <= _DISTANCES[1])))
            label.xyann, leader.xyann = centres[best] - anchor, offsets[best]
            leader.set_visible(distances[best] > _DISTANCES[0])
            leader_points = anchor + np.outer([0.4, 0.7, 1], offsets[best])
            line_points = np.vstack([line_points, leader_points])
            obstacles = np.vstack([obstacles, centres[best]])
            obstacle_half_sizes = np.vstack([obstacle_half_sizes, half_size])
