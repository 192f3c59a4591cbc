"""The sparse task against sentence-transformers' `SparseEncoder`, which takes any masked language model."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import pytest
import safetensors.torch

from anaume.errors import InvalidRequest, LimitExceeded, NotFinite
from model_server.tasks.windows import overlapping_windows
from tests.support.checkpoints import MAX_TOKENS, SENTENCES, make_checkpoint
from tests.support.engine import ask, asking
from tests.support.gated import gated_server
from tests.support.reference import assert_error, assert_same, expected
from tests.support.sparse import TOLERANCES, assert_vector, encoder, vectors
from tracing.options import TraceOptions
from tracing.trace import trace

TEXTS = ["雨", *(sentence[:20] for sentence in SENTENCES[:12]), "The ferry leaves at six."]
FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta", "camembert", "albert", "electra", "deberta", "modernbert"]


def sparse(text, **options):
    return {"task": "sparse", "text": text, **options}


@pytest.mark.parametrize("target", TOLERANCES)
@pytest.mark.parametrize("kind", [*FAMILIES, "ipadic"])
def test_vectors_match_alone_and_among_other_tasks(bundle, checkpoint, kind, target):
    theirs, fills = vectors(checkpoint(kind), TEXTS), [{"text": f"{text[:8]}[MASK]"} for text in TEXTS]
    mixed = [each for text, fill in zip(TEXTS, fills, strict=True) for each in (sparse(text), fill)]
    with asking(bundle(kind, target), cache_size=0) as answer, ThreadPoolExecutor(8) as callers:
        alone = [answer(sparse(text)) for text in TEXTS]
        loads = [answer(mixed), list(callers.map(answer, mixed))]
    for answers in (alone, *(each[::2] for each in loads)):
        for ours, right in zip(answers, theirs, strict=True):
            assert_vector(ours, right, TOLERANCES[target])
            assert not ours["truncated"]
    assert alone[0]["tokens"] == encoder(checkpoint(kind)).tokenizer.convert_ids_to_tokens(alone[0]["indices"])
    if target != "native":
        for ours, fill in zip(loads[0][1::2], fills, strict=True):
            assert_same(ours, expected(checkpoint(kind), fill["text"]))


@pytest.mark.parametrize("target", TOLERANCES)
def test_a_large_vocabulary_with_its_own_output_table_is_pooled_piece_by_piece(tmp_path, target):
    source = make_checkpoint(tmp_path / "large", "bert", extra_words=17_000, tie_word_embeddings=False)
    trace(str(source), tmp_path / "bundle", TraceOptions(target=target))
    for ours, right in zip(
        ask(tmp_path / "bundle", [*map(sparse, TEXTS[:3])]), vectors(source, TEXTS[:3]), strict=True
    ):
        assert_vector(ours, right, TOLERANCES[target])


@pytest.mark.parametrize("target", TOLERANCES)
def test_an_output_layer_that_is_longer_than_the_vocabulary(tmp_path, checkpoint, target):
    size = len(encoder(checkpoint("bert")).tokenizer)
    source = make_checkpoint(tmp_path / "padded", "bert", vocab_size=size + 40)
    trace(str(source), tmp_path / "bundle", TraceOptions(target=target))
    answer = ask(tmp_path / "bundle", sparse(TEXTS[1]))
    assert_vector(answer, vectors(source, [TEXTS[1]])[0], TOLERANCES[target])
    assert (last := answer["indices"][-1]) >= size
    assert answer["tokens"][-1] == f"<{last}>"


def test_admission_counts_the_head_at_every_token(bundle):
    """These vectors and fills read the same tokens, and the fills would take half of the time."""
    with gated_server(bundle("bert"), tokens_a_second=20) as server:
        post = partial(httpx.post, server.endpoint, headers={"x-request-timeout": "40"}, timeout=120)
        texts = [f"{letter}[MASK]" for letter in map(chr, range(0x4E00, 0x4E00 + 100))]
        assert post(json=[{"text": text} for text in texts]).status_code == 200
        assert_error(post(json=[sparse(text, top_k=1) for text in texts]), 422, "limit_exceeded", "would fit")
        post(json=[sparse(text, top_k=1) for text in texts[:20]]).raise_for_status()
        assert server.queue.tokens == 0


def test_top_k_keeps_the_greatest_and_a_query_is_a_text_like_any_other(bundle, checkpoint):
    few, query = ask(bundle("bert"), [sparse(TEXTS[1], top_k=7), sparse(TEXTS[1], query=True, top_k=10**30)])
    assert len(few["indices"]) == 7
    assert_vector(few, vectors(checkpoint("bert"), [TEXTS[1]], max_active_dims=7)[0])
    assert_vector(query, vectors(checkpoint("bert"), [TEXTS[1]], "query")[0])


def test_a_long_text_is_the_maximum_over_its_windows(bundle, checkpoint):
    letters = [letter for letter in "".join(SENTENCES) if "一" <= letter <= "龥"][:150]  # Each is one token.
    windows = ["".join(each) for each in overlapping_windows(letters, MAX_TOKENS - 2)]
    each_window = vectors(checkpoint("bert"), windows)
    pooled = {index: max(each.get(index, 0) for each in each_window) for index in set().union(*each_window)}
    text, ways = "".join(letters), [{}, {"top_k": 9}, {"long_text": "keep_start"}, {"long_text": "keep_end"}]
    whole, few, start, end = answers = ask(bundle("bert"), [sparse(text, **way) for way in ways])
    assert len(windows) == 3
    assert all(each["truncated"] for each in answers)
    assert_vector(whole, pooled)
    assert_vector(few, {index: pooled[index] for index in sorted(pooled, key=pooled.get)[-9:]})
    assert_vector(start, vectors(checkpoint("bert"), [text])[0])
    assert_vector(end, vectors(checkpoint("bert"), [text[2 - MAX_TOKENS :]])[0])
    with pytest.raises(LimitExceeded, match="at most 64 tokens, and has 152"):
        ask(bundle("bert"), sparse(text, long_text="refuse"))
    assert not ask(bundle("bert"), sparse(text[: MAX_TOKENS - 2], long_text="refuse"))["truncated"]


@pytest.mark.parametrize("width", [7, 14, 62, 510])
def test_windows_drop_nothing_and_hold_each_short_run_whole(width):
    for length in range(width + 1, 5 * width, 1 + width // 20):
        windows, run = overlapping_windows(list(range(length)), width), 1 + width // 16
        assert max(map(len, windows)) <= width
        assert {each for window in windows for each in window[: len(window) - run + 1]} == {*range(length - run + 1)}
        assert sum(map(len, windows)) <= 1.15 * length


@pytest.mark.parametrize("target", TOLERANCES)
def test_a_text_whose_numbers_are_not_finite_fails_alone(tmp_path, target, monkeypatch):
    source = make_checkpoint(tmp_path / "huge", "bert", extra_words=1, tie_word_embeddings=False)
    weights = safetensors.torch.load_file(source / "model.safetensors")
    word = weights["bert.embeddings.word_embeddings.weight"][-1]
    word[::2], word[1::2] = 3e38, -3e38  # These are finite, and overflow when they are normalized.
    if target == "onnx":  # It normalizes in 64 bits, so only a weight that tracing refuses can spoil a text.
        word[0] = float("nan")
        monkeypatch.setattr("tracing.checkpoint._check_finite", lambda source, model: None)
    safetensors.torch.save_file(weights, source / "model.safetensors")
    trace(str(source), tmp_path / "bundle", TraceOptions(target=target))
    with pytest.raises(NotFinite, match="Array item 1"):
        ask(tmp_path / "bundle", [sparse("雨"), sparse("word0"), sparse("雨が降る" * 5)])


@pytest.mark.parametrize("stored", ["1-onnx", "2-native-int16"])
def test_a_stored_bundle_that_cannot_do_it_says_to_trace_again(stored):
    with pytest.raises(InvalidRequest, match=r"stored:1 cannot give sparse vectors\. Trace it again"):
        ask(Path(__file__).parents[1] / "formats" / stored, sparse("雨"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_k": 0}, "'top_k'"),
        ({"top_k": True}, "'top_k'"),
        ({"text": " "}, "'text' is blank"),
        ({"prompt_name": "passage"}, "no prompt 'passage'; it has 'query', 'document'"),
        ({"long_text": "cut"}, "'long_text'"),
    ],
)
def test_bad_requests_name_their_cause(bundle, options, message):
    with pytest.raises(InvalidRequest, match=message):
        ask(bundle("bert"), sparse("雨") | options)
