import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from lotustree import datasets, load, lotus
from tests.reporting.samples import BIRTH_FORMULA, simulate_slope_reversal

FORMULA = "y ~ n(x) + n(z) + c(g)"


def get_summary_text(results, detail=False):
    text = results.summary(detail=detail).as_text()
    assert max(map(len, text.splitlines())) <= 80
    assert "nan" not in text.split()
    return " ".join(text.split())


def fit_paper(data, formula=FORMULA, **options):
    return lotus(formula, data).fit(
        **{"preset": "paper", "selection": "ignore"} | options
    )


@pytest.fixture(scope="module")
def birth():
    return fit_paper(datasets.birth(), BIRTH_FORMULA).prune(n_leaves=2)


def test_birth_summary_matches_paper_figure_1(birth):
    text = get_summary_text(birth)
    for expected in (
        "the event is low = 1 (59 of 189 rows",
        "189 given, 189 used, 0 incomplete",
        "213.27 (227.12 with no split)",
        "2) ptl <= 0 * 41/159 25.8% 176.9",
        "1) ptl 16.86 3 8e-4",
        "ui (0.020)",
        "Quote pvalue_lack_of_fit",
        "Node 3: ptl > 0",
        "Intercept 5.8138",
        "lwt -0.0095",
        "nobs = 30, nobs_fit = 30, deviance_fit = 36.42",
        "Few events for each parameter in leaf 3: 6.0 rows",
    ):
        assert expected in text
    assert "Below the root" not in text
    assert "Below the root" in get_summary_text(birth.prune(n_leaves=4))


def test_detail_adds_every_test_and_the_pruning_table(birth):
    for expected in ("smoke 4.92 1", "ftv 2.54 2", "node 2 (a leaf)", "2 (chosen)"):
        assert expected in get_summary_text(birth, detail=True)
        assert expected not in get_summary_text(birth)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"selection": "bootstrap", "n_boot": 10}, "widened by a factor of"),
        ({"selection": "honest"}, "the other half"),
        ({"cov_type": "HC0"}, "Covariance: HC0"),
        ({"node_model": "simple"}, "LOTUS(S)"),
        ({"node_model": "stepwise"}, "stepwise by AIC"),
        ({"preset": "accurate"}, "shrunk"),
        ({"focus": "x"}, "whether the slope of x differs"),
        ({"cv": None, "max_depth": 2}, "not pruned"),
    ],
)
def test_summary_reports_options_and_estimates(options, expected, tmp_path):
    results = fit_paper(simulate_slope_reversal(), **options)
    text = get_summary_text(results)
    assert expected in text
    for value, error in zip(results.params, results.bse, strict=True):
        assert f"{value:.4f} {error:.4f} {value / error:.2f}" in text
    assert f"({results.nodes['deviance'][1]:,.2f} with no split)" in text
    results.save(tmp_path / "model.json")
    assert get_summary_text(load(tmp_path / "model.json"), True) == get_summary_text(
        results, True
    )


def test_lack_of_fit_diagnostic_appears_only_for_underfitted_tree():
    results = fit_paper(simulate_slope_reversal()).prune(n_leaves=2)
    assert "Cautions" not in get_summary_text(results)
    assert "still lacks fit in leaf 1, along g" in get_summary_text(
        results.prune(n_leaves=1)
    )


def test_separation_and_dropped_regressors_are_reported():
    data = simulate_slope_reversal().assign(
        twice=lambda frame: 2 * frame["x"], empty=np.nan
    )
    data.loc[:3, "empty"] = [1, 2, 3, 4]
    text = get_summary_text(fit_paper(data, "y ~ x + twice + empty", max_depth=0))
    assert "aliased: twice" in text
    assert "dropped from every node model: empty" in text
    assert "separated in leaf 1" in get_summary_text(
        fit_paper(data.assign(y=data["x"] > 0), "y ~ x")
    )


def test_only_informative_missingness_gets_a_diagnostic():
    data = simulate_slope_reversal()
    missing_at_random = data.index % 4 == 0
    random_missing_text = get_summary_text(
        fit_paper(data.assign(x=data["x"].mask(missing_at_random)), max_depth=0)
    )
    assert "200 incomplete" in random_missing_text
    assert "nobs = 800, nobs_fit = 600" in random_missing_text
    assert "predicted poorly" not in random_missing_text
    informative_missing = missing_at_random & (data["y"] == 0)
    text = get_summary_text(
        fit_paper(data.assign(x=data["x"].mask(informative_missing)), max_depth=0)
    )
    assert (
        f"The {informative_missing.sum()} incomplete rows are predicted poorly" in text
    )


def test_large_tree_summary_is_truncated():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(9000, 3)), columns=["a", "b", "c"])
    data["y"] = rng.random(9000) < expit(data["a"])
    results = fit_paper(data, "y ~ a + b + c", cv=None)
    assert results.n_leaves > 200
    assert len(results.summary().as_text().splitlines()) <= 72
    assert f"the largest of {results.n_leaves} leaves" in get_summary_text(results)
    detailed_text = get_summary_text(results, detail=True)
    assert all(f"Node {leaf}: " in detailed_text for leaf in results.leaves)


@pytest.mark.parametrize("formula", ["y ~ f(x)", "y ~ c(g)", "y ~ 1"])
def test_formula_without_split_variables_or_regressors(formula):
    assert "Intercept" in get_summary_text(
        fit_paper(simulate_slope_reversal(), formula), detail=True
    )


def test_reprs_are_one_short_line(birth):
    assert "2 leaves; 189 rows" in repr(birth)
    assert "<table" in birth._repr_html_()
    wide = pd.DataFrame(np.eye(60)).add_prefix("x")
    assert len(repr(lotus("x0 ~ " + " + ".join(wide.columns[1:]), wide))) < 130
