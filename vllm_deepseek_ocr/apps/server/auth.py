"""Who may use the service.

With --api-key, every route needs the key. vLLM itself asks for it only under a few prefixes.
Without one, stored documents are kept from other machines and from other web sites.
"""

from argparse import Namespace
from collections.abc import Awaitable
from ipaddress import ip_address

from fastapi import FastAPI, Request
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send
from vllm import envs
from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware

from vllm_deepseek_ocr.apps.server.files.signing import SIGNED_FOLDER
from vllm_deepseek_ocr.apps.server.protocol import HttpError

# These need no key, as probes, Prometheus and a browser that opens a page cannot send one.
OPEN_PATHS = ("/health", "/ping", "/metrics", "/docs", "/openapi.json", "/ocr")
# Nor do the scripts of /docs (with --enable-offline-docs), or signed URLs.
_OPEN_FOLDERS = ("/static/", SIGNED_FOLDER)
_SITE = "sec-fetch-site"


def _keys(args: Namespace) -> list[str]:
    return list(filter(None, args.api_key or [envs.VLLM_API_KEY]))


def is_for_this_machine(args: Namespace) -> bool:
    """Whether the user gave neither a key nor an address to listen on."""
    return not (_keys(args) or getattr(args, "ocr_given_host", args.host) or args.uds)


def require_key(app: FastAPI) -> None:
    if keys := _keys(app.state.args):
        app.add_middleware(_KeyForEveryRoute, tokens=keys)


async def refuse_strangers(http: Request) -> None:
    """Guard a route to stored documents on a server that has no key.

    Listening on loopback is not enough: vLLM's CORS settings admit any web site, a site can point
    its own name at 127.0.0.1 (DNS rebinding), and plain `vllm serve` listens on every address.
    """
    args = http.app.state.args
    if _keys(args) or _is_open(http.scope):
        return
    hosts = http.client and http.client.host, http.url.hostname
    if is_for_this_machine(args) and not all(map(_is_this_machine, hosts)):
        advice = "Use localhost, or start the server with --api-key or --host."
        raise HttpError(f"Stored documents are for the server's own machine. {advice}", 403)
    # A proxy may change the Host header, so the browser's Sec-Fetch-Site header counts too.
    origin, own = http.headers.get("origin"), f"//{http.headers.get('host')}"
    is_own = not origin or origin.endswith(own) or http.headers.get(_SITE) == "same-origin"
    if not is_own and origin not in args.allowed_origins:
        advice = "Start the server with --api-key, or name that site in --allowed-origins."
        raise HttpError(f"Stored documents are not for other web sites. {advice}", 403)


def _is_this_machine(host: str | None) -> bool:
    try:
        address = ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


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
