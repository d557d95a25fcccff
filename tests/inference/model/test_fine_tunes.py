"""What transformers and PEFT save: whole models in their layouts, and LoRA adapters."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from vllm import SamplingParams
from vllm.engine.arg_utils import EngineArgs
from vllm.lora.request import LoRARequest
from vllm.lora.utils import parse_fine_tuned_lora_name

from testkit.checkpoints import make_config, seeded_weights, write_checkpoint
from testkit.data import blotches
from testkit.engines import assert_same_answers, generate, offline_engine, request, tokens
from testkit.quantising import linear_layers
from testkit.reference import native_model, normalised
from vllm_deepseek_ocr.inference.encoder.sizes import read_sizes
from vllm_deepseek_ocr.inference.export.checkpoint import Checkpoint
from vllm_deepseek_ocr.inference.model.transformers_names import as_published
from vllm_deepseek_ocr.inference.model.weights import MAPPER
from vllm_deepseek_ocr.inference.model.weights import logger as weights_logger

USUAL_TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
PAGE = request(blotches(900, 400))


def with_adapter(model, targets, seed=0):
    torch.manual_seed(seed)
    return get_peft_model(model, LoraConfig(r=8, target_modules=targets, init_lora_weights=False))


def save_whole(model, folder, original, **settings):
    model.save_pretrained(folder, **settings)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(Path(original, name), folder)
    return str(folder)


def test_transformers_own_layout_has_the_published_tensors_and_sizes(checkpoints, tmp_path):
    model, config = native_model(checkpoints[2], torch.bfloat16).bfloat16(), make_config(2)
    torch.testing.assert_close(
        dict(as_published(model.state_dict().items())), seeded_weights(config)
    )
    saved = Checkpoint(save_whole(model, tmp_path, checkpoints[2], save_original_format=False))
    assert read_sizes(saved.config) == read_sizes(config)
    torch.testing.assert_close(
        saved.encoder().state_dict(), Checkpoint(checkpoints[2]).encoder().state_dict()
    )


@pytest.mark.parametrize(("version", "kind"), [(1, "DeepseekOCR"), (2, "DeepseekOCR2")])
def test_a_config_that_the_authors_code_has_saved_needs_no_remote_code(tmp_path, version, kind):
    folder = write_checkpoint(tmp_path, make_config(version) | {"model_type": kind}, {})
    config = EngineArgs(folder).create_model_config()
    assert (config.hf_text_config.n_routed_experts, config.tokenizer_mode) == (4, "deepseek_ocr")


def test_an_adapters_names_reach_the_decoder_and_the_encoders_are_warned_of(
    checkpoints, monkeypatch
):
    warnings = []
    monkeypatch.setattr(weights_logger, "warning_once", warnings.append)
    models = (
        linear_layers(seeded_weights(make_config(2))),
        native_model(checkpoints[2], torch.float32),
    )
    found = []
    for model, targets in zip(models, (USUAL_TARGETS, USUAL_TARGETS[:4]), strict=True):
        keys = [key.replace(".default", "") for key in with_adapter(model, targets).state_dict()]
        mapper = MAPPER.get_rename_mapper()
        found.append({parse_fine_tuned_lora_name(key, mapper)[0] for key in keys if "lora_" in key})
    assert found[1] < found[0]
    for name in ("self_attn.q_proj", "mlp.experts.3.up_proj", "mlp.shared_experts.down_proj"):
        assert f"language_model.model.layers.1.{name}" in found[0]
    assert "merge_and_unload" in warnings[0]


@pytest.mark.full
@pytest.mark.parametrize("has_published_names", [True, False])
def test_a_merged_adapter_reads_as_in_transformers(
    checkpoints, llm2, tmp_path, has_published_names
):
    model = with_adapter(
        native_model(checkpoints[2], torch.float32), "all-linear"
    ).merge_and_unload()
    folder = save_whole(model, tmp_path, checkpoints[2], save_original_format=has_published_names)
    [architecture] = json.loads((tmp_path / "config.json").read_text())["architectures"]
    assert architecture == "DeepseekOcr2ForConditionalGeneration"
    page = blotches(1024, 1024)
    with offline_engine(folder) as llm:
        [output] = generate(llm, request(page, mode="base"))
    model.config.image_token_id, ids = 259, torch.tensor([output.prompt_token_ids])
    expected = model.generate(
        ids,
        pixel_values=normalised(np.array(page)[None]),
        num_local_patches=[0],
        max_new_tokens=16,
        do_sample=False,
    )
    assert tokens(output) == expected[0, ids.shape[1] :].tolist()
    assert tokens(output) != tokens(generate(llm2, request(page, mode="base"))[0])


@pytest.mark.full
def test_unmerged_adapters_equal_merged_weights_with_drafts_and_the_guard(checkpoints, tmp_path):
    config, targets = make_config(2), r"model\.(language_model\.)?layers\.\d\.self_attn\.._proj"
    weights = seeded_weights(config)
    tuned = with_adapter(native_model(checkpoints[2], torch.float32), targets)
    tuned.save_pretrained(tmp_path / "native")
    merged = [save_whole(tuned.merge_and_unload(), tmp_path / "native-merged", checkpoints[2])]
    tuned = with_adapter(linear_layers(weights), targets, seed=1)
    tuned.save_pretrained(tmp_path / "authors")
    weights |= tuned.merge_and_unload().state_dict()
    merged.append(write_checkpoint(tmp_path / "authors-merged", config, weights))

    guard, expected = {"ngram_size": 2, "window_size": 48}, []
    for folder in (*merged, checkpoints[2]):
        with offline_engine(folder) as llm:
            expected += generate(llm, PAGE, max_tokens=48, extra_args=guard)
            unguarded = generate(llm, PAGE, max_tokens=48)
    assert len({tuple(tokens(one)) for one in (*expected, *unguarded)}) == 4
    lora = {"enable_lora": True, "lora_target_modules": ["qkv_proj", "o_proj"], "max_loras": 2}
    drafts = {"spec_method": "text_layer", "per_request_spec_decode_metrics": "summary"}
    with offline_engine(checkpoints[2], **lora, **drafts) as llm:
        adapters = [
            LoRARequest(n, i, str(tmp_path / n)) for i, n in enumerate(("native", "authors"), 1)
        ]
        extras = [guard | {"draft_text": one.outputs[0].text} for one in expected]
        sampling = [
            SamplingParams(temperature=0, max_tokens=48, logprobs=0, extra_args=e) for e in extras
        ]
        assert_same_answers(
            llm.generate([PAGE] * 3, sampling, lora_request=[*adapters, None]), expected
        )
