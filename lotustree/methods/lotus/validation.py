"""Validate the saved fields that are specific to LOTUS."""

import numpy as np

from lotustree.export.checks import (
    MAX_CENTER,
    MAX_COEFFICIENT,
    MAX_COUNT,
    MAX_COVARIANCE,
    check_array,
    check_range,
    check_reference_df,
    check_selection_adjustment,
)
from lotustree.export.codec import check_field
from lotustree.methods.lotus.leaf_model import LeafModel
from lotustree.methods.lotus.record import FittedLotusModel


def check_model(model: FittedLotusModel) -> None:
    """Raise unless the node models and split tests match the tree and the encoder."""
    regressor_count = len(model.encoder.regressors)
    leaf_indices = set(np.flatnonzero(model.tree.is_leaf).tolist())
    check_field(model.leaf_models.keys() == leaf_indices, "leaf_models")
    check_field(model.fallback_models.keys() == leaf_indices, "fallback_models")
    sizes = {i: 1 + len(leaf.columns) for i, leaf in model.leaf_models.items()}
    check_selection_adjustment(model.selection_adjustment, model.tree, sizes, 0)
    max_covariance = MAX_COVARIANCE / model.selection_adjustment.factor**2
    stop = model.encoder.design_spec.raw_offset or regressor_count
    for leaf_index, first_model in model.leaf_models.items():
        for leaf_model in (first_model, *model.fallback_models[leaf_index]):
            _check_leaf_model(leaf_model, regressor_count, max_covariance)
            check_field(-1 <= leaf_model.required_column < stop, "required_column")
    _check_covariance_factor(model)
    check_field((model.log_likelihood is None) == model.is_binary, "log_likelihood")
    split_numbers = model.tree.numbers[~model.tree.is_leaf].tolist()
    check_field({*model.parameters.fixed_nodes} <= {*split_numbers}, "fixed_nodes")
    _check_node_fits(model)
    _check_split_tests(model)
    check_field(
        len(model.rebased_references) == len(model.tree.nodes), "rebased_references"
    )
    if (focus := model.parameters.focus) is not None:
        check_field(bool(focus) and {*focus} <= {*model.regressor_names}, "focus")


def _check_columns(columns: tuple[int, ...], regressor_count: int) -> None:
    check_field(len({*columns}) == len(columns), "columns")
    check_field(all(0 <= column < regressor_count for column in columns), "columns")


def _check_leaf_model(
    leaf_model: LeafModel, regressor_count: int, max_covariance: float
) -> None:
    """Validate `leaf_model`, which compiled code reads without bounds checks."""
    slope_count = len(leaf_model.columns)
    _check_columns(leaf_model.columns, regressor_count)
    check_range(leaf_model.intercept, "intercept", -MAX_COEFFICIENT, MAX_COEFFICIENT)
    check_array(
        leaf_model.slopes, (slope_count,), "slopes", max_magnitude=MAX_COEFFICIENT
    )
    check_array(leaf_model.means, (slope_count,), "means", max_magnitude=MAX_CENTER)
    check_reference_df(leaf_model.df, slope_count + 2)
    if leaf_model.clip_bounds is not None:
        clipped_count = min(leaf_model.clip_bounds.size // 2, slope_count)
        check_array(
            leaf_model.clip_bounds,
            (2, clipped_count),
            "clip_bounds",
            max_magnitude=MAX_CENTER,
        )
        check_field(
            (leaf_model.clip_bounds[0] <= leaf_model.clip_bounds[1]).all(),
            "clip_bounds",
        )
    check_array(
        leaf_model.covariance,
        (slope_count + 1, slope_count + 1),
        "covariance",
        max_magnitude=max_covariance,
    )


def _check_covariance_factor(model: FittedLotusModel) -> None:
    if (factor := model.covariance_factor) is not None:
        term_count = sum(len(leaf.columns) + 1 for leaf in model.leaf_models.values())
        shape = factor.size // term_count, term_count
        check_array(
            factor, shape, "covariance_factor", max_magnitude=MAX_COVARIANCE**0.5
        )


def _check_node_fits(model: FittedLotusModel) -> None:
    fits, node_count = model.node_fits, len(model.tree.nodes)
    check_field(len(fits.columns) == node_count, "node_fits")
    for columns in fits.columns:
        _check_columns(columns, len(model.encoder.regressors))
    for values in (fits.nobs, fits.events, fits.deviance, fits.log_p):
        check_array(values, (node_count,), "node_fits")
    check_range(fits.nobs, "row_counts", 0, MAX_COUNT)
    if model.is_binary:
        check_range(fits.events, "event_counts", 0, MAX_COUNT)
    check_array(fits.uses_firth, (node_count,), "uses_firth", "b")
    _check_log_p_values(fits.log_p)


def _check_split_tests(model: FittedLotusModel) -> None:
    tests = model.split_tests
    shape = len(model.tree.nodes), len(model.encoder.variables)
    for values in (tests.statistic, tests.log_p, tests.lack_of_fit):
        check_array(values, shape, "split_tests")
    check_array(tests.df, shape, "split_tests", "i")
    _check_log_p_values(tests.log_p)
    _check_log_p_values(tests.lack_of_fit)
    if tests.selection_log_p is not None:
        check_array(tests.selection_log_p, shape, "split_tests")
        _check_log_p_values(tests.selection_log_p)


def _check_log_p_values(log_p_values: np.ndarray) -> None:
    # NaN means that there is no test, and rounding can exceed 0 slightly.
    check_field(not (log_p_values > 1e-9).any(), "log_p_value")
