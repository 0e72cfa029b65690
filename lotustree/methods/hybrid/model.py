"""The entry point of the hybrid CART-Logit model."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.frames import FrameReader
from lotustree.methods.base import (
    ClusterableModel,
    aggregate_encoded_rows,
    encode_validation,
    exclude_zero_weight_rows,
    record_fit_call,
)
from lotustree.methods.decorators import (
    allow_for_overdispersion,
)
from lotustree.methods.foreign_arguments import reject_foreign_arguments
from lotustree.methods.hybrid.coefficients import list_term_columns
from lotustree.methods.hybrid.estimator import HybridEstimator
from lotustree.methods.hybrid.record import HybridParameters, HybridTraining
from lotustree.methods.hybrid.results import HybridResults
from lotustree.methods.hybrid.rows import (
    check_row_count,
)
from lotustree.methods.hybrid.search.cross_validation import (
    SubtreeScoringConfig,
    grow_and_score_subtrees,
)
from lotustree.methods.hybrid.search.grower import LEVEL_PENALTY, GrowthLimits
from lotustree.methods.hybrid.search.leaf_rows import WeightScale
from lotustree.methods.hybrid.search.subtree_fit import LogitOptions
from lotustree.methods.hybrid.search.terms import (
    make_main_effect_terms,
)
from lotustree.results.clusters import (
    TABLE_ROW_COLUMN,
    ClusterSpec,
    encode_training_clusters,
    resolve_cov_type,
    warn_of_single_cluster,
)
from lotustree.results.imputation import (
    has_enough_complete_rows,
    impute_logistic_regressors,
)
from lotustree.results.options import check_boolean, check_choice, make_fit_options
from lotustree.results.selection import (
    check_selection,
    draw_half_counts,
    resolve_selection,
)
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.resampling import Fold, draw_folds

_DEFAULT_MIN_LEAF = 25
_MISSING_CHOICES = ("regression", "drop", "tree", "indicator", "impute")
# With more terms than this, repeated cross-validation of a small dataset is too slow.
_MAX_TERMS_FOR_REPEATED_CV = 100


class HybridModel(ClusterableModel):
    """A hybrid CART-Logit model, as `cart_logit` returns it."""

    @reject_foreign_arguments
    @record_fit_call
    @allow_for_overdispersion
    def fit(
        self,
        *,
        covariates: Literal["all", "stepwise", "cart"] | None = "all",
        missing: Literal[
            "regression", "drop", "tree", "indicator", "impute"
        ] = "regression",
        prune_on: Literal["hybrid", "tree"] = "hybrid",
        missing_splits: bool = True,
        node_slopes: bool = False,
        fallback: bool = False,
        min_leaf: int | None = None,
        max_depth: int = 30,
        cv: int | None = 10,
        validation: Any = None,
        se_rule: float = 0,
        selection: Literal["auto", "bootstrap", "honest", "ignore"] = "auto",
        n_boot: int | None = None,
        cov_type: Literal["auto", "nonrobust", "HC0", "cluster"] = "auto",
        groups: Any = None,
        seed: int = 0,
        n_jobs: int | None = -1,
        progress: bool | None = None,
    ) -> HybridResults:
        """Grow a CART, choose its size, and fit a logistic model on its leaves.

        Parameters
        ----------
        covariates : {"all", "stepwise", "cart", None}
            The regressors added to the leaf dummies: all, those selected by AIC,
            those that are important in the tree or competitors at its root, or
            none. ``"cart"`` keeps every ``f()`` term.
        missing : {"regression", "drop", "tree", "indicator", "impute"}
            How the logistic model treats a missing regressor. Under ``"regression"``
            incomplete rows are predicted by a model with regression imputation and
            indicators, and `params` come from the complete rows if those are enough.
            Under ``"drop"``, or its synonym ``"tree"``, incomplete rows are excluded
            and are predicted by the tree. ``"indicator"`` and ``"impute"`` impute the
            mean, with and without a missing-value indicator.
        prune_on : {"hybrid", "tree"}
            Select the subtree by the held-out deviance of the hybrid model or, as
            its authors did, of the tree alone. The former also penalizes splits on
            a factor of more than 50 levels, against selection bias.
        missing_splits : bool
            Whether a node may split on whether a value is missing.
        node_slopes : bool
            Search for interactions of the regressors with groups of leaves, or
            with missing-value indicators.
        fallback : bool
            Whether a leaf whose likelihood the logistic model does not improve is
            predicted by the tree.
        min_leaf : int, optional
            The minimum number of rows in a leaf; 25 by default.
        max_depth : int
            The maximum depth of a node. The root has depth 0.
        cv : int or None
            The number of folds for pruning. None leaves the tree unpruned.
        validation : DataFrame, optional
            Rows to prune on instead of folds. The final logistic model is fitted
            to them and to the training rows.
        se_rule : float
            Select the smallest tree within this many standard errors of the best.
        selection : {"auto", "bootstrap", "honest", "ignore"}
            How standard errors allow for the choice of splits. ``"auto"`` adds each
            split's estimated selection bias. ``"bootstrap"`` also calibrates them by
            regrowing the tree. ``"honest"`` estimates on a held-out half of the rows.
        n_boot : int, optional
            The number of resamples. With it, ``"auto"`` is ``"bootstrap"``.
        cov_type : {"auto", "nonrobust", "HC0", "cluster"}
            The covariance of the estimates. ``"auto"`` is ``"cluster"`` if `groups` is
            given, ``"HC0"`` under sampling weights, and otherwise ``"nonrobust"``.
        groups : str or array, optional
            The clusters. Intervals then use the CR2 covariance with a t reference,
            and folds keep clusters whole. With `validation` it must be a column name.
        seed : int
            The same seed gives the same result, for any `n_jobs` and row order.
        n_jobs : int or None
            The number of cores, or -1 for all.
            None takes the value from `joblib.parallel_config`, or else 1.
        progress : bool, optional
            Show a progress bar. By default only long interactive fits do.

        Returns
        -------
        HybridResults
        """
        options = make_fit_options(
            min_leaf=min_leaf,
            max_depth=max_depth,
            cv=cv,
            validation=validation,
            se_rule=se_rule,
            seed=seed,
            n_jobs=n_jobs,
            progress=progress,
        )
        check_choice("missing", missing, _MISSING_CHOICES)
        logit_options = LogitOptions(
            check_choice("covariates", covariates, ("all", "stepwise", "cart", None)),
            "tree" if missing == "drop" else missing,
            check_boolean("node_slopes", node_slopes),
            check_boolean("fallback", fallback),
        )
        if logit_options.node_slopes and logit_options.covariates is None:
            raise LotusError(
                "node_slopes=True needs slopes, but covariates=None fits none. "
                'Use covariates="all" or node_slopes=False.'
            )
        n_boot = check_selection(selection, n_boot)
        is_weighted = self._encoded.sampling_weights is not None
        parameters = HybridParameters(
            logit_options,
            check_choice("prune_on", prune_on, ("hybrid", "tree")),
            options.min_leaf or _DEFAULT_MIN_LEAF,
            is_weighted,
            resolve_cov_type(cov_type, groups, is_weighted),
            selection=resolve_selection(selection, n_boot),
            n_boot=n_boot,
            seed=options.seed,
        )
        missing_splits = check_boolean("missing_splits", missing_splits)

        encoder, encoded = self._encoder, self._encoded
        rows = exclude_zero_weight_rows(encoded)
        if validation is not None:
            rows = _concatenate_rows(rows, self._encode_validation_rows(validation))
        row_count = len(encoded.y)
        if groups is not None:
            clusters = _encode_pooled_clusters(
                self._frame, validation, groups, rows.used
            )
            rows = replace(rows, clusters=clusters)
            encoded = replace(encoded, clusters=clusters[:row_count])
        sample = pooled_sample = self._aggregate_rows(rows)
        if selection == "honest":
            search_counts, estimation_counts = draw_half_counts(sample, options.seed)
            rows = replace(rows, counts=search_counts)
            sample = pooled_sample = self._aggregate_rows(rows)
        parameters = replace(
            parameters, clusters=ClusterSpec.from_sample(sample, groups)
        )
        if covariates and missing == "regression":
            encoder, rows = impute_logistic_regressors(encoder, rows, pooled_sample)
        if encoder is not self._encoder:
            columns = np.ascontiguousarray(rows.columns[:, :row_count])
            encoded = replace(encoded, columns=columns)
            sample = pooled_sample = aggregate_encoded_rows(encoder, rows, "data")[0]
        held_out: list[Fold] | AggregatedData = []
        if validation is not None:
            sample, held_out = _split_pooled_rows(encoder, rows, row_count)
            if held_out.cluster_count == 1:
                warn_of_single_cluster("validation")
                held_out = replace(held_out, clusters=None)
            parameters = replace(
                parameters, validation_row_count=float(held_out.counts.sum())
            )
        term_blocks = (
            make_main_effect_terms(pooled_sample, missing == "indicator")
            if covariates
            else []
        )
        terms = [term for block in term_blocks for term in block]
        check_row_count(pooled_sample, terms, logit_options)
        options = options.limit_folds_to_clusters(sample.cluster_count)
        if options.cv:
            folds = draw_folds(sample, options.cv, options.seed)
            is_expensive = (
                parameters.is_pruned_with_covariates
                and len(terms) > _MAX_TERMS_FOR_REPEATED_CV
            )
            held_out = folds[: options.cv] if is_expensive else folds
        weight_scale = WeightScale.from_sample(pooled_sample)
        level_penalty = (
            LEVEL_PENALTY * weight_scale.unit
            if parameters.is_pruned_with_covariates
            else 0.0
        )
        limits = GrowthLimits(
            parameters.min_leaf, options.max_depth, missing_splits, level_penalty
        )
        imputation = encoder.design_spec.imputation
        if imputation and not has_enough_complete_rows(imputation, pooled_sample):
            imputation = None
        hybrid_config = SubtreeScoringConfig(
            limits,
            weight_scale,
            logit_options,
            term_blocks,
            _find_incomplete_columns(encoder, pooled_sample)
            if node_slopes and logit_options.missing != "tree"
            else (),
            imputation,
        )
        pruning_config = (
            SubtreeScoringConfig(limits, weight_scale, LogitOptions(), [])
            if prune_on == "tree"
            else hybrid_config
        )
        grown_tree, subtrees, deviance, scores = grow_and_score_subtrees(
            sample, pooled_sample, held_out, pruning_config, options.workers
        )
        path = options.choose_subtree(subtrees.n_leaves, deviance, scores)
        training = HybridTraining(
            encoded,
            pooled_sample,
            subtrees,
            rows,
            grown_tree,
            hybrid_config,
            parameters,
            search_sample=sample,
            workers=options.workers,
            model=self,
        )
        estimator = HybridEstimator(encoder, training, path)
        if selection == "honest":
            rows = replace(rows, counts=estimation_counts)
            estimator = estimator.refit_rows(encoded, rows, groups, "honest")
        return HybridResults(estimator)

    def _encode_validation_rows(self, data: Any) -> Encoded:
        is_weighted = self._encoded.sampling_weights is not None
        return exclude_zero_weight_rows(
            encode_validation(self._encoder, data, is_weighted)
        )


@reject_foreign_arguments
def cart_logit(
    formula: str,
    data: Any,
    *,
    event: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    eval_env: Any = 0,
) -> HybridModel:
    """Set up Steinberg and Cardell's hybrid of a CART and a logistic model.

    The tree finds local structure. One logistic model on all rows then has a dummy
    for each leaf, and slopes common to all leaves.

    Parameters
    ----------
    formula : str
        Such as ``"low ~ age + lwt + C(race)"``: an unmarked variable goes to both
        the logistic model, as in statsmodels, and the tree. In
        ``"low ~ age + lwt | ptl"``, the regressors precede ``|`` and the split
        variables follow it. With markers, as in
        ``"low ~ n(age) + f(lwt) + c(race)"``, ``n``, ``b``, ``s``, ``c`` and ``o``
        are split variables, and ``n``, ``b`` and ``f`` are regressors. In
        ``"yes + no ~ ..."``, the response is the counts of events and non-events.
    data : DataFrame
    event : optional
        The response value to model, if it cannot be inferred from the values.
    freq_weights : str or array, optional
        The integer frequency of each row.
    sampling_weights : str or array, optional
        Inverse probabilities of selection. Standard errors are then robust.
    offset : str or array, optional
        Added to the log-odds.
    eval_env : int or patsy.EvalEnvironment
        Where the formula's functions are looked up, as in patsy.

    Returns
    -------
    HybridModel
        Call its `fit`.

    Examples
    --------
    >>> from lotustree import cart_logit, datasets
    >>> res = cart_logit("low ~ n(age) + n(lwt) + s(ptl)", datasets.birth()).fit()
    >>> print(res.summary())  # doctest: +SKIP
    """
    return HybridModel(
        formula,
        data,
        eval_env,
        event=event,
        freq_weights=freq_weights,
        sampling_weights=sampling_weights,
        offset=offset,
    )


def _concatenate_rows(first: Encoded, second: Encoded) -> Encoded:
    def concatenate_field(name: str) -> Any:
        parts = getattr(first, name), getattr(second, name)
        return None if parts[0] is None else np.concatenate(parts, axis=-1)

    has_counts = first.counts is not None or second.counts is not None
    return Encoded(
        concatenate_field("columns"),
        concatenate_field("y"),
        np.append(first.get_counts(), second.get_counts()) if has_counts else None,
        concatenate_field("sampling_weights"),
        concatenate_field("offset"),
        first.index.append(second.index),
        source=pd.concat([first.source, second.source], ignore_index=True),
    )


def _encode_pooled_clusters(
    data: Any, validation: Any, groups: Any, is_used: np.ndarray
) -> np.ndarray:
    """Return the cluster codes of `data` and then `validation`, which share labels."""
    if validation is not None:
        if not isinstance(groups, str):
            raise LotusError(
                "validation needs clusters of its own, so give groups as the name of a "
                "column in both DataFrames, not as an array."
            )
        frames = [FrameReader(frame) for frame in (data, validation)]
        labels = [
            # The rows of a validation table are clusters apart from the training ones.
            pd.Series(-1 - np.arange(frame.row_count))
            if groups == TABLE_ROW_COLUMN and groups not in frame
            else pd.Series(frame.get_vector(groups, "groups"))
            for frame in frames
        ]
        # Each table of counts is encoded twice in turn.
        repeat_count = len(is_used) // sum(map(len, labels))
        labels = [series for series in labels for _ in range(repeat_count)]
        data = pd.DataFrame({groups: pd.concat(labels, ignore_index=True)})
    return encode_training_clusters(data, groups, is_used)


def _split_pooled_rows(
    encoder: Encoder, rows: Encoded, training_row_count: int
) -> tuple[AggregatedData, AggregatedData]:
    """Aggregate the leading training rows and the validation rows separately."""
    is_training = np.arange(len(rows.y)) < training_row_count

    def aggregate_subset(mask: np.ndarray, name: str) -> AggregatedData:
        subset = replace(rows, y=np.where(mask, rows.y, np.nan))
        return aggregate_encoded_rows(encoder, subset, name)[0]

    return (
        aggregate_subset(is_training, "data"),
        aggregate_subset(~is_training, "validation"),
    )


def _find_incomplete_columns(
    encoder: Encoder, sample: AggregatedData
) -> tuple[int, ...]:
    """Return a column for each of the formula's terms that has missing values."""
    column_by_name = {variable.name: variable.column for variable in encoder.variables}
    column_by_name |= reversed(list_term_columns(encoder))
    columns = sorted(column_by_name.values())
    return tuple(c for c in columns if sample.get_missing_mask([c]).any())
