"""Grouping a PDF page's visible characters into words, with their boxes, fonts and glyphs."""

import re
from dataclasses import dataclass

import numpy as np

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.text.letters import RIGHT_TO_LEFT_LETTER, UNSPACED_LETTER
from vllm_deepseek_ocr.core.words import (
    BOLD,
    BROKEN,
    DOUBTFUL,
    FORMULA,
    GLUED,
    LOWERED,
    PALE,
    RAISED,
    SIDEWAYS,
    SLANTED,
    STRUCK,
    Boxes,
    Flags,
    Floats,
    Indices,
    Words,
    around_each,
    sizes_of,
    turned_boxes,
)
from vllm_deepseek_ocr.reading.pdf.characters import (
    ACCENTS,
    JOINED,
    Characters,
    as_text,
    each,
    font_name,
    of_characters,
    written_by,
)
from vllm_deepseek_ocr.reading.pdf.glyphs import Glyphs, pictures_of
from vllm_deepseek_ocr.reading.pdf.visibility import Visibility

# PDFium's marks for the hyphen of a word that is broken over lines, and one that it does not mark.
_HYPHEN = re.compile("[\ufffe\x02\xad]|\u2010(?= ?[\r\n])")
_SPACE = re.compile(r"[^\S\x1c-\x1f\x85]")
_SIGN = re.compile("[\u2200-\u2211\u2213-\u22ff\u27c0-\u27ef\u2980-\u2aff\U0001d400-\U0001d7ff]")
_NO_TEXT = re.compile(f"[\0-\x1f\x7f-\x9f\ud800-\uf8ff\ufffd{ACCENTS}]")
_FORMULA_FONT = re.compile(r"math|symbol|cm(?:mi|b?sy|ex)|ms[ab]m|mt(?:mi|sy|ex)|[tp]x(?:mi|sy|ex)")
_BOLD_FONT = re.compile(r"bold|black|heavy|demi|-medi|cmbx|sfbx")
_LEVEL = 4  # Text that is off by more degrees is sideways or slanted.
_SAME_BASELINE = 0.5  # In pixels. A smaller step is never a superscript's.
_MOST_LETTERS = 0.5  # A word is pale or struck through if this share of its letters are.
_INKED = 30  # The mean ink of a gap that holds a glyph, of 255.
_MOST_GLYPHS = 50_000  # Their numbers must be characters' codes. No real page has a tenth as many.
_STEPS_AN_EM, _STEPS = 200, 512  # Glyphs are told apart by their sides, rounded to so many steps.
_SAME_COLUMN, _NEXT_BELOW = 0.3, 0.3  # In heights: how far stacked CJK is off centre, and apart.

# The rest are in units of the font's size.
_SAME_SIZE = 0.02  # A greater change of size ends a word.
_ABOVE, _BELOW = 0.88, 0.24  # A word's box around its baseline.
_LETTER = 0.6  # The longer side of a usual letter.
_TINY_LETTER, _HUGE_LETTER = _LETTER / 8, 4 * _LETTER  # Beyond these, a font has a unit of its own.
_SMALLER, _DROP_CAPITAL = 0.9, 2.2  # The sizes of a superscript and an initial, beside their word.
_SHIFTED, _RAISED = 0.08, 0.25  # A superscript's least shift, if it is smaller and if it is not.
_CLOSE, _NEXT_LINE = 0.2, 0.8  # The furthest that one is from its word, along the line and across.
_NARROWEST_GAP, _WIDEST_GAP = 0.4, 1.5  # A gap between these could hold one missing glyph.
_GAP_MIDDLE = (0.1, -0.4, -0.1, -0.1)  # The part of such a gap that is clear of the words' own ink.


@dataclass(frozen=True, eq=False)
class _Styles:
    """The font, size, baseline and traits of each character."""

    fonts: Indices
    sizes: Floats  # In pixels.
    baselines: Floats  # From the top of the upright page.
    traits: Indices


