"""What is to be extracted, and by which language model."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.options import OptionSet, limit, option

KEY_VARIABLE = "VLLM_OCR_EXTRACT_API_KEY"
_LARGEST_SCHEMA = 100_000  # Characters of JSON.
_MOST_SILENCES = 3  # After so many requests in a row without an answer, a server is left alone:
_LEAST_PAUSE, _PAUSE_FACTOR = 60, 10  # for so many seconds, or times as long as the last one took.
extraction_option = partial(option, group="extraction")


class ExtractionError(Exception):
    """The language model gave no fields that can be used."""


@dataclass(frozen=True, kw_only=True)
class ExtractionOptions(OptionSet):
    extract_server: str | None = extraction_option(
        None, "the OpenAI-compatible language model that extracts fields", metavar="URL"
    )
    extract_model: str | None = extraction_option(
        None, "default: that server's only model", metavar="NAME"
    )
    extract_api_key: str | None = extraction_option(
        None, f"default: ${KEY_VARIABLE}", is_secret=True, metavar="KEY"
    )
    extract_timeout: float = limit(600, "how long one extraction may take", float, "SECONDS")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.extract_server is None and (self.extract_model or self.extract_api_key):
            raise UsageError("--extract-model and --extract-api-key need --extract-server.")
        if self.extract_server is not None and not _is_web_address(self.extract_server):
            raise UsageError("--extract-server should look like http://host:8001/v1.")

    @property
    def extraction_key(self) -> str | None:
        """That server's key. The key for our own server, or for OpenAI's, is never sent there."""
        return self.extract_api_key or os.environ.get(KEY_VARIABLE)


def _is_web_address(text: str) -> bool:
    try:
        address = urlsplit(text)
        return address.scheme in ("http", "https") and bool(address.hostname) and address.port != 0
    except ValueError:
        return False


@dataclass(frozen=True)
class Fields:
    """The fields that are wanted, as a JSON Schema that has been checked."""

    schema: Mapping[str, Any]
    prompt: str | None = None  # The user's own instructions.
    is_strict: bool | None = None  # OpenAI's flag, which not every schema allows.


@dataclass
class Outage:
    """Counts a server's failures to answer, so that a dead one does not hold up every document."""

    silences: int = 0  # In a row.
    until: float = 0  # When to ask it again.

    def check(self) -> None:
        if self.silences >= _MOST_SILENCES and time.monotonic() < self.until:
            cause = f"its last {self.silences} requests got no answer"
            raise ExtractionError(f"The language model was not asked, since {cause}.")

    def note_silence(self, started: float) -> None:
        now = time.monotonic()
        self.silences += 1
        self.until = now + max(_LEAST_PAUSE, _PAUSE_FACTOR * (now - started))


@dataclass(frozen=True)
class Extraction:
    """What one run or one request asks of the language model."""

    fields: Fields
    options: ExtractionOptions
    outage: Outage = field(default_factory=Outage, compare=False)


def read_schema(path: str | os.PathLike[str]) -> Any:
    try:
        return json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read the schema {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The schema {path} is not JSON: {error}.") from None


def check_schema(schema: object) -> None:
    """Raise UsageError unless this is a JSON Schema that needs no other file."""
    from jsonschema import SchemaError, validators

    if not isinstance(schema, dict) or not schema.keys() & {"type", "properties", "$ref", "anyOf"}:
        raise UsageError('A schema looks like {"type": "object", "properties": {...}}.')
    try:
        if len(json.dumps(schema)) > _LARGEST_SCHEMA:
            raise UsageError(f"The schema is over {_LARGEST_SCHEMA:,} characters.")
        validators.validator_for(schema, validators.Draft202012Validator).check_schema(schema)
        outside = [one for one in _references(schema) if not one.startswith("#")]
    except SchemaError as error:
        raise UsageError(
            f"The schema is wrong at {error.json_path}: {error.message[:200]}."
        ) from None
    except (RecursionError, TypeError, AttributeError):
        raise UsageError("The schema is nested too deeply, or is not plain JSON.") from None
    if outside:
        raise UsageError(f"The schema refers to {outside[0][:100]!r}. Put that under $defs in it.")


def _references(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (one for k in ("$ref", "$dynamicRef") if isinstance(one := value.get(k), str))
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _references(part)
