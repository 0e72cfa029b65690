"""Steinberg and Cardell's Monte Carlo study, with lotustree's default beside it.

``python -m tests.benchmarks.hybrid_monte_carlo [--rows N ...] [--replicates R]``

`tests.simulations.hybrid_monte_carlo` describes the models.
"""

import argparse
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from tests.simulations.hybrid_monte_carlo import CELL_COLUMNS, run_replicate
from tests.simulations.hybrid_processes import PROCESSES

TARGETS = {2_000: 1.0, 20_000: 0.2}


def print_report(records):
    for measure, decimals in ("llf", 1), ("gains", 4), ("expected gains", 4):
        for name, group in records.groupby("sample"):
            means = group.pivot_table(
                measure, CELL_COLUMNS, "model", sort=False
            ).sort_index()
            print(f"\n{measure}, {name}\n{means.round(decimals).to_string(na_rep='')}")
    holdout = records[records["sample"] == "holdout"]
    first = holdout[holdout["process"] == 1].groupby(["rows", "model"], sort=False)
    print("\nThe first process on the holdout sample, with simulation errors")
    print(first[["llf", "gains"]].agg(["mean", "sem"]).round(4).to_string())
    llf = holdout.pivot_table("llf", [*CELL_COLUMNS, "replicate"], "model")
    excess = {}
    for cell, group in llf.groupby(CELL_COLUMNS):
        better = group[["cart", "cart_cv", "logit"]].mean().idxmax()
        ratios = 100 * (group[["slides", "default"]].div(group[better], axis=0) - 1)
        excess[cell] = {
            "replicates": len(group),
            "better": better,
            **ratios.mean(),
            "error": ratios["default"].sem(),
            "target": TARGETS.get(cell[0]),
        }
    print("\nHoldout deviance above that of the better of CART and logit, in percent")
    table = pd.DataFrame.from_dict(excess, orient="index").rename_axis(CELL_COLUMNS)
    print(table.round(2).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=list(TARGETS))
    parser.add_argument("--processes", type=int, nargs="+", default=list(PROCESSES))
    parser.add_argument("--replicates", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument(
        "--keep", type=Path, help="a CSV file to add to and resume from"
    )
    args = parser.parse_args()
    previous = [pd.read_csv(args.keep)] if args.keep and args.keep.exists() else []
    completed = {
        k for f in previous for k in zip(f.rows, f.process, f.replicate, strict=True)
    }
    jobs = [
        (row_count, process_id, index)
        for row_count in args.rows
        for process_id in args.processes
        for index in range(args.replicates)
        if (row_count, process_id, index) not in completed
    ]
    outputs = Parallel(args.jobs)(delayed(run_replicate)(*job) for job in jobs)
    records = pd.concat([*previous, *map(pd.DataFrame, outputs)])
    if args.keep:
        records.to_csv(args.keep, index=False)
    print_report(records)
