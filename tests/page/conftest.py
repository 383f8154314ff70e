import shutil
from functools import cache
from urllib.parse import urlencode

import pytest
from playwright.sync_api import sync_playwright

from tracer.page.build import build

READY = "#app[aria-busy=false]"
EXPOSE = """() => {
  const map = document.querySelector("script[type=importmap]");
  const names = Object.keys(JSON.parse(map.text).imports).map((path) => path.slice("page/".length, -".js".length));
  const imports = names.map((name) => `import * as ${name} from "page/${name}.js";`).join("");
  const script = { type: "module", nonce: map.nonce, text: `${imports} window.modules = { ${names} };` };
  document.body.append(Object.assign(document.createElement("script"), script));
}"""


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("Chromium is not on PATH, so the page is not tested in a browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


class Reader:
    """Someone in front of a page."""

    def __init__(self, page):
        self.page = page

    def settle(self):
        self.page.locator(READY).wait_for()
        return self

    def click(self, selector):
        self.page.locator(selector).first.click()
        return self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def call(self, function, argument=None):
        """Runs a function in the page, where `modules.data` is the page's own data.js, and so on."""
        self.page.evaluate(EXPOSE)
        self.page.wait_for_function("() => window.modules")
        return self.page.evaluate(function, argument)

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def text(self, selector):
        return "".join(self.texts(selector))

    @property
    def address(self):
        return self.page.evaluate("Object.fromEntries(new URLSearchParams(location.hash.slice(1)))")


@pytest.fixture(scope="module")
def tab(browser):
    """One tab for all the tests of a file, because a new one starts a process."""
    context = browser.new_context(viewport={"width": 1366, "height": 768}, offline=True)
    context.set_default_timeout(20_000)
    return context.new_page()


@cache
def page_of(trace):
    return build([trace])


@pytest.fixture
def read(tab, tmp_path):
    """Opens a trace or a built page. Any script error, policy breach or request fails the test."""
    trouble = []
    listeners = {
        "pageerror": lambda error: trouble.append(error.stack),
        "console": lambda message: trouble.append(message.text),
        "request": lambda request: request.url.startswith(tmp_path.as_uri()) or trouble.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(subject, **address):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.html"
        path.write_text((subject if hasattr(subject, "html") else page_of(subject)).html, encoding="utf-8")
        tab.goto(f"{path.resolve().as_uri()}#{urlencode(address)}")
        return Reader(tab).settle()

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []
