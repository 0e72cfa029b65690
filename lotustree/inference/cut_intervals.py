"""Confidence intervals for the thresholds of numeric splits.

With D(c) the node's deviance when its leaves are refitted for the cut c, the interval
is the convex hull of the cuts with D(c) - min D <= -2 log(1 - sqrt(1 - alpha)).
That is the quantile of the likelihood ratio for a threshold (Hansen 2000, "Sample
splitting and threshold estimation"), and is 7.35 for 95%.

A weak split is reported only when noise has strengthened it, and that noise also moves
its cut. Since P(miss | selected) <= P(miss) / P(selected), `alpha` is multiplied by an
estimate of the probability of selection, which is 1 for a strong split.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from lotustree.inference.cut_profiles import (
    BranchRefitter,
    FamilyBranchRefitter,
    LeafModels,
)
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.routing import route_rows
from lotustree.tree.split import CUT
from lotustree.tree.structure import Tree

# The distance between the first refitted cuts, in the logit of their quantile. They
# stop where the likelihood ratio exceeds this multiple of the critical value.
_GRID_SPACING, _GRID_STOP_RATIO = 0.5, 8.0
# A cut outside the interval is refitted if its bound is within this multiple of the
# critical value, for at most so many cuts.
_REFIT_RATIO, _MAX_REFIT_COUNT = 1.5, 16
# The probability of selection is estimated as Phi(z - this value). A search selects a
# split from about z = 3.5. The excess was set by simulation: a selected split's z is
# too large, and a weak split's likelihood ratio has a heavier tail than Hansen's.
_SELECTION_Z = 6.0


class CutInterval(NamedTuple):
    """The interval of one split, in its column's encoded units."""

    node_index: int
    column: int
    cut: float
    lower: float
    upper: float


class _DevianceProfile:
    """An upper bound on a node's profile deviance at every cut.

    The estimates for one cut give the deviance at all cuts, by a cumulative sum. The
    least of those curves is exact at each refitted cut and has a second-order error
    between them, so the number of refits does not depend on the number of cuts.

    Attributes
    ----------
    distinct : ndarray
        The sorted observed values. Cut k sends those up to index k left.
    codes : ndarray
        Each row's index in `distinct`. A missing value has the code ``len(distinct)``,
        and stays in its branch.
    """

    def __init__(
        self,
        refitter: BranchRefitter,
        values: np.ndarray,
        counts: np.ndarray,
        cut: float,
        min_leaf: float,
    ) -> None:
        self._refitter = refitter
        self.distinct = np.unique(values[~np.isnan(values)])
        self.codes, cut_count = (
            np.searchsorted(self.distinct, values),
            len(self.distinct) - 1,
        )
        self._is_missing = np.isnan(values)
        position = np.searchsorted(self.distinct, cut, side="right") - 1
        self.selected = int(np.clip(position, 0, cut_count - 1))
        self._left_counts = self._sum_left(counts * ~self._is_missing)
        self._observed_count = counts @ ~self._is_missing
        left_counts = self._left_counts + counts @ (self._is_missing & refitter.is_left)
        # A smaller child can be separated by chance, so it does not set the minimum.
        self._is_feasible = (
            np.minimum(left_counts, counts.sum() - left_counts) >= min_leaf
        )
        self._is_feasible[self.selected] = True
        self._deviance = np.full(cut_count, np.inf)
        self._is_refitted = np.zeros(cut_count, bool)
        self.selected_logits = self._refit_cut(self.selected)

    def _sum_left(self, values: np.ndarray) -> np.ndarray:
        return np.cumsum(np.bincount(self.codes, values))[: len(self.distinct) - 1]

    def _refit_cut(self, index: int) -> np.ndarray:
        refitter = self._refitter
        is_left = np.where(self._is_missing, refitter.is_left, self.codes <= index)
        logits = refitter.refit_leaves(is_left)
        # The cap keeps a separated fit from swamping the cumulative sum's precision.
        losses = np.fmin(refitter.compute_losses(logits), 1e4)
        left, right = refitter.weights * losses
        changes = self._sum_left(left - right)
        curve = np.where(is_left, left, right).sum() + changes - changes[index]
        np.minimum(self._deviance, curve, out=self._deviance)
        self._is_refitted[index] = True
        return logits

    def compute_gain(self) -> float:
        """Return the least rise in deviance if all rows go to the same branch."""
        refitter, deviances = self._refitter, []
        for branch in range(2):
            logits = refitter.refit_leaves(np.full(len(self.codes), branch == 0))
            deviances.append(refitter.weights @ refitter.compute_losses(logits)[branch])
        return min(deviances) - self._deviance[self._find_minimum()]

    def _find_minimum(self) -> int:
        return int(np.where(self._is_feasible, self._deviance, np.inf).argmin())

    def _compute_ratios(self) -> np.ndarray:
        return self._deviance - self._deviance[self._find_minimum()]

    def _iterate_grid(self, direction: int) -> Iterator[int]:
        """Yield cuts from the selected one to the last in `direction`."""
        counts, total, index = self._left_counts, self._observed_count, self.selected
        while 0 <= index + direction < len(counts):
            logit = math.log(counts[index] / (total - counts[index]))
            target = total * expit(logit + direction * _GRID_SPACING)
            distance = direction * (int(np.searchsorted(counts, target)) - index)
            index = min(index + direction * max(distance, 1), len(counts) - 1)
            yield index

    def _find_hull(self, critical_value: float) -> tuple[int, int]:
        accepted = np.flatnonzero(self._compute_ratios() <= critical_value)
        return min(accepted[0], self.selected), max(accepted[-1], self.selected)

    def find_accepted_range(self, critical_value: float) -> tuple[int, int]:
        """Return the first and last cut within `critical_value` of the minimum."""
        for direction in (-1, 1):
            for index in self._iterate_grid(direction):
                if not self._is_refitted[index]:
                    self._refit_cut(index)
                if self._compute_ratios()[index] > _GRID_STOP_RATIO * critical_value:
                    break
        for _ in range(_MAX_REFIT_COUNT):
            index = self._find_minimum()
            if self._is_refitted[index]:
                first, last = self._find_hull(critical_value)
                ratios = np.where(self._is_refitted, np.inf, self._compute_ratios())
                ratios[first : last + 1] = np.inf
                index = int(ratios.argmin())
                if ratios[index] > _REFIT_RATIO * critical_value:
                    break
            self._refit_cut(index)
        return self._find_hull(critical_value)


