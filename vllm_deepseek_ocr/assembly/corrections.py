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
_FIELDS = {"page": int, "block": str, "was": str, "text": str}


class CorrectionsError(Exception):
    """The file cannot be used."""


@dataclass(frozen=True)
class Correction:
    page: int
    block: str  # Its id, which a new reading may change.
    was: str
    text: str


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
            own = [i for i, b in enumerate(page.blocks) if _same(b.text, one.was)]
            named = [index for index in own if page.blocks[index].id == one.block]
            if named or (len(own) == 1 and one.was):
                index = (named or own)[0]
                blocks[index] = _corrected(page.blocks[index], one.text)
            elif not (one.text and any(_same(block.text, one.text) for block in page.blocks)):
                unfit.append(one)
        return replace(page, blocks=tuple(blocks)), unfit

    def as_json(self) -> bytes:
        return encoded({"format_version": FORMAT_VERSION, "corrections": [*map(asdict, self.all)]})


def read_corrections(content: bytes) -> list[Correction]:
    try:
        record = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise CorrectionsError(f"{CORRECTIONS} is not JSON in Unicode: {error}.") from None
    if not isinstance(record, dict) or not isinstance(record.get("corrections"), list):
        raise CorrectionsError(f'{CORRECTIONS} has no list named "corrections".')
    if record.get("format_version", FORMAT_VERSION) not in range(FORMAT_VERSION + 1):
        raise CorrectionsError(f"{CORRECTIONS} is from a newer release. Upgrade to use it.")
    for number, one in enumerate(record["corrections"], 1):
        for name, kind in _FIELDS.items():
            if not isinstance(one, dict) or type(one.get(name)) is not kind:
                what = "number" if kind is int else "text"
                raise CorrectionsError(
                    f'Entry {number} of {CORRECTIONS} needs a {what} as "{name}".'
                )
    return [Correction(**{name: one[name] for name in _FIELDS}) for one in record["corrections"]]


def _same(one: str, other: str) -> bool:
    return one.split() == other.split()


def _corrected(block: Block, text: str) -> Block:
    text = text.replace("\r\n", "\n")
    if block.type == "table":
        text = tables.to_html(tables.from_html(text))
    return replace(block, text=text, corrected_from=block.text)
