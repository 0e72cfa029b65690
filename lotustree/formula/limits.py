"""Limits on the input, as listed in docs/data.md."""

MAX_FORMULA_LENGTH = 200_000
MAX_NESTING = 20
MAX_OPERATIONS = 200  # the depth of one expression
MAX_TERMS = 5_000
MAX_REGRESSORS = 1_000
MAX_LEVELS = 10_000
MAX_BASELINE_LEVELS = 50  # of a split-only factor in the baseline of `evaluate`
MAX_CLASSES = 100
MAX_MLRP_PARAMETERS = 2_000  # MLRP's slopes, and its estimated class coordinates
MAX_TOTAL_WEIGHT = 10**15
MAX_MAGNITUDE = 1e100  # sums of squares must not overflow
MIN_REGRESSOR_RANGE = 1e-100  # nor may the variances of coefficients
