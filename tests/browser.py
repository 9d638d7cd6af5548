"""Open pages in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 720}
CUT_OFF = """[...document.querySelectorAll('body *:not(svg *)')].filter(
    one => one.checkVisibility() && one.getBoundingClientRect().right > innerWidth + 1 && !one.closest('svg')).length"""


@pytest.fixture
def visit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: pytest.fail(str(error)))

        def open_page(path, address=""):
            requests.clear()
            page.goto("about:blank")
            page.goto(path.resolve().as_uri() + address)
            if page.locator("#explorer").count():
                page.wait_for_selector("#rows tbody tr")
            assert all(url.startswith(("data:", path.resolve().as_uri())) for url in requests)
            assert page.title().startswith("attnshare")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            return page

        yield open_page


def assert_fits_a_phone_in_the_dark(page):
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size(PHONE)
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    for _ in range(50):  # the plot follows the window after a moment
        if not page.evaluate(CUT_OFF):
            break
        page.wait_for_timeout(100)
    assert page.evaluate(CUT_OFF) == 0
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(23, 24, 26)"
    page.set_viewport_size(DESKTOP)
