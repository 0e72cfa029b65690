"""Search for slopes that differ in a group of leaves, or where a value is missing.

Score tests rank the candidates. The best enters if its likelihood ratio test is
significant after a Bonferroni correction for all candidates.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from lotustree.glm.covariance import divide_or_zero
from lotustree.glm.profiled_information import ProfiledInformation
from lotustree.methods.hybrid.search.leaf_rows import SortedRows
from lotustree.methods.hybrid.search.logistic import LeafInterceptFit, LogisticFitter
from lotustree.methods.hybrid.search.terms import Term

# The family-wise error rate when all slopes are common.
_SIGNIFICANCE_LEVEL = 0.05
# It is divided among branches, other sets of leaves, and missing values.
_FAMILY_COUNT = 3
_MAX_INTERACTIONS = 20
# Candidates per family that get the full score test after the approximate one.
_SCREENED_CANDIDATE_COUNT = 8


class _Candidate(NamedTuple):
    statistic: float
    log_candidate_count: float  # in its family, per regressor
    main_index: int
    term: Term


def add_interactions(
    logistic_fitter: LogisticFitter,
    fit: LeafInterceptFit,
    main_indices: np.ndarray,
    incomplete_columns: Sequence[int],
) -> tuple[LogisticFitter, LeafInterceptFit]:
    """Add significant interactions of the terms `main_indices` to `fit`.

    `incomplete_columns` are the columns whose missingness may change a slope.
    """
    main_indices = np.array(
        [
            term_index
            for term_index in main_indices
            if not logistic_fitter.terms[term_index].is_missing_indicator
        ],
        np.int64,
    )
    rows, leaves, row_mask = (
        logistic_fitter.rows,
        fit.leaves,
        logistic_fitter.weights > 0,
    )

    def compute_log_p_ratio(candidate: _Candidate) -> float:
        log_tail = log_ndtr(-math.sqrt(max(candidate.statistic, 0.0)))
        return (
            log_tail
            + candidate.log_candidate_count
            + math.log(2 * _FAMILY_COUNT * len(main_indices) / _SIGNIFICANCE_LEVEL)
        )

    for _ in range(_MAX_INTERACTIONS):
        information = logistic_fitter.compute_information(fit)
        candidates = [
            *_generate_leaf_candidates(logistic_fitter, information, main_indices),
            *_generate_missingness_candidates(
                logistic_fitter, information, main_indices, incomplete_columns
            ),
        ]
        best = min(candidates, key=compute_log_p_ratio, default=None)
        if best is None or compute_log_p_ratio(best) > 0:
            break
        extended_fitter = LogisticFitter(
            rows, [*logistic_fitter.terms, best.term], leaves
        )
        extended_fitter.set_row_mask(row_mask)
        # An interaction enters with its main effect, significant or not.
        null_fit = fit._replace(slopes=np.append(fit.slopes, 0.0))
        null_fit = extended_fitter.fit_approximate(
            null_fit, np.union1d(fit.term_indices, best.main_index)
        )
        extended_fit = extended_fitter.fit_approximate(
            null_fit, np.append(null_fit.term_indices, len(logistic_fitter.terms))
        )
        if (
            compute_log_p_ratio(
                best._replace(statistic=null_fit.deviance - extended_fit.deviance)
            )
            > 0
        ):
            break
        logistic_fitter, fit = extended_fitter, extended_fit
    return logistic_fitter, fit


def _generate_leaf_candidates(
    logistic_fitter: LogisticFitter,
    information: ProfiledInformation,
    main_indices: np.ndarray,
) -> Iterator[_Candidate]:
    """Yield the best branch and set of leaves for each screened main effect."""
    leaves, x = information.groups, information.x[main_indices]
    leaf_count, (branch_starts, branch_stops) = (
        len(leaves.edges) - 1,
        _get_branch_ranges(logistic_fitter.rows, leaves.edges),
    )
    if leaf_count == 1:
        return
    # By main effect and leaf: the score and information of a leaf-specific slope.
    leaf_information = leaves.sum_rows(x * x * information.variance)
    is_varying = (
        leaf_information >= 1e-11 * information.sums_of_squares[main_indices, None]
    )
    moments = (
        np.stack([leaves.sum_rows(x * information.residual), leaf_information])
        * is_varying
    )
    totals = moments.sum(axis=2, keepdims=True)

    def compute_leaf_moments(effect_index: int) -> np.ndarray:
        cross_information = leaves.sum_rows(
            information.x * (x[effect_index] * information.variance)
        )
        return np.vstack(
            [moments[:, effect_index], cross_information * is_varying[effect_index]]
        )

    def sum_by_branch(sums: np.ndarray) -> np.ndarray:
        cumulative = np.cumsum(np.insert(sums, 0, 0.0, axis=-1), axis=-1)
        return cumulative[..., branch_stops] - cumulative[..., branch_starts]

    def make_candidate(
        statistic: float,
        log_candidate_count: float,
        effect_index: int,
        leaf_indices: np.ndarray,
    ) -> _Candidate:
        term = replace(
            logistic_fitter.terms[main_indices[effect_index]],
            leaves=tuple(sorted(leaf_indices.tolist())),
        )
        return _Candidate(
            statistic, log_candidate_count, main_indices[effect_index], term
        )

    for effect_index in _screen_candidates(
        _approximate_score_statistic(sum_by_branch(moments), totals).max(axis=1)
    ):
        statistic, index = _find_max_score_statistic(
            information, sum_by_branch(compute_leaf_moments(effect_index))
        )
        yield make_candidate(
            statistic,
            math.log(len(branch_starts)),
            effect_index,
            np.arange(branch_starts[index], branch_stops[index]),
        )
    if leaf_count <= 3:
        return
    # As in a nominal split, the best set is a prefix of the leaves sorted by slope.
    orders = np.argsort(divide_or_zero(moments[0], moments[1]), kind="stable")
    cumulative = np.take_along_axis(moments, orders[None, :, :-1], axis=2).cumsum(
        axis=2
    )
    for effect_index in _screen_candidates(
        _approximate_score_statistic(cumulative, totals).max(axis=1)
    ):
        statistic, index = _find_max_score_statistic(
            information,
            compute_leaf_moments(effect_index)[:, orders[effect_index, :-1]].cumsum(
                axis=1
            ),
        )
        leaf_indices = min(np.split(orders[effect_index], [index + 1]), key=len)
        yield make_candidate(
            statistic, (leaf_count - 1) * math.log(2), effect_index, leaf_indices
        )


def _generate_missingness_candidates(
    logistic_fitter: LogisticFitter,
    information: ProfiledInformation,
    main_indices: np.ndarray,
    incomplete_columns: Sequence[int],
) -> Iterator[_Candidate]:
    """Yield the screened interactions of a main effect and a missing indicator."""
    if not incomplete_columns:
        return
    rows, x = logistic_fitter.rows, information.x[main_indices]
    is_missing = np.isnan(rows.columns[list(incomplete_columns)][:, rows.index])
    row_moments = np.stack([x * information.residual, x * x * information.variance])
    approximate_scores = _approximate_score_statistic(
        row_moments @ is_missing.T.astype(float), row_moments.sum(axis=2, keepdims=True)
    )
    # A regressor has no slope where it is missing itself.
    approximate_scores[
        np.equal.outer(
            [logistic_fitter.terms[term_index].column for term_index in main_indices],
            incomplete_columns,
        )
    ] = 0.0
    for effect_index, index in zip(
        *np.divmod(
            _screen_candidates(approximate_scores.ravel()), len(incomplete_columns)
        ),
        strict=True,
    ):
        sums = _compute_term_moments(
            information,
            logistic_fitter.x[main_indices[effect_index]] * is_missing[index],
        )
        term = replace(
            logistic_fitter.terms[main_indices[effect_index]],
            missing_condition_column=incomplete_columns[index],
        )
        statistic = _find_max_score_statistic(information, sums[:, None])[0]
        yield _Candidate(
            statistic,
            math.log(len(incomplete_columns)),
            main_indices[effect_index],
            term,
        )


def _approximate_score_statistic(
    subset_moments: np.ndarray, total_moments: np.ndarray
) -> np.ndarray:
    """Return the score statistic of a subset's slope, given only its main effect.

    `subset_moments` and `total_moments` each hold the score and then the information.
    """
    proportion = divide_or_zero(subset_moments[1], total_moments[1])
    return divide_or_zero(
        (subset_moments[0] - proportion * total_moments[0]) ** 2,
        subset_moments[1] * (1 - proportion - 1e-9),
    )


def _screen_candidates(statistics: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the largest `statistics`."""
    return np.sort(np.argsort(-statistics, kind="stable")[:_SCREENED_CANDIDATE_COUNT])


