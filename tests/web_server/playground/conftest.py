"""The playground in real Chromium, against the real service with a key."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.forks import both_tiers
from tests.support.playground import Playground


@pytest.fixture(scope="module")
def kind():
    return "ipadic"


@pytest.fixture(scope="module")
def keyed(bundle, kind):
    with both_tiers(bundle(kind), ANAUME_API_KEYS="sesame") as service:
        service.client.headers["x-api-key"] = "sesame"
        yield service


@pytest.fixture(scope="module")
def ask(keyed):
    return lambda **request: keyed.client.post("/invocations", json=request).raise_for_status().json()


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        flags = ["--disable-quic", "--disable-back-forward-cache"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def visit(browser, keyed):
    pages, faults = [], []

    def open_page(tab="fill", text=None, key="sesame", locale="en-US", before=lambda ui: None, **options):
        permissions = ["clipboard-read", "clipboard-write"]
        page = browser.new_page(locale=locale, permissions=permissions, reduced_motion="reduce", **options)
        pages.append(page)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(keyed.url) or faults.append(request.url))
        before(ui := Playground(page))
        assert "default-src 'none'" in page.goto(f"{keyed.url}/ui/#{tab}").headers["content-security-policy"]
        ui.settle()
        for field, value in {"#text": text, "#key": key}.items():
            if value:
                ui.write(field, value)
        return ui

    yield open_page
    for page in pages:
        page.close()
    assert faults == []
