"""Preconditioned Newton-CG for a logistic model with hundreds of terms.

The compiled solver forms the full information matrix at each iteration, and separated
data need many iterations. Here an iteration costs a few matrix-vector products (Nocedal
and Wright, 2006, section 7.1).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from lotustree.glm.covariance import compute_generalized_inverse, divide_or_zero
from lotustree.glm.family import compute_row_deviance
from lotustree.methods.hybrid.search.leaf_rows import Leaves
from lotustree.tree.parallel import raise_if_cancelled

_MAX_ITERATIONS, _MAX_STEP_HALVINGS = 200, 40
# Relative tolerances on the squared CG residual. The final Newton step needs the
# tighter one, or it could miss a direction of slow ascent.
_CG_TOLERANCE, _FINAL_CG_TOLERANCE = 1e-2, 1e-4
# Beyond this iteration count, recomputing the preconditioner is cheaper.
_MAX_CG_ITERATIONS = 20
# A small leaf's intercept can diverge while the total deviance still decreases.
_MAX_INTERCEPT_STEP = 4.0


class PenalizedProblem(NamedTuple):
    """A logistic model with leaf-specific intercepts and a unique, finite maximum.

    Attributes
    ----------
    x : ndarray
        The design matrix, ``[term, row]``.
    y, weights, offset : ndarray
        By row. Rows in pure leaves have zero weight.
    leaves : Leaves
    prior_scales : ndarray
        Each slope's prior is a pseudo-count of 0.5 for each outcome at this value of
        its term.
    """

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray | float
    leaves: Leaves
    prior_scales: np.ndarray

    def compute_deviance(
        self, linear_predictor: np.ndarray, slopes: np.ndarray
    ) -> float:
        """Return the deviance plus ``2 sum(log cosh(prior_scales * slopes / 2))``."""
        half_effect = self.prior_scales * slopes / 2
        penalty = (np.logaddexp(half_effect, -half_effect) - np.log(2)).sum()
        return float(
            (self.weights * compute_row_deviance(self.y, linear_predictor)).sum()
            + 2 * penalty
        )


class NewtonCGSolver:
    """Solves similar problems, reusing an inverse information as preconditioner."""

    def __init__(self, term_count: int) -> None:
        self._preconditioner = np.zeros((term_count, term_count))

    def solve_problem(
        self,
        problem: PenalizedProblem,
        term_indices: np.ndarray,
        intercepts: np.ndarray,
        slopes: np.ndarray,
        tolerance: float,
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the intercepts, slopes and deviance, from the given starting values.

        `term_indices` locate the problem's terms in the preconditioner. The fit ends
        with the first step whose Newton decrement is below `tolerance`.
        """
        x, y, weights, offset, leaves, prior_scales = problem
        linear_predictor = (
            _combine_terms(slopes, x) + leaves.expand_to_rows(intercepts) + offset
        )
        deviance = problem.compute_deviance(linear_predictor, slopes)
        preconditioner = self._preconditioner.take(term_indices, 0).take(
            term_indices, 1
        )
        for _ in range(_MAX_ITERATIONS):
            raise_if_cancelled()
            probability, prior_probability = (
                expit(linear_predictor),
                expit(prior_scales * slopes),
            )
            variance, residual = (
                weights * probability * expit(-linear_predictor),
                weights * (y - probability),
            )
            information = _InformationOperator(
                x,
                variance,
                leaves,
                prior_scales**2 * prior_probability * (1 - prior_probability),
            )
            intercept_update = divide_or_zero(
                leaves.sum_rows(residual), information.intercept_information
            )
            score = _multiply_vector(
                x, residual - variance * leaves.expand_to_rows(intercept_update)
            )
            score -= prior_scales * (prior_probability - 0.5)
            step = information.solve_newton_step(score, preconditioner, tolerance)
            if step is None:
                self._preconditioner[:] = 0.0
                self._preconditioner[np.ix_(term_indices, term_indices)] = (
                    preconditioner
                ) = information.compute_inverse()
                step = _multiply_vector(preconditioner, score)
            newton_decrement = float(
                step @ score + intercept_update @ leaves.sum_rows(residual)
            )
            log_odds_change = _combine_terms(step, x)
            intercept_step = intercept_update - information.compute_leaf_means(
                log_odds_change
            )
            log_odds_change += leaves.expand_to_rows(intercept_step)
            step_length = _MAX_INTERCEPT_STEP / max(
                np.abs(intercept_update).max(), _MAX_INTERCEPT_STEP
            )
            new_deviance = deviance - newton_decrement
            for _ in range(0 if newton_decrement < tolerance else _MAX_STEP_HALVINGS):
                new_deviance = problem.compute_deviance(
                    linear_predictor + step_length * log_odds_change,
                    slopes + step_length * step,
                )
                if new_deviance <= deviance + 1e-12 * (1 + deviance):
                    break
                step_length /= 2
            intercepts, slopes = (
                intercepts + step_length * intercept_step,
                slopes + step_length * step,
            )
            linear_predictor, deviance = (
                linear_predictor + step_length * log_odds_change,
                new_deviance,
            )
            if not newton_decrement >= tolerance:
                break
        return intercepts, slopes, deviance


