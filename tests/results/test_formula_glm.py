import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

from lotustree import LotusError, cart_logit, lotus

REGRESSORS = "g + np.log(w) + bs(x, knots=[0], lower_bound=-5, upper_bound=5)"
FORMULA = f"y ~ f(g) + f(np.log(w)) + {REGRESSORS.split(' + ')[2]} + s(z)"
TOLERANCE = {"rtol": 1e-5, "atol": 1e-7}


def simulate_data(row_count=900, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.uniform(-4, 4, row_count),
            "z": rng.normal(size=row_count),
            "w": rng.uniform(1, 5, row_count),
            "g": rng.choice(["a", "b", "c"], row_count),
            "shift": rng.normal(size=row_count),
        },
        index=rng.permutation(row_count) + 10,
    )
    linear_predictor = 0.3 * data.x + 0.5 * (data.g == "b") + 1.2 * np.sign(data.z)
    return data.assign(y=(rng.logistic(size=row_count) < linear_predictor).astype(int))


DATA, NEW_DATA = simulate_data(), simulate_data(30, 1).iloc[:, ::-1]


def fit_reference(formula, data, **options):
    family = sm.families.Binomial()
    return smf.glm(formula, data, family=family, **options).fit(tol=1e-13)


def fit_root(formula, data=DATA, **options):
    return (
        lotus(formula, data, **options).fit(preset="paper", max_depth=0, cv=None).glm(1)
    )


def assert_same_predictions(actual, expected, data, reference_data):
    assert_series_equal(
        actual.predict(data), expected.predict(reference_data), **TOLERANCE
    )
    assert_frame_equal(
        actual.get_prediction(data).summary_frame(),
        expected.get_prediction(reference_data).summary_frame().set_axis(data.index),
        **TOLERANCE,
    )


