"""The report's page in headless Chromium: the system's if there is one, else Playwright's own."""

import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright
from programs.usage_made_up import gpu, node, record, sweep_at

HOSTILE = "<img src=x onerror=alert(1)>\"'></style><script>alert(2)</script>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_report(browser, tmp_path):
    """Afterwards the page must have asked for nothing but itself, and complained of nothing."""
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))

    def open_it():
        subprocess.run(["rayrig", "report", "-o", "page.html"], check=True)
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_it
    assert (len(requests), complaints) == (1, [])
    page.close()


def test_the_drawing_is_to_scale(open_report):
    record("run", 7200, lambda done: [node("a", gpu(0, "Late", 25) if done > 0.5 else gpu(0), gpu(1))], step=20)
    page = open_report()
    assert [page.inner_text(f"#{name}") for name in ("held", "reserved", "busy")] == ["4.00", "1.00", "0.250"]
    assert "Reserved but idle: 0.750 h (19%)" in page.inner_text("#breakdown")

    def top_area_at(x, percent):
        box = page.locator(".gpu svg").first.bounding_box()
        place = [box["x"] + box["width"] * x, box["y"] + box["height"] * (1 - percent / 100)]
        return page.evaluate("place => document.elementFromPoint(...place).getAttribute('class')", place)

    assert [top_area_at(*place) for place in [(0.45, 12), (0.55, 12), (0.55, 40), (0.95, 90)]] == [
        None,
        "used",
        "idle",
        "idle",
    ]
    assert page.locator(".gpu .holder").all_inner_texts() == ["actor Late"]


def test_names_stay_text(open_report):
    record("run", 60, lambda _: [node(HOSTILE, gpu(0, HOSTILE, 50, model=HOSTILE))])
    page = open_report()
    assert page.inner_text("#holders td") == f"actor {HOSTILE}"
    assert page.get_attribute(".holder", "title") == f"actor {HOSTILE}"
    assert page.inner_text("h3") == HOSTILE
    assert page.locator("img, script").count() == 0


@pytest.mark.parametrize("width", [380, 1280])
def test_64_nodes_need_no_sideways_scrolling(open_report, width):
    record("run", 3600, lambda done: sweep_at(done, 64), step=120)
    page = open_report()
    page.set_viewport_size({"width": width, "height": 800})
    assert page.locator(".gpu svg").count() == 512
    assert page.evaluate("document.documentElement.scrollWidth") <= width
