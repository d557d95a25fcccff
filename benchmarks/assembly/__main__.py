"""How well pages are put together, and how near to its print each word of a scan is placed."""

import random
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.assembly import corpus
from benchmarks.assembly.scores import score_structure, score_words
from benchmarks.report import argument_parser, report
from testkit.data import REAL_DATA
from testkit.pdfs import scan
from testkit.scans import skewed_blocks, skewed_point, write_scan
from vllm_deepseek_ocr.documents.formats.measuring import measure
from vllm_deepseek_ocr.reading.rendering.sources import inspect


def words_on_scan(sample, page, folder, chance):
    degrees, size = chance.uniform(-1.5, 1.5), (page.width, page.height)
    path = folder / f"{sample.name}-{page.number}.jpg"
    write_scan(scan(sample.source.path, page.number - 1), path, degrees)
    read = replace(page, number=1, blocks=tuple(skewed_blocks(page.blocks, degrees, size)))
    words = measure(inspect(path, None), read, with_words=True).words
    return score_words(
        sample.source, page, words, partial(skewed_point, degrees=degrees, size=size)
    )


def figures_of(counts):
    def share(part, whole):
        return f"{counts[part]} of {counts[whole]} ({counts[part] / max(1, counts[whole]):.1%})"

    shares = {
        "true joins made": ("right", "true_joins"),
        "wrong joins": ("wrong", "made"),
        "running headers found": ("running_found", "running"),
        "other blocks taken for them": ("wrongly_running", "running"),
        "heading levels right": ("right_levels", "headings"),
        "tables exact": ("exact_tables", "tables"),
        "words in place on scans": ("near", "words"),
    }
    return {name: share(*pair) for name, pair in shares.items() if counts[pair[1]]}


def main():
    parser = argument_parser(__doc__)
    add, folders = parser.add_argument, [REAL_DATA / "drafts", REAL_DATA / "gazette"]
    add("--documents", type=int, default=64, help="to generate")
    add("--seed", type=int, default=0)
    add("--no-words", dest="words", action="store_false")
    args = parser.parse_args()
    chance, counts = random.Random(args.seed), defaultdict(Counter)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        samples = [corpus.recorded(path) for path in folders if path.exists()]
        samples += (corpus.generated(folder, args.seed + i) for i in range(args.documents))
        for sample in samples:
            group = f"generated, {sample.book.script}" if sample.book else sample.name
            counts[group] += score_structure(sample, sample.assembled())
            for page in (sample.pages[1:2] if sample.book else sample.pages) if args.words else ():
                counts[group] += words_on_scan(sample, page, folder, chance)
    total = sum(counts.values(), Counter())
    figures = {group: figures_of(own) for group, own in counts.items()}
    figures["joins_made"] = round(total["right"] / total["true_joins"], 4)
    figures["joins_wrong"] = round(total["wrong"] / total["made"], 4)
    report(figures, weights="none: recorded and generated outputs", as_json=args.json)


if __name__ == "__main__":
    main()
