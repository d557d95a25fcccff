"""vLLM's engine process outlives a parent that is killed, and keeps the GPU's memory.

The watch starts when that process loads its plugins, just before it takes any. If the parent dies
earlier, vLLM's own handshake gives up after five minutes.
"""

import multiprocessing
import os
import signal
import threading

_ASKED_BY = "DEEPSEEK_OCR_PARENT_PID"


def ask_children_to_end_with_us() -> None:
    os.environ[_ASKED_BY] = str(os.getpid())
    # A forked engine would not load the plugin again, and would inherit our pipes and threads.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")


def end_with_parent_if_asked() -> None:
    parent = multiprocessing.parent_process()
    if parent is None or os.environ.get(_ASKED_BY) != str(parent.pid):
        return

    def wait() -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)  # vLLM's own workers then follow.

    threading.Thread(target=wait, daemon=True).start()
