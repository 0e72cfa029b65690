"""The record that a forest plot is drawn from, and the format of its numbers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

# The key of the overall row, among node indices.
OVERALL = -1
_MAX_DECIMALS = 8


@dataclass(frozen=True)
class ForestBlock:
    """One contrast's rows. The mappings are keyed by node index, or by `OVERALL`.

    Attributes
    ----------
    intervals : mapping
        The estimate and its two limits; their logarithms if the effect is a ratio.
    remarks : mapping
        Why a row has no interval.
    counts : mapping
        The counts of the arm and of the reference, as text. They are shown only if
        there are `arm_labels`.
    """

    title: str
    intervals: Mapping[int, tuple[float, ...]]
    remarks: Mapping[int, str] = field(default_factory=dict)
    counts: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    arm_labels: tuple[str, ...] = ()


def make_interval_formatter(
    intervals: np.ndarray, is_ratio: bool
) -> Callable[[tuple[float, ...]], str]:
    """Return one format for all rows of `intervals`, which resolves the narrowest."""

    def convert_values(values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(values) if is_ratio else values

    estimate, lower, upper = convert_values(intervals).T
    with np.errstate(invalid="ignore"):
        widths = upper - lower
    resolution = min(widths[np.isfinite(widths) & (widths > 0)], default=1.0)
    magnitude = np.median(abs(estimate)) if len(estimate) else 1.0
    if is_ratio:
        resolution = max(min(resolution, magnitude), 1e-300)
    decimals = max(1 - math.floor(math.log10(resolution)), 2 if is_ratio else 0)
    is_scientific = decimals > _MAX_DECIMALS or magnitude >= (1e3 if is_ratio else 1e9)

    def format_value(value: float) -> str:
        if is_scientific:
            return f"{value:.2e}"
        if is_ratio and value < 10.0**-decimals:
            return f"<{10.0**-decimals:.{decimals}f}"
        return ">9999" if is_ratio and value > 9999 else f"{value:z.{decimals}f}"

    return lambda values: "{} ({}, {})".format(
        *map(format_value, convert_values(np.array(values)))
    )
