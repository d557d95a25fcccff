"""Both encoders on an A4 page in gundam mode, against vLLM's built-in ones.

Without vLLM, it is DeepSeek-OCR-2's against that of transformers.
"""

import json
import statistics
from argparse import BooleanOptionalAction
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from safetensors.torch import load_file

from benchmarks import floor
from benchmarks.memory import working_memory
from benchmarks.report import argument_parser, report
from benchmarks.sides import alternate, apart, ratio, seeded_checkpoint, spread
from testkit import engines
from testkit.data import A4, blotches
from vllm_deepseek_ocr.core.imaging.modes import Options
from vllm_deepseek_ocr.core.imaging.pictures import to_page
from vllm_deepseek_ocr.core.imaging.views import cut_views
from vllm_deepseek_ocr.inference.encoder.layers import Layers
from vllm_deepseek_ocr.inference.encoder.pages import Encoder
from vllm_deepseek_ocr.inference.encoder.sizes import read_sizes

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Of the worst token. Two bfloat16 encoders each round in their own way.
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.3}


def measured(encode):
    with torch.inference_mode():
        peak, (seconds, [page]) = working_memory(partial(floor.seconds, encode), DEVICE)
    return seconds, peak / 1e6, page.float().cpu().numpy()


def read_config(folder):
    return json.loads(Path(folder, "config.json").read_text())


def sizes_and_views(config):
    sizes = read_sizes(config)
    return sizes, cut_views(to_page(blotches(*A4)), Options(sizes.family).layout(*A4))


def as_inputs(views, device):
    return [[torch.from_numpy(part).to(device)] for part in (views.overview, views.tiles)]


@contextmanager
def in_engine(folder, dtype, is_fused):
    """Whichever model vLLM has, given again what the engine gave it for a first request."""
    settings = {"additional_config": {"fused_sam_attention": is_fused}}
    settings |= {"dtype": dtype, "enforce_eager": True}
    if DEVICE == "cuda":
        settings["gpu_memory_utilization"] = 0.4  # The two sides share the device.
    with engines.offline_engine(folder, **settings) as llm:
        [model], inputs = llm.apply_model(lambda model: model), {}
        embed = model.embed_multimodal
        model.embed_multimodal = lambda **given: inputs.update(given) or embed(**given)
        engines.generate(llm, engines.request(blotches(*A4)), max_tokens=1)
        yield partial(measured, lambda: embed(**inputs))


def page_encoder(config, weights, dtype, is_fused):
    """A function that takes the page through our encoder, without vLLM."""
    sizes, views = sizes_and_views(config)
    encoder = Encoder(sizes, Layers(is_fused))
    encoder.load_state_dict({name: weights[f"model.{name}"] for name in encoder.state_dict()})
    return partial(encoder.to(DEVICE, dtype), *as_inputs(views, DEVICE))


@contextmanager
def in_torch(folder, dtype, is_fused):
    weights = load_file(Path(folder, "model.safetensors"))
    encode = page_encoder(read_config(folder), weights, getattr(torch, dtype), is_fused)
    encode()
    yield partial(measured, encode)


@contextmanager
def in_transformers(folder, dtype):
    from testkit.reference import native_model, normalised

    views, dtype = sizes_and_views(read_config(folder))[1], getattr(torch, dtype)
    model = native_model(folder, dtype).to(DEVICE)
    overview = normalised(views.overview[None]).to(DEVICE, dtype)
    tiles = normalised(views.tiles).flatten(0, 1).to(DEVICE, dtype)

    def encode():
        return model.get_image_features(overview, tiles, [len(tiles)]).pooler_output

    measured(encode)
    yield partial(measured, encode)


def gigaflop(folder):
    """The matrix products that a page takes."""
    # This imports Triton, which in a side's process has to wait for the choice of platform.
    from torch.utils.flop_counter import FlopCounterMode

    sizes, views = sizes_and_views(read_config(folder))
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        Encoder(sizes)(*as_inputs(views, "meta"))
    return counter.get_total_flops() / 1e9


def compare(folder, args):
    if args.torch_only:
        peer = apart(in_transformers, folder, args.dtype)
        own = apart(in_torch, folder, args.dtype, args.fused)
    else:
        peer = apart(
            in_engine, folder, args.dtype, False, env=engines.BUILT_IN | engines.IN_PROCESS
        )
        own = apart(in_engine, folder, args.dtype, args.fused, env=engines.IN_PROCESS)
    with peer as theirs, own as ours:
        product = partial(floor.gigaflops, DEVICE, getattr(torch, args.dtype))
        results = alternate({"ours": ours, "floor": product, "peer": theirs}, args.runs)
    our_times, our_peaks, our_pages = zip(*results["ours"], strict=True)
    times, peaks, pages = zip(*results["peer"], strict=True)
    error = engines.relative_error(torch.tensor(our_pages[-1]), torch.tensor(pages[-1]))
    if not error < TOLERANCES[args.dtype]:
        raise SystemExit(f"The embeddings disagree: the relative error is {error:.2g}.")
    least = gigaflop(folder) / statistics.median(results["floor"])
    return {
        "speedup": ratio(times, our_times),
        "memory_ratio": ratio(our_peaks, peaks),
        "share_of_floor": ratio([least], our_times),
        "seconds": spread(our_times, 4),
        "peer_seconds": spread(times, 4),
        "floor_seconds": round(least, 4),
        "gigaflops": spread(results["floor"], 0),
        "working_mb": spread(our_peaks, 0),
        "peer_working_mb": spread(peaks, 0),
        "relative_error": float(f"{error:.2g}"),
    }


def main():
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add("--runs", type=int, default=3 if DEVICE == "cpu" else 20)
    add("--dtype", choices=TOLERANCES, default="float32" if DEVICE == "cpu" else "bfloat16")
    add("--fused", action=BooleanOptionalAction, default=DEVICE == "cuda", help="our Triton kernel")
    add("--torch-only", action="store_true", help="as if vLLM were not installed")
    add("--tiny", action="store_true", help="tiny encoders, to try --torch-only out")
    args = parser.parse_args()
    args.torch_only |= find_spec("vllm") is None
    models = {}
    for version in (2,) if args.torch_only else (1, 2):
        with seeded_checkpoint(version, full_encoder=not args.tiny) as folder:
            models[f"ocr{version}"] = compare(folder, args)
    figures = {
        "speedup": min(model["speedup"] for model in models.values()),
        "memory_ratio": max(model["memory_ratio"] for model in models.values()),
        "peer": "transformers" if args.torch_only else "built-in",
        "fused": args.fused,
    }
    report(figures | models, weights=f"random, {args.dtype}", as_json=args.json)


if __name__ == "__main__":
    main()
