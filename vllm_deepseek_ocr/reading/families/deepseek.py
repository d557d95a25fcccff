"""DeepSeek-OCR and DeepSeek-OCR-2, which write a label and boxes before each block's Markdown."""

import re
from dataclasses import replace

from vllm_deepseek_ocr.core.geometry import Box, Size, pixel_boxes
from vllm_deepseek_ocr.core.imaging.modes import OCR, OCR2, Options
from vllm_deepseek_ocr.core.prompts import TASKS, build_prompt, task_text
from vllm_deepseek_ocr.core.schema import Block, BlockType
from vllm_deepseek_ocr.reading.families.deepseek_hyphens import close_hyphens, split_list_items
from vllm_deepseek_ocr.reading.families.family import Family, own_name
from vllm_deepseek_ocr.reading.families.markdown import read_markdown

_TYPES: dict[str, BlockType] = {
    "text": "text",
    **dict.fromkeys(("title", "sub_title"), "heading"),
    "image": "figure",
    **dict.fromkeys(("image_caption", "table_caption", "figure_title"), "caption"),
    **dict.fromkeys(("image_footnote", "table_footnote"), "footnote"),
    "table": "table",
    "equation": "formula",
    "code": "code",
}
_SCALE = 999  # Coordinates run from 0 to this.
_REF, _REF_END, _DET, _DET_END = "<|ref|>", "<|/ref|>", "<|det|>", "<|/det|>"
_NOISE = re.compile(
    r"<\|(?:/?ref|/?det|grounding|User|Assistant)\|>|</?center>|<｜(?:begin|end)▁of▁sentence｜>"
)
# The start of a tag, at the end of an answer that was cut off.
_CUT_TAG = re.compile(
    r"<(?:\|/?(?:r(?:ef?)?|d(?:et?)?)?\|?|/?(?:t|ta|tab|tabl|table|tr|c|ce|cen|cent|cente|center)?"
    r'|/?t[dh](?: (?:[rc][a-z]{0,6}(?:="?\d{0,3}"?)?)?){0,2})\Z'
)
# What is left of a block's label and boxes when a server has dropped the special tokens.
_STRIPPED_LABEL = re.compile(rf"^({'|'.join(_TYPES)})(\[\[[\d, \[\]]++)$", re.MULTILINE)
_STRIPPED_LINE = re.compile(r"^([^\n]*?)(\[\[\d{1,3}, [\d, \[\]]{7,400}+)$", re.MULTILINE)
_COORDINATES = re.compile(r"[ \t]*+(?:\[[-\d.,\[\] \t]*+)?")
_LABEL = re.compile(r"[a-z_]{1,30}")


def parse(raw: str, size: Size, task: str) -> list[Block]:
    raw = raw.removeprefix("\ufeff").replace("\r\n", "\n")
    if "<|" in raw or "<table" in raw:
        raw = _CUT_TAG.sub("", raw)
    ref_is_text = task in ("lines", "locate")
    if _REF not in raw and _DET not in raw:
        head = _STRIPPED_LINE if ref_is_text else _STRIPPED_LABEL
        raw = head.sub(rf"{_REF}\1{_REF_END}{_DET}\2{_DET_END}", raw)
    before, *sections = raw.split(_REF)
    blocks = read_markdown(without_tags(before))
    for section in sections:
        name, boxes, text = _read_head(section, size)
        is_cut_label = _REF_END not in section and any(t.startswith(name) for t in _TYPES)
        is_label = name in _TYPES or (_LABEL.fullmatch(name) and text.strip())
        if not ref_is_text and (is_label or is_cut_label):
            blocks += labelled(_TYPES.get(name, "text"), name, boxes, text)
        else:
            blocks += [Block("line", boxes, name)] if name or boxes else []
            blocks += read_markdown(text)
    return [_with_hyphens_mended(block) for block in _with_tables_in_place(blocks)]


def _read_head(section: str, size: Size) -> tuple[str, tuple[Box, ...], str]:
    """Split what follows an opening ref tag into a name, boxes and text."""
    name, closed, rest = section.partition(_REF_END)
    if not closed:
        name, det, rest = section.partition(_DET)
        rest = det + rest
    name, rest = without_tags(name).strip(), rest.lstrip()
    if not rest.startswith(_DET):
        return name, (), without_tags(rest)
    # Anything between the det tags that is not a coordinate is kept as text.
    rest = rest.removeprefix(_DET)
    end = found.end() if (found := _COORDINATES.match(rest)) else 0
    return name, boxes_in(rest[:end], size), without_tags(rest[end:])


