"""CR2 and its degrees of freedom from the n-by-n matrices of Bell and McCaffrey."""

import numpy as np


def compute_dense_cr2(design, working_weights, residuals, clusters, contrasts):
    """Return the influences by cluster, the inverse information, and contrasts' df."""
    root_weights = np.sqrt(working_weights)
    x, errors = design * root_weights[:, None], residuals / root_weights
    inverse = np.linalg.inv(x.T @ x)
    annihilator = np.eye(len(x)) - x @ inverse @ x.T
    influences, loadings = {}, []
    for cluster in np.unique(clusters):
        rows = clusters == cluster
        values, vectors = np.linalg.eigh(annihilator[np.ix_(rows, rows)])
        scales = np.where(values > 1e-9, values, np.inf) ** -0.5
        operator = (
            inverse @ x[rows].T @ (vectors * scales) @ vectors.T @ annihilator[rows]
        )
        influences[cluster] = operator @ errors
        loadings.append(contrasts @ operator)
    by_contrast = np.swapaxes(loadings, 0, 1)
    eigenvalues = np.linalg.eigvalsh(by_contrast @ by_contrast.mT)
    df = eigenvalues.sum(axis=1) ** 2 / (eigenvalues**2).sum(axis=1)
    return influences, inverse, df


def compute_glm_cr2(fitted, clusters):
    """Return `compute_dense_cr2` for the coefficients of a statsmodels logit."""
    design, mean = fitted.model.exog, np.asarray(fitted.fittedvalues)
    return compute_dense_cr2(
        design,
        mean * (1 - mean),
        fitted.model.endog - mean,
        np.asarray(clusters),
        np.eye(design.shape[1]),
    )


def sum_outer_products(influences):
    return sum(np.outer(values, values) for values in influences.values())
