"""MLRP's summary and figures."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Polygon
from numpy.testing import assert_allclose

from lotustree import LotusError, datasets, mlrp
from lotustree.plotting.figures import blend_with_background
from tests.methods.mlrp.samples import (
    MODEL_CASES,
    fit_case,
    fit_iris,
    simulate_mixed_data,
)
from tests.plotting.legibility import assert_legible, get_figure_text


@cache
def fit_six_classes(dimensions=None):
    return mlrp("y ~ .", simulate_mixed_data(0, 600, 6)).fit(dimensions)


def get_marker_coordinates(ax, marker):
    coordinates = [
        line.get_xydata() for line in ax.lines if line.get_marker() == marker
    ]
    return np.vstack(coordinates)


def test_summary_has_tree_points_and_pruning_path():
    text = " ".join(fit_iris().summary().as_text().split())
    # Node 2 has 50 setosa and a pseudo-count of 1/3 per class: log(1 / 151) = -5.02.
    assert "2) pl <= 1.9 * 50 50 (0.99) 0 (0.01) 0 (0.01)" in text
    assert "class versicolor 1.000 0.000" in text
    assert "node 2 * -2.009 -2.009" in text
    assert "node 2 -5.02 (1.74) -5.02 (1.74)" in text
    assert "4 (chosen) 26.99" in text
    assert "have no rows of some class" in text


@pytest.mark.parametrize("kind", MODEL_CASES)
@pytest.mark.parametrize("size", [1, 100])
def test_summary_has_at_most_80_columns(kind, size):
    results = fit_case(kind).prune(size)
    for detail in False, True:
        text = results.summary(detail).as_text()
        assert max(map(len, text.splitlines())) <= 80
        assert "nan" not in text
    assert all(f"node {node} *" in text for node in results.leaves)


def test_summary_length_is_bounded_with_many_classes():
    data = pd.DataFrame({"y": np.arange(3000) % 60})
    data["x"] = data["y"] + np.random.default_rng(0).normal(size=3000)
    results = mlrp("y ~ x", data).fit(split_penalty=0)
    assert len(results.summary().as_text().splitlines()) < 160


def test_model_space_plot_matches_class_and_node_points():
    results = fit_iris()
    (ax,) = results.plot_model_space().axes
    assert_allclose(get_marker_coordinates(ax, "*"), results.class_points)
    leaves = results.node_points.loc[results.leaves].to_numpy()
    assert sorted(get_marker_coordinates(ax, "s").tolist()) == sorted(leaves.tolist())
    assert sum(isinstance(x, FancyArrowPatch) for x in ax.patches) == 6
    assert ax.get_aspect() == 1


def test_decision_regions_are_voronoi_cells():
    classes = fit_six_classes(2).class_points.to_numpy()
    ax = Figure().add_subplot()
    fit_six_classes(2).plot_model_space(ax=ax)
    regions = [x.get_path() for x in ax.patches if isinstance(x, Polygon)]
    points = np.random.default_rng(0).uniform(-3, 3, (500, 2))
    nearest = np.linalg.norm(points[:, None] - classes, axis=2).argmin(axis=1)
    for class_index, region in zip(range(6), regions, strict=True):
        assert (region.contains_points(points) == (nearest == class_index)).all()


FIGURES = {
    "three": lambda: fit_iris().plot_model_space(),
    "three on a line": lambda: fit_iris(dimensions=1).plot_model_space(),
    "six": lambda: fit_six_classes().plot_model_space(),
    "six in a plane": lambda: fit_six_classes(2).plot_model_space(),
    "chosen axes": lambda: fit_six_classes().plot_model_space((2, 4), max_depth=2),
    "rows": lambda: fit_case("covariates").plot_model_space(
        data=simulate_mixed_data(0)
    ),
    "root": lambda: fit_case("both").prune(1).plot_model_space(),
    "tree": lambda: fit_six_classes().plot_tree(),
    "pruning": lambda: fit_six_classes().plot_pruning(),
    "evaluation": lambda: fit_six_classes().evaluate().plot(),
}


@pytest.mark.parametrize("name", FIGURES)
def test_figures_are_legible(name):
    assert_legible(FIGURES[name]())


def test_overlapping_markers_get_a_zoomed_panel():
    data = datasets.iris()
    results = mlrp("species ~ pl + pw + f(sl) + f(sw)", data).fit()
    fig = results.plot_model_space(data=data)
    assert_legible(fig)
    overview, enlarged = fig.axes
    assert np.ptp(enlarged.get_xlim()) < np.ptp(overview.get_xlim()) / 3
    assert "setosa" in [text.get_text() for text in enlarged.texts]


def test_markup_in_class_labels_is_escaped():
    labels = np.repeat(["$a^$", "<b>", "c_d%"], 50)
    results = mlrp("species ~ .", datasets.iris().assign(species=labels)).fit()
    assert "$a^$" in get_figure_text(results.plot_model_space())
    assert "class &lt;b&gt;" in results.summary().as_html()
    assert r"d\%" in results.summary().as_latex()


@pytest.mark.parametrize("dimensions", [0, 3, (1, 1), ()])
def test_invalid_dimensions_are_rejected(dimensions):
    with pytest.raises(LotusError, match="dimensions"):
        fit_iris().plot_model_space(dimensions)


def test_zero_count_diagnostic_without_smoothing():
    results = mlrp("species ~ .", datasets.iris()).fit(smoothing=0)
    text = " ".join(results.summary().as_text().split())
    assert "have no finite estimate" in text
    assert "come from the smoothing" not in text


@pytest.mark.parametrize("kind", MODEL_CASES)
def test_node_colour_is_that_of_the_likeliest_class(kind):
    results, ax = fit_case(kind).prune(6), Figure().add_subplot()
    results.plot_model_space(ax=ax)
    likeliest = results.class_probabilities.loc[results.leaves].to_numpy().argmax(1)
    expected = [tuple(blend_with_background(k, 0.7)) for k in likeliest]
    colors = [tuple(x.get_mfc()) for x in ax.lines if x.get_marker() == "s"]
    assert sorted(colors) == sorted(expected)


@pytest.mark.parametrize("dimensions", [None, 2, 3])
def test_no_class_point_lies_in_the_region_of_another(dimensions):
    ax = Figure().add_subplot()
    fit_six_classes(dimensions).plot_model_space(ax=ax)
    points = get_marker_coordinates(ax, "*")
    regions = [x.get_path() for x in ax.patches if isinstance(x, Polygon)]
    assert bool(regions) != ("cannot show" in get_figure_text(ax.figure))
    for class_index, region in enumerate(regions):
        assert np.flatnonzero(region.contains_points(points)).tolist() == [class_index]


def test_tree_lists_whole_class_labels_in_one_order():
    data = datasets.iris()
    data["species"] = "a long name for " + data["species"].astype(str)
    results = mlrp("species ~ .", data).fit()
    labels = re.findall(r"a long name for (\w+):", get_figure_text(results.plot_tree()))
    assert labels == ["setosa", "versicolor", "virginica"] * len(results.leaves)
