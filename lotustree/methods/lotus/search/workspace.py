"""The buffers in which one thread grows LOTUS trees.

`solver.data` is a working copy of the rows, permuted so that each node's rows are
contiguous. Within each node, `solver.order` sorts them by each variable.
"""

import numpy as np

from lotustree._jit.array_struct import ArrayStruct
from lotustree.glm.block_newton import GROUP_DTYPE
from lotustree.glm.score_tests.workspace import (
    MAX_JOINT_PARAMETERS,
    make_score_workspace,
)
from lotustree.glm.solver import (
    TERM_DTYPE,
    allocate_padded,
    make_auxiliary_solver,
    make_solver,
)
from lotustree.methods.lotus.search.config import MULTIPLE, NODE_MODELS, SearchConfig
from lotustree.methods.lotus.search.model_arrays import MODEL_DTYPE, SLOPE_DTYPE
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.structure import LEVEL_DTYPE, NODE_DTYPE, SPLIT_DTYPE

QUINTILES = 5
# With more split variables, pairs are not tested: the power is low, the cost quadratic.
_MAX_PAIRED_VARIABLES = 100
# Deviances closer than the first value are tied. A fit has converged when its predicted
# deviance decrease is below the second.
DEVIANCE_TIE_TOLERANCE, TOLERANCE = 1e-4, 1e-5

NUMERIC, ORDINAL, NOMINAL = range(3)
# Stop reasons of nodes and rejection reasons of candidates.
SUITABLE, PURE, SMALL, DEEP, SEPARATED, NO_FOCUS, NO_TEST, NO_CANDIDATE = range(8)
CONFOUNDED = 8
# The stop reasons of nodes that could be split, but for their tests.
NOT_SIGNIFICANT, SMALL_GAIN, OVERFITTED = range(9, 12)
# The evidence for a split. WEAK and FIRST_OF_PAIR need a STRONG one directly below.
STRONG, WEAK, FIRST_OF_PAIR, REJECTED = range(4)
# What `score_tests.rows` hold: the node model's scores for the maximally selected
# tests or for the lack-of-fit test, or anything else.
OTHER_SCORES, NODE_MODEL_SCORES, LACK_OF_FIT_SCORES = range(3)

# Solver slots, after that of the score tests. Each candidate has two, followed by one
# per stack entry.
TRIAL_SLOT, BEST_SLOT, COMMON_SLOPE_SLOT, FIRST_CANDIDATE_SLOT = 1, 2, 3, 5

