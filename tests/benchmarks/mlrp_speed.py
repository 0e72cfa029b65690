"""MLRP's time for one fit, as a ratio to one scikit-learn tree's.

python -m tests.benchmarks.mlrp_speed [CASE ...]
"""

import sys
import time

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from lotustree import mlrp

COVARIATES = "y ~ . + " + " + ".join(f"n(x{j})" for j in range(5))
# The arguments of simulate_data, the formula, and the arguments of fit.
CASES = {
    "signal": ({}, "y ~ .", {}),
    "noise": ({"signal": 0}, "y ~ .", {}),
    "strong": ({"signal": 30}, "y ~ .", {}),
    "ties": ({"decimals": 0}, "y ~ .", {}),
    "missing": ({"missing": 0.1}, "y ~ .", {}),
    "min_leaf=1": ({}, "y ~ .", {"min_leaf": 1}),
    "min_leaf=200": ({}, "y ~ .", {"min_leaf": 200}),
    "levels": ({"levels": 500}, "y ~ . + c(x19)", {}),
    "classes": ({"classes": 30}, "y ~ .", {}),
    "covariates": ({}, COVARIATES, {}),
    "dimensions=2": ({}, "y ~ .", {"dimensions": 2}),
}


def simulate_data(rows=100_000, classes=5, signal=1, decimals=12, missing=0, levels=0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 20))
    features = np.c_[x[:, :3], x[:, 3] > 0, (x[:, 4] > 0.5) * np.sign(x[:, 5])]
    logits = signal * features @ rng.normal(size=(5, classes))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    x[rng.random(x.shape) < missing] = np.nan
    if levels:
        x[:, 19] = rng.integers(levels, size=rows)
    return pd.DataFrame(x.round(decimals)).add_prefix("x").assign(y=y)


def run_benchmark():
    print(f"{'case':14}{'mlrp, s':>9}{'tree, s':>9}{'ratio':>7}{'leaves':>8}")
    for name in sys.argv[1:] or CASES:
        data_options, formula, options = CASES[name]
        data = simulate_data(**data_options)
        mlrp(formula, data[:300]).fit(**options).predict()  # loads the compiled code
        start = time.process_time()
        results = mlrp(formula, data).fit(**options)
        assert np.isfinite(results.params).all()
        middle = time.process_time()
        sklearn_tree = DecisionTreeClassifier(
            min_samples_leaf=options.get("min_leaf", 5)
        )
        sklearn_tree.fit(data.drop(columns="y"), data["y"])
        mlrp_time, sklearn_time = middle - start, time.process_time() - middle
        times = f"{mlrp_time:9.2f}{sklearn_time:9.2f}{mlrp_time / sklearn_time:7.2f}"
        print(f"{name:14}{times}{results.n_leaves:8}", flush=True)


if __name__ == "__main__":
    run_benchmark()
