"""Giving stored pages new numbers, in a way that a run can be killed at any point.

Pages may swap places, so all are first copied to `moving/`. A plan is written there last. From
then on the copies are the truth, and the next run puts them in place if this one does not.
"""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from vllm_deepseek_ocr.schema.results import FIGURES
from vllm_deepseek_ocr.schema.serialize import encoded
from vllm_deepseek_ocr.storage.directory import Directory

STATE = ".pages"
REPLACED = "replaced-{}.json"  # What a new check made of a page's blocks.
_MOVING = f"{STATE}/moving"
_PLAN = "plan.json"


class MovedPage(NamedTuple):
    old_number: int
    number: int
    record: dict[str, Any]


def block_on(number: int, block: str) -> str:
    """Give the id that a block has once its page has this number."""
    return re.sub(r"^p\d+-", f"p{number}-", block)


def move_pages(files: Directory, pages: Iterable[MovedPage], dropped: Iterable[int]) -> None:
    """Store each page under its new number, and delete the dropped ones."""
    gone, names = list(dropped), []
    for folder in (STATE, FIGURES):
        (files / _MOVING / folder).create()
    for one in pages:
        if one.number == one.old_number:
            files.write(f"{STATE}/{one.number}.json", encoded(one.record))
        else:
            gone.append(one.old_number)
            names += _set_aside(files, one)
    (files / _MOVING).write(_PLAN, encoded({"gone": gone, "names": names}))
    finish_moving(files)


def finish_moving(files: Directory) -> None:
    if not files.exists(_MOVING):
        return
    moving = files / _MOVING
    if moving.exists(_PLAN):
        plan = json.loads(moving.read(_PLAN))
        for number in plan["gone"]:
            files.delete(f"{STATE}/{number}.json")
            files.delete(f"{STATE}/{REPLACED.format(number)}")
        for name in plan["names"]:
            files.write(name, moving.read(name))
        moving.delete(_PLAN)
    files.delete_folder(_MOVING)


def _set_aside(files: Directory, one: MovedPage) -> list[str]:
    """Write a page's files to `moving/` under their new names, and list those."""
    page, moving, names = one.record["page"], files / _MOVING, []
    page["number"] = one.number
    for block in page["blocks"]:
        block["id"] = block_on(one.number, block.get("id") or "") or None
        for index, old in enumerate(block.get("images", ())):
            new = old.replace(f"page-{one.old_number}-", f"page-{one.number}-")
            page["markdown"] = page["markdown"].replace(f"![]({old})", f"![]({new})")
            block["images"][index] = new
            files.copy(old, f"{_MOVING}/{new}")
            names.append(new)
    records = {f"{STATE}/{one.number}.json": one.record}
    if files.exists(old := f"{STATE}/{REPLACED.format(one.old_number)}"):
        replaced = json.loads(files.read(old))
        for block in replaced["blocks"]:
            block |= {name: block_on(one.number, block[name]) for name in ("block", "new_block")}
        records[f"{STATE}/{REPLACED.format(one.number)}"] = replaced
    for name, record in records.items():
        moving.write(name, encoded(record))
    return [*names, *records]
