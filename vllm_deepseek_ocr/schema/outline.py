"""What a file says of its own structure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bookmark:
    title: str
    depth: int  # From 0.
    page: int


@dataclass(frozen=True)
class Outline:
    title: str = ""
    bookmarks: tuple[Bookmark, ...] = ()
