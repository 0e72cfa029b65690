"""Standard errors of MLRP's probabilities and marginal effects."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from lotustree.errors import LotusError
from lotustree.inference.intervals import UncertainEstimates
from lotustree.methods.mlrp.estimator import MLRPEstimator
from lotustree.methods.mlrp.record import FittedMLRPModel
from lotustree.results.marginal_effects import MarginalEffects
from lotustree.results.options import check_proportion

# The number of elements in the arrays of one chunk of rows.
_CHUNK_SIZE = 2**20


@dataclass(frozen=True)
class ClassPrediction:
    """Each class's probability with its uncertainty, as `get_prediction` returns it.

    Attributes
    ----------
    logit, logit_se : DataFrame
        The log-odds of each class against all the others, and its standard error.
    node : Series
        Each row's leaf.
    """

    logit: pd.DataFrame
    logit_se: pd.DataFrame
    node: pd.Series

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return probabilities with intervals, which are built on `logit`.

        The columns are `mean`, `mean_se`, `mean_ci_lower` and `mean_ci_upper`, each
        with a column for every class under it.
        """
        logit, se = self.logit.to_numpy(), self.logit_se.to_numpy()
        estimates = UncertainEstimates.from_normal(logit, se)
        lower, upper = estimates.compute_limits(check_proportion("alpha", alpha))
        arrays = {
            "mean": expit(logit),
            "mean_se": expit(logit) * expit(-logit) * se,
            "mean_ci_lower": expit(lower),
            "mean_ci_upper": expit(upper),
        }
        axes = self.logit.index, self.logit.columns
        return pd.concat({k: pd.DataFrame(v, *axes) for k, v in arrays.items()}, axis=1)


def _iterate_leaf_designs(
    model: FittedMLRPModel, columns: np.ndarray, leaves: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield a leaf's slice of `params`, a chunk of its rows, and their design."""
    estimates, node_rows = model.estimates, model.tree.get_node_rows(leaves)
    size = (len(estimates.classes) - 1) * (len(estimates.columns) + 1)
    step = max(_CHUNK_SIZE // (size * len(estimates.classes)), 1)
    for order, leaf in enumerate(np.flatnonzero(model.tree.is_leaf)):
        for start in range(0, len(node_rows[leaf]), step):
            rows = node_rows[leaf][start : start + step]
            x = columns[np.ix_(estimates.columns, rows)].T
            design = np.insert(np.where(np.isnan(x), estimates.means, x), 0, 1, axis=1)
            yield slice(order * size, (order + 1) * size), rows, design


def estimate_class_logits(
    model: FittedMLRPModel, columns: np.ndarray, leaves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``log(p / (1 - p))`` and its standard error, as ``[row, class]``.

    For class g, its derivative by the log-odds of class k is 1 if k is g, and
    otherwise ``-p_k / (1 - p_g)``.
    """
    log_probabilities = model.predict_log_probabilities(columns, leaves).T
    logits, variances = np.empty((2, *log_probabilities.shape))
    covariance = model.build_covariance_matrix()
    if np.isnan(covariance).any():
        raise LotusError(
            "get_prediction needs the covariances of params, which this file from "
            "release 0.1 lacks. Fit the model again, or use predict()."
        )
    identity = np.eye(log_probabilities.shape[1])
    for params, rows, design in _iterate_leaf_designs(model, columns, leaves):
        others = np.where(identity, -np.inf, log_probabilities[rows, None])
        complements = logsumexp(others, axis=2, keepdims=True)
        logits[rows] = log_probabilities[rows] - complements[..., 0]
        gradients = (identity - np.exp(others - complements))[..., 1:]
        block = covariance[params, params].reshape(
            2 * (len(identity) - 1, design.shape[1])
        )
        row_covariances = np.einsum(
            "nkls,ns->nkl", np.tensordot(design, block, (1, 1)), design
        )
        variances[rows] = ((gradients @ row_covariances) * gradients).sum(axis=2)
    return logits, np.sqrt(np.maximum(variances, 0))


def compute_class_marginal_effects(
    model: MLRPEstimator, node_index: int
) -> MarginalEffects:
    """Average ``m_g = p_g (b_g - sum(p_k b_k))`` over a node's rows, for each slope b.

    Its derivative by the log-odds of class k is ``m_g (d_gk - p_k) - p_g m_k``, for
    Kronecker's d, and that by ``b_k`` at fixed log-odds is ``p_g (d_gk - p_k)``.
    """
    sample, estimates = model.training.sample, model.estimates
    selected = model.tree.get_node_rows(model.sample_leaves)[node_index]
    columns = sample.columns.take(sample.rows[selected], 1)
    leaves = model.sample_leaves[selected]
    weights = sample.weights[selected] / sample.weights[selected].sum()
    slopes = 2 * estimates.slopes @ estimates.classes.T
    covariance, identity = model.build_covariance_matrix(), np.eye(slopes.shape[1])
    effects = np.zeros(slopes.shape)
    gradients = np.zeros((*slopes.shape, len(covariance)))
    for params, rows, design in _iterate_leaf_designs(model, columns, leaves):
        p = np.exp(
            estimates.compute_log_probabilities(columns[:, rows], leaves[rows])
        ).T
        residuals = identity - p[:, None]
        by_slope = np.einsum("n,ng,ngk->gk", weights[rows], p, residuals)
        for index, slope in enumerate(slopes):
            m = weights[rows, None] * p * (slope - (p @ slope)[:, None])
            effects[index] += m.sum(axis=0)
            by_log_odds = m[..., None] * residuals - p[..., None] * m[:, None]
            gradient = np.tensordot(by_log_odds, design, (0, 0))
            gradient[..., index + 1] += by_slope
            gradients[index, :, params] += gradient[:, 1:].reshape(len(identity), -1)
    variances = ((gradients @ covariance) * gradients).sum(axis=2)
    labels = model.class_labels, model.model_description.covariates
    return MarginalEffects(
        pd.MultiIndex.from_product(labels, names=["endog", "exog"]),
        UncertainEstimates.from_normal(effects, np.sqrt(np.maximum(variances, 0))),
    )
