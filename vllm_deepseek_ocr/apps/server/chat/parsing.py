"""Finds the files in a request to the chat or Responses route, and what else it asks for.

Worker processes parse request bodies with this module, so it must not import vLLM.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field

from vllm_deepseek_ocr.apps.server.protocol import (
    DocumentField,
    HttpError,
    Name,
    OcrRequest,
    StrictModel,
    parse_json,
    unpack_document,
    validated,
)

# Every body with a file part has this, before the file's content. Text cannot, as its quotes are
# escaped. Other fields can, such as `metadata`, so only parsing tells for sure.
SIGN_OF_FILE = re.compile(
    rb'"(?:type"\s*:\s*"(?:file|input_file|document_url)"'
    rb'|(?:file_data|file_id|file_url|document_url)"\s*:\s*")'
)
_MOST_FILES, _LONGEST_PROMPT = 100, 1000
_FILE_TYPES = ("file", "input_file", "document_url")  # The last is Mistral's.
_IMAGE_TYPES = ("image_url", "input_image")
_TEXT_TYPES = ("text", "input_text")
_OCR_FIELDS = ("model", "pages", "password", "mode", "task")
# These fields of a request or of a part say nothing about the answer.
_BOOKKEEPING = (
    *("user", "safety_identifier", "metadata", "service_tier", "storage_routing"),
    *("seed", "random_seed", "parallel_tool_calls", "truncation", "cache_control"),
    *(f"prompt_cache_{name}" for name in ("key", "options", "retention", "breakpoint")),
)
# These have no effect on a transcription. The answer names them.
_UNUSED = (
    *("instructions", "reasoning", "reasoning_effort", "verbosity", "prediction", "store"),
    *("temperature", "top_p", "top_k", "min_p"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
)
# These values ask for what is done anyway, so a field that has one is neither named nor refused.
_PLAIN = {"type": "text"}
_DEFAULTS: dict[str, tuple[object, ...]] = {
    "tool_choice": ("auto", "none"),
    "response_format": (_PLAIN,),
    "text": ({}, {"format": _PLAIN}),
    "modalities": (["text"],),
    "logit_bias": ({},),
    **dict.fromkeys(("n", "top_p", "repetition_penalty"), (1,)),
    **dict.fromkeys(("temperature", "frequency_penalty", "presence_penalty", "top_logprobs"), (0,)),
    **dict.fromkeys(("tools", "functions", "stop", "include", "instructions"), ([], "")),
    **dict.fromkeys(("logprobs", "background", "safe_prompt", "store"), (False,)),
}


class _StreamOptions(StrictModel):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class Delivery(StrictModel):
    """How the answer is sent, and how long it may be."""

    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_tokens: int | None = Field(
        None,
        ge=1,
        validation_alias=AliasChoices("max_completion_tokens", "max_output_tokens", "max_tokens"),
    )


class _FilePart(StrictModel):
    file_data: str | None = None
    file_id: Name | None = None
    file_url: str | None = Field(
        None, validation_alias=AliasChoices("file_url", "document_url", "image_url", "url")
    )
    filename: Name | None = Field(None, validation_alias=AliasChoices("filename", "document_name"))
    detail: Literal["auto"] = "auto"


class _Message(BaseModel):
    role: Name = "assistant"  # The Responses route's calls of tools have none.
    content: list[dict[str, Any]] | str | None = None

    @property
    def parts(self) -> list[dict[str, Any]]:
        if isinstance(self.content, str):
            return [{"type": "text", "text": self.content}]
        return self.content or []


@dataclass(frozen=True)
class Attachment:
    request: OcrRequest
    path: Path  # It holds the document, if that came in the body.


@dataclass(frozen=True)
class FileChat:
    """A request that has files."""

    attachments: list[Attachment]
    prompt: str  # The text of the last user turn.
    unused: list[str]  # The parts of the request that have no effect, in words.
    delivery: Delivery


def read_chat(key: str, body: Path, spare: Path) -> FileChat | bytes | HttpError:
    """Parse a body whose messages are at `key`, and move its inline files to beside `spare`.

    A body that has no file is returned as it is.
    """
    try:
        fields = parse_json(content := body.read_bytes(), advice="Check the request.")
        if not (isinstance(fields, dict) and _has_file(fields.get(key))):
            return content
        del content
        return _chat(fields.pop(key), _meaningful(fields), spare)
    except HttpError as error:
        return error


def _has_file(messages: Any) -> bool:
    return any(
        part.get("type") in _FILE_TYPES
        or (part.get("type") in _IMAGE_TYPES and part.get("file_id"))
        for message in _objects_in(messages)
        for part in _objects_in(message.get("content"))
    )


def _objects_in(given: Any) -> list[dict[str, Any]]:
    return [one for one in given if isinstance(one, dict)] if isinstance(given, list) else []


def _meaningful(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that ask for something."""
    return {
        name: value
        for name, value in fields.items()
        if name not in _BOOKKEEPING and value not in (None, *_DEFAULTS.get(name, ()))
    }


