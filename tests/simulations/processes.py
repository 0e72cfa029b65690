"""Simulated datasets whose true probabilities are known."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from lotustree import lotus

FORMULA = "y ~ n(x1) + n(x2) + s(z1) + s(z2) + c(g)"
CLUSTER_SIZE = 5


@dataclass(frozen=True)
class Process:
    """The true log-odds, and the variables (`signals`) on which splits are genuine."""

    linear: Callable
    signals: tuple = ()
    correlation: float = 0.0
    missing: float = 0.0
    clustered: bool = False
    formula: str = FORMULA
    offset: str | None = None
    options: dict = field(default_factory=dict)

    def draw_sample(self, row_count, seed):
        rng = np.random.default_rng([seed, row_count])
        specific, shared = np.sqrt([1 - self.correlation, self.correlation])
        x = specific * rng.normal(size=(5, row_count)) + shared * rng.normal(
            size=row_count
        )
        data = dict(zip(["x1", "x2", "z1", "z2", "exposure"], x, strict=True))
        data["g"] = rng.integers(4, size=row_count)
        data["trt"] = rng.integers(2, size=row_count)
        data["site"] = site = np.arange(row_count) // CLUSTER_SIZE
        uniform = rng.random(row_count)
        if self.clustered:
            # Most rows use their cluster's uniform draw, so p remains the true mean.
            uniform = np.where(
                rng.random(row_count) < 0.7, rng.random(row_count)[site], uniform
            )
            for name in "x1", "z1", "z2":
                data[name] = data[name][site * CLUSTER_SIZE]
        data["p"] = expit(self.linear(**data))
        data["y"] = (uniform < data["p"]).astype(int)
        for name in ("x2", "z1") if self.missing else ():
            data[name] = np.where(
                rng.random(row_count) < self.missing, np.nan, data[name]
            )
        return pd.DataFrame(data)


def compute_linear_log_odds(x1, x2, **_):
    return 0.8 * x1 - 0.5 * x2


def compute_step_log_odds(z1, **rest):
    return compute_linear_log_odds(**rest) + 0.8 * (z1 > 0) - 0.4


PROCESSES = {
    "no split": Process(compute_linear_log_odds),
    "steps": Process(
        lambda g, **columns: compute_step_log_odds(**columns) + 1.2 * (g < 2) - 0.6,
        ("z1", "g"),
    ),
    "slope flip": Process(lambda x1, x2, z1, **_: np.sign(z1) * x1 - x2 / 2, ("z1",)),
    "smooth curve": Process(
        lambda **columns: (
            compute_linear_log_odds(**columns) + 0.5 - columns["x1"] ** 2 / 2
        ),
        ("x1",),
    ),
    "correlated": Process(compute_step_log_odds, ("z1",), correlation=0.6),
    "rare events": Process(
        lambda **columns: compute_step_log_odds(**columns) - 3.2, ("z1",)
    ),
}
TRIAL = {"formula": FORMULA + " + f(trt)", "options": {"focus": "trt"}}
VARIANTS = {
    "simple": Process(
        compute_step_log_odds, ("z1", "x1", "x2"), options={"node_model": "simple"}
    ),
    "stepwise": Process(
        compute_step_log_odds,
        ("z1",),
        formula=FORMULA.replace("s(z2)", "n(z2)"),
        options={"node_model": "stepwise"},
    ),
    "missing values": Process(compute_step_log_odds, ("z1",), missing=0.2),
    "offset": Process(
        lambda **columns: compute_step_log_odds(**columns) + columns["exposure"],
        ("z1",),
        offset="exposure",
    ),
    "HC0": Process(compute_step_log_odds, ("z1",), options={"cov_type": "HC0"}),
    "clusters": Process(
        compute_step_log_odds,
        ("z1",),
        clustered=True,
        options={"cov_type": "cluster", "groups": "site"},
    ),
    "focus, one effect": Process(
        lambda trt, **columns: compute_step_log_odds(**columns) + trt / 2, **TRIAL
    ),
    "focus, subgroup": Process(
        lambda trt, **columns: (
            compute_linear_log_odds(**columns) + trt * (columns["z1"] > 0)
        ),
        ("z1",),
        **TRIAL,
    ),
}
ALL_PROCESSES = PROCESSES | VARIANTS


@cache
def draw_population(name, row_count=40_000):
    return ALL_PROCESSES[name].draw_sample(row_count, 10**9)


def compute_true_params(results, name):
    """Fit each leaf's regressors to the true probabilities of many rows in it.

    Terms that the accurate preset shares are held at the root's slopes, and get NaN.
    """
    process, rows = ALL_PROCESSES[name], draw_population(name)
    rows = rows.dropna(subset="x2") if process.missing else rows
    node, p = results.predict(rows, which="node").to_numpy(), rows["p"].to_numpy()
    offset = rows[process.offset].to_numpy() if process.offset else np.zeros(len(rows))
    regressors = results._model.encoder.regressors
    x = np.vstack(
        [p**0, results._model.encoder.transform(rows).columns[: len(regressors)]]
    )
    shared = results._model.training.config.is_shared(np.arange(-1, len(regressors)))
    if shared.any():
        offset = offset + fit_to_probabilities(x, p, offset)[shared] @ x[shared]
    index_by_term = {"Intercept": 0} | {r.name: 1 + r.column for r in regressors}
    index, params = results.params.index, []
    for leaf in results.leaves:
        terms = np.array(
            [index_by_term[term] for term_node, term in index if term_node == leaf]
        )
        inside, is_specific = node == leaf, ~shared[terms]
        params.append(np.full(len(terms), np.nan))
        params[-1][is_specific] = fit_to_probabilities(
            x[terms[is_specific]][:, inside], p[inside], offset[inside]
        )
    return np.concatenate(params)


def fit_to_probabilities(x, probabilities, offset):
    beta, change = np.zeros(len(x)), 1
    while np.abs(change).max() > 1e-3:
        mean = expit(beta @ x + offset)
        change = np.linalg.pinv(x * (mean * (1 - mean)) @ x.T) @ (
            x @ (probabilities - mean)
        )
        beta += change
    return beta


def fit_process(process, row_count, seed, **options):
    model = lotus(
        process.formula, process.draw_sample(row_count, seed), offset=process.offset
    )
    return model.fit(**{"n_jobs": 1} | process.options | options)
