"""A logits processor that makes the real engine write a recorded output.

A request's `extra_args["replay"]` is its text. Otherwise the file named by REPLAY_FILE maps
"plain", and perhaps "guarded", to one. A request that sets the guard's options gets the second.
In those, {draft} stands for the request's draft, so that each page can have an answer of its own.
"""

import json
import os
from pathlib import Path

import torch
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

PROCESSOR = f"{__name__}:Replay"
FLAGS = ["--dtype=float32", "--logits-processors", PROCESSOR]


class Replay(LogitsProcessor):
    def __init__(self, vllm_config, req_states):
        self.tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
        self.requests, self.scripts = req_states, {}

    def add_request(self, req_idx, sampling_params):
        extra = sampling_params.extra_args or {}
        if (text := extra.get("replay")) is None:
            recordings = json.loads(Path(os.environ["REPLAY_FILE"]).read_text())
            text = recordings["guarded" if "ngram_size" in extra else "plain"]
            text = text.replace("{draft}", extra.get("draft_text", ""))
        tokens = self.tokenizer.encode(text, add_special_tokens=False)
        self.scripts[req_idx] = [*tokens, self.tokenizer.eos_token_id]
        return True

    def apply(self, logits, ctx):
        slots = ctx.expanded_idx_mapping
        written = ctx.pos + 1 - self.requests.prompt_len.gpu[slots]
        for row, (slot, index) in enumerate(zip(slots.tolist(), written.tolist(), strict=True)):
            if script := self.scripts.get(slot):
                logits[row] = -torch.inf
                logits[row, script[min(max(index, 0), len(script) - 1)]] = 0
        return logits
