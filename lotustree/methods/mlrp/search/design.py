"""The mean-imputed, whitened design matrix of the covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from lotustree.glm.aliasing import factorize_design
from lotustree.methods.mlrp.search.distance import Cells
from lotustree.tree.aggregation import AggregatedData


@dataclass(frozen=True)
class WhitenedDesign:
    """The distinct rows, with uncorrelated covariates of unit variance.

    Attributes
    ----------
    labels, counts : ndarray
        Each row's class code and frequency.
    x : ndarray
        ``whitening @ (covariates - means)``, with missing values mean-imputed.
    columns : ndarray of int
        The encoded columns used, which exclude constant and aliased ones.
    means, standard_deviations : ndarray
        By covariate.
    whitening : ndarray
        The inverse Cholesky factor of the covariates' covariance matrix.
    """

    n_classes: int
    labels: np.ndarray
    counts: np.ndarray
    x: np.ndarray
    columns: np.ndarray
    means: np.ndarray
    standard_deviations: np.ndarray
    whitening: np.ndarray

    def to_standardized(self) -> WhitenedDesign:
        """Return the design with each covariate only centred and scaled."""
        x = solve_triangular(
            self.whitening * self.standard_deviations, self.x, lower=True
        )
        return replace(self, x=x, whitening=np.diag(1 / self.standard_deviations))

    def make_cells(self, leaf_rows: Sequence[np.ndarray]) -> Cells:
        """Gather the rows of `leaf_rows`. Without covariates, a leaf is one cell."""
        rows, sizes = (
            np.concatenate(leaf_rows),
            np.array([len(rows_in_leaf) for rows_in_leaf in leaf_rows]),
        )
        cell_indices = np.arange(len(rows))
        if not len(self.x):
            cell_indices, sizes = (
                np.repeat(np.arange(len(sizes)), sizes),
                np.ones_like(sizes),
            )
        cell_count = sizes.sum()
        y = np.bincount(
            self.labels[rows] * cell_count + cell_indices,
            self.counts[rows],
            self.n_classes * cell_count,
        )
        return Cells(
            y.reshape(-1, cell_count), self.x.take(rows[:cell_count], axis=1), sizes
        )


def make_whitened_design(data: AggregatedData, class_count: int) -> WhitenedDesign:
    """Return the whitened design of the regressors of `data`."""
    columns = np.array([regressor.column for regressor in data.regressors], np.int64)
    covariates = data.columns[np.ix_(columns, data.rows)]
    return whiten_covariates(covariates, columns, data, class_count)


def make_complete_row_design(
    data: AggregatedData, class_count: int, column_count: int, is_complete: np.ndarray
) -> WhitenedDesign:
    """Return the leading columns in all rows, whitened on the rows `is_complete`."""
    x = data.columns[:column_count].take(data.rows, 1)
    design = whiten_covariates(
        np.where(is_complete, x, np.nan),
        np.arange(column_count),
        data.with_counts(data.counts * is_complete),
        class_count,
    )
    deviations = x[design.columns] - design.means[:, None]
    return replace(design, counts=data.counts, x=design.whitening @ deviations)


def whiten_covariates(
    x: np.ndarray, columns: np.ndarray, data: AggregatedData, class_count: int
) -> WhitenedDesign:
    """Centre and whiten the covariates, dropping any aliased with earlier ones.

    `x` is ``[covariate, distinct row]``, and is overwritten.
    """
    means, scales, factor, is_estimable = factorize_design(x, data.counts)
    inverse = np.eye(is_estimable.sum())
    if is_estimable.any():
        inverse = solve_triangular(
            factor[np.ix_(is_estimable, is_estimable)], inverse, lower=True
        )
    return WhitenedDesign(
        class_count,
        data.y.astype(np.int64),
        data.counts,
        inverse @ x[is_estimable],
        columns[is_estimable],
        means[is_estimable],
        (scales * np.linalg.norm(factor, axis=1))[is_estimable],
        inverse / scales[is_estimable],
    )
