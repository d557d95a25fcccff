"""The encoder as a GPU runs it, at full size on the meta device: batches, memory and kernels."""

import weakref
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from vllm.model_executor.models.deepencoder import _deepencoder_rel_pos_attention_kernel
from vllm.platforms import current_platform

from testkit.checkpoints import make_config, write_checkpoint
from testkit.data import A4, blotches
from testkit.engines import IN_PROCESS, generate, in_fresh_process, offline_engine, request
from tests.support.launches import recording_variants
from vllm_deepseek_ocr.core.imaging.modes import GUNDAM, MAX_TILES, OCR
from vllm_deepseek_ocr.inference.encoder import fused
from vllm_deepseek_ocr.inference.encoder.layers import Layers
from vllm_deepseek_ocr.inference.encoder.pages import PAGE_PIXELS, Encoder
from vllm_deepseek_ocr.inference.encoder.sizes import read_sizes
from vllm_deepseek_ocr.inference.model import memory
from vllm_deepseek_ocr.inference.model.graphs import EncoderGraphs
from vllm_deepseek_ocr.inference.model.memory import Memory
from vllm_deepseek_ocr.inference.model.vllm_layers import fused_attention

META = torch.device("meta")
KERNELS = {"ours": fused.kernel, "vllm's": _deepencoder_rel_pos_attention_kernel}


def platform(is_cpu):
    return mock.patch.object(memory, "current_platform", SimpleNamespace(is_cpu=lambda: is_cpu))


def card(gib):
    return Memory(
        0.92 * gib * 2**30, 6.7e9, page=0, value_bytes=2, vocabulary=0, width=0, is_fused=True
    )


def plan(family, budget, is_cpu=False, requests=128, skip_mm_profiling=False, gib=80):
    multimodal = SimpleNamespace(skip_mm_profiling=skip_mm_profiling)
    model = SimpleNamespace(max_model_len=8192, get_multimodal_config=lambda: multimodal)
    scheduler = SimpleNamespace(max_num_encoder_input_tokens=budget, max_num_seqs=requests)
    with platform(is_cpu), mock.patch.object(Memory, "of", return_value=card(gib)):
        config = SimpleNamespace(model_config=model, scheduler_config=scheduler)
        return memory.plan_batches(config, family)


def shallow_config(version, **sizes):
    """One layer of each kind: more would take the same memory and kernels again."""
    config = make_config(version, **sizes)
    parts = config["vision_config"]["width"]
    for name in parts:
        parts[name] = parts[name] | {"layers": 1}
    parts["sam_vit_b"] |= {"layers": 2, "global_attn_indexes": [1]}
    return config


def gpu_encoder(version, budget, kernel, gib=80):
    sizes = read_sizes(shallow_config(version, full_encoder=True, full_decoder=True))
    layers = Layers(is_fused=kernel == "ours")
    if kernel != "torch's":
        layers.global_attention = fused_attention
    planned = plan(sizes.family, budget, gib=gib)
    with META:
        return Encoder(sizes, layers, planned.pixels).bfloat16(), planned


def pages(*layouts):
    def views(*shape):
        return torch.empty(*shape, 3, dtype=torch.uint8, device=META)

    overviews = [views(page.global_side, page.global_side) for page in layouts]
    return overviews, [views(p.rows, p.columns, p.tile_side, p.tile_side) for p in layouts]


