"""The pages that were read for a request which has no answer yet.

Each belongs to one request, so two requests for the same document never touch each other's.
Once its job has ended, another request with the same key may take it over.
"""

import base64
import io
import json
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from vllm_deepseek_ocr.apps.server.files.store import FileStore
from vllm_deepseek_ocr.apps.server.jobs.store import WaitingLine
from vllm_deepseek_ocr.core.schema import Block, PageResult, encoded, from_json, page_to_json
from vllm_deepseek_ocr.reading.engines.engine import ScoredText
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput

_IS_WAITING = "SELECT 1 FROM waiting WHERE job = :job AND number = :number"
_OWN_AND_THEN_FREE = """
    SELECT id, page, bytes, job = :job AND number = :number AS is_own FROM pages
    WHERE key = :key AND (is_own OR job IN (SELECT id FROM jobs WHERE completed_at IS NOT NULL))
    ORDER BY is_own DESC
"""


@dataclass(frozen=True)
class KeptPages:
    """The kept pages of one request. Its methods block."""

    files: FileStore
    line: WaitingLine
    key: str  # A digest of the document and of all else that its pages' readings depend on.

    @property
    def _owner(self) -> dict[str, Any]:
        line = self.line
        file = line.document or line.file
        return {"job": line.job, "number": line.number, "file": file, "key": self.key}

    def claim(self, numbers: Sequence[int]) -> dict[int, str]:
        """Take over those of these pages that are kept, and return their ids by number."""
        wanted = set(numbers)
        found: dict[int, str] = {}
        with self.files.database.writing() as db:
            if not db.execute(_IS_WAITING, self._owner).fetchone():
                return {}
            for page_id, number, size, _ in db.execute(_OWN_AND_THEN_FREE, self._owner):
                if number in wanted and self.files.size_of(page_id) == size:
                    found.setdefault(number, page_id)
            db.executemany(
                "UPDATE pages SET job = :job, number = :number, file = :file WHERE id = :id",
                (self._owner | {"id": page_id} for page_id in found.values()),
            )
        return found

    def save(self, output: PageOutput) -> None:
        """Keep a page, unless its request has stopped waiting and its file may be gone."""
        content, page_id = io.BytesIO(_as_bytes(output)), str(uuid.uuid4())
        try:
            with self.files.database.writing() as db:
                if db.execute(_IS_WAITING, self._owner).fetchone():
                    size = self.files.append(page_id, 0, content)
                    db.execute(
                        "INSERT INTO pages VALUES (:id, :key, :page, :size, :job, :number, :file)",
                        self._owner | {"id": page_id, "page": output.result.number, "size": size},
                    )
        except Exception:
            self.files.path(page_id).unlink(missing_ok=True)
            raise

    def load(self, page_id: str) -> PageOutput:
        record = json.loads(self.files.path(page_id).read_bytes())
        return PageOutput(
            from_json(PageResult, record["page"]),
            {path: base64.b64decode(text) for path, text in record["figures"].items()},
            is_final=True,
            dpi=record["dpi"],
            scores=ScoredText(**record["scores"]),
            scored_blocks=from_json(tuple[Block, ...], record["scored_blocks"]),
        )


def _as_bytes(output: PageOutput) -> bytes:
    figures = {path: base64.b64encode(content).decode() for path, content in output.figures.items()}
    return encoded(
        {
            "page": page_to_json(output.result),
            "figures": figures,
            "dpi": output.dpi,
            "scores": vars(output.scores),
            "scored_blocks": list(map(asdict, output.scored_blocks)),
        }
    )
