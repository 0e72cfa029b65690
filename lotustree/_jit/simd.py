"""A numba type for a SIMD vector of float64, and its intrinsics.

LLVM's loop vectorizer adds overlap checks and remainder loops. On nodes of a hundred
rows those cost more than the arithmetic, and they triple the compile time.
`Float64Vector` supports ``+ - * /``, with scalars too. A load may extend past the end
of a row, so its array must be followed by `SIMD_WIDTH` items of padding.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from lotustree._jit.array_struct import emit_address, emit_bounds_check
from lotustree._jit.target import SIMD_WIDTH

# Callers omit an intrinsic's first argument, which a type checker cannot know.
intrinsic: Callable[..., Any] = extending.intrinsic

_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), SIMD_WIDTH)
_FUSED_MULTIPLY_ADD = ("contract",)


class Float64Vector(types.Type):
    """`SIMD_WIDTH` float64 values."""

    def __init__(self) -> None:
        super().__init__("Float64Vector")


_VECTOR = Float64Vector()


@register_model(Float64Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Float64Vector) -> None:
        super().__init__(manager, vector_type, _LLVM_VECTOR)


def _emit_shuffle(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    mask = ir.VectorType(cgutils.int32_t, len(lanes))(lanes)
    return builder.shuffle_vector(left, right, mask)


def _cast_to_vector(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == _VECTOR:
        return value
    value = context.cast(builder, value, value_type, types.float64)
    vector = builder.insert_element(
        _LLVM_VECTOR(ir.Undefined), value, cgutils.int32_t(0)
    )
    return _emit_shuffle(builder, vector, vector, [0] * SIMD_WIDTH)


def _make_elementwise(emit_operation: Callable[..., Any]) -> Callable[..., Any]:
    """Make a code generator that broadcasts scalar arguments for `emit_operation`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        vectors = [_cast_to_vector(context, builder, *pair) for pair in pairs]
        return emit_operation(builder, *vectors)

    return generate_code


def _register_operator(function: Any, instruction: str) -> None:
    """Implement the binary operator `function` by an LLVM `instruction`."""
    type_callable(function)(
        lambda _: lambda x, y: _VECTOR if _VECTOR in (x, y) else None
    )
    generate_code = _make_elementwise(
        lambda builder, x, y: getattr(builder, instruction)(
            x, y, flags=_FUSED_MULTIPLY_ADD
        )
    )
    for operand_types in (
        (Float64Vector, Float64Vector),
        (Float64Vector, types.Number),
        (types.Number, Float64Vector),
    ):
        lower_builtin(function, *operand_types)(generate_code)


for _name, _instruction in [
    ("add", "fadd"),
    ("sub", "fsub"),
    ("mul", "fmul"),
    ("truediv", "fdiv"),
]:
    _register_operator(getattr(operator, _name), _instruction)
    _register_operator(getattr(operator, "i" + _name), _instruction)


def _emit_vector_address(
    context: Any,
    builder: Any,
    values: Any,
    vector_type: Any,
    allow_padding: bool = False,
) -> Any:
    """Emit a pointer to a `vector_type` at the array, row and start in `values`."""
    array, row, start = values[:3]
    emit_bounds_check(
        context, builder, array, row, start, vector_type.count, allow_padding
    )
    address = emit_address(builder, array, row, start)
    return builder.bitcast(address, vector_type.as_pointer())


@intrinsic
def broadcast_scalar(_: Any, value: Any) -> Any:
    """Return `value` in every lane."""
    return _VECTOR(types.float64), _make_elementwise(lambda _, vector: vector)


@intrinsic
def get_lane_indices(_: Any) -> Any:
    """Return the vector 0, 1, ..., ``SIMD_WIDTH - 1``."""
    return _VECTOR(), lambda *_: _LLVM_VECTOR([float(i) for i in range(SIMD_WIDTH)])


