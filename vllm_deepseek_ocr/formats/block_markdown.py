"""A block as CommonMark in which a page's text cannot become a tag, a link or an image."""

import re
from dataclasses import replace

from vllm_deepseek_ocr.readers import tables
from vllm_deepseek_ocr.schema.blocks import Block

# Each alternative stops at the next opening mark of its kind, which keeps the search linear.
_FORMULA = (
    r"\\\((?P<inline>(?:[^\\]|\\[^()])++)\\\)"
    r"|\\\[(?P<display>(?:[^\\]|\\[^\[\]])++)\\\]"
    r"|\$\$(?P<dollars>[^$]++)\$\$"
    r"|\$(?=\S)(?!\d[\d.,]*+ \(?[A-Za-z]{2})(?P<dollar>[^$\n]++)(?<=\S)\$(?!\d)"
)
_FORMULAS = re.compile(rf"\\[\\$]|{_FORMULA}")
_SPECIAL = re.compile(
    rf"(?P<safe>\\[$`*#>]|</?(?:sub|sup|b|i|u|br ?/?)>)|{_FORMULA}"
    r"|(?<!`)`(?P<code>[^`\n]++)`(?!`)"
    r"|(?P<mark>[$`]|~(?=~~)|<(?=[A-Za-z/!?]|[^\s<>@]++@)|(?<=\])[(:]|\\\\|^[>#]|(?<=\w)\*(?=\w))",
    re.MULTILINE,
)
_ENTITIES = {"<": "&lt;", "(": "&#40;"}
# In LaTeX a space changes nothing, and a renderer without formulas then sees no tag, link or fence.
_LIVE_IN_LATEX = re.compile(r"(?<=<)(?=\S)|(?<=\])(?=[(:])|(?<=`)(?=`)|(?<=~)(?=~)")


def block_markdown(block: Block) -> str:
    if block.type == "figure":
        return "\n\n".join(f"![]({path})" for path in block.images)
    if not block.text.strip():
        return ""
    match block.type:
        case "heading":
            return f"{'#' * (block.level or 2)} {escaped(' '.join(block.text.split()))}"
        case "table":
            return _table(tables.from_html(block.text))
        case "formula":
            return f"$$\n{_latex(block.text)}\n$$"
        case "code":
            fence = "`" * max([2, *map(len, re.findall("`+", block.text))]) + "`"
            return f"{fence}\n{block.text}\n{fence}"
        case "list_item" if not re.match(r"\d{1,9}[.)] |[-*] ", block.text):
            return f"- {escaped(block.text.lstrip('•·●▪ '))}"
    return escaped(block.text)


def escaped(text: str) -> str:
    """Emphasis and lists stay as the model wrote them, and formulas get dollar signs."""
    has_one_dollar = text.count("$") == 1 and "\\(" not in text and "\\[" not in text

    def replacement(found: re.Match[str]) -> str:
        kind, part = found.lastgroup, found[found.lastgroup or 0]
        if kind == "safe" or (part == "$" and has_one_dollar):
            return found[0]
        if kind == "mark":
            return _ENTITIES.get(part) or "".join(f"\\{mark}" for mark in part)
        if kind == "code":
            is_plain = not re.search(r"<|\][(:]|\$", part)
            entities = re.sub(r"[^\w ]", lambda mark: f"&#{ord(mark[0])};", part)
            return found[0] if is_plain else f"<code>{entities}</code>"
        return _with_dollars(found)

    return _SPECIAL.sub(replacement, text.strip())


def _with_dollars(found: re.Match[str]) -> str:
    if not found.lastgroup:
        return found[0]
    dollars = "$$" if found.lastgroup in ("display", "dollars") else "$"
    return f"{dollars}{_latex(found[found.lastgroup]) or '{}'}{dollars}"


def _latex(text: str) -> str:
    text = re.sub(r"\\.|\$", lambda mark: "\\$" if mark[0] == "$" else mark[0], text)
    text = " ".join(text.split())
    return _LIVE_IN_LATEX.sub(" ", text + "{}" * text.endswith("<"))


def _table(table: tables.Table) -> str:
    """With pipes, unless cells span, a formula has a norm's bars, or rows differ in length."""
    is_special = any(c.rows > 1 or c.columns > 1 or "\\|" in c.text for row in table for c in row)
    if is_special or len(set(map(len, table))) != 1:
        return tables.to_html(
            [[replace(c, text=_FORMULAS.sub(_with_dollars, c.text)) for c in row] for row in table]
        )
    head, *body = ([_pipe_cell(cell.text) for cell in row] for row in table)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def _pipe_cell(text: str) -> str:
    return "<br>".join(escaped(text).replace("|", "\\|").splitlines())
