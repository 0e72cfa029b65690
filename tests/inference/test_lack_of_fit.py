import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import betainc

from lotustree.glm.score_tests.clusters import compute_beta_log_cdf
from tests.inference.peers import (
    encode_dummies,
    encode_quintiles,
    fit_reference_glm,
    fit_simulated,
    make_interactions,
)

ROOT = {"preset": "paper", "cv": None, "max_depth": 0}


def compute_efficient_scores(y, null, extra, offset=None):
    fit = fit_reference_glm(y, null, offset=offset)
    root = np.sqrt(fit.mu * (1 - fit.mu))[:, None]
    extra = extra - null @ np.linalg.lstsq(null * root, extra * root, rcond=None)[0]
    return extra * (np.asarray(y) - fit.mu)[:, None], (extra * root).T @ (extra * root)


def compute_rao_pvalue(scores, information):
    total = scores.sum(axis=0)
    return stats.chi2.sf(total @ np.linalg.solve(information, total), len(total))


def compute_hotelling_pvalue(clusters, scores):
    sums = encode_dummies(clusters).T @ scores
    (n, df), mean = sums.shape, sums.mean(axis=0)
    square = n * mean @ np.linalg.solve(np.cov(sums.T), mean)
    return stats.f.sf(square * (n - df) / (df * (n - 1)), df, n - df)


def encode_groups(data, variable):
    return (encode_dummies if variable == "g" else encode_quintiles)(data[variable])[
        :, 1:
    ]


def build_design(data, *names):
    return np.column_stack([np.ones(len(data)), data[list(names)]])


def get_reported_pvalue(results, variable, node=1):
    return results.split_tests.loc[(node, variable), "pvalue_lack_of_fit"]


@pytest.mark.parametrize("variable", ["x1", "z1", "g"])
@pytest.mark.parametrize("name", ["steps", "offset", "missing values"])
def test_equals_rao_score_test_on_complete_cases(name, variable):
    data, results = fit_simulated(name, 900, **ROOT)
    data = data.dropna(subset=variable)
    groups, data = (
        encode_groups(data, variable)[data.x2.notna()],
        data.dropna(subset="x2"),
    )
    x, offset = (
        build_design(data, "x1", "x2"),
        data.exposure if name == "offset" else None,
    )
    expected = compute_rao_pvalue(
        *compute_efficient_scores(data.y, x, make_interactions(groups, x), offset)
    )
    assert get_reported_pvalue(results, variable) == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize(("row_count", "slope"), [(200, True), (120, False)])
def test_fewer_parameters_differ_when_events_are_few(row_count, slope):
    data, results = fit_simulated("no split", row_count, **ROOT)
    x = build_design(data, "x1", "x2")
    varying = np.column_stack(
        [x[:, 0], x @ fit_reference_glm(data.y, x).params][: 1 + slope]
    )
    extra = make_interactions(encode_groups(data, "z1"), varying)
    expected = compute_rao_pvalue(*compute_efficient_scores(data.y, x, extra))
    assert get_reported_pvalue(results, "z1") == pytest.approx(expected, rel=1e-3)


def compute_focus_scores(data, variable):
    """Return Neyman's C(alpha) scores for the interaction, and their information.

    Only the slope of `trt` is common to the groups. It takes Newton steps from the
    node's estimate until the decrement is at most 0.25.
    """
    groups = encode_groups(data, variable)
    leaf_specific = build_design(data, "x1", "x2", *["z1"] * (variable == "z1"))
    nuisance = np.column_stack(
        [leaf_specific, make_interactions(groups, leaf_specific)]
    )
    trt = data.trt.to_numpy(float)
    slope = fit_reference_glm(data.y, build_design(data, "x1", "x2"), trt).params[-1]
    while True:
        mean = fit_reference_glm(data.y, nuisance, offset=slope * trt).mu
        residuals, variances = data.y.to_numpy() - mean, mean * (1 - mean)
        focus = sm.WLS(trt, nuisance, variances).fit().resid
        step = focus @ residuals / (variances @ focus**2)
        if step * (focus @ residuals) <= 0.25:
            break
        slope += step
    weights = (2 * variances + residuals**2) / 3
    extra = make_interactions(groups, focus)
    extra -= np.outer(focus, weights * focus @ extra / (weights @ focus**2))
    return extra * residuals[:, None], extra.T * weights @ extra


@pytest.mark.parametrize("variable", ["x1", "z1", "g"])
def test_with_a_focus_it_tests_that_interaction(variable):
    data, results = fit_simulated("focus, subgroup", 800, **ROOT)
    expected = compute_rao_pvalue(*compute_focus_scores(data, variable))
    assert get_reported_pvalue(results, variable) == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("variable", ["x1", "z1", "g"])
def test_under_clusters_it_is_hotellings_test_in_every_node(variable):
    data, results = fit_simulated(
        "clusters", 2000, preset="paper", cv=None, max_depth=1
    )
    for node, rows in (1, data), (2, data[results.predict(which="node") == 2]):
        x = build_design(rows, "x1", "x2")
        extra = make_interactions(encode_groups(rows, variable), x)
        scores, _ = compute_efficient_scores(rows.y, x, extra)
        expected = compute_hotelling_pvalue(rows.site, scores)
        assert get_reported_pvalue(results, variable, node) == pytest.approx(
            expected, rel=1e-3
        )


def test_clusters_with_a_focus():
    options = {"cov_type": "cluster", "groups": "site"}
    data, results = fit_simulated("focus, subgroup", 800, **ROOT, **options)
    expected = compute_hotelling_pvalue(data.site, compute_focus_scores(data, "z1")[0])
    assert get_reported_pvalue(results, "z1") == pytest.approx(expected, rel=1e-3)


def test_too_few_clusters_give_no_test():
    data, _ = fit_simulated("clusters", 500, **ROOT)
    _, results = fit_simulated(
        "clusters", 0, data=data.assign(site=data.site % 3), **ROOT
    )
    assert results.split_tests["pvalue_lack_of_fit"].isna().all()


def test_hotelling_far_tail_matches_scipy():
    # 1 - statistic / 1812 is Beta(900, 6) with 12 df and 1812 clusters.
    assert 1e-300 < betainc(900, 6, 0.49) < 1e-250
    expected = np.log(betainc(900, 6, 0.49))
    near, far = (compute_beta_log_cdf(x, 900.0, 6.0) for x in (0.49, 0.1))
    assert near == pytest.approx(expected, abs=1e-3)
    assert -np.inf < far < expected
