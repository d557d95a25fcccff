"""Tesseract as a second reader of a page without text, and the choice of its languages."""

import shutil
import subprocess
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import groupby
from statistics import fmean

import cv2
import numpy as np

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.imaging.packing import Packed
from vllm_deepseek_ocr.core.text.letters import UNSPACED_LETTER
from vllm_deepseek_ocr.core.text.spans import without_markup
from vllm_deepseek_ocr.core.words import DOUBTFUL, GLUED, Word, Words
from vllm_deepseek_ocr.reading.ink.masks import Mask, find_components, find_ink, grey_of
from vllm_deepseek_ocr.reading.pdf.reference import ReferenceText
from vllm_deepseek_ocr.reading.rendering.tesseract_process import TESSERACT

_SIDE, _MOST_ENLARGED = 2500, 2  # Tesseract reads an A4 page best at 200 dpi or more.
# Latin print needs less: so many pixels for the height of its small letters, which are the marks at
# this quantile. The least side, about what a model sees, keeps a few small lines among large ones.
_LETTER_HEIGHT, _SMALL_LETTERS, _LEAST_SIDE = 11, 0.25, 1900
_SMALLEST_LETTER = 3  # In pixels. A narrower or lower mark is a dot or a rule.
# The least confidence, of 100. Lines in a script that Tesseract does not know stay far below it.
_SURE_LINE, _SURE_WORD = 70, 60
_REACH = 0.65  # A word's box reaches so many heights of a tall word above and below its middle.
# In heights of a word's box: two words of one line are this nearly level, and a space is narrower
# than this, unlike the gap between columns. A line's start is sought among so many earlier lines.
_LEVEL, _SPACE, _SEARCHED_LINES = 0.3, 0.5, 50

# Each script's languages, by the first word of its letters' names in Unicode, with the letters that
# tell them apart. Of two that fit equally well, the earlier is taken.
_LANGUAGES = {
    "LATIN": {
        "eng": "", "deu": "äöüß", "fra": "àâçèéêëîïôùûœ", "spa": "áéíñóúü", "ita": "àèéìòù",
        "por": "àáâãçéêíóôõú", "nld": "ëï", "swe": "äåö", "dan": "åæø", "nor": "åæø", "fin": "äö",
        "pol": "ąćęłńóśźż", "ces": "áčďéěíňřšťúůýž", "slk": "áäčďéíĺľňóôŕšťúýž", "hrv": "čćđšž",
        "hun": "áéíóöőúüű", "ron": "ăâîșțşţ", "tur": "çğıöşü",
        "vie": "àáâãèéêìíòóôùúăđơưạảấầậắếềệịọốồộớờởợụủứửữự",
    },
    "CYRILLIC": {"rus": "ыэё", "ukr": "іїєґ", "bel": "іўыэё", "bul": "ъ", "srp": "ђјљњћџ"},
    "CJK": {"chi_sim": "这们个为说时对发经过现进", "chi_tra": "這們個為說時對發經過現進"},
    "ARABIC": {"ara": "ةيك", "fas": "پچژگکی", "urd": "پچگکیٹڈڑںھہے"},
    "HIRAGANA": {"jpn": ""}, "HANGUL": {"kor": ""}, "GREEK": {"ell": ""}, "HEBREW": {"heb": ""},
    "DEVANAGARI": {"hin": "", "mar": "", "nep": ""}, "BENGALI": {"ben": ""}, "TAMIL": {"tam": ""},
    "TELUGU": {"tel": ""}, "KANNADA": {"kan": ""}, "MALAYALAM": {"mal": ""}, "SINHALA": {"sin": ""},
    "GUJARATI": {"guj": ""}, "GURMUKHI": {"pan": ""}, "THAI": {"tha": ""}, "LAO": {"lao": ""},
    "KHMER": {"khm": ""}, "MYANMAR": {"mya": ""}, "TIBETAN": {"bod": ""}, "ETHIOPIC": {"amh": ""},
    "GEORGIAN": {"kat": ""}, "ARMENIAN": {"hye": ""},
}  # fmt: skip
_TELLING = 0.003  # A smaller share of telling letters is only a foreign name or two.
_SECOND_SCRIPT = 0.03  # A script with a smaller share is not worth the time of another language.
_MOST_SCRIPTS = 3


def languages_for(text: str) -> list[list[str]]:
    """Return the likely languages for each script in a text. Commoner and likelier come first."""
    letters = Counter(filter(str.isalpha, without_markup(text).lower()))
    scripts: Counter[str] = Counter()
    for letter, count in letters.items():
        script = unicodedata.name(letter, "?").split()[0].replace("KATAKANA", "HIRAGANA")
        # An ideograph or a syllable says as much as two letters.
        scripts[script] += count * (1 + (unicodedata.east_asian_width(letter) == "W"))
    for script in ("HIRAGANA", "HANGUL"):  # Japanese and Korean have ideographs of their own.
        if scripts[script] > _SECOND_SCRIPT * scripts["CJK"]:
            scripts[script] += scripts.pop("CJK", 0)
    return [
        _ranked(_LANGUAGES[script], letters, _TELLING * count)
        for script, count in scripts.most_common(_MOST_SCRIPTS)
        if script in _LANGUAGES and count > _SECOND_SCRIPT * scripts.total()
    ]


