import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.forks import both_tiers
from tests.support.stores import ADMIN_KEY


def test_management_calls_are_not_listed_while_they_are_off(service):
    assert "admin" not in service.client.get("/openapi.json").text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_loads_only_from_the_service_and_can_make_a_management_call(bundle):
    with (
        both_tiers(bundle("ipadic"), ANAUME_API_KEYS="key", ANAUME_ADMIN_KEY=ADMIN_KEY) as service,
        sync_playwright() as run,
    ):
        page, elsewhere = run.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.set_default_timeout(60_000)
        page.route(lambda url: not url.startswith(service.url), lambda route: elsewhere.append(route) or route.abort())
        page.goto(f"{service.url}/docs")
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".auth-container input").first.fill(ADMIN_KEY)
        page.get_by_role("button", name="Apply credentials").first.click()
        page.get_by_role("button", name="Close").first.click()
        page.get_by_text("List the versions").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"ipadic"', timeout=60_000)
        page.get_by_text("Load a version from the store").click()
        expect(page.locator("body")).to_contain_text("news:2", timeout=60_000)
        assert (elsewhere, page.locator(".errors-wrapper").count()) == ([], 0)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_behind_a_proxys_prefix_the_page_posts_under_that_prefix(service):
    def strip_prefix(route):
        before, prefix, path = route.request.url.partition("/team/anaume")
        route.fulfill(response=route.fetch(url=before + path)) if prefix else route.abort()

    with sync_playwright() as run:
        page = run.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(60_000)
        page.route("**/*", strip_prefix)
        page.goto(f"{service.url}/team/anaume/docs")
        page.get_by_text("Fill in blanks, score").click()
        page.get_by_role("button", name="Try it out").click()
        with page.expect_request(lambda request: request.method == "POST") as sent:
            page.get_by_role("button", name="Execute").click()
        assert sent.value.url == f"{service.url}/team/anaume/invocations"
        expect(page.locator(".live-responses-table")).to_contain_text('"labels"', timeout=60_000)
