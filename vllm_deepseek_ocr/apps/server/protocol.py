"""The errors, requests and responses of `/v1/ocr`, with the field names of Mistral's API.

Worker processes parse request bodies with this module, so it must not import vLLM.
"""

import json
import re
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import from_json

from vllm_deepseek_ocr.core.errors import EngineError, FileFault
from vllm_deepseek_ocr.core.imaging.pictures import decode_base64
from vllm_deepseek_ocr.core.options import page_ranges
from vllm_deepseek_ocr.core.schema import Evidence, Finding, Status

Name = Annotated[str, Field(max_length=1024)]
Count = Annotated[int, Field(ge=0)]
Model = TypeVar("Model", bound=BaseModel)

CLIENT_LEFT = 499  # The status for a client that hung up. The metrics would otherwise count a 500.
OTHER_FIELDS_BYTES = 2**18  # The room in a body for everything but the document.
_RETRY_SECONDS = 5
_BASE64_GROWTH = 1.45  # With escaped slashes and line breaks.
_LONGEST_URL, _LONGEST_PAGES, _MOST_VALUES = 16_384, 100_000, 200_000
_LONGEST_PROMPT = 50_000
_UPLOAD_ADVICE = "To upload a file, use curl -F file=@a.pdf."
_DATA_URL = re.compile(r"\s*data:[^,]{0,200};base64,", re.IGNORECASE)


# What tells apart errors of one status. The upload page chooses its words and its next step by it.
Fault = (
    FileFault
    | Literal["embeddings", "too_many_pages", "expired", "engine", "disk"]
    | Literal["busy", "unread", "bad_results", "missing_extra"]  # Only below /ocr.
)


class HttpError(Exception):
    def __init__(
        self, message: str, status: int = 400, field: str | None = None, fault: Fault | None = None
    ) -> None:
        super().__init__(message, status, field, fault)
        self.message, self.status, self.field, self.fault = message, status, field, fault

    @property
    def headers(self) -> dict[str, str]:
        return {"retry-after": str(_RETRY_SECONDS)} if self.status == 429 else {}

    def as_json(self) -> dict[str, Any]:
        """Return the response's body, in the same shape as vLLM's own errors."""
        kind = HTTPStatus(self.status).phrase
        error = {"message": self.message, "type": kind, "param": self.field, "code": self.status}
        return {"error": error | ({"fault": self.fault} if self.fault else {})}


def as_http_error(error: BaseException) -> HttpError:
    """Return the HTTP error for a known kind of failure, and re-raise any other."""
    if isinstance(error, EngineError):
        return HttpError(str(error), 503, fault="engine")
    if isinstance(error, OSError):
        message = f"The server cannot store the document: {error.strerror}."
        return HttpError(message, 503, fault="disk")
    if isinstance(error, HttpError):
        return error
    raise error


def bad_document(cause: str, fault: Fault | None = None) -> HttpError:
    return HttpError(f"document: {cause}", field="document", fault=fault)


def too_large(max_bytes: int) -> HttpError:
    return HttpError(
        f"The document is over this server's limit of {max_bytes / 2**20:g} MB "
        "(--max-document-mb). Split it.",
        413,
    )


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class DocumentField(StrictModel):
    """An uploaded file, a base64 data URL, a signed URL, or a URL that the operator allows."""

    type: Literal["document_url", "image_url", "file"] | None = None
    file_id: Name | None = None
    document_url: str | None = None
    image_url: str | None = None
    document_name: Name | None = Field(None, description="Named in errors.")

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
    def _need_one_source(self) -> "DocumentField":
        if sum(map(bool, (self.document_url, self.image_url, self.file_id))) != 1:
            raise ValueError("Give either document_url or image_url, or else file_id")
        return self

    @property
    def url(self) -> str:
        return self.document_url or self.image_url or ""


class NamedSchema(StrictModel):
    model_config = ConfigDict(validate_by_name=True)

    content: dict[str, Any] = Field(alias="schema")
    name: Name | None = None
    description: str | None = None
    strict: bool | None = None


class AnnotationFormat(StrictModel):
    type: Literal["json_schema", "json_object"] = "json_schema"
    json_schema: NamedSchema | None = None

    @model_validator(mode="before")
    @classmethod
    def _parse_a_forms_text(cls, given: Any) -> Any:
        return from_json(given) if isinstance(given, str) else given

    @model_validator(mode="after")
    def _need_its_schema(self) -> "AnnotationFormat":
        if self.type == "json_schema" and self.json_schema is None:
            raise ValueError("Give a json_schema, with the schema in its field schema")
        return self


class OcrRequest(StrictModel):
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
    confidence_scores_granularity: Literal["page", "block", "word"] | None = None
    document_annotation_format: AnnotationFormat | None = None
    document_annotation_prompt: Annotated[str, Field(max_length=_LONGEST_PROMPT)] | None = None
    bbox_annotation_format: AnnotationFormat | None = None
    mode: Name | None = Field(None, description="tiny, small, base, large or gundam.")
    task: Name | None = Field(None, description="markdown, or another that the model has.")
    password: Name | None = Field(None, description="For a PDF that needs one.")
    stream: bool | None = Field(None, description="Send each page as a server-sent event.")

    @model_validator(mode="after")
    def _need_a_format_for_a_prompt(self) -> "OcrRequest":
        if self.document_annotation_prompt and not self.document_annotation_format:
            raise ValueError("document_annotation_prompt needs a document_annotation_format")
        return self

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
        """The requested page ranges, counted from 1 as in the rest of the package."""
        return page_ranges(self.pages, first_page=0)


