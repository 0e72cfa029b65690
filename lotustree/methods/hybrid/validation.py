"""Validate the saved fields that are specific to the CART-logit hybrid."""

import numpy as np

from lotustree.export.checks import (
    MAX_CENTER,
    MAX_COEFFICIENT,
    MAX_COUNT,
    MAX_COVARIANCE,
    check_array,
    check_range,
    check_reference_df,
    check_selection_adjustment,
    check_split,
)
from lotustree.export.codec import check_field
from lotustree.formula.encoder import Encoder
from lotustree.methods.hybrid.record import FittedHybridModel
from lotustree.methods.hybrid.search.covariance import BlockCovariance
from lotustree.methods.hybrid.search.subtree_fit import HybridPredictor
from lotustree.methods.hybrid.search.terms import Term


def check_model(model: FittedHybridModel) -> None:
    """Raise unless the logistic model matches the tree and the encoder."""
    encoder, leaf_count = model.encoder, model.leaf_count
    _check_logistic_model(model.predictor, model.covariance, encoder, leaf_count)
    if model.imputed_model is not None:
        check_field(encoder.design_spec.imputation is not None, "imputed_model")
        _check_logistic_model(*model.imputed_model, encoder, leaf_count)
    for term in model.fit_statistics.aliased_terms:
        _check_term(term, encoder, leaf_count)
    _check_covariance(model.tree_covariance, 0, leaf_count)
    for values in vars(model.fit_statistics).values():
        if isinstance(values, np.ndarray):
            check_array(values, (leaf_count,), "fit_statistics", values.dtype.kind)
    check_range(model.fit_statistics.nobs, "row_counts", 0, MAX_COUNT)
    check_field((model.fit_statistics.nobs > 0).any(), "row_counts")
    for values in (model.coefficients.params, model.coefficients.bse):
        check_array(values, (len(model.coefficients.names),), "coefficients")
    check_array(model.importance, (len(encoder.variables),), "importance")
    _check_alternative_splits(model)
    sizes = dict.fromkeys(np.flatnonzero(model.tree.is_leaf).tolist(), 1)
    check_selection_adjustment(
        model.selection_adjustment, model.tree, sizes, len(model.predictor.terms)
    )


def _check_logistic_model(
    predictor: HybridPredictor,
    covariance: BlockCovariance,
    encoder: Encoder,
    leaf_count: int,
) -> None:
    term_count = len(predictor.terms)
    for term in predictor.terms:
        _check_term(term, encoder, leaf_count)
    check_array(
        predictor.slopes, (term_count,), "slopes", max_magnitude=MAX_COEFFICIENT
    )
    check_array(
        predictor.intercepts, (leaf_count,), "intercepts", max_magnitude=MAX_COEFFICIENT
    )
    check_array(
        predictor.tree_log_odds,
        (leaf_count,),
        "tree_log_odds",
        max_magnitude=MAX_COEFFICIENT,
    )
    check_array(
        predictor.uses_tree_prediction, (leaf_count,), "uses_tree_prediction", "b"
    )
    _check_covariance(covariance, term_count, leaf_count)


def _check_term(term: Term, encoder: Encoder, leaf_count: int) -> None:
    check_field(0 <= term.column < len(encoder.regressors), "column")
    column_count = len(encoder.design_spec.columns)
    check_field(
        0 <= (term.missing_condition_column or 0) < column_count,
        "missing_condition_column",
    )
    check_field(all(0 <= index < leaf_count for index in term.leaves), "leaf_indices")
    check_range(term.center, "center", -MAX_CENTER, MAX_CENTER)


def _check_covariance(
    covariance: BlockCovariance, term_count: int, leaf_count: int
) -> None:
    check_array(
        covariance.slopes,
        (term_count, term_count),
        "slope_covariance",
        max_magnitude=MAX_COVARIANCE,
    )
    check_array(
        covariance.means,
        (term_count, leaf_count),
        "term_means",
        max_magnitude=2 * MAX_CENTER,
    )
    check_array(
        covariance.cross_covariance,
        (term_count, leaf_count),
        "cross_covariance",
        max_magnitude=MAX_COEFFICIENT,
    )
    check_array(covariance.leaf_variances, (leaf_count,), "leaf_variances")
    check_range(covariance.leaf_variances, "leaf_variances", 0, MAX_COVARIANCE)
    if (clusters := covariance.clusters) is not None:
        check_array(
            clusters.between_leaves,
            (leaf_count, leaf_count),
            "between_leaf_covariance",
            max_magnitude=MAX_COVARIANCE,
        )
        check_reference_df(clusters.leaf_df, leaf_count)
        check_reference_df(clusters.slope_df, term_count)
        check_reference_df(clusters.coefficient_df, leaf_count)


def _check_alternative_splits(model: FittedHybridModel) -> None:
    variables, internal_nodes = model.encoder.variables, model.tree.get_branchings()
    for alternative in model.alternative_splits:
        check_field(0 <= alternative.variable_index < len(variables), "variable_index")
        check_field(alternative.node_number in internal_nodes, "node_number")
        check_split(alternative.split, variables[alternative.variable_index])
