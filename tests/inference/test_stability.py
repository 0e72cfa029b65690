import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from lotustree import load, lotus
from lotustree.errors import LotusError
from lotustree.inference.stability import _match_nodes
from lotustree.tree.resampling import (
    BOOTSTRAP_STREAM,
    draw_bootstrap_counts,
    make_generator,
)
from lotustree.tree.split import SET, Split
from tests.inference.peers import fit_simulated
from tests.simulations.processes import ALL_PROCESSES, FORMULA


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_a_replicate_is_the_tree_of_the_resampled_rows():
    # These variables have equal degrees of freedom, so weights cannot reorder them.
    data, formula = (
        ALL_PROCESSES["steps"].draw_sample(500, 0),
        "y ~ f(x1) + s(x2) + s(z1) + s(z2)",
    )
    results = lotus(formula, data).fit(preset="paper", cv=None, max_depth=2)
    cuts, sample = results.stability(3).cuts, results._model.training.sample
    counts = draw_bootstrap_counts(
        sample, make_generator(0, BOOTSTRAP_STREAM, 2)
    ).astype(int)
    drawn = data.iloc[np.repeat(sample.rows, counts)]
    nodes = lotus(formula, drawn).fit(preset="paper", cv=None, max_depth=2).nodes
    assert cuts.loc[2, "variable"].to_dict() == nodes.split_variable.dropna().to_dict()
    assert cuts.loc[(2, 1), "split"] == nodes.rule[2]


def test_a_strong_step_recurs_near_its_true_cut():
    data = ALL_PROCESSES["no split"].draw_sample(1500, 0)
    data["y"] = np.where(data.z1 > 0, data.y | data.trt, data.y & data.trt)
    stability = lotus(FORMULA, data).fit(preset="paper").prune(2).stability(30)
    assert stability.recurrence > 0.8
    assert stability.variables.loc["z1"].tolist() == [1, 1, True]
    assert stability.variables["splits"].drop("z1").max() < 0.2
    assert -0.2 < stability.nodes.lower[1] < stability.nodes.upper[1] < 0.2
    assert stability.sizes.idxmax() == 2


def test_spurious_split_is_unstable_and_frequencies_are_consistent():
    stability = fit_simulated("no split", 500, preset="paper", cv=None, max_depth=2)[
        1
    ].stability(40)
    assert stability.recurrence < 0.2
    by_tree = stability.cuts.groupby("replicate")["variable"]
    proportions = by_tree.first().value_counts() / 40
    assert (
        stability.variables["first"][proportions.index].tolist() == proportions.tolist()
    )
    assert stability.sizes @ stability.sizes.index == pytest.approx(
        1 + len(stability.cuts) / 40
    )


def test_resampling_does_not_favour_many_levels():
    data = (
        ALL_PROCESSES["correlated"]
        .draw_sample(800, 0)
        .assign(site=lambda frame: frame.site // 2)
    )
    data["y"] = np.where(data.index % 4, data.y, data.g < 2)
    results = lotus("y ~ f(x1) + c(g) + c(site)", data).fit(
        preset="paper", cv=None, max_depth=1
    )
    assert results.stability(20).variables["first"].to_dict() == {"g": 1, "site": 0}


def test_mirrored_sets_still_match():
    reported = {1: Split(0, SET, left=(0, 1), right=(2,)), 2: Split(5), 3: Split(6)}
    regrown = {1: Split(0, SET, left=(2,), right=(0, 1)), 2: Split(7), 3: Split(5)}
    assert _match_nodes(reported, regrown) == {1: 1, 2: 3}


def test_dates_and_levels_are_displayed_by_label():
    data = ALL_PROCESSES["steps"].draw_sample(1500, 0)
    data["day"] = pd.Timestamp("2020-06-01") + pd.to_timedelta(data.z1.round(1), "D")
    data["g"] = data.g.map(dict(enumerate(["$a_", "<b>", "c$", "d"])))
    data["grade"] = pd.qcut(data.x1, 3, ["low", "mid", "high"])
    model = lotus("y ~ s(day) + c(g) + o(grade)", data)
    stability = model.fit(cv=None, max_depth=3).stability(10)
    text = stability.summary().as_text()
    assert "day <= 2020-0" in text
    assert max(map(len, text.splitlines())) <= 80
    assert "<b>" not in stability.summary().as_html()
    figure = stability.plot()
    figure.canvas.draw()
    ticks = {ax.get_title(): ax.get_xticklabels()[0].get_text() for ax in figure.axes}
    assert ticks["day"].startswith("2020-0")
    assert ticks["grade"] == "low"


@pytest.mark.parametrize("formula", [FORMULA, "y ~ f(x1)"])
def test_a_tree_that_cannot_split(formula):
    stability = (
        lotus(formula, ALL_PROCESSES["steps"].draw_sample(40, 0)).fit().stability(3)
    )
    assert (stability.recurrence, len(stability.cuts), len(stability.nodes)) == (
        1,
        0,
        0,
    )
    assert "no split in 100" in repr(stability)
    assert len(stability.plot().axes) == 2


def test_resampling_a_loaded_model_raises(tmp_path):
    _, results = fit_simulated("steps", 500, n_boot=5)
    results.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    pd.testing.assert_series_equal(loaded.importance(), results.importance())
    for name in "stability", "test_homogeneity":
        with pytest.raises(LotusError, match=f"{name} needs the training data"):
            getattr(loaded, name)()