def most_json_bytes(document_bytes: int) -> int:
    return int(document_bytes * _BASE64_GROWTH) + OTHER_FIELDS_BYTES


def validated(kind: type[Model], fields: Any) -> Model:
    """Return `fields` as a model, or raise an HttpError that names the first bad field."""
    try:
        return kind.model_validate(fields)
    except ValidationError as errors:
        error = errors.errors()[0]
    field = ".".join(map(str, error["loc"]))[:200]
    cause = error["msg"].removeprefix("Value error, ").rstrip(".")[:400]
    if error["type"] in ("extra_forbidden", "none_required"):
        cause = "This field is not supported"
    elif error["type"] == "model_type":
        cause = "This must be a JSON object"
    elif error["type"] == "literal_error":
        cause += f", and {str(error.get('input'))[:50]!r} is not supported"
    raise HttpError(f"{field or 'The body'}: {cause}.", field=field or None)


def read_json_body(body: Path, document: Path) -> OcrRequest | HttpError:
    """Parse the request in the file `body`, and move an inline document to the file `document`."""
    try:
        unpack_document(request := validated(OcrRequest, parse_json(body.read_bytes())), document)
    except HttpError as error:
        return error
    return request


def unpack_document(request: OcrRequest, document: Path) -> None:
    if request.document is None:
        raise bad_document("Give a document_url, an image_url or a file_id.")
    url = request.document.url
    if head := _DATA_URL.match(url):
        try:
            document.write_bytes(decode_base64(url[head.end() :]))
        except ValueError:
            raise bad_document("The data URL is not valid base64. Encode the file again.") from None
        request.document.document_url = request.document.image_url = None
    elif len(url) > _LONGEST_URL or url.lower().startswith("data:"):
        raise bad_document(
            "A file's content must be base64, after data:application/pdf;base64, or the like."
        )


def parse_json(content: bytes, advice: str = _UPLOAD_ADVICE) -> Any:
    if sum(map(content.count, b",[{")) > _MOST_VALUES:  # Parsed values take far more memory.
        raise HttpError(f"The body is not JSON of at most {_MOST_VALUES:,} values. {advice}")
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise HttpError(f"The body is not JSON ({str(error)[:200]}). {advice}") from None


class WordConfidence(BaseModel):
    text: str
    confidence: float
    start_index: int = Field(description="In characters, in the page's Markdown or in the table.")


class PageConfidence(BaseModel):
    average_page_confidence_score: float
    minimum_page_confidence_score: float
    word_confidence_scores: list[WordConfidence] | None = None


class BlockConfidence(BaseModel):
    average_content_confidence_score: float | None = None
    minimum_content_confidence_score: float | None = None
    block_type_confidence_score: float | None = None


class Corners(BaseModel):
    top_left_x: int
    top_left_y: int
    bottom_right_x: int
    bottom_right_y: int


class OcrImage(Corners):
    id: str
    image_base64: str | None = None
    image_annotation: str | None = Field(None, description="JSON, for bbox_annotation_format.")
    image_annotation_error: str | None = None
    path: SkipJsonSchema[str] = Field("", exclude=True)  # Its name among the page's figures.


class OcrBlock(Corners):
    id: str | None = None
    type: str
    content: str
    image_id: str | None = None
    table_id: str | None = None
    confidence_scores: BlockConfidence | None = None


class OcrTable(BaseModel):
    id: str
    content: str
    format: Literal["markdown", "html"]
    word_confidence_scores: list[WordConfidence] | None = None


class Dimensions(BaseModel):
    dpi: int
    height: int
    width: int


class OcrPage(BaseModel):
    index: int
    markdown: str = ""
    images: list[OcrImage] = []
    tables: list[OcrTable] = []
    hyperlinks: list[str] = Field(default=[], description="The addresses of a PDF page's links.")
    header: str | None = None
    footer: str | None = None
    dimensions: Dimensions | None = None
    blocks: list[OcrBlock] | None = None
    confidence_scores: PageConfidence | None = None
    status: Status
    reason: str | None = None
    rotation: int = Field(description="Degrees clockwise by which the page was turned.")
    checked_against: Evidence | None = None
    findings: list[Finding] = []


class Usage(BaseModel):
    pages_processed: int
    doc_size_bytes: int


class Summary(BaseModel):
    model: str
    usage_info: Usage
    document_annotation: str | None = Field(default=None, description="JSON, if it was asked for.")
    document_annotation_evidence: dict[str, Any] | None = None
    document_annotation_unsupported: list[str] | None = None
    document_annotation_error: str | None = None


class OcrResponse(Summary):
    pages: list[OcrPage]


def as_bytes(value: BaseModel | dict[str, Any]) -> bytes:
    """Return JSON in ASCII, since some clients split lines at Unicode's line separators too."""
    fields = value.model_dump() if isinstance(value, BaseModel) else value
    return json.dumps(fields, separators=(",", ":")).encode()
