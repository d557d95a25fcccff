"""An A4 page from a PIL image to the engine's input, against vLLM's built-in processor.

That is all of vLLM's front end for one request: hashing, cutting the views and the prompt.
"""

import itertools
from contextlib import contextmanager

import torch
from PIL import Image

from benchmarks import floor
from benchmarks.report import argument_parser, report
from benchmarks.sides import alternate, apart, ratio, seeded_checkpoint, spread
from testkit.data import A4, ROOT
from testkit.engines import BUILT_IN, request
from testkit.reference import normalised


@contextmanager
def front_end(folder):
    from vllm import EngineArgs
    from vllm.renderers import renderer_from_config
    from vllm.v1.serial_utils import MsgpackEncoder

    renderer = renderer_from_config(EngineArgs(folder, dtype="float32").create_engine_config())
    page = Image.open(ROOT / "examples" / "page.png").convert("RGB").resize(A4)
    count = itertools.count()

    def run(wants_pixels=False):
        page.putpixel((next(count), 0), (1, 2, 3))  # A new page, which no cache holds.
        seconds, [prompt] = floor.seconds(lambda: renderer.render_cmpl([request(page)]))
        [item] = prompt["mm_kwargs"]["image"]
        if wants_pixels:
            return prompt["prompt_token_ids"], {k: v.numpy() for k, v in item.get_data().items()}
        return 1000 * seconds, sum(map(len, MsgpackEncoder().encode(item)))

    try:
        yield run
    finally:
        renderer.shutdown()


def is_identical(ours, theirs):
    def as_floats(name):
        """The built-in DeepSeek-OCR sends uint8, and its DeepSeek-OCR-2 normalises first."""
        values = torch.tensor(pixels[name])
        return values if values.is_floating_point() else (values / 255 - 0.5) / 0.5

    (our_tokens, views), (tokens, pixels) = ours, theirs
    return (
        our_tokens == tokens
        and torch.equal(normalised(views["overviews"]), as_floats("pixel_values"))
        and torch.equal(normalised(views["tiles"]).flatten(0, 1), as_floats("images_crop"))
    )


def compare(folder, runs):
    with apart(front_end, folder, env=BUILT_IN) as theirs, apart(front_end, folder) as ours:
        if not is_identical(ours(True), theirs(True)):
            raise SystemExit("The views or the prompts differ.")
        results = alternate({"ours": ours, "peer": theirs}, runs)
    our_times, our_bytes = zip(*results["ours"], strict=True)
    times, sent = zip(*results["peer"], strict=True)
    return {
        "speedup": ratio(times, our_times),
        "bytes_ratio": ratio(our_bytes, sent),
        "ms": spread(our_times, 1),
        "peer_ms": spread(times, 1),
        "sent_mb": round(our_bytes[0] / 1e6, 1),
        "peer_sent_mb": round(sent[0] / 1e6, 1),
    }


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--runs", type=int, default=30)
    args = parser.parse_args()
    models = {}
    for version in (1, 2):
        with seeded_checkpoint(version) as folder:
            models[f"ocr{version}"] = compare(folder, args.runs)
    figures = {
        "speedup": min(model["speedup"] for model in models.values()),
        "bytes_ratio": max(model["bytes_ratio"] for model in models.values()),
        "is_identical": True,  # Or the run would have stopped.
    }
    report(figures | models | {"floor": floor.measure()}, weights="none", as_json=args.json)


if __name__ == "__main__":
    main()
