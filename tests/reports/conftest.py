import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """For one module only: while it lives, Playwright keeps an event loop running in the thread."""
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        names = ("chromium", "chromium-browser", driver.chromium.executable_path)
        program = next(filter(None, map(shutil.which, names)), None)
        if not program:
            pytest.skip("Chromium is not installed")
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def report(browser, em):
    """Opens the latest run's report. Any message in the console, dialog or request fails the test."""
    page, path, complaints = browser.new_page(), em.root / "report.html", []
    page.set_default_timeout(10_000)
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: complaints.append(what))
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or complaints.append(request.url))

    def open_report(address=""):
        em("compare", "--html", path)
        page.goto(path.as_uri() + address)
        return page

    yield open_report
    page.close()
    assert complaints == []
