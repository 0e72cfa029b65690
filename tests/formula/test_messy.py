"""Each messy input has a stated outcome: the clean result, or a specific error."""

import io
import re
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lotustree
from lotustree import LotusError
from lotustree.reporting.numbers import format_log_pvalue
from tests.export.planted import assert_rules_select, run_sql
from tests.formula.encoding import encode_formula, simulate_small_data
from tests.formula.messy import draw_messy_case, is_fitted
from tests.formula.methods import (
    assert_same_fit,
    build_model,
    fit,
    parametrize_methods,
    predict_probabilities,
    simulate_clean_data,
)

FORMULA = "y ~ x + s(k) + c(g)"
DATA = simulate_clean_data()
DATA = DATA.assign(x=DATA["x"].mask(DATA.index % 29 == 1))


@cache
def fit_clean(method):
    return fit(method, DATA, FORMULA)


def read_csv(data, **options):
    return pd.read_csv(io.StringIO(data.to_csv(index=False)), **options)


def format_numbers(template):
    return lambda frame: frame.assign(
        x=frame["x"].map(template.format, na_action="ignore")
    )


def recode_response(labels, categories=None):
    def recode_column(data):
        y = np.array(labels, object)[data["y"].to_numpy(int)]
        return data.assign(y=pd.Categorical(y, categories) if categories else y)

    return recode_column


def mix_types(data):
    codes = data["g"].map({"east": 1, "north": 2, "west": 3}).astype(object)
    return data.assign(g=codes.where(data.index % 3 > 0, codes.map(str)))


def recode_levels(*labels):
    mapping = dict(zip(["east", "north", "west"], labels, strict=True))
    return lambda frame: frame.assign(g=frame["g"].map(mapping))


EQUIVALENT = {
    "blank in a CSV": lambda frame: read_csv(
        frame.assign(x=frame["x"].astype(object).fillna(" "))
    ),
    "blank among objects": lambda frame: frame.assign(
        x=frame["x"].astype(object).fillna("")
    ),
    "padded labels": lambda frame: frame.assign(
        g=frame["g"].where(frame.index % 2 > 0, frame["g"] + " ")
    ),
    "mixed 1 and '1'": mix_types,
    "range labels": recode_levels("18-65", "<18", ">65"),
    "yes before no": recode_response(["No", "Yes"], ["Yes", "No"]),
    "1 before 0": recode_response([0, 1], [1, 0]),
    "0 and 1 as text": recode_response(["0", "1"]),
}


@parametrize_methods
@pytest.mark.parametrize("corrupt", EQUIVALENT.values(), ids=EQUIVALENT)
def test_equivalent_input_gives_the_clean_result(method, corrupt, tmp_path):
    data, expected = corrupt(DATA), fit_clean(method)
    results = fit(method, data, FORMULA)
    assert_same_fit(results, expected)
    assert results.evaluate(data).deviance == pytest.approx(
        expected.evaluate(DATA).deviance
    )
    results.save(tmp_path / "model.json")
    loaded = lotustree.load(tmp_path / "model.json")
    assert_same_fit(loaded, expected, data, DATA)
    for row in range(3):
        assert_same_fit(loaded, expected, data[row : row + 1], DATA[row : row + 1])
    assert_rules_select(results.rules(), data, expected.predict(DATA, "node").values)


def test_sql_reads_numbers_with_blank_cells():
    data = EQUIVALENT["blank in a CSV"](DATA)
    actual = run_sql(fit("lotus", data, FORMULA).to_sql("t"), data)["probability"]
    np.testing.assert_allclose(
        actual.tolist(), predict_probabilities(fit_clean("lotus"), DATA)
    )


def add_placeholder(data):
    return data.assign(y=data["y"].astype(object).mask(data.index < 4, "."))


def apply_suggested_code(data, message):
    code = re.search(r"pd\.to_numeric\(data.*?\)(?=[,.] )", message).group()
    return data.assign(x=eval(code))


# The corruption, the expected message, and the remedy that the message gives.
REFUSED = {
    "currency": (format_numbers("₹{}"), "x has text.*'₹", apply_suggested_code),
    "percent": (format_numbers("{}%"), "x has text.*%'", apply_suggested_code),
    "unit": (format_numbers("{} mg/dL"), "x has text.* mg/dL'", apply_suggested_code),
    "quoted": (format_numbers("{}"), "x has text", apply_suggested_code),
    "Unicode minus": (
        lambda frame: frame.assign(x=frame["x"].astype(str).str.replace("-", "−")),
        "x has text.*'−",
        apply_suggested_code,
    ),
    "spreadsheet error": (
        lambda frame: frame.assign(x=frame["x"].astype(object).fillna("#DIV/0!")),
        "x has text.*'#DIV/0!'",
        apply_suggested_code,
    ),
    "question mark": (
        lambda frame: frame.assign(x=frame["x"].astype(object).fillna("?")),
        r"x has text.*'\?'.*na_values=\['\?'\]",
        apply_suggested_code,
    ),
    "decimal comma": (
        lambda frame: frame.assign(x=frame["x"].astype(str).str.replace(".", ",")),
        r"x has text.*\d,\d.*decimal=",
        lambda frame, _: read_csv(frame, decimal=","),
    ),
}


