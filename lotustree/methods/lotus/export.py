"""A LOTUS tree's linear predictor in SQL."""

from lotustree.export.sql.query import QueryBuilder
from lotustree.export.sql.syntax import (
    format_case,
    format_clip,
    format_deviation,
    format_linear_predictor,
    format_number,
)
from lotustree.methods.lotus.leaf_model import LeafModel
from lotustree.methods.lotus.record import FittedLotusModel


def format_sql_scores(model: FittedLotusModel, sql: QueryBuilder) -> list[str]:
    """Format the log-odds of the first leaf model whose required column is observed."""

    def format_leaf(node_index: int) -> str:
        branches = []
        fallbacks = model.fallback_models[node_index]
        *leaf_models, default = model.leaf_models[node_index], *fallbacks
        for leaf_model in leaf_models:
            if leaf_model.required_column < 0:
                default = leaf_model
                break
            is_observed = f"{sql.encode_column(leaf_model.required_column)} IS NOT NULL"
            branches.append((is_observed, _format_model(sql, leaf_model)))
        return format_case(branches, _format_model(sql, default), multiline=True)

    return [sql.select_by_leaf(format_leaf)]


def _format_model(sql: QueryBuilder, model: LeafModel) -> str:
    columns = zip(model.columns, model.means, *model.get_clip_limits(), strict=True)
    deviations = [
        format_deviation(format_clip(sql.encode_column(column), *limits), mean)
        for column, mean, *limits in columns
    ]
    terms = zip(model.slopes, deviations, strict=True)
    return format_linear_predictor(format_number(model.intercept), terms)
