"""Best-first growth when the leaves share slopes or class points.

A score statistic screens the splits. The best are refitted: the children's points
exactly, and the shared parameters by one Newton step. When that step's Newton decrement
exceeds a threshold, the full model is refitted and the leaves are screened again.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lotustree.methods.mlrp.search.class_points import fit_multistart
from lotustree.methods.mlrp.search.design import WhitenedDesign
from lotustree.methods.mlrp.search.distance import (
    Cells,
    DistanceParameters,
    compute_derivatives,
    compute_leaf_deviances,
    compute_log_probabilities,
)
from lotustree.methods.mlrp.search.growth_path import (
    FitParameters,
    GrowthPath,
    grow_on_counts,
)
from lotustree.methods.mlrp.search.newton import (
    MIN_RIDGE_PENALTY,
    Ridge,
    maximize_likelihood,
    profile_out_points,
)
from lotustree.tree.aggregation import AggregatedData

MAX_STEPS_WITHOUT_IMPROVEMENT = 10
# The number of screened splits to refit. The score statistic understates a split on a
# covariate, whose slope absorbs part of its effect, so the best of those are added.
_REFIT_COUNT, _COVARIATE_REFIT_COUNT = 4, 2
_RIDGE = Ridge()
_TOLERANCE = 1e-4
# Damps a Newton step in directions with almost no information.
_DAMPING = 0.02
# A change in a leaf's deviance that is too small to reorder its splits.
_MAX_DEVIANCE_DRIFT = 0.25


class _SplitCandidate(NamedTuple):
    """A leaf's best split on one variable, under one screen."""

    node_index: int
    screen_index: int
    variable: int


class _RefittedSplit(NamedTuple):
    """A refitted split: its deviance decrease, AIC set penalty and parameters."""

    gain: float
    penalty: float
    parameters: DistanceParameters  # the children's points, or all after a full refit


@dataclass
class _Leaf:
    rows: np.ndarray
    point: np.ndarray
    deviance_drift: float = np.inf  # its part of the decrease since screening
    best_splits: list[np.ndarray] = field(default_factory=list)  # by screen
    trials: dict[_SplitCandidate, _RefittedSplit] = field(default_factory=dict)


def grow_best_first(
    data: AggregatedData, design: WhitenedDesign, options: FitParameters
) -> GrowthPath:
    """Grow on class counts if the leaves share no parameter, and otherwise stepwise."""
    if not options.reduced and not len(design.x):
        return grow_on_counts(data, options)
    return grow_stepwise(data, design, options)


def grow_stepwise(
    data: AggregatedData, design: WhitenedDesign, options: FitParameters
) -> GrowthPath:
    """Grow until the AIC has not improved for `MAX_STEPS_WITHOUT_IMPROVEMENT` steps."""
    search = _StepwiseSearch(data, design, options)
    order: list[int] = []
    row_count = design.counts.sum()
    deviance, classes = [search.deviance], [search.parameters.classes]
    penalties = [2.0 * options.count_parameters(1, len(design.x))]
    while (
        len(order) - np.argmin(np.add(deviance, penalties))
        < MAX_STEPS_WITHOUT_IMPROVEMENT
    ):
        if (best := search.select_best_split()) is None:
            break
        candidate, trial = best
        penalty = options.compute_split_penalty(search.candidate_count, trial.penalty)
        if options.split_penalty is None and len(design.x):
            penalty *= _compute_small_sample_factor(
                row_count, len(order) + 2 + len(design.x) + options.dimensions
            )
        penalties.append(penalties[-1] + penalty)
        search.apply_split(candidate, trial)
        order.append(candidate.node_index)
        deviance.append(min(search.deviance, deviance[-1]))
        classes.append(search.parameters.classes)
    tree, node_stats = search.grower.build_tree()
    steps = np.array(order, np.int64), np.array(deviance), np.add(deviance, penalties)
    return GrowthPath(
        tree, node_stats["stop_reason"], *steps, tuple(classes) * options.reduced
    )


def _compute_small_sample_factor(row_count: float, parameter_count: int) -> float:
    """Return the multiplier of a parameter's penalty in the small-sample AIC.

    Covariates use up degrees of freedom, so that noise then gains more. This is
    the slope of Bedrick and Tsai's (1994) correction for several responses.
    """
    return (row_count / max(row_count - parameter_count - 1, row_count / 10)) ** 2


