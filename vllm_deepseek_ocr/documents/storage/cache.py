"""What was worked out from a page and its file, so that a correction costs only its own page."""

from contextlib import suppress
from dataclasses import dataclass

from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.versions import STATE

_FOLDER = f"{STATE}/cache"


@dataclass(frozen=True)
class Cache:
    """A file's first line is the key of all that the rest was made from."""

    files: Directory

    @classmethod
    def of(cls, folder: Directory) -> "Cache":
        (files := folder / _FOLDER).create()
        return cls(files)

    @classmethod
    def clear(cls, folder: Directory) -> None:
        folder.delete_folder(_FOLDER)

    def get(self, name: str, key: str) -> bytes | None:
        with suppress(FileNotFoundError):
            own, _, content = self.files.read(name).partition(b"\n")
            return content if own == key.encode() else None
        return None

    def put(self, name: str, key: str, content: bytes) -> None:
        self.files.write(name, f"{key}\n".encode() + content)
