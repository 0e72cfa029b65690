"""Each term's part of MLRP's log-odds."""

import numpy as np
import pandas as pd

from lotustree.formula.encoder import Encoded
from lotustree.methods.mlrp.record import FittedMLRPModel


def predict_class_terms(
    model: FittedMLRPModel, encoded: Encoded, leaves: np.ndarray
) -> pd.DataFrame:
    """Return the result of ``predict(which="terms")``, by class and term."""
    terms = {r.column: r.term for r in model.encoder.regressors}
    names = ["Intercept", *dict.fromkeys(terms.values())]
    log_probabilities = model.predict_log_probabilities(encoded.columns, leaves)
    parts = np.zeros((len(leaves), len(log_probabilities) - 1, len(names)))
    fits = [(model.estimates, np.arange(len(leaves)))]
    if model.imputed_estimates is not None:
        rows = model.find_incomplete_rows(encoded.columns)
        complete_rows = np.delete(fits[0][1], rows)
        fits = [(model.estimates, complete_rows), (model.imputed_estimates, rows)]
    for estimates, rows in fits:
        slopes = 2 * estimates.slopes @ (estimates.classes[1:] - estimates.classes[0]).T
        for column, mean, slope in zip(
            estimates.columns.tolist(), estimates.means, slopes, strict=True
        ):
            x = np.nan_to_num(encoded.columns[column, rows], nan=mean)
            parts[rows, :, names.index(terms[column], 1)] += np.outer(x, slope)
    parts[..., 0] = (log_probabilities[1:] - log_probabilities[0]).T - parts.sum(axis=2)
    labels = [model.class_labels[1:], names]
    columns = pd.MultiIndex(
        labels, np.indices(parts.shape[1:]).reshape(2, -1), names=["class", "term"]
    )
    return pd.DataFrame(
        parts.reshape(len(leaves), len(columns)), encoded.index, columns
    )
