"""First contact with a server, so that a wrong URL, key or model name fails before any work."""

import os
from typing import Any
from urllib.parse import urlsplit

import openai

from vllm_deepseek_ocr.engines.remote import RemoteEngine, describe
from vllm_deepseek_ocr.errors import EngineError
from vllm_deepseek_ocr.readers.choice import DEFAULT_MODEL

_CONNECT_SECONDS = 5
_URL_HINT = "The URL should look like http://host:8000/v1."


async def connect(url: str, api_key: str | None, model: str | None, timeout: float) -> RemoteEngine:
    # Never OPENAI_API_KEY, which the client would otherwise send to anyone's server.
    key = (api_key or os.environ.get("VLLM_API_KEY") or "").strip() or "none"
    if not (key.isascii() and key.isprintable()):
        raise EngineError("The API key has characters that no HTTP header can hold.")
    try:
        address = urlsplit(url)
        shown = address._replace(netloc=address.netloc.rpartition("@")[2], query="").geturl()
        limits = openai.Timeout(None, connect=_CONNECT_SECONDS)
        client = openai.AsyncOpenAI(base_url=url, api_key=key, timeout=limits, max_retries=0)
    except Exception as error:  # The HTTP client has its own class for a malformed URL.
        raise EngineError(f"The server's URL is not valid ({error}). {_URL_HINT}") from None
    try:
        served = await _served_models(client, shown)
        model = _chosen(model, list(served), shown)
    except BaseException:
        await client.close()
        raise
    return RemoteEngine(client, model, served.get(model, ""), timeout)


async def _served_models(client: openai.AsyncOpenAI, url: str) -> dict[str, str]:
    try:
        patient = client.with_options(timeout=_CONNECT_SECONDS, max_retries=2)
        listing: Any = await patient.get("/models", cast_to=object)
        named = (entry for entry in listing["data"] if isinstance(entry.get("id"), str))
        return {entry["id"]: str(entry.get("root") or "") for entry in named if entry["id"]}
    except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
        raise EngineError(
            f"{url} refused the API key ({describe(error)}). Set --api-key or VLLM_API_KEY."
        ) from None
    except Exception as error:
        raise EngineError(
            f"Cannot list the models at {url} ({describe(error)}). {_URL_HINT}"
        ) from None


def _chosen(model: str | None, served: list[str], url: str) -> str:
    if model is None and len(served) == 1:
        return served[0]
    if not served:
        if model is None:
            raise EngineError(f"{url} does not name its model. Give the name with --model.")
        return model
    if (model := model or DEFAULT_MODEL) not in served:
        raise EngineError(f"{url} has no model {model}. It has: {', '.join(served)}.")
    return model
