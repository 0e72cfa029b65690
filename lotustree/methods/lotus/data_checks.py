"""Checks of the training data for omitted confounders."""

import numpy as np
from scipy.special import chdtrc

from lotustree.errors import warn
from lotustree.formula.variables import Variable
from lotustree.glm.logistic import fit_logistic
from lotustree.inference.rows import (
    build_design_matrix,
    compute_regression_residuals,
    get_offsets,
)
from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.workspace import QUINTILES
from lotustree.reporting.document import format_list
from lotustree.results.baseline import compute_observed_means
from lotustree.tree.aggregation import AggregatedData

_CONFOUNDING_ALPHA = 0.001


def check_confounding(sample: AggregatedData, config: SearchConfig) -> list[str]:
    """Warn, and return a note, if a split-only variable may confound the focus."""
    if config.focus is None or not (confounders := _find_confounders(sample, config)):
        return []
    focus_names = [sample.regressors[column].name for column in config.focus]
    names = [variable.name for variable in confounders]
    terms = [
        f"{'b' if variable.levels else 'n'}({variable.name})"
        for variable in confounders
    ]
    note = (
        f"The effect of {format_list(focus_names, 4)} is not adjusted "
        f"for {format_list(names, 6)}, which can bias it, being "
        f"associated with both it and the response. Write {format_list(terms, 6)}."
    )
    warn(note)
    return [note]


def _find_confounders(sample: AggregatedData, config: SearchConfig) -> list[Variable]:
    """Return the split-only variables associated with the focus and the response.

    Both are replaced by their residuals from the mean-imputed regressors. The focus
    has a test for each column, with Bonferroni's adjustment.
    """
    rows = np.flatnonzero(sample.counts)
    counts, y, offset = sample.counts[rows], sample.y[rows], get_offsets(sample, rows)
    columns = [*config.fixed_columns, *config.regressors, *config.shared_columns]
    x = build_design_matrix(sample, rows, columns)[1:]
    x = np.nan_to_num(x - compute_observed_means(x, counts)[:, None])
    fit = fit_logistic(x, y, counts, offset, sample.family)
    log_odds = fit.intercept + fit.slopes @ (x - fit.centers[:, None]) + offset
    focus, covariates = np.split(x, [len(config.focus or ())])
    focus_residuals = compute_regression_residuals(focus, covariates, counts)
    y_residuals = y - sample.family.compute_mean(log_odds)
    confounders = []
    for variable in sample.variables:
        if variable.role in "sco" and variable.column not in config.focus_variables:
            values = build_design_matrix(sample, rows, [variable.column])[1]
            groups = _assign_groups(variable, values)
            focus_pvalue = len(focus) * min(
                _test_equal_means(residuals, groups, counts)
                for residuals in focus_residuals
            )
            y_pvalue = _test_equal_means(y_residuals, groups, counts)
            if max(focus_pvalue, y_pvalue) < _CONFOUNDING_ALPHA:
                confounders.append(variable)
    return confounders


def _assign_groups(variable: Variable, values: np.ndarray) -> np.ndarray:
    """Code the levels, or the quintiles of the distinct values; missing is last."""
    distinct, codes = np.unique(values, return_inverse=True)
    if variable.levels or len(distinct) <= QUINTILES:
        return codes
    return np.where(np.isnan(values), QUINTILES, codes * QUINTILES // len(distinct))


def _test_equal_means(
    residuals: np.ndarray, groups: np.ndarray, counts: np.ndarray
) -> float:
    """Return the p-value of ``sum(n_g * mean_g**2) / variance`` as a chi-square."""
    residuals = residuals - np.average(residuals, weights=counts)
    variance = np.average(residuals**2, weights=counts)
    sizes, sums = np.bincount(groups, counts), np.bincount(groups, counts * residuals)
    has_rows = sizes > 0
    if variance == 0 or has_rows.sum() < 2:
        return 1.0
    statistic = (sums[has_rows] ** 2 / sizes[has_rows]).sum() / variance
    return float(chdtrc(has_rows.sum() - 1, statistic))
