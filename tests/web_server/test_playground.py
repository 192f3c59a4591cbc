"""The playground in real Chromium, against the real service with a key."""

import json
import os
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from anaume import limits
from tests.support.forks import both_tiers

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
TEXT = "🙂<img src=x onerror=alert(1)>'𠮷の雨が海"
PHONE = {"viewport": {"width": 360, "height": 560}, "is_mobile": True, "has_touch": True}
ANSWERS = {"fill": "#candidates", "score": "#heat", "correct": "#corrections", "rank": "#ranking"}


class Playground:
    """A page whose calls to the service the test can hold, fail or answer."""

    def __init__(self, page):
        self.page, self.text, self.sent = page, page.locator("#text"), []
        self.status, self.alert = page.get_by_role("status"), page.get_by_role("alert")
        self.labels = page.locator(".candidate:visible > :first-child")
        self._held, self._rules = [], {}
        page.route(re.compile("/(info|tokenize|invocations)$"), self._route)

    def _route(self, route):
        self.sent.append(route.request.post_data_json)
        self._rules.get(route.request.url.rpartition("/")[2], lambda route: route.continue_())(route)

    def answer(self, route, body, status=200, **options):
        self._rules[route] = lambda route: route.fulfill(status=status, json=body, **options)

    def fail(self, route, status, code, **options):
        self.answer(route, {"error": "'top_k' is in API terms.", "code": code}, status, **options)

    def cut_off(self, route):
        self._rules[route] = lambda route: route.abort()

    def hold(self, *routes):
        self._rules |= dict.fromkeys(routes, lambda route: self._held.append(route))

    def restore(self):
        self._rules.clear()
        while self._held:
            self._held.pop().continue_()

    def wait(self, seconds):
        """Moves the page's clock, which fires its timers."""
        self.page.clock.fast_forward(int(1000 * seconds))

    def write(self, field, value):
        self.page.locator(field).fill(value)
        self.wait(0.3)

    def settle(self):
        self.page.wait_for_selector("#result:not(.busy)")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def select(self, start, end):
        """In UTF-16 units, as a browser counts."""
        self.text.evaluate("(field, range) => field.setSelectionRange(...range)", [start, end])
        self.page.locator("#blank").press("Enter")


@pytest.fixture(scope="module")
def keyed(bundle):
    with both_tiers(bundle("ipadic"), ANAUME_API_KEYS="sesame") as service:
        service.client.headers["x-api-key"] = "sesame"
        yield service


@pytest.fixture(scope="module")
def ask(keyed):
    return lambda **request: keyed.client.post("/invocations", json=request).raise_for_status().json()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])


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
        page.clock.install()
        before(ui := Playground(page))
        assert "default-src 'none'" in page.goto(f"{keyed.url}/ui/#{tab}").headers["content-security-policy"]
        if text:
            ui.text.fill(text)
        if key:
            ui.write("#key", key)
        ui.settle()
        return ui

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


def sequence(answer, place=0, mask=0):
    return answer["masks"][mask]["candidates"][place]["sequence"]


def test_start_up_a_key_and_a_changing_list_of_models(visit, keyed):
    ui = visit(key=None, before=lambda ui: ui.fail("info", 503, "unavailable"))
    expect(ui.alert).to_contain_text("The model is not ready")
    ui.restore()
    ui.wait(8)
    expect(ui.alert).to_contain_text("needs an API key")
    ui.write("#key", "ゴマ")
    expect(ui.alert).to_contain_text("was not accepted")
    ui.write("#key", "sesame")
    expect(ui.page.locator("#details")).to_contain_text("ipadic:1 · onnxruntime, cpu, fp32 · total")
    expect(ui.alert).to_be_hidden()

    ui.answer("info", keyed.client.get("/info").json() | {"available": ["ipadic:1", "new:1"]})
    ui.wait(15)
    expect(ui.page.locator("option")).to_have_text(["Default (ipadic:1)", "ipadic:1", "new:1"])
    ui.restore()
    ui.page.get_by_label("Model").select_option("new:1")
    expect(ui.page.locator("#notice")).to_contain_text("new:1 is no longer served")
    ui.settle()
    expect(ui.labels).to_have_count(5)


