"""Datasets and fitted trees for testing summaries and plots."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from lotustree import datasets, lotus

BIRTH_FORMULA = "low ~ n(age)+n(lwt)+c(race)+c(smoke)+c(ht)+c(ui)+s(ptl)+s(ftv)"
NAMES = ["<b>dose</b> $x_1$", "50% & #1 {a}", 'site\'s "name"', "y_$ok$"]
LEVELS = ["<i>a</i>", "$b_2$ ^~", "100% c\\d", 'it\'s "é" `q`', "e--f, [g]"]


def simulate_slope_reversal(row_count=800, seed=0):
    """Return a DataFrame in which the slope of x changes sign with g."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"x": rng.normal(size=row_count), "z": rng.uniform(1, 9, row_count)}
    )
    data["g"], data["t"] = (
        rng.choice(["a", "b", "c"], row_count),
        rng.integers(0, 2, row_count),
    )
    log_odds = np.where(data["g"] == "a", 1.5 + data["x"], -0.5 - data["x"])
    return data.assign(
        y=(rng.random(row_count) < expit(log_odds + data["t"] / 2)).astype(int)
    )


def simulate_markup_data(row_count=1500):
    """Return a DataFrame with markup in its names and levels, and its formula."""
    rng = np.random.default_rng(0)
    dose, other, site = (
        rng.normal(size=row_count),
        rng.normal(size=row_count),
        rng.integers(0, 5, row_count),
    )
    event = rng.random(row_count) < expit(np.where(site < 2, 2 * dose + 1, -dose - 1))
    columns = dose, other, np.array(LEVELS)[site], np.where(event, "yes", "no")
    first, second, third, response = (f"Q({name!r})" for name in NAMES)
    formula = f"{response} ~ n({first}) + n({second}) + c({third})"
    return pd.DataFrame(dict(zip(NAMES, columns, strict=True))), formula


@cache
def fit_birth_tree():
    """Fit Figure 1 of Chan and Loh (2004), with unadjusted Wald standard errors."""
    return (
        lotus(BIRTH_FORMULA, datasets.birth())
        .fit(preset="paper", selection="ignore")
        .prune(2)
    )


@cache
def fit_markup_tree():
    data, formula = simulate_markup_data()
    return lotus(formula, data).fit(selection="ignore").prune(3)
