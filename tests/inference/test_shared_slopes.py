"""`selection`, `refit` and `stability` in the hybrid and in MLRP."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from lotustree import LotusError, LotusWarning, cart_logit, load, mlrp
from tests.simulations.processes import FORMULA, PROCESSES, VARIANTS

STUMPS = {
    "hybrid": lambda data, **options: cart_logit(FORMULA, data).fit(
        **{"cv": None, "max_depth": 1, "n_jobs": 1} | options
    ),
    "mlrp": lambda data, **options: (
        mlrp("y ~ f(x1) + f(x2) + z1 + z2", data)
        .fit(**{"split_penalty": 0, "max_depth": 1, "smoothing": 0} | options)
        .prune(2)
    ),
}
pytestmark = pytest.mark.parametrize("method", STUMPS)


def draw_step(row_count, seed):
    data = PROCESSES["no split"].draw_sample(row_count, seed)
    uniform = np.random.default_rng(seed).random(row_count)
    odds = data.p / (1 - data.p) * np.exp(np.where(data.z1 > 0, 1.5, -1.5))
    return data.assign(y=(uniform < odds / (1 + odds)).astype(int))


def get_leaf_contrast(results):
    """Return the right leaf's intercept less the left's, and its standard error."""
    weights = pd.Series(0.0, results.params.index)
    if weights.index.nlevels == 1:
        weights["node[T.3]"] = 1
    else:
        weights[2, 1, "Intercept"], weights[3, 1, "Intercept"] = -1, 1
    return weights @ results.params, np.sqrt(weights @ results.cov_params() @ weights)


def fit_wald_contrast(results, data):
    is_right = results.predict(data, which="node") == 3
    design = np.column_stack([np.ones(len(data)), is_right, data[["x1", "x2"]]])
    fit = sm.Logit(data.y.to_numpy(), design).fit(disp=0)
    return fit.params[1], fit.bse[1]


def test_a_contrast_across_a_split_on_noise_covers_zero(method):
    adjusted_z, wald_z = [], []
    for seed in range(20):
        data = PROCESSES["no split"].draw_sample(400, seed)
        results = STUMPS[method](data)
        adjusted_z.append(np.divide(*get_leaf_contrast(results)))
        wald_z.append(np.divide(*fit_wald_contrast(results, data)))
    assert np.mean(np.abs(wald_z) < 1.96) < 0.85 <= np.mean(np.abs(adjusted_z) < 1.96)


def test_a_strong_split_has_nearly_wald_errors(method):
    data = draw_step(3000, 0)
    results = STUMPS[method](data)
    ratio = get_leaf_contrast(results)[1] / fit_wald_contrast(results, data)[1]
    assert 1 < ratio < 1.1


def test_refit_equals_statsmodels_on_the_new_rows(method):
    results, data = STUMPS[method](draw_step(500, 0)), draw_step(400, 1)
    refitted = results.refit(data)
    assert (refitted.nobs, refitted.rules()) == (400, results.rules())
    expected = fit_wald_contrast(results, data)
    np.testing.assert_allclose(get_leaf_contrast(refitted), expected, rtol=1e-4)
    text = refitted.summary().as_text()
    assert "refitted" in text
    assert "with no split" not in text  # that deviance is of the original rows


def test_refit_removes_a_split_with_an_empty_side(method, tmp_path):
    results, data = STUMPS[method](draw_step(500, 0)), draw_step(400, 1)
    with pytest.warns(LotusWarning, match="split of node 1"):
        refitted = results.refit(data[data.z1 > 1])
    refitted.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").leaves == [1]
    with pytest.raises(LotusError, match="every class"):
        results.refit(data[data.y == 1])


def test_an_honest_fit_estimates_from_half_of_the_rows(method):
    data = draw_step(2000, 0)
    results = STUMPS[method](data, selection="honest")
    assert (results.nobs, len(results.predict())) == (1000, 2000)
    ratio = get_leaf_contrast(results)[1] / fit_wald_contrast(results, data)[1]
    assert ratio == pytest.approx(np.sqrt(2), rel=0.1)
    assert "half of the rows" in " ".join(results.summary().as_text().split())


@pytest.mark.parametrize("selection", ["auto", "honest"])
def test_missing_values_and_saving(method, selection, tmp_path):
    data = VARIANTS["missing values"].draw_sample(600, 0)
    results = STUMPS[method](data, selection=selection, n_boot=4, max_depth=2)
    results.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert np.isfinite(results.bse).all()
    pd.testing.assert_frame_equal(loaded.conf_int(), results.conf_int())
    assert results.stability(3).summary().as_text()


def test_the_bootstrap_only_widens(method):
    data = draw_step(600, 0)
    results = STUMPS[method](data, n_boot=8)
    assert "8 bootstrap samples" in " ".join(results.summary().as_text().split())
    assert (results.bse >= STUMPS[method](data).bse).all()


def test_a_strong_split_recurs_and_a_split_on_noise_does_not(method):
    assert STUMPS[method](draw_step(1000, 0)).stability(10).recurrence == 1
    data = PROCESSES["no split"].draw_sample(400, 0).assign(y=np.arange(400) % 2)
    assert STUMPS[method](data).stability(20).recurrence < 0.8


def test_frequency_weights_equal_repeated_rows(method):
    data = draw_step(300, 2).assign(count=np.arange(300) % 3 + 1)
    make_model = {"hybrid": cart_logit, "mlrp": mlrp}[method]
    weighted = make_model(FORMULA, data, freq_weights="count").fit(max_depth=2)
    repeated = make_model(FORMULA, data.loc[data.index.repeat(data["count"])])
    assert weighted.n_leaves > 1
    np.testing.assert_allclose(weighted.bse, repeated.fit(max_depth=2).bse, rtol=1e-6)
