"""Turn labels into codes that depend on neither row order nor dtype."""

import unicodedata
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from lotustree.errors import LotusError, warn
from lotustree.formula.float32 import is_float32, widen_float32
from lotustree.formula.messages import format_values
from lotustree.formula.text import parse_number
from lotustree.formula.variables import Level

# The characters that `str.strip` removes, listed for SQL's TRIM.
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
# Case carries meaning in shorter labels: "Aa" and "aa", "mg" and "Mg".
_MIN_CASELESS_LETTERS = 3
_MAX_LISTED_MERGES = 30


def convert_to_label(value: Any) -> Level:
    """Return the canonical label of a value: 2.0 and 2 are one level."""
    if type(value) in (str, int, bool):
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, Integral) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, Decimal) and value.is_finite() and value == round(value):
        return int(value)  # exact above 2**53
    if isinstance(value, Real | Decimal) and not isinstance(value, np.timedelta64):
        number = float(value)
        return int(number) if number.is_integer() else number
    if isinstance(value, date | np.datetime64):
        timestamp = pd.Timestamp(value)
        timestamp = timestamp.tz_convert("UTC") if timestamp.tzinfo else timestamp
        return str(timestamp).removesuffix(" 00:00:00")
    return str(value)


def get_label_sort_key(label: Level) -> tuple[bool, Level]:
    """Sort numbers before text."""
    return isinstance(label, str), label


def factorize_labels(series: pd.Series, name: str) -> tuple[np.ndarray, list[Level]]:
    """Return each row's code, and the labels. A missing or blank value gets -1.

    A categorical keeps all its categories, in their order.
    """
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, values = series.array.codes, series.dtype.categories
    else:
        is_numpy_backed = (
            isinstance(series.dtype, np.dtype) and series.dtype.kind in "iufbO"
        )
        try:
            codes, values = pd.factorize(
                series.to_numpy() if is_numpy_backed else series.array
            )
        except TypeError, NotImplementedError:
            raise LotusError(
                f"{name} has lists or other values that cannot be labels, such as "
                f"{format_values(series.dropna().iloc[:1])}"
            ) from None
    if is_float32(series.dtype):
        values = widen_float32(np.asarray(values, np.float32))
    labels = [convert_to_label(value) for value in values.tolist()]
    distinct_labels = list(dict.fromkeys(filter(_is_present, labels)))
    if len(distinct_labels) < len(labels):
        return remap_codes(codes, labels, distinct_labels), distinct_labels
    return codes.astype(_get_code_dtype(distinct_labels)), distinct_labels


def parse_labels(
    codes: np.ndarray, labels: Sequence[Level]
) -> tuple[np.ndarray, list[Level]]:
    """Return codes and labels with plain numeric text converted to numbers."""
    parsed = [convert_to_label(parse_number(label)) for label in labels]
    distinct = list(dict.fromkeys(parsed))
    return remap_codes(codes, parsed, distinct), distinct


def _get_code_dtype(levels: Sequence[Level]) -> np.dtype:
    return np.min_scalar_type(-len(levels) - 1)


def _is_present(label: Level) -> bool:
    return bool(label.strip()) if isinstance(label, str) else label == label


def remap_codes(
    codes: np.ndarray, labels: Sequence[Level], levels: Sequence[Level]
) -> np.ndarray:
    """Convert indices into `labels` to indices into `levels`, or -1."""
    level_indices = {level: i for i, level in enumerate(levels)}
    code_map = [level_indices.get(label, -1) for label in labels]
    return np.array([*code_map, -1], _get_code_dtype(levels)).take(codes)


def list_observed_labels(
    codes: np.ndarray, labels: Sequence[Level], used: np.ndarray | None = None
) -> list[Level]:
    """Return the labels that occur in the rows used."""
    seen = np.zeros(len(labels) + 1, bool)
    seen[codes if used is None else codes[used]] = True
    return [labels[i] for i in np.flatnonzero(seen[:-1]).tolist()]


def _list_unicode_forms(text: str) -> list[str]:
    return [unicodedata.normalize(form, text) for form in ("NFC", "NFD")]


def _list_cases(text: str) -> list[str]:
    """List the lower, upper and title case of `text`, in both Unicode forms."""
    lower = text.lower()
    cases = (lower, lower.upper(), lower.title())
    return [form for case in cases for form in _list_unicode_forms(case)]


def normalize_label(label: Level) -> Level:
    """Return a key that is equal for all spellings of one level."""
    if not isinstance(label, str):
        return label
    text = label.strip()
    if text.isascii() and not text.isupper() and not text.istitle():
        return text  # lower or mixed case, with one Unicode form
    forms = _list_unicode_forms(text)
    if text not in forms:
        return text  # partly composed, so in no finite list of spellings
    cases = _list_cases(forms[0])
    is_caseless = sum(map(str.isalpha, cases[0])) >= _MIN_CASELESS_LETTERS
    return cases[0] if is_caseless and text in cases else forms[0]


