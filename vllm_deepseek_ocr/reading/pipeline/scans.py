"""When Tesseract reads a page that has no text of its own, and in which languages.

Every scan is checked against Tesseract's reading, so reading it before the model adds no work and
gives a draft. Where Tesseract is slower than the engine, it sets the pace in either order.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace

from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.reading.pdf.reference import ReferenceText
from vllm_deepseek_ocr.reading.rendering import tesseract
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage
from vllm_deepseek_ocr.reading.rendering.workers import Turns, WorkerError, WorkerPool

logger = logging.getLogger(__name__)

CHOICES = ("auto", "tesseract", "none")
_INSTALL = "Install it with apt (tesseract-ocr) or from conda-forge (tesseract)."
_NO_LANGUAGE = ("osd", "equ")  # These are listed with the languages, and read no text.


@dataclass
class TesseractReader:
    """Gives a scan a reference text, which is the model's draft and then its check."""

    choice: str = "none"
    languages: str = "eng"  # Those that the user named, or else those for a page without letters.
    _turns: Turns = field(default_factory=lambda: Turns(1))
    _latest: str | None = None  # Those of the latest scan with letters, or empty if not installed.
    _choosable: list[str] = field(default_factory=list)  # Empty if the user named the languages.
    _problem: str | None = None  # Why it cannot read.
    _warnings: set[str] = field(default_factory=set)

    @classmethod
    def found(cls, choice: str, languages: str | None, at_once: int = 1) -> "TesseractReader":
        """Look for Tesseract and its languages. What the user asked for must be installed."""
        reader = cls(choice, languages or cls.languages, Turns(at_once))
        if choice == "none":
            return reader
        if (installed := tesseract.installed_languages()) is None:
            reader._problem = f"Tesseract is not installed. {_INSTALL}"
        elif not languages and (usable := [name for name in installed if name not in _NO_LANGUAGE]):
            reader._choosable, reader.languages = usable, "eng" if "eng" in usable else usable[0]
        elif missing := set(reader.languages.split("+")) - set(installed):
            names = ", ".join(sorted(missing))
            reader._problem = (
                f"Tesseract lacks the language {names}. It has: {', '.join(installed)}."
            )
        if reader._problem and (choice == "tesseract" or languages):
            raise UsageError(reader._problem)
        return reader

    async def read_ahead(self, workers: WorkerPool, page: RenderedPage) -> RenderedPage:
        """Read a scan before the model does, in the languages of the latest one that it read."""
        if self.choice == "none" or self._problem:
            return page
        # Scans wait here, so that the guess is a late one and no check queues behind them.
        async with self._turns.take():
            languages = self.languages if self._latest is None else self._latest
            with suppress(WorkerError):  # The check tries again, and reports it.
                return replace(page, early_reading=await _read(workers, page, languages))
        return page

    async def read(self, workers: WorkerPool, page: RenderedPage, text: str) -> RenderedPage:
        """Return the page with Tesseract's text, if possible. `text` decides its languages."""
        if self.choice == "none" or page.pixels is None:
            return page
        if self._problem:
            self._warn_once(f"Scans are checked only against their ink: {self._problem}")
            return page
        languages = self._languages_for(text)
        if any(map(str.isalpha, text)):
            self._latest = languages
        # A guess depends on which pages came first, so only a right one may reach the result.
        if (early := page.early_reading) and early.languages == languages:
            return replace(page, reference=early)
        try:
            return replace(page, reference=await _read(workers, page, languages) or page.reference)
        except WorkerError as error:
            logger.warning("A scan is checked only against its ink. %s", error)
            return page

    def _languages_for(self, text: str) -> str:
        """Choose the languages for a page with this text, or none if they are not installed."""
        if not (self._choosable and (wanted := tesseract.languages_for(text))):
            return self.languages
        if not (chosen := tesseract.choose(wanted, self._choosable)):
            name = wanted[0][0]
            self._warn_once(
                f"Some scans are checked only against their ink: Tesseract lacks the language "
                f"{name}. Install it with apt (tesseract-ocr-{name.replace('_', '-')})."
            )
        return chosen

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning(message)


async def _read(workers: WorkerPool, page: RenderedPage, languages: str) -> ReferenceText | None:
    if page.pixels is None or not languages:
        return None
    return await workers.for_slow_jobs().run(tesseract.read, page.pixels, page.size, languages)
