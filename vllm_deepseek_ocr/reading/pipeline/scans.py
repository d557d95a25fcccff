"""When Tesseract reads a page that has no text of its own, and in which languages."""

import logging
from dataclasses import dataclass, field, replace

from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.reading.rendering import tesseract
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError, WorkerPool

logger = logging.getLogger(__name__)

CHOICES = ("auto", "tesseract", "none")
_INSTALL = "Install it with apt (tesseract-ocr) or from conda-forge (tesseract)."
_NO_LANGUAGE = ("osd", "equ")  # These are listed with the languages, and read no text.


@dataclass
class TesseractReader:
    """Gives a scan a reference text, against which the model's reading is checked."""

    choice: str = "none"
    languages: str = "eng"  # Those that the user named, or else those last chosen.
    _choosable: list[str] = field(default_factory=list)  # Empty if the user named the languages.
    _problem: str | None = None  # Why it cannot read.
    _warnings: set[str] = field(default_factory=set)

    @classmethod
    def found(cls, choice: str, languages: str | None) -> "TesseractReader":
        """Look for Tesseract and its languages. What the user asked for must be installed."""
        reader = cls(choice, languages or cls.languages)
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

    def reads_first(self, engine_is_on_cpu: bool) -> bool:
        """Whether to read a scan before the model does, for a draft. A GPU would be kept idle."""
        return self.choice == "tesseract" or (self.choice == "auto" and engine_is_on_cpu)

    async def read(self, workers: WorkerPool, page: RenderedPage, text: str = "") -> RenderedPage:
        """Return the page with Tesseract's text, if possible. `text` suggests its languages."""
        if self.choice == "none" or page.pixels is None:
            return page
        if self._problem:
            self._warn_once(f"Scans are checked only against their ink: {self._problem}")
            return page
        languages = self._languages_for(text)
        if not languages or set(languages.split("+")) <= set(page.reference.languages.split("+")):
            return page
        try:
            reference = await workers.run(tesseract.read, page.pixels, page.size, languages)
        except WorkerError as error:
            logger.warning("A scan is checked only against its ink. %s", error)
            return page
        return replace(page, reference=reference)

    def _languages_for(self, text: str) -> str:
        """Choose the languages for a page with this text, or none if they are not installed."""
        if not (self._choosable and (wanted := tesseract.languages_for(text))):
            return self.languages
        if chosen := tesseract.choose(wanted, self._choosable):
            self.languages = chosen
        else:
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
