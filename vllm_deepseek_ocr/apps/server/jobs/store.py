"""Jobs in the database. One transaction stores an answer and removes its request from the waiting
list, so a crash can neither lose nor repeat an answer."""

import json
import os
import sqlite3
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal

from vllm_deepseek_ocr.apps.server.files.store import CURRENT, FileStore, find, insert
from vllm_deepseek_ocr.apps.server.jobs.lines import JobRequest
from vllm_deepseek_ocr.apps.server.protocol import HttpError

Status = Literal[
    "QUEUED",
    "RUNNING",
    "SUCCESS",
    "FAILED",
    "TIMEOUT_EXCEEDED",
    "CANCELLATION_REQUESTED",
    "CANCELLED",
]

_LINES_AT_ONCE = 500
_OUTPUTS = {"output": "batch_result", "error": "batch_error"}
_CUT_SHORT = {"CANCELLED": "was cancelled", "TIMEOUT_EXCEEDED": "ran out of timeout_hours"}


@dataclass(frozen=True)
class WaitingLine:
    job: str
    number: int  # Counted from 1, across all the job's files.
    file: str
    start: int  # The line's offset in that file.
    document: str | None  # The stored file that the request referred to when the job was made.


class JobStore:
    """Creates, updates and deletes jobs. Every method blocks."""

    def __init__(self, files: FileStore) -> None:
        self.files, self._database = files, files.database

    def create(
        self, request: JobRequest, file_ids: Sequence[str], lines: Iterable[tuple[str, int, str]]
    ) -> sqlite3.Row:
        """Store a job. `lines` has each request's file id, offset and stored document's id."""
        job_id, output, errors = (str(uuid.uuid4()) for _ in range(3))
        now = time.time()
        rows = (
            {"job": job_id, "number": n, "file": file, "start": start, "named": named, "now": now}
            for n, (file, start, named) in enumerate(lines, 1)
        )
        with self._database.writing() as db:
            self.files.check_room(db, 0)
            for file_id in file_ids:
                find(db, file_id)  # It may have been deleted meanwhile.
            total = db.executemany(
                "INSERT INTO waiting VALUES (:job, :number, :file, :start, "
                f"(SELECT id FROM files WHERE id = :named AND {CURRENT}))",
                rows,
            ).rowcount
            db.execute(
                "INSERT INTO jobs (id, model, metadata, input_files, status, created_at, deadline, "
                "total, output_file, error_file) VALUES (?, ?, ?, ?, 'QUEUED', ?, ?, ?, ?, ?)",
                [
                    *(job_id, request.model, json.dumps(request.metadata), json.dumps(file_ids)),
                    *(int(now), now + request.timeout_hours * 3600, total, output, errors),
                ],
            )
            return _job(db, job_id)

    def get(self, job_id: str) -> sqlite3.Row:
        with self._database.reading() as db:
            return _job(db, job_id)

    def oldest_first(self, unfinished: bool = False) -> list[sqlite3.Row]:
        with self._database.reading() as db:
            query = "SELECT * FROM jobs WHERE completed_at IS NULL OR NOT ? ORDER BY rowid"
            return db.execute(query, [unfinished]).fetchall()

    def ask_to_cancel(self, job_id: str) -> sqlite3.Row:
        with self._database.writing() as db:
            db.execute(
                "UPDATE jobs SET status = 'CANCELLATION_REQUESTED' "
                "WHERE id = ? AND completed_at IS NULL",
                [job_id],
            )
            return _job(db, job_id)

    def delete(self, job_id: str) -> None:
        """Delete a job that has ended, with its kept pages. Its files stay."""
        with self._database.writing() as db:
            if _job(db, job_id)["completed_at"] is None:
                message = "This job has not ended. Cancel it, and delete it once it is CANCELLED."
                raise HttpError(message, 409, "job_id")
            self._remove(db, "id = ?", job_id)

    def _remove(self, db: sqlite3.Connection, condition: str, value: object) -> None:
        self.files.remove_pages(db, f"job IN (SELECT id FROM jobs WHERE {condition})", value)
        db.execute(f"DELETE FROM jobs WHERE {condition}", [value])

    def begin(self, job_id: str) -> None:
        with self._database.writing() as db:
            db.execute(
                "UPDATE jobs SET status = 'RUNNING', started_at = ? "
                "WHERE id = ? AND status = 'QUEUED'",
                [int(time.time()), job_id],
            )

    def next_lines(self, job_id: str, after: int) -> list[WaitingLine]:
        with self._database.reading() as db:
            query = "SELECT * FROM waiting WHERE job = ? AND number > ? ORDER BY number LIMIT ?"
            return [WaitingLine(*row) for row in db.execute(query, [job_id, after, _LINES_AT_ONCE])]

    def answer(self, line: WaitingLine, answer: BinaryIO, is_error: bool) -> None:
        output, counter = ("error", "failed") if is_error else ("output", "succeeded")
        with self._database.writing() as db:
            job = _job(db, line.job)
            if self._is_damaged(job, output):
                db.execute("UPDATE jobs SET deadline = 0 WHERE id = ?", [line.job])
                return
            query = "DELETE FROM waiting WHERE job = ? AND number = ?"
            if not db.execute(query, [line.job, line.number]).rowcount:
                return
            answer.seek(0)
            size = self.files.append(job[f"{output}_file"], job[f"{output}_bytes"], answer)
            db.execute(
                f"UPDATE jobs SET {output}_bytes = ?, {counter} = {counter} + 1 WHERE id = ?",
                [size, line.job],
            )
            self.files.remove_pages(db, "job = ? AND number = ?", line.job, line.number)

    def finish(self, job_id: str) -> None:
        """End a job, and publish the answers that it has as its output and error files."""
        with self._database.writing() as db:
            job = _job(db, job_id)
            damaged = [output for output in _OUTPUTS if self._is_damaged(job, output)]
            for output, kind in _OUTPUTS.items():
                file_id, size = job[f"{output}_file"], job[f"{output}_bytes"]
                if output in damaged:
                    db.execute(f"UPDATE jobs SET {output}_bytes = 0 WHERE id = ?", [job_id])
                elif size:
                    os.truncate(self.files.path(file_id), size)
                    name = f"{job_id}_{output}.jsonl"
                    insert(db, self.files.describe(file_id, name, "batch", kind, size))
            status = "SUCCESS"
            if db.execute("DELETE FROM waiting WHERE job = ?", [job_id]).rowcount:
                was_asked = job["status"] == "CANCELLATION_REQUESTED"
                status = "CANCELLED" if was_asked else "TIMEOUT_EXCEEDED"
            query = "UPDATE jobs SET status = ?, completed_at = ? WHERE id = ?"
            db.execute(query, ["FAILED" if damaged else status, int(time.time()), job_id])

    def _is_damaged(self, job: sqlite3.Row, output: str) -> bool:
        """Whether an output is shorter than recorded, as when somebody freed disk space by hand."""
        return bool(self.files.size_of(job[f"{output}_file"]) < job[f"{output}_bytes"])

    def remove_old(self, days: float) -> None:
        self.files.remove_old()
        with self._database.writing() as db:
            self._remove(db, "completed_at < ?", time.time() - days * 86400)


