"""A float32 column gives the same results as the decimals that it represents."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lotustree.formula.design_spec import InputColumn
from lotustree.formula.float32 import widen_float32
from tests.formula.encoding import encode_formula
from tests.formula.methods import (
    assert_same_fit,
    fit,
    parametrize_methods,
    simulate_clean_data,
)

DATA = simulate_clean_data()
DATA = DATA.assign(x=DATA["x"].round(2), k=DATA["k"] / 10)


def test_widening_equals_parsing_the_shortest_text():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    edges = [*2.0 ** np.arange(-60, 30), *10.0 ** np.arange(-20, 9), np.nan, np.inf]
    values = np.append(values[np.isfinite(values)], np.float32(edges))
    expected = [float(v) if v.is_integer() else float(str(v)) for v in values]
    np.testing.assert_array_equal(widen_float32(values), expected)


@parametrize_methods
@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
@pytest.mark.parametrize("term", ["s(k)", "c(k)", "o(k)", "s(I(3 * k))"])
def test_float32_gives_the_results_of_doubles(method, dtype, term):
    formula, single = f"y ~ n(x) + {term} + c(g)", DATA.astype({"x": dtype, "k": dtype})
    expected, actual = fit(method, DATA, formula), fit(method, single, formula)
    assert_same_fit(actual, expected, atol=0)
    assert_same_fit(actual, expected, DATA, single, atol=0)
    assert str(expected.evaluate(single)) == str(expected.evaluate(DATA))
    nodes = expected.predict(DATA, "node")
    for leaf, rule in actual.rules().items():
        assert single.query(rule).index.equals(nodes.index[nodes == leaf])


def test_format_1_model_of_float32_data_still_widens_exactly():
    encoder = encode_formula("y ~ s(k)", DATA)[0]
    inputs = {**encoder.design_spec.inputs, "k": InputColumn("number", "narrow")}
    encoder = replace(encoder, design_spec=replace(encoder.design_spec, inputs=inputs))
    encoded = encoder.transform(pd.DataFrame({"k": np.float32([0.3])}))
    assert encoded.columns.item() == float(np.float32(0.3))
