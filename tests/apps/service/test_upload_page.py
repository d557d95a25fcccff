"""The page at `/ocr`, in real browsers and against the real engine."""

import hashlib
import io
import json
import os
import zipfile

import httpx
import pypdfium2 as pdfium
import pytest
from PIL import Image
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from testkit.command import wait_until
from testkit.outputs import REPORT
from testkit.pdfs import page_text, sentences, write_pdf, write_report_pdf
from testkit.service import KEY, events, ocr_service
from tests.support.correcting import change, entry
from vllm_deepseek_ocr.documents.formats.catalog import FORMATS

NAME = "<img src=x onerror=alert(1)> März.pdf"
SLOW_SAVES = """
const send = fetch;
window.fetch = async (path, options) => {
  if (options.method === "PUT") await new Promise((resolve) => setTimeout(resolve, 2000));
  return send(path, options);
};
"""
NO_READING = """
const send = fetch;
window.fetch = (path, options) =>
  path.endsWith("/pages") ? new Promise(() => {}) : send(path, options);
"""


def about(download):
    return json.loads(download.headers["x-about"])


@pytest.mark.full
def test_from_the_key_to_a_corrected_download_by_keyboard_on_a_phone(tab, service, pdf, tmp_path):
    tab.press("no", Keys.ENTER)
    tab.wait_for("#key-note", "not this server's key")
    tab.enter_key()
    assert tab.browser.switch_to.active_element.text == "Choose files"
    tab.choose(pdf.rename(tmp_path / NAME))
    tab.wait_for(".state", "Done: 4 pages.")
    assert (tab.one("h2").text, len(tab.all(".pages details"))) == (NAME, 4)
    assert sentences(1, 2)[0] in tab.all("pre")[0].text
    assert tab.browser.execute_script("return document.documentElement.scrollWidth") <= 360

    read = service.metric("vllm_ocr_pages_total")
    tab.browser.refresh()
    tab.wait_for(".state", "Done")
    assert service.metric("vllm_ocr_pages_total") == read

    tab.press(Keys.TAB, Keys.ENTER)
    wait_until(tab.one("dialog").is_displayed, 120)
    tab.browser.switch_to.frame(tab.one("iframe"))
    wait_until(tab.one("#page-1").is_displayed, 30)
    tab.correct(" Twice.")
    tab.press("s")
    wait_until(lambda: not tab.all("#save.unsaved") and tab.all(".corrected"), 120)
    tab.close_review()

    Select(tab.one("article select")).select_by_value("joined")
    tab.one(".download").send_keys(Keys.ENTER)
    wait_until(lambda: any("Twice." in path.read_text() for path in tmp_path.glob("*.joined.md")))
    script = "return performance.getEntriesByType('resource').map(one => one.name)"
    loaded = tab.browser.execute_script(script)
    assert all(url.removeprefix("blob:").startswith(service.server.url) for url in loaded)

    before = set(service.folder.glob("data/results/*"))
    assert "Twice." in tab.stored()
    tab.browser.execute_script("window.confirm = () => true")
    tab.one(".delete").send_keys(Keys.ENTER)
    wait_until(lambda: not tab.all("article"), 30)
    assert len(before - set(service.folder.glob("data/results/*"))) == 1
    assert "Twice." not in tab.stored()


@pytest.mark.full
@pytest.mark.parametrize("is_save_under_way", [False, True])
def test_a_download_and_the_card_have_every_correction(entered, pdf, tmp_path, is_save_under_way):
    tab = entered
    tab.choose(pdf)
    tab.wait_for(".state", "Done")
    Select(tab.one("article select")).select_by_value("markdown")
    tab.browser.execute_script(SLOW_SAVES)
    tab.open_review()
    tab.correct(" Twice.")
    if is_save_under_way:
        tab.one("#save").click()
    tab.close_review()
    tab.one(".download").click()
    assert "Twice." in tab.downloaded("a.md").read_text()
    assert ("Twice." in tab.all("pre")[0].text, len(tab.all(".pages details"))) == (True, 4)
    tab.browser.refresh()
    tab.wait_for(".state", "Done")
    assert "Twice." in tab.one("pre").get_property("textContent")

    tab.choose(pdf)
    wait_until(lambda: len(tab.all("article")) == 2)
    tab.wait_for(".state", "Done")
    tab.open_review()
    tab.press("je")
    assert "Twice." not in tab.one("textarea").get_property("value")


