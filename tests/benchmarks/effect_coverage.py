"""The coverage of the 95% intervals of `get_effects`, in searched subgroups.

python -m tests.benchmarks.effect_coverage
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from lotustree import LotusWarning, lotus
from tests.benchmarks.markdown_tables import format_percent, print_row
from tests.simulations.focus_studies import (
    NULL_STUDIES,
    SUBGROUP_STUDIES,
    simulate_study,
)

_HALF = SUBGROUP_STUDIES["half"][0]
# Each study, and the proportion of rows that lack the covariate x1.
STUDIES = {
    "no subgroup": (NULL_STUDIES["no marker"], 0),
    "half": (_HALF, 0),
    "a sixth": (SUBGROUP_STUDIES["a sixth"][0], 0),
    "half, confounder 20% missing": (replace(_HALF, confounding=1.0), 0.2),
}


def simulate_coverage(study, missing_proportion, row_count, seed):
    """Return the proportion of intervals that cover the effect in their own rows."""
    data = simulate_study(study, row_count, seed)
    risks = pd.DataFrame(
        {
            arm: expit(
                0.5 * (data.x1 - data.x2 - 1) + study.get_log_odds(data.assign(trt=arm))
            )
            for arm in (0, 1)
        }
    )
    is_missing = np.random.default_rng(seed).random(row_count) < missing_proportion
    with warnings.catch_warnings(action="ignore", category=LotusWarning):
        model = lotus(study.formula, data.assign(x1=data.x1.mask(is_missing)))
        results = model.fit(focus="trt", n_jobs=1)
    means = np.vstack(
        [risks.groupby(results.predict(which="node")).mean(), risks.mean()]
    )
    outcomes = {"split": float(results.n_leaves > 1)}
    for scale, operator in ("difference", np.subtract), ("ratio", np.divide):
        expected = operator(means[:, 1], means[:, 0])
        effects = results.get_effects("trt", scale)
        is_covered = (effects.lower <= expected) & (expected <= effects.upper)
        outcomes[f"leaf {scale}"] = is_covered.iloc[:-1].mean()
        outcomes[f"overall {scale}"] = float(is_covered.iloc[-1])
    outcomes["leaf difference if split"] = (
        outcomes["leaf difference"] if outcomes["split"] else np.nan
    )
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", nargs="+", default=[*STUDIES], choices=STUDIES)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--samples", type=int, default=300)
    arguments = parser.parse_args()
    for index, name in enumerate(arguments.studies):
        outcomes = pd.DataFrame(
            simulate_coverage(*STUDIES[name], arguments.rows, seed)
            for seed in range(arguments.samples)
        )
        if not index:
            print_row("study", *(f"{label}, %" for label in outcomes), header=True)
        print_row(name, *(format_percent(outcomes[c].dropna()) for c in outcomes))


if __name__ == "__main__":
    main()
