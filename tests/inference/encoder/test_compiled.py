"""`compile_mm_encoder`, in a real engine. Our CPU platform never turns that on by itself."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from vllm.compilation.counter import compilation_counter
from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
from vllm.config import CompilationMode
from vllm.platforms import current_platform

from testkit.checkpoints import make_config
from testkit.data import blotches
from testkit.engines import (
    IN_PROCESS,
    generate_with_embeddings,
    in_fresh_process,
    offline_engine,
    relative_error,
    request,
)
from vllm_deepseek_ocr.inference.encoder.sizes import read_sizes
from vllm_deepseek_ocr.inference.model import classes, vllm_layers


def plain_linear(x, weight, bias, scales):
    return F.linear(x, weight, bias)


@contextmanager
def compiling_the_encoder_alone():
    """vLLM reads the mode as each module is made. Our CPU platform's products cannot be traced."""

    def make_layers(vllm_config, *args):
        compilation = vllm_config.compilation_config
        compilation.backend, compilation.compile_sizes = "inductor", []  # As on CUDA.
        with mock.patch.object(compilation, "mode", CompilationMode.VLLM_COMPILE):
            return vllm_layers.VllmLayers(vllm_config, *args)

    with (
        mock.patch.object(classes, "VllmLayers", make_layers),
        mock.patch("vllm_deepseek_ocr.inference.cpu.adapted_layers.linear", plain_linear),
        mock.patch("vllm_deepseek_ocr.inference.cpu.adapted_layers.may_narrow", return_value=False),
        # This pass looks up vLLM's CUDA operators, none of which the encoder uses.
        mock.patch.object(FixFunctionalizationPass, "__call__"),
    ):
        yield


def stop_compiling(model):
    for graph in model.encoder.layers.graphs:
        graph.do_not_compile = True


def compiled_beside_eager(folder, prompts):
    """The embeddings' errors, and the graphs compiled and loaded by the end of each prompt."""
    compiled, counts, counter = [], [], compilation_counter
    with (
        compiling_the_encoder_alone(),
        offline_engine(folder, compilation_config={"compile_mm_encoder": True}) as llm,
    ):
        for prompt in prompts:
            compiled += generate_with_embeddings(llm, prompt)[1]
            counts.append((counter.num_aot_compiles, counter.num_aot_artifacts_loaded))
        llm.apply_model(stop_compiling)
        eager = [page for prompt in prompts for page in generate_with_embeddings(llm, prompt)[1]]
    return [relative_error(*pair) for pair in zip(compiled, eager, strict=True)], counts


@pytest.mark.full
@pytest.mark.skipif(not current_platform.is_cpu(), reason="a CPU stands in for the GPU")
def test_a_graph_a_tower_serves_every_page_and_the_next_start(checkpoints, version, tmp_path):
    env = IN_PROCESS | {"VLLM_CACHE_ROOT": str(tmp_path)}
    prompts = [request(blotches(300, 200)), request(blotches(900, 400, 1))]
    for expected in [(2, 0), (0, 2)]:
        errors, counts = in_fresh_process(
            compiled_beside_eager, checkpoints[version], prompts, env=env
        )
        assert max(errors) < 1e-4
        assert set(counts) == {expected}


@pytest.mark.parametrize(
    ("wanted", "quantised", "expected"),
    [(False, None, [False, False]), (True, None, [True, True]), (True, "fp8", [True, False])],
)
def test_is_off_unless_asked_for_and_leaves_quantised_blocks_alone(wanted, quantised, expected):
    config = SimpleNamespace(
        additional_config={"fused_sam_attention": False},
        compilation_config=SimpleNamespace(compile_mm_encoder=wanted),
        model_config=SimpleNamespace(dtype=torch.float32),
        parallel_config=SimpleNamespace(tensor_parallel_size=1),
        quant_config=quantised,
    )
    made = vllm_layers.VllmLayers(config, read_sizes(make_config(1)), "encoder")
    with mock.patch.object(vllm_layers, "token_by_token", return_value="compiled"):
        names = ("sam_model.blocks.0", "vision_model.transformer.layers.0")
        assert [made.feed_forward(name) == "compiled" for name in names] == expected
