"""Profile the MLRP log-odds whose maximum likelihood estimates are infinite.

At full dimension MLRP is a multinomial logistic model with an intercept for each leaf
and class. At reduced dimension the class points tie the log-odds together, so an empty
class does not make one infinite, and there are no profiles.
"""

from dataclasses import replace

import numpy as np

from lotustree.glm.profiled_information import RowGroups
from lotustree.glm.profiles.intercepts import (
    compute_sum_profile,
    tabulate_intercept_deviance,
)
from lotustree.glm.profiles.joint import MAX_EXACT_COST, estimate_evaluation_cost
from lotustree.glm.profiles.multinomial import MultinomialFirthDeviance
from lotustree.glm.profiles.record import Profile, make_profile
from lotustree.glm.profiles.tracing import trace_profiles
from lotustree.glm.separating_terms import find_separating_terms
from lotustree.inference.separation import Separation
from lotustree.methods.mlrp.record import FittedMLRPModel
from lotustree.methods.mlrp.search.design import WhitenedDesign
from lotustree.methods.mlrp.search.distance import Cells, compute_derivatives
from lotustree.methods.mlrp.search.estimates import MIN_SLOPE_PRECISION
from lotustree.methods.mlrp.search.newton import Ridge, profile_out_points

# Profiles by the row and column of `Estimates.standard_errors`.
type _ProfileTable = dict[tuple[int, int], Profile]


def profile_mlrp_coefficients(
    model: FittedMLRPModel, design: WhitenedDesign, leaf_rows: list[np.ndarray]
) -> Separation:
    """Return the profiles, given the rows of `design` that each leaf was fitted to."""
    estimates = model.estimates
    if model.parameters.reduced:
        return Separation({}, {})
    cells = (design.to_standardized() if len(design.x) else design).make_cells(
        leaf_rows
    )
    if cells.sum_by_leaf(cells.y).all() and not estimates.is_separated:
        return Separation({}, {})
    table = _profile_empty_classes(model, cells)
    terms = {}
    if estimates.is_separated:
        # A leaf without either class keeps its unbounded interval.
        unbounded = {key: table[key] for key in table if not len(table[key].values)}
        table |= _profile_all_coefficients(model, cells) | unbounded
        covariates = model.model_description.covariates
        terms[0] = tuple(covariates[j] for j in _find_separating_covariates(cells))
    errors = estimates.standard_errors
    # The reported errors are model-based, although their penalty is not Firth's.
    table = {key: replace(table[key], standard_error=errors[key]) for key in table}
    keys = zip(*(indices.tolist() for indices in model.parameter_indices), strict=True)
    return Separation(
        {j: table[key] for j, key in enumerate(keys) if key in table}, terms
    )


def _profile_empty_classes(model: FittedMLRPModel, cells: Cells) -> _ProfileTable:
    """Profile each leaf intercept whose class or reference class has no rows there.

    The rows of those two classes follow a binary logistic model (Begg and Gray, 1984).
    """
    estimates, is_leaf = model.estimates, model.tree.is_leaf
    scales = estimates.standard_deviations
    space = estimates.space._replace(
        points=estimates.points[is_leaf], slopes=estimates.slopes * scales[:, None]
    )
    slopes, origin = space.compute_log_odds()[1][:, 1:], -estimates.means / scales
    covariance = np.zeros((0, 0))
    if len(slopes):
        ridge = Ridge(slopes=MIN_SLOPE_PRECISION) if estimates.is_separated else Ridge()
        derivatives = compute_derivatives(space, cells)
        covariance = np.linalg.inv(
            profile_out_points(derivatives, space, ridge).information
        )
    axes = 2 * (space.classes[1:] - space.classes[0])
    is_empty, edges = (
        cells.sum_by_leaf(cells.y) == 0,
        np.append(0, cells.sizes.cumsum()),
    )
    table = {}
    for leaf, column in np.argwhere(is_empty[:, 1:] | is_empty[:, :1]).tolist():
        rows = slice(edges[leaf], edges[leaf + 1])
        events = cells.y[column + 1, rows]
        weights = events + cells.y[0, rows]
        if not (has_weight := weights > 0).any():
            table[leaf, column] = Profile(np.zeros(0), np.zeros(0), 1.0)
            continue
        x, weights = cells.x[:, rows][:, has_weight], weights[has_weight]
        offset = slopes[:, column] @ x
        curve = tabulate_intercept_deviance(
            events[has_weight] / weights, weights, offset
        )
        # The rows at which the absent outcome is most probable determine the intercept.
        log_odds = -offset if events.any() else offset
        center = np.average(x, 1, weights * np.exp(log_odds - log_odds.max()))
        gradient = np.kron(origin - center, axes[column])
        mean, variance = slopes[:, column] @ origin, gradient @ covariance @ gradient
        table[leaf, column] = compute_sum_profile(
            [curve], float(mean), float(variance), 1.0
        )
    return table


def _profile_all_coefficients(model: FittedMLRPModel, cells: Cells) -> _ProfileTable:
    """Profile the multinomial model jointly, unless it is too large."""
    estimates, leaf_count = model.estimates, len(cells.sizes)
    term_count, logit_count = estimates.standard_errors.shape
    parameter_count = term_count * logit_count
    cost = estimate_evaluation_cost(cells.y.shape[1], parameter_count)
    if parameter_count * cost > MAX_EXACT_COST:
        return {}
    indicators = np.eye(leaf_count).repeat(cells.sizes, axis=1)
    objective = MultinomialFirthDeviance(np.vstack([indicators, cells.x]), cells.y)
    scales = np.append(np.ones(leaf_count), estimates.standard_deviations)
    contrasts = np.diag(1 / scales)
    contrasts[:leaf_count, leaf_count:] = -estimates.means / scales[leaf_count:]
    knots = trace_profiles(objective, np.kron(np.eye(logit_count), contrasts))
    return {
        (index % term_count, index // term_count): make_profile(values, roots, 1.0)
        for index, (values, roots) in enumerate(knots)
    }


def _find_separating_covariates(cells: Cells) -> list[int]:
    """Return the covariates that separate some class from the rest, within leaves."""
    leaves = np.arange(len(cells.sizes)).repeat(cells.sizes)
    counts, covariates = cells.sum_by_leaf(cells.y), set()
    for class_index, y in enumerate(cells.y):
        class_counts = counts[:, class_index]
        is_mixed = (class_counts > 0) & (class_counts < counts.sum(axis=1))
        if is_mixed.any():
            rows = is_mixed[leaves]
            groups = RowGroups(np.append(0, cells.sizes[is_mixed].cumsum()))
            covariates.update(
                find_separating_terms(cells.x[:, rows], y[rows] > 0, groups)
            )
    return sorted(covariates)
