"""The bias-reduced cluster-robust covariance (CR2), with its degrees of freedom.

The method is Bell and McCaffrey's (2002), applied to a GLM's working regression, so
it holds for any family and weights. With the terms whitened to unit information, let
cluster g have the score ``u_g`` and the information ``A_g``. Its influence is
``(I - A_g)^(-1/2) u_g``, and the covariance is the sum of the influences' outer
products. That is unbiased if the working model is true, at any number of clusters.

An eigenvalue of 1 in ``A_g`` marks a combination of terms that cluster g alone informs.
Its residual is 0, so it gets the model-based variance, with one degree of freedom.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lotustree.glm.covariance import divide_or_zero, scale_information

# An eigenvalue of a cluster's whitened information within this distance of 1 is 1.
_LEVERAGE_TOLERANCE = 1e-7
# The number of elements in a block of the design matrix.
_BLOCK_SIZE = 2**20
# The degrees of freedom allow for the correlation between the residuals of this many
# clusters, those of highest leverage. It is of the order of their leverages.
_MAX_CORRELATED_CLUSTERS = 100
# Up to this many clusters, the model-based covariance is a lower bound. Without it,
# simulated 95% intervals for a within-cluster slope covered 90% with 5 or 10 clusters.
_MAX_BOUNDED_CLUSTER_COUNT = 30


class ClusterInfluence(NamedTuple):
    """The `values` ``[cluster, term]`` by which the `clusters` move the estimates."""

    clusters: np.ndarray
    values: np.ndarray


class ClusterEstimate(NamedTuple):
    """A covariance matrix, and the reference degrees of freedom of some contrasts."""

    covariance: np.ndarray
    df: np.ndarray


class _ClusterBatch(NamedTuple):
    """Clusters of one size, on the whitened scale.

    ``factors[g].T @ factors[g]`` is ``A_g``. The rows of ``factors[g]`` are orthogonal,
    with the squared norms ``leverages[g]``.
    """

    indices: np.ndarray
    scores: np.ndarray
    factors: np.ndarray
    leverages: np.ndarray

    @property
    def is_saturated(self) -> np.ndarray:
        """Which rows of `factors` no other cluster informs."""
        return self.leverages > 1 - _LEVERAGE_TOLERANCE

    @property
    def multipliers(self) -> np.ndarray:
        """``(1 - leverages)^(-1/2)``, or 0 where `is_saturated`."""
        return np.where(self.is_saturated, np.inf, 1 - self.leverages) ** -0.5

    def compute_influence(self) -> np.ndarray:
        """Return each cluster's ``(I - A_g)^(-1/2) u_g``."""
        # (multiplier - 1) / leverage, in a form that is stable at a leverage of 0.
        multipliers = self.multipliers
        gains = np.where(self.is_saturated, -1.0, multipliers**2 / (1 + multipliers))
        projections = np.matvec(self.factors, self.scores)
        return self.scores + np.vecmat(gains * projections, self.factors)


