"""The SQLite database in --data-dir. It is made on first use, so /v1/ocr alone writes nothing."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from vllm_deepseek_ocr.apps.server.migrations import MIGRATIONS
from vllm_deepseek_ocr.apps.server.protocol import HttpError

FORMAT_VERSION = len(MIGRATIONS)
UNUSABLE = 507  # The HTTP status for any failure to use --data-dir.
_BUSY_SECONDS = 60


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
    return HttpError(f"The server cannot use its --data-dir: {cause}.", UNUSABLE)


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
