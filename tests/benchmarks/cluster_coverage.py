"""Coverage and width of default 95% intervals with 5, 10 and 30 clusters.

python -m tests.benchmarks.cluster_coverage

The target of an interval is its coefficient in a large sample from the same process,
with the fitted tree held fixed. The latent errors have an intraclass correlation of
0.2, and the marginal probabilities are exactly logistic.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from lotustree import cart_logit, lotus
from lotustree.glm.logistic import fit_logistic
from tests.benchmarks.markdown_tables import print_row

FORMULA = "y ~ within + between | z"
METHODS = {"lotus": lotus, "cart_logit": cart_logit}
SLOPES = {"within": 0.7, "between": 0.4}
_INTRACLASS_CORRELATION, _STEP = 0.2, 2.0
_ROW_COUNT, _MAX_SIZE_RATIO, _POPULATION_SIZE = 1000, 20, 20_000
_TERM_KINDS = ["intercepts", *SLOPES]


def draw_clusters(rng, sizes, has_split):
    """Return rows with their true mean, in clusters of the given `sizes`."""
    site = np.repeat(np.arange(len(sizes)), sizes)
    within, z, noise = rng.normal(size=(3, len(site)))
    between, effect = rng.normal(size=(2, len(sizes)))[:, site]
    data = pd.DataFrame({"site": site, "within": within, "between": between, "z": z})
    log_odds = data[list(SLOPES)] @ pd.Series(SLOPES)
    mean = expit(log_odds + has_split * _STEP * ((z > 0) - 0.5))
    latent = np.sqrt([_INTRACLASS_CORRELATION, 1 - _INTRACLASS_CORRELATION]) @ [
        effect,
        noise,
    ]
    return data.assign(mean=mean, y=(ndtr(latent) < mean) * 1)


def fit_population(x, mean):
    """Return the intercept and slopes that best fit the true probabilities `mean`."""
    y, weights = np.repeat([1.0, 0.0], len(mean)), np.append(mean, 1 - mean)
    fit = fit_logistic(np.tile(x, 2), y, weights)
    return np.append(fit.intercept - fit.slopes @ fit.centers, fit.slopes)


def compute_targets(results, method, population):
    nodes = results.predict(population, which="node").to_numpy()
    x, mean = population[list(SLOPES)].to_numpy().T, population["mean"].to_numpy()
    if method == "cart_logit":
        return fit_population(np.vstack([np.c_[results.leaves[1:]] == nodes, x]), mean)
    return np.concatenate(
        [fit_population(x[:, nodes == k], mean[nodes == k]) for k in results.leaves]
    )


def simulate_intervals(method, sizes, has_split, seeds):
    """Return each interval's sample, kind of term, coverage, width and leaf count."""
    population = draw_clusters(
        np.random.default_rng(0), np.ones(_POPULATION_SIZE, int), has_split
    )
    frames = []
    for seed in seeds:
        data = draw_clusters(np.random.default_rng(seed), sizes, has_split)
        results = METHODS[method](FORMULA, data).fit(groups="site", n_jobs=1)
        lower, upper = results.conf_int().to_numpy().T
        targets = compute_targets(results, method, population)
        terms = results.params.index.get_level_values(-1)
        columns = {
            "kind": terms.where(terms.isin(SLOPES), "intercepts"),
            "is_covered": (lower <= targets) & (targets <= upper),
            "width": upper - lower,
            "leaf_count": results.n_leaves,
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, keys=range(len(frames)), names=["sample", "term"])


def format_coverage(intervals):
    """Format the mean of the samples' coverage, with its standard error."""
    coverage = 100 * intervals.groupby("sample").is_covered.mean()
    return f"{coverage.mean():.1f} ± {coverage.sem():.1f}"


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1000)
    arguments = parser.parse_args()
    header = "method", "clusters", "sizes", "true split", "leaves", "all"
    print_row(*header, *_TERM_KINDS, header=True)
    for method, cluster_count, is_unequal, has_split in product(
        arguments.methods, (5, 10, 30), (False, True), (False, True)
    ):
        shares = np.geomspace(1, _MAX_SIZE_RATIO**is_unequal, cluster_count)
        sizes = np.ceil(_ROW_COUNT * shares / shares.sum()).astype(int)
        cell = arguments.seed, cluster_count, is_unequal, has_split
        seeds = [[*cell, sample] for sample in range(arguments.samples)]
        intervals = simulate_intervals(method, sizes, has_split, seeds)
        by_kind = [intervals[intervals.kind == kind] for kind in _TERM_KINDS]
        print_row(
            method,
            str(cluster_count),
            "unequal" if is_unequal else "equal",
            "yes" if has_split else "no",
            f"{intervals.groupby('sample').leaf_count.first().mean():.2f}",
            format_coverage(intervals),
            *(f"{format_coverage(i)} ({i.width.median():.2f})" for i in by_kind),
        )


if __name__ == "__main__":
    run_benchmark()
