"""Splitting a corpus among runs that know nothing of each other."""

import hashlib
import os
import re
import unicodedata
from dataclasses import dataclass

from vllm_deepseek_ocr.core.errors import UsageError


@dataclass(frozen=True)
class Shard:
    number: int
    count: int

    def holds(self, name: str) -> bool:
        """By the name alone, so that a file added meanwhile moves no other.

        This rule is part of the public interface: shards of one corpus may run different releases.
        """
        digest = hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", name))).digest()
        return int.from_bytes(digest) % self.count == self.number - 1


def read_shard(text: str | None) -> Shard | None:
    if text is None:
        return None
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", str(text))
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise UsageError(f"{text!r} is not a shard. Count from 1, as in 1/4 to 4/4.")
    return Shard(int(found[1]), int(found[2]))


def report_name(shard: Shard | None) -> str:
    return f"report-{shard.number}-of-{shard.count}.json" if shard else "report.json"


def index_name(shard: Shard | None) -> str:
    return f"index-{shard.number}-of-{shard.count}.html" if shard else "index.html"