def read_words(
    characters: Characters, visibility: Visibility, size: Size, turn: int
) -> tuple[Words, Glyphs]:
    """Read the words of a page of `size` pixels, most of whose text `turn` makes upright."""
    text, codes = characters.text, characters.codes
    is_space, is_hyphen = characters.are(_SPACE.match), np.zeros(len(text), bool)
    is_hyphen[[found.start() for found in _HYPHEN.finditer(text)]] = True
    listed = np.flatnonzero(codes != ord(JOINED))
    is_kept = ~(is_hyphen | is_space | visibility.is_hidden)[listed]
    if not len(chosen := listed[is_kept]):
        return Words(), Glyphs()
    styles = _styles(characters, chosen, turn, size)

    # A word ends at a space, a hidden character, or a change of font, size or baseline.
    is_glued = np.append(np.diff(np.flatnonzero(is_kept)) == 1, False)
    is_alone = characters.are(UNSPACED_LETTER.match)[chosen]
    goes_on = is_glued[:-1] & ~is_alone[:-1] & ~is_alone[1:] & (np.diff(styles.fonts) == 0)
    goes_on &= abs(np.diff(styles.sizes)) < _SAME_SIZE * styles.sizes[1:]
    is_shifted = abs(np.diff(styles.baselines)) > _RAISED * styles.sizes[1:]
    goes_on &= ~is_shifted | (styles.traits[1:] & SIDEWAYS > 0)
    firsts = np.flatnonzero(np.append(True, ~goes_on))
    lasts = np.append(firsts[1:], len(chosen)) - 1

    def share(flags: Flags) -> Floats:
        return np.asarray(np.add.reduceat(flags[chosen], firsts) / (lasts - firsts + 1))

    is_cut = np.convolve(visibility.is_hidden, [1, 0, 1])[1:-1] > 0
    is_doubtful = is_cut | characters.are(_NO_TEXT.match)
    traits = styles.traits[firsts] | GLUED * is_glued[lasts] | DOUBTFUL * (share(is_doubtful) > 0)
    traits |= BROKEN * np.append(is_hyphen, False)[chosen[lasts] + 1]
    traits |= FORMULA * (share(characters.are(_SIGN.match)) > 0)
    traits |= PALE * (share(visibility.is_pale) > _MOST_LETTERS)
    is_struck = share(visibility.is_struck) >= _MOST_LETTERS
    # A word of one or two letters between struck words is struck too.
    is_struck[1:-1] |= is_struck[:-2] & is_struck[2:] & (lasts - firsts <= 1)[1:-1]
    traits |= STRUCK * is_struck

    ink, sizes = turned_boxes(characters.boxes[chosen], turn, size), styles.sizes[firsts]
    baselines, boxes = styles.baselines[firsts], around_each(ink, firsts)
    is_level = traits & (SIDEWAYS | SLANTED) == 0
    boxes[is_level, 1::2] = (baselines[:, None] + sizes[:, None] * [-_ABOVE, _BELOW])[is_level]
    _mark_shifts(traits, boxes, sizes, baselines)
    upright = size[::-1] if turn % 180 else size
    gaps, before = _wide_gaps(boxes, sizes, baselines)
    has_ink = pictures_of(visibility.ink, turned_boxes(gaps, -turn % 360, upright)).mean(1) > _INKED
    traits[np.append(before[has_ink], before[has_ink] + 1)] |= DOUBTFUL

    heights = styles.baselines[:, None] - ink[:, 1::2]
    extents = np.column_stack([ink[:, 2] - ink[:, 0], heights]) / styles.sizes[:, None]
    shown = as_text(codes[chosen])
    numbers, examples, letters = _distinct_glyphs(shown, ink, styles)
    # PDFium draws a glyph with its baseline on a whole pixel.
    shifts = (styles.baselines.round() - styles.baselines)[examples, None] * [0, 1, 0, 1]
    on_page = turned_boxes(ink[examples] + shifts, -turn % 360, upright)
    pictures = pictures_of(visibility.ink, on_page, turn)
    glyphs = Glyphs(letters, styles.fonts[examples], pictures, extents[examples])

    parts = [*map(slice, firsts.tolist(), (lasts + 1).tolist())]
    texts, spellings = ([*map(one.__getitem__, parts)] for one in (shown, as_text(numbers)))
    words = Words(texts, boxes, styles.fonts[firsts], traits, spellings)
    _join_drop_capitals(words)
    words = _in_reading_order(words.marked(_are_stacked(words), SIDEWAYS))
    return words.turned(-turn % 360, upright), glyphs


