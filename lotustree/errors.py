"""The errors and warnings that lotustree raises."""

import os
import sys
import warnings


class LotusError(ValueError):
    """An invalid formula, dataset, argument or file."""


class LotusWarning(UserWarning):
    """A suspect input or result that does not prevent the computation."""


def warn(message: str) -> None:
    """Issue a `LotusWarning` attributed to the first caller outside lotustree."""
    package = os.path.dirname(__file__) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LotusWarning, stacklevel=level)
