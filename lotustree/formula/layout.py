"""Define the encoded columns of the regressors and the split variables.

Categorical terms use patsy's contrast coding.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod

import numpy as np
import patsy

from lotustree.errors import LotusError
from lotustree.formula.design_spec import ColumnComponent
from lotustree.formula.expressions import translate_errors
from lotustree.formula.learning import FactorLearner, LearnedFactor
from lotustree.formula.limits import MAX_REGRESSORS, MIN_REGRESSOR_RANGE
from lotustree.formula.roles import ResolvedTerm, RoleAssigner
from lotustree.formula.variables import Regressor, Variable

NamedColumn = tuple[str, tuple[ColumnComponent, ...]]


def define_term_columns(
    terms: Sequence[tuple[int, ...]], learned_factors: Sequence[LearnedFactor]
) -> list[list[NamedColumn]]:
    """Return each term's columns. A term is a tuple of indices of factors."""
    codings = _choose_term_codings(terms, learned_factors)
    sizes = {
        ":".join(learned_factors[factor_index].factor.name for factor_index in term): (
            sum(subterm.num_columns for subterm in codings[term])
            if term in codings
            else count_min_columns(term, learned_factors)
        )
        for term in terms
    }
    if sum(sizes.values()) > MAX_REGRESSORS:
        raise build_regressor_limit_error(sizes)
    return [
        list(_generate_term_columns(term, codings.get(term), learned_factors))
        for term in terms
    ]


def sort_terms_like_patsy(
    terms: Sequence[tuple[int, ...]], learned_factors: Sequence[LearnedFactor]
) -> list[tuple[int, ...]]:
    """Group `terms` by their numeric factors, and sort each group by degree.

    The group with no numeric factor is first; the others keep the formula's order.
    """
    groups: dict[frozenset[int], list[tuple[int, ...]]] = {frozenset(): []}
    for term in terms:
        numeric = frozenset(
            factor_index
            for factor_index in term
            if not learned_factors[factor_index].factor.has_levels
        )
        groups.setdefault(numeric, []).append(term)
    return [term for group in groups.values() for term in sorted(group, key=len)]


def count_min_columns(
    term: tuple[int, ...], learned_factors: Sequence[LearnedFactor]
) -> int:
    """Count a term's columns if every categorical factor omits one level."""
    return prod(
        max(len(learned.level_order) - 1, 1)
        if learned.factor.has_levels
        else learned.factor.width
        for learned in (learned_factors[factor_index] for factor_index in term)
    )


def build_regressor_limit_error(sizes: Mapping[str, int]) -> LotusError:
    """Return the error for terms with these numbers of columns."""
    widest = max(sizes, key=sizes.__getitem__)
    detail = f" ({sizes[widest]:,} from {widest})" if sizes[widest] > 1 else ""
    return LotusError(
        f"the formula exceeds the limit of {MAX_REGRESSORS:,} regressors{detail}; "
        "mark a number s() or a category c() so that it only splits, or put it only "
        "after the bar"
    )


def _choose_term_codings(
    terms: Sequence[tuple[int, ...]], learned_factors: Sequence[LearnedFactor]
) -> dict[tuple[int, ...], list[patsy.SubtermInfo]]:
    """Return patsy's full-rank coding of each categorical term, from a dummy row."""
    categorical_terms = [
        term
        for term in terms
        if any(learned_factors[factor_index].factor.has_levels for factor_index in term)
    ]
    if not categorical_terms:
        return {}
    factor_indices = {
        factor_index for term in categorical_terms for factor_index in term
    }
    row, factors = {}, {}
    for factor_index in factor_indices:
        learned = learned_factors[factor_index]
        factors[factor_index] = patsy.LookupFactor(str(factor_index))
        if learned.factor.has_levels:
            levels = [learned.factor.levels[code] for code in learned.level_order]
            first_level = np.array(levels[:1], object)
            row[str(factor_index)] = patsy.builtins.C(
                first_level, learned.contrast, levels
            )
        else:
            row[str(factor_index)] = np.zeros((1, learned.factor.width))
    for term in categorical_terms:
        # patsy tries every subset of a term's categorical factors.
        if len(term) > 8:
            raise LotusError("an interaction exceeds the limit of 8 factors")
    patsy_terms = {
        term: patsy.Term([factors[factor_index] for factor_index in term])
        for term in terms
        if factor_indices.issuperset(term)
    }
    with translate_errors(
        ", ".join(
            learned_factors[factor_index].factor.name
            for factor_index in sorted(factor_indices)
        )
    ):
        (info,) = patsy.design_matrix_builders(
            [[patsy.INTERCEPT, *patsy_terms.values()]],
            lambda: iter([row]),
            patsy.EvalEnvironment([]),
        )
    return {term: info.term_codings[patsy_terms[term]] for term in categorical_terms}


