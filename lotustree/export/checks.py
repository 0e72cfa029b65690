"""Validate the fields that all saved models share, before any code reads them."""

import math
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lotustree.errors import LotusError
from lotustree.export.codec import CorruptFileError, check_field
from lotustree.formula.design_spec import ColumnComponent, DesignSpec, Factor
from lotustree.formula.encoder import Encoder
from lotustree.formula.expressions import (
    find_unknown_names,
    list_input_columns,
    parse_expression,
)
from lotustree.formula.imputation import Imputation
from lotustree.formula.limits import (
    MAX_CLASSES,
    MAX_LEVELS,
    MAX_MAGNITUDE,
    MAX_REGRESSORS,
    MAX_TERMS,
)
from lotustree.formula.values import TIME_ZONE_PATTERN
from lotustree.formula.variables import Variable
from lotustree.inference.adjustment import SelectionAdjustment
from lotustree.inference.separation import Separation
from lotustree.reporting.records import NodeCounts, PruningPath
from lotustree.tree.split import CUT, MISSING, SET, Split
from lotustree.tree.structure import Tree

_MAX_TIMESTAMP = 9e18  # microseconds
# Bounds under which no prediction overflows: MAX_REGRESSORS terms, each a
# coefficient times the difference between a data value and a center.
MAX_CENTER = 2 * MAX_MAGNITUDE
MAX_COEFFICIENT = 1e204
# A regressor on a scale of 1e-150 has a slope with a variance of about 1e300.
MAX_COVARIANCE = 1e302
MAX_COUNT = 2.0**53


def check_array(
    array: np.ndarray,
    shape: tuple[int, ...],
    key: str,
    dtype_kind: str = "f",
    max_magnitude: float | None = None,
) -> None:
    """Raise unless `array` has `shape` and `dtype_kind`, which is f, i or b.

    With `max_magnitude`, NaN and any larger absolute value are invalid too.
    """
    if array.shape != shape or array.dtype.kind != dtype_kind:
        raise CorruptFileError(
            f"the field {key!r} has an array of shape {array.shape} and dtype "
            f"{array.dtype}; expected shape {shape} and dtype kind {dtype_kind!r}"
        )
    if max_magnitude is not None:
        check_range(array, key, -max_magnitude, max_magnitude)


def check_range(values: ArrayLike, key: str, lower: float, upper: float) -> None:
    """Raise unless all `values` are from `lower` to `upper`, which excludes NaN."""
    values = np.asarray(values, float)
    invalid_values = values[~((lower <= values) & (values <= upper))]
    if invalid_values.size:
        raise CorruptFileError(
            f"the field {key!r} has the value {invalid_values[0]:g}, outside the "
            f"range {lower:g} to {upper:g}"
        )


def check_indices(
    array: np.ndarray, shape: tuple[int, ...], key: str, stop: int, start: int = 0
) -> None:
    """Raise unless `array` has `shape` and integers in ``range(start, stop)``."""
    check_array(array, shape, key, "i")
    check_range(array, key, start, stop - 1)


def list_required_functions(encoder: Encoder) -> list[str]:
    """List the formula's user-defined functions; raise on a disallowed attribute."""
    names: set[str] = set()
    for factor in (*encoder.design_spec.factors, *encoder.response_factors):
        if factor.code is not None:
            functions, attributes = find_unknown_names(parse_expression(factor.code))
            if attributes:
                raise LotusError(
                    f"{factor.name[:200]} uses .{min(attributes)}, which a saved model "
                    "may not call. Put that step in a function of your own, or make "
                    "it a column of the data."
                )
            names |= functions
    return sorted(names)


def bind_functions(encoder: Encoder, functions: Mapping[str, Any]) -> Encoder:
    """Return `encoder` with the entries of `functions` that its formula calls."""
    names = list_required_functions(encoder)
    if missing_names := [name[:80] for name in names if name not in functions]:
        example = ", ".join(f"{name!r}: ..." for name in missing_names[:8])
        raise LotusError(
            f"The model's formula uses {', '.join(missing_names[:8])}, and a file "
            f"contains no code. Supply it: load(path, functions={{{example}}})."
        )
    return replace(encoder, functions={name: functions[name] for name in names})


