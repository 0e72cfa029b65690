"""The search's split tests, candidates and stop reasons, as DataFrames and notes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lotustree.formula.variables import Variable
from lotustree.methods.lotus.record import SplitTests
from lotustree.methods.lotus.search import workspace as ws
from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.grower import GrownTree
from lotustree.methods.lotus.search.recomputation import SplitAttempt
from lotustree.reporting.conditions import Condition, format_label
from lotustree.reporting.document import format_list
from lotustree.reporting.records import TreeDescription

_STOP_REASONS = {
    ws.PURE: "pure",
    ws.SMALL: "too small to split",
    ws.DEEP: "at max_depth",
    ws.SEPARATED: "completely separated",
    ws.NO_TEST: "no variable could be tested",
    ws.NO_CANDIDATE: "no suitable split",
    ws.NOT_SIGNIFICANT: "no significant split",
    ws.SMALL_GAIN: "its best split gains less than min_gain",
    ws.OVERFITTED: "its best split does not lower the leave-one-out deviance",
}
_REJECTION_REASONS = {
    ws.SUITABLE: "",
    ws.PURE: "a child is pure",
    ws.SMALL: "a child is smaller than min_leaf",
    ws.SEPARATED: "a child is separated",
    ws.NO_FOCUS: "a contrast of the focus is not estimable in a child",
    ws.CONFOUNDED: "the gain shrinks once the variable is adjusted for",
}


def format_node_note(
    node_stats: np.void,
    *,
    is_leaf: bool,
    pruned_note: str,
    split_note: str,
    uses_firth: bool,
    dropped_names: Sequence[str],
    rebased_references: Mapping[str, str],
) -> str:
    """Format a leaf's stop reason, and any irregularity in a node's model."""
    stop_reason = node_stats["stop_reason"] or node_stats["rejection"]
    reasons = {ws.SUITABLE: pruned_note, **_STOP_REASONS}
    parts = [reasons[stop_reason]] if is_leaf else []
    if split_note:
        parts.append(split_note)
    if not node_stats["weight"]:
        parts.append("no rows to estimate from, so fitted to its parent's rows")
    if uses_firth:
        is_stated = is_leaf and node_stats["stop_reason"] == ws.SEPARATED
        parts.append("separated, so " * (not is_stated) + "Firth's estimates")
    if dropped_names:
        reason = "constant or aliased"
        if node_stats["is_relaxed"]:
            reason = "constant, aliased or nearly always missing"
        labels = [format_label(name) for name in dropped_names]
        parts.append(f"dropped as {reason}: {format_list(labels, 6)}")
    parts += [
        f"the reference level of {format_label(term)} is absent, so the reference is "
        f"{format_label(name)}"
        for term, name in rebased_references.items()
    ]
    return "; ".join(parts)


def describe_splits(grown: GrownTree, variables: Sequence[Variable]) -> dict[int, str]:
    """Note the splits that were not significant alone, by node index."""
    notes, stats = {}, grown.node_stats
    for node_index in np.flatnonzero(~grown.tree.is_leaf).tolist():
        if stats["has_fixed_split"][node_index]:
            notes[node_index] = "fixed in advance"
        elif (partner := stats["partner"][node_index]) >= 0:
            name = format_label(variables[partner].name)
            notes[node_index] = f"tested as a pair with {name}"
        elif stats["evidence"][node_index] == ws.WEAK:
            notes[node_index] = "a weak split, not significant by itself"
    return notes


def find_curved_regressors(
    grown: GrownTree, variables: Sequence[Variable]
) -> tuple[str, ...]:
    """Name the regressors that split repeatedly, or to change their own slope."""
    tree = grown.tree
    is_split = ~tree.is_leaf & (grown.node_stats["has_fixed_split"] == 0)
    columns = tree.splits["column"][tree.nodes["start"][is_split]]
    evidence = 1 + grown.node_stats["bends_regressor"][is_split]
    return tuple(
        variable.name
        for variable in variables
        if variable.role == "n" and evidence[columns == variable.column].sum() > 1
    )


def extract_split_tests(
    records: np.ndarray, config: SearchConfig, is_robust: bool
) -> SplitTests:
    """Extract the reported tests from the search's records, as nodes by variables."""
    is_ranked_by_score = (records["df"] == 0) & ~np.isnan(records["rank_by"])
    df = np.where(is_ranked_by_score, records["score_df"], records["df"])
    statistic = np.where(is_ranked_by_score, records["score"], records["statistic"])
    lack_of_fit = records["cluster_log_p" if is_robust else "score_log_p"].copy()
    uses_max_score = config.algorithm.split_selector == "max_score"
    return SplitTests(
        statistic=np.where(df > 0, np.maximum(statistic, 0), np.nan),
        df=df,
        log_p=records["log_p" if uses_max_score else "rank_by"].copy(),
        lack_of_fit=lack_of_fit,
        selection_log_p=np.minimum(records["rank_by"], 0) if uses_max_score else None,
    )


def make_tests_frame(tests: SplitTests, description: TreeDescription) -> pd.DataFrame:
    """Return `tests` as a DataFrame indexed by node and variable."""
    tree, variables = description.tree, description.variables
    split_columns, is_internal = np.full(len(tree.nodes), -1), ~tree.is_leaf
    split_columns[is_internal] = tree.splits["column"][tree.nodes["start"][is_internal]]
    columns = {
        "statistic": tests.statistic,
        "df": tests.df,
        "pvalue": np.exp(tests.log_p),
        "pvalue_lack_of_fit": np.exp(tests.lack_of_fit),
        "pvalue_adj": np.exp(tests.adjusted_log_p),
        "chosen": split_columns[:, None] == [variable.column for variable in variables],
    }
    labels = tree.numbers, [variable.name for variable in variables]
    index = pd.MultiIndex.from_product(labels, names=["node", "variable"])
    flattened = {name: values.ravel() for name, values in columns.items()}
    return pd.DataFrame(flattened, index, copy=True)


def make_candidates_frame(
    attempts: Sequence[SplitAttempt],
    variables: Sequence[Variable],
    selected_index: int,
    has_focus: bool,
) -> pd.DataFrame:
    """Tabulate a node's candidates. `selected_index` is within the last attempt."""
    rows = []
    for attempt in attempts:
        variable = variables[attempt.variable]
        fields = ["cut", "weight", "objective", "stop_reason", "missing_left"]
        for index, candidate in enumerate(attempt.candidates[fields].tolist()):
            cut, left_weight, loss, rejection, missing_left = candidate
            if np.isnan(cut):
                condition = Condition(variable, codes=frozenset())  # missing values
            elif variable.kind == "nominal":
                codes = frozenset(attempt.levels[: int(cut)].astype(int).tolist())
                condition = Condition(variable, codes=codes)
            elif variable.kind == "ordinal":
                condition = Condition(variable, codes=frozenset(range(int(cut) + 1)))
            else:
                condition = Condition(variable, high=cut)
            rows.append(
                (
                    variable.name,
                    replace(condition, missing=bool(missing_left)).format_text(),
                    cut if variable.kind == "numeric" else np.nan,
                    round(left_weight),
                    np.nan if rejection else -loss if has_focus else loss,
                    attempt is attempts[-1] and index == selected_index,
                    _REJECTION_REASONS[rejection],
                )
            )
    criterion = "gain" if has_focus else "deviance"
    names = ["variable", "split", "cut", "nobs_left", criterion, "chosen", "note"]
    return pd.DataFrame(rows, columns=names)
