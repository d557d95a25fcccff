"""What holds for every reader, whatever a model or a page says."""

import math
import re
import time
import timeit
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

from testkit.outputs import block, table
from vllm_deepseek_ocr.documents.formats.inline import escaped
from vllm_deepseek_ocr.documents.formats.markdown import page_markdown
from vllm_deepseek_ocr.documents.formats.review.page import block_html
from vllm_deepseek_ocr.reading.families.catalog import FAMILIES

SIZE = (800, 600)
STRUCTURE = [
    *("<|ref|>", "<|/ref|>", "<|det|>", "<|/det|>", "[[1, 2, 300, 400]]", "[[", "]]", "<center>"),
    *(block(label).strip() for label in ("text", "table", "image", "equation", "title", "code")),
    *("<table>", "</table>", "<tr>", "</tr>", "<td>", "</td>", '<td colspan="2">', "<br>", "<sup>"),
    *("<text>", "</text>", "<otsl>", "<fcel>", "<lcel>", "<ucel>", "<xcel>", "<nl>", "<loc_7>"),
    *("<picture>", "<caption>", "<code>", "<formula>", "<inline>", "<list_item>", "<title>"),
    *('<div data-label="Text" data-bbox="-5 2 300 4000">', "</div>", "<ol><li>", "<pre>", "<math>"),
    *("<text><loc_1><loc_2><loc_300><loc_500>", block("text", box=(-5, 2, 300, 4000)).strip()),
    *("\n", "\n\n", "\r", " ", "    ", "# ", "- ", "> ", "|", "|---|\n", "`", "```\n", "~~~\n"),
    *("\\(", "\\)", "\\[", "\\]", "\\", "$", "$$", "<", ">", "[", "]", "(", ")", "!", ":", "&"),
]
ATTACKS = [
    "<script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    "&lt;img src=x onerror=alert(1)&gt;",
    "<td onclick=alert(1)>",
    '<b onmouseover="alert(1)">',
    "[a](javascript:alert(1))",
    "![a](http://127.0.0.1/x.png)",
    "[a]: javascript:alert(1)\n\n[a]",
    "<javascript:alert(1)>",
    "<!--",
    r"\text{<svg/onload=alert(1)>}\href{javascript:alert(1)}{x}",
]
HARMLESS = "p h1 h2 h3 h4 h5 h6 ul ol li blockquote pre code em strong sub sup b i u br hr span div"
TABLES = "table thead tbody tr td th"
# With and without formulas, and allowing any link.
RENDERERS = [MarkdownIt(), MarkdownIt().use(dollarmath_plugin, allow_labels=False)]
for each in RENDERERS:
    each.enable("table").validateLink = lambda url: True
tasks = st.sampled_from(["markdown", "lines"])


def outputs(*more):
    return st.lists(st.one_of(st.sampled_from(STRUCTURE), *more), max_size=25).map("".join)