@pytest.mark.full
def test_files_are_stored_before_their_turn_and_delete_always_asks(entered, service, pdf):
    tab = entered
    tab.browser.execute_script(NO_READING)
    tab.choose(*[pdf] * 8)
    wait_until(lambda: tab.stored().count("a.pdf") == 8)
    tab.browser.execute_script("window.confirm = () => !(window.wasAsked = true)")
    tab.one(".delete").click()
    assert tab.browser.execute_script("return window.wasAsked")
    tab.browser.refresh()
    wait_until(lambda: sum("Done" in one.text for one in tab.all(".state")) == 8)


@pytest.mark.full
def test_a_save_must_be_this_documents_and_must_fit_in_the_storage(checkpoints, pdf, tmp_path):
    def save(text, **about):
        one = change(1, text, was=page_text(1, 2))
        return service.http.put(f"{base}/corrections", json=about | {"corrections": [one]})

    with ocr_service(checkpoints[1], tmp_path, f"--max-storage-gb={5 / 1024}") as service:
        file = service.http.post("/v1/files", files={"file": ("a.pdf", pdf.read_bytes())})
        service.http.post(f"{(base := '/ocr/' + file.json()['id'])}/pages")
        for name in FORMATS:
            assert service.http.get(f"{base}/{name}").status_code == 200
        assert "another document" in save("Theirs.", sha256="0" * 64).text
        assert save("Mine.").json()["applied"] == 1
        statuses = [save(f"{number} " + "word " * 40_000).status_code for number in range(30)]
        assert (statuses[0], statuses[-1]) == (200, 507)
        assert sum(one.stat().st_size for one in tmp_path.glob("data/**/*")) < 5 * 2**20
        assert "Mine." in service.http.get(f"{base}/markdown").text


@pytest.mark.full
def test_every_format_can_be_downloaded_once_the_pages_are_read(service, tmp_path):
    service.record(REPORT)
    file = {"file": ("../a.pdf", write_report_pdf(tmp_path / "a.pdf").read_bytes())}
    base = f"/ocr/{service.http.post('/v1/files', files=file).json()['id']}"
    assert service.http.get(f"{base}/docx").status_code == 409
    with service.http.stream("POST", f"{base}/pages") as answer:
        assert [name for name, _ in events(answer)] == ["begin", "page", "done"]

    def download(name):
        answer = service.http.get(f"{base}/{name}")
        assert (answer.status_code, about(answer)["notes"]) == (200, ""), answer.text
        return answer.content

    figure = "figures/page-1-1.png"
    for name, file in (("markdown", "document.md"), ("joined", "joined.md")):
        archive = zipfile.ZipFile(io.BytesIO(download(name)))
        assert archive.namelist() == [file, figure]
        assert figure.encode() in archive.read(file)
    archive, table = zipfile.ZipFile(io.BytesIO(download("csv"))), "tables/table-1.csv"
    assert archive.namelist() == ["tables/index.json", table]
    assert b"March,84" in archive.read(table)
    files = {"document.md", figure, table, *(one.file for one in FORMATS.values())}
    assert sorted(zipfile.ZipFile(io.BytesIO(download("all"))).namelist()) == sorted(files)
    assert json.loads(download("json"))["source"] == "_._a.pdf"
    starts = {"docx": b"PK", "xlsx": b"PK", "pdf": b"%PDF", "review": b"<!doctype"}
    for name, start in (starts | dict.fromkeys(("chunks", "docling", "words"), b"{")).items():
        assert download(name).startswith(start), name
    assert service.http.get(f"{base}/.pages").status_code == 404
    answer = service.http.put(f"{base}/corrections", json={})
    assert (answer.status_code, "no list named" in answer.text) == (400, True)

    url = service.server.url
    page = httpx.get(f"{url}/ocr").raise_for_status()
    assert all(f'<option value="{name}"' in page.text for name in FORMATS)
    for method, path in (("GET", "all"), ("POST", "pages"), ("PUT", "corrections")):
        assert httpx.request(method, f"{url}{base}/{path}").status_code == 401
    assert httpx.get(f"{url}/ocr/limits").status_code == 401
    assert httpx.post(f"{url}/ocr/archive/all").status_code == 401
    assert service.http.post("/ocr/archive/all", json=[]).status_code == 400


