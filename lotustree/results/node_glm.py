"""Reported models: statsmodels' GLM, started at the search's estimates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.generalized_linear_model import GLM

from lotustree.glm.cluster_covariance import ClusteredRegression
from lotustree.glm.covariance import (
    compute_sandwich,
    compute_score_variance,
    divide_or_zero,
)
from lotustree.glm.family import LOGIT, Family
from lotustree.glm.firth import add_firth_pseudo_counts
from lotustree.glm.profiled_information import ProfiledInformation, RowGroups
from lotustree.results.families import make_statsmodels_family

# statsmodels loses digits on a column whose mean is this many standard deviations.
_MAX_MEAN_TO_SD_RATIO = 1e4
# The least scale, relative to the whole sample's; a smaller one is rounding error.
_MIN_SCALE_RATIO = 1e-30
# A row with a greater leverage determines a coefficient, and has no usable residual.
_MAX_LEVERAGE = 0.99


@dataclass(frozen=True)
class GLMData:
    """The data of a GLM, other than its design matrix.

    Attributes
    ----------
    y : ndarray or Series
    counts, var_weights, offset : ndarray or None
        statsmodels' `freq_weights`, `var_weights` and `offset`.
    clusters : ndarray of int, or None
    family : Family
    """

    y: Any
    counts: np.ndarray | None = None
    var_weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    clusters: np.ndarray | None = None
    family: Family = LOGIT


def fit_glm(
    design: Any,
    data: GLMData,
    start: np.ndarray,
    *,
    firth: bool = False,
    hold: bool = False,
    cov_type: str = "nonrobust",
) -> Any:
    """Return the `GLMResults` of a model with a full-rank `design`.

    Parameters
    ----------
    design : DataFrame or ndarray
        Rows by columns, the intercept first.
    data : GLMData
    start : ndarray
        Starting values, which must be close to the estimates.
    firth : bool
        Report Firth's estimates, with the deviance and information of the observed
        response.
    hold : bool
        Report `start` as the estimates, without iterating.
    cov_type : {"nonrobust", "HC0", "HC3", "survey", "cluster"}
        HC3 divides each residual by 1 minus its leverage. ``"survey"`` is HC0 times
        n / (n - 1), as in R's ``survey::svyglm``.
    """
    # statsmodels may take the log of a probability that has underflowed.
    with np.errstate(all="ignore"):
        model = _make_glm(design, data.y, data, data.var_weights)
        if firth and data.family.name == "logit":
            start = _run_newton(_make_firth_glm(model, data, start), start, 1).params
        results = _run_newton(model, np.asarray(start), 0 if firth or hold else 20)
        if data.family.has_dispersion:
            results._results.scale = _estimate_scale(results._results, data.family)
        if cov_type != "nonrobust":
            unwrapped = results._results
            unwrapped.cov_params_default = _compute_robust_covariance(
                unwrapped, data, cov_type, firth
            )
            unwrapped.cov_type = cov_type
            unwrapped.cov_kwds = {
                "description": f"Standard errors are robust ({cov_type})."
            }
    return results


def make_clustered_regression(
    results: Any, clusters: np.ndarray
) -> ClusteredRegression:
    """Return the working regression of `GLMResults` whose covariance is model-based."""
    model, params = results.model, results.params
    family, weights = model.family, model.freq_weights * model.var_weights
    with np.errstate(all="ignore"):
        mean = model.predict(params)
        working_weights = weights * family.weights(mean) / results.scale
        working_residuals = (model.endog - mean) * family.link.deriv(mean)
    return ClusteredRegression(
        model.exog.__getitem__,
        working_weights,
        working_weights * working_residuals,
        clusters,
        results.cov_params(),
    )


def build_labeled_design(
    x: np.ndarray, names: Sequence[str], index: pd.Index
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a labeled design matrix, and the center of each regressor.

    `x` is regressors by rows. A column is centered only if its mean is extreme
    relative to its standard deviation, and then its label shows the center.
    """
    mean = x.mean(axis=1)
    centers = np.where(np.abs(mean) > _MAX_MEAN_TO_SD_RATIO * x.std(axis=1), mean, 0.0)
    labels = [
        f"{name} {'-' if center > 0 else '+'} {abs(center)!r}" if center else name
        for name, center in zip(names, centers.tolist(), strict=True)
    ]
    columns = pd.Index(["Intercept", *labels])
    return pd.DataFrame(build_centered_design(x, centers), index, columns), centers


