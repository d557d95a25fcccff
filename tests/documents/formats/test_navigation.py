"""A searchable PDF's title and bookmarks, and the standards that its input conforms to."""

import shutil
import subprocess

import pikepdf
import pypdfium2
import pytest
from pikepdf import Dictionary, Name, OutlineItem
from PIL import ImageCms

from testkit.outputs import grounded
from testkit.pdfs import scan
from testkit.typesetting import HEIGHT, Typesetter
from tests.support.checking import RAIN
from vllm_deepseek_ocr.documents.formats.searchable.navigation import add_title

pytestmark = pytest.mark.usefixtures("inline_workers")
full = pytest.mark.full

TITLE = "Rain & <snow> in the valley"
HEADINGS = ["1 Gauges", "1.1 Bridges", "2 Totals"]
PDF_UA = "{http://www.aiim.org/pdfua/ns/id/}part"


@pytest.fixture
def page(tmp_path, stand_in):
    page = Typesetter(tmp_path / "original.pdf")
    page.paragraph(TITLE, "heading", 24)
    for heading in HEADINGS:
        page.paragraph(heading, "heading", 13)
        page.paragraph(RAIN)
    page.save()
    stand_in.answer = lambda seen: grounded(page.blocks)
    return page


def scanned(page, path, metadata=None, bookmark=None, rotate=0):
    scan(page.path).convert("1").rotate(rotate, expand=True).save(path, resolution=144)
    with pikepdf.open(path, allow_overwriting_input=True) as pdf:
        del pdf.trailer.Info
        pdf.pages[0].Rotate = rotate
        if metadata:
            with pdf.open_metadata(set_pikepdf_as_editor=False, update_docinfo=False) as own:
                own.update(metadata)
        if bookmark:
            with pdf.open_outline() as outline:
                outline.root.append(OutlineItem(bookmark, 0))
        pdf.save()
    return path


def bookmarks_of(path):
    pdf = pypdfium2.PdfDocument(path)
    return [(one.get_title(), one.level, one.get_dest().get_index()) for one in pdf.get_toc()]


@pytest.mark.parametrize("rotate", [90, pytest.param(0, marks=full)])
def test_a_scans_bookmarks_lead_to_its_headings(run, page, tmp_path, out, rotate):
    run(scanned(page, tmp_path / "a.pdf", rotate=rotate), format="pdf", check=False)
    path = out / "a.pdf/searchable.pdf"
    assert bookmarks_of(path) == [*zip([TITLE, *HEADINGS], [0, 1, 2, 1], [0] * 4, strict=True)]
    pdf = pypdfium2.PdfDocument(path)
    convert = pypdfium2.PdfPosConv(pdf[0], (0, 0, 1191, round(2 * HEIGHT), 0))
    corners = [convert.to_bitmap(*one.get_dest().get_view()[1][:2]) for one in pdf.get_toc()]
    printed = [one.boxes[0][:2] for one in page.blocks if one.type == "heading"]
    assert corners == [pytest.approx(corner, abs=4) for corner in printed]


def test_a_pdf_keeps_its_bookmarks_and_gets_its_title_in_both_places(run, page, tmp_path, out):
    claim = {"pdfaid:part": "1", "pdfaid:conformance": "B"}
    run(scanned(page, tmp_path / "a.pdf", claim, "Mine"), format="pdf", check=False)
    path = out / "a.pdf/searchable.pdf"
    assert bookmarks_of(path) == [("Mine", 0, 0)]
    with pikepdf.open(path) as pdf:
        metadata = pdf.open_metadata()
        assert (dict(pdf.docinfo), metadata["dc:title"]) == ({"/Title": TITLE}, TITLE)
        assert (metadata.pdfa_status, len(metadata)) == ("1B", 3)


def test_an_empty_title_is_none():
    pdf = pikepdf.new()
    with pdf.open_metadata() as metadata:
        metadata["dc:title"] = ""
    pdf.docinfo.Title = ""
    add_title(pdf, TITLE)
    assert (pdf.docinfo.Title, pdf.open_metadata()["dc:title"]) == (TITLE, TITLE)


