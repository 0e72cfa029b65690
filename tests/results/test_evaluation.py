import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from lotustree import LotusError, cart_logit, load, lotus
from tests.plotting.legibility import assert_legible
from tests.reporting.samples import simulate_slope_reversal

FORMULA = "y ~ n(x) + n(z) + c(g)"
TEST_DATA = simulate_slope_reversal(500, seed=1)


@pytest.fixture(scope="module", params=[lotus, cart_logit])
def results(request):
    return request.param(FORMULA, simulate_slope_reversal()).fit()


def test_metrics_match_sklearn_and_baseline_matches_statsmodels(results):
    evaluation, y = results.evaluate(TEST_DATA), TEST_DATA["y"]
    baseline = (
        smf.logit("y ~ x + z + g", simulate_slope_reversal())
        .fit(disp=0)
        .predict(TEST_DATA)
    )
    losses = []
    for performance, probabilities in (
        (evaluation, results.predict(TEST_DATA)),
        (evaluation.logit, baseline),
    ):
        assert performance.deviance == pytest.approx(2 * log_loss(y, probabilities))
        assert performance.brier == pytest.approx(brier_score_loss(y, probabilities))
        assert performance.auc == pytest.approx(roc_auc_score(y, probabilities))
        assert performance.gains.loc[0.2, "events"] == pytest.approx(
            y[probabilities.nlargest(100).index].sum()
        )
        log_odds, family = (
            np.log(probabilities / (1 - probabilities)),
            sm.families.Binomial(),
        )
        slope = sm.GLM(y, sm.add_constant(log_odds), family).fit().params.iloc[1]
        intercept = (
            sm.GLM(y, np.ones(len(y)), family, offset=log_odds).fit().params.iloc[0]
        )
        assert performance.calibration_slope == pytest.approx(slope, rel=1e-5)
        assert performance.calibration_intercept == pytest.approx(intercept, abs=1e-6)
        losses.append(-2 * np.log(np.where(y, probabilities, 1 - probabilities)))
    differences = pd.Series(losses[0] - losses[1])
    assert (evaluation.vs_logit, evaluation.vs_logit_se) == pytest.approx(
        (differences.mean(), differences.sem())
    )
    assert evaluation.table.loc["auc"].tolist() == [
        evaluation.auc,
        evaluation.logit.auc,
    ]
    assert f"{evaluation.logit.brier:.4f}" in repr(evaluation)


def test_evaluation_is_unchanged_by_save_and_load(results, tmp_path):
    results.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert repr(loaded.evaluate(TEST_DATA)) == repr(results.evaluate(TEST_DATA))
    with pytest.raises(LotusError, match="training data"):
        loaded.evaluate()


def test_missing_responses_are_skipped_and_counted(results):
    evaluation = results.evaluate(
        TEST_DATA.assign(y=TEST_DATA["y"].mask(TEST_DATA.index < 20))
    )
    assert (evaluation.nobs, evaluation.skipped) == (480, 20)
    assert evaluation.deviance == pytest.approx(
        results.evaluate(TEST_DATA[20:]).deviance
    )
    with pytest.raises(LotusError, match="No row has a value of y"):
        results.evaluate(TEST_DATA.assign(y=np.nan))
    with pytest.raises(LotusError, match="no column 'y'"):
        results.evaluate(TEST_DATA.drop(columns="y"))


def test_constant_response_gives_nan_only_for_undefined_metrics(results):
    rows = TEST_DATA[TEST_DATA["y"] == 0]
    evaluation = results.evaluate(rows)
    assert np.isnan([evaluation.auc, evaluation.calibration_slope]).all()
    assert evaluation.brier == pytest.approx((results.predict(rows) ** 2).mean())
    assert "nan" not in repr(evaluation)
    assert_legible(evaluation.plot())
