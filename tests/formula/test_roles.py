"""The roles of unmarked terms, of the bar form and of the columns under the dot."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf

from lotustree import LotusError, LotusWarning, datasets, load, lotus
from tests.export.planted import run_sql
from tests.formula.encoding import (
    encode_formula,
    get_design_matrix,
    simulate_small_data,
)
from tests.formula.methods import (
    assert_same_fit,
    build_model,
    fit,
    get_summary_text,
    parametrize_methods,
    predict_probabilities,
    simulate_clean_data,
)

GRADES = ["low", "mid", "high"]
DATA = simulate_small_data(240).assign(
    flag=np.arange(240) % 3 == 0,
    grade=pd.Categorical(GRADES * 80, GRADES, ordered=True),
    day=pd.date_range("2020", periods=240),
    site=[f"site {'abcdefgh'[i % 8]}{'abcdefg'[i % 7]}" for i in range(240)],
)


def format_roles(encoder):
    return " ".join(f"{role}({name})" for name, role in encoder.roles.items())


@pytest.mark.parametrize(
    ("columns", "terms", "expected"),
    [
        ("x z k g", "x + k | z + g", "f(x) f(k) s(z) c(g)"),
        ("x g grade", "x + g + grade | grade + g + x", "n(x) b(g) b(grade)"),
        ("grade day flag", "1 | grade + day + flag", "o(grade) s(day) c(flag)"),
        ("x g", "x + g | 1", "f(x) f(g)"),
        ("x z g", "x * g | z", "f(x) f(g) f(x:g) s(z)"),
        ("x k", "x | C(k)", "f(x) c(C(k))"),
        ("x z g", "x | .", "f(x) s(z) c(g)"),
        ("x z g", "x | x + . - z", "n(x) c(g)"),
        ("x z g", "x:z | .", "f(x:z) c(g)"),
        ("x z g", ". | z", "f(x) f(g) s(z)"),
        ("x g day site", ". | .", "n(x) b(g) s(day) c(site)"),
        ("x day site", ". | 1", "f(x)"),
        ("x z", ". - z | .", "n(x) s(z)"),
        ("x z", "x + z | x + z - x", "f(x) n(z)"),
        ("x z", "x | I((x > 0) | (z > 2))", "f(x) c(I((x > 0) | (z > 2)))"),
        ("k g", "C(k) + C(g, Sum)", "b(C(k)) b(C(g, Sum))"),
        ("site day", "site + day", "b(site) s(day)"),
        ("x g", ". + x:g", "n(x) b(g) f(x:g)"),
        ("x g", "x * g + c(g)", "n(x) b(g) f(x:g)"),
        ("x g", "x + x:g + c(g)", "n(x) f(x:g) c(g)"),
        ("x g", "x + g + c(g)", "n(x) c(g)"),
    ],
)
def test_roles_of_formula(columns, terms, expected):
    encoder, _ = encode_formula(f"y ~ {terms}", DATA[[*columns.split(), "y"]])
    assert format_roles(encoder) == expected


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("x + g + grade + flag + C(k)", "s(x) c(g) o(grade) c(flag) c(C(k))"),
        ("x * g + z", "n(x) b(g) f(x:g) s(z)"),
        ("x + z + f(x:z)", "s(x) s(z) f(x:z)"),
        ("x + g | x + z", "n(x) f(g) s(z)"),
    ],
)
def test_roles_in_mlrp(terms, expected):
    assert format_roles(build_model("mlrp", DATA, f"y ~ {terms}")) == expected


@parametrize_methods
def test_bar_form_equals_marked_form(method):
    expected = fit(method, simulate_clean_data(), "y ~ n(x) + s(k) + c(g)")
    assert_same_fit(fit(method, simulate_clean_data(), "y ~ x | x + k + g"), expected)


def test_intercept_only_leaves_predict_their_event_rates():
    data = simulate_clean_data()
    results = fit("lotus", data, "y ~ 1 | k + g")
    rates = data["y"].groupby(results.predict(which="node")).transform("mean")
    assert results.n_leaves > 1
    np.testing.assert_allclose(results.predict(), rates, atol=1e-6)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("n(x) | z", r"marker in n\(x\).*write x,"),
        ("x | c(k)", r"marker in c\(k\).*write C\(k\)"),
        ("x | z | g", "one bar"),
        ("x || z", "one bar"),
        ("| z", "1 | z"),
        ("x | z * g", r"z:g .* after the bar; write z \+ g"),
        ("x | bs(z, df=4)", "after the bar; write z there"),
        ("day | z", "day is a date"),
        ("x | z - 1", "intercept"),
        ("x + (1|g)", r"random effect.*C\(g\).*groups='g'"),
        ("x + (0 + x | g)", "random effect"),
        ("x + (x || g)", "random effect"),
        ("x:(1|g)", "random effect"),
        ("x + I(x^2)", r"I\(x\*\*2\)"),
        ("x + x^2", r"I\(x\*\*2\)"),
        ("n(x^2)", r"I\(x\*\*2\)"),
        ("I(z^x)", "XOR"),
        ("I(flag^2)", "XOR"),
        ("np.log(x^2 + 1)", "XOR"),
        ("(x + z)^2", r"\(a \+ b\)\*\*2"),
        ("g * (x + z)^2", r"\(a \+ b\)\*\*2"),
        ("I(x > 0 & z > 2)", "parentheses"),
        ("I(x > k | z > k)", "parentheses"),
        ("I(x > 0 && z > 2)", "R syntax; write &"),
        ("I(!flag)", "R syntax; write ~"),
        ("I(g %in% c('a'))", r"\.isin"),
        ("as.factor(k)", r"C\(g\)"),
        ("factor(k)", r"C\(g\)"),
        ("is.na(x)", "isna"),
        ("data$x", "R syntax"),
        ("poly(x, 2)", r"I\(x\*\*2\)"),
        ("relevel(g, 'b')", "Treatment"),
    ],
)
def test_invalid_formula_names_remedy(terms, message):
    with pytest.raises(LotusError, match=message):
        encode_formula(f"y ~ {terms}", DATA)


@pytest.mark.parametrize("operator", ["|", "&", "^"])
def test_logical_operator_inside_call_matches_patsy(operator):
    term = f"I((x > 0) {operator} flag)"
    got = get_design_matrix(*encode_formula(f"y ~ {term}", DATA))
    expected = patsy.dmatrix(term, DATA, return_type="dataframe").iloc[:, 1:]
    pd.testing.assert_frame_equal(got, expected)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("f(flag)", ["flag"]),
        ("f(x:flag)", ["x:flag[False]", "x:flag[True]"]),
        ("f(x * flag)", ["x", "flag[T.True]", "x:flag[T.True]"]),
        ("n(flag) + f(x:flag)", ["flag", "x:flag"]),
    ],
)
def test_columns_of_marked_boolean(terms, expected):
    assert list(get_design_matrix(*encode_formula(f"y ~ {terms}", DATA))) == expected


def test_misread_text_remedy_works_with_bar():
    data = DATA.assign(code=DATA["k"].astype(str))
    with pytest.raises(LotusError, match=r"write C\(code\)"):
        encode_formula("y ~ x | code", data)
    assert format_roles(encode_formula("y ~ x | C(code)", data)[0]) == "f(x) c(C(code))"


@pytest.mark.parametrize("method", ["lotus", "cart_logit"])
def test_ordered_categorical_is_regressor_and_splits_in_order(method, tmp_path):
    rng = np.random.default_rng(0)
    levels = ["none", *GRADES, "top"]
    codes, x = rng.integers(1, 5, 2000), rng.normal(size=2000)
    log_odds = np.where(codes > 2, 2 * x, -2 * x) + codes / 2 - 1
    data = pd.DataFrame(
        {
            "x": x,
            "grade": pd.Categorical.from_codes(codes, levels, ordered=True),
            "y": rng.logistic(size=2000) < log_odds,
        }
    )
    encoder, rows = encode_formula("y ~ grade", data)
    assert [v.kind for v in encoder.variables] == ["ordinal"]
    # The unused first category is not the reference.
    assert list(get_design_matrix(encoder, rows)) == [
        f"grade[T.{v}]" for v in levels[2:]
    ]

    results = fit(method, data, "y ~ x + grade")
    assert "grade" in set(results.nodes["split_variable"])
    results.save(tmp_path / "model.json")
    assert_same_fit(load(tmp_path / "model.json"), results, data, data)
    scored = run_sql(results.to_sql("t"), data)
    np.testing.assert_allclose(scored["probability"], results.predict(), atol=1e-9)
    with pytest.warns(LotusWarning, match="grade has 'none'"):
        assert results.predict(data[:1].assign(grade="none")).between(0, 1).all()


@pytest.mark.parametrize(("level_count", "role"), [(50, "b"), (51, "c")])
def test_dot_makes_dummies_up_to_level_limit(level_count, role):
    data = simulate_small_data(300)[["x", "y"]].assign(
        g=pd.Categorical(np.arange(300) % level_count)
    )
    results = lotus("y ~ .", data).fit(max_depth=0, cv=None)
    assert lotus("y ~ .", data).roles["g"] == role
    assert ("g only splits: it has 51" in get_summary_text(results)) == (role == "c")
    assert lotus("y ~ . + g", data).roles["g"] == "b"


@parametrize_methods
def test_row_number_under_dot_is_left_out(method):
    data = simulate_clean_data().sort_values("y")
    results = fit(method, data.assign(id=np.arange(1, 301)), "y ~ . + c(g)")
    assert_same_fit(results, fit(method, data, "y ~ . + c(g)"), data, data)
    assert "id is not used: it looks like a row number" in get_summary_text(results)


@pytest.mark.parametrize(
    ("values", "is_row_number"),
    [
        (np.arange(60), True),
        (np.arange(60.0)[::-1] + 1, True),
        (pd.array([*range(59), None], "Int8"), True),
        (np.flatnonzero(np.arange(80) % 4 < 3), True),
        (np.arange(60) + 18, False),
        (np.arange(60) * 5, False),
        (np.arange(60) + 0.5, False),
        (np.arange(60) - 30, False),
        (np.arange(60) % 59, False),
    ],
)
def test_row_number_detection(values, is_row_number):
    data = simulate_small_data().assign(u=values)
    assert ("u" not in encode_formula("y ~ .", data)[0].roles) == is_row_number
    assert "u" in encode_formula("y ~ . + u", data)[0].roles


def test_consecutive_integers_in_grouped_rows_are_kept():
    data = simulate_small_data().assign(dose=np.arange(60), count=5)
    assert encode_formula("y ~ .", data, freq_weights="count")[0].roles["dose"] == "n"


@parametrize_methods
def test_uninformative_unmarked_columns_are_reported(method):
    data = simulate_clean_data().assign(
        same="a",
        empty=None,
        copy=lambda frame: frame["g"],
        key=[f"{chr(0x4E00 + i)}" for i in range(300)],
    )
    results = fit(method, data, "y ~ .")
    summary = get_summary_text(results)
    assert "same is constant" in summary
    assert "empty is not used: it is empty" in summary
    assert "copy duplicates g" in summary
    assert "key is not used: it looks like an identifier" in summary
    assert "key only splits" not in summary
    assert predict_probabilities(results, data).between(0, 1).all()


@pytest.mark.parametrize(
    "names", [("n", "s", "C"), ("Q", "class", "c"), ("a|b", "x^2", "l'été")], ids=str
)
def test_special_names_in_interaction_and_bar(names):
    data = DATA[["x", "g", "z", "y"]].set_axis([*names, "y"], axis=1)
    x, g, z = (name if name.isidentifier() else f"`{name}`" for name in names)
    got = encode_formula(f"y ~ {x} * {g} + I({z}**2) | {z} + C({g})", data)[1]
    expected = encode_formula("y ~ x * g + I(z**2) | z + C(g)", DATA)[1]
    np.testing.assert_array_equal(got.columns, expected.columns)


def test_dotted_column_name_inside_expression():
    data = DATA.rename(columns={"z": "Sepal.Length"})
    columns = encode_formula("y ~ np.log(Sepal.Length)", data)[1].columns
    np.testing.assert_allclose(columns[0], np.log(DATA["z"]))


def test_callers_array_is_no_keyword_argument():
    limits = DATA["z"].to_numpy()
    with pytest.raises(LotusError, match="no column 'limits'"):
        encode_formula("y ~ x.clip(lower=limits)", DATA.iloc[: len(limits)])


def test_smoking_odds_ratio_is_adjusted_for_race():
    formula, birth = "low ~ smoke + lwt + C(race)", datasets.birth()
    params = lotus(formula, birth).fit(max_depth=0, cv=None).params[1]
    expected = smf.logit(formula, birth).fit(disp=0).params
    np.testing.assert_allclose(params, expected, rtol=1e-6)
