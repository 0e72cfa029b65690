"""Profile the hybrid's coefficients that separation or a pure leaf makes infinite.

As in the fit, the slopes come from the leaves with both outcomes, and a pure leaf's
intercept is conditional on them.
"""

from functools import cache

import numpy as np

from lotustree.glm.profiled_information import RowGroups
from lotustree.glm.profiles.intercepts import (
    DevianceCurve,
    compute_sum_profile,
    tabulate_intercept_deviance,
)
from lotustree.glm.profiles.joint import compute_firth_profiles
from lotustree.glm.profiles.objectives import GroupedLogisticData
from lotustree.glm.profiles.record import Profile
from lotustree.glm.separating_terms import find_separating_terms
from lotustree.inference.separation import Separation
from lotustree.methods.hybrid.coefficients import get_term_centers
from lotustree.methods.hybrid.record import FittedHybridModel
from lotustree.methods.hybrid.search.terms import build_design_matrix
from lotustree.tree.aggregation import AggregatedData


def profile_hybrid_coefficients(
    model: FittedHybridModel,
    sample: AggregatedData,
    leaf_indices: np.ndarray,
    weight_unit: float,
) -> Separation:
    """Return the profiles, given the leaf index of each distinct row of `sample`.

    Rows outside the logistic model have a count of 0. `weight_unit` is
    `WeightScale.unit`.
    """
    predictor, leaves = model.predictor, model.logit_leaf_indices
    statistics, separation = model.fit_statistics, Separation({}, {})
    is_pure = statistics.is_pure[leaves]
    if not (statistics.is_separated or is_pure.any()):
        return separation
    data = _select_logit_rows(model, sample, leaf_indices, weight_unit)
    estimates = np.append(predictor.intercepts[leaves], predictor.slopes)
    origin = -get_term_centers(predictor.terms)
    if is_pure.any():
        separation.profiles.update(
            _profile_pure_leaves(data, estimates, origin, is_pure)
        )
    if statistics.is_separated:
        # The coefficients are in treatment coding, with the intercept at `origin`.
        contrasts = np.eye(len(estimates))
        contrasts[1 : len(leaves), 0], contrasts[0, len(leaves) :] = -1, origin
        is_fitted = np.append(~is_pure, np.ones(len(origin), bool))
        indices = np.flatnonzero(~contrasts[:, ~is_fitted].any(axis=1))
        data = data.select_rows(data.groups.expand_to_rows(~is_pure))
        profiles = compute_firth_profiles(
            data, estimates[is_fitted], contrasts[np.ix_(indices, is_fitted)]
        )
        separation.profiles.update({int(indices[j]): profiles[j] for j in profiles})
        separation.terms[0] = tuple(
            model.coefficients.names[len(leaves) + j]
            for j in find_separating_terms(data.x, data.y, data.groups)
        )
    return separation


def _select_logit_rows(
    model: FittedHybridModel,
    sample: AggregatedData,
    leaf_indices: np.ndarray,
    weight_unit: float,
) -> GroupedLogisticData:
    """Return the logistic model's rows, grouped as `model.logit_leaf_indices`."""
    predictor, leaves = model.predictor, model.logit_leaf_indices
    rows = np.flatnonzero(sample.weights)
    group_by_leaf = np.zeros(model.leaf_count, np.int64)
    group_by_leaf[leaves] = np.arange(len(leaves))
    groups = group_by_leaf[leaf_indices[rows]]
    rows = rows[np.argsort(groups, kind="stable")]
    return GroupedLogisticData(
        build_design_matrix(
            predictor.terms, sample.columns, sample.rows[rows], leaf_indices[rows]
        ),
        sample.y[rows],
        sample.weights[rows] / weight_unit,
        np.zeros(len(rows)) if sample.offset is None else sample.offset[rows],
        RowGroups(np.append(0, np.bincount(groups).cumsum())),
    )


def _profile_pure_leaves(
    data: GroupedLogisticData,
    estimates: np.ndarray,
    origin: np.ndarray,
    is_pure: np.ndarray,
) -> dict[int, Profile]:
    """Profile the intercept and the dummies that involve a group in `is_pure`."""
    information = data.compute_information(estimates)
    offset = estimates[len(is_pure) :] @ data.x + data.offset

    @cache
    def tabulate_leaf(group: int) -> DevianceCurve:
        rows = slice(*data.groups.edges[group : group + 2])
        return tabulate_intercept_deviance(
            data.y[rows], data.weights[rows], offset[rows]
        )

    profiles = {}
    for group in np.flatnonzero(is_pure | is_pure[0]).tolist():
        curves, mean = [tabulate_leaf(group)], 0.0
        if group:
            curves.append(tabulate_leaf(0).negate())
            distance = information.means[:, 0] - information.means[:, group]
        else:
            mean = float(estimates[len(is_pure) :] @ origin)
            distance = origin - information.means[:, 0]
        variance = float(distance @ information.covariance @ distance)
        leaf_variances = 1 / information.intercept_information[list({0, group})]
        standard_error = np.sqrt(variance + leaf_variances.sum())
        profiles[group] = compute_sum_profile(curves, mean, variance, standard_error)
    return profiles
