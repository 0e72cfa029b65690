"""Read offsets and exposures, which are added to the linear predictor."""

from numbers import Real
from typing import Any

import numpy as np

from lotustree.errors import LotusError
from lotustree.formula.design_spec import DesignSpec
from lotustree.formula.frames import FrameReader


def resolve_offset_arguments(
    design_spec: DesignSpec, offset: Any, exposure: Any
) -> tuple[Any, Any]:
    """Return `offset` and `exposure` for new data, by default the model's columns.

    A number is accepted as the offset of any model.
    """
    resolved = []
    for argument, value, column, is_in_model in (
        ("offset", offset, design_spec.offset, design_spec.has_offset),
        ("exposure", exposure, design_spec.exposure, design_spec.has_exposure),
    ):
        is_shift = argument == "offset" and isinstance(value, Real)
        if value is not None and not (is_in_model or is_shift):
            raise LotusError(f"{argument}= was given, but the model has no {argument}")
        if value is None and column is None and is_in_model:
            neutral_value = 1 if argument == "exposure" else 0
            raise LotusError(
                f"the model's {argument} was an array, so new data need theirs: pass "
                f"{argument}=, or {argument}={neutral_value} to leave it out, or fit "
                f"with the name of a column as the {argument}"
            )
        resolved.append(column if value is None else value)
    return resolved[0], resolved[1]


def read_offsets(
    reader: FrameReader, offset: Any, exposure: Any, required_mask: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return ``offset + log(exposure)`` and ``log(exposure)``; None if not given.

    Each argument is a column's name, an array or one number for all rows.
    """
    offsets, exposures = (
        None
        if value is None
        else reader.read_numbers(
            np.full(reader.row_count, value) if isinstance(value, Real) else value,
            argument,
            required_mask,
        )
        for argument, value in (("offset", offset), ("exposure", exposure))
    )
    if exposures is None:
        return offsets, None
    if (is_invalid := required_mask & (exposures <= 0)).any():
        label = f"exposure {exposure!r}" if isinstance(exposure, str) else "exposure"
        raise LotusError(
            f"{label} has the value {exposures[is_invalid][0]:g}, but must be "
            "positive; drop the rows with no exposure, and pass a logarithm as offset="
        )
    log_exposure = np.log(np.where(exposures > 0, exposures, 1.0))
    return log_exposure if offsets is None else offsets + log_exposure, log_exposure
