"""A struct of named arrays and integers that compiled code reads through one pointer.

numba passes every array as seven or more values, and tests each index for a negative
value. With dozens of arrays, that doubles the compile time. Here an array is a raw
pointer: it takes one or two non-negative indices, and has no length, slices or methods.
Indices are checked only if the environment has ``LOTUSTREE_BOUNDS_CHECK=1``.
"""

import math
import operator
import zlib
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
    unbox,
)
from numpy.lib.array_utils import byte_bounds

from lotustree._jit.target import BOUNDS_CHECK, SIMD_WIDTH

_WORD = cgutils.intp_t
# The words that describe an array. An integer or a nested struct uses only the first.
_DESCRIPTOR = ("data", "row_length", "row_count", "padding")[: 4 if BOUNDS_CHECK else 2]


class ArrayStruct:
    """Named C-contiguous arrays, integers, structs and `StaticInterface` objects."""

    def __init__(self, **fields: Any) -> None:
        self._names = tuple(fields)
        type_keys = tuple(map(_get_type_key, fields.values()))
        self._numba_type_ = _make_struct_type(
            type(self).__name__, self._names, type_keys
        )
        self._descriptors = np.zeros((len(fields), len(_DESCRIPTOR)), np.intp)
        self._address = self._descriptors.ctypes.data
        self.set_fields(**fields)

    def set_fields(self, **fields: Any) -> None:
        """Assign new values, of the same types, to `fields`."""
        vars(self).update(fields)
        for name, value in fields.items():
            index = self._names.index(name)
            if isinstance(value, np.ndarray):
                assert value.flags.c_contiguous, name
                self._descriptors[index] = _describe_array(value)
            else:
                self._descriptors[index, 0] = getattr(value, "_address", value)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)  # it tells type checkers that fields are dynamic


def _describe_array(array: np.ndarray) -> tuple[int, ...]:
    """Return the words of `_DESCRIPTOR` for `array`."""
    if not BOUNDS_CHECK:
        return array.ctypes.data, array.shape[-1]
    padding = 0
    if isinstance(array.base, np.ndarray):
        spare_bytes = byte_bounds(array.base)[1] - array.ctypes.data - array.nbytes
        padding = min(spare_bytes // array.itemsize, SIMD_WIDTH - 1)
    return array.ctypes.data, array.shape[-1], math.prod(array.shape[:-1]), padding


def _get_type_key(value: Any) -> Any:
    """Return a hashable key that determines the numba type of the field `value`."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim
    return getattr(value, "_numba_type_", types.intp)


class ArrayPointer(types.Type):
    """The numba type of an array field: its address and its row length."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"ArrayPointer({dtype}, {ndim})")

    @property
    def mangling_args(self) -> tuple[str, tuple]:
        """Keep the symbol names of compiled functions short."""
        return "Pointer", (self.dtype, self.ndim)


class _StructType(types.Type):
    def __init__(self, class_name: str, fields: dict[str, Any]) -> None:
        self.class_name, self.fields = class_name, fields
        super().__init__(f"{class_name}({fields})")

    @property
    def mangling_args(self) -> tuple[str, tuple]:
        # Structs of one class can differ in a field's type, and must not share symbols.
        return f"{self.class_name}{zlib.crc32(self.name.encode()):x}", ()


@cache
def _make_struct_type(
    class_name: str, names: tuple[str, ...], type_keys: tuple
) -> _StructType:
    field_types = [
        ArrayPointer(numba.from_dtype(key[0]), key[1])
        if isinstance(key, tuple)
        else key
        for key in type_keys
    ]
    return _StructType(class_name, dict(zip(names, field_types, strict=True)))


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct_type: _StructType) -> None:
        super().__init__(manager, struct_type, _WORD)


@register_model(ArrayPointer)
class _ArrayPointerModel(models.StructModel):
    def __init__(self, manager: Any, array_type: ArrayPointer) -> None:
        members: list[Any] = [("data", types.CPointer(array_type.dtype))]
        members += [(name, types.intp) for name in _DESCRIPTOR[1:]]
        super().__init__(manager, array_type, members)


@unbox(_StructType)
def _unbox_struct(_: _StructType, struct: Any, unboxer: Any) -> NativeValue:
    address_object = unboxer.pyapi.object_getattr_string(struct, "_address")
    address = unboxer.pyapi.number_as_ssize_t(address_object)
    unboxer.pyapi.decref(address_object)
    return NativeValue(address)


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct_type: _StructType, name: str) -> Any:  # type: ignore[override]
        return struct_type.fields.get(name)