def list_spellings(levels: Sequence[Level]) -> dict[str, int]:
    """Map each accepted spelling of the text levels to its level's index.

    This defines label matching for `predict`, rules and SQL. A label matches a
    level if it equals it, or else if it is a key of the result once stripped of
    outer `WHITESPACE`. A level without outer whitespace is always a key for
    itself, so only the other levels need the test for equality.

    A level's spellings are its NFC and NFD forms. If it has three or more letters
    and is in lower, upper or title case, they include the other two cases. A
    spelling shared by several levels goes to the closest, or to none in a tie.
    """
    candidates: dict[str, list[tuple[int, int]]] = {}
    for index, level in enumerate(levels):
        if not isinstance(level, str):
            continue
        text, key = level.strip(), normalize_label(level)
        forms = _list_unicode_forms(text)
        for spelling in dict.fromkeys([text, *forms, *_list_cases(forms[0])]):
            if normalize_label(spelling) == key:
                distance = (spelling != level) + (spelling not in forms)
                candidates.setdefault(spelling, []).append((distance, index))
    spellings = {}
    for spelling, matches in candidates.items():
        (distance, index), *others = sorted(matches)
        if not others or distance < others[0][0]:
            spellings[spelling] = index
    return spellings


_get_cached_spellings = lru_cache(maxsize=64)(list_spellings)


def match_labels(labels: Sequence[Level], levels: Sequence[Level]) -> list[Level]:
    """Replace each label by the level that it matches, if any: see `list_spellings`."""
    known_levels = set(levels)
    if known_levels.issuperset(labels):
        return list(labels)
    spellings = _get_cached_spellings(tuple(levels))
    return [
        levels[spellings[label.strip()]]
        if label not in known_levels
        and isinstance(label, str)
        and label.strip() in spellings
        else label
        for label in labels
    ]


def match_mixed_labels(labels: Sequence[Level], levels: Sequence[Level]) -> list[Level]:
    """Match the labels of a column that mixes types, in which 1 and "1" are equal."""
    by_text: dict[Level, Level] = {str(level): level for level in levels}
    texts = match_labels([str(label) for label in labels], list(by_text))
    return [by_text.get(text, label) for text, label in zip(texts, labels, strict=True)]


def choose_levels(labels: Sequence[Level], frequencies: Sequence[float]) -> list[Level]:
    """Return one label for each group of spellings that has a positive frequency.

    That is the most frequent spelling, preferably without outer whitespace. Ties
    go by sort order, so that the result does not depend on the order of the rows.
    """
    groups: dict[Level, list[tuple[bool, float, tuple[bool, Level]]]] = {}
    for label, frequency in zip(labels, frequencies, strict=True):
        if frequency:
            text = str(label)
            rank = (text != text.strip(), -frequency, get_label_sort_key(label))
            groups.setdefault(normalize_label(text), []).append(rank)
    return [min(group)[2][1] for group in groups.values()]


def describe_merges(
    name: str, labels: Sequence[Level], matches: Sequence[Level]
) -> str | None:
    """Return the summary's note on the `labels` that differ from their `matches`."""
    merged: dict[Level, list[Level]] = {}
    for label, level in zip(labels, matches, strict=True):
        if label != level:
            merged.setdefault(level, []).append(label)
    if not merged:
        return None
    merges = [
        f"{format_values(sorted(merged[level], key=get_label_sort_key))} as "
        f"{format_values([level])}"
        for level in sorted(merged, key=get_label_sort_key)
    ]
    if len(merges) > _MAX_LISTED_MERGES:
        merges[_MAX_LISTED_MERGES:] = [f"and {len(merges) - _MAX_LISTED_MERGES} more"]
    return f"{name} has spellings that were merged: {'; '.join(merges)}."


def warn_of_similar_levels(name: str, levels: Sequence[Level]) -> list[str]:
    """Warn of similar levels that stay distinct; return the message, if any."""
    if not (similar_levels := find_similar_levels(levels)):
        return []
    message = (
        f"{name} has levels that differ only in case, spaces or encoding, and "
        f"are kept apart: {format_values(similar_levels, 12)}."
    )
    warn(message)
    return [message]


def find_similar_levels(levels: Sequence[Level]) -> list[Level]:
    """Return the levels that differ from another only in case, spaces or encoding."""
    groups: dict[str, list[Level]] = {}
    for level in levels:
        words = unicodedata.normalize("NFKC", str(level)).casefold().split()
        groups.setdefault(" ".join(words), []).append(level)
    return [level for group in groups.values() if len(group) > 1 for level in group]


def check_label_types(
    unseen_labels: Sequence[Level], levels: Sequence[Level], name: str
) -> None:
    """Raise if a new label is a known one, read as text instead of a number or back."""
    known_levels = {_coerce_to_number(level): level for level in levels}
    for label in unseen_labels:
        level = known_levels.get(_coerce_to_number(label), label)
        if isinstance(level, str) != isinstance(label, str):
            raise build_type_error(name, label, level)


def build_type_error(name: str, label: Level, level: Level) -> LotusError:
    """Return the error for a `label` whose type differs from its training `level`."""
    if isinstance(level, str):
        remedy = f"read the file with dtype={{{name!r}: str}}"
    elif isinstance(level, bool):
        remedy = "convert the column to booleans"
    else:
        remedy = f"convert it with pd.to_numeric(data[{name!r}])"
    return LotusError(
        f"{name} has the value {label!r} where training had {level!r}; {remedy}"
    )


def check_label_precision(
    labels: Sequence[Level], levels: Sequence[Level], name: str
) -> None:
    """Raise if a label stored as a float may be a rounded integer level."""
    large = {v for v in labels if isinstance(v, int) and abs(v) >= 2**53}
    for level in levels if large else ():
        if isinstance(level, int) and level != float(level) and float(level) in large:
            raise LotusError(
                f"{name} has the float {float(level)!r}, which cannot represent the "
                f"training code {level}; read the file with dtype={{{name!r}: 'Int64'}}"
            )


def _coerce_to_number(label: Level) -> Level:
    try:
        return float(label)
    except ValueError, OverflowError:
        return {"true": 1, "false": 0}.get(str(label).lower(), label)
