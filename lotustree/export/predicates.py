"""Exact predicates on a factor's values, equivalent to the sides of a split."""

import math
from dataclasses import dataclass, replace

from lotustree.formula.design_spec import DesignSpec, Factor
from lotustree.tree.split import CUT, MISSING, Split


@dataclass(frozen=True)
class IntervalPredicate:
    """True in ``(low, high]``, and for missing values if `includes_missing`."""

    factor: Factor
    low: float = -math.inf
    high: float = math.inf
    includes_missing: bool = False

    def __and__(self, other: IntervalPredicate) -> IntervalPredicate:
        low, high = max(self.low, other.low), min(self.high, other.high)
        return IntervalPredicate(
            self.factor, low, high, self.includes_missing and other.includes_missing
        )


@dataclass(frozen=True)
class LevelPredicate:
    """True for `codes`, and for missing or unseen levels if `includes_missing`."""

    factor: Factor
    codes: frozenset[int]
    includes_missing: bool = False

    def __and__(self, other: LevelPredicate) -> LevelPredicate:
        codes = self.codes & other.codes
        return LevelPredicate(
            self.factor, codes, self.includes_missing and other.includes_missing
        )

    def list_labels(self) -> list:
        """Return the included labels, or the excluded ones if `includes_missing`."""
        levels = enumerate(self.factor.levels)
        return [
            label
            for code, label in levels
            if (code in self.codes) != self.includes_missing
        ]


Predicate = IntervalPredicate | LevelPredicate


def build_split_predicates(
    split: Split, design_spec: DesignSpec
) -> tuple[Predicate, Predicate, Predicate]:
    """Return the predicates for the left, right and undecided rows of `split`."""
    factor = design_spec.get_column_factor(split.column)
    left: Predicate
    right: Predicate
    if factor.has_levels and not factor.is_numeric_ordinal:
        all_codes = frozenset(range(len(factor.levels)))
        if split.kind == MISSING:
            empty_predicate = LevelPredicate(factor, frozenset())
            return (
                replace(empty_predicate, includes_missing=True),
                LevelPredicate(factor, all_codes),
                empty_predicate,
            )
        lower_codes = frozenset(code for code in all_codes if code <= split.cut)
        codes_by_side = (
            (lower_codes, all_codes - lower_codes)
            if split.kind == CUT
            else (split.left, split.right)
        )
        left, right = (
            LevelPredicate(factor, frozenset(side)) for side in codes_by_side
        )
        undecided: Predicate = LevelPredicate(
            factor, all_codes.difference(*codes_by_side), True
        )
    else:
        empty_interval = IntervalPredicate(factor, math.inf, -math.inf)
        undecided = replace(empty_interval, includes_missing=True)
        if split.kind == MISSING:
            return undecided, IntervalPredicate(factor), empty_interval
        cut = split.cut
        if factor.is_numeric_ordinal:
            cut = float([*factor.levels[:-1], math.inf][math.floor(cut)])
        left, right = (
            IntervalPredicate(factor, high=cut),
            IntervalPredicate(factor, low=cut),
        )
    return (right, left, undecided) if split.reverse else (left, right, undecided)


def include_undecided(predicate: Predicate, undecided: Predicate) -> Predicate:
    """Return the union of a side's `predicate` and the split's `undecided` rows."""
    if isinstance(predicate, LevelPredicate) and isinstance(undecided, LevelPredicate):
        predicate = replace(predicate, codes=predicate.codes | undecided.codes)
    return replace(
        predicate,
        includes_missing=predicate.includes_missing or undecided.includes_missing,
    )
