"""A searchable PDF is no easier to open, copy or change than its inputs."""

import pikepdf
import pypdfium2
import pytest
from pikepdf import Encryption, Permissions

from testkit.pdfs import scan, write_pdf
from vllm_deepseek_ocr.batch.formats import pdf_options
from vllm_deepseek_ocr.pages.sources import combined, inspect

pytestmark = pytest.mark.usefixtures("inline_workers")
full = pytest.mark.full

PASSWORD = "Schlüssel"
NO_COPYING, NO_PRINTING = Permissions(extract=False), Permissions(print_highres=False)
LOCKS = {
    "user": Encryption(user=PASSWORD, owner="o", allow=NO_COPYING),
    "old": Encryption(user=PASSWORD, owner="o", R=3, aes=False, metadata=False, allow=NO_COPYING),
    "owner": Encryption(user="u", owner=PASSWORD, allow=NO_COPYING),
    "restricted": Encryption(user="", owner="o", allow=NO_PRINTING),
    "ours": Encryption(user="", owner=PASSWORD, allow=NO_PRINTING),
    "open": None,
}


def write_inputs(folder, kinds):
    folder.mkdir()
    plain = write_pdf(folder.parent / "plain.pdf", lines=1, size=(520, 200))
    for index, kind in enumerate(kinds):
        if kind == "picture":
            scan(plain).save(folder / f"{index}.png")
        else:
            pikepdf.open(plain).save(folder / f"{index}.pdf", encryption=LOCKS[kind])
    return folder


def needs_password(path):
    try:
        pypdfium2.PdfDocument(path).close()
    except pypdfium2.PdfiumError:
        pypdfium2.PdfDocument(path, PASSWORD).close()
        return True
    return False


@pytest.mark.parametrize(
    ("kinds", "is_locked", "forbidden"),
    [
        (["picture", "restricted", "old", "open"], True, {"extract", "print_highres"}),
        pytest.param(["user"], True, {"extract"}, marks=full),
        pytest.param(["owner", "user"], True, {"extract"}, marks=full),
        pytest.param(["open", "restricted"], False, {"print_highres"}, marks=full),
        pytest.param(["ours", "restricted"], False, {"print_highres"}, marks=full),
    ],
)
def test_a_folders_pdf_has_every_lock_of_its_files(run, tmp_path, out, kinds, is_locked, forbidden):
    folder = write_inputs(tmp_path / "in", kinds)
    run(folder, as_one_document=True, password=PASSWORD, format="pdf", check=False)
    path = out / "in/searchable.pdf"
    assert needs_password(path) == is_locked
    with pikepdf.open(path, password=PASSWORD * is_locked) as pdf:
        assert (len(pdf.pages), pdf.encryption.bits) == (len(kinds), 256)
        assert not pdf.owner_password_matched
        assert pdf.allow == Permissions(**dict.fromkeys(forbidden, False))
    if not is_locked:
        with pytest.raises(pikepdf.PasswordError):
            pikepdf.open(path, password=PASSWORD)


@full
@pytest.mark.parametrize(("kinds", "is_locked"), [(["owner", "ours"], True), (["ours"], False)])
def test_the_owner_of_every_file_owns_the_pdf(run, tmp_path, out, kinds, is_locked):
    folder = write_inputs(tmp_path / "in", kinds)
    run(folder, as_one_document=True, password=PASSWORD, format="pdf", check=False)
    path = out / "in/searchable.pdf"
    assert needs_password(path) == is_locked
    assert pikepdf.open(path, password=PASSWORD).owner_password_matched


@full
def test_a_password_that_no_file_needs_locks_nothing(run, tmp_path, out):
    folder = write_inputs(tmp_path / "in", ["open", "picture"])
    run(folder, as_one_document=True, password=PASSWORD, format="pdf", check=False)
    assert not pikepdf.open(out / "in/searchable.pdf").is_encrypted


@full
@pytest.mark.parametrize("kind", ["user", "old", "owner", "restricted", "ours"])
def test_a_single_pdf_keeps_its_own_encryption(run, tmp_path, out, kind):
    original, lock = write_inputs(tmp_path / "in", [kind]) / "0.pdf", LOCKS[kind]
    run(original, password=PASSWORD, format="pdf", check=False)
    path = out / "0.pdf/searchable.pdf"
    assert needs_password(path) == bool(lock.user)
    with pikepdf.open(path, password=lock.owner) as pdf:
        assert (pdf.owner_password_matched, pdf.encryption.R) == (True, lock.R)
        assert pdf.allow == lock.allow


def test_only_a_folder_with_pdfs_has_other_options_than_the_releases(tmp_path):
    folder = write_inputs(tmp_path / "in", ["open", "picture"])
    pdf, picture = (inspect(path, None) for path in sorted(folder.iterdir()))
    sources = pdf, combined(folder, [picture]), combined(folder, [picture, pdf])
    assert [bool(pdf_options(one)) for one in sources] == [False, False, True]
