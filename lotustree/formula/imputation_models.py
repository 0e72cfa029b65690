"""Fit the linear regressions that impute missing regressors."""

from collections.abc import Iterator, Sequence

import numpy as np

from lotustree.formula.encoder import Encoder
from lotustree.formula.imputation import (
    ImputationFormula,
    ImputationPredictor,
    compute_predictors,
)
from lotustree.formula.limits import MIN_REGRESSOR_RANGE

_MAX_PREDICTORS = 30
_ROWS_PER_PREDICTOR = 10
# A level of a split variable is a predictor if it has this many rows, and is among
# this many most frequent levels.
_MIN_LEVEL_ROWS, _MAX_LEVELS = 20, 20
# Larger samples are thinned to about this many distinct rows for each regression.
_MAX_ROW_COUNT = 50_000
_RIDGE = 1e-7  # on standardized predictors, so that aliased ones have a solution


class ImputationFitter:
    """Regresses groups of regressors on the other regressors and split variables.

    `columns` are the encoded columns before imputation. `rows`, `counts` and `weights`
    are as for `add_imputed_regressors`.
    """

    def __init__(
        self,
        encoder: Encoder,
        columns: np.ndarray,
        rows: np.ndarray,
        counts: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self._columns, self._rows = columns, rows
        self._counts, self._weights = counts, weights / weights.mean()
        self._candidates = list(self._generate_candidates(encoder))
        self._candidate_columns = np.array([c.column for c in self._candidates], int)
        subset = _thin_indices(np.arange(len(rows)))
        x = compute_predictors(self._candidates, columns, rows[subset])
        x *= np.sqrt(self._weights[subset])
        x /= np.maximum(np.linalg.norm(x, axis=1), MIN_REGRESSOR_RANGE)[:, None]
        self._correlations = np.abs(x @ x.T)

    def fit_group(
        self, group_columns: Sequence[int], is_missing: np.ndarray
    ) -> tuple[list[ImputationPredictor], list[ImputationFormula], np.ndarray]:
        """Return a group's predictors, formulas and residual covariance.

        One formula serves every pattern of missing predictors. If a predictor is
        observed only q times as often where the group is missing as where it is
        observed, the fit minimizes the expected squared error when that predictor is
        replaced by its mean with probability 1 - q. That is a ridge penalty (Wager,
        Wang and Liang, 2013), which is infinite at q = 0.
        """
        observed_indices = np.flatnonzero(~is_missing)
        max_count = self._counts[observed_indices].sum() // _ROWS_PER_PREDICTOR
        indices = _thin_indices(observed_indices)
        retention = np.minimum(
            self._compute_observed_rates(_thin_indices(np.flatnonzero(is_missing)))
            / self._compute_observed_rates(indices).clip(1e-12),
            1,
        )
        is_target = np.isin(self._candidate_columns, group_columns)
        scores = retention * self._correlations[is_target].max(axis=0, initial=0)
        ranking = np.argsort(-scores, kind="stable")
        ranking = ranking[retention[ranking] > 0]
        selected = np.sort(ranking[: int(min(max_count, _MAX_PREDICTORS))])

        rows, weights = self._rows[indices], self._weights[indices]
        weights = weights / weights.sum()
        x = compute_predictors(
            [self._candidates[index] for index in selected], self._columns, rows
        )
        is_varying = np.ptp(x, axis=1) >= MIN_REGRESSOR_RANGE
        x, selected = x[is_varying], selected[is_varying]
        y = self._columns[np.ix_(group_columns, rows)]
        x_means, y_means = x @ weights, y @ weights
        x_scales = np.sqrt((x - x_means[:, None]) ** 2 @ weights)
        z = (x - x_means[:, None]) / x_scales[:, None]
        deviations = y - y_means[:, None]
        gram, cross = (z * weights) @ z.T, (z * weights) @ deviations.T
        # Predictors with equal rates are taken to be missing together.
        rates, shifts = retention[selected], x_means / x_scales
        penalty = (gram + np.outer(shifts, shifts)) * (rates[:, None] == rates)
        penalty *= 1 / rates - 1
        solution = np.linalg.solve(gram + penalty + _RIDGE * np.eye(len(z)), cross)
        covariance = (deviations * weights) @ deviations.T - cross.T @ solution
        slopes = solution.T / x_scales
        formulas = []
        for column, intercept, column_slopes in zip(
            group_columns, y_means - slopes @ x_means, slopes / rates, strict=True
        ):
            values = self._columns[column, self._rows[observed_indices]]
            bounds = float(values.min()), float(values.max())
            formulas.append(
                ImputationFormula(
                    column, float(intercept), tuple(column_slopes.tolist()), *bounds
                )
            )
        return [self._candidates[index] for index in selected], formulas, covariance

    def compute_mean(self, column: int) -> float:
        """Return the weighted mean of a column's observed values, or 0 if none."""
        values = self._columns[column].take(self._rows)
        is_observed = ~np.isnan(values)
        if not is_observed.any():
            return 0.0
        values = values[is_observed]
        mean = np.average(values, weights=self._weights[is_observed])
        # Rounding must not make a constant column vary when it is scaled.
        return float(mean.clip(values.min(), values.max()))

    def _compute_observed_rates(self, indices: np.ndarray) -> np.ndarray:
        """Return the weighted proportion of `indices` that have each candidate."""
        rows, weights = self._rows[indices], self._weights[indices]
        rates = {
            column: weights[~np.isnan(self._columns[column].take(rows))].sum()
            for column in set(self._candidate_columns.tolist())
        }
        return np.array([rates[c.column] for c in self._candidates]) / weights.sum()

    def _generate_candidates(self, encoder: Encoder) -> Iterator[ImputationPredictor]:
        """Yield the regressors and split variables. Dates are not numbers in SQL."""
        design_spec, regressor_count = encoder.design_spec, len(encoder.regressors)
        for column in range(regressor_count):
            yield ImputationPredictor(column, None, self.compute_mean(column))
        main_effects = {
            parts[0].factor
            for parts in design_spec.columns[:regressor_count]
            if len(parts) == 1
        }
        for variable in encoder.variables:
            column = variable.column
            if design_spec.columns[column][0].factor in main_effects:
                continue
            if variable.kind == "nominal":
                yield from self._generate_level_dummies(column)
            elif variable.kind != "date":
                yield ImputationPredictor(column, None, self.compute_mean(column))

    def _generate_level_dummies(self, column: int) -> Iterator[ImputationPredictor]:
        codes = np.nan_to_num(self._columns[column, self._rows] + 1).astype(np.intp)
        frequencies = np.bincount(codes, self._counts)[1:]
        totals = np.bincount(codes, self._weights)[1:]
        # The most frequent level is the reference.
        for level in np.argsort(-frequencies, kind="stable")[1:_MAX_LEVELS].tolist():
            if frequencies[level] >= _MIN_LEVEL_ROWS:
                mean = float(totals[level] / totals.sum())
                yield ImputationPredictor(column, level, mean)


def _thin_indices(indices: np.ndarray) -> np.ndarray:
    return indices[:: 1 + len(indices) // _MAX_ROW_COUNT]
