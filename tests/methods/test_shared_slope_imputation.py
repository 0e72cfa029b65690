"""`missing="regression"` and `missing="drop"` in `cart_logit` and `mlrp`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.metrics import log_loss

from lotustree import LotusError, cart_logit, load, mlrp
from tests.export.planted import run_sql

FORMULA = "y ~ f(exposure) + n(x) + s(z) + c(g)"
METHODS = [cart_logit, mlrp]


def simulate_data(row_count=2000, seed=0, power=1):
    """Return data in which the confounder `x` is missing more often at high `z`."""
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, row_count))
    data = pd.DataFrame({"exposure": 0.6 * x**power + 0.8 * noise, "z": z})
    data["g"] = rng.choice(list("abc"), row_count)
    is_missing = z + rng.logistic(size=row_count) > 0.8
    latent = 0.5 * data.exposure + 0.8 * x**power + 1.5 * (data.g == "a") + is_missing
    latent += rng.logistic(size=row_count) - 1.5
    return data.assign(
        x=np.where(is_missing, np.nan, x),
        y=1 * (latent > 0),
        label=np.digitize(latent, [-1.5, 0, 1.5]),
    )


def predict_event(results, data=None):
    predictions = results.predict(data)
    return predictions if predictions.ndim == 1 else predictions[1]


def get_slope(values, name):
    return values[values.index.get_level_values(-1) == name].iloc[0]


def assert_exports_agree(results, data, directory):
    expected = results.predict(data)
    results.save(directory / "model.json")
    loaded = load(directory / "model.json")
    assert loaded.predict(data).equals(expected)
    assert loaded.summary(True).as_text() == results.summary(True).as_text()
    assert repr(loaded.evaluate(data)) == repr(results.evaluate(data))
    scores = run_sql(loaded.to_sql("t"), data)
    probabilities = (
        scores.iloc[:, -expected.shape[1] :]
        if expected.ndim > 1
        else scores.probability
    )
    assert_allclose(probabilities, expected, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("missing", ["regression", "drop"])
def test_slopes_are_those_of_the_complete_rows(method, missing):
    data = simulate_data(power=2)
    model = method("y ~ f(exposure) + f(x) + f(I(x**2)) + c(g)", data)
    results = model.fit(missing=missing, max_depth=0)
    expected = smf.logit("y ~ exposure + x + I(x**2)", data).fit(disp=0)
    assert_allclose(results.params, expected.params, atol=1e-5)
    assert_allclose(results.bse, expected.bse, atol=1e-5)
    complete = data.dropna()
    assert_allclose(predict_event(results, complete), expected.predict(), atol=1e-5)
    assert predict_event(results).notna().all()


@pytest.mark.parametrize("method", METHODS)
def test_incomplete_rows_are_predicted_at_their_rate(method):
    data = simulate_data()
    results, is_missing = method(FORMULA, data).fit(), data.x.isna()
    probabilities = predict_event(results)
    assert probabilities[is_missing].mean() == pytest.approx(
        data.y[is_missing].mean(), abs=0.005
    )
    assert results.deviance == pytest.approx(4000 * log_loss(data.y, probabilities))
    assert "those of the complete rows" in " ".join(results.summary().as_text().split())


@pytest.mark.parametrize("method", METHODS)
def test_leaf_without_complete_rows_does_not_affect_the_slopes(method, tmp_path):
    data = simulate_data().assign(is_asked=lambda data: data.x.notna())
    arguments = {"cv": None} if method is cart_logit else {"smoothing": 0}
    model = method("y ~ f(exposure) + f(x) + c(is_asked)", data)
    arguments |= {"split_penalty": 0} if method is mlrp else {}
    results = model.fit(max_depth=1, selection="ignore", **arguments).prune(n_leaves=2)
    assert results.n_leaves == 2
    expected = smf.logit("y ~ exposure + x", data).fit(disp=0)
    for name in "params", "bse":
        assert get_slope(getattr(results, name), "exposure") == pytest.approx(
            getattr(expected, name)["exposure"], abs=1e-4
        )
    assert_exports_agree(results, data.assign(is_asked=data.z > 0), tmp_path)


@pytest.mark.parametrize(
    ("method", "response", "arguments"),
    [
        (cart_logit, "y", {}),
        (cart_logit, "y", {"missing": "drop"}),
        (cart_logit, "y", {"covariates": "stepwise", "node_slopes": True, "cv": 2}),
        (cart_logit, "y", {"covariates": "cart", "fallback": True}),
        (cart_logit, "y", {"validation": simulate_data(500, seed=2)}),
        (mlrp, "label", {}),
        (mlrp, "label", {"dimensions": 1}),
        (mlrp, "label", {"missing": "drop"}),
    ],
)
def test_sql_and_saved_files_agree_with_predict(method, response, arguments, tmp_path):
    data = simulate_data(1000)
    results = method(response + FORMULA[1:], data).fit(**arguments)
    assert_allclose(results.predict(), results.predict(data), atol=1e-12)
    new_data = simulate_data(200, seed=1)
    new_data.loc[::7, "exposure"] = new_data.loc[::5, "z"] = np.nan
    assert_exports_agree(results, new_data, tmp_path)


@pytest.mark.parametrize("method", METHODS)
def test_half_empty_columns_are_predicted_as_well_as_with_indicators(method, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(7000, 10)) + rng.normal(size=(7000, 1))
    y = 1 * (0.2 * x.sum(axis=1) + rng.logistic(size=7000) > 0)
    data = pd.DataFrame(x).mask(rng.random(x.shape) < 0.5).add_prefix("x")
    terms = " + ".join(f"n({name})" for name in data)
    results = method(f"y ~ {terms}", data.assign(y=y)[:2000]).fit()
    design = data.fillna(0).join(1 * data.isna().add_prefix("no_"))
    logit = smf.logit("y ~ " + "+".join(design), design.assign(y=y)[:2000]).fit(disp=0)
    loss = log_loss(y[2000:], predict_event(results, data[2000:]))
    assert loss < 1.02 * log_loss(y[2000:], logit.predict(design[2000:]))
    assert "missing(x0)" in results.params.index.get_level_values(-1)
    assert "use imputed regressors" in " ".join(results.summary().as_text().split())
    assert_exports_agree(results, data.assign(y=y)[:100], tmp_path)


def test_hybrid_glm_and_intervals_use_the_complete_rows():
    data = simulate_data()
    results, complete = cart_logit(FORMULA, data).fit(selection="ignore"), data.dropna()
    glm = results.glm()
    assert glm.nobs == len(complete)
    assert_allclose(glm.params, results.params, atol=1e-7)
    intervals = results.get_prediction(data).summary_frame()
    expected = glm.get_prediction(complete).summary_frame()
    assert_allclose(intervals.mean_se[complete.index], expected.mean_se, rtol=1e-5)
    assert intervals.mean_se.between(1e-5, 0.1).all()


def test_hybrid_pruning_table_has_the_deviance_of_the_predictions():
    data = simulate_data(power=2)
    results = cart_logit(FORMULA, data).fit(max_depth=2)
    deviance = results.pruning_table.query("chosen").deviance.item()
    assert deviance == pytest.approx(4000 * log_loss(data.y, results.predict()))


def test_points_of_incomplete_rows_give_their_probabilities():
    results = mlrp("label" + FORMULA[1:], simulate_data()).fit()
    points = results.predict(which="point").to_numpy()
    distances = ((points[:, None] - results.class_points.to_numpy()) ** 2).sum(axis=2)
    assert_allclose(softmax(-distances, axis=1), results.predict(), atol=1e-9)


def test_mlrp_impute_uses_the_mean():
    data = simulate_data()
    results = mlrp("y ~ f(x) + c(g)", data).fit(missing="impute", max_depth=0)
    expected = smf.logit("y ~ x", data.fillna({"x": data.x.mean()})).fit(disp=0)
    assert_allclose(results.params, expected.params, atol=1e-5)


def test_mlrp_drop_raises_if_a_class_has_no_complete_row():
    data = simulate_data().assign(x=lambda data: data.x.mask(data.label == 2))
    with pytest.raises(LotusError, match="lack a class of the response"):
        mlrp("label ~ n(x)", data).fit(missing="drop")


@pytest.mark.parametrize("method", METHODS)
def test_baseline_imputes_split_only_numbers_as_the_model_does(method):
    data, new_data = simulate_data().iloc[:400], simulate_data(seed=1)
    # No row is complete, so the model too is the one on the imputed design.
    data = data.assign(z=data.z.where(data.x.isna()))
    results = method("y ~ s(exposure) + s(x) + s(z)", data).fit(max_depth=0)
    expected = method("y ~ n(exposure) + n(x) + n(z)", data).fit(max_depth=0)
    assert results.evaluate(new_data).logit.deviance == pytest.approx(
        expected.evaluate(new_data).deviance
    )


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=4, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 1000))
def test_frequency_weights_equal_shuffled_repeated_rows(method, seed):
    data = simulate_data(300, seed).assign(count=np.arange(300) % 3)
    repeated = data.loc[data.index.repeat(data["count"])].sample(frac=1, random_state=0)
    weighted = method(FORMULA, data, freq_weights="count").fit(max_depth=1)
    expected = method(FORMULA, repeated).fit(max_depth=1)
    assert_allclose(weighted.predict(data), expected.predict(data), atol=1e-7)
