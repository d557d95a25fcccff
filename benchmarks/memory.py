"""Peak memory, from Linux's own accounts."""

import ctypes
import re
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import torch


def working_memory(function, device="cpu"):
    """The most bytes that a call adds at any moment, and what it returns."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before, result = torch.cuda.memory_allocated(), function()
        return torch.cuda.max_memory_allocated() - before, result
    ctypes.CDLL(None).malloc_trim(0)  # Or the call would reuse freed memory unseen.
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak so far.
    before, result = _bytes("self/status", "VmRSS"), function()
    return _bytes("self/status", "VmHWM") - before, result


class TreePeak:
    """Watches the memory that this process and those below it own, ten times a second.

    Mapped files, which are libraries and a checkpoint being read, are apart: Linux drops them
    at need.
    """

    def __init__(self):
        self.most, self.is_done = 0, threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def now(self):
        return _over_tree("status", "RssAnon|RssShmem")

    def stop(self):
        self.is_done.set()
        mapped = _over_tree("smaps_rollup", "Pss_File")
        return {"peak_gb": round(self.most / 1e9, 2), "mapped_files_gb": round(mapped / 1e9, 2)}

    def _watch(self):
        while not self.is_done.wait(0.1):
            self.most = max(self.most, self.now())


def _over_tree(file, fields):
    total, root = 0, psutil.Process()
    for process in (root, *root.children(recursive=True)):
        with suppress(OSError):  # It has just ended.
            total += _bytes(f"{process.pid}/{file}", fields)
    return total


def _bytes(file, fields):
    text = Path("/proc", file).read_text()
    return 1024 * sum(map(int, re.findall(rf"^(?:{fields}):\s+(\d+)", text, re.MULTILINE)))
