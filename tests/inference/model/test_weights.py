import json
import shutil

import pytest
import torch
from PIL import Image
from vllm.engine.arg_utils import EngineArgs
from vllm.transformers_utils.configs.deepseek_vl2 import DeepseekVLV2Config

from testkit.checkpoints import make_config, seeded_weights, tensor_shapes, write_checkpoint
from testkit.data import REAL_DATA, ROOT, blotches
from testkit.engines import (
    IN_PROCESS,
    generate,
    generate_with_embeddings,
    in_fresh_process,
    logprobs,
    offline_engine,
    relative_error,
    request,
    tokens,
)
from tests.support.real_data import real_data
from vllm_deepseek_ocr.inference.encoder.sizes import read_sizes
from vllm_deepseek_ocr.inference.model.weights import Manifest, decoder_shapes, encoder_shapes

NAMES = {1: "DeepSeek-OCR", 2: "DeepSeek-OCR-2"}


def published_shapes(version):
    lines = real_data(f"checkpoints/{NAMES[version]}/tensor_shapes.tsv").read_text().splitlines()
    return {name: json.loads(shape) for name, shape in (line.split("\t") for line in lines)}


def test_expected_tensors_are_the_published_ones(version):
    config = json.loads(real_data(f"checkpoints/{NAMES[version]}/config.json").read_text())
    text_config = DeepseekVLV2Config(**config).text_config
    expected = encoder_shapes(read_sizes(config)) | decoder_shapes(text_config)
    assert {name: list(shape) for name, shape in expected.items()} == published_shapes(version)


def test_test_checkpoints_have_the_published_layout(version):
    config = make_config(version, full_encoder=True, full_decoder=True)
    assert tensor_shapes(config) == published_shapes(version)


FAULTS = {
    "model.sam_model.pos_embed": None,
    "model.sam_model.blocks.0.attn.qkv.bias": None,
    "model.layers.0.self_attn.k_proj.weight": None,
    "model.layers.1.mlp.experts.3.up_proj.weight": None,
    "model.layers.0.self_attn.o_proj.bias": [64],
    "model.layers.1.mlp.experts.4.up_proj.weight": [32, 64],
    "model.qwen2_model.query_768.weight": [144, 48],
    "model.image_newline": [1, 64],
    "model.vision_model.transformer.layers.1.mlp.fc1.weight": [200, 48],
    "model.layers.1.mlp.experts.0.gate_proj.weight": [40, 64],
}


def errors_on_starting(folders):
    errors = []
    for folder in folders:
        with pytest.raises(ValueError, match="checkpoint") as caught, offline_engine(folder):
            pass
        errors.append(str(caught.value))
    return errors


@pytest.mark.full
def test_a_missing_extra_or_misshapen_tensor_is_named(tmp_path):
    config, folders = make_config(1), []
    for name, shape in FAULTS.items():
        weights = {n: tensor for n, tensor in seeded_weights(config).items() if n != name}
        weights |= {name: torch.zeros(shape)} if shape else {}
        folders.append(write_checkpoint(tmp_path / name, config, weights))
    errors = in_fresh_process(errors_on_starting, folders, env=IN_PROCESS)
    kinds = ["lacks"] * 4 + ["that the model does not"] * 3 + ["has shape"] * 3
    for name, kind, error in zip(FAULTS, kinds, errors, strict=True):
        assert name in error
        assert kind in error


@pytest.mark.parametrize("stored_quantised", [False, True])
def test_quantised_checkpoints_are_checked_layer_by_layer(checkpoints, stored_quantised):
    config = EngineArgs(checkpoints[1]).create_engine_config()
    config.model_config.quantization = "fp8"
    if stored_quantised:
        config.model_config.model_arch_config.quantization_config = {"quant_method": "fp8"}
    manifest, weights = Manifest(config, read_sizes(make_config(1))), seeded_weights(make_config(1))
    weights["model.vision_model.embeddings.position_ids"] = torch.arange(257)
    layer = "model.layers.1.self_attn.o_proj"  # Fused with no other, so it can be packed alone.
    del weights[f"{layer}.weight"]
    with pytest.raises(ValueError, match=f"lacks {layer}.weight\\.$"):
        list(manifest.check(weights.items(), complete=True))

    packed = manifest.check([*weights.items(), (f"{layer}.qweight", torch.zeros(4))], complete=True)
    if stored_quantised:
        assert len(list(packed)) == len(weights)
    else:
        with pytest.raises(ValueError, match="qweight"):
            list(packed)


def test_updating_a_position_table_reaches_its_cached_sizes(llm1):
    name, prompt = "model.sam_model.pos_embed", request(blotches(300, 200), mode="tiny")

    def embed_with(factor):
        table = seeded_weights(make_config(1))[name] * factor
        llm1.apply_model(lambda model: list(model.load_weights([(name, table)])))
        return generate_with_embeddings(llm1, prompt)[1][0]

    before, changed, after = embed_with(1), embed_with(-1), embed_with(1)
    assert relative_error(changed, before) > 0.1
    assert torch.equal(after, before)


def unset_after_loading(model, shapes):
    for parameter in model.parameters():
        parameter.data.fill_(torch.nan)
    noise = torch.randn(2**20, generator=torch.Generator().manual_seed(0)).mul(0.02).bfloat16()

    def values(index, shape):
        count = torch.Size(shape).numel()
        return noise.roll(index).repeat(count // len(noise) + 1)[:count].view(shape)

    model.load_weights((name, values(i, shape)) for i, (name, shape) in enumerate(shapes.items()))
    return [name for name, parameter in model.named_parameters() if parameter.isnan().any()]


@pytest.mark.full
def test_full_size_model_loads_every_tensor_and_generates(version, tmp_path):
    config = make_config(version, full_encoder=True, full_decoder=True)
    folder, shapes = write_checkpoint(tmp_path, config, weights={}), tensor_shapes(config)
    page = ROOT / "examples" / "page.png"
    if REAL_DATA.exists():
        published = REAL_DATA / "checkpoints"
        shutil.copyfile(published / NAMES[1] / "tokenizer.json", tmp_path / "tokenizer.json")
        for file in (published / NAMES[version]).glob("*.json"):
            shutil.copyfile(file, tmp_path / file.name)
        shapes, page = published_shapes(version), REAL_DATA / "outputs" / "v1_docling_table.png"
    with offline_engine(folder, load_format="dummy", dtype="auto") as llm:
        assert llm.apply_model(lambda model: unset_after_loading(model, shapes)) == [[]]
        [output] = generate(llm, request(Image.open(page)), max_tokens=8, ignore_eos=True)
        image_id = llm.get_tokenizer().get_vocab()["<image>"]
    assert output.prompt_token_ids.count(image_id) == {1: 903, 2: 1121}[version]
    assert len(tokens(output)) == 8
    assert torch.tensor(logprobs(output)).isfinite().all()
