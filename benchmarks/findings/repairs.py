"""The headline: which repairs are right, harmless or harmful, and which alarms are false.

`verdicts.tsv` holds model-labelled verdicts under the keys that `--list` prints. An edit's is
"right", "harmless" or "harmful", and an alarm's is "true" or "false".
"""

import csv
import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks.findings.corpus import checked
from benchmarks.findings.edits import find_edits, normalised, text_of
from benchmarks.findings.scores import alarms_in, share

VERDICTS = Path(__file__).with_name("verdicts.tsv")
_QUOTED = 200  # The most characters of a passage that are listed.


@dataclass(frozen=True)
class Case:
    """An edit or an alarm, with its verdict."""

    key: str
    verdict: str
    is_labelled: bool
    description: str

    def __str__(self):
        mark = "" if self.is_labelled or self.verdict == "unjudged" else "?"
        return f"{self.key}\t{self.verdict}{mark}\t{self.description}"


def read_verdicts(path=VERDICTS):
    rows = csv.DictReader(path.read_text("utf-8").splitlines(), delimiter="\t")
    return {row["key"]: row["verdict"] for row in rows}


class Judge:
    """Counts what checking does to the readings of one set, as they are.

    Without a label, an edit to a faithful reading is harmful and an alarm about one is false.
    For a real model's reading, both are unjudged.
    """

    def __init__(self, verdicts):
        self._verdicts = verdicts
        self._edits, self._pages, self._labels = Counter(), Counter(), Counter()
        self._numbers_changed = 0

    def add(self, sample):
        """Check one page, and return the cases that are faults or still lack a verdict."""
        blocks, findings = checked(sample.reading, sample.page)
        before, after = text_of(sample.reading), text_of(blocks)
        edits = [self._edit(sample, one, before, after) for one in find_edits(before, after)]
        alarms = [self._alarm(sample, one) for one in alarms_in(findings)]
        verdicts = {one.verdict for one in alarms}
        self._pages[next((v for v in ("true", "unjudged", "false") if v in verdicts), "ok")] += 1
        for label in sample.labels:
            self._labels[label.kind, _occurrences(label, after) > 0] += 1
        return [one for one in edits + alarms if one.verdict in ("harmful", "false", "unjudged")]

    def figures(self):
        edits, pages = self._edits, self._pages
        figures = {
            "pages": pages.total(),
            "right": edits["right"],
            "harmless": edits["harmless"],
            "harmful": share(edits["harmful"], edits.total()),
            "unjudged": edits["unjudged"],
            "right_numbers_changed": self._numbers_changed,
            "false_alarms": share(pages["false"], pages.total() - pages["true"]),
            "true_alarms": pages["true"],
            "unjudged_alarms": pages["unjudged"],
        }
        for kind in sorted({kind for kind, _ in self._labels}):
            met, missed = self._labels[kind, True], self._labels[kind, False]
            figures[kind] = share(met, met + missed)
        return figures

    def _edit(self, sample, edit, before, after):
        key = _key(sample, edit.left, edit.old, edit.new)
        labelled = self._verdicts.get(key) or _by_labels(sample.labels, edit, before, after)
        presumed = "harmful" if sample.is_faithful else "unjudged"
        verdict = labelled or ("harmless" if edit.is_cosmetic else presumed)
        self._edits[verdict] += 1
        self._numbers_changed += verdict == "harmful" and edit.changes_a_number
        change = f"{edit.left}[-{edit.old[:_QUOTED]}-]{{+{edit.new[:_QUOTED]}+}}{edit.right}"
        return Case(key, verdict, bool(labelled), _on_one_line(change))

    def _alarm(self, sample, finding):
        texts = finding.model_text, finding.reference_text
        key = _key(sample, finding.kind, *(texts if any(texts) else map(int, finding.box)))
        verdict = self._verdicts.get(key, "false" if sample.is_faithful else "unjudged")
        model, printed = (repr(text[:_QUOTED]) for text in texts)
        description = f"alarm: {finding.kind} at {finding.box}, read {model}, printed {printed}"
        return Case(key, verdict, key in self._verdicts, description)


def _by_labels(labels, edit, before, after):
    """Judge an edit by the labelled text that it destroys or brings about, if there is any."""
    steps = (before, edit.made_in(before)), (edit.undone_in(after), after)
    gains = [
        _occurrences(label, new) - _occurrences(label, old)
        for label in labels
        for old, new in steps
    ]
    if min(gains, default=0) < 0:
        return "harmful"
    return "right" if any(gains) else None


def _occurrences(label, text):
    wanted, text = (normalised(re.sub(r"\$|\\[()]", "", one)) for one in (label.text, text))
    return text.count(wanted)


def _key(sample, *parts):
    """Name a case by a digest, so that no text of the document need be stored."""
    digest = hashlib.sha256("\0".join(" ".join(str(one).split()) for one in parts).encode())
    return f"{sample.name.replace(' ', '/')}/{digest.hexdigest()[:10]}"


def _on_one_line(text):
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
