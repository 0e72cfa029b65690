"""Seven data-generating processes, named as in Steinberg and Cardell's slides.

The slides give no formulas. The first process reproduces their figures; the others
are ours, scaled so that the true model's log-likelihood is near theirs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit


class Process(NamedTuple):
    name: str
    n_variables: int
    compute_log_odds: Callable  # takes an array of shape (variables, rows)
    missing: float = 0.0  # the proportion of each variable missing at random
    informative: bool = False


def _compute_bands(x):
    return np.array([0.9, -0.8, 0.5, -0.5])[np.digitize(abs(x[0]), [0.3, 0.8, 1.4])]


def _compute_slope_and_steps(x):
    return 0.85 * x[0] + 0.4 * (x[0] > 0.5) - 0.5 * ((x[0] > -1) & (x[0] < -0.3))


def _compute_slopes(x):
    return np.array([0.75, 0.6, 0.4, -0.3, 0.4]) @ x


def _compute_slopes_and_cells(x):
    cells = 1.5 * ((x[0] > 0) & (x[3] < 0.3)) - 1.2 * ((x[1] < -0.5) & (x[2] > -0.3))
    return 0.8 * _compute_slopes(x) + cells - 0.2


def _compute_waves(x):
    return (
        np.sin(3 * x[0]) + 0.7 * x[1] * np.tanh(2 * x[2]) + 0.5 * np.cos(2 * x[3]) - 0.3
    )


def _compute_quadratic(x):
    return _compute_slopes(x) + 0.3 * x[0] * x[3] + 0.2 * (x[1] ** 2 - 1)


PROCESSES = {
    1: Process("logit, one variable", 1, lambda x: x[0]),
    2: Process("tree, one variable", 1, _compute_bands),
    3: Process("hybrid, one variable", 1, _compute_slope_and_steps),
    4: Process("logit, missing values", 5, _compute_slopes, 0.3),
    5: Process("hybrid, missing values", 5, _compute_slopes_and_cells, 0.3),
    6: Process("smooth, missing values", 5, _compute_waves, 0.3),
    7: Process(
        "complex logit, informative missingness", 5, _compute_quadratic, 0.3, True
    ),
}


def draw_sample(process, row_count, rng):
    """Return a DataFrame of the outcome `y`, the true probability `p`, and x1, x2..."""
    # Standard normal, with a correlation of 0.3 so that surrogates are informative.
    x = 0.7**0.5 * rng.normal(size=(process.n_variables, row_count))
    x += 0.3**0.5 * rng.normal(size=row_count)
    log_odds = process.compute_log_odds(x)
    is_missing = rng.random(x.shape) < process.missing
    if process.informative:
        # Large values are more often missing, and missingness affects the outcome.
        is_missing[:2] = rng.random((2, row_count)) < expit(1.5 * x[:2] - 1.2)
        log_odds = (
            log_odds + 0.8 * is_missing[0] - 0.8 * (is_missing[1] & is_missing[2]) - 0.2
        )
    x[is_missing] = np.nan
    probability = expit(log_odds)
    columns = {f"x{j}": values for j, values in enumerate(x, 1)}
    return pd.DataFrame(
        {
            "y": (rng.random(row_count) < probability).astype(int),
            "p": probability,
            **columns,
        }
    )


def build_formula(process):
    return "y ~ " + " + ".join(f"x{j + 1}" for j in range(process.n_variables))
