"""A fitted linear predictor as design matrices times coefficients."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lotustree.glm.cluster_covariance import combine_df
from lotustree.inference.intervals import UncertainEstimates
from lotustree.results.record import FittedBinaryModel


class DesignBlock(NamedTuple):
    """The rows of one leaf that one model scores.

    Attributes
    ----------
    rows : ndarray of int
    values : ndarray
        ``[row, slope]``, in the original units, after imputation and clipping.
    is_active : ndarray of bool
        ``[row, slope]``: whether a small change in the column changes the value.
    columns, slopes : ndarray
        The encoded column and the estimate of each slope.
    intercept_indices, slope_indices : ndarray of int
        Parameter indices. The leaf's intercept is the sum of the former.
    """

    rows: np.ndarray
    values: np.ndarray
    is_active: np.ndarray
    columns: np.ndarray
    slopes: np.ndarray
    intercept_indices: np.ndarray
    slope_indices: np.ndarray

    def add_gradient(self, gradient: np.ndarray, weights: np.ndarray) -> None:
        """Add the gradient of ``weights @ linear predictor`` to `gradient`."""
        gradient[..., self.intercept_indices] += weights.sum(axis=-1, keepdims=True)
        gradient[..., self.slope_indices] += weights @ self.values


class LinearDesign[M: FittedBinaryModel](ABC):
    """The parameters are `params`, followed by those of the fallback models."""

    def __init__(self, model: M) -> None:
        self.model = model

    @abstractmethod
    def iterate_leaf_blocks(
        self, columns: np.ndarray, node_index: int
    ) -> Iterator[DesignBlock]:
        """Yield the blocks of the rows `columns`, which one leaf scores."""

    @abstractmethod
    def list_fallback_covariances(self) -> list[np.ndarray]:
        """Return the adjusted covariance of each fallback model, in parameter order."""

    def has_disjoint_fallbacks(self, node_index: int) -> bool:
        """Return whether a leaf's model and its fallback share no training rows."""
        return False

    def is_leaf_specific(self, term: str) -> bool:
        """Return whether each leaf estimates the slopes of `term` from its own rows."""
        return False

    def iterate_blocks(
        self, columns: np.ndarray, leaves: np.ndarray
    ) -> Iterator[DesignBlock]:
        """Yield blocks that partition the rows; `leaves` has their node indices."""
        order = np.argsort(leaves, kind="stable")
        node_indices, starts = np.unique(leaves[order], return_index=True)
        for node_index, rows in zip(
            node_indices.tolist(), np.split(order, starts)[1:], strict=True
        ):
            for block in self.iterate_leaf_blocks(columns.take(rows, 1), node_index):
                yield block._replace(rows=rows[block.rows])

    @cached_property
    def _covariance(self) -> np.ndarray:
        return self.model.build_covariance_matrix()

    @cached_property
    def _fallback_covariance(self) -> sparse.csr_array:
        matrices = [np.zeros((0, 0)), *self.list_fallback_covariances()]
        return sparse.block_diag(list(map(sparse.coo_array, matrices)), "csr")

    @cached_property
    def _df(self) -> np.ndarray:
        return self.model.coefficient_estimates.df

    @property
    def parameter_count(self) -> int:
        """The length of a gradient."""
        return len(self._covariance) + self._fallback_covariance.shape[0]

    def count_overlap(
        self, columns: np.ndarray, node_index: int, weights: np.ndarray
    ) -> float:
        """Return the weight of a leaf's rows that inform both of its models."""
        if self.has_disjoint_fallbacks(node_index):
            return 0.0
        return sum(
            weights[block.rows].sum()
            for block in self.iterate_leaf_blocks(columns, node_index)
            if block.intercept_indices[0] < len(self._covariance)
        )

    def apply_delta_method(
        self, values: np.ndarray, gradients: np.ndarray, overlap: np.ndarray | float
    ) -> UncertainEstimates:
        """Return `values` with the errors that ``gradients[value, parameter]`` imply.

        The variance is ``a² + b² + 2 sqrt(overlap) a b``, where a and b are the errors
        from `params` and from the fallback models. An estimate from a proportion
        `overlap` of the rows has that correlation with the one from all rows.
        """
        primary, fallback = np.hsplit(gradients, [len(self._covariance)])
        a, b = (
            np.sqrt(np.maximum(((part @ covariance) * part).sum(axis=1), 0))
            for part, covariance in (
                (primary, self._covariance),
                (fallback, self._fallback_covariance),
            )
        )
        return UncertainEstimates(
            values,
            np.sqrt(a**2 + b**2 + 2 * np.sqrt(overlap) * a * b),
            combine_df(primary**2 * self._covariance.diagonal(), self._df),
        )
