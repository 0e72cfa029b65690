"""Fit the baseline: a main effect for every variable of the formula."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.imputation import Imputation
from lotustree.formula.limits import (
    MAX_BASELINE_LEVELS,
    MAX_REGRESSORS,
    MIN_REGRESSOR_RANGE,
)
from lotustree.formula.missing import add_imputed_regressors
from lotustree.formula.variables import Regressor, Variable
from lotustree.glm.general_family import GeneralFamily
from lotustree.glm.logistic import fit_logistic
from lotustree.glm.ridge import FamilyRidgeProblem, RidgeProblem
from lotustree.inference.rows import get_offsets
from lotustree.results.baseline import BaselineModel, get_level_indices
from lotustree.results.imputation import compute_pairwise_slopes
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.resampling import FOLD_STREAM, assign_folds, make_generator

# Maximum likelihood needs this many rows for each slope, and a dense design matrix.
_MIN_ROWS_PER_SLOPE, _MAX_DENSE_SIZE = 2, 10**8
# Folds are held out, up to `_FOLD_COUNT`, until they have this many distinct rows.
_FOLD_COUNT, _HELD_OUT_ROW_COUNT = 5, 10_000

# From a design ``[term, row]``: ``[the intercept and then each term, other class]``.
type DenseSolver = Callable[[np.ndarray, AggregatedData], np.ndarray]


class _Block(NamedTuple):
    """One variable's design columns, ``basis @ coding``.

    `coding` also converts the columns' coefficients to the variable's effects.
    """

    basis: sparse.csr_array
    coding: np.ndarray


def fit_glm_coefficients(x: np.ndarray, sample: AggregatedData) -> np.ndarray:
    """Fit the sample's family, by Firth's method under separation; a `DenseSolver`."""
    fit = fit_logistic(x, sample.y, sample.weights, sample.offset, sample.family)
    return np.append(fit.intercept - fit.slopes @ fit.centers, fit.slopes)[:, None]


def fit_baseline(
    encoder: Encoder,
    sample: AggregatedData,
    missing: str,
    solve_dense: DenseSolver = fit_glm_coefficients,
) -> BaselineModel:
    """Fit the baseline to `sample`, with the model's treatment of `missing` values.

    "regression" imputes the numeric terms by regression, with indicators, and the other
    choices by their means. "indicator" adds indicators, "impute" does not, and "drop"
    leaves the rows that lack a regressor out of the fit, unless too few would remain.
    """
    class_count = len(encoder.classes) or 2
    # Of equal columns the last is kept, which the model's imputation did not change.
    column_indices = {parts: i for i, parts in enumerate(encoder.design_spec.columns)}
    regressor_columns = [column_indices[parts] for parts in encoder.formula_columns]
    variables = _list_split_only_variables(encoder)
    factors = [v for v in variables if 0 < len(v.levels) <= MAX_BASELINE_LEVELS]
    columns = regressor_columns + [v.column for v in variables if not v.levels]
    if missing == "drop":
        term_count = len(columns) + sum(len(factor.levels) for factor in factors)
        sample = _select_complete_rows(sample, regressor_columns, term_count)

    imputation, terms = None, [sample.columns[column] for column in columns]
    if missing == "regression" and len(columns) > MAX_REGRESSORS:
        missing = "indicator"
    if missing == "regression" and sample.has_missing[columns].any():
        imputation, terms = _impute_terms(
            encoder, sample, columns, factors, solve_dense
        )
    numeric_terms = [
        _make_numeric_block(values[sample.rows], sample.weights, missing == "indicator")
        for values in terms
    ]
    has_missing_level = missing in ("regression", "indicator")
    blocks = [block for _, block in numeric_terms]
    blocks += [_make_factor_block(sample, v, has_missing_level) for v in factors]
    x = sparse.hstack(
        [
            sparse.csr_array((len(sample.rows), 0)),
            *(block.basis @ sparse.csr_array(block.coding) for block in blocks),
        ],
        "csr",
    )
    uses_ridge = _is_too_large(x.shape[1] - len(factors), sample, class_count)
    coefficients = (
        _fit_ridge_coefficients(x, sample, class_count)
        if uses_ridge
        else solve_dense(x.T.toarray("C"), sample)
    )
    stops = np.cumsum([1, *(block.coding.shape[1] for block in blocks)])
    effects = [
        block.coding @ coefficients[start:stop]
        for block, start, stop in zip(blocks, stops, stops[1:], strict=False)
    ]
    numeric_count = len(numeric_terms)
    numeric_effects = np.reshape(effects[:numeric_count], (-1, 2, class_count - 1))
    return BaselineModel(
        intercepts=coefficients[0],
        columns=np.array(columns, np.int64),
        imputation=imputation,
        means=np.array([mean for mean, _ in numeric_terms]),
        slopes=numeric_effects[:, 0],
        missing_effects=numeric_effects[:, 1],
        factor_columns=np.array([factor.column for factor in factors], np.int64),
        level_effects=tuple(effects[numeric_count:]),
        has_split_variables=True,
        omitted_variables=tuple(
            v.name for v in variables if len(v.levels) > MAX_BASELINE_LEVELS
        ),
        uses_ridge=uses_ridge,
    )


def _is_too_large(term_count: int, sample: AggregatedData, class_count: int) -> bool:
    """Return whether a design is too large for a `DenseSolver`."""
    max_slopes = min(MAX_REGRESSORS, sample.counts.sum() / _MIN_ROWS_PER_SLOPE)
    return bool(
        term_count * (class_count - 1) > max_slopes
        or term_count * len(sample.rows) > _MAX_DENSE_SIZE
    )


def _impute_terms(
    encoder: Encoder,
    sample: AggregatedData,
    columns: list[int],
    factors: list[Variable],
    solve_dense: DenseSolver,
) -> tuple[Imputation | None, list[np.ndarray]]:
    """Return `BaselineModel.imputation`, and the imputed terms and indicators."""
    raw_columns = [*columns, *(factor.column for factor in factors)]
    definitions = tuple(encoder.design_spec.columns[column] for column in raw_columns)
    encoder = replace(
        encoder,
        regressors=tuple(Regressor(str(i), str(i), i) for i in range(len(columns))),
        variables=tuple(
            replace(factor, column=i) for i, factor in enumerate(factors, len(columns))
        ),
        design_spec=replace(encoder.design_spec, columns=definitions, imputation=None),
    )
    values = sample.columns[raw_columns]
    # Imputation never reads the response or the index.
    encoded = Encoded(values, np.empty(values.shape[1]), None, None, None, None)

    def estimate_slopes(x: np.ndarray) -> np.ndarray:
        if not encoder.classes or _is_too_large(len(x), sample, len(encoder.classes)):
            return np.zeros(len(x))
        return compute_pairwise_slopes(solve_dense(x, sample)[1:])

    encoder, encoded = add_imputed_regressors(
        encoder, encoded, sample.rows, sample.counts, sample.weights, estimate_slopes
    )
    terms = encoded.columns[: len(encoder.regressors)]
    return encoder.design_spec.imputation, list(terms)


def _list_split_only_variables(encoder: Encoder) -> list[Variable]:
    """Return the split variables that have no main effect among the regressors."""
    design_spec = encoder.design_spec
    # `c(g)` and `f(C(g))` are two factors with the same values.
    main_effects = {
        (factor.inputs, frozenset(factor.levels) or factor.code)
        for parts in encoder.formula_columns
        if len(parts) == 1
        for factor in [design_spec.factors[parts[0].factor]]
    }
    return [
        variable
        for variable in encoder.variables
        for factor in [design_spec.get_column_factor(variable.column)]
        if (factor.inputs, frozenset(factor.levels) or factor.code) not in main_effects
    ]


def _select_complete_rows(
    sample: AggregatedData, columns: list[int], term_count: int
) -> AggregatedData:
    """Return the rows that have all `columns`, or `sample` if they are too few."""
    is_complete = ~sample.get_missing_mask(columns)
    has_all_classes = np.isin(sample.y, sample.y[is_complete]).all()
    has_all_classes |= not sample.family.is_binary
    row_count = sample.counts @ is_complete
    if not has_all_classes or row_count < _MIN_ROWS_PER_SLOPE * term_count:
        return sample
    return sample.select_counted_rows(sample.counts * is_complete)


def _make_numeric_block(
    values: np.ndarray, weights: np.ndarray, add_indicator: bool
) -> tuple[float, _Block]:
    """Return a term's mean and standardized block, which may have no columns."""
    is_missing = np.isnan(values)
    observed, weights = values[~is_missing], weights[~is_missing]
    mean, coding = 0.0, []
    if len(observed) and np.ptp(observed) >= MIN_REGRESSOR_RANGE:
        mean = float(np.average(observed, weights=weights))
        variance = np.average((observed - mean) ** 2, weights=weights)
        coding.append([variance**-0.5, 0.0])
    if add_indicator and is_missing.any():
        coding.append([0.0, 1.0])
    basis = np.column_stack([np.nan_to_num(values - mean), is_missing])
    return mean, _Block(sparse.csr_array(basis), np.reshape(coding, (-1, 2)).T)


