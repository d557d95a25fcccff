"""The upload page in a browser's tab, as narrow as a phone."""

import json
from contextlib import contextmanager, suppress

import pytest
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys

from testkit.browsers import is_installed, open_browser, resize
from testkit.command import wait_until
from testkit.service import KEY


class Tab:
    def __init__(self, browser, downloads):
        self.browser, self.downloads, self.run = browser, downloads, browser.execute_script

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        """Wait for the first element that matches."""
        wait_until(lambda: self.all(selector), 120)
        return self.all(selector)[0]

    def wait_for(self, selector, text):
        def is_there():
            with suppress(StaleElementReferenceException):  # A save replaces a page's row.
                return text in self.one(selector).text

        wait_until(is_there, 120)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def stored(self):
        return self.run("return JSON.stringify(localStorage)")

    def listed(self):
        return json.loads(json.loads(self.stored())["vllm-ocr:uploads:/ocr"])

    def id_of(self, name):
        return next(one["id"] for one in self.listed() if one["name"] == name)

    def enter_key(self, key=KEY):
        wait_until(self.one("#key").is_displayed, 120)
        self.press(key, Keys.ENTER)
        wait_until(lambda: not self.one("#key").is_displayed(), 30)

    def choose(self, *paths):
        self.one("#files").send_keys("\n".join(map(str, paths)))

    def drop(self, *paths):
        """Drag files or folders in from the desktop."""
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            self.tell_chromium("Input.dispatchDragEvent", type=kind, x=20, y=20, data=data)

    def tell_chromium(self, command, **arguments):
        if self.browser.name != "chrome":
            pytest.skip("Only Chromium can be driven in this way")
        self.browser.execute_cdp_cmd(command, arguments)

    def offers(self):
        """Give the label of each card's button for a fault, or "" if it has none."""
        return [button.text for button in self.all(".remedy button")]

    def open_review(self):
        self.one(".open").click()
        wait_until(self.one("dialog").is_displayed, 120)
        self.browser.switch_to.frame(self.one("iframe"))
        wait_until(self.one("#page-1").is_displayed, 30)

    def correct(self, text):
        """In the review, add to the first block's text."""
        self.press("je", text)
        keys = ActionChains(self.browser).key_down(Keys.CONTROL).send_keys(Keys.ENTER)
        keys.key_up(Keys.CONTROL).perform()

    def close_review(self):
        self.run("frameElement.card.close()")
        self.browser.switch_to.default_content()

    def downloaded(self, name):
        path = self.downloads / name
        wait_until(lambda: path.exists() and path.stat().st_size)
        return path


@contextmanager
def open_tab(name, service, downloads):
    if not is_installed(name):
        pytest.skip(f"{name} or its driver is not on the PATH")
    with open_browser(name, downloads) as browser:
        resize(browser, 360, 700)
        browser.get(f"{service.server.url}/ocr")
        wait_until(browser.find_element("id", "key").is_displayed, 30)
        yield Tab(browser, downloads)
