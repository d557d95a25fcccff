"""Planting errors one at a time, and counting what is found and what is mended."""

import json
import re
import unicodedata
from collections import Counter, defaultdict

from benchmarks.findings.corpus import checked
from testkit import planting
from vllm_deepseek_ocr.checking.repair import is_passage

OMISSIONS = (planting.drop_block, planting.drop_sentence, planting.drop_item, planting.drop_rows)
INVENTIONS = (planting.invent_sentence, planting.invent_block, planting.double_block)


def words_of(text):
    """Letters and digits as they are, with a cell's or a row's end as a word of its own."""
    text = unicodedata.normalize("NFKC", re.sub(r"</?su[bp]>|<br>", " ", text))
    return re.findall(r"[\u4e00-\u9fff]|[^\W_\u4e00-\u9fff]+", text)


def reading_of(blocks):
    return [word for block in blocks for word in words_of(block.text)]


def is_found(planted, findings):
    """It must have half of the passage's words, or if it has no text, lie on the passage."""
    wanted = Counter(words_of(planted.text.lower()))
    kinds = ("omitted", "unreadable") if planted.kind == "omitted" else (planted.kind,)
    own = [one for one in findings if one.kind in kinds and _overlap(one.box, planted.box)]
    texts = [one.model_text if one.kind == "invented" else one.reference_text for one in own]
    shared = wanted & Counter(words_of(" ".join(texts).lower()))
    return "" in texts or shared.total() >= wanted.total() / 2


def _overlap(one, other):
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


class Tally:
    def __init__(self):
        self.outcomes = defaultdict(list)

    def add(self, measure, is_met, case):
        self.outcomes[measure].append((bool(is_met), case))

    def figures(self):
        counts = {name: [is_met for is_met, _ in own] for name, own in self.outcomes.items()}
        return {
            name: f"{sum(own) / len(own):.1%} ({sum(own)} of {len(own)})"
            for name, own in counts.items()
        }

    def sound(self, sample):
        blocks, findings = checked(sample.blocks, sample.page)
        doubts = [one for one in findings if is_passage(one) and not one.repaired]
        self.add("sound_pages_partial", doubts, (sample.name, doubts))
        changes = [one for one in findings if one.repaired]
        self.add("sound_pages_changed", list(blocks) != sample.blocks, (sample.name, changes))

    def plant(self, sample, errors, name, chance, with_repairs=False):
        right = reading_of(sample.blocks)
        for error in errors:
            if not (planted := error(sample.blocks, chance)):
                continue
            blocks, findings = checked(planted.blocks, sample.page)
            case, words = (sample.name, error.__name__, planted.text, findings), reading_of(blocks)
            self.add(f"{name}_found", is_found(planted, findings), case)
            if with_repairs:
                self.add(f"{name}_repaired", words == right, case)
                lost = Counter(right) & Counter(reading_of(planted.blocks))
                self.add("right_words_made_wrong", lost - Counter(words), case)

    def real_passages(self, sample, digital):
        """Those that the PDF's text shows to be missing from a real reading."""
        findings = checked(sample.as_read, sample.page)[1]
        for known in checked(digital.as_read, digital.page)[1]:
            if known.kind == "omitted" and is_passage(known):
                planted = planting.Planted([], "omitted", known.reference_text, known.box)
                self.add("real_omissions_found", is_found(planted, findings), sample.name)

    def real_errors(self, samples, listing):
        """`listing` has a line of JSON for each: its page, kind and true text."""
        for error in map(json.loads, listing.read_text("utf-8").splitlines()):
            [sample] = [one for one in samples if one.number == error["page"]]
            text, wrong, true = (
                re.sub(r"[\s$]|\\[()]", "", one).replace("\u2013", "-")
                for one in (_joined(sample.blocks), error["model_text"], error["true_text"])
            )
            kind = "lost_hyphens" if error["kind"] == "lost_hyphen" else "misreadings"
            self.add(f"real_{kind}_corrected", true in text and wrong not in text, error)


def _joined(blocks):
    return " ".join(block.text for block in blocks)
