"""Vary one or two variables over a grid, holding the others at a leaf's means.

Every encoded column that depends on the variable is recomputed, so a spline, a
square or an interaction gives the curve that `predict` would.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from lotustree.formula.design_spec import ColumnComponent, Factor
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.factors import compute_encoded_columns
from lotustree.formula.frames import FrameReader
from lotustree.formula.values import convert_to_numbers
from lotustree.formula.variables import Level, Regressor
from lotustree.reporting.effect_labels import get_dummy_code
from lotustree.results.baseline import compute_observed_means
from lotustree.tree.aggregation import AggregatedData


class CovariateGrid:
    """Encodes grid points. Row indices refer to the aggregated sample."""

    def __init__(
        self, encoder: Encoder, encoded: Encoded, sample: AggregatedData
    ) -> None:
        self._encoder, self._design_spec, self._sample = (
            encoder,
            encoder.design_spec,
            sample,
        )
        self._source = FrameReader(encoded.source.iloc[sample.rows])
        self._factor_values: dict[int, np.ndarray] = {}
        factors = self._design_spec.factors
        self._factor_indices = {
            f.name: i
            for i, f in enumerate(factors)
            if f.width == 1 and f.kind != "date"
        }
        inputs = [
            name for f in factors if f.code for name in self._get_numeric_inputs(f)
        ]
        self.names = list(dict.fromkeys([*self._factor_indices, *inputs]))

    def find_source_variable(self, regressor: Regressor) -> str | None:
        """Return the variable against which to plot `regressor`."""
        parts = self._design_spec.columns[regressor.column]
        if not parts:  # a missing-value indicator
            return None
        factors = [self._design_spec.factors[part.factor] for part in parts]
        factor = min(factors, key=lambda factor: factor.has_levels)
        inputs = (
            self._get_numeric_inputs(factor)
            if factor.code and not factor.has_levels
            else []
        )
        if len(inputs) == 1 or factor.width > 1:
            return next(iter(inputs), None)
        return factor.name

    def get_levels(self, name: str) -> tuple[Level, ...]:
        """Return a variable's levels, if it has any."""
        factor_index = self._factor_indices.get(name)
        return (
            ()
            if factor_index is None
            else self._design_spec.factors[factor_index].levels
        )

    def sort_level_codes(self, name: str, codes: np.ndarray) -> np.ndarray:
        """Return a nominal variable's `codes` in the order of its dummies.

        The codes are alphabetical, but the dummies follow a categorical column's own
        order, which starts with the reference.
        """
        design_spec, factor_index = self._design_spec, self._factor_indices.get(name)
        if factor_index is None or design_spec.factors[factor_index].kind != "nominal":
            return codes
        dummy_columns: dict[int | None, int] = {}
        for regressor in self._encoder.regressors:
            for part in design_spec.columns[regressor.column]:
                if part.factor == factor_index:
                    dummy_columns.setdefault(get_dummy_code(part), regressor.column)
        return np.array(sorted(codes, key=lambda code: dummy_columns.get(code, -1)))

    def get_values(self, name: str) -> np.ndarray:
        """Return a variable's numbers or level codes, with NaN if missing."""
        if name not in self._factor_indices:
            return np.asarray(convert_to_numbers(self._source[name], name), float)
        values = self._get_factor_values(self._factor_indices[name])
        return np.where(values < 0, np.nan, values) if self.get_levels(name) else values

    def is_smooth(self, name: str) -> bool:
        """Return whether values between the observed ones can be encoded."""
        return not any(
            f.has_levels for f in self._find_dependent_factors({name}).values()
        )

    def encode_grid(
        self, grids: Mapping[str, np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        """Encode the points of `grids`, with other factors at their means in `rows`."""
        sample, design_spec = self._sample, self._design_spec
        point_count, weights = (
            len(next(iter(grids.values()), [0])),
            sample.weights[rows],
        )
        means = compute_observed_means(
            sample.columns.take(sample.rows[rows], 1), weights
        )
        columns = np.repeat(means[:, None], point_count, 1)
        grid_values = {
            factor_index: self._evaluate_on_grid(factor, grids, rows)
            for factor_index, factor in self._find_dependent_factors(set(grids)).items()
        }
        for column, parts in enumerate(design_spec.columns):
            if varying_parts := tuple(
                part for part in parts if part.factor in grid_values
            ):
                columns[column] = self._multiply_parts(
                    varying_parts, grid_values, point_count
                )[0]
                if fixed_parts := tuple(
                    part for part in parts if part not in varying_parts
                ):
                    values = {
                        p.factor: self._get_factor_values(p.factor)[rows]
                        for p in fixed_parts
                    }
                    product = self._multiply_parts(fixed_parts, values, len(rows))
                    columns[column] *= compute_observed_means(product, weights)[0]
        return columns

    def _get_numeric_inputs(self, factor: Factor) -> list[str]:
        return [
            x
            for x in factor.inputs
            if self._design_spec.inputs[x].value_type == "number"
        ]

    def _find_dependent_factors(self, names: set[str]) -> dict[int, Factor]:
        return {
            factor_index: factor
            for factor_index, factor in enumerate(self._design_spec.factors)
            if names.intersection([factor.name, *factor.inputs])
        }

    def _get_factor_values(self, factor_index: int) -> np.ndarray:
        if factor_index not in self._factor_values:
            factor, sample = self._design_spec.factors[factor_index], self._sample
            if (column := self._design_spec.find_factor_column(factor_index)) is None:
                values = self._encoder.encode_factor(factor, self._source)[0]
            else:
                values = sample.columns[column, sample.rows]
                if factor.has_levels:
                    values = np.nan_to_num(values, nan=-1).astype(np.int64)
            self._factor_values[factor_index] = values
        return self._factor_values[factor_index]

    def _evaluate_on_grid(
        self, factor: Factor, grids: Mapping[str, np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        if factor.name in grids and factor.has_levels == bool(
            self.get_levels(factor.name)
        ):
            return grids[factor.name].astype(np.int64 if factor.has_levels else float)
        inputs, point_count = {}, len(next(iter(grids.values())))
        for name in factor.inputs:
            if name not in grids:
                inputs[name] = self._compute_typical_value(
                    name, rows, factor.has_levels
                ).repeat(point_count)
            elif levels := self.get_levels(name):
                inputs[name] = pd.Series([levels[int(code)] for code in grids[name]])
            else:
                inputs[name] = pd.Series(grids[name])
        frame = pd.DataFrame(
            {name: values.reset_index(drop=True) for name, values in inputs.items()}
        )
        # Where the expression is undefined the point is missing, not an error.
        return self._encoder.encode_factor(
            replace(factor, propagates_missing=False), FrameReader(frame)
        )[0]

    def _compute_typical_value(
        self, name: str, rows: np.ndarray, use_mode: bool
    ) -> pd.Series:
        """Return an input's mean if numeric, or its mode otherwise or if `use_mode`."""
        series, weights = self._source[name].iloc[rows], self._sample.weights[rows]
        if self._design_spec.inputs[name].value_type == "number" and not use_mode:
            values = np.asarray(convert_to_numbers(series, name), float)
            return pd.Series(compute_observed_means(values[None], weights))
        codes = pd.factorize(series)[0]
        totals = np.bincount(codes + 1, weights * (codes >= 0))
        return series.iloc[[int(np.argmax(codes + 1 == totals.argmax()))]]

    def _multiply_parts(
        self,
        parts: tuple[ColumnComponent, ...],
        values: Mapping[int, np.ndarray],
        point_count: int,
    ) -> np.ndarray:
        design_spec = replace(self._design_spec, columns=(parts,))
        return compute_encoded_columns(design_spec, values, point_count)  # type: ignore[arg-type]
