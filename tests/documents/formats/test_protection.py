"""A searchable PDF is no easier to open, copy or change than its inputs."""

import hashlib
import json
import shutil

import pikepdf
import pypdfium2
import pytest
from pikepdf import Encryption, Permissions

from testkit.pdfs import scan, write_pdf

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


def test_an_open_pdf_that_the_release_made_is_made_again(run, tmp_path, out):
    folder, flags = write_inputs(tmp_path / "in", ["user", "user"]), {"as_one_document": True}
    run(folder, password=PASSWORD, format="pdf", **flags)
    path, source = out / "in/searchable.pdf", out / "in/.pages/source.json"
    shutil.copy(tmp_path / "plain.pdf", path)
    record = json.loads(source.read_text())
    del record["checker"]
    record["written"][path.name] = hashlib.sha256(path.read_bytes()).hexdigest()
    source.write_text(json.dumps(record))
    run(folder, password=PASSWORD, **flags)
    assert (needs_password(path), (out / "in/earlier").exists()) == (True, False)
