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
from testkit.pdfs import page_text, sentences, write_pdf, write_report_pdf
from testkit.service import KEY, events, ocr_service
from tests.support.correcting import change
from tests.support.marks import slow
from vllm_deepseek_ocr.documents.formats.catalog import FORMATS

NAME = "<img src=x onerror=alert(1)> März.pdf"
DROP = """
const dataTransfer = new DataTransfer();
dataTransfer.items.add(new File([new Uint8Array(arguments[1])], arguments[0]));
document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""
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

    def stored(self):
        return self.browser.execute_script("return JSON.stringify(localStorage)")

    def wait_for(self, selector, text):
        wait_until(lambda: text in self.one(selector).text, 120)


@pytest.fixture(params=["chromium", *slow("firefox")])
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
    assert "Twice." in tab.stored()
    tab.browser.execute_script("window.confirm = () => true")
    tab.one(".delete").send_keys(Keys.ENTER)
    wait_until(lambda: not tab.all("article"), 30)
    assert len(before - set(service.folder.glob("data/results/*"))) == 1
    assert "Twice." not in tab.stored()


@pytest.fixture
def entered(tab):
    tab.press(KEY, Keys.ENTER)
    wait_until(tab.one("#files").is_displayed, 30)
    return tab


def begin_edit(tab, text):
    tab.one(".open").click()
    wait_until(tab.one("dialog").is_displayed, 120)
    tab.browser.switch_to.frame(tab.one("iframe"))
    wait_until(tab.one("#page-1").is_displayed, 30)
    tab.press("je", text)


@pytest.mark.full
@pytest.mark.parametrize("is_save_under_way", [False, True])
def test_a_download_and_the_card_have_every_correction(entered, pdf, tmp_path, is_save_under_way):
    tab = entered
    tab.one("#files").send_keys(str(pdf))
    tab.wait_for(".state", "Done.")
    Select(tab.one("select")).select_by_value("markdown")
    tab.browser.execute_script(SLOW_SAVES)
    begin_edit(tab, " Twice.")
    tab.all(".editor button")[0].click()
    if is_save_under_way:
        tab.one("#save").click()
    tab.browser.switch_to.default_content()
    tab.one("dialog button").click()
    tab.one(".download").click()
    wait_until(lambda: (tmp_path / "a.md").exists() and (tmp_path / "a.md").stat().st_size)
    assert "Twice." in (tmp_path / "a.md").read_text()
    assert ("Twice." in tab.all("pre")[0].text, len(tab.all("details"))) == (True, 4)
    tab.browser.refresh()
    tab.wait_for(".state", "Done.")
    assert "Twice." in tab.all("pre")[0].text

    tab.one("#files").send_keys(str(pdf))
    wait_until(lambda: len(tab.all("article")) == 2)
    tab.wait_for(".state", "Done.")
    begin_edit(tab, "")
    assert "Twice." not in tab.one("textarea").get_property("value")


@pytest.mark.full
def test_files_are_stored_before_their_turn_and_delete_always_asks(entered, service, pdf):
    tab = entered
    tab.browser.execute_script(NO_READING)
    tab.one("#files").send_keys("\n".join([str(pdf)] * 8))
    wait_until(lambda: tab.stored().count("a.pdf") == 8)
    tab.browser.execute_script("window.confirm = () => !(window.wasAsked = true)")
    tab.one(".delete").click()
    assert tab.browser.execute_script("return window.wasAsked")
    tab.browser.refresh()
    wait_until(lambda: sum("Done." in one.text for one in tab.all(".state")) == 8)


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


def test_dropped_files_say_what_is_wrong_with_them(entered, tmp_path):
    tab = entered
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
    page = httpx.get(f"{url}/ocr").raise_for_status()
    assert all(f'<option value="{name}"' in page.text for name in FORMATS)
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
