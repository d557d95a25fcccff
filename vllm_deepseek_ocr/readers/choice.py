"""The readers, by name."""

import re

from vllm_deepseek_ocr.readers import chat, deepseek, glm, granite, surya, v4_vision
from vllm_deepseek_ocr.readers.reader import Reader

DEFAULT_MODEL = "deepseek-ai/DeepSeek-OCR"
READERS = {
    family.READER.name: family.READER for family in (deepseek, granite, glm, surya, v4_vision, chat)
}
TASK_NAMES = list(dict.fromkeys([*deepseek.TASKS, *glm.TASKS]))


def choose_reader(name: str | None, model: str = "") -> Reader:
    """The named reader, else the one that the model's name tells last, else DeepSeek-OCR's."""

    def last_mention(reader: Reader) -> int:
        mentions = (
            re.finditer(reader.models, model.lower().replace("_", "-")) if reader.models else ()
        )
        return max((mention.start() for mention in mentions), default=-1)

    if name is None:
        return max(READERS.values(), key=last_mention)
    if name not in READERS:
        raise ValueError(f"No reader {name!r}. Use one of {', '.join(READERS)}.")
    return READERS[name]
