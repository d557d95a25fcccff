"""Counting, on a CPU, the kernels that a GPU would be asked to launch."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_GRID_LIMITS = (2**31 - 1, 65535, 65535)  # CUDA's.
_aten = torch.ops.aten
# These change or read only a tensor's description, though their schemas do not call them views.
_NO_WORK = {
    _aten.empty,
    _aten.empty_like,
    _aten.empty_strided,
    _aten.new_empty,
    _aten.new_empty_strided,
    _aten._unsafe_view,
    _aten.is_pinned,
}


class _Counter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []
        self.in_kernel = False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not self.in_kernel:
            # In inference mode, the likes of `to` and `reshape` arrive whole. They may copy.
            with self:
                result = operation.decompose(*args, **(kwargs or {}))
            if result is not NotImplemented:
                return result
            is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
            if not is_view and operation.overloadpacket not in _NO_WORK:
                self.names.append(str(operation))
        return operation(*args, **(kwargs or {}))

    def counted(self, kernel):
        run = kernel.run

        def launch(*args, **kwargs):
            self.names.append(kernel.fn.__name__)
            self.in_kernel = True  # The interpreter copies its arguments about.
            try:
                return run(*args, **kwargs)
            finally:
                self.in_kernel = False

        return launch


@contextmanager
def counting_launches(*kernels):
    """Yields a list, which gets a name for each tensor operation and each launch of `kernels`."""
    counter = _Counter()
    with ExitStack() as stack:
        for kernel in kernels:
            stack.enter_context(patch.object(kernel, "run", counter.counted(kernel)))
        with counter:
            yield counter.names


@contextmanager
def recording_variants(kernel):
    """Yields a set, which gets an entry for each binary that a GPU would compile of `kernel`.

    Triton's own code works out the keys. Nothing is launched, so tensors may be on any device.
    """
    from triton.backends.compiler import GPUTarget
    from triton.compiler import make_backend
    from triton.runtime.jit import JITFunction, create_function_from_signature

    real = kernel if isinstance(kernel, JITFunction) else JITFunction(kernel.fn, **kernel.kwargs)
    backend = make_backend(GPUTarget("cuda", 90, 32))
    bind, variants = create_function_from_signature(real.signature, real.params, backend), set()

    def launch(*args, grid, warmup, **kwargs):
        assert all(0 < size <= most for size, most in zip(grid, _GRID_LIMITS, strict=False))
        _, specialisation, options = bind(*args, **kwargs)
        variants.add(str((specialisation, options)))

    with patch.object(kernel, "run", launch):
        yield variants
