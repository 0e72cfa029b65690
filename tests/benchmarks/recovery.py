"""How often each package recovers a planted tree, with its default settings.

python -m tests.benchmarks.recovery [--methods ...] [--sizes ...] [--resume FILE]

The peers are slow, so they get only the first few samples of each cell. A peer that
fails, or exceeds `TIMEOUT_SECONDS`, is left out of its rate and counted.
"""

import argparse
import multiprocessing
import subprocess
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import lotustree
from tests.planted_trees import PROCESSES, is_recovered, simulate_process

# Constants were calibrated on seeds below this one.
FIRST_SEED = 1_000_000
TIMEOUT_SECONDS = 3600
SAMPLE_COUNTS = {
    "lotustree": {500: 200, 2000: 200, 10_000: 200},
    "glmtree": {500: 30, 2000: 8, 10_000: 1},
    "modeltrees": {500: 10, 2000: 2, 10_000: 1},
}
R_PROGRAM = """
suppressMessages(library(partykit))
data <- read.csv(file("stdin"), stringsAsFactors = TRUE)
for (rows in split(data, data$sample)) {
  fit <- function() glmtree(as.formula(commandArgs(TRUE)), rows, family = binomial)
  nodes <- tryCatch(predict(suppressWarnings(fit()), type = "node"), error = \\(e) NULL)
  cat(nodes, "\\n")
}
"""


def fit_lotustree(formula, datasets):
    fits = (lotustree.lotus(formula, data).fit() for data in datasets)
    return [results.predict(which="node") for results in fits]


def fit_glmtree(formula, datasets):
    stacked = pd.concat(datasets, keys=range(len(datasets)), names=["sample", None])
    output = subprocess.run(
        ["Rscript", "-e", R_PROGRAM, formula],
        input=stacked.reset_index("sample").to_csv(index=False),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=True,
    )
    return [line.split() for line in output.stdout.splitlines()]


def predict_modeltrees_nodes(formula, data):
    import modeltrees

    warnings.simplefilter("ignore")
    try:
        tree = modeltrees.glmtree(formula, data, family="binomial", n_jobs=1)
    except modeltrees.ModelTreesError:
        return []
    return tree.predict(data, type="node")


def fit_modeltrees(formula, datasets):
    with multiprocessing.Pool(1) as pool:
        tasks = [(formula, data) for data in datasets]
        return pool.starmap_async(predict_modeltrees_nodes, tasks).get(TIMEOUT_SECONDS)


METHODS = {
    "lotustree": fit_lotustree,
    "glmtree": fit_glmtree,
    "modeltrees": fit_modeltrees,
}


def measure_cell(method, process_name, row_count):
    """Return how many samples of one process and size were fitted and recovered."""
    seeds = FIRST_SEED + np.arange(SAMPLE_COUNTS[method][row_count])
    samples = [simulate_process(PROCESSES[process_name], row_count, s) for s in seeds]
    datasets, formulas, true_leaves = zip(*samples, strict=True)
    try:
        fitted_leaves = METHODS[method](formulas[0], datasets)
    except subprocess.TimeoutExpired, multiprocessing.TimeoutError:
        fitted_leaves = [[]] * len(samples)
    pairs = zip(true_leaves, fitted_leaves, strict=True)
    outcomes = [is_recovered(true, fitted) for true, fitted in pairs if len(fitted)]
    return {
        "method": method,
        "process": process_name,
        "rows": row_count,
        "failed": len(samples) - len(outcomes),
        "fitted": len(outcomes),
        "recovered": sum(outcomes),
    }


def print_report(cells):
    rate = cells["recovered"] / cells["fitted"]
    cells = cells.assign(rate=rate, variance=rate * (1 - rate) / cells["fitted"])
    rates = cells.pivot(index="process", columns=["rows", "method"], values="rate")
    rates = rates.reindex(PROCESSES).dropna(how="all").sort_index(axis=1)
    print((100 * rates).round().astype("Int64").to_string())
    for keys in ["rows", "method"], ["method"]:
        groups = cells.groupby(keys)
        summary = {
            "recovered, %": 100 * groups["rate"].mean(),
            "standard error": 100 * groups["variance"].sum() ** 0.5 / groups.size(),
            "failed fits": groups["failed"].sum(),
        }
        print(f"\n{pd.DataFrame(summary).round(1).to_string()}")


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=[*METHODS], choices=METHODS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[500, 2000, 10_000])
    parser.add_argument("--resume", type=Path, help="a CSV file that keeps results")
    arguments = parser.parse_args()
    is_resumed = arguments.resume and arguments.resume.exists()
    cells = pd.read_csv(arguments.resume).to_dict("records") if is_resumed else []
    finished = {(cell["rows"], cell["method"], cell["process"]) for cell in cells}
    for key in product(arguments.sizes, arguments.methods, PROCESSES):
        if key not in finished:
            row_count, method, process_name = key
            cells.append(measure_cell(method, process_name, row_count))
            if arguments.resume:
                pd.DataFrame(cells).to_csv(arguments.resume, index=False)
    print_report(pd.DataFrame(cells))


if __name__ == "__main__":
    run_benchmark()