class _InformationOperator:
    """The information on the slopes, with the leaves' intercepts profiled out."""

    def __init__(
        self, x: np.ndarray, variance: np.ndarray, leaves: Leaves, prior: np.ndarray
    ) -> None:
        self._x, self._variance, self._leaves, self._prior = x, variance, leaves, prior
        self.intercept_information = leaves.sum_rows(variance)

    def compute_leaf_means(self, values: np.ndarray) -> np.ndarray:
        return divide_or_zero(
            self._leaves.sum_rows(values * self._variance), self.intercept_information
        )

    def compute_inverse(self) -> np.ndarray:
        x = self._x - self._leaves.expand_to_rows(self.compute_leaf_means(self._x))
        x *= np.sqrt(self._variance)
        matrix = x @ x.T + np.diag(self._prior)
        return compute_generalized_inverse(matrix)[0]

    def solve_newton_step(
        self, score: np.ndarray, preconditioner: np.ndarray, tolerance: float
    ) -> np.ndarray | None:
        """Solve ``I step = score`` by preconditioned CG; return None if it fails."""
        # The reciprocal diagonal is a lower bound on the inverse's diagonal. A smaller
        # element, as for a new term, would mask that term's score and end the fit
        # early.
        diagonal = (
            np.einsum("jn,jn,n->j", self._x, self._x, self._variance) + self._prior
        )
        np.fill_diagonal(
            preconditioner,
            np.maximum(preconditioner.diagonal(), divide_or_zero(1.0, diagonal)),
        )
        step, residual = np.zeros(len(score)), score.copy()
        direction = _multiply_vector(preconditioner, residual)
        residual_norm = initial_norm = residual @ direction
        for _ in range(_MAX_CG_ITERATIONS):
            if residual_norm <= initial_norm * (
                _CG_TOLERANCE if step @ score >= tolerance else _FINAL_CG_TOLERANCE
            ):
                return step
            log_odds_change = _combine_terms(direction, self._x)
            log_odds_change -= self._leaves.expand_to_rows(
                self.compute_leaf_means(log_odds_change)
            )
            product = (
                _multiply_vector(self._x, log_odds_change * self._variance)
                + self._prior * direction
            )
            if not (curvature := direction @ product) > 0:
                break
            step += residual_norm / curvature * direction
            residual -= residual_norm / curvature * product
            preconditioned = _multiply_vector(preconditioner, residual)
            residual_norm, previous_norm = residual @ preconditioned, residual_norm
            direction = preconditioned + residual_norm / previous_norm * direction
        return None


# einsum avoids BLAS threads, which oversubscribe the cores while folds run.
def _combine_terms(slopes: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.einsum("j,jn->n", slopes, x)


def _multiply_vector(x: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.einsum("jn,n->j", x, values)
