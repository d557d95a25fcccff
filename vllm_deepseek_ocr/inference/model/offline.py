"""Preparing images for `LLM.generate` in the way that a server prepares a chat request."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

from vllm import SamplingParams, TextPrompt

from vllm_deepseek_ocr.core.imaging.pictures import load_page
from vllm_deepseek_ocr.core.imaging.pixels import Page, picture_threads
from vllm_deepseek_ocr.core.prompts import build_prompt, task_text
from vllm_deepseek_ocr.inference.decoding.guard import read_guard_options
from vllm_deepseek_ocr.inference.model.defaults import SAMPLING


def prepare(
    images: Iterable[Any],
    task: str | None = None,
    *,
    find: str | None = None,
    prompt: str | None = None,
    options: Mapping[str, Any] | None = None,
    **sampling: Any,
) -> tuple[list[TextPrompt], SamplingParams]:
    """Return a prompt for each image, and sampling parameters: `llm.generate(*prepare(images))`.

    Args:
        images: Paths, bytes, PIL images, arrays, tensors, base64, data URLs, or OpenAI or
            Anthropic image records. One image needs no list around it.
        task: markdown (the default), text, lines, figure or describe.
        find: Text to locate on the page, in place of a task.
        prompt: Your own words, in place of a task.
        options: Processor options, such as `{"mode": "base"}`.
        sampling: Arguments for `SamplingParams`, which override the model's defaults.
    """
    text = build_prompt(task_text(task, find, prompt), images=1)
    read_guard_options(sampling.get("extra_args"))
    try:
        params = SamplingParams(**{**SAMPLING, "max_tokens": None, **sampling})
    except TypeError as error:
        raise ValueError(
            f"Bad sampling parameters: {error}. Processor options go in options={{...}}, "
            "and the repeat guard's in extra_args={...}."
        ) from error
    prompts = [
        TextPrompt(
            prompt=text,
            multi_modal_data={"image": [page]},
            mm_processor_kwargs=dict(options or {}),
        )
        for page in _load_pages([images] if _is_one_image(images) else images)
    ]
    return prompts, params


def _load_pages(images: Iterable[Any]) -> list[Page]:
    """Decode a list of files in threads. A generator may reuse an image once it has yielded it."""
    if isinstance(images, Sequence) and all(isinstance(i, str | bytes | PathLike) for i in images):
        with picture_threads() as pool:
            return list(pool.map(load_page, images))
    return list(map(load_page, images))


def _is_one_image(images: Any) -> bool:
    if hasattr(images, "ndim"):
        return images.ndim < 4
    is_whole = isinstance(images, str | bytes | bytearray | Mapping) or hasattr(images, "read")
    return is_whole or not isinstance(images, Iterable)
