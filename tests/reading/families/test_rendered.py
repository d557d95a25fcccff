"""What a renderer shows of our Markdown is what the page shows."""

import re
from html import unescape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

from testkit.outputs import block, table
from tests.support.real_data import real_data
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.documents.formats.markdown import page_markdown
from vllm_deepseek_ocr.reading.families.deepseek import parse

RENDERER = MarkdownIt("commonmark", {"strikethrough_single_tilde": True})
RENDERER.enable(["table", "strikethrough"])
RENDERER.use(dollarmath_plugin, allow_labels=False, double_inline=True)


def markdown_of(*texts):
    return page_markdown(parse("".join(block("text", t) for t in texts), (999, 999), "markdown"))


def shown(markdown):
    """Its words, with each item's number or a dash, and marks around what is styled."""
    pieces, numbers = [], []
    styles = {"strong": "B", "b": "B", "em": "I", "i": "I", "s": "S", "code": "C"}
    for tag, text in re.findall(r"<([^>]*)>([^<]*)", RENDERER.render(markdown)):
        name = tag.split()[0]
        if name in ("ol", "ul"):
            numbers.append(int(re.sub(r"\D", "", tag) or 1) if name == "ol" else None)
        elif name in ("/ol", "/ul"):
            numbers.pop()
        elif name == "li":
            pieces.append(" - " if numbers[-1] is None else f" {numbers[-1]}. ")
            numbers[-1] = None if numbers[-1] is None else numbers[-1] + 1
        elif name in styles or "math" in tag:
            pieces.append(f"«{styles.get(name, 'M')}")
        elif name[1:] in (*styles, "span", "div"):
            pieces.append("»")
        elif name in ("br", "hr"):
            pieces.append(" ")
        pieces.append(unescape(text))
    return " ".join("".join(pieces).split())


OWN = [
    *("rain", "Mill", "7", "13.", "1.", "2.", "007.", "2)", "A.", "-", "+", "---", "===", "___"),
    *("2**8", "x*y", "*.log", "a*", "(a+b)**2", "0.05***", "*", "***", "snake_case", "_old", "_"),
    *("__init__", "2~3", "~5", "~~~", "($)", "$5", "US$", "5$", "$HOME/$PATH", "#", "#1", ">", "|"),
    *("D:\\mill\\_old\\*.log", "\\\\host\\$c", "\\d+\\.", "a\\", "&amp;", "R&D", "<a>", "a<b", "<"),
    *("[1]", "[a](b)", "[a]:", "![a]", "|---|", ":-:", "`tis", "```", "雨", "é"),
    *("底*高*长", "*p<0.1;", "**p<0.05;", "4.5**"),
]
STYLED = {
    "**very wet**": "«Bvery wet»",
    "*in situ*": "«Iin situ»",
    "**Note:**this": "«BNote:»this",
    "雨**大。**雨": "雨«B大。»雨",
    "**a *b***": "«Ba «Ib»»",
    "**£9**": "«B£9»",
    "**-2**": "«B-2»",
    "*¡Ya!*": "«I¡Ya!»",
    "**N**orth": "«BN»orth",
    "~~old~~": "«Sold»",
    "`a_b*`": "«Ca_b*»",
    "\\(a_i * b_i\\)": "«Ma_i * b_i»",
    "**\\(x\\) rises**": "«B«Mx» rises»",
    "$x^2$": "«Mx^2»",
}
words = st.sampled_from([*OWN, *STYLED])
lines = st.tuples(
    st.sampled_from(["", "", "", "  ", "   ", "      ", "\t"]),
    st.sampled_from(["", "", "- ", "1. ", "2. ", "3. ", "10. "]),
    st.lists(words, min_size=1, max_size=4),
)


def as_printed(words):
    return " ".join(STYLED.get(word, word) for word in words)


def in_one_style(text):
    """A list's bullets, and the mark after its numbers, are the renderer's to choose."""
    return re.sub(r"(?<!\S)[*+] ", "- ", text).replace("2) ", "2. ")


@settings(max_examples=600)
@given(st.lists(st.lists(lines, min_size=1, max_size=4), min_size=1, max_size=3))
def test_paragraphs_and_lists_show_their_own_characters_and_numbers(paragraphs):
    texts = ["\n".join(f"{a}{b}{' '.join(c)}" for a, b, c in own) for own in paragraphs]
    printed = " ".join(b + as_printed(c) for own in paragraphs for _, b, c in own)
    seen = shown(page_markdown([Block("text", text=text) for text in texts]))
    assert in_one_style(seen) == in_one_style(printed)


@settings(max_examples=200)
@given(st.lists(words, min_size=1, max_size=5))
def test_headings_and_cells_show_their_own_characters(words):
    text = " ".join(words)
    assert shown(page_markdown([Block("heading", text=text)])) == as_printed(words)
    cell = text.replace("&", "&amp;").replace("<", "&lt;")
    markdown = page_markdown([Block("table", text=table([["a"], [cell]]))])
    assert shown(markdown) == f"a {as_printed(words)}"