def _styles(characters: Characters, chosen: Indices, turn: int, size: Size) -> _Styles:
    layer = characters.layer
    runs, firsts, owners = np.unique(characters.runs[chosen], True, True)
    firsts = chosen[firsts].tolist()
    handles, fonts = np.unique(each("FPDFTextObj_GetFont", runs.tolist()), return_inverse=True)
    traits = np.array([*map(_traits_of_font, handles.tolist())])[fonts]

    matrices = written_by("FPDFText_GetMatrix", layer, firsts, 6, as_struct=True)
    along, up = (matrices[:, at : at + 2] @ characters.to_pixels[:2] for at in (0, 2))
    angles = np.degrees(np.arctan2(along[:, 1], along[:, 0])) + turn
    traits |= SIDEWAYS * (abs((angles + 180) % 360 - 180) > _LEVEL)
    traits |= SLANTED * (abs((angles + 45) % 90 - 45) > _LEVEL)
    sizes = np.hypot(*up.T) * np.abs(of_characters("FPDFText_GetFontSize", layer, firsts))
    fonts, sizes = fonts[owners], np.maximum(np.nan_to_num(sizes), 1e-6)[owners]

    # A Type 3 font may have a unit of its own.
    boxes = characters.boxes[chosen]
    letters = np.bincount(fonts, sizes_of(boxes).max(1) / sizes) / np.bincount(fonts)
    is_odd = (letters > _HUGE_LETTER) | (letters < _TINY_LETTER)
    sizes *= np.where(is_odd, letters / _LETTER, 1)[fonts]
    origins = written_by("FPDFText_GetCharOrigin", layer, firsts, 2) @ characters.to_pixels[:2]
    baselines = turned_boxes(np.tile(origins + characters.to_pixels[2], 2), turn, size)[:, 1]
    return _Styles(fonts, sizes, baselines[owners], traits[owners])


def _traits_of_font(handle: int) -> int:
    name = font_name(handle).lower()
    return FORMULA * bool(_FORMULA_FONT.search(name)) | BOLD * bool(_BOLD_FONT.search(name))


def _mark_shifts(traits: Indices, boxes: Boxes, sizes: Floats, baselines: Floats) -> None:
    """Mark superscripts and subscripts. PDFium may put a space before one."""
    is_close = (traits[:-1] & GLUED > 0) | (abs(boxes[1:, 0] - boxes[:-1, 2]) < _CLOSE * sizes[:-1])
    for word in np.flatnonzero(is_close & (abs(np.diff(baselines)) > _SAME_BASELINE)).tolist():
        small, large = sorted((word, word + 1), key=lambda w: (sizes[w].round(), baselines[w]))
        rise = (baselines[large] - baselines[small]) / sizes[large]
        least = _SHIFTED if sizes[small] < _SMALLER * sizes[large] else _RAISED
        if sizes[large] < _DROP_CAPITAL * sizes[small] and least < abs(rise) < _NEXT_LINE:
            traits[small] |= RAISED if rise > 0 else LOWERED
            traits[word] |= GLUED * (small > word)


def _wide_gaps(boxes: Boxes, sizes: Floats, baselines: Floats) -> tuple[Boxes, Indices]:
    """Return the gaps that could hold a glyph which the text lacks, and the word before each."""
    widths = (boxes[1:, 0] - boxes[:-1, 2]) / sizes[1:]
    is_level = abs(np.diff(baselines)) < _SHIFTED * sizes[1:]
    before = np.flatnonzero(is_level & (widths > _NARROWEST_GAP) & (widths < _WIDEST_GAP))
    edges = boxes[before, 2], baselines[before], boxes[before + 1, 0], baselines[before]
    return np.column_stack(edges) + sizes[before, None] * _GAP_MIDDLE, before


