"""Collect the public tables of results as JSON values, and compare them."""

import json
import warnings
from contextlib import nullcontext, suppress
from functools import partial

import numpy as np
import pandas as pd

import lotustree

ATTRIBUTES = [
    "params",
    "bse",
    "shared_params",
    "pvalues",
    "nodes",
    "pruning_table",
    "nobs",
    "deviance",
    "llf",
    "leaves",
    "split_tests",
    "surrogates",
    "competitors",
    "node_fit",
    "class_points",
    "node_points",
    "slopes",
    "covariate_means",
    "class_counts",
    "class_probabilities",
]
METHODS = ["conf_int", "odds_ratios", "importance", "lr_test"]
# The wording of these columns may change between releases.
PROSE_COLUMNS = ["note"]


def collect_tables(results, rows):
    """Return every public table of `results` as JSON types, by name."""
    tables = {
        name: getattr(results, name) for name in ATTRIBUTES if hasattr(results, name)
    }
    for name in filter(partial(hasattr, results), METHODS):
        # A linear or probit model has no ratios.
        with suppress(lotustree.LotusError) if name == "odds_ratios" else nullcontext():
            tables[name] = getattr(results, name)()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lotustree.LotusWarning)
        tables["predict"] = results.predict(rows)
        tables["predict_node"] = results.predict(rows, "node")
        # An MLRP file of format 1 may lack the covariances.
        is_multiclass = hasattr(results, "class_points")
        with suppress(lotustree.LotusError) if is_multiclass else nullcontext():
            tables["get_prediction"] = results.get_prediction(rows).summary_frame()
    return {name: _convert_table(table) for name, table in tables.items()}


def _convert_table(table):
    frame = pd.DataFrame(table if isinstance(table, pd.DataFrame) else pd.Series(table))
    frame = frame.drop(columns=PROSE_COLUMNS, errors="ignore")
    columns = {"(index)": frame.index, **dict(frame.items())}
    values = {str(name): column.tolist() for name, column in columns.items()}
    return json.loads(json.dumps(values, default=str))


def assert_tables_equal(actual_tables, expected_tables):
    """Compare every column of `expected_tables`; `actual_tables` may have more."""
    for table_name, expected_table in expected_tables.items():
        for column, expected in expected_table.items():
            actual, label = actual_tables[table_name][column], f"{table_name}.{column}"
            if all(isinstance(value, int | float) for value in expected):
                np.testing.assert_allclose(actual, expected, 1e-9, 1e-12, err_msg=label)
            else:
                assert json.dumps(actual) == json.dumps(expected), label
