"""Quantised checkpoints: unpacked and run on a CPU, and loaded into a GPU's layers."""

import pytest
import torch

from testkit.checkpoints import make_config, seeded_weights, write_checkpoint
from testkit.data import blotches
from testkit.engines import in_fresh_process, offline_engine, request
from testkit.quantising import ENCODER, compressed, fp8
from tests.inference.model.test_parity import assert_equals_transformers
from tests.support.building import load_all
from vllm_deepseek_ocr.inference.model.quantization import unpacked

CLIP = "encoder.vision_model.transformer.layers.0.mlp.fc1"
LAYER = "language_model.model.layers.1"
TOWERS = ["model.sam_model", "model.vision_model", "model.qwen2_model", "model.projector"]
KINDS = {
    "fp8": fp8,
    "fp8 in blocks": lambda *given: fp8(*given, block=16),
    **{
        preset: lambda *given, preset=preset: compressed(*given, preset)
        for preset in ("FP8_DYNAMIC", "W8A8", "W4A16", "W4A16_ASYM")
    },
}


@pytest.mark.parametrize("kind", KINDS)
def test_unpacking_gives_the_weights_that_the_quantiser_meant(kind):
    config, stored, meant = KINDS[kind](make_config(2), seeded_weights(make_config(2)))
    layers = (name.removesuffix(".weight") for name, one in meant.items() if one.ndim == 2)
    weights = unpacked(
        reversed(stored.items()), layers, config["quantization_config"], torch.float32
    )
    torch.testing.assert_close(dict(weights), meant)


@pytest.mark.full
@pytest.mark.parametrize(("version", "kind"), [(1, "fp8 in blocks"), (2, "W4A16")])
def test_a_cpu_reads_with_them_as_transformers_does_with_their_plain_weights(
    tmp_path, version, kind
):
    plain = make_config(version)
    config, stored, meant = KINDS[kind](plain, seeded_weights(plain))
    reference = write_checkpoint(tmp_path / "plain", plain, meant)
    with offline_engine(write_checkpoint(tmp_path / "packed", config, stored)) as llm:
        assert_equals_transformers(llm, reference, version, [request(blotches(900, 400))])


@pytest.fixture(scope="module")
def on_a_gpu(tmp_path_factory):
    config, root = make_config(1), tmp_path_factory.mktemp("quantised")
    weights = seeded_weights(config)
    made = {
        "fp8, decoder": fp8(config, weights, TOWERS),
        "fp8, all": fp8(config, weights),
        "compressed, decoder": compressed(config, weights, "FP8_DYNAMIC", ENCODER),
        "compressed, all": compressed(config, weights, "FP8_DYNAMIC"),
        "compressed, no attention": compressed(
            config, weights, "FP8_DYNAMIC", ["re:.*self_attn.*"]
        ),
    }
    whole, stored, _ = made["compressed, all"]
    for name, lost in (
        ("one scale", ".experts.2.up_proj.weight_scale"),
        ("scales", "o_proj.weight_scale"),
    ):
        made[f"without {name}"] = (
            whole,
            {k: v for k, v in stored.items() if not k.endswith(lost)},
            None,
        )
    dense = compressed(config, weights, "FP8_DYNAMIC", ["re:.*layers.0.mlp.down_proj"])[1]
    made["not in the list"] = whole, dense, None
    folders = {
        name: write_checkpoint(root / str(i), *one[:2])
        for i, (name, one) in enumerate(made.items())
    }

    # With no tensors to go by, as a checkpoint in .bin files has none, the names must do.
    whole, stored, _ = made["compressed, decoder"]
    spellings = {"authors": "re:model.vision_model.*", "built-in": "re:vision_model.encoder.*"}
    for name, pattern in spellings.items():
        listed = whole["quantization_config"] | {"ignore": ["lm_head", pattern]}
        folders[name] = write_checkpoint(root / name, whole | {"quantization_config": listed}, {})
        torch.save(stored, root / name / "pytorch_model.bin")
    return made, in_fresh_process(load_all, folders, "H100", env={"VLLM_PLUGINS": "deepseek_ocr"})


@pytest.mark.full
@pytest.mark.parametrize("method", ["fp8", "compressed"])
def test_on_a_gpu_only_what_is_stored_quantised_gets_kernels(on_a_gpu, method):
    made, loaded = on_a_gpu
    for extent, is_clip_packed in (("decoder", False), ("all", True)):
        (_, stored, meant), (parameters, methods) = (
            one[f"{method}, {extent}"] for one in (made, loaded)
        )
        assert ("Unquantized" not in methods[CLIP]) == is_clip_packed
        assert "Unquantized" not in methods[f"{LAYER}.self_attn.o_proj"]
        for ours in (CLIP, f"{LAYER}.self_attn.o_proj"):
            theirs = ours.replace("encoder.", "model.").removeprefix("language_model.")
            assert torch.equal(parameters[f"{ours}.weight"], stored[f"{theirs}.weight"].float())
        for name in ("sam_model.blocks.0.attn.qkv.weight", "projector.layers.weight"):
            assert torch.equal(
                parameters[f"encoder.{name}"], meant[f"model.{name}"].bfloat16().float()
            )


@pytest.mark.full
def test_ignore_lists_reach_clip_in_either_spelling_and_the_decoders_attention(on_a_gpu):
    _, loaded = on_a_gpu
    assert all("Unquantized" in loaded[name][1][CLIP] for name in ("authors", "built-in"))
    methods = loaded["compressed, no attention"][1]
    assert "Unquantized" in methods[f"{LAYER}.self_attn.qkv_proj"]
    assert "Unquantized" not in methods[f"{LAYER}.mlp.shared_experts.down_proj"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("without one scale", "lacks model.layers.1.mlp.experts.2.up_proj.weight_scale"),
        ("without scales", "self_attn.o_proj.weight_scale"),
        ("not in the list", "layers.0.mlp.down_proj.weight_scale"),
    ],
)
def test_no_weight_stays_unloaded_in_silence(on_a_gpu, name, cause):
    refusal = on_a_gpu[1][name]
    assert cause in refusal
    assert "VLLM_PLUGINS" in refusal
