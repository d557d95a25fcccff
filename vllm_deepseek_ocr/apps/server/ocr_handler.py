"""A request to `/v1/ocr`."""

import tempfile
from functools import partial
from pathlib import Path

from starlette.requests import Request

from vllm_deepseek_ocr.apps.server import upload
from vllm_deepseek_ocr.apps.server.admission import Ticket
from vllm_deepseek_ocr.apps.server.handler import JSON_HEADERS, Handler, while_connected
from vllm_deepseek_ocr.apps.server.request import OcrRequest
from vllm_deepseek_ocr.apps.server.routing import check_query


class OcrHandler(Handler):
    async def serve(self, http: Request, ticket: Ticket) -> None:
        check_query(http)
        request = await upload.receive(http, ticket, self.service.settings, self.service.workers)
        await while_connected(http, self._answer(request, ticket.path))

    async def _answer(self, request: OcrRequest, path: Path) -> None:
        checked = await self.service.check(request, path)
        if request.stream:
            async with self.events():
                await self.service.read(checked, partial(self.send_event, "page"))
            return await self.send_event("done", checked.summary)
        # Collected on disk, since a long document's figures can take gigabytes.
        with tempfile.TemporaryFile(dir=path.parent) as file:
            await self.service.write_json(checked, file)
            file.seek(0)
            await self.send_file(JSON_HEADERS, file)
