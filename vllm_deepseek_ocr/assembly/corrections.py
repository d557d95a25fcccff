"""What a person corrected. Each correction names the text that it replaces, and fits only that."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace

from vllm_deepseek_ocr.readers import tables
from vllm_deepseek_ocr.schema.blocks import Block
from vllm_deepseek_ocr.schema.results import PageResult
from vllm_deepseek_ocr.schema.serialize import FORMAT_VERSION, encoded

CORRECTIONS = "corrections.json"
_TELLING = 12  # Characters.
_FIELDS = {"page": int, "block": str, "was": str, "text": str}


class CorrectionsError(Exception):
    """The file cannot be used."""


@dataclass(frozen=True)
class Correction:
    page: int
    block: str  # Its id, which a new reading may change.
    was: str
    text: str
    file: str | None = None  # Of its page, in a folder that is one document.


class Corrections:
    def __init__(self, corrections: Iterable[Correction] = ()) -> None:
        """Of two for the same text, the later one counts."""
        self.all = list({(one.page, one.block, one.was): one for one in corrections}.values())
        self.by_page: dict[int, list[Correction]] = defaultdict(list)
        for one in self.all:
            if one.text != one.was:  # Otherwise it takes an earlier one back.
                self.by_page[one.page].append(one)

    def applied(self, page: PageResult) -> tuple[PageResult, list[Correction]]:
        """The corrected page, and its corrections that do not fit."""
        blocks, unfit = list(page.blocks), []
        for one in self.by_page.get(page.number, ()):
            index = _place_of(one, page) if one.file in (None, page.file) else None
            if index is None:
                unfit.append(one)
            elif not _same(page.blocks[index].text, one.text) or _same(one.text, one.was):
                blocks[index] = _corrected(page.blocks[index], one.text)
        return replace(page, blocks=tuple(blocks)), unfit

    def as_json(self) -> bytes:
        return encoded({"format_version": FORMAT_VERSION, "corrections": [*map(asdict, self.all)]})


def read_corrections(content: bytes, file: str = CORRECTIONS) -> list[Correction]:
    try:
        record = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise CorrectionsError(f"{file} is not JSON in Unicode: {error}.") from None
    if not isinstance(record, dict) or not isinstance(record.get("corrections"), list):
        raise CorrectionsError(f'{file} has no list named "corrections".')
    if record.get("format_version", FORMAT_VERSION) not in range(FORMAT_VERSION + 1):
        raise CorrectionsError(f"{file} is from a newer release. Upgrade to use it.")
    for number, one in enumerate(record["corrections"], 1):
        for name, kind in _FIELDS.items():
            if not isinstance(one, dict) or type(one.get(name)) is not kind:
                what = "number" if kind is int else "text"
                raise CorrectionsError(f'Entry {number} of {file} needs a {what} as "{name}".')
    return [
        Correction(**{name: one[name] for name in _FIELDS}, file=str(one.get("file") or "") or None)
        for one in record["corrections"]
    ]


def _place_of(correction: Correction, page: PageResult) -> int | None:
    """Its block, in which a new reading may have the corrected text already."""
    texts = correction.was, correction.text
    for index, block in enumerate(page.blocks):
        if block.id == correction.block and any(_same(block.text, text) for text in texts):
            return index
    for text in texts:  # A short text may well be another block's.
        own = [index for index, block in enumerate(page.blocks) if _same(block.text, text)]
        if len(own) == 1 and len(text) >= _TELLING:
            return own[0]
    return None


def _same(one: str, other: str) -> bool:
    return one.split() == other.split()


def _corrected(block: Block, text: str) -> Block:
    text = text.replace("\r\n", "\n")
    if block.type == "table":
        text = tables.to_html(tables.from_html(text))
    return replace(block, text=text, corrected_from=block.text)
