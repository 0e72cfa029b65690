"""Resolve the `focus` argument to columns, and name it in reports."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.reporting.conditions import format_label
from lotustree.reporting.document import format_list
from lotustree.results.options import check_choice


def find_focus_columns(
    encoder: Encoder, encoded: Encoded, focus: Any
) -> tuple[int, ...]:
    """Return the nonconstant columns of the regressors or terms that `focus` names."""
    names = list(focus) if is_list_like(focus) else [focus]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(
            f"focus must be the name of a regressor or a list of names, not {focus!r}."
        )
    if not names:
        raise LotusError("focus is empty; name some regressors, or leave it out.")
    columns: set[int] = set()
    for name in names:
        matches = find_named_columns(encoder, name, "focus")
        if encoder.regressors[matches[0]].term in encoder.shared_terms:
            raise LotusError(
                f"focus={name!r} is in shared(), so its effect cannot differ between "
                "leaves. Take it out of shared()."
            )
        values = encoded.columns[np.ix_(matches, encoded.used)]
        is_varying = np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1)
        if not is_varying.any():
            raise LotusError(f"focus={name!r} does not vary, so it has no effect.")
        columns.update(np.compress(is_varying, matches).tolist())
    return tuple(sorted(columns))


def find_named_columns(encoder: Encoder, name: str, argument: str) -> list[int]:
    """Return the column whose label is `name`, or else the columns of that term.

    An error names the parameter `argument`.
    """
    regressors = encoder.regressors
    matches = [r for r in regressors if r.name == name]
    matches = matches or [r for r in regressors if r.term in (name, f"C({name})")]
    if not matches and name in encoder.roles:
        raise LotusError(
            f"{argument}={name!r} is not a regressor with values that vary. Mark it "
            f"as f({name}) in the formula, or b({name}) if it has levels."
        )
    if not matches:
        labels = dict.fromkeys(label for r in regressors for label in (r.term, r.name))
        check_choice(argument, name, list(labels) or ["a regressor"])
    return [regressor.column for regressor in matches]


def find_focus_variables(
    encoder: Encoder, focus_columns: Sequence[int]
) -> tuple[str, ...]:
    """Return the names of the split variables whose inputs determine a focus column.

    A split on one would separate the arms or bend the dose-response curve, and so
    would not define a subgroup.
    """
    design_spec = encoder.design_spec

    def get_inputs(column: int) -> set[str]:
        indices = design_spec.list_factor_indices([column])
        return {name for k in indices for name in design_spec.factors[k].inputs}

    focus_inputs = [get_inputs(column) for column in focus_columns]
    return tuple(
        variable.name
        for variable in encoder.variables
        if variable.column in focus_columns
        or any(
            inputs and inputs == get_inputs(variable.column) for inputs in focus_inputs
        )
    )


def format_focus(names: Sequence[str]) -> str:
    """List the regressors of the focus."""
    return format_list([format_label(name) for name in names], 4)


def format_focus_effect(names: Sequence[str]) -> str:
    """Return a singular noun phrase for the coefficients of the focus."""
    return f"{'slope' if len(names) == 1 else 'joint effect'} of {format_focus(names)}"
