"""Unlimited-OCR against transformers and the built-in model, and the loading of Unlimited-OCR-2."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from vllm import SamplingParams
from vllm.engine.arg_utils import EngineArgs
from vllm.transformers_utils.processors.deepseek_ocr import count_tiles

from testkit.checkpoints import seeded_weights, unlimited_config, write_checkpoint
from testkit.data import A4, blotches, data_url
from testkit.engines import (
    BUILT_IN,
    assert_same_answers,
    generate,
    generate_with_embeddings,
    in_fresh_process,
    offline_engine,
    relative_error,
    request,
    tokens,
)
from testkit.reference import normalised, unlimited_model
from tests.support.building import load_all
from vllm_deepseek_ocr.core.imaging.modes import UNLIMITED, UNLIMITED2, Options
from vllm_deepseek_ocr.core.imaging.pictures import to_page
from vllm_deepseek_ocr.core.imaging.views import cut_views

WINDOW, COUNT = 20, 80  # So that whole blocks of the cache are given up.


@given(st.integers(641, 6000), st.integers(100, 6000), st.sampled_from([UNLIMITED, UNLIMITED2]))
def test_grids_are_the_built_in_models(width, height, family):
    layout = Options(family).layout(width, height)
    theirs = count_tiles(width, height, max_num=family.most_tiles, image_size=640)
    assert (layout.columns, layout.rows) == tuple(theirs)


def test_the_second_is_refused_on_a_cpu(tmp_path):
    with pytest.raises(ValueError, match="Unlimited-OCR-2 needs a GPU"):
        EngineArgs(write_checkpoint(tmp_path, unlimited_config(2), {})).create_engine_config()


def greedy(model, prompt_ids, pages, options):
    views = [cut_views(to_page(page), options.layout(*page.size)) for page in pages]
    grids = [[max(1, side) for side in one.tiles.shape[1::-1]] for one in views]
    tiles = [normalised(one.tiles).flatten(0, 1) for one in views if one.tiles.size]
    output = model.generate(
        torch.tensor([prompt_ids]),
        pixel_values=torch.stack([normalised(one.overview) for one in views]),
        pixel_values_local=torch.cat(tiles) if tiles else None,
        num_local_patches=[one.tiles.shape[0] * one.tiles.shape[1] for one in views],
        patches_grid=torch.tensor(grids),
        max_new_tokens=COUNT,
        do_sample=False,
    )
    return output[0, len(prompt_ids) :].tolist()


@pytest.mark.full
@pytest.mark.parametrize("drafts", [{}, {"spec_method": "text_layer"}], ids=["plain", "drafts"])
def test_chats_equal_transformers_beyond_the_window(tmp_path, drafts):
    folder = write_checkpoint(tmp_path, unlimited_config(window=WINDOW))
    model, usual = unlimited_model(folder), Options(UNLIMITED)
    chats = [
        ([blotches(2000, 2600)], usual, "document parsing."),
        (
            [blotches(900, 400, 1), blotches(*A4)],
            usual.updated({"mode": "base"}),
            "Multi page parsing.",
        ),
    ]
    with offline_engine(folder, block_size=16, **drafts) as llm:
        for pages, options, task in chats:
            content = [
                {"type": "image_url", "image_url": {"url": data_url(page)}} for page in pages
            ]
            messages, extra = [{"role": "user", "content": content}], {"ngram_size": 0}
            [first] = llm.chat(messages, SamplingParams(temperature=0, max_tokens=1))
            assert llm.get_tokenizer().decode(first.prompt_token_ids).endswith(f"<image>{task}")
            expected = greedy(model, first.prompt_token_ids, pages, options)
            extra["draft_text"] = llm.get_tokenizer().decode(expected)
            sampling = SamplingParams(temperature=0, max_tokens=COUNT, extra_args=extra)
            assert tokens(llm.chat(messages, sampling)[0]) == expected


def run_built_in(folder, prompt):
    with offline_engine(
        folder, mm_encoder_attn_backend="TORCH_SDPA", skip_mm_profiling=True
    ) as llm:
        [module] = llm.apply_model(lambda model: type(model).__module__)
        assert module.startswith("vllm.model_executor.models.")
        return generate_with_embeddings(llm, prompt)


@pytest.mark.full
def test_the_full_size_encoder_equals_the_built_in_models(tmp_path):
    folder = write_checkpoint(tmp_path, unlimited_config(window=4, full_encoder=True))
    prompt = request(blotches(1280, 640))
    their_output, [theirs] = in_fresh_process(run_built_in, folder, prompt, env=BUILT_IN)
    with offline_engine(folder) as llm:
        output, [ours] = generate_with_embeddings(llm, prompt)
        assert relative_error(ours, theirs) < 1e-4
        assert_same_answers([output], [their_output])
        assert generate(llm, request(blotches(64, 64), mode="tiny"))


@pytest.mark.full
def test_both_load_into_a_gpus_layers(tmp_path):
    configs = {version: unlimited_config(version) for version in (1, 2)}
    folders = {v: write_checkpoint(tmp_path / str(v), config) for v, config in configs.items()}
    loaded = in_fresh_process(load_all, folders, "H100", env={"VLLM_PLUGINS": "deepseek_ocr"})
    name = "model.layers.1.self_attn.dash_router.head_cls"
    assert torch.equal(
        loaded[2][0][f"language_model.{name}"], seeded_weights(configs[2])[name].float()
    )
    assert loaded[1][0].keys() == {name for name in loaded[2][0] if "dash_router" not in name}
