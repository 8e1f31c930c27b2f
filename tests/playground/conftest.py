import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.playground.driver import Playground
from tests.support.processes import AGENTCTL
from tests.support.requirements import require

PATIENCE = int(os.environ.get("PATIENCE", 60_000))  # milliseconds; it only ends a test that has failed anyway
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


# Not for the session: while Playwright runs, no other test could start an event loop.
@pytest.fixture(scope="package")
def browser():
    # The headless shell takes half the time of the whole browser.
    found = next(filter(None, map(shutil.which, ["chromium-headless-shell", "chromium", "chromium-browser"])), None)
    path = require(found, "Chromium on PATH, to test the playground")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--disable-quic"])


@pytest.fixture(scope="module")
def dev(launch_for_module, tmp_path_factory):
    """`agentctl dev` on the agent of scenes.py."""
    folder = tmp_path_factory.mktemp("scenes")
    shutil.copy(Path(__file__).with_name("scenes.py"), folder / "agent.py")
    return launch_for_module([*AGENTCTL, "dev", "--port", "0"], folder)


@pytest.fixture
def visit(browser):
    """Open a server's playground. A script error or a breach of the security policy fails the test."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(PATIENCE)
    faults = []
    context.on("weberror", lambda event: faults.append(event.error.stack))
    context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))

    def open_page(server, width=1400, phase="ready"):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(server.url)
        expect(page.locator("#status")).to_have_attribute("data-phase", phase)
        return Playground(page, faults)

    yield open_page
    context.close()
    assert not faults


@pytest.fixture
def ui(visit, dev):
    return visit(dev)
