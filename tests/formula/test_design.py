"""The regressors' columns, against patsy's, in training and in new data."""

import numpy as np
import pandas as pd
import patsy
import pytest

from lotustree import LotusError, LotusWarning
from tests.formula.encoding import (
    encode_formula,
    get_design_matrix,
    simulate_small_data,
)

TERMS = [
    *("np.log(z)", "I(x**2)", "center(x)", "standardize(z, ddof=1)", "x:z", "x*z*k"),
    *("C(g)", "C(k)", "C(g, Sum)", "C(g, Treatment('b'))", "C(k, Poly)", "C(g)*x"),
    *("C(g, levels=['c', 'a', 'b'])", "C(g):C(h)", "C(g):x", "C(g)/x", "g*h"),
    *("bs(x, df=5)", "bs(z, knots=[2, 3], degree=2)", "bs(k, df=4, degree=1)"),
    *("cr(x, df=4)", "cr(x, df=4, constraints='center')", "cc(z, df=4)"),
    "te(cr(x, df=3), cc(z, df=3), constraints='center')",
    "center(np.log(z)):C(h)",
]


@pytest.mark.parametrize("term", TERMS)
def test_columns_and_names_are_patsys(term):
    data = simulate_small_data()
    encoder, rows = encode_formula(f"y ~ f({term})", data)
    expected = patsy.dmatrix(term, data, return_type="dataframe").iloc[:, 1:]
    got = get_design_matrix(encoder, rows)
    assert sorted(got) == sorted(expected)
    np.testing.assert_allclose(got[expected.columns], expected, atol=1e-10)
    again = get_design_matrix(encoder, encoder.transform(data[7:8]))
    np.testing.assert_allclose(again, got[7:8], atol=1e-12)


LEARNED = "f(center(x)) + f(standardize(z)) + f(bs(x, df=5)) + f(I(z - z.median()))"


def test_missing_value_affects_only_its_row():
    data = simulate_small_data()
    gappy = pd.concat([data, data[:5].assign(x=np.nan, z=np.nan)])
    got = encode_formula(f"y ~ {LEARNED}", gappy)[1].columns
    np.testing.assert_allclose(got[:, :60], encode_formula(f"y ~ {LEARNED}")[1].columns)
    assert np.isnan(got[:, 60:]).all()


def test_rows_without_response_do_not_affect_the_encoder():
    data = pd.concat(
        [
            simulate_small_data(),
            simulate_small_data(9, 1).assign(y=np.nan, x=50.0, g="other"),
        ]
    )
    encoder, rows = encode_formula(f"y ~ {LEARNED} + b(g)", data)
    assert (
        encoder.design_spec.factors
        == encode_formula(f"y ~ {LEARNED} + b(g)")[0].design_spec.factors
    )
    assert np.isnan(rows.y).sum() == 9


def test_frequency_weights_equal_repeated_rows():
    data = simulate_small_data()
    repeated = data.loc[data.index.repeat(data["k"])]
    weighted, _ = encode_formula(f"y ~ {LEARNED}", data, freq_weights="k")
    assert (
        weighted.design_spec
        == encode_formula(f"y ~ {LEARNED}", repeated)[0].design_spec
    )


def test_b_spline_is_constant_beyond_its_bounds():
    data = simulate_small_data()
    encoder, _ = encode_formula("y ~ f(bs(x, df=5))", data)
    got = encoder.transform(pd.DataFrame({"x": [data["x"].max(), 99]})).columns
    np.testing.assert_array_equal(got[:, 0], got[:, 1])


def test_the_callers_variables_are_fixed_at_their_values():
    knots, scale = [2, 3], np.array(2.0).item()
    encoder, rows = encode_formula("y ~ f(bs(z, knots=knots)) + I(x * scale)")
    knots.append(4)
    np.testing.assert_array_equal(rows.columns[-1], simulate_small_data()["x"] * scale)
    np.testing.assert_array_equal(
        encoder.transform(simulate_small_data()).columns, rows.columns
    )


def test_arithmetic_does_not_overflow_a_small_dtype():
    data = simulate_small_data().assign(k=np.arange(60, dtype="int8") + 60)
    got = encode_formula("y ~ I(k * k)", data)[1].columns[0]
    np.testing.assert_array_equal(got, np.arange(60, 120) ** 2)


def test_a_comparison_with_a_missing_value_is_missing():
    data = simulate_small_data().assign(
        x=lambda frame: frame["x"].mask(frame.index < 3)
    )
    got = encode_formula("y ~ n(I(x > 0)) + n(x.isna())", data)[1].columns
    assert np.isnan(got[0, :3]).all()
    np.testing.assert_array_equal(got[1], data.index < 3)


def test_the_hour_is_that_of_the_training_time_zone():
    times = pd.date_range("2020", periods=60, freq="h", tz="Asia/Tokyo")
    encoder, rows = encode_formula(
        "y ~ t.dt.hour", simulate_small_data().assign(t=times)
    )
    np.testing.assert_array_equal(rows.columns[0], np.arange(60) % 24)
    again = encoder.transform(pd.DataFrame({"t": times.tz_convert("UTC")}))
    np.testing.assert_array_equal(again.columns, rows.columns)
    with pytest.raises(LotusError, match="time zone"):
        encoder.transform(pd.DataFrame({"t": times.tz_localize(None)}))


def test_a_date_is_one_level_whatever_its_type():
    days = pd.Series(pd.to_datetime(["2020-01-01", "2020-01-02"] * 30))
    encoder, rows = encode_formula("y ~ c(day)", simulate_small_data().assign(day=days))
    assert encoder.variables[0].levels == ("2020-01-01", "2020-01-02")
    again = encoder.transform(pd.DataFrame({"day": days.dt.date}))
    np.testing.assert_array_equal(again.columns, rows.columns)


def test_new_levels_are_missing_with_one_warning():
    encoder, _ = encode_formula("y ~ b(g) + c(h) + o(k)")
    with pytest.warns(LotusWarning, match="g has 'new'; h has 'other'") as caught:
        rows = encoder.transform(pd.DataFrame({"g": ["new"], "h": "other", "k": 1.5}))
    assert len(caught) == 1
    # A number between two ordinal levels still has its place.
    np.testing.assert_array_equal(rows.columns[:, 0], [np.nan] * 4 + [2])


@pytest.mark.parametrize("other", ["S\xe3o\xa0Paulo", "S\xe3o  Paulo"])
def test_similar_levels_are_reported(other):
    with pytest.warns(LotusWarning, match="g has levels that differ only"):
        encode_formula(
            "y ~ g", simulate_small_data().assign(g=["S\xe3o Paulo", other] * 30)
        )


def test_codes_read_as_text_are_not_taken_for_new_levels():
    encoder, _ = encode_formula("y ~ c(k)")
    with pytest.raises(LotusError, match="'1' where training had 1"):
        encoder.transform(pd.DataFrame({"k": ["1"]}))