def build_centered_design(x: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return a constant and then ``x - centers``, as rows by columns."""
    design = np.ones((len(x) + 1, x.shape[1]))
    np.subtract(x, centers[:, None], out=design[1:])
    return design.T


class _FullRankGLM(GLM):
    """A GLM that skips the rank estimate, which fails on badly scaled columns."""

    def initialize(self) -> None:
        self.df_model = self.exog.shape[1] - 1
        weights = self.freq_weights
        self.wnobs = len(self.exog) if weights is None else weights.sum()
        self.df_resid = self.wnobs - self.df_model - 1


# Summaries print the name of the model's class.
_FullRankGLM.__name__ = "GLM"


def _make_glm(
    design: Any, y: Any, data: GLMData, var_weights: np.ndarray | None
) -> GLM:
    return _FullRankGLM(
        y,
        design,
        make_statsmodels_family(data.family),
        offset=data.offset,
        freq_weights=data.counts,
        var_weights=var_weights,
        hasconst=True,
    )


def _run_newton(model: GLM, start: np.ndarray, max_iterations: int) -> Any:
    return model.fit(
        start,
        maxiter=max_iterations,
        method="newton",
        max_start_irls=0,
        scale=1.0,  # its estimate would be 0 in an exact fit
        cov_type="eim",
        optim_hessian="eim",
        ridge_factor=0,
        warn_convergence=False,
    )


def _estimate_scale(results: Any, family: Family) -> float:
    """Return Pearson's estimate of the dispersion, which is kept above 0."""
    model = results.model
    model.scaletype = None
    scale = results.pearson_chi2 / max(model.df_resid, 1)
    return max(float(scale), _MIN_SCALE_RATIO * family.dispersion)


def _make_firth_glm(model: GLM, data: GLMData, start: np.ndarray) -> GLM:
    """Return the GLM whose maximum is Firth's estimate, given that as `start`."""
    y, weights = model.endog, model.freq_weights * model.var_weights
    information = ProfiledInformation(
        model.exog.T[1:],
        y,
        weights,
        linear_predictor=model.predict(start, which="linear"),
        groups=RowGroups(np.array([0, len(y)])),
    )
    y, weights = add_firth_pseudo_counts(y, weights, information.compute_leverages())
    return _make_glm(model.exog, y, data, divide_or_zero(weights, model.freq_weights))


def _compute_robust_covariance(
    results: Any, data: GLMData, cov_type: str, firth: bool
) -> np.ndarray:
    """Return the sandwich covariance, treating `data.counts` as repeated rows."""
    model = results.model
    linear_predictor = model.predict(results.params, which="linear")
    weights, scores = data.family.compute_weights_and_scores(
        model.endog, linear_predictor
    )
    residuals, covariance = (
        model.var_weights * scores / results.scale,
        results.cov_params(),
    )
    is_unreliable = firth
    if cov_type == "HC3":
        leverages = np.einsum("ij,ij->i", model.exog @ covariance, model.exog)
        leverages *= model.var_weights * weights / results.scale
        residuals /= 1 - np.minimum(leverages, _MAX_LEVERAGE)
        is_unreliable |= bool(leverages.max() > _MAX_LEVERAGE)
    elif cov_type == "survey":
        residuals *= np.sqrt(model.wnobs / max(model.wnobs - 1, 1))
    score_variance, has_few_clusters = compute_score_variance(
        model.exog.T * residuals,
        model.freq_weights,
        data.clusters if cov_type == "cluster" else None,
    )
    return compute_sandwich(
        np.asarray(covariance),
        score_variance,
        is_bounded_below=is_unreliable or has_few_clusters,
    )
