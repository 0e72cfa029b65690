"""Each method, under the options that change how it predicts."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import lotustree
from tests.export.planted import simulate_mixed_data

TERMS = (
    "n(np.log(pos)) + f(center(x)) + f(bs(k, df=4)) + s(x) + s(k) + b(flag) + c(g)"
    " + o(grade) + when + n(nullable)"
)
CASES = {
    "lotus": ("lotus", {}),
    "lotus-simple": ("lotus", {"node_model": "simple"}),
    "lotus-stepwise": ("lotus", {"node_model": "stepwise"}),
    "lotus-focus": ("lotus", {"node_model": "simple", "focus": "flag"}),
    "lotus-honest": ("lotus", {"node_model": "simple", "selection": "honest"}),
    "lotus-accurate": ("lotus", {"preset": "accurate"}),
    "hybrid": ("cart_logit", {}),
    "hybrid-tree": ("cart_logit", {"missing": "tree", "fallback": True}),
    "hybrid-slopes": ("cart_logit", {"node_slopes": True}),
    "hybrid-alone": ("cart_logit", {"covariates": None}),
    "mlrp": ("mlrp", {}),
    "mlrp-line": ("mlrp", {"dimensions": 1}),
}


def simulate_outcomes(seed, row_count=500, new=False):
    """Return an awkward table whose responses have steps and slopes that differ."""
    data, rng = simulate_mixed_data(seed, row_count, new), np.random.default_rng(seed)
    x, is_low = data["x"].fillna(1), data["grade"].isin(["low", "mid"])
    eta = np.where(is_low, 3 * x, -2 * x) + 1.5 * (data["k"] > 2) - data["g"].isna()
    data["y"] = 1 * (rng.random(row_count) < expit(eta))
    kinds = np.where(rng.random(row_count) < 0.3 + 0.5 * is_low, "it's", "b")
    return data.assign(kind=np.where(data["y"], kinds, "none"))


def fit(case, data, terms=TERMS, eval_env=0):
    method, options = CASES[case]
    if method == "mlrp":
        model = lotustree.mlrp(f"kind ~ {terms}", data, eval_env=eval_env + 1)
        return model.fit(split_penalty=0, min_leaf=20, **options)
    model = getattr(lotustree, method)(f"y ~ {terms}", data, eval_env=eval_env + 1)
    if method == "lotus":
        options = {"n_boot": 3, **options}
    return model.fit(cv=None, min_leaf=40, n_jobs=1, **options)


@cache
def fit_case(case):
    return fit(case, simulate_outcomes(0))


def predict_frame(results, data):
    """Return the leaves and probabilities, under the names that the SQL has."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lotustree.LotusWarning)
        nodes, mean = results.predict(data, "node"), results.predict(data)
    if mean.ndim == 1:
        name = "probability" if "events" in results.nodes else "mean"
        return pd.DataFrame({"node": nodes, name: mean})
    best = {
        "node": nodes,
        "class": mean.fillna(0).idxmax(axis=1),
        "probability": mean.max(axis=1),
    }
    return pd.DataFrame(best).join(mean.add_prefix("probability_"))


def assert_sql_equals_predict(database, results, data, **options):
    actual, expected = (
        database.score_rows(results, data, **options),
        predict_frame(results, data),
    )
    np.testing.assert_array_equal(actual["node"], expected["node"])
    pd.testing.assert_frame_equal(
        actual, expected, check_dtype=False, rtol=0, atol=1e-9, check_names=False
    )
