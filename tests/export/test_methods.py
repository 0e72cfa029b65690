"""Rules, SQL and pickles of models that were really fitted."""

import pickle

import numpy as np
import pandas as pd
import pytest

import lotustree
from tests.export.fitted import (
    CASES,
    assert_sql_equals_predict,
    fit_case,
    predict_frame,
    simulate_outcomes,
)
from tests.export.planted import assert_rules_select

NEW = simulate_outcomes(1, 200, new=True)


@pytest.mark.parametrize("case", CASES)
def test_sql_agrees_with_predict(database, case):
    data = pd.concat([simulate_outcomes(0)[:200], NEW], ignore_index=True)
    assert_sql_equals_predict(database, fit_case(case), data)


@pytest.mark.parametrize("case", CASES)
def test_sql_of_the_root_alone(database, case):
    assert_sql_equals_predict(database, fit_case(case).prune(1), NEW)


@pytest.mark.parametrize("case", sorted({name.partition("-")[0] for name in CASES}))
def test_rules_select_each_leafs_rows(case):
    results = fit_case(case).prune(6)
    rules = results.rules()
    assert list(rules) == results.leaves
    assert len(rules) > 1
    for data in (simulate_outcomes(0), NEW):
        assert_rules_select(
            rules, data, predict_frame(results, data)["node"].to_numpy()
        )


@pytest.mark.parametrize("case", ["lotus", "lotus-simple", "lotus-accurate"])
def test_sql_of_a_refit(database, case):
    assert_sql_equals_predict(
        database, fit_case(case).prune(3).refit(simulate_outcomes(2)), NEW
    )


@pytest.mark.parametrize("method", [lotustree.lotus, lotustree.cart_logit])
def test_sql_adds_the_offset(database, method):
    results = method("y ~ x + grade", simulate_outcomes(0), offset="k").fit(
        cv=None, n_jobs=1
    )
    assert_sql_equals_predict(database, results, NEW)


def test_sql_has_stand_ins_that_no_training_row_needed(database):
    names = ["x", "pos", "nullable"]
    model = lotustree.lotus(
        "y ~ x + pos + nullable + grade",
        simulate_outcomes(0).dropna(subset=[*names, "grade"]),
    )
    results = model.fit(node_model="simple", cv=None, n_jobs=1)
    assert_sql_equals_predict(database, results, NEW)
    assert_sql_equals_predict(
        database, results, NEW.assign(**dict.fromkeys(names, np.nan))
    )


def test_sql_for_a_hundred_classes(database):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": np.arange(1000) % 100})
    data["x"] = data["y"] + rng.normal(size=1000)
    results = lotustree.mlrp("y ~ x", data).fit(
        dimensions=1, max_depth=3, split_penalty=0
    )
    actual = database.score_rows(results, data[:50])
    np.testing.assert_allclose(
        actual.iloc[:, 3:], results.predict(data[:50]), atol=1e-9
    )


@pytest.mark.parametrize("case", CASES)
def test_a_pickle_keeps_the_training_rows(case):
    results = fit_case(case)
    again = pickle.loads(pickle.dumps(results))
    assert again.fittedvalues.equals(results.fittedvalues)
    assert again.prune(2).params.equals(results.prune(2).params)
    assert predict_frame(again, NEW).equals(predict_frame(results, NEW))
