import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lotustree import LotusError, lotus
from lotustree.export.sql.syntax import format_number
from tests.export.planted import (
    COMPUTED,
    PLAIN,
    RandomTreeModel,
    assert_sql_equals_planted,
    run_sql,
    simulate_mixed_data,
)

TRAINING = simulate_mixed_data(0)
ROWS = pd.concat([TRAINING, simulate_mixed_data(1, new=True)], ignore_index=True)
ONLY_SQL = [
    "np.where(x > 0, pos, -k)",
    "np.where(x > 0, 'up', 'down')",
    "I((when - pd.Timestamp('2020-03-01')).dt.days)",
    "I((when - day) / pd.Timedelta(days=7))",
    "I((x > 0).astype(int) + (k / 2).astype(int))",
    "np.nan_to_num(x)",
    "np.where(np.isfinite(x / k), x / k, 0)",
    "np.tanh(2 * (pos / k))",
    "abs(" * 12 + "x" + " - 1)" * 12,
]
REGRESSORS = [
    *("bs(x, df=6)", "bs(np.log(pos), df=4)", "bs(k, df=9, degree=2)"),
    *("bs(big, df=3, degree=0)", "bs(x, df=12, degree=10)", "bs(small, df=9)"),
    *("cr(x, df=4)", "cr(k, df=4, constraints='center')", "cc(k, df=4)"),
    *("C(g, Sum)", "C(grade, Poly)", "x:pos", "x * C(flag)", "C(g):C(maybe)"),
    *("bs(x, df=4):C(flag)", "np.expm1(x) + np.cbrt(x) + np.log2(pos) + np.tanh(x)"),
]


def check_model(database, model, data=ROWS):
    assert_sql_equals_planted(database, model, data)


@pytest.mark.parametrize("term", PLAIN + COMPUTED + ONLY_SQL)
def test_sql_on_one_variable_gives_nodes_and_probabilities(database, term):
    check_model(database, RandomTreeModel(term, TRAINING, splits=15, surrogates=0))


@pytest.mark.parametrize("term", REGRESSORS)
def test_sql_gives_splines_contrasts_and_interactions(database, term):
    check_model(database, RandomTreeModel(f"s(node) + f({term})", TRAINING, splits=2))


@pytest.mark.parametrize("seed", range(6))
def test_sql_follows_surrogates(database, seed):
    terms = "x + np.log(pos) + b(g) + grade + when + o(nullable) + I(x > 0) + maybe"
    check_model(
        database, RandomTreeModel(terms, TRAINING, seed, splits=20, surrogates=5)
    )


@pytest.mark.parametrize("seed", range(3))
def test_sql_combines_column_types(database, seed):
    terms = "bs(x, df=4) + np.log(pos) + b(g) + when + zoned + maybe + c(I(k // 2))"
    model = RandomTreeModel(terms, TRAINING, seed, splits=20)
    check_model(database, model)


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=40, max_size=40)
)
def test_sqlite_reads_back_the_very_float(values):
    with closing(sqlite3.connect(":memory:")) as database:
        row = database.execute(
            f"SELECT {', '.join(map(format_number, values))}"
        ).fetchone()
    assert list(row) == values


@pytest.mark.parametrize(
    ("splits", "grow"),
    [(60, lambda leaves: -1), (2047, lambda leaves: 0)],
    ids=["deep", "full"],
)
def test_large_trees_stay_within_engine_limits(database, splits, grow):
    check_model(
        database,
        RandomTreeModel("x + g + when + np.log(pos)", TRAINING, 0, splits, 2, grow),
    )


def test_a_thousand_regressors_stay_within_engine_limits(database):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, 500))).add_prefix(
        "x"
    )
    data = data.assign(g=np.arange(1200) % 501, y=np.arange(1200) % 2)
    check_model(database, RandomTreeModel(". + b(g)", data, splits=2), data[:20])


