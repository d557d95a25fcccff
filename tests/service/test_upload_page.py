"""The page at `/ocr`, in real browsers and against the real engine."""

import io
import json
import zipfile

import httpx
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from testkit.browsers import is_installed, open_browser, resize
from testkit.command import wait_until
from testkit.outputs import REPORT
from testkit.pdfs import sentences, write_pdf, write_report_pdf
from testkit.service import KEY, events

NAME = "<img src=x onerror=alert(1)> März.pdf"
DROP = """
const dataTransfer = new DataTransfer();
dataTransfer.items.add(new File([new Uint8Array(arguments[1])], arguments[0]));
document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""


class Tab:
    def __init__(self, browser):
        self.browser = browser

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        wait_until(lambda: self.all(selector), 120)
        return self.all(selector)[-1]

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def wait_for(self, selector, text):
        wait_until(lambda: text in self.one(selector).text, 120)


@pytest.fixture(params=["chromium", "firefox"])
def tab(request, service, tmp_path):
    if not is_installed(request.param):
        pytest.skip(f"{request.param} or its driver is not on the PATH")
    with open_browser(request.param, tmp_path) as browser:
        resize(browser, 360, 700)
        browser.get(f"{service.server.url}/ocr")
        wait_until(browser.find_element("id", "key").is_displayed, 30)
        yield Tab(browser)


@pytest.mark.full
def test_from_the_key_to_a_corrected_download_by_keyboard_on_a_phone(tab, service, pdf, tmp_path):
    tab.press("no", Keys.ENTER)
    tab.wait_for("#notice", "The key is wrong.")
    tab.press(Keys.BACKSPACE * 2, KEY, Keys.ENTER)
    wait_until(tab.one("#files").is_displayed, 30)
    tab.one("#files").send_keys(str(pdf.rename(tmp_path / NAME)))
    tab.wait_for(".state", "Done. Pages: 3 ok, 1 blank.")
    assert (tab.one("h2").text, len(tab.all("details"))) == (NAME, 4)
    assert sentences(1, 2)[0] in tab.all("pre")[0].text
    assert tab.browser.execute_script("return document.documentElement.scrollWidth") <= 360

    read = service.metric("vllm_ocr_pages_total")
    tab.browser.refresh()
    tab.wait_for(".state", "Done.")
    assert service.metric("vllm_ocr_pages_total") == read

    tab.press(Keys.TAB, Keys.ENTER)
    wait_until(tab.one("dialog").is_displayed, 120)
    tab.browser.switch_to.frame(tab.one("iframe"))
    wait_until(tab.one("#page-1").is_displayed, 30)
    tab.press("je", " Twice.")
    ActionChains(tab.browser).key_down(Keys.CONTROL).send_keys(Keys.ENTER).key_up(
        Keys.CONTROL
    ).perform()
    tab.press("s")
    wait_until(lambda: not tab.all("#save.unsaved") and tab.all(".corrected"), 120)
    tab.browser.switch_to.default_content()
    tab.one("dialog button").send_keys(Keys.ENTER)

    Select(tab.one("select")).select_by_value("joined")
    tab.one(".download").send_keys(Keys.ENTER)
    wait_until(lambda: any("Twice." in path.read_text() for path in tmp_path.glob("*.joined.md")))
    script = "return performance.getEntriesByType('resource').map(one => one.name)"
    loaded = tab.browser.execute_script(script)
    assert all(url.removeprefix("blob:").startswith(service.server.url) for url in loaded)

    before = set(service.folder.glob("data/results/*"))
    tab.browser.execute_script("window.confirm = () => true")
    tab.one(".delete").send_keys(Keys.ENTER)
    wait_until(lambda: not tab.all("article"), 30)
    assert len(before - set(service.folder.glob("data/results/*"))) == 1


@pytest.mark.full
def test_dropped_files_say_what_is_wrong_with_them(tab, tmp_path):
    tab.press(KEY, Keys.ENTER)
    wait_until(tab.one("#files").is_displayed, 30)
    tab.browser.execute_script(DROP, "notes.txt", list(b"Some text"))
    tab.wait_for(".state", "neither a PDF nor an image")
    locked = write_pdf(tmp_path / "locked.pdf", [1], lines=2, encrypt="s3cret %")
    tab.browser.execute_script(DROP, "locked.pdf", list(locked.read_bytes()))
    tab.wait_for(".state", "password")
    tab.one(".retry input").send_keys("s3cret %", Keys.ENTER)
    tab.wait_for(".state", "Done. Pages: 1 ok.")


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
        assert (answer.status_code, answer.headers["x-problems"]) == (200, ""), answer.text
        return answer.content

    archive = zipfile.ZipFile(io.BytesIO(download("zip")))
    [figure] = (name for name in archive.namelist() if name.endswith(".png"))
    assert figure.encode() in archive.read("document.md") == download("markdown")
    assert json.loads(download("json"))["source"] == "_._a.pdf"
    starts = {"docx": b"PK", "pdf": b"%PDF", "review": b"<!doctype", "joined": b"# "}
    for name, start in (starts | dict.fromkeys(("chunks", "docling", "words"), b"{")).items():
        assert download(name).startswith(start), name
    assert service.http.get(f"{base}/.pages").status_code == 404
    answer = service.http.put(f"{base}/corrections", json={})
    assert (answer.status_code, "no list named" in answer.text) == (400, True)

    url = service.server.url
    assert httpx.get(f"{url}/ocr").status_code == 200
    for method, path in (("GET", "zip"), ("POST", "pages"), ("PUT", "corrections")):
        assert httpx.request(method, f"{url}{base}/{path}").status_code == 401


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
