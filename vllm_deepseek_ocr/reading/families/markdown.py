"""Parsing Markdown with HTML tables, as models write it, into blocks.

markdown-it finds the blocks, with only the rules for fences, headings and paragraphs: its others
would drop text or take a page's own marks for structure. Text is always cut from the source.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, heading, make_fence_rule
from markdown_it.rules_block.table import escapedSplit, headerLineRe
from markdown_it.token import Token

from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text import tables

# A table runs to its end, or else to the end of the text. Cells without a table around them run
# to the end of their paragraph. A tag that prose only mentions starts no table.
_NEXT_TABLE_IN_LINE = re.compile(
    r"[^\n]*?((?:^<table>(?! )|<table(?:\s[^<>]{0,200})?>(?=\s*+(?:<|\Z)))"
    r".*?(?:</table>|(?=<table>)|\Z)"
    r"|(?:<tr>(?=\s*+<)|<t[dh](?: [^<>]{0,200})?>(?=[^<]*+</?(?:t[dhr]|br)\b)).*?(?:\n\n|\Z))",
    re.DOTALL | re.MULTILINE,
)
_STRAY_ENDS = re.compile(r"</(?:table|thead|tbody|tr|td|th)>")
_FENCE_START = re.compile(r"`++[\w+#-]{0,20} *+\n")
_FENCE_IN_LIST = re.compile(
    r"(?P<indent>[ \t]{0,12}+)(?P<item>(?:[-+*]|\d{1,9}[.)]) )?(?P<marks>`{3,}+|~{3,}+)"
    r"(?:[A-Za-z0-9_+#-]{1,20}+(?P<words> ++[^`\s][^`\n]*+)?)? *+\n"
)
_HEADING_START = re.compile(r"#++ ([ \xa0]*+\S)?")
_exact_fence = make_fence_rule(exact_match=True)
_OUTER_FENCE = re.compile(
    r"(?:[^\n]{1,120}:\n++(?=`++m))?(`{3,}+)(markdown|md|html|latex|text) *\n"
)
_EMPHASIS = {"strong": "b", "em": "i"}
_COLUMN_TAG = re.compile(r"</?col(?:group)?(?: [\w-]++=\"[^\"<>]*+\")*+ ?/?>")


def _fence(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Parse a fence with at most a language on its first line. Other words would be dropped."""
    is_bare = _FENCE_START.match(state.src, state.bMarks[line])
    if is_fence := bool(is_bare and _exact_fence(state, line, end, silent)):
        state.tokens[-1].meta["span"] = state.bMarks[line], state.eMarks[state.line - 1]
    return is_fence


