"""What the page at `/ocr` says and does when something goes wrong."""

import fcntl
import json
import re
import typing
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from importlib import resources
from urllib.parse import urlsplit

import pytest
from selenium.webdriver import Keys

from testkit.command import engines_of, wait_until
from testkit.pdfs import write_endless_pdf, write_pdf
from testkit.service import begun, ocr_service
from tests.apps.service.tabs import open_tab
from vllm_deepseek_ocr.apps.server import protocol, upload_page
from vllm_deepseek_ocr.apps.server.upload_page import downloads, wording
from vllm_deepseek_ocr.documents.formats.catalog import FORMATS

NO_STORAGE = """
for (const name of ["localStorage", "sessionStorage"]) {
  Object.defineProperty(window, name, { get() { throw new DOMException("", "SecurityError"); } });
}
"""
FULL = """
const send = fetch;
window.fetch = async (path, options) =>
  options.method === "PUT" && !window.hasRoom
    ? new Response("", { status: 507 })
    : send(path, options);
"""
NO_EVENTS = """
const send = fetch;
window.fetch = async (path, options) =>
  path.endsWith("/pages") ? new Response("") : send(path, options);
"""
NO_MARKDOWN = """
const [send, status] = [fetch, arguments[0]];
window.fetch = async (path, options) => {
  if (!path.endsWith("/markdown")) return send(path, options);
  if (!status) throw new TypeError("Failed to fetch");
  return new Response("", { status });
};
"""
# Answers the next upload as a proxy would, with a status and no JSON.
PROXY = """
const [send, status] = [fetch, arguments[0]];
window.fetch = async (path, options) => {
  if (path !== "v1/files") return send(path, options);
  window.fetch = send;
  if (!status) throw new TypeError("Failed to fetch");
  return new Response("<h1>nginx</h1>", { status });
};
"""


def test_the_page_has_words_for_every_fault():
    script = resources.files(upload_page).joinpath("faults.js").read_text()
    faults = {one for kind in typing.get_args(protocol.Fault) for one in typing.get_args(kind)}
    assert "expired" in faults <= {*re.findall(r"^  (\w+): \[", script, re.MULTILINE)}


def test_a_format_without_its_extra_is_not_among_every_format(monkeypatch):
    monkeypatch.setitem(FORMATS, "docx", replace(FORMATS["docx"], modules=("not_installed",)))
    menu = downloads.menu()
    assert (menu["docx"].is_installed, menu["all"].is_installed) == (False, True)
    assert "document.docx" not in menu["all"].files


def test_a_zips_folders_are_distinct_and_valid_on_every_system(tmp_path):
    (file := tmp_path / "document.md").touch()
    folders = {"C:": "C_", "a?": "a_", "A.": "A_ (2)", "nul.pdf": "_nul.pdf", "null": "null"}
    folders |= {"\xe9": "\xe9", "e\u0301": "\xe9 (2)"}
    for name in folders:
        downloads.pack(tmp_path / "all.zip", tmp_path, [file], name)
    names = zipfile.ZipFile(tmp_path / "all.zip").namelist()
    assert names == [f"{one}/document.md" for one in folders.values()]


def test_notes_fit_in_a_proxys_header_in_any_script():
    assert len(json.dumps(wording.shortened(["報告書.pdf"] * 500))) < 2000
    assert wording.shortened(["One.", "Two."]) == "One. Two."


@pytest.mark.full
def test_a_locked_pdf_asks_for_its_password(entered, tmp_path):
    tab = entered
    tab.choose(write_pdf(tmp_path / "locked.pdf", [None], encrypt="s3cret %"))
    tab.wait_for("article .note", "This PDF is locked. Enter its password.")
    tab.press("secret", Keys.ENTER)
    tab.wait_for("article .note", "That password does not open this PDF.")
    tab.press("s3cret %", Keys.ENTER)
    tab.wait_for(".state", "Done: 1 page.")


