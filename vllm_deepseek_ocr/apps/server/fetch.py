"""Fetches a document by its URL or path, through vLLM's media connector and its allow-lists."""

import asyncio
import os
from pathlib import Path
from typing import Any

import aiohttp
from urllib3.util import parse_url
from vllm import envs
from vllm.config import ModelConfig
from vllm.connections import (
    HTTPConnection,
    HTTPResponseSizeExceededError,
    MediaDownloadSizeExceededError,
)
from vllm.exceptions import VLLMClientError, VLLMValidationError
from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY, MediaIO

from vllm_deepseek_ocr.apps.server.protocol import HttpError, bad_document, too_large

_SECONDS = 120
_DOWNLOADS_AT_ONCE = 4  # The connector holds each in memory until it is whole.


class _NoRedirects(HTTPConnection):
    """A connection that refuses redirects, as only the first URL is checked against the list."""

    async def get_async_response(self, url: str, **settings: Any) -> aiohttp.ClientResponse:
        settings["allow_redirects"] = False
        response = await (await super().get_async_response(url, **settings))
        if 300 <= response.status < 400:
            response.close()
            raise VLLMValidationError("It redirects, which is not followed. Give the final URL.")
        return response


class _Undecoded(MediaIO[bytes | Path]):
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes

    def get_max_bytes(self) -> int:
        return self._max_bytes

    def load_bytes(self, data: bytes) -> bytes:
        return data

    def load_file(self, filepath: Path) -> Path:
        if not os.path.isfile(filepath):
            raise ValueError("There is no such file.")
        return filepath.resolve()

    def load_base64(self, media_type: str, data: str) -> bytes:
        raise ValueError("Data URLs are decoded with the body.")


class Fetcher:
    def __init__(self, model_config: ModelConfig, max_bytes: int) -> None:
        self._config, self._max_bytes = model_config, max_bytes
        self._downloads = asyncio.Semaphore(_DOWNLOADS_AT_ONCE)

    async def fetch(self, url: str, spare: Path) -> Path:
        """Return the path of a local file, or download a remote one to `spare` and return that."""
        url = Path(url).as_uri() if url.startswith("/") else url
        if self._is_local(url):
            return Path(await self._load(url))
        async with self._downloads:
            content = await self._load(url)
            with spare.open("wb") as file:
                await asyncio.to_thread(file.write, content)
        return spare

    def _is_local(self, url: str) -> bool:
        """Whether the URL names a local file. A URL whose domain is not allowed is refused."""
        try:
            address = parse_url(url)
        except ValueError:
            raise bad_document("This is not a valid URL.") from None
        if address.scheme not in ("http", "https", "file"):
            raise bad_document("Give a base64 data URL, an http(s) URL or a file URL.")
        allowed = self._config.allowed_media_domains or ()  # Without a list, vLLM would allow all.
        if address.scheme != "file" and address.host not in allowed:
            raise bad_document(
                f"This server does not fetch from {address.host}. Send the file as a data URL, or "
                "have the operator list that domain in --allowed-media-domains."
            )
        return address.scheme == "file"

    async def _load(self, url: str) -> Any:
        connection = _NoRedirects()  # A new one each time, so users never share cookies.
        connector = MEDIA_CONNECTOR_REGISTRY.load(
            envs.VLLM_MEDIA_CONNECTOR,
            connection=connection,
            allowed_local_media_path=self._config.allowed_local_media_path,
            allowed_media_domains=self._config.allowed_media_domains,
        )
        try:
            async with await connection.get_async_client(), asyncio.timeout(_SECONDS):
                reader = _Undecoded(self._max_bytes)
                return await connector.load_from_url_async(url, reader, fetch_timeout=_SECONDS)
        except TimeoutError:
            raise bad_document(f"It was not fetched in {_SECONDS} s.") from None
        except HTTPResponseSizeExceededError:
            raise too_large(self._max_bytes) from None
        except Exception as error:
            if isinstance(error.__cause__, MediaDownloadSizeExceededError):
                raise HttpError(f"{error.__cause__}.", 413) from None
            # vLLM's own errors would add the name of the chat route's field.
            cause = str(error.args[0] if isinstance(error, VLLMClientError) else error)
            raise bad_document(f"It could not be loaded. {cause[:400]}") from None
