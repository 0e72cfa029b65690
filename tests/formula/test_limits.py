import tracemalloc

import numpy as np
import pandas as pd
import pytest

from lotustree import LotusError
from tests.formula import methods
from tests.formula.encoding import encode_formula, simulate_small_data

ROWS = np.arange(12_000)
TALL = pd.DataFrame(
    {"x": ROWS / 7, "g": ROWS % 5000, "h": ROWS % 10_001, "y": ROWS % 2}
)
FACTORS = [f"I(x + {k})" for k in range(30)]


@pytest.mark.parametrize(
    ("formula", "limit"),
    [
        ("y ~ b(g)", "1,000"),
        ("y ~ f(C(g):C(I(g % 90)))", "1,000"),
        ("y ~ f(bs(x, df=100000))", "1,000"),
        ("y ~ f(bs(x, df=50):cr(x, df=50))", "1,000"),
        ("y ~ f(bs(x, df=20, degree=15))", "degree 10"),
        ("y ~ c(h)", "10,000"),
        ("y ~ o(x)", "10,000"),
        ("y ~ " + "*".join(FACTORS), "5,000"),
        (f"y ~ ({' + '.join(FACTORS)})**9", "5,000"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "20 brackets"),
        ("y ~ I(" + " + ".join(["x"] * 300) + ")", "200 operations"),
        ("y ~ x" + " " * 200_000, "200,000"),
    ],
    ids=lambda text: text[:30],
)
def test_limit_error_names_the_limit_and_uses_little_memory(formula, limit):
    tracemalloc.start()
    try:
        with pytest.raises(LotusError, match=f"limit of {limit}"):
            encode_formula(formula, TALL)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 400e6


def test_terms_past_the_limit_are_not_computed():
    calls = []

    def many(x, k):
        calls.append(k)
        return np.add.outer(x.to_numpy(), np.arange(400))

    with pytest.raises(LotusError, match="limit of 1,000 regressors"):
        encode_formula("y ~ " + " + ".join(f"f(many(x, {k}))" for k in range(50)))
    assert max(calls) == 2


@pytest.mark.parametrize(
    ("formula", "options", "name"),
    [
        ("y ~ n(big)", {}, "big"),
        ("y ~ s(big)", {}, "big"),
        ("y ~ f(large:I(2 * large))", {}, r"large:I\(2 \* large\)"),
        ("y ~ x", {"offset": "big"}, "offset 'big'"),
    ],
)
def test_numbers_whose_squares_could_overflow(formula, options, name):
    data = simulate_small_data().assign(
        big=lambda frame: -1e120 * frame["z"], large=lambda frame: 1e60 * frame["z"]
    )
    with pytest.raises(LotusError, match=rf"{name} exceeds the limit of 1e\+100"):
        encode_formula(formula, data, **options)


@pytest.mark.parametrize("dtype", ["float64", "float32", "Float64"])
def test_encoding_holds_about_one_copy_of_the_data(dtype):
    values = np.random.default_rng(0).normal(size=(20_000, 20))
    data = pd.DataFrame(values).astype(dtype).assign(y=np.arange(20_000) % 2)
    tracemalloc.start()
    try:
        encode_formula("y ~ .", data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert values.nbytes < peak < 1.35 * values.nbytes


def test_too_many_classes():
    with pytest.raises(LotusError, match="limit is 100 classes"):
        encode_formula("k ~ x", TALL.assign(k=ROWS % 101), multiclass=True)


def test_input_at_the_limits_is_accepted():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 1000))).add_prefix(
        "x"
    )
    formula = "y ~ " + " + ".join(f"n({name})" for name in wide)
    assert (
        len(encode_formula(formula, wide.assign(y=[0, 1] * 10))[0].regressors) == 1000
    )
    encoder, _ = encode_formula(
        "k ~ c(h)", TALL.assign(h=ROWS % 10_000, k=ROWS % 100), multiclass=True
    )
    assert (len(encoder.classes), len(encoder.variables[0].levels)) == (100, 10_000)
    assert encode_formula("y ~ " + "(" * 20 + "x" + ")" * 20, simulate_small_data())[
        0
    ].roles == {"x": "n"}


@methods.parametrize_methods
@pytest.mark.parametrize("term", ["n(tiny)", "f(small:I(2 * small))"])
def test_regressor_range_below_the_limit_is_rejected(method, term):
    data = methods.simulate_clean_data()
    data = data.assign(tiny=1e-158 * data["x"], small=1e-79 * data["x"])
    # A row without a response does not count towards the range.
    data.loc[len(data)] = {"tiny": 1.0, "small": 1.0}
    with pytest.raises(LotusError, match="below the limit of 1e-100; rescale it"):
        methods.fit(method, data, f"y ~ {term} + c(g)")


@methods.parametrize_methods
def test_regressor_range_at_the_limit_gives_the_same_fit(method):
    data = methods.simulate_clean_data()
    scaled = data.assign(x=1e-100 * data["x"], k=1e-158 * data["k"])
    methods.assert_same_fit(methods.fit(method, scaled), methods.fit(method, data))
