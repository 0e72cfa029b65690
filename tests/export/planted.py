"""Random trees on awkward tables, with every kind of split that a method may make."""

import datetime
import decimal
import sqlite3
import warnings
from contextlib import closing

import numpy as np
import pandas as pd
from patsy import EvalEnvironment
from scipy.special import expit

from lotustree import LotusWarning
from lotustree.export.rules import build_leaf_rules
from lotustree.export.sql.syntax import format_coalesce, format_linear_predictor
from lotustree.formula.training import encode
from lotustree.results.export import build_scoring_query
from lotustree.tree.routing import route_rows
from lotustree.tree.split import CUT, MISSING, SET, Branching, Split
from lotustree.tree.structure import Tree

LEVELS = ["a", "it's", 'say "x"', "back`tick", "<b>$_%", "a\\", "é\nü", "@x & y", "--"]


def simulate_mixed_data(seed, row_count=120, new=False):
    """Return incomplete columns of every kind; with `new`, also unseen levels."""
    rng = np.random.default_rng(seed)

    def draw_column(values, unseen=(), dtype=None):
        pool = pd.Series([*values, *(unseen if new else ())], dtype=dtype)
        return pool.sample(row_count, replace=True, random_state=rng).reset_index(
            drop=True
        )

    moments = pd.Timestamp("2019-12-30") + pd.to_timedelta(
        rng.integers(0, 400, row_count) * 86400_000_000
        + rng.choice([0, 0, 1, 999_999, 43_200_000_000], row_count),
        unit="us",
    )
    grades = ["low", "mid", "high", "top"]
    data = pd.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "pos": draw_column(
                [0.1 + 0.2, 0.3, 3e-7, 1.0, 1000.0, *rng.uniform(0.1, 9, 30)]
            ),
            "big": 1e9 + rng.integers(0, 50, row_count),
            "k": draw_column(range(-3, 9), [20]),
            "small": draw_column([-128, -3, 0, 100, 127], dtype="int8"),
            "single": draw_column(rng.uniform(1, 2, 20), dtype="float32"),
            "nullable": draw_column([1, 2, 3, 5, 8, None], [4], "Int64"),
            "money": draw_column(
                [*(decimal.Decimal(k) / 10 for k in range(1, 9)), None]
            ),
            "coded": draw_column([1, 2, 10, 30, None], [7]).astype("category"),
            "flag": draw_column([True, False]),
            "maybe": draw_column([True, False, None], dtype="boolean"),
            "g": draw_column([*LEVELS, None, " "], ["new"]),
            "grade": draw_column(
                [*grades, None], dtype=pd.CategoricalDtype(grades, True)
            ),
            "band": pd.cut(draw_column([1, 3, 7, np.nan]), [0, 2, 5, 9]),
            "when": moments,
            "day": draw_column(
                [*(datetime.date(2020, 1, frame) for frame in range(1, 9)), None]
            ),
            "zoned": moments.tz_localize("UTC").tz_convert("America/New_York"),
            "opened": draw_column(pd.date_range("2020", periods=5, tz="Asia/Tokyo")),
            "class": rng.integers(0, 9, row_count),
            "node": rng.integers(0, 9, row_count),
            "é <b>$_%": rng.normal(size=row_count),
            "y": np.arange(row_count) % 2,
        }
    )
    for name in ("x", "pos", "single", "when", "zoned", "é <b>$_%"):
        data[name] = data[name].mask(rng.random(row_count) < 0.2)
    return data


