"""The vector operations whose best instructions LLVM does not select by itself, for each instruction set.

`Instructions` has the target-independent form of each. A subclass overrides those that its CPUs have an instruction
for, with the same result in every bit.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, override

from llvmlite import ir

type Value = Any  # An LLVM value or type.

BLOCK_BYTES = 16
"""Byte shuffles and transpositions work within blocks of this size."""
I8, I16, I32, I64 = (ir.IntType(width) for width in (8, 16, 32, 64))


def fill_constant(vector_type: Value, value: int) -> Value:
    """Return the constant vector with `value` in every lane."""
    return ir.Constant(vector_type, [value] * vector_type.count)


class VectorBuilder:
    """Emits lane permutations and calls."""

    def __init__(self, builder: Value) -> None:
        self.builder = builder

    def shuffle(self, first: Value, second: Value, order: Iterable[int]) -> Value:
        lanes = list(order)
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))

    def split(self, vector: Value, count: int) -> list[Value]:
        """Return the consecutive parts of `count` lanes."""
        return [self.shuffle(vector, vector, range(i, i + count)) for i in range(0, vector.type.count, count)]

    def concatenate(self, parts: Sequence[Value]) -> Value:
        while len(parts) > 1:
            parts = [self.shuffle(a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def reinterpret(self, vector: Value, element: Value) -> Value:
        count = vector.type.count * vector.type.element.width // element.width
        return self.builder.bitcast(vector, ir.VectorType(element, count))

    def multiply_wide(self, first: Value, second: Value, *, is_signed: bool = True) -> Value:
        """Return the full products, in lanes of twice the width."""
        extend = self.builder.sext if is_signed else self.builder.zext
        wide_type = ir.VectorType(ir.IntType(2 * first.type.element.width), first.type.count)
        return self.builder.mul(extend(first, wide_type), extend(second, wide_type))

    def take_upper_halves(self, products: Value) -> Value:
        width = products.type.element.width // 2
        shifted = self.builder.lshr(products, fill_constant(products.type, width))
        return self.builder.trunc(shifted, ir.VectorType(ir.IntType(width), products.type.count))

    def call(self, name: str, result_type: Value, *arguments: Value) -> Value:
        function = self.builder.module.globals.get(name) or ir.Function(
            self.builder.module, ir.FunctionType(result_type, [argument.type for argument in arguments]), name
        )
        return self.builder.call(function, arguments)

    def map_parts(self, emit: Callable[..., Value], byte_count: int, *vectors: Value) -> Value:
        """Apply `emit` to each part of `byte_count` bytes of the integer `vectors`, and concatenate the results."""
        parts = [self.split(vector, 8 * byte_count // vector.type.element.width) for vector in vectors]
        return self.concatenate([emit(*arguments) for arguments in zip(*parts, strict=True)])

    def call_per_register(self, name: str, byte_count: int, element: Value, *vectors: Value) -> Value:
        """Apply an intrinsic that maps registers of `byte_count` bytes to one register of `element` lanes."""
        result_type = ir.VectorType(element, 8 * byte_count // element.width)
        return self.map_parts(lambda *parts: self.call(name, result_type, *parts), byte_count, *vectors)


class Instructions(VectorBuilder):
    """See the functions of the same names in `simd.py`. Byte and 16-bit operands are whole 16-byte blocks."""

    register_bytes: ClassVar[int] = BLOCK_BYTES

    def shuffle_bytes(self, table: Value, indices: Value) -> Value:
        builder, zero = self.builder, ir.Constant(indices.type, None)
        with builder.goto_entry_block():
            memory = builder.bitcast(builder.alloca(table.type), I8.as_pointer())
        builder.store(table, builder.bitcast(memory, table.type.as_pointer()))
        values = zero
        for lane in range(indices.type.count):
            index = builder.zext(builder.and_(builder.extract_element(indices, I32(lane)), I8(15)), I32)
            address = builder.gep(memory, [builder.add(index, I32(lane - lane % BLOCK_BYTES))])
            values = builder.insert_element(values, builder.load(address), I32(lane))
        return builder.select(builder.icmp_signed("<", indices, zero), zero, values)

    def multiply_pairs(self, first: Value, second: Value) -> Value:
        products = self.multiply_wide(first, second)
        return self.builder.add(*(self.shuffle(products, products, range(i, first.type.count, 2)) for i in (0, 1)))

    def accumulate_pairs(self, sums: Value, vector: Value, pair: Value) -> Value:
        word = self.reinterpret(pair, I32)
        factors = self.reinterpret(self.shuffle(word, word, [0] * sums.type.count), I16)
        return self.builder.add(sums, self.multiply_pairs(vector, factors))

    def multiply_high(self, first: Value, second: Value) -> Value:
        """For int16 lanes only."""
        return self.take_upper_halves(self.multiply_wide(first, second))

    def zero_extend(self, vector: Value, prototype: Value) -> Value:
        """Widen 8-bit or 16-bit lanes to the int32 lanes of `prototype`, whose value is ignored."""
        return self.builder.zext(vector, prototype.type)

    def accumulate_lanes(self, vector: Value) -> Value:
        count, block_size = vector.type.count, 8 * BLOCK_BYTES // vector.type.element.width
        for size in (1 << exponent for exponent in range(count.bit_length() - 1)):
            if size < block_size:
                shifted = self.shift_blocks(vector, size)
            else:
                order = [lane // size * size - 1 if lane & size else count + lane for lane in range(count)]
                shifted = self.shuffle(vector, ir.Constant(vector.type, None), order)
            vector = self.builder.add(vector, shifted)
        return vector

    def shift_blocks(self, vector: Value, distance: int) -> Value:
        """Move the lanes of each block up by `distance`, and fill with zeros."""
        count, block_size = vector.type.count, 8 * BLOCK_BYTES // vector.type.element.width
        order = [lane - distance if lane % block_size >= distance else count + lane for lane in range(count)]
        return self.shuffle(vector, ir.Constant(vector.type, None), order)

    def pack_bits(self, condition: Value) -> Value:
        return self.builder.zext(self.builder.bitcast(condition, ir.IntType(condition.type.count)), I64)


class _Sse4(Instructions):
    def _call_widest(self, names: dict[int, str], element: Value, first: Value, second: Value) -> Value:
        byte_count = min(self.register_bytes, first.type.count * first.type.element.width // 8)
        return self.call_per_register(f"llvm.x86.{names[byte_count]}", byte_count, element, first, second)

    @override
    def shuffle_bytes(self, table: Value, indices: Value) -> Value:
        names = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}
        return self._call_widest(names, I8, table, indices)

    @override
    def multiply_pairs(self, first: Value, second: Value) -> Value:
        names = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}
        return self._call_widest(names, I32, first, second)


class _Avx2(_Sse4):
    register_bytes = 32


class _Avx512(_Sse4):
    register_bytes = 64


class _RangeCheckedLookup(Instructions):
    """An instruction set whose table lookup gives 0 for every index above 15."""

    def look_up_block(self, table: Value, indices: Value) -> Value:
        raise NotImplementedError

    @override
    def shuffle_bytes(self, table: Value, indices: Value) -> Value:
        masked = self.builder.and_(indices, fill_constant(indices.type, 0x8F))
        return self.map_parts(self.look_up_block, BLOCK_BYTES, table, masked)


class _ArmVectors(_RangeCheckedLookup):
    @override
    def accumulate_pairs(self, sums: Value, vector: Value, pair: Value) -> Value:
        """Two multiply-accumulate instructions by a lane, instead of two multiplications and two additions."""
        for lane in range(2):
            values = self.shuffle(vector, vector, range(lane, vector.type.count, 2))
            sums = self.builder.add(
                sums, self.multiply_wide(values, self.shuffle(pair, pair, [lane] * sums.type.count))
            )
        return sums


class _Neon(_ArmVectors):
    @override
    def look_up_block(self, table: Value, indices: Value) -> Value:
        return self.call("llvm.aarch64.neon.tbl1.v16i8", table.type, table, indices)

    @override
    def multiply_pairs(self, first: Value, second: Value) -> Value:
        def add_pairs(products: Value) -> Value:
            low, high = self.split(products, 4)
            return self.call("llvm.aarch64.neon.addp.v4i32", low.type, low, high)

        return self.map_parts(add_pairs, 2 * BLOCK_BYTES, self.multiply_wide(first, second))


class _Armv7(_ArmVectors):
    @override
    def look_up_block(self, table: Value, indices: Value) -> Value:
        halves = self.split(table, 8)
        return self.map_parts(lambda part: self.call("llvm.arm.neon.vtbl2", part.type, *halves, part), 8, indices)

    def _add_pairs(self, vector: Value) -> Value:
        low, high = self.split(vector, vector.type.count // 2)
        return self.call(f"llvm.arm.neon.vpadd.v{low.type.count}i{low.type.element.width}", low.type, low, high)

    @override
    def multiply_pairs(self, first: Value, second: Value) -> Value:
        return self.map_parts(self._add_pairs, BLOCK_BYTES, self.multiply_wide(first, second))

    @override
    def pack_bits(self, condition: Value) -> Value:
        if condition.type.count != BLOCK_BYTES:
            return super().pack_bits(condition)
        weights = ir.Constant(ir.VectorType(I8, BLOCK_BYTES), [1 << lane % 8 for lane in range(BLOCK_BYTES)])
        sums = self._add_pairs(self.builder.and_(self.builder.sext(condition, weights.type), weights))
        for _ in range(2):
            sums = self._add_pairs(self.concatenate([sums, sums]))
        return self.builder.zext(self.builder.extract_element(self.reinterpret(sums, I16), I32(0)), I64)


class _CortexM7(Instructions):
    @override
    def multiply_pairs(self, first: Value, second: Value) -> Value:
        result, factors = self.reinterpret(first, I32), self.reinterpret(second, I32)
        for lane in map(I32, range(result.type.count)):
            pairs = (self.builder.extract_element(vector, lane) for vector in (result, factors))
            result = self.builder.insert_element(result, self.call("llvm.arm.smuad", I32, *pairs), lane)
        return result

    @override
    def accumulate_pairs(self, sums: Value, vector: Value, pair: Value) -> Value:
        words, factors = self.reinterpret(vector, I32), self.builder.bitcast(pair, I32)
        for lane in map(I32, range(sums.type.count)):
            word, total = (self.builder.extract_element(operand, lane) for operand in (words, sums))
            sums = self.builder.insert_element(sums, self.call("llvm.arm.smlad", I32, word, factors, total), lane)
        return sums


class _Wasm(_RangeCheckedLookup):
    """Engines have one instruction only for shuffles with a common pattern, and need three to build a constant."""

    def _shuffle_blocks(self, first: Value, second: Value, order: Sequence[int]) -> Value:
        """Shuffle the bytes of each pair of blocks, by an intrinsic whose pattern LLVM does not change."""
        block_type, indices = ir.VectorType(I8, BLOCK_BYTES), list(map(I32, order))
        result = self.map_parts(
            lambda *blocks: self.call("llvm.wasm.shuffle", block_type, *blocks, *indices),
            BLOCK_BYTES,
            *(self.reinterpret(vector, I8) for vector in (first, second)),
        )
        return self.builder.bitcast(result, first.type)

    def _blend_halves(self, lower: Value, upper: Value) -> Value:
        """Return the lower half of each 32 bits of `lower`, with the upper half of those of `upper`."""
        return self._shuffle_blocks(lower, upper, [i + BLOCK_BYTES * (i % 4 >= 2) for i in range(BLOCK_BYTES)])

    @override
    def look_up_block(self, table: Value, indices: Value) -> Value:
        return self.call("llvm.wasm.swizzle", table.type, table, indices)

    @override
    def multiply_pairs(self, first: Value, second: Value) -> Value:
        return self.call_per_register("llvm.wasm.dot", BLOCK_BYTES, I32, first, second)

    @override
    def multiply_high(self, first: Value, second: Value) -> Value:
        """Two dot products with alternate lanes zeroed. Engines need 3 x86 instructions for each `extmul`."""
        zero = ir.Constant(second.type, None)
        even = self.multiply_pairs(first, self._blend_halves(second, zero))
        odd = self.multiply_pairs(first, self._blend_halves(zero, second))
        return self.reinterpret(self._blend_halves(self.builder.lshr(even, fill_constant(even.type, 16)), odd), I16)

    @override
    def zero_extend(self, vector: Value, prototype: Value) -> Value:
        """By interleaving zeros. LLVM merges a `zext` with a conversion to float, and then does both per lane."""
        count = vector.type.count
        while (size := vector.type.element.width // 8) < 4:
            padded = self.shuffle(vector, vector, [lane % count for lane in range(max(count, BLOCK_BYTES // size))])
            lower = [i // (2 * size) * size + i % size + i // size % 2 * BLOCK_BYTES for i in range(BLOCK_BYTES)]
            blocks = [
                self._shuffle_blocks(block, ir.Constant(block.type, None), [index + start for index in lower])
                for block in self.split(padded, BLOCK_BYTES // size)
                for start in (0, BLOCK_BYTES // 2)
            ]
            vector = self.split(self.reinterpret(self.concatenate(blocks), ir.IntType(16 * size)), count)[0]
        return vector

    @override
    def shift_blocks(self, vector: Value, distance: int) -> Value:
        if vector.type.count * vector.type.element.width < 8 * BLOCK_BYTES:
            return super().shift_blocks(vector, distance)
        start = BLOCK_BYTES - distance * vector.type.element.width // 8
        return self._shuffle_blocks(ir.Constant(vector.type, None), vector, range(start, start + BLOCK_BYTES))

    @override
    def pack_bits(self, condition: Value) -> Value:
        builder, bits, count = self.builder, I64(0), min(condition.type.count, BLOCK_BYTES)
        lanes = ir.VectorType(ir.IntType(8 * BLOCK_BYTES // count), count)
        for index, part in enumerate(self.split(condition, count)):
            mask = self.call(f"llvm.wasm.bitmask.v{count}i{lanes.element.width}", I32, builder.sext(part, lanes))
            bits = builder.or_(bits, builder.shl(builder.zext(mask, I64), I64(index * count)))
        return bits


INSTRUCTION_SETS: dict[str, type[Instructions]] = {
    "generic": Instructions,
    "sse4": _Sse4,
    "avx2": _Avx2,
    "avx512": _Avx512,
    "neon": _Neon,
    "armv7": _Armv7,
    "cortex-m7": _CortexM7,
    "wasm": _Wasm,
}
"""By the levels of `targets.py`."""


def find_level(triple: str, features: str) -> str:
    """Return the level of a host. Every AArch64 CPU has NEON, although LLVM may not list it."""
    if triple.startswith(("aarch64", "arm64")):
        return "neon"
    levels = {"+avx512bw": "avx512", "+avx2": "avx2", "+ssse3": "sse4"}
    return next((level for feature, level in levels.items() if feature in features.split(",")), "generic")


class DeferredInstructions(VectorBuilder):
    """Emits each operation of `Instructions` as a call of an undefined function, which `declarations` receives."""

    def __init__(self, builder: Value, declarations: dict[str, tuple[str, Value]]) -> None:
        super().__init__(builder)
        self._declarations = declarations

    def __getattr__(self, operation: str) -> Callable[..., Value]:
        def emit(*arguments: Value) -> Value:
            argument_types = [argument.type for argument in arguments]
            # The target-independent form, emitted into a scratch function, tells the result type.
            scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), argument_types), operation)
            result = getattr(Instructions(ir.IRBuilder(scratch.append_basic_block())), operation)(*scratch.args)
            name = f"{operation}({', '.join(map(str, argument_types))})"
            self._declarations[name] = operation, ir.FunctionType(result.type, argument_types)
            return self.call(name, result.type, *arguments)

        return emit
