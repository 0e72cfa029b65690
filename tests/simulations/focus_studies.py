"""Simulated studies for the focus test, with and without a subgroup."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lotustree import LotusWarning, lotus

SPLIT_VARIABLES = "z1 + z2 + z3 + flag + g"


@dataclass(frozen=True)
class Study:
    """The log-odds, less ``0.5 x1 - 0.5 x2 - 0.5``, and the model that is fitted.

    `trt` has two arms and `arm` three. `confounding` is the slope of x1 in the log-odds
    of `trt`.
    """

    get_log_odds: Callable
    regressors: str = "trt + x1 + x2"
    focus: str = "trt"
    confounding: float = 0.0
    missing_proportion: float = 0.0

    @property
    def formula(self):
        return f"y ~ {self.regressors} | {SPLIT_VARIABLES}"


THREE_ARMS = "C(arm) + x1 + x2"
NOISE_REGRESSORS = [f"w{j}" for j in range(12)]
NULL_STUDIES = {
    "no marker": Study(lambda data: 0.7 * data.trt),
    "prognostic step": Study(lambda data: 0.7 * data.trt + (data.z1 > 0)),
    "strong step": Study(lambda data: 0.7 * data.trt + 3 * (data.z1 > 0) - 1.5),
    "prognostic slope": Study(lambda data: 0.7 * data.trt + 0.7 * data.z1),
    "strong slope": Study(lambda data: 0.7 * data.trt + 2 * data.z1),
    "strong slope, 30% missing": Study(
        lambda data: 0.7 * data.trt + 2 * data.z1, missing_proportion=0.3
    ),
    "confounder's slope differs": Study(
        lambda data: 0.7 * data.trt + 1.2 * data.x1 * (data.z1 > 0), confounding=1.0
    ),
    "the same, by level": Study(
        lambda data: 0.7 * data.trt - 1.5 * data.x1 * (data.g < "c"), confounding=1.0
    ),
    "the same, 15 regressors": Study(
        lambda data: 0.7 * data.trt + 1.2 * data.x1 * (data.z1 > 0),
        " + ".join(["trt", "x1", "x2", *NOISE_REGRESSORS]),
        confounding=1.0,
    ),
    "another arm's interaction": Study(
        lambda data: 0.4 * (data.arm == 1) + 1.5 * (data.arm == 2) * (data.z1 > 0),
        THREE_ARMS,
        "C(arm)[T.1]",
    ),
    "three arms, prognostic step": Study(
        lambda data: 0.4 * data.arm + 1.5 * (data.z1 > 0) - 0.5, THREE_ARMS, "arm"
    ),
}
# Each study, and the variable that defines its subgroup. With ``trt - 0.5``, the
# subgroup has the same mean log-odds as the other rows.
SUBGROUP_STUDIES = {
    "half": (Study(lambda data: data.trt * (data.z1 > 0)), "z1"),
    "half, no main effect": (
        Study(lambda data: (data.trt - 0.5) * (data.z1 > 0)),
        "z1",
    ),
    "a sixth": (Study(lambda data: 1.5 * data.trt * (data.z1 > 1)), "z1"),
    "half, prognostic too": (
        Study(lambda data: (data.trt - 1.5) * (data.z1 > 0) + 0.5),
        "z1",
    ),
    "levels": (Study(lambda data: 1.2 * data.trt * (data.g < "c")), "g"),
    "three arms": (
        Study(lambda data: 1.2 * (data.arm == 2) * (data.z1 > 0), THREE_ARMS, "arm"),
        "z1",
    ),
}


def simulate_study(study, row_count, seed):
    rng = np.random.default_rng([seed, row_count])
    names = ["x1", "x2", "z1", "z2", "z3", *NOISE_REGRESSORS]
    data = pd.DataFrame(rng.normal(size=(row_count, len(names))), columns=names)
    data["flag"] = pd.Categorical.from_codes(rng.integers(2, size=row_count), [*"uv"])
    data["g"] = pd.Categorical.from_codes(
        rng.integers(5, size=row_count), [*"abcde"], ordered=True
    )
    data["trt"] = 1 * (rng.logistic(size=row_count) < study.confounding * data.x1)
    data["arm"] = rng.integers(3, size=row_count)
    log_odds = 0.5 * (data.x1 - data.x2 - 1) + study.get_log_odds(data)
    data["y"] = 1 * (rng.logistic(size=row_count) < log_odds)
    data["z1"] = data.z1.mask(rng.random(row_count) < study.missing_proportion)
    return data.assign(g=data.g.cat.as_unordered())


def fit_study(study, data, **options):
    with warnings.catch_warnings(action="ignore", category=LotusWarning):
        model = lotus(study.formula, data)
        return model.fit(focus=study.focus, selection="ignore", **options)


def simulate_root_tests(study, row_count, seeds, **options):
    """Return each sample's `pvalue` by variable, and its least `pvalue_adj`."""
    outcomes = []
    for seed in seeds:
        data = simulate_study(study, row_count, seed)
        tests = fit_study(study, data, max_depth=0, **options).split_tests.loc[1]
        outcomes.append({**tests.pvalue, "pvalue_adj": tests.pvalue_adj.min()})
    return pd.DataFrame(outcomes)
