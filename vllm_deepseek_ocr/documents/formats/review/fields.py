"""The review page's list of the values in `extracted.json`."""

import json
from contextlib import suppress
from typing import Any, NamedTuple


class Field(NamedTuple):
    name: str
    value: str
    evidence: dict[str, Any] | None


def listed_fields(record: dict[str, Any]) -> list[Field]:
    """List the unsupported values, and then the others. A user may have edited the file."""
    fields = []
    with suppress(LookupError, TypeError, ValueError):
        for pointer, evidence in (
            dict.fromkeys(record["unsupported"]) | record["evidence"]
        ).items():
            keys = [key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:]]
            value = record["data"]
            for key in keys:
                value = value[int(key) if isinstance(value, list) else key]
            shown = value if isinstance(value, str) else json.dumps(value)
            place = evidence and {name: evidence[name] for name in ("page", "block", "box")}
            fields.append(Field(" / ".join(keys), shown, place))
    return fields
