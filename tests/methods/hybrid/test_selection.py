"""Covariate selection, and the search for node-specific slopes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from lotustree import cart_logit
from tests.methods.hybrid.samples import (
    assert_same_estimates,
    build_leaf_dummies,
    draw_outcomes,
    fit_reference_glm,
)


def draw_normal_data(row_count, column_count, rng):
    return pd.DataFrame(
        rng.normal(size=(row_count, column_count)),
        columns=[f"x{j}" for j in range(column_count)],
    )


def get_covariate_names(results):
    return [name for name in results.params.index[1:] if not name.startswith("node[")]


@pytest.mark.parametrize("seed", range(5))
def test_stepwise_model_is_a_local_aic_minimum(seed):
    rng = np.random.default_rng(seed)
    data = draw_normal_data(800, 8, rng)
    data["x1"] += data.x0
    data["y"] = draw_outcomes(
        data.x0 + 0.2 * data.x2 + 0.1 * data.x3 + (data.x4 > 0), rng
    )
    results = cart_logit("y ~ .", data).fit(
        selection="ignore", covariates="stepwise", max_depth=2, cv=None
    )
    selected = get_covariate_names(results)
    selected_glm = fit_reference_glm(results, data, selected)
    assert "x0" in selected
    assert_same_estimates(results, selected_glm)
    for name in data.columns[:-1]:
        neighbor_glm = fit_reference_glm(results, data, sorted({*selected} ^ {name}))
        assert neighbor_glm.aic > selected_glm.aic - 0.05


def test_stepwise_groups_factor_dummies_and_restores_incomplete_rows():
    rng = np.random.default_rng(0)
    data = draw_normal_data(2000, 2, rng).assign(g=rng.choice(list("abc"), 2000))
    data["y"] = draw_outcomes(data.x0 + (data.g == "b"), rng)
    data.loc[::2, "x1"] = np.nan
    model = cart_logit("y ~ x0 + x1 + b(g)", data)
    results = model.fit(covariates="stepwise", missing="tree", max_depth=0)
    assert get_covariate_names(results) == ["x0", "g[T.b]", "g[T.c]"]
    assert results.glm().nobs == len(data)


def test_cart_covariates_follow_importance_and_competitors():
    rng = np.random.default_rng(0)
    data = draw_normal_data(3000, 12, rng)
    data["x1"] = data.x0 + 0.5 * data.x1
    data["y"] = draw_outcomes(2 * data.x0 + data.x2, rng)
    results = cart_logit("y ~ . + f(x11)", data).fit(
        covariates="cart", max_depth=2, cv=None
    )
    importance = results.importance()
    expected = {*importance.index[importance > 0.05 * importance.max()], "x11"}
    expected |= {*results.competitors.loc[1].variable}
    assert {"x0", "x1", "x2"} < {*get_covariate_names(results)} == expected
    assert len(expected) < 9


def test_node_slopes_detects_branch_interaction():
    rng = np.random.default_rng(0)
    data = draw_normal_data(4000, 3, rng).assign(u=rng.integers(2, size=4000))
    data["y"] = draw_outcomes(
        2 * data.u - 1 + data.x0 * (1 - 2 * data.u) + data.x1, rng
    )
    results = cart_logit("y ~ f(x0) + f(x1) + f(x2) + s(u)", data).fit(
        selection="ignore", node_slopes=True
    )
    data["center(x0):node[2]"] = (data.x0 - data.x0.mean()) * (data.u == 0)
    reference = fit_reference_glm(
        results, data, ["x0", "x1", "x2", "center(x0):node[2]"]
    )
    assert_same_estimates(results, reference)
    assert_same_estimates(results.glm(), reference)
    np.testing.assert_allclose(results.predict(data), reference.fittedvalues)


def test_node_slopes_detects_interaction_in_nonadjacent_leaves():
    rng = np.random.default_rng(0)
    data = draw_normal_data(8000, 1, rng).assign(u=rng.integers(6, size=8000))
    data["y"] = draw_outcomes(0.6 * data.u - 1.5 + data.x0 * (data.u % 2 - 0.5), rng)
    results = cart_logit("y ~ f(x0) + s(u)", data).fit(
        node_slopes=True, covariates="stepwise"
    )
    shifted_log_odds = results.predict(data.assign(x0=data.x0 + 1), which="linear")
    slopes = (shifted_log_odds - results.predict(which="linear")).groupby(data.u).mean()
    assert len(get_covariate_names(results)) == 2
    np.testing.assert_allclose(slopes, [-0.5, 0.5] * 3, atol=0.12)


def test_node_slopes_detects_missing_indicator_interaction():
    rng = np.random.default_rng(0)
    data = draw_normal_data(4000, 2, rng)
    is_missing = rng.random(4000) < 0.3
    data["y"] = draw_outcomes(data.x0 * np.where(is_missing, 1.5, 0.3) + data.x1, rng)
    data["x1"] = data.x1.mask(is_missing)
    results = cart_logit("y ~ x0 + x1", data).fit(
        selection="ignore", missing="indicator", node_slopes=True, max_depth=0
    )
    design = build_leaf_dummies(results, data).assign(
        x0=data.x0, x1=data.x1.fillna(data.x1.mean())
    )
    design["x1[missing]"] = 1.0 * is_missing
    design["center(x0):x1[missing]"] = (data.x0 - data.x0.mean()) * is_missing
    assert_same_estimates(results, sm.GLM(data.y, design, sm.families.Binomial()).fit())


def test_node_slopes_false_positive_rate():
    false_positive_count = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        data = draw_normal_data(1000, 4, rng)
        data["y"] = draw_outcomes(data.x0 - data.x1 + np.sign(data.x3), rng)
        model = cart_logit("y ~ f(x0) + f(x1) + f(x2) + s(x3)", data)
        results = model.fit(node_slopes=True, cv=None, max_depth=3, min_leaf=60)
        false_positive_count += len(get_covariate_names(results)) > 3
    assert false_positive_count <= 5


@pytest.mark.parametrize("modifier", ["branch", "missing"])
def test_node_slopes_selects_one_interaction_among_many(modifier):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(4000, 30))).add_prefix("x")
    data = data.assign(u=rng.integers(2, size=4000))
    missing_mask = rng.random((4000, 10)) < 0.3
    has_slope = data.u if modifier == "branch" else missing_mask[:, 7]
    data["y"] = draw_outcomes(2 * data.u - 1 + data.x25 * has_slope, rng)
    data.iloc[:, :10] = data.iloc[:, :10].mask(missing_mask)
    model = cart_logit("y ~ . + s(u)", data)
    names = model.fit(
        missing="indicator", node_slopes=True, cv=None, max_depth=1
    ).params.index
    expected_modifier = "node[2]" if modifier == "branch" else "x7[missing]"
    assert [name for name in names if ":" in name] == [
        f"center(x25):{expected_modifier}"
    ]
