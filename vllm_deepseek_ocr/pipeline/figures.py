"""A page's figures: their names, and their crops."""

from dataclasses import replace

from vllm_deepseek_ocr.pages import regions
from vllm_deepseek_ocr.pages.rendering import RenderedPage
from vllm_deepseek_ocr.pipeline.config import PipelineConfig
from vllm_deepseek_ocr.schema.blocks import Box
from vllm_deepseek_ocr.schema.results import PageResult, figure_path


async def crop_figures(
    config: PipelineConfig, page: RenderedPage, result: PageResult
) -> tuple[PageResult, dict[str, bytes]]:
    """The result with its figures named, and their files by name."""
    if page.pixels is None:
        return result, {}
    boxes: dict[str, Box] = {}
    blocks = []
    for block in result.blocks:
        if block.type == "figure":
            numbered = enumerate(block.boxes, len(boxes) + 1)
            named = {figure_path(result.number, index): box for index, box in numbered}
            boxes |= named
            block = replace(block, images=tuple(named))
        blocks.append(block)
    result = replace(result, blocks=tuple(blocks))
    if not (boxes and config.keeps_figures):
        return result, {}
    crops = await config.workers.run(regions.crop, page, list(boxes.values()))
    return result, dict(zip(boxes, crops, strict=True))
