"""Read single-precision numbers as the decimals that they represent.

A float32 0.3 equals 0.30000001192..., which would exceed a threshold of 0.3. So a
fractional float32 is read as its shortest round-trip decimal, as numpy and databases
print it. Integers stay exact, because those printers disagree above 2**24.
"""

from typing import Any

import numpy as np

# Six digits with trailing zeros cover the shorter decimals; nine always round-trip.
SIGNIFICANT_DIGITS = (6, 7, 8, 9)
_EXACT_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])
# Smaller values would need a power of ten that is not an exact double.
_MIN_SCALABLE = 1e-13
_BLOCK_SIZE = 2048  # keeps the temporary arrays small


def is_float32(dtype: Any) -> bool:
    """Whether a numpy, nullable or Arrow `dtype` is single precision."""
    return bool(getattr(dtype, "numpy_dtype", dtype) == np.dtype(np.float32))


def widen_float32(values: np.ndarray) -> np.ndarray:
    """Return the doubles nearest to the shortest decimals of float32 `values`."""
    doubles = values.astype(float)
    for start in range(0, len(values), _BLOCK_SIZE):
        _round_to_shortest(doubles[start : start + _BLOCK_SIZE])
    return doubles


def _round_to_shortest(block: np.ndarray) -> None:
    """Round each fraction, in place, to the fewest digits that keep its float32."""
    indices = np.flatnonzero(block > np.floor(block))
    is_tiny = np.abs(block[indices]) < _MIN_SCALABLE
    if is_tiny.any():
        tiny_indices, indices = indices[is_tiny], indices[~is_tiny]
        texts = block[tiny_indices].astype(np.float32).astype(str)
        block[tiny_indices] = texts.astype(float)
    exact = block[indices]
    exponents = np.floor(np.log10(np.abs(exact))).astype(np.intp)
    shortest = exact
    for digit_count in reversed(SIGNIFICANT_DIGITS):
        scales = _EXACT_POWERS_OF_TEN.take(digit_count - 1 - exponents, mode="clip")
        # Both operands are exact, so the quotient is correctly rounded.
        rounded = np.rint(exact * scales) / scales
        shortest = np.where(rounded.astype(np.float32) == exact, rounded, shortest)
    block[indices] = shortest
