"""Resolve the parsed terms against the data, and assign each term its role."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lotustree.errors import LotusError
from lotustree.formula.frames import FrameReader
from lotustree.formula.learning import (
    FactorLearner,
    FactorSource,
    build_width_error,
    parse_factor_source,
)
from lotustree.formula.levels import list_observed_labels
from lotustree.formula.messages import format_variable
from lotustree.formula.parser import Side, Term, check_term_count
from lotustree.formula.text import build_text_error, is_misread
from lotustree.formula.values import convert_to_numbers
from lotustree.formula.variables import Kind


@dataclass(frozen=True)
class ResolvedTerm:
    """A distinct term, with all its occurrences in the formula merged.

    Attributes
    ----------
    sources : tuple of FactorSource
        Its factors; several for an interaction.
    marker : str or None
    sides : frozenset of str
        The sides of the bar that it is on. Empty in a formula with no bar.
    is_explicit : bool
        False if only ``.`` reaches it.
    has_unmarked_occurrence : bool
        Whether it is written without a marker, as ``g`` is in ``x * g + c(g)``.
    is_shared : bool
        Whether it is in ``shared()``. That occurrence sets no other attribute.
    """

    sources: tuple[FactorSource, ...]
    marker: str | None = None
    sides: frozenset[Side] = frozenset()
    is_explicit: bool = False
    has_unmarked_occurrence: bool = False
    is_shared: bool = False

    @property
    def name(self) -> str:
        """The term's name in output."""
        return ":".join(source.name for source in self.sources)

    @property
    def is_interaction(self) -> bool:
        """Whether it has several factors."""
        return len(self.sources) > 1


type _ReadTerm = tuple[Term, tuple[FactorSource, ...]]


def resolve_terms(
    terms: Sequence[Term],
    learner: FactorLearner,
    responses: Sequence[FactorSource],
    reserved: Collection[str],
) -> list[ResolvedTerm]:
    """Expand ``.``, apply removals and merge repeats.

    ``.`` skips the columns in `reserved`. A removal applies to its own side of a bar.
    """
    reader = learner.reader
    parsed_terms = [
        (t, tuple(parse_factor_source(text, reader) for text in t.factors))
        for t in terms
    ]
    used = {*reserved, *_find_used_columns(parsed_terms)}
    for response in responses:
        _check_inputs(parsed_terms, reader, response)
        used.update(response.inputs)
    removed = {
        (term.side, sources[0].inputs[0])
        for term, sources in parsed_terms
        if term.removed and len(sources) == 1 and sources[0].node is None
    }
    resolved: dict[frozenset[str], ResolvedTerm] = {}
    for term, sources in parsed_terms:
        if sources and term.removed:
            _remove_term(resolved, term, sources)
        elif sources:
            _add_term(resolved, term, sources)
        elif term.removed:
            raise LotusError("'- .' leaves no variables; write '. - x' to omit x")
        else:
            for name in reader.labels:
                if name in used or (term.side, name) in removed:
                    continue
                if reader.is_saved_index(name):
                    learner.notes.append(
                        f"The column {name!r} is not used: it holds the row labels "
                        "of a saved table."
                    )
                else:
                    _add_term(resolved, term, (FactorSource(name, (name,)),))
    check_term_count(len(resolved))
    return list(resolved.values())


def _check_inputs(
    parsed_terms: Sequence[_ReadTerm], reader: FrameReader, response: FactorSource
) -> None:
    for term, sources in parsed_terms:
        for source in sources:
            for name in source.inputs:
                if name not in reader:
                    raise reader.build_missing_column_error(name)
                if (
                    name in response.inputs
                    and not term.removed
                    and (response.node is None or source.name == response.name)
                ):
                    raise LotusError(f"the response {name} cannot also be a predictor")


def _find_used_columns(parsed_terms: Sequence[_ReadTerm]) -> set[str]:
    """Return the columns that explicit terms take from ``.``.

    An unmarked interaction beside ``.`` takes no plain column, so that ``. + x:g``
    keeps its main effects.
    """
    dot_sides = {term.side for term, sources in parsed_terms if not sources}
    used: set[str] = set()
    for term, sources in parsed_terms:
        keeps_main_effects = (
            len(sources) > 1 and not term.marker and term.side in dot_sides
        )
        for source in () if term.removed else sources:
            if not keeps_main_effects or source.inputs != (source.name,):
                used.update(source.inputs)
    return used


def _add_term(
    resolved: dict[frozenset[str], ResolvedTerm],
    term: Term,
    sources: tuple[FactorSource, ...],
) -> None:
    key = frozenset(source.name for source in sources)
    earlier = resolved.get(key) or ResolvedTerm(sources)
    if term.is_shared:
        resolved[key] = replace(earlier, is_explicit=True, is_shared=True)
        return
    if earlier.marker and term.marker and earlier.marker != term.marker:
        raise LotusError(
            f"{earlier.name} has two roles, {earlier.marker}() and {term.marker}(); "
            "keep one. To split and be a regressor, a number is n() and a category b()"
        )
    resolved[key] = ResolvedTerm(
        earlier.sources,
        marker=earlier.marker or term.marker,
        sides=earlier.sides | {term.side} if term.side else earlier.sides,
        is_explicit=earlier.is_explicit or bool(term.factors),
        has_unmarked_occurrence=earlier.has_unmarked_occurrence or not term.marker,
        is_shared=earlier.is_shared,
    )


