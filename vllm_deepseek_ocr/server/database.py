"""The SQLite database in --data-dir. It is made on first use, so /v1/ocr alone writes nothing."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from vllm_deepseek_ocr.server.errors import HttpError

FORMAT_VERSION = 1
UNUSABLE = 507  # The status for any fault of the folder.
_BUSY_SECONDS = 60
_TABLES = (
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


class Database:
    """Any thread or front end may use it. Its methods block."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / "state.sqlite"

    def exists(self) -> bool:
        try:
            return self._path.exists()
        except OSError:
            return False

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All or nothing, and one writer at a time."""
        with self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, _BUSY_SECONDS, isolation_level=None)) as db:
                db.row_factory = sqlite3.Row
                _prepare(db, self._path)
                with db:
                    db.execute(begin)
                    yield db
        except (sqlite3.DatabaseError, OSError) as error:
            raise unusable(error) from error


def unusable(error: Exception) -> HttpError:
    cause = getattr(error, "strerror", None) or error
    return HttpError(f"The server cannot use its --data-dir: {cause}.", UNUSABLE)


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    if (version := _version(db)) > FORMAT_VERSION:
        raise sqlite3.DatabaseError(
            f"it has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade"
        )
    if version == 0:
        path.chmod(0o600)
        with db:
            db.execute("BEGIN IMMEDIATE")
            if _version(db) == 0:  # Another front end may have come first.
                for table in _TABLES:
                    db.execute(table)
                db.execute("INSERT INTO secret VALUES (?)", [secrets.token_bytes(32)])
                db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])
