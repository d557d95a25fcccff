"""Fetching a chat's images through vLLM's connector, which enforces the operator's allow-lists."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vllm import envs
from vllm.config import ModelConfig
from vllm.exceptions import VLLMClientError
from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY, ImageMediaIO, MediaWithBytes
from vllm.renderers.chat_utils import MultiModalItemTracker

from vllm_deepseek_ocr.core.imaging.files import open_image
from vllm_deepseek_ocr.core.imaging.pictures import decode_base64
from vllm_deepseek_ocr.inference.model.chat import Part


class _HeaderOnly(ImageMediaIO):
    """Leaves decoding to the processor, so that waiting requests hold only their files."""

    def load_bytes(self, data: bytes) -> Any:
        settings = {"rgba_background_color": self.rgba_background_color}
        return MediaWithBytes(open_image(data), data, settings)

    def load_base64(self, media_type: str, data: str) -> Any:
        return self.load_bytes(decode_base64(data))


class Fetcher:
    """Turns one request's `image_url` parts into `image_pil` parts, and leaves the others."""

    def __init__(self, model_config: ModelConfig, media_io_kwargs: dict[str, Any] | None) -> None:
        self.reader = _HeaderOnly(**(media_io_kwargs or {}).get("image", {}))
        self.connector = MEDIA_CONNECTOR_REGISTRY.load(
            envs.VLLM_MEDIA_CONNECTOR,
            media_io_kwargs=media_io_kwargs,
            allowed_local_media_path=model_config.allowed_local_media_path,
            allowed_media_domains=model_config.allowed_media_domains,
            download_budget=MultiModalItemTracker(model_config).download_budget,
        )
        self.timeout = envs.VLLM_IMAGE_FETCH_TIMEOUT

    def fetch(self, part: Part) -> Part:
        if not (url := _url(part)):
            return part
        with _refusing_failed_fetch():
            image = self.connector.load_from_url(url, self.reader, fetch_timeout=self.timeout)
        return {"image_pil": image, "uuid": part.get("uuid")}

    async def fetch_async(self, part: Part) -> Part:
        if not (url := _url(part)):
            return part
        with _refusing_failed_fetch():
            load = self.connector.load_from_url_async
            image = await load(url, self.reader, fetch_timeout=self.timeout)
        return {"image_pil": image, "uuid": part.get("uuid")}


@contextmanager
def _refusing_failed_fetch() -> Iterator[None]:
    """vLLM would answer some of these with a 500, which clients retry in vain."""
    try:
        yield
    except ValueError:
        raise
    except Exception as error:
        raise ValueError(
            f"The image could not be loaded ({str(error) or type(error).__name__}). "
            "Check its URL, or send it as a data:image/png;base64,... URL."
        ) from error


@contextmanager
def refusing_bad_parts() -> Iterator[None]:
    """For vLLM's parsing of the fetched parts, which is where it decodes embeddings."""
    try:
        yield
    except VLLMClientError as error:
        raise ValueError(str(error)) from error
    except Exception as error:
        raise ValueError(
            f"An image part could not be loaded: {error} An image_pil part takes a PIL image, "
            "and an image_embeds part the base64 of a torch.save or numpy.save file."
        ) from error


def _url(part: Part) -> str | None:
    if "image_url" not in part:
        return None
    url = part["image_url"]
    url = url.get("url") if isinstance(url, dict) else url
    if not (url and isinstance(url, str)) and (url or part.get("uuid") is None):
        raise ValueError('An image_url part needs a URL: {"image_url": {"url": "data:..."}}.')
    return url
