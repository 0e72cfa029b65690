"""``yes + no ~ ...``, and scalar offsets, in both binary methods."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import lotustree
from lotustree import LotusError, cart_logit, lotus, mlrp
from tests.simulations.families import FAMILIES, simulate_two_leaves

pytestmark = pytest.mark.parametrize("method", [lotus, cart_logit])


def simulate_table(step, noise=0.0, seed=0, row_count=80):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["x", "z"])
    trials = rng.integers(0, 120, row_count)
    log_odds = 0.5 * table.x + step * (table.z > 0) + rng.normal(0, noise, row_count)
    events = rng.binomial(trials, expit(log_odds))
    return table.assign(yes=events, no=trials - events).set_axis(table.index + 100)


def test_counts_equal_one_row_for_each_trial(method, tmp_path):
    table = simulate_table(step=1.5)
    table.loc[100, "yes"] = np.nan
    long = table.dropna().melt(["x", "z"], ["no", "yes"], "y", "count")
    rows = long.loc[long.index.repeat(long["count"])]
    expected, actual = (
        method("y ~ x | z", rows).fit(),
        method("yes + no ~ x | .", table).fit(),
    )
    assert actual.n_leaves > 1
    assert actual.rules() == expected.rules()
    assert_allclose(actual.params, expected.params, 1e-6)
    assert_allclose(actual.bse, expected.bse, 1e-6)
    pd.testing.assert_series_equal(actual.predict(), expected.predict(table))
    assert actual.fittedvalues.index.equals(table.index[1:])
    assert actual.plot_leaves().axes[0].get_ylabel() == "P(yes)"
    assert actual.refit(table).nobs == len(rows)
    actual.save(tmp_path / "model.json")
    for results in actual, lotustree.load(tmp_path / "model.json"):
        assert_allclose(results.evaluate(table).auc, expected.evaluate().auc)


def test_unsplit_counts_equal_statsmodels(method):
    table = simulate_table(step=0).query("yes + no > 0")
    results = method("yes + no ~ x", table).fit(max_depth=0)
    expected = smf.glm("yes + no ~ x", table, family=FAMILIES["logit"]).fit()
    assert_allclose(results.params, expected.params, 1e-6)
    assert_allclose(results.bse, expected.bse, 1e-5)


def test_overdispersed_counts_are_clustered(method):
    model = method("yes + no ~ x | z", simulate_table(step=0, noise=0.7))
    assert model.fit(cov_type="nonrobust").n_leaves > 3
    results = model.fit(se_rule=1) if method is cart_logit else model.fit()
    assert results.n_leaves == 1
    assert "each row of the table" in " ".join(results.summary().as_text().split())
    other = simulate_table(step=0, noise=0.7, seed=1)
    expected = results.evaluate(other, groups=np.arange(80)).calibration
    pd.testing.assert_frame_equal(results.evaluate(other).calibration, expected)
    assert results.cross_validate(3).nobs == results.nobs
    assert results.refit(other).nobs == other.yes.sum() + other.no.sum()


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ("yes + I(-no)", "whole numbers"),
        ("yes + I(no / 2)", "whole numbers"),
        ("yes + I(0 * no)", "0 in every row"),
        ("yes + no + z", "one column"),
        ("yes + yes", "two different"),
    ],
)
def test_invalid_counts_name_the_cause(method, response, message):
    with pytest.raises(LotusError, match=message):
        method(f"{response} ~ x", simulate_table(step=0))
    with pytest.raises(LotusError, match="one column"):
        mlrp("yes + no ~ x", simulate_table(step=0))


def test_scalar_offset_shifts_the_log_odds(method):
    data = simulate_two_leaves("logit")
    results = method("y ~ x | z", data).fit()
    expected = expit(results.predict(which="linear") - 2.5)
    for rows in data, None:
        assert_allclose(results.predict(rows, offset=-2.5), expected)
        brier = results.evaluate(rows, offset=-2.5).brier
        assert_allclose(brier, np.mean((data.y - expected) ** 2))


def test_validation_tables_keep_their_clusters(method):
    training, validation = (
        simulate_table(1.5, 0.7, seed, size).assign(site=100 * seed + np.arange(size))
        for seed, size in ((1, 80), (2, 50))
    )
    long_training, long_validation = (
        table.melt(["x", "z", "site"], ["no", "yes"], "y", "count")
        for table in (training, validation)
    )
    expected = method("y ~ x | z", long_training, freq_weights="count").fit(
        validation=long_validation, groups="site"
    )
    for groups in "site", None:
        model = method("yes + no ~ x | z", training)
        actual = model.fit(validation=validation, groups=groups)
        pd.testing.assert_frame_equal(actual.pruning_table, expected.pruning_table)
