"""A text as inline Markdown that shows its very characters, and never a tag, link or image.

The model's emphasis, code and formulas stay, and formulas get dollar signs.
"""

import re

from vllm_deepseek_ocr.core.text.spans import CODE
from vllm_deepseek_ocr.documents.formats.emphasis import find_emphasis
from vllm_deepseek_ocr.documents.formats.latex import split_at_formulas

_SPECIAL = re.compile(
    r"(?P<tag></?(?:sub|sup|b|i|u|s|br ?/?)>)"
    rf"|{CODE}"
    r"|(?P<escape>\\[$`*#>_])"
    r"|(?P<backslash>\\\\|\\(?=[!-/:-@\[-`{-~]|[^\S\n]*+$))"
    r"|(?P<run>\*++|~++|_++)"
    r"|(?P<mark>[$`]|<(?=[A-Za-z/!?]|[^\s<>@]++@)|(?<=\])[(:]|&(?=#?\w{1,32};))"
    r"|^(?P<indent>[ \t]*+)(?P<opening>[>#])",
    re.MULTILINE,
)
_ENTITIES = {"<": "&lt;", "(": "&#40;", "&": "&amp;"}
# Where a text has a path or a pattern, its backslashes are its own, and escape nothing.
_OWN_BACKSLASH = re.compile(r"\\[^\W_]|\b[A-Za-z]:\\|\\\\|\\\*\.\w|(?<!\S)\.\.?\\")
_LOOSE_UNDERSCORES = re.compile(r"(?<!\w)_++|(?<!_)_++(?!\w)")
_FORMULA = "<"  # Takes a formula's place while the emphasis around it is looked for.


def escaped(text: str) -> str:
    parts = list(split_at_formulas(re.sub("\r\n?", "\n", text).strip()))
    writer = _Writer(_FORMULA.join(prose for prose, _ in parts), has_formulas=len(parts) > 1)
    pieces, start = [], 0
    for prose, formula in parts:
        # The dollar signs of two formulas must not touch.
        pieces += [
            writer.write(start, start + len(prose)) or " " * bool(start and formula),
            formula,
        ]
        start += len(prose) + len(_FORMULA)
    return "".join(pieces)


class _Writer:
    def __init__(self, prose: str, has_formulas: bool) -> None:
        self._prose = prose
        self._has_escapes = not _OWN_BACKSLASH.search(prose)
        self._markup = find_emphasis(_SPECIAL.sub(self._masked, prose))
        # A mark with no partner does nothing, and reads better as it is.
        counts = {"$": prose.count("$") + has_formulas, "~": prose.count("~")}
        counts["_"] = len(_LOOSE_UNDERSCORES.findall(prose))
        self._lone_marks = {mark for mark, count in counts.items() if count < 2}

    def _masked(self, found: re.Match[str]) -> str:
        is_closed = found.lastgroup == "code" or (found.lastgroup == "escape" and self._has_escapes)
        return '"' * len(found[0]) if is_closed else found[0]

    def write(self, start: int, end: int) -> str:
        pieces = []
        while found := _SPECIAL.search(self._prose, start, end):
            length, written = self._markup.get(found.start()) or self._written(found)
            pieces += [self._prose[start : found.start()], written]
            start = found.start() + length
        return "".join([*pieces, self._prose[start:end]])

    def _written(self, found: re.Match[str]) -> tuple[int, str]:
        """How many characters it stands for, and the Markdown."""
        kind, text = found.lastgroup, found[0]
        if kind == "escape" and not self._has_escapes:
            return 1, "\\\\"
        if kind in ("tag", "escape") or text[0] in self._lone_marks or self._is_inert(found):
            return len(text), text
        if kind == "code":
            return len(text), _code(found[kind])
        if kind == "opening":
            return len(text), f"{found['indent']}\\{found[kind]}"
        return len(text), _ENTITIES.get(text) or "".join(f"\\{mark}" for mark in text)

    def _is_inert(self, found: re.Match[str]) -> bool:
        """As in "a * b" and "snake_case"."""
        around = self._prose[found.start() - 1 : found.start()] or " "
        around += self._prose[found.end() : found.end() + 1] or " "
        mark = found[0][0]
        return (mark in "*_" and around.isspace()) or (mark == "_" and around.isalnum())


def _code(text: str) -> str:
    if not re.search(r"<|\][(:]|\$", text):
        return f"`{text}`"
    entities = re.sub(r"[^\w ]|_", lambda mark: f"&#{ord(mark[0])};", text)
    return f"<code>{entities}</code>"
