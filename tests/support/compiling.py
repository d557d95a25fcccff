"""Compiling our Triton kernel for GPUs that are not here. vLLM must not be imported first."""

import triton
from triton.backends.compiler import GPUTarget

from vllm_deepseek_ocr.encoder import fused


def compiled(cases):
    results = []
    for capability, dtype, side, window in cases:
        constants = fused.constants(side, window, heads=12, head_width=64)
        signature = {
            n: "constexpr" if n in constants else f"*{dtype}" for n in fused.kernel.arg_names
        }
        aligned = {(index,): [["tt.divisibility", 16]] for index in range(5)}
        source = triton.compiler.ASTSource(fused.kernel, signature, constants, aligned)
        options = fused.options(4 if dtype == "fp32" else 2)
        kernel = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        results.append((kernel.asm["ptx"], kernel.asm["cubin"], kernel.metadata.shared))
    return results