@pytest.mark.parametrize(
    "name", ["it's", 'a "b"', "a`b", "µg", "a\nb", "log_odds", "t", "stage_0"]
)
def test_any_name_is_a_column_a_key_or_a_table(database, name):
    data = TRAINING[["x", "y"]].rename(columns={"x": name})
    model = RandomTreeModel(".", data, splits=3)
    actual = database.score_rows(model, data, name, schema=database.schema, keep=name)
    np.testing.assert_array_equal(actual[name], data[name])
    np.testing.assert_array_equal(actual["node"], model.compute_expected(data)[0])


def test_a_table_written_by_pandas_is_read_alike():
    terms = "x + s(coded) + c(k) + g + flag + maybe + when + zoned + grade + nullable"
    model, data = (
        RandomTreeModel(terms, TRAINING, splits=60),
        TRAINING.drop(columns=["money", "band", "day"]),
    )
    with closing(sqlite3.connect(":memory:")) as database:
        data.to_sql("loans", database)
        actual = pd.read_sql(model.to_sql("loans"), database)
    np.testing.assert_array_equal(actual["node"], model.compute_expected(data)[0])


@pytest.mark.parametrize("spelling", ["%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%d %H:%M:%S.%fZ"])
def test_other_iso_spellings_of_dates(spelling):
    model = RandomTreeModel("when", TRAINING, splits=30)
    actual = run_sql(
        model.to_sql("t"), ROWS.assign(when=ROWS["when"].dt.strftime(spelling))
    )
    np.testing.assert_array_equal(actual["node"], model.compute_expected(ROWS)[0])


def test_a_column_that_the_table_lacks_is_an_error_not_a_string():
    with pytest.raises(Exception, match="no such column"):
        run_sql(RandomTreeModel("x", TRAINING).to_sql("t"), ROWS.drop(columns="x"))


def test_offsets(database):
    data = TRAINING.assign(big=np.linspace(-900, 900, len(TRAINING)))
    named = RandomTreeModel("x", data, offset="big")
    check_model(database, named, data)
    unnamed = RandomTreeModel("x", data, offset=data["big"].to_numpy())
    assert unnamed.to_sql("t", offset="big") == named.to_sql("t")
    with pytest.raises(LotusError, match="offset was an array"):
        unnamed.to_sql("t")


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("squash_values(x)", "squash_values"),
        ("s(k) + f(te(cr(x, df=3), cr(pos, df=3)))", "te"),
        ("g.str.lower()", "lower"),
        ("c(np.floor(np.log10(pos)))", "round differently"),
        ("I(pos % 0.1)", "divisor"),
        ("zoned.dt.hour", "time zone"),
    ],
)
def test_what_sql_cannot_express_is_refused(term, cause):
    def squash_values(x):
        return np.tanh(x)

    with pytest.raises(LotusError, match=f"SQL cannot express .*because of .*{cause}"):
        RandomTreeModel(term, TRAINING).to_sql("t")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"table": TRAINING}, TypeError),
        ({"table": ""}, LotusError),
        ({"table": "a\0"}, LotusError),
        ({"table": "t", "keep": "node"}, LotusError),
        ({"table": "t", "offset": "x"}, LotusError),
        ({"table": "t", "dialect": "cobol"}, LotusError),
    ],
)
def test_bad_arguments(arguments, error):
    with pytest.raises(error):
        RandomTreeModel("x", TRAINING).to_sql(**arguments)


@pytest.mark.parametrize("level", [True, 1])
def test_true_and_one_are_one_label_in_a_mixed_column(level):
    labels = pd.Series([level, "a", "b", 1, True, "a"] * 10, dtype=object)
    data = pd.DataFrame({"g": labels, "y": np.arange(60) % 7 < 3})
    results = lotus("y ~ b(g)", data).fit(max_depth=0)
    expected = data["y"].groupby(data["g"], sort=False).transform("mean")
    for rows in data, data.astype({"g": str}):
        actual = run_sql(results.to_sql("t"), rows)
        np.testing.assert_allclose(actual["probability"], expected, rtol=1e-6)
