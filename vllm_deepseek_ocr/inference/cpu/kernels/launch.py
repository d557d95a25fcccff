"""Letting a plain function be launched like a Triton kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Grid = tuple[int, ...]
Ints = NDArray[np.integer[Any]]


class RareCase(Exception):
    """Raised by a replacement, before it writes anything, to leave a launch to the original."""


class Replacement:
    """Turns a launch, `kernel[grid](...)`, into a call, `function(grid, **arguments)`.

    Arguments have the kernel's names in lower case, without any `_ptr`. Integer tensors become
    NumPy views, which are far quicker to index one value at a time.
    """

    def __init__(self, original: Any, function: Callable[..., None]) -> None:
        self.original = original
        self.function = function

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        return partial(self, grid)

    def __call__(self, grid: Grid, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(self.original.arg_names, args, strict=False)) | kwargs
        arguments = {
            name.lower().removesuffix("_ptr"): _unwrapped(value) for name, value in given.items()
        }
        try:
            self.function(grid, **arguments)
        except RareCase:
            self.original[grid](*args, **kwargs)


def _unwrapped(value: Any) -> Any:
    is_integers = isinstance(value, Tensor) and not value.is_floating_point()
    return value.numpy() if is_integers else value
