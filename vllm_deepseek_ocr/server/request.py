"""The fields of a request, under Mistral's names. Worker processes read JSON bodies with this."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from vllm_deepseek_ocr.imaging.sources import decode_base64
from vllm_deepseek_ocr.pages.ranges import page_ranges
from vllm_deepseek_ocr.server.errors import HttpError, bad_document

Name = Annotated[str, Field(max_length=1024)]
Count = Annotated[int, Field(ge=0)]

_LONGEST_URL, _LONGEST_PAGES, _MOST_VALUES = 16_384, 100_000, 200_000
_HOW = "To upload a file, use curl -F file=@a.pdf."
_DATA_URL = re.compile(r"\s*data:[^,]{0,200};base64,", re.IGNORECASE)
# Mistral's clients may send these as null, which asks for nothing.
_ANNOTATIONS = (
    "bbox_annotation_format",
    "document_annotation_format",
    "document_annotation_prompt",
)


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid")


class DocumentField(_Fields):
    """A base64 data URL, or an http(s) or file URL that the operator allows."""

    type: Literal["document_url", "image_url"] | None = None
    document_url: str | None = None
    image_url: str | None = None
    document_name: Name | None = Field(None, description="Named in errors.")

    @model_validator(mode="before")
    @classmethod
    def _refuse_file_ids(cls, given: Any) -> Any:
        if isinstance(given, dict) and "file_id" in given:
            raise ValueError("file_id is not supported, as no files are kept. Send a data URL")
        return given

    @field_validator("image_url", mode="before")
    @classmethod
    def _unwrap(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name, value in given.items():
            if name != "url" and not (name == "detail" and value in (None, "auto")):
                raise ValueError(
                    f"{name[:100]!a} is not supported. For more or less detail, set mode"
                )
        return given.get("url")

    @model_validator(mode="after")
    def _need_one_url(self) -> "DocumentField":
        if bool(self.document_url) == bool(self.image_url):
            raise ValueError("Give either document_url or image_url")
        return self

    @property
    def url(self) -> str:
        return self.document_url or self.image_url or ""


class OcrRequest(_Fields):
    model: Name | None = Field(None, description="The served model, or any mistral-ocr-* name.")
    id: Name | None = Field(None, description="The client's own name for the request. Ignored.")
    document: DocumentField | None = None
    pages: str | list[int] | None = Field(None, description="From 0, as [0, 2] or '0,2-4'.")
    include_image_base64: bool | None = None
    image_limit: Count | None = Field(None, description="The most figures for the document.")
    image_min_size: Count | None = Field(None, description="A figure's least width and height.")
    table_format: Literal["markdown", "html"] | None = None
    extract_header: bool | None = None
    extract_footer: bool | None = None
    include_blocks: bool | None = True
    confidence_scores_granularity: Literal["page", "block"] | None = None
    mode: Name | None = Field(None, description="tiny, small, base, large or gundam.")
    task: Name | None = Field(None, description="markdown, or another that the model has.")
    password: Name | None = Field(None, description="For a PDF that needs one.")
    stream: bool | None = Field(None, description="Send each page as a server-sent event.")

    @model_validator(mode="before")
    @classmethod
    def _drop_null_annotations(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {k: v for k, v in given.items() if v is not None or k not in _ANNOTATIONS}

    @field_validator("pages", mode="before")
    @classmethod
    def _as_text(cls, given: Any) -> str | None:
        if given is None:
            return None
        if len(text := str(given).strip().removeprefix("[").removesuffix("]")) > _LONGEST_PAGES:
            raise ValueError("The list is too long. Use ranges, as in '0-1999'")
        page_ranges(text, first_page=0)
        return text

    @property
    def ranges(self) -> list[tuple[int, float]]:
        """Counting from 1."""
        return page_ranges(self.pages, first_page=0)


def checked(fields: Any) -> OcrRequest:
    try:
        return OcrRequest.model_validate(fields)
    except ValidationError as errors:
        error = errors.errors()[0]
    field = ".".join(map(str, error["loc"]))[:200]
    cause = error["msg"].removeprefix("Value error, ").rstrip(".")[:400]
    if error["type"] == "extra_forbidden":
        cause = "This field is not supported"
    elif error["type"] == "model_type":
        cause = "This must be a JSON object"
    elif error["type"] == "literal_error":
        cause += f", and {str(error.get('input'))[:50]!r} is not supported"
    raise HttpError(f"{field or 'The body'}: {cause}.", field=field or None)


def read_json_body(body: Path, document: Path) -> OcrRequest | HttpError:
    """A data URL is decoded into `document`, and left out of the request that is returned."""
    try:
        request = checked(_parsed(body))
        if request.document is None:
            raise bad_document("Give a document_url or an image_url.")
        url = request.document.url
        if head := _DATA_URL.match(url):
            document.write_bytes(_decoded(url[head.end() :]))
            request.document.document_url = request.document.image_url = None
        elif len(url) > _LONGEST_URL or url.lower().startswith("data:"):
            raise bad_document(
                "A file's content must be base64, after data:application/pdf;base64, or the like."
            )
    except HttpError as error:
        return error
    return request


def _parsed(body: Path) -> Any:
    content = body.read_bytes()
    if sum(map(content.count, b",[{")) > _MOST_VALUES:  # Each takes many times its size.
        raise HttpError(f"The body is not JSON of at most {_MOST_VALUES:,} values. {_HOW}")
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise HttpError(f"The body is not JSON ({str(error)[:200]}). {_HOW}") from None


def _decoded(text: str) -> bytes:
    try:
        return decode_base64(text)
    except ValueError:
        raise bad_document("The data URL is not valid base64. Encode the file again.") from None
