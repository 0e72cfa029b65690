"""A formula with no markers, fitted with no splits, is statsmodels' GLM."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import assume, given, seed, settings
from hypothesis import strategies as st

from lotustree import cart_logit, lotus

# The spellings of each column. A formula uses one spelling for each.
SPELLINGS = [
    ["x", "I(x**2)", "I(x > 0)", "center(x)", "bs(x, df=3)"],
    ["z", "np.log(z)"],
    [
        "g",
        "C(g)",
        "C(g, Sum)",
        "C(g, Treatment(reference='b'))",
        "C(g, levels=['c', 'a', 'b'])",
    ],
    ["flag", "C(flag)", "C(flag, Sum)"],
    ["grade", "C(grade, Poly)", "C(grade, Helmert)"],
    ["code", "C(code, Diff)"],
    ["k", "C(k)", "C(k, Poly)"],
]
TEMPLATES = [
    *("{0}", "{0} + {1}", "{0}:{1}", "{0} * {1}", "{0} / {1}", "{0}:{1} + {1}"),
    *("{0}:{1}:{2}", "({0} + {1} + {2})**2", "{0} * {1} - {0}", "{0}:({1} + {2})"),
]


def simulate_data(row_count=1500):
    rng = np.random.default_rng(0)
    grades = ["low", "mid", "high"]
    return pd.DataFrame(
        {
            "x": rng.uniform(-1, 1, row_count),
            "z": rng.uniform(1, 5, row_count),
            "g": rng.choice(["b", "c", "a"], row_count),
            "flag": rng.random(row_count) < 0.5,
            "grade": pd.Categorical(rng.choice(grades, row_count), grades, True),
            "code": pd.Categorical(rng.choice([10, 20], row_count), [20, 10]),
            "k": rng.integers(0, 3, row_count),
            "y": rng.integers(0, 2, row_count),
        }
    )


DATA = simulate_data()


@st.composite
def generate_formulas(draw):
    factors = [draw(st.sampled_from(spellings)) for spellings in SPELLINGS]
    templates = draw(st.lists(st.sampled_from(TEMPLATES), min_size=1, max_size=3))
    terms = [template.format(*draw(st.permutations(factors))) for template in templates]
    return "y ~ " + " + ".join(terms)


def assert_matches_glm(params, formula):
    expected = smf.glm(formula, DATA, family=sm.families.Binomial()).fit(tol=1e-12)
    assert list(params.index) == list(expected.params.index)
    np.testing.assert_allclose(params, expected.params, rtol=1e-5, atol=1e-6)


@seed(0)
@settings(max_examples=60, deadline=None, database=None)
@given(generate_formulas())
def test_random_formula_matches_glm(formula):
    design = patsy.dmatrices(formula, DATA)[1]
    # Aliased coefficients are not identified, so there is nothing to compare.
    assume(np.linalg.matrix_rank(design) == design.shape[1])
    results = lotus(formula, DATA).fit(max_depth=0, cv=None)
    assert_matches_glm(results.params[1], formula)
    np.testing.assert_allclose(results.predict(DATA[:5]), results.predict()[:5])


@pytest.mark.parametrize("terms", ["x * g", "x:flag", "z + grade + flag * code"])
def test_hybrid_matches_glm(terms):
    results = cart_logit(f"y ~ {terms}", DATA).fit(max_depth=0, cv=None)
    assert_matches_glm(results.params, f"y ~ {terms}")


def test_regressors_before_bar_match_glm():
    results = lotus("y ~ x * g + flag + grade | z + g", DATA).fit(max_depth=0, cv=None)
    assert_matches_glm(results.params[1], "y ~ x * g + flag + grade")
