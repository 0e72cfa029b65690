"""Regressors that the accurate preset derives from the formula's variables.

They do not depend on the response, so cross-validation folds can share them.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lotustree.formula.design_spec import ColumnComponent, Factor
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.variables import Regressor

# A regressor is put on a log scale if it has no negative values and this skewness.
_MIN_SKEWNESS = 2.0
# The minimum frequency at which a level gets an indicator.
_MIN_ROW_COUNT, _MIN_ROW_PROPORTION = 5, 0.005
_MAX_SHARED_REGRESSORS = 100


class _DerivedRegressor(NamedTuple):
    name: str
    term: str
    source: Factor | ColumnComponent
    values: np.ndarray


def add_derived_regressors(
    encoder: Encoder,
    encoded: Encoded,
    excluded_columns: Collection[int],
    add_shared: bool,
) -> tuple[Encoder, Encoded]:
    """Log-transform highly skewed regressors, except `excluded_columns`.

    With `add_shared`, also append indicators for the levels of variables that only
    split.
    """
    design_spec, regressor_count = encoder.design_spec, len(encoder.regressors)
    counts = encoded.used * encoded.get_counts()
    numeric_factors = {
        column: factor
        for index, factor in enumerate(design_spec.factors)
        if factor.code is None and factor.kind == "numeric"
        if (column := design_spec.find_factor_column(index)) is not None
        and column < regressor_count
    }
    log_transforms = {
        column: derived
        for column, factor in numeric_factors.items()
        if column not in excluded_columns
        and (derived := _derive_log_transform(factor, encoded.columns[column], counts))
    }
    indicators = []
    if add_shared:
        indicators = list(_derive_level_indicators(encoder, encoded, counts))
    # An input column may already have a derived name.
    existing_names = {derived.name for derived in encoder.regressors} | set(
        encoder.roles
    )
    log_transforms = {
        column: derived
        for column, derived in log_transforms.items()
        if derived.name not in existing_names
    }
    indicators = [
        derived for derived in indicators if derived.name not in existing_names
    ]
    if not log_transforms and not indicators:
        return encoder, encoded

    # A log-transformed column moves to the end, so its original can still split.
    column_count = len(design_spec.columns)
    order = [
        *range(regressor_count),
        *[None] * len(indicators),
        *range(regressor_count, column_count),
        *log_transforms,
    ]
    derived_by_column = {
        **log_transforms,
        **dict(enumerate(indicators, regressor_count)),
    }
    factors, components = [*design_spec.factors], []
    regressors, columns = [*encoder.regressors], np.empty((len(order), len(counts)))
    for column, old_column in enumerate(order):
        if column not in derived_by_column:
            components.append(design_spec.columns[old_column or 0])
            columns[column] = encoded.columns[old_column]
            continue
        name, term, source, columns[column] = derived_by_column[column]
        regressors[column : column + 1] = [Regressor(name, term, column)]
        if isinstance(source, Factor):
            factors.append(source)
            source = ColumnComponent(len(factors) - 1)
        components.append((source,))
    new_column_indices = {old_column: column for column, old_column in enumerate(order)}
    encoder = replace(
        encoder,
        variables=tuple(
            replace(v, column=new_column_indices[v.column]) for v in encoder.variables
        ),
        regressors=tuple(regressors),
        design_spec=replace(
            design_spec, factors=tuple(factors), columns=tuple(components)
        ),
    )
    input_names = {
        name for factor in factors[len(design_spec.factors) :] for name in factor.inputs
    }
    inputs = {
        factor.inputs[0]: encoded.columns[column]
        for column, factor in numeric_factors.items()
        if factor.inputs[0] in input_names
    }
    source = pd.DataFrame({**inputs, **encoded.source}, encoded.source.index)
    return encoder, replace(encoded, columns=columns, source=source)


def _derive_log_transform(
    factor: Factor, x: np.ndarray, counts: np.ndarray
) -> _DerivedRegressor | None:
    """Return ``log(x + median / 10)`` if `x` is non-negative and highly skewed."""
    is_observed = (counts > 0) & ~np.isnan(x)
    values, weights = x[is_observed], counts[is_observed]
    low, high = values.min(initial=np.inf), values.max(initial=0)
    if low < 0 or not ((low < values) & (values < high)).any():
        return None
    centred = (values - np.average(values, weights=weights)) / high
    squares = weights * centred * centred / weights.sum()
    if squares @ centred <= _MIN_SKEWNESS * squares.sum() ** 1.5:
        return None
    # The shift keeps zeros near the other small values.
    positive = values > 0
    order = np.argsort(values[positive])
    cumulative_weights = weights[positive][order].cumsum()
    median = values[positive][
        order[cumulative_weights.searchsorted(cumulative_weights[-1] / 2)]
    ]
    shift, (column,) = float(f"{median / 10:.1g}"), factor.inputs
    name = f"np.log({factor.name} + {shift:g})"
    code = f"np.log(np.maximum(Q({column!r}), 0) + {shift!r})"
    source = Factor(name, "numeric", factor.inputs, code)
    return _DerivedRegressor(
        name, factor.name, source, np.log(np.maximum(x, 0) + shift)
    )


def _derive_level_indicators(
    encoder: Encoder, encoded: Encoded, counts: np.ndarray
) -> Iterator[_DerivedRegressor]:
    """Yield indicators of frequent levels, with the mode as the reference level."""
    candidates = []
    min_frequency = max(_MIN_ROW_COUNT, _MIN_ROW_PROPORTION * counts.sum())
    regressor_factors = {
        component.factor
        for regressor in encoder.regressors
        for component in encoder.design_spec.columns[regressor.column]
    }
    regressor_inputs = {
        encoder.design_spec.factors[index].inputs for index in regressor_factors
    }
    for index, variable in enumerate(encoder.variables):
        factor = encoder.design_spec.get_column_factor(variable.column)
        if variable.role in "co" and factor.inputs not in regressor_inputs:
            codes = np.nan_to_num(encoded.columns[variable.column] + 1).astype(np.intp)
            frequencies = np.bincount(codes, counts, len(variable.levels) + 1)[1:]
            frequencies[frequencies.argmax()] = 0
            candidates += [
                (-frequencies[k], index, int(k))
                for k in np.flatnonzero(frequencies >= min_frequency)
            ]
    for index, code in sorted(
        candidate[1:] for candidate in sorted(candidates)[:_MAX_SHARED_REGRESSORS]
    ):
        variable = encoder.variables[index]
        codes = encoded.columns[variable.column]
        component = ColumnComponent(
            encoder.design_spec.columns[variable.column][0].factor, 0, ((code, 1.0),)
        )
        name = f"{variable.name}[T.{variable.levels[code]}]"
        yield _DerivedRegressor(
            name, variable.name, component, (codes == code) + codes * 0
        )
