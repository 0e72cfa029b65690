"""Convert the JSON values of a format 1 file to the current format.

No other module depends on an earlier format. The output is validated like any
other file, so values of an unexpected type pass through unchanged.
"""

from typing import Any

import numpy as np

from lotustree.export import schema
from lotustree.export.checks import check_array
from lotustree.export.codec import CorruptFileError, check_field, deserialize, serialize
from lotustree.export.schema import RecordSchema

_METHOD_NAMES = {
    "LotusResults": "lotus",
    "HybridResults": "cart_logit",
    "MLRPResults": "mlrp",
}
_COMMON_KEYS = {"path": "pruning_path", "census": "node_counts"}
# For each record, format 1 key: current key, or None if the key was removed.
_RENAMED_KEYS: list[tuple[RecordSchema, dict[str, Any]]] = [
    (
        schema.SPLIT,
        {
            "cut": "threshold",
            "left": "left_levels",
            "right": "right_levels",
            "reverse": "is_reversed",
        },
    ),
    (
        schema.FACTOR,
        {"code": "expression", "strict": "propagates_missing", "width": "column_count"},
    ),
    (schema.COLUMN_COMPONENT, {"factor": "factor_index", "index": "column_index"}),
    (schema.INPUT_COLUMN, {"content": "value_type", "zone": "time_zone"}),
    (schema.DESIGN_SPEC, {"offset": "offset_column"}),
    (
        schema.ENCODER,
        {
            "response": "response_name",
            "recipe": "design_spec",
            "outcome": "response_factor",
            "freq_weights": "freq_weights_column",
            "sampling_weights": "sampling_weights_column",
        },
    ),
    (
        schema.PRUNING_SCORES,
        {
            "score": "mean_loss",
            "score_se": "loss_se",
            "excess_se": "loss_difference_se",
        },
    ),
    (
        schema.PRUNING_PATH,
        {
            "n_leaves": "leaf_counts",
            "chosen": "selected_index",
            "scored_by": "scoring_method",
            "by_hand": "is_manually_pruned",
        },
    ),
    (
        schema.NODE_COUNTS,
        {
            "counts": "class_counts",
            "gaps": "has_missing",
            "given": "input_row_count",
            "incomplete": "incomplete_row_count",
        },
    ),
    (schema.LOTUS_PARAMETERS, {"emptiest": "dropped_regressors"}),
    (
        schema.LOTUS_NODE_FITS,
        {
            "nobs": "row_counts",
            "events": "event_counts",
            "firth": "uses_firth",
            "log_p": "log_p_value",
        },
    ),
    (schema.LOTUS_LEAF_MODEL, {"needs": "required_column", "bounds": "clip_bounds"}),
    (
        schema.LOTUS_SPLIT_TESTS,
        {"log_p": "log_p_value", "lack_of_fit": "lack_of_fit_log_p_value"},
    ),
    (
        schema.SELECTION_ADJUSTMENT,
        {
            "factor": "se_inflation",
            "error": "monte_carlo_error",
            "replicates": "replicate_count",
            "added": "added_covariances",
        },
    ),
    (
        schema.LOTUS_INCOMPLETE_ROWS,
        {
            "nobs": "row_count",
            "events": "event_count",
            "expected": "expected_event_count",
            "variance": "event_count_variance",
            "excess": "deviance_difference",
            "excess_se": "deviance_difference_se",
        },
    ),
    (
        schema.LOTUS_MODEL,
        {
            **_COMMON_KEYS,
            "baseline": "baseline_model",
            "choices": "fit_parameters",
            "fits": "node_fits",
            "estimates": "leaf_models",
            "stand_ins": "fallback_models",
            "tests": "split_tests",
            "widening": "selection_adjustment",
            "incomplete": "incomplete_rows",
        },
    ),
    (
        schema.HYBRID_PARAMETERS,
        {
            "plan": "logit_options",
            "weighted": "has_sampling_weights",
            "validation_rows": "validation_row_count",
        },
    ),
    (
        schema.HYBRID_TERM,
        {
            "indicator": "is_missing_indicator",
            "leaves": "leaf_indices",
            "where_missing": "missing_condition_column",
            "spread": "scale",
        },
    ),
    (
        schema.HYBRID_LOGIT,
        {
            "tree_alone": "tree_log_odds",
            "keeps_tree": "uses_tree_prediction",
            "needs_complete": "requires_complete_rows",
        },
    ),
    (
        schema.HYBRID_COVARIANCE,
        {
            "slopes": "slope_covariance",
            "means": "term_means",
            "cross": "cross_covariance",
            "levels": "leaf_variances",
        },
    ),
    (
        schema.HYBRID_FIT_STATISTICS,
        {
            "nobs": "row_counts",
            "pure": "is_pure",
            "lack_of_fit": "lack_of_fit_statistic",
            "events": "minority_class_count",
            "separated": "is_separated",
            "aliased": "aliased_terms",
        },
    ),
    (schema.HYBRID_COEFFICIENTS, {"params": "estimates", "bse": "standard_errors"}),
    (
        schema.HYBRID_ALTERNATIVE_SPLIT,
        {
            "node": "node_number",
            "variable": "variable_index",
            "adjusted": "adjusted_agreement",
        },
    ),
    (
        schema.HYBRID_MODEL,
        {
            **_COMMON_KEYS,
            "baseline": "baseline_model",
            "settings": "fit_parameters",
            "hybrid": "logit",
            "assessment": "fit_statistics",
            "rivals": "alternative_splits",
        },
    ),
    (schema.MLRP_PARAMETERS, {"n_classes": "class_count"}),
    (
        schema.MLRP_ESTIMATES,
        {
            "points": "node_points",
            "classes": "class_points",
            "spreads": "standard_deviations",
            "centres": "centroids",
            "shares": "class_probabilities",
            "errors": "standard_errors",
            "separated": "is_separated",
        },
    ),
    (
        schema.MLRP_MODEL,
        {**_COMMON_KEYS, "settings": "fit_parameters", "baseline": "baseline_model"},
    ),
]
# The hybrid and MLRP of format 1 were not adjusted for model selection.
_NO_SELECTION = {"selection": "ignore", "n_boot": None, "seed": 0}
_NO_ADJUSTMENT = {
    "selection_adjustment": {"factor": 1.0, "error": 0.0, "replicates": 0, "added": {}}
}
# For each record, key that format 1 lacks: its JSON value.
_ADDED_KEYS: list[tuple[RecordSchema, dict[str, Any]]] = [
    (
        schema.DESIGN_SPEC,
        {"imputation": None, "exposure_column": None, "has_exposure": False},
    ),
    (
        schema.ENCODER,
        {
            "non_event_factor": None,
            "shared_terms": [],
            "family": {"name": "logit", "alpha": 0.0},
        },
    ),
    (schema.NODE_COUNTS, {"response_means": None, "is_weighted": False}),
    (
        schema.LOTUS_MODEL,
        {"covariance_factor": None, "log_likelihood": None, "rebased_references": []},
    ),
    (schema.SELECTION_ADJUSTMENT, {"leaf_biases": {}, "shared_biases": None}),
    (schema.MLRP_ESTIMATES, {"point_loadings": None, "shared_loadings": None}),
    (schema.PRUNING_PATH, {"is_sized_by_tests": False}),
    (
        schema.LOTUS_PARAMETERS,
        {
            "clusters": None,
            "alpha": None,
            "min_gain": None,
            "missing": None,
            "searches_complete_rows": False,
            "fixed_nodes": [],
        },
    ),
    (schema.LOTUS_NODE_FITS, {"split_notes": {}, "curved_regressors": []}),
    (schema.LOTUS_LEAF_MODEL, {"reference_df": None}),
    (
        schema.HYBRID_PARAMETERS,
        {**_NO_SELECTION, "cov_type": "nonrobust", "clusters": None},
    ),
    (schema.HYBRID_COVARIANCE, {"clusters": None}),
    (schema.LOTUS_SPLIT_TESTS, {"selection_log_p_value": None}),
    (schema.HYBRID_MODEL, {**_NO_ADJUSTMENT, "imputed_model": None}),
    (schema.MLRP_PARAMETERS, {**_NO_SELECTION, "missing": "impute"}),
    (schema.MLRP_MODEL, {**_NO_ADJUSTMENT, "imputed_estimates": None}),
]
# The keys whose JSON object maps names or node indices to records.
_MAPPING_KEYS = {"inputs", "tree", "leaf_models", "fallback_models"}
_LABEL_NOTE = " has levels that differ only in case, spaces or encoding"
_REBASED_NOTE = " lacks its reference level, so its dummies are against "


