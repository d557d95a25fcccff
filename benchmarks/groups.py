"""How pages reach the encoder under a steady load, as vLLM admits them and in groups.

The scheduler is real and asynchronous, with the limits that a card gets by default. A script stands
in for the model: answers vary in length, one in a hundred loops, and each draft token is right with
a fixed chance. Nothing is timed, so what the groups are worth is left to `benchmarks.gpu`.
"""

import tempfile
from pathlib import Path

from benchmarks.report import argument_parser, report
from testkit.checkpoints import make_config, write_checkpoint
from testkit.scheduling import ScriptedEngine, start_scheduler, steady_figures, varied_pages
from vllm_deepseek_ocr.reading.engines.vllm_engine import with_backlog


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--requests", type=int, default=256, help="at once")
    parser.add_argument("--step-tokens", type=int, default=14336)
    parser.add_argument("--widths", type=int, nargs="+", default=(0, 4, 8), help="of drafts")
    parser.add_argument("--chance", type=float, default=0.85, help="that a draft token is right")
    parser.add_argument("--cache", type=int, help="its tokens, if fewer than 2,500 a request")
    args, figures = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        model = write_checkpoint(Path(folder), make_config(1), weights={})
        limits = model, args.requests, args.step_tokens
        for width in args.widths:
            for name, group in (("one by one", 1), ("in groups", "auto")):
                scheduler = start_scheduler(*limits, group=group, width=width, cache=args.cache)
                engine = ScriptedEngine(scheduler, args.chance)
                engine.read(varied_pages(6 * args.requests), with_backlog(args.requests))
                figures[f"width {width}, {name}"] = steady_figures(engine, args.requests)
    report(figures, weights="none, with scripted outputs", as_json=args.json)


if __name__ == "__main__":
    main()
