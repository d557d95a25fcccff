"""From the exported files alone, NumPy rebuilds what each model's own decoder is given."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from testkit.checkpoints import make_config, seeded_weights, write_checkpoint
from testkit.engines import generate_with_embeddings, request
from testkit.reference import Reference, normalised
from tests.support.other_models import write_glm, write_surya
from vllm_deepseek_ocr.core.imaging.modes import OCR, OCR2, Options
from vllm_deepseek_ocr.core.imaging.views import cut_views
from vllm_deepseek_ocr.reading.families.surya import PROMPT


class Assets:
    def __init__(self, folder):
        self.folder = folder
        self.constants = json.loads((folder / "constants.json").read_text())
        self.canary = Image.open(folder / "canary.png")

    def __getitem__(self, name):
        file = self.constants["files"][name]
        return np.fromfile(self.folder / file["name"], "<f2").reshape(file["shape"])

    def decoder_input(self):
        inputs, slots = self["prompt_embeddings"], self.constants["image_token_indices"]
        looked_up = self["token_embeddings"][self.constants["input_ids"]]
        looked_up[slots] = 0
        assert np.array_equal(inputs, looked_up)
        inputs[slots] = self["canary_embeddings"]
        return inputs

    def rotary(self):
        return [np.concatenate([self[f"prompt_{f}"], self[f"decode_{f}"]]) for f in ("cos", "sin")]


def assert_close(values, expected):
    """As near as float16 gets."""
    np.testing.assert_allclose(values, expected.float().numpy(), rtol=1e-3, atol=3e-4)


def rotary_cache(model):
    return model.language_model.model.layers[0].self_attn.rotary_emb.cos_sin_cache.tolist()


@pytest.mark.full
def test_deepseek(command, checkpoints, llm, version, tmp_path):
    words = ["--model", checkpoints[version], "--max-cache-length=1500"]
    assert command("export-assets", "-o", tmp_path / "a", *words)[0] == 0
    assets, reference = Assets(tmp_path / "a"), Reference(checkpoints[version])
    constants = assets.constants
    prompt = request(assets.canary) | {"prompt": constants["prompt"]}
    output, [embeddings] = generate_with_embeddings(llm, prompt)
    assert constants["input_ids"] == output.prompt_token_ids
    assert constants["attention_mask"] == [1] * len(output.prompt_token_ids)
    expected = reference.weights["model.embed_tokens.weight"][output.prompt_token_ids]
    expected[1 : 1 + len(embeddings)] = embeddings
    assert_close(assets.decoder_input(), expected)

    [cache] = llm.apply_model(rotary_cache)
    for table, own in zip(assets.rotary(), torch.tensor(cache)[:1500].chunk(2, -1), strict=True):
        assert_close(table, own.repeat(1, 2))

    layout = Options(OCR if version == 1 else OCR2).layout(*assets.canary.size)
    views = cut_views(np.asarray(assets.canary), layout)
    assert_close(assets["canary_pixel_values"], normalised(views.overview[None]))
    assert_close(assets["canary_tile_pixel_values"], normalised(views.tiles).flatten(0, 1))
    tokens = json.loads((tmp_path / "a/id_to_token.json").read_text())
    assert tokens == {str(i): token for token, i in llm.get_tokenizer().get_vocab().items()}


@pytest.mark.full
def test_surya(command, tmp_path):
    folder = write_surya(tmp_path / "model")
    assert command("export-assets", "-o", tmp_path / "a", "--model", folder)[0] == 0
    assets = Assets(tmp_path / "a")
    content = [{"type": "image", "image": assets.canary}, {"type": "text", "text": PROMPT}]
    inputs = AutoProcessor.from_pretrained(folder).apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    for name in ("input_ids", "attention_mask", "mm_token_type_ids", "image_grid_thw"):
        assert assets.constants[name] == inputs[name][0].tolist()
    assert_close(assets["canary_pixel_values"], inputs["pixel_values"])

    model, steps = AutoModelForImageTextToText.from_pretrained(folder), []
    model.model.language_model.layers[0].register_forward_pre_hook(
        lambda _, args, named: steps.append((args[0], *named["position_embeddings"])),
        with_kwargs=True,
    )
    model.generate(**inputs, min_new_tokens=20, max_new_tokens=20, do_sample=False)
    states, *tables = (torch.cat(parts, dim=1)[0] for parts in zip(*steps, strict=True))
    assert_close(assets.decoder_input(), states[: inputs["input_ids"].shape[1]])
    for table, own in zip(assets.rotary(), tables, strict=True):
        assert len(table) == 8192
        assert_close(table[: len(own)], own)
    assert 2 in assets.constants["end_token_ids"]


@pytest.mark.full
def test_a_failed_export_leaves_the_last_one_or_nothing(command, checkpoints, tmp_path):
    def export(model, *flags):
        return command("export-assets", "-o", tmp_path / "out/a", "--model", model, *flags)

    def files():
        return {p: p.is_file() and p.read_bytes() for p in (tmp_path / "out").rglob("*")}

    weights = seeded_weights(config := make_config(1))
    weights["model.view_seperator"][3] = 70_000
    huge = write_checkpoint(tmp_path / "huge", config, weights)
    code, errors = export(huge)
    assert (code, files()) == (1, {})
    assert "canary_embeddings[902, 3] is 70144, which overflows float16" in errors

    assert export(checkpoints[2])[0] == export(checkpoints[1])[0] == 0
    assert Assets(tmp_path / "out/a").constants["model"] == checkpoints[1]
    before = files()
    assert export(huge)[0] == 1
    for model, flags, words in (
        (checkpoints[1], ["--max-cache-length=900"], "over the prompt's"),
        (checkpoints[1], ["--max-cache-length=9000"], "at most the model's 8192"),
        (write_glm(tmp_path / "glm"), [], "neither"),
    ):
        code, errors = export(model, *flags)
        assert (code, words in errors) == (2, True)
    assert files() == before

    (tmp_path / "out/a/notes.txt").write_text("Mine")
    code, errors = export(checkpoints[1])
    assert (code, "something other than an export" in errors) == (2, True)
