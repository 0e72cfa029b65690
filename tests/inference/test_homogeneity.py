import numpy as np
import pytest
from scipy import linalg, stats

from lotustree import lotus
from lotustree.errors import LotusError
from tests.inference.peers import (
    encode_dummies,
    fit_reference_glm,
    fit_simulated,
    make_interactions,
)
from tests.simulations.processes import ALL_PROCESSES

SMALL = {"preset": "paper", "cv": None, "max_depth": 2}


def compute_likelihood_ratio(data, results, tested, others=(), offset=None):
    leaves = encode_dummies(results.predict(data, which="node"))
    leaf_specific = [
        leaves,
        *(make_interactions(leaves, data[name]) for name in others),
    ]
    null = fit_reference_glm(data.y, *leaf_specific, data[tested], offset=offset)
    # statsmodels can diverge on aliased columns, so it gets a basis of them.
    basis = linalg.orth(
        np.column_stack([*leaf_specific, make_interactions(leaves, data[tested])])
    )
    alternative = fit_reference_glm(data.y, basis, offset=offset)
    return null.deviance - alternative.deviance, null.df_resid - alternative.df_resid


@pytest.mark.parametrize("name", ["slope flip", "offset", "missing values"])
@pytest.mark.parametrize("terms", [None, "x2"])
def test_the_statistic_is_statsmodels_likelihood_ratio(name, terms):
    data, results = fit_simulated(name, 800, **SMALL)
    data, offset = data.dropna(subset="x2"), data.exposure if name == "offset" else None
    split = (["x2"], ["x1"]) if terms else (["x1", "x2"], [])
    statistic, df = compute_likelihood_ratio(data, results, *split, offset)
    actual = results.test_homogeneity(terms, n_boot=1)
    assert (actual.statistic, actual.df) == (pytest.approx(statistic, abs=1e-4), df)
    assert actual.pvalue_naive == pytest.approx(stats.chi2.sf(statistic, df), rel=1e-3)


def test_slopes_that_a_leaf_cannot_estimate_add_no_degrees_of_freedom():
    data = (
        ALL_PROCESSES["steps"]
        .draw_sample(600, 1)
        .assign(low=lambda frame: (frame.g < 2) * 0.1)
    )
    data = data.assign(
        x2=data.x2 * (data.g < 2) + 0.3, twin=2 * data.x1, half=data.g < 2
    )
    formula = "y ~ f(x1) + f(x2) + f(twin) + f(low) + c(half)"
    results = lotus(formula, data).fit(preset="paper", cv=None, max_depth=1)
    statistic, df = compute_likelihood_ratio(data, results, ["x1", "x2"])
    assert results.test_homogeneity(n_boot=1)[:2] == (pytest.approx(statistic), df)
    assert df == 1


def test_invariant_to_regressor_units():
    data, results = fit_simulated("slope flip", 400, **SMALL)
    data = data.assign(x1=data.x1 * 1e-9, x2=data.x2 * 1e3 + 1e9)
    other = fit_simulated("slope flip", 0, data=data, **SMALL)[1].test_homogeneity(
        n_boot=9
    )
    assert other == pytest.approx(results.test_homogeneity(n_boot=9), rel=1e-5)


def test_rejects_a_reversed_slope_but_not_a_common_slope():
    data = (
        ALL_PROCESSES["slope flip"]
        .draw_sample(600, 0)
        .assign(z1=lambda frame: frame.z1 > 0)
    )
    results = lotus("y ~ f(x1) + f(x2) + c(z1)", data).fit(preset="paper")
    assert results.test_homogeneity("x1", n_boot=39).pvalue == 1 / 40
    assert results.test_homogeneity(["x2"], n_boot=39).pvalue > 0.05


def test_a_focus_is_tested_by_default():
    data, results = fit_simulated("focus, subgroup", 1500, 1, preset="paper")
    statistic, df = compute_likelihood_ratio(data, results, ["trt"], ["x1", "x2"])
    actual = results.test_homogeneity(n_boot=19)
    assert actual[:2] == (pytest.approx(statistic), df)
    assert actual.pvalue == 1 / 20


def test_refit_on_independent_rows_uses_the_naive_pvalue():
    _, results = fit_simulated("steps", 600, **SMALL)
    fresh = ALL_PROCESSES["steps"].draw_sample(600, 1)
    actual = results.refit(fresh).test_homogeneity()
    statistic, df = compute_likelihood_ratio(fresh, results, ["x1", "x2"])
    assert actual.pvalue == actual.pvalue_naive
    assert actual.pvalue == pytest.approx(stats.chi2.sf(statistic, df))


def test_copies_within_clusters_add_no_evidence():
    data = (
        ALL_PROCESSES["slope flip"]
        .draw_sample(400, 0)
        .assign(z1=lambda frame: frame.z1 > 0)
    )
    copies = data.loc[np.repeat(data.index, 6)].reset_index()
    formula = "y ~ f(x1) + f(x2) + c(z1)"
    once = lotus(formula, data).fit(preset="paper").test_homogeneity(n_boot=1)
    results = lotus(formula, copies).fit(
        preset="paper", cov_type="cluster", groups="index"
    )
    assert results.test_homogeneity(n_boot=1)[0] == pytest.approx(once[0], rel=0.15)


def test_one_leaf_is_undefined():
    actual = fit_simulated("steps", 200, max_depth=0)[1].test_homogeneity()
    np.testing.assert_array_equal(actual, [np.nan, 0, np.nan, np.nan])


@pytest.mark.parametrize(
    ("terms", "message"),
    [("z1", "one of 'x1', 'x2', not 'z1'"), ([], "empty"), (3, "not 3")],
)
def test_invalid_terms_raise(terms, message):
    with pytest.raises(LotusError, match=message):
        fit_simulated("steps", 200, **SMALL)[1].test_homogeneity(terms)