@pytest.mark.full
def test_bad_files_say_what_is_wrong_and_offer_no_second_try(entered, pdf, tmp_path):
    tab, inputs = entered, tmp_path / "in"
    (inputs / "folder").mkdir(parents=True)
    write_pdf(inputs / "long.pdf", [None] * 101)
    contents = {"notes.txt": b"hello\n", "empty.pdf": b"", "cut.pdf": pdf.read_bytes()[:500]}
    for name, content in (contents | {"a.docx": b"PK\3\4", "big.pdf": b"x" * 3_000_000}).items():
        (inputs / name).write_bytes(content)
    wanted = {
        "folder": "This is a folder.",
        "long.pdf": "limit of 100 pages. Split it",
        "notes.txt": "not a PDF or a picture",
        "empty.pdf": "is empty",
        "cut.pdf": "damaged or incomplete",
        "a.docx": "an office file",
        "big.pdf": "limit of 2 MB. Split it",
    }
    tab.drop(*(inputs / name for name in wanted))
    for number, words in enumerate(wanted.values(), 1):
        tab.wait_for(f"article:nth-child({number}) .note", words)
    assert tab.offers() == [""] * len(wanted)
    assert not re.search(r"--|b'|/v1|PDFium", tab.one("main").text)
    tab.one(".delete").click()  # Nothing of the folder is on the server, so it does not ask.
    assert tab.one("h2").text == "long.pdf"


@pytest.mark.full
def test_a_proxys_refusal_and_a_cut_upload_are_told_apart(entered, pdf):
    tab = entered
    for status, words, offer in ((413, "too large", ""), (0, "cut off", "Try again")):
        tab.run(PROXY, status)
        tab.choose(pdf)
        tab.wait_for("article .note", words)
        assert tab.offers()[0] == offer
    tab.one(".remedy button").click()
    tab.wait_for(".state", "Done")


@pytest.mark.full
def test_a_busy_server_and_a_busy_document_are_waited_for(entered, service, pdf):
    tab = entered
    with ExitStack() as uploads:
        for _ in range(3):
            uploads.enter_context(begun(service, b" " * 1_000_000, 2_000_000))
        wait_until(lambda: service.metric("vllm_ocr_documents_in_flight") == 3)
        tab.choose(pdf)
        tab.wait_for("article .note", "The server is busy with other documents. Waiting")
        assert tab.offers() == [""]
    tab.wait_for(".state", "Done")
    [lock] = service.folder.glob(f"data/results/{tab.id_of('a.pdf')}/*/.pages/lock")
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        tab.one(".download").click()
        tab.wait_for("article .note", "in use, perhaps in another tab")
    assert tab.downloaded("a.md")
    assert tab.one("article .note").text == ""


@pytest.mark.full
def test_a_reading_that_keeps_breaking_off_is_not_tried_for_ever(entered, pdf):
    tab = entered
    tab.run(NO_EVENTS)
    tab.choose(pdf)
    tab.wait_for("article .note", "The connection broke off.")
    tab.wait_for("article .note", "Something went wrong on the server.")
    assert tab.offers() == ["Try again"]


@pytest.mark.full
@pytest.mark.parametrize("status", [0, 502])
def test_a_request_that_fails_while_the_server_is_there_is_not_tried_for_ever(entered, pdf, status):
    tab = entered
    tab.choose(pdf)
    tab.wait_for(".state", "Done")
    tab.run(NO_MARKDOWN, status)
    tab.one(".download").click()
    tab.wait_for("article .note", "Something went wrong on the server.")
    assert tab.offers() == ["Try again"]


@pytest.mark.full
def test_the_review_does_not_promise_to_keep_an_expired_documents_edits(entered, service, pdf):
    tab = entered
    tab.choose(pdf)
    tab.wait_for(".state", "Done")
    tab.open_review()
    service.http.delete(f"/v1/files/{tab.id_of('a.pdf')}").raise_for_status()
    tab.press("cs")
    tab.wait_for("#message", "not saved. This document is no longer on the server")


