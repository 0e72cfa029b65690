"""A hybrid's linear predictor in SQL."""

from typing import Any

import numpy as np

from lotustree.export.sql.query import QueryBuilder
from lotustree.export.sql.syntax import (
    format_case,
    format_deviation,
    format_linear_predictor,
    format_missing_indicator,
    format_number,
    format_sum,
)
from lotustree.methods.hybrid.record import FittedHybridModel
from lotustree.methods.hybrid.search.subtree_fit import HybridPredictor
from lotustree.methods.hybrid.search.terms import Term
from lotustree.tree.structure import Tree


def format_log_odds(sql: QueryBuilder, model: FittedHybridModel) -> str:
    """Format `FittedHybridModel.compute_linear_predictor` as SQL."""
    log_odds = _format_predictor(sql, model.predictor, model.tree)
    if model.imputed_model is None or model.completeness_column is None:
        return log_odds
    condition = f"{sql.encode_column(model.completeness_column)} IS NULL"
    if model.is_imputed_leaf.any():
        condition += f" OR {_format_membership(sql, model.tree, model.is_imputed_leaf)}"
    imputed = _format_predictor(sql, model.imputed_model.predictor, model.tree)
    return format_case([(condition, imputed)], log_odds, multiline=True)


def _format_membership(sql: QueryBuilder, tree: Tree, leaves: Any) -> str:
    """Format the test for `leaves`, which are indices or a mask from the left."""
    leaf_order = np.argsort(tree.get_leaf_ranges()[0][tree.is_leaf])
    numbers = tree.numbers[tree.is_leaf][leaf_order][leaves]
    return f"{sql.node} IN ({', '.join(map(str, numbers))})"


def _format_predictor(sql: QueryBuilder, predictor: HybridPredictor, tree: Tree) -> str:
    """Format `HybridPredictor.compute_log_odds` as SQL."""
    leaf_indices = tree.get_leaf_ranges()[0]

    def format_leaf_values(values: np.ndarray) -> str:
        return sql.select_by_leaf(
            lambda node_index: format_number(values[leaf_indices[node_index]])
        )

    def format_term(term: Term) -> str:
        if term.is_missing_indicator:
            return format_missing_indicator(sql.encode_column(term.column))
        deviation = format_deviation(sql.encode_column(term.column), term.center)
        if term.leaves:
            return format_case(
                [(_format_membership(sql, tree, [*term.leaves]), deviation)], "0e0"
            )
        if term.missing_condition_column is not None:
            is_missing = f"{sql.encode_column(term.missing_condition_column)} IS NULL"
            return format_case([(is_missing, deviation)], "0e0")
        return deviation

    terms = zip(predictor.slopes, map(format_term, predictor.terms), strict=True)
    log_odds = format_linear_predictor(format_leaf_values(predictor.intercepts), terms)
    fallback_conditions = []
    if predictor.uses_tree_prediction.any():
        fallback_conditions.append(
            _format_membership(sql, tree, predictor.uses_tree_prediction)
        )
    if predictor.requires_complete_rows and predictor.terms:
        columns = dict.fromkeys(
            sql.encode_column(term.column) for term in predictor.terms
        )
        fallback_conditions.append(f"({format_sum(columns)}) IS NULL")
    if not fallback_conditions:
        return log_odds
    fallback = (
        " OR ".join(fallback_conditions),
        format_leaf_values(predictor.tree_log_odds),
    )
    return format_case([fallback], log_odds, multiline=True)
