"""Python entry points that fit logistic models with the compiled solver."""

from typing import NamedTuple

import numpy as np

from lotustree._jit.array_struct import ArrayStruct
from lotustree._jit.decorators import jit_entry_point
from lotustree.errors import warn
from lotustree.glm.family import LOGIT, Family
from lotustree.glm.irls_kernel import LIKELIHOOD, compute_score_and_information
from lotustree.glm.newton import restart_fit
from lotustree.glm.separation import finalize_fit
from lotustree.glm.solver import (
    CURRENT_LAYER,
    Solver,
    is_separated,
    make_single_fit_solver,
)

_TOLERANCE = 1e-12


class LogisticFit(NamedTuple):
    """A logistic model with the log-odds ``intercept + slopes @ (x - centers)``.

    Attributes
    ----------
    intercept : float
    slopes, centers : ndarray
        One for each regressor. Dropped regressors have a slope of 0.
    used : ndarray of bool
        False for a regressor that is constant, or aliased with earlier ones.
    deviance : float
    separated : bool
        Whether the likelihood has no finite maximum. The estimates are then Firth's.
    """

    intercept: float
    slopes: np.ndarray
    centers: np.ndarray
    used: np.ndarray
    deviance: float
    separated: bool


def fit_logistic(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    offset: np.ndarray | None = None,
    family: Family = LOGIT,
) -> LogisticFit:
    """Fit a logistic model with an intercept to complete data.

    `x` is regressors by rows. `y` (0 or 1), `weights` and `offset` have one value for
    each row. A fit that does not converge issues a `LotusWarning`.
    """
    solver = make_single_fit_solver(x, y, weights, offset, family)
    fit, regressor_count = solver.fits[0], len(x)
    means = solver.terms["center"][:, 1 : regressor_count + 1].copy()
    finalize_all_fits(solver, fit["weight_column"], means)
    if not fit["is_converged"]:
        warn(
            f"A logistic model did not converge in {fit['iteration_count']} "
            "iterations, so results that depend on it may be inaccurate. Check the "
            "regressors and offsets for extreme values."
        )
    terms = solver.terms[0, 1 : fit["parameter_count"]]
    slopes, centers = np.zeros(regressor_count), np.zeros(regressor_count)
    used = np.zeros(regressor_count, bool)
    slopes[terms["column"]] = terms["beta"]
    centers[terms["column"]] = terms["center"]
    used[terms["column"]] = True
    return LogisticFit(
        intercept=solver.terms["beta"][0, 0],
        slopes=slopes,
        centers=centers,
        used=used,
        deviance=fit["deviance"],
        separated=bool(is_separated(fit["status"])),
    )


def finalize_all_fits(
    solver: Solver, fallback_weight_column: int, centers: np.ndarray
) -> np.ndarray:
    """Finalize the fit in every slot, and center it at ``centers[slot, column]``.

    Returns the upper triangles of the fits' information matrices. A fit without
    complete cases uses the weights in `fallback_weight_column`.
    """
    slot_count, size = len(solver.fits), solver.fits["parameter_count"].max()
    information = np.zeros((slot_count, size, size))
    arrays = ArrayStruct(centers=centers, information=information.reshape(-1, size))
    _finalize_slots(solver, arrays, slot_count, size, fallback_weight_column)
    return information


@jit_entry_point
def _finalize_slots(
    solver: Solver,
    arrays: ArrayStruct,
    slot_count: int,
    max_parameter_count: int,
    fallback_weight_column: int,
) -> None:
    for slot in range(slot_count):
        fit, terms = solver.fits[slot], solver.terms[slot]
        restart_fit(fit)
        finalize_fit(solver, slot, _TOLERANCE, fallback_weight_column)
        for j in range(1, fit.parameter_count):
            center = arrays.centers[slot, terms[j].column]
            terms[0].beta += terms[j].beta * (center - terms[j].center)
            terms[j].center = center
        compute_score_and_information(
            solver, slot, fit.lo, fit.hi, LIKELIHOOD, CURRENT_LAYER
        )
        first_row = slot * max_parameter_count
        for j in range(fit.parameter_count):
            for k in range(j, fit.parameter_count):
                arrays.information[first_row + j, k] = solver.matrix[j, k]
