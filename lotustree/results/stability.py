"""Compare a fitted tree with the trees grown on bootstrap resamples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from lotustree.formula.variables import Variable
from lotustree.inference.stability import (
    BootstrapTree,
    count_level_agreement,
    get_primary_splits,
)
from lotustree.reporting.conditions import Condition, format_label, format_truncated_set
from lotustree.reporting.document import Block, KeyValueList, Row, Table
from lotustree.reporting.numbers import format_count, format_percentage, format_quantity
from lotustree.reporting.records import TreeDescription
from lotustree.reporting.summary import Summary
from lotustree.tree.split import SET, Split
lazy from lotustree.plotting.stability import plot_stability

_MAX_TABLE_ROWS = 12
_INTERVAL_QUANTILES = 0.05, 0.95


@dataclass(frozen=True, repr=False, eq=False)
class Stability:
    """The result of `stability`: the trees grown on bootstrap resamples.

    Every proportion has `n_boot` as its denominator.
    """

    _description: TreeDescription
    _trees: Sequence[BootstrapTree]

    @property
    def n_boot(self) -> int:
        """The number of resamples."""
        return len(self._trees)

    @property
    def recurrence(self) -> float:
        """The proportion of trees with the fitted structure and split variables."""
        split_count = len(self._splits)
        is_same = [len(t.splits) == len(t.matches) == split_count for t in self._trees]
        return float(np.mean(is_same))

    @property
    def variables(self) -> pd.DataFrame:
        """Per variable, the proportion of trees in which it `splits` any node.

        `first` is the proportion in which it splits the root, and `in_tree` is
        whether the fitted tree splits on it.
        """
        column_sets = [{s.column for s in tree.splits.values()} for tree in self._trees]
        root_columns = [tree.splits[1].column for tree in self._trees if tree.splits]
        fitted_columns = {split.column for split in self._splits.values()}
        rows = [
            (
                sum(column in columns for columns in column_sets) / self.n_boot,
                root_columns.count(column) / self.n_boot,
                column in fitted_columns,
            )
            for column in self._variables
        ]
        names = pd.Index([v.name for v in self._variables.values()], name="variable")
        frame = pd.DataFrame(rows, names, ["splits", "first", "in_tree"])
        return frame.sort_values(["splits", "first"], ascending=False, kind="stable")

    @property
    def sizes(self) -> pd.Series:
        """The proportion of trees with each number of leaves."""
        leaf_counts, frequencies = np.unique(self._leaf_counts, return_counts=True)
        index = pd.Index(leaf_counts, name="n_leaves")
        return pd.Series(frequencies / self.n_boot, index, name="share")

    @property
    def cuts(self) -> pd.DataFrame:
        """Every split in every tree, indexed by replicate and node.

        `split` is the left child's condition, and `cut` is NaN unless the
        `variable` is numeric.
        """
        rows = [
            (replicate, node, *self._describe_split(split))
            for replicate, tree in enumerate(self._trees)
            for node, split in tree.splits.items()
        ]
        names = ["replicate", "node", "variable", "split", "cut"]
        return pd.DataFrame(rows, columns=names).set_index(names[:2])

    @property
    def nodes(self) -> pd.DataFrame:
        """The fitted tree's splits, and the proportion of trees that repeat each.

        A split `recurs` in a tree if it and its ancestors use the same variables,
        and is the `same` if its cut point or level sets also match. `lower` and
        `upper` are the 5% and 95% quantiles of the recurring cut points.
        """
        rows = []
        for node, split in self._splits.items():
            matches = self._get_matching_splits(node)
            same_count = sum(_is_same_partition(split, match) for match in matches)
            interval = [np.nan, np.nan]
            if matches and self._variables[split.column].kind == "numeric":
                interval = _compute_threshold_interval(matches)
            proportions = len(matches) / self.n_boot, same_count / self.n_boot
            rows.append((node, *self._describe_split(split), *proportions, *interval))
        names = ["node", "variable", "split", "cut", "recurs", "same", "lower", "upper"]
        return pd.DataFrame(rows, columns=names).set_index("node")

    def summary(self) -> Summary:
        """Report the trees' sizes and split variables, and the recurring splits."""
        quantiles = np.quantile(
            self._leaf_counts, [*_INTERVAL_QUANTILES, 0.5], method="inverted_cdf"
        )
        lower, upper, median = map(format_count, quantiles)
        entries = {
            "Resamples": f"{format_count(self.n_boot)}, each regrown and sized as this "
            "tree was",
            "This tree": f"{format_quantity(len(self._splits) + 1, 'leaf', 'leaves')}; "
            f"{format_percentage(self.recurrence)} of the resamples have the same "
            "structure and split variables",
            "Leaves": f"median {median}; 90% range {lower} to {upper}; no split in "
            f"{format_percentage(np.mean(self._leaf_counts == 1))}",
        }
        blocks: list[Block] = [KeyValueList(list(entries.items()))]
        blocks += [self._make_variable_table()] if self._variables else []
        blocks += [self._make_split_table()] if self._splits else []
        return Summary("Stability of the tree", blocks)

    def plot(self, *, fig: Any = None) -> Figure:
        """Plot the distributions of the split variables, tree sizes and cut points.

        Parameters
        ----------
        fig : Figure or SubFigure, optional
            Where to draw; by default a new figure.
        """
        return plot_stability(
            variable_frequencies=self.variables.head(_MAX_TABLE_ROWS),
            size_frequencies=self.sizes,
            variables=self._description.variables,
            bootstrap_splits=[s for tree in self._trees for s in tree.splits.values()],
            fitted_splits=list(self._splits.values()),
            fig=fig,
        )

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    @cached_property
    def _splits(self) -> dict[int, Split]:
        return get_primary_splits(self._description.tree)

    @cached_property
    def _variables(self) -> dict[int, Variable]:
        return {variable.column: variable for variable in self._description.variables}

    @property
    def _leaf_counts(self) -> np.ndarray:
        return np.array([len(tree.splits) + 1 for tree in self._trees])

    def _get_matching_splits(self, node: int) -> list[Split]:
        return [tree.matches[node] for tree in self._trees if node in tree.matches]

    def _describe_split(self, split: Split) -> tuple[str, str, float]:
        """Return the variable name, the left condition and the numeric threshold."""
        variable = self._variables[split.column]
        left = Condition(variable, high=split.cut)
        if split.kind == SET:
            left = Condition(variable, codes=frozenset(split.left))
        threshold = split.cut if variable.kind == "numeric" else np.nan
        return variable.name, left.format_text(format_truncated_set), threshold

    def _make_variable_table(self) -> Table:
        frame, rows = self.variables, []
        for name, *proportions, in_tree in frame.head(_MAX_TABLE_ROWS).itertuples():
            percentages = map(format_percentage, proportions)
            rows.append(Row([format_label(name), *percentages, "yes" * in_tree]))
        header = ["", "splits", "splits first", "in this tree"]
        note = _format_truncation_note("variables", len(frame))
        return Table("Variables", header, rows, note)

    def _make_split_table(self) -> Table:
        frame, rows = self.nodes, []
        for row in frame.head(_MAX_TABLE_ROWS).itertuples():
            split, interval = self._splits[row.Index], ""
            if (matches := self._get_matching_splits(row.Index)) and split.kind != SET:
                format_value = Condition(self._variables[split.column]).format_value
                limits = map(format_value, _compute_threshold_interval(matches))
                interval = " to ".join(dict.fromkeys(limits))
            percentages = map(format_percentage, (row.recurs, row.same))
            rows.append(Row([f"{row.Index}) {row.split}", *percentages, interval]))
        note = "A split recurs if it and its ancestors use the same variables. "
        note += _format_truncation_note("nodes", len(frame))
        header = ["", "recurs", "same cut", "90% of cuts"]
        return Table("This tree's splits", header, rows, note.strip())


def _is_same_partition(split: Split, other: Split) -> bool:
    if split.kind == SET:
        return 0 in count_level_agreement(split, other)
    return split.cut == other.cut


def _compute_threshold_interval(splits: Sequence[Split]) -> list[float]:
    thresholds = [split.cut for split in splits]
    return np.quantile(thresholds, _INTERVAL_QUANTILES, method="inverted_cdf").tolist()


def _format_truncation_note(attribute: str, row_count: int) -> str:
    if row_count <= _MAX_TABLE_ROWS:
        return ""
    return f"The DataFrame .{attribute} has all {format_count(row_count)} rows."
