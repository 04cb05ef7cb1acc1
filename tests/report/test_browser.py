import os
import shlex
import shutil
from importlib.util import find_spec

import pytest

import edgesel
from tests.report.written_runs import HOSTILE, write_run


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program or not find_spec("playwright"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.mark.parametrize("width", [1280, 360])
def test_a_moved_page_works_offline_and_keeps_names_as_text(browser, tmp_path, width):
    edgesel.write_report(write_run(tmp_path / "run").path)
    moved = (tmp_path / "run").rename(tmp_path / "Zoë's $HOME 100%")
    address, requests, errors = (moved / "report.html").as_uri(), [], []
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(address)

    shown = page.locator("article:visible")
    assert shown.locator(".classes td").first.inner_text() == page.inner_text("h1") == HOSTILE
    assert page.locator("script").count() == 1 and page.title().startswith(HOSTILE)
    assert shown.locator("img").first.evaluate("image => image.naturalWidth") == 8
    assert page.evaluate("document.documentElement.scrollWidth") == width

    page.click("[data-view=Parameters]")
    page.click("[data-chart=Parameters] [data-pick=original-int8]")
    shown.get_by_text("Copy").click()
    command = ["edgesel", "export", str(moved), "--pick", "original-int8", "--onnx"]
    assert shlex.split(shown.locator("code").inner_text()) == [*command, "-o", "original-int8.onnx"]
    assert not page.is_visible("[data-chart=Latency]")
    assert errors == [] and [url for url in requests if not url.startswith("data:")] == [address]
