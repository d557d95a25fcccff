"""What a page itself says. Drafts, orientation, the loop check and repairs all read this."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class ReferenceText:
    """A PDF's own text. A scan has none."""

    text: str = ""
    turn: int | None = None  # Degrees clockwise that make it upright, if it mostly runs one way.

    @cached_property
    def letters(self) -> int:
        return count_letters(self.text)


def count_letters(text: str) -> int:
    return sum(map(str.isalnum, text))
