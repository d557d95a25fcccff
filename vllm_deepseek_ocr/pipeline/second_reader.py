"""When Tesseract reads a page that has no text of its own."""

import logging
from dataclasses import dataclass, replace

from vllm_deepseek_ocr.errors import UsageError
from vllm_deepseek_ocr.pages import tesseract
from vllm_deepseek_ocr.pages.rendering import RenderedPage
from vllm_deepseek_ocr.pages.workers import WorkerError, WorkerPool

logger = logging.getLogger(__name__)

CHOICES = ("auto", "tesseract", "none")
_INSTALL = "Install it with apt (tesseract-ocr) or from conda-forge (tesseract)."


@dataclass
class SecondReader:
    choice: str = "none"
    languages: str = "eng"
    _lack: str | None = None  # Why it cannot read.
    _has_warned: bool = False

    @classmethod
    def found(cls, choice: str, languages: str | None) -> "SecondReader":
        """What was asked for by name must be installed."""
        reader = cls(choice, languages or cls.languages)
        if choice == "none":
            return reader
        if (installed := tesseract.installed_languages()) is None:
            reader._lack = f"Tesseract is not installed. {_INSTALL}"
        elif missing := set(reader.languages.split("+")) - set(installed):
            names = ", ".join(sorted(missing))
            reader._lack = f"Tesseract lacks the language {names}. It has: {', '.join(installed)}."
        if reader._lack and (choice == "tesseract" or languages):
            raise UsageError(reader._lack)
        return reader

    def reads_every_scan(self, engine_is_on_cpu: bool) -> bool:
        """Its few seconds are nothing beside a CPU's minute, and a hundred pages of a GPU's."""
        return self.choice == "tesseract" or (self.choice == "auto" and engine_is_on_cpu)

    async def read(self, workers: WorkerPool, page: RenderedPage) -> RenderedPage:
        """The page with Tesseract's reading as its reference text, or else as it was."""
        if self.choice == "none" or page.pixels is None:
            return page
        if self._lack:
            if not self._has_warned:
                logger.warning("Scans are checked only against their ink: %s", self._lack)
            self._has_warned = True
            return page
        try:
            reference = await workers.run(tesseract.read, page.pixels, page.size, self.languages)
        except WorkerError as error:
            logger.warning("A scan is checked only against its ink. %s", error)
            return page
        return replace(page, reference=reference)
