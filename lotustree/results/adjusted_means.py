"""Adjust a group's observed mean to fixed values of the other regressors."""

import numpy as np
from scipy.optimize import brentq

from lotustree.glm.family import Family

# The exponential of a much larger shift overflows.
_MAX_SHIFT = 512


def compute_adjusted_mean(
    family: Family,
    y: np.ndarray,
    weights: np.ndarray,
    fitted: np.ndarray,
    target: float,
) -> float:
    """Return the mean of `y`, moved from the linear predictors `fitted` to `target`.

    With h the inverse link, the shift d solves ``Σ w h(fitted + d) = Σ w y``, and the
    result is ``h(target + d)``. So d is the group's residual on the scale of the link,
    as in a partial residual plot, and is near 0 if the model fits.
    """

    def compute_excess(shift: float) -> float:
        means = family.compute_mean(fitted + shift)
        return float(np.average(means, weights=weights)) - observed

    observed = float(np.average(y, weights=weights))
    if family.name == "gaussian":
        return target - compute_excess(0)
    # A mean on the boundary of its range has an infinite shift, and stays there.
    if observed == 0 or (family.is_binary and y.all()):
        return observed
    bound = 1.0
    while bound < _MAX_SHIFT and compute_excess(-bound) * compute_excess(bound) > 0:
        bound *= 2
    if bound >= _MAX_SHIFT:
        return np.nan
    shift = brentq(compute_excess, -bound, bound)
    return family.compute_mean(np.array([target + shift])).item()
