import pytest

from anaume_eval.distance import count_errors, plain


@pytest.mark.parametrize(
    ("text", "answer", "errors"),
    [
        ("来月 から システム の\r\n運用 が 始まり ます 。\n\f", "来月からシステムの運用が始まります。", 0),
        ("サーバ\nーに AI を\u3000載せる", "サーバーにAIを載せる", 0),
        ("テ\u3099ータとテ゛ータとﾃﾞｰﾀ、⼀つ", "データとデータとデータ、一つ", 0),
        ("two\n  words", "two words", 0),
        ("twowords", "two words", 1),
        ("한국어 문장", "한국어문장", 1),
        ("コ 一 ヒ ー を 飲 む む", "コーヒーを\n飲む", 2),
    ],
)
def test_layout_is_no_error(text, answer, errors):
    assert count_errors(text, plain(answer)) == errors
