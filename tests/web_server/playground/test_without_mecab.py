"""A blank takes little more than what was clicked, even where the tokenizer does not know the words."""

import pytest
from playwright.sync_api import expect

from tests.support.playground import sequence


@pytest.fixture(scope="module")
def kind():
    return "bert"


def test_a_whole_word_in_hiragana_leaves_the_rest_of_the_sentence(visit):
    ui = visit(text="朝ごはんにはりんごとみかんをたべました。")
    ui.click(ui.page.get_by_label("Whole words"))
    ui.click("り")
    word = ui.labels.first.text_content()
    ui.click(ui.labels.first)
    expect(ui.text).to_have_value(f"朝ごはんには{word}んごとみかんをたべました。")


def test_a_click_anywhere_in_a_blank_whole_word_takes_the_blank_away(visit):
    ui = visit(text="海のデータ")
    ui.click(ui.page.get_by_label("Whole words"))
    ui.click(ui.page.locator("#tokens button").last)
    assert "".join(ui.pressed.all_text_contents()) == "データ"
    ui.click(ui.pressed.first)
    expect(ui.pressed).to_have_count(0)


def test_an_emoji_does_not_take_its_neighbours_with_it(visit, ask):
    ui = visit("score", text := "今日は😀コーヒーを読みます。")
    cell = ui.page.locator("#heat button", has_text="😀")
    expect(cell).to_have_text("😀")
    ui.click(cell)
    ui.click(ui.labels.first)
    expect(ui.text).to_have_value(filled := sequence(ask(text=text, span=[3, 4])))
    assert (filled[:3], filled[-10:]) == ("今日は", "コーヒーを読みます。")

    ui.click(ui.page.get_by_role("tab", name="Fill"))
    ui.write("#text", text)
    ui.click("コーヒー")
    ui.click(ui.labels.first)
    expect(ui.text).to_have_value(sequence(ask(text=text, span=[4, 8])))
