"""What a fitted model records about separation."""

from dataclasses import dataclass

from lotustree.glm.profiles.record import Profile


@dataclass(frozen=True)
class Separation:
    """The causes of separation, and the profiles that replace Wald's inference.

    Both are empty if no fit is separated, and in a model saved in format 1.

    Attributes
    ----------
    profiles : dict
        By index in `params`.
    terms : dict
        The names of the separating regressors, by the index of the node whose rows the
        separated model was fitted to.
    """

    profiles: dict[int, Profile]
    terms: dict[int, tuple[str, ...]]