def _make_factor_block(
    sample: AggregatedData, factor: Variable, add_indicator: bool
) -> _Block:
    """Return a dummy for each level. A missing value gets the levels' proportions."""
    level_count, row_count = len(factor.levels), len(sample.rows)
    indices = get_level_indices(sample.columns[factor.column, sample.rows], level_count)
    frequencies = np.bincount(indices, sample.weights, level_count + 1)
    coding = np.eye(level_count + 1)
    coding[-1, :-1] = frequencies[:-1] / (frequencies[:-1].sum() or 1.0)
    basis = sparse.csr_array(
        (np.ones(row_count), indices, np.arange(row_count + 1)),
        (row_count, level_count + 1),
    )
    has_indicator = bool(add_indicator and frequencies[-1])
    return _Block(basis, coding[:, : level_count + has_indicator])


def _fit_ridge_coefficients(
    x: sparse.csr_array, sample: AggregatedData, class_count: int
) -> np.ndarray:
    """Return coefficients as a `DenseSolver` does, under a cross-validated penalty."""
    weights = sample.weights * (sample.counts.sum() / sample.weights.sum())
    folds = assign_folds(sample, _FOLD_COUNT, make_generator(0, FOLD_STREAM))
    held_out_weights = [
        weights * (1 - fold.get_training_counts(sample) / sample.counts)
        for fold in folds[: 1 + _HELD_OUT_ROW_COUNT * _FOLD_COUNT // len(weights)]
    ]
    if sample.family.name != "logit":
        return _fit_family_ridge(x, sample, weights, held_out_weights)
    problem = RidgeProblem(x, sample.y.astype(np.intp), class_count, sample.offset)
    coefficients = problem.fit_cross_validated(weights, held_out_weights)
    return coefficients[:, 1:] - coefficients[:, :1]


def _fit_family_ridge(
    x: sparse.csr_array,
    sample: AggregatedData,
    weights: np.ndarray,
    held_out_weights: list[np.ndarray],
) -> np.ndarray:
    """Fit about the null model, with a Gaussian response in standard deviations."""
    family = sample.family
    intercept = fit_glm_coefficients(np.empty((0, len(weights))), sample)[0, 0]
    offset = intercept + get_offsets(sample, np.arange(len(weights)))
    unit = family.dispersion**0.5 if family.name == "gaussian" else 1.0
    family = GeneralFamily("gaussian") if family.name == "gaussian" else family
    problem = FamilyRidgeProblem(x, sample.y / unit, 1, offset / unit, family)
    coefficients = unit * problem.fit_cross_validated(weights, held_out_weights)
    coefficients[0] += intercept
    return coefficients
