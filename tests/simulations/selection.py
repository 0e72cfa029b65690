"""The variable-selection experiments of Chan and Loh (2004)."""

import numpy as np
import pandas as pd
from scipy.special import expit

from lotustree import lotus

ROWS = 500
NAMES = ["x1", "x2", "x3", "x4", "x5"]
# The paper's Table 3.
MODELS = {
    "Null": lambda x: 0 * x.x1,
    "Jump": lambda x: 1 + 0.7 * (x.x1 > 0),
    "Quadratic": lambda x: 1 + 0.08 * x.x1**2,
    "Cubic": lambda x: 1 + 0.02 * x.x1**3,
    "Linear": lambda x: 1 + 0.8 * x.x2,
    "Linquad": lambda x: -1.5 + x.x2 + x.x3**2,
    "Linlin": lambda x: -1 + x.x2 + x.x3,
    "Linlinquad": lambda x: -1 - 0.1 * x.x1**2 + x.x2 + x.x3,
}


def draw_power_sample(rng, model):
    data = pd.DataFrame(
        {
            "x1": rng.choice([-3, -1, 1, 3], ROWS),
            "x2": rng.exponential(size=ROWS),
            "x3": rng.normal(size=ROWS),
            "x4": rng.normal(rng.integers(0, 2, ROWS)),
            "x5": rng.integers(0, 2, ROWS),
        }
    )
    return data.assign(y=rng.binomial(1, expit(MODELS[model](data))))


def draw_bias_sample(rng, dependence):
    """Draw from the paper's Tables 4 and 5."""
    t, w = rng.choice([-3, -1, 1, 3], ROWS), rng.exponential(size=ROWS)
    z, ten = rng.normal(size=ROWS), rng.integers(1, 11, ROWS)
    third = {"none": z, "weak": t + w + z, "strong": w + 0.1 * z}[dependence]
    fourth = rng.integers(1, 6, ROWS)
    if dependence != "none":
        fourth = (rng.random(ROWS) * ten / 2).astype(int) + 1
    data = pd.DataFrame(dict(zip(NAMES, [t, w, third, fourth, ten], strict=True)))
    return data.assign(y=rng.integers(0, 2, ROWS))


def estimate_selection_rates(draw, roles, samples, node_model="multiple"):
    """Return how often each variable has the least p-value at the root."""
    formula = "y ~ " + "+".join(f"{r}({x})" for r, x in zip(roles, NAMES, strict=True))
    rng, picked = np.random.default_rng(0), np.zeros(len(NAMES))
    for _ in range(samples):
        model = lotus(formula, draw(rng))
        results = model.fit(preset="paper", node_model=node_model, max_depth=0, cv=None)
        picked[results.split_tests.pvalue.argmin()] += 1
    return pd.Series(picked / samples, NAMES)


def estimate_power(model, adjusted, samples):
    # A variable that only splits gets the plain chi-square test.
    roles = "nnnns" if adjusted else "sssss"
    return estimate_selection_rates(
        lambda rng: draw_power_sample(rng, model), roles, samples
    )


def estimate_bias(third, node_model, dependence, samples):
    roles = f"nn{third}cc"
    return estimate_selection_rates(
        lambda rng: draw_bias_sample(rng, dependence), roles, samples, node_model
    )
