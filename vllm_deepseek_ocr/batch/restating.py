"""Finding today's place of a correction that was made on an earlier state of its document.

Since then its page may have moved, been checked again or been read again.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache

from vllm_deepseek_ocr.assembly.corrections import Correction, on_its_block
from vllm_deepseek_ocr.assembly.merging import Replacement, carried_over
from vllm_deepseek_ocr.schema.results import PageResult
from vllm_deepseek_ocr.schema.serialize import FORMAT_VERSION, encoded
from vllm_deepseek_ocr.storage.directory import Directory
from vllm_deepseek_ocr.storage.moving import REPLACED, STATE, block_on
from vllm_deepseek_ocr.storage.results import stored_pages
from vllm_deepseek_ocr.storage.versions import Versions

_DAMAGED_OR_MISSING = (OSError, ValueError, KeyError, TypeError)


def note_replacements(files: Directory, number: int, blocks: Sequence[Replacement]) -> None:
    """Record what a new check made of a page's blocks, for corrections that name the old ones."""
    if blocks:
        record = {"format_version": FORMAT_VERSION, "blocks": [*map(asdict, blocks)]}
        (files / STATE).write(REPLACED.format(number), encoded(record))


class Restater:
    def __init__(self, files: Directory, versions: Versions) -> None:
        self._files, self._versions = files, versions
        self._stored = lru_cache(64)(self._read)

    def restated(self, one: Correction, version: str, is_sure: bool = False) -> Correction:
        """Restate a correction whose page is counted in this version of the input.

        With `is_sure`, it is known to have been on that page, whatever its file was called.
        """
        one = self._on_its_page(one, one.version or version, is_sure and not one.version)
        page, replaced = self._stored(one.page)
        if page is None or one.version:
            return one
        if one.made_on is not None:
            made_on = carried_over(replace(one, text=one.made_on), page, replaced).text
            one = replace(one, made_on=made_on)
        one = carried_over(one, page, replaced)
        return on_its_block(one, page) or one

    def fits(self, one: Correction) -> bool:
        page, _ = self._stored(one.page)
        return bool(page and on_its_block(one, page))

    def _on_its_page(self, one: Correction, version: str, is_sure: bool) -> Correction:
        moves = self._versions.moves(version)
        move = (moves or {}).get(one.page)
        if move and (is_sure or one.file in (None, "", move.file, move.old_file)):
            number, file = move.number, move.file
        elif not is_sure and one.file and (only := self._versions.only_page_of(one.file)):
            number, file = only, one.file
        else:
            is_placed = moves is None and version in self._versions.all
            return replace(one, version=None if is_placed else version)
        return replace(one, page=number, block=block_on(number, one.block), file=file, version=None)

    def _read(self, number: int) -> tuple[PageResult | None, list[Replacement]]:
        page, replaced = None, []
        with suppress(*_DAMAGED_OR_MISSING):
            [page] = stored_pages(self._files, [number])
            blocks = json.loads((self._files / STATE).read(REPLACED.format(number)))["blocks"]
            replaced = [Replacement(**one) for one in blocks]
        return page, replaced
