"""Intervals for cuts, against likelihood profiles that refit at every cut."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy.special import xlogy

from lotustree import LotusError, cart_logit, load, lotus, mlrp
from tests.simulations.cut_coverage import CASES, simulate_cut_coverage

HANSEN_CRITICAL_VALUES = {0.1: 5.94, 0.05: 7.35, 0.01: 10.59}


@pytest.fixture(autouse=True)
def disable_selection_adjustment(monkeypatch):
    """Treat every split as strong, so that the critical values are Hansen's."""
    monkeypatch.setattr("lotustree.inference.cut_intervals._SELECTION_Z", -np.inf)


def simulate_step(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"z": rng.integers(60, size=row_count)})
    data["x"] = rng.normal(size=row_count) + data.z / 30 - 1
    data["shift"] = rng.normal(size=row_count)
    log_odds = 0.7 * data.x + 1.6 * (data.z > 33) - 0.8
    data["y"] = 1 * (rng.logistic(size=row_count) < log_odds)
    return data


def invert_profile(compute_deviance, values, alpha=0.05):
    distinct = np.unique(values.dropna())
    cuts = distinct[5:-5]
    deviances = np.array([compute_deviance(cut) for cut in cuts])
    accepted = cuts[deviances - deviances.min() <= HANSEN_CRITICAL_VALUES[alpha]]
    return [accepted[0], distinct[distinct > accepted[-1]][0]]


def compute_glm_deviance(data, groups, is_shared=False, offset=None):
    dummies = pd.get_dummies(groups).to_numpy(float)
    x = data[["x"]].to_numpy()
    design = np.hstack([dummies, x if is_shared else dummies * x])
    return sm.GLM(data.y, design, sm.families.Binomial(), offset=offset).fit().deviance


def get_limits(results, alpha=0.05, node=1):
    return results.get_cut_intervals(alpha).loc[node, ["lower", "upper"]].tolist()


@pytest.mark.parametrize("alpha", HANSEN_CRITICAL_VALUES)
@pytest.mark.parametrize("offset", [None, "shift"])
def test_lotus_inverts_the_likelihood_ratio(alpha, offset):
    data = simulate_step()
    results = lotus("y ~ x | z", data, offset=offset).fit(cv=None, max_depth=1)
    expected = invert_profile(
        lambda cut: compute_glm_deviance(data, data.z <= cut, offset=data.get(offset)),
        data.z,
        alpha,
    )
    assert get_limits(results, alpha) == expected


@pytest.mark.parametrize("preset", ["paper", "accurate"])
def test_other_presets_use_the_same_profile(preset):
    data = simulate_step()
    results = lotus("y ~ x | z", data).fit(preset=preset, cv=None, max_depth=1)
    lower, upper = invert_profile(
        lambda cut: compute_glm_deviance(data, data.z <= cut), data.z
    )
    cut = results.get_cut_intervals().cut[1]
    assert get_limits(results) == [min(lower, cut), max(upper, cut + 1)]


@pytest.mark.parametrize("method", [cart_logit, mlrp])
def test_covariate_slopes_are_shared(method):
    data = simulate_step()
    results = method("y ~ f(x) + s(z)", data).fit(max_depth=1)
    expected = invert_profile(
        lambda cut: compute_glm_deviance(data, data.z <= cut, is_shared=True), data.z
    )
    assert get_limits(results) == expected


def test_mlrp_inverts_the_multinomial_likelihood_ratio():
    data = simulate_step()
    data["y"] = np.where(data["shift"] > 0.5, 2, data.y)

    def compute_deviance(cut):
        table = pd.crosstab(data.z <= cut, data.y).to_numpy()
        return -2 * xlogy(table, table / table.sum(axis=1, keepdims=True)).sum()

    results = mlrp("y ~ z", data).fit(max_depth=1)
    assert get_limits(results) == invert_profile(compute_deviance, data.z)


def test_splits_below_a_node_stay_in_its_profile():
    data = simulate_step(1200)
    is_high = data["shift"] > 0
    data = data.assign(
        y=data.y ^ is_high, x=data.x.mask(is_high, -data.x), flag=is_high
    )
    results = lotus("y ~ x | z + flag", data).fit(max_depth=2)
    intervals = results.get_cut_intervals()
    assert results.n_leaves == 4
    for node in intervals.index:
        rows = (
            data if node == 1 else data.query(results.rules()[2 * node].split(" & ")[0])
        )
        expected = invert_profile(
            lambda cut, data=rows: compute_glm_deviance(
                data, 2 * (data.z <= cut) + data.flag
            ),
            rows.z,
        )
        assert get_limits(results, node=node) == expected