class RandomTreeModel:
    """A tree drawn at random, with a random linear model in each leaf."""

    def __init__(
        self, terms, data, seed=0, splits=12, surrogates=2, grow=None, **options
    ):
        self.rng = rng = np.random.default_rng(seed)
        env = EvalEnvironment.capture(1)
        self._encoder, self.encoded = encode(f"y ~ {terms}", data, env=env, **options)
        branchings, leaves = {}, [1]
        for _ in range(splits):
            node = leaves.pop(grow(leaves) if grow else rng.integers(len(leaves)))
            asked = [
                self._draw_split(i > 0) for i in range(rng.integers(surrogates + 1) + 1)
            ]
            branchings[node] = Branching(tuple(asked), bool(rng.integers(2)))
            leaves += [2 * node, 2 * node + 1]
        self._tree = Tree.from_branchings(branchings)
        x = self.encoded.columns[: len(self._encoder.regressors)]
        self.slopes = rng.normal(size=(len(self._tree.nodes), len(x)))
        self.slopes /= 1 + np.nanmax(np.abs(x), axis=1)

    def _draw_split(self, is_surrogate):
        rng, variables = self.rng, self._encoder.variables
        variable = variables[rng.integers(len(variables))]
        if rng.random() < 0.1:
            return Split(variable.column, MISSING)
        if variable.kind == "nominal":
            side = rng.choice(3, len(variable.levels), p=[0.4, 0.4, 0.2])
            left, right = (tuple(np.flatnonzero(side == s).tolist()) for s in (0, 1))
            return Split(variable.column, SET, 0.0, left, right)
        values = self.encoded.columns[variable.column]
        cut = rng.choice(values[~np.isnan(values)])
        return Split(
            variable.column, CUT, cut, reverse=is_surrogate and rng.random() < 0.5
        )

    def rules(self):
        return build_leaf_rules(self._tree, self._encoder.design_spec)

    def to_sql(self, table, **options):
        return build_scoring_query(
            self._tree, self._encoder, self._format_scores, table, **options
        )

    def _format_scores(self, sql):
        x = [
            format_coalesce(sql.encode_column(r.column), "0.5e0")
            for r in self._encoder.regressors
        ]
        return [
            sql.select_by_leaf(
                lambda index: format_linear_predictor(
                    "-0.1e0", zip(self.slopes[index], x, strict=True)
                )
            )
        ]

    def compute_expected(self, data):
        """Return each row's leaf and probability, as the encoder and routing give."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", LotusWarning)
            encoded = self._encoder.transform(data)
        leaf = route_rows(self._tree, encoded.columns)
        x = np.nan_to_num(encoded.columns[: self.slopes.shape[1]], nan=0.5)
        offset = 0 if encoded.offset is None else encoded.offset
        eta = (self.slopes[leaf] * x.T).sum(axis=1) - 0.1 + offset
        return self._tree.numbers[leaf], expit(eta)


def convert_cell(value):
    """Return a cell as Python's SQLite driver stores it."""
    if pd.isna(value):
        return None
    if isinstance(value, datetime.date | pd.Interval):
        return str(value)
    return float(value) if isinstance(value, decimal.Decimal) else value


def quote_identifier(name):
    return '"' + str(name).replace('"', '""') + '"'


def run_sql(statement, data, name="t"):
    rows = [
        [*map(convert_cell, row)] for row in data.astype(object).to_numpy().tolist()
    ]
    with closing(sqlite3.connect(":memory:")) as database:
        table, columns = quote_identifier(name), map(quote_identifier, data)
        database.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        marks = ", ".join("?" * data.shape[1])
        database.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
        return pd.read_sql(statement, database)


def assert_sql_equals_planted(database, model, data, **options):
    inputs = [name for name in data if name in model._encoder.design_spec.inputs]
    offset = [name for name in data if name == model._encoder.design_spec.offset]
    actual = database.score_rows(model, data[[*{*inputs, *offset}]], **options)
    nodes, probabilities = model.compute_expected(data)
    assert list(actual) == ["node", "probability"]
    np.testing.assert_array_equal(actual["node"], nodes)
    np.testing.assert_allclose(actual["probability"], probabilities, rtol=0, atol=1e-9)


def assert_rules_select(rules, data, nodes):
    for leaf, rule in rules.items():
        assert data.query(rule).index.equals(data.index[nodes == leaf]), rule


PLAIN = [
    *("n(x)", "s(pos)", "n(big)", "s(k)", "o(k)", "c(k)", "b(k)", "s(small)"),
    *("s(single)", "c(single)", "n(nullable)", "c(nullable)", "o(nullable)"),
    *("n(money)", "c(money)", "s(coded)", "c(coded)", "flag", "n(flag)", "maybe"),
    *("n(maybe)", "b(maybe)", "g", "b(g)", "grade", "band", "c(band)", "when", "day"),
    *("c(day)", "zoned", "c(opened)", "class", "node", "`é <b>$_%`"),
]
COMPUTED = [
    *("np.log(pos)", "np.log10(single)", "np.sqrt(pos + 1)", "np.exp(-x)"),
    *("center(x)", "standardize(np.log1p(pos))", "I(3 - 2 * x)", "I(x ** 2)"),
    *("I(x ** 3)", "I(x ** 4)", "I(pos ** 1.5)", "I(1 / pos)", "I(x / pos)"),
    *("I(small * small)", "I(nullable / 2)", "I(k % 3)", "c(I(k // 2))", "abs(x)"),
    *("I(x - (pos - k))", "I(x > 0)", "n(I(x > 0))", "I((x > 0) & ~(pos < 1))"),
    *("I(-1 < x < 1)", "I(g == 'a')", "I(g != 'a')", "g.isin(['a', '--'])"),
    *("x.isna()", "g.isna()", "x.fillna(0)", "np.maximum(x, 0)", "np.minimum(x, pos)"),
    *("np.clip(x, -1, 1)", "x.clip(upper=0.5)", "np.round(pos, 1)", "np.floor(x)"),
    *("x.between(0, 1)", "when.dt.year", "c(when.dt.dayofweek)", "when.dt.quarter"),
    *("I(when > '2020-06-01')", "I(money * 3)", "I(flag + maybe)", "np.sign(x)"),
    "I(np.log(pos) + np.sin(x))",
    "I(when + pd.Timedelta(days=1) > '2020-06-01')",
]
