"""Converts a page's result to a page of Mistral's API, as the request's options ask."""

import base64
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress

from vllm_deepseek_ocr.apps.server.confidence import Confidence
from vllm_deepseek_ocr.apps.server.protocol import (
    BlockConfidence,
    Corners,
    Dimensions,
    OcrBlock,
    OcrImage,
    OcrPage,
    OcrRequest,
    OcrTable,
)
from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block, BlockType, PageLayout, PageResult
from vllm_deepseek_ocr.documents.assembly.edge_lines import NEARBY
from vllm_deepseek_ocr.documents.assembly.elements import RUNNING, elements_of, with_margins
from vllm_deepseek_ocr.documents.assembly.links import with_links
from vllm_deepseek_ocr.documents.assembly.running_headers import mark_running
from vllm_deepseek_ocr.documents.formats.markdown import (
    html_with_links,
    linked_markdown,
    page_parts,
    paragraphs,
    with_warning,
)
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput

_TYPES: dict[BlockType, str] = {
    "heading": "title",
    "list_item": "list",
    "table": "table",
    "caption": "caption",
    "formula": "equation",
    "code": "code",
    "page_header": "header",
    "page_footer": "footer",
}


class PageBuilder:
    """Builds one document's pages, which must come in order, to number figures and tables."""

    def __init__(self, request: OcrRequest) -> None:
        self._request = request
        self._images = self._tables = 0
        self._recent: deque[PageResult] = deque(maxlen=NEARBY + 1)

    def build(self, output: PageOutput) -> OcrPage:
        result, request = output.result, self._request
        page = OcrPage(
            index=result.number - 1,
            status=result.status,
            reason=result.reason,
            rotation=result.rotation,
            checked_against=result.checked_against,
            findings=list(result.findings),
            hyperlinks=list(dict.fromkeys(link.url for link in result.links)),
        )
        if result.width:
            page.dimensions = Dimensions(dpi=output.dpi, height=result.height, width=result.width)
        whole, blocks = Box(0, 0, result.width, result.height), self._blocks(result)
        groups = [
            self._figures(block, output.figures, page)
            if block.type == "figure"
            else self._text_blocks(block, whole, page)
            for block in blocks
        ]
        scores, scored = {}, output.scored_blocks
        confidence = Confidence(scored, output.scores)
        if request.confidence_scores_granularity:
            page.confidence_scores = confidence.of_page()
        if request.confidence_scores_granularity == "block":
            scores = dict.fromkeys((block.id for block in blocks), BlockConfidence())
            scores |= zip((block.id for block in scored), confidence.of_blocks(), strict=True)
        for block, group in zip(blocks, groups, strict=True):
            for member in group:
                member.id, member.confidence_scores = block.id, scores.get(block.id)
        if request.include_blocks is not False:
            page.blocks = [block for group in groups for block in group]
        markdown = page_parts(
            zip(blocks, (paragraphs(map(_in_text, group)) for group in groups), strict=True),
            header=bool(request.extract_header),
            footer=bool(request.extract_footer),
        )
        page.header, page.footer = markdown.header or None, markdown.footer or None
        # Mistral's clients drop our `status` field, so the Markdown itself warns of lost text.
        page.markdown = with_warning(result, markdown.body)
        if request.confidence_scores_granularity == "word":
            written = [member for group in groups for member in group]
            self._score_words(page, written, confidence, len(page.markdown) - len(markdown.body))
        return page

    def _score_words(
        self, page: OcrPage, blocks: list[OcrBlock], confidence: Confidence, start: int
    ) -> None:
        """Score the words of the page's tables, and of its Markdown from `start` on."""
        taken_out = {"header": self._request.extract_header, "footer": self._request.extract_footer}
        body = (one for one in blocks if not (one.table_id or taken_out.get(one.type)))
        words = confidence.of_words(page.markdown, ((one.id, one.content) for one in body), start)
        in_tables, block_of = [], {one.table_id: one.id for one in blocks}
        for table in page.tables:
            own = confidence.of_words(table.content, [(block_of[table.id], table.content)])
            table.word_confidence_scores = own
            in_tables += own
        page.confidence_scores = confidence.of_page(words + in_tables)
        if page.confidence_scores:
            page.confidence_scores.word_confidence_scores = words

    def _blocks(self, page: PageResult) -> list[Block]:
        """Return a page's blocks, with all its headers or footers if the request extracts them.

        One that the model did not label is known only by the pages before, which are sent first.
        """
        request, blocks = self._request, with_links(page)
        wanted = [*compress(RUNNING, (request.extract_header, request.extract_footer))]
        if not wanted:
            return blocks
        self._recent.append(page)
        elements = {one.number: [*elements_of(one, PageLayout())] for one in self._recent}
        running = (one for one in mark_running(elements)[page.number] if one.type in wanted)
        kinds = {one.id: one.type for one in running if one.id}
        blocks = [replace(block, type=kinds.get(block.id or "", block.type)) for block in blocks]
        margins = tuple(block for block in page.margins if block.type in wanted)
        return with_margins(replace(page, margins=margins), blocks)

    def _figures(self, block: Block, files: Mapping[str, bytes], page: OcrPage) -> list[OcrBlock]:
        request, blocks = self._request, []
        for box, path in zip(block.boxes, block.images, strict=False):
            is_small = min(box.width, box.height) < (request.image_min_size or 0)
            if is_small or self._images == request.image_limit:
                continue
            image = OcrImage(id=f"img-{self._images}.png", path=path, **_corners(box))
            if request.include_image_base64:
                content = base64.b64encode(files[path]).decode()
                image.image_base64 = f"data:image/png;base64,{content}"
            self._images += 1
            page.images.append(image)
            link = f"![{image.id}]({image.id})"
            blocks.append(OcrBlock(type="image", content=link, image_id=image.id, **_corners(box)))
        return blocks

    def _text_blocks(self, block: Block, whole: Box, page: OcrPage) -> list[OcrBlock]:
        if not (content := linked_markdown(block)):
            return []
        around = _corners(Box.around(block.boxes or [whole]))
        written = OcrBlock(type=_TYPES.get(block.type, "text"), content=content, **around)
        if block.type == "table" and (wanted := self._request.table_format):
            written.content = html_with_links(block.text) if wanted == "html" else content
            is_html = written.content.startswith("<table>")  # Pipes cannot hold every table.
            written.table_id = f"tbl-{self._tables}.{'html' if is_html else 'md'}"
            self._tables += 1
            page.tables.append(
                OcrTable(
                    id=written.table_id,
                    content=written.content,
                    format="html" if is_html else "markdown",
                )
            )
        return [written]


def _corners(box: Box) -> dict:
    return dict(zip(Corners.model_fields, box, strict=True))


def _in_text(block: OcrBlock) -> str:
    return f"[{block.table_id}]({block.table_id})" if block.table_id else block.content
