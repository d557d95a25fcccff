"""Scoring a page against a text, and against checks in the olmOCR-bench format."""

import html
import re
import unicodedata

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from vllm_deepseek_ocr.core.text import tables

KINDS = ("present", "absent", "order", "table")
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''\"\"---")
_STEPS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


def normalised(text):
    """Without markup, and with one kind of space, quote and dash."""
    text = re.sub(r"!\[\]\(\S+\)|</?[a-z][^<>]*>|^ *(?:#+|-) ", " ", text, flags=re.MULTILINE)
    text = html.unescape(re.sub(r"\*\*|\\(?=[$:|`~])", "", text))
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN).split())


def character_error_rate(markdown, truth):
    return Levenshtein.distance(normalised(markdown), normalised(truth)) / len(normalised(truth))


def passes(check, page):
    if not page.markdown:  # Or a page that was not read would pass every absent check.
        return False
    text, slack = normalised(page.markdown), check.get("max_diffs", 0)
    if check["type"] == "table":
        grids = (_grid(block.text) for block in page.blocks if block.type == "table")
        return any(_holds(check, grid, place) for grid in grids for place in grid)
    if check["type"] == "order":
        before = _places(normalised(check["before"]), text, slack)
        after = _places(normalised(check["after"]), text, slack)
        return bool(before and after) and before[0] < after[-1]
    first, last = check.get("first_n"), check.get("last_n")
    if first or last:
        text = f"{text[: first or 0]} {text[-last:] if last else ''}"
    wanted = normalised(check["text"])
    if not check.get("case_sensitive", True):
        wanted, text = wanted.lower(), text.lower()
    return bool(_places(wanted, text, slack)) == (check["type"] == "present")


def _places(wanted, text, slack):
    if exact := [found.start() for found in re.finditer(re.escape(wanted), text)]:
        return exact
    near = fuzz.partial_ratio_alignment(wanted, text)
    is_near = Levenshtein.distance(wanted, text[near.dest_start : near.dest_end]) <= slack
    return [near.dest_start] if is_near else []


def _grid(table):
    """The cell at each row and column. One that spans stands at several."""
    grid = {}
    for y, row in enumerate(tables.from_html(table)):
        x = 0
        for cell in row:
            while (y, x) in grid:
                x += 1
            grid |= {(y + i, x + j): cell for i in range(cell.rows) for j in range(cell.columns)}
    return grid


def _holds(check, grid, place):
    def matches(cell, name):
        distance = Levenshtein.distance(normalised(cell.text), normalised(check[name]))
        return distance <= check.get("max_diffs", 0)

    def towards(direction):
        """The other cells that way, nearest first."""
        (y, x), (down, across) = place, _STEPS[direction]
        while cell := grid.get((y := y + down, x := x + across)):
            if cell is not grid[place]:
                yield cell

    def headings(direction):
        filled = [cell for cell in towards(direction) if cell.text]
        return [cell for cell in filled if cell.is_header] + filled[-1:]

    related = {name: list(towards(name))[:1] for name in _STEPS}
    related |= {"top_heading": headings("up"), "left_heading": headings("left")}
    return matches(grid[place], "cell") and all(
        any(matches(cell, name) for cell in cells)
        for name, cells in related.items()
        if check.get(name)
    )
