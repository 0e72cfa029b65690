"""Reference calculations with statsmodels, independent of lotustree."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.stats import rankdata

from lotustree import lotus
from tests.simulations.processes import ALL_PROCESSES


def fit_simulated(name, row_count, seed=0, data=None, **options):
    """Return a simulated dataset and the tree fitted to it."""
    process = ALL_PROCESSES[name]
    data = process.draw_sample(row_count, seed) if data is None else data
    model = lotus(process.formula, data, offset=process.offset)
    return data, model.fit(**{"n_jobs": 1} | process.options | options)


def fit_reference_glm(y, *blocks, offset=None, **options):
    x = np.column_stack(blocks).astype(float)
    return sm.GLM(np.asarray(y), x, sm.families.Binomial(), offset=offset).fit(
        tol=1e-11, **options
    )


def encode_dummies(values):
    return pd.get_dummies(np.asarray(values)).to_numpy(float)


def encode_quintiles(values):
    return encode_dummies(np.floor(5 * (rankdata(values) - 0.5) / len(values)))


def make_interactions(groups, x):
    x = np.asarray(x).reshape(len(groups), -1)
    return np.column_stack([x * group[:, None] for group in groups.T])
