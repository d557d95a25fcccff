"""Signed URLs, which let anybody download one file for a limited time without the API key."""

import hmac
import re
import time
from contextlib import suppress
from urllib.parse import urlsplit

from vllm_deepseek_ocr.apps.server.protocol import HttpError

# Not below /v1, where vLLM itself asks for the key.
SIGNED_FOLDER = "/signed/"
FILE_ID = "[0-9a-f-]{36}"
_TOKEN = re.compile(rf"(({FILE_ID})\.([0-9]{{1,12}}))\.([0-9a-f]{{64}})")


def signed_path(secret: bytes, file_id: str, hours: float) -> str:
    claim = f"{file_id}.{int(time.time() + hours * 3600)}"
    return f"{SIGNED_FOLDER}{claim}.{_signature(secret, claim)}"


def file_signed_in(secret: bytes, url: str, when: float) -> str | None:
    """Return the file id in a URL that we signed, or None. Raise if it had expired by `when`.

    The URL's host is ignored, since proxies give a server many names.
    """
    match = None
    if SIGNED_FOLDER in url:
        with suppress(ValueError):
            match = _TOKEN.fullmatch(urlsplit(url).path.rpartition(SIGNED_FOLDER)[2])
    if not match:
        return None
    claim, file_id, expiry, signature = match.groups()
    if not hmac.compare_digest(signature, _signature(secret, claim)):
        return None
    if int(expiry) <= when:
        raise HttpError("This signed URL has expired. Ask for a new one.", 403)
    return file_id


def _signature(secret: bytes, claim: str) -> str:
    return hmac.new(secret, claim.encode(), "sha256").hexdigest()
