"""The intervals, the groups and the apparent-performance note of `evaluate`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import ks_2samp

from lotustree import LotusError, cart_logit, lotus, mlrp
from tests.simulations.families import FAMILIES, simulate_two_leaves

FORMULA = "y ~ n(x) + f(v) + s(z)"
DATA, TEST_DATA = (simulate_two_leaves("logit", seed) for seed in (0, 1))


@pytest.fixture(scope="module", params=[lotus, cart_logit, mlrp])
def results(request):
    return request.param(FORMULA, DATA).fit(max_depth=2)


def test_ks_matches_scipy_and_auc_error_matches_delong(results):
    probabilities = pd.DataFrame(results.predict(TEST_DATA)).to_numpy()[:, -1]
    events, others = (probabilities[TEST_DATA["y"] == y] for y in (1, 0))
    evaluation = results.evaluate(TEST_DATA)
    assert evaluation.ks == pytest.approx(ks_2samp(events, others).statistic)
    wins = (np.sign(events[:, None] - others) + 1) / 2
    variance = sum(
        wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1)
    )
    assert evaluation.intervals.se["auc"] == pytest.approx(variance**0.5, rel=0.005)
    assert evaluation.intervals.eval("lower < estimate < upper").all()


def test_standard_errors_match_a_weighted_cluster_jackknife():
    results = lotus(FORMULA, DATA, sampling_weights="weight").fit()
    data = TEST_DATA.assign(clinic=TEST_DATA["x"].rank().astype(int) % 40)
    actual = results.evaluate(data, groups="clinic").intervals.se
    replicates = pd.DataFrame(
        results.evaluate(data[data["clinic"] != clinic]).table["model"]
        for clinic in range(40)
    )
    expected = replicates.std(ddof=0) * 39**0.5
    np.testing.assert_allclose(actual.drop("ks"), expected.drop("ks"), rtol=0.05)
    assert actual["ks"] == pytest.approx(expected["ks"], rel=0.25)


def test_calibration_slope_error_matches_statsmodels():
    results = lotus(FORMULA, DATA).fit()
    design = sm.add_constant(results.predict(TEST_DATA, "linear").to_numpy())
    expected = sm.GLM(TEST_DATA["y"], design, FAMILIES["logit"]).fit(cov_type="HC0")
    actual = results.evaluate(TEST_DATA).intervals.se["calibration_slope"]
    assert actual == pytest.approx(expected.bse.iloc[1], rel=0.001)


@pytest.mark.parametrize("by", ["node", "g"])
def test_each_group_equals_the_evaluation_of_its_rows(results, by):
    data = TEST_DATA.assign(g=TEST_DATA["g"].mask(TEST_DATA.index < 50))
    labels = results.predict(data, "node") if by == "node" else data[by]
    evaluation = results.evaluate(data, by)
    groups = data.groupby(labels, dropna=False)
    assert evaluation.by_group.index.equals(groups.size().index)
    for (_, actual), (_, rows) in zip(
        evaluation.by_group.iterrows(), groups, strict=True
    ):
        expected = results.evaluate(rows)
        assert actual[["nobs", "auc", "logit_brier", "deviance_upper"]].tolist() == (
            pytest.approx(
                [
                    len(rows),
                    expected.auc,
                    expected.logit.brier,
                    expected.intervals.upper["deviance"],
                ]
            )
        )
    assert f"By {by}" in str(evaluation)


def test_groups_of_one_row_and_invalid_groups(results):
    assert results.evaluate(TEST_DATA[:3], "x").by_group["auc"].isna().all()
    assert results.evaluate(by="g").by_group["nobs"].sum() == len(DATA)
    with pytest.raises(LotusError, match="no column 'G'"):
        results.evaluate(TEST_DATA, "G")
    with pytest.raises(LotusError, match="qcut"):
        results.evaluate(pd.concat([DATA, TEST_DATA]), "x")


def test_only_training_rows_are_called_apparent(results):
    for data in None, DATA, DATA[::-1]:
        assert "cross_validate" in str(results.evaluate(data))
    assert "apparent" not in str(results.evaluate(TEST_DATA))


def test_training_rows_are_recognised_when_the_fit_dropped_some():
    data = DATA.assign(v=DATA["v"].mask(DATA.index < 30))
    results = lotus(FORMULA, data).fit(missing="drop")
    assert "apparent" in str(results.evaluate(data[::-1]))
    assert "apparent" not in str(results.evaluate(data.assign(y=TEST_DATA["y"])))
