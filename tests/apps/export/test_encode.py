import hashlib
import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from testkit.checkpoints import make_config, seeded_weights, write_checkpoint
from testkit.command import pages_in, vllm_ocr
from testkit.data import A4, ROOT, blotches
from testkit.engines import (
    generate,
    generate_with_embeddings,
    relative_error,
    request,
    tokens,
)
from testkit.outputs import REPORT, REPORT_MARKDOWN
from testkit.pdfs import scan, write_pdf
from testkit.servers import serve
from testkit.stand_in import StandIn
from vllm_deepseek_ocr import convert
from vllm_deepseek_ocr.core.imaging.modes import OCR, OCR2


@pytest.fixture
def page(tmp_path):
    blotches(*A4, 51).save(path := tmp_path / "page.v1.png")
    return path


@pytest.fixture
def encode(command, checkpoints, tmp_path):
    def run(*words, version=1):
        code, errors = command(
            "encode", *words, "-o", tmp_path / "e", "--model", checkpoints[version]
        )
        assert code == 0, errors
        return tmp_path / "e"

    return run


@pytest.mark.full
def test_embeddings_are_what_the_engines_decoder_gets(encode, page, llm, version, checkpoints):
    file = encode(page, "--max-tiles=4", version=version) / "page.v1.safetensors"
    output, [expected] = generate_with_embeddings(llm, request(blotches(*A4, 51), max_tiles=4))
    assert relative_error(load_file(file)["image_embeds"], expected) < 1e-4
    if version == 1:
        assert tokens(generate(llm, request(load_file(file)["image_embeds"]))[0]) == tokens(output)
    with safe_open(file, "pt") as opened:
        facts = opened.metadata()
    assert facts.items() >= {
        ("format_version", "1"),
        ("model", checkpoints[version]),
        ("mode", "gundam"),
        ("width", "1191"),
        ("height", "1684"),
        ("sha256", hashlib.sha256(page.read_bytes()).hexdigest()),
    }


@pytest.mark.full
@pytest.mark.parametrize(
    ("size", "rows", "grid"),
    [((300, 200), 257, (0, 0)), ((1200, 1200), 833, (2, 2)), (A4, 1121, (2, 3))],
)
def test_bin_is_the_same_values_without_a_header(encode, tmp_path, size, rows, grid):
    blotches(*size).save(path := tmp_path / "a.jpg")
    encode(path, version=2)
    folder = encode(path, "--format=bin", version=2)
    values = np.fromfile(folder / "a.bin", "<f4").reshape(rows, 64)
    assert np.array_equal(values, load_file(folder / "a.safetensors")["image_embeds"])
    facts = json.loads((folder / "a.json").read_text())
    assert (facts["rows"], (facts["tile_columns"], facts["tile_rows"])) == (rows, grid)


@pytest.mark.full
def test_a_checkpoint_needs_only_its_encoder_and_a_bad_file_stops_nothing(command, tmp_path):
    config = make_config(1)
    decoder = ("model.layers", "model.embed", "model.norm", "lm_head")
    weights = {n: w for n, w in seeded_weights(config).items() if not n.startswith(decoder)}
    model = write_checkpoint(tmp_path / "model", config, weights)
    write_pdf(tmp_path / "in/sub/b.pdf", [1, 2], encrypt="key")
    (tmp_path / "in/a.png").write_text("Nothing")
    words = ["encode", tmp_path / "in", "-o", tmp_path / "e", "--model", model, "--mode=tiny"]
    words += ["--password=key"]
    code, errors = command(*words)
    assert (code, "a.png: This is neither" in errors) == (1, True)
    names = sorted(path.name for path in (tmp_path / "e/sub").iterdir())
    assert names == ["b-page-0001.safetensors", "b-page-0002.safetensors"]

    (notes := tmp_path / "e/sub/b-page-0002.json").write_text("Mine")
    for _ in range(2):
        assert command(*words, "--format=bin")[1].count("is in the way") == 1
    assert notes.read_text() == "Mine"

    del weights["model.view_seperator"]
    write_checkpoint(tmp_path / "model", config, weights)
    code, errors = command(*words)
    assert (code, "lack model.view_seperator" in errors) == (3, True)


