import json
import os
import re
import subprocess

from playwright.sync_api import expect

from tests.support.playground import PHONE, sequence

TEXT = "🙂<img src=x onerror=alert(1)>'𠮷の雨が海"


def written(answer):
    return [label.removeprefix("##") for label in answer["labels"]]


def test_fill_among_emoji_and_markup_then_undo_and_copy(visit, ask):
    ui = visit(text=TEXT)
    ui.button("雨").dblclick()
    answer = ask(text=TEXT, span=[TEXT.index("雨"), TEXT.index("雨") + 1])
    expect(ui.labels).to_have_text(written(answer))
    ui.click(ui.labels.nth(1))
    expect(ui.text).to_have_value(sequence(answer, 1))
    ui.press("Control+z")
    expect(ui.text).to_have_value(TEXT)
    expect(ui.pressed).to_have_text("雨")
    expect(ui.page.locator("img")).to_have_count(0)

    ui.click(ui.page.get_by_text("This request as curl"))
    expect(ui.page.get_by_text("Set ANAUME_API_KEY")).to_be_visible()
    ui.click("Copy")
    expect(ui.button("Copied")).to_be_visible()
    command = ui.clipboard()
    with_key, without = (
        subprocess.run(command, shell=True, env=os.environ | {"ANAUME_API_KEY": key}, capture_output=True, text=True)
        for key in ("sesame", "")
    )
    assert (json.loads(with_key.stdout)["labels"], "sesame" in command) == (answer["labels"], False)
    assert "set this variable to your API key" in without.stderr

    ui.press("Control+Shift+z")
    expect(ui.text).to_have_value(sequence(answer, 1))


def test_stale_tokens_and_candidates_do_nothing_and_a_double_click_fills_one_blank(visit, ask):
    ui = visit(text="🙂[MASK]で海を買う")
    ui.wait(2)
    ui.hold("tokenize", "invocations")
    ui.type_at(13, "。")
    for stale in (ui.button("を"), ui.labels.first):
        ui.click(stale, force=True)
    expect(ui.text).to_have_value(typed := "🙂[MASK]で海を買う。")
    ui.restore()
    ui.click("海")
    both = "🙂[MASK]で[MASK]を買う。"
    expect(ui.labels).to_have_count(10)

    # The second click comes after the next answer has put another blank's candidate in the same place.
    ui.click(ui.labels.first)
    expect(ui.labels).to_have_count(5)
    ui.wait(1)
    ui.page.mouse.down(click_count=2)
    ui.page.mouse.up(click_count=2)
    ui.settle()
    expect(ui.text).to_have_value(sequence(ask(text=both)).replace("[MASK]", "海"))
    ui.click("Undo")
    ui.click(ui.page.get_by_label("Fill several blanks together"))
    expect(ui.labels).to_have_count(15)
    ui.click(ui.labels.first)
    expect(ui.text).to_have_value(ask(text=both, joint=True)["fills"][0]["sequence"])
    for earlier in (typed, typed, typed[:-1]):
        ui.press("Control+z", ui.text)
        expect(ui.text).to_have_value(earlier)


def test_selections_and_own_candidates(visit, ask):
    ui = visit(text="🙂 a fox is [MASK] here")
    for selection, result in [((5, 9), "🙂 a [MASK] is [MASK] here"), ((9, 15), "🙂 a fox [MASK] here")]:
        with ui.page.expect_request("**/invocations") as sent:
            ui.select(*selection)
        assert sent.value.post_data_json["text"] == result
        ui.press("Control+z")
    ui.select(13, 15)
    expect(ui.page.locator("#notice")).to_contain_text("already a blank")

    ui.write("#text", "🙂𠮷の雨が海")
    ui.select(5, 7)
    ui.click(joint := ui.page.get_by_label("Fill several blanks together"))
    ui.write("#targets", "山と、大学, 川\u3000海 雨")
    answer = ask(text="🙂𠮷の雨が海", span=[3, 5], targets=["山と", "大学", "川", "海", "雨"])
    expect(ui.labels).to_have_text(answer["labels"])
    expect(joint).to_be_disabled()
    expect(joint).not_to_be_checked()
    ui.text.focus()
    for key in ("Tab", "End", "ArrowLeft", "Enter"):
        ui.press(key)
    expect(ui.pressed).to_have_count(0)
    ui.press("Enter")
    expect(ui.pressed).to_have_text(["が"])
    expect(ui.pressed).to_be_focused()
    ui.write("#targets", "海, <b>🙂</b>")
    expect(ui.alert).to_contain_text("no way to write “<b>🙂</b>”")