def test_missing_split_values_stay_in_their_branch():
    data = simulate_step()
    data["z"] = data.z.mask((data.z > 45) & (data["shift"] > 0))
    results = lotus("y ~ x | z", data).fit(max_depth=1)
    expected = invert_profile(
        lambda cut: compute_glm_deviance(data, data.z <= cut), data.z
    )
    assert get_limits(results) == expected


@pytest.mark.parametrize("method", [lotus, cart_logit, mlrp])
def test_missing_regressors_leave_the_threshold_covered(method):
    data = simulate_step(3000)
    data["x"] = data.x.mask(data["shift"] > 1)
    lower, upper = get_limits(method("y ~ f(x) + s(z)", data).fit(max_depth=1))
    assert 29 <= lower <= 33 < upper <= 38


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_dates_are_timestamps(zone):
    data = simulate_step()
    start = pd.Timestamp("2020-01-01", tz=zone)
    data["day"] = start + pd.to_timedelta(data.z, "D")
    limits = get_limits(lotus("y ~ x | z", data).fit(max_depth=1))
    actual = get_limits(lotus("y ~ x | day", data).fit(max_depth=1))
    assert actual == [start + pd.Timedelta(days=limit) for limit in limits]


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_frequency_weights_equal_repeated_rows(seed):
    data = simulate_step(300, seed)
    data["count"] = np.random.default_rng(seed).integers(4, size=300)
    weighted = lotus("y ~ x | z", data, freq_weights="count").fit()
    repeated = lotus(
        "y ~ x | z", data.loc[data.index.repeat(data["count"])][::-1]
    ).fit()
    intervals = weighted.get_cut_intervals()
    assert_frame_equal(intervals, repeated.get_cut_intervals())
    assert (
        (intervals.lower <= intervals.cut) & (intervals.cut < intervals.upper)
    ).all()


def test_copies_within_clusters_add_no_information():
    data = simulate_step().reset_index(names="subject")
    options = {"cv": None, "max_depth": 1}
    expected = get_limits(lotus("y ~ x | z", data).fit(**options))
    model = lotus(
        "y ~ x | z",
        pd.concat([data] * 10),
    )
    clustered = model.fit(cov_type="cluster", groups="subject", min_leaf=250, **options)
    assert get_limits(clustered) == pytest.approx(expected, abs=1)
    assert np.ptp(get_limits(model.fit(**options))) < np.ptp(expected) - 1


def test_scale_of_sampling_weights_does_not_matter():
    data = simulate_step()
    weighted = cart_logit("y ~ f(x) + s(z)", data, sampling_weights=np.full(600, 1000))
    expected = get_limits(cart_logit("y ~ f(x) + s(z)", data).fit(max_depth=1))
    assert get_limits(weighted.fit(max_depth=1)) == expected


def test_prognostic_step_does_not_attract_the_cut_of_a_focus():
    outcomes = simulate_cut_coverage(CASES["focus"], 4000, range(8))
    assert outcomes.is_covered.sum() >= 7
    assert outcomes.width.median() < 0.4


def test_tree_without_numeric_splits_gives_no_rows():
    data = simulate_step().eval("flag = z > 33")
    results = lotus("y ~ f(x) + c(flag)", data).fit()
    intervals = results.get_cut_intervals()
    assert results.n_leaves == 2
    assert intervals.empty
    assert intervals.columns.tolist() == ["variable", "cut", "lower", "upper"]


def test_loaded_model_and_invalid_alpha_raise(tmp_path):
    results = lotus("y ~ x | z", simulate_step()).fit(selection="ignore")
    results.save(tmp_path / "model.json")
    with pytest.raises(LotusError, match="get_cut_intervals needs the training data"):
        load(tmp_path / "model.json").get_cut_intervals()
    with pytest.raises(LotusError, match="alpha"):
        results.get_cut_intervals(95)


def test_weak_split_gets_a_wider_interval_than_hansens(monkeypatch):
    monkeypatch.undo()
    data = simulate_step(150)
    results = lotus("y ~ x | z", data).fit(cv=None, max_depth=1)
    lower, upper = get_limits(results)
    deviances = pd.Series(
        {c: compute_glm_deviance(data, data.z <= c) for c in range(10, 50)}
    )
    accepted = deviances.index[deviances - deviances.min() <= 7.35]
    assert lower <= accepted[0]
    assert upper > accepted[-1]
    assert upper - lower > accepted[-1] + 1 - accepted[0]
