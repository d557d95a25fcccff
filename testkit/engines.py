"""Starting offline engines and asking them things."""

import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import torch

from testkit.data import A4, blotches

TASK = "Free OCR."
BUILT_IN = {"VLLM_PLUGINS": "deepseek_ocr_cpu"}
IN_PROCESS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}


@contextmanager
def offline_engine(model, **settings):
    from vllm import LLM

    llm = LLM(model, **{"dtype": "float32", **settings})
    try:
        yield llm
    finally:
        llm.llm_engine.engine_core.shutdown()


def request(*pages, task=TASK, **options):
    return {
        "prompt": "<image>\n" * len(pages) + task,
        "multi_modal_data": {"image": list(pages)},
        "mm_processor_kwargs": options,
    }


def mixed_requests(version):
    """Every mode, several sizes and grids, and a prompt with two pages."""
    requests = [
        request(blotches(*A4, 1)),
        request(blotches(*A4, 1), mode="base"),
        request(blotches(1920, 1080, 2), max_tiles=9),
        request(blotches(300, 200, 3)),
        request(blotches(900, 400, 4), blotches(500, 600, 5)),
    ]
    if version == 1:
        requests += [request(blotches(700, 500, 6), mode=m) for m in ("tiny", "small", "large")]
    return requests


def generate(llm, requests, **sampling):
    from vllm import SamplingParams

    sampling = {"temperature": 0, "max_tokens": 16, "logprobs": 0, **sampling}
    return llm.generate(requests, SamplingParams(**sampling), use_tqdm=False)


def tokens(output):
    return list(output.outputs[0].token_ids)


def logprobs(output):
    steps = zip(tokens(output), output.outputs[0].logprobs, strict=True)
    return [step[token].logprob for token, step in steps]


def assert_same_answers(outputs, expected):
    assert [tokens(output) for output in outputs] == [tokens(output) for output in expected]
    for output, other in zip(outputs, expected, strict=True):
        torch.testing.assert_close(logprobs(output), logprobs(other), atol=2e-3, rtol=0)


def forget(llm):
    """Empty the caches, so that what follows is really computed."""
    assert llm.reset_prefix_cache()
    llm.reset_mm_cache()
    llm.llm_engine.reset_encoder_cache()


def one_at_a_time(llm, requests):
    outputs = []
    for prompt in requests:
        forget(llm)
        outputs += generate(llm, prompt)
    return outputs


def generate_with_embeddings(llm, prompt):
    """An output, and the embeddings that the engine computed for its images."""
    forget(llm)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "embeddings")

        def record(model):
            def embed_multimodal(**inputs):
                del model.embed_multimodal
                pages = model.embed_multimodal(**inputs)
                torch.save([page.cpu() for page in pages], file)
                return pages

            model.embed_multimodal = embed_multimodal

        llm.apply_model(record)
        [output] = generate(llm, prompt)
        return output, torch.load(file)


def relative_error(actual, expected):
    """The worst of any one token's vector."""
    assert actual.shape == expected.shape
    return ((actual.float() - expected).norm(dim=-1) / expected.norm(dim=-1)).max().item()


def in_fresh_process(function, *args, env):
    """For what a process can choose only once, such as its plugins."""
    program = (
        "import pickle, sys; f, args = pickle.load(open(sys.argv[1], 'rb')); result = f(*args);"
        "pickle.dump(result, open(sys.argv[1], 'wb'))"
    )
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "call")
        file.write_bytes(pickle.dumps((function, args)))
        command = [sys.executable, "-c", program, file]
        subprocess.run(command, env=os.environ | env, check=True, timeout=1100)
        return pickle.loads(file.read_bytes())
