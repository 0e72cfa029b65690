"""What the tree and leaf plots state, against independent calculations."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.stats.meta_analysis import combine_effects

from lotustree import LotusError, cart_logit, load, lotus
from tests.plotting.legibility import assert_legible, get_figure_text

ARMS = ["placebo", "low", "high"]


def simulate_trial(row_count=3000):
    """Simulate a trial in which the high dose helps only owners."""
    rng = np.random.default_rng(0)
    tenures = ["owner", "private tenant", "social tenant", "with parents"]
    data = pd.DataFrame(
        {
            "rx": pd.Categorical(rng.choice(ARMS, row_count), ARMS),
            "housing": rng.choice(tenures, row_count),
            "x": rng.normal(size=row_count),
        }
    )
    data["v"] = data.x + 0.5 * rng.normal(size=row_count)
    benefit = 2 * ((data.rx == "high") & (data.housing == "owner"))
    data["y"] = rng.binomial(1, expit(2 * data.v - 1.5 * data.x - benefit))
    return data


@pytest.fixture(scope="module")
def trial():
    model = lotus("y ~ rx + x + v | housing", simulate_trial())
    return model.fit(focus="rx", selection="ignore").prune(2)


def get_observed_points(ax):
    return np.asarray(ax.collections[1].get_offsets()).T


@pytest.mark.parametrize("family", ["Binomial", "Gaussian", "Poisson"])
def test_dots_follow_the_curve_despite_a_correlated_regressor(family):
    data = simulate_trial(20_000)
    rng, linear = np.random.default_rng(1), data.v - 1.5 * data.x
    data["y"] = {
        "Binomial": rng.binomial(1, expit(2 * linear)),
        "Gaussian": rng.normal(linear),
        "Poisson": rng.poisson(np.exp(linear / 2)),
    }[family]
    model = lotus("y ~ x + v", data, family=getattr(sm.families, family)())
    ax = model.fit(max_depth=0).plot_leaves("x").axes[0]
    x, observed = get_observed_points(ax)
    expected = np.interp(x, *ax.lines[0].get_data())
    assert abs(observed - expected).max() < 0.05 * np.ptp(expected)


def test_dots_show_a_misfit():
    data = simulate_trial(20_000)
    data["y"] = np.random.default_rng(1).binomial(1, expit(data.v + data.x**2 - 1))
    ax = lotus("y ~ x + v", data).fit(max_depth=0).plot_leaves("x").axes[0]
    x, observed = get_observed_points(ax)
    assert abs(observed - np.interp(x, *ax.lines[0].get_data())).max() > 0.3


def test_levels_keep_the_order_of_their_categories():
    data = simulate_trial()
    ax = lotus("y ~ rx", data).fit(max_depth=0).plot_leaves("rx").axes[0]
    assert [label.get_text() for label in ax.get_xticklabels()] == ARMS
    x, observed = get_observed_points(ax)
    assert_allclose(observed[x.argsort()], data.groupby("rx").y.mean())


def test_clipped_interval_has_an_arrowhead():
    data = pd.DataFrame({"g": ["a"] * 990 + ["b"] * 12, "y": 0})
    data.loc[[*range(20), 1000], "y"] = 1
    results = lotus("y ~ g", data).fit(max_depth=0)
    ax = results.plot_leaves("g").axes[0]
    upper = results.get_prediction(data.tail(1)).summary_frame().mean_ci_upper.item()
    assert upper > ax.get_ylim()[1]
    (arrowheads,) = [line for line in ax.lines if line.get_marker() == "^"]
    assert_allclose(arrowheads.get_xdata(), [1])


def test_tree_states_the_split_and_the_focus(trial):
    fig = trial.plot_tree(curves=True)
    assert_legible(fig)
    text = get_figure_text(fig)
    rows = simulate_trial().query("housing != 'owner'")
    glm = smf.logit("y ~ rx + x + v", rows).fit(disp=0)
    ratios = np.exp([glm.params["rx[T.high]"], *glm.conf_int().loc["rx[T.high]"]])
    assert "rx (high vs placebo): {:.2f} ({:.2f}, {:.2f})".format(*ratios) in text
    assert "p < 0.001" in text
    assert "housing is not owner" in text
    assert text.count("rx: placebo, low, high") == 2
    insets = [line for line in fig.axes[0].lines if line.get_marker() == "o"]
    assert [line.get_linestyle() for line in insets] == ["None", "None"]


def test_hybrid_leaves_give_odds_ratios_against_the_reference():
    model = cart_logit("y ~ f(x) + f(v) + c(housing)", simulate_trial())
    results = model.fit(cv=2, selection="ignore").prune(2)
    text = get_figure_text(results.plot_tree(ax=Figure().subplots()))
    row = results.odds_ratios().loc["node[T.3]"]
    assert f"odds ratio {row.odds_ratio:.2f} ({row.lower:.2f}, {row.upper:.2f})" in text
    assert "log-odds" not in text


def test_forest_has_every_contrast_with_counts_by_arm(trial):
    fig, data = trial.plot_forest("rx"), simulate_trial()
    assert_legible(fig)
    text = get_figure_text(fig)
    assert text.index("rx (low vs placebo)") < text.index("rx (high vs placebo)")
    for rows in data, data.query("housing == 'owner'"):
        cells = {arm: f"{y.sum()}/{len(y):,}" for arm, y in rows.groupby("rx").y}
        assert f"{cells['high']} {cells['placebo']}" in text
    numbers = re.findall(r"\.(\d+) \(\d+\.(\d+), \d+\.(\d+)\)", text)
    assert len(numbers) == 6
    assert len({len(digits) for row in numbers for digits in row}) == 1


def test_forest_pools_and_tests_as_a_fixed_effect_meta_analysis(trial):
    data, name = simulate_trial(), "rx[T.low]"
    fits = [
        smf.logit("y ~ rx + x + v", rows).fit(disp=0)
        for _, rows in data.groupby(data.housing == "owner")
    ]
    expected = combine_effects(
        np.array([fit.params[name] for fit in fits]),
        np.array([fit.bse[name] ** 2 for fit in fits]),
    )
    fig = trial.plot_forest(name)
    (diamond,) = [line for line in fig.axes[0].lines if line.get_marker() == "D"]
    assert_allclose(np.log(diamond.get_xdata()), expected.mean_effect_fe, 1e-4)
    pvalue = expected.test_homogeneity().pvalue
    assert f"p = {pvalue:.3f} (Wald test, not adjusted" in get_figure_text(fig)


def test_forest_reports_the_bootstrap_test_on_request(trial):
    text = get_figure_text(trial.plot_forest("rx", n_boot=4))
    assert "p = 0.200 (likelihood-ratio test" in text


@pytest.mark.parametrize("term", ["rx", "x"])
@pytest.mark.parametrize("scale", ["difference", "ratio"])
def test_forest_draws_standardized_effects(trial, term, scale):
    fig = trial.plot_forest(term, scale=scale)
    assert_legible(fig)
    ax = fig.axes[0]
    drawn = [x.get_xdata() for x in ax.lines if x.get_marker() in ("s", "D")]
    expected = trial.get_effects(term, scale)["estimate"]
    assert_allclose(np.sort(np.ravel(drawn)), np.sort(expected))
    assert ax.get_xlabel().startswith(f"Risk {scale}")


def test_loaded_model_draws_the_forest_without_counts(trial, tmp_path):
    trial.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    text = get_figure_text(loaded.plot_forest("rx"))
    assert "rx (high vs placebo)" in text
    assert "p < 0.001" in text
    assert "events/rows" not in text
    with pytest.raises(LotusError, match="needs the training data"):
        loaded.plot_forest("rx", scale="difference")