@pytest.mark.full
def test_a_download_checks_an_earlier_releases_pages_again(service, pdf):
    file_id = service.http.post("/v1/files", files={"file": ("a.pdf", pdf.read_bytes())}).json()[
        "id"
    ]
    with service.http.stream("POST", f"/ocr/{file_id}/pages") as answer:
        assert [name for name, _ in events(answer)][-1] == "done"
    [file] = service.folder.glob(f"data/results/{file_id}/*/.pages/1.json")
    record = json.loads(file.read_text())
    del record["checker"]
    record["page"]["links"] = [{"url": "https://example.org/covered", "box": [80, 400, 200, 420]}]
    file.write_text(json.dumps(record))
    read = service.metric("vllm_ocr_pages_total")
    joined = service.http.get(f"/ocr/{file_id}/joined").text
    assert (sentences(1, 2)[0] in joined, "covered" in joined) == (True, False)
    assert service.metric("vllm_ocr_pages_total") == read


@pytest.mark.full
def test_another_releases_review_page_is_made_again(service, pdf):
    service.http.post(f"/ocr/{(file_id := service.upload(pdf))}/pages")
    review = service.http.get(f"/ocr/{file_id}/review").text
    [file] = service.folder.glob(f"data/results/{file_id}/*/review.html")
    file.write_text(review.replace("class Changes", "class Edits"))
    assert service.http.get(f"/ocr/{file_id}/review").text == review


@pytest.mark.full
def test_the_searchable_pdf_of_a_corrected_pdf_says_what_it_keeps(service, pdf):
    service.http.post(f"{(base := '/ocr/' + service.upload(pdf))}/pages")
    first, second = sentences(1, 2)
    one = change(1, f"{first} Zanzibar.", was=page_text(1, 2))
    service.http.put(f"{base}/corrections", json={"corrections": [one]}).raise_for_status()
    answer = service.http.get(f"{base}/pdf")
    text = pdfium.PdfDocument(answer.content)[0].get_textpage().get_text_range()
    assert ("Zanzibar" in text, second in text) == (True, True)
    assert "changed or removed can still be found" in about(answer)["notes"]
    assert about(service.http.get(f"{base}/all"))["notes"] == about(answer)["notes"]
    assert about(service.http.get(f"{base}/docx"))["notes"] == ""


@pytest.mark.full
def test_files_dropped_on_the_key_screen_wait_for_the_key(tab, pdf):
    tab.drop(pdf)
    tab.wait_for("article .note", "Waiting for the server's key")
    tab.press("kéy€", Keys.ENTER)
    tab.wait_for("#key-note", "not this server's key")
    tab.press(KEY, Keys.ENTER)
    tab.wait_for(".state", "Done: 4 pages.")
    assert tab.one("article .note").text == ""


@pytest.mark.full
def test_new_documents_come_first_and_into_view(entered, tmp_path):
    tab, paths = entered, [write_pdf(tmp_path / f"{name}.pdf", [None]) for name in "abcd"]
    tab.choose(*paths[:3])
    tab.wait_for("#totals", "3 of 3")
    tab.run("scrollTo(0, 9999)")
    tab.drop(paths[3])
    tab.wait_for("#totals", "4 of 4")
    top = tab.run("return document.querySelector('h2').getBoundingClientRect().top")
    assert (tab.one("h2").text, 0 <= top < 600) == ("d.pdf", True)
    tab.browser.refresh()
    tab.wait_for("#totals", "4 of 4")
    assert tab.one("h2").text == "d.pdf"


@pytest.mark.full
def test_back_and_escape_close_the_review_and_leave_the_history_as_it_was(entered, pdf):
    tab = entered
    tab.choose(pdf)
    tab.wait_for(".state", "Done")
    for leave in (tab.browser.back, lambda: tab.press(Keys.ESCAPE), tab.browser.back):
        tab.open_review()
        assert tab.run("return [innerWidth, innerHeight]") == [360, 700]
        for number in (2, 4):
            tab.one("#show-list").click()
            tab.one(f"#entries a[href='#page-{number}']").click()
            wait_until(tab.one(f"#page-{number}").is_displayed, 10)
        tab.browser.switch_to.default_content()  # The focus stays in the frame.
        leave()
        wait_until(lambda: not tab.one("dialog").is_displayed(), 10)
        wait_until(lambda: tab.run("return history.state") is None, 10)
        wait_until(lambda: tab.browser.switch_to.active_element.text == "Review", 10)
    tab.browser.forward()
    wait_until(tab.one("dialog").is_displayed, 30)


