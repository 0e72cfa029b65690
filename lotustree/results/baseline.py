"""The logistic model with no splits, against which a tree is evaluated."""

from dataclasses import dataclass

import numpy as np

from lotustree.export.checks import (
    MAX_CENTER,
    MAX_COEFFICIENT,
    check_array,
    check_imputation,
    check_indices,
)
from lotustree.export.codec import check_field
from lotustree.formula.encoder import Encoder
from lotustree.formula.imputation import Imputation
from lotustree.formula.limits import MAX_BASELINE_LEVELS
from lotustree.reporting.conditions import format_label
from lotustree.reporting.document import format_list


@dataclass(frozen=True)
class BaselineModel:
    """A binary or multinomial logistic model of main effects.

    The last axis of each coefficient array is the class, without the reference.

    Attributes
    ----------
    intercepts : ndarray
    columns : ndarray of int
        The encoded columns of the numeric terms.
    imputation : Imputation or None
        Imputes those terms and appends their indicators. Its raw columns are
        `columns` and then `factor_columns`.
    means, slopes, missing_effects : ndarray
        By numeric term or indicator: it contributes ``slope * (x - mean)`` to the
        log-odds, or its missing effect.
    factor_columns : ndarray of int
        The encoded columns of the split-only factors.
    level_effects : tuple of ndarray
        By factor: the contribution of each level, and then of a missing value.
    has_split_variables : bool
        False for a model that was saved in format 1, which has only the regressors.
    omitted_variables : tuple of str
        The split-only factors of over `MAX_BASELINE_LEVELS` levels.
    uses_ridge : bool
        Whether the design was too large for maximum likelihood.
    """

    intercepts: np.ndarray
    columns: np.ndarray
    imputation: Imputation | None
    means: np.ndarray
    slopes: np.ndarray
    missing_effects: np.ndarray
    factor_columns: np.ndarray
    level_effects: tuple[np.ndarray, ...]
    has_split_variables: bool
    omitted_variables: tuple[str, ...]
    uses_ridge: bool

    def get_used_columns(self) -> set[int]:
        """Return the encoded columns that `compute_log_odds` reads."""
        return {*self.columns.tolist(), *self.factor_columns.tolist()}

    def compute_log_odds(
        self, columns: np.ndarray, offset: np.ndarray | None = None
    ) -> np.ndarray:
        """Return ``[class, row]``: the log-odds against the reference class."""
        log_odds = np.repeat(self.intercepts[:, None], columns.shape[1], axis=1)
        terms = [columns[column] for column in self.columns]
        if (imputation := self.imputation) is not None:
            raw_columns = [*self.columns, *self.factor_columns]
            imputed = columns[[0] * imputation.raw_offset + raw_columns]
            imputation.impute_columns(imputed)
            terms = list(imputed[: imputation.completeness_column])
        for term, values in enumerate(terms):
            deviations = values - self.means[term]
            log_odds += np.where(
                np.isnan(deviations),
                self.missing_effects[term, :, None],
                self.slopes[term, :, None] * deviations,
            )
        for column, effects in zip(
            self.factor_columns, self.level_effects, strict=True
        ):
            log_odds += effects[get_level_indices(columns[column], len(effects) - 1)].T
        return log_odds if offset is None else log_odds + offset

    def describe_terms(self, model_name: str = "logistic") -> str:
        """Return the note on the baseline in the summary of an evaluation."""
        kind = "multinomial logistic" if len(self.intercepts) > 1 else model_name
        alias = ", logit," * (model_name == "logistic")
        note = f"The baseline{alias} is a single {kind} model, fitted to the "
        if not self.has_split_variables:
            return (
                f"{note}training data. It was saved by lotustree 0.1, so it has only "
                "the tree's regressors, and none of the variables that only split. "
                "Refit the model to compare with every variable."
            )
        note += "training data, with the regressors and a main effect for every "
        note += "variable that only splits"
        if self.omitted_variables:
            names = format_list([*map(format_label, self.omitted_variables)])
            note += f", except those of over {MAX_BASELINE_LEVELS} levels: {names}"
        if self.uses_ridge:
            note += ". Because of its size it has a cross-validated ridge penalty"
        return f"{note}."

    def check_parameters(self, encoder: Encoder) -> None:
        """Raise unless the loaded parameters give finite log-odds."""
        key, contrast_count = "baseline_model", (len(encoder.classes) or 2) - 1
        column_count, term_count = len(encoder.design_spec.columns), self.columns.size
        check_field(term_count + len(self.level_effects) <= column_count, key)
        check_indices(self.columns, (term_count,), key, column_count)
        if (imputation := self.imputation) is not None:
            check_field(len(imputation.centers) == term_count, key)
            raw_count = term_count + len(self.level_effects)
            check_imputation(imputation, imputation.raw_offset + raw_count)
            term_count = imputation.completeness_column
        check_array(self.means, (term_count,), key, max_magnitude=MAX_CENTER)
        check_array(self.factor_columns, (len(self.level_effects),), key, "i")
        level_counts = {v.column: len(v.levels) for v in encoder.variables if v.levels}
        check_field(level_counts.keys() >= {*self.factor_columns.tolist()}, key)
        for values, shape in (
            (self.intercepts, ()),
            (self.slopes, (term_count,)),
            (self.missing_effects, (term_count,)),
            *(
                (effects, (level_counts[column] + 1,))
                for column, effects in zip(
                    self.factor_columns.tolist(), self.level_effects, strict=True
                )
            ),
        ):
            check_array(
                values, (*shape, contrast_count), key, max_magnitude=MAX_COEFFICIENT
            )


def get_level_indices(codes: np.ndarray, level_count: int) -> np.ndarray:
    """Return a factor's `codes` as integers, with `level_count` for a missing value."""
    return np.fmin(codes, level_count).astype(np.intp)


def compute_observed_means(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of the observed values in each row of `x`, or NaN."""
    is_observed = ~np.isnan(x)
    total_weight = is_observed @ weights
    return (
        np.where(is_observed, x, 0)
        @ weights
        / np.where(total_weight > 0, total_weight, np.nan)
    )
