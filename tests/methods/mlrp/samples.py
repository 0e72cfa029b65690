"""Simulated datasets for MLRP, and reference implementations of its formulas."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import softmax, xlogy

from lotustree import datasets, mlrp

# The formula and the arguments of fit, for each model type.
MODEL_CASES = {
    "counts": ("y ~ x + z + g + o", {}),
    "covariates": ("y ~ n(x) + z + g + o", {}),
    "reduced": ("y ~ x + z + g + o", {"dimensions": 2}),
    "both": ("y ~ n(x) + z + g + o", {"dimensions": 1}),
}
LINE = np.array([[0.0], [0.8], [1.8]])
PLANE = np.array([[0, 0], [1.4, 0], [0.2, 1.3], [1.5, 1.4], [0.7, 0.6], [-0.5, 0.7]])


def compute_distance_probabilities(points, classes):
    """Return Ninaber's class probabilities, softmax(-squared distance)."""
    differences = np.asarray(points)[:, None] - np.asarray(classes)
    return softmax(-(differences**2).sum(axis=2), axis=1)


def draw_classes(rng, probabilities):
    return (probabilities.cumsum(axis=1) < rng.random((len(probabilities), 1))).sum(
        axis=1
    )


def compute_multinomial_deviance(y):
    counts = np.unique(y, return_counts=True)[1]
    return -2 * xlogy(counts, counts / len(y)).sum()


def simulate_mixed_data(seed, row_count=300, classes=4):
    """Return numeric, nominal and ordinal columns, each with missing values."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, row_count)).round(1)
    g, o = rng.integers(5, size=row_count), rng.integers(4, size=row_count)
    features = np.c_[x / 2, z > 0, g % 2, o > 1]
    logits = features @ rng.normal(0, 2, (4, classes))
    y = draw_classes(rng, softmax(logits - logits.mean(axis=0), axis=1))
    grades = ["low", "mid", "high", "top"]
    data = pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": np.array(list("pqrst"))[g],
            "o": pd.Categorical.from_codes(o, grades, ordered=True),
        }
    )
    data = data.mask(rng.random(data.shape) < 0.05)
    return data.assign(y=np.array(list("abcdefgh"))[y])


def simulate_grid_data(classes, row_count, seed=0):
    """Return rows with points on a grid spanning `classes`, and their probabilities."""
    rng = np.random.default_rng(seed)
    dimension_count = classes.shape[1]
    x = rng.integers(
        4 if dimension_count == 1 else 3, size=(row_count, dimension_count)
    )
    low, high = classes.min(axis=0) - 0.2, classes.max(axis=0) + 0.2
    probabilities = compute_distance_probabilities(
        low + (high - low) * x / x.max(), classes
    )
    return pd.DataFrame(x).add_prefix("x").assign(
        y=draw_classes(rng, probabilities)
    ), probabilities


@cache
def fit_case(kind):
    formula, options = MODEL_CASES[kind]
    return mlrp(formula, simulate_mixed_data(0)).fit(**options)


@cache
def fit_iris(**options):
    return mlrp("species ~ .", datasets.iris()).fit(**options)