def tags_in(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: found.append((name, dict(attributes)))
    parser.feed(html)
    return found


def rendered(markdown):
    return [renderer.render(markdown) for renderer in RENDERERS]


def readings(raw, task):
    """Each different one once. All readers share an example, as making it is the slow part."""
    return dict.fromkeys(tuple(reader.parse(raw, SIZE, task)) for reader in FAMILIES.values())


@settings(max_examples=400)
@given(outputs(st.text(max_size=5), st.text("αβγδε", min_size=1, max_size=3)), tasks)
def test_parsing_keeps_the_text_in_order_and_the_boxes_on_the_page(raw, task):
    for blocks in map(list, readings(raw, task)):
        for text in ("".join(b.text for b in blocks), page_markdown(blocks)):
            assert re.findall("[α-ε]", text) == re.findall("[α-ε]", raw)  # noqa: RUF001
        for left, top, right, bottom in (box for b in blocks for box in b.boxes):
            assert 0 <= left < right <= SIZE[0]
            assert 0 <= top < bottom <= SIZE[1]


@settings(max_examples=500)
@given(outputs(st.sampled_from(ATTACKS)), tasks)
def test_nothing_live_gets_through(raw, task):
    for blocks in map(list, readings(raw, task)):
        for html in rendered(page_markdown(blocks)):
            for name, attributes in tags_in(html):
                assert name in f"{HARMLESS} {TABLES}".split()
                assert attributes.keys() <= {"colspan", "rowspan", "start", "class", "style"}
        for name, attributes in tags_in("".join(map(block_html, blocks))):
            assert name in f"{HARMLESS} {TABLES}".split() or re.fullmatch("m[a-z]+", name)
            assert not any(key.startswith("on") or key in ("href", "src") for key in attributes)


@pytest.mark.parametrize("attack", ATTACKS[:2] + ATTACKS[5:7])
def test_an_attack_can_still_be_read(attack):
    for raw in (block("text", attack), block("table", table([["a"], [attack]]))):
        html, _ = rendered(page_markdown(FAMILIES["deepseek-ocr"].parse(raw, SIZE, "markdown")))
        assert attack.replace("<", "&lt;").replace(">", "&gt;") in html


@pytest.mark.parametrize(
    ("text", "markdown"),
    [
        ("It costs $5.", "It costs $5."),
        ("$5 (or less) and C$ 7", r"\$5 (or less) and C\$ 7"),
        ("> 5 mg\n# of 2*3 at \\\\host", "\\> 5 mg\n\\# of 2\\*3 at \\\\\\\\host"),
        ("From $5 to $10.", r"From \$5 to \$10."),
        (r"\( a<b \) and $c^2$", "$a< b$ and $c^2$"),
        (r"\( \$5 \), \[ x \\[2pt] y \]", r"$\$5$, $$x \\[2pt] y$$"),
        ("H<sub>2</sub>O, p < 0.05, p <0.01, *so*", "H<sub>2</sub>O, p < 0.05, p <0.01, *so*"),
        ("`f(x)` and `List<T>`", "`f(x)` and <code>List&#60;T&#62;</code>"),
    ],
)
def test_ordinary_text_stays_plain(text, markdown):
    assert escaped(text) == markdown


MARKDOWN_UNITS = [
    *("a", " ", "\n", "a\n", "a\n\n", "#", "# a\n", "`", "```\n", "```html\n", "|", "|-|\n", "\\|"),
    *("  ```\n", "  ```a\n", "*a ", "_", "_a ", "1. a\n", "- a", "- \\(a", "~", "$a", "\\", "`a"),
    *("\\(a", "\\[", "$a ", "[", "<", "&", "<table ", "<table>", "<tr>", "<td>a", "<td a=b"),
]
GROUNDING_UNITS = ["<|ref|>", "<|det|>", "a[[1, ", "text[[1", "a- ", block("table"), table([[1]])]
HTML_UNITS = ["<!--", "<a ", '<a b="', " a=b", "<div>", "<ol><li>", "<math>", "<pre>", "<col "]
DOCTAGS_UNITS = ["a", " ", "<", "\\(a", "<text>a", "<loc_7>", "<fcel>a", "<fcel>a<nl>", "<lcel>"]
# A reader, a task, what the output starts with, and what it then repeats.
LOOPS = [
    ("deepseek-ocr", "markdown", "", MARKDOWN_UNITS + GROUNDING_UNITS),
    ("deepseek-ocr", "markdown", "<table>", MARKDOWN_UNITS),
    ("deepseek-ocr", "markdown", "<|ref|>text<|/ref|><|det|>", ["[", "1", " ", "[1,2,3,4]"]),
    ("deepseek-ocr", "lines", "", ["a", "[", *GROUNDING_UNITS]),
    ("chat", "markdown", "", ["a:\n", "`", "```html\n", "```md\n", "<col ", "<em>"]),
    ("chat", "markdown", "a\n```html\n", [" ", "\n", "<table>"]),
    ("glm-ocr", "formula", "", ["a", "\\", "$", "\\(", "<|"]),
    ("surya-ocr", "markdown", "<p ", ["a", " ", "&", "#", "<", "<table>", *HTML_UNITS]),
    ("granite-docling", "markdown", "", DOCTAGS_UNITS),
    ("granite-docling", "markdown", "<otsl>", DOCTAGS_UNITS),
]


def seconds_to_read(reader, raw, task):
    """Of this thread's own work, which other processes hardly change. timeit stops the GC."""

    def read():
        assert "ω" in page_markdown(FAMILIES[reader].parse(raw, SIZE, task))

    return timeit.timeit(read, timer=time.thread_time, number=1)


@pytest.mark.parametrize("length", [8_000, pytest.param(100_000, marks=pytest.mark.full)])
@pytest.mark.parametrize(("reader", "task", "start", "units"), LOOPS)
def test_the_work_is_linear(reader, task, start, units, length):
    """20 times the text takes 20 times as long if the work is linear, and 400 if quadratic."""
    for unit in units:
        texts = [f"{start}{unit * (size // len(unit))} ω" for size in (length // 20, length)]
        short = long = math.inf
        # Noise only adds time, so the least of several tries is the truest.
        for _ in range(5):
            short = min(short, *(seconds_to_read(reader, texts[0], task) for _ in range(2)))
            long = min(long, seconds_to_read(reader, texts[1], task))
            if long < 50 * short:
                break
        assert long < 50 * short, unit
