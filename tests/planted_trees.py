"""Simulated data with a known tree, and the test of whether a fit recovered it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

MIN_RAND_INDEX = 0.7


@dataclass(frozen=True)
class Process:
    """A tree whose leaves each add `shifts[leaf]` to the first coefficients.

    The coefficients are the intercept and then the slopes of x1, x2 and so on.
    """

    get_leaf: Callable
    shifts: list
    regressor_count: int = 3
    intercept: float = -0.5
    bystander_correlation: float = 0.0
    level_count: int = 8


PROCESSES = {
    "no split": Process(lambda data: 0 * data.k, [[0]]),
    "step": Process(lambda data: data.z1 > 0.2, [[0], [1.0]]),
    "two steps": Process(
        lambda data: np.digitize(data.z1, [-0.5, 0.6]), [[-1.0], [0.4], [1.8]]
    ),
    "opposite slopes": Process(lambda data: data.flag == "b", [[0], [0, -1.2]]),
    "one slope of eight": Process(
        lambda data: data.z1 > 0, [[0], [0, 0, 0, 0, 1.0]], regressor_count=8
    ),
    "all slopes": Process(
        lambda data: data.z2 > -0.3,
        [[0], [0.5, -0.6, 0.6, -0.6, 0.6]],
        regressor_count=4,
    ),
    "tail threshold": Process(lambda data: data.z1 > 1.4, [[0], [2.0]]),
    "level sets": Process(lambda data: data.g.isin(["g1", "g4", "g6"]), [[0], [1.2]]),
    "level sets, slope": Process(
        lambda data: data.g.isin(["g0", "g3", "g5", "g6"]), [[0], [0, -1.3]]
    ),
    "step in a regressor": Process(lambda data: data.x1 > 0.3, [[0], [1.8]]),
    "nested": Process(
        lambda data: (data.z1 > -0.3) * (1 + (data.flag == "b")),
        [[-0.8], [0.8], [0.8, -1.4]],
    ),
    "four leaves": Process(
        lambda data: np.where(data.k > 2, 2 + (data.z2 > 0), data.z3 > 0.3),
        [[-1.4], [0.1], [1.0, -1.5], [1.6]],
        regressor_count=2,
    ),
    "checkerboard": Process(
        lambda data: 2 * (data.z1 > 0) + (data.z2 > 0), [[0], [1.5], [1.5], [0]]
    ),
    "rare events": Process(lambda data: data.z1 > 0.5, [[0], [1.6]], intercept=-4.0),
    "correlated bystanders": Process(
        lambda data: data.z1 > 0.2, [[0], [1.1]], bystander_correlation=0.7
    ),
    "noise factor of 200 levels": Process(
        lambda data: data.z1 > 0.2, [[0], [1.1]], level_count=200
    ),
}


def simulate_process(process, row_count, seed):
    """Return a dataset, its formula in partykit's form, and each row's true leaf."""
    rng = np.random.default_rng([seed, row_count])
    regressors = [f"x{j + 1}" for j in range(process.regressor_count)]
    data = pd.DataFrame(rng.normal(size=(row_count, len(regressors) + 3)))
    data.columns = [*regressors, "z1", "z2", "z3"]
    correlation = process.bystander_correlation
    for bystander, source in ("z2", "x1"), ("z3", "z1"):
        data[bystander] *= np.sqrt(1 - correlation**2)
        data[bystander] += correlation * data[source]
    data["k"] = rng.integers(0, 6, row_count)
    data["flag"] = rng.choice(["a", "b"], row_count)
    levels = [f"g{j}" for j in range(process.level_count)]
    data["g"] = pd.Categorical(rng.choice(levels, row_count))
    formula = f"y ~ {' + '.join(regressors)} | {' + '.join(data)}"

    coefficients = np.zeros((len(process.shifts), 1 + len(regressors)))
    coefficients[:] = process.intercept, *np.resize([0.7, -0.5, 0.4], len(regressors))
    for leaf_coefficients, shift in zip(coefficients, process.shifts, strict=True):
        leaf_coefficients[: len(shift)] += shift
    leaves = np.asarray(process.get_leaf(data), int)
    design = np.column_stack([np.ones(row_count), data[regressors]])
    probabilities = expit(np.sum(design * coefficients[leaves], axis=1))
    data["y"] = (rng.random(row_count) < probabilities).astype(int)
    return data, formula, leaves


def compute_adjusted_rand_index(first, second):
    """Return Hubert and Arabie's index of agreement between two partitions."""

    def count_pairs(counts):
        return np.sum(counts * (counts - 1.0)) / 2

    counts = pd.crosstab(np.asarray(first), np.asarray(second)).to_numpy()
    first_pairs, second_pairs = (count_pairs(counts.sum(axis)) for axis in (0, 1))
    expected = first_pairs * second_pairs / count_pairs(counts.sum())
    maximum = (first_pairs + second_pairs) / 2
    if maximum == expected:
        return 1.0
    return (count_pairs(counts) - expected) / (maximum - expected)


def is_recovered(true_leaves, fitted_leaves):
    """Return whether a fit has the true leaf count and nearly the true partition."""
    return bool(
        len(np.unique(true_leaves)) == len(np.unique(fitted_leaves))
        and compute_adjusted_rand_index(true_leaves, fitted_leaves) > MIN_RAND_INDEX
    )
