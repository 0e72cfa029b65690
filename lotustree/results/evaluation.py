"""The predictive performance of a binary model and of a baseline logistic model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit
lazy from matplotlib.figure import Figure

from lotustree.glm.family import Family, compute_row_deviance
from lotustree.glm.logistic import fit_logistic
from lotustree.reporting.conditions import format_label
from lotustree.reporting.document import Block, KeyValueList, Row, Table
from lotustree.reporting.measures import (
    Metric,
    Ranking,
    compute_calibration,
    compute_rank_metrics,
)
from lotustree.reporting.numbers import format_count, format_number, format_percentage
from lotustree.reporting.summary import Summary
from lotustree.results.scored_rows import ScoredRows
lazy from lotustree.plotting.evaluation import plot_binary_evaluation

_METRIC_LABELS = {
    "deviance": "deviance per row (lower is better)",
    "brier": "Brier score (lower is better)",
    "mse": "mean squared error (lower is better)",
    "mae": "mean absolute error (lower is better)",
    "auc": "AUC (higher is better)",
    "ks": "KS statistic (higher is better)",
    "accuracy": "accuracy (higher is better)",
    "calibration_intercept": "calibration intercept (0 is best)",
    "calibration_slope": "calibration slope (1 is best)",
}
_GROUP_REPORT_METRICS = ("deviance", "mae", "auc", "calibration_intercept")


def _format_metric(name: str, value: float) -> str:
    # Rounding hides the solver's error in a calibration intercept of 0.
    is_rounded = name == "calibration_intercept"
    return format_number(round(value, 6) if is_rounded else value) or "-"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaselineComparison(ABC):
    """The comparison of a model's metrics with those of the baseline, `logit`."""

    _metric_names: ClassVar[tuple[str, ...]]
    _baseline_heading: ClassVar[str] = "logit"
    logit: Any
    vs_logit: float
    vs_logit_se: float
    nobs: int
    intervals: pd.DataFrame
    skipped: int = 0
    by_group: pd.DataFrame | None = None
    _baseline_note: str = ""
    _sample_note: str = ""

    @property
    def table(self) -> pd.DataFrame:
        """The metrics, in the columns `model` and `logit`."""
        columns = {
            column: [getattr(performance, name) for name in self._metric_names]
            for column, performance in (("model", self), ("logit", self.logit))
        }
        return pd.DataFrame(columns, list(self._metric_names))

    @abstractmethod
    def summary(self) -> Summary:
        """Report the evaluation."""

    def _make_comparison_blocks(self, rows_text: str) -> list[Block]:
        if self.skipped:
            rows_text += f"; {format_count(self.skipped)} more have a missing response"
        difference = f"deviance per row {format_number(abs(self.vs_logit))} "
        difference += "higher" if self.vs_logit > 0 else "lower"
        if not np.isnan(self.vs_logit_se):
            difference += f", std err {format_number(self.vs_logit_se)}"
        if abs(self.vs_logit) <= 1e-9 * self.logit.deviance:
            difference = "the same deviance"
        limits = self.intervals[["lower", "upper"]]
        rows = [
            Row(
                [
                    _METRIC_LABELS[name],
                    *(_format_metric(name, x) for x in (own, *limits.loc[name], other)),
                ]
            )
            for name, own, other in self.table.itertuples()
        ]
        entries = [("Rows", rows_text), ("Against the baseline", difference)]
        if self._sample_note:
            entries.insert(1, ("Performance", self._sample_note))
        header = ["", "model", "[0.025", "0.975]", self._baseline_heading]
        blocks: list[Block] = [
            KeyValueList(entries),
            Table("Metrics", header, rows, self._baseline_note),
        ]
        if self.by_group is not None:
            blocks += [
                self._make_group_table(self.by_group, name)
                for name in self._metric_names
                if name in _GROUP_REPORT_METRICS
            ]
        return blocks

    def _make_group_table(self, groups: pd.DataFrame, name: str) -> Table:
        columns = ["nobs", name, f"{name}_lower", f"{name}_upper", f"logit_{name}"]
        rows = [
            Row(
                [
                    "missing" if pd.isna(label) else format_label(label),
                    format_count(nobs),
                    *(_format_metric(name, value) for value in values),
                ]
            )
            for label, nobs, *values in groups[columns].itertuples()
        ]
        by = str(groups.index.name)
        header = [by, "rows", "model", "[0.025", "0.975]", self._baseline_heading]
        return Table(f"By {by}: {_METRIC_LABELS[name]}", header, rows)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def tabulate_groups(
    labels: pd.Index, evaluations: Sequence[BaselineComparison]
) -> pd.DataFrame:
    """Return `by_group`, from the evaluation of each of `labels`."""
    records = []
    for evaluation in evaluations:
        record = {
            name: getattr(evaluation, name)
            for name in ("nobs", "events", "vs_logit", "vs_logit_se")
            if hasattr(evaluation, name)
        }
        for name, estimate, _, lower, upper in evaluation.intervals.itertuples():
            record |= {name: estimate, f"{name}_lower": lower, f"{name}_upper": upper}
            record[f"logit_{name}"] = getattr(evaluation.logit, name)
        records.append(record)
    return pd.DataFrame(records, labels)


