"""Chan and Loh's Table 10: ten-fold deviance and squared error on public datasets.

python -m tests.benchmarks.accuracy [--tables ...] [--methods ...] [--resume FILE]

`--tables` takes dataset names, or the sets "paper", "trial" and "reserved".
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from lotustree import lotus
from tests.benchmarks.datasets import (
    RESERVED_DATASETS,
    TUNING_DATASETS,
    list_paper_datasets,
    load_benchmark_dataset,
)
from tests.public_datasets import load_manifest


def run_lotus(formula, train, test, **options):
    results = lotus(formula, train).fit(**options)
    linear_predictor = results.predict(test, which="linear")
    if "preset" not in options:  # no held-out scores set the size
        return linear_predictor, results.n_leaves, np.nan
    sizes = results.pruning_table
    best = sizes.loc[sizes.score.idxmin()]
    sizes_within_1se = sizes.n_leaves[sizes.score <= best.score + best.score_se]
    return (
        linear_predictor,
        results.n_leaves,
        min(sizes_within_1se.min(), results.n_leaves),
    )


def convert_categories(formula, train, test):
    """Return the predictors, with those that are not quantitative as categories."""
    roles = lotus(formula, train).roles
    combined = pd.concat([train, test])[list(roles)]
    combined = combined.astype(
        {x: "category" for x, role in roles.items() if role in "co"}
    )
    return combined.iloc[: len(train)], combined.iloc[len(train) :]


def run_ridge(formula, train, test):
    from sklearn.linear_model import LogisticRegression

    x, x_test = convert_categories(formula, train, test)
    numeric = x.select_dtypes("number")

    def build_design(rows):
        scaled = (rows[numeric.columns] - numeric.mean()) / numeric.std().replace(0, 1)
        return pd.get_dummies(rows.assign(**scaled.fillna(0)), dtype=float).to_numpy()

    model = LogisticRegression(max_iter=2000).fit(build_design(x), train.y)
    return model.decision_function(build_design(x_test)), np.nan, np.nan


def run_lightgbm(formula, train, test):
    """Stop early on a fifth of the rows, and then refit on all of them."""
    import lightgbm

    x, x_test = convert_categories(formula, train, test)
    is_held_out = np.random.default_rng(0).permutation(len(x)) % 5 == 0
    settings = {"objective": "binary", "learning_rate": 0.05, "verbose": -1}
    early_stopped = lightgbm.train(
        settings,
        lightgbm.Dataset(x[~is_held_out], train.y[~is_held_out]),
        2000,
        [lightgbm.Dataset(x[is_held_out], train.y[is_held_out])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    model = lightgbm.train(
        settings, lightgbm.Dataset(x, train.y), early_stopped.best_iteration
    )
    return model.predict(x_test, raw_score=True), np.nan, np.nan


METHODS = {
    "default": run_lotus,
    "simple": partial(run_lotus, preset="paper", node_model="simple"),
    "multiple": partial(run_lotus, preset="paper"),
    "accurate_simple": partial(run_lotus, preset="accurate", node_model="simple"),
    "accurate": partial(run_lotus, preset="accurate"),
    "ridge": run_ridge,
    "lightgbm": run_lightgbm,
}


def cross_validate(name, method):
    data, formula = load_benchmark_dataset(name)
    fold = np.random.default_rng(0).permutation(len(data)) % 10
    linear_predictor, sizes, start = np.zeros(len(data)), [], time.perf_counter()
    for index in range(10):
        linear_predictor[fold == index], *size = METHODS[method](
            formula, data[fold != index], data[fold == index]
        )
        sizes.append(size)
    leaves, leaves_1se = np.mean(sizes, axis=0)
    return {
        "table": name,
        "method": method,
        "rows": len(data),
        "deviance": np.mean(2 * np.logaddexp(0, (1 - 2 * data.y) * linear_predictor)),
        "squared_error": np.mean((data.y - expit(linear_predictor)) ** 2),
        "leaves": leaves,
        "leaves_1se": leaves_1se,
        "seconds": (time.perf_counter() - start) / 10,
    }


def get_published_results(names, prefix):
    """Return the paper's results for the datasets in `names` that it reports."""
    columns = {"logist": "LOGIST", "lotus_s": "LOTUS(S)", "lotus_m": "LOTUS(M)"}
    names = [name for name in names if name not in TUNING_DATASETS | RESERVED_DATASETS]
    figures = {
        label: {
            name: load_manifest()[name]["paper"][f"{prefix}_{key}"] for name in names
        }
        for key, label in columns.items()
    }
    return pd.DataFrame(figures) if names else pd.DataFrame()


def print_report(results, names, methods):
    def pivot_measure(measure):
        values = results.pivot(index="table", columns="method", values=measure)
        return values.loc[names, methods].dropna(axis=1, how="all")

    size = pivot_measure("rows").iloc[:, 0]
    size_groups = {"all": size > 0, "small": size < 2000, "large": size >= 2000}
    for measure, prefix in ("deviance", "dev"), ("squared_error", "mse"):
        values = pivot_measure(measure).join(get_published_results(names, prefix))
        print(f"\n{measure}\n{values.round(3).to_string()}")
        for base in values.columns.intersection(["LOGIST", "ridge", "lightgbm"]):
            ratios = values.div(values[base], axis=0)
            means = pd.DataFrame(
                {index: ratios[rows].mean() for index, rows in size_groups.items()}
            )
            means["worst"] = ratios.max()
            print(f"\nmean ratio to {base}\n{means.T.round(3).to_string()}")
    if {"accurate", "ridge", "lightgbm"} <= set(methods):
        relative = pivot_measure("deviance").div(
            pivot_measure("deviance").ridge, axis=0
        )
        gain = (1 - relative[size_groups["large"]]).mean()
        relative_gain = gain.accurate / gain.lightgbm
        print(f"\nLarge datasets: {relative_gain:.0%} of LightGBM's gain over ridge.")
    for measure in "leaves", "leaves_1se", "seconds":
        print(f"\n{measure}\n{pivot_measure(measure).round(3).to_string()}")


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=["paper"])
    parser.add_argument("--methods", nargs="+", default=[*METHODS], choices=METHODS)
    parser.add_argument("--resume", type=Path, help="a CSV file that keeps results")
    args = parser.parse_args()
    sets = {
        "paper": list_paper_datasets,
        "trial": TUNING_DATASETS.keys,
        "reserved": RESERVED_DATASETS.keys,
    }
    names = [x for key in args.tables for x in (sets[key]() if key in sets else [key])]
    can_resume = args.resume and args.resume.exists()
    rows = pd.read_csv(args.resume).to_dict("records") if can_resume else []
    completed = {(row["table"], row["method"]) for row in rows}
    for name in names:
        for method in args.methods:
            if (name, method) not in completed:
                rows.append(cross_validate(name, method))
                if args.resume:
                    pd.DataFrame(rows).to_csv(args.resume, index=False)
    print_report(pd.DataFrame(rows), names, args.methods)


if __name__ == "__main__":
    run_benchmark()
