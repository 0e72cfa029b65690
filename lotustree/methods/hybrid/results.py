"""The results of the hybrid CART-Logit model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from lotustree.formula.encoder import Encoded
from lotustree.inference.cut_profiles import LeafModels
from lotustree.methods.base import exclude_zero_weight_rows
from lotustree.methods.hybrid.estimator import HybridEstimator
from lotustree.methods.hybrid.export import format_log_odds
from lotustree.methods.hybrid.linear_design import HybridDesign
from lotustree.methods.hybrid.node_labels import format_leaf_lines, format_tree_legend
from lotustree.methods.hybrid.record import CovariateTest, FittedHybridModel
from lotustree.methods.hybrid.splits import (
    make_split_frame,
)
from lotustree.methods.hybrid.summary import make_summary_sections
from lotustree.methods.hybrid.validation import check_model
from lotustree.results.binary import BinaryResults
from lotustree.results.clusters import encode_training_clusters
from lotustree.results.method import Method
from lotustree.results.selection import encode_refit_rows, resolve_refit_groups

HYBRID_METHOD = Method[FittedHybridModel](
    name="cart_logit",
    record_type=FittedHybridModel,
    check_model=check_model,
    make_summary_sections=make_summary_sections,
    format_leaf_lines=format_leaf_lines,
    format_tree_legend=format_tree_legend,
    format_sql_scores=lambda model, sql: [format_log_odds(sql, model)],
)


class HybridResults(BinaryResults[FittedHybridModel, HybridEstimator]):
    """A CART and the logistic model on its leaves. See `cart_logit`.

    `params` are indexed by term: the intercept, a dummy such as ``node[T.5]`` for
    each leaf but the first, and the covariates.
    """

    _method = HYBRID_METHOD

    def _make_linear_design(self) -> HybridDesign:
        return HybridDesign(self._model)

    def _get_leaf_models(self) -> LeafModels:
        model = self._model
        columns = {
            t.column for t in model.predictor.terms if not t.is_missing_indicator
        }
        return LeafModels(
            model.compute_linear_predictor, model.parameters.min_leaf, sorted(columns)
        )

    @property
    def surrogates(self) -> pd.DataFrame:
        """The surrogate splits, tried in order when the split variable is missing.

        The index is the node and the rank, and `split` is the condition for going
        left. `agreement` is the proportion of rows sent to the same child as by the
        primary split. `adjusted` is the proportional reduction in disagreement,
        relative to sending every row to the larger child.
        """
        return make_split_frame(
            self._model.alternative_splits,
            self._model.encoder.variables,
            surrogates=True,
        )

    @property
    def competitors(self) -> pd.DataFrame:
        """Each node's primary split, at rank 0, and the best on other variables.

        `gain` is the decrease in the tree's deviance, on the rows where the variable
        is observed. For a variable that is only a competitor, a loaded model gives
        the number of levels but not their labels.
        """
        return make_split_frame(
            self._model.alternative_splits,
            self._model.encoder.variables,
            surrogates=False,
        )

    def importance(self) -> pd.Series:
        """Return each variable's importance in the tree, in descending order.

        It is the sum of the deviance gains of the variable's splits and, weighted by
        its `adjusted` agreement, of the splits for which it is a surrogate. Its
        effect as a covariate is in `params`.
        """
        return self._model.make_importance_series()

    # The logistic model.

    def glm(self) -> Any:
        """Return the logistic model as statsmodels' `GLMResults`, built on each call.

        Its rows are those that `params` come from, any validation rows last.
        If a leaf is pure or
        the covariates separate the outcomes, its coefficients are fixed at `params`.
        Its `predict` and `get_prediction` route a DataFrame's rows and match its
        columns by name, and `wald_test_terms` tests whole terms.
        """
        estimator = self._get_estimator("glm()")
        return estimator.glm_builder.build_glm_results(
            estimator.training.pooled, estimator.tree, estimator.encoder
        )

    def _get_coefficient_terms(self) -> list[str]:
        terms = super()._get_coefficient_terms()
        dummies = slice(1, len(self._model.logit_leaf_indices))
        terms[dummies] = [name.partition("[")[0] for name in terms[dummies]]
        return terms

    def _make_term_series(self, values: np.ndarray) -> pd.Series:
        index = pd.Index(self._model.coefficients.names, name="term")
        return pd.Series(values, index, copy=True)

    @property
    def params(self) -> pd.Series:
        """The coefficients of the logistic model, in the original units."""
        return self._make_term_series(self._model.coefficients.params)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`, adjusted as `selection` specifies."""
        return self._make_term_series(self._model.standard_errors)

    def refit(
        self, data: Any, *, offset: Any = None, groups: Any = None
    ) -> HybridResults:
        """Keep the splits and the covariates, and estimate from other rows.

        If the search did not use these rows, Wald intervals are valid, and the
        results report those. A split that sends no row to one side is removed.

        Parameters
        ----------
        data : DataFrame
            With the response, and with the weights, offsets and groups if the
            model's were named.
        offset, groups : str or array, optional
            Those of `data`, if the model was given its own as arrays.

        Returns
        -------
        HybridResults
        """
        estimator = self._get_estimator("refit")
        groups = resolve_refit_groups(estimator.cluster_spec, groups)
        encoded = encode_refit_rows(
            estimator.encoder,
            data,
            offset,
            is_weighted=estimator.parameters.has_sampling_weights,
        )
        if groups is not None:
            clusters = encode_training_clusters(data, groups, encoded.used)
            encoded = replace(encoded, clusters=clusters)
        rows = exclude_zero_weight_rows(encoded)
        return type(self)(estimator.refit_rows(encoded, rows, groups, "refit"))

    def lr_test(self) -> CovariateTest:
        """Test the covariates as a group, against the leaf dummies alone.

        Returns
        -------
        CovariateTest
            The likelihood ratio `statistic`, `df` and `pvalue`. Under a sandwich
            covariance it is a Wald test, with an F reference for clusters. With no
            covariates `pvalue` is 1.
        """
        return self._model.compute_covariate_test()

    @property
    def node_fit(self) -> pd.DataFrame:
        """The goodness of fit of the logistic model in each leaf.

        `llf_tree` and `llf_hybrid` are the log-likelihoods without the covariates
        and with them, and `llf_expected` is what the latter should be if the model
        is true. `pvalue` tests that difference: a small value means that the common
        slopes are miscalibrated in this leaf. `fallback` marks the leaves that are
        predicted by the tree.
        """
        return self._model.make_node_fit_frame()

    def _get_extra_predictors(
        self,
    ) -> dict[str, Callable[[Encoded, np.ndarray], np.ndarray]]:
        def predict_from_tree(rows: Encoded, leaf: np.ndarray) -> np.ndarray:
            log_odds = self._model.predictor.tree_log_odds[
                self._model.leaf_indices[leaf]
            ]
            return expit(log_odds if rows.offset is None else log_odds + rows.offset)

        return {"tree": predict_from_tree}
