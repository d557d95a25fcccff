"""Keeping Python's garbage collector from going through vLLM's modules again and again.

Importing vLLM makes over a million objects that are never freed. Looking for garbage among them
would take a third of an engine's start.
"""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from vllm_deepseek_ocr.core.processes import parent_command

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_importing = ExitStack()


@contextmanager
def collecting_seldom() -> Iterator[None]:
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def begin_engine_imports() -> None:
    """Collect seldom, if this is a process of an engine that one of our commands started."""
    if parent_command():
        _importing.enter_context(collecting_seldom())


def end_engine_imports() -> None:
    """In such a process, collect as usual again, but never among the objects made so far."""
    if parent_command():
        gc.freeze()
        _importing.close()
