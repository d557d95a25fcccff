"""Footnotes, from their marks to each format."""

import io
import json
import re
import zipfile
from dataclasses import replace

import docx
import pytest
from docling_core.types.doc import DoclingDocument
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from mdit_py_plugins.footnote import footnote_plugin
from reportlab.pdfbase.pdfmetrics import stringWidth

from testkit.typesetting import Typesetter
from tests.support.assembling import INFO, at, page_of, table_at, typeset_whole, whole
from tests.support.checking import RAIN, RIVER
from vllm_deepseek_ocr.core.schema import Block, Link
from vllm_deepseek_ocr.core.text.tables import Cell
from vllm_deepseek_ocr.documents.formats.chunks import chunk_lines
from vllm_deepseek_ocr.documents.formats.docling.writer import docling_json
from vllm_deepseek_ocr.documents.formats.joined import joined_markdown
from vllm_deepseek_ocr.documents.formats.word.writer import word_document

RENDERER = MarkdownIt("commonmark").enable("table").use(footnote_plugin)


def note(text, top=850):
    return at(top, text, "footnote", 20)


def joined(*pages):
    return joined_markdown(whole(*pages)).decode().strip()


def chunks_of(document, size):
    return [json.loads(line) for line in chunk_lines(document, "a.pdf", size).splitlines()]


@pytest.mark.parametrize(
    ("text", "printed", "label"),
    [
        ("It rained<sup>1</sup>, then froze.", "<sup>1</sup> In May.", "1"),
        (r"It rained \( ^{1} \) , then froze.", r"\(^{1}\)In May.", "1"),
        ("It rained¹², then froze.", "¹²In May.", "12"),
        ("It rained7, then froze.", "7 In May.", "7"),
        (r"It rained$^\dagger$, then froze.", "† In May.", "note-p1"),
        ("It rained*, then froze.", r"\* In May.", "note-p1"),
        ("It rained<sup>a</sup>, then froze.", "<sup>a</sup>In May.", "a"),
        ("It rained①, then froze.", "① In May.", "note-p1"),
    ],
)
def test_a_note_hangs_on_its_mark_and_stays_in_its_section(text, printed, label):
    page = [at(300, text), at(500, "2 Snow", "heading", 20), at(550, "None fell."), note(printed)]
    expected = f"It rained[^{label}], then froze.\n\n[^{label}]: In May.\n\n## 2 Snow\n\nNone fell."
    assert joined(page) == expected


@pytest.mark.parametrize(
    "text",
    [
        "The field has 40 m<sup>2</sup> of grass.",
        r"It holds 10\(^{2}\) litres, or x² in all.",
        "See CO2 in Table 2, for version2.1 of it.",
        "Both the ridge2 and the valley2 were read.",
        "Type `rain<sup>2</sup>` there.",
        "So (a+b)<sup>2</sup> is a², and \u03c7² is 3 in<sup>2</sup> or 5米².",
        r"It is \(rain² + 1\) in all.",
        "See Fig.2 for it.",
    ],
)
def test_a_note_without_a_sure_mark_stays_a_paragraph(text):
    markdown = joined([at(300, text), note("2 In May.")])
    assert ("[^" in markdown, markdown.endswith("\n\n2 In May.")) == (False, True)


@pytest.mark.parametrize(
    ("texts", "printed"),
    [
        (["It is 5<sup>2</sup> of <sup>2</sup>H. It rained<sup>2</sup>."], "2 In May."),
        (
            ["It rained<sup>1</sup>.", "As was shown,<sup>1</sup> and again.<sup>2-4</sup>"],
            "1 In May.",
        ),
        (["Take 3* 4 of it. It rained*."], "* In May."),
        (["Steps:①Dig. It rained①."], "① In May."),
    ],
)
def test_what_only_looks_like_the_mark_stays_beside_it(texts, printed):
    markdown = joined([*(at(300 + 100 * n, one) for n, one in enumerate(texts)), note(printed)])
    assert re.findall(r"(\w*)\[\^[^]]*\](?!:)", markdown) == ["rained"]


def test_the_sign_of_a_laws_section_is_no_mark():
    assert "[^" not in joined([at(300, "See 42 U.S.C.§ 1983."), note("§ 12 applies too.")])


