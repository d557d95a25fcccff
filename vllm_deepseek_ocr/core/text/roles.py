"""What a caption, a footnote, a page number and a page's margins look like.

Checking uses these rules on print that the model left out, and assembly on blocks that the model
did not label.
"""

import re

# Zones at the edge of a page, as shares of its height or width. The further in a line stands, the
# more evidence it takes to call it a running header or footer.
OUTER_MARGIN = 0.07  # About 2 cm: body text and headings seldom come this close to the edge.
MARGIN = 0.12  # Holds the running header, the footer and the page number of most pages.
LETTERHEAD = 0.2  # A header of several lines, or with a logo, reaches this far down.
# A footnote's print is smaller than this, relative to the body's. 11 points beside 12 just pass.
SMALL_PRINT = 0.92

# In ASCII only, or a Turkish dotless i would count as an "I".
_ROMAN = r"(?a:(?=[ivxl])(?:xl|l?x{0,3})(?:ix|iv|v?i{0,3}))"
_DASHES = r"[-\u2013\u2014~|(\[)\]. ]{0,3}"
# A whole text such as "12", "- 12 -" or "xiv".
PAGE_NUMBER = re.compile(rf"{_DASHES}(?:\d{{1,4}}|(?P<roman>{_ROMAN})){_DASHES}", re.IGNORECASE)

_CAPTION = re.compile(
    r"\W{0,2}(?:fig(?:ure?|ura|uur)?|tab(?:le|leau|el(?:le?|l?a)?|la|ulka)?|abb(?:ildung)?|chart"
    r"|exhibit|[图圖図表])\.? ?"
    r"(?P<number>(?:[A-Z][.-]?)?\d[\d.-]*+(?:[a-z]\.?)?+|[IVX][\dIVX.-]*+)"
    r"\**+(?:[:\uff1a\u2013\u2014]|$|(?: \([^()]*\)(?= ))?+ (?P<next>.))",
    re.IGNORECASE,
)
_RAISED_MARK = re.compile(
    r"<sup>.{1,3}</sup>|(?:\\\(|\$) ?(?:\{\})?\^|[\xb9\xb2\xb3\u2070-\u2079\u2020\u2021]"
)
_PLAIN_MARK = re.compile(r"(?:\d{1,3}[.)]?|\\?[*\u2217§¶]{1,3})(?: \S|[^\W\d_]|[\"\u201c/(])")
# A stop, and whatever may follow it: closing quotes and tags, a footnote's mark or a citation.
_SENTENCE_END = re.compile(
    r"[.!?\u2026\u3002\uff01\uff1f\uff0e\u061f\u06d4\u0964]"
    r"(?:[\"')\]*\u201d\u2019\u00bb\u300d\u300f\uff09 \xb9\xb2\xb3\u2070-\u2079]"
    r"|</[a-z]+>|<sup>[^<]*|\\\( ?\^[^()]*\)|\[[\d, \u2013-]+\])*+$"
)
_ABBREVIATION = re.compile(r"\b(?:e\.g|i\.e|cf|vs|Figs?|Eqs?|Sec|No|pp|Dr|Mr|Mrs|Ms|Prof)\.$")


def is_caption(text: str) -> bool:
    """Whether a text starts as a caption does: "Table 2 Results", but not "Table 2 shows"."""
    if not (found := _CAPTION.match(text)):
        return False
    return found["number"].endswith(".") or not (found["next"] or "").islower()


def starts_with_raised_mark(text: str) -> bool:
    """Whether a text starts with a superscript or a dagger, which hardly any but footnotes do."""
    return bool(_RAISED_MARK.match(text))


def starts_with_note_mark(text: str) -> bool:
    """Whether a text starts as a footnote may: with a raised mark, a number or a star.

    A list's item may start the same way, so the caller also needs its place or its size of print.
    """
    return starts_with_raised_mark(text) or bool(_PLAIN_MARK.match(text))


def ends_in_abbreviation(text: str) -> bool:
    """Whether a text ends in an abbreviation that needs something after it, such as "Fig."."""
    return bool(_ABBREVIATION.search(text[-10:]))


def ends_sentence(text: str) -> bool:
    """Whether a text ends with the end of a sentence."""
    return bool(_SENTENCE_END.search(text[-80:])) and not ends_in_abbreviation(text)
