"""Profile penalized-likelihood inference, against logistf and direct optimization."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.linalg import null_space
from scipy.special import expit, log_softmax

from lotustree import LotusError, cart_logit, load, lotus, mlrp
from lotustree.glm.firth import fit_grouped_firth
from lotustree.glm.profiled_information import RowGroups
from lotustree.glm.profiles import joint
from lotustree.glm.profiles.objectives import GroupedLogisticData
from lotustree.glm.separating_terms import find_separating_terms

X = np.arange(1, 25)
TABLE = pd.DataFrame({"x": X, "z": X * 7 % 11, "d": (X % 6 == 0) * 1})
RESPONSES = {
    "complete": (X > 10) * 1,
    "quasi": np.maximum(TABLE.d, X * X % 5 == 1),
}
# From logistf(y ~ x + z + d, alpha=) in logistf 1.26.1: the limits at alpha=0.05, those
# at alpha=0.2, and the p-value. NaN marks a limit for which logistf did not converge.
LOGISTF = {
    "complete": [
        [-26.222629, -1.476926, -15.147763, -2.725770, 3.7544177e-03],
        [0.217160, 2.525539, 0.312214, 1.510477, 7.6227655e-06],
        [-1.031045, 0.385484, -0.604657, 0.184876, 5.6553814e-01],
        [-3.131511, np.nan, -1.435127, 9.597186, 5.4285119e-01],
    ],
    "quasi": [
        [-2.551326, 1.923131, -1.729544, 1.146384, 0.80380707],
        [-0.126747, 0.118192, -0.082774, 0.074824, 0.95077782],
        [-0.273660, 0.256594, -0.178237, 0.163079, 0.95823354],
        [0.064994, 7.419233, 0.812802, 5.144468, 0.04329145],
    ],
}
FORMULA = "y ~ f(x) + f(z) + f(d)"


def compute_signed_root(design, labels, contrast, value):
    """Minimize the multinomial Firth deviance with ``contrast @ beta`` at `value`."""
    logit_count = labels.max()

    def compute_deviance(beta):
        log_odds = design @ beta.reshape(logit_count, -1).T
        log_p = log_softmax(np.insert(log_odds, 0, 0, axis=1), axis=1)
        p = np.exp(log_p[:, 1:])
        weights = p[:, :, None] * (np.eye(logit_count) - p[:, None])
        information = np.einsum("nkl,ni,nj->kilj", weights, design, design)
        log_determinant = np.linalg.slogdet(information.reshape(len(beta), -1))[1]
        return -2 * log_p[np.arange(len(labels)), labels].sum() - log_determinant

    contrast = np.asarray(contrast, float)
    free = optimize.minimize(compute_deviance, np.zeros(len(contrast)))
    basis, beta = null_space(contrast[None]), free.x
    step = contrast * (value - contrast @ free.x) / (contrast @ contrast) / 6
    for _ in range(6):
        start = beta + step
        fixed = optimize.minimize(
            lambda u, start=start: compute_deviance(start + basis @ u),
            np.zeros(basis.shape[1]),
        )
        beta = start + basis @ fixed.x
    return np.sign(value - contrast @ free.x) * np.sqrt(fixed.fun - free.fun)


def assert_limits_match(limits, design, labels, contrast, atol=0.02):
    roots = [compute_signed_root(design, labels, contrast, limit) for limit in limits]
    assert_allclose(roots, [-1.96, 1.96], atol=atol)


def get_summary_text(results):
    return " ".join(results.summary(detail=True).as_text().split())


def simulate_steps(seed, row_count=240):
    """Return data with three regions in `u`, of which the last has only events."""
    rng = np.random.default_rng(seed)
    u, x = np.arange(row_count) % 3, rng.normal(1, 1, row_count)
    y = (rng.random(row_count) < expit(x + 2.0 * u - 3)) | (u == 2)
    return pd.DataFrame({"y": y * 1, "u": u, "x": x})


def fit_iris_like(formula, **options):
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    x = np.where(labels == 2, 5.0, labels) + rng.normal(size=60) * 0.6
    data = pd.DataFrame({"y": labels, "x": x})
    return mlrp(formula, data).fit(**options), data


FITTERS = {
    "lotus": lambda: lotus("y ~ f(x) + s(u)", simulate_steps(0)).fit(n_boot=10),
    "hybrid": lambda: cart_logit("y ~ f(x) + s(u)", simulate_steps(0)).fit().prune(3),
    "mlrp": lambda: fit_iris_like("y ~ s(x)")[0],
    "mlrp_slopes": lambda: fit_iris_like("y ~ f(x)")[0],
}


@pytest.mark.parametrize("method", [lotus, cart_logit])
@pytest.mark.parametrize("case", RESPONSES)
def test_intervals_and_pvalues_match_logistf(method, case):
    results = method(FORMULA, TABLE.assign(y=RESPONSES[case])).fit()
    expected = np.array(LOGISTF[case])
    limits = np.hstack([results.conf_int(0.05), results.conf_int(0.2)])
    is_known = ~np.isnan(expected[:, :4])
    assert_allclose(limits[is_known], expected[:, :4][is_known], rtol=5e-3, atol=1e-3)
    assert_allclose(results.pvalues, expected[:, 4], rtol=1e-3)
    text = get_summary_text(results)
    assert f"by {'x' if case == 'complete' else 'd'}, so the estimates" in text
    assert "come from the profile penalised likelihood." in text


def test_pure_lotus_leaf_matches_direct_minimization():
    data = simulate_steps(0)
    results = lotus("y ~ f(x) + s(u)", data).fit(selection="ignore")
    nodes = results.predict(data, which="node")
    rows = data[nodes == (leaf := nodes[2])]
    assert rows.y.all()
    design = np.column_stack([np.ones(len(rows)), rows.x])
    for contrast, limits in zip(
        np.eye(2), results.conf_int().loc[leaf].to_numpy(), strict=True
    ):
        assert_limits_match(limits, design, rows.y.to_numpy(), contrast)
    assert f"one outcome occurs in leaf {leaf}" in get_summary_text(results)
    others = results.params.index.get_level_values("node") != leaf
    assert_allclose(results.tvalues[others], (results.params / results.bse)[others])


@pytest.mark.parametrize("sign", [1, -1], ids=["pure_dummy", "pure_reference"])
@pytest.mark.parametrize(("terms", "atol"), [("", 0.01), (" + f(x)", 0.15)])
def test_pure_hybrid_leaf_matches_direct_minimization(sign, terms, atol):
    data = simulate_steps(1)
    data = data[data.u > 0].assign(u=sign * data.u)
    results = cart_logit(f"y ~ s(u){terms}", data).fit(selection="ignore").prune(2)
    columns = [np.ones(len(data)), data.u == data.u.max(), *[data.x] * bool(terms)]
    design, limits = np.column_stack(columns), results.conf_int().to_numpy()
    for index in [1] if sign > 0 else [0, 1]:
        contrast = np.eye(len(columns))[index]
        assert_limits_match(limits[index], design, data.y.to_numpy(), contrast, atol)


@pytest.mark.parametrize("smoothing", [0, 1])
def test_mlrp_leaf_with_an_empty_class(smoothing):
    labels = np.repeat([0, 1, 2, 1, 3], [104, 5, 60, 60, 30])
    data = pd.DataFrame({"y": labels, "u": np.arange(len(labels)) >= 109})
    results = mlrp("y ~ s(u)", data * 1).fit(smoothing=smoothing)
    # Firth's penalty adds 1/2 to each count: 104.5 against 0.5.
    statistic = 2 * (104.5 * np.log(104.5 / 52.5) + 0.5 * np.log(0.5 / 52.5))
    assert results.tvalues[2, 2, "Intercept"] * max(
        results.bse[2, 2, "Intercept"] / results._model.estimates.standard_errors[0, 1],
        1,
    ) == pytest.approx(-np.sqrt(statistic), rel=1e-3)
    assert results.pvalues[2, 2, "Intercept"] < 1e-10
    assert "Profiled intercepts" in get_summary_text(results)


def test_mlrp_leaf_without_either_class_has_an_unbounded_interval():
    data = pd.DataFrame({"y": np.repeat([0, 1, 2], 40), "u": np.repeat([0, 0, 1], 40)})
    results = mlrp("y ~ s(u)", data).fit()
    assert results.conf_int().loc[3, 1, "Intercept"].tolist() == [-np.inf, np.inf]
    assert results.pvalues[3, 1, "Intercept"] == 1


def test_mlrp_empty_class_with_a_covariate_is_near_the_joint_profile():
    rng = np.random.default_rng(2)
    u, x = np.arange(200) % 2, rng.normal(2, 1, 200)
    y = (rng.random(200) < expit(x - 2)) * (1 - u)
    results = mlrp("y ~ s(u) + f(x)", pd.DataFrame({"y": y, "u": u, "x": x})).fit(
        selection="ignore"
    )
    limits = results.conf_int().loc[3, 1, "Intercept"]
    assert_limits_match(limits, np.column_stack([1 - u, u, x]), y, [0, 1, 0], 0.15)


def test_separated_mlrp_slopes_match_direct_minimization():
    results, data = fit_iris_like("y ~ f(x)")
    design = np.column_stack([np.ones(len(data)), data.x])
    for contrast, limits in zip(np.eye(4), results.conf_int().to_numpy(), strict=True):
        assert_limits_match(limits, design, data.y.to_numpy(), contrast)
    assert "separated by x" in get_summary_text(results)


@pytest.mark.parametrize("case", FITTERS)
def test_pvalues_intervals_and_saved_files_agree(case, tmp_path):
    results = FITTERS[case]()
    assert results._model.separation.profiles
    results.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    pd.testing.assert_series_equal(loaded.pvalues, results.pvalues)
    assert get_summary_text(loaded) == get_summary_text(results)
    for alpha in (1e-12, 1e-4, 0.05, 0.5, 0.99):
        limits = loaded.conf_int(alpha)
        pd.testing.assert_frame_equal(limits, results.conf_int(alpha))
        assert ((limits[0] <= results.params) & (results.params <= limits[1])).all()
        excludes_zero = (limits[0] > 0) | (limits[1] < 0)
        assert excludes_zero.equals(results.pvalues < alpha)


@pytest.mark.parametrize("key", ["values", "signed_roots"])
def test_saved_profile_with_unordered_knots_is_rejected(key, tmp_path):
    path = tmp_path / "model.json"
    FITTERS["mlrp_slopes"]().save(path)
    content = json.loads(path.read_text())
    content["model"]["separation"]["profiles"]["0"][key]["data"].reverse()
    path.write_text(json.dumps(content))
    with pytest.raises(LotusError, match="corrupt"):
        load(path)


def test_robust_covariance_scales_the_signed_root():
    data = TABLE.assign(y=RESPONSES["quasi"])
    data = data.loc[data.index.repeat(3)].assign(g=np.repeat(X, 3))
    plain = lotus(FORMULA, data).fit()
    robust = lotus(FORMULA, data).fit(cov_type="cluster", groups="g")
    ratios = robust.bse / plain.bse
    assert ratios.max() > 1.01
    assert_allclose(robust.tvalues, plain.tvalues / ratios, rtol=1e-6)
    # At its own p-value, each interval ends at 0.
    for term, pvalue in robust.pvalues.items():
        limits = robust.conf_int(pvalue).loc[term]
        assert limits.abs().min() == pytest.approx(0, abs=1e-6)


def test_odds_ratios_summary_and_forest_plot_use_the_profile():
    results = lotus(FORMULA, TABLE.assign(y=RESPONSES["quasi"])).fit()
    *limits, _, _, pvalue = LOGISTF["quasi"][3]
    row = results.odds_ratios().loc[1, "d"]
    assert_allclose([row.lower, row.upper], np.exp(limits), rtol=5e-3)
    assert row.pvalue == pytest.approx(pvalue, rel=1e-3)
    expected = f"{pvalue:.3f} {row.odds_ratio:.3f} {np.exp(limits[0]):.3f}"
    assert expected in get_summary_text(results)
    (axes, *_) = results.plot_forest("d").axes
    plotted = np.concatenate(
        [np.ravel(line.get_xdata()) for line in axes.lines]
        + [
            np.ravel(segment)
            for lines in axes.collections
            for segment in lines.get_segments()
        ]
    )
    assert (
        np.isclose(plotted, row.lower).any()
        or np.isclose(plotted, np.log(row.lower)).any()
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([1e-6, 1.0, 1e6]))
def test_frequency_weights_and_units_do_not_change_the_profile(seed, scale):
    rng = np.random.default_rng(seed)
    x, counts = rng.normal(size=12), rng.integers(1, 4, 12)
    data = pd.DataFrame({"y": (x > np.median(x)) * 1, "x": x, "count": counts})
    repeated = lotus("y ~ f(x)", data.loc[data.index.repeat(counts)]).fit()
    weighted = lotus("y ~ f(x)", data.assign(x=x * scale), freq_weights="count").fit()
    assert_allclose(weighted.pvalues, repeated.pvalues, rtol=1e-3)
    limits = weighted.conf_int().to_numpy() * [[1], [scale]]
    assert_allclose(limits, repeated.conf_int(), rtol=1e-3, atol=1e-4)


def test_large_model_profiles_only_the_separating_term(monkeypatch):
    rng = np.random.default_rng(0)
    x = np.vstack([rng.normal(size=(3, 2000)), np.arange(2000) < 12])
    y = np.maximum(rng.random(2000) < expit(x[0]), x[3])
    arrays = x, y, np.ones(2000), np.zeros(2000), RowGroups(np.array([0, 2000]))
    estimates = fit_grouped_firth(*arrays, np.zeros(5))[0]
    monkeypatch.setattr(joint, "MAX_EXACT_COST", 0)
    profiles = joint.compute_firth_profiles(
        GroupedLogisticData(*arrays), estimates, np.eye(5)
    )
    assert list(profiles) == [4]
    limits = profiles[4].compute_limits(estimates[4], profiles[4].standard_error, 1.96)
    design = np.column_stack([np.ones(2000), x.T])
    assert_limits_match(limits, design, y.astype(int), np.eye(5)[4], atol=0.15)


def test_separating_combination_is_identified():
    x = np.random.default_rng(0).normal(size=(4, 300))
    x[0, :20], x[2, :20] = np.linspace(-2, 2, 20), np.linspace(-2, 2, 20)
    y = (x[0] > x[2]) * 1.0
    y[:20] = np.arange(20) % 2
    assert find_separating_terms(x, y, RowGroups(np.array([0, 300]))) == [0, 2]
