"""The public results of LOTUS."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
lazy from matplotlib.figure import Figure

from lotustree.errors import LotusError, warn
from lotustree.formula.missing import drop_incomplete_rows
from lotustree.inference.cut_profiles import LeafModels
from lotustree.inference.importance import compute_importance
from lotustree.methods.base import aggregate_encoded_rows, normalize_sampling_weights
from lotustree.methods.lotus import forest, node_labels, summary, tables
from lotustree.methods.lotus.estimator import LotusEstimator
from lotustree.methods.lotus.export import format_sql_scores
from lotustree.methods.lotus.forest_rows import LeafCoefficients, find_arm_labels
from lotustree.methods.lotus.inference.homogeneity import (
    Homogeneity,
    compute_homogeneity_test,
)
from lotustree.methods.lotus.linear_design import LotusDesign
from lotustree.methods.lotus.record import FittedLotusModel
from lotustree.methods.lotus.search.workspace import SUITABLE
from lotustree.methods.lotus.validation import check_model
from lotustree.reporting.document import format_list
from lotustree.reporting.numbers import format_pvalue_statement
from lotustree.results.binary import BinaryResults
from lotustree.results.clusters import ClusterSpec
from lotustree.results.method import Method
from lotustree.results.options import (
    check_choice,
    check_integer,
    check_proportion,
    check_real,
)
from lotustree.results.selection import encode_refit_rows, resolve_refit_groups
from lotustree.tree.dispersion import estimate_dispersion
lazy from lotustree.plotting.forest import plot_forest

LOTUS_METHOD = Method[FittedLotusModel](
    name="lotus",
    record_type=FittedLotusModel,
    check_model=check_model,
    make_summary_sections=summary.make_summary_sections,
    format_leaf_lines=node_labels.format_leaf_lines,
    format_sql_scores=format_sql_scores,
    format_tree_legend=node_labels.format_tree_legend,
    format_split_lines=node_labels.format_split_lines,
    select_leaf_regressors=node_labels.select_leaf_regressors,
)


class LotusResults(BinaryResults[FittedLotusModel, LotusEstimator]):
    """A fitted LOTUS tree, with a GLM in each leaf."""

    _method = LOTUS_METHOD

    def _make_linear_design(self) -> LotusDesign:
        return LotusDesign(self._model)

    def _get_leaf_models(self) -> LeafModels:
        estimator = self._get_estimator("get_cut_intervals")
        config, leaf_columns = estimator.training.config, {}
        focus = config.focus or ()
        for node_index, model in estimator.leaf_models.items():
            # A column that is constant in a leaf may vary in it under another cut.
            columns = model.columns
            if config.node_model == "multiple":
                columns = config.fixed_columns + config.regressors
            leaf_columns[node_index] = [
                c
                for c in columns
                if c not in focus
                and not config.is_shared(np.array(c))
                and c not in config.shared_columns
            ]
        return LeafModels(
            estimator.compute_linear_predictor,
            estimator.parameters.min_leaf,
            leaf_columns=leaf_columns,
            focus_columns=[column + config.raw_offset for column in focus],
            fixed_nodes=estimator.parameters.fixed_nodes,
        )

    @property
    def params(self) -> pd.Series:
        """The leaves' coefficients by node and term, in the original units."""
        return self._make_term_series(self._model.coefficients)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`, adjusted as `selection` specifies."""
        return self._make_term_series(self._model.standard_errors)

    @property
    def shared_params(self) -> pd.Series:
        """The coefficients of the terms in ``shared()``; `params` repeats them."""
        model = self._model
        slopes = model.get_slopes(next(iter(model.leaf_models)))
        names = [model.regressor_names[c] for c in model.shared_regressor_columns]
        values = {name: slopes[name] for name in names if name in slopes}
        return pd.Series(values, dtype=float).rename_axis("term")

    def _make_term_series(self, values: np.ndarray) -> pd.Series:
        return pd.Series(values, self._model.coefficient_index.copy(), copy=True)

    def glm(self, node: int) -> Any:
        """Return the statsmodels fit of any node, on its `nobs_fit` rows.

        Its standard errors are not adjusted for model selection. A regressor with
        an extreme mean is centered, and its label shows the center. Its `predict` and
        `get_prediction` match a DataFrame's columns by name, and `wald_test_terms`
        tests whole terms.

        Parameters
        ----------
        node : int
            A heap number.

        Returns
        -------
        statsmodels.genmod.generalized_linear_model.GLMResults
        """
        node_index, estimator = self._find_node_index(node), self._get_estimator("glm")
        return estimator.node_fitter.fit_labeled_glm(node_index, estimator.encoder)

    def refit(
        self, data: Any, *, offset: Any = None, exposure: Any = None, groups: Any = None
    ) -> LotusResults:
        """Keep the splits and each node's regressors, and estimate from other rows.

        If the search did not use these rows, Wald intervals are valid, and the
        results report those.

        Parameters
        ----------
        data : DataFrame
            With the response, and with the weights, offsets and groups if the
            model's were named.
        offset, exposure, groups : str or array, optional
            Those of `data`, if the model was given its own as arrays.

        Returns
        -------
        LotusResults
        """
        model = self._get_estimator("refit")
        training = model.training
        groups = resolve_refit_groups(model.cluster_spec, groups)
        encoded = encode_refit_rows(
            model.encoder, data, offset, exposure, model.node_counts.is_weighted
        )
        if model.parameters.missing == "drop":
            encoded = drop_incomplete_rows(model.encoder, encoded)
        encoded = normalize_sampling_weights(encoded)
        sample, clusters = aggregate_encoded_rows(
            model.encoder, encoded, "data", data, groups
        )
        sample = estimate_dispersion(sample, uses_regressors=True)
        training = replace(
            training,
            encoded=replace(encoded, clusters=clusters),
            sample=sample,
            estimation_sample=sample,
            parameters=replace(
                model.parameters,
                selection="refit",
                clusters=ClusterSpec.from_sample(sample, groups),
            ),
        )
        refitted = type(model)(model.encoder, training, model.pruning_path)
        if (is_empty := refitted.empty_leaf_mask).any():
            numbers = format_list(list(map(str, model.tree.numbers[is_empty])))
            warn(
                f"No row of the data falls in leaf {numbers}, whose model is "
                "therefore fitted to the rows of its parent."
            )
        return type(self)(refitted)

    # The search.

    @property
    def split_tests(self) -> pd.DataFrame:
        """The test of every variable in every node, leaves included.

        Quote `pvalue_adj`, which is adjusted for the number of variables.
        `statistic`, `df` and `pvalue` are those of the test that ranks the variables,
        and `pvalue_lack_of_fit` tests the node's model by level or quintile. Under
        ``preset="paper"``, `pvalue_adj` adjusts the latter, and otherwise the former.
        """
        return tables.make_tests_frame(self._model.split_tests, self._model.description)

    def split_candidates(self, node: int) -> pd.DataFrame:
        """Return the cuts or sets that were tried at a node.

        Parameters
        ----------
        node : int
            A heap number.

        Returns
        -------
        DataFrame
            Each candidate's variable and condition, its children's `deviance` (or
            its `gain`, with a focus), and a `note` on why it was unsuitable. The
            paper preset does not count rows where the variable is missing.
        """
        node_index = self._find_node_index(node)
        estimator = self._get_estimator("split_candidates")
        stats = estimator.searched_tree.node_stats[node_index]
        was_split = stats["stop_reason"] == SUITABLE
        return tables.make_candidates_frame(
            estimator.find_split_attempts(node_index),
            estimator.encoder.variables,
            selected_index=stats["candidate"] if was_split else -1,
            has_focus=estimator.parameters.focus is not None,
        )

    def importance(self) -> pd.Series:
        """Return each variable's evidence for a split, in descending order.

        Each lack-of-fit test in `split_tests` counts as a chi-square on one degree
        of freedom, so the number of levels does not bias the score. A regressor
        that one slope describes well scores near 0, however large that slope is.

        Returns
        -------
        Series
            By variable. Noise scores a few points, and more in a large tree.
        """
        model = self._model
        names = [variable.name for variable in model.encoder.variables]
        scores = compute_importance(model.tree, model.split_tests.lack_of_fit)
        values = pd.Series(scores, pd.Index(names, name="variable"), name="importance")
        return values.sort_values(ascending=False, kind="stable")

    # Resampling.

    def test_homogeneity(
        self, terms: str | Sequence[str] | None = None, *, n_boot: int = 199
    ) -> Homogeneity:
        """Test whether slopes differ between the leaves.

        Each leaf keeps its own intercept, and its own slopes for the other terms.
        With nothing to compare, as in a tree of one leaf, `df` is 0 and the other
        fields are NaN.

        Parameters
        ----------
        terms : str or list of str, optional
            Regressors, or terms of the formula. By default the focus if there is
            one, and otherwise all that the leaves use.
        n_boot : int
            How many trees to regrow on responses simulated with common slopes.
            `pvalue` is at least ``1 / (n_boot + 1)``. An honest fit, a refit or a tree
            of fixed splits needs none, since no search used its rows.

        Returns
        -------
        Homogeneity
            `statistic`, `df`, `pvalue_naive` and `pvalue`. Quote the last, which
            is adjusted for model selection.
        """
        n_boot = check_integer("n_boot", n_boot, 1)
        estimator = self._get_estimator("test_homogeneity")
        training, procedure = estimator.training, estimator.selection_procedure
        leaf_stats = estimator.reported_tree.node_stats[estimator.tree.is_leaf]
        if leaf_stats["uses_complete_rows"].all():
            config = replace(procedure.config, searches_complete_rows=True)
            procedure = replace(procedure, config=config)
        is_searched = estimator.parameters.selection not in ("honest", "refit")
        is_searched &= not (estimator.fixed_split_mask | estimator.tree.is_leaf).all()
        return compute_homogeneity_test(
            estimator.reported_tree,
            training.estimation_sample,
            procedure,
            _find_slope_columns(estimator, terms),
            n_boot if is_searched else 0,
            training.workers,
        )

    # Plots.

    def plot_forest(
        self,
        term: str | Sequence[str],
        *,
        scale: str | None = None,
        per: float = 1,
        alpha: float = 0.05,
        leaves: Sequence[int] | None = None,
        n_boot: int | None = None,
        ax: Any = None,
    ) -> Figure:
        """Plot a term's effect in each leaf and overall, with a test of homogeneity.

        A term with arms also gets their counts, unless the model was loaded.

        Parameters
        ----------
        term : str or list of str
            A regressor or a term, as for `focus`. Each contrast gets a block of rows.
        scale : str, optional
            ``"difference"`` or ``"ratio"`` draws the standardised effects of
            `get_effects`. By default, the odds ratios; other families show their own
            ratio, or else the coefficient.
        per : float
            The change in a regressor to which its coefficients refer.
        alpha : float
            The significance level of the intervals.
        leaves : list of int, optional
            By default all, or the 64 largest. The overall row and the test use all.
        n_boot : int, optional
            Report `test_homogeneity` with this many regrown trees. By default, the
            Wald test of equal coefficients, on the covariance of `bse`.
        ax : Axes, optional
            Where to draw. By default, a new figure.
        """
        model, alpha = self._model, check_proportion("alpha", alpha)
        regressors = forest.find_forest_regressors(model, term)
        leaf_indices = self._select_plotted_leaves(leaves)
        if check_real("per", per) == 0:
            raise LotusError("per cannot be 0.")
        is_ratio = bool(model.family_terms.ratio)
        if scale is not None:
            is_ratio = check_choice("scale", scale, ("difference", "ratio")) == "ratio"
            if per != 1:
                raise LotusError(f"per={per:g} applies only with scale=None.")
            self._get_estimator(f"plot_forest(scale={scale!r})")
        make_effect_blocks = partial(
            forest.make_effect_blocks,
            model,
            get_effects=partial(
                self.get_effects, scale=scale or "difference", alpha=alpha
            ),
            find_node_index=self._find_node_index,
            is_ratio=scale == "ratio",
        )
        coefficients = LeafCoefficients(model, regressors)
        effect_name = slope_name = node_labels.get_effect_name(model)
        if scale is None:
            blocks = [coefficients.make_block(r, per, alpha) for r in regressors]
            for k, regressor in enumerate(regressors):
                if find_arm_labels(model, regressor):
                    (arms,) = make_effect_blocks([regressor])
                    blocks[k] = replace(
                        blocks[k], counts=arms.counts, arm_labels=arms.arm_labels
                    )
        else:
            blocks = make_effect_blocks(regressors)
            effect_name = forest.get_standardized_effect_name(model, scale)
        test = coefficients.describe_wald_test()
        if n_boot is not None and test:
            names = [regressor.name for regressor in regressors]
            pvalue = self.test_homogeneity(names, n_boot=n_boot).pvalue
            test = f"{format_pvalue_statement(pvalue)} (likelihood-ratio test, "
            test += "adjusted for any search)"
        label = effect_name.capitalize()
        label += f" for {blocks[0].title}" * (len(blocks) == 1)
        label += f", per {per:g}" * (per != 1) + f" ({100 * (1 - alpha):g}% interval)"
        return plot_forest(
            model.description,
            leaf_indices,
            blocks,
            effect_name=effect_name,
            x_label=label,
            overall_label="standardised" if scale else "inverse-variance mean",
            note=test and f"Homogeneity of the {slope_name}s: {test}.",
            is_ratio=is_ratio,
            ax=ax,
        )


def _find_slope_columns(estimator: LotusEstimator, terms: Any) -> list[int] | None:
    """Return the columns that `terms` names, or None for all that the leaves use."""
    config = estimator.training.config
    if terms is None:
        return list(config.focus) if config.focus else None
    names = list(terms) if is_list_like(terms) else [terms]
    if not names:
        raise LotusError("terms is empty; name some regressors, or leave it out.")
    columns_by_name: dict[str, set[int]] = {}
    for column in sorted([*config.fixed_columns, *config.regressors]):
        regressor = estimator.encoder.regressors[column]
        for name in regressor.term, regressor.name:
            columns_by_name.setdefault(name, set()).add(column)
    if not columns_by_name:
        raise LotusError("The leaves have no regressors, so no slopes to compare.")
    for name in names:
        check_choice("Each of terms", name, list(columns_by_name))
    return sorted(set().union(*(columns_by_name[name] for name in names)))
