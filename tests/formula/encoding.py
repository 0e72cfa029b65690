import numpy as np
import pandas as pd
from patsy import EvalEnvironment

from lotustree.formula.training import encode


def simulate_small_data(row_count=60, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "z": rng.uniform(1, 5, row_count),
            "k": rng.integers(0, 4, row_count),
            "g": rng.choice(["a", "b", "c"], row_count).astype(object),
            "h": rng.choice(["p", "q"], row_count).astype(object),
            "y": np.arange(row_count) % 2,
        }
    )


def encode_formula(formula, data=None, **options):
    data = simulate_small_data() if data is None else data
    return encode(formula, data, env=EvalEnvironment.capture(1), **options)


def get_design_matrix(encoder, rows):
    names = [regressor.name for regressor in encoder.regressors]
    return pd.DataFrame(rows.columns[: len(names)].T, columns=names)
