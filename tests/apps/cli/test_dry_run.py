"""`convert --dry-run`."""

import pytest
from PIL import Image
from reportlab.lib.utils import ImageReader

from testkit.pdfs import scan, sentences, write_lines, write_pdf
from vllm_deepseek_ocr import convert
from vllm_deepseek_ocr.apps.cli.main import main
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.rehearsal import Rehearsal


@pytest.fixture
def dry(command, inline_workers, memory_engine, capsys, monkeypatch, tmp_path, out):
    """Gives the exit code and the counts, once it has seen that nothing was started or changed."""

    def state():
        return {one: one.stat().st_mtime_ns for one in tmp_path.rglob("*")}

    def dry(*flags):
        before = state()
        with monkeypatch.context() as patch:
            patch.setattr(memory_engine, "start", lambda drafts: pytest.fail("It was started."))
            code = main(["convert", str(tmp_path / "in"), "-o", str(out), "--dry-run", *flags])
        assert state() == before
        lines = [line.split(": ") for line in capsys.readouterr().out.splitlines() if ": " in line]
        return code, [int(count.rstrip(".")) for _, count in lines]

    return dry


def test_it_counts_files_pages_scans_and_what_is_done(dry, tmp_path, out):
    def draw_scan(canvas):
        canvas.drawImage(ImageReader(picture), 0, 0, 595, 842)
        write_lines(canvas, ["Exhibit 4"], 40, 20)
        layer = canvas.beginText(40, 700)
        layer.setTextRenderMode(3)
        layer.textLines("\n".join(sentences(1, 12)))
        canvas.drawText(layer)

    pdf = write_pdf(tmp_path / "in/a.pdf", [1, None, 3])
    (picture := scan(pdf).reduce(4)).save(tmp_path / "in/b.png")
    write_pdf(tmp_path / "in/c.pdf", [1, 2], draw=draw_scan)
    (tmp_path / "in/notes.txt").write_text("Text")
    # Files, pages, scans, done, to read, bad files and skipped ones.
    assert dry() == (0, [3, 6, 3, 0, 6, 0, 1])
    convert(pdf, out, pages="1-2")
    (tmp_path / "in/d.pdf").write_text("Text")
    assert dry() == (1, [3, 6, 3, 2, 4, 1, 1])
    assert dry("--redo=1")[1][3:5] == [1, 5]
    assert dry("--task=text")[1][3:5] == [0, 6]
    assert dry("--pages=1")[1][:5] == [3, 3, 2, 1, 2]


@pytest.mark.parametrize(("kind", "scans"), [("over", 1), ("in a form", 1), ("under", 0)])
def test_a_picture_of_a_page_is_a_scan_unless_text_lies_on_it(dry, tmp_path, kind, scans):
    def draw(canvas):
        canvas.beginForm("small", 0, 0, 59.5, 84.2)
        canvas.drawImage(picture, 0, 0, 59.5, 84.2)
        canvas.endForm()
        write_lines(canvas, sentences(1, 12 * (kind == "over")), 40, 700)
        canvas.saveState()
        canvas.scale(10, 10)
        canvas.doForm("small") if kind == "in a form" else canvas.drawImage(picture, 0, 0, 59, 84)
        canvas.restoreState()
        write_lines(canvas, sentences(1, 12 if kind == "under" else 1), 40, 300)

    picture = ImageReader(Image.new("L", (600, 850), 240))
    write_pdf(tmp_path / "in/a.pdf", draw=draw)
    assert dry()[1][2] == scans


def test_it_knows_pages_that_would_move(dry, tmp_path, out, memory_engine, caplog):
    for mark, name in enumerate("bcd", 1):
        write_pdf(tmp_path / f"in/{name}.pdf", [mark], lines=1)
    convert(tmp_path / "in", out, as_one_document=True, check=False)
    (tmp_path / "in/b.pdf").unlink()
    write_pdf(tmp_path / "in/e.pdf", [4], lines=1)
    assert dry("--as-one-document", "--no-check") == (0, [3, 3, 0, 2, 1, 0, 0])
    assert "earlier/" not in caplog.text


def test_no_operation_of_a_rehearsal_falls_through_to_the_disk():
    assert {name for name in vars(Directory) if name[0] != "_"} <= vars(Rehearsal).keys()
