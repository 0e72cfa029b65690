"""Responses with their predictions, and intervals for the metrics of those."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from lotustree.errors import LotusError
from lotustree.formula.levels import factorize_labels, get_label_sort_key
from lotustree.reporting.measures import Metric, compute_mean_and_se

_MAX_GROUP_COUNT = 1000
_PROPORTION_METRICS = ("auc", "ks", "accuracy")
_NON_NEGATIVE_METRICS = ("deviance", "brier", "mse", "mae")


class ScoredRows(NamedTuple):
    """The rows of an evaluation.

    Attributes
    ----------
    scores : ndarray
        The model's and then the baseline's: linear predictors by row, or
        log-probabilities by class and row.
    weights, counts : ndarray
        The total weights and the frequency weights. They are positive, and have the
        same sum.
    """

    y: np.ndarray
    scores: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    clusters: np.ndarray | None

    def take_rows(self, rows: np.ndarray) -> ScoredRows:
        """Return the rows at `rows`; within one cluster, they count as independent."""
        weights, counts = self.weights[rows], self.counts[rows]
        clusters = None if self.clusters is None else self.clusters[rows]
        return ScoredRows(
            self.y[rows],
            self.scores[..., rows],
            weights * (counts.sum() / weights.sum()),
            counts,
            clusters if clusters is not None and np.ptp(clusters) else None,
        )

    def estimate_mean(self, values: np.ndarray) -> tuple[float, float]:
        """Return the weighted mean of `values`, and its standard error."""
        return compute_mean_and_se(values, self.weights, self.counts, self.clusters)

    def make_mean_metric(self, values: np.ndarray) -> Metric:
        """Return the metric that is the weighted mean of `values`."""
        return Metric(float(np.average(values, weights=self.weights)), values)

    def tabulate_metrics(self, metrics: Mapping[str, Metric]) -> dict[str, Any]:
        """Return each metric's estimate by name, and the DataFrame `intervals`.

        A standard error is that of the mean influence. The 95% interval has a t
        reference on the number of rows or clusters less 1. For a proportion p, it is
        built on the logit scale, where the standard error is ``se / (p (1 - p))``.
        """
        size = self.counts.sum()
        if self.clusters is not None:
            size = len(np.unique(self.clusters))
        quantiles, table = np.array([-1, 1]) * stdtrit(size - 1, 0.975), {}
        for name, (estimate, influence) in metrics.items():
            se = np.nan if np.isnan(estimate) else self.estimate_mean(influence)[1]
            limits = estimate + quantiles * se
            if name in _NON_NEGATIVE_METRICS:
                limits = np.maximum(limits, 0)
            elif name in _PROPORTION_METRICS:
                variance = estimate * (1 - estimate)
                logit_se = se / variance if variance > 1e-12 else np.nan
                limits = expit(logit(estimate) + quantiles * logit_se)
            table[name] = estimate, se, *limits
        intervals = pd.DataFrame(
            [*table.values()], [*table], ["estimate", "se", "lower", "upper"]
        )
        estimates = {name: metric.estimate for name, metric in metrics.items()}
        return estimates | {"intervals": intervals}


def group_rows(values: pd.Series, name: str) -> tuple[pd.Index, list[np.ndarray]]:
    """Return the distinct `values` in order, and each one's row indices.

    Missing values are the last group. `name` is that of the returned index.
    """
    codes, labels = factorize_labels(values, f"by {name!r}")
    order = np.argsort(codes, kind="stable")
    observed, starts = np.unique(codes[order], return_index=True)
    if len(observed) > _MAX_GROUP_COUNT:
        raise LotusError(
            f"by={name!r} has {len(observed):,} values, past the limit of "
            f"{_MAX_GROUP_COUNT:,}. Bin the column first, for example with pd.qcut."
        )
    indices = dict(zip(observed.tolist(), np.split(order, starts[1:]), strict=True))
    keys = [code for code in indices if code >= 0]
    if not isinstance(values.dtype, pd.CategoricalDtype):
        keys.sort(key=lambda code: get_label_sort_key(labels[code]))
    keys += [-1] * (-1 in indices)
    index = pd.Index([labels[k] if k >= 0 else np.nan for k in keys], name=name)
    return index, [indices[key] for key in keys]
