"""What the machine can do at best. Each figure is that of the fastest way tried."""

import statistics
import time

import torch
import torch.nn.functional as F


def seconds(function):
    """How long a call takes, and what it returns."""
    _wait()
    start = time.perf_counter()
    result = function()
    _wait()
    return time.perf_counter() - start, result


def gigaflops(device="cpu", dtype=torch.float32):
    side = 2048 if device == "cpu" else 8192
    x, weight = torch.randn(2, side, side, device=device, dtype=dtype)
    ways = [lambda: F.linear(x, weight)]
    if device == "cpu" and torch.backends.mkldnn.is_available():
        ways.append(lambda: torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], ""))
    return 2 * side**3 / _fastest(ways) / 1e9


def gigabytes_a_second():
    """Reading memory that is far larger than the CPU's caches."""
    memory = torch.ones(2**15, 2**12)
    return memory.nbytes / _fastest([memory.sum, memory.max, lambda: memory @ memory[0]]) / 1e9


def measure():
    return {"gigaflops": round(gigaflops()), "gigabytes_a_second": round(gigabytes_a_second(), 1)}


def _fastest(ways):
    return min(statistics.median(seconds(way)[0] for _ in range(7)) for way in ways)


def _wait():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
