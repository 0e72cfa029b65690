"""Profiles of intercepts whose rows lack an outcome, at a cost linear in the rows.

The slopes, which other rows determine, enter as an offset and an independent normal
error. A coefficient is then a sum of independent terms, and its profile deviance is the
infimal convolution of theirs. Without slopes this is the exact profile of Firth's
penalized likelihood.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logit

from lotustree.glm.profiles.record import KNOT_ROOTS, Profile, make_profile

# In standard errors, up to 2,000. Linear interpolation of a quadratic deviance on this
# grid has a relative error of 5e-4.
_GRID = 0.5 * np.sinh(np.linspace(-9, 9, 401))
# Rows whose offsets agree to this many decimals are merged at their mean.
_OFFSET_DECIMALS = 2


class DevianceCurve(NamedTuple):
    """A piecewise linear deviance, at increasing `values` of one parameter."""

    values: np.ndarray
    deviance: np.ndarray

    def negate(self) -> DevianceCurve:
        """Return the curve of minus the parameter."""
        return DevianceCurve(-self.values[::-1], self.deviance[::-1])


def tabulate_intercept_deviance(
    y: np.ndarray, weights: np.ndarray, offset: np.ndarray
) -> DevianceCurve:
    """Tabulate Firth's penalized deviance for the log-odds ``intercept + offset``."""
    center = np.average(offset, weights=weights)
    codes = np.unique(offset.round(_OFFSET_DECIMALS), return_inverse=True)[1]
    events, totals = np.bincount(codes, weights * y), np.bincount(codes, weights)
    offset = np.bincount(codes, weights * (offset - center)) / totals

    def compute_terms(intercepts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_odds = np.add.outer(intercepts, offset)
        softplus = np.logaddexp(0, log_odds)
        log_variance = log_odds - 2 * softplus
        peak = log_variance.max(axis=-1)
        log_information = peak + np.log(np.exp(log_variance - peak[..., None]) @ totals)
        deviance = 2 * (softplus @ totals - log_odds @ events)
        return deviance - log_information, log_information

    start = logit((events.sum() + 0.5) / (totals.sum() + 1))
    estimate = minimize_scalar(lambda a: compute_terms(a)[0], (start - 1, start)).x
    # Far apart offsets can make the information tiny, while the deviance still bends.
    log_information = max(float(compute_terms(estimate)[1]), -2.0)
    intercepts = estimate + _GRID * np.exp(-log_information / 2)
    return DevianceCurve(intercepts - center, compute_terms(intercepts)[0])


def compute_sum_profile(
    curves: list[DevianceCurve], mean: float, variance: float, standard_error: float
) -> Profile:
    """Return the profile of the sum of the parameters of `curves` and a normal term.

    That term has the given `mean` and `variance`. See `Profile` for `standard_error`.
    """
    if variance > 0:
        curves = [*curves, DevianceCurve(np.sqrt(variance) * _GRID, _GRID**2)]
    # The infimal convolution of convex polygons has their segments in order of slope.
    widths, rises = np.hstack([np.diff(np.array(curve)) for curve in curves])
    order = np.argsort(np.arctan2(rises, widths), kind="stable")
    widths, rises = widths[order], rises[order]
    falling_count = np.count_nonzero(rises < 0)
    # Summing outward from the minimum avoids cancellation.
    lower = -np.cumsum(np.array([widths, rises])[:, :falling_count][:, ::-1], axis=1)
    upper = np.cumsum(np.array([widths, rises])[:, falling_count:], axis=1)
    shifts, deviance = np.hstack([lower[:, ::-1], np.zeros((2, 1)), upper])
    estimate = mean + sum(_find_minimizer(curve) for curve in curves)
    values, roots = estimate + shifts, np.sign(shifts) * np.sqrt(deviance)
    knot_roots = np.concatenate([-KNOT_ROOTS, [0.0], KNOT_ROOTS])
    return make_profile(
        np.append(np.interp(knot_roots, roots, values), 0.0),
        np.append(knot_roots, np.interp(0.0, values, roots)),
        standard_error,
    )


def _find_minimizer(curve: DevianceCurve) -> float:
    """Return the minimizer of `curve`, once its segments are in order of slope."""
    is_falling = np.diff(curve.deviance) < 0
    return float(curve.values[0] + np.diff(curve.values)[is_falling].sum())
