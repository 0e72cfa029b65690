"""Saved models that every later release must load, each with its public tables.

``python -m tests.export.samples`` writes those of the current format version. Run it
once for each new version, and never change the files of an earlier one.
"""

import json
from pathlib import Path

import pandas as pd

import lotustree
from lotustree.export.schema import FORMAT_VERSION
from tests.export import fitted
from tests.export.samples import studies
from tests.export.samples.tables import assert_tables_equal, collect_tables

SAMPLES_DIRECTORY = Path(__file__).parent
# These cases cover expressions, dates and ordinal variables; `studies` covers options.
TRANSFORM_CASES = ["lotus", "lotus-simple", "lotus-accurate", "hybrid-slopes", "mlrp"]
_TRANSFORM_TERMS = (
    "n(np.log(pos)) + f(center(x)) + f(bs(k, df=4)) + s(x) + b(flag) + o(grade)"
    " + c(g) + s(when)"
)
_TRANSFORM_COLUMNS = ["pos", "x", "k", "flag", "grade", "g", "when"]


def list_model_paths(samples_directory=SAMPLES_DIRECTORY):
    return sorted(samples_directory.glob("v*/**/*.model.json"))


def write_samples(samples_directory=SAMPLES_DIRECTORY):
    """Write the current version's directory, or raise if it exists."""
    directory = samples_directory / f"v{FORMAT_VERSION}"
    rows = fitted.simulate_outcomes(1, 40, new=True)[_TRANSFORM_COLUMNS]
    _write_cases(directory, TRANSFORM_CASES, _fit_transform_case, rows)
    rows = studies.simulate_study(2, 30)
    _write_cases(directory / "studies", studies.CASES, studies.fit_case, rows)


def check_sample(model_path):
    """Raise unless the model at `model_path` gives the tables stored beside it."""
    loaded, rows = lotustree.load(model_path), _read_rows(model_path.parent)
    stem = model_path.name.removesuffix(".model.json")
    actual_tables = collect_tables(loaded, rows)
    tables_path = model_path.with_name(f"{stem}.tables.json")
    if tables_path.exists():
        expected_tables = json.loads(tables_path.read_text())
    else:
        # The first format 1 samples have one table, of predictions and estimates.
        values = json.loads(model_path.with_name(f"{stem}.values.json").read_text())
        expected_tables = {"values": values}
        actual_tables["values"] = fitted.predict_frame(loaded, rows).to_dict("list") | {
            "params": loaded.params.tolist(),
            "bse": loaded.bse.tolist(),
        }
    assert_tables_equal(actual_tables, expected_tables)
    assert f"{loaded.nobs:,}" in loaded.summary(detail=True).as_text()


def _fit_transform_case(case):
    return fitted.fit(case, fitted.simulate_outcomes(0), _TRANSFORM_TERMS).prune(4)


def _write_cases(directory, cases, fit_case, rows):
    directory.mkdir()
    rows.to_json(
        directory / "rows.json", orient="records", date_format="iso", date_unit="us"
    )
    rows = _read_rows(directory)
    for case in cases:
        results = fit_case(case)
        results.save(directory / f"{case}.model.json")
        tables = collect_tables(results, rows)
        # This column may name levels that the file omits on purpose.
        tables.get("competitors", {}).pop("split", None)
        (directory / f"{case}.tables.json").write_text(json.dumps(tables) + "\n")


def _read_rows(directory):
    if (csv_path := directory / "rows.csv").exists():  # the format 1 studies
        return pd.read_csv(csv_path)
    rows = pd.DataFrame(json.loads((directory / "rows.json").read_text()))
    return rows.assign(when=pd.to_datetime(rows["when"])) if "when" in rows else rows
