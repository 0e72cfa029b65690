"""Refit the leaves below a node for another position of its cut.

Each row has two candidate leaves: one in each of the node's branches, whose own splits
are fixed. A refit adds a linear correction to the fitted logits of those leaves, so
rows with missing regressors keep the treatment that their method gives them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, override

import numpy as np
from scipy.special import log_softmax, logsumexp

from lotustree.glm.block_newton import solve_group_intercepts
from lotustree.glm.logistic import fit_logistic
from lotustree.glm.solver import make_single_fit_solver
from lotustree.inference.rows import compute_regression_residuals
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.routing import route_rows
from lotustree.tree.structure import Tree

# A logit of this magnitude represents an infinite one.
_MAX_LOGIT = 30.0
# With fewer rows for each parameter, slopes keep their fitted values.
_MIN_ROWS_PER_PARAMETER = 5
# The focus's null model has this many rows of the rarer outcome for each parameter.
_MINORITY_ROWS_PER_PARAMETER, _MAX_GROUP_COUNT = 10, 20
_TOLERANCE, _MULTINOMIAL_CYCLES = 1e-3, 2


class LeafModels(NamedTuple):
    """The fitted models of a tree's leaves, and the slopes that a refit estimates.

    Attributes
    ----------
    compute_logits : callable
        From encoded columns and each row's leaf as a node index: the log-odds without
        offsets, or ``[class, row]`` logits.
    min_leaf : int
    shared_columns : sequence of int
        The regressors whose slopes all leaves share.
    leaf_columns : mapping, optional
        Instead, each leaf's own regressors, by node index.
    focus_columns : sequence of int
        If not empty, only the slopes of these regressors locate a cut. They are not
        in `leaf_columns`.
    fixed_nodes : sequence of int
        The heap numbers of the nodes whose cuts were not estimated.
    """

    compute_logits: Callable[[np.ndarray, np.ndarray], np.ndarray]
    min_leaf: int
    shared_columns: Sequence[int] = ()
    leaf_columns: Mapping[int, Sequence[int]] | None = None
    focus_columns: Sequence[int] = ()
    fixed_nodes: Sequence[int] = ()


class ChangeMoments(NamedTuple):
    """By row: a centered change, its model-based variance, and its true variance."""

    observed: np.ndarray
    model_variances: np.ndarray
    variances: np.ndarray


class BranchRefitter:
    """The rows of one node, and their log-probabilities in each of its branches.

    Parameters
    ----------
    rows : ndarray
        Indices of the node's distinct rows in `sample`.
    fitted_leaves : ndarray
        The leaf to which `tree` routes each of those.

    Attributes
    ----------
    leaves : ndarray
        ``[branch, row]``, as node indices.
    is_left : ndarray
        The branch of each row in `tree`.
    logits : ndarray
        ``[branch, class, row]``, before any correction.
    """

    def __init__(
        self,
        tree: Tree,
        node_index: int,
        sample: AggregatedData,
        rows: np.ndarray,
        fitted_leaves: np.ndarray,
        models: LeafModels,
    ) -> None:
        self._models, self._columns = models, sample.columns.take(sample.rows[rows], 1)
        self.y, self.weights, self._family = (
            sample.y[rows],
            sample.weights[rows],
            sample.family,
        )
        self._counts = sample.counts[rows]
        child = tree.nodes["child"][node_index]
        self.leaves = np.array(
            [_route_from_node(tree, child + k, self._columns) for k in range(2)]
        )
        self.is_left = self.leaves[0] == fitted_leaves
        self._fitted_leaves = fitted_leaves
        self._offset = 0.0 if sample.offset is None else sample.offset[rows]
        if models.focus_columns:
            split = tree.get_split(tree.nodes["start"][node_index])
            log_odds, self._focus_residuals = self._fit_nuisance_model(split.column)
            logits = np.array([log_odds, log_odds])
        else:
            logits = self._offset + np.array(
                [models.compute_logits(self._columns, leaves) for leaves in self.leaves]
            )
        self.logits = self._convert_predictors(logits)
        self._blocks = [] if models.focus_columns else self._make_blocks()

    def _convert_predictors(self, logits: np.ndarray) -> np.ndarray:
        if logits.ndim == 2:
            logits = np.stack([np.zeros_like(logits), logits], axis=1)
        return np.maximum(log_softmax(logits, axis=1), -_MAX_LOGIT)

    @property
    def leaf_parameter_count(self) -> int:
        """The number of parameters that one more leaf would add to a refit."""
        if self._models.focus_columns:
            return len(self._models.focus_columns)
        if self._models.leaf_columns is None:
            return self.logits.shape[1] - 1
        return 1 + max(len(x) for _, _, x in self._blocks)

    def refit_leaves(self, is_left: np.ndarray) -> np.ndarray:
        """Refit with the rows in the branches of `is_left`; return them like `logits`.

        Several classes are fitted one at a time against the rest, which is block
        coordinate ascent on the multinomial likelihood.
        """
        logits = self.logits.copy()
        classes = [1]
        if logits.shape[1] > 2:
            classes = np.unique(self.y).astype(int).tolist() * _MULTINOMIAL_CYCLES
        for label in classes:
            branch_logits = np.where(is_left, logits[0], logits[1])
            offset = branch_logits[label] - logsumexp(
                np.delete(branch_logits, label, axis=0), axis=0
            )
            fit = self._fit_focus if self._models.focus_columns else self._fit_blocks
            logits[:, label] += fit(is_left, 1.0 * (self.y == label), offset)
        return log_softmax(logits, axis=1)

    def compute_losses(self, logits: np.ndarray) -> np.ndarray:
        """Return ``[branch, row]`` deviances under the `logits` of `refit_leaves`."""
        return -2 * logits[:, self.y.astype(np.intp), np.arange(len(self.y))]

    def compute_change_moments(self, logits: np.ndarray) -> ChangeMoments:
        """Describe each row's change of log-likelihood between the branches."""
        probabilities = np.exp(np.where(self.is_left, *logits))
        changes = np.clip(logits[0] - logits[1], -10, 10)
        changes -= np.sum(probabilities * changes, axis=0)
        variances = np.sum(probabilities * changes**2, axis=0)
        observed = changes[self.y.astype(np.intp), np.arange(len(self.y))]
        return ChangeMoments(observed, variances, variances)

    def _build_design(self, columns: Sequence[int]) -> np.ndarray:
        """Return centered `columns`, with 0 for a missing value."""
        x = self._columns[list(columns)]
        is_observed = ~np.isnan(x)
        totals = np.maximum(is_observed @ self.weights, np.finfo(float).tiny)
        means = np.nan_to_num(x) @ self.weights / totals
        return np.nan_to_num(x - means[:, None])

    def _make_blocks(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Return each set of leaves that share slopes: its mask, rows and design."""
        models, leaves = self._models, np.unique(self.leaves)
        blocks = []
        for members in [leaves] if models.leaf_columns is None else leaves[:, None]:
            columns = models.shared_columns
            if models.leaf_columns is not None:
                columns = models.leaf_columns[members[0]]
            row_count = self._counts[np.isin(self._fitted_leaves, members)].sum()
            if row_count < _MIN_ROWS_PER_PARAMETER * (len(members) + len(columns)):
                columns = ()
            is_member = np.isin(self.leaves, members)
            rows = np.flatnonzero(is_member.any(axis=0))
            blocks.append(
                (is_member[:, rows], rows, self._build_design(columns)[:, rows])
            )
        return blocks

    def _fit_blocks(
        self, is_left: np.ndarray, y: np.ndarray, offset: np.ndarray
    ) -> np.ndarray:
        """Return the ``[branch, row]`` corrections of every leaf's logistic model."""
        assigned_leaves = np.where(is_left, *self.leaves)
        corrections = np.zeros(self.leaves.shape)
        for is_member, rows, x in self._blocks:
            used = np.flatnonzero(np.where(is_left[rows], *is_member))
            if not len(used):
                continue
            used = used[np.argsort(assigned_leaves[rows[used]], kind="stable")]
            used_rows = rows[used]
            leaves, starts = np.unique(assigned_leaves[used_rows], return_index=True)
            intercepts = np.zeros(self.leaves.max() + 1)
            intercepts[leaves], slopes = self._fit_group_model(
                x[:, used],
                y[used_rows],
                self.weights[used_rows],
                offset[used_rows],
                starts,
            )
            corrections[:, rows] += is_member * (
                intercepts[self.leaves[:, rows]] + slopes @ x
            )
        return corrections

    def _fit_focus(
        self, is_left: np.ndarray, y: np.ndarray, offset: np.ndarray
    ) -> np.ndarray:
        """Return the ``[branch, row]`` corrections from each leaf's focus slopes."""
        residuals, assigned_leaves = (
            self._focus_residuals,
            np.where(is_left, *self.leaves),
        )
        leaves = np.unique(assigned_leaves)
        x = np.concatenate([residuals * (assigned_leaves == leaf) for leaf in leaves])
        intercept, slopes = self._fit_group_model(
            x, y, self.weights, offset, np.array([0])
        )
        leaf_slopes = np.zeros((self.leaves.max() + 1, len(residuals)))
        leaf_slopes[leaves] = slopes.reshape(len(leaves), -1)
        return intercept + np.einsum("brj,jr->br", leaf_slopes[self.leaves], residuals)

    def _fit_nuisance_model(self, split_column: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-odds without the focus's effect, and the focus's residuals.

        A model with a slope for the split variable is fitted in each of its quantile
        groups. The residuals are orthogonal to that model's other terms, so a change in
        those at another value does not attract the cut (Neyman's orthogonality).
        """
        models, values = self._models, self._columns[split_column]
        focus_columns = list(models.focus_columns)
        leaf_columns = models.leaf_columns or {}
        used = {c for k in np.unique(self.leaves) for c in leaf_columns[k]}
        x = self._build_design([*focus_columns, *sorted({*used, split_column})])
        focus_count, offset = len(focus_columns), self._offset + np.zeros(len(values))
        minority_count = self._family.compute_effective_sizes(
            self._counts @ self.y, self._counts.sum()
        )
        group_count = minority_count // (_MINORITY_ROWS_PER_PARAMETER * (len(x) + 1))
        levels = np.linspace(0, 1, 1 + int(np.clip(group_count, 1, _MAX_GROUP_COUNT)))
        is_observed = ~np.isnan(values)
        edges = np.quantile(
            values[is_observed],
            levels[1:-1],
            method="inverted_cdf",
            weights=self._counts[is_observed],
        )
        groups = np.where(is_observed, np.searchsorted(edges, values), -1)
        log_odds, residuals = offset.copy(), np.zeros((focus_count, len(values)))
        for group in np.unique(groups):
            rows = np.flatnonzero(groups == group)
            design, weights = x[:, rows], self.weights[rows]
            fit = fit_logistic(
                design, self.y[rows], weights, offset[rows], self._family
            )
            log_odds[rows] += fit.intercept + fit.slopes @ (
                design - fit.centers[:, None]
            )
            variance, _ = self._family.compute_weights_and_scores(
                self.y[rows], log_odds[rows]
            )
            nuisance = np.vstack([np.ones(len(rows)), design[focus_count:]])
            residuals[:, rows] = compute_regression_residuals(
                design[:focus_count], nuisance, weights * variance
            )
            log_odds[rows] -= fit.slopes[:focus_count] @ residuals[:, rows]
        residuals[:, np.isnan(self._columns[focus_columns]).any(axis=0)] = 0.0
        return log_odds, residuals

    def _fit_group_model(
        self,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        offset: np.ndarray,
        starts: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the intercepts of the groups at `starts`, and shared slopes."""
        solver = make_single_fit_solver(x, y, weights, offset)
        fit = solve_group_intercepts(
            solver, np.append(starts, len(y)), None, None, _TOLERANCE
        )
        # The solver omits pure groups, whose likelihood has its supremum at infinity.
        lowest, highest = np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts)
        limits = 2 * _MAX_LOGIT * (2 * lowest - 1)
        return np.where(lowest == highest, limits, fit.intercepts), fit.slopes


class FamilyBranchRefitter(BranchRefitter):
    """The same for any family but the logit, with `logits` as ``[branch, row]``.

    Each of its refits has one intercept.
    """

    @override
    def _convert_predictors(self, logits: np.ndarray) -> np.ndarray:
        return logits

    @override
    def refit_leaves(self, is_left: np.ndarray) -> np.ndarray:
        fit = self._fit_focus if self._models.focus_columns else self._fit_blocks
        return self.logits + fit(is_left, self.y, np.where(is_left, *self.logits))

    @override
    def compute_losses(self, logits: np.ndarray) -> np.ndarray:
        return self._family.compute_deviance(self.y, logits) / self._family.dispersion

    @override
    def compute_change_moments(self, logits: np.ndarray) -> ChangeMoments:
        family, changes = self._family, logits[0] - logits[1]
        weights, scores = family.compute_weights_and_scores(
            self.y, np.where(self.is_left, *logits)
        )
        observed = scores * changes / family.dispersion
        variances = weights * changes**2 / family.dispersion
        return ChangeMoments(
            observed, variances, variances if family.is_binary else observed**2
        )

    @override
    def _fit_group_model(
        self,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        offset: np.ndarray,
        starts: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        fit = fit_logistic(x, y, weights, offset, self._family)
        return np.array([fit.intercept - fit.slopes @ fit.centers]), fit.slopes


def _route_from_node(tree: Tree, node_index: int, columns: np.ndarray) -> np.ndarray:
    """Return the leaf that each row reaches if it starts at `node_index`."""
    if tree.is_leaf[node_index]:
        return np.full(columns.shape[1], node_index)
    nodes = tree.nodes.copy()
    nodes[0] = nodes[node_index]
    # Otherwise its children would be assigned again, with no rows.
    nodes["child"][node_index] = 0
    return route_rows(tree._replace(nodes=nodes), columns)
