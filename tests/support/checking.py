"""Checking a reading against a typeset page, with no pipeline."""

from dataclasses import replace

from vllm_deepseek_ocr.reading.checking.check import check
from vllm_deepseek_ocr.reading.checking.repair import repair
from vllm_deepseek_ocr.reading.rendering.rendering import render
from vllm_deepseek_ocr.reading.rendering.sources import inspect

RAIN = (
    "The gauge on the north ridge was read each morning at nine. It held more rain in April than "
    "in any month since the mill was built. Nobody in the valley had expected that."
)
RIVER = (
    "Below the old bridge the river rose for six days and then fell slowly. Three fields were "
    "flooded, and the school stayed shut until the road had been mended."
)
NOTE = "All of these totals were rounded to the nearest whole millimetre."


def rendered(page):
    path = page.path if page.path.exists() else page.save()
    return render(inspect(path, None), 1, may_turn=True, to_check=True)


def checked(page, blocks):
    """Return the repaired blocks, and each finding as (kind, model's text, page's, repaired)."""
    page = rendered(page)
    blocks, findings = repair(blocks, check(blocks, page).proposals)
    return list(blocks), [(f.kind, f.model_text, f.reference_text, f.repaired) for f in findings]


def changed(blocks, old, new):
    assert any(old in block.text for block in blocks)
    return [replace(block, text=block.text.replace(old, new)) for block in blocks]


def texts(blocks):
    return [(block.type, block.text) for block in blocks]
