"""Bootstrap calibration of the leaves' standard errors for model selection."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from lotustree.inference.adjustment import SelectionAdjustment
from lotustree.inference.regrowth import (
    Procedure,
    Regrower,
    draw_replicate_counts,
    run_replicates,
)
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.parallel import ParallelConfig
from lotustree.tree.structure import Tree

_CONFIDENCE_LEVEL, _TARGET_RELATIVE_ERROR = 0.95, 0.02
# The initial replicate count reads about half of _VALUE_BUDGET data values and the
# maximum count all of it, each clipped to its range.
_INITIAL_REPLICATE_RANGE, _MAX_REPLICATE_RANGE = (10, 20), (20, 500)
_VALUE_BUDGET = 2_500_000
# Splits further below the reported depth seldom survive pruning, and double the cost.
_EXTRA_DEPTH = 3


def calibrate_adjustment(
    sample: AggregatedData,
    procedure: Procedure,
    tree: Tree,
    adjustment: SelectionAdjustment,
    variance_ratios: np.ndarray,
    n_boot: int | None,
    workers: ParallelConfig,
) -> SelectionAdjustment:
    """Calibrate the standard errors by regrowing `tree` on bootstrap samples.

    The ratio r is the 95% quantile of the absolute studentized errors, over 1.96
    (compare the bootstrap calibration of Loh, 1987). With a the mean of
    `variance_ratios` less 1, which is the relative increase due to `adjustment`, its
    factor becomes sqrt(max(r^2 - a, 1)).
    If `n_boot` is None, replicates are added until the
    Monte Carlo error is below 2% or the budget is exhausted.
    """
    depth = int(tree.nodes["depth"].max())
    if not depth and not procedure.selects_regressors:
        return adjustment
    procedure = procedure.limit_depth(depth + _EXTRA_DEPTH)
    mean_increase = max(float(np.mean(variance_ratios)) - 1, 0.0)
    budget_count = _VALUE_BUDGET // (len(sample.rows) * len(sample.columns))
    max_count = n_boot or int(np.clip(budget_count, *_MAX_REPLICATE_RANGE))
    target_count = n_boot or int(np.clip(budget_count // 2, *_INITIAL_REPLICATE_RANGE))
    errors: list[np.ndarray] = []
    while True:
        errors += run_replicates(
            _compute_studentized_errors,
            range(len(errors), target_count),
            sample,
            procedure,
            int(tree.is_leaf.sum()),
            workers=workers,
            label="Resampling",
        )
        lower, ratio, upper = np.maximum(
            _estimate_quantile_ratio(errors), np.sqrt(1 + mean_increase)
        )
        relative_error = float((upper - lower) / 4 / ratio)
        if relative_error < _TARGET_RELATIVE_ERROR or target_count == max_count:
            factor = math.sqrt(max(ratio**2 - mean_increase, 1))
            return replace(
                adjustment, factor=factor, error=relative_error, replicates=target_count
            )
        # The error is itself an estimate, so limit the increase in each round.
        growth = np.clip((relative_error / _TARGET_RELATIVE_ERROR) ** 2, 1.25, 3)
        target_count = min(math.ceil(target_count * growth), max_count)


def _estimate_quantile_ratio(errors: list[np.ndarray]) -> np.ndarray:
    """Return the lower limit, estimate and upper limit of the 95% quantile / 1.96.

    The limits are two standard errors by the method of Woodruff (1952), with each
    replicate's `errors` as one cluster.
    """
    pooled = np.concatenate(errors)
    if not len(pooled):
        return np.ones(3)
    quantile, tail = np.quantile(pooled, _CONFIDENCE_LEVEL), 1 - _CONFIDENCE_LEVEL
    exceedances = [np.sum(values > quantile) - tail * len(values) for values in errors]
    level_se = np.std(exceedances, ddof=1) * math.sqrt(len(errors)) / len(pooled)
    levels = np.clip(_CONFIDENCE_LEVEL + level_se * np.array([-2, 0, 2]), 0, 1)
    return np.quantile(pooled, levels) / ndtri(1 - tail / 2)


def _compute_studentized_errors(
    regrower: Regrower, replicate_index: int, leaf_count: int
) -> np.ndarray:
    counts = draw_replicate_counts(regrower, replicate_index)
    errors, variances = regrower.compute_errors(counts, leaf_count)
    is_used = variances > 0
    return np.abs(errors[is_used]) / np.sqrt(variances[is_used])
