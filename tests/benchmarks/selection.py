"""Chan and Loh's experiments on variable selection at the root.

python -m tests.benchmarks.selection [samples]
"""

import sys

import pandas as pd

from tests.simulations.selection import (
    MODELS,
    estimate_bias,
    estimate_power,
)


def run_benchmark(samples=10_000):
    print(f"Figure 7, from {samples // 5:,} samples each")
    figure = {
        (model, test): estimate_power(model, test == "adjusted", samples // 5)
        for model in MODELS
        for test in ("adjusted", "unadjusted")
    }
    print(pd.DataFrame(figure).T.round(3))
    print(f"\nTable 7, from {samples:,} samples each")
    table = {
        (f"{third}(x3)", node_model, dependence): estimate_bias(
            third, node_model, dependence, samples
        )
        for third in "ns"
        for node_model in ("multiple", "simple")
        for dependence in ("none", "weak", "strong")
    }
    table = pd.DataFrame(table).T
    print(table.round(3))
    print(
        f"The farthest proportion is {(table - 0.2).abs().max(axis=None):.3f} from 0.2."
    )


if __name__ == "__main__":
    run_benchmark(*map(int, sys.argv[1:]))
