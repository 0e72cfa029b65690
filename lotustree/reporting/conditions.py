"""Human-readable branch conditions and node rules.

Thresholds are rounded, and missing values are mentioned only where the training
data had some. `rules` and `to_sql` produce the exact, executable conditions.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lotustree.formula.variables import Level, Variable
from lotustree.reporting.numbers import format_significant
from lotustree.reporting.records import TreeDescription
from lotustree.tree.split import CUT, MISSING

# Formats a subset of a variable's levels from their labels.
SetFormatter = Callable[[Variable, Sequence[str]], str]
_MAX_SET_WIDTH = 48


def format_label(value: Level) -> str:
    """Format a name or a level on one line, escaping control characters."""
    if isinstance(value, float):
        return format_significant(value, 15)
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
    return text if text.strip() else repr(text)


def format_full_set(variable: Variable, labels: Sequence[str]) -> str:
    """Format all `labels` in braces, quoting those that contain a comma."""
    quoted = (f'"{label}"' if "," in label else label for label in labels)
    return "{" + ", ".join(quoted) + "}"


def format_truncated_set(
    variable: Variable, labels: Sequence[str], width: int = _MAX_SET_WIDTH
) -> str:
    """Format the `labels` that fit in about `width` characters; count the others."""
    cumulative_widths = np.cumsum([len(label) + 2 for label in labels])
    shown_count = int((cumulative_widths <= width).sum()) or 1
    if shown_count < len(labels) - 1:
        labels = [*labels[:shown_count], f"... {len(labels) - shown_count} more"]
    return format_full_set(variable, labels)


@dataclass(frozen=True)
class Condition:
    """The conjunction of one or more split conditions on one variable.

    A value satisfies it if it is in ``(low, high]`` and, unless `codes` is None,
    among those level codes. `missing` is whether a missing value satisfies it, or
    None if missing values are not to be mentioned.
    """

    variable: Variable
    low: float = -math.inf
    high: float = math.inf
    codes: frozenset[int] | None = None
    missing: bool | None = None

    def __and__(self, other: Condition) -> Condition:
        code_sets = [codes for codes in (self.codes, other.codes) if codes is not None]
        return Condition(
            self.variable,
            low=max(self.low, other.low),
            high=min(self.high, other.high),
            codes=frozenset.intersection(*code_sets) if code_sets else None,
            missing=self.missing and other.missing,
        )

    def format_text(self, format_set: SetFormatter = format_full_set) -> str:
        """Format the condition, using `format_set` for a set of levels."""
        name = format_label(self.variable.name)
        if self.codes == frozenset() or self.low >= self.high:
            return f"{name} is missing"
        if self.codes is not None:
            codes = {code for code in self.codes if self.low < code <= self.high}
            text = f"{name} {self._format_membership(codes, format_set)}"
        elif self.low == -math.inf and self.high == math.inf:
            return f"{name} is not missing"
        elif self.low == -math.inf:
            text = f"{name} <= {self.format_value(self.high)}"
        elif self.high == math.inf:
            text = f"{name} > {self.format_value(self.low)}"
        else:
            low, high = map(self.format_value, (self.low, self.high))
            text = f"{low} < {name} <= {high}"
        return f"{text} or missing" if self.missing else text

    def _format_membership(self, codes: set[int], format_set: SetFormatter) -> str:
        levels = self.variable.levels
        labels = [format_label(levels[code]) for code in sorted(codes)]
        if len(labels) == 1:
            return f"= {labels[0]}"
        # A small complement is more informative than a truncated set.
        if (
            0 < len(levels) - len(codes) <= len(codes) / 2
            and format_set is not format_full_set
            and len(", ".join(labels)) > _MAX_SET_WIDTH
        ):
            complement = [
                format_label(level)
                for code, level in enumerate(levels)
                if code not in codes
            ]
            return f"not in {format_set(self.variable, complement)}"
        return f"in {format_set(self.variable, labels)}"

    def format_value(self, threshold: float) -> str:
        """Format an encoded `threshold` as a date, a level or a number."""
        if self.variable.kind == "date":
            timestamp = np.datetime64(int(threshold), "us")
            return str(np.datetime_as_string(timestamp, unit="auto"))
        if self.variable.levels:
            return format_label(self.variable.levels[math.floor(threshold)])
        # Use enough digits to distinguish the bounds of a narrow interval.
        for digits in range(6, 18):
            low, high = (format_significant(x, digits) for x in (self.low, self.high))
            if low != high:
                break
        return format_significant(threshold, digits)


def get_branch_conditions(description: TreeDescription) -> dict[int, Condition]:
    """Map each non-root node index to the condition on the edge from its parent."""
    tree, conditions = description.tree, {}
    for node_index in np.flatnonzero(~tree.is_leaf).tolist():
        branching = tree.get_branching(node_index)
        split = branching.splits[0]
        left = right = Condition(description.get_split_variable(node_index))
        # With surrogate splits, missing values have no fixed direction.
        has_surrogates = len(branching.splits) > 1
        if description.node_counts.has_missing[node_index] and not has_surrogates:
            left = replace(left, missing=branching.default_left)
            right = replace(right, missing=not branching.default_left)
        if split.kind == MISSING:
            left = replace(left, codes=frozenset(), missing=True)
            right = replace(right, missing=False)
        elif split.kind == CUT:
            left, right = replace(left, high=split.cut), replace(right, low=split.cut)
        else:
            left = replace(left, codes=frozenset(split.left))
            right = replace(right, codes=frozenset(split.right))
        left_index = int(tree.nodes["child"][node_index])
        conditions[left_index], conditions[left_index + 1] = left, right
    return conditions


def get_node_conditions(description: TreeDescription) -> list[list[Condition]]:
    """Return the conditions on each node's path from the root, one per variable."""
    branch_conditions = get_branch_conditions(description)
    parent_indices = description.tree.nodes["parent"].tolist()
    paths: list[dict[int, Condition]] = [{}]
    for node_index, parent_index in enumerate(parent_indices[1:], 1):
        condition = branch_conditions[node_index]
        column = condition.variable.column
        if column in paths[parent_index]:
            condition = paths[parent_index][column] & condition
        paths.append({**paths[parent_index], column: condition})
    return [list(path.values()) for path in paths]


def format_rule(
    conditions: Sequence[Condition], format_set: SetFormatter = format_full_set
) -> str:
    """Join `conditions` with ``and``. The empty rule is ``all rows``."""
    texts = [condition.format_text(format_set) for condition in conditions]
    if len(texts) > 1:
        texts = [f"({t})" if t.endswith(" or missing") else t for t in texts]
    return " and ".join(texts) or "all rows"
