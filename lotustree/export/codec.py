"""Convert records to JSON values and back, by their schema and type hints.

Only the type hints select the classes to instantiate, so a file cannot name one.
"""

import math
import re
import sys
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from lotustree.errors import LotusError
from lotustree.export.schema import RecordSchema
from lotustree.tree.split import Branching
from lotustree.tree.structure import MAX_DEPTH, Tree

_DTYPE_NAMES = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}
# JSON has no literals for these floats, so they are stored as strings.
_NON_FINITE_FLOATS = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}
_SURROGATE_PATTERN = re.compile("[\\ud800-\\udfff]")
_SCALAR_TYPES = (NoneType, bool, int, float, str)


class CorruptFileError(Exception):
    """A file's contents are invalid. `load` reports this as a `LotusError`."""


def check_field(is_valid: Any, key: str) -> None:
    """Raise `CorruptFileError` for the file key `key` unless `is_valid` is true."""
    if not is_valid:
        raise CorruptFileError(f"the field {key!r:.80} has an invalid value")


@cache
def _get_saved_hints(record_type: Any) -> dict[str, Any]:
    hints = get_type_hints(record_type)
    if not is_dataclass(record_type):
        return hints
    return {
        f.name: hints[f.name]
        for f in fields(record_type)
        if f.metadata.get("saved", True)
    }


def resolve_fields(
    record_type: Any, schema: RecordSchema | None
) -> dict[str, tuple[str, Any, RecordSchema | None]]:
    """Return the attribute name, type hint and nested schema for each file key.

    Raises TypeError unless `schema` lists each saved field of `record_type` once.
    """
    hints = _get_saved_hints(record_type)
    entries = {
        key: entry if isinstance(entry, tuple) else (entry, None)
        for key, entry in (schema or {}).items()
    }
    attributes = [attribute for attribute, _ in entries.values()]
    if sorted(attributes) != sorted(hints):
        raise TypeError(
            f"{record_type.__qualname__} does not match its table in "
            f"lotustree/export/schema.py: its saved fields are {sorted(hints)}, and "
            f"the table lists the attributes {sorted(attributes)}."
        )
    return {
        key: (attribute, hints[attribute], nested_schema)
        for key, (attribute, nested_schema) in entries.items()
    }


