"""Planting errors one at a time, and counting what is found, repaired and harmed."""

import re
import unicodedata
from collections import Counter, defaultdict

from benchmarks.findings.corpus import checked
from benchmarks.findings.edits import essence, symbols, text_of
from testkit import planting
from vllm_deepseek_ocr.reading.checking.repair import is_passage

INVENTIONS = (planting.invent_sentence, planting.invent_block, planting.double_block)
# Passages of eight words or more that are left out or made up, by the name of their measure.
PASSAGES = {
    "blocks": planting.drop_block,
    "sentences": planting.drop_sentence,
    "parts_of_cells": planting.drop_from_cell,
    "rows": planting.drop_rows,
    "invented_blocks": planting.invent_block,
    "doubled_blocks": planting.double_block,
    "invented_sentences": planting.invent_sentence,
    "inventions_in_cells": planting.invent_in_cell,
}


def share(count, total):
    return f"{count / max(total, 1):.1%} ({count} of {total})"


def words_of(text):
    """Return the runs of letters and digits, with each Chinese character as a word."""
    text = unicodedata.normalize("NFKC", re.sub(r"</?su[bp]>|<br>", " ", text))
    return re.findall(r"[\u4e00-\u9fff]|[^\W_\u4e00-\u9fff]+", text)


def reading_of(blocks):
    return [word for block in blocks for word in words_of(block.text)]


def alarms_in(findings):
    """Return the findings that make a page `partial`."""
    return [one for one in findings if is_passage(one) and not one.repaired]


def is_found(planted, findings):
    """Say whether findings in the error's block quote half of its words, or quote nothing.

    A passage is found only if the page's status would show it.
    """
    wanted = Counter(words_of(planted.text.lower()))
    kinds = ("omitted", "unreadable") if planted.kind == "omitted" else (planted.kind,)
    own = [one for one in findings if one.kind in kinds and _overlap(one.box, planted.box)]
    if planted.kind != "misread" and not any(map(is_passage, own)):
        return False
    texts = [one.model_text if one.kind == "invented" else one.reference_text for one in own]
    shared = wanted & Counter(words_of(" ".join(texts).lower()))
    return "" in texts or shared.total() >= wanted.total() / 2


def _overlap(one, other):
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


class Tally:
    """For each measure, whether each case met it."""

    def __init__(self):
        self.outcomes = defaultdict(list)

    def add(self, measure, is_met, case):
        self.outcomes[measure].append((bool(is_met), case))

    def figures(self):
        """Return each measure's share, with all kinds of passage also taken together."""
        pooled = {
            f"passages_{end}": [o for name in PASSAGES for o in self.outcomes[f"{name}_{end}"]]
            for end in ("found", "repaired")
        }
        return {
            name: share(sum(is_met for is_met, _ in own), len(own))
            for name, own in (pooled | dict(sorted(self.outcomes.items()))).items()
            if own
        }

    def faults(self):
        """Yield the measure and the case for each harm and each false alarm."""
        for name, own in self.outcomes.items():
            if name.startswith(("sound", "right")):
                yield from ((name, case) for is_met, case in own if is_met)

    def sound(self, sample):
        blocks, findings = checked(sample.reading, sample.page)
        alarms = alarms_in(findings)
        self.add("sound_pages_partial", alarms, (sample.name, alarms))
        changes = [one for one in findings if one.repaired]
        self.add("sound_pages_changed", list(blocks) != sample.reading, (sample.name, changes))

    def plant(self, sample, errors, name, chance, with_repairs=False):
        """Plant each error by itself. What checking does to the page without it is not counted."""
        usual, usual_findings = checked(sample.reading, sample.page)
        for error in errors:
            if not (planted := error(sample.reading, chance)):
                continue
            blocks, findings = checked(planted.blocks, sample.page)
            findings = [one for one in findings if one not in usual_findings]
            case = sample.name, error.__name__, planted.text, findings
            self.add(f"{name}_found", is_found(planted, findings), case)
            if with_repairs:
                right = {essence(text_of(one)) for one in (sample.reading, usual)}
                self.add(f"{name}_repaired", essence(text_of(blocks)) in right, case)
            lost, added = _harm(blocks, sample.reading, planted.blocks, usual)
            self.add("right_text_harmed", lost or added, (*case, lost, added))
            self.add("right_numbers_changed", any(map(str.isdigit, lost)), (*case, lost))

    def real_omissions(self, scan, known):
        """Look on a scan for the passages that the PDF's text shows a real reading to lack."""
        findings = checked(scan.reading, scan.page)[1]
        for one in known:
            if one.kind == "omitted" and one.reference_text:
                planted = planting.Planted([], "omitted", one.reference_text, one.box)
                self.add("real_omissions_found", is_found(planted, findings), scan.name)


def _harm(result, *readings):
    """Return the symbols that every reading has and the result lacks, and those that none has."""
    own, first, *others = (Counter(symbols(text_of(blocks))) for blocks in (result, *readings))
    in_all, in_any = first.copy(), first.copy()
    for other in others:
        in_all &= other
        in_any |= other
    return list(in_all - own), list(own - in_any)
