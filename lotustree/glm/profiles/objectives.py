"""Firth's penalized deviance, evaluated for a batch of coefficient vectors at once."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, override

import numpy as np
from scipy.special import expit

from lotustree.glm.firth import add_firth_pseudo_counts
from lotustree.glm.profiled_information import ProfiledInformation, RowGroups


@dataclass(frozen=True)
class GroupedLogisticData:
    """The data of a logistic model with an intercept for each group of rows.

    `x` is ``[term, row]``, with no aliased term, and every group has positive weight.
    A parameter vector has the intercepts and then the slopes.
    """

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    groups: RowGroups

    def select_rows(self, mask: np.ndarray) -> GroupedLogisticData:
        """Return the rows in `mask`, without the groups that have none of them."""
        sizes = self.groups.sum_rows(mask.astype(np.int64))
        vectors = self.y[mask], self.weights[mask], self.offset[mask]
        groups = RowGroups(np.append(0, sizes[sizes > 0].cumsum()))
        return GroupedLogisticData(self.x[:, mask], *vectors, groups)

    def compute_linear_predictors(self, parameters: np.ndarray) -> np.ndarray:
        """Map ``[..., parameter]`` to the log-odds ``[..., row]``."""
        group_count = len(self.groups.edges) - 1
        intercepts, slopes = np.split(parameters, [group_count], axis=-1)
        return slopes @ self.x + self.groups.expand_to_rows(intercepts) + self.offset

    def compute_scores(self, residuals: np.ndarray) -> np.ndarray:
        """Map the weighted residuals ``[batch, row]`` to ``[batch, parameter]``."""
        return np.hstack([self.groups.sum_rows(residuals), residuals @ self.x.T])

    def compute_information(self, parameters: np.ndarray) -> ProfiledInformation:
        """Return Fisher's information at one parameter vector."""
        linear_predictor = self.compute_linear_predictors(parameters)
        return ProfiledInformation(
            self.x, self.y, self.weights, linear_predictor, self.groups
        )


def compute_full_covariance(information: ProfiledInformation) -> np.ndarray:
    """Return the inverse of `information` over the intercepts and the slopes."""
    transform = np.vstack([-information.means.T, np.eye(len(information.means))])
    covariance = transform @ information.covariance @ transform.T
    intercepts = np.arange(len(information.intercept_information))
    covariance[intercepts, intercepts] += 1 / information.intercept_information
    return covariance


class Evaluation(NamedTuple):
    """An objective at ``[batch, parameter]``.

    Attributes
    ----------
    deviance : ndarray
        The penalized deviance; infinite where it cannot be computed.
    score : ndarray
        Minus half its gradient.
    """

    deviance: np.ndarray
    score: np.ndarray


class Objective(ABC):
    """A penalized deviance, with its minimum at `estimates`.

    Attributes
    ----------
    covariance : ndarray
        An approximate inverse Hessian of half the deviance at `estimates`.
    elements_per_vector : int
        The size of the largest array that one parameter vector requires.
    """

    estimates: np.ndarray
    covariance: np.ndarray
    elements_per_vector: int

    @abstractmethod
    def evaluate(self, parameters: np.ndarray) -> Evaluation:
        """Return the deviance and the score at each row of `parameters`."""

    def compute_covariances(self, parameters: np.ndarray) -> np.ndarray:
        """Return `covariance`, or a better matrix for each row of `parameters`."""
        return self.covariance


class FixedLeverageDeviance(Objective):
    """The deviance of the data with Firth's pseudo-counts fixed at `estimates`.

    It is convex, has Firth's estimates as its minimum, and costs O(n p) for n rows and
    p parameters. It is an upper bound on the increase in `FirthDeviance`, because
    ``log det(X' W X)`` is convex in ``log W``.
    """

    def __init__(
        self, data: GroupedLogisticData, estimates: np.ndarray, leverages: np.ndarray
    ) -> None:
        y, weights = add_firth_pseudo_counts(data.y, data.weights, leverages)
        self._data = GroupedLogisticData(data.x, y, weights, data.offset, data.groups)
        self.estimates, self.elements_per_vector = estimates, len(y)
        information = self._data.compute_information(estimates)
        self.covariance = compute_full_covariance(information)

    @override
    def evaluate(self, parameters: np.ndarray) -> Evaluation:
        data = self._data
        log_odds = data.compute_linear_predictors(parameters)
        residuals = data.weights * (data.y - expit(log_odds))
        deviance = _compute_deviances(data, log_odds)
        return Evaluation(deviance, data.compute_scores(residuals))


class FirthDeviance(Objective):
    """``deviance - log det(information)`` (Firth, 1993), at a cost of O(n p^2)."""

    def __init__(
        self, data: GroupedLogisticData, estimates: np.ndarray, covariance: np.ndarray
    ) -> None:
        self._data, self.estimates, self.covariance = data, estimates, covariance
        self.elements_per_vector = len(estimates) * len(data.y)
        scales = np.sqrt(covariance.diagonal())
        eigenvalues, eigenvectors = np.linalg.eigh(
            covariance / np.outer(scales, scales)
        )
        self._root = scales[:, None] * eigenvectors * np.sqrt(eigenvalues.clip(1e-16))

    @cached_property
    def _whitened_design(self) -> np.ndarray:
        """The dense ``[parameter, row]``, whose information at `estimates` is I."""
        groups = self._data.groups
        indicators = groups.expand_to_rows(np.eye(len(groups.edges) - 1))
        return self._root.T @ np.vstack([indicators, self._data.x])

    @override
    def evaluate(self, parameters: np.ndarray) -> Evaluation:
        data, design = self._data, self._whitened_design
        log_odds = data.compute_linear_predictors(parameters)
        variance, log_determinant, inverse = self._invert_information(log_odds)
        leverages = variance * np.einsum("bjn,jn->bn", inverse @ design, design)
        probability = expit(log_odds)
        residuals = data.weights * (data.y - probability)
        residuals += leverages * (0.5 - probability)
        deviance = _compute_deviances(data, log_odds) - log_determinant
        return Evaluation(deviance, data.compute_scores(residuals))

    @override
    def compute_covariances(self, parameters: np.ndarray) -> np.ndarray:
        log_odds = self._data.compute_linear_predictors(parameters)
        return self._root @ self._invert_information(log_odds)[2] @ self._root.T

    def _invert_information(
        self, log_odds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows' variances, and the log-determinants and inverses."""
        design = self._whitened_design
        variance = self._data.weights * expit(log_odds) * expit(-log_odds)
        information = (design * variance[:, None]) @ design.T
        return variance, *invert_with_log_determinant(information)


def invert_with_log_determinant(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log-determinants and inverses; -inf and I for a singular matrix."""
    sign, log_determinant = np.linalg.slogdet(matrices)
    is_regular = (sign > 0) & np.isfinite(log_determinant)
    matrices = np.where(is_regular[:, None, None], matrices, np.eye(matrices.shape[1]))
    return np.where(is_regular, log_determinant, -np.inf), np.linalg.inv(matrices)


def _compute_deviances(data: GroupedLogisticData, log_odds: np.ndarray) -> np.ndarray:
    # This is several times faster than logaddexp.
    softplus = np.log1p(np.exp(-np.abs(log_odds))) + np.maximum(log_odds, 0)
    return 2 * (softplus - data.y * log_odds) @ data.weights
