"""The errors that stop a whole run. A bad file or page is reported with the results instead."""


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
