"""`approximate` and `prefix` in score and rank, held against a brute-force computation with `transformers`."""

import pytest

from tests.model_server.tasks.test_score import LONG, TEXTS, guess, rank, score, values
from tests.support.checkpoints import MAX_TOKENS
from tests.support.engine import ask
from tests.support.reference import pipeline, probabilities, token_scores

# Each of these is one token, and no two are the same.
KANJI = "".join(dict.fromkeys(each for each in LONG if "一" <= each <= "龥"))
WIDTH = MAX_TOKENS - 2


def hidden_together(source, text, places):
    """The log-probabilities of the tokens at these places, while all of them are hidden."""
    tokenizer = pipeline(source).tokenizer
    ids = tokenizer(text)["input_ids"]
    hidden = [tokenizer.mask_token_id if at - 1 in places else token for at, token in enumerate(ids)]
    return [float(probabilities(source, hidden, 1 + place)[ids[1 + place]].log()) for place in places]


def by_index(answer, field="log_probability"):
    return [each[field] for each in sorted(answer["ranking"], key=lambda each: each["index"])]


def near(expected):
    return pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("target", ["onnx", "torchscript"])
def test_every_twelfth_token_is_hidden_in_one_pass(bundle, checkpoint, target):
    answer = ask(bundle("bert", target), score(text := KANJI[:30], approximate=True, top_k=2))
    for first in range(12):
        assert values(answer)[first::12] == near(hidden_together(checkpoint("bert"), text, range(first, 30, 12)))
    assert ({len(token["candidates"]) for token in answer["tokens"]}, answer["truncated"]) == ({2}, False)


def test_a_token_is_not_hidden_together_with_its_own_repeat(bundle, checkpoint):
    found = values(ask(bundle("bert"), score(text := KANJI[:12] + KANJI[0], approximate=True)))
    for places in ([0], [1, 12]):
        assert [found[place] for place in places] == near(hidden_together(checkpoint("bert"), text, places))


@pytest.mark.parametrize(
    "body", [score("𠮷野家は雨だ"), score("雨\ufffdが"), score(LONG, context=3), score("playing", method="word-l2r")]
)
def test_a_score_is_exact_where_no_tokens_are_far_enough_apart_to_share_a_pass(bundle, body):
    exact, approximate = ask(bundle("bert"), [body, body | {"approximate": True}])
    assert (values(approximate), approximate["truncated"]) == (near(values(exact)), exact["truncated"])


