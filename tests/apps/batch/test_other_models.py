"""GLM-OCR through the real engine, and Surya and V4 Vision through a stand-in server."""

import itertools
import json
import os

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor
from vllm import EngineArgs
from vllm.models.deepseek_v4.common.mm_preprocess import load_image
from vllm.platforms import current_platform

from testkit.command import PROGRAM, pages_in, report_in, vllm_ocr
from testkit.engines import BUILT_IN
from testkit.pdfs import scan, sentences, write_lines, write_pdf
from testkit.servers import serve
from testkit.service import Service, events
from testkit.stand_in import Answer
from tests.reading.families.test_surya import MARKDOWN, PAGE, div
from tests.support.other_models import write_glm, write_surya
from vllm_deepseek_ocr import convert
from vllm_deepseek_ocr.reading.families import glm, surya, v4_vision
from vllm_deepseek_ocr.reading.pipeline.loops import LoopDetector
from vllm_deepseek_ocr.reading.rendering import regions, rendering
from vllm_deepseek_ocr.reading.rendering.sources import inspect

V4 = "deepseek-ai/DeepSeek-V4-Flash-Vision-Exp"
# From that model's config.
V4_VISION = {"patch_size": 14, "downsample_ratio": 3, "max_n_token": 384}
V4_VISION |= {"min_pixels": 147_456, "max_wh_ratio": 8}

pytestmark = pytest.mark.usefixtures("inline_workers")


def greedy(folder, picture, prompt, count):
    processor = AutoProcessor.from_pretrained(folder)
    content = [{"type": "image", "image": picture}, {"type": "text", "text": prompt}]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}], tokenize=True, return_dict=True, return_tensors="pt"
    )
    model = AutoModelForImageTextToText.from_pretrained(folder)
    ids = model.generate(**inputs, max_new_tokens=count, do_sample=False)[0, -count:].tolist()
    return ids, processor.tokenizer.decode


@pytest.mark.full
def test_glm_ocr_gives_transformers_tokens_streamed_and_not(tmp_path, out):
    folder, pdf = write_glm(tmp_path / "GLM-OCR"), write_pdf(tmp_path / "a.pdf", lines=1)
    # Its fourth token for each task is made the second end token, which the config does not name.
    model = AutoModelForImageTextToText.from_pretrained(folder)
    tasks = {name: glm.TASKS[name] for name in ("text", "table", "formula")}
    answers = {name: greedy(folder, scan(pdf), prompt, 6) for name, prompt in tasks.items()}
    with torch.no_grad():
        model.lm_head.weight[59253] = 1.001 * model.lm_head.weight[answers["table"][0][3]]
    model.save_pretrained(folder)
    ids, decode = greedy(folder, scan(pdf), tasks["table"], 6)
    assert 59253 in ids[1:]

    flags = ["--dtype=float32", "--override-generation-config", json.dumps({"max_new_tokens": 6})]
    with serve(folder, tmp_path, *flags, program=PROGRAM) as server:
        service = Service(server, tmp_path)
        for task, prompt in tasks.items():
            ids, decode = greedy(folder, scan(pdf), prompt, 6)
            expected = decode(ids[: ids.index(59253)] if 59253 in ids else ids)
            [page] = convert(pdf, out, server=f"{server.url}/v1", task=task)[0].pages
            assert (page.attempts[0] if page.attempts else page).raw == expected
            [whole] = service.pages(pdf, task=task)
            with service.stream(pdf, task=task) as answer:
                assert next(events(answer)) == ("page", whole)
            assert whole["status"] == page.status
            assert whole["markdown"].endswith(page.markdown)


@pytest.mark.full
def test_drafts_are_off_when_vllm_plugins_leaves_them_out(tmp_path, out):
    command = ["convert", write_pdf(tmp_path / "a.pdf"), "-o", out]
    command += ["--model", write_glm(tmp_path / "GLM-OCR"), "--", "--dtype=float32"]
    command += ["--override-generation-config", json.dumps({"max_new_tokens": 6})]
    done = vllm_ocr(*command, env=os.environ | BUILT_IN)
    assert done.returncode in (0, 1), done.stderr  # Random weights may give a partial page.
    [page] = pages_in(out / "a.pdf")
    assert page["attempts"][0]["raw"]
    assert report_in(out)["tokens_per_step"] is None


@pytest.mark.full
@pytest.mark.skipif(not current_platform.is_cpu(), reason="a GPU has linear attention")
def test_surya_is_refused_clearly_on_a_cpu(tmp_path):
    with pytest.raises(ValueError, match="no linear attention"):
        EngineArgs(write_surya(tmp_path)).create_engine_config()


def test_surya(run, stand_in, tmp_path):
    stand_in.models, stand_in.answer = ["datalab-to/surya-ocr-2"], lambda seen: PAGE
    [page] = run(write_pdf(tmp_path / "a.pdf"), check=False)[0].pages
    [seen] = stand_in.seen
    assert (seen.prompt, seen.body["stop_token_ids"]) == (surya.PROMPT, [2])
    assert page.markdown == MARKDOWN.replace("Figure 1.", "![](figures/page-1-1.png)\n\nFigure 1.")


