"""Tables saved as people save them, and read with a plain pandas call."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest

from lotustree import LotusError
from tests.formula.methods import (
    assert_same_fit,
    build_model,
    fit,
    parametrize_methods,
    simulate_clean_data,
)

pytestmark = parametrize_methods
DATA = simulate_clean_data().assign(
    day=pd.Timestamp("2021-01-01") + pd.to_timedelta(np.arange(300) * 7 % 90, "D"),
    y=lambda frame: np.where(frame["y"], "yes", "no"),
)
FORMULAS = ["y ~ n(x) + s(k) + c(g) + s(day)", "y ~ . + c(g)"]


@cache
def fit_reference(method, formula):
    return fit(method, DATA, formula)


def round_trip_csv(data=DATA, index=False, **options):
    return data.to_csv(index=index, **options)


def round_trip(text, dates=True):
    data = pd.read_csv(io.StringIO(text))
    return data.assign(day=pd.to_datetime(data["day"])) if dates else data


def round_trip_excel(data=DATA, **options):
    file = io.BytesIO()
    data.to_excel(file, **{"index": False, **options})
    return pd.read_excel(file)


def round_trip_stata(data):
    file = io.BytesIO()
    data.to_stata(file, write_index=False)
    return pd.read_stata(io.BytesIO(file.getvalue()))


CLEAN = {
    "with its index": lambda: round_trip(round_trip_csv(index=True)),
    "Windows": lambda: round_trip("\ufeff" + round_trip_csv(lineterminator="\r\n")),
    "quoted": lambda: round_trip(round_trip_csv(quoting=1)),
    "empty rows": lambda: round_trip(round_trip_csv() + ",,,,\n\n,,,,\n"),
    "an empty column": lambda: round_trip(
        round_trip_csv(lineterminator="\n").replace("\n", ",\n")
    ),
    "capitals": lambda: round_trip(
        round_trip_csv(DATA.assign(y=DATA["y"].str.upper()))
    ),
    "true and false": lambda: round_trip(
        round_trip_csv(DATA.assign(y=DATA["y"] == "yes")) + ",,,,\n"
    ),
    "Excel": round_trip_excel,
    "Excel with its index": lambda: round_trip_excel(index=True),
    "Stata": lambda: round_trip_stata(DATA),
    "Stata labels": lambda: round_trip_stata(DATA.astype({"y": "category"})),
    "Parquet": lambda: pd.read_parquet(io.BytesIO(DATA.to_parquet())),
}


@pytest.mark.parametrize("saved", CLEAN.values(), ids=CLEAN)
def test_round_trip_gives_the_reference_fit(method, saved):
    data = saved()
    for formula in FORMULAS:
        expected = fit_reference(method, formula)
        assert_same_fit(fit(method, data, formula), expected, DATA, DATA)
        assert_same_fit(expected, expected, data[:300], DATA)


def add_dates(spelling):
    return round_trip(round_trip_csv(date_format=spelling), False)


NAMED = {
    "semicolons": (lambda: round_trip(round_trip_csv(sep=";"), False), "sep=';'"),
    "tabs": (lambda: round_trip(round_trip_csv(sep="\t"), False), r"sep='\\t'"),
    "spaces": (lambda: round_trip(round_trip_csv(sep=" "), False), "sep=' '"),
    "semicolons, commas": (
        lambda: round_trip(round_trip_csv(sep=";", decimal=","), False),
        "sep=';'",
    ),
    "decimal commas": (
        lambda: round_trip(round_trip_csv(decimal=",")),
        "x has text.*decimal=",
    ),
    "a title": (
        lambda: round_trip("Survey,,,,\n" + round_trip_csv(), False),
        "skiprows=",
    ),
    "a short title": (
        lambda: round_trip("Survey\n" + round_trip_csv(), False),
        "skiprows=",
    ),
    "a title in Excel": (lambda: round_trip_excel(startrow=2), "skiprows="),
    "no header": (lambda: round_trip(round_trip_csv(header=False), False), "no column"),
    "a repeated header": (
        lambda: round_trip(round_trip_csv() + round_trip_csv(), False),
        "'[xy]'",
    ),
    "capital names": (
        lambda: round_trip(round_trip_csv()).rename(columns=str.upper),
        "'[XY]'",
    ),
    "padded names": (
        lambda: round_trip(round_trip_csv().replace(",", " , "), False),
        "'(x| y) '",
    ),
    "a dot for a gap": (
        lambda: round_trip(
            round_trip_csv(DATA.assign(x=DATA["x"].shift()), na_rep=".")
        ),
        r"x has text.*'\.'.*na_values=",
    ),
    "ISO dates": (lambda: add_dates("%Y-%m-%d"), "day .*to_datetime"),
    "day first": (lambda: add_dates("%d/%m/%Y"), "day .*to_datetime"),
    "dotted dates": (lambda: add_dates("%d.%m.%y"), "day .*to_datetime"),
    "named months": (lambda: add_dates("%d %B %Y"), "day .*to_datetime"),
    "month first": (lambda: add_dates("%b %d, %Y"), "day .*to_datetime"),
    "weekdays": (lambda: add_dates("%A, %d %B %Y"), "day .*to_datetime"),
    "months alone": (lambda: add_dates("%Y-%m"), "day .*to_datetime"),
    "SAS dates": (lambda: add_dates("%d%b%Y:%H:%M:%S"), "day .*to_datetime"),
}


@pytest.mark.parametrize(("saved", "cause"), NAMED.values(), ids=NAMED)
def test_misread_file_error_names_the_cause(method, saved, cause):
    data = saved()
    for formula in FORMULAS:
        with pytest.raises(LotusError, match=cause):
            build_model(method, data, formula)
        with pytest.raises(LotusError, match=cause):
            fit_reference(method, formula).predict(data)


def test_padded_levels_in_new_data_match(method):
    results = fit_reference(method, FORMULAS[1])
    assert_same_fit(results, results, DATA.assign(g=" " + DATA["g"]), DATA)