def _ranked(languages: dict[str, str], letters: Counter[str], least: float) -> list[str]:
    counts = {name: sum(letters[one] for one in own) for name, own in languages.items()}
    return sorted(languages, key=lambda name: -counts[name] * (counts[name] > least))


def choose(wanted: list[list[str]], installed: Collection[str]) -> str:
    """Return the best installed language of each script, or "" if the main script has none."""
    best = [next((name for name in names if name in installed), "") for names in wanted]
    return "+".join(filter(None, best)) if best and best[0] else ""


def installed_languages() -> list[str] | None:
    """Return Tesseract's languages, or None if it is not on the PATH."""
    if not (program := shutil.which("tesseract")):
        return None
    done = subprocess.run([program, "--list-langs"], capture_output=True, text=True, check=False)
    return done.stdout.splitlines()[1:]


def read(pixels: Packed, size: Size, languages: str) -> ReferenceText:
    """Read a page of `size` with Tesseract. This runs in a worker process."""
    grey = _resized(grey_of(pixels), languages)
    reference = _parsed(TESSERACT.read(grey, languages), size[0] / grey.shape[1])
    return replace(reference, languages=languages)


def _resized(grey: Mask, languages: str) -> Mask:
    """Return the page at the least resolution that reads well, since more takes longer."""
    scale = min(max(1, _SIDE / max(grey.shape)), _MOST_ENLARGED)
    if set(languages.split("+")) <= _LANGUAGES["LATIN"].keys():
        sizes = find_components(find_ink(grey)).sizes
        if len(heights := sizes[sizes.min(1) >= _SMALLEST_LETTER, 1]):
            enough = _LETTER_HEIGHT / float(np.quantile(heights, _SMALL_LETTERS))
            scale = min(scale, max(enough, _LEAST_SIDE / max(grey.shape)))
    way = cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
    return np.asarray(cv2.resize(grey, None, fx=scale, fy=scale, interpolation=way))


def _parsed(table: list[str], scale: float) -> ReferenceText:
    """Parse Tesseract's rows of level, page, block, paragraph, line, word, box, score and text."""
    rows = [row.split("\t") for row in table]
    rows = [row for row in rows if len(row) == 12 and row[11].strip()]
    lines: list[list[Word]] = []
    for _, group in groupby(rows, lambda row: row[1:4]):
        paragraph = list(group)
        # Tesseract's boxes hug the letters. A paragraph's words get one height, as in a PDF.
        reach = _REACH * scale * sorted(int(row[9]) for row in paragraph)[3 * len(paragraph) // 4]
        for _, line in groupby(paragraph, lambda row: row[4]):
            _add_line(lines, _words(list(line), scale, reach))
    texts = ("".join(word.text + " " * (not word.traits & GLUED) for word in one) for one in lines)
    words = Words.of([word for one in lines for word in one])
    return ReferenceText("\n".join(map(str.strip, texts)), words=words, source="tesseract")


def _add_line(lines: list[list[Word]], line: list[Word]) -> None:
    """Add a line, or the rest of an earlier one: Tesseract may break a skewed line in two."""
    left, top, _, bottom = line[0].box
    for earlier in lines[-_SEARCHED_LINES:]:
        _, other_top, right, other_bottom = earlier[-1].box
        height = min(bottom - top, other_bottom - other_top)
        is_level = abs(top + bottom - other_top - other_bottom) / 2 < _LEVEL * height
        if is_level and abs(left - right) < _SPACE * height:
            earlier += line
            return
    lines.append(line)


def _words(line: list[list[str]], scale: float, reach: float) -> list[Word]:
    is_sure, words = fmean(float(row[10]) for row in line) >= _SURE_LINE, []
    lefts, middles = np.array([(int(row[6]), int(row[7]) + int(row[9]) / 2) for row in line]).T
    slope = np.polyfit(lefts, middles, 1)[0] if len(set(lefts)) > 3 else 0
    start = np.median(middles - slope * lefts)
    for *_, left, _, width, _, confidence, text in line:
        x, y = int(left) * scale, (start + slope * int(left)) * scale
        traits = 0 if is_sure and float(confidence) >= _SURE_WORD else DOUBTFUL
        traits |= GLUED * bool(UNSPACED_LETTER.match(text[-1]))
        box = x, y - reach, x + int(width) * scale, y + reach
        words.append(Word(text.strip(), box, traits=traits))
    return words
