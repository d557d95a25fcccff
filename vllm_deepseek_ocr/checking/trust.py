"""Which of a PDF's words can be held against the model's. A font's encoding may be garbled."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from rapidfuzz.distance import Indel

from vllm_deepseek_ocr.checking.alignment import Alignment
from vllm_deepseek_ocr.pages.words import DOUBTFUL, FORMULA, Flags

_CONFIRMING = 3  # Words of a font that the model read the same way.
_MOST_ODD = 0.3
_MANY_LETTERS, _LIKE_THE_PAGE = 30, 0.65  # Texts in one alphabet have a cosine of 0.8 or so.
_ODD = re.compile(
    r"[^\W\d_][;%^<>{}|#$=\\!?\x80-\xac\xae\xb0-\xb3\xb5\xb6\xb9-\xbf]+[^\W\d_]"
    r"|[a-z][A-Z]+[a-z][A-Z]|^[^\w\s]{3,}\w|[\xc0-\xff]{3}|[\xc2\xc3][\x80-\xbf]"
    r"|\b(?=[A-Za-z]*[a-z]{2})[^\W\daeiouyAEIOUY_\x80-\U0010ffff]{4,}\b"
)
# A PDF often has Arabic, Indic and Southeast Asian letters in the order of their shapes.
REORDERED = re.compile("[\u0591-\u05c7\u0600-\u109f\u1780-\u17ff\ufb50-\ufdff\ufe70-\ufefc]")
_ADDRESS = re.compile(r"://|^www\.|\w@\w|^doi:")


@dataclass(frozen=True)
class Trust:
    """For each word."""

    is_sure: Flags  # The page says this, as far as can be told.
    is_confirmed: Flags  # The model agrees with other words in its font.


def judge(alignment: Alignment, is_matched: Flags) -> Trust:
    words = alignment.page.words
    is_sure, is_confirmed = ~words.are(DOUBTFUL), _confirmed(alignment)
    open_words = ~is_matched & ~words.are(FORMULA)
    for font in np.unique(words.fonts[~is_confirmed & open_words]):
        own = np.flatnonzero((words.fonts == font) & open_words)
        texts = [words.texts[word] for word in own]
        if looks_garbled(texts) or _has_strange_letters("".join(texts), alignment):
            is_sure[own] = False
    for word in np.flatnonzero(open_words).tolist():
        is_sure[word] &= not REORDERED.search(words.texts[word])
    rest = np.flatnonzero(open_words & is_sure)
    for line in np.split(rest, np.flatnonzero(np.diff(words.lines[rest])) + 1):
        if len(line) >= _CONFIRMING and looks_garbled([words.texts[word] for word in line]):
            is_sure[line] = False
    for run in alignment.unmatched():
        for there in {alignment.after(run), alignment.before(run)} - {range(0)}:
            own = np.array(alignment.page.words_of(there))
            texts = [words.texts[word] for word in own]
            written = alignment.model.source(run)
            if _has_same_shape(written.split(), texts):
                is_sure[own] = False
            elif len(run) >= _CONFIRMING and script_of(written) != script_of("".join(texts)):
                is_sure[own] &= is_confirmed[own]
    return Trust(is_sure, is_confirmed)


def _confirmed(alignment: Alignment) -> Flags:
    page, fonts = alignment.page, alignment.page.words.fonts
    is_same = np.frombuffer(alignment.page_taken, bool).copy()
    for pair in alignment.pairs:
        is_same[pair.page.start : pair.page.stop] = False
    is_word = np.fromiter(map(str.isalpha, page.keys), bool, len(page))
    own, count = fonts[page.owners], fonts.max(initial=0) + 1
    same, words, total = (np.bincount(own, w, count) for w in (is_same, is_same & is_word, None))
    return ((words >= np.maximum(_CONFIRMING, total / 50)) | (2 * same >= total))[fonts]


def looks_garbled(texts: Sequence[str]) -> bool:
    texts = [text for text in texts if not _ADDRESS.search(text)]
    odd = sum(bool(_ODD.search(text)) or not text.isprintable() for text in texts)
    return odd > _MOST_ODD * len(texts)


def _has_strange_letters(text: str, alignment: Alignment) -> bool:
    """Whether they come in other shares than in the words that the model and the page agree on."""
    own = _letter_counts(text)
    if own.total() < _MANY_LETTERS:
        return False
    usual = _letter_counts("".join(compress(alignment.model.keys, alignment.model_taken)))
    shared = sum(count * usual[letter] for letter, count in own.items())
    lengths = math.hypot(*own.values()) * math.hypot(*usual.values())
    return usual.total() > 2 * _MANY_LETTERS and shared < _LIKE_THE_PAGE * lengths


def _letter_counts(text: str) -> Counter[str]:
    """Of alphabets. Ideographs are too many for their shares to tell anything."""
    return Counter({c: n for c, n in Counter(text.lower()).items() if c.isalpha() and c < "\u2e80"})


def _has_same_shape(written: Sequence[str], printed: Sequence[str]) -> bool:
    """Other letters in words of the same lengths are the same words in a wrong encoding."""
    lengths = [[len(word) for word in words] for words in (written, printed)]
    is_varied = len(lengths[0]) >= _CONFIRMING and len(set(lengths[0])) > 1
    return is_varied and Indel.normalized_similarity(*lengths, score_cutoff=0.85) > 0


def script_of(text: str) -> str:
    names = Counter(unicodedata.name(one, "?").split()[0] for one in text[:200] if one.isalpha())
    return max(names, key=names.__getitem__, default="")