STATE_DTYPE = np.dtype(
    [
        ("node_count", "i8"),  # used lengths of the output arrays
        ("level_count", "i8"),
        ("model_count", "i8"),
        ("slope_count", "i8"),
        ("stack_size", "i8"),
        ("min_leaf", "f8"),
        ("shared_count", "i8"),  # shared terms that are nonconstant at the root
        ("alpha", "f8"),
        ("min_gain", "f8"),
        ("stored_scores", "i8"),
        ("log_tested_count", "f8"),  # of the variables in the current node
        ("is_relaxed", "i8"),  # whether any node is relaxed
    ]
)
NODE_STATS_DTYPE = np.dtype(
    [
        ("lo", "i8"),  # the row range in the working copy
        ("hi", "i8"),
        ("weight", "f8"),
        ("events", "f8"),
        ("fitted_weight", "f8"),  # of the rows used in the fit
        ("fitted_events", "f8"),
        ("deviance", "f8"),  # on those rows
        ("is_relaxed", "i8"),  # mostly missing regressors are not required
        ("uses_complete_rows", "i8"),  # rows with imputed regressors are left out
        ("stop_reason", "i8"),
        ("model", "i8"),
        ("common_slope_model", "i8"),  # the model with common focus slopes
        ("candidate", "i8"),  # the index of the applied candidate
        ("log_p", "f8"),  # of the test that selected the split variable
        ("evidence", "i8"),
        ("partner", "i8"),  # the second variable, if a pair was tested; or -1
        ("rejection", "i8"),  # the stop reason if its split is not kept, or 0
        ("bends_regressor", "i8"),  # whether the split variable's own slope changes
        ("leave_one_out_deviance", "f8"),
        ("has_fixed_split", "i8"),
    ]
)
# A split variable and its test results at the current node.
VARIABLE_DTYPE = np.dtype(
    [
        ("column", "i8"),
        ("kind", "i8"),
        ("first_group", "i8"),  # its first index in `groups`
        ("regressor_lo", "i8"),  # the regressor columns derived from it
        ("regressor_hi", "i8"),
        ("group_count", "i8"),
        ("observed_stop", "i8"),  # missing values start here in `order`
        ("weight", "f8"),  # of the rows in which it is observed
        ("statistic", "f8"),  # chi-square or maximally selected score
        ("df", "i8"),
        ("log_p", "f8"),
        ("score", "f8"),  # the lack-of-fit test
        ("score_df", "i8"),
        ("score_log_p", "f8"),
        ("cluster_log_p", "f8"),  # of its cluster-robust form
        ("cut_alternative", "i8"),  # the one under which its cut is chosen
        ("slope", "i8"),  # the parameter index of its best test's slope, or 0
        ("median_value", "f8"),  # its most central cut, for pairs
        ("median_proportion", "f8"),  # on the left of that cut; 0 if there is none
        ("partner", "i8"),  # the variable with which it was ranked as a pair, or -1
        ("model_log_p", "f8"),  # `log_p` before any sandwich test
        ("needs_sandwich", "i8"),  # whether that test is still to be applied
        ("rank_by", "f8"),  # a log p-value; NaN if it cannot split
        ("attempt_number", "i8"),  # from 1; 0 if not attempted
        ("candidate_count", "i8"),
    ]
)
CANDIDATE_DTYPE = np.dtype(
    [
        ("size", "i8"),  # distinct rows on the left
        # Or the number of sorted levels on the left; NaN for missing values alone.
        ("cut", "f8"),
        ("missing_left", "i8"),  # only set by the search over all cuts
        ("focus_statistic", "f8"),  # the score test of a change in the focus
        ("weight", "f8"),  # on the left
        ("objective", "f8"),  # the children's deviance, or minus the focus gain
        ("stop_reason", "i8"),
    ]
)
FIXED_SPLIT_DTYPE = np.dtype(
    [("number", "i8"), ("variable", "i8"), ("cut", "f8"), ("level_count", "i8")]
)
# The arrays that grow with the tree: dtype, and length field in STATE_DTYPE.
_OUTPUT_ARRAYS = {
    "nodes": (NODE_DTYPE, "node_count"),
    "splits": (SPLIT_DTYPE, "node_count"),
    "node_stats": (NODE_STATS_DTYPE, "node_count"),
    "levels": (LEVEL_DTYPE, "level_count"),
    "models": (MODEL_DTYPE, "model_count"),
    "slopes": (SLOPE_DTYPE, "slope_count"),
}


class Grower(ArrayStruct):
    """All the state that tree growth reads and writes.

    Attributes
    ----------
    solver : Solver
    weight_column, complete_weight_column, offset_column : int
        Indices into `solver.data`: the likelihood's weights; the same with 0 where a
        required regressor is missing; and the offsets, or -1. Without sampling
        weights, `solver.count_column` is `weight_column`.
    is_fixed, is_focus, is_focus_variable : ndarray
        By column, membership of `SearchConfig.fixed_columns`, `focus` and
        `focus_variables`. The fixed columns directly follow a model's intercept.
    fixed_splits, fixed_left_levels : ndarray
        `SearchConfig.fixed_splits`, and for each whether a level's code goes left.
    term_ranges : ndarray
        The column range of each term that model selection can add or drop.
    predicted_aic_decrease : ndarray
        By column, the approximate effect of a stepwise move.
    means : ndarray
        Each regressor's mean in the current node.
    priors : ndarray
        If penalized, the term with which each column would enter a child's model.
    shared_terms : ndarray
        The root's terms that have been moved into the offset.
    score_tests : ScoreWorkspace
    pair_solver, paired_variables
        The cross-products of the pair tests, and the variables that they are for.
    level_scores : ndarray
        The standardized scores of a nominal variable's levels.
    row_permutation, row_index : ndarray
        The target order of the node's rows, and the current index of each row.
    capacity : ndarray
        The output lengths above which another split could overflow an array.
    nodes, splits, node_stats, levels, models, slopes : ndarray
        The output arrays. The first three are indexed by node.
    """