@pytest.mark.parametrize("text", ["See vol. 2 Mill Press.", "In m <sup>2</sup> of grass."])
def test_a_number_within_a_note_starts_no_other(text):
    assert joined([at(300, "Rain<sup>1</sup>."), note(f"1 {text}")]).endswith(f"[^1]: {text}")


@pytest.mark.parametrize(
    "blocks",
    [
        [at(300, "Rain<sup>1</sup>."), note("1 In May.", 700), note("<sup>1</sup>")],
        [at(300, "$ <sup>1</sup>$", "heading"), note("1 In May.")],
    ],
)
def test_word_has_a_note_whose_mark_is_odd(blocks):
    parts = zipfile.ZipFile(io.BytesIO(word_document(whole(blocks), INFO, None)))
    assert sum(parts.read(name).count(b"In May.") for name in parts.namelist()) == 1


def test_labels_stay_apart_when_each_page_counts_from_one():
    pages = ([at(300, f"Day {n}.<sup>1,2</sup>"), note(f"1 Ridge {n}.\n2 Mill {n}.")] for n in "ab")
    assert joined(*pages).split("\n\n") == [
        "Day a.[^1]<sup>,</sup>[^2]",
        "Day b.[^1-p2]<sup>,</sup>[^2-p2]",
        *("[^1]: Ridge a.", "[^2]: Mill a.", "[^1-p2]: Ridge b.", "[^2-p2]: Mill b."),
    ]


def test_the_pages_own_text_makes_no_mark_and_no_link_of_one():
    text = "Match [^1] or ^[this]. It rained<sup>1</sup>(https://example.org) then."
    html = RENDERER.render(joined([at(300, text), note("1 In May.")]))
    assert (html.count('class="footnote-ref"'), 'href="https' in html) == (1, False)
    assert "Match [^1] or ^[this]." in html


def test_the_notes_of_a_table_in_html_stay_below_it():
    rows = [[Cell("Rain<sup>1</sup>", columns=2)], [3, 4]]
    markdown = joined([table_at(300, rows), note("1 In May.")])
    assert markdown.endswith("</table>\n\n<sup>1</sup> In May.")
    assert "Rain<sup>1</sup></td>" in markdown


@pytest.mark.parametrize("written", ["ridge 2 was", "ridge2 was", "ridge was"])
def test_the_pdf_shows_which_digit_is_the_mark(tmp_path, written):
    page, start = Typesetter(tmp_path / "a.pdf"), "Gauge 2 on the ridge"
    page.paragraph(RAIN)
    right = 60 + stringWidth(start, page.font, 10)
    page.label(start, 60, 200, 10)
    page.label("2", right, 196, 7)
    page.label("was read 2 times.", right + 6, 200, 10)
    page.blocks.append(
        Block("text", ((120, 380, 520, 410),), f"Gauge 2 on the {written} read 2 times.")
    )
    page.y = 740
    page.paragraph("It stands by the wall.", size=8, mark="2")
    markdown = joined_markdown(typeset_whole(page.save(), page.blocks)).decode()
    assert markdown.endswith("on the ridge[^2] was read 2 times.\n\n[^2]: It stands by the wall.\n")


def test_a_note_runs_over_the_page_and_cuts_no_sentence(tmp_path):
    page, pages = Typesetter(tmp_path / "a.pdf"), []
    texts = [
        ([RAIN, RIVER], "1", "A letter of the miller says so. It was found together with"),
        ([RIVER, f"{RAIN} It can be told in advance from the"], "", "two receipts for sugar."),
        (["colour of the sky."], "", ""),
    ]
    for paragraphs, mark, small in texts:
        page.y, page.blocks = 70, []
        for text in paragraphs:
            page.paragraph(text)
        page.y = 740
        if small:
            page.paragraph(small, size=8, mark=mark)
        pages.append(page.blocks)
        page.canvas.showPage()
    pages[0][0] = replace(pages[0][0], text=f"{RAIN}<sup>1</sup>")
    document = typeset_whole(page.save(), *pages)
    assert document.elements[-1].text.endswith("in advance from the colour of the sky.")
    [own] = document.elements[0].notes
    assert own.element.text == f"{texts[0][2]} {texts[1][2]}"
    assert [place.page for place in own.element.places] == [1, 2]


