"""Explicit vectors for kernels.

A `Vector` has a dtype and a lane count. Operators work lane by lane, in that dtype, and integers wrap; a scalar
operand is cast to the dtype and broadcast. Comparisons give a vector of booleans. Every operation has a
target-independent form, and all but `multiply_add` give the same bits on every CPU. Nothing checks bounds.

The functions can only be called from compiled code. Arguments called `count` must be compile-time constants.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, codegen, config, types
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, models, register_model

from haarvest.jit.instructions import BLOCK_BYTES as BLOCK_BYTES
from haarvest.jit.instructions import I32, I64, INSTRUCTION_SETS, VectorBuilder, fill_constant, find_level
from haarvest.jit.targets import get_lane_count

type Vector = Any
type Pointer = Any
type _Value = Any  # An LLVM value, or a Numba type, depending on the compiler phase.

_HOST_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_HOST_INSTRUCTIONS = INSTRUCTION_SETS[find_level(binding.get_process_triple(), _HOST_FEATURES)]
REGISTER_BYTES = _HOST_INSTRUCTIONS.register_bytes
"""The size of a vector register: 16, 32 or 64."""
LANE_COUNT = get_lane_count(REGISTER_BYTES)
"""The default lane count: one register of 16-bit values on AVX2 and AVX-512."""
_CACHE_LINE_BYTES = 64
_create_instructions: Callable[[_Value], Any] = _HOST_INSTRUCTIONS


def replace_instructions(create_instructions: Callable[[_Value], Any], register_bytes: int) -> None:
    """Compile for another machine than the host. Call it before any kernel module is imported."""
    global _create_instructions, REGISTER_BYTES, LANE_COUNT
    _create_instructions = create_instructions
    REGISTER_BYTES, LANE_COUNT = register_bytes, get_lane_count(register_bytes)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: _Value, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: _Value, vector: _VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.count))


class _Emitter(VectorBuilder):
    """Emits the IR of one operation."""

    def __init__(self, context: _Value, builder: _Value, signature: _Value) -> None:
        super().__init__(builder)
        self.context, self.signature, self.instructions = context, signature, _create_instructions(builder)
        self.result_type = context.get_value_type(signature.return_type)

    def get_address(self, array: _Value, index: _Value, pointee: _Value, position: int = 0) -> _Value:
        """Return the address of `array[index]`; `array` is argument `position`, an array or a pointer."""
        array_type = self.signature.args[position]
        if isinstance(array_type, types.Array):
            array = self.context.make_array(array_type)(self.context, self.builder, array).data
        return self.builder.bitcast(self.builder.gep(array, [index]), pointee.as_pointer())

    def load(self, array: _Value, index: _Value, loaded: _Value, position: int = 0) -> _Value:
        return self.builder.load(self.get_address(array, index, loaded, position), align=1, typ=loaded)

    def broadcast(self, scalar: _Value, count: int) -> _Value:
        single = self.builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
        return self.shuffle(single, single, [0] * count)

    def coerce(self, values: Sequence[_Value], vector: _VectorType, start: int = 0) -> list[_Value]:
        """Broadcast the scalars among the arguments from position `start` on."""
        return [
            value
            if isinstance(value_type, _VectorType)
            else self.broadcast(self.context.cast(self.builder, value, value_type, vector.dtype), vector.count)
            for value, value_type in zip(values, self.signature.args[start:], strict=False)
        ]

    def call_generic(self, name: str, result_type: _Value, *arguments: _Value) -> _Value:
        vector = arguments[0].type
        return self.call(f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}", result_type, *arguments)


def _define(infer: Callable[..., _Value]) -> Callable[[Callable[..., _Value]], Callable[..., Any]]:
    """Make an operation from its IR emitter. `infer` maps the argument types to the result type."""

    def decorate(emit: Callable[..., _Value]) -> Callable[..., Any]:
        def generate(context: _Value, builder: _Value, signature: _Value, values: _Value) -> _Value:
            return emit(_Emitter(context, builder, signature), *values)

        def resolve(_context: _Value, *arguments: _Value) -> _Value:
            is_index = [name.endswith("index") for name in emit.__code__.co_varnames[1:]]
            return infer(*arguments)(*(types.intp if is_index[i] else a for i, a in enumerate(arguments))), generate

        # Numba matches arguments by the resolver's signature, which must not be variadic.
        resolver = [
            lambda c, a: resolve(c, a),
            lambda c, a, b: resolve(c, a, b),
            lambda c, a, b, d: resolve(c, a, b, d),
            lambda c, a, b, d, e: resolve(c, a, b, d, e),
            lambda c, a, b, d, e, f: resolve(c, a, b, d, e, f),
        ][emit.__code__.co_argcount - 2]
        resolver.__name__, resolver.__doc__ = emit.__name__, emit.__doc__
        operation: Callable[..., Any] = intrinsic(prefer_literal=True)(resolver)
        return operation

    return decorate


def _find_vector(*arguments: _Value) -> _Value:
    """Return the one vector type among `arguments`, or None if there is none or more than one."""
    vectors = {argument for argument in arguments if isinstance(argument, _VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _get_kind(dtype: _Value) -> int:
    """Return 0 for signed integers, 1 for unsigned integers and booleans, 2 for floats."""
    return 2 if isinstance(dtype, types.Float) else 0 if getattr(dtype, "signed", False) else 1


# Memory


@_define(lambda array, _: types.CPointer(array.dtype))
def get_pointer(emitter: _Emitter, array: _Value, index: _Value) -> _Value:
    """Return a pointer to flat element `index`. It indexes like an array, without negative-index wraparound."""
    return emitter.get_address(array, index, emitter.context.get_data_type(emitter.signature.args[0].dtype))


@_define(lambda _, dtype: types.CPointer(dtype.dtype))
def cast_pointer(emitter: _Emitter, array: _Value, _dtype: _Value) -> _Value:
    """Return a pointer to the memory of `array`, with elements of `dtype`."""
    return emitter.get_address(array, I64(0), emitter.context.get_data_type(emitter.signature.return_type.dtype))


@_define(lambda _: types.void)
def keep_alive(_emitter: _Emitter, _array: _Value) -> None:
    """Keep `array` allocated up to this call. Numba frees an array after its last use, and a pointer is not a use."""


@_define(lambda dtype, _: types.CPointer(dtype.dtype))
def allocate_vectors(emitter: _Emitter, _dtype: _Value, _count: _Value) -> _Value:
    """Return a pointer to `count` uninitialized vectors on the stack, valid in the calling function."""
    element = emitter.context.get_data_type(emitter.signature.return_type.dtype)
    memory = cgutils.alloca_once(emitter.builder, element, emitter.signature.args[1].literal_value * LANE_COUNT)
    memory.align = _CACHE_LINE_BYTES
    return memory


@_define(lambda array, _: _VectorType(array.dtype, LANE_COUNT))
def load_vector(emitter: _Emitter, array: _Value, index: _Value) -> _Value:
    """Load `LANE_COUNT` elements from flat `index` of a contiguous array or a pointer."""
    return emitter.load(array, index, emitter.result_type)


@_define(lambda array, _, count: _VectorType(array.dtype, count.literal_value))
def load_lanes(emitter: _Emitter, array: _Value, index: _Value, _count: _Value) -> _Value:
    """Load `count` elements from flat `index`."""
    return emitter.load(array, index, emitter.result_type)


@_define(lambda array, _, vector: types.void if array.dtype == vector.dtype else None)
def store_vector(emitter: _Emitter, array: _Value, index: _Value, vector: _Value) -> None:
    """Store all lanes of `vector`, which has the array's dtype, from flat `index` on."""
    emitter.builder.store(vector, emitter.get_address(array, index, vector.type), align=1)


