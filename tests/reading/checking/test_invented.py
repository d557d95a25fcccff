"""On a scan, the model's words count as invented only where the paper has no print."""

import numpy as np
import pytest

from testkit.pdfs import page_text
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.words import DOUBTFUL, Word, Words
from vllm_deepseek_ocr.reading.checking.check import check
from vllm_deepseek_ocr.reading.ink.edges import Edges
from vllm_deepseek_ocr.reading.pdf.reference import ReferenceText
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage


@pytest.mark.parametrize("has_print", [False, True])
def test_tesseracts_guesses_leave_room_only_where_there_is_print(has_print):
    boxes = [(x, y, x + 50, y + 12) for y in range(100, 220, 20) for x in range(60, 500, 60)]
    words = Words.of([Word("xqzvkj", box, traits=DOUBTFUL) for box in boxes])
    edges = np.zeros((800, 600), np.uint8)
    for left, top, right, bottom in boxes:
        edges[top + 3 : bottom - 3, left:right:8] = has_print
    blocks = [Block("text", ((50, 90, 550, 230),), page_text(1, 3))]
    reference = ReferenceText(words=words, source="tesseract")
    page = RenderedPage(None, (600, 800), reference=reference, edges=Edges.of(edges), is_scan=True)
    kinds = [one.finding.kind for one in check(blocks, page).proposals]
    assert ("invented" in kinds) != has_print
