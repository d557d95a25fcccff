"""What goes in, and what comes out."""

import asyncio
import json
import os
import zipfile

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from testkit.command import pages_in, report_in
from testkit.data import A4, saved
from testkit.outputs import REPORT, REPORT_MARKDOWN, block
from testkit.pdfs import page_text, scan, write_endless_pdf, write_lines, write_pdf
from tests.support.real_data import real_data
from vllm_deepseek_ocr.core.imaging.pictures import to_page


def test_the_output_format(run, stand_in, out, tmp_path):
    stand_in.answer = lambda seen: REPORT

    def draw(canvas):
        canvas.setFillColorRGB(1, 0, 0)
        canvas.rect(50, 240, 320, 280, stroke=0, fill=1)

    [document] = run(write_pdf(tmp_path / "a.pdf", draw=draw), check=False)
    folder = out / "a.pdf"
    assert (folder / "document.md").read_text() == f"<!-- page 1: ok -->\n\n{REPORT_MARKDOWN}\n"
    stored = json.loads((folder / "document.json").read_text())
    head = {"format_version": 1, "source": "a.pdf", "model": stand_in.models[0]}
    assert stored.items() >= head.items()
    [page] = stored["pages"]
    expected = {"number": 1, "width": 1191, "height": 1684, "status": "ok", "raw": REPORT}
    assert page.items() >= expected.items()
    assert page["blocks"][4] == {
        "type": "figure",
        "boxes": [[119, 674, 715, 1180]],
        "text": "",
        "label": "image",
        "images": ["figures/page-1-1.png"],
        "id": "p1-b5",
    }
    assert Image.open(folder / "figures/page-1-1.png").getcolors() == [(596 * 506, (255, 0, 0))]
    assert (document.folder, document.markdown) == (folder, REPORT_MARKDOWN)
    assert document.pages[0].blocks[4].boxes == ((119, 674, 715, 1180),)


@pytest.mark.usefixtures("inline_workers")
def test_folders_are_read_by_content_whatever_the_names(run, out, tmp_path):
    names = [
        "A.PDF",
        "a.pdf",
        "sub dir/Ünï 文 'x'.pdf",
        "no extension",
        ".pdf.png",
        "caf\udce9.pdf",
    ]
    folder = tmp_path / "in"
    for mark, name in enumerate(names):
        write_pdf(folder / name, [mark])
    (folder / "png.pdf").write_bytes(saved(scan(folder / "a.pdf")))
    (folder / "mail.pdf").write_bytes(b"From: someone\r\n\r\n" + (folder / "a.pdf").read_bytes())
    for name in ("notes.txt", ".DS_Store", "._a.pdf", "sub dir/.pages"):
        (folder / name).write_text("BMW manuals, whose files all start with %PDF-")
    (folder / "again").symlink_to(folder)
    os.mkfifo(folder / "pipe")

    expected = {name: mark for mark, name in enumerate(names)} | {"png.pdf": 1, "mail.pdf": 1}
    documents = run([folder, folder / "a.pdf"])
    assert {d.source: d.markdown for d in documents} == {
        n: page_text(m) for n, m in expected.items()
    }
    assert all(pages_in(out / name) for name in expected)
    assert report_in(out)["skipped"] == [str(folder / "notes.txt"), str(folder / "pipe")]


@pytest.mark.usefixtures("inline_workers")
def test_results_inside_the_input_folder_are_not_read_again(run, stand_in, tmp_path):
    stand_in.answer = lambda seen: REPORT
    write_pdf(tmp_path / "a.pdf")
    assert run(tmp_path, check=False) == run(tmp_path, check=False)
    assert len(stand_in.seen) == 1


@pytest.mark.parametrize(
    ("files", "arguments", "words"),
    [
        (["x/a.pdf", "y/a.pdf"], ["x/a.pdf", "y/a.pdf"], "share the output folder"),
        (["x/a.pdf", "y/a.pdf"], ["x", "y"], "share the output folder"),
        (["x/a.pdf", "y/a.pdf/figures"], ["x", "y"], "share the output folder"),
        (["report.json"], ["report.json"], "report's name"),
        (["out/a.pdf"], ["out"], "own place"),
        (["a.pdf"], ["a.pdf", "b.pdf"], "b.pdf does not exist"),
        (["x/.git/a.pdf"], ["x"], "no PDF and no image"),
    ],
)
def test_wrong_inputs_are_refused_before_any_work(run, stand_in, tmp_path, files, arguments, words):
    for name in files:
        write_pdf(tmp_path / name)
    with pytest.raises(ValueError, match=words):
        run([tmp_path / name for name in arguments])
    assert not stand_in.seen
    assert not (tmp_path / "out/report.json").exists()


