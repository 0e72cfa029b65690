"""Invariances, degenerate datasets and invalid arguments."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lotustree import LotusError, cart_logit
from tests.methods.hybrid.samples import (
    FORMULA,
    draw_outcomes,
    simulate_steps_and_slopes,
)

DATA = simulate_steps_and_slopes(600, missing_rate=0.1)
OPTIONS = st.fixed_dictionaries(
    {
        "covariates": st.sampled_from(["all", "stepwise", "cart"]),
        "missing": st.sampled_from(["indicator", "impute", "tree"]),
        "prune_on": st.sampled_from(["hybrid", "tree"]),
        "node_slopes": st.booleans(),
        "fallback": st.booleans(),
        "cv": st.sampled_from([None, 2]),
    }
)


def assert_same_results(first, second, rtol=0.0):
    assert first.leaves == second.leaves
    tolerance = {"rtol": rtol, "atol": rtol}
    pd.testing.assert_series_equal(first.params, second.params, **tolerance)
    pd.testing.assert_series_equal(first.bse, second.bse, **tolerance)
    pd.testing.assert_series_equal(
        first.predict(DATA), second.predict(DATA), **tolerance
    )


@given(OPTIONS, st.sampled_from([None, "w"]))
def test_weights_equal_repeated_rows_in_any_order(options, weights):
    repeated = DATA.loc[DATA.index.repeat(DATA.k)].sample(frac=1, random_state=0)
    options = {**options, "max_depth": 4}
    first = cart_logit(FORMULA, DATA, freq_weights="k", sampling_weights=weights)
    second = cart_logit(FORMULA, repeated, sampling_weights=weights)
    first, second = first.fit(**options), second.fit(**options)
    assert_same_results(first, second)
    pd.testing.assert_frame_equal(first.pruning_table, second.pruning_table)
    pd.testing.assert_frame_equal(first.node_fit, second.node_fit)


def test_invariant_to_n_jobs():
    model = cart_logit(FORMULA, simulate_steps_and_slopes(6000, missing_rate=0.1))
    first, two = model.fit(n_jobs=1), model.fit(n_jobs=2)
    assert_same_results(first, two)
    assert first.pruning_table.equals(two.pruning_table)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_invariant_to_sampling_weight_scale(scale):
    first, second = (
        cart_logit(FORMULA, DATA, sampling_weights=w).fit(covariates="stepwise", cv=3)
        for w in (DATA.w, DATA.w * scale)
    )
    assert_same_results(first, second, 1e-7)
    np.testing.assert_allclose(first.pruning_table.score, second.pruning_table.score)


def test_rows_with_zero_sampling_weight_are_excluded():
    has_weight = DATA.index % 3 > 0
    first = cart_logit(FORMULA, DATA, sampling_weights=DATA.w * has_weight).fit(cv=3)
    assert_same_results(
        first, cart_logit(FORMULA, DATA[has_weight], sampling_weights="w").fit(cv=3)
    )
    assert first.nobs == has_weight.sum()
    assert first.glm().nobs == len(DATA[has_weight].dropna(subset=["x", "z"]))


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1, 1e9), (1e12, 0)])
def test_invariant_to_regressor_units(scale, shift):
    data = DATA.assign(x=DATA.x * scale + shift)
    first, second = (cart_logit(FORMULA, d).fit(cv=3) for d in (DATA, data))
    np.testing.assert_allclose(first.predict(), second.predict(), rtol=1e-5)
    fitted = second.glm().fittedvalues
    np.testing.assert_allclose(first.predict()[fitted.index], fitted, rtol=1e-5)
    assert first.bse["x"] == pytest.approx(second.bse["x"] * scale, rel=1e-5)


def test_all_missing_row_follows_majority_branches():
    results = cart_logit(FORMULA, simulate_steps_and_slopes()).fit(cv=None, max_depth=3)
    all_missing_row = pd.DataFrame(np.nan, [0], ["x", "z", "u", "g"])
    nodes, node_id = results.nodes, 1
    while not nodes.is_leaf[node_id]:
        node_id = nodes.nobs[[2 * node_id, 2 * node_id + 1]].idxmax()
    assert results.predict(all_missing_row, which="node").item() == node_id
    assert 0 < results.predict(all_missing_row).item() < 1


@st.composite
def draw_degenerate_dataset(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    row_count, column_count = (
        draw(st.sampled_from([2, 7, 40, 150])),
        draw(st.sampled_from([1, 3, 12])),
    )
    x = rng.standard_t(draw(st.sampled_from([1, 30])), (row_count, column_count))
    x = x.round(draw(st.sampled_from([0, 6])))
    y = draw_outcomes(
        draw(st.sampled_from([0, 2, 100])) * x[:, 0] - rng.integers(4), rng
    )
    y[:2] = 0, 1
    x[rng.random(x.shape) < draw(st.sampled_from([0, 0.05, 0.6]))] = np.nan
    data = pd.DataFrame(x, columns=[f"x{j}" for j in range(column_count)])
    data = data.assign(y=y, g=rng.choice(list("abcde"), row_count))
    model_options = {
        "sampling_weights": rng.lognormal(sigma=2, size=row_count),
        "freq_weights": rng.integers(1, 30, row_count),
        "offset": rng.normal(size=row_count) * 3,
    }
    return data, {name: v for name, v in model_options.items() if draw(st.booleans())}


@given(draw_degenerate_dataset(), OPTIONS, st.sampled_from([1, 5, 25]))
def test_degenerate_datasets_give_finite_models(dataset, options, min_leaf):
    data, model_options = dataset
    model = cart_logit("y ~ . + b(g)", data, **model_options)
    try:
        results = model.fit(min_leaf=min_leaf, **options)
    except LotusError:
        rows = data.dropna() if options["missing"] == "tree" else data
        assert len(rows) <= 2 * data.shape[1] + 1  # too few for the parameters
        return
    assert np.isfinite([*results.params, *results.bse, results.deviance]).all()
    assert np.isfinite(results.predict(which="linear")).all()
    assert np.isfinite(results.pruning_table.to_numpy(float)).all()
    assert 0 <= results.lr_test().pvalue <= 1
    assert "nan" not in results.summary(detail=True).as_text().split()
    np.testing.assert_allclose(results.glm().params, results.params, 1e-5, 1e-6)


@pytest.mark.parametrize("formula", ["y ~ f(x)", "y ~ s(u)", "y ~ 1"])
def test_formula_without_regressors_or_split_variables(formula):
    results = cart_logit(formula, DATA).fit(
        covariates="cart", missing="indicator", node_slopes=True, cv=2
    )
    assert results.predict().mean() == pytest.approx(DATA.y.mean())
    assert "Logistic model on 600 rows" in results.summary(detail=True).as_text()


def test_regressor_name_may_collide_with_leaf_dummies():
    data = DATA.assign(node=DATA.k + 1)
    results = cart_logit("y ~ s(u) + b(node)", data).fit(cv=None, max_depth=1)
    assert list(results.params.index[1:]) == ["node_[T.3]", "node[T.3]", "node[T.4]"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": "none"}, "covariates must be one of"),
        ({"missing": "omit"}, "missing must be one of"),
        ({"prune_on": "logit"}, "prune_on must be one of"),
        ({"covariates": None, "node_slopes": True}, "needs slopes"),
        ({"validation": DATA.assign(y=np.nan)}, "no rows with a response"),
        ({"validation": DATA.drop(columns="u")}, "u"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(LotusError, match=message):
        cart_logit(FORMULA, DATA).fit(**options)


def test_validation_requires_named_sampling_weights():
    with pytest.raises(LotusError, match="name of a column"):
        cart_logit(FORMULA, DATA, sampling_weights=DATA.w.to_numpy()).fit(
            validation=DATA
        )


def test_no_complete_cases_raises():
    data = DATA.assign(z=DATA.z.where(DATA.x.isna()))
    with pytest.raises(LotusError, match='missing="regression"'):
        cart_logit(FORMULA, data).fit(missing="tree")


def test_saturated_model_raises():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 59))).add_prefix("x")
    model = cart_logit("y ~ .", data.assign(y=draw_outcomes(2 * data.x0, rng)))
    with pytest.raises(LotusError, match="60 parameters for 60 rows"):
        model.fit()
    assert "x0" in model.fit(covariates="cart", cv=None).params