@parametrize_methods
@pytest.mark.parametrize(
    ("corrupt", "message", "repair"), REFUSED.values(), ids=REFUSED
)
def test_refused_input_has_a_working_remedy(method, corrupt, message, repair):
    data = corrupt(DATA)
    with pytest.raises(LotusError, match=message) as caught:
        build_model(method, data, FORMULA)
    repaired = repair(data, str(caught.value))
    assert_same_fit(fit(method, repaired, FORMULA), fit_clean(method))


@parametrize_methods
def test_response_placeholder_is_named(method):
    data = add_placeholder(DATA)
    with pytest.raises(LotusError, match=r"placeholder.*na_values=\['\.'\]"):
        build_model(method, data, FORMULA)
    repaired = read_csv(data, na_values=["."])
    assert_same_fit(
        fit(method, repaired, FORMULA), fit(method, DATA[4:], FORMULA), DATA, DATA
    )


@pytest.mark.parametrize("labels", [["+", "-", "0"], ["1", "2", "other"]])
def test_symbols_can_be_classes(labels):
    data = simulate_small_data().assign(y=labels * 20)
    assert encode_formula("y ~ x", data, multiclass=True)[0].classes == tuple(labels)


@pytest.mark.parametrize("method", ["lotus", "cart_logit"])
def test_unordered_categories_need_an_event(method):
    data = recode_response(["well", "ill"], ["ill", "well"])(DATA)
    with pytest.raises(LotusError, match="'ill', 'well'.*event="):
        build_model(method, data, FORMULA)
    assert_same_fit(fit(method, data, FORMULA, event="ill"), fit_clean(method))


@parametrize_methods
def test_blank_response_is_missing(method):
    data = read_csv(DATA.assign(y=DATA["y"].astype(object).mask(DATA.index < 4, " ")))
    results, expected = fit(method, data, FORMULA), fit(method, DATA[4:], FORMULA)
    assert_same_fit(results, expected, DATA, DATA)
    assert expected.evaluate(data).deviance == results.evaluate(DATA[4:]).deviance


@pytest.mark.parametrize(
    "labels",
    [
        ["<18", "18-65", ">65"],
        ["0", "1", "2", "3+"],
        ["1", "2", "3a", "3b"],
        ["5 mg", "9 mg"],
    ],
    ids=str,
)
def test_few_labels_with_digits_are_levels(labels):
    encoder = encode_formula(
        "y ~ g", simulate_small_data().assign(g=np.resize(labels, 60))
    )[0]
    assert encoder.design_spec.factors[0].levels == tuple(sorted(labels))


@pytest.mark.parametrize("stray", ["?", "#DIV/0!", "about 2", "2,5"])
def test_few_numbers_with_a_stray_value_are_refused(stray):
    with pytest.raises(LotusError, match=re.escape(repr(stray))):
        encode_formula(
            "y ~ g", simulate_small_data().assign(g=["0.5", "1.5", "2.5", stray] * 15)
        )


@given(st.text("₹$ab/°( ", max_size=3), st.text("%ab/°) ", max_size=3))
def test_many_labels_with_digits_need_a_marker(prefix, suffix):
    data = simulate_small_data().assign(
        g=[f"{prefix}{i % 25}{suffix}" for i in range(60)]
    )
    with pytest.raises(LotusError, match=r"g has text.*c\(g\).*C\(g\)"):
        encode_formula("y ~ g", data)
    for term in ("c(g)", "C(g)"):
        assert (
            len(encode_formula(f"y ~ {term}", data)[0].design_spec.factors[0].levels)
            == 25
        )


@pytest.mark.parametrize("template", ["P{:04}", "{}-VHVEG", "p{}@example.org"])
def test_text_identifier_is_left_out(template):
    data = simulate_small_data().assign(g=[template.format(i) for i in range(60)])
    assert "looks like an identifier" in "".join(
        encode_formula("y ~ x + g", data)[0].notes
    )


@pytest.mark.parametrize("template", ["₹{}", "{}.5kg", "{} mg/dL", "Mar {}, 2021"])
def test_distinct_measurements_are_no_identifier(template):
    with pytest.raises(LotusError, match="g has text"):
        encode_formula(
            "y ~ g",
            simulate_small_data().assign(g=[template.format(i) for i in range(60)]),
        )


def test_codes_with_leading_zeros_stay_text():
    data = simulate_small_data().assign(g=["01", "1", " "] * 20)
    assert encode_formula("y ~ c(g)", data)[0].design_spec.factors[0].levels == (
        "01",
        "1",
    )