def migrate_format_1(class_name: Any, model: Any) -> tuple[str, Any]:
    """Return the current method name and JSON values of a format 1 model."""
    check_field(isinstance(class_name, str) and class_name in _METHOD_NAMES, "method")
    check_field(isinstance(model, dict), "model")
    method = _METHOD_NAMES[class_name]
    try:
        model = _convert_record(model, schema.MODEL_SCHEMAS[method])
    except RecursionError:
        raise CorruptFileError("its arrays are nested too deeply") from None
    model["separation"] = {"profiles": {}, "separating_terms": {}}
    _add_label_notes(model.get("encoder"))
    model["baseline_model"] = _convert_baseline(model.get("baseline_model"), method)
    if method == "lotus":
        model["rebased_references"] = _parse_rebased_references(model)
        parameters = model.get("fit_parameters")
        if isinstance(parameters, dict) and isinstance(parameters.get("focus"), str):
            parameters["focus"] = [parameters["focus"]]
    parameters = model.get("fit_parameters")
    if isinstance(parameters, dict) and parameters.get("has_sampling_weights"):
        parameters["cov_type"] = "HC0"
    return method, model


def _get_changes(
    changes: list[tuple[RecordSchema, dict[str, Any]]], record_schema: RecordSchema
) -> dict[str, Any]:
    return next((keys for table, keys in changes if table is record_schema), {})