def test_a_locked_pdfs_title_is_not_written_in_the_clear(tmp_path):
    pdf, path = pikepdf.new(), tmp_path / "a.pdf"
    with pdf.open_metadata() as metadata:
        metadata["xmp:CreatorTool"] = "A scanner"
    pdf.save(path, encryption=pikepdf.Encryption(owner="a", user="a", metadata=False))
    with pikepdf.open(path, password="a") as locked:
        add_title(locked, TITLE)
        locked.save(result := tmp_path / "b.pdf", encryption=True)
    assert b"valley" not in result.read_bytes()
    assert pikepdf.open(result, password="a").docinfo.Title == TITLE


@full
def test_a_folders_pdf_keeps_its_files_bookmarks_and_none_of_their_claims(run, page, tmp_path, out):
    (folder := tmp_path / "in").mkdir()
    scanned(page, folder / "1.pdf", {"pdfaid:part": "2", "pdfaid:conformance": "B"})
    scanned(page, folder / "2.pdf", bookmark="Mine")
    run(folder, as_one_document=True, format="pdf", check=False)
    bookmarks = bookmarks_of(path := out / "in/searchable.pdf")
    assert {index for _, _, index in bookmarks[:-1]} == {0}
    assert bookmarks[-1][::2] == ("Mine", 1)
    assert Name.Metadata not in pikepdf.open(path).Root


@full
def test_damaged_metadata_is_left_as_it_is(run, page, tmp_path, out):
    with pikepdf.open(scanned(page, tmp_path / "a.pdf"), allow_overwriting_input=True) as pdf:
        pdf.Root.Metadata = pdf.make_stream(b"<x:xmpmeta><cut", Type=Name.Metadata)
        pdf.save(fix_metadata_version=False)
    run(tmp_path / "a.pdf", format="pdf", check=False)
    with pikepdf.open(out / "a.pdf/searchable.pdf") as pdf:
        assert (pdf.Root.Metadata.read_bytes(), dict(pdf.docinfo)) == (b"<x:xmpmeta><cut", {})


def make_conforming(path):
    """Give a scan the colour profile that PDF/A demands, and the tags of level A and PDF/UA."""
    with pikepdf.open(path, allow_overwriting_input=True) as pdf:
        profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
        profile[8:10] = 2, 0  # PDF/A-1 allows no later version.
        intent = Dictionary(
            S=Name.GTS_PDFA1, DestOutputProfile=pdf.make_stream(bytes(profile), N=3)
        )
        own, root = pdf.pages[0], pdf.make_indirect(Dictionary(Type=Name.StructTreeRoot))
        own.contents_add(b"/Figure <</MCID 0>> BDC\n", prepend=True)
        own.contents_add(b"\nEMC")
        root.K = pdf.make_indirect(Dictionary(S=Name.Figure, P=root, Pg=own.obj, K=0, Alt="A scan"))
        own.StructParents, root.ParentTree = 0, Dictionary(Nums=[0, [root.K]])
        pdf.Root.OutputIntents, pdf.Root.StructTreeRoot, pdf.Root.Lang = [intent], root, "en"
        pdf.Root.MarkInfo = Dictionary(Marked=True)
        pdf.Root.ViewerPreferences = Dictionary(DisplayDocTitle=True)
        pdf.save()


@full
@pytest.mark.skipif(not shutil.which("verapdf"), reason="needs conda-forge's verapdf")
def test_pdf_a_and_pdf_ua_stay_valid(run, page, tmp_path, out):
    claims = {
        level: {"pdfaid:part": level[0], "pdfaid:conformance": level[1].upper()}
        for level in ("1a", "1b", "2b", "2u", "3a", "3u")
    }
    claims["ua1"] = {PDF_UA: "1", "dc:title": "Mine"}
    (folder := tmp_path / "in").mkdir()
    for name, claim in claims.items():
        make_conforming(scanned(page, folder / f"{name}.pdf", claim))
    run(folder, format="pdf", check=False)
    paths = sorted(out.rglob("searchable.pdf"))
    result = subprocess.run(
        ["verapdf", "--format", "text", "-v", *paths], capture_output=True, text=True, check=False
    )
    assert sorted(result.stdout.splitlines()) == [
        f"PASS {path} {name}" for path, name in zip(paths, claims, strict=True)
    ]
