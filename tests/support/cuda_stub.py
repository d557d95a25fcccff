"""Configuring engines for a GPU that is not there. Only the card and its driver are made up.

A process has one platform, so call `resolve_all` through `in_fresh_process`.
"""

import json
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

import torch

GIB = 2**30
CARDS = {
    "H100": ("NVIDIA H100 80GB HBM3", (9, 0), 80 * GIB),
    "L4": ("NVIDIA L4", (8, 9), 24 * GIB),
    "A100": ("NVIDIA A100-SXM4-40GB", (8, 0), 40 * GIB),
    "3060": ("NVIDIA GeForce RTX 3060", (8, 6), 12 * GIB),
    "T4": ("Tesla T4", (7, 5), 16 * GIB),
    "B200": ("NVIDIA B200", (10, 0), 180 * GIB),
}
_NEED_A_DRIVER = (
    "vllm._C_stable_libtorch",
    "vllm.vllm_flash_attn._vllm_fa2_C",
    "vllm.vllm_flash_attn._vllm_fa3_C",
)
_ASKED_ON_IMPORT = ("cutlass_scaled_mm_supports_fp8", "cutlass_scaled_mm_supports_block_fp8")


@dataclass(frozen=True)
class Case:
    command: str  # "serve", "convert" or "LLM".
    card: str = "H100"
    drafts: bool = True
    version: int = 1
    settings: dict = field(default_factory=dict)  # As `LLM` takes them.


class _Configured(BaseException):
    """Stops an engine from starting, past any handler of errors."""


def resolve_all(cases, checkpoints):
    platform = install_platform()
    results = {}
    for name, case in cases.items():
        type(platform).card = CARDS[case.card]
        results[name] = _summary(_configure(case, str(checkpoints[case.version])))
    return results


def install_platform(card_name="H100"):
    for name in _NEED_A_DRIVER:
        sys.modules[name] = ModuleType(name)
    import vllm.platforms
    from vllm.platforms.cuda import CudaPlatformBase
    from vllm.platforms.interface import DeviceCapability

    class StubPlatform(CudaPlatformBase):
        card = CARDS[card_name]

        @classmethod
        def get_device_name(cls, device_id=0):
            return cls.card[0]

        @classmethod
        def get_device_capability(cls, device_id=0):
            return DeviceCapability(*cls.card[1])

        @classmethod
        def get_device_total_memory(cls, device_id=0):
            return cls.card[2]

        @classmethod
        def device_count(cls):
            return 1

        @classmethod
        def get_global_graph_pool(cls):
            return None

    assert vllm.platforms._current_platform is None, "A platform was chosen before the stub."
    vllm.platforms._current_platform = StubPlatform()

    for name in _ASKED_ON_IMPORT:
        setattr(torch.ops._C, name, lambda capability: False)
    return vllm.platforms.current_platform


def _configure(case, model):
    """The configuration with which the command would start its engine."""
    from vllm import EngineArgs

    create, made = EngineArgs.create_engine_config, []

    def create_and_stop(*args, **kwargs):
        made.append(create(*args, **kwargs))
        raise _Configured

    with patch.object(EngineArgs, "create_engine_config", create_and_stop), suppress(_Configured):
        {"serve": _serve, "convert": _convert, "LLM": _offline}[case.command](case, model)
    return made[0]


def _flags(case):
    return [
        f"--{name.replace('_', '-')}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in case.settings.items()
    ]


def _serve(case, model):
    from vllm import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext

    from vllm_deepseek_ocr.apps.server.launch import vllm_arguments
    from vllm_deepseek_ocr.apps.server.settings import ServerSettings

    arguments = vllm_arguments([model, *_flags(case)], ServerSettings(drafts=case.drafts))
    arguments.model = arguments.model_tag
    AsyncEngineArgs.from_cli_args(arguments).create_engine_config(UsageContext.OPENAI_API_SERVER)


def _convert(case, model):
    from vllm_deepseek_ocr.reading.engines.local import LocalEngine

    LocalEngine(model, _flags(case)).start(case.drafts)


def _offline(case, model):
    from vllm import LLM

    LLM(model, **({"spec_method": "text_layer"} if case.drafts else {}), **case.settings)


def _summary(config):
    from vllm_deepseek_ocr.core.imaging.modes import PIXELS_PER_TOKEN, family_of
    from vllm_deepseek_ocr.inference.model.memory import plan_batches

    config = replace(config)  # vLLM resolves it again in the engine's process.
    scheduler, compilation = config.scheduler_config, config.compilation_config
    batches = plan_batches(config, family_of(vars(config.model_config.hf_config)))
    return SimpleNamespace(
        encoder_batch=batches.pixels // PIXELS_PER_TOKEN**2,
        dtype=str(config.model_config.dtype),
        is_async=scheduler.async_scheduling,
        requests=scheduler.max_num_active_seqs or scheduler.max_num_seqs,
        scheduler=scheduler.scheduler_cls,
        budget=scheduler.max_num_scheduled_tokens or scheduler.max_num_batched_tokens,
        encoder_budget=scheduler.max_num_encoder_input_tokens,
        encoder_cache=scheduler.encoder_cache_size,
        width=config.num_speculative_tokens,
        graph_mode=compilation.cudagraph_mode.name,
        **_graphs(config),
    )


def _graphs(config):
    """Which steps vLLM's own dispatcher would give a graph."""
    from vllm.config import CUDAGraphMode
    from vllm.v1.worker.gpu import cudagraph_utils

    lengths = config.get_decode_cudagraph_query_lens(config.uniform_decode_query_len)
    mode, scheduler = config.compilation_config.cudagraph_mode, config.scheduler_config
    with patch.object(cudagraph_utils, "get_pp_group"):
        manager = cudagraph_utils.CudaGraphManager(config, torch.device("cpu"), mode, lengths)
    manager._graphs_captured = True

    def graph(requests, tokens, each):
        return manager.dispatch(requests, tokens, each, 0).cg_mode.name

    return {
        "graph_count": len(manager._capture_descs.get(CUDAGraphMode.FULL, ())),
        "full_graphs": {
            (requests, width)
            for requests in range(1, scheduler.max_num_seqs + 1)
            for width in range(config.num_speculative_tokens + 1)
            if graph(requests, requests * (1 + width), 1 + width) == "FULL"
        },
        "mixed_graphs": {
            tokens
            for tokens in range(1, scheduler.max_num_batched_tokens + 1)
            if graph(1, tokens, None) == "PIECEWISE"
        },
    }
