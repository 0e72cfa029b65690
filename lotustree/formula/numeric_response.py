"""Read a response of numbers or of event counts, and check its family's range."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lotustree.errors import LotusError
from lotustree.formula.factors import FactorValues
from lotustree.formula.learning import build_width_error
from lotustree.formula.limits import MAX_TOTAL_WEIGHT, MIN_REGRESSOR_RANGE
from lotustree.formula.values import check_magnitude, convert_to_numbers

FamilyName = Literal[
    "logit", "probit", "cloglog", "gaussian", "poisson", "gamma", "negative_binomial"
]


@dataclass(frozen=True)
class FamilySpec:
    """A binary response's link or another's distribution, and any fixed `alpha`."""

    name: FamilyName = "logit"
    alpha: float = 0.0

    @property
    def is_binary(self) -> bool:
        """Whether the response is an event or a non-event."""
        return self.name in ("logit", "probit", "cloglog")

    @property
    def is_count(self) -> bool:
        """Whether the response is a count with no upper limit."""
        return self.name in ("poisson", "negative_binomial")


def read_numeric_response(
    raw_values: FactorValues, name: str, family: FamilySpec
) -> np.ndarray:
    """Return the response as floats, with NaN if missing."""
    y = _convert_response(raw_values, name)
    if family.is_count:
        _reject_values(y, y < 0, name, f"the {family.name} family needs 0 or more")
    if family.name == "gamma":
        _reject_values(y, y <= 0, name, "the gamma family needs positive values")
    return y


def check_response_variation(y: np.ndarray, name: str) -> None:
    """Raise unless the observed responses `y` vary enough to be modelled."""
    if not len(y):
        raise LotusError(f"no rows have a value of the response {name} and a weight")
    if not np.ptp(y):
        raise LotusError(f"the response {name} has only one value, {y[0]:g}")
    if np.ptp(y) < MIN_REGRESSOR_RANGE:
        raise LotusError(
            f"the response {name} has a range of {np.ptp(y):.3g}, below the limit of "
            f"{MIN_REGRESSOR_RANGE:g}; rescale it"
        )


def read_event_counts(raw_values: FactorValues, name: str) -> np.ndarray:
    """Return one column of ``yes + no``, with NaN if missing."""
    counts = _convert_response(raw_values, name)
    is_invalid = (counts < 0) | (counts % 1 > 0)
    _reject_values(counts, is_invalid, name, "counts are whole numbers from 0")
    if np.nansum(counts) > MAX_TOTAL_WEIGHT:
        raise LotusError(f"{name} sums to more than the limit of {MAX_TOTAL_WEIGHT:,}")
    return counts


def _convert_response(raw_values: FactorValues, name: str) -> np.ndarray:
    if isinstance(raw_values, np.ndarray):
        raise build_width_error(name)
    label = f"the response {name}"
    values = convert_to_numbers(raw_values, label, "")
    return check_magnitude(values, label, None).astype(float)


def _reject_values(
    values: np.ndarray, is_invalid: np.ndarray, name: str, requirement: str
) -> None:
    if is_invalid.any():
        raise LotusError(
            f"the response {name} has the value {values[is_invalid][0]:g}, but "
            f"{requirement}; correct such values ({is_invalid.sum():,} in all), set "
            "them to NaN if they denote missing values, or use another family"
        )
