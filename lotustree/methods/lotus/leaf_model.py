"""A leaf's model, and prediction from a chain of such models.

A chain is a leaf's model followed by its fallback models. A row is scored by the
first whose required column is observed, or else by the last.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lotustree.glm.cluster_covariance import combine_df
from lotustree.methods.lotus.search.model_arrays import (
    MODEL_DTYPE,
    SLOPE_DTYPE,
    NodeModels,
)
from lotustree.results.node_glm import build_centered_design
from lotustree.tree.aggregation import AggregatedData


@dataclass(frozen=True)
class LeafModel:
    """A linear predictor: ``intercept + slopes @ (x[columns] - means)``.

    Attributes
    ----------
    covariance : ndarray
        Of the intercept and the slopes, not adjusted for model selection.
    required_column : int
        The column that must be observed to use this model, or -1. Any other
        missing regressor is mean-imputed.
    clip_bounds : ndarray or None
        The lower and upper limits of the leaf-specific regressors of a penalized
        model. The regressors after those have slopes that all leaves share.
    df : ndarray or None
        With clusters, the reference degrees of freedom of the intercept, the slopes,
        and lastly the intercept at zero.
    """

    columns: tuple[int, ...]
    intercept: float
    slopes: np.ndarray
    means: np.ndarray
    covariance: np.ndarray
    required_column: int = -1
    clip_bounds: np.ndarray | None = None
    df: np.ndarray | None = None

    def get_uncentered_df(self) -> np.ndarray:
        """Return the degrees of freedom of the intercept at zero and the slopes."""
        if self.df is None:
            return np.full(len(self.columns) + 1, np.inf)
        return np.append(self.df[-1], self.df[1:-1])

    def get_clip_limits(self) -> np.ndarray:
        """Return each regressor's lower and upper limit, infinite if unclipped."""
        limits = np.tile([[-np.inf], [np.inf]], len(self.columns))
        if self.clip_bounds is not None:
            limits[:, : self.clip_bounds.shape[1]] = self.clip_bounds
        return limits

    def build_uncentering_matrix(self) -> np.ndarray:
        """Return the matrix that moves the intercept from `means` to zero."""
        transform = np.eye(len(self.columns) + 1)
        transform[0, 1:] = -self.means
        return transform

    def compute_uncentered(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the intercept at zero and the slopes, and their covariance."""
        transform = self.build_uncentering_matrix()
        params = transform @ np.append(self.intercept, self.slopes)
        return params, transform @ self.covariance @ transform.T


class SharedEffects(NamedTuple):
    """The contribution of the terms in ``shared()``: ``slopes @ (x - means)``."""

    columns: np.ndarray
    slopes: np.ndarray
    means: np.ndarray

    def compute_offset(self, x: np.ndarray) -> np.ndarray:
        """Return it for the values `x` of `columns`; a missing one is at its mean."""
        return self.slopes @ np.nan_to_num(x - self.means[:, None])

    def add_to_offset(self, sample: AggregatedData) -> AggregatedData:
        """Return `sample` with the contribution added to its offsets."""
        offset = self.compute_offset(sample.columns[np.ix_(self.columns, sample.rows)])
        return replace(
            sample, offset=offset if sample.offset is None else offset + sample.offset
        )


def pack_leaf_models(
    chains: Mapping[int, Sequence[LeafModel]], node_count: int
) -> NodeModels:
    """Pack each leaf's model and fallback models into arrays for compiled code."""
    first_indices = np.zeros(node_count, np.int64)
    models: list[tuple] = []
    slopes: list[tuple] = []
    for node_index, chain in chains.items():
        first_indices[node_index] = len(models)
        for leaf_model in chain:
            slope_range = len(slopes), len(slopes) + len(leaf_model.columns)
            required_column = (
                -1 if leaf_model is chain[-1] else leaf_model.required_column
            )
            models.append(
                (*slope_range, required_column, False, True, leaf_model.intercept, 0.0)
            )
            slopes += zip(
                leaf_model.columns,
                leaf_model.slopes,
                leaf_model.means,
                *leaf_model.get_clip_limits(),
                strict=True,
            )
    return NodeModels(
        first_indices, np.array(models, MODEL_DTYPE), np.array(slopes, SLOPE_DTYPE)
    )


def compute_chain_se(chain: Sequence[LeafModel], x: np.ndarray) -> np.ndarray:
    """Return the standard errors of the log-odds of `x` under one leaf's `chain`."""
    variance = np.empty(x.shape[1])
    for leaf_model, rows, design in iterate_chain_designs(chain, x):
        variance[rows] = np.einsum("ij,ij->i", design @ leaf_model.covariance, design)
    return np.sqrt(np.maximum(variance, 0))


def compute_chain_df(chain: Sequence[LeafModel], x: np.ndarray) -> np.ndarray:
    """Return the degrees of freedom of the log-odds of `x` under one leaf's `chain`."""
    df = np.full(x.shape[1], np.inf)
    for leaf_model, rows, design in iterate_chain_designs(chain, x):
        if leaf_model.df is not None:
            variances = design**2 * leaf_model.covariance.diagonal()
            df[rows] = combine_df(variances, leaf_model.df[:-1])
    return df


def iterate_chain_designs(
    chain: Sequence[LeafModel], x: np.ndarray
) -> Iterator[tuple[LeafModel, np.ndarray, np.ndarray]]:
    """Yield each model of `chain`, the rows that it scores, and their design matrix."""
    remaining_rows = np.arange(x.shape[1])
    for leaf_model in chain:
        is_missing = (
            np.isnan(x[leaf_model.required_column, remaining_rows])
            if leaf_model.required_column >= 0
            else False
        )
        is_missing &= np.full(len(remaining_rows), leaf_model is not chain[-1])
        rows, remaining_rows = remaining_rows[~is_missing], remaining_rows[is_missing]
        values = x[np.ix_(leaf_model.columns, rows)].clip(
            *leaf_model.get_clip_limits()[:, :, None]
        )
        design = np.nan_to_num(build_centered_design(values, leaf_model.means))
        yield leaf_model, rows, design
        if not len(remaining_rows):
            break
