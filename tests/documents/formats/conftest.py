"""A browser's tab, for the tests of the review page."""

import pytest
from selenium.webdriver import ActionChains

from testkit.browsers import is_installed, open_browser, resize
from testkit.command import wait_until

IS_IN_VIEW = """
const box = arguments[0].getClientRects()[0];
const seen = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
return arguments[0].contains(seen);
"""


@pytest.fixture(scope="package")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(
    scope="package", params=["chromium", pytest.param("firefox", marks=pytest.mark.full)]
)
def browser(request, downloads):
    if not is_installed(request.param):
        pytest.skip(f"{request.param} or its driver is not on the PATH")
    with open_browser(request.param, downloads) as opened:
        yield opened


class Tab:
    def __init__(self, browser):
        self.browser = browser

    def open(self, path, page=1):
        self.browser.get("about:blank")
        self.browser.get(f"{path.as_uri()}#page-{page}")
        wait_until(lambda: self.shown() == page, 20)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def hold(self, modifier, *keys):
        ActionChains(self.browser).key_down(modifier).send_keys(*keys).key_up(modifier).perform()

    def texts(self, selector):
        return [one.text for one in self.all(selector) if one.is_displayed()]

    def shown(self):
        script = "return [...document.querySelectorAll('.page:not([hidden])')].map(one => one.id)"
        pages = self.browser.execute_script(script)
        return int(pages[0].removeprefix("page-")) if len(pages) == 1 else None

    def is_in_view(self, selector):
        return self.browser.execute_script(IS_IN_VIEW, self.one(selector))


@pytest.fixture
def tab(browser):
    resize(browser, 1300, 800)
    yield Tab(browser)
    browser.execute_script("onbeforeunload = null; localStorage.clear()")
