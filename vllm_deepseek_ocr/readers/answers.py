"""Undoing the habits of chat-tuned models, before their answers are parsed."""

import re

_WHOLE = re.compile(r"(?:[^\n]{1,120}:\n++(?=`++m))?(`{3,}+)(markdown|md|html|latex|text) *\n")
_FENCED_TABLE = re.compile(r"^```html *\n(\s*+<table.*?)(?:^``` *$|\Z)", re.DOTALL | re.MULTILINE)
_EMPHASIS = {"strong": "b", "em": "i"}
_COLUMN_TAG = re.compile(r"</?col(?:group)?(?: [\w-]++=\"[^\"<>]*+\")*+ ?/?>")


def tidied(answer: str) -> str:
    """Without a fence around all of it or around a table, and in the tags that cells may keep."""
    answer = _unfenced(answer.removeprefix("\ufeff").replace("\r\n", "\n").strip())
    answer = _COLUMN_TAG.sub("", _FENCED_TABLE.sub(r"\1", answer))
    return re.sub("<(/?)(strong|em)>", lambda tag: f"<{tag[1]}{_EMPHASIS[tag[2]]}>", answer)


def _unfenced(answer: str) -> str:
    if not (opening := _WHOLE.match(answer)):
        return answer
    rest, closing = f"\n{answer[opening.end() :]}", f"\n{opening[1]}"
    # Only Markdown can hold fences of its own.
    body, _, after = rest.rpartition(closing) if opening[2][0] == "m" else rest.partition(closing)
    return f"{answer[: opening.start(1)]}{body}\n{after}".strip()
