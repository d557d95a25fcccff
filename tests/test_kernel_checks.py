"""The start-up checks of our Triton kernels. Without a GPU the kernels are interpreted."""

from types import SimpleNamespace

import pytest
import torch
from transformers import AutoTokenizer
from vllm import EngineArgs
from vllm.platforms import current_platform

from testkit.checkpoints import make_config
from tests.inference.decoding.test_guard import make_guard
from vllm_deepseek_ocr.inference import kernel_checks
from vllm_deepseek_ocr.inference.decoding import guard, guard_kernel
from vllm_deepseek_ocr.inference.drafts import drafter_kernels, speculator
from vllm_deepseek_ocr.inference.drafts.drafter import Drafter
from vllm_deepseek_ocr.inference.encoder import fused, operators
from vllm_deepseek_ocr.inference.encoder.attention import attend_in_windows, grid_attention
from vllm_deepseek_ocr.inference.encoder.sizes import read_sizes
from vllm_deepseek_ocr.inference.model import vllm_layers

DEVICE = torch.device(current_platform.device_type)


@pytest.fixture(autouse=True)
def faults(monkeypatch):
    monkeypatch.setattr(kernel_checks, "FAULTS", {})
    return kernel_checks.FAULTS


def broken(*_, **__):
    raise RuntimeError("ptxas fatal:\nno such target")


def test_the_guards_check_passes_its_kernel_and_no_other(monkeypatch):
    assert guard.kernel_agrees(DEVICE)
    real = guard_kernel.ban_repeats

    def without_whitelists(logits, ctx, requests, settings, widest):
        real(logits, ctx, requests, settings * torch.tensor([1, 1, 0, 1]).to(settings), widest)

    def in_one_block(logits, ctx, requests, settings, widest):
        real(logits, ctx, requests, settings, guard_kernel.BLOCK)

    for wrong in (lambda *_: None, without_whitelists, in_one_block):
        monkeypatch.setattr(guard_kernel, "ban_repeats", wrong)
        assert not guard.kernel_agrees(DEVICE)


@pytest.mark.full
def test_the_drafters_check_passes_its_kernels_and_no_others(checkpoints, monkeypatch):
    tokenizer, real = AutoTokenizer.from_pretrained(checkpoints[1]), drafter_kernels.propose
    drafter = Drafter(tokenizer, len(tokenizer), 2, DEVICE)
    assert drafter_kernels.agrees(drafter, tokenizer, 4)

    def without_the_text(drafter, *others):
        drafter.clear(0)
        return real(drafter, *others)

    monkeypatch.setattr(drafter_kernels, "propose", without_the_text)
    assert not drafter_kernels.agrees(drafter, tokenizer, 4)


def test_the_check_of_attention_passes_its_kernel_and_no_other(monkeypatch):
    assert fused.agrees(16, 14, 1, 64, torch.float16, DEVICE)

    def plain(*tensors):
        return attend_in_windows(*tensors, grid_attention)

    monkeypatch.setattr(fused, "fused_windows", plain)
    assert fused.agrees(32, 32, 2, 64, torch.bfloat16, DEVICE)  # Which the interpreter lacks.
    for wrong in (
        lambda qkv, padding, offsets: plain(qkv, padding, offsets.flip(0)),
        lambda qkv, padding, offsets: plain(qkv, padding * 0, offsets),
        lambda *tensors: plain(*tensors) * torch.nan,
    ):
        monkeypatch.setattr(fused, "fused_windows", wrong)
        assert not fused.agrees(32, 14, 2, 64, torch.bfloat16, DEVICE)


@pytest.mark.parametrize(
    ("check", "fault"),
    [(lambda *_: True, None), (lambda *_: False, "does not agree"), (broken, "no such target")],
    ids=["right", "wrong", "broken"],
)
def test_on_a_gpu_a_kernel_is_used_only_if_it_passes(
    checkpoints, monkeypatch, faults, check, fault
):
    gpu = SimpleNamespace(type="cuda")
    arguments = EngineArgs(checkpoints[1], spec_method="text_layer", async_scheduling=True)
    config = arguments.create_engine_config()
    config.model_config.dtype = torch.float16
    card = SimpleNamespace(device_type="cuda", has_device_capability=lambda least: True)
    card.is_cuda = card.is_cuda_alike = lambda: True
    monkeypatch.setattr(vllm_layers, "current_platform", card)
    monkeypatch.setattr(speculator, "Drafter", lambda *_: SimpleNamespace())
    monkeypatch.setattr(speculator, "is_pin_memory_available", lambda: False)  # As on WSL.
    for module, name in ((guard, "kernel_agrees"), (drafter_kernels, "agrees"), (fused, "agrees")):
        monkeypatch.setattr(module, name, check)
    monkeypatch.setattr(operators, "agrees", check)
    logged = []
    monkeypatch.setattr(kernel_checks.logger, "warning", lambda *words: logged.append(words))

    drafts = speculator.TextLayerSpeculator(config, gpu, SimpleNamespace(max_num_reqs=1))
    encoder = vllm_layers.VllmLayers(
        config, read_sizes(make_config(1, full_encoder=True)), "encoder"
    )
    has_kernels = isinstance(encoder.operators, operators.FusedOperators)
    used = drafts.is_fused, encoder.is_fused, has_kernels, make_guard(named=gpu).uses_kernel
    assert (used, len(faults), len(logged)) == ((not fault,) * 4, 4, 4 * bool(fault))
    assert all(fault in found if fault else found is None for found in faults.values())
    assert not drafts._drafter.pins_memory