@_define(lambda array, _, __, count: _VectorType(array.dtype, count.literal_value * 128 // array.dtype.bitwidth))
def load_blocks(emitter: _Emitter, array: _Value, starts: _Value, index: _Value, _count: _Value) -> _Value:
    """Concatenate `count` 16-byte blocks of `array`; block k begins at element `starts[index + k]`."""
    builder, count = emitter.builder, emitter.signature.args[3].literal_value
    block = ir.VectorType(emitter.result_type.element, emitter.result_type.count // count)
    start_type = emitter.context.get_data_type(emitter.signature.args[1].dtype)
    block_starts = [emitter.load(starts, builder.add(index, I64(k)), start_type, 1) for k in range(count)]
    return emitter.concatenate([emitter.load(array, start, block) for start in block_starts])


@_define(lambda *_: types.void)
def transpose_blocks(emitter: _Emitter, source: _Value, starts: _Value, target: _Value) -> None:
    """Set `target[k * LANE_COUNT + lane] = source[starts[lane] + k]` for each element k of a 16-byte block."""
    element = emitter.context.get_data_type(emitter.signature.args[0].dtype)
    start_type = emitter.context.get_data_type(emitter.signature.args[1].dtype)
    size = 8 * BLOCK_BYTES // element.width
    blocks = [
        emitter.load(source, emitter.load(starts, I64(lane), start_type, 1), ir.VectorType(element, size))
        for lane in range(LANE_COUNT)
    ]
    rows = [emitter.concatenate(blocks[row::size]) for row in range(size)]
    interleaved = [lane // size * size + lane % size // 2 + lane % 2 * LANE_COUNT for lane in range(LANE_COUNT)]
    for _ in range(size.bit_length() - 1):
        rows = [
            emitter.shuffle(rows[row], rows[row + size // 2], [lane + half for lane in interleaved])
            for row in range(size // 2)
            for half in (0, size // 2)
        ]
    for k, row in enumerate(rows):
        emitter.builder.store(row, emitter.get_address(target, I64(k * LANE_COUNT), row.type, 2), align=1)


# Construction and conversion


@_define(lambda scalar: _VectorType(types.unliteral(scalar), LANE_COUNT))
def broadcast(emitter: _Emitter, scalar: _Value) -> _Value:
    """Return `LANE_COUNT` copies of `scalar`, in its dtype."""
    return emitter.broadcast(scalar, LANE_COUNT)


@_define(lambda vector, _: vector)
def broadcast_like(emitter: _Emitter, vector: _Value, scalar: _Value) -> _Value:
    """Return a vector of the type of `vector` with `scalar` in every lane."""
    return emitter.coerce([vector, scalar], emitter.signature.return_type)[1]


@_define(lambda vector, dtype: _VectorType(dtype.dtype, vector.count))
def convert(emitter: _Emitter, vector: _Value, _dtype: _Value) -> _Value:
    """Convert each lane to `dtype` (a NumPy scalar type, or an array's or a pointer's), as a C cast does."""
    source, target = emitter.signature.args[0].dtype, emitter.signature.return_type.dtype
    if vector.type == emitter.result_type:
        return vector
    is_wider = target.bitwidth > getattr(source, "bitwidth", 1)
    if isinstance(source, types.Integer) and source.bitwidth < 32 <= target.bitwidth:
        words = ir.VectorType(I32, vector.type.count)
        vector = emitter.instructions.zero_extend(vector, ir.Constant(words, None))
        if source.signed:
            shift = fill_constant(words, 32 - source.bitwidth)
            vector = emitter.builder.ashr(emitter.builder.shl(vector, shift), shift)
        source = types.int32
    names = [
        ["sext" if is_wider else "trunc"] * 2 + ["sitofp"],
        ["zext" if is_wider else "trunc"] * 2 + ["uitofp"],
        ["fptosi", "fptoui", "fpext" if is_wider else "fptrunc"],
    ]
    return getattr(emitter.builder, names[_get_kind(source)][_get_kind(target)])(vector, emitter.result_type)


@_define(lambda vector, dtype: _VectorType(dtype.dtype, vector.count * vector.dtype.bitwidth // dtype.dtype.bitwidth))
def reinterpret(emitter: _Emitter, vector: _Value, _dtype: _Value) -> _Value:
    """Return the same bits as lanes of `dtype`, in little-endian order."""
    return emitter.builder.bitcast(vector, emitter.result_type)


@_define(lambda vector: _VectorType(types.int32, vector.count))
def widen_deinterleaved(emitter: _Emitter, vector: _Value) -> _Value:
    """Return the even lanes, then the odd lanes, as int32. A 16-bit lane becomes the upper half, with no shuffle."""
    builder, count = emitter.builder, vector.type.count
    if vector.type.element == I32:
        return emitter.shuffle(vector, vector, [*range(0, count, 2), *range(1, count, 2)])
    pairs = builder.bitcast(vector, ir.VectorType(I32, count // 2))
    shift, upper_half = (fill_constant(pairs.type, value) for value in (16, -1 << 16))
    return emitter.concatenate([builder.shl(pairs, shift), builder.and_(pairs, upper_half)])


@_define(lambda vector: _VectorType(types.int16, vector.count))
def narrow_interleaved(emitter: _Emitter, vector: _Value) -> _Value:
    """Return the upper halves of int32 lanes: the inverse of `widen_deinterleaved`."""
    builder, (even, odd) = emitter.builder, emitter.split(vector, vector.type.count // 2)
    shift, upper_half = (fill_constant(even.type, value) for value in (16, -1 << 16))
    return builder.bitcast(builder.or_(builder.lshr(even, shift), builder.and_(odd, upper_half)), emitter.result_type)


# Lane permutations


@_define(lambda first, _: _VectorType(first.dtype, 2 * first.count))
def concatenate(emitter: _Emitter, first: _Value, second: _Value) -> _Value:
    """Return the lanes of `first`, then those of `second`."""
    return emitter.concatenate([first, second])


@_define(lambda vector: types.UniTuple(_VectorType(vector.dtype, vector.count // 2), 2))
def split_halves(emitter: _Emitter, vector: _Value) -> _Value:
    """Return the first half of the lanes and the second half."""
    return cgutils.pack_array(emitter.builder, emitter.split(vector, vector.type.count // 2))


@_define(lambda vector: vector)
def deinterleave(emitter: _Emitter, vector: _Value) -> _Value:
    """Return the even lanes, then the odd lanes."""
    count = vector.type.count
    return emitter.shuffle(vector, vector, [*range(0, count, 2), *range(1, count, 2)])


@_define(lambda vector: vector)
def interleave(emitter: _Emitter, vector: _Value) -> _Value:
    """The inverse of `deinterleave`."""
    count = vector.type.count
    return emitter.shuffle(vector, vector, [lane // 2 + lane % 2 * (count // 2) for lane in range(count)])


@_define(lambda vector: vector)
def broadcast_last(emitter: _Emitter, vector: _Value) -> _Value:
    """Return the last lane in every lane."""
    return emitter.shuffle(vector, vector, [vector.type.count - 1] * vector.type.count)


@_define(lambda _, indices: indices)
def shuffle_bytes(emitter: _Emitter, table: _Value, indices: _Value) -> _Value:
    """Look up the low 4 bits of each byte of `indices` in its own 16-byte block of `table`; bit 7 selects 0.

    `table` may be a single block, which then serves all of `indices`.
    """
    table = emitter.shuffle(table, table, [lane % table.type.count for lane in range(indices.type.count)])
    return emitter.instructions.shuffle_bytes(table, indices)


# Arithmetic


@_define(lambda _, if_true, if_false: _find_vector(if_true, if_false))
def select(emitter: _Emitter, condition: _Value, if_true: _Value, if_false: _Value) -> _Value:
    """Choose per lane. One of the alternatives may be a scalar."""
    return emitter.builder.select(condition, *emitter.coerce([if_true, if_false], emitter.signature.return_type, 1))


def _define_binary(description: str, *names: str) -> Callable[..., Any]:
    def emit(emitter: _Emitter, first: _Value, second: _Value) -> _Value:
        vector = emitter.signature.return_type
        name, operands = names[_get_kind(vector.dtype)], emitter.coerce([first, second], vector)
        if isinstance(vector.dtype, types.Float):
            return emitter.builder.select(emitter.builder.fcmp_ordered(name, *operands), *operands)
        return emitter.call_generic(name, emitter.result_type, *operands)

    emit.__doc__ = description
    return _define(_find_vector)(emit)


minimum = _define_binary("The smaller lane; for a NaN, the second operand.", "smin", "umin", "<")
maximum = _define_binary("The larger lane; for a NaN, the second operand.", "smax", "umax", ">")
add_saturating = _define_binary("The integer sum, clamped to the dtype's range.", "sadd.sat", "uadd.sat")


@_define(lambda vector: vector)
def compute_absolute(emitter: _Emitter, vector: _Value) -> _Value:
    """Return the absolute value of signed integer lanes; the most negative value maps to itself."""
    return emitter.call_generic("abs", vector.type, vector, cgutils.false_bit)


@_define(lambda vector: vector)
def compute_square_root(emitter: _Emitter, vector: _Value) -> _Value:
    """Return the correctly rounded square root."""
    return emitter.call_generic("sqrt", vector.type, vector)


@_define(_find_vector)
def multiply_add(emitter: _Emitter, first: _Value, second: _Value, addend: _Value) -> _Value:
    """Return `first * second + addend` for floats, rounded once on CPUs with FMA and twice on others."""
    operands = emitter.coerce([first, second, addend], emitter.signature.return_type)
    return emitter.call_generic("fmuladd", emitter.result_type, *operands)


@_define(_find_vector)
def multiply_high(emitter: _Emitter, first: _Value, second: _Value) -> _Value:
    """Return the upper half of each full integer product: `(first * second) >> 16` for 16-bit lanes."""
    vector = emitter.signature.return_type
    operands = emitter.coerce([first, second], vector)
    if vector.dtype == types.int16:
        return emitter.instructions.multiply_high(*operands)
    return emitter.take_upper_halves(emitter.multiply_wide(*operands, is_signed=vector.dtype.signed))


@_define(lambda first, _: _VectorType(types.int32, first.count // 2))
def multiply_pairs(emitter: _Emitter, first: _Value, second: _Value) -> _Value:
    """Multiply two int16 vectors of at least 8 lanes, and add adjacent products into int32 lanes."""
    return emitter.instructions.multiply_pairs(first, second)


@_define(lambda sums, _, __: sums)
def accumulate_pairs(emitter: _Emitter, sums: _Value, vector: _Value, pair: _Value) -> _Value:
    """Return `sums + multiply_pairs(vector, factors)`, where `factors` repeats the 2 int16 lanes of `pair`."""
    return emitter.instructions.accumulate_pairs(sums, vector, pair)


@_define(lambda vector: vector)
def accumulate_lanes(emitter: _Emitter, vector: _Value) -> _Value:
    """Return the inclusive prefix sums of integer lanes."""
    return emitter.instructions.accumulate_lanes(vector)


@_define(lambda vector: vector.dtype)
def sum_lanes(emitter: _Emitter, vector: _Value) -> _Value:
    """Return the sum of the lanes, added in a fixed order."""
    add = emitter.builder.add if isinstance(vector.type.element, ir.IntType) else emitter.builder.fadd
    while (half := vector.type.count // 2) > 0:
        vector = add(*emitter.split(vector, half))
    return emitter.builder.extract_element(vector, I32(0))


# Bit masks


@_define(lambda _: types.int64)
def pack_bits(emitter: _Emitter, condition: _Value) -> _Value:
    """Return an integer whose bit k is lane k of a boolean vector."""
    return emitter.instructions.pack_bits(condition)


@_define(lambda _: types.int64)
def count_trailing_zeros(emitter: _Emitter, bits: _Value) -> _Value:
    """Return the position of the lowest set bit of an int64, or 64 for 0."""
    return emitter.builder.cttz(bits, cgutils.false_bit)


@_define(lambda _: types.int64)
def count_set_bits(emitter: _Emitter, bits: _Value) -> _Value:
    """Return the number of set bits of an int64."""
    return emitter.builder.ctpop(bits)


# Operators


def _define_operator(functions: Sequence[Any], names: Sequence[str | None], symbol: str | None = None) -> None:
    """`names` are the builder's methods for signed, unsigned and float lanes; comparisons have a `symbol`."""

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        def generic(self, arguments: _Value, _keywords: _Value) -> _Value:
            vector = _find_vector(*arguments)
            if vector is None or len(arguments) != 2 or names[_get_kind(vector.dtype)] is None:
                return None
            result = vector if symbol is None else _VectorType(types.boolean, vector.count)
            return result(*map(types.unliteral, arguments))

    def generate(context: _Value, builder: _Value, signature: _Value, values: _Value) -> _Value:
        vector = _find_vector(*signature.args)
        method = getattr(builder, str(names[_get_kind(vector.dtype)]))
        operands = _Emitter(context, builder, signature).coerce(values, vector)
        return method(*operands) if symbol is None else method(symbol, *operands)

    for function in functions:
        templates.infer_global(function)(type("VectorOperator", (Template,), {}))
        for pattern in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
            lower_builtin(function, *pattern)(generate)


_define_operator([operator.add, operator.iadd], ["add", "add", "fadd"])
_define_operator([operator.sub, operator.isub], ["sub", "sub", "fsub"])
_define_operator([operator.mul, operator.imul], ["mul", "mul", "fmul"])
_define_operator([operator.truediv], [None, None, "fdiv"])
_define_operator([operator.and_, operator.iand], ["and_", "and_", None])
_define_operator([operator.or_, operator.ior], ["or_", "or_", None])
_define_operator([operator.xor], ["xor", "xor", None])
_define_operator([operator.lshift], ["shl", "shl", None])
_define_operator([operator.rshift], ["ashr", "lshr", None])
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator([getattr(operator, _name)], ["icmp_signed", "icmp_unsigned", "fcmp_ordered"], _symbol)