def _compute_term_moments(
    information: ProfiledInformation, values: np.ndarray
) -> np.ndarray:
    """Return a new term's score, information and cross-information."""
    leaves, variance = information.groups, information.variance
    values = values - leaves.expand_to_rows(
        divide_or_zero(
            leaves.sum_rows(values * variance), information.intercept_information
        )
    )
    moments = [values @ information.residual, values @ (values * variance)]
    return np.append(moments, information.x @ (values * variance))


def _find_max_score_statistic(
    information: ProfiledInformation, sums: np.ndarray
) -> tuple[float, int]:
    """Return the maximum score statistic over the columns of `sums`, and its index."""
    score, candidate_information, cross_information = sums[0], sums[1], sums[2:]
    score = score - information.score @ information.covariance @ cross_information
    statistics = divide_or_zero(
        score**2,
        information.compute_partial_information(
            candidate_information, cross_information
        ),
    )
    # A group and its complement are one hypothesis, so take the first of near ties.
    index = int(np.argmax(statistics >= statistics.max() * (1 - 1e-6)))
    return float(statistics[index]), index


def _get_branch_ranges(
    rows: SortedRows, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the range of leaves under each non-root node of a subtree."""
    is_in_subtree = np.isin(rows.start, edges) & np.isin(rows.stop, edges)
    is_in_subtree[0] = False
    return edges.searchsorted(rows.start[is_in_subtree]), edges.searchsorted(
        rows.stop[is_in_subtree]
    )
