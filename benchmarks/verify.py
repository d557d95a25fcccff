"""Your pages through this plugin and through vLLM's built-in model: agreement and speed.

The engines take turns, so each has the whole device. Ours runs as `convert` and `serve` run it,
with the repeat guard and with drafts from each page's text layer. The built-in model is given the
same guard, so that both do the same job.
"""

import json
import operator
import os
from itertools import islice, takewhile
from pathlib import Path

from benchmarks.pages import reader, rendered
from benchmarks.report import argument_parser, report
from benchmarks.sides import apart, ratio, spread
from testkit.engines import BUILT_IN
from vllm_deepseek_ocr.batch.inputs import find_inputs
from vllm_deepseek_ocr.drafts.options import MAX_DRAFT_CHARACTERS, METHOD
from vllm_deepseek_ocr.errors import UsageError
from vllm_deepseek_ocr.names import GUARD


def agreement(ours, theirs):
    """Tokens count up to a page's first difference, after which the two read different texts."""
    pairs = list(zip(ours, theirs, strict=True))
    alike = [sum(takewhile(bool, map(operator.eq, *pair))) for pair in pairs]
    return {
        "token_agreement": round(sum(alike) / sum(max(map(len, pair)) for pair in pairs), 4),
        "identical_pages": sum(one == other for one, other in pairs),
        "first_differences": {
            f"page {index + 1}": f"token {alike[index] + 1}"
            for index, (one, other) in enumerate(pairs)
            if one != other
        },
    }


def pages_in(paths):
    """The picture and the text layer of each page that is not blank, as `convert` sends them."""
    for found in find_inputs(paths, Path(os.devnull))[0]:
        try:
            for picture, text in rendered(found.path):
                yield picture, text[:MAX_DRAFT_CHARACTERS]
        except (OSError, ValueError) as error:
            raise UsageError(f"{found.path}: {error}") from error


def main():
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", help="PDFs, pictures or folders")
    add("--model", default="deepseek-ai/DeepSeek-OCR")
    add("--pages", type=int, default=64, help="the most that are read")
    add("--max-tokens", type=int, default=4096, help="for each page")
    add("--runs", type=int, default=3)
    add("--dtype", default="auto")
    add("--ours", type=json.loads, default={}, metavar="JSON", help="LLM arguments for our engine")
    args = parser.parse_args()
    try:
        pages = list(islice(pages_in(args.inputs), args.pages))
    except UsageError as error:
        parser.error(str(error))
    if not pages:
        parser.error("the inputs have no page with anything on it")

    pictures, extras = [page[0] for page in pages], [{"draft_text": page[1]} for page in pages]
    drafts = {} if "speculative_config" in args.ours else {"spec_method": METHOD}
    sides = {"ours": ({}, drafts | args.ours), "peer": (BUILT_IN, {"logits_processors": [GUARD]})}
    runs = {}
    for name, (env, settings) in sides.items():
        with apart(reader, args.model, {"dtype": args.dtype} | settings, env=env) as read:
            runs[name] = [read(pictures, extras, args.max_tokens) for _ in range(args.runs)]
    our_rates, rates = ([len(pages) / run.seconds for run in runs[name]] for name in runs)
    figures = {
        "pages": len(pages),
        **agreement(runs["ours"][-1].tokens, runs["peer"][-1].tokens),
        "speedup": ratio(our_rates, rates),
        "pages_per_second": spread(our_rates, 4),
        "peer_pages_per_second": spread(rates, 4),
    }
    report(figures, weights=f"those of {args.model}, dtype {args.dtype}", as_json=args.json)


if __name__ == "__main__":
    main()
