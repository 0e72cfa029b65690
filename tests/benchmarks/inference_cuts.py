"""The coverage and width of the 95% intervals for cuts.

python -m tests.benchmarks.inference_cuts
"""

import argparse

from tests.benchmarks.markdown_tables import format_percent, print_row
from tests.simulations.cut_coverage import CASES, simulate_cut_coverage

# The constant for weak splits was set on seeds below this one.
FIRST_SEED = 3_000_000


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", default=[*CASES], choices=CASES)
    parser.add_argument("--sizes", nargs="+", type=int, default=[200, 1000, 5000])
    parser.add_argument("--samples", nargs="+", type=int, default=[200, 100, 50])
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    arguments = parser.parse_args()
    print_row("process", "rows", "trees", "covered, %", "median width", header=True)
    for name in arguments.cases:
        for row_count, count in zip(arguments.sizes, arguments.samples, strict=True):
            seeds = range(arguments.first_seed, arguments.first_seed + count)
            outcomes = simulate_cut_coverage(CASES[name], row_count, seeds)
            cells = "", ""
            if len(outcomes) > 1:
                width = outcomes.width.median()
                cells = format_percent(outcomes.is_covered), f"{width:.2f}"
            print_row(name, f"{row_count:,}", str(len(outcomes)), *cells)


if __name__ == "__main__":
    run_benchmark()
