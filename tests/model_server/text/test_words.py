import pytest

from anaume.settings import EngineSettings
from model_server.model import Model
from model_server.text.words import is_word, may_begin_word, widen


@pytest.fixture(scope="module")
def tokenizer(bundle):
    return lambda kind: Model.load(bundle(kind), EngineSettings()).tokenizer


def test_without_mecab_a_word_is_one_script_or_kanji_with_an_ending(tokenizer):
    plain = tokenizer("bert")
    words = ["東京", "走る", "美しい", "コーヒー", "ひらがな", "Paris", "café", "人々"]
    others = ["", "東京の", "東京から", "日本の国", "ーヒー", "ッと", "走っ", "東京。", "New York", "Tシャツ"]
    assert [each for each in words + others if is_word(plain, each)] == words


def test_with_mecab_a_word_is_what_mecab_takes_for_one(tokenizer):
    mecab = tokenizer("ipadic")
    words, others = ["東京", "食べ物", "コーヒー"], ["東京の", "日本首都", "。"]
    assert [each for each in words + others if is_word(mecab, each)] == words


def test_the_search_keeps_unfinished_words_and_drops_those_that_can_never_be_one(tokenizer):
    plain, mecab = tokenizer("bert"), tokenizer("ipadic")
    assert [each for each in ["走っ", "コー", "東京の", "東a", "a."] if may_begin_word(plain, each)] == ["走っ", "コー"]
    assert [each for each in ["お好", "消しゴ", "東京。"] if may_begin_word(mecab, each)] == ["お好", "消しゴ"]


@pytest.mark.parametrize(("kind", "marked"), [("roberta", [" "]), ("xlm-roberta", ["", " ", "\n"])])
def test_a_word_has_the_space_mark_where_its_tokenizer_would_put_one(tokenizer, kind, marked):
    assert [left for left in ["", " ", "\n", "(", "の"] if tokenizer(kind).marks_word_after(left)] == marked


@pytest.mark.parametrize(
    ("text", "part", "by_script", "word"),
    [
        ("an unhappy cat", "happ", False, "unhappy"),
        ("熱いコーヒーを飲む", "ヒ", False, "ヒ"),
        ("熱いコーヒーを飲む", "ヒ", True, "コーヒー"),
        ("首都は東京です", "京", True, "東京"),
        ("東京の大学", "京の大", True, "東京の大学"),
    ],
)
def test_a_blank_widens_to_its_word(text, part, by_script, word):
    start, end = widen(text, text.index(part), text.index(part) + len(part), by_script)
    assert text[start:end] == word
