"""The summary and plots of the insurance study in Chan and Loh (2004), Section 8."""

import re

import pytest

from lotustree import lotus
from tests.plotting.legibility import assert_legible, get_drawn_texts
from tests.public_datasets import load_dataset

# The tree of Figure 10. By leaf: events, rows, regressor and deviance.
EXPECTED_LEAVES = {
    2: (72, 2845, "maut1", 657.742),
    7: (139, 1019, "pbrand", 773.613),
    13: (10, 18, "pwapart", 16.173),
    24: (43, 1114, "ppersaut", 356.027),
    25: (84, 826, "mopllaag", 530.058),
}
EXPECTED_SPLIT_VARIABLES = {1: "apersaut", 3: "moshoofd", 6: "pplezier", 12: "pbrand"}


def fit_stepwise_model(data):
    # As in the paper, the two nominal variables are dummy-coded.
    model = lotus("caravan ~ b(mostype) + b(moshoofd) + .", data)
    return model.fit(preset="paper", node_model="stepwise", max_depth=0, cv=None)


def count_top_events(scores, y, row_count):
    """Return the minimum and maximum events in the top rows, over all tie orders."""
    threshold = scores.nlargest(row_count).min()
    above, tied = y[scores > threshold], y[scores == threshold].sort_values()
    remaining_count = row_count - len(above)
    extremes = tied.head(remaining_count), tied.tail(remaining_count)
    return [above.sum() + selected.sum() for selected in extremes]


@pytest.fixture(scope="module")
def training_data():
    return load_dataset("coil_train")[0]


@pytest.fixture(scope="module")
def held_out_data():
    return load_dataset("coil_test")[0]


@pytest.fixture(scope="module")
def results(training_data):
    model = lotus("caravan ~ c(mostype) + c(moshoofd) + .", training_data)
    return model.fit(
        preset="paper", node_model="simple", min_leaf=10, selection="ignore"
    ).prune(5)


def test_summary_matches_figure_10(results):
    (table,) = re.findall(r"node\) rule.*?marks a leaf", str(results.summary()), re.S)
    rows = re.split(r" (\d+)\) ", " ".join(table.split()))[1:]
    rows = dict(zip(map(int, rows[::2]), rows[1::2], strict=True))
    assert set(rows) == {*EXPECTED_LEAVES, *EXPECTED_SPLIT_VARIABLES}
    for node, variable in EXPECTED_SPLIT_VARIABLES.items():
        assert rows[2 * node].startswith(variable)
    for leaf, (events, nobs, _, deviance) in EXPECTED_LEAVES.items():
        assert f"* {events}/{nobs:,} {events / nobs:.1%} {deviance:.1f}" in rows[leaf]


def test_tree_plot_matches_figure_10(results):
    fig = results.plot_tree()
    assert_legible(fig)
    texts = {text.partition("\n")[0]: text for text, _ in get_drawn_texts(fig)}
    for leaf, (events, nobs, regressor, _) in EXPECTED_LEAVES.items():
        assert f"\n{events}/{nobs:,} " in texts[f"Node {leaf}"]
        assert f"\n{regressor}: " in texts[f"Node {leaf}"]


def test_leaf_plot_has_the_regressors_of_figure_10(results):
    fig = results.plot_leaves(threshold=0.0877)
    assert_legible(fig)
    x_labels = {ax.get_title().partition("\n")[0]: ax.get_xlabel() for ax in fig.axes}
    assert x_labels == {
        f"Node {leaf}: {events}/{nobs:,}": regressor
        for leaf, (events, nobs, regressor, _) in EXPECTED_LEAVES.items()
    }


def test_gains_and_tie_break_at_the_top_quintile(results, training_data, held_out_data):
    probabilities = results.predict(held_out_data)
    threshold = probabilities.quantile(0.8)
    assert threshold == pytest.approx(0.0877, abs=5e-5)
    # 715 rows with 102 events are above the threshold, and 123 with 12 are tied at it.
    gains = results.evaluate(held_out_data).gains
    assert gains.loc[0.2, "events"] == pytest.approx(102 + 12 * (800 - 715) / 123)

    tied_training_data = training_data[results.predict() == threshold]
    assert len(tied_training_data) == 166
    tied = held_out_data[probabilities == threshold]
    scores = fit_stepwise_model(tied_training_data).predict(tied)
    event_counts = count_top_events(scores, tied["caravan"], 800 - 715)
    assert [102 + count for count in event_counts] == [112, 113]


def test_stepwise_baseline_captures_110_events(training_data, held_out_data):
    scores = fit_stepwise_model(training_data).predict(held_out_data)
    assert count_top_events(scores, held_out_data["caravan"], 800) == [110, 110]
