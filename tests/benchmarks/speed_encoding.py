"""The encoder and `predict`, against one statsmodels GLM on the same dataset."""

from functools import partial

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf

import lotustree
from lotustree import datasets, lotus
from tests.benchmarks.datasets import build_formula
from tests.benchmarks.timing import (
    measure_glm_time,
    measure_min_time,
    measure_peak_bytes,
    simulate_data,
)

FITS = {
    "lotus": {"cv": None, "max_depth": 5, "n_jobs": 1},
    "cart_logit": {"cv": None, "max_depth": 5},
    "mlrp": {"max_depth": 5},
}


def generate_datasets():
    yield "birth", datasets.birth().rename(columns={"low": "y"})
    yield "1,000,000 x 10", simulate_data(10**6, 10)
    yield "10% missing", simulate_data(200_000, 10, missing_rate=0.1)
    yield "5 text columns", simulate_data(200_000, 10, 5)
    yield "5 categoricals", simulate_data(200_000, 10, 5, dtype="category")
    yield "5,000 levels", simulate_data(200_000, 10, 2, 5000)
    yield "nullable", simulate_data(200_000, 10, missing_rate=0.1).convert_dtypes()
    yield "5,000 x 500", simulate_data(5000, 500)


def benchmark_encoding():
    print(f"{'encoding':<18}{'ms':>9}{'GLM fits':>10}{'memory':>8}")
    for name, data in generate_datasets():
        glm = measure_glm_time(data.filter(regex="^[^gy]"), data["y"])
        encode = partial(lotus, build_formula(data), data)
        elapsed = measure_min_time(encode)
        peak = measure_peak_bytes(encode) / (8 * data.size)
        print(f"{name:<18}{1000 * elapsed:9.2f}{elapsed / glm:10.3f}{peak:8.2f}")


def benchmark_prediction():
    print(f"\n{'predict / GLM':<32}{'1 row':>8}{'1,000,000':>11}")
    numeric_terms = " + ".join(f"x{j}" for j in range(10))
    data = simulate_data(10**6, 10, 2).assign(size=lambda frame: np.exp(frame["x2"]))
    for name, terms in {
        "2 numbers": "x0 + x1",
        "10 numbers": numeric_terms,
        "with text": f"{numeric_terms} + g0 + g1",
        "expressions": "x0 + center(x1) + np.log(size)",
    }.items():
        glm = smf.glm(
            f"y ~ {terms}", data[:20_000], family=sm.families.Binomial()
        ).fit()
        batches = data[:1], data
        glm_times = [
            measure_min_time(lambda x=x, glm=glm: glm.predict(x), 0.1) for x in batches
        ]
        role_terms = " + ".join(f"{'nb'[t[0] == 'g']}({t})" for t in terms.split(" + "))
        for method, options in FITS.items():
            results = getattr(lotustree, method)(
                f"y ~ {role_terms}", data[:20_000]
            ).fit(**options)
            results.predict(data[:1])
            ratios = [
                measure_min_time(
                    lambda rows=rows, results=results: results.predict(rows), 0.1
                )
                / glm_time
                for rows, glm_time in zip(batches, glm_times, strict=True)
            ]
            print(f"{method + ', ' + name:<32}{ratios[0]:8.2f}{ratios[1]:11.2f}")
