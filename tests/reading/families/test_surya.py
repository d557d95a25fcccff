import json
import subprocess
import sys
from pathlib import Path

import pytest

from vllm_deepseek_ocr.documents.formats.markdown import page_markdown
from vllm_deepseek_ocr.reading.families.surya import FAMILY, PROMPT, to_markdown

SIZE = (1191, 1684)


def div(label, html="", box="60 80 940 400"):
    return f'<div data-bbox="{box}" data-label="{label}">{html}</div>\n'


PAGE = (
    div("Page-Header", "<p>Field notes</p>", "60 10 300 30")
    + div("Section-Header", "<h1>Rain &amp; snow</h1>", "60 50 700 80")
    + div(
        "Text", "<p>It <b>fell</b>\nas <math>h &lt; 3</math>.</p><p>Then <a href='x'>not</a>.</p>"
    )
    + div("List-Group", "<ol><li>One<ul><li>Inner</li></ul></li><li>2. Two</li></ol>", "0 0 9 9")
    + div(
        "Table",
        '<table border="1"><tr><th data-bbox="1 2 3 4">a&amp;lt;b</th><th style="x">mm</th></tr>'
        "<tr><td><p>x</p><p>y</p></td><td><math>z</math></td></tr></table>",
        "60.5 410 940 500",
    )
    + div("Image", '<img alt="A ridge"/>', "100 510 600 700")
    + div("Caption", div("Text", "Figure 1.", "1 1 5 5"), "100 710 600 730")
    + div("Equation-Block", '<math display="block">R = \\sum h</math>', "300 760 700 800")
    + div("Code-Block", "<pre><code>if a &lt; b:\n    go()</code></pre>", "60 810 940 900")
    + div("Form", '<input type="checkbox" checked/> Read', "60 910 940 1000")
)
MARKDOWN = r"""# Rain & snow

It <b>fell</b> as $h < 3$.

Then not.

1. One
    - Inner
2. Two

| a&amp;lt;b | mm |
| --- | --- |
| x<br>y | $z$ |

Figure 1.

$$
R = \sum h
$$

```
if a < b:
    go()
```

☑ Read"""


def parse(raw):
    return FAMILY.parse(raw, SIZE, "markdown")


@pytest.mark.parametrize("raw", [PAGE, f"```html\n{PAGE}```\n"])
def test_a_page(raw):
    blocks = parse(raw)
    assert page_markdown(blocks) == MARKDOWN
    kinds = "page_header heading text text list_item table figure caption formula code text"
    assert [block.type for block in blocks] == kinds.split()
    assert (blocks[1].label, blocks[1].boxes) == ("Section-Header", ((71, 84, 834, 135),))


def test_no_text_is_lost_to_a_missing_box_or_a_cut():
    raw = f"Before{div('Text', 'Boxless', '1 2')}{div('Figure', 'Axis')}<div>Cut</div><div data-la"
    found = [(block.type, block.text, bool(block.boxes)) for block in parse(raw)]
    assert found == [
        ("text", "Before", False),
        ("text", "Boxless", False),
        ("figure", "", True),
        ("text", "Axis", True),
        ("text", "Cut", False),
    ]
    assert parse(div("Blank-Page")) == []


@pytest.mark.parametrize(
    ("label", "html", "markdown"),
    [
        ("List-Group", "<ol start=4><li>A</li><li>J. Smith</li></ol>", "4. A\n5. J. Smith"),
        ("List-Group", "<ul><li>• a</li><li>(b) c</li></ul>", "- a\n- (b) c"),
        ("List-Group", '<ol type="a"><li>x</li><li>y</li></ol>', "- a. x\n- b. y"),
        ("List-Group", '<ol style="list-style-type: none"><li>2.1. C</li></ol>', "- 2.1. C"),
        ("Text", "<p># of patients</p>", "\\# of patients"),
        ("Section-Header", "<h1>Long<br/>title</h1>", "# Long title"),
        ("Code-Block", "<code>a\n  b</code>", "```\na\n  b\n```"),
        (
            "Table",
            "<table><tr><td><table><tr><td>a</td></tr><tr><td>b</td></tr></table></td><td>c</td>",
            "| a <br>b | c |\n| --- | --- |",
        ),
    ],
)
def test_markup(label, html, markdown):
    assert page_markdown(parse(div(label, html))) == markdown


@pytest.mark.parametrize(
    "text",
    ["a <b and c> d", "List<U> x", "<!-- a --> <?b?> <![c] <script> d", "R&not &#" + "9" * 5000],
    ids=["words", "capitals", "unknown", "ampersands"],
)
def test_what_only_looks_like_html_stays(text):
    assert [block.text for block in parse(f"<p>{text}</p><p>Next</p>")] == [text, "Next"]


def test_attributes_are_read():
    cell = "<td style='a>b' rowspan=2 colspan='3'><input value=\"R&not &lt;\"></td>"
    [only] = parse(f"<table><tr>{cell}</tr></table>")
    assert only.text == '<table><tr><td rowspan="2" colspan="3">R&amp;not &lt;</td></tr></table>'


THEIRS = """
import json, runpy, sys
from unittest.mock import Mock
folder, pages, size = json.load(sys.stdin)
sys.path.insert(0, folder)
# Its two modules are run alone, since the package's own imports need its whole environment.
sys.modules |= {name: Mock() for name in ("surya.logging", "surya.inference.schema")}
prompts, parsers = (runpy.run_path(f"{folder}/surya/inference/{n}.py", run_name="__main__")
                    for n in ("prompts", "parsers"))
blocks = [[(b.label, [round(edge) for edge in parsers["denorm_bbox"](b.bbox, *size)])
           for b in parsers["parse_full_page_html"](page)] for page in pages]
print(json.dumps([prompts["HIGH_ACCURACY_BBOX_PROMPT"], blocks]))
"""


@pytest.mark.full
def test_the_prompt_labels_and_boxes_are_those_of_the_makers_package(tmp_path):
    """It is installed into a folder of its own, as it conflicts with vLLM."""
    install = [Path(sys.executable).with_name("uv"), "pip", "install", "--python", sys.executable]
    packages = ["surya-ocr==0.22.1", "beautifulsoup4", "soupsieve"]
    subprocess.run([*install, "--no-deps", f"--target={tmp_path}", *packages], check=True)
    cuts = [PAGE[: PAGE.index(word)] for word in ("snow", "Inner", "mm<", "1.</div>", "go()")]
    pages = [PAGE, f"```html\n{PAGE}```", PAGE.replace('"', "'").replace("'x'", "x"), *cuts]
    given = json.dumps([str(tmp_path), pages, SIZE])
    printed = subprocess.check_output([sys.executable, "-c", THEIRS], input=given, text=True)
    prompt, expected = json.loads(printed)
    assert (prompt, len(expected[0])) == (PROMPT, 10)
    for page, theirs in zip(pages, expected, strict=True):
        ours = dict.fromkeys((block.label, *block.boxes) for block in parse(page))
        assert [[label, list(box)] for label, box in ours] == theirs


@pytest.mark.parametrize(("more", "sign"), [("checked", "☑"), ('name="unchecked"', "☐")])
def test_only_the_attribute_ticks_a_box(more, sign):
    assert to_markdown(f'<input type="checkbox" {more}>') == sign
