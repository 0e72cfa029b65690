"""Validate the saved fields that are specific to MLRP."""

import numpy as np

from lotustree.export.checks import (
    MAX_CENTER,
    MAX_COEFFICIENT,
    check_array,
    check_indices,
    check_range,
    check_selection_adjustment,
)
from lotustree.export.codec import check_field
from lotustree.formula.encoder import Encoder
from lotustree.methods.mlrp.record import FittedMLRPModel
from lotustree.methods.mlrp.search.estimates import Estimates

# Log-odds are products of two coordinates.
_MAX_COORDINATE = 1e50


def check_model(model: FittedMLRPModel) -> None:
    """Raise unless the estimates match the tree and the encoder."""
    encoder, dimensions = model.encoder, model.parameters.dimensions
    class_count = len(encoder.classes)
    check_field(model.parameters.n_classes == class_count, "class_count")
    check_field(0 < dimensions < class_count, "dimensions")
    check_field(model.pruning_path.aic is not None, "aic")
    _check_estimates(model.estimates, encoder, len(model.tree.nodes), dimensions)
    sizes = dict.fromkeys(np.flatnonzero(model.tree.is_leaf).tolist(), class_count - 1)
    loadings = model.estimates.shared_loadings
    check_selection_adjustment(
        model.selection_adjustment,
        model.tree,
        sizes,
        0 if loadings is None else loadings.shape[-1],
    )
    if (imputed := model.imputed_estimates) is not None:
        check_field(encoder.design_spec.imputation is not None, "imputed_estimates")
        _check_estimates(imputed, encoder, len(model.tree.nodes), dimensions)


def _check_estimates(
    estimates: Estimates, encoder: Encoder, node_count: int, dimensions: int
) -> None:
    class_count = len(encoder.classes)
    slope_count = len({*estimates.columns.ravel().tolist()})
    check_indices(estimates.columns, (slope_count,), "columns", len(encoder.regressors))
    for key, values, shape, max_magnitude in (
        ("means", estimates.means, (slope_count,), MAX_CENTER),
        (
            "standard_deviations",
            estimates.standard_deviations,
            (slope_count,),
            MAX_CENTER,
        ),
        ("slopes", estimates.slopes, (slope_count, dimensions), MAX_COEFFICIENT),
        ("node_points", estimates.points, (node_count, dimensions), _MAX_COORDINATE),
        ("class_points", estimates.classes, (class_count, dimensions), _MAX_COORDINATE),
        ("centroids", estimates.centroids, (node_count, dimensions), _MAX_COORDINATE),
    ):
        check_array(values, shape, key, max_magnitude=max_magnitude)
    check_array(
        estimates.class_probabilities, (node_count, class_count), "class_probabilities"
    )
    check_range(estimates.class_probabilities, "class_probabilities", 0, 1 + 1e-9)
    log_odds_slopes = estimates.space.compute_log_odds()[1]
    check_range(log_odds_slopes, "slopes", -MAX_COEFFICIENT, MAX_COEFFICIENT)
    check_array(estimates.deviance, (node_count,), "deviance")
    parameter_count = node_count // 2 + 1 + slope_count
    check_array(
        estimates.standard_errors, (parameter_count, class_count - 1), "standard_errors"
    )
    for key, loadings, row_count in (
        ("point_loadings", estimates.point_loadings, parameter_count - slope_count),
        ("shared_loadings", estimates.shared_loadings, parameter_count),
    ):
        if loadings is not None:
            expected_shape = (row_count, class_count - 1, *loadings.shape[-1:])
            check_array(loadings, expected_shape, key, max_magnitude=MAX_COEFFICIENT)