def _chat(given: list[Any], fields: dict[str, Any], spare: Path) -> FileChat:
    messages = [validated(_Message, message) for message in given]
    files, prompt, unused = _last_turn(messages)
    unused += [name for name in _UNUSED if fields.pop(name, None) is not None]
    options = {name: fields.pop(name) for name in _OCR_FIELDS if name in fields}
    if "max_completion_tokens" in fields:  # Some clients send its old name too.
        fields.pop("max_tokens", None)
    try:
        delivery = validated(Delivery, fields)
    except HttpError as error:
        message = f"{error.message.removesuffix('.')}, in a request with a file."
        raise HttpError(message, field=error.field) from None
    request = validated(OcrRequest, options)
    attachments = [
        _attachment(part, request, spare.with_name(f"file-{index}"))
        for index, part in enumerate(files)
    ]
    return FileChat(attachments, prompt, unused, delivery)


def _last_turn(messages: Sequence[_Message]) -> tuple[list[dict[str, Any]], str, list[str]]:
    """Return the files to read, the last user turn's text, and what that leaves out.

    The files are those of the last user turn that has any. An image among them counts as one.
    """
    spoken = [message for message in messages if message.role not in ("system", "developer")]
    runs = [(role, list(run)) for role, run in groupby(spoken, lambda message: message.role)]
    turns = [[part for one in run for part in one.parts] for role, run in runs if role == "user"]
    attached = ([part for part in turn if part.get("type") not in _TEXT_TYPES] for turn in turns)
    if not (files := next(filter(None, reversed(list(attached))), None)):
        raise HttpError("Send the file in a user message.")
    if len(files) > _MOST_FILES:
        raise HttpError(f"A request may have {_MOST_FILES} files, and this has {len(files):,}.")
    texts = (str(part.get("text") or "") for part in turns[-1] if part.get("type") in _TEXT_TYPES)
    unused = ["system messages"] * (len(spoken) < len(messages)) + ["other turns"] * (len(runs) > 1)
    return files, "\n".join(texts).strip()[:_LONGEST_PROMPT], unused


def _attachment(part: dict[str, Any], request: OcrRequest, path: Path) -> Attachment:
    if (kind := part.pop("type", None)) not in (*_FILE_TYPES, *_IMAGE_TYPES):
        raise HttpError(f"A part of type {str(kind)[:50]!a} cannot be read beside a file.")
    if isinstance(part.get(kind), dict):  # The chat route nests a part's fields.
        part |= part.pop(kind)
    file = validated(_FilePart, _meaningful(part))
    if sum(map(bool, (file.file_data, file.file_id, file.file_url))) != 1:
        raise HttpError("A file part needs exactly one of file_data, file_id and file_url.")
    url = file.file_data or file.file_url
    if file.file_data and not file.file_data[:100].lstrip().lower().startswith("data:"):
        url = f"data:;base64,{file.file_data}"
    document = DocumentField(file_id=file.file_id, document_url=url, document_name=file.filename)
    unpack_document(request := request.model_copy(update={"document": document}), path)
    return Attachment(request, path)
