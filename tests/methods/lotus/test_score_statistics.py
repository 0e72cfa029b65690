"""The reported score statistics against statsmodels and direct formulas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit

from lotustree import lotus
from tests.methods.lotus.reference_score_tests import RowScores

# For each alternative: the change in the three coefficients, and which are tested.
ALTERNATIVES = {
    "intercept": ([1.0, 0, 0], [0]),
    "one slope": ([0, 0, 1.0], [0, 2]),
    "all coefficients": ([0.8, -0.9, 0.9], [0, 1, 2]),
}


def simulate_data(change, level_count, row_count=3000):
    """Return data whose coefficients change in level 1 of g, and the null GLM fit."""
    rng = np.random.default_rng(level_count)
    design = sm.add_constant(rng.normal(size=(row_count, 2)))
    data = pd.DataFrame({"x": design[:, 1], "w": design[:, 2]})
    data["g"] = rng.integers(0, level_count, row_count)
    data["cluster"] = rng.integers(0, 60, row_count)
    data["exposure"] = rng.normal(0, 0.3, row_count)
    log_odds = design @ [-0.5, 0.5, -0.5] + (data.g == 1) * (design @ change)
    data["y"] = (rng.random(row_count) < expit(log_odds + data.exposure)).astype(int)
    glm = sm.GLM(data.y.to_numpy(), design, sm.families.Binomial(), data.exposure)
    return data, glm.fit(tol=1e-13)


def compute_root_test(data, **options):
    model = lotus("y ~ f(x) + f(w) + c(g)", data, offset="exposure")
    results = model.fit(max_depth=0, selection="ignore", **options)
    return results.split_tests.loc[1, "g"]


def make_products(data, columns):
    dummies = pd.get_dummies(data.g, drop_first=True, dtype=float).to_numpy()
    return np.column_stack([dummies * column[:, None] for column in columns.T])


def make_row_scores(null):
    residuals, p = null.model.endog - null.mu, null.mu
    return RowScores(null.model.exog, residuals, (2 * p * (1 - p) + residuals**2) / 3)


def compute_sandwich_statistic(scores, added, clusters):
    """Return U' inverse(S) U, for the efficient scores of `added` summed by cluster."""
    weighted = scores.design * scores.variances[:, None]
    slopes = np.linalg.solve(weighted.T @ scores.design, weighted.T @ added)
    row_scores = (added - scores.design @ slopes) * scores.residuals[:, None]
    sums = pd.DataFrame(row_scores).groupby(clusters).sum().to_numpy()
    return sums.sum(axis=0) @ np.linalg.solve(sums.T @ sums, sums.sum(axis=0))


@pytest.mark.parametrize("preset", ["inference", "paper"])
@pytest.mark.parametrize("level_count", [2, 4])
def test_lack_of_fit_test_equals_statsmodels_score_test(preset, level_count):
    data, null = simulate_data([0.2, 0.1, 0], level_count)
    expected = null.score_test(exog_extra=make_products(data, null.model.exog))[1]
    actual = compute_root_test(data, preset=preset, cv=None).pvalue_lack_of_fit
    assert actual == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("alternative", ALTERNATIVES)
@pytest.mark.parametrize("level_count", [2, 4])
def test_split_statistic_equals_direct_formula(alternative, level_count):
    change, tested = ALTERNATIVES[alternative]
    data, null = simulate_data(change, level_count)
    scores = make_row_scores(null)
    (expected,) = scores.compute_group_tests(data.g.to_numpy(), alternative)[-1:]
    actual = compute_root_test(data)
    assert actual.df == expected.df == len(tested) * (level_count - 1)
    assert actual.statistic == pytest.approx(expected.statistic, rel=1e-6)
    # The mixed variance and the approximate slope test stay near Rao's statistic.
    rao = null.score_test(exog_extra=make_products(data, scores.design[:, tested]))[0]
    assert actual.statistic == pytest.approx(rao.item(), rel=0.1)


@pytest.mark.parametrize("level_count", [2, 4])
def test_clustered_lack_of_fit_test_equals_direct_sandwich(level_count):
    data, null = simulate_data([0.2, 0.1, 0], level_count)
    scores = make_row_scores(null)
    scores.variances = null.mu * (1 - null.mu)
    added = make_products(data, scores.design)
    statistic = compute_sandwich_statistic(scores, added, data.cluster)
    expected = stats.beta.sf(
        statistic / 60, added.shape[1] / 2, 30 - added.shape[1] / 2
    )
    actual = compute_root_test(data, cov_type="cluster", groups="cluster")
    assert actual.pvalue_lack_of_fit == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("alternative", ALTERNATIVES)
@pytest.mark.parametrize("level_count", [2, 4])
def test_clustered_split_statistic_equals_direct_sandwich(alternative, level_count):
    data, null = simulate_data(ALTERNATIVES[alternative][0], level_count)
    # Ordering the clusters by residual makes the sandwich variance the larger one.
    data["cluster"] = pd.qcut(data.y - null.mu + data.x / 2, 60, labels=False)
    scores = make_row_scores(null)
    actual = compute_root_test(data, cov_type="cluster", groups="cluster")
    tested = [[0], [0, 2], [0, 1, 2]][actual.df // (level_count - 1) - 1]
    added = make_products(data, scores.design[:, tested])
    statistic = compute_sandwich_statistic(scores, added, data.cluster)
    pvalue = stats.beta.sf(statistic / 60, actual.df / 2, (59 - actual.df) / 2)
    expected = stats.chi2.isf(pvalue, actual.df)
    assert actual.statistic == pytest.approx(expected, rel=1e-5)


def test_split_between_whole_clusters_has_the_two_sample_t_tests_pvalue():
    event_counts = np.array([[30, 52, 41, 36], [70, 48, 59, 64]])
    data = pd.DataFrame({"cluster": np.repeat(np.arange(8), 100)})
    data["y"] = (np.arange(100) < event_counts.reshape(-1, 1)).ravel()
    results = lotus("y ~ c(g)", data.assign(g=data.cluster // 4)).fit(
        cov_type="cluster", groups="cluster", selection="ignore", max_depth=0
    )
    expected = stats.ttest_ind(*event_counts).pvalue
    assert results.split_tests.pvalue.item() == pytest.approx(expected, rel=1e-5)