def test_every_tab_with_slow_and_failing_answers(visit):
    ui = visit()
    for tab, container in ANSWERS.items():
        ui.page.get_by_role("tab", name=tab).click()
        answer, text = ui.page.locator(container), "雨が[MASK]" if tab == "fill" else "雨が海\n海が雨"
        ui.settle()
        expect(answer).not_to_be_empty()

        ui.hold("invocations")
        with ui.page.expect_request("**/invocations"):
            ui.write("#text", f"山と{text}")
        expect(ui.status).to_have_text("Working…")
        expect(answer).to_have_attribute("aria-busy", "true")
        expect(answer.locator("button:not([aria-disabled=true])")).to_have_count(0)

        ui.fail("invocations", 500, "inference_failed")
        with ui.page.expect_event("requestfailed"):  # The request that is no longer wanted.
            ui.write("#text", text)
        expect(ui.alert).to_have_text("The service failed. Nothing is wrong with your text.")
        expect(answer).to_be_empty()

        ui.cut_off("invocations")
        ui.button("Try again now").click()
        expect(ui.alert).to_contain_text("not answering")
        ui.restore()
        ui.wait(8)
        expect(answer).not_to_be_empty()
        expect(ui.alert).to_be_hidden()
        expect(ui.text).to_have_value(text)


def test_fill_among_emoji_and_markup_then_undo_and_copy(visit, ask):
    ui = visit(text=TEXT)
    ui.button("雨").dblclick()
    answer = ask(text=TEXT, span=[TEXT.index("雨"), TEXT.index("雨") + 1])
    expect(ui.labels).to_have_text(answer["labels"])
    ui.labels.nth(1).click()
    expect(ui.text).to_have_value(sequence(answer, 1))
    expect(ui.page.locator("#result")).to_be_focused()
    ui.page.keyboard.press("Control+z")
    expect(ui.text).to_have_value(TEXT)
    expect(ui.page.locator("[aria-pressed=true]")).to_have_text("雨")
    expect(ui.page.locator("img")).to_have_count(0)

    ui.page.get_by_text("This request as curl").click()
    expect(ui.page.get_by_text("Set ANAUME_API_KEY")).to_be_visible()
    ui.button("Copy").click()
    expect(ui.button("Copied")).to_be_visible()
    command = ui.page.evaluate("() => navigator.clipboard.readText()")
    with_key, without = (
        subprocess.run(command, shell=True, env=os.environ | {"ANAUME_API_KEY": key}, capture_output=True, text=True)
        for key in ("sesame", "")
    )
    assert (json.loads(with_key.stdout)["labels"], "sesame" in command) == (answer["labels"], False)
    assert "set this variable to your API key" in without.stderr

    ui.page.keyboard.press("Control+Shift+z")
    expect(ui.text).to_have_value(sequence(answer, 1))


def test_stale_tokens_and_candidates_do_nothing_and_a_double_click_fills_one_blank(visit, ask):
    ui = visit(text="🙂[MASK]で海を買う")
    ui.hold("tokenize", "invocations")
    ui.button("海").click()
    for stale in (ui.button("を"), ui.labels.first):
        stale.click(force=True)
    expect(ui.text).to_have_value(both := "🙂[MASK]で[MASK]を買う")
    ui.restore()
    expect(ui.labels).to_have_count(10)

    # The second click comes after the next answer has put another blank's candidate in the same place.
    ui.labels.first.click()
    expect(ui.labels).to_have_count(5)
    ui.labels.first.dispatch_event("click", {"detail": 2})
    expect(ui.text).to_have_value(sequence(ask(text=both)))
    ui.button("Undo").click()
    ui.page.get_by_label("Fill several blanks together").check()
    expect(ui.labels).to_have_count(15)
    ui.labels.first.click()
    expect(ui.text).to_have_value(ask(text=both, joint=True)["fills"][0]["sequence"])
    for earlier in (both, "🙂[MASK]で海を買う", "Paris is the [MASK] of France."):
        ui.text.press("Control+z")
        expect(ui.text).to_have_value(earlier)


