"""Compute the curves, contours and binned observations of a model's leaves."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from lotustree.errors import LotusError
from lotustree.formula.variables import Regressor
from lotustree.reporting.conditions import format_label
from lotustree.reporting.measures import assign_bins, compute_bin_means
from lotustree.reporting.records import (
    AxisScale,
    ContourPanel,
    CurvePanel,
    CurveSeries,
    LeafCurve,
)
from lotustree.reporting.text_tree import select_largest_indices
from lotustree.results.adjusted_means import compute_adjusted_mean
from lotustree.results.covariate_grid import CovariateGrid
from lotustree.results.estimator import TreeEstimator
from lotustree.results.options import check_choice
from lotustree.results.record import FittedBinaryModel

_MAX_LEVELS, _MAX_SERIES = 12, 4
# The x axis of intercept-only leaves, whose variable name is None.
_EMPTY_SCALE = AxisScale("", np.zeros(1), ("",))


class LeafProfiler:
    """Evaluates the leaf models on grids over the ranges of the training data."""

    def __init__(self, model: FittedBinaryModel, estimator: TreeEstimator) -> None:
        training, self._sample_leaves = estimator.training, estimator.sample_leaves
        self._model, self._sample = model, training.sample
        self._grid = CovariateGrid(model.encoder, training.sampled, training.sample)
        self._node_rows = model.tree.get_node_rows(estimator.sample_leaves)
        # Plots show rates, so they hold the offset fixed without the exposure.
        self._log_exposure = training.log_exposure
        self._regressors = {r.name: r for r in model.encoder.regressors}
        self._effect_sizes: dict[int, Counter[str]] = {}
        self._scales: dict[str | None, AxisScale] = {None: _EMPTY_SCALE}
        self._values: dict[str | None, np.ndarray] = {
            None: np.zeros(len(training.sample.rows))
        }

    @cached_property
    def _sample_log_odds(self) -> np.ndarray:
        return self._model.compute_sample_log_odds(self._sample, self._sample_leaves)

    def compute_panels(
        self, leaf_indices: Sequence[int], x: Sequence[str], alpha: float
    ) -> list[CurvePanel] | list[ContourPanel]:
        """Return a panel over the variables `x` for each of `leaf_indices`.

        Bands have the significance level `alpha`.
        """
        if not x:
            names = self._choose_default_variables(leaf_indices)
            return [
                self._compute_curve_panel(index, names[index], None, alpha)
                for index in leaf_indices
            ]
        x = [self._resolve_variable_name(name) for name in x]
        if len(set(x)) < len(x):
            raise LotusError(f"x names {x[0]} twice; pass two different variables.")
        first, *others = sorted(x, key=lambda name: bool(self._get_scale(name).labels))
        second = others[0] if others else None
        if second is not None and not self._get_scale(second).labels:
            return [self._compute_contour_panel(i, first, second) for i in leaf_indices]
        return [
            self._compute_curve_panel(index, first, second, alpha)
            for index in leaf_indices
        ]

    def compute_curve(
        self, leaf_index: int, regressors: Sequence[Regressor]
    ) -> LeafCurve | None:
        """Return a leaf's curve over the variable of the first of `regressors`.

        Without `regressors`, the variable is that of largest effect, if there is any.
        """
        if regressors:
            name = self._grid.find_source_variable(regressors[0])
        else:
            sizes = self._compute_effect_sizes(leaf_index)
            name = max(sizes, key=sizes.__getitem__, default=None)
        if name is None:
            return None
        grid = self._make_grid(name, self._node_rows[leaf_index], 30)
        scale = self._get_scale(name)
        levels: tuple[str, ...] = ()
        if scale.labels:
            is_present = np.isin(scale.values, grid)
            grid = scale.values[is_present]
            levels = tuple(compress(scale.labels, is_present))
        (log_odds, *_) = self._predict_log_odds(leaf_index, {name: grid})
        return LeafCurve(scale.name, self._model.family.compute_mean(log_odds), levels)

    def _resolve_variable_name(self, name: str) -> str:
        if name not in self._grid.names and name in self._regressors:
            name = self._grid.find_source_variable(self._regressors[name]) or name
        return check_choice("x", name, self._grid.names)

    def _compute_effect_sizes(self, leaf_index: int) -> Counter[str]:
        """Score each variable by its partial contribution to a leaf's log-odds.

        The score is ``sqrt(Σ w / (G⁻¹)_jj)``, where G is the weighted Gram matrix
        of the variables' centred contributions in the leaf.
        """
        if leaf_index in self._effect_sizes:
            return self._effect_sizes[leaf_index]
        sample, rows = self._sample, self._node_rows[leaf_index]
        weights = sample.weights[rows]
        contributions: dict[str, np.ndarray] = {}
        for term, slope in self._model.get_plotted_slopes(leaf_index).items():
            regressor = self._regressors[term]
            values = sample.columns[regressor.column, sample.rows[rows]]
            is_observed = ~np.isnan(values)
            if not (slope and is_observed.any()):
                continue
            if name := self._grid.find_source_variable(regressor):
                values -= np.average(values[is_observed], weights=weights[is_observed])
                contribution = slope * np.where(is_observed, values, 0)
                contributions[name] = contributions.get(name, 0) + contribution
        matrix = np.reshape([*contributions.values()], (len(contributions), len(rows)))
        gram = (matrix * weights) @ matrix.T
        # Partial effects, because collinear variables have large slopes that cancel.
        ridge = np.diag(1e-9 * gram.diagonal() + 1e-100)
        sizes = np.sqrt(weights.sum() / np.linalg.inv(gram + ridge).diagonal())
        return self._effect_sizes.setdefault(
            leaf_index, Counter(dict(zip(contributions, sizes, strict=True)))
        )

    def _choose_default_variables(
        self, leaf_indices: Sequence[int]
    ) -> dict[int, str | None]:
        """Choose each leaf's only variable, or else that of largest total effect."""
        effects = {index: self._compute_effect_sizes(index) for index in leaf_indices}
        totals: Counter[str] = Counter()
        for sizes in effects.values():
            totals.update(sizes)
        largest = max(totals, key=totals.__getitem__, default=None)
        if any(len(sizes) > 1 for sizes in effects.values()):
            return dict.fromkeys(leaf_indices, largest)
        return {index: next(iter(sizes), largest) for index, sizes in effects.items()}

    def _get_scale(self, name: str | None) -> AxisScale:
        if name is not None and name not in self._scales:
            self._values[name] = self._grid.get_values(name)
            self._scales[name] = self._compute_scale(name)
        return self._scales[name]

    def _compute_scale(self, name: str) -> AxisScale:
        values, levels = self._values[name], self._grid.get_levels(name)
        is_observed = ~np.isnan(values)
        distinct, inverse = np.unique(values[is_observed], return_inverse=True)
        counts = np.bincount(inverse, self._sample.counts[is_observed])
        if levels or len(distinct) <= 2:
            ticks = distinct[select_largest_indices(counts, _MAX_LEVELS)]
            ticks = self._grid.sort_level_codes(name, ticks)
            labels = (
                format_label(levels[int(x)] if levels else float(x)) for x in ticks
            )
            is_truncated = len(ticks) < len(distinct)
            return AxisScale(format_label(name), ticks, tuple(labels), is_truncated)
        # A long tail would compress most rows into a small part of the axis.
        cumulative = counts.cumsum() / counts.sum()
        central = distinct[np.searchsorted(cumulative, [0.005, 0.995])]
        is_truncated = 0 < 2 * np.ptp(central) < np.ptp(distinct)
        limits = central if is_truncated else distinct[[0, -1]]
        return AxisScale(format_label(name), limits, (), is_truncated)

    def _select_visible_rows(
        self, name: str | None, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `rows` within the axis of variable `name`, and their values."""
        scale, values = self._get_scale(name), self._values[name][rows]
        if scale.labels:
            is_visible = np.isin(values, scale.values)
        else:
            is_visible = (values >= scale.values[0]) & (values <= scale.values[1])
        return rows[is_visible], values[is_visible]

    def _make_grid(self, name: str | None, rows: np.ndarray, size: int) -> np.ndarray:
        distinct = np.unique(self._select_visible_rows(name, rows)[1])
        if len(distinct) < 2 or self._get_scale(name).labels:
            return distinct
        if self._grid.is_smooth(str(name)):
            return np.linspace(distinct[0], distinct[-1], size)
        return _subsample_evenly(distinct, size)

    def _predict_log_odds(
        self, leaf_index: int, grids: dict[str, np.ndarray], alpha: float | None = None
    ) -> tuple[np.ndarray, ...]:
        """Return a leaf's log-odds on `grids`, and their limits at any `alpha`."""
        sample, rows, model = self._sample, self._node_rows[leaf_index], self._model
        if not all(map(len, grids.values())):
            return np.empty(0), np.empty((2, 0))
        columns = self._grid.encode_grid(grids, rows)
        leaves = np.full(columns.shape[1], leaf_index)
        offset = None
        if sample.offset is not None:
            offsets = sample.offset[rows] - self._log_exposure[rows]
            mean_offset = np.average(offsets, weights=sample.weights[rows])
            offset = np.full(len(leaves), mean_offset)
        if alpha is None:
            return (model.compute_log_odds(columns, leaves, offset),)
        log_odds = model.estimate_log_odds(columns, leaves, offset)
        return log_odds.values, log_odds.compute_limits(alpha)

    def _compute_curve_panel(
        self,
        leaf_index: int,
        x_name: str | None,
        group_name: str | None,
        alpha: float,
    ) -> CurvePanel:
        other_names = set(self._compute_effect_sizes(leaf_index)) - {x_name, group_name}
        groups: list[dict[str, float]] = [{}]
        labels = [""]
        if group_name is not None:
            scale = self._get_scale(group_name)
            if len(scale.values) > _MAX_SERIES:
                raise LotusError(
                    f"{group_name} has too many levels for one curve per level; the "
                    f"limit is {_MAX_SERIES}. Use x={group_name!r} alone."
                )
            groups = [{group_name: value} for value in scale.values]
            labels = [f"{scale.name} = {label}" for label in scale.labels]
        model = self._model
        has_fixed_terms = (
            bool(other_names)
            or len(model.get_plotted_slopes(leaf_index))
            < len(model.get_slopes(leaf_index))
            or model.encoder.design_spec.has_offset
        )
        series = [
            self._compute_series(
                leaf_index, x_name, group, label, alpha, has_fixed_terms=has_fixed_terms
            )
            for group, label in zip(groups, labels, strict=True)
        ]
        return CurvePanel(
            leaf_index, (self._get_scale(x_name),), series, has_fixed_terms
        )

    def _compute_series(
        self,
        leaf_index: int,
        x_name: str | None,
        group: dict[str, float],
        label: str,
        alpha: float,
        *,
        has_fixed_terms: bool,
    ) -> CurveSeries:
        """Profile those rows of a leaf whose variables have the values in `group`."""
        sample, rows = self._sample, self._node_rows[leaf_index]
        for name, value in group.items():
            rows = rows[self._values[name][rows] == value]
        grid = self._make_grid(x_name, rows, 60)
        grids = {name: np.full(len(grid), value) for name, value in group.items()}
        grids = grids if x_name is None else {x_name: grid, **grids}
        log_odds, limits = self._predict_log_odds(leaf_index, grids, alpha)
        rows, x = self._select_visible_rows(x_name, rows)
        y, weights = sample.y[rows], sample.weights[rows]
        classes = range(len(self._model.encoder.classes))
        max_bins = int(np.clip(np.sqrt(sample.counts[rows].sum() / 3), 2, 10))
        max_bins = _MAX_LEVELS if self._get_scale(x_name).labels else max_bins
        sizes = np.exp(self._log_exposure[rows])
        axis_weights = weights * sizes
        bin_weights, (bin_centres, observed) = compute_bin_means(
            x, axis_weights, [x, y / sizes], max_bins
        )
        if has_fixed_terms and len(rows):
            bins = assign_bins(x, axis_weights, max_bins)
            fitted = self._sample_log_odds[rows]
            for bin_index, target in enumerate(np.interp(bin_centres, grid, log_odds)):
                mask = bins == bin_index
                observed[bin_index] = compute_adjusted_mean(
                    self._model.family, y[mask], weights[mask], fitted[mask], target
                )
        return CurveSeries(
            label=label,
            grid=grid,
            mean=self._model.family.compute_mean(log_odds),
            confidence_band=self._model.family.compute_mean(limits),
            bin_weights=bin_weights,
            bin_centres=bin_centres,
            observed=observed,
            rug_values=[_subsample_evenly(np.unique(x[y == k]), 150) for k in classes],
        )

    def _compute_contour_panel(self, leaf_index: int, x: str, y: str) -> ContourPanel:
        rows, _ = self._select_visible_rows(x, self._node_rows[leaf_index])
        rows, _ = self._select_visible_rows(y, rows)
        grids = self._make_grid(x, rows, 40), self._make_grid(y, rows, 40)
        mesh_x, mesh_y = np.meshgrid(*grids)
        log_odds, *_ = self._predict_log_odds(
            leaf_index, {x: mesh_x.ravel(), y: mesh_y.ravel()}
        )
        rows = _subsample_evenly(rows, 500)
        points = np.array([self._values[x][rows], self._values[y][rows]])
        return ContourPanel(
            node_index=leaf_index,
            scales=(self._get_scale(x), self._get_scale(y)),
            grids=grids,
            mean=self._model.family.compute_mean(log_odds).reshape(mesh_x.shape),
            points=[points[:, self._sample.y[rows] == k] for k in (0, 1)]
            if self._model.is_binary
            else [points],
            has_fixed_terms=bool(set(self._compute_effect_sizes(leaf_index)) - {x, y}),
        )


def _subsample_evenly(values: np.ndarray, max_count: int) -> np.ndarray:
    count = min(len(values), max_count)
    return values[np.linspace(0, len(values) - 1, count).round().astype(np.int64)]
