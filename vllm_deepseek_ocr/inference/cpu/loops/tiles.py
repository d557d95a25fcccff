"""Small matrix products (tiles) whose running sums all stay in SIMD registers.

They are written as LLVM instructions, since numba cannot be told to give each element of a small
array its own register. A tile's size is a compile-time literal, hence the `if` for each size.
"""

from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from vllm_deepseek_ocr.inference.cpu.loops import lanes
from vllm_deepseek_ocr.inference.cpu.loops.jit import Floats, compiled
from vllm_deepseek_ocr.inference.cpu.loops.lanes import FLOATS, LANES

BAND = 4  # A band is this many rows of a matrix, which are read side by side.
PAIR = 2 * LANES
_HAS_32_REGISTERS = LANES == 16
WIDE = 4 if _HAS_32_REGISTERS else 3  # The registers of sums for each row of a band.


@compiled
def fill_products(
    x: Floats, w: NDArray, out: Floats, outputs: tuple[int, int], part: int, parts: int
) -> None:
    """Set `out = x @ w.T` for one part of a range of outputs. x is a multiple of LANES wide."""
    # A band's rows lie far apart, so that each continues its own sequential read of memory.
    first, last = outputs
    bands, spare = divmod(last - first, BAND)
    for index in range((bands + spare) * part // parts, (bands + spare) * (part + 1) // parts):
        n, gap = (first + index, bands) if index < bands else (last - 1 + bands - index, 0)
        for m in range(0, len(x), 5):
            if len(x) - m == 1:
                _multiply_tile(1, x, w, out, m, n, gap)
            elif len(x) - m == 2:
                _multiply_tile(2, x, w, out, m, n, gap)
            elif len(x) - m == 3:
                _multiply_tile(3, x, w, out, m, n, gap)
            elif len(x) - m == 4:
                _multiply_tile(4, x, w, out, m, n, gap)
            else:
                _multiply_tile(5, x, w, out, m, n, gap)


@compiled
def add_products(a: Floats, b: NDArray, out: Floats) -> None:
    """Compute `out += a @ b` for a few rows. b is a multiple of PAIR wide."""
    for n in range(0, out.shape[1], PAIR):
        for m in range(0, len(a), 5):
            if len(a) - m == 1:
                add_tile(1, 2, a, b, out, m, n)
            elif len(a) - m == 2:
                add_tile(2, 2, a, b, out, m, n)
            elif len(a) - m == 3:
                add_tile(3, 2, a, b, out, m, n)
            elif len(a) - m == 4:
                add_tile(4, 2, a, b, out, m, n)
            else:
                add_tile(5, 2, a, b, out, m, n)


@intrinsic(prefer_literal=True)
def _multiply_tile(_: Any, rows: Any, x: Any, w: Any, out: Any, m: Any, n: Any, gap: Any) -> Any:
    """Set `out = x @ w.T` for `rows` rows from m, and the BAND outputs n, n + gap, and so on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        at = _addresses(context, builder, {"x": x, "w": w, "out": out}, values[1:4])
        _, inputs = _shape(context, builder, w, values[2])
        first_row, first_output, step = values[4:]
        number = step.type
        ms = [builder.add(first_row, number(i)) for i in range(rows.literal_value)]
        ns = [builder.add(first_output, builder.mul(step, number(i))) for i in range(BAND)]
        for part in [ns] if _HAS_32_REGISTERS or len(ms) <= 2 else [ns[:2], ns[2:]]:
            sums = _accumulators(builder, [[FLOATS(None)] * len(part)] * len(ms))
            with cgutils.for_range_slice(builder, number(0), inputs, number(LANES)) as (k, _):
                for n in part:
                    lanes.emit_prefetch(builder, at("w", n, _prefetch_column(builder, k, inputs)))
                ws = [lanes.emit_load(builder, at("w", n, k), w.dtype) for n in part]
                xs = [lanes.emit_load(builder, at("x", m, k), x.dtype) for m in ms]
                _accumulate(builder, sums, xs, ws)
            for (row, column), total in sums.items():
                result = lanes.emit_total(builder, builder.load(total))
                builder.store(result, at("out", ms[row], part[column]))

    return types.void(rows, x, w, out, types.intp, types.intp, types.intp), generate


@intrinsic(prefer_literal=True)
def add_tile(_: Any, rows: Any, registers: Any, a: Any, b: Any, out: Any, m: Any, n: Any) -> Any:
    """Compute `out += a @ b` for `rows` rows from m, and `registers` * LANES columns from n.

    If a and b are uint32, each element is a pair of bfloat16 along the axis that is summed over.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        at = _addresses(context, builder, {"a": a, "b": b, "out": out}, values[2:5])
        (depth, columns), number = _shape(context, builder, b, values[3]), values[5].type
        ms = [builder.add(values[5], number(i)) for i in range(rows.literal_value)]
        ns = [builder.add(values[6], number(i * LANES)) for i in range(registers.literal_value)]
        before = [[lanes.emit_load(builder, at("out", m, n), out.dtype) for n in ns] for m in ms]
        sums = _accumulators(builder, before)
        with cgutils.for_range(builder, depth) as loop:
            k = loop.index
            for n in ns if b.layout != "C" else ():  # A slice of the KV cache.
                lanes.emit_prefetch(builder, at("b", k, _prefetch_column(builder, n, columns)))
            bs = [lanes.emit_load(builder, at("b", k, n), b.dtype) for n in ns]
            words = [builder.bitcast(builder.load(at("a", m, k)), FLOATS.element) for m in ms]
            factors = [lanes.emit_broadcast(builder, word) for word in words]
            accumulate = _accumulate_pairs if a.dtype == types.uint32 else _accumulate
            accumulate(builder, sums, factors, bs)
        for (row, column), total in sums.items():
            address = at("out", ms[row], ns[column])
            lanes.emit_store(builder, address, out.dtype, builder.load(total))

    return types.void(rows, registers, a, b, out, types.intp, types.intp), generate


def _prefetch_column(builder: Any, column: Any, width: Any) -> Any:
    """Return the column two row lengths on in memory: later weights, or the next head's keys."""
    return builder.add(column, builder.add(width, width))


def _shape(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    return cgutils.unpack_tuple(builder, context.make_array(kind)(context, builder, value).shape)


def _addresses(context: Any, builder: Any, kinds: dict[str, Any], values: Sequence[Any]) -> Any:
    """Return a function that emits the address of an element, given an array's name and index."""
    arrays = {
        name: (kind, context.make_array(kind)(context, builder, value))
        for (name, kind), value in zip(kinds.items(), values, strict=True)
    }
    return lambda name, *index: cgutils.get_item_pointer(context, builder, *arrays[name], index)


def _accumulators(builder: Any, starts: Sequence[Sequence[Any]]) -> dict[tuple[int, int], Any]:
    return {
        (row, column): cgutils.alloca_once_value(builder, start)
        for row, line in enumerate(starts)
        for column, start in enumerate(line)
    }


def _accumulate_pairs(builder: Any, sums: Any, rows: Sequence[Any], columns: Sequence[Any]) -> None:
    for (row, column), total in sums.items():
        more = lanes.emit_pair_products(builder, builder.load(total), rows[row], columns[column])
        builder.store(more, total)


def _accumulate(builder: Any, sums: Any, rows: Sequence[Any], columns: Sequence[Any]) -> None:
    for (row, column), total in sums.items():
        product = builder.fmul(rows[row], columns[column], flags=["contract"])
        builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
