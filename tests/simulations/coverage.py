"""The coverage of the leaves' confidence intervals, in all three methods."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import logit, softmax

from lotustree import cart_logit, mlrp
from tests.simulations.processes import (
    ALL_PROCESSES,
    compute_true_params,
    draw_population,
    fit_process,
    fit_to_probabilities,
)

METHODS = ("lotus", "cart_logit", "mlrp")


def compute_class_probabilities(data):
    """Add a third class, whose log-odds against the first are x2 / 2."""
    return softmax(np.column_stack([0 * data.p, logit(data.p), data.x2 / 2]), axis=1)


@cache
def get_population_probabilities(name):
    return compute_class_probabilities(draw_population(name))


def fit_method(method, name, row_count, seed, **options):
    process = ALL_PROCESSES[name]
    if method == "lotus":
        return fit_process(process, row_count, seed, **options)
    data = process.draw_sample(row_count, seed)
    if method == "cart_logit":
        return cart_logit(process.formula, data).fit(n_jobs=1, **options)
    uniform = np.random.default_rng(seed).random((row_count, 1))
    data["y"] = (uniform > compute_class_probabilities(data).cumsum(axis=1)).sum(axis=1)
    return mlrp("y ~ x1 + x2 + z1 + z2 + c(g)", data).fit(n_jobs=1, **options)


def compute_lotus_targets(name, results):
    focus, terms = (
        results._model.parameters.focus,
        results.params.index.get_level_values(1),
    )
    targets = compute_true_params(results, name)
    if focus is not None:
        targets[~terms.isin(focus)] = np.nan
    return targets, results._model.unadjusted_standard_errors


def compute_hybrid_targets(name, results):
    rows, targets = draw_population(name), np.full(len(results.params), np.nan)
    if results.n_leaves > 1:
        nodes = results.predict(rows, which="node").to_numpy()
        dummies = np.array(results.leaves[1:])[:, None] == nodes
        x = np.vstack([np.ones(len(rows)), dummies, rows.x1, rows.x2])
        is_dummy = slice(1, results.n_leaves)
        targets[is_dummy] = fit_to_probabilities(x, rows.p.to_numpy(), 0)[is_dummy]
    return targets, results._model.coefficients.bse


def compute_mlrp_targets(name, results):
    nodes = results.predict(draw_population(name), which="node").to_numpy()
    sums = pd.DataFrame(get_population_probabilities(name)).groupby(nodes).sum()
    sums = sums.reindex(results.leaves).to_numpy()
    targets = np.log(sums[:, 1:] / sums[:, :1])
    return targets.ravel(), results._model.estimates.standard_errors.ravel()


def count_covering_intervals(name, results, method="lotus"):
    """Count the intervals that have a target, and the ones that cover it.

    Those are a focus's if there is one, and the dummies' in the hybrid.
    """
    targets, plain = {
        "lotus": compute_lotus_targets,
        "cart_logit": compute_hybrid_targets,
        "mlrp": compute_mlrp_targets,
    }[method](name, results)
    lower, upper = results.conf_int().to_numpy().T
    error, shown = np.abs(results.params.to_numpy() - targets), ~np.isnan(targets)
    return {
        "leaves": results.n_leaves,
        "intervals": sum(shown),
        "default": np.sum((lower <= targets) & (targets <= upper)),
        "Wald": np.sum(error <= 1.96 * plain),
        "width": np.sum(results.bse.to_numpy() / plain, where=shown),
    }


def count_covering_contrasts(results):
    """Count the intervals for differences between two `lotus` leaves that cover 0."""
    size = len(results.params) // results.n_leaves
    contrasts = np.eye(size, len(results.params)) - np.eye(
        size, len(results.params), size
    )
    errors = np.abs(contrasts @ results.params.to_numpy())
    adjusted = np.sqrt(
        np.diag(contrasts @ results.cov_params().to_numpy() @ contrasts.T)
    )
    plain = np.sqrt(contrasts**2 @ results._model.unadjusted_standard_errors**2)
    return {
        "leaves": results.n_leaves,
        "intervals": size,
        "default": np.sum(errors <= 1.96 * adjusted),
        "Wald": np.sum(errors <= 1.96 * plain),
        "width": np.sum(adjusted / plain),
    }


def estimate_coverage(trials, column="default"):
    """Return the coverage, and its standard error with trees as clusters."""
    proportion = trials[column].sum() / trials.intervals.sum()
    excess = trials[column] - proportion * trials.intervals
    return proportion, excess.std() * np.sqrt(len(trials)) / trials.intervals.sum()
