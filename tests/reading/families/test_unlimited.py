"""The outputs and prompts of Unlimited-OCR and Unlimited-OCR-2."""

import json

import pytest

from testkit.checkpoints import unlimited_config
from tests.support.checking import RAIN
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.core.prompts import UNLIMITED2_WORDING, build_prompt
from vllm_deepseek_ocr.documents.formats.markdown import page_markdown
from vllm_deepseek_ocr.reading.families import unlimited
from vllm_deepseek_ocr.reading.families.catalog import architectures_of, family_for
from vllm_deepseek_ocr.reading.pipeline.loops import LoopDetector

BLOCKS = [
    ("header", "Valley Board"),
    ("title", "Rain"),
    ("list", ""),
    ("text", "A well- known gauge reads \\( h \\)."),
    ("image", ""),
    ("table", "<table><tr><td>May</td></tr></table>"),
    ("equation", "\\[\nh = 1\n\\]"),
    ("page_number", "4"),
]
HEADS = {
    "first": "<|det|>{} [9, {}, 90, {}]<|/det|>",
    "second": "<BLOCK>{}[9,{},90,{}]<FORK>",
    "stripped": "{} [9, {}, 90, {}]",
}


def written(head, blocks):
    return "\n".join(
        head.format(label, 20 * i, 20 * i + 9) + text for i, (label, text) in enumerate(blocks)
    )


@pytest.mark.parametrize("form", HEADS)
def test_each_form_gives_the_same_blocks(form):
    blocks = unlimited.parse(written(HEADS[form], BLOCKS), (999, 999), "markdown")
    kinds = ["page_header", "heading", "text", "figure", "table", "formula", "page_footer"]
    assert ([one.type for one in blocks], blocks[1].boxes) == (kinds, ((9, 20, 90, 29),))
    assert (
        page_markdown(blocks)
        == "## Rain\n\nA well- known gauge reads $h$.\n\n| May |\n| --- |\n\n$$\nh = 1\n$$"
    )


def test_the_seconds_levels_and_marks():
    raw = (
        "<PAGE><BLOCK>title<LEVEL3>[1,2,3,4]<FORK>Rain<MERGE><BLOCK>append_text[1,2,3,4]<FORK>fell"
    )
    assert page_markdown(unlimited.parse(raw, (999, 999), "markdown")) == "### Rain\n\nfell"


@pytest.mark.parametrize("form", ["first", "second"])
def test_a_block_that_walks_down_the_page_is_a_loop(form):
    detector = LoopDetector()
    detector.add(written(HEADS[form], [("text", RAIN)] * 45))
    assert detector.loop


@pytest.mark.parametrize(("version", "name"), [(1, "unlimited-ocr"), (2, "unlimited-ocr-2")])
def test_the_reader_is_known_by_config_or_name_and_only_the_first_takes_drafts(
    tmp_path, version, name
):
    (tmp_path / "config.json").write_text(json.dumps(unlimited_config(version)))
    reader = family_for(["mine"], architectures_of(str(tmp_path)))
    assert (reader, reader.name, reader.suits_drafts) == (
        family_for([f"baidu/{name}"]),
        name,
        version == 1,
    )
    Settings(max_tiles=16).task_for(reader, name)


def test_the_seconds_prompt_has_a_page_mark_before_each_image():
    for text in ("", "<image>", "<PAGE><image><PAGE><image>Multi page parsing."):
        prompt = build_prompt(text, 2, UNLIMITED2_WORDING)
        assert prompt == "<PAGE><image><PAGE><image>Multi page parsing."