def full_steps(family, budget):
    """As many pages as the scheduler lets in: of each mode, of several grids, and mixed."""
    kinds = [family.layout(mode, 6, *A4) for mode in family.modes]
    kinds += [family.layout(GUNDAM, MAX_TILES, *size) for size in [(2000, 2000), (2000, 1000)]]
    for group in [*([kind] for kind in kinds), kinds]:
        yield group * (budget // sum(map(family.count_tokens, group)))


class PeakMemory(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.live, self.peak = weakref.WeakKeyDictionary(), 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            self.live[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
        self.peak = max(self.peak, sum(self.live.values()))
        return result


def test_batches_outgrow_a_page_only_where_a_gpus_memory_is_profiled():
    by_page = memory.Batches(PAGE_PIXELS, step_tokens=0)
    assert plan(OCR, 16384, is_cpu=True) == plan(OCR, 16384, skip_mm_profiling=True) == by_page
    assert plan(OCR, 512) == memory.Batches(PAGE_PIXELS, OCR.max_tokens)
    assert plan(OCR, 16384, requests=1) == plan(OCR, 8192)
    assert plan(OCR, 10**6).pixels == plan(OCR, 16384).pixels == 2 * plan(OCR, 8192).pixels


def test_a_step_of_a4_pages_takes_three_batches_and_graphs_cover_them():
    encoder, _ = gpu_encoder(1, 16384, "ours")
    seen = []
    encoder.sam_model.register_forward_pre_hook(lambda _, x: seen.append(x[0].shape[:2]))
    with recording_variants(fused.kernel):
        encoder(*pages(*[OCR.layout(GUNDAM, 6, *A4)] * 18))
    assert seen == [(81, 640), (27, 640), (18, 1024)]
    model = SimpleNamespace(encoder=encoder)
    assert EncoderGraphs.get_encoder_cudagraph_budget_range(model, None) == (64, 8192)


@pytest.mark.full
@pytest.mark.parametrize(("budget", "kernel"), [(8192, "vllm's"), (16384, "ours")])
def test_no_step_takes_more_memory_than_the_profile(version, budget, kernel):
    encoder, planned = gpu_encoder(version, budget, kernel)
    family = encoder.sizes.family
    largest = family.layout(GUNDAM, MAX_TILES, *family.largest_page)
    with recording_variants(KERNELS[kernel]):
        with PeakMemory() as profile:
            given = pages(*[largest] * (budget // family.max_tokens))
            memory.warm_up(encoder, planned.step_tokens, META)
            encoder(*given)
        for layouts in full_steps(family, budget):
            with PeakMemory() as step:
                encoder(*pages(*layouts))
            assert profile.peak / 3 < step.peak <= profile.peak


@pytest.mark.full
@pytest.mark.parametrize("kernel", [*KERNELS, "torch's"])
@pytest.mark.parametrize(("gib", "budget"), [(12, 2048), (12, 16384), (24, 4096), (80, 16384)])
def test_the_warm_up_takes_no_more_than_is_set_aside(version, kernel, gib, budget):
    encoder, planned = gpu_encoder(version, budget, kernel, gib)
    with recording_variants(KERNELS.get(kernel, fused.kernel)), PeakMemory() as profile:
        memory.warm_up(encoder, planned.step_tokens, META)
    allowed = replace(card(gib), is_fused=kernel == "ours").encoder(budget)
    assert allowed / 2 < profile.peak <= allowed


@pytest.mark.full
@pytest.mark.parametrize("kernel", KERNELS)
def test_no_step_needs_a_kernel_that_the_warm_up_did_not_compile(version, kernel):
    encoder, planned = gpu_encoder(version, 16384, kernel)
    family = encoder.sizes.family
    with recording_variants(KERNELS[kernel]) as at_start:
        memory.warm_up(encoder, planned.step_tokens, META)
    with recording_variants(KERNELS[kernel]) as in_use:
        for layouts in full_steps(family, 16384):
            for count in (1, 2, 16, len(layouts)):
                encoder(*pages(*layouts[:count]))
    assert in_use == at_start
    assert len(at_start) == len(family.view_sides) * (2 if kernel == "ours" else 1)


def views_encoded_at_start_and_in_use(folder):
    seen, encode = [], Encoder.encode_views

    def spy(encoder, views):
        seen.append(tuple(views.shape[:2]))
        return encode(encoder, views)

    with (
        platform(is_cpu=False),
        mock.patch.object(Encoder, "encode_views", spy),
        offline_engine(folder, max_num_batched_tokens=2048, skip_mm_profiling=False) as llm,
    ):
        with mock.patch.object(torch.accelerator, "synchronize"):  # As a GPU's worker does.
            llm.collective_rpc(lambda worker: worker.model_runner.profile_run())
        at_start = len(seen)
        sizes = [(300, 200), (900, 450), (200, 300)]  # The second has two tiles.
        generate(llm, [request(blotches(*size)) for size in sizes], max_tokens=1)
    return seen[:at_start], seen[at_start:]


@pytest.mark.full
@pytest.mark.skipif(not current_platform.is_cpu(), reason="a CPU stands in for the GPU")
def test_an_engine_warms_every_side_at_start_and_then_encodes_pages_together(tmp_path):
    config = shallow_config(1)
    config["vision_config"]["width"]["sam_vit_b"] |= {"layers": 1, "global_attn_indexes": []}
    folder = write_checkpoint(tmp_path, config)
    at_start, in_use = in_fresh_process(views_encoded_at_start_and_in_use, folder, env=IN_PROCESS)
    assert at_start == [(32, 512), (20, 640), (8, 1024), (5, 1280), (9, 640), (1, 1024)]
    assert in_use == [(2, 640), (3, 1024)]
