"""Discrimination and calibration metrics for predicted probabilities.

Unless stated, `y` is 0 or 1. `weights` are positive. Rows with equal
predictions always share a group, so no result depends on the row order.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from lotustree.glm.covariance import divide_or_zero


class Metric(NamedTuple):
    """An estimate, whose first-order error is that of the mean of `influence`."""

    estimate: float
    influence: np.ndarray


class Ranking(NamedTuple):
    """Cumulative weights, starting at 0, in order of decreasing probability."""

    cumulative_rows: np.ndarray
    cumulative_events: np.ndarray

    @classmethod
    def from_predictions(
        cls, y: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
    ) -> Ranking:
        """Accumulate `weights` over the distinct `probabilities`."""
        ranks = np.unique(-probabilities, return_inverse=True)[1] + 1
        row_weights = np.bincount(ranks, weights)
        return cls(row_weights.cumsum(), np.bincount(ranks, weights * y).cumsum())

    def compute_auc(self) -> float:
        """Return the trapezoidal area under the ROC curve; NaN if `y` is constant."""
        events = self.cumulative_events
        non_events = self.cumulative_rows - events
        pair_count = non_events[-1] * events[-1]
        area = np.diff(non_events) @ (events[1:] + events[:-1]) / 2
        return float(area / pair_count) if pair_count > 0 else np.nan

    def compute_gains(self, group_count: int = 10) -> pd.DataFrame:
        """Return the cumulative gains at `group_count` equally spaced proportions.

        Events among tied rows are interpolated linearly.
        """
        proportions = np.arange(1, group_count + 1) / group_count
        row_counts = proportions * self.cumulative_rows[-1]
        events = np.interp(row_counts, self.cumulative_rows, self.cumulative_events)
        captured = events / (self.cumulative_events[-1] or np.nan)
        columns = {
            "nobs": row_counts,
            "events": events,
            "rate": events / row_counts,
            "captured": captured,
            "lift": captured / proportions,
        }
        return pd.DataFrame(columns, pd.Index(proportions, name="top"))


def compute_rank_metrics(
    y: np.ndarray, probabilities: np.ndarray, ranking: Ranking
) -> dict[str, Metric]:
    """Return `auc` and `ks` for the rows of `ranking`; NaN if `y` is constant.

    A row's influence on the AUC is its placement among the other class less the AUC,
    divided by its own class's share (DeLong, DeLong and Clarke-Pearson 1988). The
    Kolmogorov-Smirnov statistic is ``max |TPR - FPR|``, and its influence is that of
    the difference at the maximising threshold.
    """
    if y.min() == y.max():
        return dict.fromkeys(("auc", "ks"), Metric(np.nan, np.zeros(len(y))))
    ranks = np.unique(-probabilities, return_inverse=True)[1]
    events = ranking.cumulative_events
    non_events = ranking.cumulative_rows - events
    tpr, fpr = events / events[-1], non_events / non_events[-1]
    shares = np.where(y, events[-1], non_events[-1]) / ranking.cumulative_rows[-1]
    placements = np.where(
        y, 1 - (fpr[ranks] + fpr[ranks + 1]) / 2, (tpr[ranks] + tpr[ranks + 1]) / 2
    )
    auc, peak = ranking.compute_auc(), np.abs(tpr - fpr).argmax()
    is_above, gap = ranks < peak, tpr[peak] - fpr[peak]
    deviations = np.where(y, is_above - tpr[peak], fpr[peak] - is_above)
    return {
        "auc": Metric(auc, (placements - auc) / shares),
        "ks": Metric(float(abs(gap)), np.sign(gap) * deviations / shares),
    }


def compute_bin_means(
    x: np.ndarray, weights: np.ndarray, columns: list[np.ndarray], max_bins: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Group the rows into at most `max_bins` weighted quantile bins of `x`.

    Returns the sum of `weights` per bin, and the bin means of each of `columns`.
    """
    return _average_by_bin(assign_bins(x, weights, max_bins), weights, columns)


def assign_bins(x: np.ndarray, weights: np.ndarray, max_bins: int) -> np.ndarray:
    """Return each row's index among at most `max_bins` weighted quantile bins."""
    bins = np.unique(x, return_inverse=True)[1]
    bin_weights = np.bincount(bins, weights)
    if len(bin_weights) <= max_bins:
        return bins
    midranks = (bin_weights.cumsum() - bin_weights / 2) / bin_weights.sum()
    return np.unique((max_bins * midranks).astype(int), return_inverse=True)[1][bins]


