"""The size of the default's split tests, and their bias between unlike variables.

python -m tests.benchmarks.split_size [--samples N] [--rows N] [--scenarios ...]

One logistic model is true in every sample, so each split is a type I error.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

from lotustree import lotus
from tests.benchmarks.markdown_tables import format_percent, print_row
from tests.benchmarks.recovery import FIRST_SEED

SCENARIOS = {
    "ordinary": {},
    "rare events": {"intercept": -3.8},
    "missing split values": {"missing_rate": 0.2},
    "10 clusters": {"cluster_count": 10},
    "60 clusters": {"cluster_count": 60},
}
VARIABLES = [
    "continuous",
    "skewed",
    "discrete",
    "binary",
    "levels_10",
    "levels_20",
    "partly_missing",
    "regressor",
]
FORMULA = f"y ~ regressor + covariate | {' + '.join(VARIABLES)}"


def simulate_null_data(
    seed, row_count, intercept=-0.5, missing_rate=0.0, cluster_count=0
):
    """Return a sample in which no variable changes the marginal logistic model."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "continuous": rng.normal(size=row_count),
            "skewed": rng.lognormal(0, 1.5, row_count),
            "discrete": rng.poisson(2, row_count),
            "binary": rng.choice(["a", "b"], row_count),
            "levels_10": rng.integers(0, 10, row_count).astype(str),
            "levels_20": rng.integers(0, 20, row_count).astype(str),
            "partly_missing": rng.normal(size=row_count),
        }
    ).astype({"levels_10": "category", "levels_20": "category"})
    data = data.mask(rng.random(data.shape) < missing_rate)
    data["partly_missing"] = data.partly_missing.mask(rng.random(row_count) < 0.3)
    data[["regressor", "covariate"]] = rng.normal(size=(row_count, 2))
    uniforms = rng.random(row_count)
    if cluster_count:
        # Half of a cluster's rows share one uniform variate, which correlates their
        # responses and keeps the marginal model. Two variables vary between clusters.
        clusters = data["cluster"] = rng.integers(0, cluster_count, row_count)
        is_shared = rng.random(row_count) < 0.5
        uniforms = np.where(is_shared, rng.random(cluster_count)[clusters], uniforms)
        data["continuous"] += rng.normal(size=cluster_count)[clusters]
        data["binary"] = np.where(clusters % 2, "a", "b")
    log_odds = intercept + 0.7 * data.regressor - 0.5 * data.covariate
    return data.assign(y=(uniforms < expit(log_odds)).astype(int))


def measure_scenario(name, sample_count, row_count):
    """Return whether each sample split, and its root p-values by variable."""
    is_split, pvalues = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + sample_count):
        data = simulate_null_data(seed, row_count, **SCENARIOS[name])
        options = (
            {"cov_type": "cluster", "groups": "cluster"} if "cluster" in data else {}
        )
        results = lotus(FORMULA, data).fit(selection="ignore", **options)
        is_split.append(results.n_leaves > 1)
        pvalues.append(results.split_tests.pvalue[1])
    # A variable without a test is never rejected.
    return is_split, pd.DataFrame(pvalues)[VARIABLES].fillna(1.0)


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--scenarios", nargs="+", default=SCENARIOS, choices=SCENARIOS)
    arguments = parser.parse_args()
    for name in arguments.scenarios:
        is_split, pvalues = measure_scenario(name, arguments.samples, arguments.rows)
        print(f"\n{name}: {format_percent(is_split)}% of samples split\n")
        print_row("% of samples", *VARIABLES, header=True)
        outcomes = {f"p < {level}": pvalues < level for level in (0.01, 0.05, 0.5)}
        first_label = f"ranked first (even: {100 / len(VARIABLES):.1f})"
        outcomes[first_label] = pvalues.rank(axis=1, method="first") == 1
        for label, outcome in outcomes.items():
            print_row(label, *(format_percent(outcome[v]) for v in VARIABLES))


if __name__ == "__main__":
    run_benchmark()
