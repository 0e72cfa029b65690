"""Standardised means and their contrasts (the g-formula; Robins, 1986)."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lotustree.errors import LotusError
from lotustree.results.estimator import TreeEstimator
from lotustree.results.interventions import Arm, Intervention
from lotustree.results.linear_design import LinearDesign
from lotustree.tree.routing import route_rows


class _ArmTotals(NamedTuple):
    """Sums over the rows of each leaf, on the first axis."""

    nobs: np.ndarray
    events: np.ndarray
    predicted: np.ndarray
    gradients: np.ndarray
    is_rerouted: np.ndarray


class Standardizer:
    """Averages counterfactual predictions over each leaf's training rows."""

    def __init__(
        self,
        design: LinearDesign,
        estimator: TreeEstimator,
        term: str,
        values: list[Any] | None,
    ) -> None:
        self._design, self._model = design, design.model
        self._sample = sample = estimator.training.sample
        encoded = estimator.training.sampled.take_rows(sample.rows)
        self._intervention = Intervention(estimator.encoder, encoded, term, values)
        node_rows = estimator.tree.get_node_rows(estimator.sample_leaves)
        self._leaf_rows = {
            leaf: node_rows[leaf][self._intervention.is_known[node_rows[leaf]]]
            for leaf in np.flatnonzero(estimator.tree.is_leaf).tolist()
        }
        sizes = sample.weights
        if encoded.log_exposure is not None and not self._model.is_binary:
            sizes = sizes * np.exp(encoded.log_exposure)
        self._sizes = np.array([sizes[r].sum() for r in self._leaf_rows.values()])
        self._weights = np.array(
            [
                [
                    design.count_overlap(
                        encoded.columns[:, r], leaf, sample.weights[r]
                    ),
                    sample.weights[r].sum(),
                ]
                for leaf, r in self._leaf_rows.items()
            ]
        )

    def make_frame(self, scale: str, alpha: float) -> pd.DataFrame:
        """Return the result of `get_effects` for this term, by contrast and node."""
        reference, *arms = self._intervention.arms
        reference_totals, name = self._sum_arm(reference), self._intervention.name
        frames = {
            f"{name}: {arm.label} vs {reference.label}": self._compare_arms(
                reference_totals, self._sum_arm(arm), scale, alpha
            )
            for arm in arms
        }
        return pd.concat(frames, names=["contrast", "node"], sort=False)

    def _sum_arm(self, arm: Arm) -> _ArmTotals:
        model, sample, totals = self._model, self._sample, []
        for leaf, rows in self._leaf_rows.items():
            columns = self._intervention.encode_arm(arm, rows)
            leaves = route_rows(model.tree, columns)
            offset = None if sample.offset is None else sample.offset[rows]
            linear = model.compute_log_odds(columns, leaves, offset)
            weights = sample.weights[rows]
            derivatives = weights * model.family.compute_mean_derivative(linear)
            gradient = np.zeros(self._design.parameter_count)
            for block in self._design.iterate_blocks(columns, leaves):
                block.add_gradient(gradient, derivatives[block.rows])
            counts = sample.counts[rows] * arm.is_observed[rows]
            predicted = weights @ model.family.compute_mean(linear)
            events, is_rerouted = counts @ sample.y[rows], (leaves != leaf).any()
            totals.append((counts.sum(), events, predicted, gradient, is_rerouted))
        return _ArmTotals(*map(np.array, zip(*totals, strict=True)))

    def _compare_arms(
        self, reference: _ArmTotals, treated: _ArmTotals, scale: str, alpha: float
    ) -> pd.DataFrame:
        is_estimable = self._sizes > 0
        if self._design.is_leaf_specific(self._intervention.formula_term):
            for arm in reference, treated:
                is_estimable &= (arm.nobs > 0) | arm.is_rerouted

        def append_overall(values: np.ndarray) -> np.ndarray:
            return np.concatenate([values, [values[is_estimable].sum(axis=0)]])

        is_reported = np.append(is_estimable, is_estimable.any())
        sizes = np.where(is_reported, append_overall(self._sizes), np.nan)
        columns, means, gradients = {}, [], []
        for prefix, arm in ("reference_", reference), ("", treated):
            means.append(append_overall(arm.predicted) / sizes)
            gradients.append(append_overall(arm.gradients) / sizes[:, None])
            columns[prefix + "nobs"] = append_overall(arm.nobs).round().astype(np.int64)
            if self._model.family.name not in ("gaussian", "gamma"):
                columns[prefix + "events"] = append_overall(arm.events)
            columns[prefix + "mean"] = means[-1]
        if scale == "ratio":
            if (np.array(means) <= 0).any():
                raise LotusError(
                    f"scale='ratio' needs positive means, but one is "
                    f"{np.nanmin(means):.3g}. Use scale='difference'."
                )
            gradients = [g / m[:, None] for g, m in zip(gradients, means, strict=True)]
            means = list(np.log(means))
        shared_weights, weights = append_overall(self._weights).T
        effects = self._design.apply_delta_method(
            means[1] - means[0],
            gradients[1] - gradients[0],
            shared_weights / np.where(is_reported, weights, np.nan),
        )
        estimates = np.vstack([effects.values, effects.compute_limits(alpha)])
        with np.errstate(over="ignore"):
            estimates = np.exp(estimates) if scale == "ratio" else estimates
        columns |= dict(zip(("estimate", "lower", "upper"), estimates, strict=True))
        columns["pvalue"] = effects.compute_pvalues()
        nodes = self._model.tree.numbers[list(self._leaf_rows)].tolist()
        return pd.DataFrame(columns, pd.Index([*nodes, "overall"], object))
