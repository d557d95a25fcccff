"""Calls into PDFium for many characters or objects at once.

A page needs thousands of them. Passing plain addresses makes each several times as fast.
"""

import ctypes
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np
import pypdfium2 as pdfium
from numpy.typing import NDArray


def address(handle: Any) -> int:
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


@cache
def _plain(name: str, arguments: int) -> Any:
    function = getattr(pdfium.raw, name)
    is_number = function.restype in (ctypes.c_int, ctypes.c_uint, ctypes.c_double)
    result = function.restype if is_number else ctypes.c_size_t
    return ctypes.PYFUNCTYPE(result, *[ctypes.c_size_t] * arguments)(address(function))


def each(name: str, *arguments: Iterable[int]) -> list[Any]:
    """The results of a function whose arguments are all handles or indices."""
    return [*map(_plain(name, len(arguments)), *arguments)]


def of_characters(name: str, layer: pdfium.PdfTextPage, indices: Iterable[int]) -> list[Any]:
    return each(name, repeat(address(layer.raw)), indices)


def written_by(
    name: str,
    layer: pdfium.PdfTextPage,
    indices: Sequence[int],
    count: int,
    as_struct: bool = False,
) -> NDArray[np.float64]:
    """The `count` numbers that a function writes for each character.

    It takes a pointer to a double for each of them, or else one to a struct of floats.
    """
    values = np.zeros((len(indices), count), np.float32 if as_struct else np.float64)
    start, size = values.ctypes.data, values.itemsize
    firsts = [start] if as_struct else range(start, start + count * size, size)
    places = [range(first, start + values.nbytes, count * size) for first in firsts]
    each(name, repeat(address(layer.raw)), indices, *places)
    return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
