"""What numba cannot say in Python, written as LLVM instructions.

Left to itself, LLVM uses half of an AVX-512 register on Intel, and never asks for memory early.
"""

from collections.abc import Sequence
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BAND = 4  # Rows of weights that are read side by side.
LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8

_INT = ir.IntType(32)
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Asks for the cache line at this index of a contiguous array. It may lie past the end."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        _prefetch(builder, builder.gep(data, [values[1]]))

    return types.void(array, types.intp), generate


@intrinsic(prefer_literal=True)
def multiply_tile(_: Any, rows: Any, x: Any, w: Any, out: Any, m: Any, n: Any, gap: Any) -> Any:
    """Fills `out` for `rows` rows from m, and for the band of outputs n, n + gap, and so on.

    `rows` is a literal, so that every sum has a register. w is (output, pair) of 32-bit words, and
    x is (row, even or odd input, pair). The pairs are a multiple of LANES.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arrays = {
            name: (kind, context.make_array(kind)(context, builder, value))
            for name, kind, value in zip(("x", "w", "out"), (x, w, out), values[1:4], strict=True)
        }
        first_row, first_output, step = values[4:]
        number, pairs = step.type, builder.extract_value(arrays["w"][1].shape, 1)

        def at(name: str, *index: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, *arrays[name], index)

        ms = [builder.add(first_row, number(i)) for i in range(rows.literal_value)]
        ns = [builder.add(first_output, builder.mul(step, number(i))) for i in range(BAND)]
        # Narrower machines also have half as many registers.
        for part in [ns] if LANES == 16 or len(ms) <= 2 else [ns[:2], ns[2:]]:
            inputs = [[at("x", m, number(half), number(0)) for half in (0, 1)] for m in ms]
            sums = _dot_products(builder, inputs, [at("w", n, number(0)) for n in part], pairs)
            for (row, column), total in sums.items():
                builder.store(total, at("out", ms[row], part[column]))

    return types.void(rows, x, w, out, types.intp, types.intp, types.intp), generate


def _dot_products(
    builder: Any, inputs: Sequence[Sequence[Any]], weights: Sequence[Any], pairs: Any
) -> dict[tuple[int, int], Any]:
    """Of each row of inputs with each row of weights. Both are given as pointers."""
    sums = {
        (row, column): cgutils.alloca_once_value(builder, _FLOATS(None))
        for row in range(len(inputs))
        for column in range(len(weights))
    }
    with cgutils.for_range_slice(builder, pairs.type(0), pairs, pairs.type(LANES)) as (k, _):
        for start in weights:  # The next row is the next to be used.
            _prefetch(builder, builder.gep(start, [builder.add(k, pairs)]))
        words = [_load(builder, start, k, _WORDS) for start in weights]
        # A bfloat16 is the upper half of a float32, so a word gives two for a shift and a mask.
        for half, (widen, bits) in enumerate([(builder.shl, 16), (builder.and_, 0xFFFF0000)]):
            ws = [builder.bitcast(widen(word, _WORDS([bits] * LANES)), _FLOATS) for word in words]
            xs = [_load(builder, halves[half], k) for halves in inputs]
            for (row, column), total in sums.items():
                _add_product(builder, total, xs[row], ws[column])
    return {place: _sum_lanes(builder, total) for place, total in sums.items()}


def _load(builder: Any, start: Any, index: Any, kind: Any = _FLOATS) -> Any:
    return builder.load(builder.bitcast(builder.gep(start, [index]), kind.as_pointer()), align=4)


def _add_product(builder: Any, total: Any, x: Any, y: Any) -> None:
    product = builder.fmul(x, y, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


def _sum_lanes(builder: Any, total: Any) -> Any:
    start, name = ir.FloatType()(-0.0), f"llvm.vector.reduce.fadd.v{LANES}f32"
    return _call(builder, name, start.type, [start, builder.load(total)], ["reassoc"])


def _prefetch(builder: Any, address: Any) -> None:
    how = [_INT(0), _INT(2), _INT(1)]  # For reading, into the second-level cache, as data.
    address = builder.bitcast(address, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, *how])


def _call(builder: Any, name: str, result: Any, arguments: Any, flags: Sequence[str] = ()) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, fastmath=flags)
