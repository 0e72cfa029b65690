"""The surrogate and competitor splits of the hybrid's tree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lotustree.formula.variables import Variable
from lotustree.methods.hybrid.search.grower import GrownTree
from lotustree.reporting.conditions import (
    Condition,
    SetFormatter,
    format_full_set,
    format_label,
)
from lotustree.tree.split import CUT, MISSING, Split

# Column label: field of `AlternativeSplit`.
COMPETITOR_MEASURES = {"gain": "gain"}
SURROGATE_MEASURES = {"agreement": "agreement", "adjusted": "adjusted_agreement"}


@dataclass(frozen=True)
class AlternativeSplit:
    """A surrogate or competitor split. The primary split is the competitor of rank 0.

    A competitor has a `gain`; a surrogate has `agreement` and `adjusted_agreement`.
    """

    node_number: int
    is_surrogate: bool
    rank: int
    variable_index: int
    split: Split
    gain: float
    agreement: float
    adjusted_agreement: float

    def format_condition(
        self, variables: Sequence[Variable], format_set: SetFormatter = format_full_set
    ) -> str:
        """Return the condition under which the split sends a row to the left child."""
        variable, split = variables[self.variable_index], self.split
        if split.kind == MISSING:
            return Condition(variable, codes=frozenset()).format_text()
        label = format_label(variable.name)
        if variable.kind == "nominal" and not variable.levels:
            level_count = len(split.left) + len(split.right)
            return f"{label} in {len(split.left)} of {level_count} levels"
        if variable.kind == "ordinal" and not variable.levels:
            return f"{label} <= level number {math.floor(split.cut) + 1}"
        if split.kind == CUT:
            bounds = (split.cut, math.inf) if split.reverse else (-math.inf, split.cut)
            return Condition(variable, *bounds).format_text()
        return Condition(variable, codes=frozenset(split.left)).format_text(format_set)


def list_alternative_splits(
    grown_tree: GrownTree, node_indices: np.ndarray
) -> tuple[AlternativeSplit, ...]:
    """List the splits recorded at `node_indices` of the grown tree."""
    splits = []
    for node_index in node_indices.tolist():
        number, start, stop = grown_tree.tree.nodes[["number", "start", "stop"]][
            node_index
        ].tolist()
        for split_index in range(
            start, grown_tree.node_stats["competitor_stop"][node_index]
        ):
            variable_index, *measures = grown_tree.split_stats[split_index].tolist()
            rank = split_index - start if split_index < stop else split_index - stop + 1
            split = grown_tree.tree.get_split(split_index)
            splits.append(
                AlternativeSplit(
                    number,
                    start < split_index < stop,
                    rank,
                    variable_index,
                    split,
                    *measures,
                )
            )
    return tuple(splits)


def make_split_frame(
    splits: Sequence[AlternativeSplit], variables: Sequence[Variable], surrogates: bool
) -> pd.DataFrame:
    """Tabulate the surrogates, or the competitors, by node and rank."""
    measures = SURROGATE_MEASURES if surrogates else COMPETITOR_MEASURES
    rows = [
        [
            split.node_number,
            split.rank,
            variables[split.variable_index].name,
            split.format_condition(variables),
            *(getattr(split, field) for field in measures.values()),
        ]
        for split in splits
        if split.is_surrogate == surrogates
    ]
    frame = pd.DataFrame(rows, columns=["node", "rank", "variable", "split", *measures])
    return frame.set_index(["node", "rank"])
