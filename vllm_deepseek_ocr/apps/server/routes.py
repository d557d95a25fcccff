"""The endpoint plugin that adds all our routes to vLLM's server, and `/v1/ocr` itself."""

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from starlette.datastructures import State
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect
from vllm.engine.protocol import EngineClient
from vllm.entrypoints.serve.engine.protocol import ErrorResponse
from vllm.entrypoints.serve.utils.api_utils import load_aware_call
from vllm.renderers.chat_utils import load_chat_template

from vllm_deepseek_ocr.apps.server import bodies
from vllm_deepseek_ocr.apps.server.admission import Ticket
from vllm_deepseek_ocr.apps.server.auth import refuse_strangers, require_key
from vllm_deepseek_ocr.apps.server.chat.middleware import FileChats
from vllm_deepseek_ocr.apps.server.database import Database
from vllm_deepseek_ocr.apps.server.dependencies import check_query, error_response, service_of
from vllm_deepseek_ocr.apps.server.files import routes as files
from vllm_deepseek_ocr.apps.server.files.store import FileStore
from vllm_deepseek_ocr.apps.server.handler import JSON_HEADERS, Handler, while_connected
from vllm_deepseek_ocr.apps.server.jobs import routes as jobs
from vllm_deepseek_ocr.apps.server.jobs.runner import JobRunner
from vllm_deepseek_ocr.apps.server.protocol import HttpError, OcrRequest, OcrResponse
from vllm_deepseek_ocr.apps.server.request_log import RequestLog
from vllm_deepseek_ocr.apps.server.service import Service
from vllm_deepseek_ocr.apps.server.settings import ServerSettings
from vllm_deepseek_ocr.apps.server.upload_page import routes as page
from vllm_deepseek_ocr.core import logs
from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.reading.engines.vllm_engine import VllmEngine

_ERRORS = {
    400: "A bad field or document, or too many pages",
    404: "No such model",
    413: "The document is too large",
    429: "Too many documents are under way",
}


class OcrHandler(Handler):
    async def serve(self, http: Request, ticket: Ticket) -> None:
        check_query(http)
        request = await bodies.receive(http, ticket, self.service.settings, self.service.workers)
        if request.document and request.document.file_id:
            await refuse_strangers(http)
        await while_connected(http, self._answer(request, ticket.path))

    async def _answer(self, request: OcrRequest, path: Path) -> None:
        checked = await self.service.check(request, path)
        if request.stream:
            async with self.events():
                await self.service.read(checked, partial(self.send_event, "page"))
            return await self.send_event("done", checked.summary)
        # The answer is collected on disk, since a long document's figures can take gigabytes.
        with tempfile.TemporaryFile(dir=path.parent) as file:
            await self.service.write_json(checked, file)
            file.seek(0)
            await self.send_file(JSON_HEADERS, file)


async def list_models(http: Request) -> dict[str, Any]:
    """Lists vLLM's models, with the extra fields that Mistral's client needs."""
    state = http.app.state
    models = await state.openai_serving_models.show_available_models()
    listing: dict[str, Any] = models.model_dump()
    for card in listing["data"]:
        reads = isinstance(state.ocr, Service) and not card["parent"]  # An adapter has a parent.
        card |= {"type": "base", "capabilities": {"completion_chat": True, "ocr": reads}}
        if card["max_model_len"]:
            card["max_context_length"] = card["max_model_len"]
    return listing


class Routes:
    name = "deepseek_ocr_routes"
    required_tasks = ("generate",)

    def attach_router(self, app: FastAPI) -> None:
        require_key(app)
        app.user_middleware.append(Middleware(FileChats))  # The last in the list is the innermost.
        # Added as --middleware, the log wraps vLLM's own middleware and sees its refusals too.
        log = f"{RequestLog.__module__}.{RequestLog.__name__}"
        app.state.args.middleware = [*app.state.args.middleware, log]
        for error in (HttpError, ClientDisconnect):
            app.add_exception_handler(error, error_response)
        for router in (files.router, jobs.router, page.router):
            app.include_router(router, dependencies=[Depends(refuse_strangers)])
        app.get("/v1/models")(list_models)
        app.post(
            "/v1/ocr",
            summary="Read a PDF or an image",
            response_model=OcrResponse,
            responses={
                code: {"model": ErrorResponse, "description": text}
                for code, text in _ERRORS.items()
            },
            openapi_extra={"requestBody": _request_body()},
        )(ocr)

    async def init_state(self, engine_client: EngineClient, state: State, args: Namespace) -> None:
        names = args.served_model_name or [args.model]
        template = load_chat_template(args.chat_template)
        engine = VllmEngine(engine_client, names[0], chat_template=template, has_many_clients=True)
        # Plain `vllm serve` has no flags of ours.
        logs.configure(getattr(args, "ocr_verbose", False))
        settings = getattr(args, "ocr_settings", ServerSettings())
        store = FileStore(Database(settings.data_folder(args.port)), settings)
        try:
            state.ocr = Service(engine, names, settings, store)
            state.ocr_jobs = JobRunner(state.ocr)
        except UsageError as error:  # Plain `vllm serve`, with a model of no known family.
            state.ocr = HttpError(f"{error} That is a flag of vllm-ocr serve.", 404)


@load_aware_call
async def ocr(raw_request: Request) -> Response:
    """Speaks Mistral's OCR API. With `stream`, the answer is server-sent events: a `page` for each
    page in order, and then `done` or `error`."""
    return OcrHandler(await service_of(raw_request))


def _request_body() -> dict[str, Any]:
    """Describe both kinds of body for /docs, by hand for the same reason as `described_body`."""
    schema = OcrRequest.model_json_schema()
    fields = {name: field for name, field in schema["properties"].items() if name != "document"}
    document = schema["$defs"]["DocumentField"]
    for name in ("document_annotation_format", "bbox_annotation_format"):
        example = {
            "type": "json_schema",
            "json_schema": {"name": "a", "schema": {"type": "object"}},
        }
        fields[name] = {"type": "object", "examples": [example]}
    file = {"type": "string", "format": "binary"}
    content = {
        kind: {"schema": {"type": "object", "required": [name], "properties": {name: own} | fields}}
        for kind, name, own in (
            ("application/json", "document", document),
            ("multipart/form-data", "file", file),
        )
    }
    return {"required": True, "content": content}
