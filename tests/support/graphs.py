"""CUDA graphs for a CPU: operations are recorded once, and replayed on the very same tensors.

As on a GPU, a replay runs none of the model's Python, a capture leaves no results behind, and
reading a value back during one is an error.
"""

from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vllm_deepseek_ocr.inference.encoder.layers import Layers


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        reads_back = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        assert operation == torch.ops.aten.index.Tensor or not reads_back & set(operation.tags)
        result = operation(*args, **(kwargs or {}))
        given = {_address(tensor) for tensor in _tensors((args, kwargs))}
        is_new = not given & set(map(_address, _tensors(result)))
        if is_new or operation._schema.is_mutable:  # Views need no replay.
            self.steps.append((operation, args, kwargs or {}, _tensors(result) if is_new else []))
        return result

    @torch.inference_mode()
    def __exit__(self, *error):
        super().__exit__(*error)
        for *_, results in self.steps:
            for tensor in results:
                tensor.fill_(torch.nan if tensor.is_floating_point() else 0)

    @torch.inference_mode()
    def replay(self):
        for operation, args, kwargs, results in self.steps:
            for old, new in zip(results, _tensors(operation(*args, **kwargs)), strict=False):
                old.copy_(new)


def capture(worker):
    """Has vLLM's own manager capture the graphs, and gives it to the running engine."""
    from vllm.v1.worker import encoder_cudagraph

    manager = encoder_cudagraph.EncoderCudaGraphManager(
        worker.vllm_config, worker.device, worker.model_config.dtype, worker.get_model()
    )
    layers = worker.get_model().encoder.layers
    with (
        patch.multiple(torch.cuda, CUDAGraph=Graph, graph=lambda graph, **_: graph),
        patch.object(encoder_cudagraph, "current_stream"),
        # Only torch's operations are recorded, and the CPU platform's loop is none of them.
        patch.object(layers, "biased_attention", Layers().biased_attention),
    ):
        manager.capture(graph_pool="pool")
    _encoder_runner(worker).cudagraph_manager = manager
    return manager.path_token_budgets


def take_counts(worker):
    """Since the last call: pages that a graph had a part in, once for each graph, and the rest."""
    manager = _encoder_runner(worker).cudagraph_manager
    counts = manager.graph_hits, manager.graph_misses
    manager.graph_hits = manager.graph_misses = 0
    return counts


def _encoder_runner(worker):
    return worker.model_runner.model_state.encoder_runner


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _address(tensor):
    return tensor.untyped_storage().data_ptr()
