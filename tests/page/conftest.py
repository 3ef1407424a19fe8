import os
import shutil
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import pytest

from tests.server.conftest import TOKEN, listening
from tests.server.shop import Till, make_engine
from treadle_tools.server import create_app

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="package")
def anyio_backend():
    return "asyncio"  # as uvicorn and Playwright are


def lacking(words):
    if os.environ.get("TREADLE_REQUIRE_SERVICES"):
        pytest.fail(words)
    pytest.skip(words)


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)


@pytest.fixture(scope="package")
async def browser(anyio_backend):
    if not (chromium := find_chromium()):
        lacking("The page's tests need chromium on PATH (Debian: apt-get install chromium).")
    try:
        from playwright.async_api import async_playwright, expect
    except ModuleNotFoundError:
        lacking("The page's tests need Playwright: pip install playwright.")
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser
        await browser.close()


@pytest.fixture(scope="package")
async def tab(browser):
    """Shared, since a new one starts a process."""
    return await browser.new_page()


@pytest.fixture
def expect(browser):
    from playwright.async_api import expect

    return expect


@pytest.fixture
def till():
    return Till()


@pytest.fixture
def store_path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def engine(store_path, till):
    with make_engine(store_path, till) as engine:
        yield engine


@pytest.fixture
async def visit(browser, tab, engine):
    """Serves an app and opens its page. A script error, a breach of the CSP or a request to
    another site fails the test."""
    faults = []

    def on_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    async with AsyncExitStack() as stack:

        async def visit(route="/", *, served=engine, app=None, prefix="", token=TOKEN, **options):
            app = app or create_app(served, token={"finance": TOKEN}, shutdown_seconds=0)
            url = await stack.enter_async_context(listening(app)) + prefix
            page = await browser.new_page(**options) if options else tab
            stack.push_async_callback(page.close if options else partial(tidy, page))
            listeners = {
                "console": on_console,
                "pageerror": lambda error: faults.append(error),
                "request": lambda sent: url in sent.url or faults.append(sent.url),
            }
            for name, listener in listeners.items():
                page.on(name, listener)
                stack.callback(page.remove_listener, name, listener)
            await page.goto(f"{url}/#token={token}" if token else f"{url}/#{route}")
            if token and route != "/":
                await page.evaluate("route => { location.hash = route }", route)
            return page

        yield visit
    assert not faults


async def tidy(page):
    await page.unroute_all(behavior="ignoreErrors")
    await page.context.set_offline(False)
    await page.goto("about:blank")


async def go(page, address):
    """Changes the address, and returns once the page has left the view that it showed."""
    await page.evaluate(
        """to => new Promise(done => {
            addEventListener("hashchange", () => done(), {once: true});
            location.hash = to;
        })""",
        address,
    )


async def refresh(page):
    """Has the page look now, as it does when its tab comes to the front."""
    await page.evaluate("() => document.dispatchEvent(new Event('visibilitychange'))")


async def assert_accessible(page):
    """axe-core finds no serious or critical fault in what the page shows now, in either theme."""
    script = Path(os.environ.get("TREADLE_NODE_MODULES", ""), "axe-core", "axe.min.js")
    if not script.is_file():
        lacking("Install axe-core with npm, and name its node_modules in TREADLE_NODE_MODULES.")
    if not await page.evaluate("() => 'axe' in window"):
        await page.evaluate(script.read_text("utf-8"))  # the page's CSP refuses a script tag
    faults = []
    for theme in ("dark", "light"):
        await page.emulate_media(color_scheme=theme)
        found = await page.evaluate("() => axe.run({resultTypes: ['violations'], preload: false})")
        faults += [
            (theme, fault["id"], node["html"], node["failureSummary"])
            for fault in found["violations"]
            if fault["impact"] in ("serious", "critical")
            for node in fault["nodes"]
        ]
    assert not faults


def press(scope, name, **options):
    return scope.get_by_role("button", name=name, exact=True).click(**options)
