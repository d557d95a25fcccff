"""Logs a line for each request, with the id that its response carries."""

import logging
import re
import time
import uuid

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vllm_deepseek_ocr.apps.server.files.signing import SIGNED_FOLDER

logger = logging.getLogger(__name__)

_HEADER = "x-request-id"
_PLAIN_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_SIGNATURE = re.compile(rf"({SIGNED_FOLDER}[^.]*)\..*")
_PROBES = ("/health", "/ping", "/metrics", "/load")


class RequestLog:
    """ASGI middleware. It logs no body, header or query, as they could hold text or the API key."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        logging.getLogger("uvicorn.access").addFilter(_has_no_signature)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get(_HEADER, "")
        request_id = given if _PLAIN_ID.fullmatch(given) else uuid.uuid4().hex
        status, began = 500, time.monotonic()

        async def send_with_id(message: Message) -> None:
            nonlocal status, request_id
            if message["type"] == "http.response.start":
                status = message["status"]
                request_id = MutableHeaders(scope=message).setdefault(_HEADER, request_id)
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            path = _SIGNATURE.sub(r"\1", scope["path"][:200])
            logger.log(
                logging.DEBUG if path.endswith(_PROBES) else logging.INFO,
                "Request %s: %s %s, %d in %.2f s.",
                *(request_id[:128], scope["method"], path, status, time.monotonic() - began),
            )


def _has_no_signature(record: logging.LogRecord) -> bool:
    return SIGNED_FOLDER not in record.getMessage()
