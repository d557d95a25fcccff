"""The fields of an answer, under Mistral's names."""

import json
from typing import Any, Literal

from pydantic import BaseModel, Field

from vllm_deepseek_ocr.core.schema import Evidence, Finding, Status


class PageConfidence(BaseModel):
    average_page_confidence_score: float
    minimum_page_confidence_score: float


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
    document_annotation: None = None


class OcrResponse(Summary):
    pages: list[OcrPage]


def as_bytes(value: BaseModel | dict[str, Any]) -> bytes:
    # ASCII, since some clients also split events and lines at Unicode's line separators.
    fields = value.model_dump() if isinstance(value, BaseModel) else value
    return json.dumps(fields, separators=(",", ":")).encode()
