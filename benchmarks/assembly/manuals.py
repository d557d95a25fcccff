"""The manuals in Debian 12 that `manuals.tsv` lists, which come as a PDF and as HTML.

A third are held out. Do not read those, or tune the assembly on them.
"""

import csv
import hashlib
import math
import pickle
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from natsort import natsorted

from benchmarks.assembly import markup, printed, readings, scores, table_parts
from benchmarks.assembly.corpus import Sample
from benchmarks.findings import poppler
from benchmarks.findings.debian import content, unpacked
from vllm_deepseek_ocr.core.schema import Block, PageResult, with_ids
from vllm_deepseek_ocr.reading.rendering.sources import inspect

VARIANTS = ("as printed", "without empty columns")
_LISTING = Path(__file__).with_name("manuals.tsv")


@dataclass(frozen=True)
class Manual:
    name: str
    set: str
    maker: str
    body: str  # The heights between the running headers and footers, in points: "60-780".
    pages: str  # Those that are scored: "3-9 20-31".
    packages: str
    pdf: str  # In a package, where it may also end in ".gz". An HTML file is printed first.
    html: str  # Patterns, from the PDF's folder.

    @property
    def numbers(self):
        ranges = (map(int, one.split("-")) for one in self.pages.split())
        return [number for first, last in ranges for number in range(first, last + 1)]

    def file(self, folder):
        return Path(folder, "manuals", self.name, "source.pdf")


def listed():
    rows = csv.DictReader(_LISTING.read_text("utf-8").splitlines(), delimiter="\t")
    return [Manual(**row) for row in rows]


def fetch(folder):
    """Download the packages, without installing them, and copy the missing manuals."""
    missing = [one for one in listed() if not one.file(folder).exists()]
    for packages in sorted({one.packages for one in missing}):
        with ExitStack() as stack:
            roots = [stack.enter_context(unpacked(package)) for package in packages.split()]
            for manual in (one for one in missing if one.packages == packages):
                _copy(manual, roots[0] / manual.pdf, (roots[-1] / manual.pdf).parent, folder)


def _copy(manual, pdf, beside, folder):
    target = manual.file(folder)
    target.parent.mkdir(parents=True, exist_ok=True)
    files = (file for pattern in manual.html.split() for file in natsorted(beside.glob(pattern)))
    for index, file in enumerate(files):
        target.with_name(f"{index:04}.html").write_bytes(file.read_bytes())
    target.write_bytes(_printed(pdf) if pdf.suffix == ".html" else content(pdf))


def _printed(file):
    """Debian's Chinese and Japanese PDFs seldom break a table. The breaks depend on the fonts."""
    with tempfile.TemporaryDirectory() as scratch:
        command = ["soffice", f"-env:UserInstallation={Path(scratch).as_uri()}", "--headless"]
        command += [
            "--infilter=HTML (StarWriter)",
            "--convert-to",
            "pdf",
            "--outdir",
            scratch,
            file,
        ]
        subprocess.run(command, check=True, capture_output=True)
        return Path(scratch, file.name).with_suffix(".pdf").read_bytes()


def samples(manual, folder):
    """Return the manual as it is read in each of the `VARIANTS`."""
    truth, blocks, sizes = _cached(manual, manual.file(folder))
    source = inspect(manual.file(folder), None)

    def page(number, variant):
        own = tuple(Block(kind, (box,), texts[variant]) for kind, box, *texts in blocks[number])
        return with_ids(PageResult(number, *sizes[number], "ok", blocks=own))

    return {
        name: Sample(manual.name, source, [page(n, i) for n in blocks], {*truth.joins}, truth=truth)
        for i, name in enumerate(VARIANTS)
    }


def _cached(manual, path):
    """Keep the readings beside the PDF, for as long as the code that makes them is the same."""
    modules = markup, poppler, printed, readings, scores, table_parts
    recipe = b"".join(Path(one.__file__).read_bytes() for one in modules) + repr(manual).encode()
    file = path.with_name(f"{hashlib.sha256(recipe).hexdigest()[:16]}.pickle")
    if not file.exists():
        pages = printed.read(path, *map(float, manual.body.split("-")))
        html = markup.read(sorted(path.parent.glob("*.html")))
        sizes = {p.number: [math.ceil(readings.SCALE * side) for side in p.size] for p in pages}
        numbers = [number for number in manual.numbers if number in sizes]
        file.write_bytes(pickle.dumps((*readings.read(path, pages, html, numbers), sizes)))
    return pickle.loads(file.read_bytes())
