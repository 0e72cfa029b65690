"""Time other packages, each in a separate process with a timeout.

Each function takes a DataFrame whose response is `y` and whose nominal variables are
categories. Reading the data and starting the program are not counted.
"""

import importlib.util
import multiprocessing
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.timing import measure_min_time

_WEKA = Path("/usr/share/java/weka.jar")
_R = """
suppressMessages(library({package})); d <- read.csv("d.csv", stringsAsFactors = TRUE)
fit <- function() system.time(suppressWarnings({call}))[["elapsed"]]
first <- fit()
cat(if (first < 2) min(replicate(5, fit())) else first)
"""


def _label_categories(data):
    names = data.select_dtypes("category").columns
    return data.assign(
        **{x: data[x].cat.rename_categories("v{}".format) for x in names}
    )


def _run_command(command, files, timeout):
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            (Path(directory) / name).write_text(text)
        try:
            process = subprocess.run(
                command, cwd=directory, capture_output=True, text=True, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            return "inf"
    return "nan" if process.returncode else process.stdout


def _measure_in_r(data, package, call, timeout):
    if not shutil.which("Rscript"):
        return np.nan
    files = {"d.csv": _label_categories(data).to_csv(index=False, na_rep="NA")}
    files["run.R"] = _R.format(package=package, call=call)
    return float(_run_command(["Rscript", "run.R"], files, timeout))


def measure_glmtree(data, timeout):
    x = data.drop(columns="y")
    formula = f"y ~ {'+'.join(x.select_dtypes('number'))} | {'+'.join(x)}"
    return _measure_in_r(
        data, "partykit", f"glmtree({formula}, d, family = binomial)", timeout
    )


def measure_rpart(data, timeout):
    return _measure_in_r(
        data, "rpart", "rpart(factor(y) ~ ., d, cp = 0, xval = 10)", timeout
    )


def measure_lmt(data, timeout):
    if not (_WEKA.exists() and shutil.which("java")):
        return np.nan
    data = _label_categories(data.drop(columns="y").assign(y=data.y.astype("category")))
    header = ["@relation d"]
    for name, column in data.items():
        nominal = column.dtype == "category"
        kind = f"{{{','.join(column.cat.categories)}}}" if nominal else "numeric"
        header.append(f"@attribute {name} {kind}")
    rows = data.to_csv(index=False, header=False, na_rep="?")
    command = ["java", "-cp", _WEKA, "weka.classifiers.trees.LMT", "-t", "d.arff"]
    text = _run_command(
        [*command, "-no-cv"], {"d.arff": "\n".join([*header, "@data", rows])}, timeout
    )
    match = re.search(r"build model: ([\d.]+)", text)
    return float(match[1] if match else "inf" if text == "inf" else "nan")


def _measure_linear_tree(data):
    from lineartree import LinearTreeClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.utils.validation import validate_data

    def validate_arrays(self, *arrays, force_all_finite=True, **options):
        return validate_data(self, *arrays, **options)

    # It calls a method that scikit-learn has since removed.
    LinearTreeClassifier._validate_data = validate_arrays
    x = pd.get_dummies(data.drop(columns="y"), dtype=float)
    x = ((x - x.mean()) / x.std()).fillna(0)
    model = LinearTreeClassifier(LogisticRegression(), criterion="crossentropy")
    return measure_min_time(lambda: model.fit(x, data.y), 0.1)


def _measure_lightgbm_cv(data):
    import lightgbm

    def run_cv():
        rows = lightgbm.Dataset(data.drop(columns="y"), data.y)
        stop = lightgbm.early_stopping(10, verbose=False)
        settings = {"objective": "binary", "verbose": -1}
        lightgbm.cv(settings, rows, 1000, nfold=10, callbacks=[stop])

    return measure_min_time(run_cv, 0.2)


def _make_subprocess_timer(module, job):
    def measure_time(data, timeout):
        if not importlib.util.find_spec(module):
            return np.nan
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(measure_min_time, (int, 1e-6))  # wait for it to start
            try:
                return pool.apply_async(job, (data,)).get(timeout)
            except multiprocessing.TimeoutError:
                return np.inf

    return measure_time


# Each returns seconds: infinity on timeout, or NaN if it is absent or fails.
PEERS = {
    "glmtree": measure_glmtree,
    "LMT": measure_lmt,
    "linear-tree": _make_subprocess_timer("lineartree", _measure_linear_tree),
    "lightgbm.cv": _make_subprocess_timer("lightgbm", _measure_lightgbm_cv),
    "rpart": measure_rpart,
}
