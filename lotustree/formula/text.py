"""Recognise numbers and dates that were read as text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from lotustree.errors import LotusError
from lotustree.formula.messages import format_values, format_variable

# Fewer distinct labels with digits can be bands or grades; more are measurements.
MIN_MEASUREMENT_LABELS = 20
# The ratio of distinct labels to rows above which a column is an identifier.
IDENTIFIER_RATIO = 0.9
_SAMPLE_SIZE = 1000
# A leading zero marks a code, such as a postcode.
_PLAIN_NUMBER = re.compile(r"[-+]?(?!0\d)(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_FORMATTED_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,'’_]*([eE][-+]?\d+)?")
_NUMERIC_DATE = re.compile(r"\d+([-/.])\d+\1\d+|(19|20)\d\d[-/](0\d|1[012])$")
_STARTS_WITH_NUMBER = re.compile(r"[\s<>=≤≥(\[]*[-+]?\d")
_NUMBER_BOUNDARY = re.compile(r"\d(\s|[.,:/]\s?\d)")
_DIGIT = re.compile(r"\d")


def parse_number(value: Any) -> Any:
    """Convert plain numeric text to a number and blank text to NaN; keep the rest."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if not text:
        return np.nan
    if not _PLAIN_NUMBER.fullmatch(text):
        return value
    # Integers stay exact above 2**53.
    return int(text) if text.lstrip("+-").isdigit() and len(text) < 40 else float(text)


def is_formatted_number(text: str) -> bool:
    """Whether `text` is a number, apart from separators, currency and percent signs."""
    characters = (c for c in text[:100] if unicodedata.category(c) not in ("Sc", "Zs"))
    return bool(_FORMATTED_NUMBER.fullmatch("".join(characters).strip().strip("%")))


def _is_code(text: str) -> bool:
    """Whether `text` resembles "P0017" rather than a measurement or a date."""
    return any(map(str.isalpha, text)) and not _NUMBER_BOUNDARY.search(text)


def is_misread(codes: np.ndarray, labels: Sequence[Any]) -> bool:
    """Whether a text column appears to hold numbers or dates rather than categories.

    It does if half of its labels or rows have digits, and those labels are many and
    no identifiers. It also does if half are numbers or numeric dates, and no other
    label is a band or grade that starts with a number, such as "<18" or "3a".
    """
    texts = [str(label) for label in labels]
    counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    is_identifier = len(texts) > IDENTIFIER_RATIO * counts.sum()
    if len(texts) > _SAMPLE_SIZE:
        # Sorted, so that the order of the rows does not matter.
        order = sorted(range(len(texts)), key=texts.__getitem__)
        sample = order[:: len(texts) // _SAMPLE_SIZE]
        texts, counts = [texts[i] for i in sample], counts[sample]

    def is_majority(mask: list[bool]) -> bool:
        return any(mask) and bool(
            2 * sum(mask) >= len(mask) or 2 * counts[mask].sum() >= counts.sum()
        )

    has_digit = [bool(_DIGIT.search(text)) for text in texts]
    if not is_majority(has_digit):
        return False
    if sum(has_digit) >= MIN_MEASUREMENT_LABELS:
        return not (is_identifier and is_majority([*map(_is_code, texts)]))
    is_number = [is_formatted_number(t) or bool(_NUMERIC_DATE.match(t)) for t in texts]
    return is_majority(is_number) and not any(
        _STARTS_WITH_NUMBER.match(text)
        for text, is_numeric in zip(texts, is_number, strict=True)
        if not is_numeric
    )


def _suggest_conversion(column: str, value: str, is_outlier: bool) -> str:
    """Say how to convert `column`, whose text `value` is no plain number."""
    text = unicodedata.normalize("NFKC", value).replace("−", "-")
    numbers = [match.group() for match in _FORMATTED_NUMBER.finditer(text)]
    if numbers == [text.strip()] and not {*text} & {*",'’_"} and text.count(".") < 2:
        cleanup = ".str.normalize('NFKC').str.replace('−', '-')" * (text != value)
        return f"with pd.to_numeric({column}{cleanup})"
    if not numbers or (is_outlier and not is_formatted_number(text)):
        return (
            f"with pd.to_numeric({column}, errors='coerce'), or read the file with "
            f"na_values=[{value[:60]!r}]"
        )
    dates = "or dates with pd.to_datetime(format=)"
    unit = value.replace(numbers[0], "").strip()
    if _NUMERIC_DATE.search(text) or (numbers[1:] and not is_formatted_number(text)):
        return f"with pd.to_numeric, {dates}"
    if not unit or numbers[1:]:
        return "by reading the file with decimal= or thousands="
    if "," in numbers[0]:
        return f"with pd.to_numeric, after replacing {unit[:60]!r} and the comma"
    return f"with pd.to_numeric({column}.str.replace({unit[:60]!r}, '')), {dates}"


def build_text_error(
    values: Iterable[Any], name: str, alternative_remedy: str | None
) -> LotusError:
    """Return the error for text where numbers belong, with a value and its remedy."""
    texts = [t for t in dict.fromkeys(map(str, islice(values, 100_000))) if t.strip()]
    invalid = [text for text in texts if isinstance(parse_number(text), str)]
    value = next((t for t in invalid if not _DIGIT.search(t)), (invalid or texts)[0])
    if alternative_remedy is None:
        variable = format_variable(name)
        alternative_remedy = (
            f". If these are categories, write c({variable}), or C({variable}) for "
            "a regressor"
        )
    is_outlier = 2 * len(invalid) < len(texts)
    remedy = _suggest_conversion(f"data[{name!r}]", value, is_outlier)
    return LotusError(
        f"{name} has text where numbers belong, such as {format_values([value])}; "
        f"convert it {remedy}{alternative_remedy}"
    )