def unanswered(job: sqlite3.Row) -> int:
    return int(job["total"] - job["succeeded"] - job["failed"])


def as_json(job: sqlite3.Row, obstacle: str | None) -> dict[str, Any]:
    """Return a job as the API shows it. `obstacle` is why jobs cannot go on just now, if so."""
    has_ended, errors = job["completed_at"] is not None, []
    if job["failed"]:
        errors.append({"message": "Requests failed. See the error file.", "count": job["failed"]})
    if why := _CUT_SHORT.get(job["status"]):
        errors.append({"message": f"Not read, as the job {why}.", "count": unanswered(job)})
    if job["status"] == "FAILED":
        message = "Its answers were removed from the server's --data-dir. Start it again."
        errors.append({"message": message, "count": job["total"]})
    if obstacle and not has_ended:
        errors.append({"message": f"{obstacle} The job waits.", "count": unanswered(job)})
    plain = ("id", "model", "status", "created_at", "started_at", "completed_at")
    published = [output for output in _OUTPUTS if has_ended and job[f"{output}_bytes"]]
    return {
        **{name: job[name] for name in plain},
        **{name: json.loads(job[name]) for name in ("input_files", "metadata")},
        **{f"{one}_file": job[f"{one}_file"] if one in published else None for one in _OUTPUTS},
        "object": "batch",
        "endpoint": "/v1/ocr",
        "errors": errors,
        "total_requests": job["total"],
        "completed_requests": job["succeeded"] + job["failed"],
        "succeeded_requests": job["succeeded"],
        "failed_requests": job["failed"],
    }


def _job(db: sqlite3.Connection, job_id: str) -> sqlite3.Row:
    job: sqlite3.Row | None = db.execute("SELECT * FROM jobs WHERE id = ?", [job_id]).fetchone()
    if job is None:
        raise HttpError(f"There is no job {job_id[:100]!a}. It may have expired.", 404, "job_id")
    return job
