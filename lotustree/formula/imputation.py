"""Regression imputation of the design matrix: its saved form, and its evaluation.

With imputation the encoded columns are, in order: the imputed regressors, their
missing-value indicators, the completeness column, and then every column of the
formula unchanged. These last are the *raw* columns, which splits read.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

# A normal error of variance v in the log-odds divides them by about
# sqrt(1 + ATTENUATION * v) (Zeger, Liang and Albert, 1988).
ATTENUATION = 0.346


@dataclass(frozen=True)
class ImputationPredictor:
    """A centered predictor, which is 0 where its column is missing.

    Attributes
    ----------
    column : int
        The raw column's index in the encoded columns.
    level : int or None
        A level code, if the predictor is that level's dummy.
    mean : float
    """

    column: int
    level: int | None
    mean: float


@dataclass(frozen=True)
class ImputationFormula:
    """The linear regression that imputes `column`, clipped to `low` and `high`."""

    column: int
    intercept: float
    slopes: tuple[float, ...]
    low: float
    high: float


@dataclass(frozen=True)
class MissingGroup:
    """Regressors that were missing in the same training rows.

    Attributes
    ----------
    columns : tuple of int
        The regressors. The group is missing in a row if any of them is.
    predictors : tuple of ImputationPredictor
    formulas : tuple of ImputationFormula
        A regressor without one stays missing.
    variance : float
        The variance that imputing the group leaves in the log-odds.
    indicator_column : int or None
    """

    columns: tuple[int, ...]
    predictors: tuple[ImputationPredictor, ...]
    formulas: tuple[ImputationFormula, ...]
    variance: float = 0.0
    indicator_column: int | None = None


@dataclass(frozen=True)
class Imputation:
    """How to compute the columns that precede the raw ones.

    Attributes
    ----------
    groups : tuple of MissingGroup
    centers : tuple of float
        The mean of each regressor of the formula, toward which incomplete rows are
        scaled.
    """

    groups: tuple[MissingGroup, ...]
    centers: tuple[float, ...]

    @property
    def indicator_columns(self) -> list[int]:
        """The columns of the missing-value indicators."""
        columns = (group.indicator_column for group in self.groups)
        return [column for column in columns if column is not None]

    @property
    def completeness_column(self) -> int:
        """The column that is NaN where any group is missing, and otherwise 0."""
        return len(self.centers) + len(self.indicator_columns)

    @property
    def raw_offset(self) -> int:
        """What to add to a column's index before imputation to get its raw column."""
        return self.completeness_column + 1

    def list_raw_columns(self, columns: Iterable[int]) -> set[int]:
        """Return the raw columns from which `columns` are computed."""
        offset, columns = self.raw_offset, set(columns)
        raw_columns = {column for column in columns if column >= offset}
        if raw_columns != columns:
            raw_columns |= {c + offset for c in columns if c < len(self.centers)}
            for group in self.groups:
                raw_columns |= {column + offset for column in group.columns}
                raw_columns |= {predictor.column for predictor in group.predictors}
        return raw_columns

    def impute_columns(self, columns: np.ndarray) -> None:
        """Compute the leading encoded `columns` from the raw ones, in place."""
        offset, regressor_count = self.raw_offset, len(self.centers)
        columns[:regressor_count] = columns[offset : offset + regressor_count]
        columns[regressor_count:offset] = 0
        variances = np.zeros(columns.shape[1])
        for group in self.groups:
            is_missing = np.isnan(columns[list(group.columns)]).any(axis=0)
            if not len(rows := np.flatnonzero(is_missing)):
                continue
            variances[rows] += group.variance
            columns[offset - 1, rows] = np.nan
            if group.indicator_column is not None:
                columns[group.indicator_column, rows] = 1
            x = compute_predictors(group.predictors, columns, rows)
            for formula in group.formulas:
                # Unlike a matrix product, this gives equal rows equal values.
                terms = np.array(formula.slopes)[:, None] * x
                imputed = formula.intercept + terms.sum(axis=0)
                values = columns[formula.column, rows]
                columns[formula.column, rows] = np.where(
                    np.isnan(values), imputed.clip(formula.low, formula.high), values
                )
        if len(rows := np.flatnonzero(variances)):
            scales = 1 / np.sqrt(1 + ATTENUATION * variances[rows])
            for values, center in zip(columns, self.centers, strict=False):
                values[rows] = center + scales * (values[rows] - center)


def compute_predictors(
    predictors: Sequence[ImputationPredictor], columns: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the values of `predictors` in `rows`, as predictors by rows."""
    x = np.empty((len(predictors), len(rows)))
    for deviations, predictor in zip(x, predictors, strict=True):
        values = columns[predictor.column].take(rows)
        is_missing = np.isnan(values)
        if predictor.level is not None:
            values = values == predictor.level
        deviations[:] = np.where(is_missing, 0, values - predictor.mean)
    return x
