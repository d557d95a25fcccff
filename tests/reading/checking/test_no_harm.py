"""Pages whose text misleads: a right reading stays, and a wrong one is mended well or reported."""

import json
from dataclasses import replace

import pikepdf
import pytest
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase.pdfmetrics import stringWidth

from benchmarks.findings import corpus
from testkit.pdfs import scan
from testkit.typesetting import HEIGHT, WIDTH, Typesetter, font_with
from tests.support.checking import NOTE, RAIN, RIVER, changed, checked, rendered, texts
from tests.support.real_data import real_data
from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block

MILL = "The miller kept a second gauge behind the barn, and read it every evening after supper."
TIMES = "Times-Roman"


def line(page, y, *runs, left=60):
    """Print a line and return its box. A run is a text, or (text, font, size, rise)."""
    x = left
    for run in runs:
        text, font, size, rise = (run, TIMES, 10, 0) if isinstance(run, str) else run
        page.label(text, x, y - rise, size, font)
        x += stringWidth(text, font, size)
    return ((2 * left - 4, 2 * y - 20, round(2 * x) + 4, 2 * y + 8),)


def remap(page, claims):
    """Makes the PDF's text give another letter for each of these glyphs."""
    with pikepdf.open(page.save(), allow_overwriting_input=True) as pdf:
        for font in pdf.pages[0].Resources.Font.values():
            if "/ToUnicode" in font:
                table = font.ToUnicode.read_bytes()
                for glyph, letter in claims.items():
                    table = table.replace(b"<%04X>" % ord(glyph), b"<%04X>" % ord(letter))
                font.ToUnicode.write(table)
        pdf.save()


def picture_of(page, text, y, size=10):
    """Prints a line that the PDF has no text for. Gives its box."""
    other = Typesetter(page.path.with_name("picture.pdf"))
    other.label(text, 60, 40, size)
    picture = scan(other.save()).crop((120, 80 - 2 * size, 1100, 80 + size))
    page.canvas.drawImage(ImageReader(picture), 60, HEIGHT - y - size / 2, 490, 1.5 * size)
    return ((120, 2 * (y - size), 120 + round(2 * stringWidth(text, TIMES, size)), 2 * y + size),)


def test_signs_whose_font_calls_them_digits(page):
    signs = font_with("signs", {"2": "\u2212", "6": "±", "3": "\xd7"})
    minus, about, times = ((digit, signs, 10, 0) for digit in "263")
    page.paragraph(f"{RAIN} It was 26 or 63 or 32 then.")
    runs = "It fell to ", minus, "7 and rose by 40 ", about, " 5 on 8 ", times, " 9 plots."
    text = "It fell to \u22127 and rose by 40 ± 5 on 8 \xd7 9 plots."
    blocks = [*page.blocks, Block("text", line(page, 200, *runs), text)]
    assert checked(page, blocks) == (blocks, [])


@pytest.mark.parametrize("claim", ["e", "O", "(", "8", "Ō"])
def test_a_ligature_that_claims_to_be_another_letter(page, claim):
    font = font_with("ligatures", {})
    page.paragraph(f"{RAIN} Our book (the 8th) has the first 18 floods. O, 8 (!)", font=font)
    for text in ("The first ditch was filled in.", "A fine mist lay over the field for two days."):
        page.paragraph(text, font=font, printed=text.replace("fi", "\ufb01"))
        page.y += 20
    remap(page, {"\ufb01": claim})
    assert checked(page, page.blocks)[0] == page.blocks
    # With nothing to tell what the glyph is, its paragraph is reported and not put back.
    blocks, findings = checked(page, page.blocks[:1])
    assert (blocks, [one[::3] for one in findings]) == (page.blocks[:1], [("omitted", False)] * 2)


