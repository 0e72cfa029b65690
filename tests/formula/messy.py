"""Random messy datasets and random options, for all three methods."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import lotustree
from lotustree import LotusError, LotusWarning
from tests.export.fitted import predict_frame
from tests.export.planted import assert_rules_select, run_sql
from tests.formula.methods import METHODS

OPTIONS = {
    "lotus": {
        "node_model": ["simple", "stepwise"],
        "preset": ["accurate", "paper"],
        "focus": ["v0"],
        "selection": ["honest", "ignore"],
        "cov_type": ["HC0", "cluster"],
    },
    "cart_logit": {
        "covariates": ["stepwise", "cart", None],
        "missing": ["impute", "tree"],
        "prune_on": ["tree"],
        "missing_splits": [False],
        "node_slopes": [True],
        "fallback": [True],
    },
    "mlrp": {"dimensions": [1, 2], "split_penalty": [0, 2.0], "smoothing": [0, 10.0]},
}
_FOLDS = {"cv": [None, 2, 3], "se_rule": [1], "seed": [7]}


def _draw_choice(rng, choices):
    return choices[rng.integers(len(choices))]


def _draw_numbers(rng, signal):
    n = len(signal)
    values = _draw_choice(
        rng,
        [
            *(rng.normal(size=n), signal, signal + rng.normal(size=n), signal.round()),
            *(rng.standard_cauchy(n) ** 3, np.zeros(n), 1.0 * (np.arange(n) == 0)),
            np.where(
                rng.random(n) < 0.05, _draw_choice(rng, [-999, 1e12, 1e99]), signal
            ),
        ],
    )
    values = values * _draw_choice(rng, [1, 1, 1, 1, 1e-9, 1e9, 1e-300, 1e80])
    values = values + _draw_choice(rng, [0, 0, 0, 1e9, 1e15])
    dtype = _draw_choice(rng, [float, float, float, "float32", "Float64", object])
    with np.errstate(all="ignore"):
        return pd.Series(values).astype(dtype), ["", *"nnnffs"]


def _draw_column(rng, signal):
    """Return values, and the markers that suit them."""
    if rng.random() < 0.55:
        return _draw_numbers(rng, signal)
    size = _draw_choice(rng, [1, 2, 3, 5, 15, 70])
    codes = _draw_choice(
        rng, [rng.integers(0, size, len(signal)), (signal * 2).astype(int)]
    )
    codes = pd.Series(codes % size)
    return _draw_choice(
        rng,
        [
            (
                codes.astype(_draw_choice(rng, ["int8", "Int64", "category"])),
                ["", *"nsobc"],
            ),
            (codes.map("level {}".format), ["", *"cbf"]),
            (codes.map(lambda k: ["a", "A ", 1, 2.5, True, ""][k % 6]), [*"cb"]),
            (codes.astype(pd.CategoricalDtype(range(80), ordered=True)), ["", *"ob"]),
            ((codes > 0).astype("boolean"), ["", *"nfb"]),
            (pd.to_datetime(codes, unit="D"), ["", *"sc"]),
        ],
    )


def messy_table(rng, n_classes):
    """Return a table, and a formula for it."""
    n = _draw_choice(rng, [2, 3, 7, 20, 60, 60, 150, 150, 400])
    signal, columns, terms = rng.normal(size=n), {}, []
    for j in range(rng.integers(1, 7)):
        values, markers = _draw_column(rng, signal)
        is_missing = rng.random(n) < _draw_choice(rng, [0, 0, 0, 0.1, 0.5, 0.97, 1])
        columns[f"v{j}"] = values.mask(is_missing) if is_missing.any() else values
        terms.append(f"{_draw_choice(rng, markers)}(v{j})")
    if rng.random() < 0.15:
        terms.append(_draw_choice(rng, ["f(v0:v1)", "f(bs(v0, df=4))", "I(v0 ** 2)"]))
    eta = _draw_choice(rng, [0, 2, 1000]) * signal + _draw_choice(rng, [0, 0, -4])
    y = rng.binomial(n_classes - 1, expit(eta)).astype(float)
    y[rng.random(n) < _draw_choice(rng, [0, 0, 0.2])] = np.nan
    columns |= {
        "y": y,
        "count": rng.integers(0, _draw_choice(rng, [3, 50, 10**6]), n),
        "weight": rng.lognormal(0, _draw_choice(rng, [0.5, 5]), n),
        "shift": rng.normal(
            _draw_choice(rng, [0, 0, 30]), _draw_choice(rng, [0.5, 0.5, 100]), n
        ),
        "site": rng.integers(0, _draw_choice(rng, [2, 10, 1000]), n),
    }
    return pd.DataFrame(columns), "y ~ " + " + ".join(terms)


def draw_messy_case(seed, method=None):
    """Return a method, its formula, data and arguments, and the options of its fit."""
    rng = np.random.default_rng(seed)
    method = method or METHODS[seed % 3]
    data, formula = messy_table(
        rng, _draw_choice(rng, [2, 3, 5]) if method == "mlrp" else 2
    )
    named = {"freq_weights": "count", "offset": "shift", "sampling_weights": "weight"}
    allowed = list(named)[: {"lotus": 2, "cart_logit": 3, "mlrp": 1}[method]]
    model_options = {key: named[key] for key in allowed if rng.random() < 0.2}
    choices = {**OPTIONS[method], "min_leaf": [1, 2, 5, 10], "max_depth": [0, 1, 3]}
    options = {} if method == "mlrp" else {"n_jobs": 1}
    if method != "mlrp":
        choices |= {**_FOLDS, "validation": [data[::2]]}
    options |= {
        k: _draw_choice(rng, v) for k, v in choices.items() if rng.random() < 0.35
    }
    if method == "lotus":
        options |= {"groups": "site"} if options.get("cov_type") == "cluster" else {}
        options["n_boot"] = 3
    return method, formula, data, model_options, options


def _check_exports(results, data):
    expected = predict_frame(results, data)
    got = run_sql(results.to_sql("t"), data)
    np.testing.assert_array_equal(got["node"].tolist(), expected["node"])
    np.testing.assert_allclose(
        got["probability"].tolist(), expected["probability"], 0, 1e-9
    )
    some = dict(list(results.rules().items())[:4])
    assert_rules_select(some, data, expected["node"].to_numpy())


def is_fitted(method, formula, data, model_options, options, path):
    """Fit, predict, report and save. Errors of other libraries propagate."""
    before = data.copy()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", LotusWarning)
        try:
            results = getattr(lotustree, method)(formula, data, **model_options).fit(
                **options
            )
        except LotusError:
            return False
        # Each column goes its own way, so that rows meet leaves that never saw them.
        new = pd.DataFrame(
            {
                k: data[k].sample(30, replace=True, random_state=i).array
                for i, k in enumerate(data)
            }
        )
        try:
            results.predict(new)
        except LotusError:  # a bad value in a row that training did not use
            new = data[:0]
        for rows in (None, new):
            p = results.predict(rows).to_numpy()
            assert ((p >= 0) & (p <= 1)).all()
        assert np.isfinite(results.params).all()
        assert np.isfinite(results.deviance)
        text = results.summary(detail=True).as_text()
        results.evaluate()
        _check_exports(results, new)
        results.save(path)
        loaded = lotustree.load(path)
        assert loaded.predict(new).equals(results.predict(new))
        assert loaded.summary(detail=True).as_text() == text
    pd.testing.assert_frame_equal(data, before)
    return True
