"""With --api-key, every route needs the key. vLLM itself asks for it only under a few prefixes."""

from collections.abc import Awaitable

from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send
from vllm import envs
from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware

from vllm_deepseek_ocr.server.files.signing import SIGNED_FOLDER

# For probes, Prometheus, the API's description and the upload page, which cannot be sent a key.
OPEN_PATHS = ("/health", "/ping", "/metrics", "/docs", "/openapi.json", "/ocr")
# The scripts of /docs, with --enable-offline-docs, and files whose URLs are their own proof.
_OPEN_FOLDERS = ("/static/", SIGNED_FOLDER)


def require_key(app: FastAPI) -> None:
    if keys := list(filter(None, app.state.args.api_key or [envs.VLLM_API_KEY])):
        app.add_middleware(_KeyForEveryRoute, tokens=keys)


class _KeyForEveryRoute(AuthenticationMiddleware):
    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if (
            scope["type"] == "lifespan"
            or _is_open(scope)
            or self.verify_token(Headers(scope=scope))
        ):
            return self.app(scope, receive, send)
        return JSONResponse({"error": "Unauthorized"}, 401)(scope, receive, send)


def _is_open(scope: Scope) -> bool:
    path: str = scope["path"]
    if path.startswith(f"{(root := scope.get('root_path', ''))}/"):
        path = path.removeprefix(root)
    return path.removesuffix("/") in OPEN_PATHS or path.startswith(_OPEN_FOLDERS)
