"""Takes the chat and Responses requests that have a file, and leaves the others to vLLM."""

from collections import deque

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from vllm.entrypoints.serve.utils.api_utils import load_aware_call

from vllm_deepseek_ocr.apps.server.chat.answers import Answer, ChatAnswer, ResponsesAnswer
from vllm_deepseek_ocr.apps.server.chat.parsing import SIGN_OF_FILE
from vllm_deepseek_ocr.apps.server.chat.reply import NoFileError, Reply
from vllm_deepseek_ocr.apps.server.service import Service

_ANSWERS: dict[str, type[Answer]] = {
    "/v1/chat/completions": ChatAnswer,
    "/v1/responses": ResponsesAnswer,
}
_OVERLAP = 256  # A sign may begin this many bytes before the chunk in which it ends.


class FileChats:
    """ASGI middleware. It must be the innermost, so that the key check and metrics come first.

    It looks through a body as it arrives, and stops at the first sign of a file. So a file is
    admitted, limited and written to disk like any other upload, and other bodies are not parsed.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (kind := _answer_for(scope)):
            return await self._app(scope, receive, send)
        seen: deque[Message] = deque()

        async def receive_again() -> Message:
            return seen.popleft() if seen else await receive()

        if await _may_have_file(receive, seen):
            reply = await _reply(kind, raw_request=Request(scope))
            try:
                return await reply(scope, receive_again, send)
            except NoFileError as error:
                seen.append({"type": "http.request", "body": error.body})
        await self._app(scope, receive_again, send)


def _answer_for(scope: Scope) -> type[Answer] | None:
    if scope.get("method") != "POST" or not isinstance(scope["app"].state.ocr, Service):
        return None
    path = scope["path"]
    return _ANSWERS.get(path) or _ANSWERS.get(path.removeprefix(scope.get("root_path", "")))


async def _may_have_file(receive: Receive, seen: deque[Message]) -> bool:
    """Receive a body into `seen`, up to its end or the first sign of a file."""
    latest = b""
    while True:
        seen.append(message := await receive())
        latest = latest[-_OVERLAP:] + message.get("body", b"")
        if b'"' in latest and SIGN_OF_FILE.search(latest):  # The first test is far quicker.
            return True
        if not message.get("more_body"):
            return False


@load_aware_call
async def _reply(kind: type[Answer], raw_request: Request) -> Response:
    return Reply(raw_request.app.state.ocr, kind)