def assert_same_term_tests(actual, expected, **options):
    actual, expected = (
        results.wald_test_terms(**options).table.sort_index()
        for results in (actual, expected)
    )
    assert_frame_equal(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("preset", ["paper", "accurate"])
def test_node_glm_equals_statsmodels_on_the_node_rows(preset):
    results = lotus(FORMULA, DATA).fit(preset=preset, max_depth=1, cv=None)
    actual = pickle.loads(pickle.dumps(results.glm(3)))
    rows = DATA[results.predict(which="node") == 3]
    expected = fit_reference(f"y ~ {REGRESSORS}", rows)
    assert_same_predictions(actual, expected, NEW_DATA.drop(columns="z"), NEW_DATA)
    assert_same_term_tests(actual, expected)
    assert_same_term_tests(
        actual,
        expected,
        skip_single=True,
        combine_terms=["g"],
        extra_constraints=[("equal", "g[T.b] = g[T.c]")],
    )
    contrast = "g[T.b] - 2 * np.log(w) = 1"
    assert_allclose(
        actual.t_test(contrast).tvalue, expected.t_test(contrast).tvalue, 1e-5
    )
    assert_frame_equal(
        actual.get_margeff().summary_frame().sort_index(),
        expected.get_margeff().summary_frame().sort_index(),
        rtol=1e-4,
    )
    assert "np.log(w)" in str(actual.summary())


@pytest.mark.parametrize("preset", ["paper", "accurate"])
@pytest.mark.parametrize("node_model", ["multiple", "simple", "stepwise"])
def test_prediction_reproduces_fitted_values(preset, node_model):
    data = DATA.assign(x=DATA.x.mask(DATA.w < 1.3))
    results = lotus("y ~ x + w + f(g) + s(z)", data).fit(
        preset=preset, node_model=node_model, max_depth=1, cv=None
    )
    for node in results.nodes.index:
        glm = results.glm(node)
        rows = data.loc[glm.fittedvalues.index]
        assert_series_equal(glm.predict(rows), glm.fittedvalues)


def test_centered_and_aliased_columns():
    data = DATA.assign(time=DATA.x + 1e9, double=2 * DATA.w)
    actual = fit_root("y ~ time + w + double", data)
    assert len(actual.params) == 3
    new_data = NEW_DATA.assign(time=NEW_DATA.x + 1e9)
    expected = fit_reference("y ~ x + w", DATA)
    assert_same_predictions(actual, expected, new_data, NEW_DATA)


def test_missing_values_give_nan_and_missing_columns_raise():
    actual, expected = fit_root("y ~ x + f(g)"), fit_reference("y ~ x + g", DATA)
    data = NEW_DATA.assign(
        x=NEW_DATA.x.mask(NEW_DATA.z > 1), g=NEW_DATA.g.mask(NEW_DATA.w > 4)
    )
    assert actual.predict(data).isna().any()
    assert_series_equal(actual.predict(data), expected.predict(data), **TOLERANCE)
    with pytest.raises(LotusError, match="no column 'x'"):
        actual.predict(data.drop(columns="x"))
    with pytest.raises(LotusError, match="combine_terms has 'q'"):
        actual.wald_test_terms(combine_terms=["q"])


def test_offset_is_read_by_name_or_required():
    reference = fit_reference("y ~ x", DATA, offset=DATA["shift"])
    expected = reference.predict(NEW_DATA, offset=NEW_DATA["shift"])
    named = fit_root("y ~ x", offset="shift")
    unnamed = fit_root("y ~ x", offset=DATA["shift"].to_numpy())
    for actual in (
        named.predict(NEW_DATA),
        named.get_prediction(NEW_DATA).predicted_mean,
        unnamed.predict(NEW_DATA, offset=NEW_DATA["shift"]),
    ):
        assert_allclose(actual, expected, **TOLERANCE)
    assert_allclose(
        named.predict(NEW_DATA[["x"]], offset=0), reference.predict(NEW_DATA), 1e-5
    )
    with pytest.raises(LotusError, match="offset=0"):
        unnamed.predict(NEW_DATA)


def test_arrays_match_by_position_and_other_inputs_by_name():
    glm = fit_root("y ~ x + w")
    design = pd.DataFrame({"Intercept": [1.0], "x": 2.0, "w": 3.0})
    expected = design.to_numpy() @ glm.params.to_numpy()
    row = {"w": 3.0, "g": "a", "x": 2.0}
    columns = {name: [value] for name, value in row.items()}
    for exog in [1, 2, 3], design.to_numpy(), design.iloc[:, ::-1], row, columns:
        assert_allclose(glm.predict(exog, which="linear"), expected)
        assert_allclose(glm.get_prediction(exog, which="linear").predicted, expected)
    assert_allclose(glm.predict(pd.Series(row), which="linear"), expected)
    unnamed = design.set_axis(list("abc"), axis=1)
    assert_allclose(glm.predict(unnamed, transform=False, which="linear"), expected)
    assert glm.predict(NEW_DATA[:0]).empty


def test_intercept_only_model_predicts_the_event_rate():
    assert_allclose(fit_root("y ~ s(z)").predict(NEW_DATA[[]]), [DATA.y.mean()] * 30)


def test_hybrid_glm_routes_rows_to_leaf_dummies():
    results = cart_logit(FORMULA, DATA).fit(max_depth=2, cv=None)
    assert results.n_leaves > 2
    actual = pickle.loads(pickle.dumps(results.glm()))
    rows, new_rows = (
        data.assign(node=pd.Categorical(results.predict(data, "node"), results.leaves))
        for data in (DATA, NEW_DATA)
    )
    expected = fit_reference(f"y ~ node + {REGRESSORS}", rows)
    assert_same_predictions(actual, expected, NEW_DATA, new_rows)
    assert_same_term_tests(actual, expected)


@pytest.mark.parametrize("missing", ["indicator", "impute", "tree"])
def test_hybrid_glm_encodes_missing_values_as_in_the_fit(missing):
    data = DATA.assign(x=DATA.x.mask(DATA.w < 1.5))
    model = cart_logit("y ~ f(x) + f(g) + s(z)", data, offset="shift")
    glm = model.fit(missing=missing, node_slopes=True, max_depth=1, cv=None).glm()
    assert_series_equal(glm.predict(data), glm.fittedvalues.reindex(data.index))
