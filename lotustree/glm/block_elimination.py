"""Newton's method in numpy, for group-specific plus shared coefficients.

Group k has the information ``[[A_k, B_k], [B_k', D_k]]`` on its specific coefficients
and the shared ones. Eliminating each A_k makes a Newton step linear in the number of
groups. `block_newton` is the compiled solver for group-specific intercepts.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class BlockElimination(NamedTuple):
    """The factors that eliminate the group-specific coefficients from a Newton system.

    Attributes
    ----------
    specific_covariance : ndarray
        ``[group, specific, specific]``: ``A^-1``, the covariance of the specific
        coefficients given the shared ones.
    sensitivity : ndarray
        ``[group, specific, shared]``: ``A^-1 B``, the decrease in the specific
        estimates per unit of each shared coefficient.
    """

    specific_covariance: np.ndarray
    sensitivity: np.ndarray

    def profile_score(
        self, specific_score: np.ndarray, shared_score: np.ndarray
    ) -> np.ndarray:
        """Return ``shared_score - sum(B' A^-1 specific_score)``."""
        return shared_score - specific_score.ravel() @ _stack_groups(self.sensitivity)

    def solve_specific_step(self, specific_score: np.ndarray) -> np.ndarray:
        """Return ``A^-1 specific_score``, the step at fixed shared coefficients."""
        return np.matvec(self.specific_covariance, specific_score)

    def back_substitute(
        self, specific: np.ndarray, shared_step: np.ndarray
    ) -> np.ndarray:
        """Adjust the `specific` coefficients, or a step in them, for `shared_step`."""
        return specific - self.sensitivity @ shared_step

    def solve_newton_step(
        self,
        specific_score: np.ndarray,
        shared_score: np.ndarray,
        shared_covariance: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the specific step ``[group, specific]`` and the shared step.

        `shared_covariance` is the inverse of the Schur complement.
        """
        shared_step = shared_covariance @ self.profile_score(
            specific_score, shared_score
        )
        specific_step = self.solve_specific_step(specific_score)
        return self.back_substitute(specific_step, shared_step), shared_step


def eliminate_specific_blocks(
    specific_covariance: np.ndarray,
    cross_information: np.ndarray,
    shared_information: np.ndarray,
) -> tuple[BlockElimination, np.ndarray]:
    """Return the elimination and the Schur complement ``sum(D - B' A^-1 B)``.

    `specific_covariance` holds each ``A^-1``, `cross_information` each B, and
    `shared_information` is ``sum(D)``.
    """
    sensitivity = specific_covariance @ cross_information
    explained = _stack_groups(cross_information).T @ _stack_groups(sensitivity)
    elimination = BlockElimination(specific_covariance, sensitivity)
    return elimination, shared_information - explained


def _stack_groups(blocks: np.ndarray) -> np.ndarray:
    group_count, specific_count, shared_count = blocks.shape
    return blocks.reshape(group_count * specific_count, shared_count)


def minimize_with_step_halving[State](
    evaluate_loss: Callable[[np.ndarray], tuple[float, State]],
    compute_step: Callable[[np.ndarray, State], tuple[np.ndarray, float]],
    start: tuple[np.ndarray, float, State],
    *,
    tolerance: float,
    get_allowed_increase: Callable[[float], float],
    max_iterations: int,
    max_step_halvings: int,
) -> tuple[np.ndarray, float, State]:
    """Run a damped Newton iteration; return the last parameters, loss and state.

    Parameters
    ----------
    evaluate_loss : callable
        Maps parameters to the loss and a state, such as the derivatives.
    compute_step : callable
        Maps parameters and their state to a step and its Newton decrement.
    start : tuple
        The initial parameters, loss and state.
    tolerance : float
        Iteration stops at a Newton decrement that does not exceed it.
    get_allowed_increase : callable
        Maps the Newton decrement to the increase in loss that counts as rounding.
    max_iterations, max_step_halvings : int
        Iteration also stops at either limit.
    """
    parameters, loss, state = start
    for _ in range(max_iterations):
        step, newton_decrement = compute_step(parameters, state)
        if not newton_decrement > tolerance:
            break
        max_loss = loss + get_allowed_increase(newton_decrement)
        for _ in range(max_step_halvings):
            trial_loss, trial_state = evaluate_loss(parameters + step)
            if trial_loss <= max_loss:
                break
            step = step / 2
        else:
            break
        parameters, loss, state = parameters + step, trial_loss, trial_state
    return parameters, loss, state
