"""Clocks and counters inside the engine's worker, added through `worker_extension_cls`.

vLLM has no hook around the parts of a step, so the probe wraps methods of its own worker's objects.
The device's time is read from CUDA events once a run is over, so no step waits for a clock. A
stretch between two events includes any time in which the device waited for that part's launches.
"""

import time
from collections import Counter

import torch

from vllm_deepseek_ocr.inference.decoding.guard import RepeatGuard


class Probe:
    """vLLM mixes this into its worker class. The methods are called by `collective_rpc`."""

    def probe_attach(self):
        self.probe_clocks = Clocks(self.model_runner)
        return type(self.model_runner.get_model()).__module__

    def probe_read(self):
        return self.probe_clocks.read()


class Clocks:
    def __init__(self, runner):
        self.runner, self.on_gpu = runner, runner.device.type == "cuda"
        self.encoder = runner.model_state.encoder_runner
        self.spans, self.inner, self.counts = [], [], Counter()
        self.graph_counts = Counter()  # vLLM's totals at the last reading.
        [guard] = [p for p in runner.sampler.logits_processors if isinstance(p, RepeatGuard)]
        self._time(runner, "execute_model", self._name_step)
        self._time(self.encoder, "execute_mm_encoder", self._name_encoding)
        self._time(runner, "sample", lambda _: "sampling")
        self._time(guard, "apply", lambda _: "guard")
        if runner.speculator is not None:
            self._time(runner.speculator, "propose", lambda _: "drafter")

    def read(self):
        """Milliseconds by part, each without the parts inside it, since the last reading."""
        if self.on_gpu:
            torch.cuda.synchronize()
        device, host = Counter(), Counter()
        for name, start, end, inner in self.spans:
            for sign, (first, last) in [(1, (start, end)), *((-1, span) for span in inner)]:
                on_host = 1000 * (last[0] - first[0])
                host[name] += sign * on_host
                device[name] += sign * (first[1].elapsed_time(last[1]) if self.on_gpu else on_host)
        if (graphs := self.encoder.cudagraph_manager) is not None:
            totals = Counter(
                encoder_graph_hits=graphs.graph_hits, encoder_graph_misses=graphs.graph_misses
            )
            self.counts += totals - self.graph_counts
            self.graph_counts = totals
        reading = {"device_ms": dict(device), "host_ms": dict(host), "counts": dict(self.counts)}
        self.spans, self.inner, self.counts = [], [], Counter()
        return reading

    def _time(self, owner, method, name_of):
        original = getattr(owner, method)

        def timed(*args, **kwargs):
            beside, self.inner = self.inner, []
            start = self._now()
            result = original(*args, **kwargs)
            end = self._now()
            self.spans.append((name_of(result), start, end, self.inner))
            self.inner = beside
            beside.append((start, end))
            return result

        setattr(owner, method, timed)

    def _now(self):
        event = None
        if self.on_gpu:
            event = torch.cuda.Event(enable_timing=True)
            event.record()
        return time.perf_counter(), event

    def _name_encoding(self, pages):
        self.counts.update(encoder_batches=1, pages_encoded=len(pages))
        return "encoder"

    def _name_step(self, _):
        if (step := self.runner.execute_model_state) is None:  # It only let requests go.
            return "decode"
        batch = step.input_batch
        prefilling = int(batch.is_prefilling_np.sum())
        name = "prefill" if prefilling else "decode"
        self.counts[f"{name}_steps"] += 1
        self.counts[f"{name}_{step.cudagraph_stats.runtime_mode}"] += 1  # FULL, PIECEWISE or NONE.
        self.counts["decoding_requests"] += batch.num_reqs - prefilling
        self.counts["draft_tokens"] += int(batch.num_draft_tokens)
        return name
