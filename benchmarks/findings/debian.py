"""The PDFs from Debian 12's documentation packages that `debian.tsv` lists, and fetching them.

The list is in order of kind, and every third document is held out. Do not read those documents,
or tune the checker on them: they stand for documents that it has never met.
"""

import csv
import gzip
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PAGES_A_DOCUMENT = 50
_LISTING = Path(__file__).with_name("debian.tsv")


@dataclass(frozen=True)
class Document:
    name: str
    set: str
    kind: str
    pages: int
    package: str
    path: str  # In the package, where it may also end in ".gz".

    def file(self, folder):
        return Path(folder, self.set, f"{self.name}.pdf")


def documents():
    rows = csv.DictReader(_LISTING.read_text("utf-8").splitlines(), delimiter="\t")
    return [Document(**row | {"pages": int(row["pages"])}) for row in rows]


def spread(items, most):
    """Return at most `most` of the items, evenly spread."""
    count = min(len(items), most)
    return [items[(2 * step + 1) * len(items) // (2 * count)] for step in range(count)]


def fetch(folder):
    """Download the packages, without installing them, and copy the missing PDFs to the folder."""
    missing = [one for one in documents() if not one.file(folder).exists()]
    for package in sorted({one.package for one in missing}):
        with unpacked(package) as root:
            for document in (one for one in missing if one.package == package):
                document.file(folder).parent.mkdir(parents=True, exist_ok=True)
                document.file(folder).write_bytes(content(root / document.path))


@contextmanager
def unpacked(package):
    """Download a package, and yield a temporary folder with its files."""
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["apt-get", "download", "-qq", package], cwd=scratch, check=True)
        [archive] = Path(scratch).glob("*.deb")
        subprocess.run(["dpkg", "-x", archive, scratch], check=True)
        yield Path(scratch)


def content(path):
    if path.exists():
        return path.read_bytes()
    return gzip.decompress(Path(f"{path}.gz").read_bytes())
