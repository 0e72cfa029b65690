"""Imputed regressors in SQL and in saved files."""

import json
from functools import cache

import numpy as np
import pytest

from lotustree import LotusError, load, lotus
from tests.export.fitted import assert_sql_equals_predict
from tests.formula.test_imputation import simulate_incomplete_data

FORMULA = "y ~ n(x) + f(I(x**2)) + n(w) + f(u) + s(z) + c(g)"


@cache
def fit_incomplete_data(row_count):
    data = simulate_incomplete_data(row_count)
    data["y"] = 1 * (data.y + data.x.fillna(0) / 3 + np.sin(99 * data.u) > 0.8)
    data["w"] = data.w.mask(data.index % 4 == 0)
    return lotus(FORMULA, data).fit(cv=None, max_depth=1, n_boot=2)


def simulate_unseen_patterns():
    data = simulate_incomplete_data(200, seed=1).drop(columns="y")
    return data.mask(np.random.default_rng(0).random(data.shape) < 0.3)


@pytest.mark.parametrize("row_count", [150, 2000])
def test_sql_imputes_as_predict_does(database, row_count):
    results = fit_incomplete_data(row_count)
    assert_sql_equals_predict(database, results, simulate_unseen_patterns())


def test_file_keeps_the_levels_that_only_imputation_reads(tmp_path):
    data = simulate_incomplete_data(150)
    results = lotus("y ~ x + w | g", data.assign(y=1 * (data.x > 1) ^ (data.u > 1)))
    results = results.fit(max_depth=0)
    results.save(tmp_path / "model.json")
    predicted = load(tmp_path / "model.json").predict(data)
    np.testing.assert_allclose(predicted, results.predict())


@pytest.mark.parametrize(
    ("key", "value"),
    [("columns", [99]), ("log_odds_variance", -9), ("indicator_column", 0)],
)
def test_corrupt_imputation_is_refused(tmp_path, key, value):
    path = tmp_path / "model.json"
    fit_incomplete_data(150).save(path)
    content = json.loads(path.read_text())
    content["model"]["encoder"]["design_spec"]["imputation"]["groups"][0][key] = value
    path.write_text(json.dumps(content))
    with pytest.raises(LotusError, match="imputation"):
        load(path)
