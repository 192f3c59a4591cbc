"""A profile with a few rules makes the real service find known mistakes, whatever its random model says."""

import json
import os
import subprocess

from playwright.sync_api import expect

TEXT = "𠮷のコ一ヒーと力レーを買う。山に・\n・登る。海は青です。"
MENDED = "𠮷のコーヒーとカレーを買う。山に\n登る。海は青いです。"
RULES = [("コ", "一", "ー", ""), ("", "力", "カ", "レ"), ("に", "・・", "", ""), ("青", "", "い", "で")]
PROFILE = {
    "format_version": 1,
    "trust": {"constant": -50, "has_rule": 60, "model": 0, "model_with_rule": 0, "model_with_long_edit": 0},
    "rules": "\n".join("\t".join((*each, "9", "9")) for each in RULES),
}


def choose(ui, content, name="scanner.json"):
    with ui.page.expect_file_chooser() as chooser:
        ui.click("Choose a file")
    chooser.value.set_files({"name": name, "mimeType": "application/json", "buffer": content.encode()})
    ui.settle()


def reviewing(visit, text=TEXT):
    ui = visit("correct", " ")
    choose(ui, json.dumps(PROFILE))
    expect(ui.page.locator("#profileName")).to_have_text("scanner.json")
    ui.write("#text", text)
    ui.wait(2)
    return ui


def decide(ui, label):
    ui.click(ui.page.get_by_role("button", name=label).first)


def test_replacements_insertions_and_deletions_one_by_one_then_copy(visit):
    ui = reviewing(visit)
    expect(ui.status).to_have_text("4 corrections · 4 to decide")
    ui.sent.clear()
    decide(ui, "Accept: ・↵・ → ↵")
    decide(ui, "Reject: 一 (kanji) → ー (long vowel)")
    expect(ui.text).to_have_value(partly := TEXT.replace("・", ""))
    decide(ui, "Accept: nothing → い (hiragana)")
    ui.click("Accept the rest")
    expect(ui.text).to_have_value(MENDED.replace("コー", "コ一"))
    decide(ui, "Accept: 一")
    ui.click("Copy the text")
    expect(ui.button("Copied")).to_be_visible()
    assert ui.clipboard() == MENDED

    for _ in range(2):
        ui.press("Control+z")
    for earlier, left in [(partly, 2), (partly, 3), (TEXT, 4)]:
        ui.press("Control+z")
        expect(ui.text).to_have_value(earlier)
        expect(ui.status).to_have_text(f"4 corrections · {left} to decide")
    assert not ui.asked("correct")


def test_decisions_outlast_typing_and_a_change_of_the_threshold(visit):
    ui = reviewing(visit)
    decide(ui, "Reject: 力")
    decide(ui, "Accept: ・")
    ui.type_at(0, "🙂雨と")
    ui.write("#text", f"川と{ui.text.input_value()}雨だ。")  # One edit at both ends, as a paste can be.
    ui.write("#threshold", "1000")
    expect(ui.status).to_have_text("1 correction · 0 to decide")
    ui.write("#threshold", "4")
    expect(ui.status).to_have_text("4 corrections · 2 to decide")
    ui.click("Accept the rest")
    expect(ui.text).to_have_value(f"川と🙂雨と{MENDED.replace('カ', '力')}雨だ。")
    decide(ui, "Reject: ・")
    expect(ui.text).to_have_value(f"川と🙂雨と{MENDED.replace('カ', '力')}雨だ。".replace("\n", "・\n・"))


def test_a_page_is_sent_in_parts_and_an_edit_sends_only_its_sentence(visit):
    lines = [f"{number}番の山と海と川で、雨の日にコ一ヒーを買う。\n" for number in range(100, 160)]
    ui = reviewing(visit, page := "".join(lines))
    expect(ui.status).to_have_text("60 corrections · 60 to decide")
    parts = [each["text"] for each in ui.asked("correct") if "番" in each["text"]]
    assert ("".join(parts), max(map(len, parts)) <= 400) == (page, True)
    assert ui.text.bounding_box()["height"] > 400

    ui.click("Accept the rest")
    ui.sent.clear()
    ui.hold("invocations")
    ui.type_at(page.index("130"), "力レーと")
    expect(ui.status).to_have_text("Checked 59 of 60 sentences…")
    ui.restore()
    expect(ui.status).to_have_text("61 corrections · 1 to decide")
    assert [each["text"] for each in ui.asked("correct")] == [f"力レーと{lines[30]}"]
    ui.click("Accept the rest")
    expect(ui.text).to_have_value(page.replace("一", "ー").replace("130", "カレーと130"))


def test_protected_words_and_the_whole_request_as_curl(visit):
    ui = reviewing(visit)
    ui.click("Remove")
    choose(ui, json.dumps(PROFILE | {"rules": PROFILE["rules"] + "\n雨雨雨雨\t山山山\t川川川\t雨雨雨雨\t9\t9" * 4_000}))
    ui.write("#protect", "力レー、青です")
    expect(ui.status).to_have_text("2 corrections · 2 to decide")
    assert ui.chips("#protect") == [["力レー", "青です"]]
    ui.click(ui.page.get_by_text("This request as curl"))
    ui.click("Copy")
    expect(ui.button("Copied")).to_be_visible()
    env = os.environ | {"ANAUME_API_KEY": "sesame"}
    answer = subprocess.run(["sh"], input=ui.clipboard(), env=env, capture_output=True, text=True).stdout
    assert json.loads(answer)["text"] == MENDED.replace("カ", "力").replace("青い", "青")


def test_an_edit_does_not_expose_the_end_of_a_protected_string_or_of_code(visit):
    ui = reviewing(visit, text := "森の娘。力レーを買う。```\n雨。力レーだ。\n```\nコ一ヒーを買う。")
    ui.write("#protect", "娘。力レー")
    for each in (text, text.replace("レー", "レーと海")):
        ui.write("#text", each)
        expect(ui.status).to_have_text("1 correction · 1 to decide")


def test_a_file_that_is_no_profile_is_named(visit):
    ui = visit("correct")
    for name, content in {"page.txt": "雨", "list.json": "[]", "null.json": "null"}.items():
        choose(ui, content, name)
        expect(ui.page.locator("#profileError")).to_contain_text(f"{name} is not a profile")
    choose(ui, json.dumps(PROFILE | {"rules": "damaged"}))
    expect(ui.alert).to_contain_text("cannot read this profile")
    ui.write("#confusions", "一 ー")
    expect(ui.alert).to_contain_text("cannot be used with a profile")
    ui.click("Remove")
    expect(ui.status).to_contain_text("orrection")


def test_groups_are_shown_as_they_are_read(visit):
    ui = visit("correct")
    ui.write("#confusions", "一 ー\n\n力")
    expect(ui.alert).to_contain_text("Line 3 of your groups")
    with ui.page.expect_response("**/invocations") as answered:
        ui.write("#confusions", 'ー 一 -\n\n力\u3000カカ\nthen than\na lot, allot\n・ ""')
    groups = [["ー", "一", "-"], ["力", "カカ"], ["then", "than"], ["a lot", "allot"]]
    assert (answered.value.request.post_data_json["confusions"], answered.value.ok) == ([*groups, ["・", ""]], True)
    assert ui.chips("#confusions") == [*groups, ["・", "nothing"]]