def test_selections_and_own_candidates(visit, ask):
    ui = visit(text="🙂 a fox is [MASK] here")
    for selection, result in [((5, 9), "🙂 a [MASK] is [MASK] here"), ((9, 15), "🙂 a fox [MASK] here")]:
        ui.select(*selection)
        expect(ui.text).to_have_value(result)
        ui.page.keyboard.press("Control+z")
    ui.select(13, 15)
    expect(ui.page.locator("#notice")).to_contain_text("already a blank")

    ui.write("#text", "🙂𠮷の雨が海")
    ui.select(5, 7)
    (joint := ui.page.get_by_label("Fill several blanks together")).check()
    ui.write("#targets", "山と、大学, 川\u3000海 雨")
    answer = ask(text="🙂𠮷の雨が海", span=[3, 5], targets=["山と", "大学", "川", "海", "雨"])
    expect(ui.labels).to_have_text(answer["labels"])
    expect(joint).to_be_disabled()
    expect(joint).not_to_be_checked()
    ui.text.focus()
    for key in ("Tab", "End", "ArrowLeft", "Enter"):
        ui.page.keyboard.press(key)
    expect(ui.page.locator("[aria-pressed=true]")).to_have_text(["が"])
    expect(ui.page.locator("[aria-pressed=true]")).to_be_focused()
    ui.write("#targets", "海, <b>🙂</b>")
    expect(ui.alert).to_contain_text("no way to write “<b>🙂</b>”")


def test_whole_words_and_a_text_longer_than_the_model_reads(visit, ask):
    left, right = "🙂" + "雨が海。" * 40 + "a", " dog." + "雨が海。" * 40
    ui = visit(text=(text := f"{left}[MASK]{right}"))
    ui.page.get_by_label("Whole words").check()
    answer = ask(text=text, whole_word=True)
    expect(ui.labels).to_have_text(answer["labels"])
    ui.labels.first.click()
    assert answer["truncated"]
    assert re.fullmatch(f"{left} ?{answer['labels'][0]}{right}", ui.text.input_value())
    assert sequence(answer) in ui.text.input_value()

    ui.answer("invocations", answer | {"labels": [], "masks": [{"start": 2, "end": 8, "candidates": []}]})
    ui.write("#text", "雨が[MASK]")
    expect(ui.page.get_by_text("No whole word fits")).to_be_visible()
    ui.write("#count", "21")
    expect(ui.alert).to_contain_text("from 1 to 20")


def test_score_and_take_an_alternative(visit, ask):
    ui = visit("score", text := "🙂 雨が海\n the fox")
    scored = ask(task="score", text=text)
    expect(ui.status).to_contain_text(f"Log-probability {scored['log_probability']:.1f}")
    assert ui.page.locator("#heat").text_content() == text
    expect(ui.page.locator("#heat .unknown")).to_have_text("🙂")
    cells = ui.page.locator("#heat button")
    heats = cells.evaluate_all("cells => cells.map(cell => Number(cell.style.getPropertyValue('--heat')))")
    assert heats == pytest.approx([min(1, -token["log_probability"] / 10) for token in scored["tokens"]], abs=1e-3)

    cells.nth(1).click()
    expect(ui.labels).to_have_count(5)
    ui.hold("invocations")
    cells.last.click()
    ui.labels.first.click(force=True)
    expect(ui.text).to_have_value(text)
    ui.restore()
    answer = ask(text=text, mask_index=len(scored["tokens"]))
    ui.settle()
    expect(ui.labels).to_have_text(answer["labels"])
    ui.labels.first.click()
    expect(ui.text).to_have_value(sequence(answer))
    expect(ui.labels).to_have_count(0)
    ui.write("#text", "雨が［ＭＡＳＫ］")
    expect(ui.alert).to_contain_text("cannot be scored")


def test_corrections_one_by_one(visit):
    ui = visit("correct", text := "𠮷のコ一ヒーと力レーは以外だ")
    edits = [(3, "一", "ー"), (7, "力", "カカ"), (11, "以外", "意外")]
    corrections = [
        {"start": start, "end": start + len(old), "original": old, "replacement": new, "gain": 9}
        for start, old, new in edits
    ]
    ui.answer("invocations", {"text": "", "corrections": corrections, "model": "ipadic:1"})
    ui.write("#confusions", "一 ー\n\n力")
    expect(ui.alert).to_contain_text("Line 3 of your groups")
    with ui.page.expect_request("**/invocations") as sent:
        ui.write("#confusions", "一 ー\n\n力\u3000カカ\nthen than\na lot, allot")
    assert sent.value.post_data_json["confusions"] == [
        ["一", "ー"],
        ["力", "カカ"],
        ["then", "than"],
        ["a lot", "allot"],
    ]
    expect(ui.status).to_have_text("3 corrections · 3 to decide")

    ui.sent.clear()
    ui.page.get_by_role("button", name="Accept: 力 (kanji)").click()
    ui.page.get_by_role("button", name="Reject: 一 (kanji) → ー (long vowel)").click()
    expect(ui.text).to_have_value(partly := "𠮷のコ一ヒーとカカレーは以外だ")
    ui.button("Accept the rest").click()
    expect(ui.text).to_have_value("𠮷のコ一ヒーとカカレーは意外だ")
    for earlier, left in [(partly, 1), (partly, 2), (text, 3)]:
        ui.page.keyboard.press("Control+z")
        expect(ui.text).to_have_value(earlier)
        expect(ui.status).to_have_text(f"3 corrections · {left} to decide")
    ui.page.keyboard.press("Control+y")
    assert not any(ui.sent)

    # A new option asks about the text as it now stands, and the old offsets are dead meanwhile.
    ui.hold("invocations")
    with ui.page.expect_request("**/invocations") as sent:
        ui.write("#threshold", "1000")
    ui.button("Accept the rest").click(force=True)
    assert sent.value.post_data_json["text"] == ui.text.input_value() == partly
    ui.restore()
    expect(ui.status).to_have_text("No corrections")


def test_rank_by_keyboard(visit, ask):
    ui = visit(text="雨")
    ui.page.get_by_role("tab", name="Fill").press("ArrowLeft")
    expect(ui.page.get_by_role("tab", name="Rank", selected=True)).to_be_focused()
    texts = ["𠮷の雨が海", "𠮷の大学で本を買う海", "𠮷の海"]
    ui.write("#text", "\n\n".join(texts))
    for per_token in (False, True):
        ui.page.get_by_label("Allow for length").set_checked(per_token)
        ranking = ask(task="rank", texts=texts, per_token=per_token)["ranking"]
        expect(ui.page.locator("li > :last-child")).to_have_text([f"{each['total']:.2f}" for each in ranking])
        expect(ui.page.locator("li b")).to_have_text([each["text"][2:-1] for each in ranking])
    expect(ui.page.locator("li").first).to_contain_text("does not know")
    ui.page.get_by_role("tab", name="Rank").press("Home")
    expect(ui.text).to_have_value("雨")


def test_an_ime_sends_nothing_while_composing_and_is_undone_as_one_step(visit):
    ui = visit(text="海")
    ui.sent.clear()
    ui.text.select_text()
    ime = ui.page.context.new_cdp_session(ui.page)
    for kana in ("あ", "あめ"):
        ime.send("Input.imeSetComposition", {"text": kana, "selectionStart": 1, "selectionEnd": 1})
        ui.wait(5)
    ime.send("Input.insertText", {"text": "雨"})
    expect(ui.page.locator("#tokens button")).to_have_text(["雨"])
    assert [each for each in ui.sent if each] == [{"text": "雨"}]
    ui.page.keyboard.press("Control+z")
    expect(ui.text).to_have_value("海")


def test_japanese_on_a_phone(visit):
    ui = visit(text="x" * 99 + "雨が海", locale="ja-JP", color_scheme="dark", **PHONE)
    ui.button("海").tap()
    expect(ui.labels.last).to_be_in_viewport()
    assert ui.page.evaluate("() => document.documentElement.scrollWidth") <= 360
    for status, code in [(422, "invalid_request"), (422, "limit_exceeded"), (418, "new"), (429, "overloaded")]:
        ui.fail("invocations", status, code, headers={"Retry-After": "60"})
        with ui.page.expect_response("**/invocations"):
            ui.write("#text", f"{code}[MASK]")
        expect(ui.alert).to_have_text(re.compile("^[^A-Za-z]+。$"))
    ui.sent.clear()
    ui.wait(30)
    ui.button("English").tap()
    expect(ui.alert).to_contain_text("The service is busy")
    assert not any(ui.sent)

    modules = """async () => {
        const names = (table) => Object.entries(table).map(([name, each]) => [name, names(each.trim ? {} : each)]);
        const load = (name) => import(`./ui/${name}.js`);
        const [en, ja, checks] = await Promise.all(["english", "japanese", "checks"].map(load));
        return [names(en.ENGLISH), names(ja.JAPANESE), checks.LIMITS];
    }"""
    english, japanese, known = ui.page.evaluate(modules)
    assert english == japanese
    assert known == {name: getattr(limits, name) for name in known}