@dataclass(frozen=True)
class ClusteredRegression:
    """A fitted GLM's working regression, whose rows are in clusters.

    For n rows and p terms, time is O(n p²) at any cluster sizes.

    Attributes
    ----------
    get_design : callable
        Maps an array of row indices to their design matrix, rows by terms.
    working_weights, residuals : ndarray
        A row x adds ``working_weight * x x'`` to the information and ``residual * x``
        to the score. Both include its frequency and sampling weights.
    clusters : ndarray of int
        The cluster code of each row.
    inverse_information : ndarray
        The model-based covariance, with any penalty. It may be singular.
    """

    get_design: Callable[[np.ndarray], np.ndarray]
    working_weights: np.ndarray
    residuals: np.ndarray
    clusters: np.ndarray
    inverse_information: np.ndarray

    def estimate_covariance(
        self, contrasts: np.ndarray, is_bounded_below: bool = False
    ) -> ClusterEstimate:
        """Return the covariance, and Satterthwaite's df for each row of `contrasts`.

        If `is_bounded_below`, no linear combination has less than its model-based
        variance. That also applies with few clusters, and with no more clusters than
        terms, where the matrix would be singular.
        """
        root, cluster_count = self._root, len(self._cluster_rows[0])
        contrasts = contrasts @ root
        norms = np.linalg.norm(contrasts, axis=1, keepdims=True)
        contrasts = divide_or_zero(contrasts, norms)
        covariance, model_based = np.zeros((2, root.shape[1], root.shape[1]))
        total, sum_of_squares = np.zeros((2, len(contrasts)))
        max_leverages = np.zeros(cluster_count)
        for batch in self._iterate_batches(np.arange(cluster_count)):
            influence = batch.compute_influence()
            saturated_factors = batch.factors[batch.is_saturated]
            covariance += influence.T @ influence
            model_based += np.tensordot(batch.factors, batch.factors, ((0, 1), (0, 1)))
            covariance += saturated_factors.T @ saturated_factors
            variances = (_multiply_rows(batch.factors, contrasts.T) ** 2).sum(axis=1)
            total += variances.sum(axis=0)
            sum_of_squares += (variances**2).sum(axis=0)
            max_leverages[batch.indices] = batch.leverages.max(axis=1)
        max_bounded_count = max(len(covariance), _MAX_BOUNDED_CLUSTER_COUNT)
        if is_bounded_below or cluster_count <= max_bounded_count:
            # `model_based` is the identity, unless the information has a penalty.
            excess, axes = np.linalg.eigh(covariance - model_based)
            covariance = model_based + axes * np.maximum(excess, 0) @ axes.T
        correlated = np.argsort(-max_leverages, kind="stable")
        sum_of_squares += self._sum_squared_covariances(
            correlated[:_MAX_CORRELATED_CLUSTERS], contrasts
        )
        df = np.maximum(divide_or_zero(total**2, sum_of_squares), 1)
        return ClusterEstimate(root @ covariance @ root.T, df)

    def compute_influence(self) -> ClusterInfluence:
        """Return the influences, whose products give covariances with other models."""
        codes = self._cluster_rows[0]
        values = np.empty((len(codes), len(self._root)))
        for batch in self._iterate_batches(np.arange(len(codes))):
            values[batch.indices] = batch.compute_influence() @ self._root.T
        return ClusterInfluence(codes, values)

    def _sum_squared_covariances(
        self, cluster_indices: np.ndarray, contrasts: np.ndarray
    ) -> np.ndarray:
        """Sum the squared covariances of distinct clusters' influences on a contrast.

        Under the working model that covariance is ``-m_g' m_h`` for the contrast c,
        where ``m_g = A_g (I - A_g)^(-1/2) c``.
        """
        batches = list(self._iterate_batches(cluster_indices))
        is_distinct = ~np.eye(len(cluster_indices), dtype=bool)
        step = max(_BLOCK_SIZE // (len(cluster_indices) * contrasts.shape[1]), 1)
        sums = []
        for block in np.split(contrasts, range(step, len(contrasts), step)):
            vectors = np.concatenate(
                [
                    block
                    @ batch.factors.mT
                    * batch.multipliers[:, None]
                    @ batch.factors
                    for batch in batches
                ]
            ).swapaxes(0, 1)
            sums.append(((vectors @ vectors.mT)[:, is_distinct] ** 2).sum(axis=1))
        return np.concatenate(sums)

    @cached_property
    def _root(self) -> np.ndarray:
        """The whitening matrix R of full column rank: ``R R'`` is the inverse."""
        scaled = scale_information(self.inverse_information)[0]
        eigenvalues, eigenvectors = np.linalg.eigh(scaled)
        is_kept = eigenvalues > np.finfo(float).eps * eigenvalues[-1]
        scales = np.sqrt(self.inverse_information.diagonal())[:, None]
        return scales * eigenvectors[:, is_kept] * np.sqrt(eigenvalues[is_kept])

    @cached_property
    def _cluster_rows(self) -> tuple[np.ndarray, ...]:
        """The distinct codes, each one's start and size, and the rows by cluster."""
        order = np.argsort(self.clusters, kind="stable")
        codes, starts, sizes = np.unique(
            self.clusters[order], return_index=True, return_counts=True
        )
        return codes, starts, sizes, order

    @cached_property
    def _total_score(self) -> np.ndarray:
        """The whitened score of all rows, which is not 0 at a penalized estimate."""
        rows, step = np.arange(len(self.clusters)), self._rows_per_block
        blocks = np.split(rows, range(step, len(rows), step))
        return sum(self.residuals[i] @ self.get_design(i) for i in blocks) @ self._root

    @property
    def _rows_per_block(self) -> int:
        return max(_BLOCK_SIZE // len(self._root), len(self._root))

    def _iterate_batches(self, cluster_indices: np.ndarray) -> Iterator[_ClusterBatch]:
        _, starts, sizes, order = self._cluster_rows
        selected_sizes = sizes[cluster_indices]
        for size in np.unique(selected_sizes).tolist():
            indices = cluster_indices[selected_sizes == size]
            step = max(self._rows_per_block // size, 1)
            for batch in np.split(indices, range(step, len(indices), step)):
                rows = order[starts[batch, None] + np.arange(size)]
                yield _ClusterBatch(batch, *self._decompose_clusters(rows))

    def _decompose_clusters(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the scores, factors and leverages of `rows` ``[cluster, member]``."""
        step, rank = self._rows_per_block, self._root.shape[1]
        # Decompose the smaller of Z Z' and Z' Z, which have the same eigenvalues.
        is_small = rows.shape[1] <= rank
        scores, gram = np.zeros((len(rows), rank)), np.zeros(())
        for block in np.split(rows, range(step, rows.shape[1], step), axis=1):
            z = (self.get_design(block.ravel()) @ self._root).reshape(*block.shape, -1)
            weights = self.working_weights[block]
            residuals = self.residuals[block] - weights * (z @ self._total_score)
            scores += np.vecmat(residuals, z)
            z *= np.sqrt(weights)[..., None]
            gram = gram + (z @ z.mT if is_small else z.mT @ z)
        leverages, axes = np.linalg.eigh(gram)
        leverages = leverages.clip(0, 1)
        factors = axes.mT @ z if is_small else axes.mT * np.sqrt(leverages)[..., None]
        return scores, factors, leverages


def _multiply_rows(stacked: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return ``stacked @ matrix`` by one BLAS call instead of one per matrix."""
    product = stacked.reshape(-1, stacked.shape[-1]) @ matrix
    return product.reshape(*stacked.shape[:-1], -1)


def combine_df(variances: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Return the df of a sum of terms with these `variances` and `df` on the last axis.

    It is their harmonic mean, weighted by variance. Unlike Welch's formula, that does
    not assume independent variance estimates, since all come from the same clusters.
    """
    total, weighted = variances.sum(axis=-1), (variances / df).sum(axis=-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(weighted > 0, total / weighted, np.inf)


def factorize_joint_covariance(influences: list[ClusterInfluence]) -> np.ndarray:
    """Return R such that ``R' R`` is the covariance of all the models' terms in turn.

    R has no more rows than there are clusters or terms, and none describes a cluster.
    """
    codes = np.unique(np.concatenate([item.clusters for item in influences]))
    edges = np.cumsum([0, *(item.values.shape[1] for item in influences)])
    step = max(_BLOCK_SIZE // edges[-1], edges[-1])
    factor = np.zeros((0, edges[-1]))
    for batch in np.split(codes, range(step, len(codes), step)):
        block = np.zeros((len(batch), edges[-1]))
        for (clusters, values), start in zip(influences, edges[:-1], strict=True):
            selected = slice(*clusters.searchsorted([batch[0], batch[-1] + 1]))
            rows = batch.searchsorted(clusters[selected])
            block[rows, start : start + values.shape[1]] = values[selected]
        factor = np.linalg.qr(np.vstack([factor, block]), mode="r")
    return factor
