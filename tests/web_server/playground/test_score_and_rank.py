import pytest
from playwright.sync_api import expect

from tests.support.playground import sequence


def test_score_and_take_an_alternative(visit, ask):
    ui = visit("score", text := "🙂 雨が海\n the fox")
    scored = ask(task="score", text=text)
    expect(ui.status).to_contain_text(f"Log-probability {scored['log_probability']:.1f}")
    assert ui.page.locator("#heat").text_content() == text
    expect(ui.page.locator("#heat .unknown")).to_have_text("🙂")
    cells = ui.page.locator("#heat button")
    heats = cells.evaluate_all("cells => cells.map(cell => Number(cell.style.getPropertyValue('--heat')))")
    assert heats == pytest.approx([min(1, -token["log_probability"] / 10) for token in scored["tokens"]], abs=1e-3)

    ui.click(cells.nth(1))
    expect(ui.labels).to_have_count(5)
    ui.hold("invocations")
    ui.click(cells.last)
    ui.click(ui.labels.first, force=True)
    expect(ui.text).to_have_value(text)
    ui.restore()
    answer = ask(text=text, mask_index=len(scored["tokens"]))
    expect(ui.labels).to_have_text([label.removeprefix("##") for label in answer["labels"]])
    ui.click(ui.labels.first)
    expect(ui.text).to_have_value(sequence(answer))
    expect(ui.labels).to_have_count(0)
    expect(cells.nth(len(scored["tokens"]) - 1)).to_be_focused()
    ui.write("#text", "雨が［ＭＡＳＫ］")
    expect(ui.alert).to_contain_text("cannot be scored")


def test_a_prefix_is_read_but_never_enters_the_text(visit, ask):
    ui = visit("score", text := "雨が海。" * 5)
    ui.write("#prefix", "🙂 a fox")
    ui.click(ui.page.get_by_label("Approximate"))
    scored = ask(task="score", text=text, prefix="🙂 a fox ", approximate=True)
    expect(ui.status).to_contain_text(f"Log-probability {scored['log_probability']:.1f}")
    assert ui.asked("score")[-1] == {"task": "score", "text": text, "prefix": "🙂 a fox ", "approximate": True}
    ui.click(ui.page.locator("#heat button").nth(2))
    ui.click(ui.labels.first)
    expect(ui.text).to_have_value(sequence(ask(text=f"🙂 a fox {text}", span=[10, 11])).removeprefix("🙂 a fox "))

    ui.click(ui.page.get_by_role("tab", name="Rank"))
    ui.write("#text", "雨が海\n山が海")
    ranking = ask(task="rank", texts=["雨が海", "山が海"], prefix="🙂 a fox ", approximate=True)["ranking"]
    expect(ui.page.locator("#ranking li > :last-child")).to_have_text([f"{each['total']:.2f}" for each in ranking])
    expect(ui.page.get_by_text("relative to your first line")).to_be_visible()


def test_rank_by_keyboard(visit, ask):
    ui = visit(text="雨")
    ui.press("ArrowLeft", ui.page.get_by_role("tab", name="Fill"))
    expect(ui.page.get_by_role("tab", name="Rank", selected=True)).to_be_focused()
    texts = ["𠮷の雨が海", "𠮷の大学で本を買う海", "𠮷の海"]
    ui.write("#text", "\n\n".join(texts))
    for per_token in (False, True):
        ui.page.get_by_label("Allow for length").set_checked(per_token)
        ranking = ask(task="rank", texts=texts, per_token=per_token)["ranking"]
        expect(ui.page.locator("li > :last-child")).to_have_text([f"{each['total']:.2f}" for each in ranking])
    expect(ui.page.locator("li").first).to_contain_text("does not know")
    ui.press("Home", ui.page.get_by_role("tab", name="Rank"))
    expect(ui.text).to_have_value("雨")


def test_each_difference_is_marked(visit):
    ui = visit("rank")
    for marks in [
        {"山と海と川": ["山", "川"], "雨と海と𠮷": ["雨", "𠮷"]},
        {"I went there by bus.": ["went", "bus"], "I want there by car.": ["want", "car"], "I went there by.": [""]},
    ]:
        ranking = [{"text": text, "total": -place} for place, text in enumerate(marks)]
        ui.answer("invocations", {"ranking": ranking, "model": "ipadic:1"})
        ui.write("#text", "\n".join(marks))
        expect(rows := ui.page.locator("#ranking li > :first-child")).to_have_text(list(marks))
        found = [[each.strip() for each in row.locator("b").all_text_contents()] for row in rows.all()]
        assert found == list(marks.values())
