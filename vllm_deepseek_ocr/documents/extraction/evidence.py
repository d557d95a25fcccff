"""Finding each extracted value on its page. This runs in a worker process."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

from vllm_deepseek_ocr.core.schema import PageResult, WordBox
from vllm_deepseek_ocr.documents.extraction.printed import Path, Printed
from vllm_deepseek_ocr.documents.formats.measuring import measure
from vllm_deepseek_ocr.reading.rendering.sources import Source

_MOST_PLACES, _MOST_SIBLINGS = 2000, 20  # So many are compared for a value, to bound the time.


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

    try:
        data = json.loads(answer)
        json.dumps(data, allow_nan=False)
    except ValueError:
        raise ValueError("The language model's answer is not JSON.") from None
    kind = validators.validator_for(schema, validators.Draft202012Validator)
    # With a registry of its own, it fetches nothing that a schema refers to.
    if error := exceptions.best_match(kind(schema, registry=Registry()).iter_errors(data)):
        cause = f"at {error.json_path}: {error.message[:200]}"
        raise ValueError(f"The language model's answer does not fit the schema {cause}")
    return data


def with_evidence(
    answer: str, schema: Mapping[str, Any], pages: Sequence[PageResult], source: Source
) -> Extracted:
    data, printed = checked_answer(answer, schema), Printed(pages)
    places = {
        path: [*islice(printed.places_of(value), _MOST_PLACES)] for path, value in _leaves(data)
    }
    siblings: dict[Path, list[set[int]]] = defaultdict(list)  # The lines that each one is in.
    for path, own in places.items():
        siblings[path[:-1]].append({printed.line_of(start) for start, _ in own})

    @cache
    def words_of(index: int) -> Sequence[WordBox]:
        with suppress(ValueError, OSError):  # A page that cannot be drawn has its blocks' boxes.
            page = pages[index]
            return measure(source.file_of(page.number), page, with_words=True).words
        return ()

    evidence, used = {}, set[tuple[int, int]]()
    for path, own in places.items():
        if own:
            ranks = [
                (*printed.fit(one, path, siblings[path[:-1]][:_MOST_SIBLINGS]), one not in used)
                for one in own
            ]
            used.add(best := own[ranks.index(max(ranks))])
            evidence[_pointer(path)] = printed.described(*best, words_of)
    return Extracted(data, evidence, [_pointer(path) for path, own in places.items() if not own])


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each value that says something, with the keys and indices that lead to it."""
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(part, (*path, key))
    elif value is not None and str(value).strip():
        yield path, value


def _pointer(path: Path) -> str:
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)
