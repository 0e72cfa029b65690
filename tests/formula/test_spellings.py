"""Spellings of one level match in fitting, prediction, expressions and rules."""

import unicodedata
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lotustree
from lotustree import LotusError, LotusWarning
from lotustree.formula.levels import (
    WHITESPACE,
    choose_levels,
    list_spellings,
    match_labels,
)
from tests.export.planted import assert_rules_select, run_sql
from tests.formula.encoding import (
    encode_formula,
    get_design_matrix,
    simulate_small_data,
)
from tests.formula.methods import (
    assert_same_fit,
    build_model,
    fit,
    get_fast_fit_options,
    get_summary_text,
    parametrize_methods,
    simulate_clean_data,
)

DATA = simulate_clean_data().replace({"g": {"east": "côte"}})
NEW = simulate_clean_data(60, 1).replace({"g": {"east": "côte"}})
VARIANTS = [
    str.upper,
    str.title,
    " {}\xa0".format,
    lambda label: "\t" + unicodedata.normalize("NFD", label.title()),
]
LABELS = st.text(" \t\u3000aAbBéÉe\u0301ßİǆσΣ'1", max_size=5).filter(str.strip)


def misspell_labels(data):
    labels = [
        VARIANTS[i % 9](label) if i % 9 < len(VARIANTS) else label
        for i, label in enumerate(data["g"])
    ]
    return data.assign(g=labels)


@cache
def fit_clean(method):
    return fit(method, DATA)


def encode_levels(labels, term="c(g)", dtype=object):
    data = simulate_small_data().assign(
        g=pd.Series(np.resize(np.array(labels, object), 60), dtype=dtype)
    )
    return encode_formula(f"y ~ {term}", data)[0].design_spec.factors[0].levels


def test_whitespace_constant_is_what_strip_removes():
    assert "".join(c for c in map(chr, range(0x110000)) if not c.strip()) == WHITESPACE


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["new york"], {"new york": 0, "NEW YORK": 0, "New York": 0}),
        ([" Aa", 7, "AaBb"], {"Aa": 0, "AaBb": 2}),
        (["\xe9"], {"\xe9": 0, "e\u0301": 0}),
        (["sud", "SUD"], {"sud": 0, "SUD": 1}),
        (["a ", "a"], {"a": 1}),
        (["a ", " a"], {}),
    ],
)
def test_list_spellings(levels, expected):
    assert list_spellings(levels) == expected


@given(st.lists(LABELS, min_size=1, max_size=8, unique=True), st.data())
def test_every_training_label_matches_a_level_in_any_order(labels, data):
    labels = list(dict.fromkeys([*labels, *(f(x) for x in labels for f in VARIANTS)]))
    levels = choose_levels(labels, [1] * len(labels))
    shuffled = data.draw(st.permutations(labels))
    assert set(choose_levels(shuffled, [1] * len(labels))) == set(levels)
    assert set(match_labels(labels, levels)) == set(levels)


@parametrize_methods
def test_spellings_merge_in_fitting_and_are_listed(method):
    results = fit(method, misspell_labels(DATA))
    assert_same_fit(results, fit_clean(method))
    expected = "'NORTH', 'North' as 'north'"
    assert expected in get_summary_text(results)


@parametrize_methods
def test_spellings_match_in_new_data(method, tmp_path):
    results, new = fit_clean(method), misspell_labels(NEW)
    results.save(tmp_path / "model.json")
    assert_same_fit(lotustree.load(tmp_path / "model.json"), results, new, NEW)
    assert results.evaluate(new).deviance == results.evaluate(NEW).deviance
    assert_rules_select(results.rules(), new, results.predict(NEW, "node").to_numpy())


@pytest.mark.parametrize("method", ["lotus", "cart_logit"])
def test_spellings_match_in_validation(method):
    options = {k: v for k, v in get_fast_fit_options(method).items() if k != "cv"}
    actual, expected = (
        build_model(method, DATA).fit(validation=new, **options)
        for new in (misspell_labels(DATA), DATA)
    )
    assert_same_fit(actual, expected)


def test_spellings_match_in_refit():
    results = fit_clean("lotus")
    assert_same_fit(results.refit(misspell_labels(DATA)), results.refit(DATA))


def test_level_is_the_most_frequent_unpadded_spelling():
    assert encode_levels(["Sud ", "Sud ", "Sud ", "sud", "sud", "SUD"]) == ("sud",)
    data = simulate_small_data()[:2].assign(g=["Sud", "sud"], w=[1, 5])
    encoder = encode_formula("y ~ c(g)", data, freq_weights="w")[0]
    assert encoder.design_spec.factors[0].levels == ("sud",)


