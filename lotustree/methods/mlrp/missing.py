"""Impute MLRP's missing covariates."""

import numpy as np

from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.missing import add_imputed_regressors
from lotustree.methods.mlrp.search.multinomial import fit_multinomial
from lotustree.results.imputation import compute_pairwise_slopes
from lotustree.tree.aggregation import AggregatedData


def impute_covariates(
    encoder: Encoder, encoded: Encoded, sample: AggregatedData
) -> tuple[Encoder, Encoded]:
    """Call `add_imputed_regressors` with the slopes of one multinomial model."""

    def estimate_slopes(x: np.ndarray) -> np.ndarray:
        return compute_pairwise_slopes(fit_multinomial(x, sample)[1:])

    return add_imputed_regressors(
        encoder, encoded, sample.rows, sample.counts, sample.weights, estimate_slopes
    )