def test_ticks_whose_font_calls_them_letters(page):
    ticks = font_with("ticks", {"a": "√", "r": "\xd7"})
    page.paragraph(RAIN)
    for y, name, mark in ((200, "Ridge", "a"), (215, "Mill", "r")):
        line(page, y, name), line(page, y, (mark, ticks, 10, 0), left=200)
    table = "<table><tr><td>Ridge</td><td>✓</td></tr><tr><td>Mill</td><td>✗</td></tr></table>"
    box = line(page, 260, ("a", ticks, 10, 0), " The gauge was level")
    blocks = [*page.blocks, Block("table", ((110, 380, 440, 440),), table)]
    blocks.append(Block("text", box, "☑ The gauge was level"))
    assert checked(page, blocks) == (blocks, [])


def test_text_in_another_code_page(page):
    text = "Yağmur bu sabah başladı ve ırmak akşama doğru taştı."  # noqa: RUF001
    font = font_with("turkish", {"ð": "ğ", "þ": "ş", "ý": "\u0131"})
    page.paragraph(
        f"{RAIN} {text}", font=font, printed=f"{RAIN} {text}".encode("cp1254").decode("latin-1")
    )
    assert checked(page, page.blocks) == (page.blocks, [])


@pytest.mark.parametrize("text", ["2031-04-09", "-61.25", "A-17 to B-4", "pages 12 - 19"])
def test_hyphens_that_the_pdf_spaces_out_are_not_doubled(page, text):
    page.paragraph(RAIN)
    runs = [(part, "Courier" if part == "-" else TIMES, 10, 0) for part in text.partition("-")]
    box = line(page, 200, "The book says ", *runs, " for that day.")
    blocks = [*page.blocks, Block("text", box, f"The book says {text} for that day.")]
    assert checked(page, blocks) == (blocks, [])


def test_subscripts_beside_formulas_stay(page):
    page.paragraph(RAIN)
    low = [(digit, TIMES, 7, -2) for digit in "45"]
    box = line(
        page, 200, "Gauge G", low[0], ": h", low[0], " = 3, G", low[1], ": h", low[1], " = 8"
    )
    blocks = [*page.blocks, Block("text", box, r"Gauge G₄: \(h_4 = 3\), G₅: \(h_5 = 8\)")]
    assert checked(page, blocks) == (blocks, [])


def test_a_line_in_a_picture_stays_under_a_font_with_tall_boxes(page):
    page.paragraph(RAIN)
    above = line(page, 200, "The depth is called ", ("d", font_with("tall", {}), 10, 0), " here.")
    blocks = [*page.blocks, Block("text", above, r"The depth is called \(d\) here.")]
    blocks.append(Block("text", picture_of(page, NOTE, 213), NOTE))
    with pikepdf.open(page.save(), allow_overwriting_input=True) as pdf:
        for font in (one for one in pdf.pages[0].Resources.Font.values() if "/ToUnicode" in one):
            font.FontDescriptor.Ascent, font.FontDescriptor.Descent = 3100, -2500
        pdf.save()
    assert checked(page, blocks) == (blocks, [])


def test_prose_beside_a_formula_that_the_pdf_spells_otherwise(page):
    page.paragraph(RAIN)
    box = line(
        page, 200, "Highest (top of flood): ", ("hh = VV AA, qq = kk tt", "Times-Italic", 10, 0)
    )
    blocks = [*page.blocks, Block("text", box, r"Highest (top of flood): \(h = V A\), \(q = k t\)")]
    assert checked(page, blocks) == (blocks, [])


def test_a_picture_that_is_clipped_away_cuts_no_word(page):
    page.paragraph(RAIN)
    clip = page.canvas.beginPath()
    clip.rect(10, HEIGHT - 100, 30, 30)
    page.canvas.clipPath(clip, stroke=0)
    page.canvas.drawImage(ImageReader(scan(real_page(page))), 10, HEIGHT - 100, 58, 30)
    assert checked(page, page.blocks) == (page.blocks, [])


def real_page(page):
    other = Typesetter(page.path.with_name("other.pdf"))
    other.paragraph(RIVER)
    return other.save()


def test_a_running_header_is_not_spliced_into_a_logos_block(page):
    page.label("Upland Water Board of the Northern Valleys, Annual Report 2031", 60, 40)
    logo = Block("text", picture_of(page, "Upland Water Board", 75, 14), "Upland Water Board")
    page.y = 200
    page.paragraph(RAIN)
    assert checked(page, [logo, *page.blocks]) == ([logo, *page.blocks], [])


