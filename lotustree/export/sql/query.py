"""Build the SELECT that returns each row's leaf and predicted probabilities."""

import math
from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from lotustree.errors import LotusError
from lotustree.export.monotone import invert_monotone_steps
from lotustree.export.predicates import (
    LevelPredicate,
    Predicate,
    build_split_predicates,
    include_undecided,
)
from lotustree.export.sql.columns import ColumnEncoder
from lotustree.export.sql.dialects import Dialect
from lotustree.export.sql.links import format_inverse_link
from lotustree.export.sql.stages import StagedSelect
from lotustree.export.sql.syntax import format_case, format_number, format_sum
from lotustree.export.sql.translator import SqlTranslator
from lotustree.export.translation import Fragment
from lotustree.formula.design_spec import DesignSpec
from lotustree.formula.numeric_response import FamilySpec
from lotustree.formula.variables import Level
from lotustree.tree.structure import Tree

_MAX_CASE_DEPTH = 5  # SQLite's parser has a stack of 100 entries
# The relative increase of a cut on an inexact value, so that ties still go left.
_CUT_TOLERANCE = 2.0**-42


class QueryBuilder:
    """Provides the SQL expressions from which a method builds its linear predictors.

    Attributes
    ----------
    node : str
        The alias of the heap number of the row's leaf.
    encode_column : callable
        Returns a design column by its index. It is NULL where the encoder's is NaN.
    """

    def __init__(
        self, tree: Tree, design_spec: DesignSpec, dialect: Dialect, keep: Sequence[str]
    ) -> None:
        self._tree, self._design_spec, self._dialect = tree, design_spec, dialect
        self._select = StagedSelect(dialect)
        self._translator = SqlTranslator(design_spec, dialect, self._select)
        self._encoder = ColumnEncoder(self._translator)
        self._kept_columns = [(name, self._select.read_column(name)) for name in keep]
        self._branchings = tree.get_branchings()
        leaf_counts = tree.sum_over_descendants(1 * tree.is_leaf)
        self._leaf_counts = dict(zip(tree.numbers.tolist(), leaf_counts, strict=True))
        self.encode_column = self._encoder.encode_column
        routing = self._format_subtree(1, _MAX_CASE_DEPTH)
        self.node = self._select.define_alias("node", routing)

    def select_by_leaf(self, format_leaf: Callable[[int], str]) -> str:
        """Return a CASE over the leaves, with `format_leaf` of each node index."""
        branches = [
            (str(self._tree.numbers[node_index]), format_leaf(node_index))
            for node_index in self._tree.is_leaf.nonzero()[0].tolist()
        ]
        if len(branches) == 1:
            return branches[0][1]
        return format_case(branches, operand=self.node, multiline=True)

    def build_mean_outputs(
        self,
        linear_predictor: str,
        family: FamilySpec,
        offset: str | float | None,
        exposure: str | float | None,
    ) -> list[tuple[str, str]]:
        """Return the column of means; `offset` and `exposure` are names or numbers."""
        if offset is not None:
            linear_predictor += f" + {self._format_operand(offset)}"
        if exposure is not None:
            value = self._format_operand(exposure)
            linear_predictor += f" + {format_case([(f'{value} > 0', f'LN({value})')])}"
        name = "log_odds" if family.name == "logit" else "linear_predictor"
        predictor = self._define_double(name, linear_predictor)
        mean = format_inverse_link(family.name, predictor, self._define_double)
        return [("probability" if family.is_binary else "mean", mean)]

    def _format_operand(self, name_or_value: str | float) -> str:
        if not isinstance(name_or_value, str):
            return f"CAST({format_number(name_or_value)} AS DOUBLE PRECISION)"
        alias = self._translator.read_number(name_or_value)
        return self._encoder.limit_magnitude(name_or_value, alias)

    def build_multiclass_outputs(
        self, scores: Sequence[str], classes: Sequence[Level]
    ) -> list[tuple[str, str]]:
        """Return the output columns for the softmax of `scores`."""
        names = [f"probability_{label}" for label in classes]
        for name in names:
            self._dialect.check_output_name(name)
        aliases = [
            self._define_double(f"score_{label}", score)
            for label, score in zip(classes, scores, strict=True)
        ]
        max_score = self._select.define_alias(
            "max_score", f"{self._dialect.greatest_function}({', '.join(aliases)})"
        )
        differences = [f"{alias} - {max_score}" for alias in aliases]
        odds = [
            format_case([(f"{difference} < -700", "0e0")], f"EXP({difference})")
            for difference in differences
        ]
        odds_sum = self._select.define_alias("odds_sum", format_sum(odds, "\n  "))
        has_mixed_types = len({isinstance(label, str) for label in classes}) > 1
        labels = [
            self._translator.format_constant(str(label) if has_mixed_types else label)
            for label in classes
        ]
        probabilities = [f"{class_odds} / {odds_sum}" for class_odds in odds]
        branches = zip(aliases, labels, strict=True)
        return [
            ("class", format_case(branches, operand=max_score)),
            ("probability", f"1e0 / {odds_sum}"),
            *zip(names, probabilities, strict=True),
        ]

    def build_statement(self, table: str, outputs: list[tuple[str, str]]) -> str:
        """Return the statement that selects `outputs` from the quoted `table`."""
        outputs = [*self._kept_columns, ("node", self.node), *outputs]
        names = [name.casefold() for name, _ in outputs]
        for name, _ in self._kept_columns:
            if names.count(name.casefold()) > 1:
                raise LotusError(
                    f"keep= would give the result two columns named {name!r}."
                )
        return self._select.build_statement(table, outputs)

    def _define_double(self, name: str, text: str) -> str:
        return self._select.define_alias(name, f"CAST({text} AS DOUBLE PRECISION)")

    def _format_subtree(self, node: int, max_depth: int) -> str:
        *branches, (_, default) = self._generate_branches(node, (), max_depth)
        return format_case(branches, default, multiline=True)

    def _generate_branches(
        self, node: int, conditions: tuple[str, ...], max_depth: int
    ) -> Iterator[tuple[str, str]]:
        """Yield the (condition, result) branches of the CASE for a subtree.

        Only the smaller child needs a nested CASE, so the depth is logarithmic.
        """
        while node in self._branchings:
            side = int(self._leaf_counts[2 * node + 1] < self._leaf_counts[2 * node])
            child = 2 * node + side
            child_conditions = (*conditions, self._format_split(node, side))
            if max_depth > 1:
                subtree = self._format_subtree(child, max_depth - 1)
                yield " AND ".join(child_conditions), subtree
            else:
                yield from self._generate_branches(child, child_conditions, max_depth)
            node = child ^ 1
        yield " AND ".join(conditions), str(node)

    def _format_split(self, node: int, side: int) -> str:
        """Format the condition for `node` to send a row to `side`, where 0 is left."""
        branching = self._branchings[node]
        splits = [
            build_split_predicates(split, self._design_spec)
            for split in branching.splits
        ]
        if len(splits) == 1:
            predicate = splits[0][side]
            if branching.default_left != side:
                predicate = include_undecided(predicate, splits[0][2])
            return self._format_predicate(predicate)
        branches = [
            (self._format_predicate(predicates[index]), str(2 * node + index))
            for predicates in splits
            for index in (0, 1)
        ]
        default = str(2 * node + (not branching.default_left))
        return f"{format_case(branches, default)} = {2 * node + side}"

    def _format_predicate(self, predicate: Predicate) -> str:
        """Format `predicate` as a condition that may be NULL instead of false."""
        if isinstance(predicate, LevelPredicate):
            value = self._encoder.get_value(predicate.factor)
            labels = self._encoder.format_labels(
                predicate.factor, predicate.list_labels()
            )
            if not labels:
                return "1 = 1" if predicate.includes_missing else "1 = 0"
            operator = "NOT IN" if predicate.includes_missing else "IN"
            text = f"{value.text} {operator} ({', '.join(labels)})"
        else:
            is_empty = predicate.low >= predicate.high
            node, predicate = invert_monotone_steps(predicate)
            value = self._encoder.get_split_value(predicate.factor, node)
            if is_empty:
                return (
                    f"{value.text} IS NULL" if predicate.includes_missing else "1 = 0"
                )
            comparisons = [
                f"{value.text} {operator} {self._format_cut(cut, value)}"
                for operator, cut in ((">", predicate.low), ("<=", predicate.high))
                if math.isfinite(cut)
            ]
            text = " AND ".join(comparisons) or f"{value.text} IS NOT NULL"
        return (
            f"({text} OR {value.text} IS NULL)" if predicate.includes_missing else text
        )

    def _format_cut(self, cut: float, value: Fragment) -> str:
        if value.type == "date":
            return self._translator.format_constant(
                pd.Timestamp(math.floor(cut), unit="us")
            )
        return format_number(cut + abs(cut) * _CUT_TOLERANCE * value.is_inexact)
