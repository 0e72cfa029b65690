import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

from lotustree.glm.logistic import fit_logistic
from lotustree.results.node_glm import (
    GLMData,
    build_centered_design,
    build_labeled_design,
    fit_glm,
)


@pytest.fixture
def dataset():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 120))
    y = (rng.random(120) < expit(x[0])).astype(float)
    return x, y, rng.integers(1, 4, 120), rng.integers(0, 15, 120)


def fit_node_glm(x, y, counts=None, clusters=None, **options):
    solution = fit_logistic(x, y, counts)
    start = np.append(
        solution.intercept - solution.slopes @ solution.centers, solution.slopes
    )
    rows = GLMData(y, counts, clusters=clusters)
    design = build_centered_design(x, np.zeros(len(x)))
    return fit_glm(design, rows, start, firth=solution.separated, **options)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "cluster"])
def test_weights_equal_statsmodels_on_repeated_rows(dataset, cov_type):
    x, y, counts, clusters = dataset
    actual = fit_node_glm(x, y, counts.astype(float), clusters, cov_type=cov_type)
    x, y, clusters = (np.repeat(v, counts, axis=-1) for v in (x, y, clusters))
    expected = sm.GLM(y, sm.add_constant(x.T), sm.families.Binomial()).fit(
        tol=1e-12,
        cov_type=cov_type,
        cov_kwds={"groups": clusters} if cov_type == "cluster" else None,
    )
    assert actual.params == pytest.approx(expected.params)
    assert actual.bse == pytest.approx(expected.bse)
    assert actual.df_resid == expected.df_resid
    assert "GLM" in str(pickle.loads(pickle.dumps(actual)).summary())


def test_firth_on_two_by_two_table_adds_pseudo_count_of_half():
    x = np.repeat([[0.0, 0.0, 1.0]], [6, 4, 8], axis=1)
    y = np.repeat([0.0, 1.0, 1.0], [6, 4, 8])
    actual = fit_node_glm(x, y)
    probabilities = np.array([4.5 / 11, 8.5 / 9])
    assert actual.params == pytest.approx(np.log([4.5 / 6.5, 17 * 6.5 / 4.5]), rel=1e-5)
    variances = 1 / (np.array([10, 8]) * probabilities * (1 - probabilities))
    assert actual.bse**2 == pytest.approx(np.cumsum(variances), rel=1e-4)
    loss = (
        6 * np.log(1 - probabilities[0])
        + 4 * np.log(probabilities[0])
        + 8 * np.log(probabilities[1])
    )
    assert actual.deviance == pytest.approx(-2 * loss, rel=1e-5)
    assert all(fit_node_glm(x, y, cov_type="HC0").bse >= actual.bse * (1 - 1e-12))


def test_only_column_with_large_mean_is_centered():
    x = np.array([[1.0, 2.0, 3.0], [1e9, 1e9 + 1, 1e9 + 2]])
    design, _ = build_labeled_design(x, ["a", "t"], pd.RangeIndex(3))
    assert design.to_dict("list") == {
        "Intercept": [1, 1, 1],
        "a": [1, 2, 3],
        "t - 1000000001.0": [-1, 0, 1],
    }
