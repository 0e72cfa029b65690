"""Format values and variables for messages."""

from collections.abc import Iterable
from itertools import islice
from typing import Any


def format_values(values: Iterable[Any], max_count: int = 8) -> str:
    """Quote the first few values, for a message."""
    texts = [repr(value) for value in islice(values, max_count + 1)]
    truncated = [
        text if len(text) <= 60 else text[:57] + "..." for text in texts[:max_count]
    ]
    return ", ".join(truncated + ["..."] * (len(texts) > max_count))


def format_variable(name: str) -> str:
    """Spell a variable as a formula would."""
    return name if name.isidentifier() or name.endswith(")") else f"Q({name!r})"