def test_a_letterheads_picture_is_no_omission_and_a_pasted_paragraph_is(page):
    picture_of(page, "Upland Water Board of the Northern Valleys", 120, 13)
    picture_of(page, "Office of the Warden of Gauges and Weirs", 140, 13)
    page.y = 200
    page.paragraph(RAIN)
    picture_of(page, MILL, 300)
    assert checked(page, page.blocks) == (page.blocks, [("omitted", "", "", False)])


@pytest.mark.parametrize(("left", "step"), [(35, 1), (560, 1), (35, 5)])
def test_line_numbers_are_neither_missed_nor_put_back(tmp_path, left, step):
    page = Typesetter(tmp_path / "a.pdf", leading=2)
    page.width = 200
    for text in (RAIN, RIVER, NOTE, MILL, RAIN.upper()):
        page.paragraph(text)
        page.y -= 8
    for number in range(step, round((page.y - 70) / 20) + 1, step):
        page.label(str(100 + number), left, 58 + 20 * number, 10)
    assert checked(page, page.blocks) == (page.blocks, [])
    assert texts(checked(page, [page.blocks[0], *page.blocks[2:]])[0]) == texts(page.blocks)


@pytest.mark.parametrize(("angle", "size", "places"), [(35, 9, 6), (0, 26, 1), (0, 9, 4)])
def test_pale_watermarks_are_neither_missed_nor_put_back(page, angle, size, places):
    page.canvas.setFillGray(0.85)
    for place in range(places):
        page.canvas.saveState()
        page.canvas.translate(80, 300 + 90 * place)
        page.canvas.rotate(angle)
        page.canvas.setFont("Helvetica", size)
        page.canvas.drawString(0, 0, "Copy for the reading room only")
        page.canvas.restoreState()
    page.canvas.setFillGray(0)
    page.paragraph(RAIN)
    assert checked(page, page.blocks) == (page.blocks, [])


def test_a_paragraph_with_a_drop_capital_comes_back(page):
    page.paragraph(RAIN)
    page.label("B", 60, 161, 30)
    page.label("elow the old bridge the river rose for six days and then", 83, 149, 10)
    page.label("fell slowly. Three fields were flooded that spring.", 83, 161, 10)
    lost = "Below the old bridge the river rose for six days and then fell slowly. Three fields"
    assert checked(page, page.blocks)[0][1].text == f"{lost} were flooded that spring."


def test_struck_words_come_back_as_struck(page):
    start, struck, end = "The warden reads it ", "on each day of the week", " at nine."
    page.paragraph(RIVER)
    box = line(page, 200, start + struck + end)
    left = 60 + stringWidth(start, TIMES, 10)
    page.canvas.setLineWidth(0.5)
    page.canvas.line(left, HEIGHT - 197.3, left + stringWidth(struck, TIMES, 10), HEIGHT - 197.3)
    blocks, _ = checked(page, [*page.blocks, Block("text", box, "The warden reads it at nine.")])
    assert blocks[1].text == f"{start}<s>{struck}</s>{end}"


def test_radicals_come_back_as_their_ideographs(page):
    read, lost = "河水在三天里涨得很快村民都搬到了山上", "大雨下了十天一直到月底才停"
    printed = lost.translate(str.maketrans("大雨十一月", "\u2f24\u2fac\u2f17\u2f00\u2f49"))
    font = font_with(
        "radicals", dict(zip(set(read + printed), "abcdefghkmnopqrsuvwxyzABCDEFGHK", strict=False))
    )
    page.paragraph(read, font=font)
    page.y += 30
    page.paragraph(lost, font=font, printed=printed)
    assert texts(checked(page, page.blocks[:1])[0]) == texts(page.blocks)


