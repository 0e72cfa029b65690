"""Block Newton steps and Firth's estimates, against dense calculations."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.special import expit

from lotustree.glm.block_elimination import (
    eliminate_specific_blocks,
    minimize_with_step_halving,
)
from lotustree.glm.firth import fit_grouped_firth
from lotustree.glm.profiled_information import RowGroups


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 3))
def test_block_step_solves_the_dense_system(group_count, specific_count, shared_count):
    rng = np.random.default_rng(0)
    specific = rng.normal(size=(group_count, specific_count, 20))
    shared = rng.normal(size=(group_count, shared_count, 20))
    design = np.vstack([block_diag(*specific), np.hstack(shared)])
    score = rng.normal(size=len(design))
    specific_score, shared_score = np.split(score, [group_count * specific_count])
    elimination, schur_complement = eliminate_specific_blocks(
        np.linalg.inv(specific @ specific.mT),
        specific @ shared.mT,
        (shared @ shared.mT).sum(axis=0),
    )
    steps = elimination.solve_newton_step(
        specific_score.reshape(group_count, -1),
        shared_score,
        np.linalg.inv(schur_complement),
    )
    expected = np.linalg.solve(design @ design.T, score)
    np.testing.assert_allclose(np.append(*steps), expected)


def test_step_halving_converges_where_full_newton_steps_diverge():
    # For sqrt(1 + x^2), a full Newton step maps x to -x^3.
    def compute_step(x, _):
        step = -x * (1 + x**2)
        return step, -step @ x

    def evaluate_loss(x):
        return np.hypot(1, x[0]), None

    start = np.array([5.0])
    estimate, loss, _ = minimize_with_step_halving(
        evaluate_loss,
        compute_step,
        (start, *evaluate_loss(start)),
        tolerance=1e-14,
        get_allowed_increase=lambda _: 0.0,
        max_iterations=50,
        max_step_halvings=30,
    )
    np.testing.assert_allclose([*estimate, loss], [0, 1], atol=1e-7)


def test_grouped_firth_solves_the_modified_score_equations():
    rng = np.random.default_rng(0)
    x, offset = rng.normal(size=(2, 60)), rng.normal(size=60) / 4
    y, weights = (x[0] > 0).astype(float), rng.uniform(0.5, 2, 60)
    estimates, leverages = fit_grouped_firth(
        x, y, weights, offset, RowGroups(np.array([0, 20, 40, 60])), np.zeros(5)
    )
    design = np.vstack([np.repeat(np.eye(3), 20, axis=1), x])
    probability = expit(estimates @ design + offset)
    scaled = design * np.sqrt(weights * probability * (1 - probability))
    expected = (np.linalg.pinv(scaled) @ scaled).diagonal()
    np.testing.assert_allclose(leverages, expected, atol=1e-10)
    residuals = weights * (y - probability) + expected * (0.5 - probability)
    np.testing.assert_allclose(design @ residuals, 0, atol=1e-6)
