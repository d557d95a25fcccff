"""Running headers, footers and stamps in the margin, which a model may leave out."""

import re

from vllm_deepseek_ocr.checking.layout import SENTENCE_END
from vllm_deepseek_ocr.checking.tokens import word_count
from vllm_deepseek_ocr.pages.words import Boxes
from vllm_deepseek_ocr.schema.blocks import Box, Size

# Shares of the page. No body text lies in the outer margins, and some may in the inner.
_SIDE, _OUTER, _INNER = 0.07, 0.055, 0.14
_MOST_ROWS, _FEW_WORDS = 3, 8


def is_in_margin(box: Box, size: Size, body: Boxes) -> bool:
    """Whether it is near an edge and beyond all of the body, which is given as boxes."""
    (left, top, right, bottom), (width, height) = box, size
    is_high = bottom < _INNER * height and not (body[:, 3] < top).any()
    is_low = top > (1 - _INNER) * height and not (body[:, 1] > bottom).any()
    is_aside = right < _INNER * width and not (body[:, 0] < right).any()
    is_aside |= left > (1 - _INNER) * width and not (body[:, 2] > left).any()
    return bool(is_high or is_low or is_aside or right < _SIDE * width)


def is_outermost(box: Box, size: Size) -> bool:
    is_aside = box[2] < _INNER * size[0] or box[0] > (1 - _INNER) * size[0]
    return is_aside or box[3] < _OUTER * size[1] or box[1] > (1 - _OUTER) * size[1]


def reads_as_body(text: str, rows: int) -> bool:
    """Of a paragraph in the margin. A running header is a label, and no sentence."""
    words = [word for word in text.split() if word[0].isalpha()]
    is_lower = sum(not word[0].isupper() for word in words) >= 0.4 * len(words)
    is_sentence = is_lower and (rows > 1 or text[0].islower() or bool(SENTENCE_END.search(text)))
    is_sentence |= bool(re.match(r"(?:Source|Note)s?:", text))
    return rows > _MOST_ROWS or (is_sentence and word_count(text) >= _FEW_WORDS)
