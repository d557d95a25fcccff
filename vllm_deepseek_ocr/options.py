"""Declaring an option once: as a dataclass's field, which also describes its flag."""

from dataclasses import dataclass, field, fields
from typing import Any, Self, TypeVar

from vllm_deepseek_ocr.errors import UsageError

T = TypeVar("T")


def option(
    default: T, help: str, *, group: str | None = None, is_secret: bool = False, **flag: Any
) -> T:
    """`group` is a heading of --help, and `flag` holds further arguments for argparse."""
    metadata = {"group": group, "flag": {"help": help, **flag}}
    return field(default=default, repr=not is_secret, metadata=metadata)


def limit(default: T, help: str, kind: type, metavar: str) -> T:
    """An option that is a positive number."""
    help += "" if default is None else " (default: %(default)s)"
    return option(default, help, group="limits", type=kind, metavar=metavar)


@dataclass(frozen=True, kw_only=True)
class OptionSet:
    def __post_init__(self) -> None:
        for name in (f.name for f in fields(self) if f.metadata.get("group") == "limits"):
            if (value := getattr(self, name)) is not None and not 0 < value <= 10**6:
                raise UsageError(
                    f"{flag_of(name)} must be above 0 and at most a million, not {value}."
                )

    @classmethod
    def taken_from(cls, arguments: object) -> Self:
        """From anything that has these attributes, such as a parsed command line."""
        return cls(**{f.name: getattr(arguments, f.name) for f in fields(cls)})


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"
