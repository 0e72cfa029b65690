"""Multinomial ridge regression on a sparse design, with a cross-validated penalty."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
from scipy.special import log_softmax
lazy from scipy.optimize import minimize
lazy from scipy.sparse import csr_array

from lotustree.glm.family import Family

# Prior precisions of the slopes, in the order in which they are tried.
_PENALTIES = np.logspace(4, -1, 11)
# Keeps an intercept finite when its class is absent from a training fold.
_INTERCEPT_PENALTY = 1e-3


@dataclass(frozen=True)
class RidgeProblem:
    """Minimize ``-log-likelihood + penalty * |slopes|**2 / 2``.

    Every class has its own coefficients, so the fit is independent of the reference
    class (Friedman, Hastie and Tibshirani, 2010). Coefficients are ``[the intercept
    and then each term, class]``.

    Attributes
    ----------
    x : csr_array
        ``[row, term]``.
    labels : ndarray of int
        Each row's class code.
    offset : ndarray or None
        Added to the log-odds of every class against the first.
    """

    x: csr_array
    labels: np.ndarray
    class_count: int
    offset: np.ndarray | None

    def fit_cross_validated(
        self, weights: np.ndarray, held_out_weights: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Fit with the last penalty before the held-out loss starts to rise."""
        zeros = np.zeros((self.x.shape[1] + 1, self.class_count))
        fits, best_loss = [zeros] * len(held_out_weights), np.inf
        best_penalty, start = _PENALTIES[0], zeros
        for penalty in _PENALTIES:
            fits = [
                self.fit_coefficients(weights - held_out, penalty, fit)
                for fit, held_out in zip(fits, held_out_weights, strict=True)
            ]
            loss = sum(
                self._compute_loss(fit, held_out)[0]
                for fit, held_out in zip(fits, held_out_weights, strict=True)
            )
            if loss > best_loss:
                break
            best_loss, best_penalty, start = loss, penalty, fits[0]
        return self.fit_coefficients(weights, best_penalty, start)

    def fit_coefficients(
        self, weights: np.ndarray, penalty: float, start: np.ndarray
    ) -> np.ndarray:
        """Minimize by L-BFGS from `start`, with a diagonal preconditioner."""
        penalties = np.append(_INTERCEPT_PENALTY, np.full(self.x.shape[1], penalty))
        sums_of_squares = np.append(weights.sum(), weights @ self.x.power(2))
        scales = (sums_of_squares / 4 + penalties)[:, None] ** -0.5

        def compute_objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients = vector.reshape(start.shape) * scales
            loss, gradient = self._compute_loss(coefficients, weights)
            shrinkage = penalties[:, None] * coefficients
            return (
                loss + (shrinkage * coefficients).sum() / 2,
                ((gradient + shrinkage) * scales).ravel(),
            )

        solution = minimize(
            compute_objective, (start / scales).ravel(), jac=True, method="L-BFGS-B"
        )
        return solution.x.reshape(start.shape) * scales

    def _compute_loss(
        self, coefficients: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Return the negative log-likelihood and its gradient."""
        scores = coefficients[0] + self.x @ coefficients[1:]
        if self.offset is not None:
            scores[:, 1:] += self.offset[:, None]
        log_probabilities = log_softmax(scores, axis=1)
        observed = np.arange(len(weights)), self.labels
        residuals = np.exp(log_probabilities) * weights[:, None]
        residuals[observed] -= weights
        gradient = np.vstack([residuals.sum(axis=0), self.x.T @ residuals])
        return -float(weights @ log_probabilities[observed]), gradient


@dataclass(frozen=True)
class FamilyRidgeProblem(RidgeProblem):
    """The same for one linear predictor of `family`, with the response as `labels`."""

    family: Family

    @override
    def _compute_loss(
        self, coefficients: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        predictor = coefficients[0, 0] + self.x @ coefficients[1:, 0]
        if self.offset is not None:
            predictor += self.offset
        weights = weights / self.family.dispersion
        scores = self.family.compute_weights_and_scores(self.labels, predictor)[1]
        gradient = -np.append(weights @ scores, self.x.T @ (weights * scores))
        deviance = weights @ self.family.compute_deviance(self.labels, predictor)
        return float(deviance) / 2, gradient[:, None]
