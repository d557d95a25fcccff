"""What holds for every reader, whatever a model or a page says."""

import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

from testkit.outputs import block, table
from vllm_deepseek_ocr.formats.block_html import block_html
from vllm_deepseek_ocr.formats.block_markdown import escaped
from vllm_deepseek_ocr.formats.markdown import page_markdown
from vllm_deepseek_ocr.readers.choice import READERS

SIZE = (800, 600)
STRUCTURE = [
    *("<|ref|>", "<|/ref|>", "<|det|>", "<|/det|>", "[[1, 2, 300, 400]]", "[[", "]]", "<center>"),
    *(block(label).strip() for label in ("text", "table", "image", "equation", "title", "code")),
    *("<table>", "</table>", "<tr>", "</tr>", "<td>", "</td>", '<td colspan="2">', "<br>", "<sup>"),
    *("<text>", "</text>", "<otsl>", "<fcel>", "<lcel>", "<ucel>", "<xcel>", "<nl>", "<loc_7>"),
    *("<picture>", "<caption>", "<code>", "<formula>", "<inline>", "<list_item>", "<title>"),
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
readers = pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
tasks = st.sampled_from(["markdown", "lines"])


def outputs(*more):
    return st.lists(st.one_of(st.sampled_from(STRUCTURE), *more), max_size=25).map("".join)


def tags_in(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: found.append((name, dict(attributes)))
    parser.feed(html)
    return found


def rendered(markdown):
    """With and without formulas, by a renderer that allows any link."""
    for renderer in (MarkdownIt(), MarkdownIt().use(dollarmath_plugin, allow_labels=False)):
        renderer.validateLink = lambda url: True
        yield renderer.enable("table").render(markdown)


@readers
@settings(max_examples=400)
@given(outputs(st.text(max_size=5), st.text("αβγδε", min_size=1, max_size=3)), tasks)
def test_parsing_keeps_the_text_in_order_and_the_boxes_on_the_page(reader, raw, task):
    blocks = reader.parse(raw, SIZE, task)
    for text in ("".join(b.text for b in blocks), page_markdown(blocks)):
        assert re.findall("[α-ε]", text) == re.findall("[α-ε]", raw)  # noqa: RUF001
    for left, top, right, bottom in (box for b in blocks for box in b.boxes):
        assert 0 <= left < right <= SIZE[0]
        assert 0 <= top < bottom <= SIZE[1]


@readers
@settings(max_examples=500)
@given(outputs(st.sampled_from(ATTACKS)), tasks)
def test_nothing_live_gets_through(reader, raw, task):
    blocks = reader.parse(raw, SIZE, task)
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
        html, _ = rendered(page_markdown(READERS["deepseek-ocr"].parse(raw, SIZE, "markdown")))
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


@readers
@pytest.mark.full
def test_the_work_is_linear(reader):
    """At this size, anything quadratic runs into the time limit that every test has."""
    units = [*STRUCTURE, "<td a=b", "<table ", "\\(a", "$a ", "a[[1, ", "<tr><td>", "<fcel>a<nl>"]
    for unit in units:
        for before, task in (("", "lines"), ("", "markdown"), ("<table><otsl>", "markdown")):
            raw = f"{before}{unit * (200_000 // len(unit))} ω"
            assert "ω" in page_markdown(reader.parse(raw, SIZE, task))
