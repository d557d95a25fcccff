"""Undoing the habits of chat-tuned models, before their answers are parsed."""

import re
from collections.abc import Iterator

from vllm_deepseek_ocr.readers.markdown import passages

_WHOLE = re.compile(r"(?:[^\n]{1,120}:\n++(?=`++m))?(`{3,}+)(markdown|md|html|latex|text) *\n")
_EMPHASIS = {"strong": "b", "em": "i"}
_COLUMN_TAG = re.compile(r"</?col(?:group)?(?: [\w-]++=\"[^\"<>]*+\")*+ ?/?>")


def tidied(answer: str) -> str:
    """Without a fence around all of it or around a table, and in the tags that cells may keep."""
    answer = _unfenced(answer.removeprefix("\ufeff").replace("\r\n", "\n").strip())
    answer = _COLUMN_TAG.sub("", "".join(_with_bare_tables(answer)))
    return re.sub("<(/?)(strong|em)>", lambda tag: f"<{tag[1]}{_EMPHASIS[tag[2]]}>", answer)


def _with_bare_tables(answer: str) -> Iterator[str]:
    for source, token in passages(answer):
        code = token.content if token and token.markup + token.info.rstrip() == "```html" else ""
        yield code if code.lstrip().startswith("<table") else source


def _unfenced(answer: str) -> str:
    if not (opening := _WHOLE.match(answer)):
        return answer
    rest, closing = f"\n{answer[opening.end() :]}", f"\n{opening[1]}"
    # Only Markdown can hold fences of its own.
    body, _, after = rest.rpartition(closing) if opening[2][0] == "m" else rest.partition(closing)
    return f"{answer[: opening.start(1)]}{body}\n{after}".strip()
