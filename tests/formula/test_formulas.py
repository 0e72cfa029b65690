"""Markers, roles and the errors for formulas that cannot be meant."""

import random

import numpy as np
import pandas as pd
import pytest

from lotustree import LotusError
from tests.formula.encoding import encode_formula, simulate_small_data
from tests.formula.fuzzing import draw_formula, is_accepted


def test_marker_determines_the_role():
    data = simulate_small_data().assign(u=np.arange(60.0), v=np.arange(60) % 3)
    encoder, _ = encode_formula("y ~ n(x) + f(z) + s(u) + c(g) + o(k) + b(v)", data)
    assert encoder.roles == dict(zip("xzugkv", "nfscob", strict=True))
    kinds = {variable.name: variable.kind for variable in encoder.variables}
    assert kinds == {
        "x": "numeric",
        "u": "numeric",
        "g": "nominal",
        "k": "ordinal",
        "v": "nominal",
    }
    assert [r.name for r in encoder.regressors] == ["x", "z", "v[T.1]", "v[T.2]"]


def test_an_unmarked_column_gets_its_role_from_its_type():
    data = simulate_small_data()[["x", "g", "y"]].assign(
        day=pd.date_range("2020", periods=60),
        flag=np.arange(60) < 9,
        grade=pd.Categorical(["lo", "hi"] * 30, ["lo", "hi"], ordered=True),
        code=pd.Categorical([1, 2, 3] * 20),
    )
    roles = {"x": "n", "g": "b", "day": "s", "flag": "b", "grade": "b", "code": "b"}
    assert encode_formula("y ~ .", data)[0].roles == roles
    roles = {"x": "s", "g": "c", "day": "s", "flag": "c", "grade": "o", "code": "c"}
    assert encode_formula("y ~ .", data, split_only=True)[0].roles == roles


@pytest.mark.parametrize(
    ("formula", "options", "names"),
    [
        ("y ~ .", {}, "x z k g h"),
        ("y ~ . - z - g", {}, "x k h"),
        ("y ~ -z + .", {}, "x k g h"),
        ("y ~ . - (z + g)", {}, "x k h"),
        ("y ~ c(k) + .", {}, "k x z g h"),
        ("y ~ . + np.log(z)", {}, "x k g h np.log(z)"),
        ("y ~ .", {"freq_weights": "k", "offset": "z"}, "x g h"),
        ("I(z > 2) ~ .", {}, "x k g h y"),
        ("y ~ x + n(x) + Q('x')", {}, "x"),
        ("y ~ x*z", {}, "x z x:z"),
        ("y ~ (x + z + k)**2 - x:z", {}, "x z k x:k z:k"),
        ("y ~ 1 + x\n  + z", {}, "x z"),
        ("y ~ 1", {}, ""),
    ],
)
def test_the_terms_of_a_formula(formula, options, names):
    assert list(encode_formula(formula, **options)[0].roles) == names.split()


@pytest.mark.parametrize(
    "term", ['c(Q("home state"))', "c(`home state`)", "c(home state)"]
)
def test_quoted_name_is_displayed_unquoted(term):
    data = simulate_small_data().rename(columns={"g": "home state"})
    assert encode_formula(f"y ~ {term}", data)[0].roles == {"home state": "c"}


def test_a_columns_name_is_never_evaluated():
    calls = []
    data = simulate_small_data().rename(columns={"x": "calls.append(1)"})
    assert "calls.append(1)" in encode_formula("y ~ .", data)[0].roles
    assert not calls


def test_the_row_numbers_of_a_csv_file_are_not_a_variable():
    data = simulate_small_data().assign(
        **{"Unnamed: 0": np.arange(60), "Unnamed: 9": np.arange(60) % 7}
    )
    encoder, _ = encode_formula("y ~ .", data)
    assert list(encoder.roles)[-2:] == ["h", "Unnamed: 9"]
    assert "Unnamed: 0" in encoder.notes[0]
    assert "Unnamed: 0" in encode_formula("y ~ Q('Unnamed: 0')", data)[0].roles


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ n(x + z)", r"n\(x\) \+ n\(z\).*n\(I\(x \+ z\)\)"),
        ("y ~ n(x:z)", r"f\(x:z\)"),
        ("y ~ n(x):n(z)", r"f\(x:z\)"),
        ("y ~ n(x**2)", r"n\(I\(x\*\*2\)\)"),
        ("y ~ x**2", r"I\(x\*\*2\)"),
        ("y ~ x - 1", "intercept"),
        ("y ~ 0 + x", "intercept"),
        ("y ~ n(x) + s(x)", "x has two roles"),
        ("y ~ n(c(x))", "one marker"),
        ("y ~ n()", "needs one variable"),
        ("y ~ q(x)", "no function q; the markers are"),
        ("y ~ x + offset(z)", "offset="),
        ("y ~ log(z)", r"np\.log"),
        ("y ~ n(bs(x, df=4))", r"f\(bs"),
        ("y ~ n(g)", "g has text where numbers belong"),
        ("y ~ o(g)", "needs the order"),
        ("y ~ n(x) + y", "response y cannot also"),
        ("y ~ n(xx)", "no column 'xx'; the nearest are 'x'"),
        ("y ~ . - id", "no column 'id'"),
        ("y ~ n(x", "closing"),
        ("y ~ x +", "lacks a variable"),
        ("y + k + k ~ x", "yes . no"),
        ("~ x", "must have a response"),
        ("y", "must have a response"),
        ("y ~ np.log(x)", r"np.log\(x\) is not defined where x is -"),
        ("y ~ x[k]", "depends on the other rows"),
        ("y ~ x.rank()", "depends on the other rows"),
        ("y ~ c(pd.qcut(x, 3))", "depends on the other rows"),
    ],
)
def test_invalid_formula_error_names_cause_and_remedy(formula, message):
    with pytest.raises(LotusError, match=message):
        encode_formula(formula)


def test_random_formulas_raise_only_lotus_errors():
    rng, data = random.Random(0), simulate_small_data(30)
    accepted = sum(is_accepted(draw_formula(rng), data) for _ in range(500))
    assert 50 < accepted < 450
