"""Data as they arrive, through all three methods, in fitting and in prediction."""

import re
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

from lotustree import LotusError, LotusWarning
from tests.export.planted import assert_rules_select, run_sql
from tests.formula.methods import (
    FORMULA,
    assert_same_fit,
    build_model,
    fit,
    get_fast_fit_options,
    get_summary_text,
    parametrize_methods,
    predict_probabilities,
    simulate_clean_data,
)

pytestmark = parametrize_methods
DATA, NEW = simulate_clean_data(), simulate_clean_data(40, 1)


@cache
def fit_reference(method):
    return fit(method, DATA)


def replace_values(data, name, value, row=5):
    column = data[name].astype(object if isinstance(value, str) else float)
    column.iloc[row] = value
    return data.assign(**{name: column})


def assert_finite(results, data=None):
    p = predict_probabilities(results, data)
    assert ((p >= 0) & (p <= 1)).all()


# The response.


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([False, True], bool),
        ([False, True], "boolean"),
        ([0.0, 1.0], float),
        ([1, 2], int),
        ([-1, 1], "Int8"),
        (["No", "Yes"], object),
        (["FALSE", "TRUE"], "string"),
        (["well", "ill"], pd.CategoricalDtype(["unborn", "well", "ill", "dead"], True)),
    ],
    ids=str,
)
def test_any_coding_of_the_response_gives_the_same_fit(method, values, dtype):
    def recode_response(data):
        return data.assign(y=pd.Series([values[y] for y in data["y"]], dtype=dtype))

    results = fit(method, recode_response(DATA))
    assert_same_fit(results, fit_reference(method))
    assert results.evaluate(recode_response(NEW)).deviance == pytest.approx(
        fit_reference(method).evaluate(NEW).deviance
    )
    label = str(values[1]).removesuffix(".0")
    if method == "mlrp":
        assert str(results.predict(NEW).columns[-1]) == label
    else:
        assert re.search(rf"y = \W?{label}", get_summary_text(results))


def test_an_event_is_never_guessed(method):
    data = DATA.assign(y=np.where(DATA["y"], "case", "control"))
    if method == "mlrp":
        results = fit(method, data, reference="control")
    else:
        with pytest.raises(LotusError, match="'case', 'control'.*event="):
            build_model(method, data)
        results = fit(method, data, event="case")
    assert_same_fit(results, fit_reference(method))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (1, "only one value, 1"),
        (["no", "yes", "yes "] * 100, "'no', 'yes', 'yes '"),
        (DATA["x"], r"-2\.5, -2\.4375"),
        (np.nan, "no rows have a value"),
    ],
    ids=["one", "spelling", "continuous", "empty"],
)
def test_a_bad_response_has_its_values_listed(method, y, message):
    with pytest.raises(LotusError, match=message):
        build_model(method, DATA.assign(y=y))


def test_an_unknown_response_in_new_data_is_named(method):
    with pytest.raises(LotusError, match="y has 2"):
        fit_reference(method).evaluate(replace_values(NEW, "y", 2))


# Types, order and index.

STORED = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda frame: frame.astype("category"),
    "reversed categories": lambda frame: frame.astype(
        {"g": pd.CategoricalDtype(["west", "unused", "north", "east"])}
    ),
    "narrow": lambda frame: frame.astype({"x": "float32", "k": "int8", "y": "uint8"}),
    "object": lambda frame: frame.astype(object),
    "sparse": lambda frame: frame.astype(
        {"x": pd.SparseDtype(float), "k": "Sparse[int]"}
    ),
    "polars": lambda frame: pl.DataFrame(
        frame.to_dict("list"), nan_to_null=True
    ).fill_nan(None),
    "polars categorical": lambda frame: pl.from_pandas(frame.astype({"g": "category"})),
    "arrow table": lambda frame: pa.Table.from_pandas(frame),
    "arrow batch": lambda frame: pa.RecordBatch.from_pandas(
        frame.astype({"g": "category"})
    ),
}