def _join_drop_capitals(words: Words) -> None:
    """Give each drop capital the height of its first line, and join it to the word beside it."""
    boxes, heights = words.boxes, words.heights.copy()
    for word in np.flatnonzero(heights[:-1] > _DROP_CAPITAL * heights[1:]).tolist():
        letter, rest, (left, top, _, bottom) = *words.texts[word : word + 2], boxes[word + 1]
        is_beside = abs(left - boxes[word, 2]) < heights[word + 1] and boxes[word, 1] < bottom
        is_initial = len(letter) == 1 and letter.isupper() and rest[0].isalpha()
        if is_initial and is_beside and top < boxes[word, 3]:
            boxes[word, 1::2], words.heights[word] = (top, bottom), bottom - top
            is_word = letter in "AIO" and not words.traits[word] & GLUED  # As in "A day".
            words.traits[word] |= DOUBTFUL if is_word else GLUED


def _distinct_glyphs(text: str, ink: Boxes, styles: _Styles) -> tuple[Indices, Indices, list[str]]:
    """Return each character's glyph, and for each glyph its largest character and its letters."""
    is_first = np.append(True, (ink[1:] != ink[:-1]).any(1))  # A ligature's letters share a box.
    firsts = np.flatnonzero(is_first)
    sides = sizes_of(ink[firsts]) / styles.sizes[firsts, None]
    width, height = np.rint(_STEPS_AN_EM * sides).clip(0, _STEPS - 1).astype(np.int64).T
    codes = np.frombuffer(text.encode("utf-32-le"), "u4")[firsts]
    keys = ((styles.fonts[firsts] * _STEPS + width) * _STEPS + height) * 0x110000 + codes
    order = np.argsort(-styles.sizes[firsts].round(), kind="stable")
    _, examples, numbers = np.unique(keys[order], True, True)
    examples, ends = order[examples][:_MOST_GLYPHS], np.append(firsts[1:], len(text))
    letters = [text[a:b] for a, b in zip(firsts[examples], ends[examples], strict=True)]
    numbers = numbers[np.argsort(order)].clip(0, _MOST_GLYPHS - 1)
    return numbers[np.cumsum(is_first) - 1], firsts[examples], letters


def _are_stacked(words: Words) -> Flags:
    """Return which words are CJK characters in a column that runs down the page."""
    (_, top, _, bottom), heights = words.boxes.T, words.heights[1:]
    is_step = (abs(np.diff(words.centres[0])) < _SAME_COLUMN * heights) & (top[1:] > top[:-1])
    is_step &= top[1:] < bottom[:-1] + _NEXT_BELOW * heights
    stacked = np.zeros(len(words), bool)
    for word in np.flatnonzero(is_step[:-1] & is_step[1:]).tolist():
        three = slice(word, word + 3)
        stacked[three] |= all(map(UNSPACED_LETTER.fullmatch, words.texts[three]))
    return stacked


def _in_reading_order(words: Words) -> Words:
    """Sort the words of right-to-left lines, which a PDF may list from either end."""
    if not RIGHT_TO_LEFT_LETTER.search("".join(words.texts)):
        return words
    order = []
    for line in np.split(np.arange(len(words)), np.flatnonzero(words.starts_line)[1:]):
        own = {word for word in line.tolist() if RIGHT_TO_LEFT_LETTER.search(words.texts[word])}
        if 2 * len(own) < len(line):
            order += line.tolist()
            continue
        latin: list[int] = []  # A run of other words keeps its own direction.
        for index in sorted(line.tolist(), key=lambda index: -words.boxes[index, 0]):
            if index in own or not any(map(str.isalpha, words.texts[index])):
                order, latin = [*order, *latin[::-1], index], []
            else:
                latin.append(index)
        order += latin[::-1]
    return words.taken(np.array(order))
