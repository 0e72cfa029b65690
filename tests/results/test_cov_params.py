"""`cov_params` in all three methods, fitted and loaded."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from lotustree import cart_logit, load, lotus, mlrp
from tests.simulations.processes import FORMULA, PROCESSES

DATA = PROCESSES["steps"].draw_sample(900, 0)
DATA["label"] = DATA.y + (DATA.x2 + DATA.exposure > 1)
FORMAT_1_PATHS = sorted(
    (Path(__file__).parents[1] / "export/samples/v1").glob("*.model.json")
)
FITS = {
    "lotus": lambda: lotus(FORMULA, DATA).fit(),
    "accurate": lambda: lotus(FORMULA, DATA).fit(preset="accurate", cv=3).prune(3),
    "hybrid": lambda: cart_logit(FORMULA, DATA).fit(cv=None, max_depth=2),
    "mlrp": lambda: mlrp("label ~ x1 + x2 + z1", DATA).fit(),
    "covariates": lambda: mlrp("label ~ f(x1) + x2 + z1", DATA).fit(),
    "reduced": lambda: mlrp("label ~ x2 + z1", DATA).fit(dimensions=1, max_depth=2),
}


def assert_matches_bse(results):
    covariance = results.cov_params()
    pd.testing.assert_index_equal(covariance.index, results.params.index)
    pd.testing.assert_index_equal(covariance.columns, results.params.index)
    np.testing.assert_allclose(np.diag(covariance), results.bse**2, rtol=1e-9)
    np.testing.assert_allclose(covariance, covariance.T, atol=1e-12)


@pytest.mark.parametrize("name", FITS)
def test_matrix_is_positive_semidefinite_and_is_saved(name, tmp_path):
    results = FITS[name]()
    assert results.n_leaves > 1
    assert_matches_bse(results)
    assert np.linalg.eigvalsh(results.cov_params()).min() > -1e-8
    results.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(loaded.cov_params(), results.cov_params())


@pytest.mark.parametrize("path", FORMAT_1_PATHS, ids=lambda path: path.stem)
def test_format_1_models_have_a_matrix(path):
    assert_matches_bse(load(path))


def test_unadjusted_hybrid_matrix_equals_statsmodels():
    results = cart_logit(FORMULA, DATA).fit(cv=None, max_depth=2, selection="ignore")
    leaves = pd.get_dummies(results.predict(which="node"), drop_first=True, dtype=float)
    design = np.column_stack([np.ones(len(DATA)), leaves, DATA[["x1", "x2"]]])
    expected = sm.Logit(DATA.y, design).fit(disp=0).cov_params()
    np.testing.assert_allclose(results.cov_params(), expected, atol=1e-6)


@pytest.mark.parametrize("covariates", [[], ["x1"]])
def test_unadjusted_mlrp_matrix_equals_statsmodels(covariates):
    formula = " + ".join(["label ~ x2 + z1", *(f"f({name})" for name in covariates)])
    results = mlrp(formula, DATA).fit(max_depth=1, smoothing=0, selection="ignore")
    leaves = pd.get_dummies(results.predict(which="node"), dtype=float)
    design = np.column_stack([leaves, DATA[covariates]])
    expected = sm.MNLogit(DATA.label.to_numpy(), design).fit(disp=0).cov_params()
    indices = [
        (label - 1) * design.shape[1] + (node - 2 if term == "Intercept" else 2)
        for node, label, term in results.params.index
    ]
    np.testing.assert_allclose(
        results.cov_params(), expected[np.ix_(indices, indices)], atol=1e-5
    )


def test_hybrid_prediction_errors_come_from_the_matrix():
    results = FITS["hybrid"]()
    leaves = pd.get_dummies(results.predict(which="node"), drop_first=True, dtype=float)
    design = np.column_stack([np.ones(len(DATA)), leaves, DATA[["x1", "x2"]]])
    variances = np.sum(design @ results.cov_params().to_numpy() * design, axis=1)
    np.testing.assert_allclose(results.get_prediction().linear_se ** 2, variances, 1e-5)