@pytest.mark.parametrize("store", STORED.values(), ids=STORED)
def test_any_storage_gives_the_same_fit(method, store):
    data, new = (
        frame.assign(x=frame["x"].mask(frame.index % 9 == 0)) for frame in (DATA, NEW)
    )
    results, expected = fit(method, store(data)), fit(method, data)
    assert_same_fit(results, expected)
    assert_same_fit(results, expected, new, new)
    assert_same_fit(expected, expected, store(new), new)


INDEXED = {
    "sorted by outcome": lambda frame: frame.sort_values("y"),
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "repeated": lambda frame: frame.set_axis(frame.index % 7),
    "multi-level": lambda frame: frame[::-1].set_index(["g", "k"], drop=False),
}


@pytest.mark.parametrize("arrange", INDEXED.values(), ids=INDEXED)
def test_order_and_index_change_nothing(method, arrange):
    data = arrange(DATA.assign(p=predict_probabilities(fit_reference(method))))
    results = fit(method, data)
    assert results.leaves == fit_reference(method).leaves
    for got in (predict_probabilities(results), predict_probabilities(results, data)):
        assert got.index.equals(data.index)
        np.testing.assert_allclose(got, data["p"], rtol=0, atol=1e-12)


def test_empty_rows_are_left_out_and_counted(method):
    data = DATA.reindex(range(-3, 304))
    results = fit(method, data)
    assert_same_fit(results, fit_reference(method), NEW, NEW)
    assert results.nobs == len(results.fittedvalues) == 300
    assert re.search("307 given.*300 used", get_summary_text(results))
    assert_finite(results, data)


# Values that were misread.

MISREAD = {
    "1,5": lambda x: x.map(str).str.replace(".", ",", regex=False),
    "12%": lambda x: x.map(str) + "%",
    "12 kg": lambda x: x.map(str) + " kg",
    "many marks": lambda x: (
        (x > 0)
        .map({True: "1", False: "0"})
        .mask(x.index < 3, pd.Series(["?", "-", "unk"]))
    ),
    "$1": lambda x: "$" + x.map(str),
    "?": lambda x: x.map(str).mask(x.index == 5, "?"),
    "among numbers": lambda x: x.astype(object).mask(x.index == 5, "n/a"),
}


@pytest.mark.parametrize("misread", MISREAD.values(), ids=MISREAD)
def test_numbers_read_as_text_are_refused(method, misread):
    message = r"x has text where numbers belong, such as '.+'; convert it"
    for formula in (FORMULA, "y ~ .", "y ~ s(x)", "y ~ f(x)", "y ~ np.exp(x)"):
        with pytest.raises(LotusError, match=message):
            build_model(method, DATA.assign(x=misread(DATA["x"])), formula)
    with pytest.raises(LotusError, match=message):
        fit_reference(method).predict(NEW.assign(x=misread(NEW["x"])))


def test_a_level_in_mixed_case_is_named(method):
    with pytest.warns(LotusWarning, match="g .*'weSt', 'west'"):
        build_model(method, replace_values(DATA, "g", "weSt"))
    with pytest.warns(LotusWarning, match="g has 'weSt'"):
        fit_reference(method).predict(replace_values(NEW, "g", "weSt"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frame: replace_values(frame, "x", np.inf), "x is infinite"),
        (lambda frame: replace_values(frame, "k", -np.inf), "k is infinite"),
        (lambda frame: replace_values(frame, "x", 1.7e308), "x exceeds the limit"),
        (
            lambda frame: pd.concat([frame, frame["x"]], axis=1),
            "more than one column named 'x'",
        ),
        (
            lambda frame: frame.rename(columns={"x": "X "}),
            "no column 'x'.*nearest are 'X '",
        ),
        (lambda frame: frame.set_index("x"), "no column 'x'.*reset_index"),
        (lambda frame: frame.assign(x=pd.Timestamp(0)), "x must be numeric"),
        (lambda frame: frame.assign(g=[[1]] * len(frame)), "g has lists"),
    ],
)
def test_a_bad_column_is_named(method, spoil, message):
    with pytest.raises(LotusError, match=message):
        build_model(method, spoil(DATA))
    with pytest.raises(LotusError, match=message):
        fit_reference(method).predict(spoil(NEW))