def test_v4_vision_gets_a_dense_page_in_strips(run, stand_in, tmp_path):
    stand_in.models, stand_in.answer = [V4], lambda seen: f"Part {len(stand_in.seen)}. " * 30
    dense = write_pdf(tmp_path / "dense.pdf", lines=50)
    [page] = run(dense, check=False)[0].pages
    strips = [seen.picture.convert("RGB") for seen in stand_in.seen]
    assert np.array_equal(np.concatenate(strips), scan(dense))
    assert [block.text[:7] for block in page.blocks] == [f"Part {n}." for n in (1, 2, 3, 4)]
    assert (page.status, page.attempts) == ("ok", ())
    assert json.loads((tmp_path / "out/report.json").read_text())["retries"] == 0
    assert stand_in.seen[0].body["chat_template_kwargs"] == {"enable_thinking": False}

    for pdf, settings in (
        (write_pdf(tmp_path / "a.pdf", lines=3), {}),
        (dense, {"reader": "chat"}),
    ):
        stand_in.seen.clear()
        stand_in.answer = lambda seen: "\n".join(sentences(1, 50))
        run(pdf, check=False, **settings)
        assert [seen.picture.size for seen in stand_in.seen] == [(1191, 1684)]


def test_a_strip_that_fails_is_read_again_in_halves(run, stand_in, tmp_path):
    stand_in.models = [V4]
    stand_in.answer = lambda seen: Answer(
        "Words " * 40, "length" if len(stand_in.seen) == 2 else "stop"
    )
    [page] = run(write_pdf(tmp_path / "dense.pdf", lines=50), check=False)[0].pages
    assert (page.status, len(page.blocks), len(stand_in.seen)) == ("recovered", 5, 6)
    assert "cut off" in page.reason


def strips_of(path):
    page = rendering.render(inspect(path, None), 1, may_turn=False)
    return regions.strips(page, *v4_vision.STRIPS)


@pytest.mark.full
@pytest.mark.parametrize(
    "size", [(1191, 1684), (1684, 1191), (2480, 3508), (600, 4000), (900, 500)]
)
def test_vllms_preprocessor_keeps_a_strips_detail_and_no_line_is_cut(tmp_path, size):
    text = np.asarray(scan(write_pdf(tmp_path / "a.pdf", lines=50)))[140:1640, 80:700]
    page = np.tile(text, (3, 4, 1))[: size[1], : size[0]].copy()
    page[:, 1:] = np.minimum(page[:, 1:], np.roll(page, 300, axis=1)[:, 1:])  # No gutter is left.
    Image.fromarray(page).save(tmp_path / "a.png")
    shrunk = min(1, (1191 * 1684 / (size[0] * size[1])) ** 0.5)

    def scale(width, height):
        _, rows, columns, *_ = load_image(Image.new("RGB", (width, height)), **V4_VISION)
        return min(14 * columns / width, 14 * rows / height)

    strips = strips_of(tmp_path / "a.png")
    assert sum(part.size[0] * part.size[1] for _, part in strips) == size[0] * size[1]
    for (_, top, _, _), part in strips:
        sent = Image.fromarray(part.pixels)
        assert sent.width == pytest.approx(shrunk * part.size[0], abs=2)
        assert scale(*sent.size) >= 1
        assert top == 0 or page[top].min() > 200
    assert len(strips) <= 7
    assert scale(1191, 1684) < 0.55


def test_two_columns_are_cut_one_after_the_other(tmp_path):
    def draw(canvas):
        write_lines(
            canvas, ["A title that runs right across both of the columns"], 60, 790, size=22
        )
        for left in (30, 310):
            write_lines(canvas, sentences(left, 66), left, 750, size=7.5)

    boxes = [
        box for box, part in strips_of(write_pdf(tmp_path / "a.pdf", draw=draw)) if part.byte_count
    ]
    sides = ["whole" if b[2] - b[0] == 1191 else "right" if b[0] else "left" for b in boxes]
    assert sides == ["whole", "left", "left", "right", "right"]


def test_a_forms_rows_stay_together_and_its_empty_lines_are_no_loss(run, stand_in, tmp_path):
    def draw(canvas):
        write_lines(canvas, [f"Name of item {n}" for n in range(30)], 150, 800)
        write_lines(canvas, [f"Value of it, {n}" for n in range(30)], 370, 800)
        for y in range(40, 260, 20):
            canvas.line(40, y, 550, y)

    stand_in.models = [V4]
    stand_in.answer = lambda seen: "Words " * 40 * (len(stand_in.seen) < 4)
    [page] = run(write_pdf(tmp_path / "a.pdf", draw=draw), check=False)[0].pages
    assert (page.status, [seen.picture.width for seen in stand_in.seen]) == ("ok", [1191] * 4)


@pytest.mark.parametrize(
    "cell",
    [
        "\n    <td>{}</td>",
        '<td style="text-align: center;">{}</td>',
        '<td><input type="checkbox"/>{}</td>',
    ],
)
def test_a_tables_markup_is_no_loop(cell):
    words, watch = itertools.cycle(["Yes", "No", "1", "No", "2", "3", "Yes"]), LoopDetector()
    for label in sentences(0, 45):
        row = "".join(cell.format(text) for text in [label[:20], *itertools.islice(words, 7)])
        assert not watch.add(f"\n  <tr>{row}</tr>")


def test_suryas_loop_is_seen_although_its_boxes_drift():
    watch = LoopDetector()
    assert any(watch.add(div("Text", "Again.", f"60 {80 + n} 940 {400 + n}")) for n in range(40))
