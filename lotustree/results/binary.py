"""The public results interface of the methods with one linear predictor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoded
from lotustree.glm.family import Family
from lotustree.inference.intervals import UncertainEstimates
from lotustree.reporting.records import LeafCurve
from lotustree.results.effects import EffectResults
from lotustree.results.estimator import TreeEstimator
from lotustree.results.evaluation import (
    Evaluation,
    evaluate_binary_predictions,
)
from lotustree.results.fit_statistics import GLMResidualsMixin
from lotustree.results.leaf_profiles import LeafProfiler
from lotustree.results.options import (
    check_boolean,
    check_choice,
    check_proportion,
    check_real,
)
from lotustree.results.record import FittedBinaryModel
from lotustree.results.regression_evaluation import (
    RegressionEvaluation,
    evaluate_numeric_predictions,
)
from lotustree.results.scored_rows import ScoredRows
lazy from lotustree.plotting.leaves import plot_leaves


@dataclass(frozen=True)
class Prediction:
    """Predictions with their uncertainty, as `get_prediction` returns them.

    Attributes
    ----------
    linear, linear_se : Series
        The linear predictor, such as the log-odds, and its standard error.
    node : Series
        Each row's leaf.
    df : Series
        The degrees of freedom of the t reference; infinite without clusters.
    """

    linear: pd.Series
    linear_se: pd.Series
    node: pd.Series
    df: pd.Series
    _family: Family = field(repr=False)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return means with intervals, which are built on the linear predictor.

        The columns are statsmodels' (`mean`, `mean_se`, `mean_ci_lower` and
        `mean_ci_upper`) and `node`.
        """
        linear, se = self.linear.to_numpy(), self.linear_se.to_numpy()
        estimates = UncertainEstimates(linear, se, self.df.to_numpy())
        lower, upper = estimates.compute_limits(check_proportion("alpha", alpha))
        columns = {
            "mean": self._family.compute_mean(linear),
            "mean_se": self._family.compute_mean_derivative(linear) * se,
            "mean_ci_lower": self._family.compute_mean(lower),
            "mean_ci_upper": self._family.compute_mean(upper),
            "node": self.node.to_numpy(),
        }
        return pd.DataFrame(columns, self.linear.index)


