"""Invariances of a LOTUS tree, and fits in degenerate nodes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import optimize
from scipy.special import expit

from lotustree import lotus
from tests.methods.lotus.test_reference_grower import FORMULA, simulate_data

OPTIONS = st.fixed_dictionaries(
    {
        "node_model": st.sampled_from(["multiple", "simple", "stepwise"]),
        "preset": st.sampled_from(["paper", "accurate"]),
    }
)


@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), options=OPTIONS)
def test_invariant_to_row_order_and_n_jobs(seed, options):
    data = simulate_data(seed, 1100, 0.05)
    first = lotus(FORMULA, data).fit(n_jobs=1, **options)
    second = lotus(FORMULA, data.sample(frac=1, random_state=1)).fit(
        n_jobs=3, **options
    )
    assert_frame_equal(first.pruning_table, second.pruning_table, check_exact=True)
    assert_frame_equal(first.nodes, second.nodes, check_exact=True)
    assert_series_equal(first.params, second.params, check_exact=True)


@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), options=OPTIONS)
def test_weights_equal_repeated_rows(seed, options):
    data = simulate_data(seed, 300, 0.05)
    counts = np.random.default_rng(seed).integers(0, 4, len(data))
    weighted = lotus(FORMULA, data, freq_weights=counts).fit(cv=3, **options)
    repeated = lotus(FORMULA, data.loc[data.index.repeat(counts)]).fit(cv=3, **options)
    assert_frame_equal(weighted.pruning_table, repeated.pruning_table)
    assert_series_equal(weighted.params, repeated.params)


@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), options=OPTIONS)
def test_invariant_to_variable_units(seed, options):
    data = simulate_data(seed, 500, 0.05)
    rescaled = data.assign(a=data.a * 1e-9, b=data.b + 1e9, w=data.w * 1e6)
    first, second = (
        lotus(FORMULA, frame).fit(cv=None, **options) for frame in (data, rescaled)
    )
    assert first.leaves == second.leaves
    assert_allclose(first.predict(), second.predict(), atol=1e-5)


def test_validation_scores_equal_subtree_prediction_deviance():
    data = simulate_data(5, 1500, 0.05)
    train, validation = data[:900], data[900:]
    results = lotus(FORMULA, train).fit(
        preset="paper", validation=validation, node_model="simple", max_depth=3
    )
    for row in results.pruning_table.itertuples():
        linear_predictor = results.prune(row.n_leaves).predict(
            validation, which="linear"
        )
        loss = 2 * np.logaddexp(0, (1 - 2 * validation.y) * linear_predictor)
        assert (row.score, row.score_se) == pytest.approx((loss.mean(), loss.sem()))


def test_se_rule_selects_smallest_subtree_within_threshold():
    model = lotus(FORMULA, simulate_data(7, 4000, 0))
    table = model.fit(preset="paper").pruning_table
    best = table.loc[table.score.idxmin()]
    expected = table.n_leaves[table.score <= best.score + 2 * best.score_se].min()
    assert model.fit(preset="paper", se_rule=2).n_leaves == expected < best.n_leaves


@pytest.mark.parametrize("overlap", [[], [(0.0, 0), (0.0, 1)]])
def test_a_separated_root_has_firths_estimates(overlap):
    rows = [(x, int(x > 0)) for x in np.linspace(-2, 3, 12)] + overlap
    data = pd.DataFrame(rows, columns=["x", "y"])
    x, y = np.column_stack([np.ones(len(data)), data.x]), data.y.to_numpy()

    def compute_information(beta):
        return x.T * expit(x @ beta) * expit(-x @ beta) @ x

    def compute_deviance(beta):
        return 2 * np.logaddexp(0, (1 - 2 * y) * (x @ beta)).sum()

    firth = optimize.minimize(
        lambda beta: (
            compute_deviance(beta) - np.linalg.slogdet(compute_information(beta))[1]
        ),
        [0, 0],
    ).x
    results = lotus("y ~ x", data).fit(preset="paper")
    assert "Firth" in results.nodes.note[1]
    assert_allclose(results.params[1], firth, atol=1e-4)
    assert results.deviance == pytest.approx(compute_deviance(firth), abs=1e-3)
    errors = np.sqrt(np.linalg.inv(compute_information(firth)).diagonal())
    assert_allclose(results.bse[1], errors, rtol=1e-3)


def test_later_aliased_columns_are_dropped_and_named():
    data = simulate_data(1, 200, 0).assign(
        total=lambda frame: frame.a + frame.w, one=1.0
    )
    results = lotus("y ~ a + w + total + one", data).fit(preset="paper", max_depth=0)
    assert "total and one" in results.nodes.note[1]
    assert_allclose(results.params[1], smf.logit("y ~ a + w", data).fit(disp=0).params)


@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_stepwise_model_is_a_local_aic_minimum(seed):
    data, names = simulate_data(seed, 300, 0), {"a", "b", "w", "t"}
    results = lotus("y ~ a + b + w + t", data).fit(
        preset="paper", node_model="stepwise", max_depth=0
    )

    def compute_aic(terms):
        return smf.logit("y ~ " + "+".join(["1", *terms]), data).fit(disp=0).aic

    selected = set(results.nodes.regressors[1])
    assert (
        compute_aic(selected)
        < min(compute_aic(selected ^ {name}) for name in names) + 1e-3
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_screened_stepwise_matches_exhaustive_stepwise(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(500, 54))
    # The first column is a proxy for the next two, and is removed once they enter.
    x[:, 0] = x[:, 1] + x[:, 2] + 0.6 * x[:, 0]
    y = 1 * (rng.logistic(size=500) < x[:, 1] + x[:, 2])

    def compute_aic(selected):
        design = np.c_[np.ones(500), x[:, sorted(selected)]]
        return sm.Logit(y, design).fit(disp=0).aic

    selected, path = set(), []
    while compute_aic(
        best := min((selected ^ {j} for j in range(54)), key=compute_aic)
    ) < compute_aic(selected):
        selected = best
        path.append(0 in selected)
    assert path[0]
    data = pd.DataFrame(x).add_prefix("x").assign(y=y)
    results = lotus("y ~ .", data).fit(
        preset="paper", node_model="stepwise", max_depth=0, cv=None
    )
    assert set(results.nodes.regressors[1]) == {f"x{j}" for j in selected}
    assert not path[-1]


def test_simple_model_uses_fallback_for_missing_regressor():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(500, 3)), columns=[*"abc"])
    data["y"] = (rng.logistic(size=500) < 2 * data.b + data.c).astype(int)
    results = lotus("y ~ a + b + c", data).fit(
        preset="paper", node_model="simple", max_depth=0
    )
    for missing_names, fallback_term in (
        (["b"], "c"),
        (["b", "c"], "a"),
        (["a", "b", "c"], "1"),
    ):
        expected = smf.logit(f"y ~ {fallback_term}", data).fit(disp=0).predict(data)
        assert_allclose(
            results.predict(data.assign(**dict.fromkeys(missing_names, np.nan))),
            expected,
        )


def test_binary_regressor_splits_on_slope_reversal():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=600), "smoke": rng.integers(0, 2, 600)})
    data["y"] = rng.logistic(size=600) < data.x * (4 * data.smoke - 2)
    results = lotus("y ~ n(x) + n(smoke)", data).fit(preset="paper")
    assert results.nodes.split_variable[1] == "smoke"
    test = results.split_tests.loc[1, "smoke"]
    assert test.pvalue == test.pvalue_lack_of_fit < 1e-10
