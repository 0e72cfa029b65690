"""Column types, operands and limits on which the engines differ from numpy."""

import itertools
import unicodedata
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.special import expit

import lotustree
from lotustree import LotusError
from lotustree.export.sql.dialects import DIALECTS
from lotustree.export.sql.stages import StagedSelect
from lotustree.export.sql.translator import SqlTranslator
from lotustree.formula.design_spec import DesignSpec, InputColumn
from lotustree.formula.expressions import evaluate_expression, parse_expression
from tests.export.fitted import assert_sql_equals_predict, fit
from tests.export.planted import RandomTreeModel, assert_sql_equals_planted

METHODS = ["lotus", "hybrid", "mlrp"]
DOSES = [0.1, 0.3, 0.7, 1.1, 2.3]
MAGNITUDES = [0.0, 5e-324, 1e-200, 1e-9, 0.5, 1.0, 2.0, 3.0, 800.0, 1e200, 1.5e308]
OPERANDS = [np.nan, np.inf, -np.inf, *MAGNITUDES, *(-x for x in MAGNITUDES[1:])]
UNARY_FUNCTIONS = [
    *("log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "sqrt", "cbrt"),
    *("square", "reciprocal", "sin", "cos", "tan", "arcsin", "arccos", "arctan"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "floor", "ceil"),
    *("trunc", "sign", "rint", "isfinite", "isinf"),
]
EXPRESSIONS = [
    *(f"np.{name}(A)" for name in UNARY_FUNCTIONS),
    *("A + B", "A - B", "A * B", "A / B", "A ** B", "A / -B", "1 / (A * B)"),
    *(
        "A * 1e-200",
        "A / 1e-200",
        "A * 0",
        "A / 0",
        "A + 1.5e308",
        "A ** 3",
        "A ** 1.5",
    ),
    *("A ** -2", "0.5 ** A", "np.arctan2(A, B)", "np.maximum(A / B, 0)", "A / B > 1"),
    *("np.clip(A, -9, 9) // 2", "np.clip(A, -9, 9) % -3", "(A / B).fillna(7)"),
    "np.where(A > 0, 0.1, 123456789.25) * 98765432109.5 * 1234567890123.5",
]


class ExpressionQuery:
    """Selects each of `EXPRESSIONS`, without a model."""

    nodes = [
        parse_expression(code.replace("A", "Q('a')").replace("B", "Q('b')"))
        for code in EXPRESSIONS
    ]

    def to_sql(self, table, dialect):
        select = StagedSelect(DIALECTS[dialect])
        design_spec = DesignSpec((), (), dict.fromkeys("ab", InputColumn("number")))
        translator = SqlTranslator(design_spec, DIALECTS[dialect], select)
        values = (translator.translate_node(node).text for node in self.nodes)
        return select.build_statement(table, [*zip(EXPRESSIONS, values, strict=True)])


def test_operations_equal_numpy_for_every_operand(database):
    data = pd.DataFrame(itertools.product(OPERANDS, repeat=2), columns=["a", "b"])
    query = ExpressionQuery()
    actual = database.score_rows(query, data, stores_nan=True)
    for index, node in enumerate(query.nodes):
        with np.errstate(all="ignore"):
            expected = np.asarray(evaluate_expression(node, data, {}), float)
        column = actual.iloc[:, index].astype(float)
        np.testing.assert_allclose(
            column, expected, rtol=1e-11, atol=1e-320, err_msg=EXPRESSIONS[index]
        )


def simulate_data(seed, slope=2.0, row_count=240):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "dose": rng.choice(DOSES, row_count),
            "debt": rng.choice([-2.5, 0.3, 40.0, np.nan], row_count),
            "count": rng.choice([0, 1, 2, 2_000_000_000], row_count),
            "g": rng.choice(["north", "south"], row_count),
        }
    )
    log_odds = slope * (data["x"] + 2 * (data["g"] == "north") - 1)
    log_odds += np.where(data["dose"].isin([0.1, 0.3, 1.1]), 3, -3)
    data["y"] = 1 * (rng.random(row_count) < expit(log_odds))
    data["kind"] = np.where(data["y"], rng.choice(["a", "b"], row_count), "none")
    return data.assign(x=data["x"].mask(rng.random(row_count) < 0.1))


@cache
def fit_simulated(method, seed, slope, scale, dose_dtype):
    data = simulate_data(seed, slope).astype({"dose": dose_dtype})
    data["x"] *= scale
    terms = (
        "n(x) + n(dose) + b(g) + n(I((debt / count).clip(-5, 5)))"
        " + f(I(count * count)) + f(x:dose) + f(np.exp(-800 * dose))"
    )
    return fit(method, data, terms), data


@pytest.mark.parametrize("method", METHODS)
def test_sql_equals_predict(database, method):
    @given(
        seed=st.integers(0, 10**6),
        slope=st.sampled_from([2.0, 40.0]),
        scale=st.sampled_from([1e-9, 1.0, 1e9]),
        dose_dtype=st.sampled_from(["float32", "float64", "Float64"]),
        stores_nan=st.booleans(),
    )
    @settings(max_examples=6, phases=[Phase.generate])
    def check_model(seed, slope, scale, dose_dtype, stores_nan):
        results, data = fit_simulated(method, seed, slope, scale, dose_dtype)
        extremes = data[:4].assign(x=[1e-320, -1e-200, 1e90, -1e90])
        assert_sql_equals_predict(
            database,
            results,
            pd.concat([data, extremes], ignore_index=True),
            types={"dose": "REAL", "debt": "REAL", "count": "INTEGER"},
            stores_nan=stores_nan,
        )

    check_model()