class BinaryResults[M: FittedBinaryModel, E: TreeEstimator](
    EffectResults[M, E], GLMResidualsMixin
):
    """A fitted tree that gives the probability of an event, or a mean."""

    def _get_extra_predictors(
        self,
    ) -> dict[str, Callable[[Encoded, np.ndarray], np.ndarray]]:
        """Return further values of `which`, with functions of the rows and leaves."""
        return {}

    def predict(
        self,
        data: Any = None,
        which: str = "mean",
        *,
        offset: Any = None,
        exposure: Any = None,
    ) -> Any:
        """Predict for each row.

        Parameters
        ----------
        data : DataFrame, optional
            By default, the training data.
        which : str
            ``"mean"`` for the probability or mean, ``"linear"`` for the link's scale
            or ``"node"`` for the leaf. A hybrid also has ``"tree"``, the
            probability from its tree alone. ``"terms"`` gives a DataFrame of each
            term's part of the linear predictor, whose columns sum to it.
        offset, exposure : str, array or float, optional
            Those of `data`, in place of the model's columns. Any model takes a number
            as `offset`, such as the one that corrects for case-control sampling.

        Returns
        -------
        Series
            On the index of the data.
        """
        extra_predictors = self._get_extra_predictors()
        choices = "mean", "linear", "node", "terms", *extra_predictors
        check_choice("which", which, choices)
        encoded, leaves = self._route_rows(data, offset=offset, exposure=exposure)
        if which == "node":
            return self._make_node_series(encoded, leaves)
        if which == "terms":
            return self._predict_terms(encoded, leaves)
        if which in extra_predictors:
            return pd.Series(
                extra_predictors[which](encoded, leaves), encoded.index, copy=True
            )
        linear = self._model.compute_log_odds(encoded.columns, leaves, encoded.offset)
        values = self._model.family.compute_mean(linear) if which == "mean" else linear
        return pd.Series(values, encoded.index, copy=False)

    def get_prediction(
        self, data: Any = None, *, offset: Any = None, exposure: Any = None
    ) -> Prediction:
        """Predict with standard errors; the arguments are those of `predict`.

        Returns
        -------
        Prediction
            Its ``summary_frame()`` has the means with their intervals.
        """
        encoded, leaves = self._route_rows(data, offset=offset, exposure=exposure)
        log_odds = self._model.estimate_log_odds(
            encoded.columns, leaves, encoded.offset
        )
        return Prediction(
            pd.Series(log_odds.values, encoded.index),
            pd.Series(log_odds.standard_errors, encoded.index),
            self._make_node_series(encoded, leaves),
            pd.Series(log_odds.df, encoded.index),
            self._model.family,
        )

    def evaluate(
        self,
        data: Any = None,
        by: str | None = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        groups: Any = None,
    ) -> Evaluation | RegressionEvaluation:
        """Evaluate the predictions against those of one GLM on every variable.

        Parameters
        ----------
        data : DataFrame, optional
            Rows with their response, and with their weights if the model's were
            named. By default the training rows, whose metrics are optimistic: see
            `cross_validate`.
        by : str, optional
            ``"node"`` or a column's name. The attribute `by_group` then has the
            metrics of each leaf, or of each value of the column.
        offset, exposure : str, array or float, optional
            As for `predict`.
        groups : str or array, optional
            The clusters of `data`, which standard errors and intervals respect. By
            default the column that was named in `fit`.

        Returns
        -------
        Evaluation
            `deviance` (per row), `brier`, `auc`, `ks`, their `intervals`, `gains` and
            `calibration`, the same in `logit` for the model of main effects, and
            `plot()`. A numeric response gets a `RegressionEvaluation`, with `mse`
            and `mae`.
        """
        return self._evaluate_data(data, by, groups, offset=offset, exposure=exposure)

    def _compute_scores(self, encoded: Encoded, leaves: np.ndarray) -> np.ndarray:
        model, columns, offset = self._model, encoded.columns, encoded.offset
        baseline = model.baseline.compute_log_odds(columns, offset)[0]
        return np.stack([model.compute_log_odds(columns, leaves, offset), baseline])

    def _evaluate_scores(self, rows: ScoredRows) -> Evaluation | RegressionEvaluation:
        if self._model.is_binary:
            return evaluate_binary_predictions(self._model.family, rows)
        return evaluate_numeric_predictions(self._model.family, rows)

    def plot_leaves(
        self,
        x: str | Sequence[str] | None = None,
        *,
        leaves: Sequence[int] | None = None,
        threshold: float | None = None,
        alpha: float = 0.05,
        zoom: bool | None = None,
        ax: Any = None,
        fig: Any = None,
    ) -> Figure:
        """Plot each leaf's fitted mean, its band and the observed data.

        Parameters
        ----------
        x : str or pair of str, optional
            The variable to vary, with other regressors at the leaf's means. The
            observed means are adjusted to those values too. By
            default each leaf's only regressor, or else the strongest overall.
            Two numeric variables give contours. If one of the two has levels,
            each level gets a curve.
        leaves : list of int, optional
            By default all, or the 64 largest.
        threshold : float, optional
            A probability or mean to mark with a dotted line.
        alpha : float
            The significance level of the bands.
        zoom : bool, optional
            Whether a panel covers only its leaf's range of `x`. By default the
            axes are shared, unless most leaves would fill under a third of them.
        ax : Axes or sequence of Axes, optional
            One for each leaf shown.
        fig : Figure or SubFigure, optional
            Where to make the panels, if not in a new figure.
        """
        names = [] if x is None else [x] if isinstance(x, str) else x
        if not np.iterable(names) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"x must be a variable's name or two names, not {x!r}.")
        if len(names) > 2:
            raise LotusError(f"x can name at most two variables, not {len(names)}.")
        if threshold is not None:
            limits = (0, 1) if self._model.is_binary else ()
            threshold = check_real("threshold", threshold, *limits)
        profiler = LeafProfiler(self._model, self._get_estimator("plot_leaves"))
        panels = profiler.compute_panels(
            self._select_plotted_leaves(leaves),
            list(names),
            check_proportion("alpha", alpha),
        )
        return plot_leaves(
            self._model.description,
            panels,
            level=1 - alpha,
            threshold=threshold,
            zoom=None if zoom is None else check_boolean("zoom", zoom),
            ax=ax,
            fig=fig,
        )

    def _make_curve_function(self) -> Callable[[int], LeafCurve | None]:
        estimator = self._get_estimator("plot_tree(curves=True)")
        profiler = LeafProfiler(self._model, estimator)
        return lambda index: profiler.compute_curve(
            index, self._method.select_leaf_regressors(self._model, index)
        )