@pytest.mark.usefixtures("inline_workers")
def test_a_later_run_does_not_take_another_files_folder(run, out, tmp_path):
    run(write_pdf(tmp_path / "x/a.pdf", [1]))
    [other] = run(write_pdf(tmp_path / "y/a.pdf", [2]))
    assert f"another file, {tmp_path / 'x/a.pdf'}" in other.error
    assert pages_in(out / "a.pdf")[0]["markdown"] == page_text(1)


def test_bad_files_are_reported_and_the_run_goes_on(run, out, tmp_path):
    folder = tmp_path / "in"
    good = write_pdf(folder / "z.pdf")
    write_pdf(folder / "locked.pdf", encrypt="secret")
    (folder / "empty.pdf").touch()
    (folder / "cut.pdf").write_bytes(good.read_bytes()[:300])
    (folder / "page.pdf").write_text("<html>Not found</html>")
    with zipfile.ZipFile(folder / "zip.pdf", "w") as archive:
        archive.write(good)
    (folder / "gone.pdf").symlink_to("nowhere")
    (folder / "cut.jpg").write_bytes(saved(scan(good), "JPEG")[:9000])
    documents = {document.source: document for document in run(folder)}
    causes = {
        "locked.pdf": "--password",
        "empty.pdf": "empty",
        "cut.pdf": "damaged",
        "page.pdf": "neither a PDF nor an image",
        "zip.pdf": "an archive",
        "gone.pdf": "No such file",
    }
    reported = {entry["source"]: entry["error"] for entry in report_in(out)["documents"]}
    for name, cause in causes.items():
        assert cause in reported[name]
        assert documents[name].error == reported[name]
    [cut] = documents["cut.jpg"].pages
    assert (cut.status, "cut short" in cut.reason) == ("failed", True)
    assert documents["z.pdf"].markdown == page_text(1)


def test_a_password_opens_its_files_and_harms_no_others(run, out, tmp_path):
    for name, password in (("a", "sécret"), ("b", None), ("c", ""), ("d", "other")):
        write_pdf(tmp_path / f"in/{name}.pdf", encrypt=password)
    errors = [document.error for document in run(tmp_path / "in", password="sécret")]
    assert errors == [None, None, None, "The password does not open this PDF."]
    assert not any(b"cret" in file.read_bytes() for file in out.rglob("*.json"))


@pytest.mark.full
@pytest.mark.usefixtures("inline_workers")
@pytest.mark.parametrize(
    ("points", "pixels"),
    [((612, 792), (1224, 1584)), ((72, 144), (842, 1684)), ((14_400, 7200), (5782, 2891))],
)
def test_pdf_pages_are_drawn_at_144_dpi_unless_tiny_or_huge(
    run, stand_in, tmp_path, points, pixels
):
    def draw(canvas):
        write_lines(canvas, ["Rain"], 10, points[1] / 2, size=points[1] / 10)

    [[page]] = [d.pages for d in run(write_pdf(tmp_path / "a.pdf", size=points, draw=draw))]
    assert (page.width, page.height) == stand_in.seen[0].picture.size == pixels


@pytest.mark.usefixtures("inline_workers")
def test_form_fields_are_drawn(run, stand_in, tmp_path):
    def draw(canvas):
        canvas.acroForm.textfield("Filled in", x=100, y=400, borderWidth=0, fillColor=None)

    run(write_pdf(tmp_path / "a.pdf", draw=draw))
    assert stand_in.seen[0].picture.convert("L").crop((200, 800, 440, 890)).getextrema()[0] < 99


@pytest.mark.full
@pytest.mark.usefixtures("inline_workers")
def test_boxes_fit_an_image_that_was_too_large_to_send_whole(run, stand_in, out, tmp_path):
    picture = Image.new("L", (6000, 4000), 255)
    picture.paste(0, (3000, 2000, 6000, 4000))
    picture.save(tmp_path / "a.png")
    stand_in.answer = lambda seen: block("image", box=(510, 510, 999, 999))
    [[page]] = [document.pages for document in run(tmp_path / "a.png")]
    assert np.prod(stand_in.seen[0].picture.size) <= 4096**2
    assert (page.width, page.height) == (6000, 4000)
    assert page.blocks[0].boxes == ((3063, 2042, 6000, 4000),)
    assert Image.open(out / "a.png/figures/page-1-1.png").getextrema() == (0, 0)