def _indented_fence(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Parse a fence inside a list item. It ends at the first line that is indented less."""
    found = _FENCE_IN_LIST.match(state.src, state.bMarks[line])
    if not found or not (depth := len(found["indent"].expandtabs(4) + (found["item"] or ""))):
        return False
    # Such marks may well be the page's own characters, so they count only if they are closed.
    must_close = found["item"] or found["words"] or found["marks"][0] == "~"
    code: list[str] = []
    last, is_closed = line, False
    while last + 1 < end and not is_closed:
        text = _unindented(state.src[state.bMarks[last + 1] : state.eMarks[last + 1]], depth)
        is_closed = text is not None and text.rstrip() == found["marks"]
        if text is None or (must_close and not is_closed and found["marks"] in text):
            break
        last += 1
        if not is_closed:
            code.append(text)
    if not code or (must_close and not is_closed):
        return False
    token = state.push("fence", "code", 0)
    token.content = "\n".join(code)
    start = found.start("marks") if found["item"] else found.start()
    token.meta.update(span=(start, state.eMarks[last]), words=found["words"])
    state.line = last + 1
    return True


def _unindented(line: str, depth: int) -> str | None:
    """Remove so much indentation and no more. Return None if a line of text has less."""
    for length in range(min(depth, len(line) - len(line.lstrip(" \t"))) + 1):
        if len(line[:length].expandtabs(4)) >= depth:
            return line[length:]
    return None if line.strip() else ""


def _html_tables(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Consume a line, and note its tables. Unlike in CommonMark, they may start in mid-line."""
    position = state.bMarks[line]
    while found := _NEXT_TABLE_IN_LINE.match(state.src, position):
        state.push("html_table", "table", 0).meta["span"] = found.span(1)
        position = found.end()
    state.line = bisect_left(state.bMarks, position, line + 1)
    return True


def _heading(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Parse a heading. Hashes without words, or indented under another line, are only text."""
    is_under = line and state.tShift[line] and not state.isEmpty(line - 1)
    found = _HEADING_START.match(state.src, state.bMarks[line] + state.tShift[line])
    # When silent, the rule is only asked whether a paragraph ends here, as it does without words.
    is_heading = found and (silent or found[1]) and not is_under
    return bool(is_heading and heading(state, line, end, silent))


_FENCES_AND_TABLES = MarkdownIt("zero")
_FENCES_AND_TABLES.block.ruler.before("paragraph", "bare_fence", _fence)
_FENCES_AND_TABLES.block.ruler.before("paragraph", "indented_fence", _indented_fence)
_FENCES_AND_TABLES.block.ruler.before("paragraph", "html_tables", _html_tables)
_PROSE = MarkdownIt("zero").disable(["normalize", "inline"])
_PROSE.block.ruler.before("paragraph", "worded_heading", _heading, {"alt": ["paragraph"]})


def read_markdown(text: str) -> list[Block]:
    blocks: list[Block] = []
    for source, token in _passages(text):
        if token is None:
            blocks += _prose(_STRAY_ENDS.sub("", source))
        elif token.type == "fence":
            blocks += _prose(token.meta.get("words") or "")
            blocks.append(Block("code", text=token.content.rstrip()))
        else:
            blocks.append(Block("table", text=tables.to_html(tables.from_html(source))))
    return blocks


def _passages(text: str) -> Iterator[tuple[str, Token | None]]:
    """Split a text into fenced listings and HTML tables, with their tokens, and prose."""
    state = StateBlock(text, _FENCES_AND_TABLES, {}, [])
    state.tShift = state.sCount = [0] * len(state.bMarks)  # So an indented fence closes no other.
    _FENCES_AND_TABLES.block.tokenize(state, 0, state.lineMax)
    position = 0
    for token in state.tokens:
        start, end = token.meta["span"]
        yield text[position:start], None
        yield text[start:end], token
        position = end
    yield text[position:], None


def _prose(text: str) -> Iterator[Block]:
    text = text.lstrip()
    lines, heading_end = text.split("\n"), None
    # DeepSeek-OCR may write a no-break space after a heading's hashes.
    for token in _PROSE.parse(text.replace("#\xa0", "# ")):
        if token.nesting != 1 or not token.map:
            continue
        start, end = token.map
        source = "\n".join(line.rstrip() for line in lines[start:end]).rstrip()
        if token.type == "heading_open":
            level, heading_end = len(token.markup), end
            yield Block("heading", text=source.lstrip()[level:].lstrip(), level=level)
        elif source:
            yield from _paragraph(source if start == heading_end else source.lstrip())


def _paragraph(text: str) -> Iterator[Block]:
    lines = text.split("\n")
    # A table of pipes may follow its caption directly.
    first = next((i for i, line in enumerate(lines) if line.startswith("|")), 0)
    if table := _pipe_table(lines[first:]):
        text = "\n".join(lines[:first])
    if text:
        formula = _formula(text)
        yield Block("formula", text=formula) if formula else Block("text", text=text)
    if table:
        yield Block("table", text=tables.to_html(tables.bounded(table)))


def _pipe_table(lines: list[str]) -> tables.Table | None:
    """Parse a table of pipes. markdown-it would drop cells from rows of unequal length."""
    if len(lines) < 2 or not all("|" in line for line in lines):
        return None
    head, rule, *body = map(_pipe_cells, lines)
    if not all(map(headerLineRe.match, rule)):
        return None
    return [[tables.Cell(text, is_header=row is head) for text in row] for row in (head, *body)]


def _pipe_cells(line: str) -> list[str]:
    cells = escapedSplit(line.strip().removeprefix("|"))
    if len(cells) > 1 and not cells[-1]:
        del cells[-1]
    return [re.sub(r"<br ?/?>", "\n", cell).strip() for cell in cells]


def _formula(text: str) -> str | None:
    """Return the LaTeX of a paragraph that is one displayed formula."""
    for opening, closing in (("\\[", "\\]"), ("$$", "$$")):
        if text.startswith(opening) and text.endswith(closing) and closing not in text[2:-2]:
            return text[2:-2].strip()
    return None


def tidied(answer: str) -> str:
    """Remove any fence around an answer or a table, and use only the tags that cells may keep."""
    answer = _unfenced(answer.removeprefix("\ufeff").replace("\r\n", "\n").strip())
    answer = _COLUMN_TAG.sub("", "".join(_with_bare_tables(answer)))
    return re.sub("<(/?)(strong|em)>", lambda tag: f"<{tag[1]}{_EMPHASIS[tag[2]]}>", answer)


def _with_bare_tables(answer: str) -> Iterator[str]:
    for source, token in _passages(answer):
        code = token.content if token and token.markup + token.info.rstrip() == "```html" else ""
        yield code if code.lstrip().startswith("<table") else source


def _unfenced(answer: str) -> str:
    if not (opening := _OUTER_FENCE.match(answer)):
        return answer
    rest, closing = f"\n{answer[opening.end() :]}", f"\n{opening[1]}"
    # Only Markdown can hold fences of its own.
    body, _, after = rest.rpartition(closing) if opening[2][0] == "m" else rest.partition(closing)
    return f"{answer[: opening.start(1)]}{body}\n{after}".strip()