def test_numeric_codes_match_beside_a_blank_cell():
    encoder = encode_formula("y ~ c(k)")[0]
    actual = encoder.transform(pd.DataFrame({"k": ["2", " ", "0"]})).columns
    np.testing.assert_array_equal(actual, [[2, np.nan, 0]])


@parametrize_methods
@pytest.mark.parametrize("term", ["c(g)", 'c(I(g == "2"))', 'c(g.str.startswith("2"))'])
def test_text_codes_that_arrive_as_numbers_are_refused(method, term):
    data = recode_levels("1", "2", "3")(DATA)
    results = fit(method, data, f"y ~ x + {term}")
    with pytest.raises(LotusError, match=r"value (\d) .* had '\1'.*dtype={'g': str}"):
        results.predict(read_csv(data))
    assert_same_fit(results, results, read_csv(data, dtype={"g": str}), data)


@parametrize_methods
@pytest.mark.parametrize(
    "build_table",
    [
        pl.DataFrame,
        pa.table,
        lambda columns: pd.DataFrame(columns).assign(
            g=[code and Decimal(code) for code in columns["g"]]
        ),
    ],
    ids=["Polars", "Arrow", "Decimal"],
)
def test_large_codes_beside_a_null_stay_distinct(method, build_table):
    data = DATA.assign(g=DATA["g"].mask(DATA.index == 0))
    codes = {"east": 2**60, "north": 2**60 + 1, "west": 2**60 + 2}
    table = build_table(data.to_dict("list") | {"g": list(map(codes.get, data["g"]))})
    results, expected = fit(method, table, FORMULA), fit(method, data, FORMULA)
    assert_same_fit(results, expected, table, data)
    with pytest.raises(LotusError, match=f"float .*{2**60 + 1}.*Int64"):
        results.predict(data.assign(g=float(2**60)))


@parametrize_methods
def test_any_combination_of_equivalent_inputs_gives_the_clean_result(method):
    names = ["blank in a CSV", "padded labels", "yes before no"]

    @given(st.lists(st.sampled_from(names), unique=True), st.integers(0, 99))
    @settings(max_examples=6)
    def check_example(selected, seed):
        data = DATA
        for name in sorted(selected):
            data = EQUIVALENT[name](data)
        results = fit(method, data.sample(frac=1, random_state=seed), FORMULA)
        assert_same_fit(results, fit_clean(method), data, DATA)

    check_example()


def list_defects(formula, data, arguments, options):
    """Return the error patterns that the generated case justifies."""
    weights = [data[v] for k, v in arguments.items() if k.endswith("weights")]
    is_used = np.all([data["y"].notna(), *(w > 0 for w in weights)], axis=0)
    class_count = data["y"][is_used].nunique()
    numbers = data.apply(pd.to_numeric, errors="coerce").astype(float).abs()
    largest = 1e50 if re.search(r":|\*\*", formula) else 1e100
    defects = {
        "only one value|no rows have": class_count < 2,
        "is infinite|exceeds the limit": (numbers > largest).any(axis=None),
        "below the limit": ((numbers > 0) & (numbers < 1 / largest)).any(axis=None),
        "dimensions must be": options.get("dimensions", 0) >= class_count,
        "groups has one value": "groups" in options
        and data["site"][is_used].nunique() < 2,
        "validation has no rows": "validation" in options and not is_used[::2].any(),
        # These options and terms are drawn whether or not the columns suit them.
        "covariates is None": options.get("covariates", "") is None,
        "focus='v0'": "focus" in options,
        r"cannot evaluate (bs|I)\(v0": re.search(r"bs\(|I\(", formula),
        "no column 'v1'|v[01] must be numeric|v[01] has text": "v0:v1" in formula,
        "offset": "offset" in arguments,
        "complete rows": len(data.filter(regex="^v")[is_used].dropna()) < 80,
    }
    return [pattern for pattern, is_present in defects.items() if is_present]


@parametrize_methods
@pytest.mark.filterwarnings("ignore::lotustree.LotusWarning")
def test_extreme_table_fits_unless_it_has_a_defect(method, tmp_path):
    @given(st.integers(0, 10**9))
    @settings(max_examples=15)
    def check_example(seed):
        case = draw_messy_case(seed, method)
        if not is_fitted(*case, tmp_path / "model.json"):
            _, formula, data, arguments, options = case
            with pytest.raises(LotusError) as caught:
                build_model(method, data, formula, **arguments).fit(**options)
            patterns = list_defects(formula, data, arguments, options)
            assert patterns, caught.value
            caught.match("|".join(patterns))

    check_example()


def test_a_p_value_too_small_to_spell():
    # An offset far from the data gives a score statistic of 1e93.
    assert format_log_pvalue(-1.8e93) == "<0.001"