@pytest.mark.parametrize(
    ("weight", "message"),
    [(-1, "negative"), (np.nan, "missing"), (np.inf, "infinite"), (0.5, "whole")],
)
def test_bad_weights_are_named(method, weight, message):
    data = replace_values(DATA.assign(w=1), "w", weight)
    with pytest.raises(LotusError, match=f"freq_weights 'w'.*{message}"):
        build_model(method, data, freq_weights="w")


def test_empty_or_non_dataframe_input_is_rejected(method):
    with pytest.raises(LotusError, match="no rows"):
        build_model(method, DATA[:0])
    with pytest.raises(TypeError, match="read a file with pandas"):
        build_model(method, "data.csv")
    with pytest.raises(TypeError, match=r"iloc\[\[i\]\]"):
        fit_reference(method).predict(NEW.iloc[0])


# Names.


@pytest.mark.parametrize(
    "names",
    [
        ("n", "s", "c", "f"),
        ("o", "b", "C", "Q"),
        ("class", "np", "I", "lambda"),
        ("body mass", "it's", 'the "région"', "is ill?"),
        ("a.b", "x + z", "n(x)", "1st"),
        (0, 1, 2, 3),
    ],
    ids=str,
)
def test_arbitrary_column_names_are_accepted(method, names):
    renamed = dict(zip("xkgy", names, strict=True))
    data, new = DATA.rename(columns=renamed), NEW.rename(columns=renamed)
    x, k, g, y = (n if str(n).isidentifier() else f"Q({n!r})" for n in names)
    results = fit(method, data, f"{y} ~ n({x}) + s({k}) + c({g})")
    assert_same_fit(results, fit_reference(method), new, NEW)
    dotted = fit(method, data, f"{y} ~ . + c({g})")
    assert_same_fit(dotted, fit(method, DATA, "y ~ . + c(g)"), new, NEW)


@pytest.mark.parametrize("term", ["ages", "n(ages)", "np.log(ages)", "I(x * ages)"])
def test_caller_variable_is_not_used_as_a_column(method, term):
    ages = DATA["k"] + 1
    with pytest.raises(LotusError, match="no column 'ages'; the nearest are 'age'"):
        build_model(method, DATA.assign(age=ages), f"y ~ {term}")


def test_markup_in_names_and_levels_is_escaped(method):
    name, level = "<b>$a_b%$'`", "<i>$x^_%'`\"$"
    data = DATA.replace({"g": {"north": level}}).rename(columns={"g": name})
    results = fit(method, data, "y ~ n(x) + .")
    summary = results.summary(detail=True)
    assert name in summary.as_text()
    assert "&lt;b&gt;" in summary.as_html()
    assert "<i>$" not in summary.as_html()
    assert not re.search(r"(?<!\\)(a_b|%')", summary.as_latex())
    figure = results.plot_tree(ax=Figure().subplots())
    figure.draw_without_rendering()  # as mathtext, the level is an error
    assert_exports_agree(results, data)


def assert_exports_agree(results, data):
    nodes = results.predict(data, "node").to_numpy()
    assert len(set(nodes)) > 1
    assert_rules_select(results.rules(), data, nodes)
    np.testing.assert_array_equal(run_sql(results.to_sql("t"), data)["node"], nodes)


@pytest.mark.parametrize("cut", [0.3, 0.1 + 0.2, 3e-7])
def test_exports_distinguish_adjacent_floats(method, cut):
    data = DATA.assign(z=np.where(DATA["g"] == "north", cut, np.nextafter(cut, 1)))
    assert_exports_agree(fit(method, data, "y ~ n(x) + s(z)"), data)


# New data.


def test_new_data_of_any_shape(method):
    results = fit_reference(method)
    whole = predict_probabilities(results, NEW)
    for row in (0, 17):
        assert predict_probabilities(results, NEW[row : row + 1]).equals(
            whole[row : row + 1]
        )
    assert predict_probabilities(results, NEW[:0]).empty
    assert predict_probabilities(results, pd.DataFrame(columns=["x", "k", "g"])).empty
    assert predict_probabilities(
        results, NEW.assign(extra="?")[["extra", "g", "k", "x"]]
    ).equals(whole)


