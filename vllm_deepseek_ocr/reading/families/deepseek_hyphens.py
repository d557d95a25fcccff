"""Mending DeepSeek-OCR's "- ", which it writes both for a hyphen and for a list's next item."""

import re
from itertools import pairwise

from vllm_deepseek_ocr.core.text.spans import find_formulas

_HYPHEN = re.compile(r"`[^`\n]++`|(?<!\w)(?P<left>\w++)- (?=(?P<right>\w++)(?P<goes_on>- ?\w)?)")
_CONJUNCTION = re.compile(
    r"(?:and|or|nor|to|through|versus|vs|as well as|rather than|but (?:not|also)"
    r"|und|oder|bis|bzw|sowie|en|och|og|et|ou)\b"
)
_ENDS_IN_TO = {"go", "how", "lean"}
# "Through" suspends a hyphen only before another compound, as in "first- through third-grade".
_NO_RANGE = re.compile(r"through\b(?! \w+-)")
# A range of citations, and the initials of a double name.
_BETWEEN_MARKS = re.compile(r"(?<=\d\])- (?=\[\d)|(?<=(?<!\w)[^\W\d_a-z]\.)- (?=[^\W\d_]\.)")
# A dash after one of these may be a minus sign.
_SYMBOL = re.compile(r"[A-Z][A-Za-z]{0,3}\d{0,3}[a-z]?")
_BLOOD_GROUP, _BLOOD = re.compile("A|B|O"), re.compile(r"\b(?:blood|donor|transfus|Rh\b)", re.I)
_ALWAYS_SIGNED = re.compile(r"AB|Rh|Cl|Br|OH|CN|H?[CNPS]O\d{1,2}")
_SIGNED_PAIR = re.compile(
    r"(?:[A-F]|AAA?|BBB?|CCC?) (?:grades?|average|ratings?)|[FHI] (?:an)?ions?"
    r"|[ABO] (?:patient|recipient)s?"
)
_COMPOUND_END = re.compile(
    r"\w{2,}(?<!e)ed|\w+(?:ing|dependent)|like|type|free|rich|cells?|level|specific|style|only"
    r"|positive|negative"
)
_NEVER_JOINED = re.compile("is|are|was|were|has|have|in|for|of|with|the|at|on|but|by|from")

# A "joint" is a "- " that may be a hyphen, or may start a list's next item.
_JOINT = re.compile(
    r"(?P<left>(?<!\w)\w++|[^\w\s])- (?=(?P<right>\w++|\S)(?P<article> (?:the|an?|your) )?)"
)
_PREFIX = re.compile(
    r"[^\W\d_]|non|anti|pre|post|pro|mid|ex|sub|inter|intra|trans|pan|semi|multi|cross|neo|self"
    r"|co|un|all|top|under|over|ultra|super|meta|quasi|pseudo|micro|macro|mini|bi|half|near|per"
)
_ITEM_END = ".;:!?\u3002\uff1b\uff1a\uff01\uff1f"
_WORD = re.compile(r"\w+")


def close_hyphens(text: str) -> str:
    """Remove the spaces in "end- to- end", but not in "pre- and post-war" or "O- blood"."""
    with_plus = set(re.findall(r"\b(\w++)\+(?![\w+])", text))
    is_about_blood = bool(_BLOOD.search(text))

    def is_minus(left: str, right: str) -> bool:
        if _SIGNED_PAIR.fullmatch(f"{left} {right}"):
            return True
        if not _SYMBOL.fullmatch(left) or _COMPOUND_END.fullmatch(right.lower()):
            return False
        is_group = is_about_blood and _BLOOD_GROUP.fullmatch(left)
        is_grade = left.isupper() and _NEVER_JOINED.fullmatch(right)
        return bool(is_group or is_grade or left in with_plus or _ALWAYS_SIGNED.fullmatch(left))

    def written(found: re.Match[str]) -> str:
        left, right = found["left"], found["right"]
        if not left:
            return found[0]
        is_suspended = _CONJUNCTION.match(text, found.end()) and left.lower() not in _ENDS_IN_TO
        is_suspended = is_suspended and not _NO_RANGE.match(text, found.end())
        is_open = not found["goes_on"] and (is_suspended or is_minus(left, right))
        return found[0] if is_open else f"{left}-"

    return _BETWEEN_MARKS.sub("-", _HYPHEN.sub(written, text))


