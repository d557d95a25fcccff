"""A PDF's links to other places."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from vllm_deepseek_ocr.schema.blocks import Box

_HARMLESS = re.compile(r"(?:https?|ftp)://[^/]|(?:mailto|tel):.", re.IGNORECASE)
_LONGEST = 4000


@dataclass(frozen=True)
class Link:
    url: str
    box: Box
    text: str = ""  # What the PDF prints there.
    follows: str = ""  # And just before, which tells one "here" from another.

    def __post_init__(self) -> None:
        object.__setattr__(self, "box", Box._make(self.box))


def safe_url(address: str) -> str | None:
    """With nothing in it that could end a link or an attribute. None for a script or a file."""
    address = re.sub(r"\A(?=www\.)", "http://", address.strip())
    if not _HARMLESS.match(address) or len(address) > _LONGEST:
        return None
    return quote(address, safe="%/:?#[]@!$&'()*+,;=", errors="replace")