@pytest.mark.full
def test_an_expired_document_says_so_and_leaves_the_list(entered, service, pdf):
    tab = entered
    tab.choose(pdf)
    tab.wait_for(".state", "Done")
    service.http.delete(f"/v1/files/{tab.id_of('a.pdf')}").raise_for_status()
    tab.one(".open").click()
    tab.wait_for("article .note", "no longer on the server")
    assert (tab.offers(), tab.one(".open").is_displayed()) == ([""], False)
    assert "a.pdf" not in tab.stored()


@pytest.mark.full
def test_a_correction_that_cannot_be_saved_is_kept_and_the_download_says_so(entered, pdf):
    tab = entered
    tab.choose(pdf)
    tab.wait_for(".state", "Done")
    tab.run(FULL)
    tab.open_review()
    tab.correct(" Twice.")
    tab.close_review()
    tab.wait_for("article .note", "storage is full")
    tab.one(".download").click()
    assert "Twice." not in tab.downloaded("a.md").read_text()
    assert "are not in the downloads yet" in tab.one("article .note").text
    tab.run("window.hasRoom = true")
    tab.one(".remedy button").click()
    tab.wait_for("pre", "Twice.")
    assert (tab.one("article .note").text, tab.offers()) == ("", [""])


@pytest.mark.full
def test_it_works_in_a_browser_that_stores_nothing(tab, pdf):
    tab.tell_chromium("Page.addScriptToEvaluateOnNewDocument", source=NO_STORAGE)
    tab.browser.refresh()
    tab.enter_key()
    tab.wait_for("#forgetful", "Download what you need")
    tab.choose(pdf)
    tab.wait_for(".state", "Done")
    tab.one(".download").click()
    assert tab.downloaded("a.md")


@pytest.mark.full
def test_it_carries_on_after_a_dead_engine_a_restart_and_a_new_key(checkpoints, tmp_path):
    long = write_pdf(tmp_path / "long.pdf", range(40), lines=2)
    large = tmp_path / "large.pdf"
    large.write_bytes(write_pdf(large, [None]).read_bytes() + b" " * 2**21)
    with ExitStack() as browser:
        with ocr_service(
            checkpoints[1], tmp_path, "--concurrency=2", f"--max-storage-gb={1 / 1024}"
        ) as service:
            tab = browser.enter_context(open_tab("chromium", service, tmp_path))
            tab.enter_key()
            tab.choose(large)
            tab.wait_for("article .note", "The server's storage is full. Delete documents")
            tab.choose(long)
            tab.one(".pages details")
            [engine] = engines_of(service.server.process)
            engine.kill()
            tab.wait_for("article .note", "reading engine has stopped")
        tab.wait_for("article .note", "The server cannot be reached.")
        assert tab.offers() == ["", "Try again"]

        port = urlsplit(service.server.url).port
        with ocr_service(
            checkpoints[1], tmp_path, "--render-timeout=10", key="new", port=port
        ) as service:
            tab.wait_for("#key-note", "no longer accepts the key")
            tab.enter_key("new")
            tab.wait_for(".state", "Done: 40 pages.")
            assert service.metric("vllm_ocr_pages_total") < 40
            tab.all(".remedy button")[1].click()
            tab.wait_for("#totals", "2 of 2")

            tab.choose(write_endless_pdf(tmp_path / "endless.pdf"))
            tab.wait_for(".state", "Text may be missing on 1 page.")
            assert re.search(
                r"Page 2 failed Rendering it took over [^(]*$", tab.all(".pages summary")[1].text
            )
            assert tab.offers()[0] == "Read again"
            review = service.http.get(f"/ocr/{tab.id_of('endless.pdf')}/review").text
            assert ("Rendering it took" in review, "--render-timeout" in review) == (True, False)