@pytest.mark.parametrize(
    ("other", "flags", "words"),
    [
        ("page.v1.jpg", [], "would share a name"),
        ("page.v1-page-0001.png", [], "would share a name"),
        ("b.png", ["--mode=tiny"], "no mode 'tiny'"),
    ],
)
def test_wrong_usage_writes_nothing(command, checkpoints, page, tmp_path, other, flags, words):
    inputs = page, shutil.copy(page, page.with_name(other))
    code, errors = command(
        "encode", *inputs, "-o", tmp_path / "e", "--model", checkpoints[2], *flags
    )
    assert (code, words in errors, (tmp_path / "e").exists()) == (2, True, False)


def test_convert_reads_embeddings_and_refuses_the_wrong_ones(encode, checkpoints, page, tmp_path):
    folder = encode(page, write_pdf(tmp_path / "blank.pdf", [None]), "--mode=tiny")
    good = folder / "page.v1.safetensors"
    (folder / "cut.safetensors").write_bytes(good.read_bytes()[:-9])
    (folder / "newer.safetensors").write_bytes(
        good.read_bytes().replace(b'"format_version":"1"', b'"format_version":"2"')
    )
    save_file({"image_embeds": torch.zeros(73, 64)}, folder / "foreign.safetensors")
    with StandIn(lambda seen: REPORT, models=["alias"]) as server:
        server.root = f"/hub/models--org--{Path(checkpoints[1]).name}/snapshots/0a1b"
        run = partial(convert, output=tmp_path / "out", server=server.url, reader="deepseek-ocr")
        blank, cut, foreign, newer, read = run(folder, review=True)
        [other_mode] = run(good, mode="base")
        server.root = checkpoints[2]
        [other_model] = run(good)
    assert (len(server.seen), blank.pages[0].status) == (1, "blank")
    [result] = read.pages
    assert (result.status, (result.width, result.height)) == ("ok", A4)
    assert result.markdown == REPORT_MARKDOWN.replace("![](figures/page-1-1.png)\n\n", "")
    assert "cut short" in cut.error
    assert "not written by vllm-ocr encode" in foreign.error
    assert "newer release" in newer.error
    assert "made with mode tiny, not base" in other_mode.error
    assert "from another model" in other_model.error


def test_neither_models_engine_takes_a_row_count_of_the_other():
    assert not set(OCR.token_counts) & set(OCR2.token_counts)


@pytest.mark.full
def test_a_server_without_its_encoder_answers_from_embeddings(encode, server, page, tmp_path):
    file = encode(page) / "page.v1.safetensors"
    expected = server.chat(page.read_bytes()).choices[0].message.content
    flags = ["--dtype=float32", "--enable-mm-embeds", "--limit-mm-per-prompt", '{"image": 0}']
    weights = seeded_weights(config := make_config(1))
    decoder = {n: w for n, w in weights.items() if "sam_model" not in n and "vision_" not in n}
    with serve(write_checkpoint(tmp_path / "model", config, decoder), tmp_path, *flags) as bare:
        example = [sys.executable, ROOT / "examples/from_embeddings.py", file, "--max-tokens=16"]
        printed = subprocess.check_output([*example, f"--url={bare.url}/v1"]).decode()
    assert printed == expected + "\n"


@pytest.mark.full
def test_converts_own_engine_gives_the_tokens_of_the_pixels(encode, checkpoints, llm2, tmp_path):
    picture = scan(write_pdf(tmp_path / "a.pdf"))
    picture.save(page := tmp_path / "a.png")
    file, out = encode(page, version=2) / "a.safetensors", tmp_path / "out"
    flags = ["--dtype=float32", "--override-generation-config", '{"max_new_tokens": 16}']
    done = vllm_ocr("convert", page, file, "-o", out, "--model", checkpoints[2], "--", *flags)
    assert done.returncode == 1, done.stderr  # Both are cut off.
    [pixels], [embeddings] = pages_in(out / page.name), pages_in(out / file.name)
    task = "<|grounding|>Convert the document to markdown."
    [expected] = generate(llm2, request(picture, task=task), skip_special_tokens=False)
    assert embeddings["raw"] == pixels["attempts"][0]["raw"] == expected.outputs[0].text
