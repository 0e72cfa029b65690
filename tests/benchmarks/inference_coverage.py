"""How often the leaves' 95% intervals cover the large-sample fit in the same region.

python -m tests.benchmarks.inference_coverage
python -m tests.benchmarks.inference_coverage --variants --sizes 1000
python -m tests.benchmarks.inference_coverage --fit preset=accurate
python -m tests.benchmarks.inference_coverage --method cart_logit
"""

import argparse
import ast
import contextlib

import numpy as np
import pandas as pd

from tests.benchmarks.markdown_tables import print_row
from tests.simulations.coverage import (
    METHODS,
    count_covering_contrasts,
    count_covering_intervals,
    estimate_coverage,
    fit_method,
)
from tests.simulations.processes import ALL_PROCESSES, PROCESSES, VARIANTS


def print_coverage(label, row_count, trials):
    cells = [label, row_count, f"{len(trials):,}", f"{trials.leaves.mean():.1f}"]
    for column in "default", "Wald":
        cells.append(
            "{:.1f} ± {:.1f}".format(*100 * np.array(estimate_coverage(trials, column)))
        )
    cells.append(f"{trials.width.sum() / trials.intervals.sum():.2f}")
    print_row(*cells)


def parse_option(text):
    name, value = text.split("=")
    with contextlib.suppress(ValueError):
        value = ast.literal_eval(value)
    return name, value


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--method", choices=METHODS, default="lotus")
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 1000, 5000])
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument(
        "--processes", nargs="+", choices=ALL_PROCESSES, default=PROCESSES
    )
    parser.add_argument("--variants", action="store_true")
    parser.add_argument("--fit", type=parse_option, nargs="+", default=[])
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument(
        "--split-only", action="store_true", help="count only the trees that split"
    )
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.samples)
    names = "rows", "trees", "leaves", "default, %", "Wald, %", "width"
    print_row("process", *names, header=True)
    method, options = arguments.method, dict(arguments.fit)
    for name in VARIANTS if arguments.variants else arguments.processes:
        for row_count in arguments.sizes:
            intervals, contrasts = [], []
            for seed in seeds:
                results = fit_method(method, name, row_count, seed, **options)
                if results.n_leaves > arguments.split_only:
                    intervals.append(count_covering_intervals(name, results, method))
                    # With no true split, every difference between leaves is 0.
                    if arguments.split_only and (method, name) == ("lotus", "no split"):
                        contrasts.append(count_covering_contrasts(results))
            for label, trials in (name, intervals), ("contrasts", contrasts):
                if sum(trial["intervals"] for trial in trials):
                    print_coverage(label, f"{row_count:,}", pd.DataFrame(trials))


if __name__ == "__main__":
    run_benchmark()
