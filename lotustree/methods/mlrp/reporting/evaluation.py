"""The predictive performance of an MLRP tree and of a baseline multinomial model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from lotustree.reporting.conditions import format_label
from lotustree.reporting.document import Row, Table
from lotustree.reporting.measures import (
    Metric,
    Ranking,
    compute_calibration,
    compute_rank_metrics,
)
from lotustree.reporting.numbers import format_count, format_number, format_percentage
from lotustree.reporting.summary import Summary
from lotustree.results.evaluation import BaselineComparison
from lotustree.results.scored_rows import ScoredRows
lazy from lotustree.plotting.evaluation import plot_class_evaluation

# A larger confusion matrix would span several pages.
_MAX_PRINTED_CLASSES = 12


@dataclass(frozen=True, eq=False)
class ClassPerformance:
    """One model's metrics. A metric that is undefined on the data is NaN.

    Attributes
    ----------
    deviance, brier : float
        Means over the rows. The Brier score sums over the classes.
    auc, ks : float
        The mean one-vs-rest AUC and Kolmogorov-Smirnov statistic, over the observed
        classes.
    accuracy : float
        The proportion of rows whose most probable class is the observed one.
    intervals : DataFrame
        By metric: `estimate`, `se`, and the 95% limits `lower` and `upper`.
    confusion : DataFrame
        Counts by observed class (index) and most probable class (columns).
    by_class : DataFrame
        Each class's `nobs`, `recall`, `precision` and `auc`.
    calibration, gains : DataFrame
        As for a binary model, one-vs-rest for each class.
    """

    deviance: float
    brier: float
    auc: float
    ks: float
    accuracy: float
    intervals: pd.DataFrame = field(repr=False)
    confusion: pd.DataFrame = field(repr=False)
    by_class: pd.DataFrame = field(repr=False)
    calibration: pd.DataFrame = field(repr=False)
    gains: pd.DataFrame = field(repr=False)
    _rankings: list[Ranking] = field(repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class ClassEvaluation(BaselineComparison, ClassPerformance):
    """The result of `evaluate`: the `ClassPerformance` of the tree and of a baseline.

    Attributes
    ----------
    logit : ClassPerformance
        Of the baseline, a single multinomial logistic model with a main effect for
        every variable, fitted to the training data.
    vs_logit, vs_logit_se : float
        The deviance per row minus the baseline's, and its paired standard error.
    nobs, skipped : int
        The number of rows evaluated, and of those excluded for a missing response.
    by_group : DataFrame or None
        With `by`, each group's metrics, their limits and the baseline's metrics.
    """

    logit: ClassPerformance

    _metric_names = ("deviance", "brier", "auc", "ks", "accuracy")

    def summary(self) -> Summary:
        """Report the metrics, overall and by class, and the confusion matrix."""
        labels = [format_label(label) for label in self.confusion.index]
        blocks = self._make_comparison_blocks(format_count(self.nobs))
        rows, metrics = [], self.by_class.to_numpy()
        for label, (nobs, *rates, auc) in zip(labels, metrics, strict=True):
            cells = ["-" if np.isnan(x) else format_percentage(x) for x in rates]
            cells.append(format_number(auc) or "-")
            rows.append(Row([label, format_count(nobs), *cells]))
        header = ["class", "rows", "recall", "precision", "AUC"]
        blocks.append(Table("By class", header, rows))
        if len(labels) <= _MAX_PRINTED_CLASSES:
            rows = [
                Row([label, *map(format_count, counts)])
                for label, counts in zip(labels, self.confusion.to_numpy(), strict=True)
            ]
            title = "Confusion matrix: observed class by row, predicted class by column"
            blocks.append(Table(title, ["", *labels], rows))
        return Summary("Evaluation", blocks)

    def plot(self, *, ax: Any = None, fig: Any = None) -> Figure:
        """Plot the confusion matrix, and the largest classes' calibration and ROC.

        Parameters
        ----------
        ax : sequence of three Axes, optional
        fig : Figure or SubFigure, optional
            Where to draw; by default a new figure.
        """
        return plot_class_evaluation(
            self.confusion, self.calibration, self._rankings, ax, fig
        )


def evaluate_class_predictions(labels: pd.Index, rows: ScoredRows) -> ClassEvaluation:
    """Evaluate the log-probabilities in `rows`, whose `y` has indices of `labels`."""
    model, baseline = (_compute_performance(labels, rows, s) for s in rows.scores)
    observed = rows.scores[:, rows.y.astype(np.int64), np.arange(len(rows.y))]
    difference, difference_se = rows.estimate_mean(2 * (observed[1] - observed[0]))
    return ClassEvaluation(
        **vars(model),
        logit=baseline,
        vs_logit=difference,
        vs_logit_se=difference_se,
        nobs=round(rows.counts.sum()),
    )


def _average_metrics(metrics: list[Metric]) -> Metric:
    """Return the mean of those `metrics` that are defined."""
    defined = [metric for metric in metrics if not np.isnan(metric.estimate)]
    estimates, influences = zip(*(defined or metrics), strict=True)
    return Metric(float(np.mean(estimates)), np.mean(influences, axis=0))


def _compute_performance(
    labels: pd.Index, rows: ScoredRows, log_probabilities: np.ndarray
) -> ClassPerformance:
    y, counts = rows.y.astype(np.int64), rows.counts
    class_count, probabilities = len(labels), np.exp(log_probabilities)
    log_likelihoods = log_probabilities[y, np.arange(len(y))]
    predicted = log_probabilities.argmax(axis=0)
    cells = y * class_count + predicted
    confusion = np.bincount(cells, counts, class_count**2).reshape(class_count, -1)
    one_vs_rest = [(y == k, probabilities[k], counts) for k in range(class_count)]
    rankings = [Ranking.from_predictions(*problem) for problem in one_vs_rest]
    calibrations = [
        compute_calibration(*problem, clusters=rows.clusters) for problem in one_vs_rest
    ]
    rank_metrics = [
        compute_rank_metrics(y == k, probabilities[k], ranking)
        for k, ranking in enumerate(rankings)
    ]
    aucs = pd.Series([metrics["auc"].estimate for metrics in rank_metrics], labels)
    true_positives = pd.Series(confusion.diagonal(), labels)
    by_class = {
        "nobs": confusion.sum(axis=1).round().astype(np.int64),
        "recall": true_positives / confusion.sum(axis=1),
        "precision": true_positives / confusion.sum(axis=0),
        "auc": aucs,
    }
    squared_errors = (probabilities**2).sum(axis=0) - 2 * np.exp(log_likelihoods) + 1
    axes = labels.rename("observed"), labels.rename("predicted")
    metrics = {
        "deviance": rows.make_mean_metric(-2 * log_likelihoods),
        "brier": rows.make_mean_metric(squared_errors),
        "auc": _average_metrics([metrics["auc"] for metrics in rank_metrics]),
        "ks": _average_metrics([metrics["ks"] for metrics in rank_metrics]),
        "accuracy": rows.make_mean_metric((predicted == y).astype(float)),
    }
    return ClassPerformance(
        **rows.tabulate_metrics(metrics),
        confusion=pd.DataFrame(confusion.round().astype(np.int64), *axes),
        by_class=pd.DataFrame(by_class),
        calibration=pd.concat(calibrations, keys=labels),
        gains=pd.concat([ranking.compute_gains() for ranking in rankings], keys=labels),
        _rankings=rankings,
    )
