"""Counting, on a CPU, the kernels that a GPU would be asked to launch."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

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
