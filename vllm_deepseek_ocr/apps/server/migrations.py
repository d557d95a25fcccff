"""The steps that bring the database in --data-dir from each format to the next.

A new database goes through them all. Never change a step that has been released.
"""

import secrets
import sqlite3
from pathlib import Path

from vllm_deepseek_ocr.apps.server.jobs.lines import document_at

_FIRST_TABLES = (
    "CREATE TABLE secret (value BLOB NOT NULL)",
    "CREATE TABLE results (file TEXT PRIMARY KEY, bytes INTEGER)",  # Those of the upload page.
    """CREATE TABLE files (
        id TEXT PRIMARY KEY, filename TEXT, purpose TEXT, sample_type TEXT,
        bytes INTEGER, created_at INTEGER, expires_at INTEGER
    )""",
    # An output counts only as far as its `_bytes`. What lies beyond was cut off by a crash.
    """CREATE TABLE jobs (
        id TEXT PRIMARY KEY, model TEXT, metadata TEXT, input_files TEXT, status TEXT,
        created_at INTEGER, started_at INTEGER, completed_at INTEGER, deadline REAL,
        total INTEGER, succeeded INTEGER DEFAULT 0, failed INTEGER DEFAULT 0,
        output_file TEXT, output_bytes INTEGER DEFAULT 0,
        error_file TEXT, error_bytes INTEGER DEFAULT 0
    )""",
    # A row for each request that has no answer yet. `start` is where its line begins in the file.
    """CREATE TABLE waiting (
        job TEXT, number INTEGER, file TEXT, start INTEGER, PRIMARY KEY (job, number)
    ) WITHOUT ROWID""",
)
_SECOND_CHANGES = (
    "ALTER TABLE files ADD COLUMN mimetype TEXT",  # If the upload stated one.
    "ALTER TABLE waiting ADD COLUMN document TEXT",  # The stored file that the request names.
    "CREATE INDEX waiting_by_document ON waiting (document) WHERE document IS NOT NULL",
    # A row for each page that was read for a request which has no answer. `job` and `number` are
    # that request's, `file` is the stored file that it goes with, and `id` names its content.
    """CREATE TABLE pages (
        id TEXT PRIMARY KEY, key TEXT, page INTEGER, bytes INTEGER,
        job TEXT, number INTEGER, file TEXT
    )""",
    "CREATE INDEX pages_by_key ON pages (key)",
    "CREATE INDEX pages_by_request ON pages (job, number)",
    "CREATE INDEX pages_by_file ON pages (file)",
)


def _to_format_1(db: sqlite3.Connection, folder: Path) -> None:
    for statement in _FIRST_TABLES:
        db.execute(statement)
    db.execute("INSERT INTO secret VALUES (?)", [secrets.token_bytes(32)])


def _to_format_2(db: sqlite3.Connection, folder: Path) -> None:
    """Add kept pages, and record the stored document that each waiting request refers to."""
    for statement in _SECOND_CHANGES:
        db.execute(statement)
    [secret] = db.execute("SELECT value FROM secret").fetchone()

    def named(file_id: str, start: int, created_at: int) -> str | None:
        try:
            with (folder / "files" / file_id).open("rb") as file:
                return document_at(file, start, secret, created_at)
        except OSError:  # The request gets that error when its turn comes.
            return None

    db.create_function("named", 3, named, deterministic=True)
    db.execute(
        "UPDATE waiting SET document = (SELECT files.id FROM jobs, files WHERE jobs.id = job "
        "AND files.id = named(file, start, jobs.created_at) AND expires_at > jobs.created_at)"
    )


MIGRATIONS = (_to_format_1, _to_format_2)
