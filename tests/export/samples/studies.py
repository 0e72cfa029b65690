"""Models of a simulated study, one for each option that adds fields to a file."""

import numpy as np
import pandas as pd
from scipy.special import expit

import lotustree
from tests.simulations.families import FAMILIES

TERMS = "n(age) + n(dose) + f(treated) + b(stage) + c(site) + s(score)"
# Case name: (entry point, its arguments, the arguments of `fit`).
CASES = {
    "lotus-folds": ("lotus", {}, {"cv": 5, "se_rule": 0.5}),
    "lotus-validation": ("lotus", {}, {"validation": True, "cov_type": "HC0"}),
    "lotus-rebased": ("lotus", {}, {"cv": None, "max_depth": 2}),
    "lotus-clusters": ("lotus", {}, {"cov_type": "cluster", "groups": "clinic"}),
    "lotus-weights": ("lotus", {"freq_weights": "count", "offset": "base"}, {}),
    "lotus-focus": ("lotus", {}, {"focus": "treated"}),
    "lotus-honest": ("lotus", {}, {"selection": "honest", "node_model": "stepwise"}),
    "lotus-refit": ("lotus", {}, {"node_model": "simple"}),
    "lotus-accurate-folds": ("lotus", {}, {"preset": "accurate"}),
    "lotus-default": ("lotus", {}, {}),
    "lotus-paper": ("lotus", {}, {"preset": "paper"}),
    "lotus-survey": ("lotus", {"sampling_weights": "weight"}, {"groups": "clinic"}),
    "lotus-fixed": ("lotus", {}, {"fixed_splits": {1: ("site", ["east"])}}),
    "lotus-shared": ("lotus", {}, {}),
    "lotus-counts": ("lotus", {}, {}),
    "lotus-exposure": (
        "lotus",
        {"family": FAMILIES["poisson"], "exposure": "weight"},
        {},
    ),
    **{
        f"lotus-{name}": ("lotus", {"family": family}, {})
        for name, family in FAMILIES.items()
        if name != "logit"
    },
    "hybrid-clusters": ("cart_logit", {}, {"groups": "clinic", "cv": 3}),
    "hybrid-counts": ("cart_logit", {}, {"cv": 3}),
    "hybrid-folds": ("cart_logit", {"freq_weights": "count"}, {"cv": 5}),
    "hybrid-weights": (
        "cart_logit",
        {"sampling_weights": "weight", "offset": "base"},
        {"validation": True, "missing": "impute", "covariates": "stepwise"},
    ),
    "hybrid-fallback": (
        "cart_logit",
        {},
        {"missing": "tree", "fallback": True, "prune_on": "tree"},
    ),
    "mlrp-weights": ("mlrp", {"freq_weights": "count", "reference": "mild"}, {}),
    "mlrp-reduced": ("mlrp", {}, {"dimensions": 1, "split_penalty": 3}),
}


def simulate_study(seed, row_count):
    """Return a study in which the site "east" never has the reference stage."""
    rng = np.random.default_rng(seed)
    site = rng.choice(["east", "north", "west"], row_count)
    stage = rng.choice(["I", "II", "III"], row_count)
    data = pd.DataFrame(
        {
            "age": rng.normal(50, 10, row_count).round(),
            "dose": rng.gamma(4, 1, row_count).round(1),
            "treated": rng.integers(0, 2, row_count),
            "stage": np.where((site == "east") & (stage == "I"), "II", stage),
            "site": site,
            "score": rng.normal(size=row_count).round(2),
            "clinic": rng.integers(0, 40, row_count),
            "count": rng.integers(1, 4, row_count),
            "weight": rng.uniform(1, 5, row_count).round(2),
            "base": rng.normal(0, 0.3, row_count).round(2),
        }
    )
    is_east = data["site"] == "east"
    log_odds = 0.04 * (data["age"] - 50) + 1.5 * (data["score"] > 0) - 1.8
    log_odds += is_east * (1 + 2 * data["treated"]) + 0.4 * (data["stage"] == "III")
    data["y"] = (rng.random(row_count) < expit(log_odds)).astype(int)
    severity = np.where(rng.random(row_count) < 0.3 + 0.4 * is_east, "severe", "mild")
    data["grade"] = np.where(data["y"], severity, "none")
    for name in ("dose", "score"):
        data[name] = data[name].mask(rng.random(row_count) < 0.1)
    return data


def fit_case(case):
    entry_point, model_arguments, fit_arguments = CASES[case]
    response = "grade" if entry_point == "mlrp" else "y"
    if case.endswith("counts"):
        response = "y + I(count - y)"
    elif "family" in model_arguments and not case.endswith(("probit", "cloglog")):
        response = "I(count + 3 * y)"
    terms = TERMS.replace("n(age)", "shared(age)") if case == "lotus-shared" else TERMS
    model = getattr(lotustree, entry_point)(
        f"{response} ~ {terms}", simulate_study(0, 900), **model_arguments
    )
    if "validation" in fit_arguments:
        fit_arguments = {**fit_arguments, "validation": simulate_study(1, 400)}
    results = model.fit(**fit_arguments)
    return results.refit(simulate_study(1, 400)) if case == "lotus-refit" else results
