"""Intervals, tests and held-out standard errors under `groups`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

from lotustree import LotusError, cart_logit, load, lotus
from tests.inference.cluster_reference import compute_glm_cr2, sum_outer_products

FORMULA = "y ~ x + w | z"
STUMP = {"max_depth": 1, "cv": None, "groups": "site"}
BOTH_METHODS = pytest.mark.parametrize("method", [lotus, cart_logit])


def simulate_sites(site_count, row_count=500, seed=0):
    rng = np.random.default_rng(seed)
    site = rng.integers(0, site_count, row_count)
    x, z = rng.normal(size=(2, row_count))
    w, effect = rng.normal(size=(2, site_count))[:, site]
    y = rng.logistic(size=row_count) < x + 2 * (z > 0) - 1 + effect
    return pd.DataFrame({"y": y * 1, "x": x, "w": w, "z": z, "site": site})


def fit_unadjusted(method, data, formula=FORMULA, **options):
    return method(formula, data).fit(selection="ignore", **STUMP | options)


def fit_leaf_glm(results, data, formula):
    rows = data.assign(node=results.predict(data, which="node"))
    return smf.glm(formula, rows, family=sm.families.Binomial()).fit(tol=1e-12)


@pytest.mark.parametrize(
    ("method", "formula", "order"),
    [
        (lotus, "y ~ 0 + C(node) + C(node):(x + w)", [0, 2, 4, 1, 3, 5]),
        (cart_logit, "y ~ C(node) + x + w", [0, 1, 2, 3]),
    ],
)
def test_intervals_equal_dense_cr2(method, formula, order):
    data = simulate_sites(45)
    results = fit_unadjusted(method, data)
    fitted = fit_leaf_glm(results, data, formula)
    influences, _, df = compute_glm_cr2(fitted, data.site)
    covariance = sum_outer_products(influences)[np.ix_(order, order)]
    params, bse = fitted.params.to_numpy()[order], np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(results.cov_params(), covariance, atol=1e-6)
    expected = stats.t.interval(0.9, df[order], params, bse)
    np.testing.assert_allclose(results.conf_int(0.1).T, expected, atol=1e-5)
    pvalues = 2 * stats.t.sf(abs(params / bse), df[order])
    np.testing.assert_allclose(results.pvalues, pvalues, rtol=1e-4)
    assert "P>|t|" in results.summary().as_text()


@BOTH_METHODS
def test_prediction_of_a_mean_has_the_t_interval(method):
    data = simulate_sites(6, 600).assign(site=np.arange(600) % 6)
    results = fit_unadjusted(method, data, "y ~ 1 | z", max_depth=0)
    frame = results.get_prediction(data[:1]).summary_frame()
    limits = stats.t.interval(0.95, 5, results.params.iloc[0], results.bse.iloc[0])
    np.testing.assert_allclose(frame.iloc[0, 2:4], stats.logistic.cdf(limits))


@BOTH_METHODS
def test_glm_keeps_the_covariance_of_statsmodels(method):
    data = simulate_sites(8)
    results = fit_unadjusted(method, data, max_depth=0)
    expected = smf.glm("y ~ x + w", data, family=sm.families.Binomial()).fit(
        cov_type="cluster", cov_kwds={"groups": data.site}
    )
    actual = results.glm(1) if method is lotus else results.glm()
    np.testing.assert_allclose(actual.bse, expected.bse, rtol=1e-5)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (lotus, {}),
        (lotus, {"preset": "paper"}),
        (lotus, {"preset": "accurate"}),
        (cart_logit, {}),
    ],
)
def test_weights_equal_repeated_rows_and_files_keep_intervals(
    method, options, tmp_path
):
    data = simulate_sites(7, 300).assign(n=np.arange(300) % 3 + 1)
    data.loc[::9, "x"] = np.nan
    weighted = method(FORMULA, data, freq_weights="n").fit(**STUMP, **options)
    weighted.save(tmp_path / "model.json")
    repeated = method(FORMULA, data.loc[data.index.repeat(data.n)])
    for results in (
        repeated.fit(**STUMP, cov_type="cluster", **options),
        load(tmp_path / "model.json"),
    ):
        pd.testing.assert_frame_equal(results.conf_int(), weighted.conf_int())
        pd.testing.assert_frame_equal(
            results.get_prediction(data).summary_frame(),
            weighted.get_prediction(data).summary_frame(),
        )
    assert weighted.get_prediction(data).df.between(1, 7).all()


def test_leaf_in_one_cluster_has_model_based_errors_and_one_df():
    data = simulate_sites(2)
    results = fit_unadjusted(lotus, data, "y ~ x | site", preset="paper")
    expected = smf.logit("y ~ x", data[data.site == 0]).fit(disp=0)
    limits = stats.t.interval(0.95, 1, expected.params, expected.bse)
    np.testing.assert_allclose(results.conf_int().loc[2].T, limits, rtol=1e-5)
    assert "one or two clusters inform 4 coefficients" in results.summary().as_text()


def test_hybrid_covariate_test_of_one_slope_is_its_t_test():
    results = fit_unadjusted(cart_logit, simulate_sites(8), "y ~ w | z")
    assert results.lr_test().pvalue == pytest.approx(results.pvalues["w"])


def test_copies_within_clusters_add_no_evidence_of_leaf_misfit():
    data = simulate_sites(1).assign(site=np.arange(500))
    twice, eightfold = (
        fit_unadjusted(cart_logit, pd.concat([data] * count), min_leaf=25 * count)
        for count in (2, 8)
    )
    np.testing.assert_allclose(twice.node_fit.pvalue, eightfold.node_fit.pvalue, 1e-5)
    assert twice.lr_test() == pytest.approx(eightfold.lr_test(), rel=1e-5)


def compute_losses(results, data):
    mean = results.predict(data)
    return -2 * np.log(mean.where(data.y == 1, 1 - mean))


def compute_clustered_se(values, clusters):
    fitted = sm.OLS(np.asarray(values), np.ones(len(values)))
    return fitted.fit(cov_type="cluster", cov_kwds={"groups": clusters}).bse[0]


def test_validation_scores_have_clustered_standard_errors():
    data, validation = simulate_sites(9), simulate_sites(12, seed=1)
    results = lotus(FORMULA, data).fit(
        preset="paper", groups="site", validation=validation
    )
    table, root_losses = (
        results.pruning_table,
        compute_losses(results.prune(1), validation),
    )
    assert len(table) > 3
    for row in table.itertuples():
        losses = compute_losses(results.prune(row.n_leaves), validation)
        expected = [
            compute_clustered_se(values, validation.site)
            for values in (losses, losses - root_losses)
        ]
        assert [row.score_se, row.vs_root_se] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("covariates", ["all", None])
def test_hybrid_validation_copies_keep_the_row_standard_errors(covariates):
    data = simulate_sites(1).assign(site=np.arange(500))
    validation = simulate_sites(1, seed=1).assign(site=np.arange(500, 1000))
    model = cart_logit(FORMULA, data)
    expected = model.fit(covariates=covariates, validation=validation).pruning_table
    actual = model.fit(
        covariates=covariates, validation=pd.concat([validation] * 4), groups="site"
    ).pruning_table
    columns = ["score", "score_se", "vs_root_se"]
    np.testing.assert_allclose(actual[columns], expected[columns], atol=1e-6)


@BOTH_METHODS
def test_copies_within_clusters_do_not_shrink_cross_validation_errors(method):
    data = simulate_sites(1, 200).assign(site=np.arange(200))
    expected = method(FORMULA, data).fit(max_depth=0, cv=5).pruning_table.score_se[0]
    for count in 4, 40:  # with and without repeated cross-validation
        model = method(FORMULA, pd.concat([data] * count))
        table = model.fit(max_depth=0, cv=5, groups="site").pruning_table
        assert table.score_se[0] == pytest.approx(expected, rel=0.1)


@BOTH_METHODS
def test_evaluation_respects_clusters(method, tmp_path):
    data, test = simulate_sites(9), simulate_sites(1, seed=1)
    results = fit_unadjusted(method, data)
    results.save(tmp_path / "model.json")
    expected = results.evaluate(test, groups=np.arange(500))
    with pytest.warns(match="no column 'site'"):
        independent = results.evaluate(test.drop(columns="site"))
    with pytest.warns(match="in one cluster"):
        assert results.evaluate(test).vs_logit_se == independent.vs_logit_se
    copies = pd.concat([test.assign(site=np.arange(500))] * 10)
    actual = load(tmp_path / "model.json").evaluate(copies)
    for evaluation in actual, expected:
        assert evaluation.vs_logit_se == pytest.approx(independent.vs_logit_se)
        np.testing.assert_allclose(
            evaluation.calibration.lower, independent.calibration.lower, atol=0.01
        )
    assert results.evaluate().vs_logit_se == results.evaluate(data).vs_logit_se


@BOTH_METHODS
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "cluster"}, "needs groups"),
        ({"cov_type": "HC0", "groups": "site"}, "'HC0' ignores clusters"),
        ({"groups": np.zeros(500)}, "one value"),
    ],
)
def test_invalid_cluster_arguments_are_rejected(method, options, message):
    with pytest.raises(LotusError, match=message):
        method(FORMULA, simulate_sites(5)).fit(**options)
