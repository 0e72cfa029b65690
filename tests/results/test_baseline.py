"""The baseline of `evaluate` has a main effect for every variable."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.special import entr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from lotustree import LotusWarning, cart_logit, load, lotus, mlrp
from lotustree.glm.ridge import RidgeProblem
from tests.export.samples import SAMPLES_DIRECTORY

METHODS = [lotus, cart_logit, mlrp]
FORMULA = "y ~ n(x) + b(h) + s(z) + s(date) + o(grade) + c(g)"
MAIN_EFFECTS = "x + h + z + days + grade + g"


def simulate_data(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.lognormal(size=row_count),
            "z": rng.normal(size=row_count),
            "days": rng.integers(0, 1000, row_count),
            "g": rng.choice(list("abc"), row_count),
            "h": rng.choice(list("uv"), row_count),
            "grade": pd.Categorical(rng.choice(list("pqr"), row_count), ordered=True),
        }
    )
    log_odds = 0.3 * data.x - data.z + (data.g == "a") - (data.grade == "q")
    latent = log_odds - data.days / 1000 + rng.logistic(size=row_count)
    return data.assign(
        date=pd.Timestamp("2020-01-01") + pd.to_timedelta(data.days, "D"),
        y=1 * (latent > 0),
        label=np.digitize(latent, [-1, 1]),
    )


def fit_root(method, formula, data, **arguments):
    return method(formula, data).fit(max_depth=0, **arguments)


def get_summary_text(evaluation):
    return " ".join(repr(evaluation).split())


@pytest.mark.parametrize(
    ("method", "arguments"),
    [(lotus, {}), (lotus, {"preset": "accurate"}), (cart_logit, {}), (mlrp, {})],
)
def test_baseline_matches_statsmodels_before_and_after_saving(
    method, arguments, tmp_path
):
    data, test_data = simulate_data(), simulate_data(seed=1)
    results = fit_root(method, FORMULA, data, **arguments)
    results.save(tmp_path / "model.json")
    logit = smf.logit(f"y ~ {MAIN_EFFECTS}", data).fit(disp=0)
    expected = 2 * log_loss(test_data.y, logit.predict(test_data))
    for model in (results, load(tmp_path / "model.json")):
        assert model.evaluate(test_data).logit.deviance == pytest.approx(expected)
    assert results.evaluate().logit.deviance == pytest.approx(-logit.llf / 300)


@pytest.mark.parametrize("preset", ["inference", "accurate"])
def test_baseline_with_missing_values_is_the_same_for_every_method(preset):
    data, test_data = simulate_data(), simulate_data(seed=1)
    for rows in data, test_data:
        rows.loc[::3, "x"] = rows.loc[::4, "z"] = rows.loc[::5, "g"] = np.nan
    deviances = [
        fit_root(method, FORMULA, data, **arguments).evaluate(test_data).logit.deviance
        for method, arguments in ((lotus, {"preset": preset}), (mlrp, {}))
    ]
    assert deviances[0] == pytest.approx(deviances[1])


def test_multinomial_baseline_matches_statsmodels():
    data = simulate_data()
    results = mlrp("label ~ x + h + z + date + grade + g", data).fit()
    assert "baseline" not in vars(results._model)
    expected = smf.mnlogit(f"label ~ {MAIN_EFFECTS}", data).fit(disp=0)
    assert results.evaluate().logit.deviance == pytest.approx(-expected.llf / 300)


@pytest.mark.parametrize(
    ("method", "arguments", "indicators", "uses_complete_rows"),
    [
        (cart_logit, {"missing": "indicator"}, "+ no_x + no_z", False),
        (cart_logit, {"missing": "impute"}, "", False),
        (cart_logit, {"missing": "tree"}, "", True),
        (lotus, {"preset": "paper"}, "", True),
    ],
)
def test_baseline_supports_offsets_weights_and_missing_values(
    method, arguments, indicators, uses_complete_rows
):
    data = simulate_data().assign(w=np.arange(600) % 3, o=np.linspace(-1, 1, 600))
    data.loc[::7, "x"] = data.loc[::5, "z"] = np.nan
    model = method("y ~ n(x) + s(z) + c(g)", data, freq_weights="w", offset="o")
    evaluation = model.fit(max_depth=0, **arguments).evaluate(data)
    rows = data.assign(no_x=data.x.isna(), no_z=data.z.isna())
    rows = rows.loc[data.index.repeat(data.w)].reset_index(drop=True)
    is_used = ~rows.no_x | (not uses_complete_rows)
    rows = rows.fillna(rows[is_used][["x", "z"]].mean())
    glm = smf.glm(
        f"y ~ x + z + g {indicators}",
        rows[is_used],
        offset=rows.o[is_used],
        family=sm.families.Binomial(),
    ).fit()
    assert evaluation.nobs == len(rows)
    assert evaluation.logit.deviance == pytest.approx(
        2 * log_loss(rows.y, glm.predict(rows, offset=rows.o))
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("level_count", [50, 51])
def test_factor_of_over_50_levels_is_omitted_and_named(method, level_count, tmp_path):
    data = simulate_data(1500)
    data["site"] = [f"site_{chr(0x4E00 + i % level_count)}" for i in data.index]
    fit_root(method, "y ~ f(z) + c(site)", data).save(tmp_path / "model.json")
    evaluation, is_omitted = (
        load(tmp_path / "model.json").evaluate(data),
        level_count > 50,
    )
    logit = smf.logit("y ~ z" if is_omitted else "y ~ z + site", data).fit(disp=0)
    assert evaluation.logit.deviance == pytest.approx(-logit.llf / 750)
    assert ("over 50 levels: site" in get_summary_text(evaluation)) == is_omitted
    assert ("site_" in (tmp_path / "model.json").read_text()) != is_omitted


def test_unseen_level_gets_the_mean_effect():
    data = simulate_data()
    results = fit_root(cart_logit, "y ~ f(z) + c(g)", data)
    new_data = data.assign(g="new")
    assert results.predict(new_data).equals(results.predict())
    with pytest.warns(LotusWarning, match="g has 'new'"):
        evaluation = results.evaluate(new_data)
    logit = smf.logit("y ~ g + z", data).fit(disp=0)
    design = logit.model.exog.copy()
    design[:, 1:3] = design[:, 1:3].mean(axis=0)
    expected = 2 * log_loss(data.y, logit.predict(design, transform=False))
    assert evaluation.logit.deviance == pytest.approx(expected)


@pytest.mark.parametrize("method", METHODS)
def test_separating_and_degenerate_split_variables_are_saved(method, tmp_path):
    data = simulate_data().assign(
        leak=lambda data: data.y,
        tiny=lambda data: data.z * 1e-300,
        huge=lambda data: data.z * 1e99,
    )
    formula = "y ~ f(x) + c(leak) + s(tiny) + s(huge)"
    fit_root(method, formula, data).save(tmp_path / "model.json")
    assert 0 < load(tmp_path / "model.json").evaluate(data).logit.deviance < 0.1


@pytest.mark.parametrize("method", METHODS)
def test_wide_baseline_is_penalized_and_beats_the_event_rate(method):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(1100, 1))
    data = pd.DataFrame(signal + 2 * rng.normal(size=(1100, 150))).add_prefix("x")
    formula = "y ~ " + " + ".join(f"s({name})" for name in data)
    data = data.assign(y=1 * (2 * signal[:, 0] + rng.logistic(size=1100) > 0))
    evaluation = fit_root(method, formula, data[:100]).evaluate(data[100:])
    rate = data.y[100:].mean()
    assert evaluation.logit.deviance < 0.85 * 2 * (entr(rate) + entr(1 - rate))
    assert "ridge penalty" in get_summary_text(evaluation)


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 1000), penalty=st.floats(0.5, 100))
def test_ridge_matches_sklearn(seed, penalty):
    rng = np.random.default_rng(seed)
    x, labels = rng.normal(size=(60, 20)), np.arange(60) % 3
    weights = rng.integers(1, 4, 60).astype(float)
    problem = RidgeProblem(csr_array(x), labels, 3, None)
    coefficients = problem.fit_coefficients(weights, penalty, np.zeros((21, 3)))
    expected = LogisticRegression(alpha=penalty, tol=1e-9, max_iter=1000)
    expected.fit(x, labels, weights)
    np.testing.assert_allclose(coefficients[1:], expected.coef_.T, atol=2e-3)


@pytest.mark.parametrize("name", ["lotus", "hybrid-slopes", "mlrp"])
def test_format_1_baseline_is_described_as_regressors_only(name, tmp_path):
    load(SAMPLES_DIRECTORY / f"v1/{name}.model.json").save(tmp_path / "model.json")
    note = load(tmp_path / "model.json")._model.baseline.describe_terms()
    assert "only the tree's regressors" in note
