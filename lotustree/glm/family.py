"""Response distributions with their links: all that the solver assumes of a model.

The logit has vector code here. `general_family.py` has the others, and is the place to
add one.
"""

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, override

import numpy as np
from scipy.special import expit

from lotustree._jit.decorators import jit_internal
from lotustree._jit.simd import (
    SIMD_WIDTH,
    broadcast_scalar,
    load_vector,
    select_greater,
    shift_into_exponent,
    store_vector,
)
from lotustree._jit.static_dispatch import StaticInterface

# The rows of a block that a family reads. LINEAR_PREDICTOR excludes the offset.
RESPONSE, WEIGHT, OFFSET, LINEAR_PREDICTOR, LEVERAGE = range(5)
# A row for temporary values, its output, and the first row of the design matrix.
SCRATCH, WORKING_WEIGHT, DESIGN = range(5, 8)

PARAMETERS_DTYPE = np.dtype(
    [
        ("code", "i8"),  # which general family it is
        ("is_binary", "i8"),
        ("alpha", "f8"),
        ("dispersion", "f8"),
        ("prior_scale", "f8"),  # multiplies the precisions of the ridge prior
    ]
)

# Adding this rounds a float to an integer, and leaves that integer plus the
# exponent's bias in the lowest bits.
_ROUNDING_CONSTANT = 1.5 * 2.0**52 + 1023


