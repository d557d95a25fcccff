import pytest
from docling_core.types.doc.document import DoclingDocument, DocTagsDocument
from PIL import Image

from vllm_deepseek_ocr.documents.formats.markdown import page_markdown
from vllm_deepseek_ocr.reading.families.catalog import family_named

AT = "<loc_10><loc_20><loc_400><loc_60>"
PAGE = f"""<doctag><page_header>{AT}Chapter 3</page_header>
<section_header_level_1>{AT}Totals</section_header_level_1>
<text><loc_5><loc_70><loc_250><loc_90>It rained.</text>
<unordered_list><list_item>{AT}· March</list_item>
</unordered_list>
<formula>{AT}R = h ^ {{ 2 }}</formula>
<code>{AT}<_Python_>print(a < b)</code>
<otsl>{AT}<ched>Gauge<ched>mm<lcel><nl><fcel>Ridge<fcel>84<ecel><nl><ucel><fcel>1<fcel>2<nl>\
<caption>{AT}Table 1</caption></otsl>
<picture>{AT}<map><caption>{AT}The valley</caption></picture>
</doctag>"""


def parse(raw):
    return family_named("granite-docling").parse(raw, (1000, 500), "markdown")


def test_a_whole_page():
    assert page_markdown(parse(PAGE)).split("\n\n") == [
        "## Totals",
        "It rained.",
        "- March",
        "$$\nR = h ^ { 2 }\n$$",
        "```\nprint(a < b)\n```",
        '<table><tr><th>Gauge</th><th colspan="2">mm</th></tr><tr><td rowspan="2">Ridge</td>'
        "<td>84</td><td></td></tr><tr><td>1</td><td>2</td></tr></table>",
        "Table 1",
        "The valley",
    ]


def test_text_and_boxes_are_those_of_docling_cores_loader():
    tags = DocTagsDocument.from_doctags_and_image_pairs([PAGE], [Image.new("RGB", (1000, 500))])
    theirs = DoclingDocument.load_from_doctags(tags)
    expected = [(t.text, tuple(map(round, t.prov[0].bbox.as_tuple()))) for t in theirs.texts]
    ours = [(b.text, b.boxes[0]) for b in parse(PAGE) if b.type not in ("table", "figure")]
    assert sorted(ours) == sorted(expected)


@pytest.mark.parametrize(
    ("raw", "markdown"),
    [
        (f"<doctag><text>{AT}Cut off in the mid", "Cut off in the mid"),
        (f"<text>{AT}One</text>between<text><loc_1", "One\n\nbetween"),
        (f"<text>{AT}if a <b and c> d, <vector></text>", "if a &lt;b and c> d, &lt;vector>"),
        (f"<otsl>{AT}<fcel>a<b<fcel><nl><fcel>c", "| a&lt;b |  |\n| --- | --- |\n| c |  |"),
        (f"<text>{AT}Use <title> tags</text><sec", "Use &lt;title> tags"),
        (f"<otsl>{AT}<caption>Sums</caption><fcel>a<nl></otsl>", "Sums\n\n| a |\n| --- |"),
        (f"<page_footer>{AT}7</page_footer>", "7"),
        (f"<checkbox_selected>{AT}Yes</checkbox_selected>", "☑ Yes"),
        (
            f"<inline>{AT}<text>So</text><formula>x</formula><text>holds</text></inline>",
            "So $x$ holds",
        ),
        (f"<key_value_region><key_0>{AT}Name<link_1></key_0><value_1>{AT}Mill", "Name\n\nMill"),
    ],
)
def test_nothing_is_dropped(raw, markdown):
    assert page_markdown(parse(raw)) == markdown
