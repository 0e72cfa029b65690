"""Coverage of 95% profile and Wald intervals on samples that are often separated.

Run ``python -m tests.benchmarks.separation_coverage [samples]``.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

from lotustree import cart_logit, lotus, mlrp


def fit_rare_exposure(rng):
    x, d = rng.normal(size=80), (np.arange(80) < 10) * 1
    data = pd.DataFrame({"x": x, "d": d, "y": rng.random(80) < expit(x + 4 * d)})
    return lotus("y ~ f(x) + f(d)", data).fit(), -1, 4.0


def fit_steep_slope(rng):
    z, x = rng.normal(size=(2, 30))
    data = pd.DataFrame({"z": z, "x": x, "y": rng.random(30) < expit(z + 10 * x)})
    return lotus("y ~ f(z) + f(x)", data).fit(), -1, 10.0


def simulate_step(rng):
    x, u = rng.normal(size=200), (np.arange(200) < 50) * 1
    return pd.DataFrame({"x": x, "u": u, "y": rng.random(200) < expit(x - 5 * u)})


def fit_hybrid_step(rng):
    return cart_logit("y ~ f(x) + s(u)", simulate_step(rng)).fit().prune(2), 1, -5.0


def fit_mlrp_step(rng):
    return mlrp("y ~ f(x) + s(u)", simulate_step(rng)).fit(), -2, -5.0


# Each returns the results, the index of a coefficient and its true value.
PROCESSES = {
    "`lotus`: 10 exposed rows of 80, log odds ratio 4": fit_rare_exposure,
    "`lotus`: 30 rows, slope 10": fit_steep_slope,
    "`cart_logit`: a leaf of 50 rows, dummy -5": fit_hybrid_step,
    "`mlrp`: a leaf of 50 rows, intercept -5": fit_mlrp_step,
}


def simulate_coverage(fit_sample, sample_count):
    """Return the share of separated samples, then coverage and power of each method."""
    outcomes = []
    for seed in range(sample_count):
        results, index, truth = fit_sample(np.random.default_rng(seed))
        margin = 1.959964 * results.bse.iloc[index]
        wald = results.params.iloc[index] + np.array([-margin, margin])
        lower, upper = np.column_stack([results.conf_int().iloc[index], wald])
        is_separated = not np.allclose([lower[0], upper[0]], wald)
        is_covered = (lower <= truth) & (truth <= upper)
        outcomes.append([is_separated, *is_covered, *(lower * upper > 0)])
    return np.mean(outcomes, axis=0)


def run_benchmark(sample_count=300):
    print("| process | separated | coverage | Wald's | power | Wald's |")
    print("|---" * 6 + "|")
    for name, fit_sample in PROCESSES.items():
        shares = simulate_coverage(fit_sample, sample_count)
        print(f"| {name} | " + " | ".join(f"{share:.0%}" for share in shares) + " |")


if __name__ == "__main__":
    run_benchmark(*map(int, sys.argv[1:]))
