"""Imputed regressors and their indicators in SQL, with one formula for each."""

from collections.abc import Callable
from functools import cached_property

from lotustree.export.sql.stages import StagedSelect
from lotustree.export.sql.syntax import (
    format_case,
    format_centered,
    format_clip,
    format_coalesce,
    format_deviation,
    format_linear_predictor,
    format_number,
    format_sum,
)
from lotustree.formula.imputation import (
    ATTENUATION,
    Imputation,
    ImputationPredictor,
    MissingGroup,
)


class ImputedColumnEncoder:
    """The SQL equivalent of `Imputation.impute_columns`."""

    def __init__(
        self,
        imputation: Imputation,
        select: StagedSelect,
        encode_raw_column: Callable[[int], str],
    ) -> None:
        self._imputation, self._define_alias = imputation, select.define_alias
        self._encode_raw_column = encode_raw_column
        self._formulas = {
            formula.column: (group, formula)
            for group in imputation.groups
            for formula in group.formulas
        }
        self._indicator_groups = {g.indicator_column: g for g in imputation.groups}

    def encode_column(self, column: int) -> str:
        """Return a column that precedes the raw ones."""
        imputation = self._imputation
        if column == imputation.completeness_column:
            count = format_sum(map(self._encode_indicator, imputation.groups))
            return self._define_alias("complete", format_case([(f"{count} = 0", "0")]))
        if column in self._indicator_groups:
            return self._encode_indicator(self._indicator_groups[column])
        value = self._encode_regressor(column)
        if column in self._formulas:
            group, formula = self._formulas[column]
            predictors = map(self._encode_predictor, group.predictors)
            estimate = format_linear_predictor(
                format_number(formula.intercept),
                zip(formula.slopes, predictors, strict=True),
            )
            estimate = self._define_alias("imputed", _cast_to_double(estimate))
            value = format_coalesce(
                value, format_clip(estimate, formula.low, formula.high)
            )
        if self._scale is not None:
            center = imputation.centers[column]
            scaled = f"{self._scale} * {format_centered(value, center)}"
            value = format_sum([scaled, format_number(center)])
        return self._define_alias("regressor", value)

    @cached_property
    def _scale(self) -> str | None:
        terms = [
            (ATTENUATION * group.variance, self._encode_indicator(group))
            for group in self._imputation.groups
            if group.variance
        ]
        if not terms:
            return None
        variance = _cast_to_double(format_linear_predictor("1e0", terms))
        return self._define_alias("scale", f"1e0 / SQRT({variance})")

    def _encode_regressor(self, column: int) -> str:
        return self._encode_raw_column(column + self._imputation.raw_offset)

    def _encode_indicator(self, group: MissingGroup) -> str:
        values = map(self._encode_regressor, group.columns)
        branches = [(f"{value} IS NULL", "1e0") for value in values]
        return self._define_alias("is_missing", format_case(branches, "0e0"))

    def _encode_predictor(self, predictor: ImputationPredictor) -> str:
        value = self._encode_raw_column(predictor.column)
        if predictor.level is not None:
            value = format_case(
                [(f"{value} = {predictor.level}", "1e0"), (f"{value} >= 0", "0e0")]
            )
        return self._define_alias("predictor", format_deviation(value, predictor.mean))


def _cast_to_double(expression: str) -> str:
    # PostgreSQL's literals are of type numeric.
    return f"CAST({expression} AS DOUBLE PRECISION)"
