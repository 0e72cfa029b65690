"""Every supported distribution and link but the logit, evaluated row by row.

They share one numba type, so the search compiles once for all of them, and only when
one is first used.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, override

import numpy as np

from lotustree._jit.decorators import jit_entry_point, jit_internal
from lotustree._jit.simd import SIMD_WIDTH, broadcast_scalar
from lotustree.glm.family import (
    LEVERAGE,
    LINEAR_PREDICTOR,
    OFFSET,
    PARAMETERS_DTYPE,
    RESPONSE,
    WEIGHT,
    WORKING_WEIGHT,
    Family,
)

type FamilyName = Literal[
    "probit", "cloglog", "gaussian", "poisson", "gamma", "negative_binomial"
]
# In the order of the compiled codes. The last three have the log link.
_NAMES = "probit", "cloglog", "gaussian", "poisson", "negative_binomial", "gamma"
_PROBIT, _CLOGLOG, _GAUSSIAN, _POISSON, _NEGATIVE_BINOMIAL, _GAMMA = range(6)

# Within these limits of the linear predictor, the working weights do not underflow.
_MAX_PROBIT, _MAX_CLOGLOG, MAX_LOG_MEAN = 26.0, 5.5, 300.0
# A starting value is poor if its scaled deviance per observation exceeds this.
_MAX_STARTING_DEVIANCE = 10.0
# The prior is set for log-odds. This gives a Gaussian model's as many rows' worth.
_GAUSSIAN_PRIOR_SCALE = 4.0


@dataclass(frozen=True)
class GeneralFamily(Family):
    """A family from McCullagh and Nelder (1989), other than the logit.

    Attributes
    ----------
    name : str
        A binary response's link, or the distribution.
    alpha : float
        The negative binomial's variance is ``mean + alpha * mean**2``.
    dispersion : float
        What the solver divides the deviance and the weights by, so that its tolerances,
        AIC and priors do not depend on the response's units.
    """

    name: FamilyName
    alpha: float = 0.0
    dispersion: float = 1.0

    @property
    @override
    def is_binary(self) -> bool:
        return _NAMES.index(self.name) <= _CLOGLOG

    @property
    @override
    def has_dispersion(self) -> bool:
        return self.name in ("gaussian", "gamma")

    @property
    @override
    def parameters(self) -> np.ndarray:
        is_gaussian = self.name == "gaussian"
        prior_scale = _GAUSSIAN_PRIOR_SCALE / self.dispersion if is_gaussian else 1.0
        code = _NAMES.index(self.name)
        values = code, self.is_binary, self.alpha, self.dispersion, prior_scale
        return np.array([values], PARAMETERS_DTYPE)

    @override
    def compute_mean(self, linear_predictor: np.ndarray) -> np.ndarray:
        return self._evaluate_rows(1.0, linear_predictor)[0]

    @override
    def compute_mean_derivative(self, linear_predictor: np.ndarray) -> np.ndarray:
        return self._evaluate_rows(1.0, linear_predictor)[1]

    @override
    def compute_deviance(self, y: Any, linear_predictor: np.ndarray) -> np.ndarray:
        return self._evaluate_rows(y, linear_predictor)[2]

    @override
    def compute_weights_and_scores(
        self, y: Any, linear_predictor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        *_, weights, scores = self._evaluate_rows(y, linear_predictor)
        return weights, scores

    def _evaluate_rows(self, y: Any, linear_predictor: np.ndarray) -> np.ndarray:
        """Return the five values of `_evaluate_row`, along a new first axis."""
        inputs = np.array(np.broadcast_arrays(y, linear_predictor), float)
        values = np.empty((5, inputs[0].size))
        _fill_row_values(self.parameters, inputs.reshape(2, -1), values)
        return values.reshape(5, *inputs.shape[1:])

    @staticmethod
    @jit_internal
    def evaluate_block(
        parameters: Any, block: Any, row_count: int, residual_row: int, uses_firth: bool
    ) -> tuple[Any, Any]:
        """Apply `_evaluate_row` to the block.

        Firth's adjustment is that of Jeffreys' prior: half the hat value times the
        derivative of the log working weight (Kosmidis and Firth 2021).
        """
        total_deviance = misclassified = 0.0
        for i in range(-(-row_count // SIMD_WIDTH) * SIMD_WIDTH):
            block[WORKING_WEIGHT, i] = block[residual_row, i] = 0.0
            if not block[WEIGHT, i] > 0:
                continue
            y, predictor = block[RESPONSE, i], block[LINEAR_PREDICTOR, i]
            if not (parameters.is_binary and (2.0 * y - 1.0) * predictor > 0):
                misclassified += block[WEIGHT, i]
            predictor += block[OFFSET, i]
            _, _, deviance, weight, score = _evaluate_row(parameters, y, predictor)
            if uses_firth:
                hat_value = weight / parameters.dispersion * block[LEVERAGE, i]
                ratio = _evaluate_row(parameters, y, predictor + 1e-5)[3]
                ratio /= _evaluate_row(parameters, y, predictor - 1e-5)[3]
                score += (
                    0.5 * hat_value * parameters.dispersion * math.log(ratio) / 2e-5
                )
                weight += hat_value * weight
            scale = block[WEIGHT, i] / parameters.dispersion
            total_deviance += scale * deviance
            block[WORKING_WEIGHT, i], block[residual_row, i] = (
                scale * weight,
                score / weight,
            )
        return (
            broadcast_scalar(total_deviance / SIMD_WIDTH),
            broadcast_scalar(misclassified / SIMD_WIDTH),
        )

    @staticmethod
    @jit_internal
    def compute_unit_deviance(
        parameters: Any, y: float, linear_predictor: float
    ) -> float:
        """Return the deviance from `_evaluate_row`."""
        return _evaluate_row(parameters, y, linear_predictor)[2]

    @staticmethod
    @jit_internal
    def count_diverging_rows(parameters: Any, block: Any, row_count: int) -> Any:
        """Count the rows on a boundary of the response that step toward it.

        Toward a limit at infinity, a Newton step for the log link is 1. For a binary
        link it shrinks as the predictor grows, and stays above the threshold here.
        """
        count = 0.0
        has_boundary = parameters.code not in (_GAUSSIAN, _GAMMA)
        threshold = 0.01 if parameters.is_binary else 0.5
        for i in range(row_count if has_boundary else 0):
            y, change = block[RESPONSE, i], block[LINEAR_PREDICTOR, i]
            count += (y == 0 and change < -threshold) or (
                parameters.is_binary and y == 1 and change > threshold
            )
        return broadcast_scalar(count)

    @staticmethod
    @jit_internal
    def count_events(
        parameters: Any, response_sum: float, total_weight: float
    ) -> float:
        """Return the count of the rarer class, of events, or else of observations."""
        if parameters.is_binary:
            non_events = total_weight - response_sum
            return (
                0.0
                if non_events <= 1e-12 * response_sum
                else min(response_sum, non_events)
            )
        is_count = parameters.code in (_POISSON, _NEGATIVE_BINOMIAL)
        return min(response_sum, total_weight) if is_count else total_weight

    @staticmethod
    @jit_internal
    def compute_null_intercept(
        parameters: Any, response_sum: float, total_weight: float
    ) -> float:
        """Return about the link of the mean, with a pseudo-count of 0.5 if discrete."""
        if parameters.code == _GAUSSIAN:
            return response_sum / total_weight
        if not parameters.is_binary:
            pseudo_count = 0.0 if parameters.code == _GAMMA else 0.5
            return math.log((response_sum + pseudo_count) / total_weight)
        mean = (response_sum + 0.5) / (total_weight + 1.0)
        if parameters.code == _CLOGLOG:
            return math.log(-math.log1p(-mean))
        # Tukey's approximation to the normal quantile.
        return 4.91 * (mean**0.14 - (1.0 - mean) ** 0.14)

    @staticmethod
    @jit_internal
    def is_poor_start(
        parameters: Any, deviance: float, response_sum: float, total_weight: float
    ) -> bool:
        """Return whether `deviance` is far above its usual scale, or NaN."""
        return not deviance < _MAX_STARTING_DEVIANCE * total_weight


@jit_entry_point
def _fill_row_values(parameters: Any, inputs: Any, values: Any) -> None:
    for i in range(inputs.shape[1]):
        row_values = _evaluate_row(parameters[0], inputs[0, i], inputs[1, i])
        for k in range(5):
            values[k, i] = row_values[k]


@jit_internal
def _evaluate_row(
    parameters: Any, y: float, predictor: float
) -> tuple[float, float, float, float, float]:
    """Return the mean, its derivative, the deviance, working weight and score.

    They are those of one observation, at a dispersion of 1.
    """
    if parameters.code == _GAUSSIAN:
        return predictor, 1.0, (y - predictor) * (y - predictor), 1.0, y - predictor
    if parameters.code == _PROBIT:
        clipped = min(max(predictor, -_MAX_PROBIT), _MAX_PROBIT)
        mean = 0.5 * math.erfc(-clipped * math.sqrt(0.5))
        complement = 0.5 * math.erfc(clipped * math.sqrt(0.5))
        derivative = math.exp(-0.5 * clipped * clipped) / math.sqrt(2.0 * math.pi)
        # Beyond the limit, the log-likelihood of a misclassified row is quadratic.
        is_misclassified = (y > 0) != (predictor > 0)
        excess = predictor * predictor - clipped * clipped if is_misclassified else 0.0
    elif parameters.code == _CLOGLOG:
        rate = math.exp(min(max(predictor, -MAX_LOG_MEAN), _MAX_CLOGLOG))
        mean, complement = -math.expm1(-rate), math.exp(-rate)
        derivative = rate * complement
        excess = 0.0 if y > 0 else 2.0 * (math.exp(min(predictor, MAX_LOG_MEAN)) - rate)
    else:
        mean = math.exp(min(max(predictor, -MAX_LOG_MEAN), MAX_LOG_MEAN))
        residual, log_ratio = y - mean, _compute_log_ratio(y, mean) if y > 0 else 0.0
        if parameters.code == _GAMMA:
            return mean, mean, 2.0 * (residual / mean - log_ratio), 1.0, residual / mean
        inflation, excess = 1.0 + parameters.alpha * mean, residual
        if parameters.code == _NEGATIVE_BINOMIAL:
            size = 1.0 / parameters.alpha
            excess = (y + size) * _compute_log_ratio(y + size, mean + size)
        deviance = 2.0 * (y * log_ratio - excess)
        return mean, mean, deviance, mean / inflation, residual / inflation
    likelihood = mean if y > 0 else complement
    weight = derivative / mean * (derivative / complement)
    score = (derivative if y > 0 else -derivative) / likelihood
    return mean, derivative, excess - 2.0 * math.log(likelihood), weight, score


@jit_internal
def _compute_log_ratio(numerator: float, denominator: float) -> float:
    """Return log(numerator / denominator), accurately where they are close."""
    relative_difference = (numerator - denominator) / denominator
    if abs(relative_difference) < 0.5:
        return math.log1p(relative_difference)
    return math.log(numerator / denominator)
