"""The level and power of the focus test, and the level of the homogeneity test.

python -m tests.benchmarks.inference_subgroups [--parts level power homogeneity]

The power is compared with that of R's partykit, on the same samples.
"""

import argparse
import subprocess

import numpy as np
import pandas as pd

from tests.benchmarks.markdown_tables import format_percent, print_row
from tests.benchmarks.recovery import FIRST_SEED, TIMEOUT_SECONDS
from tests.simulations.focus_studies import (
    NULL_STUDIES,
    SUBGROUP_STUDIES,
    fit_study,
    simulate_root_tests,
    simulate_study,
)
from tests.simulations.subgroups import HOMOGENEITY, simulate_homogeneity_tests

# The root's tests decide the split at the default level, 0.05. With this `alpha`, they
# are computed, and the slow search over cuts is skipped.
R_PROGRAM = """
suppressMessages(library(partykit))
data <- read.csv(file("stdin"), stringsAsFactors = TRUE)
data$arm <- factor(data$arm)
arguments <- commandArgs(TRUE)
for (rows in split(data, data$sample)) {
  tree <- glmtree(as.formula(arguments[1]), rows, family = binomial,
                  parm = as.integer(arguments[-1]), alpha = 1e-300)
  pvalues <- info_node(node_party(tree))$test["p.value", ]
  cat(if (min(pvalues) < 0.05) names(which.min(pvalues)) else "none", "\\n")
}
"""


def find_glmtree_root_variables(study, datasets):
    """Return the variable on which `glmtree` with `parm` would split each dataset."""
    stacked = pd.concat(datasets, keys=range(len(datasets)), names=["sample", None])
    parameters = {"trt": ["2"], "arm": ["2", "3"], "C(arm)[T.1]": ["2"]}[study.focus]
    formula = study.formula.replace("C(arm)", "arm")
    output = subprocess.run(
        ["Rscript", "-e", R_PROGRAM, formula, *parameters],
        input=stacked.reset_index("sample").to_csv(index=False),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=True,
    )
    return np.array(output.stdout.split())


def select_studies(studies, arguments):
    return [item for item in studies.items() if item[0] in arguments.studies]


def print_level(arguments):
    columns = "any `pvalue_adj`, %", "`pvalue` of z1, %", "of g, %", "of all five, %"
    print_row("study", "rows", *columns, header=True)
    for row_count, count in zip(arguments.sizes, arguments.samples, strict=True):
        for name, study in select_studies(NULL_STUDIES, arguments):
            seeds = range(FIRST_SEED, FIRST_SEED + count)
            rejects = simulate_root_tests(study, row_count, seeds) <= 0.05
            overall = rejects.drop(columns="pvalue_adj").mean(axis=1)
            indicators = rejects.pvalue_adj, rejects.z1, rejects.g, overall
            print_row(name, f"{row_count:,}", *map(format_percent, indicators))


def print_power(arguments):
    """Print how often the root splits on the true variable, or on any if none is."""
    print_row("study", "`lotus`, %", "`glmtree`, %", header=True)
    null_names = (
        "strong step",
        "confounder's slope differs",
        "another arm's interaction",
    )
    studies = SUBGROUP_STUDIES | {n: (NULL_STUDIES[n], None) for n in null_names}
    seeds = range(FIRST_SEED, FIRST_SEED + arguments.power_samples)
    for name, (study, variable) in select_studies(studies, arguments):
        datasets = [simulate_study(study, 1000, seed) for seed in seeds]
        fits = (fit_study(study, data, max_depth=1) for data in datasets)
        lotus_variables = pd.Series(
            [fit.nodes.split_variable[1] for fit in fits]
        ).fillna("none")
        peer = find_glmtree_root_variables(study, datasets)
        is_detected = (
            v == variable if variable else v != "none" for v in (lotus_variables, peer)
        )
        print_row(name, *map(format_percent, is_detected))


def print_homogeneity(arguments):
    columns = "trees split, %", "`pvalue`, %", "`pvalue_naive`, %"
    print_row("process", *columns, header=True)
    for name, case in HOMOGENEITY.items():
        outcomes = simulate_homogeneity_tests(*case, 1000, 150, arguments.n_boot)
        indicators = (
            outcomes["df"] > 0,
            outcomes.pvalue <= 0.05,
            outcomes.pvalue_naive <= 0.05,
        )
        print_row(name, *map(format_percent, indicators))


PARTS = {"level": print_level, "power": print_power, "homogeneity": print_homogeneity}


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", default=[*PARTS], choices=PARTS)
    names = [*NULL_STUDIES, *SUBGROUP_STUDIES]
    parser.add_argument("--studies", nargs="+", default=names, choices=names)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 8000])
    parser.add_argument("--samples", nargs="+", type=int, default=[500, 200])
    parser.add_argument("--power-samples", type=int, default=100)
    parser.add_argument("--n-boot", type=int, default=19)
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments)
        print()


if __name__ == "__main__":
    run_benchmark()