def _convert_record(record: dict, record_schema: RecordSchema) -> dict:
    renamed_keys = _get_changes(_RENAMED_KEYS, record_schema)
    converted = dict(_get_changes(_ADDED_KEYS, record_schema))
    for old_key, value in record.items():
        if (key := renamed_keys.get(old_key, old_key)) is not None:
            check_field(key not in converted, key)
            converted[key] = value
    for key, entry in record_schema.items():
        if isinstance(entry, tuple) and key in converted:
            is_mapping = key in _MAPPING_KEYS
            converted[key] = _migrate_nested_records(
                converted[key], entry[1], is_mapping
            )
    return converted


def _migrate_nested_records(
    value: Any, record_schema: RecordSchema, is_mapping: bool = False
) -> Any:
    """Convert the records in `value`: one record, or nested containers of them."""
    if isinstance(value, list):
        return [_migrate_nested_records(item, record_schema) for item in value]
    if not isinstance(value, dict):
        return value
    if is_mapping:
        return {
            key: _migrate_nested_records(item, record_schema)
            for key, item in value.items()
        }
    return _convert_record(value, record_schema)


def _convert_baseline(baseline: Any, method: str) -> dict[str, Any]:
    """Convert a baseline on the mean-imputed regressors alone."""
    key = "baseline_model"
    check_field(isinstance(baseline, dict), key)

    def read_array(name: str) -> np.ndarray:
        return deserialize(baseline.get(name), np.ndarray, key=key)

    means, slopes = read_array("means"), read_array("slopes")
    check_array(means, (means.size,), key)
    if method == "mlrp":
        # The classes are at the origin and the unit vectors, so a coordinate is
        # (log-odds + 1) / 2.
        columns, points = read_array("columns"), read_array("points")
        check_array(slopes, (means.size, points.size), key)
        with np.errstate(over="ignore"):
            intercepts, slopes = 2 * points.ravel() - 1, 2 * slopes
    else:
        check_array(slopes, means.shape, key)
        intercepts = np.array([deserialize(baseline.get("intercept"), float, key=key)])
        # A regressor with no observed value has a NaN mean and a slope of 0.
        columns = np.flatnonzero(slopes)
        means, slopes = means[columns], slopes[columns, None]
    return serialize(
        {
            "intercepts": intercepts,
            "columns": columns,
            "means": means,
            "slopes": slopes,
            "missing_effects": np.zeros_like(slopes),
            "factor_columns": np.zeros(0, np.int64),
            "level_effects": [],
            "imputation": None,
            "has_split_variables": False,
            "omitted_variables": [],
            "uses_ridge": False,
        }
    )


def _add_label_notes(encoder: Any) -> None:
    """Identify the notes that quote labels, which format 1 did not record."""
    check_field(isinstance(encoder, dict), "encoder")
    notes = deserialize(encoder.get("notes"), list[str], key="notes")
    encoder["label_notes"] = {
        note: note.partition(_LABEL_NOTE)[0] for note in notes if _LABEL_NOTE in note
    }


def _parse_rebased_references(model: dict) -> list[dict[str, str]]:
    """Read each node's ``term: reference dummy`` pairs from its format 1 note."""
    encoder = model.get("encoder", {})
    notes = deserialize(model.get("node_notes"), list[str], key="node_notes")
    check_field(isinstance(encoder, dict), "encoder")
    regressors = encoder.get("regressors")
    check_field(isinstance(regressors, list), "regressors")
    clauses = {}
    for regressor in regressors:
        check_field(isinstance(regressor, dict), "regressors")
        term, name = regressor.get("term"), regressor.get("name")
        check_field(isinstance(term, str) and isinstance(name, str), "regressors")
        clauses[term, name] = (
            f"; {_escape_name(term)}{_REBASED_NOTE}{_escape_name(name)}; "
        )
    return [
        dict(pair for pair, clause in clauses.items() if clause in f"; {note}; ")
        if _REBASED_NOTE in note
        else {}
        for note in notes
    ]


def _escape_name(name: str) -> str:
    """Escape `name` as format 1 notes did, whatever reports do now."""
    escaped = "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)
    return escaped if escaped.strip() else repr(escaped)