def _generate_term_columns(
    term: tuple[int, ...],
    subterms: list[patsy.SubtermInfo] | None,
    learned_factors: Sequence[LearnedFactor],
) -> Iterator[NamedColumn]:
    if subterms is None:
        choices = [
            [
                _list_numeric_components(factor_index, learned_factors[factor_index])
                for factor_index in term
            ]
        ]
    else:
        choices = [
            [
                _list_contrast_components(factor, subterm, learned_factors)
                for factor in subterm.factors
            ]
            for subterm in subterms
        ]
    for choice in choices:
        # As in patsy, the first factor varies fastest.
        for combination in product(*reversed(choice)):
            names, components = zip(*reversed(combination), strict=True)
            yield ":".join(names), components


def _list_numeric_components(
    factor_index: int, learned: LearnedFactor
) -> list[tuple[str, ColumnComponent]]:
    name, width = learned.factor.name, learned.factor.width
    return [
        (f"{name}[{j}]" if width > 1 else name, ColumnComponent(factor_index, j))
        for j in range(width)
    ]


def _list_contrast_components(
    factor: patsy.LookupFactor,
    subterm: patsy.SubtermInfo,
    learned_factors: Sequence[LearnedFactor],
) -> list[tuple[str, ColumnComponent]]:
    factor_index = int(factor.name())
    learned, contrast = (
        learned_factors[factor_index],
        subterm.contrast_matrices.get(factor),
    )
    if contrast is None:
        return _list_numeric_components(factor_index, learned)
    if (
        len(contrast.matrix) != len(learned.level_order)
        or not np.isfinite(contrast.matrix).all()
    ):
        raise LotusError(
            f"the contrast in {learned.factor.name} does not match its levels"
        )
    columns = []
    for suffix, values in zip(contrast.column_suffixes, contrast.matrix.T, strict=True):
        pairs = (
            (learned.level_order[k], float(values[k])) for k in np.flatnonzero(values)
        )
        columns.append(
            (
                learned.factor.name + suffix,
                ColumnComponent(factor_index, 0, tuple(sorted(pairs))),
            )
        )
    return columns


@dataclass
class ColumnLayout:
    """The factors that are used, and the encoded columns that they make."""

    learned_factors: list[LearnedFactor] = field(default_factory=list)
    columns: list[tuple[ColumnComponent, ...]] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    regressors: list[Regressor] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)


def build_column_layout(
    terms: Sequence[ResolvedTerm], learner: FactorLearner, split_only: bool
) -> ColumnLayout:
    """Learn the factors, and put the regressors' columns first.

    With `split_only`, an unmarked variable is no regressor by default.
    """
    layout = ColumnLayout()
    assigner = RoleAssigner(terms, learner, split_only)
    factor_indices: dict[tuple[str, str], int] = {}
    regressor_terms: dict[tuple[int, ...], str] = {}
    split_factors: dict[str, int] = {}
    widths: dict[str, int] = {}
    for term in terms:
        name, usage = term.name, assigner.assign_usage(term)
        if usage.role is None:
            learner.notes.append(str(usage.note))
            continue
        if name in layout.roles:
            raise LotusError(
                f"{name} names both a column and a term; rename the column"
            )
        layout.roles[name] = usage.role
        factors = list(zip(term.sources, usage.regressor_kinds, strict=False))
        if usage.split_kind:
            factors.append((term.sources[0], usage.split_kind))
        keys, new_factors = [], {}
        for source, kind in factors:
            keys.append((source.name, kind))
            if keys[-1] not in factor_indices and keys[-1] not in new_factors:
                new_factors[keys[-1]] = learner.learn_factor(source, kind)
        if exclusion_reason := next(
            (
                learned.exclusion_reason
                for learned in new_factors.values()
                if learned.exclusion_reason
            ),
            None,
        ):
            learner.notes.append(f"{name} is not used: {exclusion_reason}.")
            continue
        if usage.note:
            learner.notes.append(usage.note)
        for key, learned in new_factors.items():
            factor_indices[key] = len(layout.learned_factors)
            layout.learned_factors.append(learned)
        if usage.split_kind:
            split_factors[name] = factor_indices[keys.pop()]
        if keys:
            indices = tuple(dict.fromkeys(factor_indices[key] for key in keys))
            regressor_terms.setdefault(indices, name)
            # Refuse now, before further terms are computed.
            widths[name] = count_min_columns(indices, layout.learned_factors)
            if sum(widths.values()) > MAX_REGRESSORS:
                raise build_regressor_limit_error(widths)

    if not any(term.marker for term in terms):
        # With no markers, `params` lines up with statsmodels' by position too.
        order = sort_terms_like_patsy(list(regressor_terms), layout.learned_factors)
        regressor_terms = {indices: regressor_terms[indices] for indices in order}
    _add_regressors(layout, regressor_terms)
    _add_split_variables(layout, split_factors)
    return layout