@pytest.mark.parametrize(
    ("written", "markdown"),
    [
        ("- Lift the lid- Add salt- Stir", "- Lift the lid\n- Add salt\n- Stir"),
        ("- It is well- kept.- It has Wi- Fi.", "- It is well-kept.\n- It has Wi-Fi."),
        ("- Join the Wi- Fi- ready hub- Log in", "- Join the Wi-Fi-ready hub\n- Log in"),
        ("Bring:- Ropes- Lamps- Maps", "Bring:\n- Ropes\n- Lamps\n- Maps"),
        ("- 打开阀门- 关闭阀门", "- 打开阀门\n- 关闭阀门"),
        ("- Navier- Stokes in non- English texts", "- Navier-Stokes in non-English texts"),
        ("- Lift the lid- Add salt- Stir well.", "- Lift the lid\n- Add salt\n- Stir well."),
        ("- Fit $k$- Means to the data", "- Fit $k$- Means to the data"),
        ("- Take $x = a- B$ as given", "- Take $x = a-B$ as given"),
        ("- Visit Rome- Visit Oslo", "- Visit Rome\n- Visit Oslo"),
        ("- Boot the VM- Log in- Print it", "- Boot the VM\n- Log in\n- Print it"),
        ("- 2 eggs- 3 figs", "- 2 eggs\n- 3 figs"),
        ("- A 2- GB card for tier- 1 sites", "- A 2-GB card for tier-1 sites"),
        ("- Has a self- Test mode", "- Has a self-Test mode"),
        ("- Ask Anne- Marie in Guinea- Bissau", "- Ask Anne-Marie in Guinea-Bissau"),
        ("- 分析成本- 效益关系", "- 分析成本-效益关系"),
        ("CPU- BOUND or CPU+GPU, C++ or C- code", "CPU-BOUND or CPU+GPU, C++ or C-code"),
        ("Rh- mothers, a B- grade, CCC- by S&P", "Rh- mothers, a B- grade, CCC- by S&P"),
        (
            "in- vs. out- group, on- as well as off- line",
            "in- vs. out-group, on- as well as off-line",
        ),
        ("my go- to tool", "my go-to tool"),
        ("**Wet all\nweek** long", "<b>Wet all\nweek</b> long"),
        ("- **a\n- b**", "- \\*\\*a\n- b\\*\\*"),
        ("$3 = A$ 4", "\\$3 = A\\$ 4"),
        ("$4 xy$ and $\\beta;$", "$4 xy$ and $\\beta;$"),
        ("- See pages 10- 20", "- See pages 10-20"),
        ("As follows:- It rained.", "As follows:- It rained."),
        ("black- and- white, door- to- door", "black-and-white, door-to-door"),
        ("10- to 12- year- olds", "10- to 12-year-olds"),
        ("AB- donors, NO3- levels, an A- in maths", "AB- donors, NO3- levels, an A- in maths"),
        ("CD8+ and CD8- subsets", "CD8+ and CD8- subsets"),
        ("X- ray, B- cell blood, Li- ion, plug- in", "X-ray, B-cell blood, Li-ion, plug-in"),
        ("Run `a- b`", "Run `a- b`"),
        ("1. One\n2. Two\n   - Its part\n3. Three", "1. One\n2. Two\n   - Its part\n3. Three"),
        ("4. Four\n9. Nine", "4\\. Four  \n9\\. Nine"),
        ("a) Oak\nb) Elm, which\nwraps", "a) Oak  \nb) Elm, which\nwraps"),
        ("* Corresponding author", "\\* Corresponding author"),
        ("file\\_name costs \\$5", "file\\_name costs \\$5"),
        ("\\(50%\\)\\(x\\)", "$50\\%$ $x$"),
        ("\\(\\href{a}{b} \\\\href \\url{c}\\)", "$\\text{href}{a}{b} \\\\href \\text{url}{c}$"),
    ],
)
def test_the_markdown(written, markdown):
    assert markdown_of(written) == markdown


def test_a_list_of_several_blocks_stays_a_list_unless_its_numbers_jump():
    assert markdown_of("3. Oak", "4. Elm") == "3. Oak\n\n4. Elm"
    assert markdown_of("3. Oak", "8. Elm") == "3\\. Oak\n\n8\\. Elm"


@pytest.mark.parametrize("label", ["equation", "text", "table"])
def test_no_formula_is_a_link(label):
    link = "\\[\\href{https://example.org}{x}\\]"
    cells = f'<table><tr><td colspan="2">{link} $5 or \\href{{a}}{{b}}$</td></tr></table>'
    blocks = parse(block(label, cells if label == "table" else link), (999, 999), "markdown")
    assert "example.org" in page_markdown(blocks)
    assert "\\href" not in page_markdown(blocks)


def test_a_path_beside_a_price_stays_in_a_cell_that_spans():
    cells = '<table><tr><td colspan="2">$9 in E:\\style\\url</td></tr></table>'
    assert page_markdown([Block("table", text=cells)]) == cells


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("glued_list", "north tank - Wait until the gauge shows two bar - Close"),
        ("hyphens", "O- blood and Cl- ions were logged end-to-end, for both short- and long-term"),
        ("jumping_numbers", "7. Nine crates 13. Four barrels 19. No cargo"),
        ("literal_marks", "2**16 values. Old logs are in D:\\mill\\_old\\*.log on the server."),
        ("tilde_ranges", "2~3 times a day for 6~8 weeks"),
        ("currency_signs", "price ($) and freight ($) for each load. The area is «Mr^{2}»"),
        ("fence_in_list", "«C# as the owner make install » 2. Start it again."),
    ],
)
def test_reported_cases(name, words):
    raw = real_data(f"faults/{name}.txt").read_text()
    assert words in shown(page_markdown(parse(raw, (999, 999), "markdown")))
