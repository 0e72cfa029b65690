"""Split conditions, as immutable records."""

from dataclasses import dataclass

CUT, SET, MISSING = 0, 1, 2


@dataclass(frozen=True)
class Split:
    """A condition on one encoded column. Rows that satisfy it go left.

    Attributes
    ----------
    column : int
        The index of the encoded column.
    kind : int
        `CUT` tests ``value <= cut``, `SET` tests ``value in left``, and `MISSING` tests
        whether the value is missing. The first two are undefined for a missing value,
        and `SET` also for a level in neither `left` nor `right`.
    cut : float
        The largest value that goes left.
    left, right : tuple of int
        The level codes observed in the node on each side.
    reverse : bool
        Whether this is a surrogate cut that sends ``value > cut`` left.
    """

    column: int
    kind: int = CUT
    cut: float = 0.0
    left: tuple[int, ...] = ()
    right: tuple[int, ...] = ()
    reverse: bool = False


@dataclass(frozen=True)
class Branching:
    """The splits by which a node routes rows to its children.

    Attributes
    ----------
    splits : tuple of Split
        The primary split and then its surrogates. The first defined for a row applies.
    default_left : bool
        Whether a row goes left if no split is defined for it.
    """

    splits: tuple[Split, ...]
    default_left: bool
