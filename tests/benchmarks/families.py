"""Recovery, coverage and false splits for each family, and the gain from shared().

python -m tests.benchmarks.families [--parts recovery size shared] [--samples N]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm

from lotustree import lotus
from tests.benchmarks.markdown_tables import print_row
from tests.benchmarks.recovery import FIRST_SEED
from tests.planted_trees import PROCESSES, is_recovered, simulate_process
from tests.simulations.families import FAMILIES, draw_response

PROCESS_NAMES = ["no split", "step", "opposite slopes", "level sets"]
ROW_COUNT, POPULATION_SIZE = 1000, 5000


def simulate_family(name, process_name, row_count, seed):
    """Return the data, formula, true leaves and true means of a planted tree."""
    process = PROCESSES[process_name]
    data, formula, leaves = simulate_process(process, row_count, seed)
    coefficients = np.tile([-0.5, 0.7, -0.5, 0.4], (len(process.shifts), 1))
    for leaf_coefficients, shift in zip(coefficients, process.shifts, strict=True):
        leaf_coefficients[: len(shift)] += shift
    design = sm.add_constant(data[["x1", "x2", "x3"]]).to_numpy()
    # This scale gives the other links about as much information as the logit has.
    predictor = 0.6 * np.sum(design * coefficients[leaves], axis=1)
    data["y"] = draw_response(name, predictor, np.random.default_rng([seed, 1]))
    return data, formula, leaves, FAMILIES[name].link.inverse(predictor)


def measure_coverage(results, name, population, means):
    """Return the proportion of intervals that hold their leaf's large-sample fit."""
    nodes, limits = results.predict(population, "node").to_numpy(), results.conf_int()
    design = sm.add_constant(population[["x1", "x2", "x3"]]).to_numpy()
    targets = np.concatenate(
        [
            sm.GLM(means[nodes == leaf], design[nodes == leaf], FAMILIES[name])
            .fit(results.params[leaf].to_numpy(), maxiter=4, scale=1.0)
            .params
            for leaf in limits.index.unique("node")
        ]
    )
    return np.mean((limits[0] <= targets) & (targets <= limits[1]))


def format_mean(values):
    percentages = 100 * pd.Series(values, dtype=float)
    return f"{percentages.mean():.1f} ± {percentages.sem():.1f}"


def print_recovery(seeds):
    print_row("family", *PROCESS_NAMES, header=True)
    for name in list(FAMILIES)[1:]:
        cells = []
        for process_name in PROCESS_NAMES:
            population, _, _, means = simulate_family(
                name, process_name, POPULATION_SIZE, 0
            )
            recovered, covered = [], []
            for seed in seeds:
                data, formula, leaves, _ = simulate_family(
                    name, process_name, ROW_COUNT, seed
                )
                results = lotus(formula, data, family=FAMILIES[name]).fit()
                recovered.append(is_recovered(leaves, results.predict(which="node")))
                covered.append(measure_coverage(results, name, population, means))
            cells.append(f"{100 * np.mean(recovered):.0f}; {format_mean(covered)}")
        print_row(name, *cells)


def fit_misspecified(scenario, seed):
    """Fit data with one true model for the mean, and a variance that it omits."""
    data, formula, _, means = simulate_family("poisson", "no split", ROW_COUNT, seed)
    rng = np.random.default_rng([seed, 2])
    if scenario == "overdispersed counts":
        data["y"] = rng.poisson(rng.gamma(0.5, 10 * means))
        return lotus(formula, data, family=FAMILIES["poisson"]).fit()
    if scenario == "heteroscedastic errors":
        data["y"] = rng.normal(np.log(means), np.exp(0.5 * data.z1 + 0.3 * data.x1))
        return lotus(formula, data, family=FAMILIES["gaussian"]).fit()
    if scenario == "overdispersed table":
        table = data.head(100)
        events = rng.binomial(30, rng.beta(10 * means[:100], 10))
        table = table.assign(yes=events, no=30 - events)
        return lotus(formula.replace("y", "yes + no", 1), table).fit()
    data["y"] = draw_response("logit", np.log(means), rng)
    weights = rng.lognormal(0.5 * data.z1, 0.8)
    return lotus(formula, data, sampling_weights=weights).fit()


def print_size(seeds):
    print_row("scenario", "split, %", header=True)
    for scenario in (
        "overdispersed counts",
        "heteroscedastic errors",
        "survey weights",
        "overdispersed table",
    ):
        is_split = [fit_misspecified(scenario, seed).n_leaves > 1 for seed in seeds]
        print_row(scenario, format_mean(is_split))


def print_shared(seeds):
    """Compare the intervals of five common slopes, beside one slope that differs."""
    names, slopes = list("abcde"), pd.Series([0.5, -0.5, 0.3, -0.3, 0], list("abcde"))
    print_row(
        "common slopes", "coverage, %", "mean width", "two leaves, %", header=True
    )
    for terms in " + ".join(names), f"shared({' + '.join(names)})":
        covered, widths, leaf_counts = [], [], []
        for seed in seeds:
            rng = np.random.default_rng(seed)
            data = pd.DataFrame(
                rng.normal(size=(ROW_COUNT, 8)), columns=[*names, "x", "z", "w"]
            )
            predictor = data[names] @ slopes + data.x * np.where(data.z > 0, 0.9, -0.3)
            data["y"] = draw_response("logit", predictor, rng)
            results = lotus(f"y ~ x + {terms} | z + w", data).fit()
            limits = results.conf_int().droplevel("node").loc[names]
            truth = slopes[limits.index].to_numpy()
            covered.append(np.mean((limits[0] <= truth) & (truth <= limits[1])))
            widths.append(np.mean(limits[1].to_numpy() - limits[0].to_numpy()))
            leaf_counts.append(results.n_leaves == 2)
        print_row(
            terms,
            format_mean(covered),
            f"{np.mean(widths):.3f}",
            format_mean(leaf_counts),
        )


def run_benchmark():
    parts = {"recovery": print_recovery, "size": print_size, "shared": print_shared}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=[*parts], choices=parts)
    parser.add_argument("--samples", type=int, default=100)
    arguments = parser.parse_args()
    # The population's means are fitted exactly, which statsmodels calls separation.
    warnings.filterwarnings("ignore", module="statsmodels")
    for part in arguments.parts:
        parts[part](range(FIRST_SEED, FIRST_SEED + arguments.samples))


if __name__ == "__main__":
    run_benchmark()
