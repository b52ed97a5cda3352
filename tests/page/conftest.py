import os
import shutil
import sys

import pytest
from playwright.sync_api import sync_playwright

from tests.support.browser import KEY, Workbench, serving


@pytest.fixture(scope="package")
def browser():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    with sync_playwright() as playwright:
        if not path and not shutil.which(playwright.chromium.executable_path):
            pytest.skip("no Chromium: install it, or name its executable in CHROMIUM")
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture(scope="package")
def address():
    with serving([sys.executable, "-m", "workbench", "serve"], env={"MY_KEY": KEY}) as address:
        yield address


@pytest.fixture
def visit(browser):
    """Opens a tab. Every test also holds that no script fails and nothing is fetched from elsewhere."""
    pages, complaints = [], []

    def visit(address, beside=None, **options):
        """With `beside`, it is another tab of that one's browser."""

        def only_our_server(route):
            complaints.append(route.request.url)
            route.abort()

        context = (
            beside.page.context
            if beside
            else browser.new_context(**{"viewport": {"width": 1280, "height": 800}} | options)
        )
        page = context.new_page()
        pages.append(page)
        page.on("pageerror", complaints.append)
        page.route(lambda url: not url.startswith((address, "blob:")), only_our_server)
        page.goto(address)
        page.wait_for_selector("[data-ready], [type=password]")
        return Workbench(page)

    yield visit
    for page in pages:
        page.context.close()
    assert complaints == []


@pytest.fixture
def bench(visit, address):
    return visit(address)
