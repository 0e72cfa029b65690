"""Compute the rows of a forest plot: effects by leaf, overall, and counts by arm."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from lotustree.formula.variables import Regressor
from lotustree.inference.adjustment import ADJUSTED_SELECTIONS
from lotustree.inference.intervals import UncertainEstimates, compute_wald_pvalue
from lotustree.methods.lotus.record import FittedLotusModel
from lotustree.reporting.conditions import format_label
from lotustree.reporting.effect_labels import (
    find_reference_codes,
    format_regressor,
    get_dummy_code,
)
from lotustree.reporting.forest import OVERALL, ForestBlock
from lotustree.reporting.numbers import format_count, format_pvalue_statement
from lotustree.results.estimator import TreeEstimator


def find_arm_labels(model: FittedLotusModel, regressor: Regressor) -> tuple[str, ...]:
    """Return the arm and the reference that `regressor` compares in the training rows.

    The result is empty if it compares no two arms, or if the model has no rows.
    """
    design_spec = model.encoder.design_spec
    parts = design_spec.columns[regressor.column]
    if len(parts) != 1 or not isinstance(model, TreeEstimator):
        return ()
    factor = design_spec.factors[parts[0].factor]
    if (code := get_dummy_code(parts[0])) is not None:
        references = find_reference_codes(model.encoder, regressor, None)
        codes = [code, *references] if len(references) == 1 else []
        return tuple(format_label(factor.levels[k]) for k in codes)
    sample = model.training.sample
    values = sample.columns[regressor.column + design_spec.raw_offset, sample.rows]
    distinct = np.unique(values[~np.isnan(values)])[::-1].tolist()
    if factor.has_levels or factor.width > 1 or len(distinct) != 2:
        return ()
    return tuple(f"{format_label(factor.name)} = {format_label(x)}" for x in distinct)


class LeafCoefficients:
    """The coefficients of `regressors` in the leaves where they are comparable."""

    def __init__(
        self, model: FittedLotusModel, regressors: Sequence[Regressor]
    ) -> None:
        self._model, self._estimates = model, model.profiled_estimates
        self._covariance = model.build_covariance_matrix()
        positions = {key: k for k, key in enumerate(model.coefficient_index)}
        # By regressor and then by node index, the position in `params`.
        self._positions = {
            regressor: {
                leaf: positions[key]
                for leaf in model.leaf_models
                if (key := (model.tree.numbers[leaf], regressor.name)) in positions
                and regressor.term not in model.rebased_references[leaf]
            }
            for regressor in regressors
        }

    def make_block(self, regressor: Regressor, per: float, alpha: float) -> ForestBlock:
        """Return each leaf's coefficient times `per`, and their pooled estimate."""
        model, positions = self._model, self._positions[regressor]
        estimates = {leaf: self._estimates[[k]] for leaf, k in positions.items()}
        if pooled := self._select_finite(regressor):
            estimates[OVERALL] = self._pool_estimates(pooled)
        intervals = {}
        for key, estimate in estimates.items():
            lower, upper = sorted(per * estimate.compute_limits(alpha).ravel())
            intervals[key] = per * estimate.values.item(), lower, upper
        # A ratio against another reference level is not comparable with the rest.
        remarks = {
            leaf: "no reference level"
            if regressor.term in model.rebased_references[leaf]
            else "not in the model"
            for leaf in model.leaf_models
        }
        return ForestBlock(
            format_regressor(model.encoder, regressor), intervals, remarks
        )

    def describe_wald_test(self) -> str:
        """State the Wald test that each coefficient is equal in all leaves, if any."""
        pairs = [
            (position, positions[0])
            for positions in map(self._select_finite, self._positions)
            for position in positions[1:]
        ]
        left, right = np.array(pairs, np.int64).reshape(-1, 2).T
        values, covariance = self._estimates.values, self._covariance
        # A shared coefficient is the same number in every leaf.
        is_free = values[left] != values[right]
        left, right = left[is_free], right[is_free]
        if not len(left):
            return ""
        cross = covariance[left] - covariance[right]
        variance = cross[:, left] - cross[:, right]
        scales = np.sqrt(variance.diagonal())
        z = (values[left] - values[right]) / scales
        inverse = np.linalg.pinv(variance / np.outer(scales, scales), hermitian=True)
        df = np.minimum(self._estimates.df[left], self._estimates.df[right])
        pvalue = compute_wald_pvalue(z @ inverse @ z, df)
        selection, qualifier = self._model.parameters.selection, ""
        if not (self._model.tree.is_leaf | self._model.fixed_split_mask).all():
            if selection in ADJUSTED_SELECTIONS:
                qualifier = ", on standard errors adjusted for the search"
            elif selection == "ignore":
                qualifier = ", not adjusted for the search"
        return f"{format_pvalue_statement(pvalue)} (Wald test{qualifier})"

    def _select_finite(self, regressor: Regressor) -> list[int]:
        """Return the positions whose standard errors are positive and finite."""
        errors = self._estimates.standard_errors
        return [
            k for k in self._positions[regressor].values() if 0 < errors[k] < np.inf
        ]

    def _pool_estimates(self, positions: list[int]) -> UncertainEstimates:
        """Return the inverse-variance mean ``w'b``, whose variance is ``w'Vw``."""
        estimates = self._estimates[positions]
        weights = estimates.standard_errors**-2.0
        weights /= weights.sum()
        variance = weights @ self._covariance[np.ix_(positions, positions)] @ weights
        return UncertainEstimates(
            np.array([weights @ estimates.values]),
            np.sqrt([variance]),
            estimates.df.min(keepdims=True),
        )


def convert_effects(
    effects: pd.DataFrame,
    find_node_index: Callable[[int], int],
    *,
    is_ratio: bool,
    shows_events: bool,
) -> list[ForestBlock]:
    """Return a block for each contrast in `effects`, a result of `get_effects`."""
    blocks = []
    for contrast in effects.index.unique("contrast"):
        intervals, counts = {}, {}
        for node, row in effects.xs(contrast, level="contrast").iterrows():
            key = OVERALL if node == "overall" else find_node_index(node)
            interval = row[["estimate", "lower", "upper"]].to_numpy(float)
            if not np.isnan(interval).any():
                with np.errstate(divide="ignore"):
                    intervals[key] = tuple(np.log(interval) if is_ratio else interval)
            counts[key] = tuple(
                (f"{format_count(row[prefix + 'events'])}/" if shows_events else "")
                + format_count(row[prefix + "nobs"])
                for prefix in ("", "reference_")
            )
        blocks.append(ForestBlock(contrast, intervals, counts=counts))
    return blocks
