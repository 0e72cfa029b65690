"""The public results interface that the three methods share."""

import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from lotustree.errors import LotusError
from lotustree.export.rules import build_leaf_rules
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.inference.cut_intervals import compute_cut_intervals
from lotustree.inference.cut_profiles import LeafModels
from lotustree.inference.stability import grow_bootstrap_trees
from lotustree.reporting.conditions import format_rule, get_node_conditions
from lotustree.reporting.document import KeyValueList, Notes, truncate_text
from lotustree.reporting.numbers import format_count, format_quantity
from lotustree.reporting.records import (
    LeafCurve,
)
from lotustree.reporting.summary import (
    Summary,
    check_cluster_support,
    describe_data,
    describe_tree_size,
    explain_single_leaf,
    make_input_notes,
    make_pruning_table,
)
from lotustree.reporting.text_tree import select_largest_leaves
from lotustree.results.contrasts import ContrastsMixin
from lotustree.results.cut_intervals import make_cut_interval_frame
from lotustree.results.estimator import TreeEstimator
from lotustree.results.evaluation_mixin import EvaluationMixin
from lotustree.results.export import build_scoring_query, save_model
from lotustree.results.fit_statistics import FitStatisticsMixin
from lotustree.results.method import Method
from lotustree.results.options import check_boolean, check_integer, check_proportion
from lotustree.results.record import FittedModel
from lotustree.results.stability import Stability
from lotustree.tree.routing import route_rows
lazy from lotustree.plotting.pruning import plot_pruning
lazy from lotustree.plotting.tree import plot_tree

MAX_PLOTTED_LEAVES = 64


