"""Check that no text in a figure overlaps or is clipped."""

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text


def get_drawn_texts(fig):
    """Draw the figure, and return each text that appears with its box in pixels."""
    canvas, drawn, original_draw = FigureCanvasAgg(fig), {}, Text.draw

    def draw_and_record(text, renderer):
        original_draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            drawn[id(text)] = text.get_text(), text.get_window_extent(renderer).extents

    Text.draw = draw_and_record
    try:
        canvas.draw()
    finally:
        Text.draw = original_draw
    return list(drawn.values())


def get_figure_text(fig):
    """Return all the text in a figure, with single spaces."""
    return " ".join(" ".join(text for text, _ in get_drawn_texts(fig)).split())


def assert_legible(fig):
    """Fail if any text overlaps another or leaves the figure."""
    texts, boxes = zip(*get_drawn_texts(fig), strict=True)
    low, high = np.array(boxes)[:, :2], np.array(boxes)[:, 2:]
    outside = (low < -1).any(axis=1) | (high > fig.bbox.size + 1).any(axis=1)
    assert not outside.any(), f"clipped: {[texts[i] for i in np.flatnonzero(outside)]}"
    intersections = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
    pairs = np.argwhere(np.triu((intersections > 0.5).all(axis=2), 1))
    assert not len(pairs), f"overlap: {[(texts[i], texts[j]) for i, j in pairs[:5]]}"
