"""A fitted MLRP tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax
lazy from matplotlib.figure import Figure

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoded
from lotustree.formula.missing import drop_incomplete_rows
from lotustree.inference.cut_profiles import LeafModels
from lotustree.methods.mlrp.delta_method import (
    ClassPrediction,
    compute_class_marginal_effects,
    estimate_class_logits,
)
from lotustree.methods.mlrp.estimator import MLRPEstimator
from lotustree.methods.mlrp.export import format_log_odds
from lotustree.methods.mlrp.record import FittedMLRPModel
from lotustree.methods.mlrp.reporting.evaluation import (
    ClassEvaluation,
    evaluate_class_predictions,
)
from lotustree.methods.mlrp.reporting.node_labels import TREE_LEGEND, format_leaf_lines
from lotustree.methods.mlrp.reporting.summary import make_summary_sections
from lotustree.methods.mlrp.terms import predict_class_terms
from lotustree.methods.mlrp.validation import check_model
from lotustree.results.coefficient_tables import CoefficientResults
from lotustree.results.fit_statistics import ClassResidualsMixin
from lotustree.results.marginal_effects import MarginalEffects, check_margeff_options
from lotustree.results.method import Method
from lotustree.results.options import check_choice, check_integer
from lotustree.results.scored_rows import ScoredRows
from lotustree.results.selection import encode_refit_rows
lazy from lotustree.methods.mlrp.reporting.model_space_plot import plot_model_space

MLRP_METHOD = Method[FittedMLRPModel](
    name="mlrp",
    record_type=FittedMLRPModel,
    check_model=check_model,
    make_summary_sections=lambda model, detail, alpha: make_summary_sections(
        model.adjusted_description,
        model.pruning_path,
        model.tabulate_profiled_estimates(),
        model.separation.terms.get(0, ()),
        detail,
        alpha,
    ),
    format_leaf_lines=lambda model, node_index: format_leaf_lines(
        model.model_description, node_index
    ),
    format_tree_legend=lambda model: TREE_LEGEND,
    format_sql_scores=lambda model, sql: format_log_odds(sql, model),
)


class MLRPResults(
    CoefficientResults[FittedMLRPModel, MLRPEstimator], ClassResidualsMixin
):
    """A tree whose nodes and classes are points in one space.

    It is immutable, and the DataFrames that it returns are copies. Nodes have heap
    numbers: the root is 1, and node k has the children 2k, where its condition
    holds, and 2k + 1.
    """

    _method = MLRP_METHOD

    def _get_leaf_models(self) -> LeafModels:
        estimates, min_leaf = self._model.estimates, self._model.parameters.min_leaf
        return LeafModels(
            self._model.predict_log_probabilities, min_leaf, estimates.columns.tolist()
        )

    def _make_coordinate_frame(
        self, values: np.ndarray, index: pd.Index
    ) -> pd.DataFrame:
        axes = pd.RangeIndex(1, values.shape[1] + 1, name="dimension")
        return pd.DataFrame(values + 0.0, index, axes)

    @property
    def class_points(self) -> pd.DataFrame:
        """Each class's coordinates, by label. The reference is at the origin."""
        return self._make_coordinate_frame(
            self._model.estimates.classes, self._model.class_labels
        )

    @property
    def node_points(self) -> pd.DataFrame:
        """Each node's coordinates, with any covariates at `covariate_means`."""
        nodes = pd.Index(self._model.tree.numbers, name="node")
        return self._make_coordinate_frame(self._model.estimates.points, nodes)

    @property
    def slopes(self) -> pd.DataFrame:
        """The change in a subject's coordinates per unit of each covariate."""
        return self._make_coordinate_frame(
            self._model.estimates.slopes, self.covariate_means.index
        )

    @property
    def covariate_means(self) -> pd.Series:
        """The covariates' means over the rows that `params` come from."""
        terms = pd.Index(self._model.model_description.covariates, name="term")
        return pd.Series(self._model.estimates.means, terms, copy=True)

    @property
    def class_counts(self) -> pd.DataFrame:
        """The number of training rows of each class in each node."""
        return self._make_class_frame(
            self._model.node_counts.class_counts.round().astype(np.int64)
        )

    @property
    def class_probabilities(self) -> pd.DataFrame:
        """Each node's probabilities; with covariates, the mean over its rows."""
        return self._make_class_frame(self._model.estimates.class_probabilities.copy())

    def _make_class_frame(self, values: np.ndarray) -> pd.DataFrame:
        nodes = pd.Index(self._model.tree.numbers, name="node")
        return pd.DataFrame(values, nodes, self._model.class_labels)

    @property
    def params(self) -> pd.Series:
        """Each leaf's log-odds against the reference, by ``(node, class, term)``.

        They are in the original units, as `MNLogit` gives them. The slopes are
        the same in every leaf.
        """
        return self._make_term_series(self._model.coefficients)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`, adjusted as `selection` specifies."""
        return self._make_term_series(self._model.coefficient_estimates.standard_errors)

    def refit(self, data: Any) -> MLRPResults:
        """Keep the splits, and estimate from other rows.

        If the search did not use these rows, Wald intervals are valid, and the
        results report those. A split that sends no row to one side is removed.

        Parameters
        ----------
        data : DataFrame
            With the response, and with the weights if the model's were named.

        Returns
        -------
        MLRPResults
        """
        estimator = self._get_estimator("refit")
        encoded = encode_refit_rows(estimator.encoder, data)
        if estimator.parameters.missing == "drop":
            encoded = drop_incomplete_rows(estimator.encoder, encoded)
        return type(self)(estimator.refit_rows(encoded, "refit"))

    def _make_term_series(self, values: np.ndarray) -> pd.Series:
        levels = (
            self.leaves,
            self._model.class_labels[1:],
            ["Intercept", *self._model.model_description.covariates],
        )
        index = pd.MultiIndex(
            levels,
            np.indices([len(level) for level in levels]).reshape(3, -1),
            names=["node", "class", "term"],
        )
        return pd.Series(values, index)

    @property
    def aic(self) -> float:
        """The chosen step's AIC in `pruning_table`, with the splits' penalty."""
        return float(
            self._model.pruning_path.get_columns()["aic"][
                self._model.pruning_path.chosen
            ]
        )

    @property
    def pruning_table(self) -> pd.DataFrame:
        """A row for each step of growth, from the root alone.

        `deviance` and `aic` are those of the search, which does not smooth.
        """
        return super().pruning_table.rename_axis("step")

    def predict(self, data: Any = None, which: str = "mean") -> Any:
        """Predict for each row.

        Parameters
        ----------
        data : DataFrame, optional
            By default, the training data.
        which : str
            ``"mean"`` for each class's probability, ``"linear"`` for its log-odds
            against the reference, ``"point"`` for the row's coordinates,
            ``"class"`` for the predicted label, or ``"node"`` for the leaf.
            ``"terms"`` gives each term's part of the log-odds, by class and term.

        Returns
        -------
        DataFrame or Series
            On the index of the data. ``"class"`` and ``"node"`` give a Series.
        """
        choices = "mean", "linear", "point", "class", "node", "terms"
        check_choice("which", which, choices)
        encoded, leaf = self._route_rows(data)
        if which == "node":
            return self._make_node_series(encoded, leaf)
        if which == "terms":
            return predict_class_terms(self._model, encoded, leaf)
        if which == "point":
            points = self._model.predict_points(encoded.columns, leaf)
            return self._make_coordinate_frame(points.T, encoded.index)
        log_probabilities = self._model.predict_log_probabilities(encoded.columns, leaf)
        if which == "class":
            labels = self._model.class_labels[log_probabilities.argmax(axis=0)].array
            return pd.Series(labels, encoded.index, name=self._model.encoder.response)
        values = (
            np.exp(log_probabilities)
            if which == "mean"
            else log_probabilities - log_probabilities[0]
        )
        return pd.DataFrame(
            values.T, encoded.index, self._model.class_labels, copy=False
        )

    def get_prediction(self, data: Any = None) -> ClassPrediction:
        """Predict each class's probability, with its standard error.

        Parameters
        ----------
        data : DataFrame, optional
            By default, the training data.

        Returns
        -------
        ClassPrediction
            Its ``summary_frame()`` has the probabilities with their intervals.
        """
        encoded, leaves = self._route_rows(data)
        logit, logit_se = (
            pd.DataFrame(values, encoded.index, self._model.class_labels)
            for values in estimate_class_logits(self._model, encoded.columns, leaves)
        )
        return ClassPrediction(logit, logit_se, self._make_node_series(encoded, leaves))

    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        *,
        dummy: bool = False,
        node: int = 1,
    ) -> MarginalEffects:
        """Return each covariate's average marginal effect on each class's probability.

        Parameters
        ----------
        at, method, dummy
            Only statsmodels' defaults are supported.
        node : int
            The heap number of the node over whose training rows to average.

        Returns
        -------
        MarginalEffects
            `margeff` and `margeff_se` by covariate and class, and ``summary_frame()``.
        """
        check_margeff_options(at, method, dummy)
        return compute_class_marginal_effects(
            self._get_estimator("get_margeff"), self._find_node_index(node)
        )

    def importance(self) -> pd.Series:
        """Return the deviance that each variable's splits remove, in descending order.

        A variable's effect as a covariate is in `params`.
        """
        model, tree = self._model, self._model.tree
        names = [variable.name for variable in model.encoder.variables]
        values = pd.Series(0.0, pd.Index(names, name="variable"), name="importance")
        description, deviance = model.description, model.node_deviance
        for node_index in np.flatnonzero(~tree.is_leaf).tolist():
            child = tree.nodes["child"][node_index]
            gain = deviance[node_index] - deviance[child : child + 2].sum()
            values[description.get_split_variable(node_index).name] += max(gain, 0)
        return values.sort_values(ascending=False, kind="stable")

    def evaluate(
        self, data: Any = None, by: str | None = None, *, groups: Any = None
    ) -> ClassEvaluation:
        """Evaluate the predictions against a multinomial logistic model's.

        Parameters
        ----------
        data : DataFrame, optional
            Rows with their response, and with their weights if the model's were
            named. By default the training rows, whose metrics are optimistic: see
            `cross_validate`.
        by : str, optional
            ``"node"`` or a column's name. The attribute `by_group` then has the
            metrics of each leaf, or of each value of the column.
        groups : str or array, optional
            The clusters of `data`, which standard errors and intervals respect.

        Returns
        -------
        ClassEvaluation
            `deviance` (per row), `brier`, `auc`, `ks`, `accuracy`, their `intervals`,
            `confusion`, `gains` and `calibration`, the same in `logit` for the model
            with a main effect for every variable, and `plot()`.
        """
        return self._evaluate_data(data, by, groups)

    def _compute_scores(self, encoded: Encoded, leaves: np.ndarray) -> np.ndarray:
        model, columns = self._model, encoded.columns
        log_odds = np.insert(model.baseline.compute_log_odds(columns), 0, 0, 0)
        baseline = log_softmax(log_odds, axis=0)
        return np.stack([model.predict_log_probabilities(columns, leaves), baseline])

    def _evaluate_scores(self, rows: ScoredRows) -> ClassEvaluation:
        return evaluate_class_predictions(self._model.class_labels, rows)

    def plot_model_space(
        self,
        dimensions: int | Sequence[int] | None = None,
        max_depth: int | None = None,
        *,
        data: Any = None,
        ax: Any = None,
    ) -> Figure:
        """Draw the class points, their regions, and the tree's branches among them.

        Parameters
        ----------
        dimensions : int or pair of int, optional
            The axes to show, counted from 1. By default all of them or, if there
            are more than two, the plane in which the classes' rows differ most.
        max_depth : int, optional
            Draw only this many levels of the tree. In a large tree, only the
            branches with the most rows are drawn, and the other leaves are dots.
        data : DataFrame, optional
            Rows whose subject points to draw, for a model with covariates.
        ax : Axes, optional
            Where to draw. By default, a new figure.
        """
        axis_indices = None
        if dimensions is not None:
            axes = dimensions if np.iterable(dimensions) else [dimensions]
            max_dimension = self._model.parameters.dimensions
            axis_indices = [
                check_integer("Each of dimensions", axis, 1, max_dimension) - 1
                for axis in axes
            ]
            if len(axis_indices) not in (1, 2) or len(set(axis_indices)) < len(
                axis_indices
            ):
                raise LotusError(
                    f"dimensions must name one axis or two different ones, not {axes}."
                )
        if max_depth is not None:
            max_depth = check_integer("max_depth", max_depth, 0)
        subjects = None
        if data is not None:
            rows, leaf, *_ = self._select_evaluation_rows(data)
            points = self._model.predict_points(rows.columns, leaf)
            subjects = np.column_stack([rows.y, points.T])
        return plot_model_space(
            self._model.model_description, axis_indices, max_depth, subjects, ax
        )
