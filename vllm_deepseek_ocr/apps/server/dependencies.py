"""FastAPI dependencies and helpers that the routes share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import Depends, Request
from pydantic import BaseModel, Field
from starlette.responses import Response

from vllm_deepseek_ocr.apps.server.admission import Ticket
from vllm_deepseek_ocr.apps.server.protocol import CLIENT_LEFT, HttpError, as_bytes, as_http_error
from vllm_deepseek_ocr.apps.server.service import Service


async def service_of(http: Request) -> Service:
    if isinstance(service := http.app.state.ocr, HttpError):
        raise HttpError(service.message, service.status)
    return service


OurService = Annotated[Service, Depends(service_of)]


async def error_response(_: Request, error: Exception) -> Response:
    if not isinstance(error, HttpError):
        return Response(status_code=CLIENT_LEFT)
    return Response(as_bytes(error.as_json()), error.status, error.headers, "application/json")


def check_query(http: Request, *known: str) -> None:
    """Refuse any query parameter that is not in `known`. FastAPI would ignore it silently."""
    for name in http.query_params:
        if name not in known:
            raise HttpError(f"{name[:100]}: This parameter is not supported.", field=name[:100])


def query_of(*known: str) -> list[Any]:
    """Return the dependencies of a route that takes these query parameters and no others."""

    async def check(http: Request) -> None:
        check_query(http, *known)

    return [Depends(check)]


@contextmanager
def ticket_for(http: Request, service: Service) -> Iterator[Ticket]:
    """Admit a request that uploads or reads a document. Each counts against --max-documents."""
    try:
        with service.admission.ticket(http.client.host if http.client else "") as ticket:
            yield ticket
    except OSError as error:
        raise as_http_error(error) from None


class Listing(BaseModel):
    page: int = Field(0, ge=0)
    page_size: int = Field(100, ge=1, le=1000)

    def page_of(self, items: Iterable[dict[str, Any]]) -> dict[str, Any]:
        found, start = list(items), self.page * self.page_size
        data = found[start : start + self.page_size]
        has_more = start + len(data) < len(found)  # Without this, OpenAI's client asks for more.
        return {"object": "list", "data": data, "total": len(found), "has_more": has_more}


def described_body(fields: type[BaseModel], with_file: bool = False) -> dict[str, Any]:
    """Describe a body for /docs. FastAPI would load a body declared as a parameter into memory."""
    schema = fields.model_json_schema()
    if with_file:
        schema["properties"]["file"] = {"type": "string", "format": "binary"}
    kind = "multipart/form-data" if with_file else "application/json"
    return {"requestBody": {"required": True, "content": {kind: {"schema": schema}}}}