def check_encoder(encoder: Encoder, has_one_predictor: bool) -> None:
    """Raise unless every index and name in `encoder` has a valid target."""
    design_spec = encoder.design_spec
    _check_response(encoder, has_one_predictor)
    check_field(len(encoder.regressors) <= MAX_REGRESSORS, "regressors")
    check_field(
        len(design_spec.columns) <= design_spec.raw_offset + MAX_REGRESSORS + MAX_TERMS,
        "columns",
    )
    check_field(design_spec.has_offset or design_spec.offset is None, "offset_column")
    check_field(design_spec.has_exposure or not design_spec.exposure, "exposure_column")
    zones = (input_column.zone or "UTC" for input_column in design_spec.inputs.values())
    check_field(
        all(re.fullmatch(TIME_ZONE_PATTERN, zone) for zone in zones), "time_zone"
    )
    for factor in (*design_spec.factors, *encoder.response_factors):
        _check_factor(factor, design_spec)
    imputation_columns = range(0)
    if (imputation := design_spec.imputation) is not None:
        _check_imputation(imputation, encoder)
        imputation_columns = range(len(imputation.centers), imputation.raw_offset)
    for column, parts in enumerate(design_spec.columns):
        check_field(bool(parts) != (column in imputation_columns), "columns")
        check_field(all(_is_valid_part(part, design_spec) for part in parts), "columns")
    for index, regressor in enumerate(encoder.regressors):
        check_field(regressor.column == index < len(design_spec.columns), "regressors")
    for variable in encoder.variables:
        check_field(
            design_spec.raw_offset <= variable.column < len(design_spec.columns),
            "variables",
        )
        factor, parts = (
            design_spec.get_column_factor(variable.column),
            design_spec.columns[variable.column],
        )
        check_field(
            parts == (ColumnComponent(parts[0].factor),) and factor.width == 1,
            "variables",
        )
        check_field(
            (variable.kind, variable.levels) == (factor.kind, factor.levels),
            "variables",
        )
        check_field(encoder.roles.get(variable.name) == variable.role, "roles")
    check_field({*encoder.roles.values()} <= {*"nfscob"}, "roles")


def _check_response(encoder: Encoder, has_one_predictor: bool) -> None:
    family, classes = encoder.family, encoder.classes
    is_table = encoder.non_event_factor is not None
    check_field(
        has_one_predictor or (family.name == "logit" and not is_table), "family"
    )
    has_alpha = family.name == "negative_binomial"
    check_field(0 < family.alpha < math.inf if has_alpha else not family.alpha, "alpha")
    if family.is_binary:
        max_count = 2 if has_one_predictor else MAX_CLASSES
        check_field(2 <= len(classes) <= max_count, "classes")
    else:
        check_field(not classes and not is_table, "classes")
    has_labels = family.is_binary and not is_table
    expected = ("nominal", classes) if has_labels else ("numeric", ())
    for factor in encoder.response_factors:
        check_field((factor.kind, factor.levels) == expected, "classes")


def _check_imputation(imputation: Imputation, encoder: Encoder) -> None:
    key, columns = "imputation", encoder.design_spec.columns
    offset, regressor_count = imputation.raw_offset, len(imputation.centers)
    check_field(imputation.completeness_column == len(encoder.regressors), key)
    check_field(columns[:regressor_count] == columns[offset:][:regressor_count], key)
    check_imputation(imputation, len(columns))


