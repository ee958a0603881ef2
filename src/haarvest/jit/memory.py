"""Raw memory for kernels that do not allocate. A `memory` argument is a pointer, an array, a struct or an address.

A struct is a Numba record over a dtype of `define_struct`. Any store may alias its fields, so a hot loop should read
them from local variables.
"""

from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic

from haarvest.flat import ARENA, align_size
from haarvest.jit.decorators import inline

type Struct = Any
type _Value = Any

_ARENA_SIZE = ARENA.itemsize

align = inline(align_size)


@inline
def allocate(arena: Struct, size: int) -> int:
    """Return the address of `size` bytes of an `ARENA`. They must not be accessed if `is_exhausted(arena)`."""
    address: int = align(arena.top)
    arena.top = address + size
    return address


@inline
def allocate_array(arena: Struct, count: int, dtype: Any) -> Any:
    """Like `allocate`, for a pointer to `count` values of a scalar type."""
    return get_array(allocate(arena, count * _get_size(dtype)), 0, dtype)


@inline
def create_arena(memory: Any) -> Struct:
    """Return an `ARENA` over a uint8 array, at whose start it lies."""
    arena = view_struct(memory, ARENA)
    arena.top, arena.end = get_address(memory) + _ARENA_SIZE, get_address(memory) + len(memory)
    return arena


@inline
def is_exhausted(arena: Struct) -> bool:
    """Return whether an allocation has failed."""
    return bool(arena.end - arena.top < 0)


def _locate(context: _Value, builder: _Value, memory_type: _Value, memory: _Value, offset: _Value = None) -> _Value:
    """Return a byte pointer to `memory`, plus `offset` bytes."""
    if isinstance(memory_type, types.Array):
        memory = context.make_array(memory_type)(context, builder, memory).data
    cast = builder.inttoptr if isinstance(memory_type, types.Integer) else builder.bitcast
    pointer = cast(memory, cgutils.voidptr_t)
    return pointer if offset is None else builder.gep(pointer, [offset])


@intrinsic  # type: ignore[untyped-decorator]
def get_address(_context: _Value, memory: _Value) -> _Value:
    """Return the address of `memory` as an int64."""

    def generate(context: _Value, builder: _Value, signature: _Value, values: _Value) -> _Value:
        return builder.ptrtoint(_locate(context, builder, signature.args[0], values[0]), cgutils.intp_t)

    return types.int64(memory), generate


@intrinsic  # type: ignore[untyped-decorator]
def get_array(_context: _Value, memory: _Value, offset: _Value, dtype: _Value) -> _Value:
    """Return a pointer to elements of `dtype` (a scalar type, or a pointer's), `offset` bytes after `memory`."""

    def generate(context: _Value, builder: _Value, signature: _Value, values: _Value) -> _Value:
        pointer = _locate(context, builder, signature.args[0], values[0], values[1])
        return builder.bitcast(pointer, context.get_value_type(signature.return_type))

    return types.CPointer(dtype.dtype)(memory, types.int64, dtype), generate


@intrinsic  # type: ignore[untyped-decorator]
def _get_size(_context: _Value, dtype: _Value) -> _Value:
    return types.int64(dtype), lambda *_: cgutils.intp_t(dtype.dtype.bitwidth // 8)


def _generate_struct(context: _Value, builder: _Value, signature: _Value, values: _Value) -> _Value:
    struct = signature.return_type
    offset = builder.mul(values[1], cgutils.intp_t(struct.size)) if len(values) == 3 else None
    pointer = _locate(context, builder, signature.args[0], values[0], offset)
    return builder.bitcast(pointer, context.get_value_type(struct))


@intrinsic  # type: ignore[untyped-decorator]
def view_struct(_context: _Value, memory: _Value, struct: _Value) -> _Value:
    """Return the struct of the dtype `struct` at `memory`."""
    return struct.dtype(memory, struct), _generate_struct


@intrinsic  # type: ignore[untyped-decorator]
def get_struct(_context: _Value, memory: _Value, index: _Value, struct: _Value) -> _Value:
    """Return element `index` of the array of structs at `memory`."""
    return struct.dtype(memory, types.int64, struct), _generate_struct


@intrinsic  # type: ignore[untyped-decorator]
def add_atomically(_context: _Value, counter: _Value, amount: _Value) -> _Value:
    """Add `amount` to the int32 at `counter`, and return its previous value. Not every target has wider atomics."""

    def generate(context: _Value, builder: _Value, signature: _Value, values: _Value) -> _Value:
        pointer = builder.bitcast(_locate(context, builder, signature.args[0], values[0]), cgutils.int32_t.as_pointer())
        return builder.sext(builder.atomic_rmw("add", pointer, values[1], "monotonic"), cgutils.intp_t)

    return types.int64(counter, types.int32), generate


@intrinsic  # type: ignore[untyped-decorator]
def copy_bytes(_context: _Value, target: _Value, source: _Value, size: _Value) -> _Value:
    """Copy `size` bytes. The ranges may overlap."""

    def generate(context: _Value, builder: _Value, signature: _Value, values: _Value) -> None:
        pointers = [_locate(context, builder, signature.args[index], values[index]) for index in range(2)]
        cgutils.raw_memmove(builder, *pointers, values[2], 1)

    return types.void(target, source, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def load_address(_context: _Value, table: _Value, index: _Value) -> _Value:
    """Return element `index` of an array of the target's own pointers, as an int64."""

    def generate(context: _Value, builder: _Value, signature: _Value, values: _Value) -> _Value:
        table = builder.bitcast(_locate(context, builder, signature.args[0], values[0]), cgutils.voidptr_t.as_pointer())
        return builder.ptrtoint(builder.load(builder.gep(table, [values[1]]), align=4), cgutils.intp_t)

    return types.int64(table, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def call_address(_context: _Value, function: _Value, memory: _Value, index: _Value) -> _Value:
    """Call the C function `int32 (void *, int32)` at the address `function`."""

    def generate(context: _Value, builder: _Value, signature: _Value, values: _Value) -> _Value:
        prototype = types.ExternalFunctionPointer(types.int32(types.voidptr, types.int32), None)
        callee = builder.inttoptr(values[0], context.get_function_pointer_type(prototype))
        result = builder.call(callee, [_locate(context, builder, signature.args[1], values[1]), values[2]])
        return builder.sext(result, cgutils.intp_t)

    return types.int64(types.int64, memory, types.int32), generate
