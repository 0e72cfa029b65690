"""The error that selecting a split adds to the estimates below it.

A split shifts the estimates by some vector d, and adds w d d' to their covariance.
This module computes w, from the split's p-value and the uncertainty of its cut.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import chdtrc, log_ndtr, ndtr, ndtri_exp, softmax

from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.split import CUT, SET
from lotustree.tree.structure import Tree

# The selection threshold of a tree whose size no test level sets.
DEFAULT_SELECTION_LEVEL = 0.05
# An adjusted p-value is expressed as the largest of this many normal statistics.
_REFERENCE_TEST_COUNT = 100
_ERROR_GRID = np.linspace(-8, 8, 161)
# The squared bias from the choice of a cut, in units of the shift's variance, is this
# multiple of `compute_cut_variances`, up to the maximum. Both were set by simulation.
_CUT_VARIANCE_FACTOR, _MAX_SQUARED_CUT_BIAS = 4.0, 2.0
_MIN_PVALUE = np.finfo(float).tiny

# Maps a node index and indices of distinct rows to their deviances in the node's model.
type RowDeviance = Callable[[int, np.ndarray], np.ndarray]


def compute_error_proportions(
    log_p: np.ndarray, cut_variances: np.ndarray, level: float = DEFAULT_SELECTION_LEVEL
) -> np.ndarray:
    """Return w for splits whose p-values, adjusted for the search, have logs `log_p`.

    Given that a normal statistic z exceeded the threshold c of `level`, its mean m has
    the likelihood ``phi(z - m) / (Phi(m - c) + Phi(-m - c))`` (Ghosh, Zou and Wright,
    2008). With E the mean of ``(z - m)^2`` under the normalized likelihood, and B the
    squared bias due to `cut_variances`, ``w = (E - 1 + B) / z^2``. A split that is not
    significant has z = c.
    """
    log_tail_count = np.log(2 * _REFERENCE_TEST_COUNT)
    threshold = -ndtri_exp(np.log(level) - log_tail_count)
    z = np.fmax(-ndtri_exp(log_p.clip(-1e300, 0) - log_tail_count), threshold)
    means = z[:, None] - _ERROR_GRID
    log_power = np.logaddexp(log_ndtr(means - threshold), log_ndtr(-means - threshold))
    mean_squared_error = softmax(-(_ERROR_GRID**2) / 2 - log_power, 1) @ _ERROR_GRID**2
    cut_bias = np.minimum(_CUT_VARIANCE_FACTOR * cut_variances, _MAX_SQUARED_CUT_BIAS)
    return (np.maximum(mean_squared_error - 1, 0) + cut_bias) / z**2


def compute_split_log_pvalues(
    tree: Tree,
    sample: AggregatedData,
    statistics: np.ndarray,
    df: np.ndarray | float,
    max_odds: np.ndarray | float,
) -> np.ndarray:
    """Adjust chi-square `statistics` for the search; all arrays are by node.

    A maximum s over cuts counts as ``1 + (s - df) log(max_odds)`` tests (Miller and
    Siegmund, 1982), where `max_odds` is the greatest allowed ratio of the children's
    sizes, or as the number of candidates if that is less. Scheffe's bound applies if it
    is lower, and Bonferroni's to the variables.
    """
    log_p = np.zeros(len(tree.nodes))
    df, max_odds = np.broadcast_arrays(df, max_odds, log_p)[:2]
    value_counts: dict[int, int] = {}
    for node_index in np.flatnonzero(~tree.is_leaf).tolist():
        split = tree.get_split(tree.nodes["start"][node_index])
        statistic, node_df = statistics[node_index], df[node_index]
        group_count, test_count = 2, 1.0
        if split.kind == SET:
            group_count = max(len(split.left) + len(split.right), 2)
            test_count = 2.0 ** min(group_count - 1, 1000) - 1
        elif split.kind == CUT:
            if split.column not in value_counts:
                values = sample.columns[split.column, sample.rows]
                value_counts[split.column] = max(len(np.unique(values)), 2)
            group_count = value_counts[split.column]
            span = np.log(max(max_odds[node_index], 1))
            test_count = min(1 + max(statistic - node_df, 0) * span, group_count - 1)
        pvalue = min(
            test_count * chdtrc(node_df, statistic),
            chdtrc(node_df * (group_count - 1), statistic),
        )
        # Beyond underflow, the leading term of the tail suffices.
        log_p[node_index] = np.log(pvalue) if pvalue > _MIN_PVALUE else -statistic / 2
    return np.minimum(log_p + np.log(max(len(sample.variables), 1)), 0)


def compute_cut_variances(
    tree: Tree,
    sample: AggregatedData,
    node_rows: Sequence[np.ndarray],
    compute_row_deviances: RowDeviance,
) -> np.ndarray:
    """Return, by node, the relative variance from rows on an uncertain side of its cut.

    Each row counts as the two-sided p-value of Vuong's (1989) statistic for moving the
    cut past it, with the children's models fixed. With k their total, the result is
    ``k (1 / n_left + 1 / n_right)``: near 0 at a sharp step, and larger on a smooth
    surface, where the search selects the cut that noise favours.
    """
    cut_variances = np.zeros(len(tree.nodes))
    for node_index in np.flatnonzero(~tree.is_leaf).tolist():
        split = tree.get_split(tree.nodes["start"][node_index])
        if split.kind != CUT:
            continue
        left, uncertain_count = int(tree.nodes["child"][node_index]), 0.0
        for child, sibling, sign in (left, left + 1, -1), (left + 1, left, 1):
            rows = node_rows[child]
            distances = sign * sample.columns[split.column, sample.rows[rows]]
            rows, distances = (a[~np.isnan(distances)] for a in (rows, distances))
            if len(rows):
                losses = compute_row_deviances(sibling, rows)
                losses = losses - compute_row_deviances(child, rows)
                uncertain_count += _count_uncertain_rows(
                    sample, rows, distances, losses
                )
        sizes = np.array([sample.counts[node_rows[left + i]].sum() for i in (0, 1)])
        cut_variances[node_index] = uncertain_count * np.sum(1 / sizes.clip(1))
    return cut_variances


def _count_uncertain_rows(
    sample: AggregatedData, rows: np.ndarray, distances: np.ndarray, losses: np.ndarray
) -> float:
    """Sum the p-values of one child's `rows`, which move in order of `distances`."""
    ranks, counts = np.unique(distances, return_inverse=True)[1], sample.counts[rows]
    losses = losses * (sample.weights[rows] / counts)
    # No cut moves the last value too.
    group_counts, sums, sums_of_squares = (
        np.bincount(ranks, values)[:-1]
        for values in (counts, counts * losses, counts * losses**2)
    )
    z = sums.cumsum() / np.sqrt(sums_of_squares.cumsum()).clip(_MIN_PVALUE)
    return float(group_counts @ (2 * ndtr(-z.clip(0))))
