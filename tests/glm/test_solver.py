import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize
from scipy.special import expit

import lotustree
from lotustree.glm.block_newton import solve_group_intercepts
from lotustree.glm.logistic import fit_logistic
from lotustree.glm.solver import make_single_fit_solver

SEEDS = st.integers(0, 10**6)


def simulate_data(seed, row_count, regressor_count, strength=0.5):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(regressor_count, row_count))
    y = (rng.random(row_count) < expit(strength * x.sum(axis=0) - 0.5)).astype(float)
    return rng, x, y


def is_separated(design, y):
    """Return whether some direction decreases no margin, and increases one."""
    signed_design = design * (2 * y - 1)[:, None]
    solution = linprog(
        -signed_design.sum(axis=0), -signed_design, np.zeros(len(y)), bounds=(-1, 1)
    )
    return -solution.fun > 1e-7


@given(SEEDS, st.integers(150, 600), st.integers(0, 11))
def test_estimates_equal_statsmodels(seed, row_count, regressor_count):
    rng, x, y = simulate_data(seed, row_count, regressor_count)
    weights, offset = (
        rng.integers(1, 4, row_count).astype(float),
        rng.normal(size=row_count),
    )
    design = np.column_stack([np.ones(row_count), x.T])
    expected = sm.GLM(
        y, design, sm.families.Binomial(), offset=offset, freq_weights=weights
    ).fit(tol=1e-12)
    actual = fit_logistic(x, y, weights, offset)
    assert not actual.separated
    assert actual.deviance == pytest.approx(expected.deviance, abs=1e-8)
    intercept = actual.intercept - actual.slopes @ actual.centers
    assert [intercept, *actual.slopes] == pytest.approx(expected.params, abs=1e-8)


@given(SEEDS, st.integers(8, 40), st.integers(1, 4), st.booleans())
def test_separation_agrees_with_a_linear_program(
    seed, row_count, regressor_count, is_rounded
):
    _, x, y = simulate_data(seed, row_count, regressor_count, strength=2)
    x = x.round() if is_rounded else x
    design = np.column_stack([np.ones(row_count), x.T])
    assert fit_logistic(x, y).separated == is_separated(design, y)


def test_firth_maximises_the_penalised_likelihood():
    _, x, y = simulate_data(1, 40, 2)
    y[x[0] > 0], y[x[0] <= 0] = 1, 0
    design = np.column_stack([np.ones(40), x.T])

    def compute_objective(beta):
        linear_predictor = design @ beta
        information = (
            design.T * expit(linear_predictor) * expit(-linear_predictor)
        ) @ design
        loss = np.logaddexp(0, (1 - 2 * y) * linear_predictor).sum()
        return loss - np.linalg.slogdet(information)[1] / 2

    expected = minimize(compute_objective, np.zeros(3), method="BFGS", tol=1e-9).x
    actual = fit_logistic(x, y)
    assert actual.separated
    assert actual.slopes == pytest.approx(expected[1:], rel=1e-4)


def test_later_aliased_and_constant_columns_are_dropped():
    _, x, y = simulate_data(2, 200, 2)
    aliased_x = np.vstack([np.full(200, 0.1), x, x[0] - 3 * x[1] + 7])
    actual = fit_logistic(aliased_x, y)
    assert actual.used.tolist() == [False, True, True, False]
    expected = sm.Logit(y, sm.add_constant(x.T)).fit(disp=False)
    assert actual.deviance == pytest.approx(-2 * expected.llf)


@given(SEEDS, st.integers(1, 6), st.integers(0, 5))
def test_group_intercept_fit_equals_a_glm_with_dummies(
    seed, group_count, regressor_count
):
    _, x, y = simulate_data(seed, 80 * group_count, regressor_count)
    dummies = np.repeat(np.eye(group_count), 80, axis=0)
    expected = sm.Logit(y, np.column_stack([dummies, x.T])).fit(disp=False)
    edges = 80 * np.arange(group_count + 1)
    actual = solve_group_intercepts(
        make_single_fit_solver(x, y, None, None), edges, None, None, 1e-6
    )
    assert [*actual.intercepts, *actual.slopes] == pytest.approx(
        expected.params, abs=1e-5
    )


@pytest.fixture
def low_iteration_limit(monkeypatch):
    monkeypatch.setattr("lotustree.glm.solver.MAX_ITERATIONS", 2)


@pytest.mark.usefixtures("low_iteration_limit")
def test_fit_at_the_iteration_limit_is_neither_converged_nor_separated():
    _, x, y = simulate_data(3, 400, 3, strength=2)
    assert not is_separated(sm.add_constant(x.T), y)
    with pytest.warns(lotustree.LotusWarning, match="did not converge in 2 iterations"):
        assert not fit_logistic(x, y).separated
    solver = make_single_fit_solver(x, y, None, None)
    edges = np.array([0, 200, 400])
    assert not solve_group_intercepts(solver, edges, None, None, 1e-6).converged


@pytest.mark.usefixtures("low_iteration_limit")
def test_firth_fit_at_the_iteration_limit_is_not_converged():
    x = np.linspace(-1, 1, 2000)
    with pytest.warns(lotustree.LotusWarning, match="did not converge"):
        assert fit_logistic(x[None], (x > 0).astype(float)).separated


@pytest.mark.usefixtures("low_iteration_limit")
def test_tree_warns_of_a_node_model_at_the_iteration_limit():
    _, x, y = simulate_data(3, 400, 2, strength=2)
    model = lotustree.lotus("y ~ a + b", pd.DataFrame({"y": y, "a": x[0], "b": x[1]}))
    with pytest.warns(lotustree.LotusWarning, match=r"nodes \[1\] did not converge"):
        nodes = model.fit(preset="paper", cv=None, max_depth=0).nodes
    assert "Firth" not in nodes.to_string()


@pytest.mark.parametrize("seed", range(5))
def test_firth_fit_converges_on_nearly_collinear_regressors(seed):
    # Firth's fit is invariant to a linear reparameterization.
    x = np.random.default_rng(seed).normal(size=(2, 40))
    y = 1.0 * (x[0] + x[1] > 0)
    expected = fit_logistic(x, y)
    actual = fit_logistic(np.array([x[0], x[0] + 1e-4 * x[1]]), y)
    assert actual.separated
    slopes = actual.slopes.sum(), 1e-4 * actual.slopes[1]
    np.testing.assert_allclose(slopes, expected.slopes, rtol=1e-4)