class TreeResults[M: FittedModel, E: TreeEstimator](
    EvaluationMixin, FitStatisticsMixin, ContrastsMixin
):
    """A fitted tree. It is immutable, and the DataFrames that it returns are copies.

    Nodes have heap numbers: the root is 1, and node k has the children 2k, where
    its condition holds, and 2k + 1.

    Parameters
    ----------
    model : FittedModel
        A loaded record, or an estimator that also has the training data.
    """

    _method: ClassVar[Method[Any]]
    _model: M

    def __init__(self, model: M) -> None:
        vars(self)["_model"] = model

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"Cannot set {name!r}: results are immutable.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"Cannot delete {name!r}: results are immutable.")

    @property
    @abstractmethod
    def bse(self) -> pd.Series:
        """The standard errors of the estimates."""

    # The tree.

    @property
    def nodes(self) -> pd.DataFrame:
        """A DataFrame of the nodes, by heap number.

        Its `rule` is for reading; `rules` gives exact ones.
        """
        return self._node_frame.copy()

    @cached_property
    def _node_frame(self) -> pd.DataFrame:
        model = self._model
        tree, description = model.tree, model.description
        counts = model.node_counts.class_counts.round().astype(np.int64)
        means = model.node_counts.response_means
        columns = {
            "is_leaf": tree.is_leaf,
            "depth": tree.nodes["depth"],
            "rule": [format_rule(path) for path in get_node_conditions(description)],
            "nobs": counts.sum(axis=1),
            **({"events": counts[:, 1]} if model.is_binary else {}),
            **({} if means is None else {"mean": means}),
            "deviance": model.node_deviance,
            "split_variable": [
                None if is_leaf else description.get_split_variable(node_index).name
                for node_index, is_leaf in enumerate(tree.is_leaf)
            ],
            **model.make_node_columns(),
            "note": list(model.node_notes),
        }
        return pd.DataFrame(columns, pd.Index(tree.numbers, name="node"))

    @property
    def leaves(self) -> list[int]:
        """The leaves' heap numbers, in ascending order."""
        return self._model.tree.numbers[self._model.tree.is_leaf].tolist()

    @property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return self._model.leaf_count

    @property
    def pruning_table(self) -> pd.DataFrame:
        """The nested subtrees, from the root or the fixed splits upwards.

        `score` is the held-out deviance per row, and `vs_root` its difference
        from the unsplit model's. Each has a standard error.
        """
        return pd.DataFrame(self._model.complete_pruning_path.get_columns())

    def prune(self, n_leaves: int) -> Self:
        """Return the results for another subtree in `pruning_table`.

        Parameters
        ----------
        n_leaves : int
            Take the largest subtree with at most this many leaves. It may be
            larger than this one.
        """
        n_leaves = check_integer("n_leaves", n_leaves, 1)
        estimator = self._get_estimator("prune")
        if n_leaves > estimator.pruning_path.n_leaves[-1]:
            estimator = estimator.fully_grown
        path = estimator.pruning_path
        if n_leaves < path.n_leaves[0]:
            raise LotusError(
                f"n_leaves must be at least {path.n_leaves[0]}, not {n_leaves}, since "
                "fixed splits are never pruned."
            )
        subtree_index = int(np.flatnonzero(path.n_leaves <= n_leaves)[-1])
        if path.is_sized_by_tests and subtree_index == path.chosen:
            return self._record_pruning(copy(self), n_leaves)
        path = replace(path, chosen=subtree_index, is_manually_pruned=True)
        pruned = type(estimator)(estimator.encoder, estimator.training, path)
        return self._record_pruning(type(self)(cast(M, pruned)), n_leaves)

    def get_cut_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a confidence interval for the threshold of each numeric split.

        It inverts the likelihood ratio over the cuts (Hansen 2000), with the other
        splits fixed, and assumes that the model changes abruptly at a threshold.

        Parameters
        ----------
        alpha : float
            The significance level: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            By node: `variable`, `cut`, `lower` and `upper`. Dates are Timestamps.
            Fixed splits, and those on levels or missing values, have no row.
        """
        alpha = check_proportion("alpha", alpha)
        estimator = self._get_estimator("get_cut_intervals")
        intervals = compute_cut_intervals(
            estimator.tree, estimator.training.sample, self._get_leaf_models(), alpha
        )
        return make_cut_interval_frame(self._model, intervals)

    @abstractmethod
    def _get_leaf_models(self) -> LeafModels:
        """Return the models that `get_cut_intervals` refits for other cuts."""

    # The fit.

    @property
    def nobs(self) -> int:
        """The number of rows used, or the sum of their frequency weights."""
        return self._model.row_count

    @property
    def deviance(self) -> float:
        """The deviance of the training rows."""
        return float(self._model.node_deviance[self._model.tree.is_leaf].sum())

    @property
    def llf(self) -> float:
        """The log-likelihood of the training rows."""
        return self._model.get_log_likelihood()

    @property
    def fittedvalues(self) -> Any:
        """The fitted means of the rows that have a response."""
        encoded = self._get_estimator("fittedvalues").training.encoded
        return self.predict()[~np.isnan(encoded.get_input_rows().y)]

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`; under separation, the profile's signed root."""
        statistics = self._model.profiled_estimates.compute_statistics()
        return pd.Series(statistics, self.params.index)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values of `tvalues`, from the distribution of `conf_int`."""
        pvalues = self._model.profiled_estimates.compute_pvalues()
        return pd.Series(pvalues, self.params.index)

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of `params`, adjusted as `selection` specifies.

        Its diagonal is the square of `bse`. It includes the covariances between
        leaves, which a contrast between them needs.

        Returns
        -------
        DataFrame
            With the index of `params` on both axes. It is built on each call.
        """
        index, covariance = self.params.index, self._model.build_covariance_matrix()
        return pd.DataFrame(covariance, index, index, copy=False)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return confidence intervals for `params`.

        They are Wald's, except where separation or an empty class makes the maximum
        likelihood estimate infinite. There they use the profile penalized likelihood.

        Parameters
        ----------
        alpha : float
            The significance level: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The lower limits in column 0 and the upper in column 1.
        """
        alpha = check_proportion("alpha", alpha)
        lower, upper = self._model.profiled_estimates.compute_limits(alpha)
        return pd.DataFrame({0: lower, 1: upper}, self.params.index)

    def stability(self, n_boot: int = 200) -> Stability:
        """Regrow the tree on bootstrap samples, to measure its stability.

        Each is sized as this tree was: by the tests, by the AIC, or at its complexity.
        Clusters stay whole. The `seed`, `n_jobs` and `progress` are those of `fit`.

        Parameters
        ----------
        n_boot : int
            The number of resamples.

        Returns
        -------
        Stability
            It has ``summary()`` and ``plot()``, the DataFrames `variables`, `sizes`,
            `nodes` and `cuts`, and the proportion `recurrence`.
        """
        n_boot = check_integer("n_boot", n_boot, 1)
        estimator = self._get_estimator("stability")
        training, procedure = estimator.training, estimator.make_stability_procedure()
        trees = grow_bootstrap_trees(
            estimator.tree, training.search_sample, procedure, n_boot, training.workers
        )
        return Stability(self._model.description, trees)

    def summary(self, detail: bool = False, *, alpha: float = 0.05) -> Summary:
        """Describe the fit on one page.

        Parameters
        ----------
        detail : bool
            Show every node, table and note, and the pruning table, at any length.
        alpha : float
            The significance level of the intervals.

        Returns
        -------
        Summary
            Print it, show it in Jupyter, or call its `as_text`, `as_html`,
            `as_latex` or `as_csv`. Its `tables` has each table.
        """
        model, detail = self._model, check_boolean("detail", detail)
        alpha = check_proportion("alpha", alpha)
        sections = self._method.make_summary_sections(model, detail, alpha)
        entries = [
            *describe_data(
                model.description, model.encoder.roles, sections.drops_incomplete_rows
            ),
            *sections.method,
            *describe_tree_size(
                model.pruning_path, self.deviance, sections.unsplit_deviance
            ),
            *explain_single_leaf(model.pruning_path, model.node_notes[0]),
        ]
        blocks = [
            KeyValueList(entries),
            sections.tree,
            *sections.estimates,
            Notes(
                "Cautions",
                [
                    *sections.diagnostics,
                    *check_cluster_support(model.coefficient_estimates),
                ],
            ),
            make_input_notes(model.encoder.notes, None if detail else 4),
        ]
        if detail:
            blocks += [
                *sections.details,
                make_pruning_table(model.complete_pruning_path),
            ]
        return Summary(sections.title, blocks)

    # Plots. Their modules load matplotlib, so they are imported on first use.

    def plot_tree(
        self,
        node: int = 1,
        max_depth: int | None = None,
        *,
        curves: bool = False,
        ax: Any = None,
    ) -> Figure:
        """Draw the tree, with its conditions, counts, p-values and leaf effects.

        Parameters
        ----------
        node : int
            Draw only the branch that starts at this node.
        max_depth : int, optional
            Draw only this many levels below it. A dashed box replaces each omitted
            branch, as it does when there are more than 100 leaves.
        curves : bool
            Add a small fitted curve to each leaf; not for MLRP.
        ax : Axes, optional
            Where to draw. By default, a new figure as large as the tree needs.
        """
        if max_depth is not None:
            max_depth = check_integer("max_depth", max_depth, 0)
        return plot_tree(
            self._model.description,
            partial(self._method.format_leaf_lines, self._model),
            partial(self._method.format_split_lines, self._model),
            legend=self._method.format_tree_legend(self._model),
            root=self._find_node_index(node),
            max_depth=max_depth,
            curve=self._make_curve_function()
            if check_boolean("curves", curves)
            else None,
            ax=ax,
        )

    def plot_pruning(self, *, ax: Any = None) -> Figure:
        """Plot the scores in `pruning_table` against the number of leaves.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, a new figure.
        """
        return plot_pruning(self._model.complete_pruning_path, self.nobs, ax)

    # Export.

    def rules(self) -> dict[int, str]:
        """Return each leaf's exact rule, as a string for ``DataFrame.query``.

        Every row satisfies one rule: that of the leaf to which `predict` sends it,
        also if it has missing values or levels not seen in training. The rules
        apply to DataFrames with the dtypes of the training data.

        Returns
        -------
        dict
            By leaf, in the order of `leaves`.
        """
        return build_leaf_rules(self._model.tree, self._model.encoder.design_spec)

    def to_sql(
        self,
        table: str,
        *,
        schema: str | None = None,
        keep: str | Sequence[str] = (),
        offset: str | float | None = None,
        exposure: str | float | None = None,
        dialect: str = "sqlite",
    ) -> str:
        """Return a SELECT that gives each row of a table its leaf and probability.

        Parameters
        ----------
        table : str
            The name of a table or view, unquoted. It needs the model's columns,
            with NULL or NaN for missing values.
        schema : str, optional
            The table's schema.
        keep : str or list of str, optional
            Columns of the table to return too, such as its key.
        offset, exposure : str or float, optional
            The table's column, or one value for all rows, in place of the model's.
            Any model but MLRP takes a number as `offset`.
        dialect : str
            ``"sqlite"``, ``"postgresql"`` or ``"duckdb"``. A statement is valid
            only in the engine of its dialect.

        Returns
        -------
        str
            A statement that returns `node` and `probability`, or `mean` for a numeric
            response. For MLRP it is the probability of `class`, the most likely one,
            and ``probability_<label>`` follows for each class.
        """
        model = self._model
        return build_scoring_query(
            model.tree,
            model.encoder,
            partial(self._method.format_sql_scores, model),
            table,
            schema=schema,
            keep=keep,
            offset=offset,
            exposure=exposure,
            dialect=dialect,
        )

    def save(self, path: str | os.PathLike) -> None:
        """Write the model as JSON, for `lotustree.load`.

        The file contains no training rows, no code, and no labels of variables
        that prediction does not use. Lazy results, such as bootstrap intervals,
        are computed now. If saving fails, an existing file at `path` is unchanged.

        Parameters
        ----------
        path : str or Path
        """
        save_model(self._model, self._method, path)

    # Helpers for subclasses.

    def _get_estimator(self, caller_name: str) -> E:
        """Return the estimator, or raise if the model was loaded from a file."""
        if not isinstance(self._model, TreeEstimator):
            raise LotusError(
                f"{caller_name} needs the training data, which a saved model does not "
                "hold. Use the results of fit(), or keep them with pickle."
            )
        return cast(E, self._model)

    def _make_curve_function(self) -> Callable[[int], LeafCurve | None]:
        """Return a function from a leaf's node index to its fitted curve."""
        raise LotusError("curves=True is not available for several classes.")

    def _find_node_index(self, node: Any) -> int:
        """Return the index of the node whose heap number is `node`."""
        numbers = self._model.tree.numbers.tolist()
        if check_integer("node", node, 1) not in numbers:
            listed = ", ".join(map(str, numbers[:15])) + ", ..." * (len(numbers) > 15)
            raise LotusError(f"The tree has no node {node}. Its nodes are {listed}.")
        return numbers.index(node)

    def _select_plotted_leaves(self, leaves: Any) -> list[int]:
        """Return the node indices of `leaves`, or by default of the largest leaves."""
        if leaves is None:
            return select_largest_leaves(self._model.description, MAX_PLOTTED_LEAVES)
        tree = self._model.tree
        indices = [self._find_node_index(node) for node in np.ravel(leaves).tolist()]
        if not indices:
            raise LotusError("leaves is empty; name some of the tree's leaves.")
        for node_index in indices:
            if not tree.is_leaf[node_index]:
                raise LotusError(f"Node {tree.numbers[node_index]} is not a leaf.")
        return list(dict.fromkeys(indices))

    def _route_rows(
        self, data: Any, encoder: Encoder | None = None, **options: Any
    ) -> tuple[Encoded, np.ndarray]:
        """Encode `data`, by default the training rows, and find each row's leaf."""
        if data is None:
            encoded = self._get_estimator("A call without data").training.encoded
            encoded = encoded.replace_offsets(
                self._model.encoder.design_spec,
                options.get("offset"),
                options.get("exposure"),
            )
            encoded = encoded if options.get("response") else encoded.get_input_rows()
        else:
            encoder = encoder or self._model.prediction_encoder
            encoded = encoder.transform(data, **options)
        return encoded, route_rows(self._model.tree, encoded.columns)

    def _make_node_series(self, encoded: Encoded, leaves: np.ndarray) -> pd.Series:
        """Return the result of ``predict(which="node")``."""
        return pd.Series(self._model.tree.numbers[leaves], encoded.index, name="node")

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: "
            f"{truncate_text(self._model.encoder.formula, 80)}; "
            f"{format_quantity(self.n_leaves, 'leaf', 'leaves')}; "
            f"{format_count(self.nobs)} rows; "
            "see .summary()>"
        )
