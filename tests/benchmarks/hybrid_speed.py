"""Time `cart_logit` against R's rpart and against one statsmodels GLM.

``python -m tests.benchmarks.hybrid_speed [--jobs N] [--repeats N] [TABLE ...]``

The GLM has the hybrid's regressors and no leaves. Its time excludes building the
design matrix, and rpart's excludes reading the data; ours includes encoding it.
"""

import argparse
import shutil
import timeit

import pandas as pd
import statsmodels.api as sm

from lotustree import cart_logit
from tests.benchmarks import rpart_peer
from tests.public_datasets import load_dataset, load_manifest

MIN_LEAF = 25


def measure_dataset(name, n_jobs, repeats):
    (data, formula), metadata = load_dataset(name), load_manifest()[name]
    regressors = data[metadata["quantitative"]].astype(float)
    design = sm.add_constant(regressors.fillna(regressors.mean())).to_numpy()
    y = data[metadata["response"]].to_numpy()

    def measure_min_time(call):
        call()
        return min(timeit.repeat(call, number=1, repeat=repeats))

    def fit_hybrid(**options):
        model = cart_logit(formula, data)
        return model.fit(min_leaf=MIN_LEAF, n_jobs=n_jobs, **options)

    glm = measure_min_time(lambda: sm.GLM(y, design, sm.families.Binomial()).fit())
    tree = measure_min_time(lambda: fit_hybrid(prune_on="tree", covariates=None))
    results = fit_hybrid()
    measurements = {
        "leaves": results.n_leaves,
        "fit() / GLM": measure_min_time(fit_hybrid) / glm,
        "final statsmodels fit / GLM": measure_min_time(results.glm) / glm,
    }
    if shutil.which("Rscript"):
        measurements["rpart / tree alone"] = (
            rpart_peer.measure_rpart_time(name, MIN_LEAF, repeats) / tree
        )
    return measurements


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables", nargs="*", default=["california", "letter_v", "adult"]
    )
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    rows = {
        name: measure_dataset(name, args.jobs, args.repeats) for name in args.tables
    }
    print(pd.DataFrame.from_dict(rows, orient="index").round(1).to_string())
    print("Targets: fit() at most 30 GLM fits, and rpart at least twice our time.")