def _remove_term(
    resolved: dict[frozenset[str], ResolvedTerm],
    term: Term,
    sources: tuple[FactorSource, ...],
) -> None:
    key = frozenset(source.name for source in sources)
    if key in resolved:
        if sides := resolved[key].sides - {term.side}:
            resolved[key] = replace(resolved[key], sides=sides)
        else:
            del resolved[key]


def _check_not_leaf_specific(term: ResolvedTerm) -> None:
    is_unmarked_regressor = term.has_unmarked_occurrence and term.sides != {"split"}
    if is_unmarked_regressor or term.marker in ("n", "f", "b"):
        raise LotusError(
            f"{term.name} is both in shared() and a regressor of each leaf; keep one. "
            "To let it split, mark it s() or c(), and in a product write : for *"
        )


# A factor that only `.` reaches gets no dummies if it has more levels than this.
MAX_DOT_LEVELS = 50
# Fewer distinct integers than this could be a measurement by chance.
_MIN_ROW_NUMBERS = 20
_SPLIT_ROLES: dict[Kind, str] = {
    "numeric": "s",
    "date": "s",
    "nominal": "c",
    "ordinal": "o",
}


class Usage(NamedTuple):
    """How a term is used. With neither field of kinds set, it is left out.

    Attributes
    ----------
    regressor_kinds : tuple of str
        The kind of each factor in the design, or empty if it is no regressor.
    split_kind : str or None
        Its kind as a split variable. An ordered categorical is nominal in the
        design, and ordinal here.
    note : str or None
        What the summary says about the decision.
    """

    regressor_kinds: tuple[Kind, ...] = ()
    split_kind: Kind | None = None
    note: str | None = None

    @property
    def role(self) -> str | None:
        """The role letter, or None for a term that is left out."""
        if self.split_kind is None:
            return "f" if self.regressor_kinds else None
        if not self.regressor_kinds:
            return _SPLIT_ROLES[self.split_kind]
        return "n" if self.split_kind == "numeric" else "b"