def test_a_text_longer_than_the_window_is_scored_in_windows_around_each_group(bundle, checkpoint):
    text = (KANJI[:29] * 4)[:100]
    answer = ask(bundle("bert"), score(text, approximate=True))
    assert (len(answer["tokens"]), answer["truncated"]) == (100, True)
    for places, first in [(range(0, 48, 12), 0), (range(48, 96, 12), 66 - WIDTH // 2), ([99], 100 - WIDTH)]:
        theirs = hidden_together(checkpoint("bert"), text[first : first + WIDTH], [each - first for each in places])
        assert [values(answer)[place] for place in places] == near(theirs)


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize(
    ("kind", "prefix", "text"), [("bert", KANJI[:20], "雨が海だ"), ("roberta", "The fox. ", "The capital")]
)
def test_a_prefix_is_read_and_not_scored(bundle, checkpoint, kind, prefix, text, approximate):
    answer = ask(bundle(kind), score(text, prefix=prefix, approximate=approximate))
    before = len(pipeline(checkpoint(kind)).tokenizer.tokenize(prefix.rstrip()))
    assert values(answer) == near(token_scores(checkpoint(kind), prefix + text)[before:])
    written = "".join(text[token["start"] : token["end"]] for token in answer["tokens"])
    assert (written.replace(" ", ""), answer["truncated"]) == (text.replace(" ", ""), False)


@pytest.mark.parametrize(("options", "kept"), [({}, WIDTH - 1), ({"context": 2}, 2)])
def test_only_the_end_of_a_long_prefix_is_read(bundle, checkpoint, options, kept):
    answer = ask(bundle("bert"), score("雨", prefix=(prefix := KANJI * 20), **options))
    assert values(answer) == near(hidden_together(checkpoint("bert"), prefix[-kept:] + "雨", [kept]))
    assert answer["truncated"]


def test_ranked_texts_are_scored_after_their_prefix_and_each_request_has_its_own_cached_answer(bundle):
    texts, prefixes = ["雨が山", "雨が海"], [None, "", "東北大学で", "駅の"]
    ranked = ask(bundle("bert"), [rank(*texts, prefix=each) for each in prefixes], cache_size=100)
    for prefix, answer in zip(prefixes, ranked, strict=True):
        scored = ask(bundle("bert"), [score(text, prefix=prefix) for text in texts])
        assert by_index(answer) == near([each["log_probability"] for each in scored])
    assert by_index(ranked[0]) == near(by_index(ranked[1])) != by_index(ranked[2])


@pytest.mark.parametrize("prefix", ["", "駅の"])
@pytest.mark.parametrize(
    ("start", "end", "new"), [(9, 10, "雨"), (9, 11, ""), (9, 9, "雨海"), (0, 1, "雨"), (20, 20, "雨"), (19, 20, "")]
)
def test_a_text_is_ranked_by_its_change_and_the_tokens_beside_it(bundle, checkpoint, start, end, new, prefix):
    first = KANJI.replace("雨", "").replace("海", "")[:20]
    other = first[:start] + new + first[end:]
    answer = ask(bundle("bert"), rank(first, other, first, approximate=True, prefix=prefix, priors=[1, 2, 3], weight=2))

    def around(text, stop):
        places = range(len(prefix) + max(0, start - 2), len(prefix) + min(len(text), stop + 2))
        return sum(sum(hidden_together(checkpoint("bert"), prefix + text, places[each::4])) for each in range(4))

    gain = around(other, start + len(new)) - around(first, end)
    assert (by_index(answer), by_index(answer, "total")) == (near([0, gain, 0]), near([1, 2 + 2 * gain, 3]))


@pytest.mark.parametrize("per_token", [False, True])
def test_where_all_of_short_texts_differs_the_ranking_is_the_exact_one_less_the_first(bundle, per_token):
    for texts in (["雨が", "海", "山𠮷𠮷", "", "雨\ufffd", "🙂"], ["", "雨が海", "🙂"], ["🙂🙂🙂", "🙂", "雨"]):
        exact, approximate = ask(
            bundle("bert"), [rank(*texts, per_token=per_token, approximate=each) for each in (False, True)]
        )
        for field in ("log_probability", "total"):
            figures = by_index(exact, field)
            assert by_index(approximate, field) == near([each - figures[0] for each in figures])


def test_each_text_is_compared_with_the_first_in_its_own_places(bundle, checkpoint):
    first = KANJI.replace("雨", "")[:30]
    early, late, both = "雨" + first[1:], first[:-1], "雨" + first[1:-1]
    answer = ask(bundle("bert"), rank(first, early, late, both, approximate=True))

    def total(text, *groups):
        return sum(sum(hidden_together(checkpoint("bert"), text, places)) for places in groups)

    # The first text's two ends share passes, and so do those of the text that differs at both.
    at_start, at_end = zip(
        *(hidden_together(checkpoint("bert"), first, [each, 27 + each]) for each in range(3)), strict=True
    )
    gains = [
        total(early, [0], [1], [2]) - sum(at_start),
        total(late, [27], [28]) - sum(at_end),
        total(both, [0, 27], [1, 28], [2]) - sum(at_start) - sum(at_end),
    ]
    assert by_index(answer) == near([0, *gains])


def test_a_repeat_beside_a_change_gets_a_pass_of_its_own(bundle):
    first, other = (KANJI[:2] + each + KANJI[3] + KANJI[0] for each in (KANJI[2], KANJI[4]))
    exact, approximate = (by_index(ask(bundle("bert"), rank(first, other, approximate=each))) for each in (False, True))
    assert approximate == near([0, exact[1] - exact[0]])


def test_per_token_divides_the_whole_of_each_text_by_its_length(bundle):
    first, longer = KANJI[:7], KANJI[:7] + "雨"
    whole, answer = ask(bundle("bert"), [score(first), rank(first, longer, approximate=True, per_token=True)])
    total, gain = whole["log_probability"], by_index(answer)[1]
    assert by_index(answer, "total") == near([0, (total + gain) / 8 - total / 7])


def test_unknown_characters_are_charged_where_the_tokens_are_the_same(bundle):
    texts = [f"{TEXTS[0]}{each}" for each in (" 🙂", " 🙂🙂🙂", " 🙂\ufffd\ufffd\ufffd")]
    answer = ask(bundle("bert"), rank(*texts, approximate=True))
    assert by_index(answer) == near([count * guess(bundle("bert")) for count in (0, 2, 3)])
