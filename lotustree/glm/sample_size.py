"""Decide whether a subset of the rows is large enough for a model of its own."""

from typing import Any

_MIN_EVENTS_PER_PARAMETER, _MIN_ROW_PROPORTION = 10, 0.1


def is_sufficient_subset(
    minority_count: Any, parameter_count: Any, row_count: Any, total_count: Any
) -> Any:
    """Require ten rows of the rarer outcome per parameter, and a tenth of all rows.

    The arguments are numbers or arrays.
    """
    return (minority_count >= _MIN_EVENTS_PER_PARAMETER * parameter_count) & (
        row_count >= _MIN_ROW_PROPORTION * total_count
    )
