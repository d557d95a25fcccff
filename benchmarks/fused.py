"""Our encoder on a GPU, with and without the Triton kernel: its time, and its error in bfloat16.

It needs no vLLM, so without our kernel all of SAM's attention is torch's. The page is A4 in gundam
mode, and errors are the worst token's against float32.
"""

from functools import partial

import torch

from benchmarks import floor
from benchmarks.encoder import as_inputs
from benchmarks.report import argument_parser, report
from benchmarks.sides import spread
from tests.support.checkpoints import make_config, seeded_weights
from tests.support.data import A4, blotches
from tests.support.engines import relative_error
from vllm_deepseek_ocr.encoder.layers import Layers
from vllm_deepseek_ocr.encoder.pages import Encoder
from vllm_deepseek_ocr.encoder.sizes import read_sizes
from vllm_deepseek_ocr.imaging.options import Options
from vllm_deepseek_ocr.imaging.page import to_page
from vllm_deepseek_ocr.imaging.views import cut_views

CASES = {
    "float32": (torch.float32, False),
    "bfloat16": (torch.bfloat16, False),
    "bfloat16, fused": (torch.bfloat16, True),
}


def compare(config, size, device, runs):
    sizes, weights = read_sizes(config), seeded_weights(config)
    views = cut_views(to_page(blotches(*size)), Options(sizes.family).layout(*size))
    pages, figures = {}, {}
    for name, (dtype, is_fused) in CASES.items():
        with torch.device(device):
            encoder = Encoder(sizes, Layers(is_fused))
        encoder.load_state_dict({key: weights[f"model.{key}"] for key in encoder.state_dict()})
        encode = partial(encoder.to(dtype), *as_inputs(views, device))
        [pages[name]] = encode()
        figures[name] = {
            "ms": spread([1000 * floor.seconds(encode)[0] for _ in range(runs)], 0),
            "relative_error": round(relative_error(pages[name], pages["float32"]), 4),
        }
    return figures


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--runs", type=int, default=10)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    figures = {
        f"ocr{version}": compare(make_config(version, full_encoder=True), A4, "cuda", args.runs)
        for version in (1, 2)
    }
    report(figures, weights="random", as_json=args.json)


if __name__ == "__main__":
    main()
