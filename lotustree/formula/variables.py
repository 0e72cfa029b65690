"""Metadata of the encoded columns.

Encoded data are one C-contiguous float64 array, ``columns[column, row]``, with
NaN for missing values. A variable that both splits and is a regressor is stored
once.
"""

from dataclasses import dataclass
from typing import Literal

Level = str | int | float | bool
Kind = Literal["numeric", "date", "nominal", "ordinal"]


@dataclass(frozen=True)
class Variable:
    """A variable that may split.

    Attributes
    ----------
    name : str
        Its name in output, such as ``age`` or ``np.log(lwt)``.
    role : str
        Its marker: n, s, c, o or b.
    kind : str
        Nominal and ordinal variables are stored as indices into `levels`, and
        dates as microseconds since 1970.
    column : int
        Its index in the encoded columns.
    levels : tuple
        The labels seen in training.
    """

    name: str
    role: str
    kind: Kind
    column: int
    levels: tuple[Level, ...] = ()


@dataclass(frozen=True)
class Regressor:
    """One column of the design matrix, other than the intercept.

    Attributes
    ----------
    name : str
        Its label in `params`, such as ``age`` or ``race[T.2]``.
    term : str
        The formula term that it comes from, such as ``age`` or ``race``.
    column : int
        Its index in the encoded columns.
    """

    name: str
    term: str
    column: int
