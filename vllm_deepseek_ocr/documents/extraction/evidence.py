"""Finding each extracted value on its page. This runs in a worker process."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from vllm_deepseek_ocr.core.schema import PageResult
from vllm_deepseek_ocr.core.text.letters import UNSPACED
from vllm_deepseek_ocr.documents.extraction.amounts import Place
from vllm_deepseek_ocr.documents.extraction.locating import Locator
from vllm_deepseek_ocr.documents.extraction.printed import Printed
from vllm_deepseek_ocr.reading.rendering.sources import Source

# To bound the time: how many places are ranked for all values together, and at least for each.
_MOST_RANKED, _LEAST_RANKED = 40_000, 20
_MOST_SIBLINGS = 20  # Of the other values of an object, the rarest so many help to place one.
_LABEL = 60  # So many characters before a value may name it.
_NAME = re.compile(
    rf"[{UNSPACED}]|[^\W\d_{UNSPACED}]{{3,}}"
)  # A word of a label or a field's name.
_DEEPEST = 100  # How deeply an answer may be nested.
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)

Path = tuple[str | int, ...]  # The keys and indices that lead to a value.
Lines = Mapping[int, Sequence[Place]]  # A value's places, by their line.


@dataclass(frozen=True)
class Extracted:
    """The fields of `extracted.json`. Both `evidence` and `unsupported` go by JSON pointers."""

    data: Any
    evidence: dict[str, dict[str, Any]]
    unsupported: list[str]


def checked_answer(answer: str, schema: Mapping[str, Any]) -> Any:
    """Parse a model's answer. Raises ValueError unless it fits the schema."""
    from jsonschema import exceptions, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    fenced = _FENCED.fullmatch(answer.strip())
    try:
        data = json.loads(fenced[1] if fenced else answer)
        json.dumps(data, allow_nan=False)
    except (ValueError, RecursionError):
        raise ValueError("The language model's answer is not JSON.") from None
    if any(len(path) > _DEEPEST for path, _ in _leaves(data)):
        raise ValueError("The language model's answer is nested too deeply.")
    kind = validators.validator_for(schema, validators.Draft202012Validator)
    try:  # With a registry of its own, it fetches nothing that a schema refers to.
        error = exceptions.best_match(kind(schema, registry=Registry()).iter_errors(data))
    except (Unresolvable, RecursionError, OverflowError, re.error) as fault:
        raise ValueError(f"The schema cannot be applied: {str(fault)[:200]}") from None
    if error:
        cause = f"at {error.json_path}: {error.message[:200]}"
        raise ValueError(f"The language model's answer does not fit the schema {cause}")
    return data


def with_evidence(
    answer: str, schema: Mapping[str, Any], pages: Sequence[PageResult], source: Source
) -> Extracted:
    data, printed = checked_answer(answer, schema), Printed(pages)

    @lru_cache(maxsize=None, typed=True)
    def lines_of(value: Any) -> Lines:
        lines = defaultdict(list)
        for place in printed.places_of(value):
            lines[printed.line_of(place[0])].append(place)
        return lines

    found = {path: lines_of(value) for path, value in _leaves(data) if _says_something(value)}
    locator, chosen = Locator(printed, source), _chosen_places(printed, found)
    evidence = {_pointer(path): locator.evidence(place) for path, place in chosen}
    return Extracted(data, evidence, [_pointer(path) for path, own in found.items() if not own])


def _chosen_places(printed: Printed, found: Mapping[Path, Lines]) -> Iterator[tuple[Path, Place]]:
    """Yield the best place of each value that has any. Of equals, that is one not yet taken."""
    families = defaultdict(list)  # The values of each object or list, the rarest first.
    for path in sorted(filter(found.get, found), key=lambda path: len(found[path])):
        families[path[:-1]].append(path)
    most, taken = max(_LEAST_RANKED, _MOST_RANKED // (len(found) or 1)), set[Place]()
    for path in filter(found.get, found):
        own, family = found[path], families[path[:-1]][:_MOST_SIBLINGS]
        siblings = [found[other] for other in family if other != path]
        lines = chain(islice(chain(*siblings), most), own)  # Try its siblings' lines first.
        places = sorted({*islice((one for line in lines for one in own.get(line, ())), most)})
        names = _names(path)
        ranks = [(*_rank(printed, one, path, names, siblings), one not in taken) for one in places]
        taken.add(best := places[ranks.index(max(ranks))])
        yield path, best


def _rank(
    printed: Printed, place: Place, path: Path, names: set[str], siblings: Sequence[Lines]
) -> tuple[int, int]:
    """Count the field's names before a place, and its siblings there, which in a list win."""
    label, line = printed.label_before(place[0], _LABEL), printed.line_of(place[0])
    named = len(names.intersection(_NAME.findall(label.casefold())))
    beside = sum(line in lines for lines in siblings)
    return (beside, named) if any(isinstance(key, int) for key in path) else (named, beside)


def _names(path: Path) -> set[str]:
    """Return the words of a field's name, such as "dueDate" or "due_date"."""
    key = next((key for key in reversed(path) if isinstance(key, str)), "")
    return {*_NAME.findall(re.sub("(?<=[a-z])(?=[A-Z])", " ", key).casefold())}


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each value that holds no other, or that is nested too deeply."""
    if value and isinstance(value, dict | list) and len(path) <= _DEEPEST:
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(part, (*path, key))
    else:
        yield path, value


def _says_something(value: Any) -> bool:
    return bool(value.strip()) if isinstance(value, str) else isinstance(value, int | float)


def _pointer(path: Path) -> str:
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)
