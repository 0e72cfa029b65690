"""The size and the power of the root's lack-of-fit test, beside the paper's test.

python -m tests.benchmarks.inference_lack_of_fit
"""

import argparse

from tests.benchmarks.markdown_tables import format_percent, print_row
from tests.simulations.lack_of_fit import (
    NULLS,
    get_rejections,
    is_reversed_slope_ranked_first,
    simulate_root_tests,
)
from tests.simulations.processes import ALL_PROCESSES


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 5000, 50_000])
    parser.add_argument("--samples", type=int, nargs="+", default=[1000, 500, 200])
    arguments = parser.parse_args()
    for name, process in NULLS.items():
        for row_count, samples in zip(arguments.sizes, arguments.samples, strict=True):
            rejected = get_rejections(simulate_root_tests(process, row_count, samples))
            if (name, row_count) == ("independent", arguments.sizes[0]):
                print_row("variables", "rows", "samples", *rejected, header=True)
            print_row(
                name,
                f"{row_count:,}",
                f"{samples:,}",
                *map(format_percent, rejected.values()),
            )
    flips = simulate_root_tests(
        ALL_PROCESSES["slope flip"], 500, min(arguments.samples[0], 500)
    )
    for column in "pvalue_lack_of_fit", "pvalue":
        first = format_percent(is_reversed_slope_ranked_first(flips, column))
        print(f"\n{column} ranks a flipped slope first in {first}% of samples of 500.")


if __name__ == "__main__":
    run_benchmark()