class RoleAssigner:
    """Derives each term's usage from its marker, its side of the bar or its type.

    With `split_only`, an unmarked variable is no regressor by default, as in `mlrp`.
    """

    def __init__(
        self, terms: Sequence[ResolvedTerm], learner: FactorLearner, split_only: bool
    ) -> None:
        self.learner = learner
        self.split_only = split_only
        self.has_bar = any(term.sides for term in terms)
        self.markers = {t.name: t.marker for t in terms if not t.is_interaction}
        interactions = [term for term in terms if term.is_interaction]
        self.in_interactions = {s.name for t in interactions for s in t.sources}
        self.in_unmarked_interactions = {
            s.name for t in interactions if not t.marker for s in t.sources
        }

    def assign_usage(self, term: ResolvedTerm) -> Usage:
        """Return how `term` is used."""
        source = term.sources[0]
        if term.is_shared:
            _check_not_leaf_specific(term)
        if term.is_interaction or isinstance(
            self.learner.read_values(source)[1], np.ndarray
        ):
            self._check_regressor_only(term)
            return Usage(tuple(map(self._infer_regressor_kind, term.sources)))
        if term.marker:
            return self._assign_marked(term, term.marker)
        if term.is_shared:
            split_kind = self._infer_natural_kind(source) if term.sides else None
            return Usage((self._infer_regressor_kind(source),), split_kind)
        is_dot_only = not term.is_explicit and term.name not in self.in_interactions
        if is_dot_only and self._is_row_number(source):
            return Usage(note=f"{term.name} is not used: it looks like a row number.")

        kind = self._infer_natural_kind(source)
        split_kind = None if term.sides == {"regressor"} else kind
        if self.has_bar:
            is_regressor = "regressor" in term.sides
        elif self.split_only:
            # An interaction without its main effects would absorb them.
            is_regressor = term.name in self.in_unmarked_interactions or (
                "contrast" in (source.options or {})
            )
        else:
            is_regressor = kind != "date"
        if not is_regressor:
            return Usage((), split_kind)
        if is_dot_only and (reason := self._find_exclusion_reason(source, kind)):
            outcome = "only splits" if split_kind else "is not used"
            return Usage((), split_kind, f"{term.name} {outcome}: {reason}.")
        if kind == "date":
            raise LotusError(
                f"{term.name} is a date, so it cannot be a regressor; put it only "
                "after the bar, or convert it to a number of days"
            )
        return Usage((self._infer_regressor_kind(source),), split_kind)

    def _check_regressor_only(self, term: ResolvedTerm) -> None:
        if "split" in term.sides:
            variables = (format_variable(n) for s in term.sources for n in s.inputs)
            raise LotusError(
                f"{term.name} is not one variable, so it cannot appear after the bar; "
                f"write {' + '.join(dict.fromkeys(variables))} there, and the tree "
                "finds interactions and thresholds itself"
            )
        if term.marker not in (None, "f"):
            raise build_width_error(term.name)

    def _assign_marked(self, term: ResolvedTerm, marker: str) -> Usage:
        source = term.sources[0]
        if marker == "f":
            return Usage((self._infer_regressor_kind(source),))
        kind = self._get_marked_kind(source, marker)
        if marker in "nb":
            return Usage((kind,), kind)
        is_in_product = (
            term.has_unmarked_occurrence and term.name in self.in_unmarked_interactions
        )
        if is_in_product or term.is_shared:
            # In `x * g + c(g)`, the product still supplies the main effect of g.
            regressor_kind = self._infer_regressor_kind(source)
            is_ordinal = (kind, regressor_kind) == ("ordinal", "nominal")
            return Usage((regressor_kind,), kind if is_ordinal else regressor_kind)
        return Usage((), kind)

    def _get_marked_kind(self, source: FactorSource, marker: str) -> Kind:
        if marker in "cb":
            return "nominal"
        is_date = self.learner.get_value_type(source) in ("date", "instant")
        if marker == "o":
            if is_date and not self._has_categorical_dtype(source):
                raise LotusError(f"for a date, write s({format_variable(source.name)})")
            return "ordinal"
        if source.options is not None:
            raise LotusError(f"{source.name} is nominal, so mark it c(), b() or f()")
        return "date" if is_date and marker == "s" else "numeric"

    def _has_categorical_dtype(self, source: FactorSource) -> bool:
        return isinstance(
            self.learner.read_values(source)[1].dtype, pd.CategoricalDtype
        )

    def _infer_natural_kind(self, source: FactorSource) -> Kind:
        """Return the kind that the dtype implies; booleans are nominal, as in patsy."""
        dtype = self.learner.read_values(source)[1].dtype
        if source.options is not None:
            return "nominal"
        if isinstance(dtype, pd.CategoricalDtype):
            return "ordinal" if dtype.ordered else "nominal"
        value_type = self.learner.get_value_type(source)
        if value_type == "text" and is_misread(*self.learner.read_labels(source)):
            # The default remedy is c(), which a formula with a bar does not accept.
            remedy = (
                f", or write C({format_variable(source.name)}) if these are categories"
            )
            labels = self.learner.read_labels(source)[1]
            raise build_text_error(
                labels, source.name, remedy if self.has_bar else None
            )
        if value_type in ("date", "instant"):
            return "date"
        return "nominal" if value_type in ("text", "bool") else "numeric"

    def _infer_regressor_kind(self, source: FactorSource) -> Kind:
        """Return a factor's kind in the design, which is the same in all its terms."""
        marker = self.markers.get(source.name)
        if marker in ("c", "b"):
            return "nominal"
        if marker == "n" or self._infer_natural_kind(source) in ("numeric", "date"):
            return "numeric"
        if marker == "f" and source.name not in self.in_interactions:
            # f() declares a quantity, so booleans and numeric categories are numbers.
            quantity = "number" if self._has_categorical_dtype(source) else "bool"
            if (
                source.options is None
                and self.learner.get_value_type(source) == quantity
            ):
                return "numeric"
        return "nominal"

    def _find_exclusion_reason(self, source: FactorSource, kind: Kind) -> str | None:
        """Return why ``.`` does not make a regressor of a column, if it does not."""
        if kind == "numeric":
            return None
        if kind == "date":
            return "a date cannot be a regressor"
        level_count = len(
            list_observed_labels(*self.learner.read_labels(source), self.learner.used)
        )
        if level_count <= MAX_DOT_LEVELS:
            return None
        return (
            f"it has {level_count:,} levels, and '.' makes dummies for at most "
            f"{MAX_DOT_LEVELS}; name it in the formula to make it a regressor"
        )

    def _is_row_number(self, source: FactorSource) -> bool:
        """Whether a column has distinct integers from about 0 to about the row count.

        The bounds allow for data from which a third of the rows was dropped.
        """
        learner = self.learner
        if learner.get_value_type(source) != "number":
            return False
        series: pd.Series = learner.read_values(source)[1]
        # The first rows rule out nearly every other column in constant time.
        for rows in (series.iloc[:200], series):
            values = convert_to_numbers(rows, source.name)
            values = values[~np.isnan(values)]
            if (values != np.floor(values)).any() or not pd.Index(
                values, float
            ).is_unique:
                return False
        used = slice(None) if learner.used is None else learner.used
        # With frequency weights, a row is a group, and its number may be a dose.
        if learner.counts is not None and (learner.counts[used] > 1).any():
            return False
        count = len(values)
        used_count = len(series) if learner.used is None else learner.used.sum()
        return bool(
            count >= max(_MIN_ROW_NUMBERS, 0.9 * used_count)
            and 0 <= values.min() <= max(1, count / 50)
            and values.max() <= 1.5 * count
        )