@lower_getattr_generic(_StructType)
def _lower_field(
    context: Any, builder: Any, struct_type: Any, address: Any, name: str
) -> Any:
    first_word = len(_DESCRIPTOR) * list(struct_type.fields).index(name)

    def load_word(index: int) -> Any:
        words = builder.inttoptr(address, _WORD.as_pointer())
        value = builder.load(builder.gep(words, [_WORD(first_word + index)]))
        # Only Python writes the descriptors, so loops need not reload them.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    field_type = struct_type.fields[name]
    if not isinstance(field_type, ArrayPointer):
        return load_word(0)
    pointer_type = context.get_data_type(field_type.dtype).as_pointer()
    data = builder.inttoptr(load_word(0), pointer_type)
    dimensions = map(load_word, range(1, len(_DESCRIPTOR)))
    return cgutils.make_anonymous_struct(builder, [data, *dimensions])


def emit_address(builder: Any, array: Any, row: Any, column: Any = None) -> Any:
    """Emit the address of ``array[row, column]``, or of the start of the row."""
    offset = builder.mul(row, builder.extract_value(array, 1))
    offset = offset if column is None else builder.add(offset, column)
    return builder.gep(builder.extract_value(array, 0), [offset], inbounds=True)


def emit_bounds_check(
    context: Any,
    builder: Any,
    array: Any,
    row: Any,
    column: Any = None,
    item_count: int = 1,
    allow_padding: bool = False,
) -> None:
    """If `BOUNDS_CHECK`, emit a check of ``array[row, column:column + item_count]``.

    With `allow_padding`, the items may overrun the row by as many as the array's
    buffer has after its last row, up to ``SIMD_WIDTH - 1``.
    """
    if not BOUNDS_CHECK:
        return
    row_length, row_count, padding = cgutils.unpack_tuple(builder, array, 4)[1:]
    # As an unsigned integer, a negative index is too large.
    is_invalid = builder.icmp_unsigned(">=", row, row_count)
    if column is not None:
        limit = builder.add(row_length, padding) if allow_padding else row_length
        stop = builder.add(column, _WORD(item_count))
        is_invalid = builder.or_(is_invalid, builder.icmp_signed("<", column, _WORD(0)))
        is_invalid = builder.or_(is_invalid, builder.icmp_signed(">", stop, limit))
    with builder.if_then(is_invalid, likely=False):
        message = f"An array index is out of bounds in {context.fndesc.qualname}."
        context.call_conv.return_user_exc(builder, IndexError, (message,))


def _emit_item_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit the address that the first two arguments of getitem or setitem select."""
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.Integer):
        typed_indices = [(values[1], index_type)]
    else:
        index_values = cgutils.unpack_tuple(builder, values[1])
        typed_indices = list(zip(index_values, index_type, strict=True))
    indices = [context.cast(builder, *pair, types.intp) for pair in typed_indices]
    if array_type.ndim == 1:
        indices.insert(0, _WORD(0))
    emit_bounds_check(context, builder, values[0], *indices)
    return emit_address(builder, values[0], *indices)


@type_callable(operator.getitem)
def _type_getitem(_: Any) -> Any:
    def infer_type(array: Any, index: Any) -> Any:
        if not isinstance(array, ArrayPointer):
            return None
        is_row = array.ndim == 2 and isinstance(index, types.Integer)
        return ArrayPointer(array.dtype, 1) if is_row else array.dtype

    return infer_type


@type_callable(operator.setitem)
def _type_setitem(_: Any) -> Any:
    return lambda array, index, value: (
        types.none if isinstance(array, ArrayPointer) else None
    )


@lower_builtin(operator.getitem, ArrayPointer, types.Any)
def _lower_getitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = _emit_item_address(context, builder, signature, values)
    if isinstance(signature.return_type, ArrayPointer):
        return builder.insert_value(values[0], address, 0)
    return context.unpack_value(builder, signature.return_type, address)


@lower_builtin(operator.setitem, ArrayPointer, types.Any, types.Any)
def _lower_setitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    dtype = signature.args[0].dtype
    value = context.cast(builder, values[2], signature.args[2], dtype)
    address = _emit_item_address(context, builder, signature, values)
    context.pack_value(builder, dtype, value, address)
    return context.get_dummy_value()
