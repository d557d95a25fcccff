"""The errors that stop a whole run, and that of a bad file, which is reported with the results."""

from typing import Literal

FileFault = Literal["empty", "archive", "unknown", "damaged", "needs_password", "wrong_password"]


class BadFileError(ValueError):
    """An input cannot be opened. `fault` lets a program tell why without reading the message."""

    def __init__(self, message: str, fault: FileFault) -> None:
        super().__init__(message, fault)
        self.fault = fault

    def __str__(self) -> str:
        return str(self.args[0])


class UsageError(ValueError):
    """The arguments are wrong."""


class EngineError(RuntimeError):
    """The engine did not start or has died, or the server cannot be used."""


class StoreError(EngineError):
    """The object store cannot be used."""


class ExportError(ValueError):
    """The model has values that the files cannot hold."""


def first_of(error: BaseException) -> BaseException:
    """Return the first exception of a task group, which is the one that cancelled the others."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