def test_codes_may_be_read_as_floats(method):
    results = fit(method, DATA, "y ~ n(x) + c(k)")
    assert_same_fit(results, results, NEW.astype({"k": float}), NEW)


def test_prediction_of_missing_row_is_independent_of_dtype(method):
    rows = [
        pd.DataFrame(dict.fromkeys("xkg", [missing_value]))
        for missing_value in (None, np.nan, pd.NA)
    ]
    answers = {predict_probabilities(fit_reference(method), row).item() for row in rows}
    assert len(answers) == 1
    assert 0 < answers.pop() < 1


# Columns and tables that carry little.


@pytest.mark.parametrize(
    ("term", "values", "note"),
    [
        ("n(z)", 7.0, "z is constant"),
        ("b(z)", "same", "z is constant"),
        ("n(z)", np.nan, "z is not used: it is empty"),
        ("z", None, "z is not used: it is empty"),
        ("f(z)", DATA["x"], "z duplicates x"),
        ("c(z)", np.arange(300), "z is not used: it looks like an identifier"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_uninformative_column_gets_a_note(method, term, values, note):
    results = fit(method, DATA.assign(z=values), f"{FORMULA} + {term}")
    assert note in get_summary_text(results)
    assert_same_fit(results, fit_reference(method), DATA.assign(z=values), DATA, 1e-7)


def test_a_factor_of_500_levels(method):
    data = simulate_clean_data(2000).assign(shop=np.arange(2000) % 500)
    results = fit(method, data, f"{FORMULA} + c(shop)")
    assert_finite(results, data)


@pytest.mark.parametrize(
    "rescale",
    [lambda x: x * 1e-9, lambda x: x + 1.7e9, lambda x: x * 1e90, lambda x: x * 1e-90],
    ids=["1e-9", "timestamp", "1e90", "1e-90"],
)
def test_a_regressors_scale_changes_nothing(method, rescale):
    data, new = (frame.assign(x=rescale(frame["x"])) for frame in (DATA, NEW))
    results = fit(method, data)
    assert_same_fit(results, fit_reference(method), new, NEW, 1e-6)
    assert np.isfinite(results.bse).all()


def test_five_events_in_5000_rows(method):
    data = simulate_clean_data(5000).assign(y=np.arange(5000) % 1000 == 0)
    results = fit(method, data)
    assert np.isfinite(results.params).all()
    assert predict_probabilities(results).mean() == pytest.approx(0.001, rel=0.6)


def test_fewer_rows_than_folds(method):
    results = build_model(method, DATA[:6].assign(y=[0, 1] * 3)).fit()
    assert results.n_leaves == 1
    assert_finite(results, DATA[:6])


def test_more_regressors_than_rows(method):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 30))).add_prefix("x")
    formula = "y ~ " + " + ".join(f"n({name})" for name in data)
    data["y"] = [0, 1] * 10
    if method == "cart_logit":
        with pytest.raises(LotusError, match="31 parameters for 20 rows"):
            fit(method, data, formula)
    else:
        results = fit(method, data, formula)
        assert np.isfinite(results.params).all()
        assert_finite(results, data)


# The user's table and the model's are apart.


def test_model_and_data_share_no_mutable_state(method):
    data = DATA.assign(w=1.0, site=np.arange(300) // 5, z=DATA["x"] + 3).copy()
    before, formula = data.copy(), f"{FORMULA} + f(np.log(z))"
    options = get_fast_fit_options(method)
    if method == "lotus":
        options |= {"cov_type": "cluster", "groups": "site"}
    expected = build_model(method, before, formula, freq_weights="w").fit(**options)
    waiting = build_model(method, data, formula, freq_weights="w")
    results = waiting.fit(**options)
    for table in (results.predict(), results.predict(data), results.params):
        table.iloc[:] = 0
    results.predict(data).index.name = "mine"
    pd.testing.assert_frame_equal(data, before)

    data.index.name = "renamed"
    for name in data:
        data.loc[:200, name] = data[name].iloc[-1]
    for got in (results, waiting.fit(**options)):
        assert_same_fit(got, expected)
        assert got.predict().index.name is None
        assert got.summary().as_text() == expected.summary().as_text()