def boxes_in(text: str, size: Size) -> tuple[Box, ...]:
    """Return a box for each group of four coordinates that a bracket closes."""
    groups = (re.findall(r"-?\d+(?:\.\d+)?", group) for group in text.split("]")[:-1])
    return tuple(box for own in groups for box in pixel_boxes([*map(float, own)], _SCALE, size))


def without_tags(text: str) -> str:
    return _NOISE.sub("", text)


def labelled(kind: BlockType, label: str, boxes: tuple[Box, ...], text: str) -> list[Block]:
    """Return the block that a label announces, and any other blocks that its text holds."""
    if kind == "formula" and text.count("\\[") == 1 and text.rstrip().endswith("\\]"):
        text = "\n".join(filter(str.strip, text.split("\n")))
    parts = read_markdown(text)
    if kind == "code" and parts and parts[0].type != "code":
        parts = [Block("code", text=text.strip("\n").rstrip())]
    if kind == "table" and parts and not any(part.type == "table" for part in parts):
        return [replace(part, boxes=boxes, label=label) for part in parts]
    if kind in ("figure", "table"):
        own = next((part for part in parts if part.type == kind), None)
        head = [] if own else [Block(kind, boxes, label=label)]
        return head + [replace(p, boxes=boxes, label=label) if p is own else p for p in parts]
    if not parts:
        return [Block(kind, boxes, label=label)] if boxes else []
    return [_as_kind(part, kind, label, boxes, part is parts[0]) for part in parts]


def _as_kind(
    part: Block, kind: BlockType, label: str, boxes: tuple[Box, ...], is_first: bool
) -> Block:
    if part.type == "table" and (kind != "text" or not is_first):
        return part
    part = replace(part, boxes=boxes, label=label)
    if part.type != "text" or (kind == "heading" and not is_first):
        return part
    if kind == "heading":
        return replace(part, type=kind, level=1 if label == "title" else 2)
    if kind == "formula":  # It lacks a delimiter, or is several formulas among words.
        latex = part.text.removeprefix("\\[")
        is_bare = not any(mark in latex for mark in ("\\[", "\\]", "\\(", "$"))
        return replace(part, type=kind, text=latex.strip()) if is_bare else part
    return replace(part, type=kind)


def _with_tables_in_place(blocks: list[Block]) -> list[Block]:
    """Give an empty table block the table that the model wrote after its caption instead."""
    placed: list[Block | None] = []
    empty: list[int] = []
    for block in blocks:
        if block.type == "table" and block.label and not block.text:
            empty.append(len(placed))
        elif block.type == "table" and block.label != "table" and empty:
            index = empty.pop()
            block, placed[index] = replace(placed[index] or block, text=block.text), None
        placed.append(block)
    return [block for block in placed if block]


def _with_hyphens_mended(block: Block) -> Block:
    if block.type in ("code", "formula"):
        return block
    text = split_list_items(block.text) if block.type == "text" else block.text
    return replace(block, text=close_hyphens(text))


def _prompt_for(task: str | None, find: str | None, prompt: str | None) -> str:
    text = task_text(task, find, prompt)
    build_prompt(text, images=1)  # This refuses a prompt with several image placeholders.
    return text


def _processor(model: str) -> Options:
    return Options(OCR2 if re.search(r"ocr[-_]?2(?:\b|For)", own_name(model), re.I) else OCR)


FAMILY = Family(
    name="deepseek-ocr",
    models="deepseek-ocr",
    publisher="deepseek-ai",
    architecture="DeepseekOCR2?ForCausalLM|DeepseekOcr2ForConditionalGeneration",
    prompts=TASKS,
    prompt_for=_prompt_for,
    parse=parse,
    # The authors' n-gram size for PDFs, in a window that holds a loop of several paragraphs.
    stronger_guard={"ngram_size": 20, "window_size": 2048},
    stripped_table=re.compile(r"^<table>(?![<\s])(?:(?!</?t[dhr]\b)[^\n])++$", re.M),
    processor=_processor,
)
