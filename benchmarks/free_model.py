"""A worker extension for `benchmarks.host`: the model computes nothing, and its runner is timed.

It shares a few numbers with the benchmark, in the file that HOST_BOARD names.
"""

import os
import time

import numpy as np
import torch

# The runner's CPU seconds, whether it must wait, and the tokens of one page's picture.
RUNNER_SECONDS, IS_HELD, PAGE_TOKENS = range(3)


def open_board(path, mode="r+"):
    return np.memmap(path, np.float64, mode, shape=3).view(np.ndarray)


class FreeModel:
    def init_worker_extension(self):
        from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

        from testkit.replay import Replay

        board, runner = open_board(os.environ["HOST_BOARD"]), self.model_runner
        load_model, execute_model = runner.load_model, self.execute_model

        def load_and_empty(*args, **kwargs):
            load_model(*args, **kwargs)
            _empty(runner.get_model(), self.model_config, int(board[PAGE_TOKENS]))

        def wait_and_execute(*args, **kwargs):
            while board[IS_HELD]:
                time.sleep(0.05)
            return execute_model(*args, **kwargs)

        DummyModelLoader.load_weights = lambda *args, **kwargs: None  # None is ever used.
        runner.load_model = load_and_empty
        self.execute_model = _timed(wait_and_execute, board)
        self.sample_tokens = _timed(self.sample_tokens, board)
        # Taking a request in is the host's work on any device, except for the forcing of its text.
        runner.add_requests = _timed(runner.add_requests, board, sign=-1)
        Replay.add_request = _timed(Replay.add_request, board)


def _empty(model, config, page_tokens):
    width, vocabulary = config.get_hidden_size(), config.get_vocab_size()

    def embed_multimodal(**inputs):
        pages = inputs["overviews" if "overviews" in inputs else "pixel_values"]
        return [torch.zeros(page_tokens, width) for _ in pages]

    model.embed_multimodal = embed_multimodal
    model.forward = lambda input_ids, positions, **_: torch.zeros(len(positions), width)
    model.compute_logits = lambda states: torch.zeros(len(states), vocabulary)


def _timed(function, board, sign=1):
    def timed(*args, **kwargs):
        before = time.thread_time()
        result = function(*args, **kwargs)
        board[RUNNER_SECONDS] += sign * (time.thread_time() - before)
        return result

    return timed
