import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from lotustree import LotusError, cart_logit, datasets, load, lotus
from tests.plotting.legibility import assert_legible, get_figure_text
from tests.public_datasets import load_dataset
from tests.reporting.samples import (
    NAMES,
    fit_birth_tree,
    fit_markup_tree,
    simulate_markup_data,
    simulate_slope_reversal,
)


@pytest.fixture
def birth():
    return fit_birth_tree()


def generate_all_plots(results):
    yield results.plot_tree(curves=True)
    yield results.plot_pruning()
    yield results.plot_leaves()
    yield results.evaluate().plot()
    if hasattr(results, "plot_forest"):
        yield results.plot_forest(results.params.index[1][1])


@pytest.mark.parametrize(
    ("name", "node_model", "n_leaves"),
    [
        ("bands", "simple", 2),
        ("coil_train", "simple", 5),
        ("california", "multiple", 60),
    ],
)
def test_no_text_overlaps_or_is_clipped(name, node_model, n_leaves):
    data, formula = load_dataset(name)
    fitted = lotus(formula, data).fit(node_model=node_model, cv=2, selection="ignore")
    for fig in generate_all_plots(fitted.prune(n_leaves=n_leaves)):
        assert_legible(fig)


def test_plots_follow_the_matplotlib_style(birth):
    with plt.style.context(["grayscale", {"font.size": 15}]):
        for fig in [*generate_all_plots(birth), birth.plot_leaves(["age", "lwt"])]:
            assert_legible(fig)
            pixels = np.asarray(fig.canvas.buffer_rgba()).astype(int)
            assert np.ptp(pixels[..., :3], axis=2).max() <= 1


def test_hybrid_plots_are_legible():
    data, formula = simulate_markup_data()
    for fig in generate_all_plots(cart_logit(formula, data).fit().prune(n_leaves=4)):
        assert_legible(fig)


def test_markup_is_drawn_literally():
    results = fit_markup_tree()
    for fig in results.plot_tree(), results.plot_leaves():
        assert_legible(fig)
        assert NAMES[0] in get_figure_text(fig)
    assert NAMES[0] in get_figure_text(results.plot_forest(NAMES[0]))


def test_assert_legible_detects_overlap():
    fig = plt.figure()
    fig.text(0.5, 0.5, "one")
    fig.text(0.51, 0.5, "two")
    with pytest.raises(AssertionError, match="overlap"):
        assert_legible(fig)


def test_tree_plot_has_published_counts_and_slopes(birth):
    text = get_figure_text(birth.plot_tree())
    for expected in ("ptl > 0", "41/159", "18/30"):
        assert expected in text
    # The published slopes are -0.0471 for age and -0.0191 for lwt.
    assert f"age: {np.exp(-0.0471):.2f} (" in text
    assert f"lwt: {np.exp(-0.0191):.3f} (" in text
    assert "2 leaves below" in get_figure_text(birth.plot_tree(max_depth=0))
    assert "41/159" not in get_figure_text(birth.plot_tree(node=3))


def test_leaf_curve_and_band_equal_predictions_at_leaf_means(birth):
    ax = birth.plot_leaves("lwt").axes[1]
    lwt, curve = ax.lines[0].get_data()
    age = datasets.birth().query("ptl > 0")["age"].mean()
    rows = datasets.birth().iloc[[0] * len(lwt)].assign(lwt=lwt, age=age, ptl=1)
    expected = birth.get_prediction(rows).summary_frame()
    np.testing.assert_allclose(curve, expected["mean"])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(expected["mean_ci_upper"].max())


def test_forest_plot_matches_odds_ratios(birth):
    fig = birth.plot_forest("lwt", per=-10, alpha=0.1)
    expected = birth.odds_ratios({"lwt": -10}, 0.1).xs("lwt", level="term")
    drawn = [line.get_xdata() for line in fig.axes[0].lines[:4]]
    np.testing.assert_allclose(drawn[::2], expected[["lower", "upper"]])
    np.testing.assert_allclose(np.ravel(drawn[1::2]), expected["odds_ratio"])
    assert "per -10 (90% interval)" in get_figure_text(fig)


def test_large_level_set_is_shown_by_its_complement():
    rng = np.random.default_rng(0)
    level = rng.integers(0, 10, 3000)
    data = pd.DataFrame({"g": [f"region {k}" for k in level]})
    data["y"] = rng.random(3000) < np.where(level < 3, 0.9, 0.1)
    results = cart_logit("y ~ c(g)", data).fit().prune(n_leaves=2)
    assert "g not in {region 0, region 1, region 2}" in str(results.summary())
    assert "g not in S1" in get_figure_text(results.plot_tree())


def test_plots_draw_on_the_users_axes_and_open_no_figure(birth):
    fig = plt.figure(figsize=(13, 9), layout="constrained")
    top, middle, bottom = fig.subfigures(3)
    axes = top.subplots(1, 3)
    assert birth.plot_tree(ax=axes[0]) is fig
    assert birth.plot_pruning(ax=axes[1]) is fig
    assert birth.plot_forest("age", ax=axes[2]) is fig
    assert birth.plot_leaves(fig=middle) is fig
    assert birth.evaluate().plot(ax=bottom.subplots(1, 3)) is fig
    assert plt.get_fignums() == [fig.number]
    assert_legible(fig)


def test_refitted_model_plots_the_new_data():
    results = (
        lotus("y ~ n(x) + f(np.log(z)) + c(g)", simulate_slope_reversal())
        .fit()
        .prune(2)
    )
    other = simulate_slope_reversal(300, seed=1)
    ax = results.refit(other).plot_leaves("z").axes[1]
    assert ax.lines[0].get_xdata().max() == other.query("g == 'a'")["z"].max()


def test_loaded_model_supports_plots_without_training_data(tmp_path):
    results = lotus("y ~ n(x) + c(g)", simulate_slope_reversal()).fit(n_boot=5)
    results.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert get_figure_text(loaded.plot_tree()) == get_figure_text(results.plot_tree())
    assert get_figure_text(loaded.plot_forest("x")) == get_figure_text(
        results.plot_forest("x")
    )
    with pytest.raises(LotusError, match="plot_leaves needs the training data"):
        loaded.plot_leaves()


@pytest.mark.parametrize(
    ("plot", "arguments", "message"),
    [
        ("plot_forest", {"term": "ptl"}, "ptl"),
        ("plot_forest", {"term": "age", "per": 0}, "per cannot be 0"),
        ("plot_leaves", {"x": "weight"}, "weight"),
        ("plot_leaves", {"leaves": [1]}, "Node 1 is not a leaf"),
        ("plot_tree", {"node": 9}, "no node 9"),
    ],
)
def test_invalid_arguments_are_named_in_errors(birth, plot, arguments, message):
    with pytest.raises(LotusError, match=message):
        getattr(birth, plot)(**arguments)
    assert not plt.get_fignums()
