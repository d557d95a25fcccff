"""`vllm-ocr parse`, which turns a model's stored answer into a page's JSON."""

import argparse
import codecs
import re
import sys
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.core import schema
from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.geometry import Box, Size
from vllm_deepseek_ocr.documents.formats.markdown import page_markdown
from vllm_deepseek_ocr.reading.families.catalog import FAMILIES, TASK_NAMES, family_named
from vllm_deepseek_ocr.reading.pipeline.loops import LoopDetector


def add_to(commands: Any) -> None:
    summary = "print the JSON of one page from a model's stored output"
    parser = commands.add_parser("parse", help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add("file", metavar="RAW_FILE", help="the output for one page, or - for standard input")
    add("--size", required=True, type=_size, metavar="WxH", help="of the page, in pixels")
    add("--reader", choices=FAMILIES, help="default: deepseek-ocr")
    add("--task", choices=[*TASK_NAMES, "locate"], default="markdown", help="default: markdown")


def _size(text: str) -> Size:
    if not (found := re.fullmatch(r"([1-9]\d{0,5}) ?[xX\u00d7] ?([1-9]\d{0,5})", text)):
        raise argparse.ArgumentTypeError(f"give a width and a height, as 1191x1684, not {text!r}")
    return int(found[1]), int(found[2])


def _run(arguments: argparse.Namespace) -> int:
    from vllm_deepseek_ocr.reading.pipeline.findings import stripped_tables
    from vllm_deepseek_ocr.reading.pipeline.status import LOST_CELLS, Kept, Outcome, status_of

    raw, family, size = _read(arguments.file), family_named(arguments.reader), arguments.size
    blocks = tuple(family.parse(raw, size, arguments.task))
    # Nothing can be read again here, so a loop is pointed out and left in.
    detector = LoopDetector()
    detector.add(raw)
    attempt = schema.Attempt(Box.whole(size), raw, detector.loop.kind if detector.loop else None)
    kept: Kept = "loop" if detector.loop else "all" if blocks else "blank"
    losses = [LOST_CELLS] if stripped_tables(family, raw, blocks) else []
    outcome = Outcome(kept, attempts=[attempt], losses=losses, has_blocks=bool(blocks))
    (status, reason), markdown = status_of(outcome), page_markdown(blocks)
    page = schema.PageResult(1, size[0], size[1], status, markdown, raw, blocks, reason)
    record = {"format_version": schema.FORMAT_VERSION, **schema.page_to_json(schema.with_ids(page))}
    sys.stdout.buffer.write(schema.encoded(record) + b"\n")
    return 0


def _read(name: str) -> str:
    try:
        content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}.") from None
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder = codecs.getincrementaldecoder("utf-16" if is_utf16 else "utf-8-sig")()
    try:
        text = decoder.decode(content)  # Output may be cut off inside its last character.
    except UnicodeError as error:
        raise UsageError(f"{name} is not text in UTF-8 ({error}). Save it as that.") from None
    if "\0" in text:
        raise UsageError(f"{name} is not text in UTF-8: it has null bytes. Save it as that.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
