"""Compiling Triton kernels for GPUs that are not here.

Call these through `in_fresh_process(..., env={"TRITON_INTERPRET": "0"})`. vLLM must not be
imported first, nor by the kernel's module: our CPU platform turns the interpreter on.
"""

from pkgutil import resolve_name

import triton
from triton.backends.compiler import GPUTarget

from vllm_deepseek_ocr.inference.encoder import fused


def compile_kernel(qualified_name, signature, constants, capability, options=None, aligned=()):
    """The PTX, the binary and the bytes of shared memory of "package.module.kernel".

    `signature` has a type, such as "*fp32" or "i32", for each argument not in `constants`.
    `aligned` names the arguments that are known to be multiples of 16.
    """
    kernel = resolve_name(qualified_name)
    types = {n: "constexpr" if n in constants else signature[n] for n in kernel.arg_names}
    hints = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in aligned}
    source = triton.compiler.ASTSource(kernel, types, constants, hints)
    binary = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    return binary.asm["ptx"], binary.asm["cubin"], binary.metadata.shared


def compiled(cases):
    """SAM's fused attention, for each (capability, dtype, side, window)."""
    name, tensors = f"{fused.__name__}.kernel", fused.kernel.arg_names[:4]
    return [
        compile_kernel(
            name,
            dict.fromkeys(tensors, f"*{dtype}"),
            fused.constants(side, window, heads=12, head_width=64),
            capability,
            fused.options(4 if dtype == "fp32" else 2),
            aligned=tensors,
        )
        for capability, dtype, side, window in cases
    ]
