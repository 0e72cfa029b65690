"""Resolve the `fixed_splits` argument against the encoder's variables."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoder
from lotustree.formula.factors import encode_dates, encode_levels
from lotustree.formula.messages import format_values
from lotustree.formula.variables import Variable
from lotustree.methods.lotus.search.config import FixedSplit
from lotustree.results.options import check_integer, check_real
from lotustree.tree.structure import Tree

_EXAMPLE = '{1: ("age", 30), 3: ("race", [1, 2])}'


def resolve_fixed_splits(
    fixed_splits: Any, encoder: Encoder, max_depth: int
) -> tuple[FixedSplit, ...]:
    """Return the splits in `fixed_splits`, parents first."""
    if fixed_splits is None:
        return ()
    if not isinstance(fixed_splits, Mapping) or not all(
        isinstance(rule, tuple | list) and len(rule) == 2 and isinstance(rule[0], str)
        for rule in fixed_splits.values()
    ):
        raise TypeError(
            f"fixed_splits must be a dict such as {_EXAMPLE}, not {fixed_splits!r:.80}."
        )
    numbers = [check_integer("A node in fixed_splits", key, 1) for key in fixed_splits]
    for number in numbers:
        if number > 1 and number // 2 not in numbers:
            raise LotusError(
                f"fixed_splits has node {number}, so it needs its parent, node "
                f"{number // 2}, too. Node k has the children 2k and 2k + 1."
            )
        if number.bit_length() > max_depth:
            raise LotusError(
                f"fixed_splits has node {number}, which needs max_depth of at least "
                f"{number.bit_length()}, not {max_depth}."
            )
    return tuple(
        _resolve_split(number, fixed_splits[number], encoder)
        for number in sorted(numbers)
    )


def _resolve_split(number: int, rule: Any, encoder: Encoder) -> FixedSplit:
    name, value = rule
    names = [variable.name for variable in encoder.variables]
    matches = [names.index(n) for n in (name, f"C({name})") if n in names]
    if not matches:
        raise LotusError(
            f"fixed_splits names {name!r}, which is not a split variable. Those are "
            f"{format_values(names) or 'none'}; add it as s({name}) or c({name})."
        )
    variable, spec = encoder.variables[matches[0]], encoder.design_spec
    factor, label = spec.get_column_factor(variable.column), f"fixed_splits[{number}]"
    if variable.kind == "numeric":
        if not isinstance(value, Real):
            raise LotusError(
                f"{name} is a number, so {label} needs a cut, not {value!r:.60}. To "
                f"split it by levels, mark it c({name})."
            )
        return FixedSplit(number, matches[0], check_real(label, float(value)))
    values = pd.Series(list(value) if is_list_like(value) else [value])
    if variable.kind == "date":
        values = pd.to_datetime(values, errors="coerce", format="ISO8601")
        if len(values) != 1 or isinstance(value, Real) or values.isna().any():
            raise LotusError(
                f"{name} is a date, so {label} needs one, such as '2020-01-31'."
            )
        return FixedSplit(
            number, matches[0], encode_dates(factor, values, spec.inputs)[0]
        )
    codes, unseen_labels = encode_levels(factor, values, spec.inputs)
    if unseen_labels or not len(codes) or codes.min() < 0:
        raise LotusError(
            f"{label} has {value!r:.80}, but the levels of {name} are "
            f"{format_values(variable.levels)}. List those that go left."
        )
    left = tuple(sorted({int(code) for code in codes}))
    if variable.kind == "nominal":
        return FixedSplit(number, matches[0], left_levels=left)
    return FixedSplit(
        number, matches[0], _find_ordinal_cut(variable, left, value, label)
    )


def _find_ordinal_cut(
    variable: Variable, codes: tuple[int, ...], value: Any, label: str
) -> float:
    if is_list_like(value) and codes != tuple(range(len(codes))):
        raise LotusError(
            f"{variable.name} is ordered, so {label} needs its lowest levels, or the "
            f"last level that goes left. For other sets, mark it c({variable.name})."
        )
    return float(codes[-1])


def check_fixed_splits(
    tree: Tree, splits: tuple[FixedSplit, ...], encoder: Encoder
) -> None:
    """Raise unless growth could apply each of `splits` to `tree`."""
    split_numbers = tree.numbers[~tree.is_leaf]
    for split in splits:
        if split.number not in split_numbers:
            raise LotusError(
                f"fixed_splits[{split.number}] cannot split that node on "
                f"{encoder.variables[split.variable].name}: each side needs rows, in "
                "which any focus varies. Change its cut or levels, or remove it."
            )
