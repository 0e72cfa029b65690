"""Fit all three methods, with options that reach different compiled code."""

import numpy as np
import pandas as pd
from scipy.special import expit

import lotustree

TERMS = "n(age) + n(dose) + f(treated) + b(stage) + c(site) + s(score) + o(grade)"
LOTUS_OPTIONS = [
    {},
    {"node_model": "simple"},
    {"node_model": "stepwise"},
    {"focus": "treated"},
]
FITS = [
    *[
        ("lotus", response, {"preset": preset, "cv": 2, "n_boot": 2, **options})
        for response in ("y", "separated")
        for preset in ("paper", "accurate")
        for options in LOTUS_OPTIONS
    ],
    *[
        ("lotus", response, {"n_boot": 2, **options})
        for response in ("y", "separated")
        for options in [
            *LOTUS_OPTIONS,
            {"fixed_splits": {1: ("site", ["u", "z"]), 3: ("score", 0.5)}},
            {"cv": 2, "min_leaf": 1, "max_depth": 5},
            {"cov_type": "cluster", "groups": "age"},
        ]
    ],
    ("cart_logit", "y", {"missing": "indicator", "cv": 2}),
    (
        "cart_logit",
        "separated",
        {"missing": "impute", "covariates": "stepwise", "cv": 2},
    ),
    ("mlrp", "category", {}),
]


def simulate_data(row_count):
    rng = np.random.default_rng(row_count)
    data = pd.DataFrame(
        {
            "age": rng.normal(50, 10, row_count).round(),
            "dose": rng.lognormal(size=row_count),
            "treated": rng.integers(0, 2, row_count),
            "stage": rng.choice(list("ABC"), row_count),
            "site": rng.choice(list("uvwxyz"), row_count),
            "score": rng.normal(size=row_count),
            "grade": rng.integers(0, 6, row_count),
        }
    )
    log_odds = (
        2 * (data.score > 0) + 3 * data.site.isin(["u", "x"]) * data.treated - 1.5
    )
    data["y"] = (rng.random(row_count) < expit(log_odds)).astype(int)
    data["separated"] = data.y * (data.stage != "B")
    data["category"] = np.where(data.y, np.where(data.grade > 2, "a", "b"), "c")
    for name in "dose", "score":
        data[name] = data[name].mask(rng.random(row_count) < 0.1)
    return data


def run_fits(data):
    for method, response, options in FITS:
        results = getattr(lotustree, method)(f"{response} ~ {TERMS}", data).fit(
            **options
        )
        results.summary(detail=True)
        results.predict(data)
        print(method)


if __name__ == "__main__":
    # Neither row count is a multiple of the SIMD width.
    for row_count in 127, 601:
        run_fits(simulate_data(row_count))