@pytest.mark.parametrize(
    ("labels", "term", "dtype"),
    [
        (["Aa", "aa"], "c(g)", object),
        (["AaBb", "aabb"], "c(g)", object),
        (["North", "north"], "c(g)", "category"),
        (["North", "north"], "c(C(g, levels=['North', 'north']))", object),
    ],
)
def test_distinct_levels_stay_apart_with_a_warning(labels, term, dtype):
    with pytest.warns(LotusWarning, match=f"kept apart: '{labels[0]}', '{labels[1]}'"):
        assert encode_levels(labels, term, dtype) == tuple(labels)


def test_cluster_labels_stay_apart_with_a_warning():
    codes = np.arange(300) % 4
    sites = np.array(["east", "East", "west", "west "])[codes]
    unfitted = build_model("lotus", DATA)
    with pytest.warns(LotusWarning, match="groups .*kept apart: 'East', 'east'"):
        actual = unfitted.fit(max_depth=0, cov_type="cluster", groups=sites)
    expected = unfitted.fit(max_depth=0, cov_type="cluster", groups=codes)
    np.testing.assert_allclose(actual.bse, expected.bse)


@pytest.mark.parametrize(
    "labels",
    [
        ["north", "North", "north ", " north"],
        ["a ", " a", "b", "B"],
        [1, "2", "x", 2.5],
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::lotustree.LotusWarning")
def test_rules_prefer_an_exact_match(labels):
    codes = np.arange(400) % 4
    data = pd.DataFrame({"g": pd.Categorical.from_codes(codes, labels)})
    data["y"] = (codes % 2 == 0) ^ (np.arange(400) % 21 == 0)
    results = fit("lotus", data, "y ~ c(g)")
    assert results.n_leaves > 1

    @given(st.lists(st.sampled_from([*VARIANTS, str, str.strip]), max_size=2))
    @settings(max_examples=12)
    def check_example(variants):
        values = [f(str(label)) for label in labels for f in variants]
        new = pd.DataFrame({"g": [*labels, *values, None, " ", "other"]}, dtype=object)
        assert_rules_select(results.rules(), new, results.predict(new, "node").values)

    check_example()


@pytest.mark.parametrize(
    "term",
    [
        'I(g == "north")',
        'I("North" != g)',
        'g.isin(["north", "côte"])',
        'g.map({"north": 1, "west": 2, "côte": 4})',
        'np.where(g.fillna("west") == "north", x, 0)',
        "C(g)",
        'C(g, Treatment("NORTH"))',
        'C(g, levels=["west", "north", "côte"])',
    ],
)
def test_expressions_match_labels_as_the_column_does(term):
    encoder, expected = encode_formula(f"y ~ f({term})", DATA)
    assert (np.ptp(expected.columns, axis=1) > 0).all()
    np.testing.assert_array_equal(
        encoder.transform(misspell_labels(DATA)).columns, expected.columns
    )
    encoder, actual = encode_formula(f"y ~ f({term})", misspell_labels(DATA))
    np.testing.assert_array_equal(actual.columns, expected.columns)
    assert "as 'north'" in "".join(encoder.notes)


def test_comparison_keeps_declared_categories_apart():
    data = simulate_small_data().assign(g=pd.Categorical(["north", "North"] * 30))
    actual = get_design_matrix(*encode_formula('y ~ f(I(g == "north"))', data)).iloc[
        :, 0
    ]
    np.testing.assert_array_equal(actual, [1, 0] * 30)


def test_exports_match_labels_inside_expressions():
    results = fit("lotus", DATA, 'y ~ n(x) + c(I(g == "north"))')
    new, expected = misspell_labels(NEW), results.predict(NEW, "node").to_numpy()
    assert len(set(expected)) > 1
    assert_rules_select(results.rules(), new, expected)
    np.testing.assert_array_equal(run_sql(results.to_sql("t"), new)["node"], expected)


@pytest.mark.parametrize(
    ("term", "message"),
    [('I(k == "1")', "k has numbers.*'1'"), ("I(g == 1)", "g has text.*equals 1")],
)
def test_comparison_of_text_with_a_number_is_refused(term, message):
    with pytest.raises(LotusError, match=message):
        encode_formula(f"y ~ {term}")
