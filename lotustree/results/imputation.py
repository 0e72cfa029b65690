"""Impute the missing regressors of a logistic model."""

from collections.abc import Collection

import numpy as np

from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.imputation import Imputation
from lotustree.formula.missing import add_imputed_regressors
from lotustree.glm.logistic import fit_logistic
from lotustree.glm.sample_size import is_sufficient_subset
from lotustree.tree.aggregation import AggregatedData

IMPUTED_SLOPES_CAUTION = (
    "The complete rows are too few to estimate every coefficient, so the coefficients "
    "use imputed regressors. They can be biased if a missing regressor acts "
    "nonlinearly, and their standard errors do not allow for the imputation."
)


def has_enough_complete_rows(imputation: Imputation, sample: AggregatedData) -> bool:
    """Return whether the complete rows of `sample` can supply the reported slopes.

    They must have every class, and satisfy `is_sufficient_subset` with the rows outside
    their largest class as events. Every regressor that varies in `sample` must also
    vary in them.
    """
    is_complete = ~sample.get_missing_mask([imputation.completeness_column])
    counts = np.bincount(sample.y.astype(np.intp), sample.counts * is_complete)
    regressor_count = len(imputation.centers)
    if not counts.all() or not is_sufficient_subset(
        counts.sum() - counts.max(),
        (regressor_count + 1) * (len(counts) - 1),
        counts.sum(),
        sample.counts.sum(),
    ):
        return False
    complete_rows = sample.rows[is_complete]
    return not any(
        np.ptp(values[complete_rows]) == 0 and np.ptp(values[sample.rows]) > 0
        for values in sample.columns[:regressor_count]
    )


def compute_pairwise_slopes(slopes: np.ndarray) -> np.ndarray:
    """Convert ``[regressor, other class]`` slopes for `add_imputed_regressors`.

    The mean of b'Sb over the returned rows b is its mean over all pairs of classes,
    so it does not depend on the reference class.
    """
    by_class = np.insert(slopes.T, 0, 0.0, axis=0)
    return (by_class - by_class.mean(axis=0)) * np.sqrt(2 + 2 / slopes.shape[1])


def impute_logistic_regressors(
    encoder: Encoder,
    encoded: Encoded,
    sample: AggregatedData,
    unimputed_columns: Collection[int] = (),
) -> tuple[Encoder, Encoded]:
    """Call `add_imputed_regressors` with the slopes of one logistic model.

    `sample` aggregates `encoded`, and must be aggregated again if the encoder changes.
    """
    is_used = sample.counts > 0
    y, weights = sample.y[is_used], sample.weights[is_used]
    offset = None if sample.offset is None else sample.offset[is_used]

    def estimate_slopes(x: np.ndarray) -> np.ndarray:
        # Only a binary link attenuates the effect of an imputed value.
        if not sample.family.is_binary:
            return np.zeros(len(x))
        return fit_logistic(x, y, weights, offset).slopes

    return add_imputed_regressors(
        encoder,
        encoded,
        sample.rows,
        sample.counts,
        sample.weights,
        estimate_slopes,
        unimputed_columns,
    )
