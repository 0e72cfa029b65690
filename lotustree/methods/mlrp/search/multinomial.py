"""A multinomial logistic model with no splits."""

import numpy as np

from lotustree.methods.mlrp.search.design import whiten_covariates
from lotustree.methods.mlrp.search.estimates import estimate_from_rows
from lotustree.methods.mlrp.search.growth_path import FitParameters
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.structure import Tree


def fit_multinomial(x: np.ndarray, sample: AggregatedData) -> np.ndarray:
    """Fit the root alone at full dimension, overwriting `x` ``[term, distinct row]``.

    Returns the log-odds against the first class, as ``[the intercept and then each
    term, other class]``. Every class must occur in `sample`.
    """
    class_count = int(sample.y.max()) + 1
    design = whiten_covariates(x, np.arange(len(x)), sample, class_count)
    estimates = estimate_from_rows(
        Tree.from_branchings({}),
        np.zeros_like(design.labels),
        design,
        FitParameters(class_count, class_count - 1, 1, 0, None, 0.0),
        None,
    )
    intercepts, slopes = estimates.space.compute_log_odds()
    coefficients = np.zeros((len(x) + 1, class_count))
    coefficients[0] = intercepts[0] - estimates.means @ slopes
    coefficients[estimates.columns + 1] = slopes
    return coefficients[:, 1:]
