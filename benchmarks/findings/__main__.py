"""What checking does to readings of real pages: its repairs, its alarms and its time.

Real models' readings come from --replay, and faithful ones from poppler, for the PDFs that --fetch
gathers from Debian's packages. With neither, pages are generated.
"""

import random
import shutil
import tempfile
from functools import partial
from itertools import chain
from pathlib import Path

from benchmarks.findings import corpus, debian, timing
from benchmarks.findings.repairs import Judge, read_verdicts
from benchmarks.findings.scores import PASSAGES, Tally
from benchmarks.report import argument_parser, report
from testkit import planting
from testkit.data import REAL_DATA
from vllm_deepseek_ocr.reading.checking.repair import is_passage
from vllm_deepseek_ocr.reading.rendering import tesseract

# How many pages of each document each part takes, unless --pages says.
PARTS = {
    "repairs": debian.PAGES_A_DOCUMENT,
    "pdf_text": 10,
    "ink": 10,
    "tesseract": 4,
    "ms_a_page": 5,
}
_GENERATED_FOR_A_DOCUMENT = 9  # Generated pages stand for this many documents.
_MISREADINGS_A_ROUND = 4


def repairs(sets, args):
    figures, verdicts = {}, read_verdicts()
    for name, samples in sets.items():
        judge = Judge(verdicts)
        for case in chain.from_iterable(map(judge.add, samples)):
            if args.list:
                print(case, flush=True)
        figures[name] = judge.figures()
    return figures


def against_pdf_text(samples, args):
    tally = Tally()
    for sample in (one for one in samples if not one.page.is_scan):
        chance = random.Random(f"{args.seed} {sample.name}")
        if sample.is_faithful:
            tally.sound(sample)
        for name, error in PASSAGES.items():
            tally.plant(sample, [error] * args.rounds, name, chance, with_repairs=True)
        misreadings = [planting.misread] * _MISREADINGS_A_ROUND * args.rounds
        tally.plant(sample, misreadings, "misreadings", chance, with_repairs=True)
    return _figures(tally, args)


def on_scans(samples, args, languages=()):
    """Scan the born-digital pages, and check them by their ink, and by Tesseract if it is given.

    A real reading counts as sound if the PDF's text shows no passage wrong in it.
    """
    tally = Tally()
    for sample in (one for one in samples if one.is_english and not one.page.is_scan):
        chance = random.Random(f"{args.seed} {sample.name}")
        scan = corpus.scanned(sample, chance)
        scan = corpus.with_tesseract(scan, languages) if languages else scan
        findings = () if sample.is_faithful else corpus.checked(sample.reading, sample.page)[1]
        if known := [*filter(is_passage, findings)]:
            tally.real_omissions(scan, known)
        else:
            tally.sound(scan)
        for name, error in PASSAGES.items():
            tally.plant(scan, [error] * args.rounds, name, chance)
    return _figures(tally, args)


def _figures(tally, args):
    for measure, case in tally.faults() if args.list else ():
        print(measure, *(" ".join(str(one).split()) for one in case), sep="\t")
    return tally.figures()


def measure(sets, args):
    """Run the chosen parts. Each of `sets` yields its samples, given the most for a document."""
    figures = {}
    for part in (one for one in PARTS if one in args.only):
        own = {name: pages(most=args.pages or PARTS[part]) for name, pages in sets.items()}
        samples = chain.from_iterable(own.values())
        if part == "repairs":
            figures[part] = repairs(own, args)
        elif part == "pdf_text":
            figures[part] = against_pdf_text(samples, args)
        elif part == "ink":
            figures[part] = on_scans(samples, args)
        elif part == "ms_a_page":
            figures[part] = timing.per_page(samples)
        elif languages := tesseract.installed_languages():
            figures[part] = on_scans(samples, args, languages)
    return figures


def open_sets(args, scratch):
    """Return every set but the one that is held out."""

    def recorded(folder, most):
        for file in sorted(folder.rglob("source.pdf")):
            if not args.documents or file.parent.name in args.documents:
                yield from corpus.recorded(file.parent, most)

    def generated(most):
        count = args.pages or _GENERATED_FOR_A_DOCUMENT * most
        return corpus.generated(scratch, range(args.seed, args.seed + count))

    sets = {folder.name: partial(recorded, folder) for folder in args.replay}
    if args.debian:
        sets["debian"] = _debian_set(args, "tuning")
    return sets or {"generated": generated}


def _debian_set(args, which):
    options = {"names": args.documents, "with_headers": args.with_headers}
    return partial(corpus.debian, args.debian, which, **options)


def parse_arguments():
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add("--fetch", type=Path, metavar="FOLDER", help="gather Debian's PDFs there, and stop")
    add("--debian", type=Path, metavar="FOLDER", help="where --fetch put them")
    add("--held-out", action="store_true", help="also report the held-out documents, apart")
    add("--with-headers", action="store_true", help="keep running headers in poppler's readings")
    shared = [REAL_DATA / name for name in ("drafts", "gazette", "corpus")]
    meaning = "sets: folders with source.pdf and page_NNNN.txt, or folders of such folders"
    add("--replay", type=Path, nargs="*", default=[*filter(Path.exists, shared)], help=meaning)
    add("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    add("--documents", nargs="+", default=(), metavar="NAME", help="take only these")
    add("--pages", type=int, help="the most from each document, or how many to generate")
    add("--rounds", type=int, default=3, help="of each kind of error, on each page")
    add("--seed", type=int, default=0)
    add("--list", action="store_true", help="print each harm, false alarm and unjudged case")
    args = parser.parse_args()
    if args.held_out and not args.debian:
        parser.error("--held-out needs --debian.")
    if args.debian and not shutil.which("pdftotext"):
        parser.error("--debian needs pdftotext, from poppler-utils.")
    if args.debian and not args.debian.is_dir():
        parser.error(f"There is no {args.debian}. Fill it with --fetch.")
    return args


def main():
    args = parse_arguments()
    if args.fetch:
        debian.fetch(args.fetch)
        return
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(open_sets(args, Path(scratch)), args)
        if "ms_a_page" in args.only:
            growth = timing.growth(Path(scratch), random.Random(args.seed))
            figures["time_for_ten_times_the_text"] = growth
    if args.held_out:
        figures["held_out"] = measure({"debian": _debian_set(args, "held-out")}, args)
    report(figures, weights="none: recorded, faithful and planted readings", as_json=args.json)


if __name__ == "__main__":
    main()
