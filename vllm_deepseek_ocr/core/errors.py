"""What stops a whole run. A bad file or page never does: it is reported with the results."""


class UsageError(ValueError):
    """The arguments are wrong."""


class EngineError(RuntimeError):
    """The engine did not start or has died, or the server cannot be used."""


class StoreError(EngineError):
    """The object store cannot be used."""


class ExportError(ValueError):
    """The model has values that the files cannot hold."""


def first_of(error: BaseException) -> BaseException:
    """Of a group of tasks, the failure that cancelled the rest."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
