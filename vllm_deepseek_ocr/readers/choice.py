"""The readers, by name."""

from vllm_deepseek_ocr.readers import deepseek, granite
from vllm_deepseek_ocr.readers.reader import Reader

DEFAULT_MODEL = "deepseek-ai/DeepSeek-OCR"
READERS = {reader.name: reader for reader in (deepseek.READER, granite.READER)}


def choose_reader(name: str | None, model: str = "") -> Reader:
    """The named reader, else the one whose name is part of the model's, else DeepSeek-OCR's."""
    if name is None:
        spelled = model.lower().replace("_", "-")
        return max(READERS.values(), key=lambda reader: spelled.rfind(reader.name))
    if name not in READERS:
        raise ValueError(f"No reader {name!r}. Use one of {', '.join(READERS)}.")
    return READERS[name]
