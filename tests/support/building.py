"""Loading a model with no engine. Call this through `in_fresh_process`."""

import os
import tempfile

import torch

from tests.support.cuda_stub import install_platform

_NAMED_BY_LAYERS = ("silu_and_mul",)


def load_all(folders, card=None):
    """For each, its parameters and how each layer is run, or else its refusal.

    With `card`, the layers are those of a GPU, whose kernels are chosen and never run.
    """
    if card:
        os.environ["VLLM_DISABLE_SHARED_EXPERTS_STREAM"] = "1"
        install_platform(card)
        for name in _NAMED_BY_LAYERS:
            setattr(torch.ops._C, name, None)
    results = {}
    for name, folder in folders.items():
        try:
            results[name] = _load(folder, "bfloat16" if card else "float32")
        except ValueError as error:
            results[name] = str(error)
    return results


def _load(folder, dtype):
    from vllm import EngineArgs, distributed
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype

    settings = {"enforce_eager": True, "compilation_config": {"custom_ops": ["none"]}}
    config = EngineArgs(folder, dtype=dtype, **settings).create_engine_config()
    with set_current_vllm_config(config), set_default_torch_dtype(getattr(torch, dtype)):
        if not distributed.model_parallel_is_initialized():
            distributed.init_distributed_environment(1, 0, f"file://{tempfile.mktemp()}", 0, "gloo")
            distributed.initialize_model_parallel()
        model = initialize_model(config)
        get_model_loader(config.load_config).load_weights(model, config.model_config)
    methods = {
        name: type(module.quant_method).__name__
        for name, module in model.named_modules()
        if getattr(module, "quant_method", None)
    }
    return {name: one.data.float() for name, one in model.named_parameters()}, methods
