"""Regression imputation of design columns, against least squares in statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lotustree.export.checks import check_encoder
from lotustree.export.codec import deserialize, serialize
from lotustree.export.schema import ENCODER
from lotustree.formula.encoder import Encoder
from lotustree.formula.missing import add_imputed_regressors
from lotustree.methods.base import aggregate_encoded_rows
from lotustree.results.formula_glm import select_columns
from tests.formula.encoding import encode_formula, get_design_matrix


def simulate_incomplete_data(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    w, z, u, noise = rng.normal(size=(4, row_count))
    g = rng.choice(["a", "b", "c"], row_count)
    x = 1 + 0.5 * w - z + 0.7 * u + (g == "b") + noise
    x[rng.random(row_count) < 0.3] = np.nan
    y = rng.integers(0, 2, row_count)
    return pd.DataFrame({"y": y, "x": x, "w": w, "z": z, "u": u, "g": g})


def impute_formula(formula, data, estimate_slopes=None, unimputed=(), **options):
    encoder, encoded = encode_formula(formula, data, **options)
    sample = aggregate_encoded_rows(encoder, encoded, "data")[0]
    row_vectors = sample.rows, sample.counts, sample.weights
    return add_imputed_regressors(
        encoder, encoded, *row_vectors, estimate_slopes, unimputed
    )


def test_imputed_values_are_weighted_least_squares_predictions():
    data = simulate_incomplete_data().assign(v=lambda data: np.exp(data.u / 2))
    design = get_design_matrix(
        *impute_formula("y ~ x + w | z + g", data, sampling_weights="v")
    )
    expected = smf.wls("x ~ w + z + g", data, weights=data.v).fit().predict(data)
    assert_allclose(design.x, data.x.fillna(expected), atol=1e-5)
    assert_array_equal(design["missing(x)"], data.x.isna())
    assert_array_equal(design.w, data.w)


def test_square_is_imputed_as_its_own_column():
    data = simulate_incomplete_data()
    design = get_design_matrix(*impute_formula("y ~ x + I(x**2) + w | z", data))
    expected = smf.ols("I(x**2) ~ w + z", data).fit().predict(data)
    expected = expected.clip(lower=(data.x**2).min())
    assert_allclose(design.iloc[:, 1], (data.x**2).fillna(expected), atol=1e-5)
    assert list(design)[3:] == ["missing(x)"]


def test_predictor_missing_in_the_same_rows_is_not_used():
    data = simulate_incomplete_data()
    data["u"] = data.u.mask(data.x.isna() | (data.index < 3))
    design = get_design_matrix(*impute_formula("y ~ x + u + w | z", data))
    expected = smf.ols("x ~ w + z", data).fit().predict(data)
    assert_allclose(design.x, data.x.fillna(expected), atol=1e-5)
    assert len(design.columns) == 4  # one of the two nearly equal indicators


def test_incomplete_rows_are_scaled_by_the_residual_variance():
    data = simulate_incomplete_data()
    design = get_design_matrix(
        *impute_formula("y ~ x + w | z", data, lambda x: np.array([2.0, 5.0, 1.0]))
    )
    regression = smf.ols("x ~ w + z", data).fit()
    scale = (1 + 0.346 * 4 * regression.ssr / regression.nobs) ** -0.5
    expected = data.w.mean() + scale * (data.w - data.w.mean())
    assert_allclose(design.w, data.w.where(data.x.notna(), expected), atol=1e-6)


def test_complete_data_are_unchanged():
    encoder, encoded = encode_formula("y ~ w + u | x", simulate_incomplete_data())
    ones = np.ones(len(encoded.y))
    result = add_imputed_regressors(encoder, encoded, np.arange(len(ones)), ones, ones)
    assert result[0] is encoder
    assert result[1] is encoded


def test_splits_and_unimputed_regressors_keep_missing_values():
    data = simulate_incomplete_data()
    encoder, encoded = impute_formula("y ~ x + w", data)
    assert_array_equal(encoded.columns[encoder.variables[0].column], data.x)
    design = get_design_matrix(*impute_formula("y ~ x + w", data, unimputed=[0]))
    assert_array_equal(design.x, data.x)


@pytest.mark.parametrize("columns", [[1], [0, 2], [5]])
def test_selected_columns_equal_those_of_the_whole_encoder(columns):
    data = simulate_incomplete_data()
    encoder, encoded = impute_formula("y ~ x + w | z + g", data, lambda x: x[:, 0])
    selected = select_columns(encoder, columns).transform(data)
    assert_array_equal(selected.columns, encoded.columns[columns])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.floats(0, 0.9), st.integers(8, 200))
def test_imputation_ignores_row_order_and_survives_saving(seed, rate, row_count):
    rng = np.random.default_rng(seed)
    data = simulate_incomplete_data(row_count, seed)
    data = data.assign(y=data.index % 2, twice=2 * data.w)
    for name in ["w", "u", "z", "g"]:
        data[name] = data[name].mask((rng.random(row_count) < rate) & (data.index > 5))
    counts = rng.integers(1, 4, row_count)
    repeated = data.loc[rng.permutation(data.index.repeat(counts))]
    formula = "y ~ x * w + twice + u | z + g"

    def estimate_slopes(x):
        return np.full(len(x), 0.5)

    encoder, encoded = impute_formula(
        formula, data, estimate_slopes, freq_weights=counts
    )
    assert not np.isnan(get_design_matrix(encoder, encoded)).any(axis=None)
    other = impute_formula(formula, repeated, estimate_slopes)[0]
    loaded = deserialize(serialize(other, ENCODER), Encoder, ENCODER)
    check_encoder(loaded, has_one_predictor=True)
    assert_array_equal(loaded.transform(data).columns, encoded.columns)
