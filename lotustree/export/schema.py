"""The keys of the current file format, and the attributes that they are stored in.

Each table describes one record as ``file key: attribute name``. An attribute that
holds records, directly or in a container, is ``(attribute name, their table)``.
Classes and value types come from type hints, so no class is named here.

- To rename a field, change only the attribute name, on the right.
- To add or remove a field, change its table, and list the key in `migrations`.
- A field with ``metadata={"saved": False}`` has no key.
"""

type RecordSchema = dict[str, str | tuple[str, RecordSchema]]

FORMAT_VERSION = 2

SPLIT: RecordSchema = {
    "column": "column",
    "kind": "kind",
    "threshold": "cut",
    "left_levels": "left",
    "right_levels": "right",
    "is_reversed": "reverse",
}
NODE_SPLITS: RecordSchema = {
    "splits": ("splits", SPLIT),
    "default_left": "default_left",
}
VARIABLE: RecordSchema = {
    "name": "name",
    "role": "role",
    "kind": "kind",
    "column": "column",
    "levels": "levels",
}
REGRESSOR: RecordSchema = {
    "name": "name",
    "term": "term",
    "column": "column",
}
FACTOR: RecordSchema = {
    "name": "name",
    "kind": "kind",
    "inputs": "inputs",
    "expression": "code",
    "propagates_missing": "propagates_missing",
    "levels": "levels",
    "column_count": "width",
}
COLUMN_COMPONENT: RecordSchema = {
    "factor_index": "factor",
    "column_index": "index",
    "contrast": "contrast",
}
INPUT_COLUMN: RecordSchema = {
    "value_type": "value_type",
    "storage": "storage",
    "time_zone": "zone",
}
IMPUTATION_PREDICTOR: RecordSchema = {
    "column": "column",
    "level": "level",
    "mean": "mean",
}
IMPUTATION_FORMULA: RecordSchema = {
    "column": "column",
    "intercept": "intercept",
    "slopes": "slopes",
    "lower_bound": "low",
    "upper_bound": "high",
}
MISSING_GROUP: RecordSchema = {
    "columns": "columns",
    "predictors": ("predictors", IMPUTATION_PREDICTOR),
    "formulas": ("formulas", IMPUTATION_FORMULA),
    "log_odds_variance": "variance",
    "indicator_column": "indicator_column",
}
IMPUTATION: RecordSchema = {
    "groups": ("groups", MISSING_GROUP),
    "centers": "centers",
}
DESIGN_SPEC: RecordSchema = {
    "factors": ("factors", FACTOR),
    "columns": ("columns", COLUMN_COMPONENT),
    "inputs": ("inputs", INPUT_COLUMN),
    "offset_column": "offset",
    "has_offset": "has_offset",
    "exposure_column": "exposure",
    "has_exposure": "has_exposure",
    "imputation": ("imputation", IMPUTATION),
}
FAMILY: RecordSchema = {
    "name": "name",
    "alpha": "alpha",
}
ENCODER: RecordSchema = {
    "formula": "formula",
    "response_name": "response",
    "classes": "classes",
    "variables": ("variables", VARIABLE),
    "regressors": ("regressors", REGRESSOR),
    "roles": "roles",
    "notes": "notes",
    "design_spec": ("design_spec", DESIGN_SPEC),
    "response_factor": ("response_factor", FACTOR),
    "non_event_factor": ("non_event_factor", FACTOR),
    "family": ("family", FAMILY),
    "shared_terms": "shared_terms",
    "freq_weights_column": "freq_weights",
    "sampling_weights_column": "sampling_weights",
    "label_notes": "label_notes",
}
PRUNING_SCORES: RecordSchema = {
    "mean_loss": "score",
    "loss_se": "score_se",
    "loss_difference_se": "loss_difference_se",
}
PRUNING_PATH: RecordSchema = {
    "leaf_counts": "n_leaves",
    "deviance": "deviance",
    "selected_index": "chosen",
    "scoring_method": "scored_by",
    "scores": ("scores", PRUNING_SCORES),
    "aic": "aic",
    "se_rule": "se_rule",
    "is_manually_pruned": "is_manually_pruned",
    "is_sized_by_tests": "is_sized_by_tests",
}
NODE_COUNTS: RecordSchema = {
    "class_counts": "class_counts",
    "has_missing": "has_missing",
    "input_row_count": "input_row_count",
    "incomplete_row_count": "incomplete_row_count",
    "response_means": "response_means",
    "is_weighted": "is_weighted",
}
PROFILE: RecordSchema = {
    "values": "values",
    "signed_roots": "roots",
    "standard_error": "standard_error",
}
SEPARATION: RecordSchema = {
    "profiles": ("profiles", PROFILE),
    "separating_terms": "terms",
}
COMMON_FIELDS: RecordSchema = {
    "encoder": ("encoder", ENCODER),
    "pruning_path": ("pruning_path", PRUNING_PATH),
    "tree": ("tree", NODE_SPLITS),
    "node_counts": ("node_counts", NODE_COUNTS),
    "node_deviance": "node_deviance",
    "node_notes": "node_notes",
    "separation": ("separation", SEPARATION),
}