def test_entries_go_back_into_their_list_of_contents(page):
    entries = [("1 Gauges", 2), ("2 Spring floods", 7), ("3 The old mill", 15), ("4 Roads", 21)]
    for index, (title, number) in enumerate(entries):
        line(page, 200 + 18 * index, f"{title} {'. ' * 60}")
        line(page, 200 + 18 * index, str(number), left=500)
    lines = [f"{title} ..... {number}" for title, number in entries]
    page.y = 300
    page.paragraph(RAIN)
    contents = Block("text", ((116, 380, 1030, 520),), "\n".join(lines[::3]))
    assert checked(page, [contents, *page.blocks])[0][0].text == "\n".join(lines)


@pytest.mark.parametrize("size", [7, 10])
def test_a_power_that_ran_into_its_number_is_parted_from_it(page, size):
    page.paragraph(f"{RAIN} It was 105 or 55.")
    box = line(page, 200, "The lake holds 10", ("5", TIMES, size, 3.5), " litres in summer.")
    blocks, _ = checked(
        page, [*page.blocks, Block("text", box, "The lake holds 105 litres in summer.")]
    )
    assert blocks[1].text == "The lake holds 10<sup>5</sup> litres in summer."


def test_a_forms_value_is_checked(page):
    page.paragraph(RAIN)
    line(page, 200, "Depth in mm:")
    page.canvas.acroForm.textfield(
        value="4381", x=150, y=HEIGHT - 205, width=90, height=18, fontSize=10
    )
    right = [*page.blocks, Block("text", ((116, 370, 490, 414),), "Depth in mm: 4381")]
    assert checked(page, right) == (right, [])
    assert checked(page, changed(right, "4381", "4331"))[0] == right


def test_a_dropped_line_goes_where_it_is_printed_and_not_into_its_twin(page):
    for text in (
        "a) The ridge",
        "At nine the warden pours the water into the glass",
        "b) The mill",
        "At noon on each market day the warden pours the water into the glass",
    ):
        page.paragraph(text)
        page.y += 10
    assert texts(checked(page, page.blocks[:3])[0]) == texts(page.blocks)


@pytest.mark.parametrize("is_framed", [False, True])
def test_prose_that_the_model_calls_a_figure_is_kept(page, is_framed):
    page.paragraph(RAIN)
    page.y = 300
    page.paragraph(RIVER)
    if is_framed:
        page.canvas.roundRect(50, HEIGHT - 360, WIDTH - 100, 70, 8)
        page.canvas.circle(100, HEIGHT - 345, 8)
    figure = Block("figure", ((96, 576, 1096, 724),))
    assert RIVER in [block.text for block in checked(page, [page.blocks[0], figure])[0]]


@pytest.mark.parametrize(("right", "wrong"), [("45% of", "45 of"), ("£30 in", "30 in")])
def test_a_lost_sign_is_put_back(page, right, wrong):
    page.paragraph(f"{RAIN} They had {right} all. {RIVER}")
    assert checked(page, changed(page.blocks, right, wrong))[0] == page.blocks


def test_accents_of_another_code_page_stay(page):
    font = font_with("hungarian", {"õ": "ö", "û": "ü"})
    whole = f"{RAIN} A kikötő és a műszaki őrség again."
    page.paragraph(whole, font=font, printed=whole.encode("cp1250").decode("latin-1"))
    assert checked(page, page.blocks) == (page.blocks, [])


def test_a_sign_that_claims_to_be_the_digit_beside_it(page):
    minus = "2", font_with("minus", {"2": "\u2212"}), 10, 0
    page.paragraph(f"{RAIN} It was 22.")
    box = line(page, 200, "It fell to ", minus, "2 by dawn and to ", minus, "2 at dusk.")
    blocks = [
        *page.blocks,
        Block("text", box, "It fell to \u22122 by dawn and to \u22122 at dusk."),
    ]
    assert checked(page, blocks)[0] == blocks


@pytest.mark.parametrize("written", ["30&deg; and", "30\\(^\\circ\\) and"])
def test_a_sign_in_another_spelling_is_not_added(page, written):
    page.paragraph(f"{RAIN} It was 30° and dry.")
    blocks = changed(page.blocks, "30° and", written)
    assert checked(page, blocks) == (blocks, [])