@pytest.fixture
def tiff(tmp_path):
    """A fax page, a thumbnail, a page with no resolution, and one stored on its side."""
    pdf = write_pdf(tmp_path / "source.pdf", [1, 2, 3])
    one, two, three = (scan(pdf, index).convert("L") for index in range(3))
    frames = [
        (one.resize((A4[0], A4[1] // 2)), {"dpi": (200, 100)}),
        (one.resize((60, 80)), {"tiffinfo": {254: 1}}),
        (two, {}),
        (three.rotate(90, expand=True), {"tiffinfo": {274: 6}}),
    ]
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        for frame, settings in frames:
            frame.save(file, "TIFF", **settings)
            file.newFrame()
    return tmp_path / "a.tif"


@pytest.mark.usefixtures("inline_workers")
def test_each_page_of_a_tiff_is_read_by_its_own_tags(run, tiff):
    [document] = run(tiff, keep_orientation=True, concurrency=1, second_reader="none")
    assert [(p.width, p.height) for p in document.pages] == [A4] * 3
    assert [p.markdown for p in document.pages] == [page_text(mark) for mark in (1, 2, 3)]


@pytest.mark.full
def test_a_tiff_cut_short_keeps_its_first_pages_and_shows_the_loss(run, tiff):
    content = tiff.read_bytes()
    with Image.open(tiff) as image:
        image.seek(3)
        last_header = image.tag_v2.offset
    for end in (last_header - 1, last_header, last_header + 20, len(content) - 5000):
        tiff.write_bytes(content[:end])
        statuses = [page.status for page in run(tiff)[0].pages]
        assert (statuses[0], statuses[-1]) == ("ok", "failed"), end


@pytest.mark.full
@pytest.mark.usefixtures("inline_workers")
def test_real_images_reach_the_model_as_serving_would_read_them(run, stand_in):
    for file in real_data("files/made").iterdir():
        if file.name not in ("12000x12000.png", "truncated.jpg", "multipage.tif"):
            stand_in.seen.clear()
            run(file, check=False)
            sent = np.asarray(stand_in.seen[-1].picture.convert("RGB"))
            assert np.array_equal(sent, to_page(file.read_bytes())), file.name
    assert len(run(real_data("files/made/multipage.tif"))[0].pages) == 3


@pytest.mark.usefixtures("inline_workers")
@pytest.mark.parametrize(
    ("pages", "numbers"), [("4, 1-2,2", [1, 2, 4]), ("3-", [3, 4]), ([2, 9], [2])]
)
def test_chosen_pages(run, stand_in, tmp_path, pages, numbers):
    [document] = run(write_pdf(tmp_path / "a.pdf", [1, 2, 3, 4]), pages=pages)
    assert [page.number for page in document.pages] == stand_in.marks == numbers


@pytest.mark.full
def test_a_page_that_hangs_pdfium_costs_only_itself(run, tmp_path):
    [document] = run(write_endless_pdf(tmp_path / "a.pdf"), render_timeout=3, check=False)
    assert [page.status for page in document.pages] == ["ok", "failed", "ok"]
    assert "took over 3 s" in document.pages[1].reason


def test_convert_works_inside_an_event_loop(run, tmp_path):
    async def notebook():
        return run(str(write_pdf(tmp_path / "a.pdf")))

    assert asyncio.run(notebook())[0].markdown == page_text(1)


@pytest.mark.full
def test_every_public_file_is_read_but_the_invalid_one(run, stand_in):
    stand_in.answer = lambda seen: block("text", page_text(1, 40))
    documents = {one.source: one for one in run(real_data("files/public"), check=False)}
    assert [name for name, document in documents.items() if document.error] == ["invalid.pdf"]
    assert [page.status for page in documents.pop("no_contents.pdf").pages] == ["blank"]
    assert {page.status for document in documents.values() for page in document.pages} == {"ok"}
    assert [page.rotation for page in documents["cardinal.pdf"].pages] == [0, 270, 180, 90]