@pytest.mark.parametrize("dtype", ["float64", "Float64", "float32", "Float32"])
@pytest.mark.parametrize("term", ["n(dose)", "c(dose)", "o(dose)", "I(3 * dose + 1)"])
def test_single_precision_columns_equal_the_training_values(database, term, dtype):
    data = simulate_data(0)[["dose", "y"]].astype({"dose": dtype})
    model = RandomTreeModel(term, data, surrogates=0)
    assert_sql_equals_planted(database, model, data, types={"dose": "REAL"})


@pytest.mark.parametrize("term", ["np.log(v)", "np.sqrt(v - 1)", "I(1 / v)", "v"])
def test_values_that_predict_rejects_are_missing(database, term):
    model = RandomTreeModel(
        term, pd.DataFrame({"v": np.arange(1.0, 41), "y": [0, 1] * 20})
    )
    invalid = {"v": [np.inf, -1e200], "I(1 / v)": [0.0, 1e-200]}.get(
        term, [0.0, -1.0, np.inf]
    )
    actual = database.score_rows(model, pd.DataFrame({"v": invalid}))
    nodes, probabilities = model.compute_expected(pd.DataFrame({"v": [np.nan]}))
    np.testing.assert_array_equal(actual["node"], nodes[0])
    np.testing.assert_allclose(actual["probability"], probabilities[0])


def test_blank_text_in_a_numeric_column_is_missing(database):
    data = pd.DataFrame({"v": [1.5, np.nan, -2.0, np.nan] * 5, "y": [0, 1] * 10})
    model = RandomTreeModel("v", data)
    actual = database.score_rows(model, data.assign(v=["1.5", "", "-2", " "] * 5))
    np.testing.assert_allclose(actual["probability"], model.compute_expected(data)[1])


def test_integer_codes_above_2_to_the_53_stay_distinct(database):
    data = pd.DataFrame({"code": 2**60 + np.arange(40) % 5, "y": [0, 1] * 20})
    assert_sql_equals_planted(database, RandomTreeModel("b(code)", data), data)


@pytest.mark.parametrize("term", ["b(g)", "b(np.where(k > 0, g, 'Aa'))"])
@pytest.mark.filterwarnings("ignore::lotustree.LotusWarning")
def test_labels_match_in_other_spellings(database, term):
    levels = ["Zürich", "north", "Aa", "aa", "AaBb", " padded ", "ÉCOLE"]
    training = pd.DataFrame({"g": levels * 6, "k": [0, 1, 1] * 14, "y": [0, 1] * 21})
    spellings = [
        padding + unicodedata.normalize(form, case(level)) + padding
        for level in levels
        for case in (str, str.strip, str.lower, str.upper, str.title, str.swapcase)
        for form in ("NFC", "NFD")
        for padding in ("", " ", "\t\u3000")
    ]
    model = RandomTreeModel(term, training)
    data = pd.DataFrame({"g": spellings, "k": 1})
    assert_sql_equals_planted(database, model, data)
    pair = database.score_rows(
        model, pd.DataFrame({"g": ["Zürich", " ZÜRICH"], "k": 1})
    )
    assert pair["probability"][0] == pair["probability"][1]


def test_postgresql_refuses_more_than_1664_columns(postgresql_database):
    data = simulate_data(0)[["x", "y"]]
    model = RandomTreeModel("x", data)
    keep = [f"key{index}" for index in range(1663)]
    with pytest.raises(LotusError, match="1,665 columns.*allows 1,664"):
        model.to_sql("t", keep=keep, dialect="postgresql")
    source = ", ".join(f"1 AS {name}" for name in ["x", *keep])
    statement = model.to_sql("wide", keep=keep[:-1], dialect="postgresql")
    cursor = postgresql_database.connection.execute(
        f"WITH wide AS (SELECT {source}) SELECT * FROM ({statement}) AS scores"
    )
    assert len(cursor.fetchone()) == 1664


def test_a_long_column_name_is_read(database):
    data = simulate_data(0)[["x", "y"]].rename(columns={"x": "é" * 40})
    assert_sql_equals_planted(database, RandomTreeModel(".", data), data)


@pytest.mark.parametrize(
    ("names", "dialect", "cause"),
    [
        (["é" * 32 + "1", "é" * 32 + "2"], "postgresql", "63 bytes"),
        (["age", "AGE"], "sqlite", "letter case"),
        (["age", "AGE"], "duckdb", "letter case"),
    ],
)
def test_names_that_an_engine_confuses_are_refused(names, dialect, cause):
    data = simulate_data(0)[["x", "dose", "y"]].set_axis([*names, "y"], axis=1)
    with pytest.raises(LotusError, match=f"{cause}.*Rename"):
        RandomTreeModel(".", data).to_sql("t", dialect=dialect)


def test_postgresql_refuses_a_class_label_that_it_would_truncate():
    data = simulate_data(0).replace({"kind": {"a": "é" * 26}})
    results = lotustree.mlrp("kind ~ dose", data).fit(max_depth=0)
    with pytest.raises(LotusError, match="63 bytes.*Shorten"):
        results.to_sql("t", dialect="postgresql")


def test_sql_reads_float32_as_predict_does(database):
    rng = np.random.default_rng(0)
    values = rng.normal(size=3000) * 10.0 ** rng.integers(-9, 12, 3000)
    data = pd.DataFrame({"v": np.float32([*values, 0, 0.3, 1048576.25, 33554472])})
    encoder = RandomTreeModel("v", data.assign(y=data.index % 2))._encoder

    class ColumnQuery:
        def to_sql(self, table, dialect):
            template = DIALECTS[dialect].float32_template
            template = template or DIALECTS[dialect].number_template
            return f"SELECT {template.format('v')} AS v FROM {table}"

    actual = database.score_rows(ColumnQuery(), data)["v"]
    np.testing.assert_array_equal(actual, encoder.transform(data).columns[0])
