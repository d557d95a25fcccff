"""What users write to get drafts."""

import re
from collections.abc import Mapping
from typing import Any

METHOD = "text_layer"
SCHEDULER = "vllm_deepseek_ocr.drafts.scheduler.make_scheduler"
NO_DRAFTS = "no_drafts"  # A request's extra argument.
DEFAULT_WIDTH = 4  # The widest. docs/performance.md has the figures behind this.
MAX_DRAFT_CHARACTERS = 65_536


def read_draft_text(extra_args: Mapping[str, Any] | None) -> str:
    text = (extra_args or {}).get("draft_text")
    if text is None:
        return ""
    if not isinstance(text, str):
        raise ValueError(f"draft_text must be a string, not a {type(text).__name__}.")
    if len(text) > MAX_DRAFT_CHARACTERS:
        raise ValueError(
            f"draft_text has {len(text):,} characters, over the limit of "
            f"{MAX_DRAFT_CHARACTERS:,}. Send the text of this one page."
        )
    if re.search("[\ud800-\udfff]", text):
        raise ValueError("draft_text is not valid Unicode: it has half of a surrogate pair.")
    return text
