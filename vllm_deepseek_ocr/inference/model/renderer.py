"""The renderer, which turns any ordinary chat into the authors' prompt.

A chat template could not do this, since it cannot drop an earlier turn's image.
"""

import asyncio
from dataclasses import replace
from typing import Any

from vllm.renderers.chat_utils import parse_chat_messages, parse_chat_messages_async
from vllm.renderers.hf import HfRenderer
from vllm.renderers.params import ChatParams, TokenizeParams
from vllm.renderers.unlimited_ocr2 import UnlimitedOCR2Renderer

from vllm_deepseek_ocr.core.imaging.modes import family_of
from vllm_deepseek_ocr.core.prompts import IMAGE_TOKEN, placeholder_error, wording_of
from vllm_deepseek_ocr.inference.model.chat import (
    Fetcher,
    Turn,
    parts_of,
    read_turn,
    refusing_bad_parts,
)
from vllm_deepseek_ocr.inference.model.inputs import (
    PicturePool,
    count_pixels,
    pictures_in,
    require_embeddings,
)
from vllm_deepseek_ocr.inference.model.processor import Processor


class Renderer(HfRenderer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._pool = PicturePool()

    def shutdown(self) -> None:
        self._pool.close()
        super().shutdown()

    def render_messages(self, messages: list[Any], params: ChatParams) -> tuple[Any, Any]:
        messages = _in_long_form(messages)
        if not (turn := self._read_turn(messages, params)):
            return super().render_messages(messages, params)
        fetcher = Fetcher(self.model_config, params.media_io_kwargs)
        only_images: Any = [{"role": "user", "content": list(map(fetcher.fetch, turn.images))}]
        with refusing_bad_parts():
            _, data, uuids = parse_chat_messages(only_images, self.model_config, "openai")
        return self._rendered(turn, data, uuids)

    async def render_messages_async(
        self, messages: list[Any], params: ChatParams
    ) -> tuple[Any, Any]:
        messages = _in_long_form(messages)
        if not (turn := self._read_turn(messages, params)):
            return await super().render_messages_async(messages, params)
        fetcher = Fetcher(self.model_config, params.media_io_kwargs)
        images = await asyncio.gather(*map(fetcher.fetch_async, turn.images))
        only_images: Any = [{"role": "user", "content": images}]
        with refusing_bad_parts():
            _, data, uuids = await parse_chat_messages_async(
                only_images, self.model_config, "openai"
            )
        return self._rendered(turn, data, uuids)

    def tokenize_prompt(self, prompt: Any, params: TokenizeParams) -> Any:
        return super().tokenize_prompt(prompt, self._with_one_start_token(prompt, params))

    async def tokenize_prompt_async(self, prompt: Any, params: TokenizeParams) -> Any:
        params = self._with_one_start_token(prompt, params)
        return await super().tokenize_prompt_async(prompt, params)

    def _with_one_start_token(self, prompt: Any, params: TokenizeParams) -> TokenizeParams:
        """Avoid a second start token if the text has one, as a chat's does and a prompt may."""
        text, start = prompt.get("prompt"), self.tokenizer and self.tokenizer.bos_token
        has_start = isinstance(text, str) and start and text.startswith(start)
        return replace(params, add_special_tokens=False) if has_start else params

    def process_for_engine(self, prompt: Any, *args: Any, **kwargs: Any) -> Any:
        self._check_text_only(prompt, kwargs)
        return super().process_for_engine(prompt, *args, **kwargs | self._cache_settings)

    async def process_for_engine_async(self, prompt: Any, *args: Any, **kwargs: Any) -> Any:
        self._check_text_only(prompt, kwargs)
        kwargs |= self._cache_settings
        prompt = await self._prepared(prompt, kwargs.get("skip_mm_cache", False))
        return await super().process_for_engine_async(prompt, *args, **kwargs)

    async def _prepared(self, prompt: Any, has_own_cache: bool) -> Any:
        """Decode, hash and cut the prompt's pictures in our pool. vLLM would use one thread."""
        data = prompt.get("multi_modal_data") or {}
        pictures, processor = pictures_in(data.get("image")), self.mm_processor
        if not (pictures and isinstance(processor, Processor)) or "prompt_embeds" in prompt:
            return prompt
        processor.info.validate_num_items("image", len(pictures))
        processor.check_placeholders(prompt["prompt_token_ids"], len(pictures))
        given = processor.options_for(prompt.get("mm_processor_kwargs") or {}, len(pictures))
        options = processor.info.options.updated(given)
        cache = self._mm_processor_only_cache if has_own_cache else self.mm_processor_cache

        def is_cached(key: str) -> bool:
            return cache is not None and cache.is_cached_item(key)

        def prepare(picture: object) -> object:
            return None if picture is None else processor.prepare(picture, options, is_cached)

        images = await self._pool.run(
            lambda: sum(map(count_pixels, pictures)), lambda: list(map(prepare, pictures))
        )
        return {**prompt, "multi_modal_data": {**data, "image": images}}

    @property
    def _cache_settings(self) -> dict[str, Any]:
        """The settings that cache views in this process, and always send them to the engine.

        vLLM's default cache notes an image as sent once it is processed. If that request is then
        refused or dropped, the next one with the same image fails.
        """
        is_default = self.model_config.get_multimodal_config().mm_processor_cache_type == "lru"
        return {"skip_mm_cache": True} if is_default else {}

    def _read_turn(self, messages: list[Any], params: ChatParams) -> Turn | None:
        """Return the chat's turn, or None if a chat template or embeddings shape the prompt."""
        parts = [part for message in messages for part in message["content"]]
        has_template = params.chat_template or getattr(self.tokenizer, "chat_template", None)
        if has_template or any("prompt_embeds" in (part.get("type"), *part) for part in parts):
            return None
        turn = read_turn(
            [(message.get("role"), message["content"]) for message in messages],
            bool(params.chat_template_kwargs.get("continue_final_message")),
            wording_of(family_of(vars(self.model_config.hf_config))),
        )
        if urls := sum("image_url" in part for part in turn.images):  # Check before fetching.
            self.get_mm_processor().info.validate_num_items("image", urls)
        return turn

    def _rendered(self, turn: Turn, data: Any, uuids: Any) -> tuple[Any, Any]:
        if any(part.get("image_embeds") is not None for part in turn.images):
            require_embeddings(data["image"])
        conversation = [{"role": "user", "content": turn.prompt}]
        if turn.answer:
            conversation.append({"role": "assistant", "content": turn.answer})
        tokenizer = self.get_tokenizer()
        prompt = {"prompt": f"{tokenizer.bos_token}{turn.prompt}{turn.answer}"}
        if data:
            prompt |= {"multi_modal_data": data, "multi_modal_uuids": uuids}
        return conversation, prompt

    def _check_text_only(self, prompt: Any, settings: dict[str, Any]) -> None:
        """Refuse image placeholders in a prompt without images, which the processor never sees."""
        is_only_tokenized = settings.get("skip_mm_cache")
        if not (is_only_tokenized or prompt.get("multi_modal_data") or "prompt_embeds" in prompt):
            image_id = self.get_tokenizer().convert_tokens_to_ids(IMAGE_TOKEN)
            if count := list(prompt.get("prompt_token_ids", ())).count(image_id):
                raise placeholder_error(count, 0)


class PagedRenderer(Renderer, UnlimitedOCR2Renderer):
    """Adds vLLM's check that <PAGE> precedes each image, without which the engine would die."""


def _in_long_form(messages: list[Any]) -> list[Any]:
    return [{**message, "content": parts_of(message)} for message in messages]