def test_whole_words_and_a_text_longer_than_the_model_reads(visit, ask):
    left, right = "🙂" + "雨が海。" * 40 + "a", " dog." + "雨が海。" * 40
    ui = visit(text=(text := f"{left}[MASK]{right}"))
    ui.click(ui.page.get_by_label("Whole words"))
    answer = ask(text=text, whole_word=True)
    expect(ui.labels).to_have_text(answer["labels"])
    ui.click(ui.labels.first)
    assert answer["truncated"]
    assert re.fullmatch(f"{left} ?{answer['labels'][0]}{right}", ui.text.input_value())
    assert sequence(answer) in ui.text.input_value()

    ui.answer("invocations", answer | {"labels": [], "masks": [{"start": 2, "end": 8, "candidates": []}]})
    ui.write("#text", "雨が[MASK]")
    expect(ui.page.get_by_text("No whole word fits")).to_be_visible()
    ui.write("#count", "21")
    expect(ui.alert).to_contain_text("from 1 to 20")


def test_clicks_make_and_remove_several_blanks_whose_words_stay_until_filled(visit, ask):
    ui = visit(text="🙂山と海と川")
    for word in "山海川海":
        ui.click(word)
    expect(ui.pressed).to_have_text(["山", "川"])
    ui.type_at(0, "雨の")
    expect(ui.pressed).to_have_text(["山", "川"])
    ui.write("#targets", "大学")
    expect(ui.labels).to_have_text(["大学", "大学"])
    assert {"text": "雨の🙂[MASK]と海と[MASK]", "top_k": 1, "targets": ["大学"]} in ui.sent
    ui.click(ui.labels.first)
    expect(ui.text).to_have_value("雨の🙂大学と海と川")
    expect(ui.pressed).to_have_text(["川"])
    ui.click(ui.labels.first)
    expect(ui.text).to_have_value("雨の🙂大学と海と大学")


def test_two_quick_taps_on_neighbouring_tokens_both_count(visit):
    ui = visit(text="山海川")
    ui.hold("invocations")
    ui.click("山")
    ui.button("海").hover()
    ui.page.mouse.down(click_count=2)
    ui.page.mouse.up(click_count=2)
    expect(ui.pressed).to_have_text(["山", "海"])


def test_a_list_is_shown_as_it_is_read(visit):
    ui = visit()
    for typed, entries in {
        "パソコン PC テレビ": ["パソコン", "PC", "テレビ"],
        "1,000, 2,000": ["1,000", "2,000"],
        "3,000 4,000": ["3,000", "4,000"],
        "１，０００、２，０００円": ["１，０００", "２，０００円"],
        "1,2,3": ["1", "2", "3"],
        "Los Angeles, Paris": ["Los Angeles", "Paris"],
        '"Los Angeles" Paris "、"': ["Los Angeles", "Paris", "、"],
        "パソコン PC、テレビ": ["パソコン", "PC", "テレビ"],
    }.items():
        ui.write("#targets", typed)
        assert [ui.sent[-1]["targets"]] == ui.chips("#targets") == [entries]


def test_a_token_that_continues_a_word_is_said_to(visit, ask):
    ui = visit(text="a[MASK]")
    ui.write("#count", "100")
    answer = ask(text="a[MASK]", top_k=100)
    expect(ui.labels).to_have_text(written(answer))
    continuing = [label[2:] for label in answer["labels"] if label.startswith("##")]
    assert continuing
    rows = ui.page.locator(".candidate", has_text="continues a word")
    expect(rows.locator("> :first-child")).to_have_text(continuing)


def test_the_focus_stays_at_the_filled_token_of_a_long_text(visit):
    ui = visit(text="雨が海。" * 60 + "山と川。" + "雨が海。" * 10)
    tokens = ui.page.locator("#tokens button")
    place = tokens.all_text_contents().index("山")
    ui.write("#targets", "川")
    ui.press("Enter", tokens.nth(place))
    ui.press("Enter", ui.page.locator(".candidate"))
    expect(tokens.nth(place)).to_have_text("川")
    expect(tokens.nth(place)).to_be_focused()
    expect(tokens.nth(place)).to_be_in_viewport()
    ui.type_at(300, "海")
    ui.press("Tab")
    expect(tokens.nth(place)).to_be_focused()


def test_on_a_phone_the_best_joint_answer_is_in_view_and_a_double_tap_acts_once(visit):
    ui = visit(text="[MASK]で[MASK]を買う", **PHONE)
    # A tap here could make a double tap with the first one below.
    ui.press("Space", joint := ui.page.get_by_label("Fill several blanks together"))
    expect(ui.labels).to_have_count(15)
    expect(ui.labels.first).to_be_in_viewport(ratio=1)

    # Once the candidates have gone, the options come up to where they were.
    ui.page.set_viewport_size({"width": 360, "height": 1600})
    under_the_finger = set()
    for place in range(5):
        ui.wait(1)
        box = ui.labels.nth(place).bounding_box()
        point = box["x"] + 10, box["y"] + box["height"] / 2
        ui.page.touchscreen.tap(*point)
        expect(ui.labels).to_have_count(0)
        ui.settle()
        under_the_finger.add(
            ui.page.evaluate("(at) => document.elementFromPoint(...at).closest('.switch')?.className", point)
        )
        ui.page.touchscreen.tap(*point)
        ui.press("Control+z")
        expect(joint).to_be_checked()
        expect(ui.labels).to_have_count(15)
    assert "switch" in under_the_finger
