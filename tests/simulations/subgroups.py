"""Simulated trials with a focus, and the homogeneity test."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from lotustree import LotusWarning, lotus
from tests.simulations.processes import (
    ALL_PROCESSES,
    compute_linear_log_odds,
    fit_process,
)

ONE_EFFECT = ALL_PROCESSES["focus, one effect"]
# In each, z1 predicts the outcome or the treatment's effect, and z2 is noise.
TRIALS = {
    "prognostic step": ONE_EFFECT,
    "prognostic slope": replace(
        ONE_EFFECT,
        linear=lambda trt, **columns: (
            compute_linear_log_odds(**columns) + columns["z1"] + trt / 2
        ),
    ),
    "subgroup": ALL_PROCESSES["focus, subgroup"],
}
# Each process, and the number of leaves to force on it, if any.
HOMOGENEITY = {
    "no split": (ALL_PROCESSES["no split"], None),
    "no split, two leaves forced": (ALL_PROCESSES["no split"], 2),
    "steps": (ALL_PROCESSES["steps"], None),
    "correlated": (ALL_PROCESSES["correlated"], None),
    "stepwise": (ALL_PROCESSES["stepwise"], None),
    "clusters": (ALL_PROCESSES["clusters"], None),
    "focus, one effect": (ONE_EFFECT, None),
    "focus, two leaves forced": (ONE_EFFECT, 2),
    "slope flip (power)": (ALL_PROCESSES["slope flip"], None),
}
# The log-odds of treatment and outcome, from a site (-2.5 to 2.5) and a normal z.
# The treatment has one effect, and neither variable is a regressor.
CONFOUNDED = {
    "randomised, strong sites": lambda site, covariate: (0 * covariate, site),
    "confounded by site": lambda site, covariate: (np.abs(site) - 1.5, site / 2 - 1),
    "confounded where z > 0": lambda site, covariate: (
        2 * covariate.clip(0) - 1,
        2 * covariate.clip(0) - 2,
    ),
}


def simulate_confounded_splits(name, row_count, samples, **options):
    """Return, for each sample, whether its tree splits."""
    outcomes = []
    for rng in map(np.random.default_rng, range(samples)):
        site, covariate = rng.integers(6, size=row_count), rng.normal(size=row_count)
        treated, outcome = CONFOUNDED[name](site - 2.5, covariate)
        trt = 1 * (rng.logistic(size=row_count) < treated)
        y = rng.logistic(size=row_count) < outcome + trt
        data = pd.DataFrame({"y": y, "trt": trt, "site": site, "z": covariate})
        with warnings.catch_warnings(action="ignore", category=LotusWarning):
            results = lotus("y ~ f(trt) + c(site) + s(z)", data).fit(
                focus="trt", **options
            )
        outcomes.append(results.n_leaves > 1)
    return pd.Series(outcomes)


def simulate_trials(process, row_count, samples, **options):
    """Return each trial's first-ranked variable, and whether its tree splits."""
    fits = (
        fit_process(process, row_count, seed, preset="paper", **options)
        for seed in range(samples)
    )
    outcomes = [(r.split_tests.loc[1].pvalue.idxmin(), r.n_leaves > 1) for r in fits]
    return pd.DataFrame(outcomes, columns=["first", "splits"])


def simulate_homogeneity_tests(process, forced, row_count, samples, n_boot):
    options = {"cv": None, "max_depth": 1} if forced else {}
    fits = (
        fit_process(process, row_count, seed, preset="paper", **options)
        for seed in range(samples)
    )
    return pd.DataFrame([results.test_homogeneity(n_boot=n_boot) for results in fits])
