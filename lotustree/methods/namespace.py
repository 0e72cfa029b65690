"""The names that a formula may use, kept until an estimator is fitted."""

import re
from collections import ChainMap
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib import import_module
from numbers import Number
from types import FrameType, ModuleType
from typing import Any

import numpy as np

# Identifiers, other than attributes and the role markers.
_IDENTIFIER = re.compile(r"(?<![\w.])(?![nfscob]\s*\()[^\W\d]\w*")
_CONSTANT_TYPES = Number, str, list, tuple, range, set, dict, np.ndarray


@dataclass(frozen=True, eq=False)
class CallerNamespace:
    """The local and global names of a user's stack frame.

    Attributes
    ----------
    scopes : tuple of mapping
        Innermost first.
    pickled_terms : str or None
        If set, `scopes` hold only the names that these terms use.
    """

    scopes: tuple[Mapping[str, Any], ...] = ()
    pickled_terms: str | None = None

    @classmethod
    def capture(cls, frame: FrameType) -> CallerNamespace:
        """Return the names of `frame`, or none if it belongs to scikit-learn."""
        if frame.f_globals.get("__name__", "").partition(".")[0] == "sklearn":
            return cls()
        if frame.f_locals is frame.f_globals:
            return cls((frame.f_globals,))
        # A copy, since the proxy of the locals would keep the call stack alive.
        return cls((dict(frame.f_locals), frame.f_globals))

    def select_names(self, terms: str, excluded: Collection[str]) -> CallerNamespace:
        """Keep the functions, modules and constants in `terms`, except `excluded`."""
        visible: Mapping[str, Any] = ChainMap(*map(dict, self.scopes))
        selected: dict[str, Any] = {}
        for name in _IDENTIFIER.findall(terms):
            value = visible.get(name)
            if isinstance(value, ModuleType):
                selected[name] = _ModuleReference(value)
            elif callable(value) or isinstance(value, _CONSTANT_TYPES):
                selected[name] = value
        selected = {
            name: value for name, value in selected.items() if name not in excluded
        }
        return CallerNamespace((selected,), self.pickled_terms or terms)


@dataclass(frozen=True)
class _ModuleReference:
    """Unpickles as `module`, which pickle itself refuses."""

    module: ModuleType

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, (self.module.__name__,)
