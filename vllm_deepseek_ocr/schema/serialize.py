"""Results as JSON."""

import hashlib
import json
from dataclasses import asdict
from typing import Any

from vllm_deepseek_ocr.schema.blocks import Block, Box
from vllm_deepseek_ocr.schema.findings import Finding
from vllm_deepseek_ocr.schema.links import Link
from vllm_deepseek_ocr.schema.results import Attempt, PageResult, with_ids

FORMAT_VERSION = 1
_OPTIONAL = ("reason", "attempts", "links", "file", "model", "label", "level", "images", "problem")


def page_to_json(page: PageResult) -> dict[str, Any]:
    """Optional fields are left out when they are empty."""
    return asdict(page, dict_factory=_without_empty)


def _without_empty(items: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {name: value for name, value in items if value or name not in _OPTIONAL}
    if fields.get("corrected_from", "") is None:
        del fields["corrected_from"]
    return fields


def page_from_json(page: dict[str, Any]) -> PageResult:
    blocks = [Block(**b | {"images": tuple(b.get("images", ()))}) for b in page["blocks"]]
    attempts = [Attempt(**a | {"box": Box(*a["box"])}) for a in page.get("attempts", ())]
    findings = [Finding(**one) for one in page.get("findings", ())]
    links = [Link(**one) for one in page.get("links", ())]
    parts: dict[str, list[Any]] = {"blocks": blocks, "attempts": attempts, "findings": findings}
    parts["links"] = links
    fields: dict[str, Any] = page | {name: tuple(part) for name, part in parts.items()}
    return with_ids(PageResult(**fields))


def encoded(value: Any, indent: int | None = None) -> bytes:
    # A name that is not UTF-8 holds lone surrogates, and their escapes are valid JSON.
    return json.dumps(value, ensure_ascii=False, indent=indent).encode(errors="backslashreplace")


def digest(*values: Any) -> str:
    """Give a key for these values. Stored results hold such keys, so this must never change."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
