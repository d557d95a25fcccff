"""How well checking finds and repairs a model's errors, real and planted."""

import os
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.findings import corpus, timing
from benchmarks.findings.scores import INVENTIONS, OMISSIONS, Tally
from benchmarks.report import argument_parser, report
from testkit import planting
from testkit.data import REAL_DATA
from vllm_deepseek_ocr.pages import tesseract


def against_pdf_text(samples, chance, rounds):
    tally = Tally()
    for sample in samples:
        tally.sound(sample)
        tally.plant(sample, OMISSIONS * rounds, "omissions", chance, with_repairs=True)
        tally.plant(sample, INVENTIONS * rounds, "inventions", chance, with_repairs=True)
        tally.plant(sample, [planting.misread] * 4 * rounds, "misreadings", chance, True)
    return tally


def on_scans(scans, samples, errors, chance):
    tally = Tally()
    for scan, digital in zip(scans, samples, strict=True):
        tally.sound(scan)
        for name, own in errors.items():
            tally.plant(scan, own, name, chance)
        if scan.as_read:
            tally.real_passages(scan, digital)
    return tally


def with_tesseract(scans):
    def read(scan):
        reference = tesseract.read(scan.page.pixels, scan.page.size, "eng")
        return replace(scan, page=replace(scan.page, reference=reference))

    os.environ["OMP_THREAD_LIMIT"] = "1"
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        return list(threads.map(read, scans))


def measure(args, folder):
    chance, rounds = random.Random(args.seed), args.rounds
    samples = list(corpus.generated(folder, range(args.seed, args.seed + args.pages)))
    real = {path: list(corpus.recorded(path)) for path in args.replay}
    samples += [sample for own in real.values() for sample in own]
    tallies = {"pdf_text": against_pdf_text(samples, chance, rounds)}
    for path, own in real.items():
        if (path / "errors.jsonl").exists():
            tallies["pdf_text"].real_errors(own, path / "errors.jsonl")

    # The other scripts are printed with Latin shapes, so they cannot be scanned.
    english = [sample for sample in samples if sample.is_english]
    scans = [corpus.scanned(sample, chance) for sample in english]
    errors = {"blocks": [planting.drop_block] * rounds, "invented": [planting.invent_block]}
    tallies["ink"] = on_scans(scans, english, errors, chance)
    if args.tesseract and tesseract.installed_languages():
        errors = {"omissions": OMISSIONS * rounds, "inventions": INVENTIONS}
        tallies["tesseract"] = on_scans(with_tesseract(scans), english, errors, chance)
    figures = {name: tally.figures() for name, tally in tallies.items()}
    return figures | {
        "ms_a_page": timing.per_page(samples),
        "time_for_ten_times_the_text": timing.growth(folder, chance),
    }


def main():
    parser = argument_parser(__doc__)
    add, folders = parser.add_argument, [REAL_DATA / "drafts", REAL_DATA / "gazette"]
    add("--pages", type=int, default=90, help="to generate")
    add("--rounds", type=int, default=3, help="of each kind of error, on each page")
    add("--seed", type=int, default=0)
    add("--no-tesseract", dest="tesseract", action="store_false")
    meaning = "each with source.pdf, outputs as page_NNNN.txt, and perhaps errors.jsonl"
    add("--replay", type=Path, nargs="*", default=[*filter(Path.exists, folders)], help=meaning)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = measure(args, Path(folder))
    report(figures, weights="none: recorded and planted outputs", as_json=args.json)


if __name__ == "__main__":
    main()