def make_grower(
    sample: AggregatedData, config: SearchConfig, max_row_count: int
) -> Grower:
    """Allocate the buffers for trees on up to `max_row_count` distinct rows."""
    column_count, regressor_count = len(sample.columns), len(sample.regressors)
    padded_row_count = max_row_count // 8 * 8 + 16
    has_incomplete_rows = bool(sample.has_missing[list(config.required_columns)].any())
    has_offset = sample.offset is not None or config.shared_count > 0
    response_column, count_column = column_count, column_count + 1
    weight_column = count_column + (sample.sampling_weights is not None)
    has_clusters = sample.clusters is not None
    extra_count = (
        weight_column
        + 1
        - column_count
        + has_incomplete_rows
        + has_clusters
        + has_offset
    )
    variables = _make_variable_records(sample)
    group_count = variables["first_group"][-1] + 1
    candidate_count = QUINTILES
    first_stack_slot = FIRST_CANDIDATE_SLOT + 2 * candidate_count
    is_simple = config.node_model == "simple"
    solver = make_solver(
        allocate_padded(column_count + extra_count, padded_row_count),
        allocate_padded(len(sample.variables), padded_row_count, np.int32),
        response_column=response_column,
        count_column=count_column,
        family=sample.family,
        max_regressors=len(config.fixed_columns) + 1 if is_simple else regressor_count,
        slot_count=first_stack_slot + config.max_depth + 2,
        spare_layer_count=candidate_count + 1,
    )
    term_ranges = _make_term_ranges(sample, config)
    node_regressor_count = regressor_count - config.shared_count
    slope_count = len(config.fixed_columns) + 1 if is_simple else node_regressor_count
    algorithm = config.algorithm
    uses_max_score = algorithm.split_selector == "max_score"
    tests_pairs = uses_max_score and config.focus is None
    tests_pairs &= len(sample.variables) <= _MAX_PAIRED_VARIABLES
    max_group_count = np.diff(variables["first_group"]).max(initial=1)
    fixed_left_levels = np.zeros((len(config.fixed_splits), max_group_count), bool)
    for is_left, split in zip(fixed_left_levels, config.fixed_splits, strict=True):
        is_left[list(split.left_levels)] = True
    return Grower(
        solver=solver,
        fixed_splits=np.array(
            [
                (*s[:3], len(sample.variables[s.variable].levels))
                for s in config.fixed_splits
            ],
            FIXED_SPLIT_DTYPE,
        ),
        fixed_split_count=len(config.fixed_splits),
        fixed_left_levels=fixed_left_levels,
        column_count=column_count,
        data_column_count=column_count + extra_count,
        weight_column=weight_column,
        complete_weight_column=weight_column + has_incomplete_rows,
        offset_column=column_count + extra_count - 1 if has_offset else -1,
        has_missing=sample.has_missing,
        raw_offset=config.raw_offset,
        capacity=np.zeros(1, STATE_DTYPE),
        node_model=NODE_MODELS.index(config.node_model)
        if len(term_ranges)
        else MULTIPLE,
        has_focus=config.focus is not None,
        fixed_columns=np.array(config.fixed_columns, np.int64),
        fixed_count=len(config.fixed_columns),
        is_fixed=np.isin(np.arange(column_count), config.fixed_columns),
        is_focus=np.isin(np.arange(column_count), config.focus or ()),
        is_focus_variable=np.isin(np.arange(column_count), config.focus_variables),
        term_ranges=term_ranges,
        term_count=len(term_ranges),
        predicted_aic_decrease=np.zeros(regressor_count + 1),
        regressor_count=regressor_count,
        variables=variables,
        variable_count=len(sample.variables),
        node_regressor_count=node_regressor_count,
        is_penalized=algorithm.is_penalized,
        imputes_missing=algorithm.imputes_missing,
        clips_regressors=algorithm.clip_regressors,
        uses_max_score=uses_max_score,
        scans_cut_points=algorithm.cut_search == "scan",
        tests_pairs=tests_pairs,
        classifies_splits=algorithm.stopping_rule == "tests",
        stops_at_tests=False,
        priors=np.zeros(regressor_count + 1, TERM_DTYPE),
        shared_terms=np.zeros(config.shared_count + 1, TERM_DTYPE),
        score_tests=make_score_workspace(
            solver,
            row_count=padded_row_count,
            max_parameter_count=slope_count + 2,
            max_group_count=max_group_count,
            has_unknown_variance=sample.has_unknown_variance,
            cluster_column=weight_column + has_incomplete_rows + 1
            if has_clusters
            else -1,
            cluster_count=0 if sample.clusters is None else sample.clusters.max() + 1,
        ),
        pair_solver=make_auxiliary_solver(solver, len(sample.variables) * tests_pairs),
        paired_variables=np.zeros(len(sample.variables), np.int64),
        level_scores=np.zeros(
            (max_group_count, MAX_JOINT_PARAMETERS + len(config.fixed_columns))
        ),
        max_depth=config.max_depth,
        is_exact=False,
        tests_lack_of_fit=False,
        keeps_fallback_models=False,
        state=np.zeros(1, STATE_DTYPE),
        stack=np.zeros(config.max_depth + 2, np.int64),
        first_stack_slot=first_stack_slot,
        groups=np.zeros(group_count, GROUP_DTYPE),
        candidates=np.zeros((len(variables), candidate_count), CANDIDATE_DTYPE),
        means=np.zeros(regressor_count + 1),
        needs_permutation=np.zeros(column_count + extra_count, bool),
        row_permutation=np.empty(padded_row_count, np.int32),
        row_index=np.empty(max(padded_row_count, len(sample.counts)), np.int32),
        scratch=np.empty(max(padded_row_count, len(sample.counts))),
        max_group_count=max_group_count,
        **{name: np.zeros(0, dtype) for name, (dtype, _) in _OUTPUT_ARRAYS.items()},
    )