@pytest.mark.full
def test_one_zip_has_every_finished_document_with_its_figures(entered, service, tmp_path):
    tab, inputs = entered, tmp_path / "in"
    service.record(REPORT)
    report = write_report_pdf(inputs / "a.pdf")
    locked, gone = (
        write_pdf(inputs / "b.pdf", [None], encrypt="x"),
        write_pdf(inputs / "c.pdf", [None]),
    )
    (inputs / "d.txt").write_text("Words")
    tab.choose(locked, report, report, gone, inputs / "d.txt")
    tab.wait_for("article .note", "locked")
    tab.one(".remedy input").send_keys("x", Keys.ENTER)
    tab.wait_for("#totals", "4 of 5")
    service.http.delete(f"/v1/files/{tab.id_of('c.pdf')}").raise_for_status()
    tab.one("#download-all").click()
    names = zipfile.ZipFile(tab.downloaded("documents.zip")).namelist()
    own = ("document.md", "figures/page-1-1.png")
    assert names == [
        "b.pdf/document.md",
        *(f"{a}/{b}" for a in ("a.pdf", "a.pdf (2)") for b in own),
    ]
    tab.wait_for("#all-note", "Downloaded 3 of 5")
    tab.wait_for("article:nth-child(4) .note", "no longer on the server")

    tab.all(".download")[1].click()
    assert zipfile.ZipFile(tab.downloaded("a.zip")).namelist() == [*own]
    tab.one(".download").click()
    assert tab.downloaded("b.md")


@pytest.mark.full
def test_more_than_a_documents_limit_comes_in_several_zips(entered, tmp_path):
    tab, scan = entered, tmp_path / "scan.png"
    Image.frombytes("L", (1200, 1200), os.urandom(1200**2)).save(scan)
    tab.choose(*[scan] * 3)
    tab.wait_for("#totals", "3 of 3")
    tab.tell_chromium("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    Select(tab.one("#all-format")).select_by_value("pdf")
    tab.one("#download-all").click()
    tab.wait_for("#all-note", "Downloaded")
    assert tab.one("#all-note").text == "Downloaded 3 of 3 documents, in 2 zips."
    zips = (zipfile.ZipFile(tab.downloaded(name)) for name in ("documents.zip", "documents-2.zip"))
    assert [len(one.namelist()) for one in zips] == [2, 1]


@pytest.mark.full
def test_an_earlier_releases_edits_wait_for_their_own_upload(entered, service, pdf):
    tab, sha256 = entered, hashlib.sha256(pdf.read_bytes()).hexdigest()
    store = "localStorage.setItem(arguments[0], JSON.stringify(arguments[1]))"
    tab.run(store, f"vllm-ocr:{sha256}", [entry(1, "Kept.", page_text(1, 2))])
    tab.choose(pdf)
    tab.wait_for(".state", "Done")
    listed = [*tab.listed(), {"id": service.upload(pdf), "name": "old.pdf"}]
    tab.run(store, "vllm-ocr:uploads:/ocr", listed)
    tab.browser.refresh()
    tab.wait_for("#totals", "2 of 2")
    for button in tab.all(".download"):
        button.click()
    texts = [tab.downloaded(name).read_text() for name in ("a.md", "old.md")]
    assert ["Kept." in text for text in texts] == [False, True]


@pytest.mark.full
def test_an_added_block_is_downloaded_even_if_back_interrupts_its_typing(entered, pdf):
    tab = entered
    tab.choose(pdf)
    tab.wait_for(".state", "Done")
    tab.open_review()
    tab.press("a", Keys.ENTER)
    tab.one("textarea").send_keys("Overlooked.")
    tab.browser.switch_to.default_content()
    tab.browser.back()
    wait_until(lambda: not tab.one("dialog").is_displayed(), 10)
    tab.one(".download").click()
    assert "Overlooked." in tab.downloaded("a.md").read_text()


@pytest.mark.full
def test_checked_pages_are_no_gaps_and_show_as_progress(entered, service, tmp_path):
    tab = entered
    service.record("", "")
    tab.choose(write_pdf(tmp_path / "a.pdf", [1, 2, None], lines=2))
    tab.wait_for(".state", "Done: 3 pages. Text may be missing on 2 pages.")
    tab.open_review()
    tab.press("c")
    tab.close_review()
    tab.wait_for(".state", "Done: 3 pages. Text may be missing on 1 page. 1 of 3 checked.")
    assert [one.text for one in tab.all(".status")] == ["checked", "partial", "blank"]
    assert tab.one("progress").get_property("value") == 1

    tab.open_review()  # A later save holds only its own changes, and must not undo the mark.
    tab.press("g3", Keys.ENTER, "c")
    tab.one("#back").click()
    tab.browser.switch_to.default_content()
    tab.wait_for(".state", "2 of 3 checked.")
    tab.browser.refresh()
    tab.wait_for(".state", "Done: 3 pages. Text may be missing on 1 page. 2 of 3 checked.")
