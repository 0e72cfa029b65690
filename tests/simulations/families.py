"""Responses of every supported family, from any linear predictor."""

from copy import copy

import numpy as np
import pandas as pd
from statsmodels.genmod.families import (
    Binomial,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Poisson,
    links,
)


class CopyingDict(dict):
    """Returns copies, since statsmodels stores a table's trial counts in its family."""

    def __getitem__(self, name):
        return copy(super().__getitem__(name))


FAMILIES = CopyingDict(
    {
        "logit": Binomial(),
        "probit": Binomial(links.Probit()),
        "cloglog": Binomial(links.CLogLog()),
        "gaussian": Gaussian(),
        "poisson": Poisson(),
        "gamma": Gamma(links.Log()),
        "negative_binomial": NegativeBinomial(alpha=0.5),
    }
)


def draw_response(name, linear_predictor, rng):
    mean = FAMILIES[name].link.inverse(np.asarray(linear_predictor))
    if name == "gaussian":
        return rng.normal(mean)
    if name == "gamma":
        return rng.gamma(2, mean / 2)
    if name == "poisson":
        return rng.poisson(mean)
    if name == "negative_binomial":
        return rng.poisson(rng.gamma(2, mean / 2))
    return (rng.random(len(mean)) < mean).astype(int)


def simulate_two_leaves(name, seed=0, row_count=900):
    """Return data in which the intercept and the slope of x change at z = 0.2."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["x", "v", "z"])
    data["g"] = rng.choice(["a", "b", "c"], row_count)
    data["clinic"] = rng.integers(0, 60, row_count)
    data["weight"] = rng.uniform(1, 4, row_count)
    data["years"] = rng.uniform(0.5, 2, row_count)
    change = (data["z"] > 0.2) * (1 - data["x"])
    linear_predictor = -0.3 + 0.5 * data["x"] + 0.3 * data["v"] + change
    return data.assign(y=draw_response(name, linear_predictor, rng))
