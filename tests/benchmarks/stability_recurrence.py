"""Compare `stability().recurrence` with the recurrence in fresh samples.

python -m tests.benchmarks.stability_recurrence
"""

import argparse
from collections import Counter

import numpy as np

from tests.benchmarks.markdown_tables import print_row
from tests.simulations.processes import PROCESSES, fit_process

CASES = [("no split", 500), ("correlated", 500), ("correlated", 1000), ("steps", 500)]


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--resampled", type=int, default=40)
    arguments = parser.parse_args()
    print_row("process", "rows", "fresh samples, %", "resamples, %", header=True)
    for name, row_count in CASES:
        fits = [
            fit_process(PROCESSES[name], row_count, 10_000 + index)
            for index in range(arguments.samples)
        ]
        shapes = [tuple(fit.nodes.split_variable.dropna().items()) for fit in fits]
        counts = Counter(shapes)
        fresh = np.mean([(counts[shape] - 1) / (len(fits) - 1) for shape in shapes])
        resampled = [
            fit.stability(20).recurrence for fit in fits[: arguments.resampled]
        ]
        error = np.std(resampled, ddof=1) / np.sqrt(len(resampled))
        cell = f"{100 * np.mean(resampled):.0f} ± {100 * error:.0f}"
        print_row(name, f"{row_count:,}", f"{100 * fresh:.0f}", cell)


if __name__ == "__main__":
    run_benchmark()
