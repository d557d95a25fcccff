"""What 8-bit weights change in a real model's reading on a CPU, beside what bfloat16 changes.

Each engine reads the pages by itself. It also scores float32's reading token by token, so that one
different token does not count against all that follow.
"""

import statistics
from contextlib import contextmanager
from pathlib import Path

from rapidfuzz.distance import Levenshtein
from transformers import AutoProcessor

from benchmarks.pages import rendered
from benchmarks.report import argument_parser, report
from benchmarks.sides import apart
from testkit import engines
from vllm_deepseek_ocr.core.names import EIGHT_BITS
from vllm_deepseek_ocr.reading.families.catalog import architectures_of, family_for

CASES = {"8_bits": {"quantization": EIGHT_BITS}, "bfloat16": {"dtype": "bfloat16"}}


@contextmanager
def in_engine(model, settings, pictures, tokens):
    task = family_for([model], architectures_of(model)).task(None, None, None)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": task.prompt}]}]
    processor = AutoProcessor.from_pretrained(model)
    start = processor.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)

    def prompts(texts):
        pairs = zip(texts, pictures, strict=True)
        return [{"prompt": start + text, "multi_modal_data": {"image": one}} for text, one in pairs]

    def run(given=None):
        """Its own readings, and its logprob and likeliest token at each place in the given ones."""
        sampling = {"max_tokens": tokens, "skip_special_tokens": False, "logprobs": None}
        own = engines.generate(llm, prompts([""] * len(pictures)), **sampling)
        texts, scores = [output.outputs[0].text for output in own], []
        scored = engines.generate(llm, prompts(given or texts), max_tokens=1, prompt_logprobs=1)
        for bare, output in zip(own, scored, strict=True):
            places = list(zip(output.prompt_token_ids, output.prompt_logprobs, strict=True))
            for token, place in places[len(bare.prompt_token_ids) :]:
                likeliest = next(one for one, score in place.items() if score.rank == 1)
                scores.append((place[token].logprob, likeliest))
        return texts, scores

    with engines.offline_engine(model, **settings) as llm:
        yield run


def compare(texts, scores, true_texts, true_scores):
    pairs = list(zip(scores, true_scores, strict=True))
    # A reading that was cut off is compared as far as the other goes.
    edits = sum(
        Levenshtein.distance(text[: len(true)], true[: len(text)])
        for text, true in zip(texts, true_texts, strict=True)
    )
    return {
        "other_likeliest_tokens": sum(own[1] != true[1] for own, true in pairs),
        "mean_logprob_change": round(statistics.mean(abs(a[0] - b[0]) for a, b in pairs), 4),
        "identical_pages": sum(a == b for a, b in zip(texts, true_texts, strict=True)),
        "edited_characters": edits,
    }


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("documents", type=Path, nargs="+", help="the first page of each is read")
    parser.add_argument("--model", default="ibm-granite/granite-docling-258M")
    parser.add_argument("--tokens", type=int, default=600, help="the most of each page")
    args = parser.parse_args()
    pictures = [next(rendered(path))[0] for path in args.documents]
    with apart(in_engine, args.model, {}, pictures, args.tokens) as run:
        texts, scores = run()
    figures = {"pages": len(texts), "tokens": len(scores), "characters": sum(map(len, texts))}
    for name, settings in CASES.items():
        with apart(in_engine, args.model, settings, pictures, args.tokens) as run:
            figures[name] = compare(*run(texts), texts, scores)
    report(figures, weights=f"real: {args.model}", as_json=args.json)


if __name__ == "__main__":
    main()
