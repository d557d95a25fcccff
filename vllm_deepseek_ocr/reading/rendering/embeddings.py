"""A page's embeddings as a file: written by `encode`, and read by `convert`."""

import io
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

FORMAT, FORMAT_VERSION, SUFFIX = "vllm-deepseek-ocr embeddings", 1, ".safetensors"
_TENSOR = "image_embeds"


@dataclass(frozen=True)
class Origin:
    """What a file of embeddings was made from, and how."""

    model: str
    architecture: str
    mode: str
    max_tiles: int
    tile_columns: int
    tile_rows: int
    source: str
    sha256: str
    page: int
    width: int
    height: int
    blank: bool

    def mismatch(self, models: Iterable[str], options: Mapping[str, Any]) -> str | None:
        """Return why a model with these names and options cannot take the embeddings, or None."""
        names = [name for name in models if name]
        if _model_name(self.model) not in map(_model_name, names):
            return f"These embeddings are from another model: {self.model}, not {names[0]}."
        for name, value in options.items():
            if (own := getattr(self, name)) != value:
                return f"These embeddings were made with {name} {own}, not {value}."
        return None


def _model_name(model: str) -> str:
    cached = re.search(r"models--[^/]+?--([^/]+)/snapshots/", model)  # The hub's own folders.
    return (cached[1] if cached else Path(os.path.abspath(model)).name).lower()


def as_safetensors(embeddings: NDArray[np.float32], origin: Origin) -> bytes:
    facts = {"format": FORMAT, "format_version": FORMAT_VERSION, **vars(origin)}
    facts["source"] = origin.source.encode(errors="backslashreplace").decode()
    texts = {name: v if isinstance(v, str) else json.dumps(v) for name, v in facts.items()}
    return safetensors.numpy.save({_TENSOR: embeddings}, texts)


def is_safetensors(head: bytes) -> bool:
    return head[4:10] == b'\0\0\0\0{"'


class Embeddings:
    """A file of embeddings, which opens like a document of one page but cannot be rendered."""

    page_count = 1

    def __init__(self, path: Path) -> None:
        try:
            with safetensors.safe_open(path, "numpy") as file:
                self.origin = _origin(file.metadata() or {})
                self._values = file.get_tensor(_TENSOR)
        except (safetensors.SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
            message = f"This file of embeddings is damaged or cut short ({error})."
            raise ValueError(message) from None

    def as_npy(self) -> bytes:
        """Return the embeddings as a .npy file, which is how vLLM takes them in a request."""
        np.save(file := io.BytesIO(), self._values)
        return file.getvalue()

    def render(self, number: int, with_text: bool = True) -> NoReturn:
        raise ValueError("These are embeddings, and not a picture.")

    def close(self) -> None:
        pass


def _origin(texts: Mapping[str, str]) -> Origin:
    if texts.get("format") != FORMAT:
        raise ValueError("This safetensors file was not written by vllm-ocr encode.")
    if json.loads(texts["format_version"]) > FORMAT_VERSION:
        raise ValueError("These embeddings were written by a newer release. Upgrade to use them.")
    facts: dict[str, Any] = {
        field.name: texts[field.name] if field.type is str else int(json.loads(texts[field.name]))
        for field in fields(Origin)
    }
    if min(facts["width"], facts["height"]) < 1:
        raise TypeError("the page has no size")
    return Origin(**facts)
