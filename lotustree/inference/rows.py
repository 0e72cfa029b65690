"""Dense arrays for subsets of the distinct rows of aggregated data."""

from collections.abc import Iterable

import numpy as np

from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.routing import route_rows
from lotustree.tree.structure import Tree


def get_node_row_indices(tree: Tree, sample: AggregatedData) -> list[np.ndarray]:
    """Return, for each node, the indices of its distinct rows with nonzero counts."""
    row_indices = np.flatnonzero(sample.counts)
    leaf = route_rows(tree, sample.columns, sample.rows[row_indices])
    return [row_indices[rows] for rows in tree.get_node_rows(leaf)]


def select_complete_rows(
    sample: AggregatedData, row_indices: np.ndarray, columns: Iterable[int]
) -> np.ndarray:
    """Return the `row_indices` at which all `columns` are observed."""
    for column in set(columns):
        if sample.has_missing[column]:
            row_indices = row_indices[
                ~np.isnan(sample.columns[column, sample.rows[row_indices]])
            ]
    return row_indices


def build_design_matrix(
    sample: AggregatedData, row_indices: np.ndarray, columns: Iterable[int]
) -> np.ndarray:
    """Return the design matrix, terms by rows: an intercept, then `columns`."""
    rows = sample.rows[row_indices]
    return np.array([np.ones(len(rows)), *(sample.columns[c][rows] for c in columns)])


def get_offsets(sample: AggregatedData, row_indices: np.ndarray) -> np.ndarray:
    """Return the offsets at `row_indices`, or zeros if `sample` has none."""
    return (
        np.zeros(len(row_indices))
        if sample.offset is None
        else sample.offset[row_indices]
    )


def compute_regression_residuals(
    responses: np.ndarray, covariates: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return `responses` less their weighted least-squares fit on `covariates`.

    Both are columns by rows. No intercept is added, and covariates may be aliased.
    """
    scaled = covariates / np.abs(covariates).max(axis=1, keepdims=True).clip(1e-300)
    root_weights = np.sqrt(weights)
    slopes = np.linalg.lstsq((scaled * root_weights).T, (responses * root_weights).T)[0]
    return responses - slopes.T @ scaled
