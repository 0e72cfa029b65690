"""Logistic models with hundreds of terms, against independent calculations."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit

from lotustree import cart_logit
from lotustree.glm.covariance import compute_generalized_inverse
from lotustree.methods.hybrid.search.leaf_rows import Leaves
from lotustree.methods.hybrid.search.newton_cg import NewtonCGSolver, PenalizedProblem
from tests.methods.hybrid.samples import build_leaf_dummies, fit_reference_glm


def make_wide_data(row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    events = rng.random(row_count) < expit(data.x0 + (data.x1 > 0))
    return data.assign(y=1 * events), list(data)


@pytest.mark.parametrize("seed", [6, 7])
def test_separated_fit_solves_firth_score_equations(seed):
    data, names = make_wide_data(400, 210, seed)
    results = cart_logit("y ~ .", data).fit(max_depth=1, cv=None, selection="ignore")
    x = build_leaf_dummies(results, data).join(data[names]).to_numpy()
    probability = expit(x @ results.params.to_numpy())
    variance = probability * (1 - probability)
    inverse = np.linalg.inv(x.T * variance @ x)
    leverages = variance * (x @ inverse * x).sum(axis=1)
    np.testing.assert_allclose(
        x.T @ (data.y - probability + leverages * (0.5 - probability)), 0, atol=1e-6
    )
    np.testing.assert_allclose(results.bse, np.sqrt(inverse.diagonal()))


def test_pruning_scores_match_glm_held_out_deviance():
    data, names = make_wide_data(4000, 205, seed=0)
    data["t"] = data.x2**2 / 4
    training, test = data[:3500], data[3500:]
    results = cart_logit("y ~ . - t", training, offset="t").fit(
        validation=test, max_depth=1
    )
    for row in results.pruning_table.itertuples():
        pruned = results.prune(row.n_leaves)
        glm = fit_reference_glm(pruned, training, names, offset=training.t)
        probability = glm.predict(
            build_leaf_dummies(pruned, test).join(test[names]), offset=test.t
        )
        deviance = -2 * np.log(np.where(test.y, probability, 1 - probability)).mean()
        assert row.score == pytest.approx(deviance, rel=1e-3)


def test_newton_cg_matches_generic_optimizer():
    rng = np.random.default_rng(0)
    # Correlated terms make a diagonal preconditioner ineffective.
    all_terms = rng.normal(size=(80, 120)).cumsum(axis=0) / 5
    y, offset = rng.integers(0, 2, 120), rng.normal(size=120)
    leaves = Leaves(edges=np.array([0, 50, 110, 120]), node_indices=np.arange(3))
    weights = rng.uniform(0.5, 2, 120) * (leaves.row_leaf_indices < 2)
    solver = NewtonCGSolver(80)
    for term_indices in np.arange(70), np.arange(5, 80):
        x, prior_scales = (
            all_terms[term_indices],
            rng.uniform(0.5, 1, len(term_indices)),
        )
        # The prior as pseudo-observations.
        observed_design = np.vstack(
            [leaves.row_leaf_indices == np.arange(2)[:, None], x]
        ).T
        prior = np.pad(np.diag(prior_scales), [(0, 0), (2, 0)])
        design = np.vstack([observed_design, prior, prior])
        outcome = np.append(y, np.repeat([0, 1], len(term_indices)))
        weight = np.append(weights, np.full(2 * len(term_indices), 0.5))
        shift = np.append(offset, np.zeros(2 * len(term_indices)))

        def compute_loss(
            beta, design=design, outcome=outcome, weight=weight, shift=shift
        ):
            linear_predictor = design @ beta + shift
            value = weight @ (
                np.logaddexp(0, linear_predictor) - outcome * linear_predictor
            )
            return value, design.T @ (weight * (expit(linear_predictor) - outcome))

        expected = optimize.minimize(
            compute_loss, np.zeros(len(term_indices) + 2), jac=True, tol=1e-8
        )
        problem = PenalizedProblem(x, y, weights, offset, leaves, prior_scales)
        intercepts, slopes, deviance = solver.solve_problem(
            problem, term_indices, np.ones(3), np.zeros(len(term_indices)), 1e-10
        )
        np.testing.assert_allclose(intercepts, [*expected.x[:2], 1], atol=1e-4)
        np.testing.assert_allclose(slopes, expected.x[2:], atol=1e-4)
        assert deviance == pytest.approx(
            2 * expected.fun - len(term_indices) * np.log(4)
        )


@pytest.mark.parametrize("rank", [60, 59])
def test_scaled_inverse_matches_pseudoinverse_and_rank(rank):
    x = np.random.default_rng(0).normal(size=(60, rank))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    inverse, actual_rank = compute_generalized_inverse(x @ x.T, np.ones(60))
    assert actual_rank == rank
    np.testing.assert_allclose(inverse, np.linalg.pinv(x @ x.T, 1e-12), atol=1e-5)