def check_imputation(imputation: Imputation, column_count: int) -> None:
    """Raise unless `imputation` gives finite values in `column_count` columns."""
    key = "imputation"
    offset, regressor_count = imputation.raw_offset, len(imputation.centers)
    indicator_columns = [*range(regressor_count, imputation.completeness_column)]
    check_field(imputation.indicator_columns == indicator_columns, key)
    check_field(0 < len(imputation.groups) <= regressor_count, key)
    check_field(offset + regressor_count <= column_count, key)
    check_range(imputation.centers, key, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    grouped_columns = [c for group in imputation.groups for c in group.columns]
    check_field(len({*grouped_columns}) == len(grouped_columns), key)
    check_field({*grouped_columns} <= {*range(regressor_count)}, key)
    for group in imputation.groups:
        check_field(group.columns, key)
        check_range(group.variance, key, 0, MAX_MAGNITUDE)
        for predictor in group.predictors:
            check_field(offset <= predictor.column < column_count, key)
            check_range(predictor.level or 0, key, 0, MAX_LEVELS)
            check_range(predictor.mean, key, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        for formula in group.formulas:
            check_field(formula.column in group.columns, key)
            check_field(len(formula.slopes) == len(group.predictors), key)
            coefficients = (formula.intercept, *formula.slopes)
            check_range(coefficients, key, -MAX_COEFFICIENT, MAX_COEFFICIENT)
            check_range(formula.low, key, -MAX_MAGNITUDE, formula.high)
            check_range(formula.high, key, formula.low, MAX_MAGNITUDE)


def _check_factor(factor: Factor, design_spec: DesignSpec) -> None:
    check_field(
        factor.inputs and {*factor.inputs} <= design_spec.inputs.keys(), "factors"
    )
    check_field(
        1 <= factor.width <= (1 if factor.has_levels else MAX_REGRESSORS), "factors"
    )
    check_field(factor.has_levels or not factor.levels, "levels")
    check_field(len({*factor.levels}) == len(factor.levels) <= MAX_LEVELS, "levels")
    check_field(
        all(
            isinstance(level, str) or abs(level) <= sys.float_info.max
            for level in factor.levels
        ),
        "levels",
    )
    if factor.code is None:
        check_field(len(factor.inputs) == factor.width == 1, "factors")
        return
    try:
        column_names = list_input_columns(parse_expression(factor.code))
    except SyntaxError:
        column_names = ()
    check_field(column_names and {*column_names} <= {*factor.inputs}, "expression")


def _is_valid_part(part: ColumnComponent, design_spec: DesignSpec) -> bool:
    if not 0 <= part.factor < len(design_spec.factors):
        return False
    factor = design_spec.factors[part.factor]
    return 0 <= part.index < factor.width and all(
        0 <= code < len(factor.levels) and abs(value) <= MAX_MAGNITUDE
        for code, value in part.contrast or ()
    )


def check_used_levels(encoder: Encoder, used_columns: Iterable[int]) -> None:
    """Raise unless each categorical factor behind `used_columns` has its levels."""
    for index in encoder.design_spec.list_factor_indices(used_columns):
        factor = encoder.design_spec.factors[index]
        check_field(factor.levels or not factor.has_levels, "levels")


def check_tree(tree: Tree, encoder: Encoder) -> None:
    """Raise unless every split of `tree` is valid for a variable of `encoder`."""
    variables = {variable.column: variable for variable in encoder.variables}
    for branching in tree.get_branchings().values():
        for split in branching.splits:
            check_field(split.column in variables, "tree")
            check_split(split, variables[split.column])


def check_split(split: Split, variable: Variable) -> None:
    """Raise unless `split` is valid for the kind and levels of `variable`."""
    check_field(min((*split.left, *split.right), default=0) >= 0, "splits")
    check_field(_is_valid_split(split, variable), "splits")


def _is_valid_split(split: Split, variable: Variable) -> bool:
    codes = [*split.left, *split.right]
    # A competitor split may be on a variable whose levels are not saved.
    level_count = len(variable.levels) or MAX_LEVELS
    if split.kind == SET:
        has_valid_codes = (
            len({*codes}) == len(codes) and max(codes, default=0) < level_count
        )
        return variable.kind == "nominal" and has_valid_codes and not split.reverse
    if split.kind != CUT or variable.kind == "nominal":
        return split.kind == MISSING and not split.reverse
    if variable.kind == "ordinal":
        return 0 <= split.cut < level_count
    return abs(split.cut) < (_MAX_TIMESTAMP if variable.kind == "date" else math.inf)


def check_node_counts(node_counts: NodeCounts, tree: Tree, encoder: Encoder) -> None:
    """Raise unless the counts are in range and have a row for each node."""
    node_count = len(tree.nodes)
    check_array(
        node_counts.class_counts,
        (node_count, len(encoder.classes) or 1),
        "class_counts",
    )
    if (means := node_counts.response_means) is not None:
        check_array(
            means, (node_count,), "response_means", max_magnitude=MAX_COEFFICIENT
        )
    check_field(encoder.classes or means is not None, "response_means")
    check_array(node_counts.has_missing, (node_count,), "has_missing", "b")
    check_range(node_counts.class_counts, "class_counts", 0, MAX_COUNT)
    check_range(node_counts.input_row_count, "input_row_count", 0, MAX_COUNT)
    check_range(node_counts.incomplete_row_count, "incomplete_row_count", 0, MAX_COUNT)
    check_field(node_counts.class_counts[0].any(), "class_counts")


def check_pruning_path(path: PruningPath, tree: Tree) -> None:
    """Raise unless `path` has columns of equal length and selects `tree`."""
    shape = (path.n_leaves.size,)
    check_indices(path.n_leaves, shape, "pruning_path", 2**53, 1)
    check_field(0 <= path.chosen < shape[0], "pruning_path")
    check_field(path.n_leaves[path.chosen] == tree.is_leaf.sum(), "pruning_path")
    scores = () if path.scores is None else vars(path.scores).values()
    for values in (path.deviance, *scores, *([] if path.aic is None else [path.aic])):
        check_array(values, shape, "pruning_path")


def check_reference_df(df: np.ndarray | None, size: int) -> None:
    """Raise unless `df` is None, or has `size` degrees of freedom of at least 1."""
    if df is not None:
        check_array(df, (size,), "reference_df")
        check_range(df, "reference_df", 1, np.inf)


def check_selection_adjustment(
    adjustment: SelectionAdjustment,
    tree: Tree,
    coefficient_counts: dict[int, int],
    component_count: int,
) -> None:
    """Validate `adjustment`, given each leaf's coefficient count by node index."""
    check_range(adjustment.factor, "se_inflation", 1, 1e100)
    leaves, max_bias = coefficient_counts.keys(), MAX_COVARIANCE**0.5
    check_field(adjustment.added.keys() <= leaves, "added_covariances")
    for leaf, covariance in adjustment.added.items():
        shape = coefficient_counts[leaf], coefficient_counts[leaf]
        check_array(
            covariance, shape, "added_covariances", max_magnitude=MAX_COVARIANCE
        )
    check_field(adjustment.leaf_biases.keys() in (leaves, set()), "leaf_biases")
    for leaf, biases in adjustment.leaf_biases.items():
        shape = int(tree.nodes["depth"][leaf]), coefficient_counts[leaf]
        check_array(biases, shape, "leaf_biases", max_magnitude=max_bias)
    if adjustment.shared_biases is not None:
        shape = len(tree.nodes), component_count
        check_array(
            adjustment.shared_biases, shape, "shared_biases", max_magnitude=max_bias
        )


def check_separation(separation: Separation, coefficient_count: int) -> None:
    """Raise unless each profile belongs to a coefficient and has increasing knots."""
    for index, profile in separation.profiles.items():
        check_field(index < coefficient_count, "profiles")
        check_field(profile.standard_error > 0, "standard_error")
        knot_count = profile.values.size
        check_array(profile.values, (knot_count,), "values", "f", MAX_COEFFICIENT)
        check_array(profile.roots, (knot_count,), "signed_roots", "f", MAX_COUNT)
        check_field((np.diff(profile.values) > 0).all(), "values")
        check_field((np.diff(profile.roots) > 0).all(), "signed_roots")
        if knot_count:
            check_field(profile.roots[0] < 0 < profile.roots[-1], "signed_roots")