class _RatioScale:
    """The factor by which clusters, weights or dispersion inflate the likelihood ratio.

    It is the variance of the rows' changes of loss between the branches, over that
    variance under the model (Hansen's eta squared). Rows that share a cluster and a
    value always cross a cut together. Other rows of a cluster count only as far as
    they lie within the interval together, as in Kish's design effect.
    """

    def __init__(
        self,
        refitter: BranchRefitter,
        profile: _DevianceProfile,
        counts: np.ndarray,
        clusters: np.ndarray | None,
    ) -> None:
        moments = refitter.compute_change_moments(profile.selected_logits)
        variances = refitter.weights * moments.model_variances
        weighted_variance = moments.variances @ (refitter.weights**2 / counts)
        self._minimum = self._maximum = float(np.mean(refitter.weights / counts))
        self._cells = np.zeros((2, 0), np.int64)
        if not weighted_variance > 0:
            return
        self._minimum = self._maximum = weighted_variance / variances.sum()
        if clusters is None:
            return
        scores = refitter.weights * moments.observed
        self._cells, cell_indices = np.unique(
            [clusters, profile.codes], axis=1, return_inverse=True
        )
        cell_sum, cluster_sum = (
            np.sum(np.bincount(indices, scores) ** 2) / variances.sum()
            for indices in (cell_indices, clusters)
        )
        # The fitted intercepts absorb part of the clusters' variance.
        cluster_count = len(np.unique(clusters))
        correction = cluster_count / max(
            cluster_count - len(np.unique(refitter.leaves)), 1
        )
        self._minimum = max(self._minimum, correction * cell_sum)
        self._maximum = max(self._minimum, correction * cluster_sum)

    def compute_scale(self, first: int, last: int) -> float:
        """Return the factor for an interval of the cuts from `first` to `last`."""
        if self._maximum == self._minimum:
            return self._minimum
        clusters, codes = self._cells
        local, overall = (
            np.bincount(subset)[subset].mean() - 1
            for subset in (clusters[(first <= codes) & (codes <= last + 1)], clusters)
        )
        proportion = min(local / overall, 1.0) if overall else 1.0
        return self._minimum + proportion * (self._maximum - self._minimum)


def compute_cut_intervals(
    tree: Tree, sample: AggregatedData, models: LeafModels, alpha: float
) -> list[CutInterval]:
    """Return an interval for each split at a threshold of a number or a date.

    It contains the tree's own cut. Its upper limit is the observed value after the
    last accepted cut, since every threshold below that value gives the same partition.
    The limits are NaN if the node has fewer than two distinct values in `sample`.
    """
    numeric_columns = {v.column for v in sample.variables if not v.levels}
    is_logit = sample.family.name == "logit"
    refitter_type = BranchRefitter if is_logit else FamilyBranchRefitter
    used_rows = np.flatnonzero(sample.weights)
    leaves = route_rows(tree, sample.columns, sample.rows[used_rows])
    node_rows, intervals = tree.get_node_rows(leaves), []
    for node_index in np.flatnonzero(~tree.is_leaf).tolist():
        split = tree.get_split(tree.nodes["start"][node_index])
        is_fixed = tree.numbers[node_index] in models.fixed_nodes
        if is_fixed or split.kind != CUT or split.column not in numeric_columns:
            continue
        rows = used_rows[node_rows[node_index]]
        values, counts = (
            sample.columns[split.column, sample.rows[rows]],
            sample.counts[rows],
        )
        limits = [math.nan, math.nan]
        if np.fmin.reduce(values, initial=np.inf) < np.fmax.reduce(
            values, initial=-np.inf
        ):
            refitter = refitter_type(
                tree, node_index, sample, rows, leaves[node_rows[node_index]], models
            )
            profile = _DevianceProfile(
                refitter, values, counts, split.cut, models.min_leaf
            )
            clusters = None if sample.clusters is None else sample.clusters[rows]
            scale = _RatioScale(refitter, profile, counts, clusters)
            first, last = _find_scaled_range(
                profile, scale, refitter.leaf_parameter_count, alpha
            )
            limits = [
                min(profile.distinct[first], split.cut),
                max(profile.distinct[last + 1], split.cut),
            ]
        intervals.append(CutInterval(node_index, split.column, split.cut, *limits))
    return intervals


def _find_scaled_range(
    profile: _DevianceProfile, scale: _RatioScale, df: int, alpha: float
) -> tuple[int, int]:
    """Widen the accepted range until the scale that it implies stops increasing.

    `df` is the number of parameters that the split adds.
    """
    gain = profile.compute_gain()
    first = last = profile.selected
    previous_factor = 0.0
    while (factor := scale.compute_scale(first, last)) > 1.05 * previous_factor:
        z = math.sqrt(max(gain / factor - (df - 1), 0.0))
        level = alpha * ndtr(z - _SELECTION_Z)
        critical_value = -2 * math.log(level / (1 + math.sqrt(1 - level)))
        first, last = profile.find_accepted_range(factor * critical_value)
        previous_factor = factor
    return first, last