def test_line_numbers_that_the_model_read_stay(page):
    for row in range(12):
        line(page, 200 + 14 * row, f"{41 + row} {MILL}")
    numbers = Block("text", ((116, 380, 142, 720),), " ".join(map(str, range(41, 53))))
    blocks = [numbers, Block("text", ((144, 380, 900, 720),), " ".join([MILL] * 12))]
    assert checked(page, blocks)[0] == blocks


def test_a_letter_that_is_printed_nearby_is_not_cut_off(page):
    page.paragraph(RAIN)
    line(page, 200, "The matrix of the gauges is always upper triangular in such a case.")
    line(page, 209, ("q", TIMES, 7, 0), left=400)
    text = "The matrix of the gauges is always upper triangularq in such a case."
    blocks = [*page.blocks, Block("text", ((116, 380, 900, 430),), text)]
    assert checked(page, blocks)[0] == blocks


def test_a_wrong_number_in_a_formula_is_reported_and_left(page):
    page.paragraph(f"{RAIN} So h = 2750 holds. {RIVER}")
    blocks = changed(page.blocks, "h = 2750", r"\(h = 2760\)")
    assert checked(page, blocks) == (blocks, [("misread", "2760", "2750", False)])


def test_prose_in_a_formulas_box_is_missed(page):
    page.paragraph(RAIN)
    page.paragraph("h = V / A")
    page.paragraph(RIVER)
    formula = Block("formula", (Box.around(b.boxes[0] for b in page.blocks[1:]),), "h = V / A")
    assert ("omitted", "", RIVER) in [
        one[:3] for one in checked(page, [page.blocks[0], formula])[1]
    ]


def test_the_same_words_in_another_order_are_no_reading_of_a_page(page):
    page.paragraph(f"{RAIN} {RIVER}")
    page.paragraph(NOTE)
    shuffled = " ".join(sorted(f"{RAIN} {RIVER}".split(), key=lambda word: word[::-1]))
    findings = checked(page, changed(page.blocks, f"{RAIN} {RIVER}", shuffled))[1]
    assert ("omitted", False) in [one[::3] for one in findings]


@pytest.mark.full
def test_right_text_survives_on_the_real_corpus():
    for listing in real_data("corpus").glob("*/labels.jsonl"):
        samples = {one.number: one for one in corpus.recorded(listing.parent)}
        for label in map(json.loads, listing.read_text("utf-8").splitlines()):
            text = " ".join(" ".join(b.text for b in samples[label["page"]].blocks).split())
            assert label["kind"] != "must_survive" or label["must_have"] in text


def test_a_word_that_the_model_put_in_another_row_is_not_doubled(page):
    page.paragraph(RAIN)
    figures = [("0.965", "2.73"), ("0.969", "5.39"), ("0.938", "1.97"), ("0.952", "3.77")]
    names = ["north", "south", "north", "south"]
    head = ["Ridge", "Share", "Hours"]
    page.table([head, *([name, *row] for name, row in zip(names, figures, strict=True))])
    blocks = changed(page.blocks, "<td>south</td><td>0.969", "<td></td><td>0.969")
    blocks = changed(blocks, "<td>north</td><td>0.965", "<td>south</td><td>0.965")
    repaired, findings = checked(page, blocks)
    assert repaired[-1].text.count("south") == 2
    assert findings


def test_four_lines_of_title_on_a_scan_are_no_running_header(page):
    title = ["Upland Water Board", "Statement of Cash Flows", "(in thousands)", "(unaudited)"]
    for index, text in enumerate(title):
        page.label(text, 240, 30 + 12 * index, 10)
    page.y = 130
    page.paragraph(RAIN)
    page.paragraph(RIVER)
    digital = rendered(page)
    as_scan = replace(digital, reference=replace(digital.reference, source="tesseract"))
    _, findings = corpus.checked(page.blocks, as_scan)
    assert [(one.kind, one.reference_text) for one in findings] == [("omitted", " ".join(title))]
