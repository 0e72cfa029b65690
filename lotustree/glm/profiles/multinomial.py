"""Profiles of a multinomial logistic model under Firth's penalty."""

from typing import override

import numpy as np
from scipy.special import log_softmax

from lotustree.glm.profiles.objectives import (
    Evaluation,
    Objective,
    invert_with_log_determinant,
)
from lotustree.glm.profiles.tracing import minimize_with_fixed_contrasts

# Each restart renews the inverse Hessian, which changes greatly under separation.
_RESTART_COUNT = 4


class MultinomialFirthDeviance(Objective):
    """``deviance - log det(information)`` for the log-odds against the first class.

    `design` is ``[term, row]`` and `counts` is ``[class, row]``. A parameter vector is
    the flattened ``[class - 1, term]``. The constructor finds the minimum.
    """

    def __init__(self, design: np.ndarray, counts: np.ndarray) -> None:
        self._design, self._counts, self._weights = design, counts, counts.sum(axis=0)
        parameters = np.zeros((1, (len(counts) - 1) * len(design)))
        self.elements_per_vector = parameters.size * counts.size
        for _ in range(_RESTART_COUNT):
            no_contrast = np.zeros_like(parameters)
            parameters = minimize_with_fixed_contrasts(self, parameters, no_contrast)[0]
        self.estimates = parameters[0]
        self.covariance = self.compute_covariances(parameters)[0]

    @override
    def evaluate(self, parameters: np.ndarray) -> Evaluation:
        design, weights = self._design, self._weights
        log_probabilities = self._compute_log_probabilities(parameters)
        probabilities = np.exp(log_probabilities[:, 1:])
        log_determinant, inverse = self._invert_information(probabilities)
        batch_size, logit_count, _ = probabilities.shape
        blocks = inverse.reshape(batch_size, -1, len(design)) @ design
        blocks = blocks.reshape(batch_size, logit_count, len(design), logit_count, -1)
        # With Q the covariance of a row's log-odds and u = diag(Q) - 2 Q p, the
        # derivative of the log-determinant in those log-odds is w p (u - p'u).
        covariances = np.einsum("bkjln,jn->bkln", blocks, design)
        u = np.einsum("bkkn->bkn", covariances)
        u = u - 2 * np.einsum("bkln,bln->bkn", covariances, probabilities)
        u -= (u * probabilities).sum(axis=1, keepdims=True)
        residuals = self._counts[1:] - weights * probabilities * (1 - u / 2)
        deviance = -2 * np.einsum("bkn,kn->b", log_probabilities, self._counts)
        score = (residuals @ design.T).reshape(batch_size, -1)
        return Evaluation(deviance - log_determinant, score)

    @override
    def compute_covariances(self, parameters: np.ndarray) -> np.ndarray:
        probabilities = np.exp(self._compute_log_probabilities(parameters)[:, 1:])
        return self._invert_information(probabilities)[1]

    def _compute_log_probabilities(self, parameters: np.ndarray) -> np.ndarray:
        coefficients = parameters.reshape(len(parameters), -1, len(self._design))
        return log_softmax(np.insert(coefficients @ self._design, 0, 0, axis=1), axis=1)

    def _invert_information(
        self, probabilities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Invert the sum over rows of ``w (diag(p) - p p') kron z z'``."""
        design = self._design * np.sqrt(self._weights)
        products = probabilities[:, :, None] * design
        stacked = products.reshape(len(products), -1, design.shape[1])
        information = -stacked @ stacked.mT
        indices = np.arange(stacked.shape[1]).reshape(-1, len(design))
        information[:, indices[:, :, None], indices[:, None]] += products @ design.T
        return invert_with_log_determinant(information)
