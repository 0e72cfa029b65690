"""Timers and simulated datasets for the speed benchmarks."""

import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm


def measure_min_time(call, time_budget=0.5):
    """Return the minimum wall time of `call` over about `time_budget` seconds."""
    times = []
    while sum(times) < time_budget * (1 if times[1:] else 5):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_interleaved(*timers, rounds=3):
    """Return each timer's minimum. Interleaving averages out background load."""
    return np.min([[timer() for timer in timers] for _ in range(rounds)], axis=0)


def measure_peak_bytes(call):
    """Return the peak traced memory of `call`. Compiled code allocates none."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure_glm_time(x, y):
    """Time one statsmodels GLM on a prebuilt, mean-imputed design matrix."""
    x = x.astype(float)
    design, y = sm.add_constant(x.fillna(x.mean()).to_numpy()), np.asarray(y)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return measure_min_time(lambda: sm.GLM(y, design, sm.families.Binomial()).fit())


def simulate_data(
    row_count,
    numeric_count,
    text_count=0,
    level_count=8,
    missing_rate=0.0,
    dtype=None,
    intercept=0.0,
):
    """Draw a dataset in which x0 reverses the slope of x1; the rest is noise."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(numeric_count, row_count))
    y = rng.logistic(size=row_count) < np.where(x[0] > 0, x[1], -x[1]) + intercept
    x[rng.random(x.shape) < missing_rate] = np.nan
    labels = np.array([f"level {k}" for k in range(level_count)], object)
    columns = {f"x{j}": values for j, values in enumerate(x)}
    for j in range(text_count):
        columns[f"g{j}"] = pd.Series(
            labels[rng.integers(level_count, size=row_count)], dtype=dtype
        )
    return pd.DataFrame({**columns, "y": 1 * y})
