"""Profiles of the coefficients of a separated logistic model with Firth's estimates."""

import numpy as np

from lotustree.glm.profiles.objectives import (
    FirthDeviance,
    FixedLeverageDeviance,
    GroupedLogisticData,
    Objective,
    compute_full_covariance,
)
from lotustree.glm.profiles.record import Profile, make_profile
from lotustree.glm.profiles.tracing import (
    compute_wald_directions,
    make_batches,
    trace_profiles,
)

# The limit on the operations in one evaluation of Firth's deviance for every contrast.
# Tracing takes from 200 to 2,000 evaluations.
MAX_EXACT_COST = 5e7
# A row whose outcome has higher log-odds than this has no effect near the limits.
_MAX_MARGIN = 50
# The operations per element of the design matrix, besides its matrix products.
_ELEMENTWISE_COST = 30
# Wald's interval stands if the signed root at its limits is within this proportion.
_WALD_TOLERANCE, _SCREENING_ROOT = 0.05, 2.0


def estimate_evaluation_cost(row_count: int, parameter_count: int) -> int:
    """Return the operation count of one evaluation of Firth's penalized deviance."""
    return row_count * parameter_count * (parameter_count + _ELEMENTWISE_COST)


def compute_firth_profiles(
    data: GroupedLogisticData, estimates: np.ndarray, contrasts: np.ndarray
) -> dict[int, Profile]:
    """Return the profiles of ``contrasts @ parameters``, by row of `contrasts`.

    `estimates` are Firth's. While the cost exceeds `MAX_EXACT_COST`, these
    approximations apply in turn:

    1. Rows far on the correct side of the separating hyperplane are dropped.
    2. The contrasts whose deviance is nearly quadratic get no profile.
    3. The leverages are fixed at the estimates. That overstates the curvature, so the
       signed roots are scaled to agree with Wald's statistic near the estimate.
    """

    def is_too_costly(contrast_count: int) -> bool:
        cost = estimate_evaluation_cost(len(data.y), len(estimates))
        return contrast_count * cost > MAX_EXACT_COST

    if is_too_costly(len(contrasts)):
        margins = (2 * data.y - 1) * data.compute_linear_predictors(estimates)
        is_relevant = margins < _MAX_MARGIN
        is_relevant[data.groups.edges[:-1]] = True  # no group may become empty
        data = data.select_rows(is_relevant)
    information = data.compute_information(estimates)
    covariance = compute_full_covariance(information)
    standard_errors = compute_wald_directions(covariance, contrasts)[1]
    indices, root_scales = np.arange(len(contrasts)), np.ones(len(contrasts))
    objective: Objective = FirthDeviance(data, estimates, covariance)
    if is_too_costly(len(indices)):
        bound = FixedLeverageDeviance(data, estimates, information.compute_leverages())
        indices = np.flatnonzero(_find_nonquadratic_contrasts(bound, contrasts))
        if is_too_costly(len(indices)):
            objective = bound
            bound_errors = compute_wald_directions(bound.covariance, contrasts)[1]
            root_scales = bound_errors / standard_errors
    return {
        index: make_profile(values, roots * root_scales[index], standard_errors[index])
        for index, (values, roots) in zip(
            indices.tolist(), trace_profiles(objective, contrasts[indices]), strict=True
        )
    }


def _find_nonquadratic_contrasts(
    objective: Objective, contrasts: np.ndarray
) -> np.ndarray:
    """Return whether the deviance departs from its quadratic at either Wald limit."""
    directions, errors = compute_wald_directions(objective.covariance, contrasts)
    steps = _SCREENING_ROOT * errors[:, None] * directions
    min_deviance = objective.evaluate(objective.estimates[None]).deviance[0]
    departures = np.zeros(len(contrasts))
    for batch in make_batches(objective, len(contrasts)):
        limits = objective.estimates + np.vstack([steps[batch], -steps[batch]])
        roots = np.sqrt(np.abs(objective.evaluate(limits).deviance - min_deviance))
        departures[batch] = np.abs(roots / _SCREENING_ROOT - 1).reshape(2, -1).max(0)
    return departures > _WALD_TOLERANCE