def _average_by_bin(
    bins: np.ndarray, weights: np.ndarray, columns: list[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    bin_weights = np.bincount(bins, weights)
    means = [np.bincount(bins, weights * column) / bin_weights for column in columns]
    return bin_weights, means


def _estimate_cluster_design_effects(
    y: np.ndarray, weights: np.ndarray, bins: np.ndarray, clusters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the design effect of each bin's rate, and its degrees of freedom.

    Those are the bin's effective number of clusters less 1. A bin with one outcome or
    one cluster has no estimate, and gets the mean of the other bins' design effects.
    """
    bin_weights, (rates,) = _average_by_bin(bins, weights, [y])
    keys, cells = np.unique(clusters * len(rates) + bins, return_inverse=True)
    cell_bins, cell_weights = keys % len(rates), np.bincount(cells, weights)
    squares = np.bincount(cells, weights * (y - rates[bins])) ** 2
    # CR2 divides each square by 1 minus the cluster's share of the bin.
    other_shares = 1 - cell_weights / bin_weights[cell_bins]
    variances = np.bincount(cell_bins, divide_or_zero(squares, other_shares))
    binomial = bin_weights * rates * (1 - rates) * (np.bincount(cell_bins) > 1)
    pooled = divide_or_zero(variances.sum(), binomial.sum())
    effective_counts = bin_weights**2 / np.bincount(cell_bins, cell_weights**2)
    return (
        np.where(binomial > 0, divide_or_zero(variances, binomial), pooled),
        np.maximum(effective_counts - 1, 1),
    )


def compute_calibration(
    y: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray,
    design_effect: float = 1.0,
    clusters: np.ndarray | None = None,
) -> pd.DataFrame:
    """Return the predicted and observed event rates by decile of `probabilities`.

    An observed rate r has the 95% score interval of Wilson (1927),
    ``(r + k/2 ± sqrt(k r (1 - r) + k²/4)) / (1 + k)`` with ``k = z² / n``, where
    n is the bin's sum of `weights` divided by `design_effect`. With `clusters`, the
    bin's own design effect applies if it is larger, and z is a quantile of t.
    """
    bins = assign_bins(probabilities, weights, max_bins=10)
    bin_weights, (predicted, observed) = _average_by_bin(
        bins, weights, [probabilities, y]
    )
    bin_effects, df = (
        (0.0, np.inf)
        if clusters is None
        else _estimate_cluster_design_effects(y, weights, bins, clusters)
    )
    k = stdtrit(df, 0.975) ** 2 * np.maximum(bin_effects, design_effect) / bin_weights
    midpoint = (observed + k / 2) / (1 + k)
    half_width = np.sqrt(k * observed * (1 - observed) + k**2 / 4) / (1 + k)
    columns = {
        "nobs": bin_weights,
        "predicted": predicted,
        "observed": observed,
        "lower": np.clip(midpoint - half_width, 0, observed),
        "upper": np.clip(midpoint + half_width, observed, 1),
    }
    return pd.DataFrame(columns, pd.RangeIndex(1, len(bin_weights) + 1, name="group"))


def compute_mean_and_se(
    values: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    clusters: np.ndarray | None = None,
) -> tuple[float, float]:
    """Return the weighted mean m of `values` and its linearised standard error.

    Row i aggregates c_i = ``counts[i]`` observations of total weight w_i =
    ``weights[i]``. With n = Σ c_i, the variance is
    ``n / (n - 1) * Σ (w_i (values_i - m))² / c_i / (Σ w_i)²``. With `clusters`, each
    cluster's sum of ``w_i (values_i - m)`` is one observation.
    """
    mean = float(np.average(values, weights=weights))
    deviations = weights * (values - mean)
    if clusters is not None:
        deviations = np.bincount(clusters, deviations)[np.unique(clusters)]
        counts = np.ones(len(deviations))
    variance, nobs = (deviations**2 / counts).sum() / weights.sum() ** 2, counts.sum()
    return mean, float(np.sqrt(variance * nobs / (nobs - 1))) if nobs > 1 else np.nan


def compute_mean_calibration(
    y: np.ndarray,
    predictions: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    clusters: np.ndarray | None,
) -> pd.DataFrame:
    """Return the predicted and observed means of a numeric `y`, by decile.

    The 95% interval uses the standard error of the mean residual, and a t reference.
    """
    bins, rows = assign_bins(predictions, weights, max_bins=10), []
    for is_in_bin in bins == np.arange(bins.max() + 1)[:, None]:
        bin_weights, bin_counts = weights[is_in_bin], counts[is_in_bin]
        bin_clusters = None if clusters is None else clusters[is_in_bin]
        residual, se = compute_mean_and_se(
            (y - predictions)[is_in_bin], bin_weights, bin_counts, bin_clusters
        )
        size = bin_counts.sum() if bin_clusters is None else len({*bin_clusters})
        predicted = np.average(predictions[is_in_bin], weights=bin_weights)
        observed, margin = predicted + residual, stdtrit(size - 1, 0.975) * se
        limits = observed - margin, observed + margin
        rows.append((bin_weights.sum(), predicted, observed, *limits))
    columns = ["nobs", "predicted", "observed", "lower", "upper"]
    return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="group"), columns)
