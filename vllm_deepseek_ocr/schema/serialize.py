"""Results as JSON."""

import json
from dataclasses import asdict
from typing import Any

from vllm_deepseek_ocr.schema.blocks import Block
from vllm_deepseek_ocr.schema.findings import Finding
from vllm_deepseek_ocr.schema.results import Attempt, PageResult, with_ids

FORMAT_VERSION = 1


def page_to_json(page: PageResult) -> dict[str, Any]:
    """Optional fields are left out when they are empty."""
    optional = ("reason", "attempts", "label", "level", "images", "problem")
    return asdict(
        page, dict_factory=lambda items: {k: v for k, v in items if v or k not in optional}
    )


def page_from_json(page: dict[str, Any]) -> PageResult:
    blocks = [
        Block(**b | {"boxes": tuple(map(tuple, b["boxes"])), "images": tuple(b.get("images", ()))})
        for b in page["blocks"]
    ]
    attempts = [Attempt(**a | {"box": tuple(a["box"])}) for a in page.get("attempts", ())]
    findings = [Finding(**f | {"box": tuple(f["box"])}) for f in page.get("findings", ())]
    parts: dict[str, list[Any]] = {"blocks": blocks, "attempts": attempts, "findings": findings}
    fields: dict[str, Any] = page | {name: tuple(part) for name, part in parts.items()}
    return with_ids(PageResult(**fields))


def encoded(value: Any, indent: int | None = None) -> bytes:
    # A name that is not UTF-8 holds lone surrogates, and their escapes are valid JSON.
    return json.dumps(value, ensure_ascii=False, indent=indent).encode(errors="backslashreplace")
