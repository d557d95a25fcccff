"""The upload page's routes, and the page itself, which is served as one file."""

from functools import cache
from importlib import resources

import jinja2
from fastapi import APIRouter, Response
from markupsafe import Markup
from starlette.responses import HTMLResponse

from vllm_deepseek_ocr.apps.server.dependencies import OurService
from vllm_deepseek_ocr.apps.server.upload_page.handlers import Correction, Download, Reading
from vllm_deepseek_ocr.documents.formats.catalog import FORMATS
from vllm_deepseek_ocr.documents.formats.review.page import own_file, policy, review_script

router = APIRouter(prefix="/ocr", include_in_schema=False)


@router.get("")
def page() -> HTMLResponse:
    html, rules = _page()
    return HTMLResponse(html, headers={"content-security-policy": rules})


@router.post("/{file_id}/pages")
async def read(service: OurService) -> Response:
    return Reading(service)


@router.put("/{file_id}/corrections")
async def correct(service: OurService) -> Response:
    return Correction(service)


@router.get("/{file_id}/{format}")
async def download(service: OurService) -> Response:
    return Download(service)


@cache
def _page() -> tuple[str, str]:
    """Return the page and its security policy, which also covers a review page in its frame."""
    template, style, script = (
        resources.files(__package__).joinpath(f"upload.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    script = own_file("changes.js") + Markup(script)
    html = jinja2.Template(template, autoescape=True).render(
        style=own_file("common.css") + Markup(style), script=script, formats=FORMATS.values()
    )
    others = "connect-src 'self'; frame-src blob:; frame-ancestors 'self'"
    return html, f"{policy(script, review_script())}; {others}"
