"""The templates, style and script beside this file. Templates escape all that they are given."""

import base64
import hashlib
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from vllm_deepseek_ocr.core.schema import encoded


@cache
def macros(name: str) -> Any:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__), "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["json"] = lambda value: encoded(value).decode()
    return environment.get_template(name).module


def own_file(*names: str) -> Markup:
    files = resources.files(__package__)
    return Markup("\n".join(files.joinpath(name).read_text("utf-8") for name in names))


def review_script() -> Markup:
    return own_file("changes.js", "viewer.js", "editor.js")


def policy(*scripts: str) -> str:
    """Nothing is loaded, and no script runs but these."""
    digests = (base64.b64encode(hashlib.sha256(one.encode()).digest()).decode() for one in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests) or "'none'"
    sources = f"img-src data:; style-src 'unsafe-inline'; script-src {allowed}"
    return f"default-src 'none'; base-uri 'none'; form-action 'none'; {sources}"
