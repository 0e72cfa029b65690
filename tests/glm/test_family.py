import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from lotustree.glm.family import LOGIT
from lotustree.glm.general_family import GeneralFamily
from lotustree.glm.logistic import fit_logistic

LINKS = sm.families.links
FAMILIES = {
    LOGIT: sm.families.Binomial(),
    GeneralFamily("probit"): sm.families.Binomial(LINKS.Probit()),
    GeneralFamily("cloglog"): sm.families.Binomial(LINKS.CLogLog()),
    GeneralFamily("gaussian", dispersion=3.0): sm.families.Gaussian(),
    GeneralFamily("poisson"): sm.families.Poisson(),
    GeneralFamily("gamma", dispersion=0.5): sm.families.Gamma(LINKS.Log()),
    GeneralFamily("negative_binomial", 0.7): sm.families.NegativeBinomial(alpha=0.7),
}
DISCRETE_FAMILIES = [family for family in FAMILIES if not family.has_dispersion]


def get_name(family):
    return family.name


def simulate_response(family, row_count):
    rng = np.random.default_rng(0)
    x, offset = rng.normal(size=(2, row_count)), rng.normal(0, 0.3, row_count)
    mean = FAMILIES[family].fitted(0.3 + 0.5 * x[0] - 0.3 * x[1] + offset)
    if family.is_binary:
        y = rng.random(row_count) < mean
    elif family.name == "gaussian":
        y = rng.normal(mean)
    else:
        y = rng.gamma(2, mean / 2) if family.name == "gamma" else rng.poisson(mean)
    return x, y.astype(float), rng.uniform(0.5, 2, row_count), offset


@pytest.mark.parametrize("family", FAMILIES, ids=get_name)
def test_solver_equals_statsmodels(family):
    x, y, weights, offset = simulate_response(family, 301)
    design = sm.add_constant(x.T)
    model = sm.GLM(y, design, FAMILIES[family], offset=offset, var_weights=weights)
    expected = model.fit(tol=1e-13)
    fit = fit_logistic(x, y, weights, offset, family)
    assert not fit.separated
    assert_allclose(fit.slopes, expected.params[1:], rtol=1e-6)
    assert_allclose(fit.deviance * family.dispersion, expected.deviance)


@pytest.mark.parametrize("family", FAMILIES, ids=get_name)
def test_row_values_equal_statsmodels(family):
    x, y, _, _ = simulate_response(family, 50)
    predictor, expected = 0.5 * x[0], FAMILIES[family]
    mean, derivative = (
        expected.fitted(predictor),
        expected.link.inverse_deriv(predictor),
    )
    weights, scores = family.compute_weights_and_scores(y, predictor)
    assert_allclose(family.compute_mean(predictor), mean)
    assert_allclose(family.compute_mean_derivative(predictor), derivative)
    assert_allclose(
        family.compute_deviance(y, predictor), expected.resid_dev(y, mean) ** 2
    )
    assert_allclose(weights, expected.weights(mean))
    assert_allclose(scores, (y - mean) * derivative / expected.variance(mean))


@pytest.mark.parametrize("family", DISCRETE_FAMILIES, ids=get_name)
def test_group_without_events_gets_the_jeffreys_prior_mode(family):
    x, y, _, _ = simulate_response(family, 80)
    x[1] = x[1] > 0.8
    y *= 1 - x[1]
    design, expected = sm.add_constant(x.T), FAMILIES[family]

    def compute_penalized_deviance(params):
        mean = expected.fitted(design @ params)
        information = design.T * expected.weights(mean) @ design
        return expected.deviance(y, mean) - np.linalg.slogdet(information)[1]

    mode = minimize(
        compute_penalized_deviance, np.zeros(3), method="Nelder-Mead", tol=1e-9
    )
    fit = fit_logistic(x, y, family=family)
    assert fit.separated
    assert_allclose(fit.slopes, mode.x[1:], atol=1e-4)