@intrinsic
def load_vector(_: Any, array: Any, row: Any, start: Any) -> Any:
    """Return ``array[row, start:start + SIMD_WIDTH]``."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _emit_vector_address(
            context, builder, values, _LLVM_VECTOR, allow_padding=True
        )
        return builder.load(address, align=8)

    return _VECTOR(array, types.intp, types.intp), generate_code


@intrinsic
def store_vector(_: Any, array: Any, row: Any, start: Any, vector: Any) -> Any:
    """Set ``array[row, start:start + SIMD_WIDTH]`` to `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _emit_vector_address(context, builder, values, _LLVM_VECTOR)
        builder.store(values[3], address, align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, _VECTOR), generate_code


@intrinsic
def prefetch_item(_: Any, array: Any, row: Any, start: Any) -> Any:
    """Prefetch ``array[row, start]``. `start` may be out of bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(emit_address(builder, *values), cgutils.voidptr_t)
        argument_types = [address.type, *[cgutils.int32_t] * 3]
        prefetch = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(ir.VoidType(), argument_types),
            "llvm.prefetch",
        )
        # A read, with the highest locality, into the data cache.
        builder.call(prefetch, [address, *map(cgutils.int32_t, (0, 3, 1))])
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp), generate_code


@intrinsic
def gather_vector(
    _: Any, array: Any, row: Any, order: Any, order_row: Any, start: Any
) -> Any:
    """Return ``array[row, order[order_row, start:start + SIMD_WIDTH]]``."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit_bounds_check(
            context,
            builder,
            values[2],
            values[3],
            values[4],
            SIMD_WIDTH,
            allow_padding=True,
        )
        indices = emit_address(builder, *values[2:])
        vector = _LLVM_VECTOR(ir.Undefined)
        for lane in map(cgutils.int32_t, range(SIMD_WIDTH)):
            index = builder.load(builder.gep(indices, [lane]))
            item = *values[:2], builder.sext(index, cgutils.intp_t)
            emit_bounds_check(context, builder, *item)
            value = builder.load(emit_address(builder, *item))
            vector = builder.insert_element(vector, value, lane)
        return vector

    return _VECTOR(array, types.intp, order, types.intp, types.intp), generate_code


def _make_select(comparison: str) -> Callable[..., Any]:
    return _make_elementwise(
        lambda builder, x, y, if_true, if_false: builder.select(
            builder.fcmp_ordered(comparison, x, y), if_true, if_false
        )
    )


@intrinsic
def select_greater(_: Any, x: Any, y: Any, if_true: Any, if_false: Any) -> Any:
    """Return ``if_true if x > y else if_false``, elementwise."""
    return _VECTOR(x, y, if_true, if_false), _make_select(">")


@intrinsic
def select_equal(_: Any, x: Any, y: Any, if_true: Any, if_false: Any) -> Any:
    """Return ``if_true if x == y else if_false``, elementwise."""
    return _VECTOR(x, y, if_true, if_false), _make_select("==")


@intrinsic
def shift_into_exponent(_: Any, vector: Any) -> Any:
    """Return the floats whose exponent fields are the lowest bits of `vector`."""
    integer_type = ir.VectorType(ir.IntType(64), SIMD_WIDTH)

    def emit_shift(builder: Any, value: Any) -> Any:
        bits = builder.bitcast(value, integer_type)
        shifted = builder.shl(bits, integer_type([52] * SIMD_WIDTH))
        return builder.bitcast(shifted, _LLVM_VECTOR)

    return _VECTOR(_VECTOR), _make_elementwise(emit_shift)


def _emit_horizontal_sums(builder: Any, vectors: list[Any]) -> Any:
    """Emit a vector that has the sum of each of one, two or four `vectors`."""

    def add_lanes(left: Any, right: Any, lanes: list[int], distance: int) -> Any:
        partners = [lane + distance for lane in lanes]
        return builder.fadd(
            _emit_shuffle(builder, left, right, lanes),
            _emit_shuffle(builder, left, right, partners),
        )

    sum_count, run_length = len(vectors), 1
    while len(vectors) > 1:
        # Adjacent runs of lanes are added, and the two vectors' runs interleaved.
        lanes = [
            i + (SIMD_WIDTH - run_length) * (i // run_length % 2)
            for i in range(SIMD_WIDTH)
        ]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [add_lanes(left, right, lanes, run_length) for left, right in pairs]
        run_length *= 2
    vector, length = vectors[0], SIMD_WIDTH
    while length > sum_count:
        length //= 2
        vector = add_lanes(vector, vector, list(range(length)), length)
    return vector


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`."""
    return types.float64(_VECTOR), _make_elementwise(
        lambda builder, value: builder.extract_element(
            _emit_horizontal_sums(builder, [value]), cgutils.int32_t(0)
        )
    )


@intrinsic
def add_reduced_sums(_: Any, array: Any, row: Any, start: Any, vectors: Any) -> Any:
    """Add the sums of four `vectors` to ``array[row, start:start + 4]``."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = _emit_horizontal_sums(builder, cgutils.unpack_tuple(builder, values[3]))
        address = _emit_vector_address(context, builder, values, sums.type)
        totals = builder.fadd(builder.load(address, align=8), sums)
        builder.store(totals, address, align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, vectors), generate_code
