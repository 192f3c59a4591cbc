"""What all the tabs share: the key, the models, failures, the editor and the languages."""

import re

from playwright.sync_api import expect

from anaume import limits
from tests.support.playground import PHONE

ANSWERS = {"fill": "#candidates", "score": "#heat", "correct": "#corrections", "rank": "#ranking"}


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
    expect(ui.labels).to_have_count(5)


def test_every_tab_with_slow_and_failing_answers(visit):
    ui = visit()
    for tab, container in ANSWERS.items():
        ui.click(ui.page.get_by_role("tab", name=tab))
        answer, text = ui.page.locator(container), "雨が[MASK]" if tab == "fill" else "雨が海\n海が雨"
        expect(answer).not_to_be_empty()

        ui.hold("invocations")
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
        ui.click("Try again now")
        expect(ui.alert).to_contain_text("not answering")
        ui.restore()
        ui.wait(8)
        expect(answer).not_to_be_empty()
        expect(ui.alert).to_be_hidden()
        expect(ui.text).to_have_value(text)


def test_a_request_that_hangs_is_given_up(visit):
    ui = visit()
    ui.hold("invocations")
    ui.write("#text", "雨が[MASK]")
    ui.wait(11)
    expect(ui.status).to_have_text("Still waiting for the service…")
    with ui.page.expect_event("requestfailed"):
        ui.wait(50)
    expect(ui.alert).to_contain_text("took too long")
    ui.restore()
    ui.click("Try again now")
    expect(ui.labels).to_have_count(5)


def test_a_key_that_works_again_is_no_longer_called_wrong(visit):
    ui = visit()
    for number, recover in enumerate([lambda: ui.wait(15), lambda: [ui.write("#key", it) for it in ("x", "sesame")]]):
        for route in ("info", "invocations"):
            ui.fail(route, 401, "unauthorized")
        ui.write("#text", f"{number}雨が[MASK]")
        expect(ui.alert).to_contain_text("was not accepted")
        ui.restore()
        recover()
        expect(ui.labels).to_have_count(5)
        expect(ui.page.locator("#key")).to_have_attribute("aria-invalid", "false")


def test_the_work_outlasts_another_page_and_a_reload_but_the_key_does_not(visit, keyed, ask):
    ui = visit(text="山と海と川")
    ui.click("海")
    ui.write("#count", "3")
    ui.click(ui.page.get_by_label("Whole words"))
    ui.page.goto(f"{keyed.url}/ping")
    for come_back in (ui.page.go_back, ui.page.reload):
        come_back()
        expect(ui.alert).to_contain_text("needs an API key")
        assert "sesame" not in ui.page.evaluate("() => JSON.stringify([sessionStorage, localStorage])")
        ui.write("#key", "sesame")
        expect(ui.text).to_have_value("山と海と川")
        expect(ui.pressed).to_have_text(["海"])
        expect(ui.labels).to_have_text(ask(text="山と海と川", mask_index=3, whole_word=True, top_k=3)["labels"])
        expect(ui.page.locator("#count")).to_have_value("3")
    ui.click(ui.labels.first)
    ui.click("Undo")
    expect(ui.text).to_have_value("山と海と川")


def test_the_text_is_kept_when_its_history_is_too_much_to_store(visit):
    ui = visit("rank", "雨")
    ui.page.evaluate("() => sessionStorage.setItem('other', 'x'.repeat(5_150_000))")
    for character in "山川海":
        ui.write("#text", character * 40_000)
        ui.wait(2)
    ui.page.reload()
    expect(ui.text).to_have_value("海" * 40_000)
    expect(ui.button("Undo")).to_be_disabled()


def test_undo_in_another_field_leaves_the_text_alone(visit):
    ui = visit(text="雨が[MASK]")
    for field in map(ui.page.locator, ("#targets", "#count")):
        ui.type_at(0, "山")
        text, before = ui.text.input_value(), field.input_value()
        field.press_sequentially("1")
        for _ in range(3):
            ui.press("Control+z", field)
        expect(field).to_have_value(before)
        expect(ui.text).to_have_value(text)


def test_the_examples_are_in_a_language_that_the_model_reads(visit, keyed):
    ui = visit()
    expect(ui.text).to_have_value("冬になると、山に[MASK]が降る。")
    info = keyed.client.get("/info").json()
    ui.answer("info", info | {"models": [info["models"][0] | {"mecab_dictionary": None}]})
    ui.wait(15)
    expect(ui.text).to_have_value("Paris is the [MASK] of France.")


def test_an_ime_sends_nothing_while_composing_and_is_undone_as_one_step(visit):
    ui = visit(text="海")
    ui.sent.clear()
    ui.text.select_text()
    ime = ui.page.context.new_cdp_session(ui.page)
    for kana in ("あ", "あめ"):
        ime.send("Input.imeSetComposition", {"text": kana, "selectionStart": 1, "selectionEnd": 1})
        ui.wait(5)
    ime.send("Input.insertText", {"text": "雨"})
    ui.wait(0.3)
    expect(ui.page.locator("#tokens button")).to_have_text(["雨"])
    assert [each for each in ui.sent if each] == [{"text": "雨"}]
    ui.press("Control+z")
    expect(ui.text).to_have_value("海")


def test_japanese_on_a_phone(visit):
    ui = visit(text="x" * 99 + "雨が海", locale="ja-JP", color_scheme="dark", **PHONE)
    ui.button("海").tap()
    expect(ui.labels.last).to_be_in_viewport()
    assert ui.page.evaluate("() => document.documentElement.scrollWidth") <= 360
    for status, code in [(422, "invalid_request"), (422, "limit_exceeded"), (418, "new"), (429, "overloaded")]:
        ui.fail("invocations", status, code, headers={"Retry-After": "60"})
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
