"""One GLM for all leaves, with leaf-specific coefficients and shared ones."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from lotustree.errors import LotusError
from lotustree.glm.covariance import scale_information
from lotustree.glm.logistic import fit_logistic
from lotustree.inference.rows import get_node_row_indices, select_complete_rows
from lotustree.methods.lotus.leaf_model import LeafModel, SharedEffects
from lotustree.methods.lotus.node_fitting import NodeFitter, select_glm_data
from lotustree.results.node_glm import (
    build_centered_design,
    fit_glm,
    make_clustered_regression,
)

_MAX_DESIGN_SIZE = 2 * 10**8


class JointModel:
    """The leaves' models in `fitter`, with the shared columns, on the same rows.

    The compiled solver gives `effects`, and statsmodels the other results.

    Attributes
    ----------
    effects : SharedEffects
        Without the columns that are aliased with those of the leaves.
    uses_firth : bool
    """

    def __init__(self, fitter: NodeFitter) -> None:
        training, grown = fitter.training, fitter.grown
        # The estimation sample's offsets may include earlier shared effects.
        sample = replace(training.estimation_sample, offset=training.sample.offset)
        shared_columns = list(training.config.shared_columns)
        self._cov_type = training.parameters.cov_type
        self._leaves = np.flatnonzero(grown.tree.is_leaf).tolist()
        row_counts = [len(rows) for rows in get_node_row_indices(grown.tree, sample)]
        blocks, leaf_rows, leaf_terms = [], [], []
        for leaf in self._leaves:
            model_index = grown.node_models.first[leaf]
            rows = fitter.select_leaf_rows(leaf, model_index)[1]
            leaf_rows.append(select_complete_rows(sample, rows, shared_columns))
            # The fitter gives an empty leaf its parent's rows, which would count twice.
            if not (len(leaf_rows[-1]) and row_counts[leaf]):
                raise LotusError(
                    f"Leaf {grown.tree.numbers[leaf]} has no row with every shared "
                    'term. Use a smaller tree, or missing="regression".'
                )
            leaf_terms.append(terms := fitter.get_terms(model_index))
            x = sample.columns[np.ix_(terms["column"], sample.rows[leaf_rows[-1]])]
            blocks.append(build_centered_design(x, terms["mean"]))
        rows, sizes = np.concatenate(leaf_rows), [block.shape[1] for block in blocks]
        _check_design_size(len(rows), sum(sizes) + len(shared_columns))
        shared = sample.columns[np.ix_(shared_columns, sample.rows[rows])]
        means = np.average(shared, axis=1, weights=sample.weights[rows])
        design = np.hstack([block_diag(*blocks), shared.T - means])
        self._data = data = select_glm_data(sample, rows)

        # By parameter: its leaf or -1, its regressor or -1, and its center.
        owners = np.repeat([*self._leaves, -1], [*sizes, len(shared_columns)])
        columns = np.concatenate(
            [*([-1, *t["column"]] for t in leaf_terms), shared_columns]
        )
        centers = np.concatenate([*([0, *t["mean"]] for t in leaf_terms), means])
        # The solver's own intercept takes the place of the first leaf's.
        fit = fit_logistic(
            design.T[1:], data.y, sample.weights[rows], data.offset, data.family
        )
        start, is_used = np.append(0.0, fit.slopes), np.append(True, fit.used)
        start[columns < 0] += fit.intercept - fit.slopes @ fit.centers
        self._design, self._start = design[:, is_used], start[is_used]
        self._owners, self._columns = owners[is_used], columns[is_used]
        self._centers, self.uses_firth = centers[is_used], fit.separated
        is_shared = self._owners < 0
        self.effects = SharedEffects(
            self._columns[is_shared], self._start[is_shared], self._centers[is_shared]
        )

    @cached_property
    def _estimates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The estimates, their covariance, and with clusters their `df`.

        `df` continues with that of each leaf's intercept at zero.
        """
        clusters = self._data.clusters
        fitted = fit_glm(
            self._design,
            self._data,
            self._start,
            hold=self.uses_firth,
            cov_type=self._cov_type if clusters is None else "nonrobust",
        )
        if clusters is None:
            return fitted.params, fitted.cov_params(), None
        weights = np.where(self._columns < 0, 1.0, -self._centers)
        contrasts = [
            weights * np.isin(self._owners, (leaf, -1)) for leaf in self._leaves
        ]
        regression = make_clustered_regression(fitted, clusters)
        covariance, df = regression.estimate_covariance(
            np.vstack([np.eye(len(weights)), contrasts]), self.uses_firth
        )
        return fitted.params, covariance, df

    def _get_parameter_indices(self, leaf: int) -> np.ndarray:
        return np.flatnonzero(np.isin(self._owners, (leaf, -1)))

    def extract_leaf_model(self, leaf: int, required_column: int) -> LeafModel:
        """Return one leaf's coefficients, followed by the shared ones."""
        (params, covariance, df), indices = (
            self._estimates,
            self._get_parameter_indices(leaf),
        )
        intercept_index = len(params) + self._leaves.index(leaf)
        return LeafModel(
            tuple(self._columns[indices[1:]].tolist()),
            float(params[indices[0]]),
            params[indices[1:]],
            self._centers[indices[1:]],
            covariance[np.ix_(indices, indices)],
            required_column,
            df=None if df is None else df[[*indices, intercept_index]],
        )

    def extend_fallback_model(self, model: LeafModel, primary: LeafModel) -> LeafModel:
        """Append the shared terms of `primary` to a model with them as an offset."""
        specific_count = len(primary.columns) - len(self.effects.columns)
        shared, with_intercept = (
            slice(specific_count, None),
            slice(specific_count + 1, None),
        )
        df = model.df
        if df is not None and primary.df is not None:
            df = np.concatenate([df[:-1], primary.df[specific_count + 1 : -1], df[-1:]])
        return replace(
            model,
            columns=model.columns + primary.columns[shared],
            slopes=np.append(model.slopes, primary.slopes[shared]),
            means=np.append(model.means, primary.means[shared]),
            covariance=block_diag(
                model.covariance, primary.covariance[with_intercept, with_intercept]
            ),
            df=df,
        )

    def factorize_covariance(self) -> np.ndarray:
        """Return R, where ``R' R`` is the covariance of all leaves' models in turn."""
        covariance = self._estimates[1]
        eigenvalues, eigenvectors = np.linalg.eigh(scale_information(covariance)[0])
        root = np.sqrt(eigenvalues.clip(0))[:, None] * eigenvectors.T
        root *= np.sqrt(covariance.diagonal())
        return root[
            :, np.concatenate([*map(self._get_parameter_indices, self._leaves)])
        ]


def _check_design_size(row_count: int, column_count: int) -> None:
    if row_count * column_count > _MAX_DESIGN_SIZE:
        raise LotusError(
            f"With shared(), all leaves are fitted in one model, whose {row_count:,} "
            f"rows and {column_count:,} coefficients exceed the limit of "
            f"{_MAX_DESIGN_SIZE:,} values. Lower max_depth, or raise min_gain."
        )
