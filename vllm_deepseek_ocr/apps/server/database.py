"""The SQLite database in --data-dir. It is made on first use, so /v1/ocr alone writes nothing."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from vllm_deepseek_ocr.apps.server.jobs.lines import document_at
from vllm_deepseek_ocr.apps.server.protocol import HttpError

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
UNUSABLE = 507  # The HTTP status for any failure to use --data-dir.
_BUSY_SECONDS = 60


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


# Each step leads to the next format, and a new database takes them all. Released steps are fixed.
MIGRATIONS = (_to_format_1, _to_format_2)
FORMAT_VERSION = len(MIGRATIONS)


class Database:
    """Blocking access to the database, safe from any thread or API server process."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / "state.sqlite"

    def exists(self) -> bool:
        try:
            return self._path.exists()
        except OSError:
            return False

    def secret(self) -> bytes:
        """Return the key that signs this folder's URLs."""
        with self.reading() as db:
            return bytes(db.execute("SELECT value FROM secret").fetchone()[0])

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        """Return a transaction that excludes other writers, and is rolled back on an error."""
        return self._transaction("BEGIN IMMEDIATE")

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, _BUSY_SECONDS, isolation_level=None)) as db:
                db.row_factory = sqlite3.Row
                _migrate(db, self._path)
                with db:
                    db.execute(begin)
                    yield db
        except (sqlite3.DatabaseError, OSError) as error:
            raise unusable(error) from error


def unusable(error: Exception) -> HttpError:
    cause = getattr(error, "strerror", None) or error
    return HttpError(f"The server cannot use its --data-dir: {cause}.", UNUSABLE, fault="disk")


def _migrate(db: sqlite3.Connection, path: Path) -> None:
    if (version := _version(db)) > FORMAT_VERSION:
        raise sqlite3.DatabaseError(
            f"it has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade"
        )
    if version < FORMAT_VERSION:
        path.chmod(0o600)
        with db:
            db.execute("BEGIN IMMEDIATE")
            for migrate in MIGRATIONS[_version(db) :]:  # Another process may have come first.
                migrate(db, path.parent)
                db.execute(f"PRAGMA user_version = {_version(db) + 1}")


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])
