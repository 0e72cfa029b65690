"""Data on which the unmodified LOTUS algorithm is biased, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy.special import expit

from lotustree import LotusError, LotusWarning, cart_logit, load, lotus
from tests.simulations.subgroups import CONFOUNDED, simulate_confounded_splits


def simulate_survey(observed_male_count):
    """Simulate parity, observed for all women and `observed_male_count` men."""
    rng, row_count = np.random.default_rng(0), 3000
    age, male, parity = (
        rng.normal(50, 10, row_count),
        np.arange(row_count) % 2,
        rng.poisson(2.0, row_count),
    )
    linear_predictor = (age - 50) / 20 + np.where(male, 1.5, parity / 4 - 1.5)
    is_observed = (male == 0) | (np.arange(row_count) < 2 * observed_male_count)
    data = pd.DataFrame(
        {"age": age, "male": male, "y": rng.logistic(size=row_count) < linear_predictor}
    )
    return data.astype({"y": int}).assign(parity=np.where(is_observed, parity, np.nan))


@pytest.mark.parametrize("node_model", ["multiple", "stepwise"])
@pytest.mark.parametrize("observed_male_count", [0, 2])
def test_leaf_drops_regressor_missing_in_its_rows(node_model, observed_male_count):
    data = simulate_survey(observed_male_count)
    model = lotus("y ~ n(age) + n(parity) + c(male)", data)
    results = model.fit(
        preset="paper", node_model=node_model, cov_type="HC0", selection="ignore"
    ).prune(2)
    women, men = (
        smf.logit(formula, data[data.male == male]).fit(disp=0, cov_type="HC0")
        for male, formula in enumerate(["y ~ age + parity", "y ~ age"])
    )
    for item in results, results.refit(data):
        assert_allclose(item.params, [*women.params, *men.params], rtol=1e-6)
        assert_allclose(item.bse, [*women.bse, *men.bse], rtol=1e-6)
        assert item.nodes.nobs_fit[3] == item.glm(3).nobs == 1500
        assert item.deviance == pytest.approx(-2 * (women.llf + men.llf), rel=1e-6)
    imputed = data.assign(parity=data.parity.where(data.male == 0, 0))
    common = smf.logit("y ~ male + age + parity", imputed).fit(disp=0)
    statistic = 2 * (women.llf + men.llf - common.llf)
    test = results.test_homogeneity(["age"], n_boot=2)
    assert (test.statistic, test.df) == (pytest.approx(statistic, abs=1e-4), 1)


@pytest.mark.parametrize("name", CONFOUNDED)
def test_omitted_prognostic_variable_rarely_causes_a_split(name):
    assert (
        np.mean(simulate_confounded_splits(name, 2000, 20, preset="paper", cv=5))
        <= 0.15
    )


def load_admissions():
    """Berkeley's graduate admissions, from Bickel, Hammel and O'Connell (1975)."""
    counts = [512, 313, 89, 19, 353, 207, 17, 8, 120, 205, 202, 391]
    counts += [138, 279, 131, 244, 53, 138, 94, 299, 22, 351, 24, 317]
    cells = [[*"ABCDEF"], [1, 0], [1, 0]]
    index = pd.MultiIndex.from_product(cells, names=["dept", "male", "y"])
    return pd.Series(counts, index, name="count").reset_index()


def test_focus_avoids_simpsons_paradox_and_warns_of_confounder():
    model = lotus("y ~ f(male) + c(dept)", load_admissions(), freq_weights="count")
    with pytest.warns(LotusWarning, match=r"not adjusted for dept.*b\(dept\)"):
        results = model.fit(preset="paper", focus="male")
    assert results.nodes.rule[2] == "dept = A"
    assert results.params[2, "male"] == pytest.approx(np.log(512 / 313 / (89 / 19)))
    assert (results.pvalues.xs("male", level="term").drop(2) > 0.05).all()
    assert "b(dept)" in results.summary().as_text()


def test_absent_reference_level_is_reported(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"z": np.arange(3000) % 2, "g": rng.choice([*"abc"], 3000)})
    data = data[(data.z == 0) | (data.g != "a")]
    linear_predictor = (data.g == "b") + 2 * (data.g == "c") + data.z - 1.5
    data["y"] = rng.random(len(data)) < expit(linear_predictor)
    lotus("y ~ f(g) + s(z)", data).fit(preset="paper", cv=None).save(
        tmp_path / "model.json"
    )
    results = load(tmp_path / "model.json")
    assert "the reference is g[T.c]" in results.nodes.note[3]
    assert "the reference is" not in results.nodes.note[2]
    assert "reference level of g is absent from leaf 3" in results.summary().as_text()
    forest = results.plot_forest("g[T.b]", ax=Figure().subplots())
    texts = [item.get_text() for item in forest.findobj(Text)]
    assert texts.count("no reference level") == 1


def test_few_clusters_are_reported_and_limit_fold_count():
    data = simulate_survey(0).assign(site=np.arange(3000) % 3)
    results = lotus("y ~ n(age) + c(male)", data).fit(
        preset="paper", cov_type="cluster", groups="site"
    )
    text = " ".join(results.summary().as_text().split())
    assert "CR2 on 3 clusters" in text
    assert "3-fold" in text


def test_factor_names_with_common_suffix_are_distinguished():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.choice([*"abc"], (900, 2)), columns=["g", "drug"])
    data = data.assign(z=np.arange(900) % 2, y=rng.integers(2, size=900))
    data = data[(data.z == 0) | (data.drug != "a")]
    text = (
        lotus("y ~ f(g) + f(drug) + s(z)", data)
        .fit(preset="paper", cv=None)
        .summary()
        .as_text()
    )
    assert "reference level of drug is absent" in text
    assert "reference level of g is absent" not in text


@pytest.mark.parametrize("method", [lotus, cart_logit])
def test_validation_requires_named_offset(method):
    data = simulate_survey(0)
    with pytest.raises(LotusError, match="validation needs offsets of its own"):
        method("y ~ age", data, offset=data.male.to_numpy()).fit(validation=data)


def test_stability_of_intercept_only_model():
    text = lotus("y ~ 1", simulate_survey(0)).fit().stability(3).summary().as_text()
    assert "no split in 100.0%" in text
