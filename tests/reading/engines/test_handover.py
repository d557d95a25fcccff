"""How a page gets to an engine, and what is counted on the way."""

import numpy as np
import pytest

from testkit.data import pattern
from vllm_deepseek_ocr.core.imaging.packing import packed
from vllm_deepseek_ocr.core.imaging.pictures import load_page, to_page
from vllm_deepseek_ocr.reading.engines.engine import EngineStats, Request


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_our_own_engine_gets_pixels_and_a_server_the_same_as_a_file(mode):
    page = np.asarray(pattern(70, 50).convert(mode).convert("RGB"))
    request = Request(packed(page), "Free OCR.")
    [own], [sent] = request.messages(), request.messages(as_json=True)
    handed = own["content"][0]["image_pil"]
    assert handed.mode == mode
    assert np.array_equal(to_page(handed), page)
    assert np.array_equal(load_page(sent["content"][0]["image_url"]["url"]), page)


@pytest.mark.parametrize(
    ("tokens", "accepted", "steps_with_drafts", "steps"),
    [
        pytest.param(11, 8, 2, 3, id="drafts in every step after the first"),
        pytest.param(31, 8, 2, 23, id="twenty steps without drafts"),
        pytest.param(31, 0, 0, 31, id="no drafts at all"),
        pytest.param(8, 8, 2, 3, id="drafts accepted beyond the end"),
    ],
)
def test_every_decoding_step_is_counted(tokens, accepted, steps_with_drafts, steps):
    stats = EngineStats(drafted_tokens=100, drafted_steps=50)
    metrics = {"num_accepted_draft_tokens": accepted, "num_spec_steps": steps_with_drafts}
    stats.add_drafted(tokens, metrics)
    assert (stats.drafted_tokens, stats.drafted_steps) == (100 + tokens, 50 + steps)
