"""A list of references, which a model often writes as one paragraph."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from vllm_deepseek_ocr.assembly.elements import Element
from vllm_deepseek_ocr.assembly.links import without_links

_NUMBER = re.compile(r"(?:^|(?<=[\s.]))\[(\d{1,4})\] (?=[^\W\d_]|[\"\u201c\ufdd0])")


def reference_number(text: str) -> int | None:
    return int(found[1]) if (found := _NUMBER.match(text)) else None


def parted(element: Element) -> Iterator[Element]:
    """One element for each reference. The first may be the rest of an earlier one."""
    text, starts, last = element.text, [], None
    for found in _NUMBER.finditer(text) if element.type == "text" else ():
        before = without_links(text[max(0, found.start() - 9000) : found.start()]).rstrip()
        is_next = last is None or 0 < int(found[1]) - last <= 2
        is_after_end = not before or re.search(r"[.\d/)]$|/\S*$", before[-80:])
        if is_next and is_after_end and not text[found.end()].islower():
            starts.append(found.start())
            last = int(found[1])
    if len(starts) < (2 if starts[:1] == [0] else 3):
        yield element
        return
    for start, end in pairwise(sorted({0, *starts, len(text)})):
        yield replace(element, text=text[start:end].strip())
