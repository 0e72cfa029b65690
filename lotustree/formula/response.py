"""Determine the response's classes, and the event of a binary response."""

from typing import Any

import numpy as np
import pandas as pd

from lotustree.errors import LotusError
from lotustree.formula.levels import (
    convert_to_label,
    find_similar_levels,
    get_label_sort_key,
)
from lotustree.formula.limits import MAX_CLASSES
from lotustree.formula.messages import format_values
from lotustree.formula.variables import Level

_CONVENTIONAL_PAIRS = (["no", "yes"], ["false", "true"], ["0", "1"])


def choose_binary_classes(
    name: str, series: pd.Series, labels: list[Level], event: Any
) -> tuple[Level, ...]:
    """Return the non-event and the event."""
    labels = _sort_classes(name, series, labels)
    if len(labels) > 2:
        similar_labels = find_similar_levels(labels)
        remedy = (
            f"{format_values(similar_labels)} look like spellings of one value, so "
            "merge them"
            if similar_labels
            else "recode it, use mlrp for more than two classes, or pass family= to "
            "lotus for a count or a measurement"
        )
        raise LotusError(
            f"the response {name} must have two values, but has {len(labels)}: "
            f"{format_values(labels)}; {remedy}"
        )
    if find_similar_levels(labels):
        raise LotusError(
            f"the response {name} has only {format_values(labels)}, which look like "
            "spellings of one value; it needs two"
        )
    if event is not None:
        event_index = _find_class_index(event, "event", name, labels)
        return labels[1 - event_index], labels[event_index]
    is_ordered = isinstance(series.dtype, pd.CategoricalDtype) and series.dtype.ordered
    if is_ordered or _has_conventional_order(labels):
        return tuple(labels)
    raise LotusError(
        f"the response {name} has the values {format_values(labels)}; say which one to "
        f"model, as in event={labels[1]!r}"
    )


def choose_multiclass_classes(
    name: str, series: pd.Series, labels: list[Level], reference: Any, row_count: float
) -> tuple[Level, ...]:
    """Return the classes, the reference first."""
    labels = _sort_classes(name, series, labels)
    has_fractions = any(isinstance(label, float) for label in labels)
    if len(labels) > min(MAX_CLASSES, 10 if has_fractions else max(10, row_count / 2)):
        raise LotusError(
            f"the response {name} has {len(labels)} values ({format_values(labels)}), "
            "so it looks continuous or like an identifier; group it into classes of "
            f"several rows each (the limit is {MAX_CLASSES} classes)"
        )
    if similar_labels := find_similar_levels(labels):
        raise LotusError(
            f"the response {name} has the values {format_values(labels)}; "
            f"{format_values(similar_labels)} look like spellings of one value, so "
            "merge them"
        )
    if reference is not None:
        labels.insert(
            0, labels.pop(_find_class_index(reference, "reference", name, labels))
        )
    return tuple(labels)


def _casefold_label(label: Level) -> str:
    return str(label).strip().casefold()


def _sort_classes(name: str, series: pd.Series, labels: list[Level]) -> list[Level]:
    if not labels:
        raise LotusError(f"no rows have a value of the response {name} and a weight")
    if len(labels) == 1:
        raise LotusError(
            f"the response {name} has only one value, {labels[0]!r}; it needs "
            "two classes"
        )
    if np.inf in labels or -np.inf in labels:
        raise LotusError(f"the response {name} has an infinite value (inf)")
    _check_placeholders(name, labels)
    if _has_conventional_order(labels):
        has_text = any(isinstance(label, str) for label in labels)
        return sorted(labels, key=_casefold_label) if has_text else sorted(labels)
    if isinstance(series.dtype, pd.CategoricalDtype):
        return list(labels)
    return sorted(labels, key=get_label_sort_key)


def _has_conventional_order(labels: list[Level]) -> bool:
    """Whether `labels` are two numbers, or a pair such as no and yes."""
    if any(isinstance(label, str) for label in labels):
        return sorted(map(_casefold_label, labels)) in _CONVENTIONAL_PAIRS
    return len(labels) == 2


def _check_placeholders(name: str, labels: list[Level]) -> None:
    """Raise if a label stands for a missing response.

    That is a label of symbols alone beside several alphanumeric ones, or one without
    digits beside 0 and 1.
    """
    numbered = {_casefold_label(v) for v in labels if any(map(str.isdigit, str(v)))}
    is_regular = str.isdigit if numbered == {"0", "1"} else str.isalnum
    placeholders = [v for v in labels if not any(map(is_regular, str(v)))]
    if placeholders and len(labels) - len(placeholders) > 1:
        raise LotusError(
            f"the response {name} has the values {format_values(labels)}, of which "
            f"{format_values(placeholders)} looks like a placeholder for a missing "
            f"value; read the file with na_values=[{format_values(placeholders)}], or "
            "rename it if it is a class"
        )


def _find_class_index(value: Any, argument: str, name: str, labels: list[Level]) -> int:
    if convert_to_label(value) not in labels:
        raise LotusError(
            f"{argument}={value!r} is not a value of the response {name}, "
            f"which has {format_values(labels)}"
        )
    return labels.index(convert_to_label(value))
