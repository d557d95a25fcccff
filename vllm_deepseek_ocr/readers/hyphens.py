"""DeepSeek-OCR writes "- " for a hyphen, and also for a list's next item with no line break."""

import re
from itertools import pairwise

_HYPHEN = re.compile(r"`[^`\n]++`|(?<!\w)(?P<left>\w++)- (?=(?P<right>\w++)(?P<goes_on>- ?\w)?)")
_CONJUNCTIONS = {"and", "or", "to", "through", "und", "oder", "bis", "bzw", "en", "och", "og"}
# A dash after one of these may be a minus sign.
_SYMBOL = re.compile(r"[A-Z][A-Za-z]{0,3}\d{0,3}[a-z]?")
_BLOOD_GROUP, _BLOOD = re.compile("A|B|AB|O|Rh"), re.compile(r"\b(?:blood|donor|transfus)", re.I)
_ANION = re.compile(r"Cl|Br|OH|CN|H?[CNPS]O\d{1,2}")
_COMPOUND_END = re.compile(r"\w+(?:ed|ing|dependent)|like|type|free|rich|cells?|level|specific")
_NEVER_JOINED = {"is", "are", "was", "were", "in", "for", "of", "with", "the", "at", "on", "but"}

_JOINT = re.compile(r"\\\(.{0,400}?\\\)|(?P<left>(?<!\w)\w++|[^\w\s])- (?=(?P<right>\S))")
_PREFIX = re.compile(r"non|anti|pre|post|pro|mid|ex|sub|inter|intra|trans|pan|semi|multi|cross|neo")
_ITEM_END = ".;:!?\u3002\uff1b\uff1a\uff01\uff1f"


def closed_up(text: str) -> str:
    """As in "end- to- end". "Pre- and post-war" and "O- blood" are right as they are."""
    with_plus = set(re.findall(r"\b(\w++)\+", text))
    is_about_blood = bool(_BLOOD.search(text))

    def is_minus(left: str, right: str) -> bool:
        if not _SYMBOL.fullmatch(left) or _COMPOUND_END.fullmatch(right):
            return False
        is_group = is_about_blood and _BLOOD_GROUP.fullmatch(left)
        is_grade = (left.isupper() or len(left) == 1) and right in _NEVER_JOINED
        return bool(is_group or is_grade or left in with_plus or _ANION.fullmatch(left))

    def written(found: re.Match[str]) -> str:
        left, right = found["left"], found["right"]
        if not left or (not found["goes_on"] and (right in _CONJUNCTIONS or is_minus(left, right))):
            return found[0]
        return f"{left}-"

    return _HYPHEN.sub(written, text)


def unglued(text: str) -> str:
    """With each item of a list on a line of its own."""
    return "\n".join(map(_unglued_line, text.split("\n")))


def _unglued_line(line: str) -> str:
    joints = [found for found in _JOINT.finditer(line) if found["left"]]
    if not line.lstrip().startswith("- "):  # It may follow its introduction.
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
    """In a list of sentences, only a sentence's end is one. Otherwise a capital letter is."""
    after_stops = [joint for joint in joints if joint["left"] in _ITEM_END]
    if after_stops or line.rstrip().endswith(tuple(_ITEM_END)):
        return after_stops
    cuts, names = [], []
    for joint in joints:
        left, right = joint["left"], joint["right"]
        if not right.isalnum() and right not in '*(\\"\u201c':
            continue
        if "\u3040" <= right <= "\u9fff" and not left.isascii():
            cuts.append(joint)
        elif right.islower() or _PREFIX.fullmatch(left.lower()):
            continue
        elif left[0].islower() or left == "*" or (right.isupper() and not left[0].isalpha()):
            cuts.append(joint)
        elif right.isupper() and len(left) > 2:
            names.append(joint)
    # "Apples- Pears- Plums" is a list, and "Navier- Stokes" is not.
    return cuts or (names if len(names) > 1 else [])
