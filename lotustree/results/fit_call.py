"""The arguments of a model and of its `fit`, kept to repeat both on other rows."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins
from patsy import EvalEnvironment

from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.frames import FrameReader
from lotustree.formula.training import encode

# These arguments are a column's name, a scalar, or an array with a value for each row.
_ROW_ARGUMENTS = ("freq_weights", "sampling_weights", "offset", "exposure", "groups")


def copy_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Copy `arguments` so that later edits have no effect; pandas shares the data."""
    return {
        name: copy(value) if np.iterable(value) else value
        for name, value in arguments.items()
    }


class RecordingNamespace(dict[str, Any]):
    """A view of the namespace `source`, whose items are the names that were read."""

    def __init__(self, source: Mapping[str, Any]) -> None:
        self._source = source

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self._source[name])


@dataclass(frozen=True, eq=False)
class ModelInputs:
    """The arguments of a model's constructor.

    Attributes
    ----------
    frame : DataFrame
        A shallow copy of the data.
    names, module_names : dict
        The caller's variables that `formula` reads. Modules are kept by name, since
        they cannot be pickled.
    options : dict
        The keyword arguments of `encode`.
    read_names : set of str
        The columns that the fits so far have read. A pickle omits the others, which
        may be confidential or unpicklable.
    """

    model_type: Callable[..., Any]
    formula: str
    frame: pd.DataFrame
    names: dict[str, Any]
    module_names: dict[str, str]
    options: dict[str, Any]
    read_names: set[str] = field(default_factory=set)

    def __getstate__(self) -> dict[str, Any]:
        if not self.read_names:
            return vars(self)
        names = map(str, self.frame.columns)
        is_read = [name in self.read_names or name in self.formula for name in names]
        return vars(self) | {"frame": self.frame.loc[:, is_read]}

    @classmethod
    def capture(
        cls,
        model_type: Callable[..., Any],
        formula: str,
        frame: pd.DataFrame,
        namespace: Mapping[str, Any],
        options: Mapping[str, Any],
    ) -> ModelInputs:
        """Copy the arguments; `namespace` has only the names that `formula` reads."""
        names, module_names = {}, {}
        for name, value in namespace.items():
            if isinstance(value, ModuleType):
                module_names[name] = value.__name__
            # patsy's transforms are always in scope, and cannot be pickled.
            elif value is None or value is not getattr(patsy.builtins, name, None):
                names[name] = value
        return cls(
            model_type,
            formula,
            frame.copy(deep=False),
            copy_arguments(names),
            module_names,
            copy_arguments(options),
        )

    def make_environment(self) -> EvalEnvironment:
        """Return the namespace in which to evaluate `formula`."""
        modules = {name: import_module(m) for name, m in self.module_names.items()}
        return EvalEnvironment([self.names, modules])

    def encode_rows(self) -> tuple[Encoder, Encoded]:
        """Encode `frame`, before `fit` imputes or excludes any row."""
        env = self.make_environment()
        return encode(self.formula, self.frame, env=env, **self.options)

    def read_frequencies(self) -> np.ndarray:
        """Return each row's frequency weight: 1 by default, and 0 if it is missing."""
        reader = FrameReader(self.frame)
        if (weights := self.options.get("freq_weights")) is None:
            return np.ones(reader.row_count)
        is_required = np.zeros(reader.row_count, bool)
        return reader.read_weights(weights, "freq_weights", is_required)

    def take_arguments(
        self, arguments: Mapping[str, Any], positions: np.ndarray
    ) -> dict[str, Any]:
        """Return `arguments`, with each array of row values reduced to `positions`."""
        reader = FrameReader(self.frame)
        return {
            name: reader.get_vector(value, name).array.take(positions)
            if name in _ROW_ARGUMENTS and np.ndim(value)
            else value
            for name, value in arguments.items()
        }


@dataclass(frozen=True, eq=False)
class FitCall:
    """A call of `fit`, and the calls of `prune` that followed it.

    Attributes
    ----------
    input_names : frozenset of str
        The columns that the encoder reads.
    leaf_limits : tuple of int
        The argument of each call of `prune`.
    """

    inputs: ModelInputs
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    input_names: frozenset[str]
    leaf_limits: tuple[int, ...] = ()

    def is_training_data(self, data: Any) -> bool:
        """Whether `data` has the training rows in `input_names`, in any order."""
        readers = FrameReader(self.inputs.frame), FrameReader(data)
        names = [n for n in self.input_names if all(n in reader for reader in readers)]
        if not names or readers[0].row_count != readers[1].row_count:
            return False
        frames = (
            pd.DataFrame({n: reader[n].array for n in names}) for reader in readers
        )
        hashes = (pd.util.hash_pandas_object(frame, index=False) for frame in frames)
        return np.array_equal(*map(np.sort, hashes))

    def fit_rows(self, positions: np.ndarray, frequencies: np.ndarray) -> Any:
        """Repeat the calls on the rows at `positions`, and return the results.

        `frequencies` replace the rows' `freq_weights`, if the model has those.
        """
        inputs = self.inputs
        frame = inputs.frame.take(positions)
        model_options = inputs.take_arguments(inputs.options, positions)
        if isinstance(column := model_options.get("freq_weights"), str):
            frame[FrameReader(frame).labels[column]] = frequencies
        elif column is not None:
            model_options["freq_weights"] = frequencies
        options = inputs.take_arguments(self.options, positions)
        if isinstance(options.get("cv"), list | tuple):
            splits = (
                [np.flatnonzero(np.isin(positions, part)) for part in split]
                for split in options["cv"]
            )
            options["cv"] = [split for split in splits if all(map(len, split))]
        model = inputs.model_type(
            inputs.formula, frame, inputs.make_environment(), **model_options
        )
        results = model.fit(*self.arguments, **options)
        for leaf_limit in self.leaf_limits:
            results = results.prune(leaf_limit)
        return results
