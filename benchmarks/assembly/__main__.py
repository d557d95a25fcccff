"""How well pages are put together, and how near to its print each word of a scan is placed."""

import random
import shutil
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.assembly import corpus, labelled, manuals
from benchmarks.assembly.scores import is_miss, judge, score_structure, score_words
from benchmarks.report import argument_parser, report
from testkit.data import REAL_DATA
from testkit.pdfs import scan
from testkit.scans import skewed_blocks, skewed_point, write_scan
from vllm_deepseek_ocr.core.text.tables import plain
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


def judged(sample, label, with_misses):
    """Count the judgements of a real document, by what is counted and whether it is so."""
    verdicts = sorted(judge(sample, sample.assembled()))
    texts = {(page.number, b.boxes[0]): b.text for page in sample.pages for b in page.blocks}
    for what, is_so, name in verdicts:
        if with_misses and is_miss(what, is_so):
            among = "among" if is_so else "not among"
            print(f"{label}, page {name[0]}: {among} the {what}: {plain(texts[name])[:70]}")
    return Counter((what, is_so) for what, is_so, _ in verdicts)


def shares_of(counts):
    pairs = {what: (counts[what, True], counts[what, False]) for what, _ in sorted(counts)}
    return {what: f"{a} of {a + b} ({a / (a + b):.1%})" for what, (a, b) in pairs.items()}


def manual_figures(args):
    sets, counts = ("tuning", "held-out") if args.held_out else ("tuning",), defaultdict(Counter)
    for manual in manuals.listed():
        if manual.set in sets and (not args.only or manual.name in args.only):
            for variant, sample in manuals.samples(manual, args.debian).items():
                is_listed = args.misses and manual.set == "tuning"
                own = judged(sample, f"{manual.name}, {variant}", is_listed)
                counts[f"{manual.set}, {variant}"] += own
    return {group: shares_of(counts[group]) for group in sorted(counts, reverse=True)}


def sample_figures(args):
    folders = [REAL_DATA / "drafts", REAL_DATA / "gazette"]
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
    found = (path for name in labelled.LABELS if (path := REAL_DATA / "corpus" / name).exists())
    if judgements := [judged(labelled.sample(path), path.name, args.misses) for path in found]:
        figures["corpus, model-labelled"] = shares_of(sum(judgements, Counter()))
    figures["joins_made"] = round(total["right"] / total["true_joins"], 4)
    figures["joins_wrong"] = round(total["wrong"] / total["made"], 4)
    return figures


def parse_arguments():
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add("--documents", type=int, default=64, help="to generate")
    add("--seed", type=int, default=0)
    add("--no-words", dest="words", action="store_false")
    add("--fetch", type=Path, metavar="FOLDER", help="download Debian's manuals, and stop")
    add("--debian", type=Path, metavar="FOLDER", help="score the manuals there, and nothing else")
    add("--held-out", action="store_true", help="also score the manuals that nothing is tuned on")
    names = [one.name for one in manuals.listed() if one.set == "tuning"]
    add("--only", nargs="+", choices=names, metavar="MANUAL", help="of the tuning set")
    add("--misses", action="store_true", help="list each miss and wrong join, unless held out")
    args = parser.parse_args()
    if (args.held_out or args.only) and not args.debian:
        parser.error("--held-out and --only need --debian.")
    if args.fetch and not shutil.which("soffice"):
        parser.error("--fetch needs LibreOffice, which prints some of the manuals.")
    if args.debian and not shutil.which("pdftotext"):
        parser.error("--debian needs pdftotext, from poppler-utils.")
    if args.debian and not all(one.file(args.debian).exists() for one in manuals.listed()):
        parser.error(f"Manuals are missing from {args.debian}. Fill it with --fetch.")
    return args


def main():
    args = parse_arguments()
    if args.fetch:
        manuals.fetch(args.fetch)
    elif args.debian:
        report(manual_figures(args), weights="none: poppler's readings", as_json=args.json)
    else:
        weights = "none: recorded and generated outputs"
        report(sample_figures(args), weights=weights, as_json=args.json)


if __name__ == "__main__":
    main()
