"""Estimate the dispersion by which the solver scales a response's likelihood."""

from dataclasses import replace

import numpy as np

from lotustree.glm.general_family import GeneralFamily
from lotustree.glm.logistic import fit_logistic
from lotustree.tree.aggregation import AggregatedData

# A residual dispersion is at least this proportion of the marginal one.
_MIN_DISPERSION_RATIO = 1e-10


def estimate_dispersion(data: AggregatedData, uses_regressors: bool) -> AggregatedData:
    """Return `data` with Pearson's estimate of the dispersion in its family.

    Tolerances need only the response's scale, which the mean alone gives. AIC and
    priors need the residual dispersion, for which `uses_regressors` costs one fit.
    """
    family = data.family
    if not (isinstance(family, GeneralFamily) and family.has_dispersion):
        return data

    def compute_pearson_estimate(linear_predictor: np.ndarray) -> float:
        weights, scores = family.compute_weights_and_scores(data.y, linear_predictor)
        return float(np.average(scores**2 / weights, weights=data.weights))

    offset = np.zeros(len(data.y)) if data.offset is None else data.offset
    dispersion = compute_pearson_estimate(compute_null_predictor(data)) or 1.0
    if uses_regressors:
        x = data.columns[: len(data.regressors), data.rows]
        x = np.where(np.isnan(x), np.nan_to_num(np.fmin.reduce(x, axis=1))[:, None], x)
        scaled_family = replace(family, dispersion=dispersion)
        fit = fit_logistic(x, data.y, data.weights, offset, scaled_family)
        linear_predictor = fit.intercept + fit.slopes @ (x - fit.centers[:, None])
        total = data.weights.sum()
        residual = compute_pearson_estimate(linear_predictor + offset)
        residual *= total / max(total - 1 - fit.used.sum(), 1)
        dispersion = max(residual, _MIN_DISPERSION_RATIO * dispersion)
    return replace(data, family=replace(family, dispersion=dispersion))


def compute_null_predictor(data: AggregatedData) -> np.ndarray:
    """Return the linear predictor of an intercept and the offsets.

    For a binary response, it is that of the overall event rate.
    """
    if data.family.is_binary:
        parameters = data.family.parameter_record
        totals = data.weights @ data.y, data.weights.sum()
        return np.full(
            len(data.y), data.family.compute_null_intercept(parameters, *totals)
        )
    offset = np.zeros(len(data.y)) if data.offset is None else data.offset
    if data.family.name == "gaussian":
        return offset + np.average(data.y - offset, weights=data.weights)
    offset = offset - offset.mean()
    mean = np.average(data.y / np.exp(offset), weights=data.weights)
    return offset + np.log(max(mean, np.finfo(float).tiny))


def compute_deviance_scale(data: AggregatedData) -> float:
    """Return the order of magnitude of the null deviance per row."""
    if data.family.is_binary:
        return 1.0
    deviances = data.family.compute_deviance(data.y, compute_null_predictor(data))
    return float(np.average(deviances, weights=data.weights)) or 1.0
