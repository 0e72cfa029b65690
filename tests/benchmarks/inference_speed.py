"""What the summary, with its bootstrap, costs beside the fit alone.

python -m tests.benchmarks.inference_speed
"""

import argparse
import time

from lotustree import lotus
from tests.benchmarks.markdown_tables import print_row
from tests.public_datasets import load_dataset


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default_datasets = ["birth", "california", "letter_v", "adult"]
    parser.add_argument("tables", nargs="*", default=default_datasets)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="CPU time on one thread")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu else time.perf_counter
    names = "leaves", "replicates", "fit, s", "with summary, s", "ratio"
    print_row("table", *names, header=True)
    for name in arguments.tables:
        data, formula = load_dataset(name)
        model, times = lotus(formula, data), []
        for _ in range(arguments.repeats):
            start = clock()
            results = model.fit(preset="paper", n_jobs=1 if arguments.cpu else -1)
            fit_end = clock()
            # One leaf needs no bootstrap, and so would prove nothing.
            results = results.prune(2) if results.n_leaves == 1 else results
            results.summary().as_text()
            times.append((fit_end - start, clock() - start))
        fit_time, total_time = map(min, zip(*times, strict=True))
        sizes = (
            str(results.n_leaves),
            str(results._model.selection_adjustment.replicates),
        )
        print_row(
            name,
            *sizes,
            f"{fit_time:.3f}",
            f"{total_time:.3f}",
            f"{total_time / fit_time:.1f}",
        )


if __name__ == "__main__":
    run_benchmark()