def serialize(value: Any, schema: RecordSchema | None = None) -> Any:
    """Convert `value` to JSON values; `schema` describes the records in it."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str) and _SURROGATE_PATTERN.search(value):
        raise LotusError(
            f"{value!r:.60} is not valid Unicode, so it cannot be saved. Read the "
            "data with the correct encoding=."
        )
    if isinstance(value, _SCALAR_TYPES):
        return (
            str(value)
            if isinstance(value, float) and not math.isfinite(value)
            else value
        )
    if isinstance(value, np.ndarray):
        data = value.ravel().tolist()
        data = data if np.isfinite(value).all() else serialize(data)
        return {
            "dtype": _DTYPE_NAMES[value.dtype.kind],
            "shape": [*value.shape],
            "data": data,
        }
    if isinstance(value, Tree):
        return serialize(value.get_branchings(), schema)
    if is_dataclass(value) or hasattr(value, "_fields"):
        return {
            key: serialize(getattr(value, attribute), nested_schema)
            for key, (attribute, _, nested_schema) in resolve_fields(
                type(value), schema
            ).items()
        }
    if isinstance(value, dict):
        return {str(key): serialize(item, schema) for key, item in value.items()}
    return [serialize(item, schema) for item in value]


def deserialize(
    json_value: Any, hint: Any, schema: RecordSchema | None = None, key: str = "model"
) -> Any:
    """Build a value of type `hint`, or raise `CorruptFileError` that names `key`."""
    origin, args = get_origin(hint), get_args(hint)
    if hint in _SCALAR_TYPES:
        return _deserialize_scalar(json_value, hint, key)
    if origin in (Union, UnionType):
        if type(json_value) in args and type(json_value) in _SCALAR_TYPES:
            return _deserialize_scalar(json_value, type(json_value), key)
        member_hints = [arg for arg in args if arg is not NoneType]
        return deserialize(json_value, member_hints[0], schema, key)
    if origin is Literal:
        check_field(isinstance(json_value, str) and json_value in args, key)
        return json_value
    if origin in (tuple, list):
        check_field(isinstance(json_value, list), key)
        hints = args[:1] * len(json_value) if origin is list or ... in args else args
        check_field(len(hints) == len(json_value), key)
        return origin(
            deserialize(item, item_hint, schema, key)
            for item, item_hint in zip(json_value, hints, strict=True)
        )
    check_field(isinstance(json_value, dict), key)
    if origin is dict:
        if args[0] is int:
            check_field(
                all(
                    name.isascii() and name.isdigit() and len(name) < 20
                    for name in json_value
                ),
                key,
            )
        return {
            args[0](_deserialize_scalar(name, str, key)): deserialize(
                item, args[1], schema, key
            )
            for name, item in json_value.items()
        }
    if hint is np.ndarray or origin is np.ndarray:
        return _deserialize_array(json_value, key)
    if hint is Tree:
        return _build_tree(deserialize(json_value, dict[int, Branching], schema, key))
    saved_fields = resolve_fields(hint, schema)
    if mismatched_keys := json_value.keys() ^ saved_fields.keys():
        raise CorruptFileError(
            f"the field {key!r} has the missing or unknown key "
            f"{min(mismatched_keys)!r:.80}"
        )
    return hint(
        **{
            attribute: deserialize(
                json_value[field_key], field_hint, nested_schema, field_key
            )
            for field_key, (
                attribute,
                field_hint,
                nested_schema,
            ) in saved_fields.items()
        }
    )


def _deserialize_scalar(json_value: Any, scalar_type: type, key: str) -> Any:
    if (
        scalar_type is float
        and type(json_value) is str
        and json_value in _NON_FINITE_FLOATS
    ):
        return _NON_FINITE_FLOATS[json_value]
    if scalar_type is float and type(json_value) is int and abs(json_value) < 1e308:
        return float(json_value)
    check_field(type(json_value) is scalar_type, key)
    check_field(scalar_type is not int or abs(json_value) <= sys.float_info.max, key)
    check_field(
        scalar_type is not str or not _SURROGATE_PATTERN.search(json_value), key
    )
    return json_value


def _deserialize_array(json_value: dict, key: str) -> np.ndarray:
    check_field(json_value.keys() == {"dtype", "shape", "data"}, key)
    dtype, data = json_value["dtype"], json_value["data"]
    shape = deserialize(json_value["shape"], tuple[int, ...], key=key)
    check_field(dtype in [*_DTYPE_NAMES.values()] and isinstance(data, list), key)
    check_field(len(shape) <= 4 and all(0 <= size < 2**31 for size in shape), key)
    check_field(math.prod(shape) == len(data), key)
    check_field(math.prod(filter(None, shape)) < 2**40, key)
    scalar_type = {"bool": bool, "int64": int, "float64": float}[dtype]
    if {*map(type, data)} - {scalar_type}:
        data = [_deserialize_scalar(item, scalar_type, key) for item in data]
    check_field(scalar_type is not int or max(map(abs, data), default=0) < 2**63, key)
    return np.array(data, dtype).reshape(shape)


def _build_tree(branchings: dict[int, Branching]) -> Tree:
    """Validate the node numbers, which compiled code uses without bounds checks."""
    for number, branching in branchings.items():
        has_parent = number == 1 or (number > 1 and number // 2 in branchings)
        check_field(has_parent and number < 2**MAX_DEPTH and branching.splits, "tree")
        for split in branching.splits:
            indices = split.column, split.kind, *split.left, *split.right
            check_field(all(0 <= index < 2**31 for index in indices), "tree")
    return Tree.from_branchings(branchings)