BASELINE_MODEL: RecordSchema = {
    "intercepts": "intercepts",
    "columns": "columns",
    "means": "means",
    "slopes": "slopes",
    "missing_effects": "missing_effects",
    "imputation": ("imputation", IMPUTATION),
    "factor_columns": "factor_columns",
    "level_effects": "level_effects",
    "has_split_variables": "has_split_variables",
    "omitted_variables": "omitted_variables",
    "uses_ridge": "uses_ridge",
}

CLUSTER_SPEC: RecordSchema = {
    "column": "column",
    "count": "count",
}

LOTUS_PARAMETERS: RecordSchema = {
    "node_model": "node_model",
    "preset": "preset",
    "focus": "focus",
    "min_leaf": "min_leaf",
    "max_depth": "max_depth",
    "selection": "selection",
    "n_boot": "n_boot",
    "cov_type": "cov_type",
    "clusters": ("clusters", CLUSTER_SPEC),
    "seed": "seed",
    "dropped_regressors": "dropped_regressors",
    "alpha": "alpha",
    "min_gain": "min_gain",
    "missing": "missing",
    "searches_complete_rows": "searches_complete_rows",
    "fixed_nodes": "fixed_nodes",
}
LOTUS_NODE_FITS: RecordSchema = {
    "columns": "columns",
    "row_counts": "nobs",
    "event_counts": "events",
    "deviance": "deviance",
    "uses_firth": "uses_firth",
    "log_p_value": "log_p",
    "split_notes": "split_notes",
    "curved_regressors": "curved_regressors",
}
LOTUS_LEAF_MODEL: RecordSchema = {
    "columns": "columns",
    "intercept": "intercept",
    "slopes": "slopes",
    "means": "means",
    "covariance": "covariance",
    "required_column": "required_column",
    "clip_bounds": "clip_bounds",
    "reference_df": "df",
}
LOTUS_SPLIT_TESTS: RecordSchema = {
    "statistic": "statistic",
    "df": "df",
    "log_p_value": "log_p",
    "lack_of_fit_log_p_value": "lack_of_fit",
    "selection_log_p_value": "selection_log_p",
}
SELECTION_ADJUSTMENT: RecordSchema = {
    "se_inflation": "factor",
    "monte_carlo_error": "error",
    "replicate_count": "replicates",
    "added_covariances": "added",
    "leaf_biases": "leaf_biases",
    "shared_biases": "shared_biases",
}
LOTUS_INCOMPLETE_ROWS: RecordSchema = {
    "row_count": "row_count",
    "event_count": "event_count",
    "expected_event_count": "expected_event_count",
    "event_count_variance": "event_count_variance",
    "deviance_difference": "deviance_difference",
    "deviance_difference_se": "deviance_difference_se",
}
LOTUS_MODEL: RecordSchema = {
    **COMMON_FIELDS,
    "baseline_model": ("baseline", BASELINE_MODEL),
    "fit_parameters": ("parameters", LOTUS_PARAMETERS),
    "node_fits": ("node_fits", LOTUS_NODE_FITS),
    "leaf_models": ("leaf_models", LOTUS_LEAF_MODEL),
    "fallback_models": ("fallback_models", LOTUS_LEAF_MODEL),
    "split_tests": ("split_tests", LOTUS_SPLIT_TESTS),
    "selection_adjustment": ("selection_adjustment", SELECTION_ADJUSTMENT),
    "incomplete_rows": ("incomplete_rows", LOTUS_INCOMPLETE_ROWS),
    "rebased_references": "rebased_references",
    "log_likelihood": "log_likelihood",
    "covariance_factor": "covariance_factor",
}

