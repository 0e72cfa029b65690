"""Inference with frequency weights, offsets and clusters."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

from lotustree import lotus
from tests.simulations.processes import ALL_PROCESSES, VARIANTS


def simulate_weighted_data(name, row_count, seed):
    data = ALL_PROCESSES[name].draw_sample(row_count, seed)
    data["w"] = np.random.default_rng(seed).integers(4, size=row_count)
    return data, data.loc[data.index.repeat(data.w)].sample(frac=1, random_state=seed)


def collect_outputs(results, data):
    return [
        results.params,
        results.bse,
        results.pruning_table,
        results.split_tests,
        results.importance(),
        results.stability(3).cuts,
        results.test_homogeneity(n_boot=3),
        results.get_prediction(data).summary_frame(),
    ]


@pytest.mark.parametrize("name", VARIANTS)
@settings(max_examples=2)
@given(st.integers(0, 1000), st.sampled_from(["bootstrap", "honest"]))
def test_weights_equal_repeated_rows_in_any_order(name, seed, selection):
    process, (data, repeated) = (
        ALL_PROCESSES[name],
        simulate_weighted_data(name, 250, seed),
    )
    options = {"cv": 3, "n_boot": 4, "selection": selection} | process.options
    one, other = (
        lotus(process.formula, rows, freq_weights=w, offset=process.offset)
        .fit(**options)
        .prune(12)
        for rows, w in [(data, "w"), (repeated, None)]
    )
    for actual, expected in zip(
        collect_outputs(one, data), collect_outputs(other, data), strict=True
    ):
        pd.testing.assert_frame_equal(pd.DataFrame(actual), pd.DataFrame(expected))


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "cluster"])
@pytest.mark.parametrize("offset", [None, "exposure"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_one_leaf_equals_statsmodels(weights, offset, cov_type):
    data, repeated = simulate_weighted_data("clusters", 400, 0)
    rows, clustered = repeated if weights else data, cov_type == "cluster"
    model = lotus("y ~ n(x1) + n(x2)", data, freq_weights=weights, offset=offset)
    results = model.fit(
        preset="paper",
        max_depth=0,
        cov_type=cov_type,
        groups="site" if clustered else None,
    )
    how = {"family": sm.families.Binomial(), "offset": offset and rows[offset]}
    peer = smf.glm("y ~ x1 + x2", rows, **how).fit(
        cov_type=cov_type, cov_kwds={"groups": rows.site} if clustered else None
    )
    np.testing.assert_allclose(results.params[1], peer.params, rtol=1e-6)
    np.testing.assert_allclose(results.glm(1).bse, peer.bse, rtol=1e-5)
    if clustered:
        return  # test_clusters.py checks the small-sample standard errors
    np.testing.assert_allclose(results.bse[1], peer.bse, rtol=1e-5)
    np.testing.assert_allclose(results.conf_int().loc[1], peer.conf_int(), atol=1e-5)
    assert (results.nobs, results.deviance) == pytest.approx((peer.nobs, peer.deviance))
    expected = peer.get_prediction(data, offset=offset and data[offset].to_numpy())
    actual = results.get_prediction(data).summary_frame().drop(columns="node")
    np.testing.assert_allclose(actual, expected.summary_frame(), atol=1e-5)


@pytest.mark.parametrize("name", ["steps", "focus, subgroup"])
def test_a_constant_offset_moves_only_the_intercepts(name):
    process, data = (
        ALL_PROCESSES[name],
        ALL_PROCESSES[name].draw_sample(900, 0).assign(exposure=1.5),
    )
    plain, moved = (
        lotus(process.formula, data, offset=offset).fit(n_boot=5, **process.options)
        for offset in (None, "exposure")
    )
    shift = 1.5 * (plain.params.index.get_level_values("term") == "Intercept")
    pd.testing.assert_series_equal(moved.params + shift, plain.params, atol=1e-6)
    pd.testing.assert_series_equal(moved.bse, plain.bse, rtol=5e-3)
    pd.testing.assert_frame_equal(moved.split_tests, plain.split_tests, rtol=5e-3)
    np.testing.assert_allclose(
        moved.pruning_table.score, plain.pruning_table.score, 1e-3
    )


def test_variable_explained_by_offset_is_not_selected():
    data = ALL_PROCESSES["offset"].draw_sample(3000, 0)
    formula = "y ~ f(x1) + f(x2) + s(exposure) + s(z1)"
    for offset, first in ("exposure", "z1"), (None, "exposure"):
        assert (
            lotus(formula, data, offset=offset)
            .fit(preset="paper")
            .nodes.split_variable[1]
            == first
        )