@dataclass(frozen=True, eq=False)
class Performance:
    """One model's metrics. A metric that is undefined on the data is NaN.

    Attributes
    ----------
    deviance, brier : float
        Means over the rows.
    auc, ks : float
        The area under the ROC curve, and the Kolmogorov-Smirnov statistic.
    calibration_intercept : float
        The intercept of a logistic regression of the response with the predicted
        log-odds as an offset.
    calibration_slope : float
        The slope of a logistic regression of the response on the predicted
        log-odds. Below 1, the predictions are too extreme.
    intervals : DataFrame
        By metric: `estimate`, `se`, and the 95% limits `lower` and `upper`.
    calibration : DataFrame
        For up to ten quantile groups of the probability: `nobs`, the `predicted`
        and `observed` rates, and a 95% interval for the latter.
    gains : DataFrame
        For the `top` 10%, 20%, ... of the rows by probability: `nobs`, `events`,
        their `rate`, the proportion of all events `captured`, and the `lift`.
        Rows tied at a boundary are counted proportionally.
    """

    deviance: float
    brier: float
    auc: float
    ks: float
    calibration_intercept: float
    calibration_slope: float
    intervals: pd.DataFrame = field(repr=False)
    calibration: pd.DataFrame = field(repr=False)
    gains: pd.DataFrame = field(repr=False)
    _ranking: Ranking = field(repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(BaselineComparison, Performance):
    """The result of `evaluate`: the `Performance` of the model and of a baseline.

    Attributes
    ----------
    logit : Performance
        Of the baseline, a single logistic model with a main effect for every
        variable, fitted to the training data. `gains` repeats its columns as
        `logit_events`, `logit_captured` and `logit_lift`.
    vs_logit, vs_logit_se : float
        The deviance per row minus the baseline's, and its paired standard error.
    nobs, events : int
        The number of rows evaluated, and of events among them.
    skipped : int
        The number of rows excluded for a missing response.
    by_group : DataFrame or None
        With `by`, each group's metrics, their limits and the baseline's metrics.
    """

    logit: Performance
    events: int

    _metric_names = (
        "deviance",
        "brier",
        "auc",
        "ks",
        "calibration_intercept",
        "calibration_slope",
    )

    def summary(self) -> Summary:
        """Report the metrics, the gains and the calibration."""
        blocks = self._make_comparison_blocks(
            f"{format_count(self.nobs)}, of which {format_count(self.events)} have "
            "the event"
        )
        if self.events:
            blocks.append(self._make_gains_table())
        return Summary("Evaluation", [*blocks, self._make_calibration_table()])

    def plot(self, *, ax: Any = None, fig: Any = None) -> Figure:
        """Plot calibration, cumulative gains and the ROC curve.

        Parameters
        ----------
        ax : sequence of three Axes, optional
        fig : Figure or SubFigure, optional
            Where to draw; by default a new figure.
        """
        models = {"Model": self, "Baseline": self.logit}
        return plot_binary_evaluation(
            {name: model.calibration for name, model in models.items()},
            {name: model._ranking for name, model in models.items()},
            ax,
            fig,
        )

    def _make_gains_table(self) -> Table:
        header = ["top", "rows", "events", "captured", "lift"]
        header += ["logit captured", "logit lift"]
        rows = []
        for group in self.gains.itertuples():
            cells = [f"{group.Index:.0%}", format_count(group.nobs)]
            cells.append(f"{group.events:,.1f}")
            cells += format_percentage(group.captured), f"{group.lift:.2f}"
            cells += format_percentage(group.logit_captured), f"{group.logit_lift:.2f}"
            rows.append(Row(cells))
        return Table("Cumulative gains, by decreasing probability", header, rows)

    def _make_calibration_table(self) -> Table:
        header = ["group", "rows", "predicted", "observed", "[0.025", "0.975]"]
        rows = [
            Row([str(group), format_count(nobs), *map(format_percentage, rates)])
            for group, nobs, *rates in self.calibration.itertuples()
        ]
        return Table("Calibration of the model", header, rows)


def convert_to_log_odds(family: Family, linear_predictor: np.ndarray) -> np.ndarray:
    """Return the log-odds under a binary `family`, accurately in both tails."""
    if family.name == "logit":
        return linear_predictor
    non_event, event = (family.compute_deviance(y, linear_predictor) for y in (0, 1))
    return (non_event - event) / 2


def evaluate_binary_predictions(family: Family, rows: ScoredRows) -> Evaluation:
    """Evaluate the linear predictors in `rows`, under a binary `family`."""
    log_odds = [convert_to_log_odds(family, scores) for scores in rows.scores]
    model, baseline = (_compute_performance(rows, values) for values in log_odds)
    for name in "events", "captured", "lift":
        model.gains[f"logit_{name}"] = baseline.gains[name]
    deviances = [compute_row_deviance(rows.y, values) for values in log_odds]
    difference, difference_se = rows.estimate_mean(deviances[0] - deviances[1])
    return Evaluation(
        **vars(model),
        logit=baseline,
        vs_logit=difference,
        vs_logit_se=difference_se,
        nobs=round(rows.counts.sum()),
        events=round(rows.counts @ rows.y),
    )


def _compute_performance(rows: ScoredRows, log_odds: np.ndarray) -> Performance:
    y, weights, probabilities = rows.y, rows.weights, expit(log_odds)
    ranking = Ranking.from_predictions(y, probabilities, weights)
    metrics = {
        "deviance": rows.make_mean_metric(compute_row_deviance(y, log_odds)),
        "brier": rows.make_mean_metric((y - probabilities) ** 2),
        **compute_rank_metrics(y, probabilities, ranking),
        **_fit_calibration_models(y, log_odds, weights),
    }
    # Kish's design effect.
    design_effect = float((weights**2 / rows.counts).sum() / weights.sum())
    return Performance(
        **rows.tabulate_metrics(metrics),
        calibration=compute_calibration(
            y, probabilities, weights, design_effect, rows.clusters
        ),
        gains=ranking.compute_gains(),
        _ranking=ranking,
    )


def _fit_calibration_models(
    y: np.ndarray, log_odds: np.ndarray, weights: np.ndarray
) -> dict[str, Metric]:
    """Return the calibration intercept and slope, or NaN where they do not exist.

    The influence on the coefficient of x is ``x (y - p) / mean(x² p (1 - p))``, where
    p is the recalibrated probability, and x is orthogonal to the other regressors.
    """

    def compute_influence(x: np.ndarray | float, means: np.ndarray) -> np.ndarray:
        information = np.average(x**2 * means * (1 - means), weights=weights)
        return x * (y - means) / (information or np.nan)

    intercept = slope = Metric(np.nan, np.zeros(len(y)))
    if y.min() < y.max():
        fit = fit_logistic(np.empty((0, len(y))), y, weights, log_odds)
        if not fit.separated:
            means = expit(log_odds + fit.intercept)
            intercept = Metric(float(fit.intercept), compute_influence(1.0, means))
        fit = fit_logistic(log_odds[None], y, weights)
        if fit.used[0] and not fit.separated:
            means = expit(fit.intercept + fit.slopes[0] * (log_odds - fit.centers[0]))
            x = log_odds - np.average(log_odds, weights=weights * means * (1 - means))
            slope = Metric(float(fit.slopes[0]), compute_influence(x, means))
    return {"calibration_intercept": intercept, "calibration_slope": slope}
