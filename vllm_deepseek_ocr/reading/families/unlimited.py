"""Baidu's Unlimited-OCR and Unlimited-OCR-2, which each label blocks in their own way."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.imaging.modes import UNLIMITED, UNLIMITED2, Options, family_of
from vllm_deepseek_ocr.core.prompts import UNLIMITED2_WORDING, UNLIMITED_WORDING
from vllm_deepseek_ocr.core.schema import Block, BlockType
from vllm_deepseek_ocr.reading.families import deepseek
from vllm_deepseek_ocr.reading.families.markdown import read_markdown

_TYPES: dict[str, BlockType] = {
    "title": "heading",
    "header": "page_header",
    **dict.fromkeys(("footer", "page_number"), "page_footer"),
    **dict.fromkeys(("image", "figure", "chart", "seal"), "figure"),
    **dict.fromkeys(("image_caption", "table_caption", "code_caption"), "caption"),
    **dict.fromkeys(("image_footnote", "table_footnote", "page_footnote"), "footnote"),
    "table": "table",
    "equation": "formula",
    "code": "code",
}
# "<|det|>title [1, 2, 3, 4]<|/det|>", or "<BLOCK>title<LEVEL1>[1,2,3,4]<FORK>". A server that
# drops special tokens leaves the label and the box at the start of a line.
_HEAD = re.compile(
    r"(?:<\|det\|>|<BLOCK>|^(?=[a-z_]{4,20} ?\[\d{1,4}(?:, ?\d{1,4}){3}\]))"
    r"(?P<label>[a-z_]{0,30}+)(?P<rest>(?: ?(?:<LEVEL\d>|\[[-\d, ]{0,60}+(?:\]|\Z))){0,8}+)"
    r"(?:<\|/det\|>|<FORK>)?",
    re.MULTILINE,
)
_TAGS = re.compile(r"</?(?:PAGE|FORK|MERGE|LEVEL\d)>|\A\s*+\[Non-Text\]\s*+\Z")


def parse(raw: str, size: Size, task: str) -> list[Block]:
    before, *parts = _HEAD.split(raw.removeprefix("\ufeff").replace("\r\n", "\n"))
    blocks = read_markdown(_cleaned(before))
    for label, rest, text in zip(*[iter(parts)] * 3, strict=True):
        # These prefixes mark a block that continues another, which assembly finds for itself.
        kind = _TYPES.get(re.sub("^(?:cross|append)_", "", label), "text")
        boxes = deepseek.boxes_in(re.sub(r"<LEVEL\d>", "", rest), size)
        level = re.search(r"<LEVEL([1-6])>", rest)
        for block in deepseek.labelled(kind, label, boxes, _cleaned(text)):
            if block.type == "heading" and kind == "heading":
                block = replace(block, level=int(level[1]) if level else 2)
            if block.text or block.type in ("figure", "table"):  # Others are a list's empty frame.
                blocks.append(block)
    return blocks


def _cleaned(text: str) -> str:
    return _TAGS.sub("", deepseek.without_tags(text))


def _is_second(config: Mapping[str, Any]) -> bool:
    """Whether a config is Unlimited-OCR-2's, which names the first model's architecture."""
    is_unlimited = UNLIMITED.architecture in (config.get("architectures") or ())
    return is_unlimited and family_of(config) is UNLIMITED2


FAMILY = replace(
    deepseek.FAMILY,
    name="unlimited-ocr",
    models="unlimited-ocr(?!-?2)",
    publisher="baidu",
    architecture="UnlimitedOCRForCausalLM",
    prompts={"markdown": UNLIMITED_WORDING.task},
    prompt_for=None,
    processor=lambda model: Options(UNLIMITED),
    parse=parse,
)
FAMILY_2 = replace(
    FAMILY,
    name="unlimited-ocr-2",
    models="unlimited-ocr-?2",
    architecture="UnlimitedOCR2TextForCausalLM",  # vLLM's name for its decoder.
    owns_config=_is_second,
    prompts={"markdown": UNLIMITED2_WORDING.task},
    processor=lambda model: Options(UNLIMITED2),
    suits_drafts=False,  # Its attention picks the pages to look at token by token.
)
