"""Stored files. Each has a row in the database, and its content in `files/ID`."""

import mimetypes
import os
import shutil
import sqlite3
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from vllm_deepseek_ocr.apps.server.database import Database, unusable
from vllm_deepseek_ocr.apps.server.files.signing import SIGNED_FOLDER, file_signed_in
from vllm_deepseek_ocr.apps.server.protocol import HttpError
from vllm_deepseek_ocr.apps.server.settings import ServerSettings

# OpenAI's clients upload a document as user_data.
_UPLOADED = {"ocr": "ocr_input", "batch": "batch_request", "user_data": "ocr_input"}
PURPOSES = tuple(_UPLOADED)
_ABANDONED_SECONDS = 3600  # Content that still has no row after this long was left by a crash.
_ANY_ID = "????????-????-????-????-????????????"
_ANY_TYPE = "application/octet-stream"
_JOB_INPUTS = "jobs, json_each(input_files) WHERE completed_at IS NULL"
_WAITING_JOB = "SELECT job FROM waiting WHERE document = files.id"
# The SQL condition for a file that has not expired, or that a job still needs.
CURRENT = (
    f"(expires_at > :now OR EXISTS ({_WAITING_JOB}) OR id IN (SELECT value FROM {_JOB_INPUTS}))"
)


@dataclass(frozen=True)
class StoredFile:
    id: str
    filename: str
    purpose: str
    sample_type: str
    bytes: int
    created_at: int
    expires_at: int
    mimetype: str | None = None  # The type that the client stated, if any.

    def as_json(self) -> dict[str, Any]:
        source = "upload" if self.sample_type in _UPLOADED.values() else "mistral"
        fixed = {
            "object": "file",
            "visibility": "workspace",
            "deleted": False,
            "status": "processed",
        }
        return asdict(self) | fixed | {"source": source, "mimetype": self._known_type()}

    def _known_type(self) -> str:
        if self.purpose == "batch":
            return "application/jsonl"
        if self.mimetype and self.mimetype != _ANY_TYPE:
            return self.mimetype
        return mimetypes.guess_type(f"./{self.filename}")[0] or _ANY_TYPE