def split_list_items(text: str) -> str:
    """Put each item of a list on a line of its own."""
    return "\n".join(_split_line(line) if "- " in line else line for line in text.split("\n"))


def _split_line(line: str) -> str:
    in_formulas = {index for one in find_formulas(line) for index in range(one.start, one.end)}
    joints = [found for found in _JOINT.finditer(line) if found.start() not in in_formulas]
    if not line.lstrip().startswith("- "):  # A list may follow its introduction and a colon.
        first = next((i for i, joint in enumerate(joints) if joint["left"] in ":\uff1a"), None)
        if first is None or not (cuts := _item_starts(line, joints[first + 1 :])):
            return line
        cuts = [joints[first], *cuts]
    else:
        cuts = _item_starts(line, joints)
    edges = [0, *(cut.end("left") for cut in cuts), len(line)]
    indent = line[: len(line) - len(line.lstrip())]
    return f"\n{indent}".join(line[start:end] for start, end in pairwise(edges))


def _item_starts(line: str, joints: list[re.Match[str]]) -> list[re.Match[str]]:
    """Choose the joints that start items. A doubtful one stays a hyphen, which loses nothing."""
    stops = [joint for joint in joints if joint["left"] in _ITEM_END]
    joints = [joint for joint in joints if _may_start_item(joint)]
    first = found[0] if (found := _WORD.search(line)) else ""
    sure = stops + [joint for joint in joints if _is_sure(joint, first)]
    likely = [joint for joint in joints if _is_likely(joint, first)]
    # In a list of sentences, other joints are mostly hyphens. A final stop alone is weaker proof.
    if stops or (not sure and len(likely) < 2 and line.rstrip().endswith(tuple(_ITEM_END))):
        cuts = sure
    elif cuts := sure + likely:
        cuts += [joint for joint in joints if _is_possible(joint)]
    else:
        cuts = joints if _is_list_of_names(line, joints) else []
    return sorted(set(cuts), key=re.Match.start)


def _may_start_item(joint: re.Match[str]) -> bool:
    left, right = joint["left"], joint["right"]
    if left in _ITEM_END or (left.isascii() and _PREFIX.fullmatch(left.lower())):
        return False
    return (right[0].isalnum() and not right[0].islower()) or right in '*(\\"\u201c'


def _is_sure(joint: re.Match[str], first: str) -> bool:
    """Whether the next item starts or ends like the first, or starts like an instruction."""
    left, right = joint["left"], joint["right"]
    if _is_cjk(joint):
        return right[0] == first[0] or right[-1] == first[-1]
    return right.istitle() and (right == first != left or bool(joint["article"] and left.islower()))


def _is_likely(joint: re.Match[str], first: str) -> bool:
    left, right = joint["left"], joint["right"]
    if right[0].isdigit():  # As in "top- 5", unless the items are quantities.
        return left[0].islower() and first.isdigit()
    return left[0].islower() or left == "*" or (right[0].isupper() and not left[0].isalnum())


def _is_possible(joint: re.Match[str]) -> bool:
    """Whether a joint after an acronym, a number or a name starts an item, in a known list."""
    left, right = joint["left"], joint["right"]
    if _is_cjk(joint):
        return True
    is_word = right.istitle() and right.isalpha() and not _COMPOUND_END.fullmatch(right.lower())
    return is_word and bool(joint["article"] or left.isupper() or left.isdigit())


def _is_list_of_names(line: str, joints: list[re.Match[str]]) -> bool:
    """Whether a line is like "Apples- Pears- Plums", and not "Navier- Stokes in Baden- Baden"."""
    if len(joints) < 2 or all(map(_is_cjk, joints)):
        return len(joints) > 1
    words = _WORD.findall(line, joints[0].start(), joints[-1].end("right"))
    return all(word[0].isupper() and len(word) > 2 for word in words)


def _is_cjk(joint: re.Match[str]) -> bool:
    return "\u3040" <= joint["right"][0] <= "\u9fff" and not joint["left"].isascii()