def ensure_capacity(grower: Grower) -> None:
    """Enlarge the output arrays that one more split could overflow."""
    model_count = 2 * (grower.term_count * grower.keeps_fallback_models + 5)
    increments = {
        "node_count": 2,
        "level_count": grower.max_group_count,
        "model_count": model_count,
    }
    increments["slope_count"] = 2 * model_count + 4 * grower.regressor_count
    lengths = dict(zip(STATE_DTYPE.names or (), grower.state.item(), strict=True))
    for name, (_, counter) in _OUTPUT_ARRAYS.items():
        array, min_length = (
            getattr(grower, name),
            lengths[counter] + increments[counter],
        )
        if len(array) <= min_length:
            enlarged = np.zeros(
                min_length + max(min_length // 4, 32 * increments[counter]), array.dtype
            )
            # Copying bytes is many times faster than copying records.
            enlarged[: len(array)].view(np.uint8)[:] = array.view(np.uint8)
            grower.set_fields(**{name: enlarged})
            grower.capacity[counter] = len(enlarged) - increments[counter]


def _make_variable_records(sample: AggregatedData) -> np.ndarray:
    """Return a record for each variable, and a sentinel that ends the last groups."""
    spans = _get_column_ranges_by_term(sample)
    records = np.zeros(len(sample.variables) + 1, VARIABLE_DTYPE)
    fields = records[["column", "kind", "first_group", "regressor_lo", "regressor_hi"]]
    first_group = 0
    for variable_index, variable in enumerate(sample.variables):
        kind = {"nominal": NOMINAL, "ordinal": ORDINAL}.get(variable.kind, NUMERIC)
        regressor_range = (
            spans.get(variable.name, (0, 0)) if variable.role in "nb" else (0, 0)
        )
        fields[variable_index] = variable.column, kind, first_group, *regressor_range
        first_group += max(len(variable.levels), QUINTILES) + 1
    records["first_group"][-1] = first_group
    return records


def _get_column_ranges_by_term(sample: AggregatedData) -> dict[str, tuple[int, int]]:
    spans: dict[str, tuple[int, int]] = {}
    for regressor in sample.regressors:
        lo = spans.get(regressor.term, (regressor.column,))[0]
        spans[regressor.term] = lo, regressor.column + 1
    return spans


def _make_term_ranges(sample: AggregatedData, config: SearchConfig) -> np.ndarray:
    """Return one range per column, or one per formula term for stepwise selection."""
    spans: list[list[int]] = []
    term = None
    for column in config.regressors:
        is_same_term = sample.regressors[column].term == term and spans[-1][1] == column
        if is_same_term and config.node_model == "stepwise":
            spans[-1][1] += 1
        else:
            spans.append([column, column + 1])
        term = sample.regressors[column].term
    return np.array(spans, np.int64).reshape(-1, 2)