class FileStore:
    """Adds, finds and deletes stored files. Every method blocks."""

    def __init__(self, database: Database, settings: ServerSettings) -> None:
        self.database, self._settings = database, settings
        self._folder = database.folder / "files"

    def path(self, file_id: str) -> Path:
        """Return the path of a file's content. Never pass an id straight from a client."""
        return self._folder / file_id

    def size_of(self, file_id: str) -> int:
        """Return the size of a file's content on disk, or 0 if somebody has removed it."""
        path = self.path(file_id)
        return path.stat().st_size if path.exists() else 0

    def results(self, file_id: str) -> Path:
        """Return the folder of the upload page's results for a file. It is deleted with it."""
        return self.database.folder / "results" / file_id

    def note_results(self, file_id: str) -> None:
        """Record the size of a file's results, which counts against --max-storage-gb."""
        size = 0
        for path in self.results(file_id).rglob("*"):
            with suppress(FileNotFoundError):
                size += path.stat().st_size
        with self.database.writing() as db:
            query = "REPLACE INTO results SELECT id, ? FROM files WHERE id = ?"
            if not db.execute(query, [size, file_id]).rowcount:  # It was deleted meanwhile.
                self._remove(db, file_id)

    def add(
        self,
        content: BinaryIO,
        name: str,
        purpose: str,
        hours: float | None,
        mimetype: str | None = None,
    ) -> StoredFile:
        size = content.seek(0, os.SEEK_END)
        content.seek(0)
        with self.database.reading() as db:
            self.check_room(db, size)
        file = self.describe(str(uuid.uuid4()), name, purpose, _UPLOADED[purpose], size, hours)
        file = replace(file, mimetype=mimetype)
        try:
            self.append(file.id, 0, content)
            with self.database.writing() as db:
                self.check_room(db, size)
                insert(db, file)
        except Exception as error:
            self.path(file.id).unlink(missing_ok=True)
            raise unusable(error) if isinstance(error, OSError) else error from None
        return file

    def describe(
        self, id: str, name: str, purpose: str, kind: str, size: int, hours: float | None = None
    ) -> StoredFile:
        now, longest = int(time.time()), self._settings.keep_days * 24
        expiry = now + round(min(hours or longest, longest) * 3600)
        return StoredFile(id, name, purpose, kind, size, now, expiry)

    def append(self, file_id: str, start: int, content: BinaryIO) -> int:
        """Replace the file's content from `start` on, sync it to disk, and return its new size."""
        for folder in (self._folder, self.results("")):
            folder.mkdir(mode=0o700, exist_ok=True)
        try:
            with self.path(file_id).open("ab") as file:
                file.truncate(start)
                shutil.copyfileobj(content, file)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):  # Free the space, since even deleting a file needs some.
                os.truncate(self.path(file_id), start)
            raise
        if start == 0:
            os.fsync(listing := os.open(self._folder, os.O_RDONLY))
            os.close(listing)
        return self.path(file_id).stat().st_size

    def check_room(self, db: sqlite3.Connection, size: int) -> None:
        """Raise unless `size` more bytes fit. Jobs' output counts, but is itself never refused."""
        [used] = db.execute(
            "SELECT (SELECT total(bytes) FROM files) + (SELECT total(bytes) FROM results) + "
            "(SELECT total(bytes) FROM pages) + "
            "(SELECT total(output_bytes + error_bytes) FROM jobs WHERE completed_at IS NULL)"
        ).fetchone()
        if used + size > (most := self._settings.max_storage_gb) * 2**30:
            message = f"The server keeps at most {most:g} GB (--max-storage-gb). Delete some files."
            raise HttpError(message, 507)

    def get(self, file_id: str) -> StoredFile:
        with self.database.reading() as db:
            return find(db, file_id)

    def signed_in(self, url: str) -> str | None:
        """Return the file id in a URL that this server signed, or None for any other URL."""
        if SIGNED_FOLDER in url and self.database.exists():
            return file_signed_in(self.database.secret(), url, time.time())
        return None

    def copy(self, file_id: str, to: Path) -> StoredFile:
        """Copy a file's content, so that deleting the file cannot break a request that reads it."""
        file = self.get(file_id)
        try:
            source = self.path(file.id).open("rb")
        except FileNotFoundError:
            raise no_such_file(file_id) from None
        with source, to.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        return file

    def newest_first(self) -> Sequence[StoredFile]:
        with self.database.reading() as db:
            query = f"SELECT * FROM files WHERE {CURRENT} ORDER BY rowid DESC"
            return [StoredFile(*row) for row in db.execute(query, {"now": time.time()})]

    def delete(self, file_id: str) -> None:
        with self.database.writing() as db:
            file = find(db, file_id)
            job_reading_file = f"SELECT jobs.id FROM {_JOB_INPUTS} AND value = files.id"
            query = (
                f"SELECT coalesce(({_WAITING_JOB}), ({job_reading_file})) FROM files WHERE id = ?"
            )
            if job_id := db.execute(query, [file.id]).fetchone()[0]:
                message = f"Job {job_id} still needs this file. Wait for it, or cancel it."
                raise HttpError(message, 409, "file_id")
            self._remove(db, file.id)

    def _remove(self, db: sqlite3.Connection, file_id: str) -> None:
        """Delete a file's content and then its rows, since a full disk blocks database writes."""
        self.path(file_id).unlink(missing_ok=True)
        shutil.rmtree(self.results(file_id), ignore_errors=True)
        self.remove_pages(db, "file = ?", file_id)
        db.execute("DELETE FROM files WHERE id = ?", [file_id])
        db.execute("DELETE FROM results WHERE file = ?", [file_id])

    def remove_pages(self, db: sqlite3.Connection, condition: str, *values: object) -> None:
        """Delete the jobs' kept pages that meet an SQL condition."""
        for [page_id] in db.execute(f"SELECT id FROM pages WHERE {condition}", values):
            self.path(page_id).unlink(missing_ok=True)
        db.execute(f"DELETE FROM pages WHERE {condition}", values)

    def remove_old(self) -> None:
        with self.database.writing() as db:
            now = time.time()
            old = db.execute(f"SELECT id FROM files WHERE NOT {CURRENT}", {"now": now}).fetchall()
            for [file_id] in old:
                self._remove(db, file_id)
            rows = db.execute(
                "SELECT id, NULL FROM files UNION ALL SELECT id, NULL FROM pages UNION ALL "
                "SELECT output_file, error_file FROM jobs WHERE completed_at IS NULL"
            )
            known = {file_id for row in rows for file_id in row}
            for path in (*self._folder.glob(_ANY_ID), *self.results("").glob(_ANY_ID)):
                if path.name not in known and path.stat().st_mtime < now - _ABANDONED_SECONDS:
                    self._remove(db, path.name)


def insert(db: sqlite3.Connection, file: StoredFile) -> None:
    db.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)", astuple(file))


def find(db: sqlite3.Connection, file_id: str) -> StoredFile:
    query = f"SELECT * FROM files WHERE id = :id AND {CURRENT}"
    if row := db.execute(query, {"id": file_id, "now": time.time()}).fetchone():
        return StoredFile(*row)
    raise no_such_file(file_id)


def no_such_file(file_id: str) -> HttpError:
    message = f"There is no file {file_id[:100]!a}. It may have expired."
    return HttpError(message, 404, "file_id", "expired")
