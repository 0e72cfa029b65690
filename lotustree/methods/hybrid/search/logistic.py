"""Logistic models with leaf-specific intercepts, on any subset of the terms."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lotustree.glm.block_newton import solve_group_intercepts
from lotustree.glm.covariance import divide_or_zero
from lotustree.glm.firth import fit_grouped_firth
from lotustree.glm.profiled_information import ProfiledInformation
from lotustree.glm.solver import make_single_fit_solver
from lotustree.methods.hybrid.search.leaf_rows import Leaves, SortedRows
from lotustree.methods.hybrid.search.newton_cg import NewtonCGSolver, PenalizedProblem
from lotustree.methods.hybrid.search.terms import Term, build_design_matrix

# A fit ends with the first step whose Newton decrement is below its tolerance.
_SEARCH_TOLERANCE, _DEVIANCE_TOLERANCE, _FINAL_TOLERANCE = 0.05, 1e-4, 1e-11
# The design shapes for which Newton-CG is faster than the compiled solver.
_CG_MIN_TERMS, _CG_MAX_ROWS_PER_TERM = 200, 20


class LeafInterceptFit(NamedTuple):
    """One logistic fit. Pure leaves are excluded, and have no valid intercept yet.

    Attributes
    ----------
    leaves : Leaves
    term_indices : ndarray of int
        The terms in the model.
    slopes : ndarray
        One for every available term; 0 for those not in the model.
    intercepts : ndarray
        One for each leaf.
    deviance : float
        The minimum deviance, to which pure leaves contribute 0.
    leverages : ndarray or None
        The rows' leverages if the estimates are Firth's.
    """

    leaves: Leaves
    term_indices: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray
    deviance: float
    leverages: np.ndarray | None = None


class LogisticFitter:
    """Fits logistic models for many subtrees on one design matrix.

    Four pseudo-observations per term follow the data rows. They act as a weak prior on
    its slope, which keeps the search's approximate fits finite and unique.
    """

    def __init__(self, rows: SortedRows, terms: Sequence[Term], leaves: Leaves) -> None:
        self.rows, self.terms = rows, tuple(terms)
        row_count, term_count = len(rows.y), len(terms)
        prior_design = np.kron(np.diag([term.scale for term in terms]), [1, 1, -1, -1])
        x = build_design_matrix(
            terms, rows.columns, rows.index, leaves.row_leaf_indices
        )
        self._solver = make_single_fit_solver(
            np.hstack([x, prior_design]),
            np.append(rows.y, np.tile([0.0, 1.0], 2 * term_count)),
            np.append(rows.weights, np.full(4 * term_count, 0.25)),
            None
            if rows.offset is None
            else np.append(rows.offset, np.zeros(4 * term_count)),
        )
        self._solver.terms["center"] = 0.0
        self.x, self.weights = self._solver.data[:term_count, :row_count], rows.weights
        offset = np.zeros(row_count) if rows.offset is None else rows.offset
        self._node_means = rows.compute_node_means(np.vstack([self.x, offset]))

    def set_row_mask(self, row_mask: np.ndarray) -> None:
        """Restrict all later fits to the rows marked in `row_mask`."""
        self.weights = self.rows.weights * row_mask
        weight_column = self._solver.fits["weight_column"][0]
        self._solver.data[weight_column, : len(row_mask)] = self.weights

    def make_initial_fit(
        self, leaves: Leaves, previous_fit: LeafInterceptFit | None = None
    ) -> LeafInterceptFit:
        """Return starting values, from `previous_fit` on a smaller subtree if given."""
        if previous_fit is None:
            slopes, no_terms = np.zeros(len(self.terms)), np.zeros(0, np.int64)
            return LeafInterceptFit(
                leaves,
                no_terms,
                slopes,
                self._approximate_intercepts(leaves, slopes),
                np.inf,
            )
        # Each leaf inherits the error of its ancestor's approximate intercept.
        errors = previous_fit.intercepts - self._approximate_intercepts(
            previous_fit.leaves, previous_fit.slopes
        )
        ancestor_indices = (
            np.searchsorted(previous_fit.leaves.edges, leaves.edges[:-1], "right") - 1
        )
        intercepts = (
            self._approximate_intercepts(leaves, previous_fit.slopes)
            + errors[ancestor_indices]
        )
        return previous_fit._replace(leaves=leaves, intercepts=intercepts)

    def fit_approximate(
        self, initial_fit: LeafInterceptFit, term_indices: np.ndarray
    ) -> LeafInterceptFit:
        """Fit loosely under the prior, whose penalty the deviance includes."""
        tolerance = _SEARCH_TOLERANCE * (1 + len(initial_fit.intercepts) / 3)
        if len(term_indices) > max(
            _CG_MIN_TERMS, len(self.weights) / _CG_MAX_ROWS_PER_TERM
        ):
            return self._solve_newton_cg(initial_fit, term_indices, tolerance)
        return self._solve_newton(initial_fit, term_indices, tolerance, use_prior=True)[
            0
        ]

    def fit_unpenalized(self, initial_fit: LeafInterceptFit) -> LeafInterceptFit:
        """Continue `initial_fit` without the prior, to near the minimum deviance."""
        return self._solve_newton(
            initial_fit, initial_fit.term_indices, _DEVIANCE_TOLERANCE
        )[0]

    def fit_exact(self, leaves: Leaves, term_indices: np.ndarray) -> LeafInterceptFit:
        """Fit to convergence without aliased terms, by Firth's method if separated."""
        null_fit = self.make_initial_fit(leaves)
        term_indices = term_indices[
            self._solve_newton(null_fit, term_indices, np.inf)[1]
        ]
        approximate_fit = self.fit_approximate(null_fit, term_indices)
        fit = self._solve_newton(approximate_fit, term_indices, _FINAL_TOLERANCE)[0]
        # Under separation the Newton steps do not shrink.
        next_fit, is_estimable = self._solve_newton(fit, term_indices, np.inf)
        weights = self.weights * leaves.expand_to_rows(self.has_both_outcomes(leaves))
        log_odds_change = np.abs(
            self.compute_log_odds(next_fit) - self.compute_log_odds(fit)
        )
        if is_estimable.all() and not (log_odds_change[weights > 0] > 0.1).any():
            return next_fit
        return self._fit_firth(
            approximate_fit._replace(deviance=next_fit.deviance), weights
        )

    def has_both_outcomes(self, leaves: Leaves) -> np.ndarray:
        """Return whether each leaf has both outcomes."""
        return self.rows.sum_by_outcome(leaves, self.weights).min(axis=1) > 0

    def compute_log_odds(self, fit: LeafInterceptFit) -> np.ndarray:
        """Return the rows' log-odds."""
        return self._compute_covariate_effect(fit) + fit.leaves.expand_to_rows(
            fit.intercepts
        )

    def compute_information(self, fit: LeafInterceptFit) -> ProfiledInformation:
        """Return the information on all terms at `fit`, excluding pure leaves."""
        weights = self.weights * fit.leaves.expand_to_rows(
            self.has_both_outcomes(fit.leaves)
        )
        return ProfiledInformation(
            self.x, self.rows.y, weights, self.compute_log_odds(fit), fit.leaves
        )

    def fill_pure_leaf_intercepts(self, fit: LeafInterceptFit) -> LeafInterceptFit:
        """Set each pure leaf's intercept so its mean odds match its smoothed odds."""
        leaves, rows = fit.leaves, self.rows
        class_weights = rows.class_weights[leaves.node_indices]
        if self.weights is not rows.weights:
            class_weights = rows.sum_by_outcome(leaves, self.weights)
        is_pure = (class_weights > 0).sum(axis=1) == 1
        if not is_pure.any():
            return fit
        # Work with the odds of the outcome that is absent from the leaf.
        sign = np.where(class_weights[:, 1] == 0, 1.0, -1.0)
        effect = np.where(self.weights > 0, self._compute_covariate_effect(fit), np.nan)
        effect *= leaves.expand_to_rows(sign)
        max_effect = np.fmax.reduceat(effect, leaves.edges[:-1])
        odds = np.exp(np.fmin(effect - leaves.expand_to_rows(max_effect), 0.0))
        mean = divide_or_zero(
            leaves.sum_rows(self.weights * odds), class_weights.sum(axis=1)
        )
        log_mean_odds = (
            np.log(mean, where=is_pure, out=np.zeros(len(is_pure))) + max_effect
        )
        pure_intercepts = (
            rows.compute_leaf_log_odds(leaves, class_weights) - sign * log_mean_odds
        )
        return fit._replace(
            intercepts=np.where(is_pure, pure_intercepts, fit.intercepts)
        )

    def _approximate_intercepts(self, leaves: Leaves, slopes: np.ndarray) -> np.ndarray:
        """Return intercepts that match each leaf's log-odds at its mean terms."""
        odds = self.rows.compute_leaf_log_odds(
            leaves, self.rows.class_weights[leaves.node_indices]
        )
        return odds - self._node_means[leaves.node_indices] @ np.append(slopes, 1.0)

    def _compute_covariate_effect(self, fit: LeafInterceptFit) -> np.ndarray:
        effect = np.einsum("j,jn->n", fit.slopes, self.x)
        return effect if self.rows.offset is None else effect + self.rows.offset

    def _solve_newton(
        self,
        initial_fit: LeafInterceptFit,
        term_indices: np.ndarray,
        tolerance: float,
        use_prior: bool = False,
    ) -> tuple[LeafInterceptFit, np.ndarray]:
        solver, (term_count, row_count) = self._solver, self.x.shape
        solver.fits["parameter_count"] = solver.fits["free_count"] = (
            len(term_indices) + 1
        )
        solver.terms["column"][0, 1 : len(term_indices) + 1] = term_indices
        edges = np.append(
            initial_fit.leaves.edges, row_count + 4 * term_count * use_prior
        )
        intercepts = np.append(initial_fit.intercepts, 0.0)
        solution = solve_group_intercepts(
            solver, edges, intercepts, initial_fit.slopes[term_indices], tolerance
        )
        slopes = np.zeros(term_count)
        slopes[term_indices] = solution.slopes
        deviance = solution.deviance - use_prior * term_count * np.log(4)
        fit = LeafInterceptFit(
            initial_fit.leaves, term_indices, slopes, solution.intercepts[:-1], deviance
        )
        return fit, solution.used

    @cached_property
    def _cg_solver(self) -> NewtonCGSolver:
        return NewtonCGSolver(len(self.terms))

    def _solve_newton_cg(
        self, initial_fit: LeafInterceptFit, term_indices: np.ndarray, tolerance: float
    ) -> LeafInterceptFit:
        rows, leaves = self.rows, initial_fit.leaves
        problem = PenalizedProblem(
            self.x[term_indices],
            rows.y,
            self.weights * leaves.expand_to_rows(self.has_both_outcomes(leaves)),
            0.0 if rows.offset is None else rows.offset,
            leaves,
            np.array([self.terms[term_index].scale for term_index in term_indices]),
        )
        slopes = np.zeros(len(self.terms))
        intercepts, slopes[term_indices], deviance = self._cg_solver.solve_problem(
            problem,
            term_indices,
            initial_fit.intercepts,
            initial_fit.slopes[term_indices],
            tolerance,
        )
        return LeafInterceptFit(leaves, term_indices, slopes, intercepts, deviance)

    def _fit_firth(
        self, fit: LeafInterceptFit, weights: np.ndarray
    ) -> LeafInterceptFit:
        initial_parameters = np.append(fit.intercepts, fit.slopes[fit.term_indices])
        estimates, leverages = fit_grouped_firth(
            self.x[fit.term_indices],
            self.rows.y,
            weights,
            offset=0.0 if self.rows.offset is None else self.rows.offset,
            groups=fit.leaves,
            initial_parameters=initial_parameters,
        )
        slopes = np.zeros(len(self.terms))
        intercepts, slopes[fit.term_indices] = np.split(
            estimates, [len(fit.intercepts)]
        )
        return fit._replace(slopes=slopes, intercepts=intercepts, leverages=leverages)