class Family(StaticInterface, ABC):
    """A response distribution and link function, as static `jit_internal` methods.

    A block has `row_count` observations, padded to a multiple of `SIMD_WIDTH`. An
    omitted or padding observation has 0 as its weight, response and linear predictor.
    Sums over a block are SIMD vectors of partial sums. `response_sum` is the weighted
    sum of the responses, and `total_weight` the sum of the weights. `parameters` is
    the record in the attribute of that name.

    The other methods are for numpy arrays. Their values are for one observation at a
    dispersion of 1, as in statsmodels.
    """

    name: str
    dispersion: float

    @property
    @abstractmethod
    def is_binary(self) -> bool:
        """Whether the response is 0 or 1."""

    @property
    @abstractmethod
    def has_dispersion(self) -> bool:
        """Whether the variance has a scale factor that must be estimated."""

    @property
    @abstractmethod
    def parameters(self) -> np.ndarray:
        """One PARAMETERS_DTYPE record."""

    @abstractmethod
    def compute_mean(self, linear_predictor: np.ndarray) -> np.ndarray:
        """Apply the inverse link, which is increasing."""

    @abstractmethod
    def compute_mean_derivative(self, linear_predictor: np.ndarray) -> np.ndarray:
        """Return the derivative of the inverse link."""

    @abstractmethod
    def compute_deviance(self, y: Any, linear_predictor: np.ndarray) -> np.ndarray:
        """Return each row's deviance."""

    @abstractmethod
    def compute_weights_and_scores(
        self, y: Any, linear_predictor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's Fisher information and score for its linear predictor."""

    @property
    def parameter_record(self) -> Any:
        """`parameters`, in the form that the static methods take from Python."""
        return self.parameters.view(np.recarray)[0]

    def compute_effective_sizes(self, response_sums: Any, weights: Any) -> np.ndarray:
        """Apply `count_events` to arrays of `response_sums` and total `weights`."""
        parameters = self.parameter_record
        count_events = np.vectorize(partial(self.count_events, parameters), [float])
        return count_events(response_sums, weights)

    @staticmethod
    @abstractmethod
    def evaluate_block(
        parameters: Any, block: Any, row_count: int, residual_row: int, uses_firth: bool
    ) -> tuple[Any, Any]:
        """Write the working weights and residuals of `block`.

        With m = d(mean) / d(linear predictor), the row WORKING_WEIGHT receives
        weight * m**2 / variance, and `residual_row` receives (y - mean) / m. Both must
        be finite. If `uses_firth`, their product is Firth's modified score, given
        x' inverse(information) x in LEVERAGE. LINEAR_PREDICTOR may be overwritten.

        Returns the deviance and the misclassified weight. If that is 0 over all rows,
        the fit is completely separated; a family that cannot be returns the weight.
        """

    @staticmethod
    @abstractmethod
    def compute_unit_deviance(
        parameters: Any, y: float, linear_predictor: float
    ) -> float:
        """Return the deviance of one observation, at a dispersion of 1."""

    @staticmethod
    @abstractmethod
    def count_diverging_rows(parameters: Any, block: Any, row_count: int) -> Any:
        """Count the rows that a Newton step moves toward an infinite predictor.

        LINEAR_PREDICTOR holds the step's change. A count of 0 over all rows must imply
        that the likelihood has a finite maximum.
        """

    @staticmethod
    @abstractmethod
    def count_events(
        parameters: Any, response_sum: float, total_weight: float
    ) -> float:
        """Return the effective sample size, such as the count of the rarer class.

        It is 0 if the rows are pure, so that their intercept has no finite estimate.
        """

    @staticmethod
    @abstractmethod
    def compute_null_intercept(
        parameters: Any, response_sum: float, total_weight: float
    ) -> float:
        """Return a starting value for the intercept, finite even for pure rows."""

    @staticmethod
    @abstractmethod
    def is_poor_start(
        parameters: Any, deviance: float, response_sum: float, total_weight: float
    ) -> bool:
        """Return whether to restart from the null model, at this initial `deviance`."""


class Logit(Family):
    """A binary response, 0 or 1, with the logit link."""

    name, dispersion, is_binary, has_dispersion = "logit", 1.0, True, False
    parameters = np.array([(-1, True, 0.0, 1.0, 1.0)], PARAMETERS_DTYPE)

    @override
    def compute_mean(self, linear_predictor: np.ndarray) -> np.ndarray:
        return expit(linear_predictor)

    @override
    def compute_mean_derivative(self, linear_predictor: np.ndarray) -> np.ndarray:
        return expit(linear_predictor) * expit(-linear_predictor)

    @override
    def compute_deviance(self, y: Any, linear_predictor: np.ndarray) -> np.ndarray:
        return compute_row_deviance(y, linear_predictor)

    @override
    def compute_weights_and_scores(
        self, y: Any, linear_predictor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.compute_mean_derivative(linear_predictor), y - expit(
            linear_predictor
        )

    @staticmethod
    @jit_internal
    def evaluate_block(
        parameters: Any, block: Any, row_count: int, residual_row: int, uses_firth: bool
    ) -> tuple[Any, Any]:
        """Evaluate the deviance 2 w log(1 + exp(-margin)) and its derivatives.

        The margin is (2 y - 1) times the linear predictor. Firth's (1993) score has
        y - p + h (1/2 - p) as the residual, for the probability p and hat value h.
        """
        loss = misclassified = broadcast_scalar(0.0)
        # In short loops the CPU overlaps the long dependency chains of many rows.
        for i in range(0, row_count, SIMD_WIDTH):
            sign = 2.0 * load_vector(block, RESPONSE, i) - 1.0
            weight = load_vector(block, WEIGHT, i)
            margin = sign * load_vector(block, LINEAR_PREDICTOR, i)
            misclassified += select_greater(margin, 0.0, 0.0, weight)
            margin += sign * load_vector(block, OFFSET, i)
            loss -= weight * select_greater(margin, 0.0, 0.0, margin)
            store_vector(block, LINEAR_PREDICTOR, i, margin)
            log_odds = select_greater(margin, 0.0, 0.0 - margin, margin)
            store_vector(block, SCRATCH, i, log_odds)
        for i in range(0, row_count, SIMD_WIDTH):
            odds = _compute_exp(load_vector(block, SCRATCH, i))
            store_vector(block, SCRATCH, i, odds)
        for i in range(0, row_count, SIMD_WIDTH):
            sign = 2.0 * load_vector(block, RESPONSE, i) - 1.0
            weight = load_vector(block, WEIGHT, i)
            odds = load_vector(block, SCRATCH, i)  # of the less probable class
            reciprocal = 1.0 / ((1.0 + odds) * (2.0 + odds))
            max_probability = reciprocal * (2.0 + odds)
            # log(1 + odds) is `_compute_log_ratio` of odds / (2 + odds).
            store_vector(block, SCRATCH, i, odds * reciprocal * (1.0 + odds))
            variance = odds * max_probability * max_probability
            margin = load_vector(block, LINEAR_PREDICTOR, i)
            residual = select_greater(
                margin, 0.0, odds * max_probability, max_probability
            )
            if uses_firth:
                hat_value = variance * load_vector(block, LEVERAGE, i)
                residual += hat_value * (residual - 0.5)
                variance += hat_value * variance
            store_vector(block, WORKING_WEIGHT, i, weight * variance)
            store_vector(block, residual_row, i, sign * residual / variance)
        for i in range(0, row_count, SIMD_WIDTH):
            weight = load_vector(block, WEIGHT, i)
            loss += weight * _compute_log_ratio(load_vector(block, SCRATCH, i))
        return 2.0 * loss, misclassified

    @staticmethod
    @jit_internal
    def compute_unit_deviance(
        parameters: Any, y: float, linear_predictor: float
    ) -> float:
        """Return 2 log(1 + exp(-margin)), without overflow."""
        margin = (2.0 * y - 1.0) * linear_predictor
        return 2.0 * (math.log(1.0 + math.exp(-abs(margin))) + max(-margin, 0.0))

    @staticmethod
    @jit_internal
    def count_diverging_rows(parameters: Any, block: Any, row_count: int) -> Any:
        """Count the rows whose margin increases by more than 1/2.

        Without any, all linearized residuals keep their signs, so no direction
        separates the classes.
        """
        count = broadcast_scalar(0.0)
        for i in range(0, row_count, SIMD_WIDTH):
            sign = 2.0 * load_vector(block, RESPONSE, i) - 1.0
            change = sign * load_vector(block, LINEAR_PREDICTOR, i)
            count += select_greater(change, 0.5, 1.0, 0.0)
        return count

    @staticmethod
    @jit_internal
    def count_events(
        parameters: Any, response_sum: float, total_weight: float
    ) -> float:
        """Return the weight of the rarer class."""
        non_events = total_weight - response_sum
        return (
            0.0 if non_events <= 1e-12 * response_sum else min(response_sum, non_events)
        )

    @staticmethod
    @jit_internal
    def compute_null_intercept(
        parameters: Any, response_sum: float, total_weight: float
    ) -> float:
        """Return the empirical log-odds, with a pseudo-count of 0.5 in each class."""
        return math.log((response_sum + 0.5) / (total_weight - response_sum + 0.5))

    @staticmethod
    @jit_internal
    def is_poor_start(
        parameters: Any, deviance: float, response_sum: float, total_weight: float
    ) -> bool:
        """Return whether `deviance` is well above the null deviance, or NaN."""
        non_events = total_weight - response_sum
        null_deviance = 2 * response_sum * math.log(total_weight / response_sum)
        null_deviance += 2 * non_events * math.log(total_weight / non_events)
        return not deviance < 1.25 * null_deviance + 4.0


LOGIT = Logit()


@jit_internal
def _compute_exp(x: Any) -> Any:
    """Return exp(x) for a vector x <= 0, as 2**k times the Taylor series of exp(r).

    Here x = k log(2) + r, with an integer k and abs(r) <= log(2) / 2.
    """
    x = select_greater(x, -300.0, x, -300.0)
    rounded = x * 1.4426950408889634 + _ROUNDING_CONSTANT
    r = x - (rounded - _ROUNDING_CONSTANT) * 0.6931471805599453
    r2 = r * r
    even = 1 / 24 + r2 * (1 / 720 + r2 * (1 / 40320 + r2 * (1 / 3628800)))
    odd = 1 / 120 + r2 * (1 / 5040 + r2 * (1 / 362880 + r2 * (1 / 39916800)))
    series = 1.0 + r + r2 * (1 / 2 + r * (1 / 6) + r2 * (even + r * odd))
    return series * shift_into_exponent(rounded)


@jit_internal
def _compute_log_ratio(x: Any) -> Any:
    """Return log((1 + x) / (1 - x)) for a vector 0 <= x <= 1/3, by Taylor series."""
    x2 = x * x
    x4 = x2 * x2
    even = 2 / 5 + x4 * (
        2 / 9 + x4 * (2 / 13 + x4 * (2 / 17 + x4 * (2 / 21 + x4 * (2 / 25))))
    )
    odd = 2 / 3 + x4 * (
        2 / 7 + x4 * (2 / 11 + x4 * (2 / 15 + x4 * (2 / 19 + x4 * (2 / 23))))
    )
    return x * (2.0 + x2 * odd + x4 * even)


def compute_row_deviance(
    y: np.ndarray | float, linear_predictor: np.ndarray
) -> np.ndarray:
    """Return ``2 log(1 + exp((1 - 2 y) linear_predictor))``, without overflow."""
    signed_log_odds = (1 - 2 * y) * linear_predictor
    # Several times as fast as np.logaddexp.
    return 2 * (
        np.maximum(signed_log_odds, 0) + np.log1p(np.exp(-np.abs(signed_log_odds)))
    )
