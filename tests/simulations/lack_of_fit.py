"""Rejection rates of the root's lack-of-fit test."""

import pandas as pd

from lotustree import lotus
from tests.simulations.processes import ALL_PROCESSES, Process, compute_linear_log_odds

NULLS = {
    "independent": Process(compute_linear_log_odds),
    "correlated": Process(compute_linear_log_odds, correlation=0.6),
    "correlated, missing": Process(
        compute_linear_log_odds, correlation=0.6, missing=0.2
    ),
    "clusters": Process(
        compute_linear_log_odds,
        clustered=True,
        options=ALL_PROCESSES["clusters"].options,
    ),
}


def simulate_root_tests(process, row_count, samples):
    """Return the root's tests in some samples, by sample and variable."""
    options = {"cv": None, "max_depth": 0} | process.options
    fits = (
        lotus(process.formula, process.draw_sample(row_count, seed))
        for seed in range(samples)
    )
    tests = [model.fit(preset="paper", **options).split_tests.loc[1] for model in fits]
    return pd.concat(tests, keys=range(samples))


def get_rejections(tests):
    """Return, by sample, which tests of a regressor and a noise variable reject."""
    rejected = (tests[["pvalue_lack_of_fit", "pvalue", "pvalue_adj"]] < 0.05).unstack()
    lack_of_fit = rejected["pvalue_lack_of_fit"]
    return {
        "all variables": lack_of_fit.mean(axis=1),
        "regressor": lack_of_fit["x1"],
        "noise variable": lack_of_fit["z2"],
        "any pvalue_adj": rejected["pvalue_adj"].any(axis=1),
        "paper, noise variable": rejected["pvalue", "z2"],
    }


def is_reversed_slope_ranked_first(tests, column):
    return tests[column].unstack().idxmin(axis=1) == "z1"
