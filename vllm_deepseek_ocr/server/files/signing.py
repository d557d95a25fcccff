"""URLs that let their holder download one file for a time, without the key."""

import hmac
import re
import time
from contextlib import suppress
from urllib.parse import urlsplit

from vllm_deepseek_ocr.server.database import Database
from vllm_deepseek_ocr.server.errors import HttpError

# Not below /v1, where vLLM itself asks for the key.
SIGNED_FOLDER = "/signed/"
_TOKEN = re.compile(r"(([0-9a-f-]{36})\.([0-9]{1,12}))\.([0-9a-f]{64})")


def signed_path(database: Database, file_id: str, hours: float) -> str:
    claim = f"{file_id}.{int(time.time() + hours * 3600)}"
    return f"{SIGNED_FOLDER}{claim}.{_signature(database, claim)}"


def file_signed_in(database: Database, url: str) -> str | None:
    """None unless we signed it. The host may be any, since proxies give a server many names."""
    match = None
    with suppress(ValueError):
        match = _TOKEN.fullmatch(urlsplit(url).path.rpartition(SIGNED_FOLDER)[2])
    if not (match and database.exists()):
        return None
    claim, file_id, expiry, signature = match.groups()
    if not hmac.compare_digest(signature, _signature(database, claim)):
        return None
    if int(expiry) <= time.time():
        raise HttpError("This signed URL has expired. Ask for a new one.", 403)
    return file_id


def _signature(database: Database, claim: str) -> str:
    with database.reading() as db:
        [secret] = db.execute("SELECT value FROM secret").fetchone()
    return hmac.new(secret, claim.encode(), "sha256").hexdigest()
