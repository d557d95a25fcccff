"""A SIMD register of LANES float32 values as a numba type, so that loops can use whole registers.

Left to itself, LLVM uses half of an AVX-512 register on Intel, has no vector `exp`, and never
prefetches. The `emit_` functions write LLVM instructions. Each `@intrinsic` makes one callable from
compiled code, without its first parameter: it returns a signature and a code generator.

Arrays here are contiguous, an index counts from an array's start whatever its shape, and uint16
stands for bfloat16, which NumPy lacks. A uint32 is a pair of those, and loads and stores as it is.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

from vllm_deepseek_ocr.inference.cpu.loops.jit import compiled

LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
LINE_BYTES = 64
# Whether to multiply pairs of bfloat16. That doubles the rate on AMD, and is untried on Intel.
_, _CPU, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
MULTIPLIES_PAIRS = LANES == 16 and _CPU.startswith("znver") and "+avx512bf16" in _FEATURES

_INT = ir.IntType(32)
FLOATS, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)


class _Register(types.Type):
    pass


_register = _Register(name="float32 register")


@register_model(_Register)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


def emit_load(builder: Any, address: Any, dtype: Any) -> Any:
    """Load LANES values of float32, bfloat16 or int8, and convert them to float32."""
    stored = ir.VectorType(ir.IntType(dtype.bitwidth), LANES)
    values = builder.load(builder.bitcast(address, stored.as_pointer()), align=1)
    if dtype == types.int8:
        return builder.sitofp(values, FLOATS)
    if dtype == types.uint16:  # A bfloat16 is the upper half of a float32.
        values = builder.shl(builder.zext(values, _WORDS), _WORDS(16))
    return builder.bitcast(values, FLOATS)


def emit_store(builder: Any, address: Any, dtype: Any, values: Any) -> None:
    if dtype == types.uint16:  # Round to bfloat16: to the nearest, with ties to even.
        words = builder.bitcast(values, _WORDS)
        half = builder.add(builder.and_(builder.lshr(words, _WORDS(16)), _WORDS(1)), _WORDS(0x7FFF))
        rounded = builder.lshr(builder.add(words, half), _WORDS(16))
        values = builder.trunc(rounded, ir.VectorType(ir.IntType(16), LANES))
    builder.store(values, builder.bitcast(address, values.type.as_pointer()), align=1)


def emit_broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(FLOATS(None), value, _INT(0))
    return builder.shuffle_vector(first, first, _WORDS(None))


def emit_total(builder: Any, values: Any) -> Any:
    start, name = ir.FloatType()(-0.0), f"llvm.vector.reduce.fadd.v{LANES}f32"
    return _call(builder, name, start.type, [start, values], ["reassoc"])


def emit_pair_products(builder: Any, sums: Any, x: Any, y: Any) -> Any:
    """Add to each lane's sum the two products of its pairs. This needs MULTIPLIES_PAIRS."""
    pairs = [builder.bitcast(register, _WORDS) for register in (x, y)]
    return _call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, [sums, *pairs])


def emit_prefetch(builder: Any, address: Any) -> None:
    how = [_INT(0), _INT(2), _INT(1)]  # For reading, into the second-level cache, as data.
    address = builder.bitcast(address, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, *how])


def _call(builder: Any, name: str, result: Any, arguments: Any, flags: Sequence[str] = ()) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, fastmath=flags)


def _at_index(array: Any, emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a code generator that calls `emit` with the address of `array[index]`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return emit(builder, builder.gep(data, [values[1]]), array.dtype, *values[2:])

    return generate


def _on_values(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, values: emit(builder, *values)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    return _register(array, types.intp), _at_index(array, emit_load)


@intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> Any:
    return types.void(array, types.intp, _register), _at_index(array, emit_store)


@intrinsic
def fetch_and_add(_: Any, array: Any, index: Any) -> Any:
    """Atomically add one to an int64 of an array, and return its old value."""

    def emit(builder: Any, address: Any, _: Any) -> Any:
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "monotonic")

    return types.int64(array, types.intp), _at_index(array, emit)


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    return _register(types.float32), _on_values(emit_broadcast)


@intrinsic
def total(_: Any, values: Any) -> Any:
    return types.float32(_register), _on_values(emit_total)


@intrinsic
def largest(_: Any, values: Any) -> Any:
    def emit(builder: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fmax.v{LANES}f32"
        return _call(builder, name, ir.FloatType(), [values], ["nnan"])

    return types.float32(_register), _on_values(emit)


@intrinsic
def larger(_: Any, x: Any, y: Any) -> Any:
    """Return the larger value in each lane. A NaN in x stays."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", y, x), y, x)

    return _register(_register, _register), _on_values(emit)


@intrinsic
def paired(_: Any, first: Any, second: Any) -> Any:
    """Round both to bfloat16, as a pair in each lane. This needs MULTIPLIES_PAIRS."""

    def emit(builder: Any, first: Any, second: Any) -> Any:
        name, kind = "llvm.x86.avx512bf16.cvtne2ps2bf16.512", ir.VectorType(ir.IntType(16), 32)
        both = _call(builder, name, kind, [second, first])  # All of the first, then the second.
        order = ir.VectorType(_INT, 32)([i // 2 + i % 2 * LANES for i in range(32)])
        return builder.bitcast(builder.shuffle_vector(both, both, order), FLOATS)

    return _register(_register, _register), _on_values(emit)


@intrinsic
def _as_exponent(_: Any, values: Any) -> Any:
    """Shift each value's lowest bits to where a float32 has its exponent, giving a power of two."""

    def emit(builder: Any, values: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(values, _WORDS), _WORDS(23)), FLOATS)

    return _register(_register), _on_values(emit)


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, x: Any, y: Any) -> Any:
        def emit(builder: Any, x: Any, y: Any) -> Any:
            return getattr(builder, instruction)(x, y, flags=["contract"])

        return _register(_register, _register), _on_values(emit)

    overload(operation)(lambda x, y: (lambda x, y: apply(x, y)) if x == y == _register else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")

# Adding this rounds a number to an integer, which ends up in the lowest bits, plus float32's bias.
_ROUNDING = 1.5 * 2**23 + 127
_LEAST = -60.0  # Lower values count as this, or their products would be denormal and slow.
_LN2_HIGH = 355 / 512  # ln 2 is split in two, and this part is short enough for exact products.
_LN2_LOW = np.log(2) - _LN2_HIGH


@compiled
def exp(x: Any) -> Any:
    """Return e**x in each lane, for x up to 88, as a power of two times a Taylor series."""
    x = larger(x, broadcast(_LEAST))
    rounded = x * broadcast(1 / np.log(2)) + broadcast(_ROUNDING)
    twos = rounded - broadcast(_ROUNDING)
    rest = x - twos * broadcast(_LN2_HIGH) - twos * broadcast(_LN2_LOW)
    series = broadcast(1 / 720)
    for term in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * rest + broadcast(term)
    return series * _as_exponent(rounded)