@pytest.fixture(scope="module")
def report():
    blocks = [
        at(300, "It rained.<sup>1</sup> It froze.<sup>7</sup> It rained again.<sup>1</sup>"),
        table_at(400, [["Site", "mm†"], ["Mill", 3]]),
        *(note("1 Says the board.", 800), note("7 In *May*.", 850), note("† Rounded.", 900)),
    ]
    link = Link("https://example.org/", (300, 800, 400, 820), "the board")
    return whole(page_of(1, blocks, links=(link,)))


def test_word_has_real_footnotes_with_the_printed_marks(report):
    content = io.BytesIO(word_document(report, INFO, None))
    body = docx.Document(content).element
    marks = body.xpath("//w:footnoteReference/..")
    assert [(one.text, one.getparent().getparent().tag[-2:]) for one in marks] == [
        *(("", "dy"), ("7", "dy"), ("†", "tc"))
    ]
    assert "board" not in body.xml
    parts = zipfile.ZipFile(content)
    notes = re.findall("<w:footnote .*?</w:footnote>", parts.read("word/footnotes.xml").decode())
    assert [re.sub("<.*?>", "", one) for one in notes[2:]] == [
        *(" Says the board.", "7 In May.", "† Rounded.")
    ]
    assert b"https://example.org/" in parts.read("word/_rels/footnotes.xml.rels")
    assert b"/word/footnotes.xml" in parts.read("[Content_Types].xml")


def test_docling_links_each_note_to_what_bears_its_mark(report):
    loaded = DoclingDocument.model_validate_json(docling_json(report, INFO, None))
    notes = [one for one in loaded.texts if one.label == "footnote"]
    bearers = [one.parent.resolve(loaded) for one in notes]
    assert bearers == [loaded.texts[0], loaded.texts[0], loaded.tables[0]]
    assert loaded.tables[0].footnotes == [notes[2].get_ref()]
    markdown = loaded.export_to_markdown()
    assert all(one in markdown for one in ("It froze.[^7]", "[^7]: In May.", "Rounded."))


def test_a_note_is_in_the_chunk_of_its_mark_with_its_box():
    text = f"{RAIN}<sup>1</sup> {RIVER}"
    first, second = chunks_of(whole([at(300, text), note("1 In May.")]), 240)
    assert (first["text"], second["text"]) == (f"{RAIN}[^1]\n\n[^1]: In May.", RIVER)
    assert (len(first["boxes"]), len(second["boxes"])) == (2, 1)


@settings(max_examples=60)
@given(
    st.sampled_from(["text", "heading", "table", "spans"]),
    st.lists(st.integers(1, 40), min_size=1, max_size=5),
    st.integers(50, 400),
)
def test_no_note_is_lost_or_doubled_in_chunks_of_any_size(kind, lengths, size):
    marked = [f"Rain fell<sup>{n}</sup>" for n in range(1, len(lengths) + 1)]
    rows = [[Cell("Site", columns=1 + (kind == "spans"))], *([one] for one in marked)]
    bearer = (
        at(300, " and ".join(marked), kind) if kind in ("text", "heading") else table_at(300, rows)
    )
    words = [[f"n{n}w{i}x" for i in range(length)] for n, length in enumerate(lengths, 1)]
    notes = [note(f"{n} {' '.join(own)}", 700 + 40 * n) for n, own in enumerate(words, 1)]
    texts = [one["text"] for one in chunks_of(whole([bearer, *notes]), size)]
    shown = " ".join(map(RENDERER.render, texts))
    assert all(shown.count(word) == 1 for own in words for word in own)
    assert "[^" not in shown
    assert max(map(len, texts)) <= size


def test_a_fonts_own_raised_digit_is_a_mark_too(tmp_path):
    page = Typesetter(tmp_path / "a.pdf")
    page.paragraph(
        "Gauge 1 stands on the ridge 1, by the wall.",
        printed="Gauge 1 stands on the ridge¹, by the wall.",
    )
    page.y = 740
    page.paragraph("1In the north.", printed="¹In the north.")
    markdown = joined_markdown(typeset_whole(page.save(), page.blocks)).decode()
    assert markdown == "Gauge 1 stands on the ridge[^1], by the wall.\n\n[^1]: In the north.\n"