def _add_regressors(
    layout: ColumnLayout, term_names: dict[tuple[int, ...], str]
) -> None:
    designs = define_term_columns(list(term_names), layout.learned_factors)
    for term_name, design in zip(term_names.values(), designs, strict=True):
        for name, components in design:
            layout.regressors.append(Regressor(name, term_name, len(layout.columns)))
            layout.columns.append(components)
    _require_distinct_names(layout.regressors)


def _add_split_variables(layout: ColumnLayout, factor_indices: dict[str, int]) -> None:
    regressor_columns = {
        regressor.term: regressor.column for regressor in layout.regressors
    }
    for name, index in factor_indices.items():
        role, factor = layout.roles[name], layout.learned_factors[index].factor
        column = regressor_columns[name] if role == "n" else len(layout.columns)
        if role != "n":
            layout.columns.append((ColumnComponent(index),))
        layout.variables.append(
            Variable(name, role, factor.kind, column, factor.levels)
        )


def _require_distinct_names(regressors: Sequence[Regressor]) -> None:
    names = {"Intercept"}
    for regressor in regressors:
        if regressor.name in names:
            raise LotusError(
                f"two coefficients would be named {regressor.name!r}; rename the "
                "column or level"
            )
        names.add(regressor.name)


def check_regressor_ranges(
    regressors: Sequence[Regressor], columns: np.ndarray, used: np.ndarray | None
) -> None:
    """Raise if a regressor varies by less than `MIN_REGRESSOR_RANGE` in `used` rows."""
    rows = slice(None) if used is None else np.flatnonzero(used)
    first_rows = slice(256) if isinstance(rows, slice) else rows[:256]
    for regressor in regressors:
        # The first rows clear nearly every regressor in constant time.
        for subset in (first_rows, rows):
            values = columns[regressor.column, subset]
            value_range = np.fmax.reduce(values) - np.fmin.reduce(values)
            if value_range >= MIN_REGRESSOR_RANGE:
                break
        if 0 < value_range < MIN_REGRESSOR_RANGE:
            raise LotusError(
                f"the regressor {regressor.name} has a range of {value_range:.3g}, "
                f"below the limit of {MIN_REGRESSOR_RANGE:g}; rescale it, or mark it "
                "s() so that it only splits"
            )


def describe_redundant_columns(
    layout: ColumnLayout, columns: np.ndarray, used: np.ndarray | None
) -> list[str]:
    """Name the variables that are constant, or repeat an earlier one."""
    column_names = {r.column: r.name for r in layout.regressors if r.name == r.term}
    column_names.update(
        {variable.column: variable.name for variable in layout.variables}
    )
    rows = slice(None) if used is None else np.flatnonzero(used)
    # A few rows rule out nearly every column.
    step = columns.shape[1] // 256 + 1
    subsample = (
        columns[:, ::step] if used is None else columns[:, np.flatnonzero(used)[::step]]
    )
    varies = (
        np.fmin.reduce(subsample, axis=1) < np.fmax.reduce(subsample, axis=1)
    ).tolist()
    notes = []
    columns_by_subsample: dict[bytes, dict[int, int]] = {}
    for column in sorted(column_names):
        if not varies[column]:
            values = columns[column, rows]
            if np.fmin.reduce(values) == np.fmax.reduce(values):
                if not np.isnan(values).any():
                    notes.append(
                        f"{column_names[column]} is constant, so it explains nothing."
                    )
                continue
        columns_by_hash = columns_by_subsample.setdefault(
            subsample[column].tobytes(), {}
        )
        if not columns_by_hash:
            columns_by_hash[0] = column
            continue
        if 0 in columns_by_hash:
            first = columns_by_hash.pop(0)
            columns_by_hash[hash(columns[first, rows].tobytes())] = first
        first = columns_by_hash.setdefault(
            hash(columns[column, rows].tobytes()), column
        )
        if first != column:
            notes.append(f"{column_names[column]} duplicates {column_names[first]}.")
    return notes