class _StepwiseSearch:
    """The leaves so far, and the model fitted to them."""

    def __init__(
        self, data: AggregatedData, design: WhitenedDesign, options: FitParameters
    ) -> None:
        self.design, self.options = design, options
        self.grower = options.make_grower(data)
        columns = [v.column for v in data.variables]
        self.is_covariate = np.isin(columns, design.columns)
        rows = np.arange(len(data.rows))
        # The largest deviance decrease left to a quadratic approximation. With more
        # rows its error decreases and the cost of a refit increases.
        self.refit_threshold = min((len(rows) / 1e5) ** 2, 4.0)
        self.leaves = {0: _Leaf(rows, np.zeros(options.dimensions))}
        self.screens: list[tuple[bool, np.ndarray]] = []
        self.fitted_deviance = np.inf
        cells = design.make_cells([rows])
        self._set_parameters(self._fit_multistart(cells, 3, _TOLERANCE))

    @property
    def deviance(self) -> float:
        """The deviance at the maximum."""
        return max(
            self.fitted_deviance
            - _compute_newton_decrement(self.gradient, self.information),
            0.0,
        )

    @property
    def candidate_count(self) -> int:
        """The number of allowed splits in all leaves."""
        return int(
            self.grower.state.node_stats["candidate_count"][list(self.leaves)].sum()
        )

    @property
    def is_early_stage(self) -> bool:
        """Whether one more split could still rearrange the class points."""
        size = len(self.leaves) + len(self.design.x)
        return self.options.reduced and size <= self.options.dimensions + 5

    def select_best_split(self) -> tuple[_SplitCandidate, _RefittedSplit] | None:
        """Return the next split, or None if none is allowed."""
        refitted = []
        for candidate in self._select_candidates():
            trials = self.leaves[candidate.node_index].trials
            if candidate not in trials:
                trials[candidate] = self._refit_split(candidate)
            refitted.append((candidate, trials[candidate]))
        net_gain = np.array([trial.gain - trial.penalty for _, trial in refitted])
        return (
            refitted[np.argmax(net_gain >= net_gain.max() - 1e-6)] if refitted else None
        )

    def apply_split(self, candidate: _SplitCandidate, trial: _RefittedSplit) -> None:
        """Apply a split and update the model."""
        is_full_refit, child_rows = self.is_early_stage, self._get_child_rows(candidate)
        parent = self.leaves.pop(candidate.node_index)
        child = self.grower.split_node(
            candidate.node_index,
            self.screens[candidate.screen_index][1],
            candidate.variable,
        )
        parameters = trial.parameters
        if not is_full_refit:
            cells = self.design.make_cells(child_rows)
            parameters = maximize_likelihood(
                parameters, cells, _RIDGE, points_only=True, tolerance=1e-6
            )
            self.fitted_deviance, self.gradient, self.information = (
                self._update_summary(parent, parameters, cells)
            )
        for side, rows in enumerate(child_rows):
            self.leaves[child + side] = _Leaf(rows, parameters.points[side - 2])
        if is_full_refit:
            self._set_parameters(parameters)
        elif self.fitted_deviance - self.deviance > self.refit_threshold:
            self._refit_model()
        else:
            self._screen_leaf(child)
            self._screen_leaf(child + 1)

    def _make_cells(self) -> Cells:
        return self.design.make_cells([leaf.rows for leaf in self.leaves.values()])

    def _fit_multistart(
        self,
        cells: Cells,
        start_count: int,
        tolerance: float,
        *extra_fits: DistanceParameters,
    ) -> DistanceParameters:
        dimensions = self.options.dimensions
        return fit_multistart(
            cells,
            dimensions,
            _RIDGE,
            start_count,
            tolerance + self.refit_threshold,
            extra_fits,
        )

    def _refit_model(self) -> None:
        points = np.array([leaf.point for leaf in self.leaves.values()])
        cells, size = self._make_cells(), len(self.leaves)
        parameters = self.parameters._replace(points=points)
        parameters = maximize_likelihood(
            parameters, cells, _RIDGE, tolerance=_TOLERANCE + self.refit_threshold
        )
        # Look for a better local maximum whenever the tree has doubled.
        if parameters.reduced and size.bit_count() == 1:
            parameters = self._fit_multistart(cells, 2, _TOLERANCE, parameters)
        self._set_parameters(parameters)

    def _set_parameters(self, parameters: DistanceParameters) -> None:
        """Store a full-model fit, and screen again the leaves with enough drift."""
        self.parameters, previous_deviance = parameters, self.fitted_deviance
        self.fitted_deviance, self.gradient, self.information = _summarize_fit(
            parameters, self._make_cells()
        )
        screen_types = (
            [True, False] if self.is_early_stage else [not parameters.reduced]
        )
        drift_per_row = abs(previous_deviance - self.fitted_deviance) / len(
            self.design.labels
        )
        if self.is_early_stage or screen_types != [
            by_class for by_class, _ in self.screens
        ]:
            drift_per_row = np.inf
            row_count, widths = len(self.design.labels), parameters.classes.shape[::-1]
            self.screens = [
                (by_class, np.zeros((row_count, 2 * widths[by_class])))
                for by_class in screen_types
            ]
        for (node_index, leaf), point in zip(
            self.leaves.items(), parameters.points, strict=True
        ):
            leaf.point, leaf.trials = point, {}
            leaf.deviance_drift += drift_per_row * len(leaf.rows)
            if leaf.deviance_drift >= min(self.refit_threshold, _MAX_DEVIANCE_DRIFT):
                self._screen_leaf(node_index)

    def _screen_leaf(self, node_index: int) -> None:
        leaf = self.leaves[node_index]
        if leaf.best_splits and self.grower.state.node_stats["stop_reason"][node_index]:
            leaf.best_splits = leaf.best_splits[:1] * len(self.screens)
            return
        parameters = self.parameters._replace(points=leaf.point[None])
        leaf.best_splits, leaf.deviance_drift = [], 0.0
        for by_class, values in self.screens:
            values[leaf.rows] = compute_score_moments(
                self.design, leaf.rows, parameters, by_class
            )
            leaf.best_splits.append(self.grower.evaluate_splits(node_index, values))

    def _select_candidates(self) -> list[_SplitCandidate]:
        node_indices, candidates = list(self.leaves), set()
        for screen in range(len(self.screens)):
            # Joined as bytes, since numpy is slow to join many arrays of records.
            parts = [
                leaf_indices.best_splits[screen]
                for leaf_indices in self.leaves.values()
            ]
            best_splits = np.frombuffer(b"".join(map(bytes, parts)), parts[0].dtype)
            net_gain = (best_splits["penalty"] - best_splits["gain"]).round(6)
            ranked = np.argsort(net_gain, kind="stable")
            ranked = ranked[best_splits["candidate_count"][ranked] > 0]
            leaf_indices, variable = np.divmod(ranked, max(len(self.is_covariate), 1))
            covariate_ranks = np.flatnonzero(self.is_covariate[variable])[
                :_COVARIATE_REFIT_COUNT
            ]
            for k in (*range(min(_REFIT_COUNT, len(ranked))), *covariate_ranks):
                candidates.add(
                    _SplitCandidate(
                        node_indices[leaf_indices[k]], screen, int(variable[k])
                    )
                )
        return sorted(candidates)

    def _get_child_rows(
        self, candidate: _SplitCandidate
    ) -> tuple[np.ndarray, np.ndarray]:
        values = self.screens[candidate.screen_index][1]
        return self.grower.get_child_rows(
            candidate.node_index, values, candidate.variable
        )

    def _refit_split(self, candidate: _SplitCandidate) -> _RefittedSplit:
        parent, child_rows = (
            self.leaves[candidate.node_index],
            self._get_child_rows(candidate),
        )
        set_penalty = parent.best_splits[candidate.screen_index]["penalty"][
            candidate.variable
        ]
        other_leaves = [
            leaf
            for leaf in self.leaves.values()
            if self.is_early_stage and leaf is not parent
        ]
        cells = self.design.make_cells(
            [*(leaf.rows for leaf in other_leaves), *child_rows]
        )
        points = np.array([leaf.point for leaf in (*other_leaves, parent, parent)])
        parameters = self.parameters._replace(points=points)
        parameters = maximize_likelihood(
            parameters, cells, _RIDGE, points_only=True, tolerance=0.02
        )
        if self.is_early_stage:
            parameters = maximize_likelihood(
                parameters, cells, _RIDGE, tolerance=0.01, iterations=20
            )
            parameters = self._fit_multistart(cells, 1, 0.01, parameters)
            return _RefittedSplit(
                self.deviance - compute_leaf_deviances(parameters, cells).sum(),
                set_penalty,
                parameters,
            )
        fitted_deviance, gradient, information = self._update_summary(
            parent, parameters, cells
        )
        new_deviance = max(
            fitted_deviance - _compute_newton_decrement(gradient, information), 0.0
        )
        return _RefittedSplit(self.deviance - new_deviance, set_penalty, parameters)

    def _update_summary(
        self, parent: _Leaf, parameters: DistanceParameters, cells: Cells
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return `_summarize_fit`'s result with `parent` replaced by two leaves."""
        joined = cells._replace(sizes=cells.sizes.sum(keepdims=True))
        old = _summarize_fit(parameters._replace(points=parent.point[None]), joined)
        new = _summarize_fit(parameters, cells)
        return (
            self.fitted_deviance + new[0] - old[0],
            self.gradient + new[1] - old[1],
            self.information + new[2] - old[2],
        )


def _summarize_fit(
    parameters: DistanceParameters, cells: Cells
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the deviance, and the shared parameters' score and information."""
    profiled = profile_out_points(
        compute_derivatives(parameters, cells),
        parameters,
        Ridge(MIN_RIDGE_PENALTY, 0.0, 0.0),
    )
    return (
        float(compute_leaf_deviances(parameters, cells).sum()),
        profiled.gradient,
        profiled.information,
    )


def _compute_newton_decrement(gradient: np.ndarray, information: np.ndarray) -> float:
    """Return ``g' (I + damping)^-1 g``, the predicted deviance decrease."""
    damped = information + _DAMPING * np.eye(len(gradient))
    return max(float(gradient @ np.linalg.solve(damped, gradient)), 0.0)


def compute_score_moments(
    design: WhitenedDesign,
    rows: np.ndarray,
    parameters: DistanceParameters,
    by_class: bool,
) -> np.ndarray:
    """Return ``[row, scores and then variances]`` for the rows of one leaf.

    The scores are for the class logits if `by_class`, and otherwise for the leaf's
    point; their statistics are summed as if independent. The variance is 2/3 of the
    model variance plus 1/3 of the squared score, so that one badly predicted row cannot
    dominate the statistic.
    """
    # Without covariates, all rows of a class have the same moments.
    is_aggregated = not len(design.x)
    labels, counts = design.labels[rows], design.counts[rows]
    cell_labels, weights, x = labels, counts, design.x[:, rows]
    if is_aggregated:
        cell_labels, x = np.arange(design.n_classes), np.zeros((0, design.n_classes))
        weights = np.bincount(labels, counts, design.n_classes)
    probabilities = np.exp(
        compute_log_probabilities(
            parameters.classes, parameters.points.T + parameters.slopes.T @ x
        )
    )
    if by_class:
        score, variance = -probabilities, probabilities * (1 - probabilities)
        score[cell_labels, np.arange(len(cell_labels))] += 1
        # The classes' scores sum to 0. With these factors the statistic is exact
        # for two classes, and Pearson's if all rows have the same probabilities.
        factor = (
            (variance * (1 - probabilities)) @ weights / (variance @ weights + 1e-300)
        )
        score *= np.sqrt(factor)[:, None]
        variance = (2 * variance + score**2 / (factor[:, None] + 1e-300)) / 3
    else:
        axes = 2 * parameters.classes.T
        mean = axes @ probabilities
        information = (axes * (probabilities @ weights)) @ axes.T - (
            mean * weights
        ) @ mean.T
        axes = np.linalg.eigh(information)[1].T @ axes
        mean = axes @ probabilities
        score = axes[:, cell_labels] - mean
        variance = (2 * np.abs(axes**2 @ probabilities - mean**2) + score**2) / 3
    moments = np.vstack([score, variance]).T
    return (moments[labels] if is_aggregated else moments) * counts[:, None]
