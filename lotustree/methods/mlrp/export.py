"""An MLRP model's linear predictors in SQL."""

from lotustree.export.sql.query import QueryBuilder
from lotustree.export.sql.syntax import (
    format_case,
    format_deviation,
    format_linear_predictor,
    format_number,
)
from lotustree.methods.mlrp.record import FittedMLRPModel
from lotustree.methods.mlrp.search.estimates import Estimates


def format_log_odds(sql: QueryBuilder, model: FittedMLRPModel) -> list[str]:
    """Format each class's log-odds against the first class."""
    log_odds = _format_estimates(sql, model.estimates)
    imputation = model.encoder.design_spec.imputation
    if imputation is not None and model.imputed_estimates is not None:
        is_incomplete = f"{sql.encode_column(imputation.completeness_column)} IS NULL"
        imputed_log_odds = _format_estimates(sql, model.imputed_estimates)
        log_odds = [
            format_case([(is_incomplete, imputed)], complete, multiline=True)
            for imputed, complete in zip(imputed_log_odds, log_odds, strict=True)
        ]
    return ["0e0", *log_odds]


def _format_estimates(sql: QueryBuilder, estimates: Estimates) -> list[str]:
    intercepts, slopes = estimates.space.compute_log_odds()
    covariates = zip(estimates.columns.tolist(), estimates.means, strict=True)
    deviations = [
        format_deviation(sql.encode_column(column), mean) for column, mean in covariates
    ]

    def format_class(class_index: int) -> str:
        intercept = sql.select_by_leaf(
            lambda node_index: format_number(intercepts[node_index, class_index])
        )
        terms = zip(slopes[:, class_index], deviations, strict=True)
        return format_linear_predictor(intercept, terms)

    return [*map(format_class, range(1, intercepts.shape[1]))]
