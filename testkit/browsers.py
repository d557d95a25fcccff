"""Real browsers, through Selenium and the drivers on the PATH."""

import shutil
from contextlib import contextmanager

from selenium import webdriver

PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def is_installed(name):
    return all(map(shutil.which, PROGRAMS[name]))


@contextmanager
def open_browser(name, downloads, waits=True):
    """`waits` says whether opening a page waits until all of it is loaded."""
    program, driver = map(shutil.which, PROGRAMS[name])
    if name == "chromium":
        options = webdriver.ChromeOptions()
        for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", *_QUIET):
            options.add_argument(flag)
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        kind, service = webdriver.Chrome, webdriver.ChromeService(driver)
    else:
        options = webdriver.FirefoxOptions()
        options.add_argument("--headless")
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.alwaysOpenPanel", False)  # It takes the keys.
        options.set_preference("browser.download.dir", str(downloads))
        kind, service = webdriver.Firefox, webdriver.FirefoxService(driver)
    options.binary_location, options.enable_bidi = program, True
    options.page_load_strategy = "normal" if waits else "none"
    with kind(options, service) as browser:
        resize(browser, 1300, 800)
        yield browser


def resize(browser, width, height):
    """A window cannot be made as narrow as a phone, and its viewport can."""
    size = {"width": width, "height": height}
    browser.browsing_context.set_viewport(context=browser.current_window_handle, viewport=size)