HYBRID_LOGIT_OPTIONS: RecordSchema = {
    "covariates": "covariates",
    "missing": "missing",
    "node_slopes": "node_slopes",
    "fallback": "fallback",
}
HYBRID_PARAMETERS: RecordSchema = {
    "selection": "selection",
    "n_boot": "n_boot",
    "seed": "seed",
    "logit_options": ("logit_options", HYBRID_LOGIT_OPTIONS),
    "prune_on": "prune_on",
    "min_leaf": "min_leaf",
    "has_sampling_weights": "has_sampling_weights",
    "cov_type": "cov_type",
    "clusters": ("clusters", CLUSTER_SPEC),
    "validation_row_count": "validation_row_count",
}
HYBRID_TERM: RecordSchema = {
    "column": "column",
    "center": "center",
    "is_missing_indicator": "is_missing_indicator",
    "leaf_indices": "leaves",
    "missing_condition_column": "missing_condition_column",
    "scale": "scale",
}
HYBRID_LOGIT: RecordSchema = {
    "terms": ("terms", HYBRID_TERM),
    "slopes": "slopes",
    "intercepts": "intercepts",
    "tree_log_odds": "tree_log_odds",
    "uses_tree_prediction": "uses_tree_prediction",
    "requires_complete_rows": "requires_complete_rows",
}
HYBRID_CLUSTER_COVARIANCE: RecordSchema = {
    "between_leaf_covariance": "between_leaves",
    "leaf_df": "leaf_df",
    "slope_df": "slope_df",
    "coefficient_df": "coefficient_df",
}
HYBRID_COVARIANCE: RecordSchema = {
    "slope_covariance": "slopes",
    "term_means": "means",
    "cross_covariance": "cross_covariance",
    "leaf_variances": "leaf_variances",
    "clusters": ("clusters", HYBRID_CLUSTER_COVARIANCE),
}
HYBRID_FIT_STATISTICS: RecordSchema = {
    "row_counts": "nobs",
    "is_pure": "is_pure",
    "deviance": "deviance",
    "llf_tree": "llf_tree",
    "llf_hybrid": "llf_hybrid",
    "llf_expected": "llf_expected",
    "lack_of_fit_statistic": "lack_of_fit",
    "statistic": "statistic",
    "df": "df",
    "minority_class_count": "minority_class_count",
    "is_separated": "is_separated",
    "aliased_terms": ("aliased_terms", HYBRID_TERM),
}
HYBRID_COEFFICIENTS: RecordSchema = {
    "names": "names",
    "estimates": "params",
    "standard_errors": "bse",
}
HYBRID_ALTERNATIVE_SPLIT: RecordSchema = {
    "node_number": "node_number",
    "is_surrogate": "is_surrogate",
    "rank": "rank",
    "variable_index": "variable_index",
    "split": ("split", SPLIT),
    "gain": "gain",
    "agreement": "agreement",
    "adjusted_agreement": "adjusted_agreement",
}
HYBRID_IMPUTED_MODEL: RecordSchema = {
    "logit": ("predictor", HYBRID_LOGIT),
    "covariance": ("covariance", HYBRID_COVARIANCE),
}
HYBRID_MODEL: RecordSchema = {
    **COMMON_FIELDS,
    "selection_adjustment": ("selection_adjustment", SELECTION_ADJUSTMENT),
    "baseline_model": ("baseline", BASELINE_MODEL),
    "fit_parameters": ("parameters", HYBRID_PARAMETERS),
    "logit": ("predictor", HYBRID_LOGIT),
    "covariance": ("covariance", HYBRID_COVARIANCE),
    "tree_covariance": ("tree_covariance", HYBRID_COVARIANCE),
    "fit_statistics": ("fit_statistics", HYBRID_FIT_STATISTICS),
    "coefficients": ("coefficients", HYBRID_COEFFICIENTS),
    "alternative_splits": ("alternative_splits", HYBRID_ALTERNATIVE_SPLIT),
    "importance": "importance",
    "imputed_model": ("imputed_model", HYBRID_IMPUTED_MODEL),
}

MLRP_PARAMETERS: RecordSchema = {
    "selection": "selection",
    "n_boot": "n_boot",
    "seed": "seed",
    "class_count": "n_classes",
    "dimensions": "dimensions",
    "min_leaf": "min_leaf",
    "max_depth": "max_depth",
    "split_penalty": "split_penalty",
    "smoothing": "smoothing",
    "missing": "missing",
}
MLRP_ESTIMATES: RecordSchema = {
    "node_points": "points",
    "slopes": "slopes",
    "class_points": "classes",
    "columns": "columns",
    "means": "means",
    "standard_deviations": "standard_deviations",
    "centroids": "centroids",
    "class_probabilities": "class_probabilities",
    "deviance": "deviance",
    "standard_errors": "standard_errors",
    "is_separated": "is_separated",
    "point_loadings": "point_loadings",
    "shared_loadings": "shared_loadings",
}
MLRP_MODEL: RecordSchema = {
    **COMMON_FIELDS,
    "selection_adjustment": ("selection_adjustment", SELECTION_ADJUSTMENT),
    "fit_parameters": ("parameters", MLRP_PARAMETERS),
    "estimates": ("estimates", MLRP_ESTIMATES),
    "imputed_estimates": ("imputed_estimates", MLRP_ESTIMATES),
    "baseline_model": ("baseline", BASELINE_MODEL),
}

# By the file's "method" value.
MODEL_SCHEMAS = {"lotus": LOTUS_MODEL, "cart_logit": HYBRID_MODEL, "mlrp": MLRP_MODEL}
