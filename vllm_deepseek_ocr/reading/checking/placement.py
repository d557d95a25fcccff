"""Decides where a missing passage goes back: into the block that it is part of, or as a new one."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import PDF_TEXT, Block
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.spans import AFTER_WORD, LINE_BREAK, has_markup
from vllm_deepseek_ocr.core.words import BROKEN, GLUED, Boxes
from vllm_deepseek_ocr.reading.checking.comparison import Comparison
from vllm_deepseek_ocr.reading.checking.repair import PASSAGE_WORDS, Edit, NewBlock
from vllm_deepseek_ocr.reading.checking.tokens import folded, without_accents, word_count

_CJK_STOPS = "\u3001\u3002\uff01\uff09\uff0c\uff1a\uff1b\uff1f"
_PUNCTUATION = re.compile(rf"[.,;:!?)\]\"'\u201d\u2019{_CJK_STOPS}]*")
_LINE_END = re.compile(r" *+\n")
_LEADER = re.compile(r"(?:\. ?){6,}\.")
_FEW = 3  # This many words or tokens may be only dashes and bullets, and not text.
_SHARED = 0.6  # A text that has this share of a passage's fragments is another reading of it.
_FRAGMENT, _CJK_FRAGMENT = 5, 3  # In characters: about a word, which texts seldom share by chance.
_IN_OTHERS = 0.5  # A passage with this share of its words in other blocks' boxes is theirs.
_OVERLAP = 0.3  # The boxes of neighbouring blocks may overlap by this much of a line's height.
_REACH = 1.5  # A formula may stand this many heights of a line outside its box.


@dataclass
class Passage:
    """Printed text that the reading lacks. Each of its pieces is a run of words in one line."""

    pieces: list[range]
    rows: list[list[range]] = field(default_factory=list)  # The pieces by row, for a table.
    # The words of the same paragraph on either side, if the model has them.
    before: int | None = None
    after: int | None = None

    @property
    def is_alone(self) -> bool:
        return self.before is None and self.after is None

    @property
    def is_ragged(self) -> bool:
        return len(set(map(len, self.rows))) > 1

    @property
    def words(self) -> list[int]:
        return [word for piece in self.pieces for word in piece]


class Placer:
    """Makes the edits that put passages back, or none if a place is in doubt or already taken."""

    def __init__(self, comparison: Comparison, removed: Container[int]) -> None:
        """`removed` are the model's tokens that will be deleted."""
        self.comparison, self._removed = comparison, removed
        self._model, self._page = comparison.model, comparison.page
        self._alignment, self._read = comparison.alignment, np.flatnonzero(comparison.is_matched)

    def is_stray(self, token: int) -> bool:
        """Whether a token of the model's is not on the page, and yet stays in the reading."""
        return not self._alignment.model_taken[token] and token not in self._removed

    def rivals(self, words: Sequence[int], slack: float = _REACH) -> tuple[list[str], str]:
        """Return what the model may have written for these words: stray tokens, and LaTeX."""
        comparison, model = self.comparison, self._model
        box = comparison.box_of(words)
        reach = box.grown(slack * comparison.layout.usual_height)
        keys, latex = [], ""
        for index, block in enumerate(comparison.blocks):
            strays = [t for t in comparison.strays.get(index, ()) if t not in self._removed]
            near = reach if block.type == "formula" else box
            if index in self._unlocated or any(map(near.overlaps, block.boxes)):
                keys += [model.keys[token] for token in strays if not model.is_formula(token)]
                latex += model.latex_near(index, self._tokens_beside(words, index))
        return keys, latex.lower()

    def is_written_elsewhere(self, letters: str) -> bool:
        """Whether the model's stray text has most of these letters, however split and ordered."""
        has_cjk = max(letters, default="") > "\u2e80"
        own = _fragments(letters, _CJK_FRAGMENT if has_cjk else _FRAGMENT)
        return sum(map(self._stray_fragments.__contains__, own)) > _SHARED * len(own)

    @cached_property
    def _stray_fragments(self) -> set[str]:
        strays = (token for own in self.comparison.strays.values() for token in own)
        letters = "".join(self._model.keys[token] for token in strays if self.is_stray(token))
        return {*_fragments(letters, _CJK_FRAGMENT), *_fragments(letters, _FRAGMENT)}

    def _tokens_beside(self, words: Sequence[int], block: int) -> list[int]:
        """Return a block's tokens for the words that are printed level with these."""
        comparison, box = self.comparison, self.comparison.box_of(words)
        reach, y = comparison.layout.usual_height / 2, comparison.words.centres[1]
        is_level = (box.top - reach < y) & (y < box.bottom + reach)
        return list(comparison.partners[is_level & (comparison.word_blocks == block)].tolist())

    @cached_property
    def _unlocated(self) -> set[int]:
        """The blocks whose text may be printed anywhere: those with no box, or an empty one."""
        comparison, printed = self.comparison, set(self.comparison.word_blocks.tolist())
        return {
            index
            for index, block in enumerate(comparison.blocks)
            if not block.boxes or not (index in printed or comparison.room_in(block.boxes))
        }

    def gap_around(self, piece: range) -> tuple[int, int] | None:
        """Return the words on either side of a piece, if it lies between them in one segment."""
        comparison, (before, after) = self.comparison, self._read_around(piece.start)
        segments, words = comparison.segments, comparison.words
        if before is None or after is None or segments[before] != segments[after]:
            return None
        block = comparison.word_blocks[before]
        is_between = words.boxes[before, 1] < words.centres[1, piece.start] < words.boxes[after, 3]
        is_boxed = comparison.blocks[block].boxes and comparison.is_in_place(block, piece)
        is_in_column = comparison.box_of(piece).shares_columns(Box.rounded(self.extents[block]))
        return (before, after) if is_between and (is_boxed or is_in_column) else None

    def _read_around(self, word: int) -> tuple[int | None, int | None]:
        place = np.searchsorted(self._read, word)
        before, after = self._read[max(0, place - 1) : place], self._read[place : place + 1]
        return next(iter(before.tolist()), None), next(iter(after.tolist()), None)

    def edits_for(self, passage: Passage) -> tuple[Edit, ...]:
        comparison, words = self.comparison, passage.words
        before, after = passage.before, passage.after
        if before is not None and (edits := self.after(before, words)):
            return edits
        if after is not None and (edits := self.at_start(comparison.segments[after], words, after)):
            return edits
        if after is not None:  # A block cannot go into the middle of another.
            first = self._model.of(comparison.segments[after]).start
            if comparison.partners[after] > first + _FEW:
                return ()
        rivals, formulas = self.rivals(words, slack=-_OVERLAP)
        is_taken = formulas or len(rivals) >= min(_FEW, len(words) / 2)
        if is_taken or passage.is_ragged or (len(words) <= _FEW and not passage.is_alone):
            return ()
        box = comparison.box_of(words)
        if passage.rows:
            cells = [[tables.Cell(self.text_of(piece)) for piece in row] for row in passage.rows]
            block = Block("table", (box,), tables.to_html(cells), PDF_TEXT)
        else:
            kind = comparison.layout.kind_of(words, text := self.text_of(words))
            block = Block(kind, (box,), text, PDF_TEXT, level=2 if kind == "heading" else None)
        return (NewBlock(self._place(block, words), block),)

    def after(self, anchor: int, words: Sequence[int]) -> tuple[Edit, ...]:
        """Return the edit that puts words after the model's text for the printed word `anchor`."""
        model, page, alignment = self._model, self._page, self._alignment
        printed = self._matched_tokens(anchor)[-1]
        token = alignment.to_model[printed]
        while alignment.to_page[token + 1 : token + 2] == [printed]:
            token += 1
        block, _, stop, _ = model.segment_of(token)
        rest = range(token + 1, model.of(model.owners[token]).stop)
        following = next((one for one in rest if alignment.model_taken[one]), rest.stop)
        start, limit = model.ends[token], model.starts[following] if following in rest else stop
        has_strays = any(map(self.is_stray, range(token + 1, following)))
        is_taken = has_strays or model.formula_in(start - 1, limit)
        between = model.text[start:limit]
        if is_taken or not self._is_in_place(block, anchor, words, between):
            return ()
        partner = alignment.to_page[following] if following in rest else -1
        if partner >= 0 and self._leave_no_room(anchor, page.owners[partner], words):
            return ()

        end, word_end = (_end_of(p, model.text, start, stop) for p in (_PUNCTUATION, AFTER_WORD))
        line_end = _LINE_END.match(model.text, word_end, stop)
        rows = self.comparison.words.lines[[anchor, words[0]]]
        is_new_row = not self.comparison.layout.are_level(*rows)
        if line_end and is_new_row:  # The model keeps the page's lines.
            text = line_end[0] + self.text_of(words, block)
            return (self.comparison.splice(block, word_end, word_end, text, words),)
        printed_end = "".join(page.text[page.ends[printed] : page.offsets[words[0]]].split())
        is_ended = end > start and folded(model.text[start:end]) == folded(printed_end)
        if word_end > end or (is_ended and is_new_row):  # The model's markup and punctuation stay.
            text = self.text_of([anchor, *words], block, page.offsets[anchor + 1] - 1)
            return (self.comparison.splice(block, word_end, word_end, text, words),)

        # Otherwise the punctuation on both sides becomes the page's, if that is vouched for too.
        marks = range(anchor + 1, words[0]) if words[0] - anchor <= _FEW else ()
        chosen = [anchor, *(word for word in marks if not page.of(word)), *words]
        until = None
        is_next = partner >= 0 and 0 < page.owners[partner] - words[-1] <= _FEW
        if is_next and not (re.search(r"[\w&]", between) or has_markup(between)):
            chosen += range(words[-1] + 1, page.owners[partner] + 1)
            end, until = limit, page.starts[partner]
        text = self.text_of(chosen, block, page.ends[printed], until)
        is_lost = set(_signs(model.text[start:end])) - set(_signs(text))
        around = sorted(set(chosen) - set(words))
        if is_lost or (self.comparison.is_pdf and not self.comparison.is_vouched_for(around).all()):
            return ()
        return (self.comparison.splice(block, start, end, text, words),)

    def _leave_no_room(self, first: int, second: int, words: Sequence[int]) -> bool:
        """Whether two words are printed side by side, and `words` are not between them."""
        known, pair = self.comparison.words, [first, second]
        (x, y), height = known.centres, known.heights[pair].min()
        space = known.boxes[pair, 0].max() - known.boxes[pair, 2].min()
        are_neighbours = 0 < space < height and abs(y[first] - y[second]) < height / 2
        are_between = (x[pair].min() < x[words]) & (x[words] < x[pair].max())
        return bool(are_neighbours and not are_between.all())

    def at_start(self, segment: int, words: Sequence[int], anchor: int | None) -> tuple[Edit, ...]:
        """Return the edit that starts a segment with words: before `anchor`, or as all its text."""
        model = self._model
        (block, start, end, _), before = model.segments[segment], model.of(segment)
        if anchor is None:
            text, limit = self.text_of(words, block), end
        else:
            first = self._alignment.to_model[self._matched_tokens(anchor)[0]]
            before, end, limit = range(before.start, first), start, model.starts[first]
            text = self.text_of([*words, anchor], block, end=self._page.offsets[anchor])
        # Whatever the model has there, even a tick or a bullet, may be its reading of these words.
        gap = "" if before else model.text[start:limit]
        has_strays = any(token not in self._removed for token in before)
        if has_strays or model.formula_in(start, limit + 1):
            return ()
        if _signs("" if before else model.printed[start:limit]) or (anchor is None and gap.strip()):
            return ()
        if anchor is not None and not self._is_in_place(block, anchor, words, gap):
            return ()
        return (self.comparison.splice(block, start, end, text, words),)

    def _is_in_place(self, block: int, anchor: int, words: Sequence[int], gap: str) -> bool:
        """Whether words belong in a block, beside `anchor`. A passage may run beyond its box.

        A word or two need more proof: the box or the anchor's line holds them, the anchor is
        vouched for, and `gap`, the model's text in their place, has no signs.
        """
        comparison, text = self.comparison, self._page.written(words)
        lines, is_held = comparison.words.lines, comparison.is_in_place(block, words)
        is_passage = word_count(text) >= PASSAGE_WORDS
        beside = comparison.layout.words_in(lines[anchor]) if is_passage else [anchor]
        if not any(comparison.is_in_place(block, [word]) for word in beside):
            return False
        if is_passage:
            others = (one for i, one in enumerate(comparison.blocks) if i != block and one.text)
            boxes = [box for one in others for box in one.boxes]
            return is_held or bool(comparison.are_in(boxes, 0)[words].mean() < _IN_OTHERS)
        has_signs = _signs(LINE_BREAK.sub("", gap) + text.strip("%-")) or "](" in gap
        is_sure = comparison.is_vouched_for([anchor])[0] and not comparison.is_by_formula(words)
        return bool(is_sure and not has_signs and (is_held or lines[anchor] == lines[words[0]]))

    def text_of(
        self, words: Sequence[int], block: int | None = None, start: int = 0, end: int | None = None
    ) -> str:
        """Return words as text for a block, with each item or row on a line of its own."""
        own = Block("text") if block is None else self._model.blocks[block]
        layout, known = self.comparison.layout, self.comparison.words
        line_end = _LINE_END.search(own.text)
        new_lines = set()
        for before, word in pairwise(words):
            upper, lower = known.lines[before], known.lines[word]
            if known.traits[before] & (BROKEN | GLUED) or layout.are_level(upper, lower):
                continue
            is_item = (line_end or layout.starts_item(lower)) and not layout.continues(upper, lower)
            is_item = is_item or (layout.starts_item(lower) and layout.starts_item(upper))
            is_cell = upper and layout.are_level(upper - 1, upper)
            is_row = line_end and is_cell and not layout.is_marker(upper - 1)
            if is_item or is_row or own.type == "code" or layout.has_leader(upper):
                new_lines.add(word)
        text = _LEADER.sub(".....", self._page.written(words, start, end, new_lines))
        if own.type == "table":
            return tables.cell_html(text)
        return text.replace("\n", line_end[0]) if line_end else text

    def _matched_tokens(self, word: int) -> list[int]:
        return [token for token in self._page.of(word) if self._alignment.page_taken[token]]

    def _place(self, block: Block, words: list[int]) -> int:
        """Return the index of the block that a new block goes before."""
        comparison, blocks, box = self.comparison, self.comparison.blocks, block.boxes[0]
        left, top, right, _ = self.extents.T
        if block.type == "footnote":
            later = np.flatnonzero((left < box.right) & (right > box.left) & (top >= box.top))
            last = max((i + 1 for i, b in enumerate(blocks) if b.type != "page_footer"), default=0)
            return min(last, min(later.tolist(), key=lambda index: top[index], default=last))
        before, after = (
            default if word is None else int(comparison.word_blocks[word])
            for word, default in zip(self._read_around(words[0]), (-1, len(blocks)), strict=True)
        )
        place = self.beside(box, before + 1)
        is_agreed = abs(place - after) <= 1 or 0 < after < len(blocks)
        is_agreed |= before >= 0 and bool(right[before] <= box.left)  # The next column.
        return after if after == before + 1 and is_agreed else place

    def beside(self, box: Box, default: int) -> int:
        """Return the index for a new block, next to the nearest block in the same column."""
        left, top, right, bottom = self.extents.T
        if not (is_in_column := (left < box.right) & (right > box.left)).any():
            return default
        distances = abs(np.maximum(top - box.bottom, box.top - bottom))
        nearest = int(np.argmin(np.where(is_in_column, distances, np.inf)))
        return nearest + bool(top[nearest] + bottom[nearest] < box.top + box.bottom)

    @cached_property
    def extents(self) -> Boxes:
        """The box around each block's printed words, or else the model's box, or else infinite."""
        comparison = self.comparison
        extents = np.tile([np.inf, np.inf, -np.inf, -np.inf], (len(comparison.blocks), 1))
        blocks, boxes = comparison.word_blocks[self._read], comparison.words.boxes[self._read]
        np.minimum.at(extents[:, :2], blocks, boxes[:, :2])
        np.maximum.at(extents[:, 2:], blocks, boxes[:, 2:])
        for index, block in enumerate(comparison.blocks):
            if block.boxes and np.isinf(extents[index, 0]):
                extents[index] = comparison.box_of_block(index)
        return extents


def _fragments(letters: str, length: int) -> list[str]:
    letters = without_accents(letters)
    return [letters[at : at + length] for at in range(len(letters) - length + 1)]


def _signs(text: str) -> list[str]:
    """Return the marks in a text other than punctuation and emphasis."""
    return re.findall(rf"[^\w\s.,;:!?()\[\]\"'*`\u2018-\u201f{_CJK_STOPS}]", folded(text))


def _end_of(pattern: re.Pattern[str], text: str, start: int, stop: int) -> int:
    return found.end() if (found := pattern.match(text, start, stop)) else start
