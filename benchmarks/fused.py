"""Our encoder on a GPU, with and without the Triton kernel: its time, and its error in bfloat16.

It needs no vLLM, so without our kernel all of SAM's attention is torch's. The page is A4 in gundam
mode, and errors are the worst token's against float32.
"""

import torch

from benchmarks import floor
from benchmarks.encoder import page_encoder
from benchmarks.report import argument_parser, report
from benchmarks.sides import spread
from testkit.checkpoints import make_config, seeded_weights
from testkit.engines import relative_error

CASES = {
    "float32": (torch.float32, False),
    "bfloat16": (torch.bfloat16, False),
    "bfloat16, fused": (torch.bfloat16, True),
}


def compare(config, runs):
    weights, pages, figures = seeded_weights(config), {}, {}
    for name, (dtype, is_fused) in CASES.items():
        encode = page_encoder(config, weights, dtype, is_fused)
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
        f"ocr{version}": compare(make_config(version, full_encoder=True), args.runs)
        for version in (1, 2)
    }
    report(figures, weights="random", as_json=args.json)


if __name__ == "__main__":
    main()
