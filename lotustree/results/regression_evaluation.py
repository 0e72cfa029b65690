"""The predictive performance of a model of a numeric response, and of a baseline."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from lotustree.glm.family import Family
from lotustree.reporting.document import Row, Table
from lotustree.reporting.measures import compute_mean_calibration
from lotustree.reporting.numbers import format_count, format_significant
from lotustree.reporting.summary import Summary
from lotustree.results.evaluation import BaselineComparison
from lotustree.results.scored_rows import ScoredRows
lazy from lotustree.plotting.evaluation import plot_mean_calibration


@dataclass(frozen=True, eq=False)
class RegressionPerformance:
    """One model's metrics for a numeric response.

    Attributes
    ----------
    deviance, mse, mae : float
        The family's deviance, the squared error and the absolute error, per row.
    intervals : DataFrame
        By metric: `estimate`, `se`, and the 95% limits `lower` and `upper`.
    calibration : DataFrame
        For up to ten quantile groups of the prediction: `nobs`, the `predicted` and
        `observed` means, and a 95% interval for the latter.
    """

    deviance: float
    mse: float
    mae: float
    intervals: pd.DataFrame = field(repr=False)
    calibration: pd.DataFrame = field(repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class RegressionEvaluation(BaselineComparison, RegressionPerformance):
    """The result of `evaluate` for a numeric response.

    Attributes
    ----------
    logit : RegressionPerformance
        Of the baseline: one model of the same family, with a main effect for every
        variable. It has this name under every family.
    vs_logit, vs_logit_se : float
        The deviance per row minus the baseline's, and its paired standard error.
    nobs, skipped : int
        The number of rows evaluated, and of those excluded for a missing response.
    by_group : DataFrame or None
        With `by`, each group's metrics, their limits and the baseline's metrics.
    """

    logit: RegressionPerformance

    _metric_names = ("deviance", "mse", "mae")
    _baseline_heading = "baseline"

    def summary(self) -> Summary:
        """Report the metrics and the calibration."""
        header = ["group", "rows", "predicted", "observed", "[0.025", "0.975]"]
        rows = [
            Row(
                [
                    str(group),
                    format_count(n),
                    *(format_significant(x, 4) for x in means),
                ]
            )
            for group, n, *means in self.calibration.itertuples()
        ]
        blocks = self._make_comparison_blocks(format_count(self.nobs))
        return Summary(
            "Evaluation", [*blocks, Table("Calibration of the model", header, rows)]
        )

    def plot(self, *, ax: Any = None, fig: Any = None) -> Figure:
        """Plot the observed against the predicted means.

        Parameters
        ----------
        ax : Axes, optional
        fig : Figure or SubFigure, optional
            Where to draw; by default a new figure.
        """
        calibrations = {"Model": self.calibration, "Baseline": self.logit.calibration}
        return plot_mean_calibration(calibrations, ax, fig)


def evaluate_numeric_predictions(
    family: Family, rows: ScoredRows
) -> RegressionEvaluation:
    """Evaluate the linear predictors in `rows`, under `family`."""
    y, performances, deviances = rows.y, [], []
    for predictor in rows.scores:
        mean = family.compute_mean(predictor)
        deviances.append(family.compute_deviance(y, predictor))
        metrics = {
            "deviance": rows.make_mean_metric(deviances[-1]),
            "mse": rows.make_mean_metric((y - mean) ** 2),
            "mae": rows.make_mean_metric(np.abs(y - mean)),
        }
        calibration = compute_mean_calibration(
            y, mean, rows.weights, rows.counts, rows.clusters
        )
        performances.append(
            RegressionPerformance(
                **rows.tabulate_metrics(metrics), calibration=calibration
            )
        )
    difference, difference_se = rows.estimate_mean(deviances[0] - deviances[1])
    return RegressionEvaluation(
        **vars(performances[0]),
        logit=performances[1],
        vs_logit=difference,
        vs_logit_se=difference_se,
        nobs=round(rows.counts.sum()),
    )
