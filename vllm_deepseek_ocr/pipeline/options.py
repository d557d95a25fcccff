"""The options that `convert` and `serve` share."""

from dataclasses import dataclass

from vllm_deepseek_ocr.options import OptionSet, limit, option
from vllm_deepseek_ocr.readers.choice import READERS


@dataclass(frozen=True, kw_only=True)
class PipelineOptions(OptionSet):
    reader: str | None = option(
        None, "for a model whose name does not tell its family", group="model", choices=READERS
    )
    drafts: bool = option(True, "do not draft from a PDF's text", group="model")
    concurrency: int | None = limit(None, "pages under way at once", int, "N")
    render_timeout: float = limit(120, "how long rendering one page may take", float, "SECONDS")
