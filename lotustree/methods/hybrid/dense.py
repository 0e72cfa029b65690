"""The hybrid's logistic model as a statsmodels GLM with one dummy column per leaf."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.methods.hybrid.coefficients import Coefficients
from lotustree.methods.hybrid.search.covariance import BlockCovariance
from lotustree.methods.hybrid.search.subtree_fit import HybridPredictor
from lotustree.methods.hybrid.search.terms import (
    build_design_matrix,
    get_complete_mask,
    get_term_centers,
)
from lotustree.reporting.numbers import format_count
from lotustree.results.formula_glm import GLMDesignSpec, attach_design_spec
from lotustree.results.node_glm import (
    GLMData,
    build_centered_design,
    build_labeled_design,
    fit_glm,
)
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.routing import route_rows
from lotustree.tree.structure import Tree

# Limits on the design matrix's element count. statsmodels needs about 30 bytes each.
MAX_REFIT_DESIGN_SIZE, MAX_GLM_DESIGN_SIZE = 10**7, 2 * 10**8


@dataclass(frozen=True)
class DenseGlmBuilder:
    """Refits a fitted hybrid with statsmodels on a dense design matrix.

    Attributes
    ----------
    predictor, covariance, coefficients
        The fit of the block solver, which gives statsmodels' start parameters.
    leaves : ndarray of int
        The indices of the leaves in the logistic model, the reference first.
    has_fixed_params : bool
        Whether the likelihood has no finite maximum, so that statsmodels must keep
        the start parameters.
    completeness_column : int or None
        A column that is missing in the rows that the model excludes.
    """

    predictor: HybridPredictor
    covariance: BlockCovariance
    coefficients: Coefficients
    leaves: np.ndarray
    has_fixed_params: bool
    completeness_column: int | None
    cov_type: str

    def refit_coefficients(
        self, sample: AggregatedData, leaf_indices: np.ndarray
    ) -> Coefficients:
        """Return statsmodels' coefficients, or else `coefficients`.

        Those apply to a large design, and to clusters, for which statsmodels lacks CR2.
        """
        design_size = len(leaf_indices) * len(self.coefficients.names)
        if design_size > MAX_REFIT_DESIGN_SIZE or self.cov_type == "cluster":
            return self.coefficients
        row_indices = np.flatnonzero(
            self.get_included_mask(sample.columns)[sample.rows]
        )
        x = self._build_design(
            sample.columns, sample.rows[row_indices], leaf_indices[row_indices]
        )
        shift = np.append(
            np.zeros(len(self.leaves) - 1), get_term_centers(self.predictor.terms)
        )
        rows = _select_rows(sample.y[row_indices], sample, row_indices)
        glm_results = self._fit_design(build_centered_design(x, shift), rows, shift)
        origin = np.append(1.0, -shift)
        params, bse = glm_results.params.copy(), glm_results.bse.copy()
        params[0] = origin @ params
        bse[0] = np.sqrt(origin @ glm_results.cov_params() @ origin)
        return replace(self.coefficients, params=params, bse=bse)

    def build_glm_results(self, data: Encoded, tree: Tree, encoder: Encoder) -> Any:
        """Return the `GLMResults` on the unaggregated rows, with labelled columns."""
        is_used = ~np.isnan(data.y) & self.get_included_mask(data.columns)
        row_indices = np.flatnonzero(
            is_used if data.counts is None else is_used & (data.counts > 0)
        )
        row_count, column_count = len(row_indices), len(self.coefficients.names)
        if row_count * column_count > MAX_GLM_DESIGN_SIZE:
            raise LotusError(
                f"glm() needs a design matrix of {format_count(row_count)} rows by "
                f"{format_count(column_count)} columns, above the limit of "
                f"{format_count(MAX_GLM_DESIGN_SIZE)} values. Use params, bse or "
                "summary(), which do not need it, or prune() for a smaller tree."
            )
        leaf_indices = _route_to_leaves(tree, data.columns)
        x, index = (
            self._build_design(data.columns, row_indices, leaf_indices[row_indices]),
            data.index[row_indices],
        )
        frame, shift = build_labeled_design(x, self.coefficients.names[1:], index)
        del x
        y = pd.Series(data.y[row_indices], index, name=encoder.response)
        spec = GLMDesignSpec(
            encoder,
            partial(self._build_regressors, tree),
            shift,
            self._get_term_names(encoder),
        )
        return attach_design_spec(
            self._fit_design(frame, _select_rows(y, data, row_indices), shift), spec
        )

    def _build_regressors(self, tree: Tree, columns: np.ndarray) -> np.ndarray:
        """Return new rows' dummies and covariates; NaN for rows outside the model."""
        leaf_indices = _route_to_leaves(tree, columns)
        x = self._build_design(columns, np.arange(len(leaf_indices)), leaf_indices)
        x[
            :, ~(self.get_included_mask(columns) & np.isin(leaf_indices, self.leaves))
        ] = np.nan
        return x

    def _get_term_names(self, encoder: Encoder) -> list[str]:
        """Return the term of each column after the intercept. The dummies share one."""
        names, leaf_count = self.coefficients.names, len(self.leaves)
        return [name.partition("[")[0] for name in names[1:leaf_count]] + [
            encoder.regressors[term.column].term
            if term.is_shared and not term.is_missing_indicator
            else name
            for name, term in zip(names[leaf_count:], self.predictor.terms, strict=True)
        ]

    def get_included_mask(self, columns: np.ndarray) -> np.ndarray:
        """Return which of the encoded rows `columns` the logistic model includes."""
        if self.completeness_column is not None:
            return ~np.isnan(columns[self.completeness_column])
        return get_complete_mask(
            self.predictor.terms * self.predictor.requires_complete_rows, columns
        )

    def _build_design(
        self, columns: np.ndarray, rows: np.ndarray, leaf_indices: np.ndarray
    ) -> np.ndarray:
        terms = self.predictor.terms
        x = (
            build_design_matrix(terms, columns, rows, leaf_indices)
            + get_term_centers(terms)[:, None]
        )
        return np.vstack([self.leaves[1:, None] == leaf_indices, x])

    def _fit_design(self, x: Any, rows: GLMData, shift: np.ndarray) -> Any:
        """Fit the design matrix `x`, from whose columns `shift` was subtracted."""
        predictor, start_params = self.predictor, self.coefficients.params.copy()
        origin = shift[len(self.leaves) - 1 :] - get_term_centers(predictor.terms)
        start_params[0] = (
            predictor.intercepts[self.leaves[0]] + predictor.slopes @ origin
        )
        glm_results = fit_glm(
            x, rows, start_params, hold=self.has_fixed_params, cov_type=self.cov_type
        )
        if self.cov_type != "nonrobust" and self.has_fixed_params:
            # The residuals are near 0, so HC0 would give standard errors near 0.
            full_covariance = self.covariance.build_full_matrix(self.leaves, origin)
            glm_results._results.cov_params_default = full_covariance
        return glm_results


def _route_to_leaves(tree: Tree, columns: np.ndarray) -> np.ndarray:
    """Return each row's leaf index, counted from the left."""
    return tree.get_leaf_ranges()[0][route_rows(tree, columns)]


def _select_rows(
    y: Any, source: AggregatedData | Encoded, row_indices: np.ndarray
) -> GLMData:
    vectors = source.counts, source.sampling_weights, source.offset, source.clusters
    counts, weights, offset, clusters = (
        None if vector is None else vector[row_indices] for vector in vectors
    )
    return GLMData(y, counts, weights, offset, clusters)
