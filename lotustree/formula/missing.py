"""Replace an encoder's regressors by imputed ones, with missing-value indicators."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.imputation import Imputation, MissingGroup
from lotustree.formula.imputation_models import ImputationFitter
from lotustree.formula.limits import MAX_REGRESSORS
from lotustree.formula.variables import Regressor

# An indicator must distinguish this many rows, and this proportion of all rows.
_MIN_INDICATOR_ROWS, _MIN_INDICATOR_PROPORTION = 10, 0.002
_MAX_INDICATORS = 100
_MAX_NAMED_INPUTS = 3
_SCALING_ITERATIONS = 3
# Limits the scaling where the slopes diverge, as they do under separation.
_MAX_GROUP_VARIANCE = 25.0


def add_imputed_regressors(
    encoder: Encoder,
    encoded: Encoded,
    rows: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    estimate_slopes: Callable[[np.ndarray], np.ndarray] | None = None,
    unimputed_columns: Collection[int] = (),
) -> tuple[Encoder, Encoded]:
    """Impute each regressor that is missing in `rows` by linear regression.

    Regressors keep their indices, and indicators follow them. Split variables move
    to the raw columns; see `lotustree.formula.imputation`. If no regressor is missing,
    `encoder` and `encoded` themselves are returned.

    Parameters
    ----------
    rows, counts, weights : ndarray
        The rows to learn from, their frequencies and their total weights. Those of
        an `AggregatedData` make the result independent of row order.
    estimate_slopes : callable, optional
        Maps the imputed regressors and indicators in `rows`, as regressors by rows, to
        their slopes in the log-odds: a vector, or one row for each contrast of classes.
        With slopes b and residual covariance S, incomplete rows are scaled toward the
        means by ``1 / sqrt(1 + 0.346 b'Sb)``. Without it they are not scaled.
    unimputed_columns : collection of int
        Regressors that get an indicator, but keep their missing values.
    """
    if not counts.all():
        rows, weights, counts = (v[counts > 0] for v in (rows, weights, counts))
    masks = _group_by_missing_rows(encoder, encoded.columns, rows)
    if not masks:
        return encoder, encoded
    regressor_count = len(encoder.regressors)
    indicator_groups = _select_indicator_groups(
        masks, counts, min(_MAX_INDICATORS, MAX_REGRESSORS - regressor_count)
    )
    indicator_columns = {
        group: column for column, group in enumerate(indicator_groups, regressor_count)
    }
    offset = regressor_count + len(indicator_groups) + 1
    fitter = ImputationFitter(encoder, encoded.columns, rows, counts, weights)
    groups, covariances = [], []
    for group_columns, is_missing in masks.items():
        predictors, formulas, covariance = fitter.fit_group(group_columns, is_missing)
        covariances.append(covariance)
        groups.append(
            MissingGroup(
                group_columns,
                tuple(replace(p, column=p.column + offset) for p in predictors),
                tuple(formulas),
                indicator_column=indicator_columns.get(group_columns),
            )
        )
    centers = tuple(map(fitter.compute_mean, range(regressor_count)))
    imputation = Imputation(tuple(groups), centers)
    columns = np.empty((offset + len(encoded.columns), len(encoded.y)))
    columns[offset:] = encoded.columns
    if estimate_slopes is not None:
        for _ in range(_SCALING_ITERATIONS):
            imputation.impute_columns(columns)
            # A regressor that is never observed is still NaN.
            x = np.nan_to_num(columns[: offset - 1].take(rows, 1), copy=False)
            slopes = np.atleast_2d(estimate_slopes(x))
            imputation = _update_variances(imputation, covariances, slopes)
    imputation = _remove_formulas(imputation, unimputed_columns)
    imputation.impute_columns(columns)
    return (
        _attach_imputation(encoder, imputation, indicator_groups),
        replace(encoded, columns=columns),
    )


def _group_by_missing_rows(
    encoder: Encoder, columns: np.ndarray, rows: np.ndarray
) -> dict[tuple[int, ...], np.ndarray]:
    """Map each group of partly missing regressors to its mask over `rows`."""
    groups: dict[bytes, list[int]] = {}
    minima = columns[: len(encoder.regressors)].min(axis=1)
    for column in np.flatnonzero(np.isnan(minima)).tolist():
        is_missing = np.isnan(columns[column])[rows]
        if is_missing.any() and not is_missing.all():
            groups.setdefault(is_missing.tobytes(), []).append(column)
    return {tuple(group): np.frombuffer(mask, bool) for mask, group in groups.items()}


def _select_indicator_groups(
    masks: dict[tuple[int, ...], np.ndarray], counts: np.ndarray, max_count: int
) -> list[tuple[int, ...]]:
    """Select groups by pivoted Cholesky factorization of their indicators.

    An indicator's residual sum of squares is about the number of rows that only it
    distinguishes, so rare and nearly duplicate indicators are both left out.
    """
    groups = sorted(masks, key=lambda group: -(counts @ masks[group]))
    groups = groups[: 2 * max_count]
    if not groups:
        return []
    indicators = np.array([masks[group] for group in groups], float)
    totals = indicators @ counts
    gram = (indicators * counts) @ indicators.T
    gram -= np.outer(totals, totals) / counts.sum()
    min_rows = max(_MIN_INDICATOR_ROWS, _MIN_INDICATOR_PROPORTION * counts.sum())
    selected: list[tuple[int, ...]] = []
    while len(selected) < max_count and gram.diagonal().max() >= min_rows:
        pivot = gram.diagonal().argmax()
        selected.append(groups[pivot])
        gram = gram - np.outer(gram[pivot], gram[pivot]) / gram[pivot, pivot]
    return sorted(selected)


def _update_variances(
    imputation: Imputation, covariances: Sequence[np.ndarray], slopes: np.ndarray
) -> Imputation:
    """Set each group's variance to b'Sb, averaged over the rows b of `slopes`."""
    groups = []
    for group, covariance in zip(imputation.groups, covariances, strict=True):
        group_slopes = slopes[:, group.columns]
        variance = (group_slopes @ covariance * group_slopes).sum(axis=1).mean()
        variance = float(variance.clip(0, _MAX_GROUP_VARIANCE))
        groups.append(replace(group, variance=variance))
    return replace(imputation, groups=tuple(groups))


def _remove_formulas(imputation: Imputation, columns: Collection[int]) -> Imputation:
    groups = (
        replace(g, formulas=tuple(f for f in g.formulas if f.column not in columns))
        for g in imputation.groups
    )
    return replace(imputation, groups=tuple(groups))


def _attach_imputation(
    encoder: Encoder, imputation: Imputation, indicator_groups: list[tuple[int, ...]]
) -> Encoder:
    """Return `encoder` with the column layout and the indicators of `imputation`."""
    design_spec, regressors = encoder.design_spec, list(encoder.regressors)
    columns = (
        *design_spec.columns[: len(regressors)],
        *[()] * (len(indicator_groups) + 1),
        *design_spec.columns,
    )
    existing_names = {regressor.name for regressor in regressors} | set(encoder.roles)
    for group in indicator_groups:
        name = _format_indicator_name(encoder, group)
        while name in existing_names:
            name += "_"
        existing_names.add(name)
        regressors.append(Regressor(name, name, len(regressors)))
    return replace(
        encoder,
        regressors=tuple(regressors),
        variables=tuple(
            replace(variable, column=variable.column + imputation.raw_offset)
            for variable in encoder.variables
        ),
        design_spec=replace(design_spec, columns=columns, imputation=imputation),
    )


def _format_indicator_name(encoder: Encoder, group: tuple[int, ...]) -> str:
    """Name an indicator after the inputs of its group's simplest regressors."""
    factors, columns = encoder.design_spec.factors, encoder.design_spec.columns
    inputs = [
        dict.fromkeys(name for p in columns[c] for name in factors[p.factor].inputs)
        for c in group
    ]
    min_count = min(map(len, inputs))
    names = [*{name: None for n in inputs if len(n) == min_count for name in n}]
    if len(names) > _MAX_NAMED_INPUTS:
        names[_MAX_NAMED_INPUTS:] = ["..."]
    return f"missing({', '.join(names)})"


def drop_incomplete_rows(encoder: Encoder, encoded: Encoded) -> Encoded:
    """Leave out the rows that lack a regressor, as those without a response are."""
    is_used = encoded.used
    is_missing = np.isnan(encoded.columns[: len(encoder.regressors)]) & is_used
    # A regressor that is never observed is in no model.
    is_partly_missing = is_missing.sum(axis=1) < is_used.sum()
    y = np.where(is_missing[is_partly_missing].any(axis=0), np.nan, encoded.y)
    complete = replace(encoded, y=y)
    value_count = min(len(np.unique(encoded.y[is_used])), len(encoder.classes) or 2)
    if len(np.unique(y[complete.used])) < value_count:
        raise LotusError(
            f'missing="drop" keeps {complete.used.sum():,} of {is_used.sum():,} rows, '
            'which lack a class of the response. Use missing="regression".'
        )
    return complete
